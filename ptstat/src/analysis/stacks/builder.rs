//! Building a [`Forest`], on a thread of its own if there may be one.
//!
//! Finding each call's node waits for memory, and nothing in following the stacks needs the answer.
//! The changes are applied in the same order either way, so the trees are the same.

use super::{
    backlog::Visit,
    forest::{Change, Forest},
};
use std::{
    panic::resume_unwind,
    sync::mpsc::{Receiver, SyncSender, sync_channel},
    thread::{self, JoinHandle},
};

/// The changes and visits in a parcel: many for each wake-up, and few enough to stay in the cache.
const PARCEL_SIZE: usize = 1 << 12;

/// Enough for the other thread to be without a core for some milliseconds.
const MOST_PARCELS: usize = 32;

#[derive(Debug)]
pub(super) struct ForestBuilder {
    /// Empty while the `worker` has it.
    forest: Forest,
    /// So many more changes and visits are applied here before a worker is started. A short
    /// recording never gets one.
    until_worker: Option<usize>,
    worker: Option<Worker>,
}

/// Changes on their way to the worker, each with the number of its visits.
#[derive(Debug, Default)]
struct Parcel {
    changes: Vec<(Change, usize)>,
    visits: Vec<Visit>,
}

/// The thread ends when this is dropped.
#[derive(Debug)]
struct Worker {
    parcel: Parcel,
    // The sender must be dropped before the thread is joined.
    full: SyncSender<Parcel>,
    emptied: Receiver<Parcel>,
    thread: Joined,
}

#[derive(Debug)]
struct Joined(Option<JoinHandle<Forest>>);

impl ForestBuilder {
    pub(super) fn new(forest: Forest) -> Self {
        Self { forest, until_worker: None, worker: None }
    }

    pub(super) fn allow_thread(&mut self) {
        self.until_worker = Some(PARCEL_SIZE);
    }

    /// See [`Forest::apply`].
    pub(super) fn apply(&mut self, change: Change, visits: &[Visit]) {
        if let Some(worker) = &mut self.worker {
            return worker.post(change, visits);
        }
        self.forest.apply(change, visits);
        if let Some(left) = self.until_worker {
            self.until_worker = left.checked_sub(1 + visits.len());
            if self.until_worker.is_none() {
                self.worker = Worker::start(&mut self.forest);
            }
        }
    }

    pub(super) fn finish(self) -> Forest {
        self.worker.map_or(self.forest, Worker::finish)
    }
}

impl Worker {
    /// Takes `forest`, unless no thread can be had.
    fn start(forest: &mut Forest) -> Option<Self> {
        let (give, given) = sync_channel(1);
        let (full, to_apply) = sync_channel::<Parcel>(MOST_PARCELS);
        let (give_back, emptied) = sync_channel(MOST_PARCELS);
        let thread = thread::Builder::new().name("pt-trees".into()).spawn(move || {
            let mut forest: Forest = given.recv().unwrap_or_default();
            for mut parcel in to_apply {
                parcel.drain_into(&mut forest);
                // If there are enough spare ones, it is freed.
                let _ = give_back.try_send(parcel);
            }
            forest
        });
        let thread = Joined(Some(thread.ok()?));
        give.send(std::mem::take(forest)).expect("the thread waits for it");
        Some(Self { parcel: Parcel::default(), full, emptied, thread })
    }

    fn post(&mut self, change: Change, visits: &[Visit]) {
        self.parcel.changes.push((change, visits.len()));
        self.parcel.visits.extend_from_slice(visits);
        if self.parcel.changes.len() + self.parcel.visits.len() >= PARCEL_SIZE {
            self.send();
        }
    }

    fn send(&mut self) {
        let empty = self.emptied.try_recv().unwrap_or_default();
        // It fails only after a panic, which `finish` passes on.
        let _ = self.full.send(std::mem::replace(&mut self.parcel, empty));
    }

    fn finish(mut self) -> Forest {
        self.send();
        drop(self.full);
        let thread = self.thread.0.take().expect("it is joined once");
        thread.join().unwrap_or_else(|panic| resume_unwind(panic))
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // The result is not wanted, and a panic has been reported by its thread.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

impl Parcel {
    fn drain_into(&mut self, forest: &mut Forest) {
        let mut rest = &self.visits[..];
        for (change, count) in self.changes.drain(..) {
            let visits;
            (visits, rest) = rest.split_at(count);
            forest.apply(change, visits);
        }
        self.visits.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::{
        functions::Functions,
        stacks::{Callee, backlog::Backlog, forest::ThreadSlot},
    };
    use libipt_recording::symbols::Symbolizer;

    /// Gives `builder` the random calls of three threads, and says how many instructions they ran.
    fn feed(builder: &mut ForestBuilder, seed: u64) -> u64 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut functions = Functions::new(Symbolizer::new(&Default::default()));
        let ids = ["overflow", "a", "b", "c"].map(|name| functions.named(name, ""));
        builder.apply(Change::NameOverflow(ids[0]), &[]);
        (0..3).for_each(|_| builder.apply(Change::NewThread, &[]));
        let (mut instructions, mut backlog) = (0, Backlog::default());
        for _ in 0..2000 {
            let (slot, mut depth) = (ThreadSlot(rng.usize(..3)), 0);
            for _ in 0..rng.usize(..200) {
                if depth == 0 || depth < 6 && rng.bool() {
                    backlog.enter(Callee { function: ids[rng.usize(1..4)], is_call: true });
                    backlog.current().instructions += 1;
                    (depth, instructions) = (depth + 1, instructions + 1);
                } else {
                    backlog.leave();
                    depth -= 1;
                }
            }
            (0..depth).for_each(|_| backlog.leave());
            let (visits, current) = backlog.visits();
            builder.apply(Change::Visits { slot, current }, visits);
            backlog.clear();
            match rng.u8(..20) {
                0 => builder.apply(Change::Restart(slot), &[]),
                1 => builder.apply(Change::Discover { slot, callers: ids[1..3].into() }, &[]),
                _ => {}
            }
        }
        (0..3).for_each(|slot| builder.apply(Change::Restart(ThreadSlot(slot)), &[]));
        instructions
    }

    #[test]
    fn a_worker_builds_the_same_trees() {
        for seed in 0..3 {
            let [alone, with_worker] = [false, true].map(|is_allowed| {
                let mut builder = ForestBuilder::new(Forest::new(false));
                if is_allowed {
                    builder.allow_thread();
                }
                let instructions = feed(&mut builder, seed);
                assert_eq!(builder.worker.is_some(), is_allowed);
                let tree = builder.finish().take_settled(None).unwrap();
                assert_eq!(
                    tree.nodes().iter().map(|it| it.instructions).sum::<u64>(),
                    instructions
                );
                format!("{tree:?}")
            });
            assert!(alone == with_worker, "seed {seed}");
        }
    }
}
