//! `ptstat top`.

use crate::{
    analysis::{
        functions::Functions,
        hot_spots::{HotSpots, Site},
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
    let mut job = Job::open(&flags.input, !flags.flat, output, report)?;
    job.driver.code.ignore_forms();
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

/// Instructions that no branch leaves or enters, or a single branch.
#[derive(Clone, Copy)]
struct Spot {
    first: Site,
    address: u64,
    length: u64,
}

impl Spot {
    fn instructions(&self) -> u64 {
        self.first.runs * self.length
    }
}

/// The spots with the most instructions, among any number of them.
struct Hottest<'a> {
    spots: Vec<Spot>,
    limit: usize,
    offered: usize,
    /// A spot with fewer instructions is known not to be among them.
    least: u64,
    functions: &'a Functions,
}

impl<'a> Hottest<'a> {
    fn new(limit: usize, functions: &'a Functions) -> Self {
        Self { spots: Vec::new(), limit, offered: 0, least: 0, functions }
    }

    #[inline]
    fn offer(&mut self, spot: Spot) {
        self.offered += 1;
        if spot.instructions() >= self.least {
            self.spots.push(spot);
            if self.spots.len() / 2 > self.limit {
                self.trim();
            }
        }
    }

    /// Leaves the hottest, in order.
    fn trim(&mut self) {
        self.spots.sort_unstable_by_key(|spot| {
            let function = self.functions.get(spot.first.function);
            (Reverse(spot.instructions()), spot.address, function, spot.first.position)
        });
        self.least = self.spots.get(self.limit).map_or(self.least, Spot::instructions);
        self.spots.truncate(self.limit);
    }

    /// A row for each: its `cells` under these `columns`, and then where it is.
    fn into_table<const N: usize>(
        mut self,
        columns: [&'static str; N],
        cells: impl Fn(&Spot) -> [Cell; N],
    ) -> Table {
        self.trim();
        let columns = columns.into_iter().chain(["address"]).chain(Cell::FUNCTION_COLUMNS);
        Table::new(columns).with_rows(0..self.offered, self.limit, |rank| {
            let spot = &self.spots[rank];
            let function = Cell::of_function(self.functions.get(spot.first.function));
            cells(spot).into_iter().chain([Cell::Address(spot.address)]).chain(function)
        })
    }
}

/// The tables of the hottest blocks and of the hottest conditional branches.
fn site_tables(hot_spots: &mut HotSpots, functions: &Functions, limit: usize) -> [Table; 2] {
    let total = hot_spots.own().values().sum();
    let mut blocks = Hottest::new(limit, functions);
    let mut branches = Hottest::new(limit, functions);

    // The decoder's blocks overlap, and events cut them. These are the basic blocks, each with its
    // last site while it is open.
    let mut open: Option<(Spot, Site)> = None;
    hot_spots.take_sites(functions, |site, address| {
        let spot = Spot { first: site, address, length: 1 };
        if site.class == Class::Conditional {
            branches.offer(spot);
        }
        match &mut open {
            Some((block, last))
                if matches!(last.class, Class::Other | Class::PtWrite)
                    && last.is_followed_by(&site) =>
            {
                block.length += 1;
                *last = site;
            }
            _ => open.replace((spot, site)).into_iter().for_each(|(block, _)| blocks.offer(block)),
        }
    });
    open.into_iter().for_each(|(block, _)| blocks.offer(block));

    let columns = ["instructions", "percent", "runs", "length"];
    let blocks = blocks.into_table(columns, |block| {
        let sum = block.instructions();
        let [runs, length] = [block.first.runs, block.length].map(Cell::Count);
        [Cell::Count(sum), Cell::Share(sum, total), runs, length]
    });
    let columns = ["runs", "taken", "taken_percent", "not_taken"];
    let branches = branches.into_table(columns, |&Spot { first: site, .. }| {
        let rate = Cell::Share(site.taken, site.taken + site.not_taken);
        let [runs, taken, not_taken] = [site.runs, site.taken, site.not_taken].map(Cell::Count);
        [runs, taken, rate, not_taken]
    });
    [blocks, branches]
}
