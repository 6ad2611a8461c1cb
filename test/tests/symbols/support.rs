//! Building the programs in test/programs/symbols, and asking about them.

use libipt_recorder::record::{Options, record};
use libipt_recording::{CodeSpace, Elf, perf::CodeSearch, symbols::Symbolizer};
use libipt_tests::{tool, workspace_root};
use serde_json::Value;
use std::{fs, ops::Range, path::PathBuf, process::Command};
use tempfile::TempDir;

pub(crate) const BARE: &str = "cc -O2 -nostdlib -static -fno-stack-protector";

/// A temporary folder with the sources in it.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        for source in fs::read_dir(workspace_root().join("test/programs/symbols")).unwrap() {
            let source = source.unwrap();
            fs::copy(source.path(), folder.0.path().join(source.file_name())).unwrap();
        }
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn output(&self, command: &mut Command) -> String {
        let output = command.current_dir(&self.0).env("HOME", self.0.path()).output().unwrap();
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}: {messages}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        self.output(Command::new("sh").args(["-ec", script]))
    }

    /// By `nm`: the addresses of the symbols of `file` that are called `name`, in order.
    pub(crate) fn symbols(&self, file: &str, name: &str) -> Vec<Range<u64>> {
        let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
        let list = self.shell(&format!("nm -nS {file}"));
        let found = list.lines().filter_map(|line| match line.split(' ').collect::<Vec<_>>()[..] {
            [start, size, _, it] if it == name => Some(hex(start)..hex(start) + hex(size)),
            [start, _, it] if it == name => Some(hex(start)..hex(start)),
            _ => None,
        });
        let found: Vec<_> = found.collect();
        assert!(!found.is_empty(), "{file} has no symbol {name}");
        found
    }

    pub(crate) fn address(&self, file: &str, name: &str) -> u64 {
        self.symbols(file, name)[0].start
    }

    /// Records `program` as perf.data, and returns the addresses that ran.
    pub(crate) fn record(&self, program: &str) -> Ran {
        let mut command = Command::new(self.path(program));
        command.env_clear().current_dir(&self.0);
        let options = Options { build_id_cache: Some(self.path(".debug")), ..Options::default() };
        let recorded = record(command, &options).unwrap();
        recorded.data.save(self.path("perf.data")).unwrap();
        Ran(recorded.ran.iter().map(|it| it.ip).collect())
    }

    pub(crate) fn ptstat(&self, arguments: &[&str]) -> String {
        self.output(tool("ptstat").args(arguments).arg("perf.data"))
    }

    pub(crate) fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ptstat(&[arguments, &["--json"]].concat())).unwrap()
    }

    /// The calls of the function `name`, and the instructions inside it.
    pub(crate) fn inside(&self, name: &str) -> (u64, u64) {
        let answer = self.json(&["flops", "--function", name]);
        (answer["calls"].as_u64().unwrap(), answer["instructions"].as_u64().unwrap())
    }

    /// Debug files are looked for in this folder alone, with `perf` and `debuginfod` as caches.
    pub(crate) fn open(&self, file: &str) -> Opened {
        let mut search = CodeSearch::default();
        search.sysroot = Some(self.0.path().into());
        search.build_id_cache = Some(self.path("perf"));
        search.debuginfod_cache = Some(self.path("debuginfod"));
        let mut space = CodeSpace::new();
        space.map_elf(&Elf::open(self.path(file)).unwrap(), None);
        Opened { space, symbolizer: Symbolizer::new(&search) }
    }
}

/// The address of each instruction, from the recorder and not from the decoder.
pub(crate) struct Ran(Vec<u64>);

impl Ran {
    pub(crate) fn within(&self, ranges: &[Range<u64>]) -> u64 {
        self.0.iter().filter(|ip| ranges.iter().any(|range| range.contains(ip))).count() as u64
    }
}

/// A file at the addresses that it was linked for.
pub(crate) struct Opened {
    pub(crate) space: CodeSpace,
    pub(crate) symbolizer: Symbolizer,
}

impl Opened {
    pub(crate) fn name(&self, address: u64) -> String {
        let symbol = self.symbolizer.symbol(self.space.locate(address).unwrap());
        symbol.map_or("?".into(), |symbol| symbol.name().into())
    }

    /// Each is like `main a.c:12`.
    pub(crate) fn frames(&self, address: u64) -> Vec<String> {
        let location = self.space.locate(address).unwrap();
        let frames = self.symbolizer.inline_frames(location);
        let innermost = frames.first().and_then(|frame| frame.source_line());
        assert_eq!(innermost, self.symbolizer.source_line(location).as_ref());
        let frames = frames.iter().map(|frame| {
            let line = frame.source_line().map_or("?".into(), ToString::to_string);
            format!("{} {}", frame.name().unwrap_or("?"), line.rsplit('/').next().unwrap())
        });
        frames.collect()
    }
}
