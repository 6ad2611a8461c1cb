//! `ptstat calls`.

use crate::{
    analysis::{
        inclusive::{Cost, Figures},
        profile::{CallTree, Profile},
    },
    cli::{
        answer::{Answer, Format, Rows},
        job::{Job, JobFlags},
        table::Cell,
    },
    export::labels,
};
use libipt_cli::{Failure, Output, Report};
use std::num::NonZeroUsize;

const EXAMPLES: &str = "\
Examples:
  ptstat calls --depth 6 perf.data           the outer six levels
  ptstat calls --tid 4242 perf.data | less   all of one thread";

/// The call tree of each thread, with calls, instructions and durations
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// Show only the outer N levels; their figures still include the deeper ones
    #[arg(long, value_name = "N", help_heading = "Call tree")]
    depth: Option<NonZeroUsize>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    input: JobFlags,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let (built, _) = Job::open(&flags.input, true, output, report)?.build_trees(true)?;
    let profile = &built.profile;
    let is_json = flags.format.json;
    let mut columns = vec!["calls", "instructions", "own_instructions"];
    columns.extend(profile.time_unit.iter().flat_map(|_| ["time", "real_time", "own_time"]));
    columns.extend(Cell::FUNCTION_COLUMNS);
    if is_json {
        columns.extend(profile.time_unit.map(|_| "own_real_time"));
        columns.push("depth");
        columns.extend(Cell::THREAD_COLUMNS);
    }

    let labels = labels::of_profile(profile);
    let rows_of = |tree| tree_rows(profile, &labels, tree, &flags);
    let mut rows = Rows::new(flags.format, "calls", columns);
    if !is_json {
        rows.expect(profile.functions.iter().map(|function| function.name()));
        profile.trees.iter().flat_map(rows_of).for_each(|row| rows.fit(&row));
    }
    for row in profile.trees.iter().flat_map(rows_of) {
        rows.write(&row, output)?;
    }
    let mut answer = Answer::new(flags.format, output, report).after(rows);
    answer.time_unit(profile.time_unit);
    answer.unsure(built.unsure);
    answer.notes(built.notes);
    answer.finish()
}

/// In text, a row that names the thread comes first; in JSON, every row names it.
fn tree_rows<'a>(
    profile: &'a Profile,
    labels: &[String],
    tree: &'a CallTree,
    flags: &Flags,
) -> impl Iterator<Item = Vec<Cell>> {
    let unit = profile.time_unit;
    let is_json = flags.format.json;
    let levels = flags.depth.map_or(usize::MAX, usize::from);
    let has_heading = !is_json && (tree.thread.tid.is_some() || profile.trees.len() > 1);
    let heading = has_heading.then(|| {
        let mut total = Cost::default();
        tree.nodes.iter().for_each(|node| total.add(Cost::own(node)));
        let ids = tree.thread.pid.zip(tree.thread.tid);
        let ids = ids.map(|(pid, tid)| format!(", pid {pid}, tid {tid}")).unwrap_or_default();
        let mut row = vec!["".into(), Cell::Count(total.instructions), "".into()];
        row.extend([total.time, total.real_time].iter().filter_map(|&it| Cell::of_time(it, unit)));
        row.extend(unit.map(|_| "".into()));
        row.extend(["".into(), format!("[{}{ids}]", tree.thread.name).into()]);
        row
    });
    let stacks = profile.stacks_of(tree).filter(move |stack| stack.depth() < levels);
    heading.into_iter().chain(stacks.map(move |stack| {
        let (function, depth) = (stack.function(), stack.depth());
        let Figures { own, inclusive, calls } = stack.figures();
        let mut row = Vec::from([calls, inclusive.instructions, own.instructions].map(Cell::Count));
        let times = [inclusive.time, inclusive.real_time, own.time];
        row.extend(times.into_iter().filter_map(|time| Cell::of_time(time, unit)));
        row.push(Cell::File(function.file.clone()));
        let indent = if is_json { 0 } else { depth };
        let label = "  ".repeat(indent) + &labels[stack.node().function];
        row.push(Cell::Function(function.clone().into(), label));
        if is_json {
            row.extend(Cell::of_time(own.real_time, unit));
            row.push(Cell::Id(depth as u64));
            row.extend(Cell::of_thread(&tree.thread));
        }
        row
    }))
}
