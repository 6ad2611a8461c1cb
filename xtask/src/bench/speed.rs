//! The speed of each job over that of another.

use super::{
    jobs::{self, Job, Times},
    programs::{Contenders, Programs},
    workload::Workload,
};
use anyhow::Context;

/// A title, a job, and the job that it is compared with.
type Row<'a> = (&'a str, Job, Job);

const OVER_LIBIPT: [Row<'_>; 7] = [
    ("`ptxed -q --stat:insn`, one core", Job::Count, Job::Baseline),
    ("the same, two cores", Job::CountOnTwo, Job::Baseline),
    ("`ptxed`, every instruction with its text", Job::List, Job::Baseline),
    ("`ptdump`", Job::Dump, Job::Baseline),
    ("`ptstat mix`", Job::Mix, Job::Baseline),
    ("`ptstat top`", Job::Top, Job::Baseline),
    ("The same C program with our `libipt.so.2`", Job::CountInC, Job::Baseline),
];

const OVER_OTHERS: [Row<'_>; 9] = [
    ("A Rust loop over every address, over libipt's", Job::Sum, Job::SumOnLibipt),
    ("The C loop with our `libipt.so.2`, over libipt's", Job::SumInC, Job::SumOnLibipt),
    ("Counting `plain.pt`, over iptr", Job::CountPlain, Job::Iptr),
    ("Counting `cyc.pt`, over `default.pt`", Job::CountCyc, Job::Count),
    ("Counting a perf.data, over a raw trace", Job::CountPerfData, Job::Count),
    ("`ptstat top`, two cores over one", Job::TopOnTwo, Job::Top),
    ("`ptstat latency`, over `top`", Job::Latency, Job::Top),
    ("`ptstat trace`, over `top`", Job::Trace, Job::Top),
    ("`ptstat trace --json`, over `top`", Job::TraceJson, Job::Top),
];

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
        results.push(times.with_context(|| format!("on {}", workload.name))?);
    }
    let print_table = |title: &str, first: Option<String>, rows: &[Row<'_>]| {
        let names: Vec<&str> = workloads.iter().map(|workload| &*workload.name).collect();
        println!("\n| {title} | {} |\n|{}", names.join(" | "), "---|".repeat(names.len() + 1));
        let lines = first.into_iter().chain(rows.iter().filter_map(|&row| line(row, &results)));
        lines.for_each(|line| println!("{line}"));
    };

    let seconds = results.iter().map(|times| format!("{:.2} s", times[&Job::Baseline]));
    let baseline =
        format!("| libipt counting, one core | {} |", Vec::from_iter(seconds).join(" | "));
    print_table("Speed over libipt counting", Some(baseline), &OVER_LIBIPT);
    let title = format!("Counting on one core, over commit {earlier}");
    print_table("Speed", line((&title, Job::Count, Job::CountEarlier), &results), &OVER_OTHERS);
    println!();
    Ok(())
}

/// A row's line in a table, unless it was measured on no workload.
fn line((title, job, reference): Row<'_>, results: &[Times]) -> Option<String> {
    let cell = |times: &Times| {
        let (seconds, speed) = (times.get(&job)?, times.get(&reference)? / times.get(&job)?);
        let decimals = if speed < 10.0 { 2 } else { 1 };
        Some(format!("{speed:.decimals$}× ({seconds:.3} s)"))
    };
    results.iter().find_map(cell)?;
    let cells: Vec<String> =
        results.iter().map(|times| cell(times).unwrap_or("-".into())).collect();
    Some(format!("| {title} | {} |", cells.join(" | ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(baseline: f64, count: f64) -> Times {
        Times::from([(Job::Baseline, baseline), (Job::Count, count)])
    }

    #[test]
    fn a_cell_has_the_speed_and_the_time_of_the_job() {
        let results = [times(2.0, 1.0), times(1.0, 2.0), times(4.0, 0.125)];
        assert_eq!(
            line(("job", Job::Count, Job::Baseline), &results).unwrap(),
            "| job | 2.00× (1.000 s) | 0.50× (2.000 s) | 32.0× (0.125 s) |"
        );
    }

    #[test]
    fn a_job_that_could_not_be_done_gives_no_figure() {
        let results = [times(2.0, 1.0), Times::from([(Job::Baseline, 1.0)])];
        let row = ("job", Job::Count, Job::Baseline);
        assert_eq!(line(row, &results).unwrap(), "| job | 2.00× (1.000 s) | - |");
        assert_eq!(line(("job", Job::Top, Job::Baseline), &results), None);
    }
}
