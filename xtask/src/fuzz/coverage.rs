//! The share of each parser's lines that the corpus reaches.

use crate::{
    Args,
    engine::{self, Engine, Instrumentation, Share},
    targets::Target,
};
use anyhow::{Context, ensure};
use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Each parser, with the starts of its files' paths. A file belongs to the longest that fits.
const PARSERS: &[(&str, &[&str])] = &[
    ("Packets", &["libipt/src/packet/"]),
    ("Events and time", &["libipt/src/event/", "libipt/src/time/"]),
    ("Flow", &["libipt/src/flow/"]),
    ("Instruction lengths", &["libipt/src/code/"]),
    ("perf.data", &["recording/src/perf/", "recording/src/record.rs"]),
    ("Bundle", &["recording/src/bundle/"]),
    (
        "Jitdump",
        &[
            "recording/src/jit/",
            "recording/src/perf/dumps.rs",
            "recording/src/perf/perf_maps.rs",
            "recording/src/symbols/jitdump.rs",
        ],
    ),
    ("Kernel", &["recording/src/perf/kernel/", "recording/src/symbols/kallsyms.rs"]),
    ("Sideband", &["recording/src/sideband/"]),
    ("ELF and symbols", &["recording/src/elf.rs", "recording/src/symbols/"]),
    (
        "Debug information",
        &[
            "recording/src/symbols/debug_file.rs",
            "recording/src/symbols/dwarf.rs",
            "recording/src/symbols/exception_table.rs",
            "recording/src/symbols/nesting.rs",
            "recording/src/symbols/units/",
            "recording/src/symbols/unwind.rs",
        ],
    ),
    (".ptt", &["pttc/src/asm/", "pttc/src/directive/", "pttc/src/source.rs", "pttc/src/syntax.rs"]),
    ("C API", &["capi/src/"]),
];

pub(crate) fn report(targets: &[Target], args: &Args) -> anyhow::Result<()> {
    let targets = targets.iter().copied().filter(|&it| engine::corpus(it, args).is_dir());
    let targets: Vec<_> = targets.collect();
    ensure!(!targets.is_empty(), "no corpus in {}; --guided makes one", args.out.display());
    let (profdata, cov) = (llvm_tool("llvm-profdata")?, llvm_tool("llvm-cov")?);
    let (engine, scratch) = (Engine::build(Instrumentation::Lines)?, tempfile::tempdir()?);

    let merged = scratch.path().join("merged");
    let mut merge = Command::new(profdata);
    merge.args(["merge", "-sparse", "-o"]).arg(&merged);
    for target in targets {
        // Without new inputs, no generator runs, so only what the checks reach is counted.
        let share = Share { first: 0, runs: 0, seconds: u64::MAX };
        let mut worker = engine.worker(target, args, &scratch.path().join("progress"), share)?;
        let counts = scratch.path().join(target.to_string());
        let status = worker.env("LLVM_PROFILE_FILE", &counts).status()?;
        ensure!(status.success(), "an input fails; see {}", engine::log(target, args).display());
        merge.arg(counts);
    }
    output_of(&mut merge)?;
    let mut export = Command::new(cov);
    export.args(["export", "-format=lcov", "-skip-functions", "-instr-profile"]).arg(merged);
    let root = libipt_tests::workspace_root().canonicalize()?;
    let lcov = output_of(export.arg(engine.program()).arg(&root))?;

    println!("| Parser | Lines | Reached | Share |\n|---|---|---|---|");
    for ((name, _), (lines, reached)) in PARSERS.iter().zip(tally(&lcov, &root)) {
        ensure!(lines > 0, "no line belongs to {name}");
        let share = 100.0 * f64::from(reached) / f64::from(lines);
        println!("| {name} | {lines} | {reached} | {share:.1}% |");
    }
    let path = args.out.join("coverage.lcov");
    fs::write(&path, lcov)?;
    println!("\nEach line's count is in {}", path.display());
    Ok(())
}

/// For each parser, how many lines have code and how many of those ran.
fn tally(lcov: &str, root: &Path) -> Vec<(u32, u32)> {
    let (mut totals, mut parser) = (vec![(0, 0); PARSERS.len()], None);
    for line in lcov.lines() {
        if let Some(path) = line.strip_prefix("SF:") {
            parser = Path::new(path).strip_prefix(root).ok().and_then(parser_of);
        } else if let Some(parser) = parser.filter(|_| line.starts_with("DA:")) {
            totals[parser].0 += 1;
            totals[parser].1 += u32::from(!line.ends_with(",0"));
        }
    }
    totals
}

fn parser_of(path: &Path) -> Option<usize> {
    let fit = |starts: &[&str]| {
        starts.iter().filter(|start| path.starts_with(start)).map(|start| start.len()).max()
    };
    let fits = PARSERS.iter().enumerate().filter_map(|(index, it)| Some((fit(it.1)?, index)));
    fits.max().map(|(_, index)| index)
}

/// Only the tools of rustc's own version of LLVM are sure to read its counts.
fn llvm_tool(name: &str) -> anyhow::Result<PathBuf> {
    let version = engine::rustc_says("LLVM version")?;
    let major = version.split('.').next().unwrap_or_default();
    let libraries = output_of(Command::new("rustc").args(["--print", "target-libdir"]))?;
    let of_rustup = Path::new(libraries.trim()).with_file_name("bin").join(name);
    let found = [of_rustup, format!("{name}-{major}").into()]
        .into_iter()
        .find(|tool| Command::new(tool).arg("--version").output().is_ok());
    found.with_context(|| format!("no {name}; install rustup's llvm-tools, or llvm-{major}"))
}

fn output_of(command: &mut Command) -> anyhow::Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "{command:?} failed");
    Ok(String::from_utf8(output.stdout)?)
}

#[test]
fn a_line_counts_for_the_parser_with_the_longest_path() {
    let lcov = "SF:/r/recording/src/perf/scan.rs\nDA:1,10\nDA:2,0\nLF:9\nend_of_record\n\
                SF:/r/recording/src/perf/kernel/bpf.rs\nDA:10,3\nend_of_record\n\
                SF:/r/cli/src/input.rs\nDA:1,1\nend_of_record\n";
    let totals = PARSERS.iter().map(|it| it.0).zip(tally(lcov, "/r".as_ref()));
    let totals: Vec<_> = totals.filter(|it| it.1 != (0, 0)).collect();
    assert_eq!(totals, [("perf.data", (2, 1)), ("Kernel", (1, 1))]);
}
