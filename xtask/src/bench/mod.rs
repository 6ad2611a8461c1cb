//! Speed and memory, measured on whole processes and given as ratios within one run.

mod measure;
mod programs;
mod size;
mod speed;
mod workload;

use programs::Programs;
use std::path::PathBuf;
use workload::Workload;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder with the workloads' archives and baseline.c
    #[arg(long, default_value = "../shared/workloads")]
    workloads: PathBuf,
    /// Where the archives are unpacked and scratch files go
    #[arg(long, default_value = "target/workloads")]
    work: PathBuf,
    /// How often each command runs; the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// Measure only one part
    #[arg(long, value_enum)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The tools beside libipt and iptr
    Speed,
    /// Memory and time on a trace of 2 GB, and on one that keeps reaching new code
    Size,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    std::fs::create_dir_all(&args.work)?;
    let work = args.work.canonicalize()?;
    let workloads = Workload::unpack_all(&args.workloads, &work)?;
    let programs = Programs::build(&args.workloads, &work)?;
    println!("{}\n", measure::machine());
    if args.only != Some(Part::Size) {
        speed::report(&workloads, &programs, args.rounds.into())?;
    }
    if args.only != Some(Part::Speed) {
        size::report(&workloads, &programs, &work)?;
    }
    Ok(())
}
