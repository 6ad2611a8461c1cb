//! The fuzzer behind `cargo xtask fuzz`; see docs/fuzzing.md.
//!
//! Inputs are tried in a worker process, which ends at its first fault. An input depends only on
//! the seed and its number, so the supervisor can make it again, shrink it and go on after it.

mod guard;
mod input;
mod mutate;
mod supervisor;
mod targets;

use anyhow::{Context, ensure};
use clap::Parser;
use guard::Guard;
use input::Input;
use std::{
    fs::File,
    io::{Seek, Write},
    path::{Path, PathBuf},
    process::ExitCode,
    time::{Duration, Instant},
};
use targets::Target;

const PATIENCE: u64 = 20;

const EXAMPLES: &str = "Examples:
  cargo xtask fuzz --runs 300
  cargo xtask fuzz flow perf-data --seconds 600 --seed 7
  cargo xtask fuzz flow --replay target/fuzz/flow-7-1234";

/// Feeds damaged input to everything that parses, and looks for panics, hangs, runaway allocation
/// and disagreement between decoders.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz", after_help = EXAMPLES)]
struct Args {
    /// What to fuzz, one after the other [default: all]
    targets: Vec<Target>,
    /// Stop each target after this many inputs
    #[arg(long, value_name = "N")]
    runs: Option<u64>,
    /// Stop each target after this long [default: 60, unless --runs is given]
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,
    /// The same seed gives the same inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Seconds of processor time after which one input counts as a hang
    #[arg(long, value_name = "N", default_value_t = PATIENCE)]
    patience: u64,
    /// Where failing inputs are saved
    #[arg(long, value_name = "FOLDER", default_value = "target/fuzz")]
    out: PathBuf,
    /// Try one saved input instead
    #[arg(long, value_name = "FOLDER", requires = "targets")]
    replay: Option<PathBuf>,
    /// Be the worker, and keep the number of the current input in this file
    #[arg(long, hide = true, requires = "targets")]
    worker: Option<PathBuf>,
    /// The number of the worker's first input
    #[arg(long, hide = true, default_value_t = 0)]
    first: u64,
}

impl Args {
    fn duration(&self) -> Duration {
        Duration::from_secs(self.seconds.unwrap_or(self.runs.map_or(60, |_| u64::MAX)))
    }

    fn runs(&self) -> u64 {
        self.runs.unwrap_or(u64::MAX)
    }
}

fn main() -> anyhow::Result<ExitCode> {
    // A tool must give up before the worker that waits for it does.
    match targets::tools::run_if_named(PATIENCE / 2) {
        Some(status) => Ok(status),
        None => run(&Args::parse()).map(|()| ExitCode::SUCCESS),
    }
}

fn run(args: &Args) -> anyhow::Result<()> {
    ensure!(cfg!(debug_assertions), "this build checks nothing; use `cargo xtask fuzz`");
    if let Some(folder) = &args.replay {
        let input = Input::load(folder).with_context(|| folder.display().to_string())?;
        Guard::install(args.patience).watch(|| args.targets[0].check(&input));
        println!("no fault");
        return Ok(());
    }
    if let Some(progress) = &args.worker {
        return work(args, progress);
    }
    let mut faults = 0;
    for &target in if args.targets.is_empty() { Target::REAL } else { &args.targets } {
        faults += supervisor::fuzz(target, args)?;
    }
    ensure!(faults == 0, "{faults} inputs failed");
    Ok(())
}

fn work(args: &Args, progress: &Path) -> anyhow::Result<()> {
    let (target, start) = (args.targets[0], Instant::now());
    let (guard, mut progress) = (Guard::install(args.patience), File::create(progress)?);
    for number in args.first.. {
        progress.rewind()?;
        progress.write_all(format!("{number:020}").as_bytes())?;
        if number >= args.runs() || start.elapsed() >= args.duration() {
            break;
        }
        let input = target.input(args.seed, number);
        guard.watch(|| target.check(&input));
    }
    Ok(())
}
