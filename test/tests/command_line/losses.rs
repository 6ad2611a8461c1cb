//! Each loss has one figure, in every report, summary and exit status, and its true cause.

use crate::support::*;
use fastrand::Rng;
use libipt::packet::{Packet::*, PacketReader};
use libipt_recorder::perf::{AUX_TRUNCATED, Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::{
    encode,
    generate::{Generated, Knobs, damage_trace, generate},
};
use serde_json::Value;
use std::collections::HashMap;

const BLAME: &str = "does not fit the trace";

/// Errors, skipped bytes, overflows, other gaps, and whether the trace is truncated.
type Figures = ([u64; 4], bool);

/// The sum of the numbers that stand before `noun` at the start of any of `parts`.
fn sum<'a>(parts: impl Iterator<Item = &'a str>, noun: &str) -> u64 {
    let number = |part: &str| {
        let (number, rest) = part.split_once(' ')?;
        number.parse::<u64>().ok().filter(|_| rest.starts_with(noun))
    };
    parts.filter_map(number).sum()
}

fn of_summary(outcome: &Outcome) -> Figures {
    let lines = outcome.stderr.lines().filter_map(|line| Some(line.split_once(": ")?.1));
    let counts = ["error", "byte", "overflow", "gap"].map(|noun| sum(lines.clone(), noun));
    (counts, outcome.stderr.contains("truncated"))
}

fn of_footer(outcome: &Outcome) -> Figures {
    let footer = outcome.stdout.lines().last().unwrap();
    let parts = footer.split([',', '(']).map(str::trim);
    let [errors, bytes, overflows, gaps] =
        ["error", "byte", "overflow", "gap"].map(|noun| sum(parts.clone(), noun));
    ([errors, bytes, overflows, gaps - overflows], footer.contains("truncated"))
}

fn of_json(json: &Value) -> Figures {
    let [errors, bytes, overflows, gaps] =
        ["errors", "skipped_bytes", "overflows", "gaps"].map(|key| json[key].as_u64().unwrap());
    ([errors, bytes, overflows, gaps - overflows], json["truncated"] == true)
}

/// Writes the code of `run`, and returns the flags that load it and the mappings that name it.
fn write_code(folder: &Folder, run: &Generated) -> (String, Vec<Mapping>) {
    let mappings = run.sections.iter().enumerate().map(|(number, section)| {
        folder.write(&format!("section{number}"), &section.bytes);
        Mapping::new(format!("/section{number}"), 0, section.bytes.len() as u64, section.address)
    });
    (folder.write_run(run), mappings.collect())
}

/// Writes an input that has lost something, or nothing, in the way that `seed` picks. Returns its
/// name, and the flags for its code.
fn write_lossy(folder: &Folder, seed: u64) -> (&'static str, String) {
    let mut rng = Rng::with_seed(seed);
    let run = generate(seed, &Knobs { psb_period: 64, ..Knobs::random(&mut rng, 3000) });
    let (raw_flags, mut mappings) = write_code(folder, &run);
    let mut trace = run.trace.clone();
    match seed % 4 {
        0 => {}
        1 => (0..3).for_each(|_| _ = damage_trace(&mut rng, &mut trace)),
        2 => trace.truncate(trace.len() - rng.usize(..trace.len() / 3)),
        _ => {
            let last_psb = trace.windows(16).rposition(|bytes| bytes == encode(&[Psb])).unwrap();
            trace.drain(..rng.usize(..=last_psb / 3));
        }
    }
    let form = seed / 4 % 6;
    if form == 0 {
        folder.write("run.pt", trace);
        return ("run.pt", raw_flags);
    }
    if form == 1 {
        mappings[0].path = "/missing".into();
    }
    let origin = Origin { task: Task::process(1), cpu: 0, tsc: 0 };
    let mut data = PerfData::new(Setup { snapshot: form == 2, ..Setup::default() });
    data.switch_in(origin, Task::IDLE);
    for mapping in &mappings {
        data.mmap(origin, mapping);
    }
    let half = trace.len() / 2;
    match form {
        2 => data.auxtrace(origin, 0, trace[..half].to_vec()),
        3 => data.aux(origin, 0, half as u64, AUX_TRUNCATED),
        4 => data.lost(origin, 3),
        _ => &mut data,
    };
    let from = if form == 2 { half + 9 } else { 0 };
    let mut file = data.auxtrace(origin, from as u64 * 100, trace[from..].to_vec()).to_file();
    file.truncate(file.len() - if form == 5 { 9 } else { 0 });
    folder.write("run.data", file);
    ("run.data", "--sysroot .".into())
}

