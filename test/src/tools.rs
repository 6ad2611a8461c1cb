//! Running the tools that the workspace builds.

use std::{
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
};

/// The top folder of the repository.
pub fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("test/ lies in the workspace")
}

/// A command that runs the binary `name` of this workspace.
pub fn tool(name: &str) -> Command {
    Command::new(tool_path(name))
}

/// Builds the binary `name` of this workspace, once per test process, and returns its path.
///
/// Cargo builds a package's binaries only for that package's own tests.
pub fn tool_path(name: &str) -> PathBuf {
    build("--bin", name).join(name)
}

/// The same for the example `name`.
pub fn example_path(name: &str) -> PathBuf {
    build("--example", name).join("examples").join(name)
}

/// Builds the target `name` of this `kind`, and returns the folder of the test's profile.
fn build(kind: &str, name: &str) -> PathBuf {
    static BUILT: Mutex<Vec<String>> = Mutex::new(Vec::new());

    let test = std::env::current_exe().expect("the test's path");
    let profile_dir = test.ancestors().nth(2).expect("tests lie in target/PROFILE/deps");
    let mut built = BUILT.lock().expect("an earlier build failed");
    if !built.iter().any(|done| done == name) {
        let profile = profile_dir.file_name().filter(|&dir| dir != "debug");
        let output = Command::new(env!("CARGO"))
            .current_dir(workspace_root())
            // Examples turn on the features of dev-dependencies, so the test's libraries will do.
            .args(["build", "--quiet", "--workspace", "--examples", kind, name, "--profile"])
            .arg(profile.unwrap_or("dev".as_ref()))
            .output()
            .expect("cargo runs");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        built.push(name.to_owned());
    }
    profile_dir.into()
}
