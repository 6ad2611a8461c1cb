//! How often each instruction ran, and from that the hottest functions, blocks and branches.

use crate::analysis::{
    Analysis, Env,
    functions::{FunctionId, Functions, Place},
    located::LocatedExecutions,
};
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

impl Site {
    fn add(&mut self, other: Self) {
        self.runs += other.runs;
        self.taken += other.taken;
        self.not_taken += other.not_taken;
        // Code that changed may have had several instructions here; any order gives this.
        if (other.size, other.class as u8) > (self.size, self.class as u8) {
            self.size = other.size;
            self.class = other.class;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct SiteKey {
    function: FunctionId,
    home: u64,
    /// The number of its distance from home while there was only one process; zero for none.
    shift: u32,
}

/// The analysis that needs no call stacks.
#[derive(Debug, Default)]
pub(crate) struct HotSpots {
    executions: LocatedExecutions,
    sites: FxHashMap<SiteKey, Site>,
    /// The distances from its home at which code has run, each with a number.
    shifts: FxHashMap<u64, u32>,
    /// The instructions that ran in each function, whatever `sites` has forgotten.
    pub(crate) own: FxHashMap<FunctionId, u64>,
    has_forgotten: bool,
}

impl Analysis for HotSpots {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.executions.add_block(block, env);
        if self.executions.is_full() {
            self.settle(env);
        }
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env);
        if self.executions.is_full() {
            self.settle(env);
        }
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        let is_one_process = env.code.functions.is_one_process();
        self.executions.drain(env, |ops, _, count| {
            if self.sites.len() > MOST_SITES {
                let mut counts: Vec<u64> = self.sites.values().map(|site| site.runs).collect();
                let median = *counts.select_nth_unstable(MOST_SITES / 2).1;
                self.sites.retain(|_, site| site.runs > median);
                self.has_forgotten = true;
            }
            for ops in ops.chunk_by(|a, b| a.place.function == b.place.function) {
                *self.own.entry(ops[0].place.function).or_default() +=
                    count.total() * ops.len() as u64;
            }
            for op in ops {
                let Place { ip, home, function, .. } = op.place;
                let mut key = SiteKey { function, home, shift: 0 };
                if is_one_process && ip != home {
                    let next = self.shifts.len() as u32 + 1;
                    key.shift = *self.shifts.entry(ip.wrapping_sub(home)).or_insert(next);
                }
                // A conditional branch can only be the last instruction of a block.
                let outcomes =
                    |taken| if op.class == Class::Conditional { count.outcomes(taken) } else { 0 };
                self.sites.entry(key).or_default().add(Site {
                    runs: count.total(),
                    taken: outcomes(true),
                    not_taken: outcomes(false),
                    size: op.size,
                    class: op.class,
                });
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

    /// Every instruction that ran, by function and then by address. With several processes, that
    /// is its home.
    pub(crate) fn sites(&self, functions: &Functions) -> Vec<(FunctionId, u64, Site)> {
        let mut shifts = vec![0; self.shifts.len() + 1];
        if functions.is_one_process() {
            self.shifts.iter().for_each(|(&shift, &number)| shifts[number as usize] = shift);
        }
        let address = |key: &SiteKey| key.home.wrapping_add(shifts[key.shift as usize]);
        let mut sites: Vec<_> =
            self.sites.iter().map(|(key, &site)| (key.function, address(key), site)).collect();
        sites.sort_unstable_by_key(|&(id, ip, _)| (id, ip));
        sites.dedup_by(|(id, ip, site), (kept_id, kept_ip, kept)| {
            let is_same = (id, ip) == (kept_id, kept_ip);
            if is_same {
                kept.add(*site);
            }
            is_same
        });
        sites
    }
}
