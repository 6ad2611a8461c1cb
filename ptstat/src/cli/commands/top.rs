//! `ptstat top`.

use crate::{
    analysis::{
        functions::Functions,
        hot_spots::HotSpots,
        inclusive::{Cost, depth_first, inclusive_costs},
        profile::Profile,
        stacks::{Stacks, Trees},
    },
    cli::{
        answer::{Answer, LimitedFormat},
        job::Job,
        table::{Cell, Table},
    },
};
use libipt::code::Class;
use libipt_cli::{Failure, Output, Report, flags::InputFlags};
use std::cmp::Reverse;

const EXAMPLES: &str = "\
Examples:
  ptstat top perf.data                       functions, blocks and branches
  ptstat top --sort inclusive-time perf.data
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
    input: InputFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum Sort {
    Own,
    Inclusive,
    OwnTime,
    InclusiveTime,
    Calls,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let job = Job::open(&flags.input, !flags.flat, output, report)?;
    let limit = flags.format.limit();
    let mut both = (HotSpots::default(), Stacks::new(Trees::new(false)));
    let (code, findings) = if flags.flat { job.run(&mut both.0)? } else { job.run(&mut both)? };
    let mut hot_spots = both.0;
    let built = both.1.into_trees(&code.functions, &findings);
    let functions = match flags.flat {
        true => flat_table(&hot_spots, &code.functions, limit),
        false => table(&built.profile, flags.sort, limit),
    };
    let [blocks, branches] = site_tables(&mut hot_spots, &code.functions, limit);

    let mut answer = Answer::new(flags.format.format, output, report);
    answer.json("instructions", || hot_spots.own.values().sum::<u64>().into());
    answer.table("functions", Some("Functions"), &functions);
    answer.table("blocks", Some("Blocks"), &blocks);
    answer.table("branches", Some("Conditional branches"), &branches);
    answer.time_unit(findings.time_unit);
    answer.notes(built.notes.into_iter().chain(hot_spots.caveat()));
    answer.finish()
}

fn flat_table(hot_spots: &HotSpots, functions: &Functions, limit: usize) -> Table {
    let total = hot_spots.own.values().sum();
    let mut rows: Vec<_> =
        hot_spots.own.iter().map(|(&id, &own)| (own, functions.get(id))).collect();
    rows.sort_by_key(|&(own, function)| (Reverse(own), function));
    let table = Table::new(["own", "own_percent"].into_iter().chain(Cell::FUNCTION_COLUMNS));
    table.with_rows(rows, limit, |(own, function)| {
        [Cell::Count(own), Cell::Share(own, total)].into_iter().chain(Cell::of_function(function))
    })
}

#[derive(Clone, Copy, Default)]
struct Figures {
    own: Cost,
    inclusive: Cost,
    calls: u64,
}

/// The figures of each function of `profile`. What a recursive function does counts once.
fn figures(profile: &Profile) -> Vec<Figures> {
    let mut figures = vec![Figures::default(); profile.functions.len()];
    let (mut stack, mut frames_of) = (Vec::new(), vec![0_u32; profile.functions.len()]);
    for tree in &profile.trees {
        let costs = inclusive_costs(tree);
        for (index, depth) in depth_first(tree) {
            stack.drain(depth..).for_each(|left: usize| frames_of[left] -= 1);
            let node = &tree.nodes[index];
            let sum = &mut figures[node.function];
            sum.own.add(Cost::own(node));
            sum.calls += node.calls;
            if frames_of[node.function] == 0 {
                sum.inclusive.add(costs[index]);
            }
            stack.push(node.function);
            frames_of[node.function] += 1;
        }
    }
    figures
}

