//! Real programs, recorded in software: what ran must be what ptxed decodes.
//!
//! Each test has a twin that asks Linux perf as well, which checks the recorder. The twins run with
//! `cargo test --test recorded -- --ignored`.

#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

use std::{
    collections::{BTreeMap, BTreeSet},
    num::{NonZeroU32, NonZeroUsize},
    os::unix::process::ExitStatusExt,
    path::Path,
    process::Command,
};

use libipt_recorder::{
    perf::{Buffers, Compression, Switches, Task},
    record::{Executed, Options, Timing},
};
use libipt_tests::{RecordedProgram, record_program, tool};

/// Each thread's instructions, in order.
type Threads = BTreeMap<Task, Vec<u64>>;
type Check = fn(&RecordedProgram);

macro_rules! cases {
    ($($name:ident: $program:literal, $options:expr;)*) => {
        $(mod $name {
            use super::*;

            #[test]
            fn ptxed_decodes_what_ran() {
                run($program, &$options, &[check_ptxed]);
            }

            #[test]
            #[ignore = "needs Linux perf"]
            fn perf_and_ptxed_decode_what_ran() {
                run($program, &$options, &[check_perf, check_ptxed]);
            }
        })*
    };
}

cases! {
    static_program: "static", Options::default();
    static_program_uncompressed: "static", Options { return_compression: false, ..cyc() };
    dlopen: "dlopen", Options::default();
    threads: "threads", busy();
    threads_on_one_cpu: "threads", Options { cpus: NonZeroU32::MIN, ..busy() };
    threads_with_task_switches: "threads", Options { switches: Switches::PerTask, ..cyc() };
    threads_per_thread: "threads", per_thread();
    fork_exec: "fork_exec", busy();
    fork_exec_per_thread: "fork_exec", per_thread();
    thread_exec: "thread_exec", busy();
    signal: "signal", cyc();
    signal_without_timing: "signal", Options { timing: Timing::Off, ..per_thread() };
    longjmp: "longjmp", Options::default();
    tail_calls: "tail_calls", Options::default();
    exception: "exception", Options::default();
    crash: "crash", Options::default();
}

/// Many context switches.
fn busy() -> Options {
    let not_zero = |count| NonZeroU32::new(count).unwrap();
    Options { cpus: not_zero(3), slice: not_zero(777), ..Options::default() }
}

fn cyc() -> Options {
    Options { timing: Timing::Cyc, ..busy() }
}

fn per_thread() -> Options {
    Options { buffers: Buffers::PerThread, ..busy() }
}

fn run(name: &str, options: &Options, checks: &[Check]) {
    let Some(program) = record_program(name, options) else { return };
    // Each program checks that it did what it is there for.
    let status = program.recorded.status;
    assert!(
        if name == "crash" { status.signal() == Some(11) } else { status.success() },
        "{status}"
    );
    checks.iter().for_each(|check| check(&program));
}

fn check_ptxed(program: &RecordedProgram) {
    let ran = &program.recorded.ran;
    let threads = by_thread(ran.iter().map(|one| (one.task, one.ip)));
    for (task, expected) in &threads {
        let decoded = ptxed(program, &program.perf_data, &["--tid", &task.tid.to_string()]);
        assert_same(expected, &decoded, &format!("ptxed on {task:?}"));
    }

    // Threads that run at the same time may be listed in any order.
    let sorted = |mut addresses: Vec<u64>| {
        addresses.sort_unstable();
        addresses
    };
    let ran_where = |keep: &dyn Fn(&Executed) -> bool| {
        sorted(ran.iter().filter(|one| keep(one)).map(|one| one.ip).collect())
    };
    for pid in threads.keys().map(|task| task.pid).collect::<BTreeSet<_>>() {
        let decoded = sorted(ptxed(program, &program.perf_data, &["--pid", &pid.to_string()]));
        assert_same(&ran_where(&|one| one.task.pid == pid), &decoded, &format!("ptxed on {pid}"));
    }
    let decoded = sorted(ptxed(program, &program.perf_data, &[]));
    assert_same(&ran_where(&|_| true), &decoded, "ptxed on all threads");
}

