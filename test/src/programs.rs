//! The programs in test/programs, each with the way to build and run it.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use libipt_recorder::record::{Options, Recorded};

use crate::Workshop;

/// A program and its recording, in a temporary folder.
#[derive(Debug)]
pub struct RecordedProgram {
    /// The executable, which has symbols and debug information.
    pub executable: PathBuf,
    /// The recording, as a file.
    pub perf_data: PathBuf,
    /// The recording in memory, and what really ran.
    pub recorded: Recorded,
    workshop: Workshop,
}

impl RecordedProgram {
    /// The temporary folder. As `HOME`, it gives a tool the build-id cache with the vdso.
    pub fn home(&self) -> &Path {
        self.workshop.home()
    }
}

/// Compiles the program `name` of test/programs, such as `longjmp`, and records it.
///
/// Returns `None`, and says why, if it is the C++ program `exception` and there is no `c++`.
pub fn record_program(name: &str, options: &Options) -> Option<RecordedProgram> {
    let workshop = Workshop::default();
    let build = |source: &str, output: &str, flags: &[&str]| {
        workshop.compile(source, output, &[&["-g", "-Wl,--build-id"], flags].concat())
    };
    // Most are static, since the dynamic linker takes seconds to step through.
    let (source, flags, arguments): (_, &[&str], _) = match name {
        "dlopen" => {
            let sum = build("plugin.c", "sum.so", &["-shared", "-fPIC"])?;
            let collatz = build("plugin.c", "collatz.so", &["-shared", "-fPIC", "-DCOLLATZ"])?;
            ("c", &["-ldl"], vec![sum, collatz])
        }
        "exception" => ("cpp", &["-static-libstdc++", "-static-libgcc"], vec![]),
        "fork_exec" | "thread_exec" => {
            ("c", &["-static", "-pthread"], vec![build("static.c", "static", &["-static"])?])
        }
        "tail_calls" => ("c", &["-Wl,-z,lazy"], vec![]),
        _ => ("c", &["-static", "-pthread"], vec![]),
    };
    let executable = build(&format!("{name}.{source}"), name, flags)?;

    let mut command = Command::new(&executable);
    command.args(arguments);
    let recorded = workshop.record_command(command, "perf.data", options);
    let perf_data = workshop.path("perf.data");
    Some(RecordedProgram { executable, perf_data, recorded, workshop })
}
