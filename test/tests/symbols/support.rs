//! Building the programs in test/programs/symbols and lines, and asking about them.

use libipt_recorder::record::Options;
use libipt_recording::{CodeSpace, Elf, perf::CodeSearch, symbols::Symbolizer};
use libipt_tests::{Workshop, tool, workspace_root};
use serde_json::Value;
use std::{collections::BTreeMap, fs, ops::Range, path::PathBuf};

pub(crate) const BARE: &str = "cc -O2 -nostdlib -static -fno-stack-protector";

/// A temporary folder with the sources in it.
pub(crate) struct Folder(Workshop);

impl Folder {
    pub(crate) fn new() -> Self {
        Self::of("symbols")
    }

    /// The program `counted`, as `compiler` builds it, and its recording.
    pub(crate) fn counted(compiler: &str) -> (Self, Ran) {
        let folder = Self::of("lines");
        folder.shell(&format!("{compiler} -static -o counted counted.c triple.c"));
        let ran = folder.record("counted");
        (folder, ran)
    }

    /// The same with `triple` in a library, which `library_compiler` builds.
    pub(crate) fn counted_with_library(compiler: &str, library_compiler: &str) -> Self {
        let folder = Self::of("lines");
        folder.shell(&format!(
            "{library_compiler} -shared -fPIC -o libtriple.so triple.c
             {compiler} -o counted counted.c -L. -ltriple -Wl,-rpath,$PWD"
        ));
        folder.record("counted");
        folder
    }

    /// With the sources of this folder of test/programs.
    pub(crate) fn of(programs: &str) -> Self {
        let folder = Self(Workshop::default());
        for source in fs::read_dir(workspace_root().join("test/programs").join(programs)).unwrap() {
            let source = source.unwrap();
            fs::copy(source.path(), folder.0.home().join(source.file_name())).unwrap();
        }
        folder
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path(name)
    }

    pub(crate) fn shell(&self, script: &str) -> String {
        self.0.shell(script)
    }

    /// The number of the line in `source` that ends with this `comment`.
    pub(crate) fn line(&self, source: &str, comment: &str) -> u64 {
        let (text, end) =
            (fs::read_to_string(self.path(source)).unwrap(), format!("/* {comment} */"));
        (1..).zip(text.lines()).find(|(_, line)| line.ends_with(&end)).expect(comment).0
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
        let recorded = self.0.record(program, "perf.data", &Options::default());
        Ran(recorded.ran.iter().map(|it| it.ip).collect())
    }

    pub(crate) fn ptstat(&self, arguments: &[&str]) -> String {
        self.0.output(tool("ptstat").env("HOME", self.0.home()).args(arguments).arg("perf.data"))
    }

    /// The exit status, the output and the messages of ptstat. `arguments` are split at spaces.
    pub(crate) fn attempt(&self, arguments: &str) -> (i32, String, String) {
        let mut ptstat = tool("ptstat");
        ptstat.args(arguments.split(' ')).current_dir(self.0.home()).env("HOME", self.0.home());
        let output = ptstat.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.code().unwrap(), text(output.stdout), text(output.stderr))
    }

    /// Checks that ptstat ends with `status` and says all of `words`. Returns its output.
    #[track_caller]
    pub(crate) fn says(&self, arguments: &str, status: i32, words: &[&str]) -> String {
        let (found, output, messages) = self.attempt(arguments);
        let says_all = words.iter().all(|word| messages.contains(word));
        assert!(found == status && says_all, "{arguments}: {found}: {messages}");
        output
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
        search.sysroot = Some(self.0.home().into());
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
    /// How often `to` ran right after `from`.
    pub(crate) fn steps(&self, from: u64, to: u64) -> u64 {
        self.0.windows(2).filter(|pair| *pair == [from, to]).count() as u64
    }

    /// How often each address ran.
    pub(crate) fn counts(&self) -> BTreeMap<u64, u64> {
        let mut counts = BTreeMap::new();
        self.0.iter().for_each(|&ip| *counts.entry(ip).or_default() += 1);
        counts
    }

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
