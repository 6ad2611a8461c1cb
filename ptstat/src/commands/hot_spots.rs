//! How often each instruction ran, and from that the hottest functions, blocks and branches.

use crate::{
    analysis::{Analysis, Scene},
    executions::Executions,
    functions::{FunctionId, Functions},
    table::{Cell, Table},
};
use libipt::{
    code::Class,
    flow::{Block, Transition},
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// With more instructions than this, the colder half is forgotten.
const MOST_SITES: usize = 3_600_000;

/// One instruction.
#[derive(Clone, Copy, Debug, Default)]
struct Site {
    runs: u64,
    taken: u64,
    not_taken: u64,
    size: u8,
    class: Class,
}

/// The analysis that needs no call stacks.
#[derive(Debug, Default)]
pub(super) struct HotSpots {
    executions: Executions,
    sites: FxHashMap<(FunctionId, u64), Site>,
    /// The instructions that ran in each function, whatever `sites` has forgotten.
    pub(super) own: FxHashMap<FunctionId, u64>,
    has_forgotten: bool,
}

impl Analysis for HotSpots {
    fn block(&mut self, block: &Block, _: &mut Scene<'_>) {
        self.executions.add_block(block, 1);
    }

    fn run(&mut self, transitions: &[Transition], scene: &mut Scene<'_>) {
        self.executions.add_run(transitions, scene.decoder);
    }

    fn settle(&mut self, scene: &mut Scene<'_>) {
        self.executions.drain(scene.decoder, |block, runs| {
            if self.sites.len() > MOST_SITES {
                let mut counts: Vec<u64> = self.sites.values().map(|site| site.runs).collect();
                let median = *counts.select_nth_unstable(MOST_SITES / 2).1;
                self.sites.retain(|_, site| site.runs > median);
                self.has_forgotten = true;
            }
            for op in scene.code.ops(block, scene.decoder).0 {
                *self.own.entry(op.place.function).or_default() += runs.total();
                let site = self.sites.entry((op.place.function, op.place.ip)).or_default();
                site.runs += runs.total();
                // Code that changed may have had several instructions here; any order gives this.
                if (op.size, op.class as u8) > (site.size, site.class as u8) {
                    (site.size, site.class) = (op.size, op.class);
                }
                // A conditional branch can only be the last instruction of a block.
                if op.class == Class::Conditional {
                    site.taken += runs.outcomes(true);
                    site.not_taken += runs.outcomes(false);
                }
            }
        });
    }
}

impl HotSpots {
    pub(super) fn caveat(&self) -> Option<String> {
        self.has_forgotten.then(|| {
            format!(
                "more than {MOST_SITES} different instructions ran, so rare ones were dropped on \
                 the way, and the counts of blocks and branches may be too low"
            )
        })
    }

    /// The tables of the hottest blocks and of the hottest conditional branches.
    pub(super) fn tables(&self, functions: &Functions, limit: usize) -> [Table; 2] {
        let total = self.own.values().sum();
        let mut sites: Vec<_> = self.sites.iter().map(|(&(id, ip), site)| (id, ip, site)).collect();
        sites.sort_unstable_by_key(|&(id, ip, _)| (id, ip));

        // The decoder's blocks overlap, and events cut them. These are the basic blocks: as long
        // as no branch leaves or enters.
        let mut blocks: Vec<_> = sites
            .chunk_by(|&(id, ip, site), &(next_id, next_ip, next)| {
                let goes_on = matches!(site.class, Class::Other | Class::PtWrite);
                let end = ip.wrapping_add(site.size.into());
                goes_on && (id, end, site.runs) == (next_id, next_ip, next.runs)
            })
            .map(|sites| (sites[0], sites.len() as u64))
            .collect();
        blocks.sort_by_key(|&((id, ip, site), size)| {
            (Reverse(site.runs * size), ip, functions.get(id))
        });
        let columns = ["instructions", "percent", "runs", "length", "address"];
        let table = Table::new(columns.into_iter().chain(Cell::FUNCTION_COLUMNS));
        let blocks = table.with_rows(blocks, limit, |((id, ip, site), length)| {
            let sum = site.runs * length;
            let (runs, length) = (Cell::Count(site.runs), Cell::Count(length));
            let cells =
                [Cell::Count(sum), Cell::Share(sum, total), runs, length, Cell::Address(ip)];
            cells.into_iter().chain(Cell::of_function(functions.get(id)))
        });

        sites.retain(|(_, _, site)| site.class == Class::Conditional);
        sites.sort_by_key(|&(id, ip, site)| (Reverse(site.runs), ip, functions.get(id)));
        let columns = ["runs", "taken", "taken_percent", "not_taken", "address"];
        let table = Table::new(columns.into_iter().chain(Cell::FUNCTION_COLUMNS));
        let branches = table.with_rows(sites, limit, |(id, ip, site)| {
            let rate = Cell::Share(site.taken, site.taken + site.not_taken);
            let [runs, taken, not_taken] = [site.runs, site.taken, site.not_taken].map(Cell::Count);
            let cells = [runs, taken, rate, not_taken, Cell::Address(ip)];
            cells.into_iter().chain(Cell::of_function(functions.get(id)))
        });
        [blocks, branches]
    }
}
