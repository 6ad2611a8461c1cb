//! Building programs, and recording them in software.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
    process::Command,
};

use libipt_recorder::record::{Options, Recorded, record};
use tempfile::TempDir;

use crate::workspace_root;

/// A temporary folder for programs and their recordings.
#[derive(Debug)]
pub struct Workshop(TempDir);

impl Default for Workshop {
    fn default() -> Self {
        Self(tempfile::tempdir().expect("a temporary folder"))
    }
}

impl Workshop {
    /// The folder. As `HOME`, it gives a tool the build-id cache with the vdso.
    pub fn home(&self) -> &Path {
        self.0.path()
    }

    /// The path of the file `name` in the folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home().join(name)
    }

    /// Runs `command` in the folder, where it must succeed, and returns what it prints.
    pub fn output(&self, command: &mut Command) -> String {
        let output = command.current_dir(self.home()).output().expect("the command runs");
        let messages = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{command:?}: {messages}");
        String::from_utf8_lossy(&output.stdout).into()
    }

    /// The same for a `script`, which has test/programs as `$SOURCES`.
    pub fn shell(&self, script: &str) -> String {
        self.output(Command::new("sh").env("SOURCES", sources()).args(["-ec", script]))
    }

    /// Builds `source` of test/programs as `name`, and returns the path of that.
    ///
    /// Returns `None`, and says why, if it is in C++ and there is no `c++`.
    pub fn compile(&self, source: &str, name: &str, flags: &[&str]) -> Option<PathBuf> {
        let compiler = if source.ends_with(".cpp") { "c++" } else { "cc" };
        // Rust links with cc, so only c++ can be missing.
        let version = || Command::new(compiler).arg("--version").output();
        if compiler == "c++" && version().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            eprintln!("skipping {source}: there is no c++");
            return None;
        }
        let mut build = Command::new(compiler);
        self.output(build.args(["-O2", "-o", name]).arg(sources().join(source)).args(flags));
        Some(self.path(name))
    }

    /// Records the program of the folder that `line` names, with the arguments that follow, into
    /// the file `name`.
    pub fn record(&self, line: &str, name: &str, options: &Options) -> Recorded {
        let mut words = line.split(' ');
        let mut command = Command::new(self.path(words.next().expect("a program")));
        command.args(words);
        self.record_command(command, name, options)
    }

    pub(crate) fn record_command(
        &self,
        mut command: Command,
        name: &str,
        options: &Options,
    ) -> Recorded {
        // The C library looks at every variable when it starts.
        command.env_clear().current_dir(self.home());
        let options = Options { build_id_cache: Some(self.path(".debug")), ..options.clone() };
        let line = format!("{command:?}");
        let recorded = record(command, &options)
            .unwrap_or_else(|error| panic!("cannot record {line}: {error:#}"));
        recorded.data.save(self.path(name)).expect("the recording can be written");
        recorded
    }
}

fn sources() -> PathBuf {
    workspace_root().join("test/programs")
}
