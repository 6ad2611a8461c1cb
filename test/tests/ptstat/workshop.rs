//! Building programs of test/programs with a test's own flags, and recording them.

use crate::support::Input;
use libipt_recorder::record::{Options, Recorded, record};
use libipt_tests::workspace_root;
use std::{path::PathBuf, process::Command};
use tempfile::TempDir;

/// A temporary folder for programs and their recordings.
pub(crate) struct Workshop(TempDir);

impl Workshop {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Runs `script` in the folder, with test/programs as `$SOURCES`.
    pub(crate) fn shell(&self, script: &str) -> String {
        let mut shell = Command::new("sh");
        shell.current_dir(&self.0).env("SOURCES", workspace_root().join("test/programs"));
        let output = shell.args(["-ec", script]).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Records the program of the folder that `line` names, with the arguments that follow.
    pub(crate) fn record(&self, line: &str, name: &str, options: &Options) -> Recorded {
        let mut words = line.split(' ');
        let mut command = Command::new(self.path(words.next().unwrap()));
        command.args(words).env_clear().current_dir(&self.0);
        let options = Options { build_id_cache: Some(self.path(".debug")), ..options.clone() };
        let recorded = record(command, &options).unwrap();
        recorded.data.save(self.path(name)).unwrap();
        recorded
    }

    /// The recording called `name`.
    pub(crate) fn input(&self, name: &str) -> Input {
        Input::perf_data(&self.path(name), self.0.path())
    }
}
