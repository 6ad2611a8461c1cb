//! Standard input and output as pipes and devices.

use crate::support::*;
use libipt_tests::generate::{Knobs, generate};
use std::{
    io::{BufRead, BufReader, Write},
    sync::mpsc,
    thread,
    time::Duration,
};

/// It would wait for ever if the tool held its lines back.
#[test]
fn lines_appear_while_the_input_is_still_open() {
    let folder = Folder::new();
    for (line, wanted) in [("ptdump -", "tip.pgd"), ("ptxed --elf hello -", "syscall")] {
        let mut child = folder.command(line).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        stdin.write_all(&folder.read("hello.pt")).unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
        assert!(lines.by_ref().filter(|line| line.contains(wanted)).nth(2).is_some());
        drop(stdin);
        lines.for_each(drop);
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn lines_appear_while_a_worker_of_ptdump_waits_for_input() {
    let folder = Folder::new();
    // Workers start after 128 KiB, and read ahead of the thread that prints.
    let trace = folder.read("hello.pt").repeat(4000);
    assert!(trace.len() > 300 << 10);
    folder.write("long.pt", &trace);
    let expected = folder.stdout("ptdump long.pt");
    let mut child = folder.command("ptdump --threads 2 -").spawn().unwrap();
    let (mut stdin, stdout) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || BufReader::new(stdout).lines().try_for_each(|it| sender.send(it)));
    stdin.write_all(&trace).unwrap();
    for line in expected.lines() {
        let shown = lines.recv_timeout(Duration::from_secs(20)).expect("a line is held back");
        assert_eq!(shown.unwrap(), line);
    }
    drop(stdin);
    assert!(child.wait().unwrap().success());
}

#[test]
fn a_pipe_decodes_as_its_file_does() {
    let folder = Folder::new();
    let run = generate(1, &Knobs { length: 200_000, ..Knobs::default() });
    let ptxed = format!("ptxed{}", folder.write_run(&run));
    for (tool, range) in [(&*ptxed, ""), (&ptxed, ":0x100-0x2000"), ("ptdump", ":0x100-0x2000")] {
        let from_file = folder.run(&format!("{tool} run.pt{range}"));
        assert!(from_file.stdout.len() > 10_000);
        assert!(folder.pipe(&run.trace, &format!("{tool} -- -{range}")) == from_file, "{range}");
    }
}

#[test]
fn a_closed_pipe_ends_a_tool_quietly() {
    let folder = Folder::new();
    folder.copy_sample("matmul");
    folder.copy_sample("matmul.perf.data");
    for tool in ["ptdump", "ptxed --sysroot ."] {
        let mut child =
            folder.command(&format!("{tool} --strict matmul.perf.data")).spawn().unwrap();
        drop(child.stdout.take());
        let outcome = Outcome::from(child.wait_with_output().unwrap());
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_reported() {
    let folder = Folder::new();
    for line in
        ["ptdump hello.pt", "ptxed --elf hello -q --stat hello.pt", "ptseg hello.pt:0", "ptxed -h"]
    {
        let full = std::fs::File::options().write(true).open("/dev/full").unwrap();
        let outcome = Outcome::from(folder.command(line).stdout(full).output().unwrap());
        assert_eq!(outcome.status, 1, "{line}");
        assert!(outcome.stderr.contains("standard output: No space left on device"), "{line}");
    }
}
