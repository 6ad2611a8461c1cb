//! The commands whose speeds are compared, and timing them on one workload.

use super::{
    measure::{self, median, on_cores},
    programs::{Contenders, Programs},
    workload::Workload,
};
use anyhow::{Context, ensure};
use std::{
    collections::BTreeMap,
    path::Path,
    process::{Command, Stdio},
};

/// They run in this order, so those that are compared closely stand next to each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Job {
    Baseline,
    CountInC,
    CountEarlier,
    Count,
    CountOnTwo,
    CountCyc,
    CountPerfData,
    CountPlain,
    Iptr,
    List,
    Dump,
    Mix,
    Top,
    TopOnTwo,
    Latency,
    Trace,
    TraceJson,
    SumOnLibipt,
    SumInC,
    Sum,
}

impl Job {
    /// The job whose output this one must repeat.
    fn witness(self) -> Option<Self> {
        use Job::*;
        match self {
            CountInC | CountEarlier | Count | CountOnTwo | CountCyc | CountPerfData
            | CountPlain => Some(Baseline),
            TopOnTwo => Some(Top),
            SumInC | Sum => Some(SumOnLibipt),
            Baseline | Iptr | List | Dump | Mix | Top | Latency | Trace | TraceJson
            | SumOnLibipt => None,
        }
    }
}

/// The median seconds of each job that could be done.
pub(super) type Times = BTreeMap<Job, f64>;

/// Runs the jobs in turn, so that a slow spell of the machine hits them all alike.
pub(super) fn measure_all(
    workload: &Workload,
    programs: &Programs,
    contenders: &Contenders,
    rounds: usize,
) -> anyhow::Result<Times> {
    let mut commands = commands(workload, programs, contenders)?;
    let mut seconds = BTreeMap::<Job, Vec<f64>>::new();
    let mut outputs = BTreeMap::<Job, String>::new();
    for _ in 0..rounds {
        for (&job, command) in &mut commands {
            let (time, output) = match measure::time(command) {
                Err(_) if job == Job::Iptr => continue, // it stops with an error on some traces
                result => result.with_context(|| format!("in the job {job:?}"))?,
            };
            if let Some(witness) = job.witness() {
                let expected = &outputs[&witness];
                ensure!(output == *expected, "{job:?} gives {output:?}, {witness:?} {expected:?}");
            }
            outputs.insert(job, output);
            seconds.entry(job).or_default().push(time);
        }
        // It takes longer than all others together, which also evens out slow spells.
        commands.remove(&Job::SumOnLibipt);
    }
    println!("{}: all counts and sums agree, {}", workload.name, outputs[&Job::Sum].trim());
    Ok(seconds.into_iter().map(|(job, seconds)| (job, median(seconds))).collect())
}

fn commands(
    workload: &Workload,
    programs: &Programs,
    contenders: &Contenders,
) -> anyhow::Result<BTreeMap<Job, Command>> {
    let command = |cores: usize, program: &Path, first: &[&str], rest: &[String]| {
        let mut command = on_cores(cores, program, &workload.folder);
        command.args(first).args(rest);
        command
    };
    let discarding = |mut command: Command| {
        command.stdout(Stdio::null());
        command
    };
    let [ptxed, ptdump, ptstat] = ["ptxed", "ptdump", "ptstat"].map(|name| programs.tool(name));
    let image = &workload.image_flags[..];
    let count = |cores: usize, ptxed: &Path, trace: &str, image: &[String]| {
        command(cores, ptxed, &["-q", "--stat:insn", "--pt", trace], image)
    };
    let timed = |cores: usize, first: &[&str]| {
        let mut ptstat = command(cores, &ptstat, first, image);
        ptstat.arg("default.pt").args(workload.clock_flags());
        ptstat
    };
    let function = most_called(&mut timed(1, &["top", "--json"]))?;
    let sections: Vec<String> = workload.sections.iter().flatten().map(u64::to_string).collect();
    let on_libipt =
        |task| command(1, &contenders.on_libipt, &[task, "default.pt", "code.bin"], &sections);
    let on_ours = |task| {
        let mut command = on_libipt(task);
        command.env("LD_LIBRARY_PATH", &contenders.our_library);
        command
    };

    let mut commands = BTreeMap::from([
        (Job::Baseline, on_libipt("count")),
        (Job::CountInC, on_ours("count")),
        (Job::Count, count(1, &ptxed, "default.pt", image)),
        (Job::CountPerfData, count(1, &ptxed, workload.wrap_as_perf_data()?, &[])),
        (Job::CountPlain, count(1, &ptxed, "plain.pt", image)),
        (Job::Iptr, command(1, &contenders.iptr, &["plain.pt", "code.bin"], &sections)),
        (Job::List, discarding(command(1, &ptxed, &["--pt", "default.pt"], image))),
        (Job::Dump, discarding(command(1, &ptdump, &["default.pt"], &[]))),
        (Job::Mix, discarding(command(1, &ptstat, &["mix", "default.pt"], image))),
        (Job::Top, timed(1, &["top"])),
        (Job::Latency, timed(1, &["latency", "--function", &function])),
        (Job::Trace, discarding(timed(1, &["trace"]))),
        (Job::TraceJson, discarding(timed(1, &["trace", "--json"]))),
        (Job::SumOnLibipt, on_libipt("sum")),
        (Job::SumInC, on_ours("sum")),
        (Job::Sum, command(1, &contenders.sum, &["default.pt", "code.bin"], &sections)),
    ]);
    if let Some(earlier) = &contenders.earlier_ptxed {
        commands.insert(Job::CountEarlier, count(1, earlier, "default.pt", image));
    }
    if measure::cores() > 1 {
        commands.insert(Job::CountOnTwo, count(2, &ptxed, "default.pt", image));
        commands.insert(Job::TopOnTwo, timed(2, &["top"]));
    }
    if workload.folder.join("cyc.pt").exists() {
        commands.insert(Job::CountCyc, count(1, &ptxed, "cyc.pt", image));
    }
    Ok(commands)
}

/// The function that gives `latency` the most to do, by the JSON that `top` prints.
fn most_called(top: &mut Command) -> anyhow::Result<String> {
    let profile: serde_json::Value = serde_json::from_str(&measure::time(top)?.1)?;
    let functions = profile["functions"].as_array().into_iter().flatten();
    let name =
        functions.max_by_key(|it| it["calls"].as_u64()).and_then(|it| it["function"].as_str());
    Ok(name.context("no function ran")?.into())
}
