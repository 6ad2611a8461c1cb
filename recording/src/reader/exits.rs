//! When threads ended, and so which of them faulted.
//!
//! An interrupt makes the same event as a fault, and a trace has no signals. What tells a crash is
//! that the thread never came back, and was the first of its process to exit.

use super::{Ending, Selection, Stop};
use crate::perf::{PerfData, history::Exit};
use foldhash::{HashMap, HashSet};

/// When the threads of a recording ended.
#[derive(Clone, Debug, Default)]
pub struct Exits {
    /// In order of time.
    exits: Vec<Exit>,
    /// For each thread id: the index of its last exit, and of the one before that in its process.
    by_thread: HashMap<u32, (usize, Option<usize>)>,
}

impl Exits {
    /// Those that a reader of `selection` comes to, in `data` or else in a raw trace.
    pub fn new(data: Option<&PerfData>, selection: &Selection) -> Self {
        // A thread may have gone on after the window, or on another CPU.
        let Some(data) = data.filter(|_| selection.cpus.is_empty()) else { return Self::default() };
        let is_seen = |it: &&Exit| selection.to.is_none_or(|to| (1..=to).contains(&it.tsc));
        let exits = Vec::from_iter(data.0.history.exits.iter().filter(is_seen).copied());
        let mut latest = HashMap::default();
        let indexed = exits.iter().enumerate();
        let by_thread = indexed.map(|(index, it)| (it.tid, (index, latest.insert(it.pid, index))));
        Self { by_thread: by_thread.collect(), exits }
    }

    /// Whether the thread `tid` has ended.
    pub fn contains(&self, tid: Option<u32>) -> bool {
        tid.is_some_and(|tid| self.by_thread.contains_key(&tid))
    }

    /// The first thread of its process to end after the thread `tid` stopped, if that one has ended.
    /// Those that a crash or an `exit` takes along mostly end after the one that caused it.
    pub fn first_after(&self, tid: u32, ending: &Ending) -> Option<u32> {
        let &(_, before) = self.by_thread.get(&tid)?;
        let is_after = |it: &&Exit| ending.tsc.is_some_and(|stop| stop <= it.tsc);
        Some(self.back_from(before).take_while(is_after).last().map_or(tid, |it| it.tid))
    }

    /// The exit with this `index`, and those before it in its process, as far as no id was reused.
    fn back_from(&self, index: Option<usize>) -> impl Iterator<Item = &Exit> {
        let before = |&index: &usize| {
            let &(last, before) = self.by_thread.get(&self.exits[index].tid)?;
            before.filter(|_| last == index)
        };
        std::iter::successors(index, before).map(|index| &self.exits[index])
    }

    /// For each of `threads`, whether it died at its [pending](Ending::pending) instruction: by a
    /// fault or, which looks the same, by a signal from elsewhere.
    pub fn faults(&self, threads: &[(Option<u32>, Ending)]) -> Vec<bool> {
        // By process: the most likely thread. Without time, that is the earliest to end.
        let mut suspects = HashMap::default();
        let mut faults = vec![false; threads.len()];
        let in_calls = threads.iter().filter(|it| matches!(it.1.user, Some(Stop::SystemCall(_))));
        let in_calls = HashSet::from_iter(in_calls.filter_map(|it| it.0));
        for (index, (tid, ending)) in threads.iter().enumerate() {
            if ending.pending().is_none() || ending.is_cut_off {
                continue;
            }
            faults[index] = ending.is_wild;
            let Some(&(exit, before)) = tid.and_then(|tid| self.by_thread.get(&tid)) else {
                continue;
            };
            let is_first = match ending.tsc {
                Some(stop) => before.is_none_or(|it| self.exits[it].tsc < stop),
                // Other threads may have finished long before. The main one seldom does so alone.
                None => {
                    self.back_from(before).all(|it| it.tid != it.pid && in_calls.contains(&it.tid))
                }
            };
            if is_first && !self.exits[exit].precedes_exec || ending.is_wild {
                let rank = (!ending.is_wild, exit, index);
                let best = suspects.entry(self.exits[exit].pid).or_insert(rank);
                *best = rank.min(*best);
            }
        }
        suspects.into_values().for_each(|(.., index)| faults[index] = true);
        faults
    }
}
