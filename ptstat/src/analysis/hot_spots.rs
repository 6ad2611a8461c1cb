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
    /// The number of the distance from its home at which it first ran.
    shift: u32,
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
    /// Zero where it first ran. While there is only one process, each further address has a site
    /// of its own, and this is one more than its shift.
    copy: u32,
}

/// The distances from its home at which code has run. Their numbers fit in the padding of a site.
#[derive(Debug, Default)]
struct Shifts {
    distances: Vec<u64>,
    numbers: FxHashMap<u64, u32>,
    /// The number that was asked for last. The next is mostly the same.
    last: u32,
}

impl Shifts {
    #[inline]
    fn number(&mut self, distance: u64) -> u32 {
        if self.distances.get(self.last as usize) != Some(&distance) {
            self.last = *self.numbers.entry(distance).or_insert_with(|| {
                self.distances.push(distance);
                self.distances.len() as u32 - 1
            });
        }
        self.last
    }
}

/// The analysis that needs no call stacks.
#[derive(Debug, Default)]
pub(crate) struct HotSpots {
    executions: LocatedExecutions,
    sites: FxHashMap<SiteKey, Site>,
    shifts: Shifts,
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
                let shift = self.shifts.number(ip.wrapping_sub(home));
                let new = Site { shift, ..Site::default() };
                let key = SiteKey { function, home, copy: 0 };
                let mut site = self.sites.entry(key).or_insert(new);
                if is_one_process && site.shift != shift {
                    site = self.sites.entry(SiteKey { copy: shift + 1, ..key }).or_insert(new);
                }
                // A conditional branch can only be the last instruction of a block.
                let outcomes =
                    |taken| if op.class == Class::Conditional { count.outcomes(taken) } else { 0 };
                site.add(Site {
                    runs: count.total(),
                    taken: outcomes(true),
                    not_taken: outcomes(false),
                    size: op.size,
                    class: op.class,
                    shift,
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

    /// Every instruction that ran, by function and then by position. With one process that is its
    /// address, and with several its home.
    pub(crate) fn sites(&self, functions: &Functions) -> Vec<(FunctionId, u64, Site)> {
        let position = |key: &SiteKey, site: &Site| match functions.is_one_process() {
            true => key.home.wrapping_add(self.shifts.distances[site.shift as usize]),
            false => key.home,
        };
        let mut sites: Vec<_> = self
            .sites
            .iter()
            .map(|(key, site)| (key.function, position(key, site), key.copy, *site))
            .collect();
        // Copies come after the site that ran first, so that its shift is kept.
        sites.sort_unstable_by_key(|&(id, position, copy, _)| (id, position, copy));
        sites.dedup_by(|(id, position, _, site), (kept_id, kept_position, _, kept)| {
            let is_same = (id, position) == (kept_id, kept_position);
            if is_same {
                kept.add(*site);
            }
            is_same
        });
        sites.into_iter().map(|(id, position, _, site)| (id, position, site)).collect()
    }

    /// The address at which one of the [`sites`](Self::sites) first ran.
    pub(crate) fn address(&self, position: u64, site: &Site, functions: &Functions) -> u64 {
        match functions.is_one_process() {
            true => position,
            false => position.wrapping_add(self.shifts.distances[site.shift as usize]),
        }
    }
}
