//! The fuzzer behind `cargo xtask fuzz`; see docs/fuzzing.md.
//!
//! Inputs are tried in a worker process, which ends at its first fault. The supervisor then shrinks
//! the input, saves it and starts the next worker. A worker is this program, whose inputs depend
//! only on the seed and their number, or the one in `xtask/guided/`, whose inputs libFuzzer chooses.

mod clock;
mod coverage;
mod engine;
mod guard;
mod input;
mod mutate;
mod progress;
mod supervisor;
mod targets;
mod tool;

use anyhow::{Context, ensure};
use clap::Parser;
use engine::{Engine, Instrumentation};
use guard::Guard;
use input::Input;
use progress::Progress;
use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};
use targets::Target;

const PATIENCE: u64 = 20;

const EXAMPLES: &str = "Examples:
  cargo xtask fuzz --runs 300
  cargo xtask fuzz --guided flow perf-data --seconds 600
  cargo xtask fuzz --coverage
  cargo xtask fuzz flow --replay target/fuzz/flow-7-1234";

/// Feeds damaged input to everything that parses, and looks for panics, hangs, runaway allocation
/// and disagreement between decoders.
#[derive(Parser)]
#[command(bin_name = "cargo xtask fuzz", after_help = EXAMPLES)]
struct Args {
    /// What to fuzz, one after the other [default: all]
    targets: Vec<Target>,
    /// Let libFuzzer go on from the inputs that reach new code, and keep those for later runs
    #[arg(long)]
    guided: bool,
    /// Report the share of each parser's lines that the kept inputs reach, instead
    #[arg(long, conflicts_with_all = ["guided", "runs", "seconds", "replay"])]
    coverage: bool,
    /// Stop each target after this many inputs
    #[arg(long, value_name = "N")]
    runs: Option<u64>,
    /// Stop each target after this much processor time [default: 60, unless --runs is given]
    #[arg(long, value_name = "N")]
    seconds: Option<u64>,
    /// Without --guided, the same seed gives the same inputs
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Seconds of processor time after which one input counts as a hang
    #[arg(long, value_name = "N", default_value_t = PATIENCE)]
    patience: u64,
    /// Where failing and kept inputs are saved
    #[arg(long, value_name = "FOLDER", default_value = "target/fuzz")]
    out: PathBuf,
    /// Try one saved input instead
    #[arg(long, value_name = "FOLDER", requires = "targets")]
    replay: Option<PathBuf>,
    /// Be the worker, and keep the current input in this file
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
    match tool::run_if_named(PATIENCE / 2) {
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
    let targets = if args.targets.is_empty() { Target::REAL } else { &args.targets };
    if args.coverage {
        return coverage::report(targets, args);
    }
    let engine = args.guided.then(|| Engine::build(Instrumentation::Guidance)).transpose()?;
    let mut faults = 0;
    for &target in targets {
        // The tools run in processes of their own, which libFuzzer cannot see into.
        let engine = engine.as_ref().filter(|_| target != Target::Tools);
        faults += supervisor::fuzz(target, args, engine)?;
    }
    ensure!(faults == 0, "{faults} inputs failed");
    Ok(())
}

fn work(args: &Args, progress: &Path) -> anyhow::Result<()> {
    let (target, guard) = (args.targets[0], Guard::install(args.patience));
    let mut progress = Progress::new(progress, args.first)?;
    for number in args.first..args.first + args.runs() {
        if clock::own_time() + clock::time_of_children() >= args.duration() {
            break;
        }
        let input = target.input(args.seed, number);
        progress.during(&input.to_bytes(), || guard.watch(|| target.check(&input)))?;
    }
    Ok(())
}
