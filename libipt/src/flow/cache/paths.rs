//! The blocks of each transition, kept only for consumers that ask.

use super::ids::NodeId;
use crate::flow::{Block, Transition};

/// A block and the outcome of its conditional branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::flow) struct Hop(u32);

impl Hop {
    #[inline]
    pub(in crate::flow) fn new(node: NodeId, taken: Option<bool>) -> Self {
        Self((node.index() as u32) << 2 | taken.map_or(0, |taken| 2 | u32::from(taken)))
    }

    #[inline]
    pub(in crate::flow) fn of(block: &Block) -> Self {
        Self::new(NodeId::new(block.index()), block.taken)
    }

    /// A block whose end uses no trace.
    #[inline]
    pub(super) fn unbranched(node: NodeId) -> Self {
        Self((node.index() as u32) << 2 | 1)
    }

    /// The same hop through another cache's block.
    #[inline]
    pub(in crate::flow) fn through(self, node: NodeId) -> Self {
        Self((node.index() as u32) << 2 | self.0 & 3)
    }

    #[inline]
    fn uses_trace(self) -> bool {
        self.0 & 3 != 1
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

const IS_UNEVEN: u8 = 0x80;

#[derive(Debug)]
pub(in crate::flow) struct Paths {
    /// Where each transition's hops start, and where the last one's end.
    bounds: Vec<u32>,
    hops: Vec<Hop>,
    /// How many hops of each transition use trace, plus [`IS_UNEVEN`] unless all do.
    branches: Vec<u8>,
}

impl Default for Paths {
    fn default() -> Self {
        Self { bounds: vec![0], hops: Vec::new(), branches: Vec::new() }
    }
}

impl Paths {
    pub(in crate::flow) fn clear(&mut self) {
        self.bounds.truncate(1);
        self.hops.clear();
        self.branches.clear();
    }

    #[inline]
    pub(in crate::flow) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(in crate::flow) fn size(&self) -> usize {
        4 * (self.bounds.len() + self.hops.len()) + self.branches.len()
    }

    pub(in crate::flow) fn push(&mut self, hops: &[Hop]) -> Transition {
        let branches = hops.iter().filter(|hop| hop.uses_trace()).count();
        self.branches.push(branches as u8 | if branches == hops.len() { 0 } else { IS_UNEVEN });
        self.hops.extend_from_slice(hops);
        self.bounds.push(self.hops.len() as u32);
        Transition(self.len() as u32 - 1)
    }

    /// Adds what `newer`, of which this is an earlier copy, has gained since.
    pub(in crate::flow) fn catch_up(&mut self, newer: &Self) {
        self.bounds.extend_from_slice(&newer.bounds[self.bounds.len()..]);
        self.hops.extend_from_slice(&newer.hops[self.hops.len()..]);
        self.branches.extend_from_slice(&newer.branches[self.branches.len()..]);
    }

    #[inline]
    pub(in crate::flow) fn hops(&self, transition: Transition) -> &[Hop] {
        let index = transition.index();
        &self.hops[self.bounds[index] as usize..self.bounds[index + 1] as usize]
    }

    /// How many TNT bits and TIPs `transition` uses. An event at its end counts as one.
    #[inline]
    pub(in crate::flow) fn branches(&self, transition: Transition) -> u16 {
        (self.branches[transition.index()] & !IS_UNEVEN).into()
    }

    /// The index of the hop that follows the first so many `branches` of `transition`.
    #[inline]
    pub(in crate::flow) fn block_after(&self, transition: Transition, branches: u16) -> usize {
        if self.branches[transition.index()] & IS_UNEVEN == 0 {
            return branches.into();
        }
        let mut ends = self.hops(transition).iter().zip(1..).filter(|(hop, _)| hop.uses_trace());
        let last = usize::from(branches).checked_sub(1).and_then(|last| ends.nth(last));
        last.map_or(0, |(_, end)| end)
    }
}
