//! Development tasks: `cargo xtask --help`.
//!
//! Each task is a module with an `Args` struct and a `run` function.

use clap::Parser;

/// Development tasks of the Intel PT toolkit.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {}

impl Task {
    fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}

fn main() -> anyhow::Result<()> {
    Task::try_parse().unwrap_or_else(|usage| usage.exit()).run()
}
