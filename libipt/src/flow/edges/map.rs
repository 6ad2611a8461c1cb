//! Counting edges in an AFL-style map.
//!
//! Each transition has the counters of its edges in one cache line. All of the line is copied to a
//! list, whose end moves on by as many as there are. So no loop depends on that number, which the
//! processor could not predict.

use super::{Learnt, Sink};
use crate::flow::{
    Edge, Transition,
    cache::KEY_BITS,
    edge::{MOST_COUNTERS, index_of, source_hash, target_hash},
};

/// A transition has at most one branch for each bit of its key, and the last leads out of it.
const MOST_INNER: usize = KEY_BITS as usize - 1;

/// So many transitions are listed at a time. Their increments fit the processor's first cache.
const LISTED: usize = 256;

/// The index of a counter, and below that in four bits what to add to it.
#[derive(Clone, Copy, Default)]
struct Increment(u32);

const _: () = assert!(MOST_INNER < 1 << 4 && MOST_COUNTERS <= 1 << 28);

/// The edges of a transition. All zero if they have not been worked out.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Summary {
    /// An edge that a loop takes several times stands once.
    inner: [Increment; MOST_INNER],
    /// The half hashes of its first address and of its last branch.
    target: u32,
    source: u32,
    inner_count: u8,
    /// The edge of its last branch counts.
    has_source: bool,
    is_known: bool,
}

pub(super) struct Summaries {
    /// The cache whose transitions these are, and the length of the map.
    made_for: (u64, usize),
    /// By the index of the transition.
    all: Vec<Summary>,
    list: Box<[Increment; LIST_SIZE + MOST_INNER + 1]>,
}

/// A power of two, so that an index can be wrapped instead of checked.
const LIST_SIZE: usize = (LISTED * (MOST_INNER + 1)).next_power_of_two();

pub(super) struct MapSink<'a> {
    pub(super) summaries: &'a mut Summaries,
    pub(super) map: &'a mut [u8],
}

impl Default for Summaries {
    fn default() -> Self {
        let list = Box::new([Increment::default(); LIST_SIZE + MOST_INNER + 1]);
        Self { made_for: (0, 0), all: Vec::new(), list }
    }
}

impl Increment {
    /// One more for the edge with this `hash`, in a map of `len` counters.
    #[inline(always)]
    fn of(hash: u32, len: usize) -> Self {
        Self((index_of(hash, len) as u32) << 4 | 1)
    }

    #[inline(always)]
    fn index(self) -> usize {
        (self.0 >> 4) as usize
    }

    #[inline(always)]
    fn apply(self, map: &mut [u8]) {
        if let Some(counter) = map.get_mut(self.index()) {
            *counter = counter.saturating_add(self.0 as u8 % (1 << 4));
        }
    }
}

impl Summary {
    #[cold]
    #[inline(never)]
    fn fill(&mut self, transition: Transition, code: Learnt<'_>, len: usize) {
        let source = code.last_block(transition).and_then(|block| code.source(block));
        self.target = target_hash(code.start(transition));
        self.source = source.map_or(0, source_hash);
        self.has_source = source.is_some();
        self.is_known = true;
        for new in code.inner_edges(transition).map(|edge| Increment::of(edge.hash(), len)) {
            let known = &mut self.inner[..self.inner_count.into()];
            match known.iter_mut().find(|known| known.index() == new.index()) {
                Some(known) => known.0 += 1,
                None => {
                    self.inner[usize::from(self.inner_count)] = new;
                    self.inner_count += 1;
                }
            }
        }
    }
}

impl Sink for MapSink<'_> {
    #[inline]
    fn edge(&mut self, edge: Edge) {
        Increment::of(edge.hash(), self.map.len()).apply(self.map);
    }

    #[inline(never)]
    fn transitions(&mut self, transitions: &[Transition], code: Learnt<'_>) {
        let (Summaries { made_for, all, list }, len) = (&mut *self.summaries, self.map.len());
        if std::mem::replace(made_for, (code.cache.id(), len)) != *made_for {
            all.clear();
        }
        all.resize(code.cache.paths().len(), Summary::default());

        let (mut source, mut has_source) = (0, false);
        for transitions in transitions.chunks(LISTED) {
            let (all, mut listed) = (&mut all[..], 0);
            for &transition in transitions {
                let summary = &mut all[transition.index()];
                if !summary.is_known {
                    summary.fill(transition, code, len);
                }
                let room = &mut list[listed % LIST_SIZE..][..=MOST_INNER];
                room[0] = Increment::of(source ^ summary.target, len);
                room[usize::from(has_source)..][..MOST_INNER].copy_from_slice(&summary.inner);
                listed += usize::from(has_source) + usize::from(summary.inner_count);
                (source, has_source) = (summary.source, summary.has_source);
            }
            apply_all(&list[..listed], self.map);
        }
    }
}

#[inline(never)]
fn apply_all(increments: &[Increment], map: &mut [u8]) {
    let mut fours = increments.chunks_exact(4);
    fours.by_ref().for_each(|four| four.iter().for_each(|it| it.apply(map)));
    fours.remainder().iter().for_each(|it| it.apply(map));
}
