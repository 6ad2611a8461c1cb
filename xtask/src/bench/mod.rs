//! Speed and memory, measured on whole processes and given as ratios within one run.

mod changing;
mod coverage;
mod generated;
mod jobs;
mod measure;
mod programs;
mod size;
mod speed;
mod workload;

use programs::{Contenders, Programs, RELEASE};
use std::path::PathBuf;
use workload::Workload;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder with the archives of recorded workloads [default: ../shared/workloads, if it exists]
    #[arg(long)]
    workloads: Option<PathBuf>,
    /// Generate the workloads, even if there are recorded ones
    #[arg(long, conflicts_with = "workloads")]
    generate: bool,
    /// Where the archives are unpacked and scratch files go
    #[arg(long, default_value = "target/workloads")]
    work: PathBuf,
    /// How often each command runs; the median counts
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// The commit whose ptxed counting is compared with; the default is the last release
    #[arg(long, value_name = "COMMIT", default_value = RELEASE)]
    against: String,
    /// Measure only one part
    #[arg(long, value_enum)]
    only: Option<Part>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    /// The tools beside libipt, iptr and an earlier commit
    Speed,
    /// Edge coverage of short traces, beside iptr and ptcov
    Coverage,
    /// Memory and time on a trace of 2 GB, and on one that keeps reaching new code
    Size,
    /// The same with many patches of the kernel, and many loads of generated code
    Changing,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    std::fs::create_dir_all(&args.work)?;
    let work = args.work.canonicalize()?;
    let default = Some(PathBuf::from("../shared/workloads")).filter(|it| it.exists());
    let workloads = match args.workloads.or(default).filter(|_| !args.generate) {
        _ if args.only == Some(Part::Changing) => Vec::new(),
        Some(archives) => Workload::unpack_all(&archives, &work)?,
        None => {
            println!("The workloads are GENERATED: random programs, not recordings of real ones.");
            generated::write_all(&work)?
        }
    };
    let programs = Programs::build()?;
    println!("{}\n", measure::machine());
    let is_wanted = |part| args.only.is_none_or(|only| only == part);
    if is_wanted(Part::Speed) {
        let contenders = Contenders::build(&work, &args.against)?;
        speed::report(&workloads, &programs, &contenders, &args.against, args.rounds.into())?;
    }
    if is_wanted(Part::Coverage) {
        coverage::report(&workloads, &programs::build_peer("coverage")?)?;
    }
    if is_wanted(Part::Size) {
        size::report(&workloads, &programs, &work)?;
    }
    if is_wanted(Part::Changing) {
        changing::report(&programs, &work, args.rounds.into())?;
    }
    Ok(())
}
