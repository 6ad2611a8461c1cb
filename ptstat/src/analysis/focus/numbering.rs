//! Numbering calls from 1 in order of entry, over all threads.
//!
//! Each CPU is decoded up to its next visit to the kernel, so calls are not met in order of time.
//! Their times are kept for each thread, and merged at the end.

use super::tapes::{Store, Tape};
use crate::analysis::profile::TimeUnit;
use std::{cmp::Reverse, collections::BinaryHeap, io};

/// Counts the calls as they are met. Two passes with the same options give a call the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct CallId(pub(super) u64);

#[derive(Default)]
pub(crate) struct Numbering {
    store: Store,
    /// For each thread: the time and the id of each call, as differences.
    tapes: Vec<Tape>,
    count: u64,
}

/// What [`Numbering`] knows of one thread.
#[derive(Debug, Default)]
pub(crate) struct Entries {
    tape: Option<usize>,
    now: Option<u64>,
    /// The time and the id of its last call.
    last: (u64, u64),
}

impl Entries {
    #[inline]
    pub(crate) fn pass_time(&mut self, now: Option<(u64, TimeUnit)>) {
        self.now = self.now.max(now.map(|(now, _)| now));
    }

    /// The time that a call would start at, if the trace has told any. It never steps back.
    #[inline]
    pub(crate) fn now(&self) -> Option<u64> {
        self.now
    }
}

impl Numbering {
    /// A thread enters the function now.
    pub(crate) fn add(&mut self, thread: &mut Entries) -> CallId {
        let tape = *thread.tape.get_or_insert_with(|| {
            self.tapes.push(Tape::default());
            self.tapes.len() - 1
        });
        let (now, id) = (thread.now().unwrap_or(0), self.count);
        let (then, last_id) = std::mem::replace(&mut thread.last, (now, id));
        self.tapes[tape].push([now - then, id - last_id], &mut self.store);
        self.count += 1;
        CallId(id)
    }

    /// Shows `visit` the number of each call. Those with the same time are in the order of their ids.
    pub(crate) fn for_each(self, mut visit: impl FnMut(u64, CallId)) -> io::Result<()> {
        let (mut store, thread_count) = (self.store, self.tapes.len());
        let mut tapes = Vec::from_iter(self.tapes.into_iter().map(Tape::rewind));
        let mut after = |(time, id, tape): (u64, u64, usize)| {
            let [passed, met] = tapes[tape].next(&mut store)?;
            Some(Reverse((time + passed, id + met, tape)))
        };
        let mut heads = BinaryHeap::new();
        heads.extend((0..thread_count).filter_map(|tape| after((0, 0, tape))));
        let mut number = 0;
        while let Some(Reverse(head)) = heads.pop() {
            number += 1;
            visit(number, CallId(head.1));
            heads.extend(after(head));
        }
        store.check()
    }
}
