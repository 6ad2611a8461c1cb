//! Making inputs for ptstat, running it, and reading its answers.

use libipt_recorder::perf::PerfData;
use libipt_tests::{tool, workspace_root};
use serde_json::Value;
use std::{
    ffi::OsString,
    fs,
    ops::Range,
    path::Path,
    process::{Command, Output},
};
use tempfile::TempDir;

/// The arguments that name a trace and its code.
pub(crate) struct Input {
    arguments: Vec<OsString>,
    /// Holds the files, and serves as `HOME`.
    home: OsString,
    _folder: Option<TempDir>,
}

impl Input {
    pub(crate) fn sample(name: &str) -> Self {
        let arguments = ["--sysroot", "samples", &format!("samples/{name}.perf.data")];
        Self { arguments: arguments.map(Into::into).into(), home: "".into(), _folder: None }
    }

    pub(crate) fn perf_data(path: &Path, home: &Path) -> Self {
        Self { arguments: vec![path.into()], home: home.into(), _folder: None }
    }

    /// A perf.data and the files in the root folder of its machine.
    pub(crate) fn recording(data: &PerfData, files: &[(&str, Vec<u8>)]) -> Self {
        let folder = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
        let path = folder.path().join("perf.data");
        data.save(&path).unwrap();
        let arguments = vec!["--sysroot".into(), folder.path().into(), path.into()];
        Self { arguments, home: folder.path().into(), _folder: Some(folder) }
    }

