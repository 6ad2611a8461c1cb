//! The speed of each job over that of another, and the goals for it.

use super::{
    jobs::{self, Job, Times},
    measure::verdict,
    programs::{Contenders, Programs, RELEASE},
    workload::Workload,
};
use anyhow::Context;
use std::fmt;

/// The workload that keeps entering the kernel. It has goals of its own, and is left out of means.
const SERVER: &str = "nginx";

/// The speed of `job` over that of `reference`.
struct Row<'a> {
    title: &'a str,
    job: Job,
    reference: Job,
    goals: &'a [Goal],
}

/// The least speed that will do.
#[derive(Clone, Copy)]
enum Goal {
    Mean(f64),
    /// On every workload on which both jobs can be done.
    Each(f64),
    On(&'static str, f64),
}

use Goal::{Each, Mean, On};

const fn row<'a>(title: &'a str, job: Job, reference: Job, goals: &'a [Goal]) -> Row<'a> {
    Row { title, job, reference, goals }
}

const fn over_libipt<'a>(title: &'a str, job: Job, goals: &'a [Goal]) -> Row<'a> {
    row(title, job, Job::Baseline, goals)
}

const OVER_LIBIPT: [Row<'_>; 6] = [
    over_libipt("`ptxed -q --stat:insn`, one core", Job::Count, &[On(SERVER, 14.0)]),
    over_libipt("the same, two cores", Job::CountOnTwo, &[Mean(35.0)]),
    over_libipt("`ptxed`, every instruction with its text", Job::List, &[Mean(1.5), Each(1.0)]),
    over_libipt("`ptdump`", Job::Dump, &[Mean(10.0), Each(6.0)]),
    over_libipt("`ptstat mix`", Job::Mix, &[On(SERVER, 11.0)]),
    over_libipt("`ptstat top`", Job::Top, &[On("python", 4.0), On(SERVER, 4.0), On("cc1", 2.5)]),
];

const OVER_OTHERS: [Row<'_>; 8] = [
    row("`ptstat top`, two cores over one", Job::TopOnTwo, Job::Top, &[Mean(1.4)]),
    row("`ptstat latency`, over `top`", Job::Latency, Job::Top, &[Each(0.5)]),
    row("`ptstat trace`, over `top`", Job::Trace, Job::Top, &[Each(0.5)]),
    row("`ptstat trace --json`, over `top`", Job::TraceJson, Job::Top, &[Each(0.5)]),
    row("Counting `plain.pt`, over iptr", Job::CountPlain, Job::Iptr, &[Each(2.0)]),
    row("A loop over every address, over libipt's", Job::Sum, Job::SumOnLibipt, &[Each(8.0)]),
    row("Counting `cyc.pt`, over `default.pt`", Job::CountCyc, Job::Count, &[Each(0.67)]),
    row("Counting a perf.data, over a raw trace", Job::CountPerfData, Job::Count, &[Each(0.83)]),
];

const OVER_RELEASE: [Goal; 2] = [Mean(1.25), Each(1.0)];

/// `earlier` is the commit that the `contenders` have a ptxed of.
pub(super) fn report(
    workloads: &[Workload],
    programs: &Programs,
    contenders: &Contenders,
    earlier: &str,
    rounds: usize,
) -> anyhow::Result<()> {
    let mut results = Vec::new();
    for workload in workloads {
        let times = jobs::measure_all(workload, programs, contenders, rounds);
        results.push((&*workload.name, times.with_context(|| format!("on {}", workload.name))?));
    }

    print_header("Speed over libipt counting", &results);
    let seconds = results.iter().map(|(_, times)| format!("{:.2} s", times[&Job::Baseline]));
    println!("| libipt counting, one core | {} | | |", Vec::from_iter(seconds).join(" | "));
    OVER_LIBIPT.iter().filter_map(|row| row.line(&results)).for_each(|line| println!("{line}"));

    print_header("Speed", &results);
    let title = format!("Counting on one core, over commit {earlier}");
    let goals = if earlier == RELEASE { &OVER_RELEASE[..] } else { &[] };
    let rows = [row(&title, Job::Count, Job::CountEarlier, goals)].into_iter().chain(OVER_OTHERS);
    rows.filter_map(|row| row.line(&results)).for_each(|line| println!("{line}"));
    println!();
    Ok(())
}

fn print_header(title: &str, results: &[(&str, Times)]) {
    let names: Vec<&str> = results.iter().map(|&(name, _)| name).collect();
    println!("\n| {title} | {} | Geometric mean without {SERVER} | Goal |", names.join(" | "));
    println!("|{}", "---|".repeat(names.len() + 3));
}

impl Row<'_> {
    /// Its line in a table, unless it was measured on no workload.
    fn line(&self, results: &[(&str, Times)]) -> Option<String> {
        let speed = |times: &Times| Some(times.get(&self.reference)? / times.get(&self.job)?);
        let speeds = Speeds(results.iter().map(|(name, times)| (*name, speed(times))).collect());
        speeds.worst()?;

        let mut cells = vec![self.title.to_owned()];
        cells.extend(results.iter().map(|(_, times)| match speed(times) {
            Some(speed) => format!("{} ({:.3} s)", Factor(speed), times[&self.job]),
            None => "-".to_owned(),
        }));
        cells.push(speeds.mean().map_or("-".to_owned(), |mean| format!("**{}**", Factor(mean))));
        let verdicts: Vec<String> = self.goals.iter().map(|goal| goal.judge(&speeds)).collect();
        cells.push(verdicts.join("; "));
        Some(format!("| {} |", cells.join(" | ")))
    }
}

