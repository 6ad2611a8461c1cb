//! The parts are those of `perf_data` or of `flow`, given to a tool as files.
//!
//! The tool is this program under another name, so that the same guard watches over it.

use super::{Parts, Verdict, flow, perf_data, printable, samples, split_number};
use crate::mutate::pick;
use fastrand::Rng;
use std::{
    fs,
    os::unix::process::CommandExt,
    process::{Command, Stdio},
};

const COMMAND_LINES: &[&str] = &[
    "ptdump --raw --lastip --exec-mode",
    "ptdump --time --time-delta --mtc-freq 3 --nom-freq 20 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 9",
    "ptxed --symbols --source --raw-insn",
    "ptxed --att --offset --time --event:time --event:ip --event:tick --event:iflags",
    "ptxed --last 20 --stat --targets",
    "ptxed --quiet --stat --from +100ns",
    "ptstat info",
    "ptstat count --json",
    "ptstat flops",
    "ptstat mix",
    "ptstat top",
    "ptstat top --flat",
    "ptstat top --inline",
    "ptstat count --by line",
    "ptstat annotate --function *",
    "ptstat calls --depth 50",
    "ptstat calls --callers *",
    "ptstat backtrace",
    "ptstat backtrace --json --to +100ns",
    "ptstat diff trace",
    "ptstat sample -e PAPI_tot_ins-all-7 --by stack",
    "ptstat sample --every 1us",
    "ptstat export --format svg --measure time",
    "ptstat export --format pprof",
    "ptstat export --format perfetto",
    "ptstat export --format lcov",
    "ptstat export --format bolt",
    "ptstat export --format autofdo",
];

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut parts = if rng.bool() { perf_data::make(rng) } else { flow::make(rng) };
    // Listing is slow.
    parts[0].truncate(20_000);
    parts
}

pub(super) fn check(rng: &mut Rng, trace: &[u8], code: &[Vec<u8>]) -> Verdict {
    let (line, folder) = (pick(rng, COMMAND_LINES), tempfile::tempdir().expect("a folder"));
    let write = |name: &str, bytes| fs::write(folder.path().join(name), bytes).expect("room");
    let (tool, arguments) = line.split_once(' ').expect("each line has arguments");
    let mut command = Command::new(std::env::current_exe().expect("this program's path"));
    command.arg0(tool).args(arguments.split(' ')).current_dir(&folder).env("HOME", folder.path());
    if tool != "ptdump" && code.is_empty() {
        command.arg("--sysroot").arg(samples());
    }
    for (index, part) in code.iter().enumerate().filter(|_| tool != "ptdump") {
        let (address, bytes) = split_number(part);
        write(&index.to_string(), bytes);
        command.args(["--raw", &format!("{index}:{address:#x}")]);
    }
    write("trace", trace);
    let output = command.arg("trace").stdout(Stdio::null()).output().expect("the tool starts");
    let said = String::from_utf8_lossy(&output.stderr);
    // Some flags are wrong usage for some inputs, but none may be unknown.
    if !matches!(output.status.code(), Some(0..=2)) || said.contains("Usage:") {
        let (title, details) = said.split_once('\n').unwrap_or_default();
        return Err(format!("{tool} failed: {title}\n{line}: {}\n{details}", output.status));
    }
    printable("a tool's advice", said)
}
