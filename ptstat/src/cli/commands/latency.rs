//! `ptstat latency`.

use crate::{
    analysis::{
        advice::Advice,
        driver::Findings,
        focus::Deferring,
        functions::Functions,
        latency::{
            Amount, Distribution, Latencies, MOST_VALUES, Part, Settings, SlowCall, Stopwatch,
        },
        profile::{Function, TimeUnit},
        requests::Purpose,
        stacks::{Stacks, Tracker},
    },
    cli::{
        answer::{Answer, Format},
        job::{Job, JobFlags, Selector, Wishes},
        selecting::{no_match, temporary_file_failure},
        table::{Cell, Table, json_row},
    },
    export::{UNTRACED, numbers::instant},
};
use libipt_cli::{Failure, Output, Report, counted};
use serde_json::Value;
use std::cmp::Reverse;

const EXAMPLES: &str = "\
Examples:
  ptstat latency --function handle perf.data how long its calls take, and why some are slow
  ptstat trace --function handle --call 42 perf.data
                                             then: what happened in one of them";

/// A table shows so many functions under each call, of those that explain at least one part in
/// [`LEAST_SHARE`] of it.
const MOST_EXCESSES: usize = 5;
const LEAST_SHARE: u64 = 100;
const LONGEST_BAR: u64 = 40;

