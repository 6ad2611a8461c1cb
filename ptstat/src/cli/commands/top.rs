//! `ptstat top`.

use crate::{
    analysis::{
        functions::Functions,
        hot_spots::HotSpots,
        hottest::{Hottest, Spot, blocks_and_branches},
        inclusive::Cost,
        profile::Profile,
        stacks::{Stacks, Trees},
    },
    cli::{
        answer::{Answer, LimitedFormat},
        job::{Job, JobFlags},
        table::{Cell, Table},
    },
};
use libipt_cli::{Failure, Output, Report};
use std::cmp::Reverse;

const EXAMPLES: &str = "\
Examples:
  ptstat top perf.data                       functions, blocks and branches
  ptstat top --sort real-time perf.data      with the time that functions sleep
  ptstat top --flat -n 10 perf.data          the quickest look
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
    let mut both = (HotSpots::default(), Stacks::new(Trees::new(false)));
    let (code, findings) = if flags.flat { job.run(&mut both.0)? } else { job.run(&mut both)? };
    let mut hot_spots = both.0;
    let built = both.1.into_trees(&code.functions, &findings);
    let functions = match flags.flat {
        true => flat_table(&hot_spots, &code.functions, limit),
        false => table(&built.profile, flags.sort, flags.format),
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
    answer.finish()
}

fn flat_table(hot_spots: &HotSpots, functions: &Functions, limit: usize) -> Table {
    let total = hot_spots.own().values().sum();
    let mut rows: Vec<_> =
        hot_spots.own().iter().map(|(&id, &own)| (own, functions.get(id))).collect();
    rows.sort_by_key(|&(own, function)| (Reverse(own), function));
    let table = Table::new(["own", "own_percent"].into_iter().chain(Cell::FUNCTION_COLUMNS));
    table.with_rows(rows, limit, |(own, function)| {
        [Cell::Count(own), Cell::Share(own, total)].into_iter().chain(Cell::of_function(function))
    })
}

fn table(profile: &Profile, sort: Sort, format: LimitedFormat) -> Table {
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
    columns.extend(Cell::FUNCTION_COLUMNS);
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
        row.extend(Cell::of_function(function));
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