#[test]
fn report_summary_and_status_agree() {
    let folder = Folder::new();
    let mut seen = [false; 4];
    for seed in 0..48 {
        let (file, code) = write_lossy(&folder, seed);
        let run = |command: &str| folder.run(&format!("{command} --strict {code} {file}"));
        let mut decoded = Vec::new();
        // Process 2 does not exist, so all is hidden.
        let hidden = if file == "run.data" { "mix --pid 2" } else { "mix" };
        for command in ["info", "count", "top", "calls", hidden, "export -o out.pftrace"] {
            let text = run(&format!("ptstat {command}"));
            let outcome = run(&format!("ptstat {command} --json"));
            let what = format!("seed {seed}, {command}: {outcome:?}");
            let json: Value = serde_json::from_str(&outcome.stdout).expect(&what);
            let figures = of_json(&json);
            assert_eq!(
                [of_summary(&outcome), of_summary(&text), of_footer(&text)],
                [figures; 3],
                "{what}"
            );
            let is_lossy = figures != Figures::default()
                || json["defects"] == true
                || json["problem_files"] != 0;
            assert_eq!(json["complete"], !is_lossy, "{what}");
            assert_eq!(text.stdout.ends_with("is not counted\n"), is_lossy, "{what}");
            assert_eq!([outcome.status, text.status], [3 * i32::from(is_lossy); 2], "{what}");
            decoded.extend((command != "info").then_some((figures, outcome.status)));
        }
        let (figures, status) = decoded[0];
        assert!(decoded.iter().all(|&it| it == (figures, status)), "seed {seed}: {decoded:?}");
        (0..4).for_each(|kind| seen[kind] |= figures.0[kind] != 0);

        let listing = run("ptxed -q");
        assert_eq!(listing.stdout.matches("[gap").count() as u64, figures.0[3], "seed {seed}");
        if file == "run.data" {
            assert_eq!((of_summary(&listing), listing.status), (figures, status), "seed {seed}");
            // `--last` adds notes on the threads at its ends.
            let mut tail = run("ptxed -q --last 1000000");
            let is_added = |line: &&str| {
                ["the listing ", "tid ", "a fault or "]
                    .iter()
                    .any(|it| line["ptxed: ".len()..].starts_with(it))
            };
            tail.stderr = tail.stderr.split_inclusive('\n').filter(|it| !is_added(it)).collect();
            assert_eq!(tail, listing, "seed {seed}");
        }
        let dump = folder.run(&format!("ptdump --quiet --strict {file}"));
        assert_eq!(dump.status == 3, !dump.stderr.is_empty(), "seed {seed}: {dump:?}");
        assert_eq!(of_summary(&dump).0[3], figures.0[3], "seed {seed}");
    }
    assert_eq!(seen, [true; 4]);
}

#[test]
fn bytes_before_the_first_psb_have_one_figure() {
    let folder = Folder::new();
    folder.write("code", [0x90, 0x0f, 0x05]);
    for (byte, lost) in [(0xaa, 5000), (0, 0)] {
        let trace = [vec![byte; 5000], segment(0x1000, &[DISABLE])].concat();
        folder.write("t.pt", &trace);
        folder.write("t.data", PerfData::wrap(Setup::default(), trace.clone(), &[]).to_file());
        for file in ["t.pt", "t.data", "-"] {
            for tool in ["ptdump", "ptxed", "ptstat info", "ptstat count"] {
                let code = if tool == "ptdump" { "" } else { "--raw code:0x1000" };
                let outcome = folder.pipe(&trace, &format!("{tool} {code} {file}"));
                let expected = ([0, lost, 0, 0], false);
                assert_eq!(of_summary(&outcome), expected, "{tool} {file}");
                assert!(!tool.starts_with("ptstat") || of_footer(&outcome) == expected);
            }
        }
    }
}