/// How long the calls of a function take, and what the slowest spend more on
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Calls")]
#[command(mut_arg("function", |flag| flag.required(true)))]
pub(crate) struct Flags {
    /// Show the N slowest calls, up to 1000 [default: 5, and 25 in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    limit: Option<u16>,
    /// What makes a call slow [default: time, if the trace has any]
    #[arg(long, value_name = "WHAT")]
    measure: Option<Measure>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Measure {
    Instructions,
    Time,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let wishes = Wishes { clocks: true, selector: Selector::NumberingAnalysis, subject: None };
    let mut job = Job::open_with(&flags.input, wishes, output, report)?;
    job.driver.code.ignore_forms();
    let by_instructions = flags.measure == Some(Measure::Instructions);
    let limit = flags.limit.map_or(if flags.format.json { 25 } else { 5 }, usize::from);
    let settings = Settings { limit, by_instructions, only: job.selected_call() };
    let mut analysis = Deferring::new(Stacks::new(Tracker::new(Stopwatch::new(settings))));
    let (code, findings) = job.run(&mut analysis)?;
    let finished = analysis.analysis.finish();
    let latencies = finished.watcher.finish().finish().map_err(temporary_file_failure)?;
    let (whole, cut, unit) = (latencies.whole.count, latencies.cut.count, findings.time_unit);
    if whole + cut == 0 && !latencies.has_unnumbered {
        return Err(no_match(Purpose::Selection, &code.functions, report));
    } else if flags.measure == Some(Measure::Time) && unit.is_none() {
        return Err(Failure::Fatal(findings.advice.no_time.into()));
    }

    let has_time = latencies.times.quantiles().is_none_or(|[.., greatest]| greatest != 0);
    let ranking_unit = unit.filter(|_| has_time && !by_instructions);
    let mut answer = Answer::new(flags.format, output, report);
    answer.fields(&[
        ("function", "Function", flags.input.focus.function.as_deref().into()),
        ("calls", "Calls", Cell::Count(whole + cut)),
        ("whole_calls", "Seen whole", Cell::Count(whole)),
    ]);
    write_quantiles(&mut answer, &latencies, unit);
    answer.json("measure", || if ranking_unit.is_some() { "time" } else { "instructions" }.into());
    write_histogram(&mut answer, &latencies, ranking_unit);
    let settings = Settings { by_instructions: ranking_unit.is_none(), ..settings };
    let calls = Calls { latencies: &latencies, functions: &code.functions, settings, unit };
    calls.write(&mut answer);
    answer.time_unit(unit);
    answer.unsure(finished.unsure);

    answer.json("approximate", || latencies.is_rounded().into());
    answer.notes(caveats(&latencies, settings));
    answer.notes(clock_caveat(&latencies, &findings).filter(|_| !by_instructions));
    answer.finish()
}

/// What the figures leave out or round.
fn caveats(latencies: &Latencies, settings: Settings) -> impl Iterator<Item = String> {
    let rounded = latencies.is_rounded().then(|| {
        format!(
            "the calls have more than {MOST_VALUES} different lengths, so the median, p99 and the \
             histogram are approximate: their values are up to 0.1% too low"
        )
    });
    let cut = (latencies.cut.count != 0).then(|| {
        format!(
            "the figures leave out {} that the trace does not show whole, because of a gap, its \
             end, or a coroutine that was not seen to go on",
            counted(latencies.cut.count, "call")
        )
    });
    let unnumbered = (latencies.has_unnumbered && settings.only.is_none()).then(|| {
        "the function also ran where the trace does not show which call that was; this is not counted".into()
    });
    [rounded, cut, unnumbered].into_iter().flatten()
}

/// What to say if the trace's clock cannot tell slow calls from fast ones.
fn clock_caveat(latencies: &Latencies, findings: &Findings) -> Option<String> {
    let Advice { no_time, coarse_time, .. } = findings.advice;
    let instead = |why| format!("calls are compared by their instructions: {why}");
    match (findings.time_unit, latencies.times.quantiles()) {
        (None, _) => Some(instead(no_time)),
        (_, Some([.., 0])) => Some(instead(coarse_time)),
        (_, Some([_, 0, ..])) => Some(format!(
            "in most calls {coarse_time}. A short call that a step of the clock falls into looks \
             slow; --measure instructions is exact"
        )),
        _ => None,
    }
}

/// A time, or without a `unit` a number of instructions.
fn length(value: u64, unit: Option<TimeUnit>) -> Cell {
    Cell::of_time(value, unit).unwrap_or(Cell::Count(value))
}

fn write_quantiles(answer: &mut Answer, latencies: &Latencies, unit: Option<TimeUnit>) {
    const COLUMNS: [&str; 4] = ["min", "median", "p99", "max"];
    let cells = |of: &Distribution, unit| Some(of.quantiles()?.map(|it| length(it, unit)));
    let mut table = Table::new([""].into_iter().chain(COLUMNS));
    for (key, label, cells) in [
        ("time", "Time", unit.and_then(|_| cells(&latencies.times, unit))),
        ("instructions", "Instructions", cells(&latencies.instructions, None)),
    ] {
        answer.json(key, || cells.as_ref().map(|it| json_row(&COLUMNS, it)).into());
        cells.into_iter().for_each(|cells| table.push([label.into()].into_iter().chain(cells)));
    }
    answer.text_table(None, &table);
}

fn write_histogram(answer: &mut Answer, latencies: &Latencies, unit: Option<TimeUnit>) {
    const COLUMNS: [&str; 3] = ["from", "below", "calls"];
    let buckets =
        if unit.is_some() { &latencies.times } else { &latencies.instructions }.histogram();
    let most = buckets.iter().map(|it| it.count).max().unwrap_or(1);
    let mut table = Table::new(COLUMNS.into_iter().chain([""]));
    let mut members = Vec::new();
    for bucket in buckets {
        let cells = [length(bucket.from, unit), length(bucket.to, unit), Cell::Count(bucket.count)];
        members.push(json_row(&COLUMNS, &cells));
        let bar = "#".repeat((bucket.count * LONGEST_BAR).div_ceil(most) as usize);
        table.push(cells.into_iter().chain([bar.into()]));
    }
    answer.json("histogram", || members.into());
    let title = if unit.is_some() { "Calls by time" } else { "Calls by instructions" };
    answer.text_table(Some(title), &table);
}

/// What is needed to describe single calls.
struct Calls<'a> {
    latencies: &'a Latencies,
    functions: &'a Functions,
    settings: Settings,
    unit: Option<TimeUnit>,
}

/// What a call spent on one of its parts, and what a typical call does.
struct Excess {
    function: Function,
    own: Amount,
    typical: Amount,
}

