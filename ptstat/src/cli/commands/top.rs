//! `ptstat top`.

use crate::{
    analysis::{
        code::Code,
        driver::Findings,
        form::Forms,
        functions::{FunctionId, Functions},
        hot_spots::HotSpots,
        hottest::{Hottest, Spot, blocks_and_branches},
        inclusive::Cost,
        lines::{counts::InstructionCounts, inline_trees::InlineTrees, inlines::Inlines},
        profile::{CallTree, Function, Node, Profile},
        stacks::{BuiltTrees, Stacks, Trees},
    },
    cli::{
        answer::{Answer, LimitedFormat},
        debug_info::{lack, split_dwarf},
        job::{Job, JobFlags},
        table::{Cell, Table},
    },
};
use libipt_cli::{Failure, Output, Report};
use rustc_hash::{FxHashMap, FxHashSet};
use std::cmp::Reverse;

const EXAMPLES: &str = "\
Examples:
  ptstat top perf.data                       functions, blocks and branches
  ptstat top --sort real-time perf.data      with the time that functions sleep
  ptstat top --flat -n 10 perf.data          the quickest look
  ptstat top --inline perf.data              with inlined functions
  perf record -e intel_pt//u -o - ls | ptstat top -";

/// The hottest functions, blocks and branches
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Functions")]
pub(crate) struct Flags {
    /// What to order the functions by
    #[arg(long, value_name = "KEY", default_value = "own")]
    sort: Sort,
    /// Count only own instructions, without following calls or time; several times faster
    #[arg(long, conflicts_with = "sort")]
    flat: bool,
    /// Give inlined functions rows of their own; needs debug information
    #[arg(long)]
    inline: bool,
    #[command(flatten)]
    format: LimitedFormat,
    #[command(flatten)]
    input: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Sort {
    Own,
    Inclusive,
    OwnTime,
    InclusiveTime,
    RealTime,
    OwnRealTime,
    Calls,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut job = Job::open(&flags.input, !flags.flat, output, report)?;
    job.driver.code.ignore_forms();
    let limit = flags.format.limit();
    let Counted { mut hot_spots, code, findings, mut built, inlines } = count(&flags, job)?;
    let inlined = inlines.as_ref().map(|it| it.merge(&mut built.profile, &code.functions));
    let names = FunctionCells { inlined };
    let functions = match flags.flat {
        true => flat_table(&built.profile, &names, limit),
        false => table(&built.profile, &names, flags.sort, flags.format),
    };
    let [blocks, branches] = site_tables(&mut hot_spots, &code.functions, limit);

    let mut answer = Answer::new(flags.format.format, output, report);
    answer.json("instructions", || hot_spots.own().values().sum::<u64>().into());
    answer.table("functions", Some("Functions"), &functions);
    answer.table("blocks", Some("Blocks"), &blocks);
    answer.table("branches", Some("Conditional branches"), &branches);
    answer.time_unit(findings.time_unit);
    if !flags.flat {
        answer.unsure(built.unsure);
    }
    answer.notes(built.notes.into_iter().chain(hot_spots.caveat()));
    if let Some(Inlines { undescribed, split, .. }) = &inlines {
        answer.notes(lack(undescribed, "-g"));
        answer.notes(split_dwarf(split));
    }
    answer.finish()
}

/// What a pass has found.
struct Counted {
    hot_spots: HotSpots,
    code: Code,
    findings: Findings,
    /// With `--flat`, no function has a caller.
    built: BuiltTrees,
    inlines: Option<Inlines>,
}

fn count(flags: &Flags, job: Job<'_>) -> Result<Counted, Failure> {
    let mut hot_spots = HotSpots::default();
    let flat = |profile| BuiltTrees { profile, samples: Vec::new(), notes: Vec::new(), unsure: 0 };
    Ok(match (flags.flat, flags.inline) {
        (true, false) => {
            let (code, findings) = job.run(&mut hot_spots)?;
            let built = flat(flat_profile(hot_spots.own(), &code.functions));
            Counted { hot_spots, code, findings, built, inlines: None }
        }
        (false, false) => {
            let mut both = (hot_spots, Stacks::new(Trees::new(false)));
            let (code, findings) = job.run(&mut both)?;
            let built = both.1.into_trees(&code.functions, &findings);
            Counted { hot_spots: both.0, code, findings, built, inlines: None }
        }
        (true, true) => {
            let mut both = (hot_spots, InstructionCounts::new(Forms::ignored(), |_| true));
            let (mut code, findings) = job.run(&mut both)?;
            let (binaries, _) = both.1.finish(code.functions.symbolizer())?;
            let mut inlines = Inlines::default();
            let own = inlines.own_instructions(&binaries, &mut code.functions);
            let built = flat(flat_profile(&own, &code.functions));
            Counted { hot_spots: both.0, code, findings, built, inlines: Some(inlines) }
        }
        (false, true) => {
            let mut both = (hot_spots, InlineTrees::new());
            let (code, findings) = job.run(&mut both)?;
            let (built, inlines) = both.1.finish(&code.functions, &findings);
            Counted { hot_spots: both.0, code, findings, built, inlines: Some(inlines) }
        }
    })
}

/// A profile in which each function has its `own` instructions and no caller.
fn flat_profile(own: &FxHashMap<FunctionId, u64>, functions: &Functions) -> Profile {
    let node = |(function, &instructions)| Node { function, instructions, ..Node::default() };
    let nodes = own.values().enumerate().map(node).collect();
    let functions = own.keys().map(|&id| functions.get(id).clone()).collect();
    Profile { functions, trees: vec![CallTree { nodes, ..CallTree::default() }], time_unit: None }
}

/// The end of a function's row.
struct FunctionCells {
    /// With `--inline`, the functions that ran inlined.
    inlined: Option<FxHashSet<Function>>,
}

impl FunctionCells {
    fn columns(&self) -> impl Iterator<Item = &'static str> {
        self.inlined.iter().map(|_| "inlined").chain(Cell::FUNCTION_COLUMNS)
    }

