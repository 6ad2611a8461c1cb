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

/// Some of the runs of one instruction.
#[derive(Clone, Copy, Debug)]
struct Entry {
    function: FunctionId,
    /// Lower for one that was made earlier.
    age: u32,
    home: u64,
    site: Site,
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
    /// A hash table of millions of instructions would take three times the memory.
    entries: Vec<Entry>,
    /// How many there were after they were last merged.
    merged: usize,
    age: u32,
    shifts: Shifts,
    /// The instructions that ran in each function, whatever `entries` has forgotten.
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
        if self.entries.len() > self.merged + self.merged / 2 + (1 << 18) {
            self.merge(env.code.functions.is_one_process());
        }
        self.executions.drain(env, |ops, _, count| {
            self.age = self.age.saturating_add(1);
            for ops in ops.chunk_by(|a, b| a.place.function == b.place.function) {
                *self.own.entry(ops[0].place.function).or_default() +=
                    count.total() * ops.len() as u64;
            }
            for op in ops {
                let Place { ip, home, function, .. } = op.place;
                let shift = self.shifts.number(ip.wrapping_sub(home));
                // A conditional branch can only be the last instruction of a block.
                let outcomes =
                    |taken| if op.class == Class::Conditional { count.outcomes(taken) } else { 0 };
                let site = Site {
                    runs: count.total(),
                    taken: outcomes(true),
                    not_taken: outcomes(false),
                    size: op.size,
                    class: op.class,
                    shift,
                };
                self.entries.push(Entry { function, age: self.age, home, site });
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

    /// Leaves one entry for each instruction and, if it `is_one_process`, for each of its addresses.
    fn merge(&mut self, is_one_process: bool) {
        merge_by(&mut self.entries, |it| (it.home, if is_one_process { it.site.shift } else { 0 }));
        if self.entries.len() > MOST_SITES {
            let mut counts: Vec<u64> = self.entries.iter().map(|entry| entry.site.runs).collect();
            let median = *counts.select_nth_unstable(self.entries.len() / 2).1;
            self.entries.retain(|entry| entry.site.runs > median);
            self.has_forgotten = true;
        }
        self.merged = self.entries.len();
    }

    /// Takes out every instruction that ran, by function and then by position. With one process that
    /// is its address, and with several its home.
    pub(crate) fn take_sites(&mut self, functions: &Functions) -> Vec<(FunctionId, u64, Site)> {
        let mut entries = std::mem::take(&mut self.entries);
        if functions.is_one_process() {
            for Entry { home, site, .. } in &mut entries {
                *home = home.wrapping_add(self.shifts.distances[site.shift as usize]);
            }
        }
        merge_by(&mut entries, |entry| entry.home);
        entries.into_iter().map(|entry| (entry.function, entry.home, entry.site)).collect()
    }

    /// The address at which one of the [sites](Self::take_sites) first ran.
    pub(crate) fn address(&self, position: u64, site: &Site, functions: &Functions) -> u64 {
        match functions.is_one_process() {
            true => position,
            false => position.wrapping_add(self.shifts.distances[site.shift as usize]),
        }
    }
}

/// Adds each entry to the oldest that has the same function and `key`, and sorts them by those.
fn merge_by<K: Ord>(entries: &mut Vec<Entry>, key: impl Fn(&Entry) -> K) {
    entries.sort_unstable_by_key(|entry| (entry.function, key(entry), entry.age));
    entries.dedup_by(|later, kept| {
        let is_same = (later.function, key(later)) == (kept.function, key(kept));
        if is_same {
            kept.site.add(later.site);
        }
        is_same
    });
}
