//! Signals, and files that shrink under a tool. A pipe holds each tool at a known point.

use crate::support::*;
use libipt::packet::Packet::TipPge;
use libipt_tests::tool_path;
use std::{
    fs,
    io::{Read, Write},
    os::unix::process::ExitStatusExt,
    process::{Child, Command, Stdio},
};

const NOPS_AND_SYSCALL: [u8; 4] = [0x90, 0x90, 0x0f, 0x05];

/// Returns once the tool has opened all its files and waits for more trace: padding that is larger
/// than a pipe cannot be written before that.
fn waiting_for_trace(command: &mut Command) -> Child {
    let mut child = command.spawn().unwrap();
    child.stdin.as_mut().unwrap().write_all(&vec![0; 2 << 20]).unwrap();
    child
}

/// An export to the empty folder `out`, with signals set up by `env_flag`.
fn export(folder: &Folder, env_flag: &str) -> Child {
    folder.write("code", NOPS_AND_SYSCALL);
    fs::create_dir(folder.path("out")).unwrap();
    let mut command = Command::new("env");
    command.arg(env_flag).arg(tool_path("ptstat")).current_dir(folder.path(""));
    command.args("export -o out/stacks.folded --raw code:0x1000 -".split(' '));
    let child = waiting_for_trace(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()),
    );
    assert!(matches!(&exported(folder)[..], [draft] if draft.starts_with(".ptstat")));
    child
}

fn exported(folder: &Folder) -> Vec<String> {
    let entries = fs::read_dir(folder.path("out")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn send(signal: i32, child: &Child) {
    let line = format!("kill -{signal} {}", child.id());
    assert!(Command::new("sh").args(["-c", &line]).status().unwrap().success());
}

fn finish_trace(mut child: Child) -> Outcome {
    child.stdin.take().unwrap().write_all(&segment(0x1000, &[DISABLE])).unwrap();
    child.wait_with_output().unwrap().into()
}

fn assert_names_truncation(outcome: &Outcome, file: &str) {
    let Outcome { status, stderr, .. } = outcome;
    let message = format!("/{file}: truncated while it was being read");
    assert!(*status == 1 && stderr.contains(&message), "{status}: {stderr}");
    assert_eq!(stderr.lines().count(), 1);
}

#[test]
fn a_signal_ends_an_export_and_leaves_nothing() {
    const HUP_INT_TERM: [i32; 3] = [1, 2, 15];
    for signal in HUP_INT_TERM {
        let folder = Folder::new();
        let mut child = export(&folder, "--default-signal");
        let _still_open = child.stdin.take();
        send(signal, &child);
        assert_eq!(child.wait().unwrap().signal(), Some(signal));
        assert_eq!(exported(&folder), [""; 0]);
    }
}

#[test]
fn an_ignored_signal_stays_ignored() {
    let folder = Folder::new();
    let child = export(&folder, "--ignore-signal=HUP");
    send(1, &child);
    assert_eq!(finish_trace(child).status, 0);
    assert_eq!(exported(&folder), ["stacks.folded"]);
}

#[test]
fn a_program_that_is_truncated_is_named() {
    let folder = Folder::new();
    let child = export(&folder, "--default-signal");
    folder.write("code", []);
    assert_names_truncation(&finish_trace(child), "code");
    assert_eq!(exported(&folder), [""; 0]);

    folder.write("code", NOPS_AND_SYSCALL);
    let child = waiting_for_trace(&mut folder.command("ptxed --raw code:0x1000 -"));
    folder.write("code", []);
    assert_names_truncation(&finish_trace(child), "code");
}

#[test]
fn a_trace_that_is_truncated_is_named() {
    let folder = Folder::new();
    folder.write("code", NOPS_AND_SYSCALL);
    let trace = segment(0x1000, &[DISABLE, TipPge(ip(0x1000)), DISABLE]).repeat(400_000);
    for tool in ["ptdump --threads 1", "ptdump --threads 3", "ptxed --threads 3 --raw code:0x1000"]
    {
        folder.write("long.pt", &trace);
        let mut child = folder.command(&format!("{tool} long.pt")).spawn().unwrap();
        // The tool has begun, and cannot get far until more of its output is read.
        child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
        folder.write("long.pt", []);
        assert_names_truncation(&child.wait_with_output().unwrap().into(), "long.pt");
    }
}
