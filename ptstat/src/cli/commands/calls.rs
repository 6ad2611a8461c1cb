//! `ptstat calls`.

use crate::{
    analysis::{
        callers::inverted,
        functions::Functions,
        inclusive::{Cost, Figures},
        profile::{Profile, Thread},
        requests::Purpose,
    },
    cli::{
        answer::{Answer, Format, Rows},
        job::{Job, JobFlags, Wishes},
        percent::Percent,
        selecting::no_match,
        table::Cell,
    },
    export::{labels, numbers::with_separators},
};
use libipt_cli::{Failure, Output, Report};
use rustc_hash::FxHashSet;
use std::num::NonZeroUsize;

const EXAMPLES: &str = "\
Examples:
  ptstat calls --depth 6 perf.data           the outer six levels
  ptstat calls --callers malloc perf.data    who calls it, and who calls those
  ptstat calls --threshold 0 --tid 4242 perf.data | less
                                             all of one thread";

/// The call tree of each thread, with calls, instructions and durations
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Call tree")]
pub(crate) struct Flags {
    /// Invert the tree: this function, its callers, theirs and so on; a name or else a glob
    #[arg(long, value_name = "NAME")]
    callers: Option<String>,
    /// Show only the first N levels; their figures still include the deeper ones
    #[arg(long, value_name = "N")]
    depth: Option<NonZeroUsize>,
    /// Hide rows with a smaller share of both instructions and time; JSON has every row
    #[arg(long, value_name = "PERCENT", default_value = "0.5%")]
    threshold: Percent,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

/// A row of either kind of tree.
#[derive(Clone, Copy)]
struct Row<'a> {
    /// An index into [`Profile::functions`]. `None` for the sum of a thread, which only text has.
    function: Option<usize>,
    depth: usize,
    figures: Figures,
    /// `None` in the inverted tree, which adds up all threads.
    thread: Option<&'a Thread>,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let subject = flags.callers.as_deref();
    let wishes = Wishes { clocks: true, subject, ..Wishes::default() };
    let job = Job::open_with(&flags.input, wishes, output, report)?;
    let (built, code, _) = job.build_trees(subject.is_none())?;
    let profile = &built.profile;
    let wanted = subject.map(|_| subjects(profile, &code.functions, report)).transpose()?;
    let is_json = flags.format.json;
    let levels = flags.depth.map_or(usize::MAX, usize::from);
    let all = || {
        let rows: Box<dyn Iterator<Item = Row<'_>>> = match &wanted {
            Some(wanted) => Box::new(caller_rows(profile, wanted)),
            None => Box::new(callee_rows(profile, !is_json)),
        };
        rows.filter(|row| row.depth < levels)
    };
    let mut total = Figures::default();
    if !is_json {
        for row in all().filter(|row| row.depth == 0 && row.function.is_some()) {
            total.inclusive.add(row.figures.inclusive);
            // Among callers, one that makes many cheap calls matters too.
            total.calls += if wanted.is_some() { row.figures.calls } else { 0 };
        }
    }
    let is_shown = |row: &Row<'_>| is_json || reaches(flags.threshold, row.figures, total);

    let labels = labels::of_profile(profile);
    let cells = |row| cells(row, profile, &labels, is_json);
    let mut rows = Rows::new(flags.format, "calls", columns(profile, is_json));
    if !is_json {
        let shown = all().filter(is_shown).filter_map(|row| row.function);
        rows.expect(shown.map(|function| profile.functions[function].name()));
        all().filter(is_shown).for_each(|row| rows.fit(&cells(row)));
    }
    let mut hidden = 0;
    for row in all() {
        match is_shown(&row) {
            true => rows.write(&cells(row), output)?,
            false => hidden += u64::from(row.function.is_some()),
        }
    }
    let mut answer = Answer::new(flags.format, output, report).after(rows);
    if hidden != 0 {
        let (count, threshold) = (with_separators(hidden), flags.threshold);
        let verb = if hidden == 1 { "row is" } else { "rows are" };
        answer
            .text(&format!("{count} {verb} under {threshold} and hidden; --threshold 0 shows all"));
    }
    answer.time_unit(profile.time_unit);
    answer.unsure(built.unsure);
    answer.notes(built.notes);
    answer.finish()
}