impl Calls<'_> {
    const COLUMNS: [&'static str; 7] =
        ["call", "pid", "tid", "thread", "start", "time", "instructions"];
    const EXCESS_COLUMNS: [&'static str; 8] = [
        "time",
        "instructions",
        "own_time",
        "own_instructions",
        "typical_time",
        "typical_instructions",
        "file",
        "function",
    ];

    fn write(&self, answer: &mut Answer) {
        let Latencies { whole, cut, .. } = self.latencies;
        answer.json("slowest", || whole.slowest().map(|call| self.json(call)).collect());
        answer.json("not_whole", || cut.slowest().map(|call| self.json(call)).collect());
        let title = "Slowest calls, and what each spent more on than a typical call";
        answer.text_table(Some(title), &self.table(whole.slowest()));
        let title = "Longest calls that are not whole, as far as they were seen";
        answer.text_table(Some(title), &self.table(cut.slowest()));
    }

    /// The parts of `call` that took more than is typical, the largest difference first.
    fn excesses(&self, call: &SlowCall) -> Vec<Excess> {
        let named = |name: &str| Function { name: name.into(), ..Function::default() };
        let excess = |&(part, own): &(Part, Amount)| {
            let typical = self.latencies.typical.get(&part).copied().unwrap_or_default();
            let function = match part {
                Part::Function(id) => self.functions.get(id).clone(),
                Part::Untraced => named(UNTRACED),
                Part::Suspended => named("[suspended: other coroutines]"),
            };
            let (first, second) = self.settings.rank(own.beyond(typical));
            let is_more = first != 0 || second != 0 && !self.settings.by_instructions;
            is_more.then_some(Excess { function, own, typical })
        };
        let mut all = Vec::from_iter(call.parts.iter().filter_map(excess));
        all.sort_by_cached_key(|it| {
            (Reverse(self.settings.rank(it.own.beyond(it.typical))), it.function.clone())
        });
        all
    }

    fn cells(&self, Amount { time, instructions }: Amount) -> [Cell; 2] {
        [Cell::of_time(time, self.unit).into(), Cell::Count(instructions)]
    }

    fn json(&self, call: &SlowCall) -> Value {
        let mut row = vec![Cell::Id(call.number)];
        row.extend(Cell::of_thread(&call.thread));
        row.push(call.start.map(Cell::Id).into());
        row.extend(self.cells(call.total));
        let excess = |Excess { function, own, typical }| {
            let amounts = [own.beyond(typical), own, typical].map(|it| self.cells(it));
            let row = amounts.into_iter().flatten().chain(Cell::of_function(&function));
            Value::Object(json_row(&Self::EXCESS_COLUMNS, &Vec::from_iter(row)))
        };
        let mut members = json_row(&Self::COLUMNS, &row);
        members.insert("excess".into(), self.excesses(call).into_iter().map(excess).collect());
        Value::Object(members)
    }

    /// A row for each call, with those of its excesses under it.
    fn table<'a>(&self, calls: impl Iterator<Item = &'a SlowCall>) -> Table {
        let timed = |columns: [_; 2]| columns.into_iter().filter(|_| self.unit.is_some());
        let columns = ["call", "tid"].into_iter().chain(timed(["start", "time"]));
        let mut table = Table::new(columns.chain(["instructions", "more_in"]));
        let mut push = |head: [Cell; 3], amount, last: Cell| {
            let ([call, tid, start], [time, instructions]) = (head, self.cells(amount));
            let times = [start, time].into_iter().filter(|_| self.unit.is_some());
            table.push([call, tid].into_iter().chain(times).chain([instructions, last]));
        };
        for call in calls {
            let tid = Cell::of_thread(&call.thread)[1].clone();
            let start = call.start.zip(self.unit).map(|(time, unit)| instant(time, unit));
            push([Cell::Id(call.number), tid, start.into()], call.total, "".into());
            let (total, _) = self.settings.rank(call.total);
            let matters = |it: &&Excess| {
                self.settings.rank(it.own.beyond(it.typical)).0 >= total / LEAST_SHARE
            };
            let excesses = self.excesses(call);
            for Excess { function, own, typical } in
                excesses.iter().filter(matters).take(MOST_EXCESSES)
            {
                let [_, name] = Cell::of_function(function);
                push(["", "", ""].map(Cell::from), own.beyond(*typical), name);
            }
        }
        table
    }
}
