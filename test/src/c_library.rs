//! Building `libipt.so.2`.

use crate::workspace_root;
use std::{
    fs, io,
    os::unix::fs::symlink,
    path::{self, Path, PathBuf},
    process::Command,
};

/// The name under which programs look for the library.
const SONAME: &str = "libipt.so.2";

/// A line of what cargo reports.
#[derive(serde::Deserialize)]
struct Message {
    #[serde(default)]
    filenames: Vec<PathBuf>,
}

/// Builds the C library with the Cargo `profile`, and installs it in `prefix` with its header.
pub fn install_c_library(prefix: &Path, profile: &str) -> io::Result<()> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.current_dir(workspace_root()).args(["build", "--quiet", "--locked", "-p", "libipt-capi"]);
    cargo.args(["--profile", profile, "--message-format", "json-render-diagnostics"]);
    let output = cargo.output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    let messages = String::from_utf8_lossy(&output.stdout);
    let messages: Result<Vec<Message>, _> = messages.lines().map(json5::from_str).collect();
    let messages = messages.map_err(io::Error::other)?;
    let built = |name: &str| {
        let file = messages.iter().flat_map(|it| &it.filenames).find(|it| it.ends_with(name));
        file.ok_or_else(|| io::Error::other(format!("cargo has built no {name}")))
    };

    let prefix = path::absolute(prefix)?;
    let header = workspace_root().join("capi/include/intel-pt.h");
    let (lib, pkgconfig) = (prefix.join("lib"), prefix.join("lib/pkgconfig"));
    replace(&lib.join(SONAME), |to| fs::copy(built("libipt.so")?, to))?;
    replace(&lib.join("libipt.so"), |to| symlink(SONAME, to))?;
    replace(&lib.join("libipt.a"), |to| fs::copy(built("libipt.a")?, to))?;
    replace(&prefix.join("include/intel-pt.h"), |to| fs::copy(&header, to))?;
    // pkg-config splits its output at spaces that are not escaped.
    let prefix = prefix.display().to_string().replace(' ', "\\ ");
    let rest = fs::read_to_string(workspace_root().join("capi/libipt.pc.in"))?;
    let description = format!("prefix={prefix}\n{rest}");
    replace(&pkgconfig.join("libipt.pc"), |to| fs::write(to, description))
}

/// Has `make` create the file `path` anew. Writing into an older library would crash the programs
/// that run with it, and a link of that name may lead to another libipt.
fn replace<T>(path: &Path, make: impl FnOnce(&Path) -> io::Result<T>) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    if path.symlink_metadata().is_ok() {
        fs::remove_file(path)?;
    }
    make(path).map(drop)
}