fn check_perf(program: &RecordedProgram) {
    let mut perf = Command::new("perf");
    perf.args(["script", "--itrace=i1ie", "--fields", "pid,tid,ip", "--input"]);
    let parse = |line: &str| {
        let (pid, rest) = line.trim().split_once('/')?;
        let (tid, ip) = rest.split_once(' ')?;
        let task = Task { pid: pid.parse().ok()?, tid: tid.parse().ok()? };
        Some((task, u64::from_str_radix(ip.trim(), 16).ok()?))
    };
    let output = output(perf.arg(&program.perf_data), program);
    let decoded = output.lines().map(|line| parse(line).unwrap_or_else(|| panic!("perf: {line}")));
    let decoded = by_thread(decoded);

    let ran = by_thread(program.recorded.ran.iter().map(|one| (one.task, one.ip)));
    assert_eq!(decoded.keys().collect::<Vec<_>>(), ran.keys().collect::<Vec<_>>());
    for (task, expected) in &ran {
        assert_same(expected, &decoded[task], &format!("perf on {task:?}"));
    }
}

#[test]
fn split_compressed_and_piped_recordings_decode_alike() {
    let options = Options { split: NonZeroUsize::new(61), ..cyc() };
    let program = record_program("static", &options).unwrap();
    let ran: Vec<_> = program.recorded.ran.iter().map(|one| one.ip).collect();

    let plain = &program.recorded.data;
    let compressed = |aligned| plain.clone().compress(Compression { piece: 100, aligned }).clone();
    let forms = [
        ("file", plain.to_file()),
        ("pipe", plain.to_pipe()),
        ("compressed-file", compressed(false).to_file()),
        ("compressed-pipe", compressed(true).to_pipe()),
    ];
    for (form, bytes) in forms {
        let path = program.home().join(form);
        std::fs::write(&path, bytes).unwrap();
        assert_same(&ran, &ptxed(&program, &path, &[]), form);
    }
}

#[test]
fn a_repeated_instruction_is_listed_once() {
    let program = record_program("static", &Options::default()).unwrap();
    assert!(program.recorded.ran.windows(2).all(|pair| pair[0].ip != pair[1].ip));
}

/// The addresses that ptxed lists. It must have lost nothing.
fn ptxed(program: &RecordedProgram, recording: &Path, selection: &[&str]) -> Vec<u64> {
    let mut ptxed = tool("ptxed");
    ptxed.args(["--strict", "--no-inst"]).args(selection).arg(recording);
    let parse = |line: &str| {
        u64::from_str_radix(line.trim(), 16).unwrap_or_else(|_| panic!("ptxed: {line}"))
    };
    output(&mut ptxed, program).lines().filter(|line| !line.starts_with('[')).map(parse).collect()
}

fn output(command: &mut Command, program: &RecordedProgram) -> String {
    let output = command.env("HOME", program.home()).output().expect("the decoder runs");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {}\n{errors}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

fn by_thread(instructions: impl Iterator<Item = (Task, u64)>) -> Threads {
    let mut threads = Threads::new();
    instructions.for_each(|(task, ip)| threads.entry(task).or_default().push(ip));
    threads
}

/// Shows the first difference, not two lists of a hundred thousand addresses.
fn assert_same(ran: &[u64], decoded: &[u64], what: &str) {
    let same = ran.iter().zip(decoded).take_while(|(a, b)| a == b).count();
    let around = |list: &[u64]| list[same.saturating_sub(3)..list.len().min(same + 3)].to_vec();
    assert!(
        ran == decoded,
        "{what} differs at instruction {same}\n  {} ran: {:x?}\n  {} decoded: {:x?}",
        ran.len(),
        around(ran),
        decoded.len(),
        around(decoded),
    );
}
