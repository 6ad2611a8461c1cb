//! Counting edges in an AFL-style map.
//!
//! Each transition has the hashes of its edges in one cache line. All of the line is copied to a
//! list, whose end moves on by as many as there are. So no loop depends on that number, which the
//! processor could not predict.

use super::{Learnt, Sink};
use crate::flow::{
    Edge, Transition,
    cache::KEY_BITS,
    edge::{index_of, source_hash, target_hash},
};

/// A transition has at most one branch for each bit of its key, and the last leads out of it.
const MOST_INNER: usize = KEY_BITS as usize - 1;

/// So many transitions are listed at a time. Their hashes fit the processor's first cache.
const LISTED: usize = 256;

/// The edges of a transition. All zero if they have not been worked out.
#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Summary {
    inner: [u32; MOST_INNER],
    /// The half hashes of its first address and of its last branch.
    target: u32,
    source: u32,
    inner_count: u8,
    /// The edge of its last branch counts.
    has_source: bool,
    is_known: bool,
}

#[derive(Default)]
pub(super) struct Summaries {
    /// The cache whose transitions these are.
    cache_id: u64,
    /// By the index of the transition.
    all: Vec<Summary>,
    hashes: Vec<u32>,
}

pub(super) struct MapSink<'a> {
    pub(super) summaries: &'a mut Summaries,
    pub(super) map: &'a mut [u8],
}

impl Summary {
    #[cold]
    fn of(transition: Transition, code: Learnt<'_>) -> Self {
        let source = code.last_block(transition).and_then(|block| code.source(block));
        let mut summary = Self {
            target: target_hash(code.start(transition)),
            source: source.map_or(0, source_hash),
            has_source: source.is_some(),
            is_known: true,
            ..Self::default()
        };
        for edge in code.inner_edges(transition) {
            summary.inner[usize::from(summary.inner_count)] = edge.hash();
            summary.inner_count += 1;
        }
        summary
    }
}

impl Sink for MapSink<'_> {
    #[inline]
    fn edge(&mut self, edge: Edge) {
        count(&[edge.hash()], self.map);
    }

    #[inline]
    fn transitions(&mut self, transitions: &[Transition], code: Learnt<'_>) {
        let Summaries { cache_id, all, hashes } = &mut *self.summaries;
        if std::mem::replace(cache_id, code.cache.id()) != code.cache.id() {
            all.clear();
            hashes.resize(LISTED * (MOST_INNER + 1), 0);
        }
        all.resize(code.cache.paths().len(), Summary::default());

        let (mut source, mut has_source) = (0, false);
        for transitions in transitions.chunks(LISTED) {
            let (all, hashes, mut listed) = (&mut all[..], &mut hashes[..], 0);
            for &transition in transitions {
                let summary = &mut all[transition.index()];
                if !summary.is_known {
                    *summary = Summary::of(transition, code);
                }
                hashes[listed] = source ^ summary.target;
                listed += usize::from(has_source);
                hashes[listed..][..MOST_INNER].copy_from_slice(&summary.inner);
                listed += usize::from(summary.inner_count);
                (source, has_source) = (summary.source, summary.has_source);
            }
            count(&hashes[..listed], self.map);
        }
    }
}

#[inline]
fn count(hashes: &[u32], map: &mut [u8]) {
    for &hash in hashes {
        if let Some(counter) = map.get_mut(index_of(hash, map.len())) {
            *counter = counter.saturating_add(1);
        }
    }
}
