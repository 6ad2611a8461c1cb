//! The blocks of each transition, kept only for consumers that ask.

use super::ids::NodeId;
use crate::flow::Transition;

/// A block and the outcome of its conditional branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::flow) struct Hop(u32);

impl Hop {
    #[inline]
    pub(in crate::flow) fn new(node: NodeId, taken: Option<bool>) -> Self {
        Self((node.index() as u32) << 2 | taken.map_or(0, |taken| 2 | u32::from(taken)))
    }

    #[inline]
    pub(in crate::flow) fn node(self) -> NodeId {
        NodeId::new((self.0 >> 2) as usize)
    }

    #[inline]
    pub(in crate::flow) fn taken(self) -> Option<bool> {
        (self.0 & 2 != 0).then_some(self.0 & 1 != 0)
    }
}

#[derive(Debug)]
pub(in crate::flow) struct Paths {
    /// Where each transition's hops start, and where the last one's end.
    bounds: Vec<u32>,
    hops: Vec<Hop>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { bounds: vec![0], hops: Vec::new() }
    }
}

impl Paths {
    pub(in crate::flow) fn clear(&mut self) {
        self.bounds.truncate(1);
        self.hops.clear();
    }

    #[inline]
    pub(in crate::flow) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(in crate::flow) fn size(&self) -> usize {
        4 * (self.bounds.len() + self.hops.len())
    }

    pub(in crate::flow) fn push(&mut self, hops: impl IntoIterator<Item = Hop>) -> Transition {
        self.hops.extend(hops);
        self.bounds.push(self.hops.len() as u32);
        Transition(self.len() as u32 - 1)
    }

    /// Adds what `newer`, of which this is an earlier copy, has gained since.
    pub(in crate::flow) fn catch_up(&mut self, newer: &Self) {
        self.bounds.extend_from_slice(&newer.bounds[self.bounds.len()..]);
        self.hops.extend_from_slice(&newer.hops[self.hops.len()..]);
    }

    #[inline]
    pub(in crate::flow) fn hops(&self, transition: Transition) -> &[Hop] {
        let index = transition.index();
        &self.hops[self.bounds[index] as usize..self.bounds[index + 1] as usize]
    }
}
