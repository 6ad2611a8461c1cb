//! Starts the fuzzer in `fuzz/`. It is a program of its own because it needs the checks of the dev
//! profile and an allocator that counts, and both would spoil the benchmarks.

use std::{ffi::OsString, process::Command};

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub(crate) struct Args {
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let status = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--bin", "fuzz", "--manifest-path"])
        .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))
        .arg("--")
        .args(args.arguments)
        .status()?;
    std::process::exit(status.code().unwrap_or(1))
}
