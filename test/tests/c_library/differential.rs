//! Our library beside Debian's libipt 2.0.5, which these tests need, with its header and valgrind.

use crate::support::{VALGRIND, compile, output_of, prefix, source};
use fastrand::Rng;
use libipt_tests::{
    generate::{Knobs, damage_code, damage_trace, generate},
    workspace_root,
};
use std::{fmt::Write, fs, ops::Range, path::Path, process::Command};

const THEIRS: &str = "/usr/lib/x86_64-linux-gnu/libipt.so.2";

/// Writes a program and its trace into `folder`, and returns the line that `compare` reads.
fn example(seed: u64, folder: &Path) -> String {
    let mut rng = Rng::with_seed(seed);
    let mut knobs = Knobs::random(&mut rng, 5000);
    // After a retpoline, libipt's next compressed return goes astray.
    knobs.retpolines &= !knobs.return_compression;
    let mut run = generate(rng.u64(..), &knobs);
    let is_damaged = seed % 2 == 1;
    for _ in 0..rng.u8(1..4) * u8::from(is_damaged) {
        match rng.u8(..5) {
            0 => damage_code(&mut rng, &mut run.sections),
            1 => run.trace.truncate(rng.usize(1..=run.trace.len())),
            _ => _ = damage_trace(&mut rng, &mut run.trace),
        }
    }
    // `compare` adds sections in any order, so one that damage has moved must not hide another.
    let starts: Vec<u64> = run.sections.iter().map(|section| section.address).collect();
    for section in &mut run.sections {
        let next = starts.iter().filter(|&&start| start > section.address).min();
        section.bytes.truncate(next.map_or(usize::MAX, |next| (next - section.address) as usize));
    }
    run.sections.retain(|section| !section.bytes.is_empty());
    // Without these, MTC and CYC packets are lost.
    let clock = if rng.u8(..4) == 0 { Default::default() } else { run.config.clock };

    let mut line = format!("{seed} {} {} ", u8::from(is_damaged), u8::from(knobs.deferred_tips));
    write!(line, "{} {} ", clock.mtc_freq, clock.nominal_freq).unwrap();
    write!(line, "{} {} ", clock.cpuid_0x15_eax, clock.cpuid_0x15_ebx).unwrap();
    write!(line, "{seed}.pt {}", run.sections.len()).unwrap();
    fs::write(folder.join(format!("{seed}.pt")), &run.trace).unwrap();
    for (number, section) in run.sections.iter().enumerate() {
        fs::write(folder.join(format!("{seed}-{number}")), &section.bytes).unwrap();
        write!(line, " {:x} {seed}-{number}", section.address).unwrap();
    }
    line + "\n"
}

/// Runs `compare` on the examples with these `seeds`, behind the `launcher`, and returns its report.
fn compare(seeds: Range<u64>, launcher: &[&str]) -> String {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path();
    let (program, examples) = (folder.join("compare"), folder.join("examples"));
    let sources = fs::read_dir(source("compare")).unwrap().map(|entry| entry.unwrap().path());
    output_of(compile("cc", &program).args(sources.filter(|it| it.extension().unwrap() == "c")));
    fs::write(&examples, seeds.map(|seed| example(seed, folder)).collect::<String>()).unwrap();

    let mut command = Command::new("env");
    command.args(launcher).arg(program).arg(prefix().join("lib/libipt.so.2")).arg(THEIRS);
    output_of(command.current_dir(folder).stdin(fs::File::open(examples).unwrap()))
}

#[test]
#[ignore = "needs Debian's libipt"]
fn the_same_calls_give_the_same_results_but_for_the_documented_differences() {
    let report = compare(0..3000, &[]);
    print!("{report}");
    let (equal, differences) = report.split_once(" results are equal\n").unwrap();
    assert!(equal.parse::<u64>().unwrap() > 100_000_000);
    let page = fs::read_to_string(workspace_root().join("docs/differences.md")).unwrap();
    for line in differences.lines() {
        let name = line.split_once(": ").unwrap().1;
        assert!(page.contains(&format!("\n| {name}")), "docs/differences.md lacks {name:?}");
    }
}

#[test]
#[ignore = "needs Debian's libipt and valgrind"]
fn those_calls_are_clean_under_valgrind() {
    let suppressions = format!("--suppressions={}", source("debian.supp").display());
    compare(0..100, &[&VALGRIND[..], &[&suppressions]].concat());
}