/// Those of one row, by workload.
struct Speeds<'a>(Vec<(&'a str, Option<f64>)>);

impl Speeds<'_> {
    /// `None` unless it covers all the workloads that it should.
    fn mean(&self) -> Option<f64> {
        let counted = self.0.iter().filter(|it| it.0 != SERVER).map(|it| it.1);
        let speeds = counted.collect::<Option<Vec<f64>>>().filter(|it| !it.is_empty())?;
        Some(speeds.iter().product::<f64>().powf(1.0 / speeds.len() as f64))
    }

    fn worst(&self) -> Option<f64> {
        self.0.iter().filter_map(|it| it.1).reduce(f64::min)
    }

    fn on(&self, workload: &str) -> Option<f64> {
        self.0.iter().find(|it| it.0 == workload)?.1
    }
}

impl Goal {
    fn judge(self, speeds: &Speeds<'_>) -> String {
        let (subject, speed, least) = match self {
            Mean(least) => ("mean", speeds.mean(), least),
            Each(least) => ("each", speeds.worst(), least),
            On(workload, least) => (workload, speeds.on(workload), least),
        };
        format!("{subject} {least}×: {}", speed.map_or("not measured", |it| verdict(it >= least)))
    }
}

/// Displays as `1.25×` or `35.2×`.
struct Factor(f64);

impl fmt::Display for Factor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = if self.0 < 10.0 { 2 } else { 1 };
        write!(f, "{:.decimals$}×", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(baseline: f64, count: f64) -> Times {
        Times::from([(Job::Baseline, baseline), (Job::Count, count)])
    }

    #[test]
    fn the_server_is_shown_and_judged_but_is_no_part_of_the_mean() {
        let results = [("a", times(2.0, 1.0)), (SERVER, times(1.0, 2.0)), ("b", times(4.0, 0.125))];
        let goals = [Mean(7.9), Each(1.0), On("b", 32.0), On("c", 1.0)];
        assert_eq!(
            over_libipt("job", Job::Count, &goals).line(&results).unwrap(),
            "| job | 2.00× (1.000 s) | 0.50× (2.000 s) | 32.0× (0.125 s) | **8.00×** \
             | mean 7.9×: met; each 1×: MISSED; b 32×: met; c 1×: not measured |"
        );
    }

    #[test]
    fn a_job_that_could_not_be_done_gives_no_figure() {
        let results = [("a", times(2.0, 1.0)), ("b", Times::from([(Job::Baseline, 1.0)]))];
        assert_eq!(
            over_libipt("job", Job::Count, &[Mean(1.0), Each(2.0)]).line(&results).unwrap(),
            "| job | 2.00× (1.000 s) | - | - | mean 1×: not measured; each 2×: met |"
        );
        assert_eq!(over_libipt("job", Job::Top, &[]).line(&results), None);
    }
}
