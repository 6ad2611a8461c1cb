//! How often each instruction ran, and from that the hottest functions, blocks and branches.

use crate::analysis::{Analysis, Env, executions::Executions, functions::FunctionId};
use libipt::{
    code::Class,
    flow::{Block, Transition},
};
use rustc_hash::FxHashMap;

/// With more instructions than this, the colder half is forgotten.
const MOST_SITES: usize = 3_600_000;

/// One instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Site {
    pub(crate) runs: u64,
    pub(crate) taken: u64,
    pub(crate) not_taken: u64,
    pub(crate) size: u8,
    pub(crate) class: Class,
}

/// The analysis that needs no call stacks.
#[derive(Debug, Default)]
pub(crate) struct HotSpots {
    executions: Executions,
    sites: FxHashMap<(FunctionId, u64), Site>,
    /// The instructions that ran in each function, whatever `sites` has forgotten.
    pub(crate) own: FxHashMap<FunctionId, u64>,
    has_forgotten: bool,
}

impl Analysis for HotSpots {
    fn block(&mut self, block: &Block, _: &mut Env<'_>) {
        self.executions.add_block(block, 1);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env.decoder);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.drain(env.decoder, |block, runs| {
            if self.sites.len() > MOST_SITES {
                let mut counts: Vec<u64> = self.sites.values().map(|site| site.runs).collect();
                let median = *counts.select_nth_unstable(MOST_SITES / 2).1;
                self.sites.retain(|_, site| site.runs > median);
                self.has_forgotten = true;
            }
            for op in env.code.ops(block, env.decoder).0 {
                *self.own.entry(op.place.function).or_default() += runs.total();
                let site = self.sites.entry((op.place.function, op.place.ip)).or_default();
                site.runs += runs.total();
                // Code that changed may have had several instructions here; any order gives this.
                if (op.size, op.class as u8) > (site.size, site.class as u8) {
                    site.size = op.size;
                    site.class = op.class;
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
    pub(crate) fn caveat(&self) -> Option<String> {
        self.has_forgotten.then(|| {
            format!(
                "more than {MOST_SITES} different instructions ran, so rare ones were dropped on \
                 the way, and the counts of blocks and branches may be too low"
            )
        })
    }

    /// Every instruction that ran, by function and then by address.
    pub(crate) fn sites(&self) -> Vec<(FunctionId, u64, Site)> {
        let mut sites: Vec<_> = self.sites.iter().map(|(&(id, ip), &it)| (id, ip, it)).collect();
        sites.sort_unstable_by_key(|&(id, ip, _)| (id, ip));
        sites
    }
}
