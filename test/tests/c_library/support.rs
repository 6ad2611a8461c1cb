//! Building C programs against the library, and running them.

use libipt_tests::{install_c_library, workspace_root};
use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::LazyLock,
};

/// Fails at any error or leak.
pub(crate) const VALGRIND: [&str; 4] =
    ["valgrind", "-q", "--error-exitcode=9", "--leak-check=full"];

/// Where the library is installed, with its debug assertions.
pub(crate) fn prefix() -> &'static Path {
    static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
        let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c library");
        install_c_library(&prefix, "dev").unwrap();
        prefix
    });
    &PREFIX
}

pub(crate) fn source(name: &str) -> PathBuf {
    workspace_root().join("test/tests/c_library").join(name)
}

/// The standard output of `command`, which must succeed.
pub(crate) fn output_of(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let [stdout, stderr] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(output.status.success(), "{command:?}: {}\n{stdout}{stderr}", output.status);
    stdout
}

/// A command that has `compiler` write `program`.
pub(crate) fn compile(compiler: &str, program: &Path) -> Command {
    let mut command = Command::new(compiler);
    command.args(["-O1", "-g", "-Wall", "-Werror", "-o"]).arg(program);
    command
}
