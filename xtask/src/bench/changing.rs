//! Time and memory as the number of changes to the code grows.

use super::{
    measure::{self, on_cores},
    programs::Programs,
};
use anyhow::ensure;
use libipt_tests::changing::Shape;
use std::{path::Path, process::Stdio};

const FEW: usize = 10_000;
const MANY: usize = 100_000;

const JOBS: [&str; 3] = ["ptxed -q --stat:insn", "ptxed --symbols", "ptstat top"];

pub(super) fn report(programs: &Programs, work: &Path, rounds: usize) -> anyhow::Result<()> {
    println!("| {MANY} changes: time, over that of {FEW}, peak | `{}` |", JOBS.join("` | `"));
    println!("|---{}|", "|---".repeat(JOBS.len()));
    for shape in Shape::ALL {
        let [few, many] = [FEW, MANY].map(|changes| work.join(format!("{shape:?}-{changes}")));
        shape.write(FEW, &few)?;
        let instructions = shape.write(MANY, &many)?;
        let command = |job: &str, folder: &Path| {
            let mut words = job.split(' ');
            let tool = programs.tool(words.next().unwrap_or_default());
            let mut command = on_cores(measure::cores(), &tool, work);
            command.args(words).arg(folder).stdout(Stdio::null());
            command
        };
        let count = measure::time(command(JOBS[0], &many).stdout(Stdio::piped()))?.1;
        ensure!(count == format!("insn: {instructions}.\n"), "wrong count in {shape:?}: {count}");

        print!("| {} |", title(shape));
        for job in JOBS {
            let seconds = |folder| measure::time(&mut command(job, folder)).map(|timed| timed.0);
            let pairs = (0..rounds).map(|_| Ok((seconds(&few)?, seconds(&many)?)));
            let (short, long) = pairs.collect::<anyhow::Result<(Vec<_>, Vec<_>)>>()?;
            let long = measure::median(long);
            let growth = long / measure::median(short);
            let peak = measure::time_and_memory(&mut command(job, &many))?.1;
            print!(" {long:.2} s, {growth:.1}×, {peak:.0} MB |");
        }
        println!();
    }
    Ok(())
}

fn title(shape: Shape) -> &'static str {
    match shape {
        Shape::HotSite => "One site in a hot loop of the kernel",
        Shape::EveryFunction => "Each function of the kernel once",
        Shape::NewFunctions => "Loads at ever new addresses",
        Shape::ReusedAddresses => "Loads at 1,000 addresses",
        Shape::MonotonicClock => "The same with CLOCK_MONOTONIC",
    }
}