    /// A raw trace, and an ELF file with `sections` of code at their addresses.
    pub(crate) fn raw(
        trace: &[u8],
        sections: &[(u64, &[u8])],
        functions: &[(String, Range<u64>)],
    ) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let (program, pt) = (folder.path().join("program"), folder.path().join("trace.pt"));
        fs::write(&program, elf(sections, functions)).unwrap();
        fs::write(&pt, trace).unwrap();
        let arguments = vec!["--elf".into(), program.into(), pt.into()];
        Self { arguments, home: folder.path().into(), _folder: Some(folder) }
    }

    /// `functions` of 64-bit assembly, 0x100 bytes apart, and the trace that `packets` make after
    /// a PSB+ header. Both are in the syntax of a `.ptt` file, with `;` between lines.
    pub(crate) fn assembled(functions: &[(&str, &str)], packets: &str) -> Self {
        Self::assembled_as(functions, packets, |name| Some(name.into()))
    }

    /// Like [`assembled`](Self::assembled), with the symbol that `rename` gives each label.
    pub(crate) fn assembled_as(
        functions: &[(&str, &str)],
        packets: &str,
        rename: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let (mut source, mut symbols) = (String::from("org 0x1000\nbits 64\n"), Vec::new());
        for (start, (name, code)) in (0x1000..).step_by(0x100).zip(functions) {
            source += &format!("{name}:\n{}\nalign 0x100\n", code.replace(';', "\n"));
            symbols.extend(rename(name).map(|name| (name, start..start + 0x100)));
        }
        for packet in format!("psb(); mode.exec(64bit); psbend(); {packets}").split(';') {
            source += &format!("; @pt {}\n", packet.trim());
        }
        let output = pttc::compile(source.as_bytes(), "test.ptt", None).unwrap();
        Self::raw(output.trace().bytes(), &[(0x1000, output.code().bytes())], &symbols)
    }

    /// `command` is split at spaces.
    pub(crate) fn command(&self, command: &str) -> Command {
        let mut ptstat = tool("ptstat");
        ptstat.current_dir(workspace_root()).env("HOME", &self.home);
        ptstat.args(command.split(' ')).args(&self.arguments);
        ptstat
    }

    pub(crate) fn run(&self, command: &str) -> Output {
        self.command(command).output().unwrap()
    }

    pub(crate) fn text(&self, command: &str) -> String {
        let output = self.run(command);
        assert!(output.status.success(), "{command}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The output of `command` on three threads, of which a worker has decoded part of the trace.
    pub(crate) fn text_with_workers(&self, command: &str) -> String {
        // On a busy machine, the main thread may be done before a worker has had a turn.
        for _ in 0..20 {
            let mut ptstat = self.command(&format!("{command} --threads 3"));
            let output = ptstat.env("PT_DECODER_STATS", "1").output().unwrap();
            let messages = String::from_utf8(output.stderr).unwrap();
            assert!(output.status.success(), "{command}: {messages}");
            let (_, count) = messages.split_once("runs_from_workers: ").expect("statistics");
            if !count.starts_with('0') {
                return String::from_utf8(output.stdout).unwrap();
            }
        }
        panic!("{command}: no run was taken over from a worker");
    }

    pub(crate) fn json(&self, command: &str) -> Value {
        serde_json::from_str(&self.text(&format!("{command} --json"))).unwrap()
    }

    /// The objects of a command that prints one a line.
    pub(crate) fn json_lines(&self, command: &str) -> Vec<Value> {
        let text = self.text(&format!("{command} --json"));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The exit status and message of a command that prints no answer.
    pub(crate) fn refusal(&self, command: &str) -> (i32, String) {
        let output = self.run(command);
        assert_eq!(String::from_utf8_lossy(&output.stdout), "", "{command}");
        (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap())
    }

    /// Each call stack, as its functions with `;` between them, and its row of `ptstat calls`.
    pub(crate) fn stacks(&self) -> Vec<(String, Value)> {
        let (answer, mut path) = (self.json("calls"), Vec::new());
        let stack = |row: &Value| {
            path.truncate(number(&row["depth"]) as usize);
            path.push(text(&row["function"]));
            (path.join(";"), row.clone())
        };
        rows(&answer["calls"]).map(stack).collect()
    }
}

pub(crate) fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

pub(crate) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no text")).into()
}

pub(crate) fn address(value: &Value) -> u64 {
    u64::from_str_radix(&text(value)[2..], 16).unwrap()
}

pub(crate) fn rows(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap_or_else(|| panic!("{value} is no table")).iter()
}

/// An executable with a segment for each section and a symbol for each function.
pub(crate) fn elf(sections: &[(u64, &[u8])], functions: &[(String, Range<u64>)]) -> Vec<u8> {
    const HEADER: usize = 64;
    const SEGMENT: usize = 56;
    const SYMBOL: usize = 24;
    /// Little-endian numbers of the given sizes.
    fn pack<const N: usize>(sizes: [usize; N], values: [u64; N]) -> Vec<u8> {
        let field = |(size, value): (usize, u64)| value.to_le_bytes().into_iter().take(size);
        sizes.into_iter().zip(values).flat_map(field).collect()
    }
    let mut file = vec![0; HEADER + SEGMENT * sections.len()];
    let mut append = |bytes: &[u8]| {
        file.resize(file.len().next_multiple_of(8), 0);
        file.extend(bytes);
        ((file.len() - bytes.len()) as u64, bytes.len() as u64)
    };
    let section = |kind, flags, address, (offset, size), link, entry_size| {
        let values = [0, kind, flags, address, offset, size, link, 0, 1, entry_size];
        pack([4, 4, 8, 8, 8, 8, 4, 4, 8, 8], values)
    };

    let (mut symbols, mut names) = (vec![0; SYMBOL], vec![0]);
    for (name, Range { start, end }) in functions {
        let index = sections.iter().position(|it| start.wrapping_sub(it.0) < it.1.len() as u64);
        let values = [names.len() as u64, 0x12, 0, 3 + index.unwrap() as u64, *start, end - start];
        symbols.extend(pack([4, 1, 1, 2, 8, 8], values));
        names.extend(name.bytes().chain([0]));
    }
    let mut table = section(0, 0, 0, (0, 0), 0, 0);
    table.extend(section(2, 0, 0, append(&symbols), 2, SYMBOL as u64));
    table.extend(section(3, 0, 0, append(&names), 0, 0));
    let mut segments = Vec::new();
    for &(address, bytes) in sections {
        let (offset, size) = append(bytes);
        table.extend(section(1, 6, address, (offset, size), 0, 0));
        let values = [1, 5, offset, address, address, size, size, 1];
        segments.extend(pack([4, 4, 8, 8, 8, 8, 8, 8], values));
    }
    let (table_offset, count) = (append(&table).0, sections.len() as u64);
    let values = [2, 62, 1, 0, 64, table_offset, 0, 64, 56, count, 64, 3 + count, 2];
    let header = pack([2, 2, 4, 8, 8, 8, 4, 2, 2, 2, 2, 2, 2], values);
    let start = [b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".as_slice(), &header, &segments].concat();
    file[..start.len()].copy_from_slice(&start);
    file
}
