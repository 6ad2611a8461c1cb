//! Counting each edge by itself.

use super::{Learnt, Sink};
use crate::flow::{Edge, Transition};
use rustc_hash::FxHashMap;

#[derive(Default)]
pub(super) struct Exact {
    edges: FxHashMap<Edge, u64>,
    /// How often each transition has run, by the one before it unless an event was. These become
    /// edges when they are settled.
    pairs: FxHashMap<(Option<Transition>, Transition), u64>,
}

impl Exact {
    pub(super) fn clear(&mut self) {
        self.edges.clear();
        self.pairs.clear();
    }

    pub(super) fn sorted(&self) -> Vec<(Edge, u64)> {
        let mut edges: Vec<_> = self.edges.iter().map(|(&edge, &count)| (edge, count)).collect();
        edges.sort_unstable();
        edges
    }
}

impl Sink for Exact {
    fn edge(&mut self, edge: Edge) {
        *self.edges.entry(edge).or_default() += 1;
    }

    fn transitions(&mut self, transitions: &[Transition], _: Learnt<'_>) {
        let mut before = None;
        for &transition in transitions {
            *self.pairs.entry((before.replace(transition), transition)).or_default() += 1;
        }
    }

    fn settle(&mut self, code: Learnt<'_>) {
        for ((before, transition), count) in self.pairs.drain() {
            let source = before.and_then(|before| code.source(code.last_block(before)?));
            let entry = source.map(|from| Edge { from, to: code.start(transition) });
            for edge in entry.into_iter().chain(code.inner_edges(transition)) {
                *self.edges.entry(edge).or_default() += count;
            }
        }
    }
}
