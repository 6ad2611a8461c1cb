//! The selected stretches of each thread.
//!
//! A place in a thread is the number of *steps* before it: its instructions, and the interrupts
//! between them. A stack changes only at the start of a step.

use super::tapes::{Playback, Store, Tape};
use crate::analysis::{profile::Thread, stacks::Opening};
use rustc_hash::FxHashMap;
use std::io;

#[derive(Clone, Copy, Debug)]
pub(super) struct Stretch {
    pub(super) start: u64,
    pub(super) end: u64,
    pub(super) opening: Opening,
    /// The function returns at its end, which is not for a gap or a switch of stack.
    pub(super) has_returned: bool,
}

impl Stretch {
    /// As numbers, the first of which counts from `base`.
    pub(super) fn pack(self, base: u64) -> [u64; 3] {
        let (depth, kind) = match self.opening {
            Opening::At(depth) => (depth, 0),
            Opening::Discovered(depth) => (depth, 1),
            Opening::Orphan => (0, 2),
        };
        let rest = (depth as u64) << 3 | kind << 1 | u64::from(self.has_returned);
        [self.start - base, self.end - self.start, rest]
    }

    pub(super) fn unpack([distance, length, rest]: [u64; 3], base: u64) -> Self {
        let opening = match rest >> 1 & 3 {
            0 => Opening::At((rest >> 3) as usize),
            1 => Opening::Discovered((rest >> 3) as usize),
            _ => Opening::Orphan,
        };
        let start = base + distance;
        Self { start, end: start + length, opening, has_returned: rest & 1 != 0 }
    }
}

/// Those of one thread, while they are found.
#[derive(Debug, Default)]
pub(super) struct Found {
    /// Each with the start of its last stretch. The second has the orphans, which are found late and
    /// take the place of all that was found since their start.
    tapes: [(Tape, u64); 2],
}

impl Found {
    pub(super) fn push(&mut self, stretch: Stretch, store: &mut Store) {
        let (tape, base) = &mut self.tapes[usize::from(stretch.opening == Opening::Orphan)];
        tape.push(stretch.pack(std::mem::replace(base, stretch.start)), store);
    }
}

/// A tape of stretches, and the next on it.
#[derive(Debug, Default)]
struct Queue {
    playback: Playback,
    head: Option<Stretch>,
}

impl Queue {
    fn new(tape: Tape, store: &mut Store) -> Self {
        let mut playback = tape.rewind();
        Self { head: playback.next(store).map(|it| Stretch::unpack(it, 0)), playback }
    }

    fn pop_if(&mut self, store: &mut Store, fits: impl Fn(&Stretch) -> bool) -> Option<Stretch> {
        let head = self.head.filter(fits)?;
        self.head = self.playback.next(store).map(|it| Stretch::unpack(it, head.start));
        Some(head)
    }
}

/// Those of one thread that are still to come.
#[derive(Debug, Default)]
pub(super) struct Coming {
    plain: Queue,
    orphans: Queue,
}

impl Coming {
    pub(super) fn next(&mut self, all: &mut Stretches) -> Option<Stretch> {
        let (store, plain) = (&mut all.store, self.plain.head.map_or(u64::MAX, |it| it.start));
        let Some(mut orphan) = self.orphans.pop_if(store, |it| it.start <= plain) else {
            return self.plain.pop_if(store, |_| true);
        };
        while let Some(longer) = self.orphans.pop_if(store, |it| it.start == orphan.start) {
            orphan = longer;
        }
        while self.plain.pop_if(store, |it| it.start < orphan.end).is_some() {}
        Some(orphan)
    }
}

/// What a [scout](super::Scout) has selected.
pub(crate) struct Stretches {
    store: Store,
    threads: FxHashMap<Thread, Found>,
}

impl Stretches {
    pub(super) fn new(store: Store, threads: impl IntoIterator<Item = (Thread, Found)>) -> Self {
        let has_any = |(_, found): &(_, Found)| found.tapes.iter().any(|it| !it.0.is_empty());
        Self { store, threads: threads.into_iter().filter(has_any).collect() }
    }

    /// How many threads have any that were not yet [taken](Self::take).
    pub(crate) fn thread_count(&self) -> usize {
        self.threads.len()
    }

    pub(super) fn take(&mut self, thread: &Thread) -> Coming {
        let [plain, orphans] = self.threads.remove(thread).unwrap_or_default().tapes;
        let [plain, orphans] = [plain, orphans].map(|(tape, _)| Queue::new(tape, &mut self.store));
        Coming { plain, orphans }
    }

    /// Fails if their temporary file could not be written or read.
    pub(crate) fn check(&mut self) -> io::Result<()> {
        self.store.check()
    }
}
