//! Compiling the programs in test/programs, and recording them in software.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
};

use libipt_recorder::record::{Options, Recorded, record};
use tempfile::TempDir;

use crate::workspace_root;

/// A program and its recording, in a temporary folder.
#[derive(Debug)]
pub struct RecordedProgram {
    /// The executable, which has symbols and debug information.
    pub executable: PathBuf,
    /// The recording, as a file.
    pub perf_data: PathBuf,
    /// The recording in memory, and what really ran.
    pub recorded: Recorded,
    folder: TempDir,
}

impl RecordedProgram {
    /// The temporary folder. As `HOME`, it gives a tool the build-id cache with the vdso.
    pub fn home(&self) -> &Path {
        self.folder.path()
    }
}

/// Compiles the program `name` of test/programs, such as `longjmp`, and records it.
///
/// Returns `None`, and says why, if it is the C++ program `exception` and there is no `c++`.
pub fn record_program(name: &str, options: &Options) -> Option<RecordedProgram> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let build = |source: &str, output: &str, flags: &[&str]| {
        compile(source, folder.path().join(output), flags)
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
    // The C library looks at every variable when it starts.
    command.args(arguments).env_clear().current_dir(folder.path());
    let build_id_cache = Some(folder.path().join(".debug"));
    let recorded = record(command, &Options { build_id_cache, ..options.clone() })
        .unwrap_or_else(|error| panic!("cannot record {name}: {error:#}"));
    let perf_data = folder.path().join("perf.data");
    recorded.data.save(&perf_data).expect("the recording can be written");
    Some(RecordedProgram { executable, perf_data, recorded, folder })
}

fn compile(source: &str, output: PathBuf, flags: &[&str]) -> Option<PathBuf> {
    let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
    let result = Command::new(compiler)
        .args(["-O2", "-g", "-Wl,--build-id", "-o"])
        .arg(&output)
        .arg(workspace_root().join("test/programs").join(source))
        .args(flags)
        .output();
    // Rust links with cc, so only c++ can be missing.
    if compiler == "c++" && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    {
        eprintln!("skipping {source}: there is no c++");
        return None;
    }
    let result = result.expect("the compiler runs");
    assert!(result.status.success(), "{source}: {}", String::from_utf8_lossy(&result.stderr));
    Some(output)
}