    fn of(&self, function: &Function) -> impl Iterator<Item = Cell> + use<> {
        let is_inlined = self.inlined.as_ref().map(|it| Cell::Flag(it.contains(function)));
        is_inlined.into_iter().chain(Cell::of_function(function))
    }
}

fn flat_table(profile: &Profile, names: &FunctionCells, limit: usize) -> Table {
    let rows = profile.functions();
    let total = rows.iter().map(|(_, figures)| figures.own.instructions).sum();
    let table = Table::new(["own", "own_percent"].into_iter().chain(names.columns()));
    table.with_rows(rows, limit, |(function, figures)| {
        let own = figures.own.instructions;
        [Cell::Count(own), Cell::Share(own, total)].into_iter().chain(names.of(function))
    })
}

fn table(profile: &Profile, names: &FunctionCells, sort: Sort, format: LimitedFormat) -> Table {
    let mut rows = profile.functions();
    rows.sort_by_key(|&(function, figures)| {
        let key = match sort {
            Sort::Own => figures.own.instructions,
            Sort::Inclusive => figures.inclusive.instructions,
            Sort::OwnTime => figures.own.time,
            Sort::InclusiveTime => figures.inclusive.time,
            Sort::RealTime => figures.inclusive.real_time,
            Sort::OwnRealTime => figures.own.real_time,
            Sort::Calls => figures.calls,
        };
        (Reverse((key, figures.own.instructions)), function)
    });
    let total = rows.iter().map(|(_, figures)| figures.own.instructions).sum();

    let mut columns = vec!["own", "own_percent", "inclusive", "inclusive_percent"];
    // Text has room for the last only where it gives the order.
    let times = ["own_time", "inclusive_time", "real_time", "own_real_time"];
    let time_count = if format.format.json || sort == Sort::OwnRealTime { 4 } else { 3 };
    columns.extend(profile.time_unit.iter().flat_map(|_| &times[..time_count]));
    columns.push("calls");
    columns.extend(names.columns());
    Table::new(columns).with_rows(rows, format.limit(), |(function, figures)| {
        let costs @ [own, inclusive] = [figures.own, figures.inclusive];
        let mut row = Vec::new();
        for Cost { instructions, .. } in costs {
            row.extend([Cell::Count(instructions), Cell::Share(instructions, total)]);
        }
        let times = [own.time, inclusive.time, inclusive.real_time, own.real_time];
        row.extend(
            times[..time_count].iter().filter_map(|&it| Cell::of_time(it, profile.time_unit)),
        );
        row.push(Cell::Count(figures.calls));
        row.extend(names.of(function));
        row
    })
}

/// A row for each spot: its `cells` under these `columns`, and then where it is.
fn spot_table<const N: usize>(
    hottest: &Hottest<'_>,
    columns: [&'static str; N],
    cells: impl Fn(&Spot) -> [Cell; N],
) -> Table {
    let columns = columns.into_iter().chain(["address"]).chain(Cell::FUNCTION_COLUMNS);
    Table::new(columns).with_rows(0..hottest.offered(), hottest.limit(), |rank| {
        let (spot, function) = hottest.get(rank);
        let place = [Cell::Address(spot.address)].into_iter().chain(Cell::of_function(function));
        cells(spot).into_iter().chain(place)
    })
}

/// The tables of the hottest blocks and of the hottest conditional branches.
fn site_tables(hot_spots: &mut HotSpots, functions: &Functions, limit: usize) -> [Table; 2] {
    let total = hot_spots.own().values().sum();
    let [blocks, branches] = blocks_and_branches(hot_spots, functions, limit);

    let columns = ["instructions", "percent", "runs", "length"];
    let blocks = spot_table(&blocks, columns, |block| {
        let sum = block.instructions();
        let [runs, length] = [block.first.runs, block.length].map(Cell::Count);
        [Cell::Count(sum), Cell::Share(sum, total), runs, length]
    });
    let columns = ["runs", "taken", "taken_percent", "not_taken"];
    let branches = spot_table(&branches, columns, |&Spot { first: site, .. }| {
        let rate = Cell::Share(site.taken, site.taken + site.not_taken);
        let [runs, taken, not_taken] = [site.runs, site.taken, site.not_taken].map(Cell::Count);
        [runs, taken, rate, not_taken]
    });
    [blocks, branches]
}
