//! A folder of inputs, and running the tools in it.

use libipt::packet::{CompressedIp, Packet, Tnt};
use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::{encode, generate::Generated, tool, workspace_root};
use std::{
    fs,
    io::Write,
    path::PathBuf,
    process::{Command, Output, Stdio},
    thread,
};
use tempfile::TempDir;

/// The flags that give the clock of `config`.
pub(crate) fn clock_flags(config: &libipt::Config) -> String {
    let clock = &config.clock;
    format!(
        "--mtc-freq {} --nom-freq {} --cpuid-0x15.eax {} --cpuid-0x15.ebx {}",
        clock.mtc_freq, clock.nominal_freq, clock.cpuid_0x15_eax, clock.cpuid_0x15_ebx
    )
}

/// A temporary folder that starts with the small samples in it.
pub(crate) struct Folder(TempDir);

/// How a tool ended.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Outcome {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for name in ["hello", "hello.bin", "hello.pt", "hello.perf.data"] {
            folder.copy_sample(name);
        }
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn copy_sample(&self, name: &str) {
        self.write(name, fs::read(workspace_root().join("samples").join(name)).unwrap());
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    /// Writes the trace of `run` as `run.pt`, and returns the flags that load its code.
    pub(crate) fn write_run(&self, run: &Generated) -> String {
        self.write("run.pt", &run.trace);
        let (mut code, mut flags) = (Vec::new(), String::new());
        for section in &run.sections {
            let from = code.len();
            code.extend(&section.bytes);
            flags += &format!(" --raw run.bin:{from}-{}:{:#x}", code.len(), section.address);
        }
        self.write("run.bin", code);
        flags
    }

    /// The command for `line`, whose words have spaces between them.
    pub(crate) fn command(&self, line: &str) -> Command {
        let mut words = line.split_whitespace();
        let mut command = tool(words.next().unwrap());
        command.args(words).current_dir(self.0.path()).env("HOME", self.0.path());
        command.env_remove("CLICOLOR_FORCE").env_remove("PERF_BUILDID_DIR");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub(crate) fn run(&self, line: &str) -> Outcome {
        self.pipe(&[], line)
    }

    /// Runs `line` with `input` on its standard input.
    pub(crate) fn pipe(&self, input: &[u8], line: &str) -> Outcome {
        let mut child = self.command(line).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // A tool that refuses its input does not read it all.
            scope.spawn(move || stdin.write_all(input));
            child.wait_with_output().unwrap().into()
        })
    }

    /// The output of `line`, which must have nothing to complain of.
    pub(crate) fn stdout(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""), "{line}");
        outcome.stdout
    }

    /// All that a user would see of each of `lines`.
    pub(crate) fn transcript(&self, lines: &[&str]) -> String {
        let of_line = |line: &&str| {
            let Outcome { status, stdout, stderr } = self.run(line);
            let stderr: String = stderr.lines().map(|line| format!("2> {line}\n")).collect();
            format!("$ {line}\n{stdout}{stderr}exit status {status}\n")
        };
        lines.iter().map(of_line).collect::<Vec<_>>().join("\n")
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().expect("no signal ended the tool");
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

pub(crate) const MODE_64: Packet = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
pub(crate) const DISABLE: Packet = Packet::TipPgd(CompressedIp::Suppressed);

pub(crate) fn ip(address: u64) -> CompressedIp {
    CompressedIp::SignExtended48(address)
}

/// `!` is taken and `.` is not.
pub(crate) fn tnt(outcomes: &str) -> Packet {
    let bits = outcomes.chars().fold(0, |bits, outcome| bits << 1 | u64::from(outcome == '!'));
    Packet::Tnt8(Tnt { bits, len: outcomes.len() as u8 })
}

/// A segment that starts with 64-bit code running at `start`.
pub(crate) fn segment(start: u64, packets: &[Packet]) -> Vec<u8> {
    encode(&[&[Packet::Psb, MODE_64, Packet::Fup(ip(start)), Packet::PsbEnd], packets].concat())
}

/// The kinds of x86 ELF file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Abi {
    X64,
    X32,
    Ia32,
}

/// An ELF file whose only segment is `code`, linked for `address`.
pub(crate) fn elf(abi: Abi, address: u64, code: &[u8]) -> Vec<u8> {
    let (word, header, entry) = if abi == Abi::X64 { (8, 64, 56) } else { (4, 52, 32) };
    let (machine, size) = (if abi == Abi::Ia32 { 3 } else { 62 }, code.len() as u64);
    let mut file = vec![0x7f, b'E', b'L', b'F', word as u8 / 4, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    let mut put = |width: usize, values: &[u64]| {
        values.iter().for_each(|value| file.extend(&value.to_le_bytes()[..width]));
    };
    put(2, &[3, machine]);
    put(4, &[1]);
    put(word, &[address, header, 0]);
    put(4, &[0]);
    put(2, &[header, entry, 1, 0, 0, 0]);
    // The type, and in a 64-bit file the flags, which a 32-bit one has later.
    put(word, &[1, header + entry, address, address, size, size]);
    file.resize((header + entry) as usize, 0);
    [file, code.to_vec()].concat()
}

pub(crate) fn instruction_lines(listing: &str) -> impl DoubleEndedIterator<Item = &str> {
    listing.lines().filter(|line| !line.starts_with('['))
}

/// Writes `threads.data` and its program. Thread 11 of process 10 runs on CPU 1 and then on CPU 0,
/// where process 20 has run in between. Each turn has its own number of instructions: 2, 3 and 4.
pub(crate) fn write_threads(folder: &Folder) -> PerfData {
    folder.write("program", [0x90, 0x90, 0x90, 0x0f, 0x05]); // three nops and a system call
    let (worker, other) = (Task { pid: 10, tid: 11 }, Task::process(20));
    let mut data = PerfData::new(Setup { cpus: 2, mtc: false, ..Setup::default() });
    for (task, name) in [(worker, "worker"), (other, "other")] {
        let origin = Origin { task, cpu: 0, tsc: 0 };
        data.comm(origin, name).mmap(origin, &Mapping::new("/program", 0, 0x1000, 0x1000));
    }
    for (turn, (task, cpu)) in (1..).zip([(worker, 1), (other, 0), (worker, 0)]) {
        let origin = Origin { task, cpu, tsc: turn * 0x10000 };
        let header = [Packet::Psb, Packet::Tsc(origin.tsc + 0x100), Packet::PsbEnd];
        let packets = [MODE_64, Packet::TipPge(ip(0x1003 - turn)), DISABLE];
        data.switch_in(origin, Task::IDLE).switch_out(origin.later(0x1000), Task::IDLE);
        data.trace(origin.later(0x1000), encode(&[header, packets].concat()));
    }
    folder.write("threads.data", data.to_file());
    data
}
