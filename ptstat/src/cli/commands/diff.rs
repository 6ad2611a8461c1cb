//! `ptstat diff`.

use crate::{
    analysis::{
        comparison::{Change, Own, Side, compare},
        profile::TimeUnit,
        stacks::BuiltTrees,
    },
    cli::{
        answer::{Answer, LimitedFormat},
        job::{Job, JobFlags},
        percent::Percent,
        table::{Cell, Table},
    },
};
use libipt_cli::{
    Failure, Output, Report, counted,
    flags::{ElfFile, FileRange},
};
use std::path::PathBuf;

const EXAMPLES: &str = "\
Examples:
  ptstat diff old.data new.data              which functions do more, or less
  ptstat diff --fail-over 2% old.data new.data
                                             a performance test without noise
  ptstat diff --function parse old.data new.data
                                             only what runs inside one function";

/// How each function's instructions, calls and time changed between two recordings
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, mut_args = as_first_trace)]
pub(crate) struct Flags {
    /// Exit with status 4 if the total of instructions grew by more than this
    #[arg(long, value_name = "PERCENT", help_heading = "Comparison")]
    fail_over: Option<Percent>,
    /// Where the second recording's files are, if not under --sysroot
    #[arg(long, value_name = "DIR", help_heading = "Comparison")]
    sysroot_after: Option<PathBuf>,
    /// The second trace's code, if not that of --elf and --raw; repeatable
    #[arg(long, value_name = "FILE[:BASE]", help_heading = "Comparison")]
    elf_after: Vec<ElfFile>,
    #[command(flatten)]
    format: LimitedFormat,
    #[command(flatten)]
    input: JobFlags,
    /// The one after it [default: perf.data]
    #[arg(value_name = "AFTER", display_order = 1000, help_heading = "Trace")]
    after: Option<FileRange>,
}

/// Makes the trace of the common flags the first of two.
fn as_first_trace(arg: clap::Arg) -> clap::Arg {
    match arg.get_id().as_str() {
        "trace" => arg
            .value_name("BEFORE")
            .help("The recording or raw trace before the change [default: perf.data.old]")
            .required_unless_present(clap::builder::Resettable::Reset),
        "pt" => arg.hide(true),
        _ => arg,
    }
}

/// What one recording has to say.
struct Recording {
    side: Side,
    time_unit: Option<TimeUnit>,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let JobFlags { input, focus } = &flags.input;
    // perf record renames its last recording so.
    let defaults = ["perf.data.old", "perf.data"].map(FileRange::whole);
    let [first, second] = match (input.names_trace(), &flags.after) {
        (true, Some(after)) => [input.trace().clone(), after.clone()],
        (false, _) if defaults.iter().all(|it| it.path.exists()) => defaults,
        _ => {
            return Err(Failure::Usage(
                "name two recordings, or none to compare ./perf.data.old with ./perf.data".into(),
            ));
        }
    };
    let mut read = |input| read(&JobFlags { input, focus: focus.clone() }, output, report);
    let before = read(input.for_trace(first, None, &[]))?;
    let after = read(input.for_trace(second, flags.sysroot_after, &flags.elf_after))?;
    let unit = before.time_unit.filter(|_| before.time_unit == after.time_unit);
    let comparison = compare([&before.side, &after.side]);

    let mut totals = [Own::default(); 2];
    for change in &comparison.changes {
        totals.iter_mut().zip(change.figures()).for_each(|(total, own)| total.add(own));
    }
    let [old, new] = totals.map(|it| it.instructions);
    let is_over = |limit: &Percent| limit.compare(new.saturating_sub(old), old).is_gt();
    let exceeded = flags.fail_over.filter(is_over);
    if let Some(limit) = exceeded {
        let [change, growth] = [Cell::Change(old, new), Cell::Growth(old, new)].map(|it| it.text());
        report
            .over_limit(format!("the instructions grew by more than {limit}: {change} ({growth})"));
    }
    let mut notes = Vec::from_iter(comparison.stripped.iter().map(|file| {
        format!(
            "the builds of {file} differ, so its functions without a symbol cannot be matched and \
             are added up as [unknown]"
        )
    }));
    if !report.losses().is_empty() {
        notes.push("what was lost counts as a change; --strict fails on that".into());
    }
    if before.time_unit != after.time_unit {
        notes.push("time is left out, as the recordings do not both have it in one unit".into());
    }

    let format = flags.format.format;
    let is_listed = |change: &&Change| {
        let [before, after] = change.figures().map(|it| (it.instructions, it.calls));
        format.json || before != after
    };
    let unchanged = comparison.changes.iter().filter(|it| !is_listed(it)).count();
    let functions = Table::new(columns(unit).chain(Cell::FUNCTION_COLUMNS)).with_rows(
        comparison.changes.iter().filter(is_listed),
        flags.format.limit(),
        |change| cells(change.figures(), unit).chain(Cell::of_function(&change.function)),
    );
    let mut total = Table::new(columns(unit));
    total.push(cells(totals, unit));

    let mut answer = Answer::new(format, output, report);
    answer.json("total", || total.json()[0].take());
    answer.json("over_limit", || flags.fail_over.map(|_| exceeded.is_some()).into());
    answer.text_table(Some("Total"), &total);
    answer.table("functions", Some("Functions, without their callees"), &functions);
    if unchanged != 0 {
        let count = counted(unchanged as u64, "function");
        answer.text(&format!("{count} with the same instructions and calls in both"));
    }
    answer.time_unit(unit);
    answer.notes(notes);
    answer.finish()
}

/// Decodes one of the two. All that is said about it starts with its name.
fn read(flags: &JobFlags, output: &mut Output, report: &mut Report) -> Result<Recording, Failure> {
    let mut own_report = Report::default();
    let mut decode = || {
        let mut job = Job::open(flags, true, output, &mut own_report)?;
        job.driver.code.ignore_forms();
        let (BuiltTrees { profile, .. }, code, _) = job.build_trees(false)?;
        Ok(Recording { side: Side::new(&profile, &code.functions), time_unit: profile.time_unit })
    };
    let (result, name) = (decode(), &flags.trace().path);
    report.add_part(name, &own_report);
    result.map_err(|failure| match failure {
        Failure::Fatal(message) => Failure::Fatal(Report::about(name, &message)),
        other => other,
    })
}

fn columns(unit: Option<TimeUnit>) -> impl Iterator<Item = &'static str> {
    let always = ["change", "change_percent", "before", "after", "calls_before", "calls_after"];
    always.into_iter().chain(unit.into_iter().flat_map(|_| ["time_before", "time_after"]))
}

fn cells(sides: [Own; 2], unit: Option<TimeUnit>) -> impl Iterator<Item = Cell> {
    let [before, after] = sides.map(|it| it.instructions);
    let counts = [before, after, sides[0].calls, sides[1].calls].map(Cell::Count);
    let times = sides.into_iter().filter_map(move |it| Cell::of_time(it.time, unit));
    [Cell::Change(before, after), Cell::Growth(before, after)]
        .into_iter()
        .chain(counts)
        .chain(times)
}
