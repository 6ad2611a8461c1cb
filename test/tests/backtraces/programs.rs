//! Building and recording the programs in test/programs/backtraces.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use libipt_recorder::record::{Options, record_for_debugger};
use libipt_tests::workspace_root;
use tempfile::TempDir;

pub(crate) struct Program {
    name: &'static str,
    source: &'static str,
    /// The compiler and its flags.
    command: &'static str,
    /// The flag for link-time optimisation.
    lto: Option<&'static str>,
}

const CC: &str = "cc -O2 -fPIE -pie -Wl,-z,lazy";
const CXX: &str = "c++ -std=c++17 -O2 -fPIE -pie -Wl,-z,lazy";
const RUSTC: &str = "rustc --edition=2021 -Copt-level=2";

pub(crate) const PROGRAMS: [Program; 6] = [
    Program { name: "C", source: "calculator.c", command: CC, lto: None },
    Program { name: "C, LTO", source: "calculator.c", command: CC, lto: Some("-flto") },
    Program { name: "C++", source: "shapes.cpp", command: CXX, lto: None },
    Program { name: "C++, LTO", source: "shapes.cpp", command: CXX, lto: Some("-flto") },
    Program { name: "Rust", source: "machine.rs", command: RUSTC, lto: None },
    Program { name: "Rust, LTO", source: "machine.rs", command: RUSTC, lto: Some("-Clto") },
];

/// A run of a program from its entry point. Its instructions are numbered, and called steps.
pub(crate) struct Run {
    pub(crate) name: &'static str,
    pub(crate) executable: PathBuf,
    /// The address of each step.
    pub(crate) ips: Vec<u64>,
    /// The stack pointer before each step.
    pub(crate) stack_pointers: Vec<u64>,
    folder: TempDir,
}

impl Run {
    /// It holds the recording as `perf.data`, and a build-id cache.
    pub(crate) fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Program {
    pub(crate) fn record(&self) -> Run {
        let folder = TempDir::new().unwrap();
        // The path lies on the stack, so it must be spelt as gdb will.
        let executable = folder.path().canonicalize().unwrap().join("program");
        let mut words = self.command.split(' ');
        let mut compiler = Command::new(words.next().unwrap());
        compiler.args(words).args(self.lto).args(["-g", "-o"]).arg(&executable);
        crate::run(
            compiler.arg(workspace_root().join("test/programs/backtraces").join(self.source)),
        );

        let mut command = Command::new(&executable);
        command.env_clear().current_dir(folder.path());
        let build_id_cache = Some(folder.path().join(".debug"));
        let options = Options { build_id_cache, ..Options::default() };
        let (recorded, stack_pointers) = record_for_debugger(command, &options).unwrap();
        // Each program checks that it did what it is there for.
        assert!(recorded.status.success(), "{}: {}", self.name, recorded.status);
        recorded.data.save(folder.path().join("perf.data")).unwrap();
        let ips = recorded.ran.iter().map(|one| one.ip).collect();
        Run { name: self.name, executable, ips, stack_pointers, folder }
    }
}