/// For each function of `profile`, whether `--callers` means it. Fails if it means none.
fn subjects(
    profile: &Profile,
    functions: &Functions,
    report: &Report,
) -> Result<Vec<bool>, Failure> {
    let wanted = functions.iter().filter(|it| functions.requests.is_wanted(Purpose::Subject, it.0));
    let wanted = FxHashSet::from_iter(wanted.map(|(_, function)| function));
    let wanted = Vec::from_iter(profile.functions.iter().map(|it| wanted.contains(it)));
    if !wanted.contains(&true) {
        return Err(no_match(Purpose::Subject, functions, report));
    }
    Ok(wanted)
}

/// Whether any figure of `part` reaches its share of the `total`, where that is not zero. If a row
/// does not, neither do those under it.
fn reaches(threshold: Percent, part: Figures, total: Figures) -> bool {
    let figures =
        |Figures { inclusive: it, calls, .. }| [it.instructions, it.time, it.real_time, calls];
    let mut shares =
        figures(part).into_iter().zip(figures(total)).filter(|it| it.1 != 0).peekable();
    shares.peek().is_none() || shares.any(|(part, whole)| threshold.compare(part, whole).is_ge())
}

/// The tree of each thread, after a row for its sum if it is `with_sums` and can be told apart.
fn callee_rows(profile: &Profile, with_sums: bool) -> impl Iterator<Item = Row<'_>> {
    profile.trees.iter().flat_map(move |tree| {
        let thread = Some(&tree.thread);
        let has_sum = with_sums && (tree.thread.tid.is_some() || profile.trees.len() > 1);
        let sum = has_sum.then(|| {
            let mut figures = Figures::default();
            tree.nodes.iter().for_each(|node| figures.inclusive.add(Cost::own(node)));
            Row { function: None, depth: 0, figures, thread }
        });
        sum.into_iter().chain(profile.stacks_of(tree).map(move |stack| {
            let function = Some(stack.node().function);
            Row { function, depth: stack.depth(), figures: stack.figures(), thread }
        }))
    })
}

fn caller_rows<'a>(profile: &'a Profile, wanted: &[bool]) -> impl Iterator<Item = Row<'a>> {
    inverted(profile, |function| wanted[function]).map(|it| Row {
        function: Some(it.function),
        depth: it.depth,
        figures: it.figures,
        thread: None,
    })
}

fn columns(profile: &Profile, is_json: bool) -> Vec<&'static str> {
    let mut columns = vec!["calls", "instructions", "own_instructions"];
    columns.extend(profile.time_unit.iter().flat_map(|_| ["time", "real_time", "own_time"]));
    columns.extend(Cell::FUNCTION_COLUMNS);
    if is_json {
        columns.extend(profile.time_unit.map(|_| "own_real_time"));
        columns.push("depth");
        columns.extend(Cell::THREAD_COLUMNS);
    }
    columns
}

fn cells(row: Row<'_>, profile: &Profile, labels: &[String], is_json: bool) -> Vec<Cell> {
    let Figures { own, inclusive, calls } = row.figures;
    let unless_sum = |cell| if row.function.is_some() { cell } else { "".into() };
    let mut cells = vec![
        unless_sum(Cell::Count(calls)),
        Cell::Count(inclusive.instructions),
        unless_sum(Cell::Count(own.instructions)),
    ];
    cells.extend(Cell::of_time(inclusive.time, profile.time_unit));
    cells.extend(Cell::of_time(inclusive.real_time, profile.time_unit));
    cells.extend(Cell::of_time(own.time, profile.time_unit).map(unless_sum));
    let Some(index) = row.function else {
        cells.extend(["".into(), row.thread.map(Cell::thread_label).into()]);
        return cells;
    };
    let function = &profile.functions[index];
    let label = "  ".repeat(if is_json { 0 } else { row.depth }) + &labels[index];
    cells.extend([
        Cell::File(function.file.clone()),
        Cell::Function(function.clone().into(), label),
    ]);
    if is_json {
        cells.extend(Cell::of_time(own.real_time, profile.time_unit));
        cells.push(Cell::Id(row.depth as u64));
        cells.extend(row.thread.map_or([const { Cell::Missing }; 3], Cell::of_thread));
    }
    cells
}