fn table(profile: &Profile, sort: Sort, limit: usize) -> Table {
    let mut rows: Vec<_> = figures(profile).into_iter().zip(&profile.functions).collect();
    rows.sort_by_key(|&(figures, function)| {
        let key = match sort {
            Sort::Own => figures.own.instructions,
            Sort::Inclusive => figures.inclusive.instructions,
            Sort::OwnTime => figures.own.time,
            Sort::InclusiveTime => figures.inclusive.time,
            Sort::Calls => figures.calls,
        };
        (Reverse((key, figures.own.instructions)), function)
    });
    let total = rows.iter().map(|(figures, _)| figures.own.instructions).sum();

    let mut columns = vec!["own", "own_percent", "inclusive", "inclusive_percent"];
    columns.extend(profile.time_unit.iter().flat_map(|_| ["own_time", "inclusive_time"]));
    columns.push("calls");
    columns.extend(Cell::FUNCTION_COLUMNS);
    Table::new(columns).with_rows(rows, limit, |(figures, function)| {
        let costs = [figures.own, figures.inclusive];
        let mut row = Vec::new();
        for Cost { instructions, .. } in costs {
            row.extend([Cell::Count(instructions), Cell::Share(instructions, total)]);
        }
        row.extend(
            costs.into_iter().filter_map(|cost| Cell::of_time(cost.time, profile.time_unit)),
        );
        row.push(Cell::Count(figures.calls));
        row.extend(Cell::of_function(function));
        row
    })
}

/// The tables of the hottest blocks and of the hottest conditional branches.
fn site_tables(hot_spots: &mut HotSpots, functions: &Functions, limit: usize) -> [Table; 2] {
    let total = hot_spots.own.values().sum();
    let mut sites = hot_spots.take_sites(functions);
    let address = |at, site| hot_spots.address(at, &site, functions);

    // The decoder's blocks overlap, and events cut them. These are the basic blocks: as long
    // as no branch leaves or enters.
    let mut blocks: Vec<_> = sites
        .chunk_by(|&(id, at, site), &(next_id, next_at, next)| {
            let goes_on = matches!(site.class, Class::Other | Class::PtWrite);
            let end = at.wrapping_add(site.size.into());
            goes_on && (id, end, site.runs) == (next_id, next_at, next.runs)
        })
        .map(|sites| (sites[0], sites.len() as u64))
        .collect();
    sort_first(&mut blocks, limit, |&((id, at, site), size)| {
        (Reverse(site.runs * size), address(at, site), functions.get(id), at)
    });
    let columns = ["instructions", "percent", "runs", "length", "address"];
    let table = Table::new(columns.into_iter().chain(Cell::FUNCTION_COLUMNS));
    let blocks = table.with_rows(blocks, limit, |((id, at, site), length)| {
        let ip = address(at, site);
        let sum = site.runs * length;
        let runs = Cell::Count(site.runs);
        let length = Cell::Count(length);
        let cells = [Cell::Count(sum), Cell::Share(sum, total), runs, length, Cell::Address(ip)];
        cells.into_iter().chain(Cell::of_function(functions.get(id)))
    });

    sites.retain(|(_, _, site)| site.class == Class::Conditional);
    sort_first(&mut sites, limit, |&(id, at, site)| {
        (Reverse(site.runs), address(at, site), functions.get(id), at)
    });
    let columns = ["runs", "taken", "taken_percent", "not_taken", "address"];
    let table = Table::new(columns.into_iter().chain(Cell::FUNCTION_COLUMNS));
    let branches = table.with_rows(sites, limit, |(id, at, site)| {
        let rate = Cell::Share(site.taken, site.taken + site.not_taken);
        let [runs, taken, not_taken] = [site.runs, site.taken, site.not_taken].map(Cell::Count);
        let cells = [runs, taken, rate, not_taken, Cell::Address(address(at, site))];
        cells.into_iter().chain(Cell::of_function(functions.get(id)))
    });
    [blocks, branches]
}

/// Puts the `count` items with the least keys first, in order. No two keys may be equal.
fn sort_first<T, K: Ord>(items: &mut [T], count: usize, key: impl Fn(&T) -> K) {
    let sorted =
        if count < items.len() { items.select_nth_unstable_by_key(count, &key).0 } else { items };
    sorted.sort_unstable_by_key(key);
}