#[test]
fn a_truncated_elf_file_is_one_file_in_the_ledger() {
    let folder = Folder::new();
    let whole = elf(Abi::X64, 0x9000, &[0x90, 0x0f, 0x05]);
    folder.write("cut", &whole[..whole.len() - 1]);
    for input in ["--elf hello hello.pt", "--sysroot . hello.perf.data"] {
        let run = |tool| folder.run(&format!("{tool} --strict --elf cut --elf cut:0xa000 {input}"));
        for outcome in [run("ptxed -q"), run("ptstat count")] {
            assert_eq!(outcome.status, 3, "{outcome:?}");
            assert_eq!(outcome.stderr.matches("cut is truncated").count(), 1, "{outcome:?}");
        }
        let json: Value = serde_json::from_str(&run("ptstat count --json").stdout).unwrap();
        assert_eq!((&json["problem_files"], &json["complete"]), (&1.into(), &false.into()));
    }
}

#[test]
fn errors_in_a_process_without_mappings_name_it() {
    let folder = Folder::new();
    let mut data = write_threads(&folder);
    let mut visit = |pid, tsc| {
        let origin = Origin { task: Task::process(pid), cpu: 0, tsc };
        let trace = [Psb, Tsc(tsc + 0x100), PsbEnd, MODE_64, TipPge(ip(0x9000)), DISABLE];
        data.switch_in(origin, Task::IDLE).switch_out(origin.later(0x1000), Task::IDLE);
        data.trace(origin.later(0x1000), encode(&trace));
        folder.write("t.data", data.to_file());
        folder.run("ptxed -q --sysroot . t.data").stderr
    };
    let said = visit(30, 0x40000);
    assert!(said.contains("no mappings for process 30 (1 error)"), "{said}");
    assert!(!said.contains("loaded") && !said.contains("maps no file"), "{said}");
    // Process 20 has mappings, but none at that address.
    let said = visit(20, 0x50000);
    assert!(said.contains("no mappings for process 30 (1 error)"), "{said}");
    assert!(said.contains("loaded in process 20: 0x1000-"), "{said}");
}

#[rustfmt::skip]
const CALLS: [u8; 14] = [
    0xe8, 4, 0, 0, 0, // 1000: call 1009
    0x74, 0x00,       // 1005: jz 1007
    0x0f, 0x05,       // 1007: syscall
    0xff, 0xd0,       // 1009: call rax
    0xc3,             // 100b: ret
    0x0f, 0x05,       // 100c: syscall
];

#[test]
fn errors_that_follow_from_a_loss_are_named_as_such() {
    let folder = Folder::new();
    folder.write("code", CALLS);
    let whole = |packets: &[_]| encode(&[&[Psb, PsbEnd, MODE_64], packets].concat());
    let (start, ret) = (TipPge(ip(0x1000)), TipPge(ip(0x100b)));
    // libipt's recovery takes the last return back to 100b, where the bit of the `jz` does not fit.
    let missing = whole(&[start, Tip(ip(0x9000)), Tip(ip(0x100b)), tnt("!."), DISABLE]);
    for (trace, cause) in [
        (missing, Some("the missing code")),
        (whole(&[start, Ovf, Fup(ip(0x100b)), tnt("!"), DISABLE]), Some("an overflow")),
        (segment(0x100b, &[tnt("!"), DISABLE]), Some("the trace starting in the middle")),
        ([vec![0x55], whole(&[ret, tnt("!"), DISABLE])].concat(), Some("the trace starting")),
        (whole(&[ret, tnt("!"), DISABLE]), None),
        // The next PSB ends the excuse.
        ([whole(&[start, Tip(ip(0x9000))]), segment(0x1005, &[Tip(ip(0x100c))])].concat(), None),
    ] {
        folder.write("t.pt", trace);
        for tool in ["ptxed -q --resync-on-error", "ptstat count"] {
            let said = folder.run(&format!("{tool} --raw code:0x1000 t.pt")).stderr;
            assert_eq!(said.contains(BLAME), cause.is_none(), "{tool}: {said}");
            assert!(
                cause.is_none_or(|it| said.contains(&format!("consequence of {it}"))),
                "{said}"
            );
        }
    }
}

