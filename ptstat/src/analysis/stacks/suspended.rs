//! The stacks of coroutines, fibers and goroutines that are not running.
//!
//! A chain is known by its return addresses, the innermost first. Control comes back to it at the
//! first, but many chains wait at the same address, and only further returns tell them apart. Those
//! whose addresses are all the same have the same callers, so they are kept once, with a count.

use super::stack::{Chain, SEARCH_DEPTH};
use std::{collections::BTreeMap, ops::Bound};

/// In all chains together. Past it, the half that has waited the longest is forgotten.
const MOST_FRAMES: usize = 1 << 18;

/// How many chains can be found by a `setjmp` other than the place where they wait.
const MOST_SETJMPS: usize = 64;

/// What the threads that can resume a chain have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Process(pub(super) Option<u32>);

#[derive(Debug, Default)]
pub(super) struct Suspended {
    processes: BTreeMap<Process, BTreeMap<Vec<u64>, Waiting>>,
    /// The keys of the latest chains that a `longjmp` may resume elsewhere than they wait, by that
    /// address. Libraries that switch by `longjmp` enter a new coroutine in another way.
    setjmps: BTreeMap<(Process, u64), Vec<u64>>,
    /// The sum of the sizes of the chains.
    size: usize,
    additions: u64,
}

#[derive(Debug)]
struct Waiting {
    chain: Chain,
    count: u64,
    /// The number of the addition that last brought one.
    since: u64,
}

/// The chains that go on at some addresses.
pub(super) enum Resumed {
    None,
    /// It no longer has the frames that return to those addresses.
    One(Chain),
    Several,
}

fn size(chain: &Chain) -> usize {
    let lost = chain.lost.as_ref().map_or(0, |lost| lost.trail.len() + lost.before.len());
    chain.frames.len() + chain.labels.len() + lost
}

impl Suspended {
    pub(super) fn add(&mut self, process: Process, mut chain: Chain) {
        if chain.frames.len() > SEARCH_DEPTH {
            chain = chain.split_off(chain.frames.len() - SEARCH_DEPTH);
            chain.lost = Some(Default::default());
        }
        let key: Vec<u64> = chain.frames.iter().rev().map_while(|frame| frame.resume).collect();
        if key.is_empty() {
            return;
        }
        if let Some((_, address)) = chain.last_setjmp().filter(|&(_, address)| address != key[0]) {
            if self.setjmps.len() >= MOST_SETJMPS {
                self.setjmps.clear();
            }
            self.setjmps.insert((process, address), key.clone());
        }
        chain.frames.shrink_to_fit();
        chain.labels.shrink_to_fit();
        self.size += size(&chain);
        self.additions += 1;
        let chains = self.processes.entry(process).or_default();
        let same = chains.remove(&key);
        self.size -= same.as_ref().map_or(0, |same| size(&same.chain));
        chain.has_twins = same.is_some();
        let count = 1 + same.map_or(0, |same| same.count);
        chains.insert(key, Waiting { chain, count, since: self.additions });
        if self.size > MOST_FRAMES {
            self.forget_oldest();
        }
    }

    #[cold]
    fn forget_oldest(&mut self) {
        let all = self.processes.values().flat_map(BTreeMap::values);
        let mut ages: Vec<_> = all.map(|it| (it.since, size(&it.chain))).collect();
        ages.sort_unstable();
        let mut last_forgotten = 0;
        for (since, size) in ages {
            if self.size > MOST_FRAMES / 2 {
                self.size -= size;
                last_forgotten = since;
            }
        }
        self.processes.retain(|_, chains| {
            chains.retain(|_, it| it.since > last_forgotten);
            !chains.is_empty()
        });
    }

    fn keys<'a>(
        &'a self,
        process: Process,
        trail: &'a [u64],
    ) -> impl Iterator<Item = &'a Vec<u64>> {
        let range = (Bound::Included(trail), Bound::Unbounded);
        let chains = self.processes.get(&process).map(|chains| chains.range::<[u64], _>(range));
        chains.into_iter().flatten().map(|(key, _)| key).take_while(|key| key.starts_with(trail))
    }

    pub(super) fn any_waits_at(&self, process: Process, address: u64) -> bool {
        self.keys(process, &[address]).next().is_some()
    }

    /// Takes out the chain whose innermost return addresses are `trail`, if only one has them.
    pub(super) fn resume(&mut self, process: Process, trail: &[u64]) -> Resumed {
        let key = match self.keys(process, trail).take(2).collect::<Vec<_>>()[..] {
            [] => return Resumed::None,
            [key] => key.clone(),
            _ => return Resumed::Several,
        };
        let Some(mut chain) = self.take(process, key) else { return Resumed::None };
        chain.frames.truncate(chain.frames.len() - trail.len());
        Resumed::One(chain)
    }

    /// Takes out the chain that goes on at `address`, if only one can.
    pub(super) fn resume_at(&mut self, process: Process, address: u64) -> Resumed {
        match self.resume(process, &[address]) {
            Resumed::None => {
                self.resume_setjmp(process, address).map_or(Resumed::None, Resumed::One)
            }
            resumed => resumed,
        }
    }

    fn resume_setjmp(&mut self, process: Process, address: u64) -> Option<Chain> {
        let key = self.setjmps.remove(&(process, address))?;
        let mut chain = self.take(process, key)?;
        let (depth, _) = chain.last_setjmp().filter(|&(_, last)| last == address)?;
        chain.frames.truncate(depth + 1);
        Some(chain)
    }

    fn take(&mut self, process: Process, key: Vec<u64>) -> Option<Chain> {
        let chains = self.processes.get_mut(&process)?;
        let mut waiting = chains.remove(&key)?;
        if waiting.count == 1 {
            self.size -= size(&waiting.chain);
            return Some(waiting.chain);
        }
        waiting.count -= 1;
        Some(chains.entry(key).or_insert(waiting).chain.clone())
    }
}
