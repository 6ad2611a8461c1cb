//! The speed of each job, beside that of libipt and iptr.

use super::{
    measure::{self, median, on_cores, verdict},
    programs::Programs,
    workload::Workload,
};
use anyhow::{Context, ensure};
use std::{
    collections::BTreeMap,
    process::{Command, Stdio},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Job {
    Baseline,
    Count,
    CountOnTwo,
    CountCyc,
    CountPerfData,
    CountPlain,
    Iptr,
    List,
    Dump,
    Mix,
}

/// The median seconds of each job that could be done.
type Times = BTreeMap<Job, f64>;

/// The jobs that are compared with the baseline, and the goals for the mean and for the worst.
const OVER_BASELINE: [(Job, &str, f64, f64); 5] = [
    (Job::Count, "`ptxed -q --stat:insn`, one core", 22.0, 11.0),
    (Job::CountOnTwo, "the same, two cores", 35.0, 16.0),
    (Job::List, "`ptxed`, every instruction with its text", 1.5, 1.0),
    (Job::Dump, "`ptdump`", 10.0, 6.0),
    (Job::Mix, "`ptstat mix`", 8.0, 4.0),
];

/// Ratios of the time of one job to that of another, and the range that they should be in.
const BETWEEN_JOBS: [(Job, Job, &str, [f64; 2]); 3] = [
    (Job::Iptr, Job::CountPlain, "iptr over ptxed, `plain.pt`", [2.0, f64::INFINITY]),
    (Job::CountCyc, Job::Count, "`cyc.pt` over `default.pt`", [0.0, 1.5]),
    (Job::CountPerfData, Job::Count, "perf.data over raw trace", [0.0, 1.2]),
];

pub(super) fn report(
    workloads: &[Workload],
    programs: &Programs,
    rounds: usize,
) -> anyhow::Result<()> {
    let measure = |workload: &Workload| {
        measure_all(workload, programs, rounds).with_context(|| format!("on {}", workload.name))
    };
    let times = workloads.iter().map(measure).collect::<anyhow::Result<Vec<Times>>>()?;
    let header = |first: &str, last: &[&str]| {
        let names = workloads.iter().map(|workload| workload.name.as_str());
        let titles: Vec<&str> =
            [first].into_iter().chain(names).chain(last.iter().copied()).collect();
        println!("| {} |\n|{}", titles.join(" | "), "---|".repeat(titles.len()));
    };
    let cells = |cell: &dyn Fn(&Times) -> Option<String>| {
        let cells = times.iter().map(|times| cell(times).unwrap_or_else(|| "-".to_owned()));
        cells.collect::<Vec<String>>().join(" | ")
    };

    header("Job", &["Geometric mean", "Goal: mean, worst"]);
    let baseline = cells(&|times| Some(format!("{:.2} s", times.get(&Job::Baseline)?)));
    println!("| libipt counting, one core | {baseline} | | |");
    for (job, title, mean_goal, worst_goal) in OVER_BASELINE {
        let ratio = |times: &Times| Some(times.get(&Job::Baseline)? / times.get(&job)?);
        let Some(ratios) = times.iter().map(ratio).collect::<Option<Vec<f64>>>() else { continue };
        let mean = ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64);
        let met = verdict(mean >= mean_goal && ratios.iter().all(|&ratio| ratio >= worst_goal));
        let row = cells(&|times| Some(format!("{:.1}× ({:.3} s)", ratio(times)?, times[&job])));
        println!("| {title} | {row} | **{mean:.1}×** | {mean_goal}×, {worst_goal}×: {met} |");
    }

    println!();
    header("Time of counting, one core", &["Goal"]);
    for (job, other, title, [least, most]) in BETWEEN_JOBS {
        let ratio = |times: &Times| Some(times.get(&job)? / times.get(&other)?);
        let met = verdict(times.iter().filter_map(ratio).all(|it| (least..=most).contains(&it)));
        let goal =
            if least > 0.0 { format!("at least {least}") } else { format!("at most {most}") };
        let row = cells(&|times| Some(format!("{:.2}", ratio(times)?)));
        println!("| {title} | {row} | {goal}: {met} |");
    }
    println!();
    Ok(())
}

/// Runs the jobs in turn, so that a slow spell of the machine hits them all alike.
fn measure_all(workload: &Workload, programs: &Programs, rounds: usize) -> anyhow::Result<Times> {
    let mut commands = commands(workload, programs)?;
    let mut seconds = BTreeMap::<Job, Vec<f64>>::new();
    let mut expected = None;
    for _ in 0..rounds {
        for (&job, command) in &mut commands {
            let (time, output) = match measure::time(command) {
                Err(_) if job == Job::Iptr => continue, // it stops with an error on some traces
                result => result.with_context(|| format!("in the job {job:?}"))?,
            };
            if job < Job::Iptr {
                let expected = expected.get_or_insert_with(|| output.clone());
                ensure!(output == *expected, "{job:?} gives {output:?}, libipt {expected:?}");
            }
            seconds.entry(job).or_default().push(time);
        }
    }
    println!("{}: all counts agree, {}", workload.name, expected.unwrap_or_default());
    Ok(seconds.into_iter().map(|(job, seconds)| (job, median(seconds))).collect())
}

fn commands(workload: &Workload, programs: &Programs) -> anyhow::Result<BTreeMap<Job, Command>> {
    let command = |cores: usize, program: &str, first: &[&str], rest: &[String]| {
        let program = match program {
            "baseline" => programs.baseline.clone(),
            "iptr" => programs.iptr.clone(),
            tool => programs.tool(tool),
        };
        let mut command = on_cores(cores, &program, &workload.folder);
        command.args(first).args(rest);
        command
    };
    let discarding = |mut command: Command| {
        command.stdout(Stdio::null());
        command
    };
    let image = &workload.image_flags[..];
    let count = |cores: usize, trace: &str, image: &[String]| {
        command(cores, "ptxed", &["-q", "--stat:insn", "--pt", trace], image)
    };
    let sections: Vec<String> = workload.sections.iter().flatten().map(u64::to_string).collect();

    let mut commands = BTreeMap::from([
        (Job::Baseline, command(1, "baseline", &["default.pt"], image)),
        (Job::Count, count(1, "default.pt", image)),
        (Job::CountPerfData, count(1, workload.wrap_as_perf_data()?, &[])),
        (Job::CountPlain, count(1, "plain.pt", image)),
        (Job::Iptr, command(1, "iptr", &["plain.pt", "code.bin"], &sections)),
        (Job::List, discarding(command(1, "ptxed", &["--pt", "default.pt"], image))),
        (Job::Dump, discarding(command(1, "ptdump", &["default.pt"], &[]))),
        (Job::Mix, discarding(command(1, "ptstat", &["mix", "default.pt"], image))),
    ]);
    if measure::cores() > 1 {
        commands.insert(Job::CountOnTwo, count(2, "default.pt", image));
    }
    if workload.folder.join("cyc.pt").exists() {
        commands.insert(Job::CountCyc, count(1, "cyc.pt", image));
    }
    Ok(commands)
}