/// A perf.data of `trace` whose Intel PT event has the `notnt` term.
fn with_notnt(trace: Vec<u8>, mappings: &[Mapping]) -> Vec<u8> {
    let mut file = PerfData::wrap(Setup::default(), trace, mappings).to_file();
    let data = libipt_recording::perf::PerfData::from_bytes(file.clone()).unwrap();
    let config = data.settings().config;
    let at = file.windows(8).position(|bytes| bytes == config.to_le_bytes()).unwrap();
    file[at..at + 8].copy_from_slice(&(config | 1 << 55).to_le_bytes());
    file
}

#[test]
fn without_tnt_only_what_ran_is_listed() {
    let folder = Folder::new();
    for seed in 0..40 {
        let run = generate(seed, &Knobs::random(&mut Rng::with_seed(seed), 3000));
        let (_, mappings) = write_code(&folder, &run);
        let mut reader = PacketReader::new(run.trace.clone(), run.config.errata);
        reader.sync_forward();
        let packets = std::iter::from_fn(|| reader.read().unwrap());
        let kept: Vec<_> = packets.filter(|it| !matches!(it, Tnt8(_) | Tnt64(_))).collect();
        folder.write("t.data", with_notnt(encode(&kept), &mappings));

        let outcome = folder.run("ptxed --no-inst --strict --sysroot . t.data");
        let said = &outcome.stderr;
        assert!(said.contains("made with notnt") && !said.contains(BLAME), "seed {seed}: {said}");
        assert_eq!(outcome.status, 3);
        let mut left = HashMap::<u64, i64>::new();
        run.addresses.iter().for_each(|&address| *left.entry(address).or_default() += 1);
        assert_ne!(instruction_lines(&outcome.stdout).count(), 0);
        for line in instruction_lines(&outcome.stdout) {
            let address = u64::from_str_radix(line.trim_start_matches("? "), 16).unwrap();
            let left = left.entry(address).or_default();
            *left -= 1;
            assert!(*left >= 0, "seed {seed}: {address:x} is listed more often than it ran");
        }
    }
}

#[test]
fn every_command_says_that_branches_were_not_recorded() {
    let folder = Folder::new();
    let trace = encode(&[Psb, Tsc(1000), PsbEnd]);
    let setup = Setup { branches: false, ..Setup::default() };
    folder.write("branch=0", PerfData::wrap(setup, trace.clone(), &[]).to_file());
    folder.write("notnt", with_notnt(trace, &[]));
    for term in ["branch=0", "notnt"] {
        let commands = ["info", "count", "top", "mix", "calls", "flops", "export"];
        for tool in commands.map(|it| format!("ptstat {it}")).into_iter().chain(["ptxed".into()]) {
            let outcome = folder.run(&format!("{tool} --strict {term}"));
            let is_told = outcome.stderr.contains(&format!("made with {term}"));
            assert!(is_told && outcome.status == 3, "{tool}: {outcome:?}");
        }
        let said = folder.run(&format!("ptstat flops --function main {term}")).stderr;
        assert!(said.contains("may have run"), "{said}");
        // All the packets are there.
        folder.stdout(&format!("ptdump --strict {term}"));
    }
}

#[test]
fn sideband_flags_say_that_they_do_nothing_for_a_perf_data() {
    let folder = Folder::new();
    for flag in ["compact", "verbose", "filename", "offset", "time", "warn", "switch"] {
        for tool in ["ptdump", "ptxed --sysroot ."] {
            let said = folder.run(&format!("{tool} --sb:{flag} hello.perf.data")).stderr;
            assert!(said.contains("--sb prints only --pevent: files"), "{tool} --sb:{flag}");
        }
    }
}

#[test]
fn an_empty_column_names_the_files_that_were_listed() {
    let folder = Folder::new();
    folder.write("library", elf(Abi::X64, 0x1000, &[0x90, 0x0f, 0x05]));
    folder
        .write("t.pt", [folder.read("hello.pt"), encode(&[TipPge(ip(0x1000)), DISABLE])].concat());
    for flag in ["--source", "--symbols"] {
        let said =
            folder.run(&format!("ptxed {flag} --last 2 --elf hello --elf library t.pt")).stderr;
        assert!(said.contains("the listed code is in library, without"), "{said}");
    }
}
