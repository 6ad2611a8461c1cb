//! Development tasks: `cargo xtask --help`.
//!
//! Each task is a module with an `Args` struct and a `run` function.

mod bench;
mod capi;
mod differential;
mod disassembly;
mod dist;
mod fuzz;
mod install_check;
mod outcomes;
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
mod record;

use clap::Parser;

/// Development tasks of the Intel PT toolkit.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure speed and memory, beside libipt, iptr and ptcov
    Bench(bench::Args),
    /// Build libipt.so.2, and install it with its header
    Capi(capi::Args),
    /// Decode generated traces with Intel's libipt and with our decoder, and compare
    Differential(differential::Args),
    /// Compare ptxed's instruction text with a table of another disassembler's
    Disassembly(disassembly::Args),
    /// Write man pages and shell completions for every tool
    Dist(dist::Args),
    /// Feed damaged input to everything that parses
    Fuzz(fuzz::Args),
    /// Install the tools and the C library from git and from their packages, and run them elsewhere
    InstallCheck(install_check::Args),
    /// Check ptstat's taken and not-taken counts against the TNT bits of the workloads
    Outcomes(outcomes::Args),
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    Record(record::Args),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(args) => bench::run(args),
        Task::Capi(args) => capi::run(args),
        Task::Differential(args) => differential::run(args),
        Task::Disassembly(args) => disassembly::run(args),
        Task::Dist(args) => dist::run(args),
        Task::Fuzz(args) => fuzz::run(args),
        Task::InstallCheck(args) => install_check::run(args),
        Task::Outcomes(args) => outcomes::run(args),
        #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
        Task::Record(args) => record::run(args),
    }
}
