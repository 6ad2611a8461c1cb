//! The latest calls of one thread, before they are added to its tree.
//!
//! Most nodes of a large tree are not in the processor's cache. In a loop over many calls their
//! loads overlap, which they cannot do between the unpredictable branches of following a stack.

use super::{
    Callee,
    tree::{Budget, NodeId, PathHash, Tree},
};

/// The most visits in a backlog. A byte indexes them, so that needs no check.
pub(super) const MOST_VISITS: usize = 1 << u8::BITS;

#[derive(Clone, Copy, Debug)]
enum Origin {
    /// It was entered from the visit with this index.
    Entered(Callee, u8),
    /// It was on the stack before the backlog began, this many frames under the innermost.
    Earlier(u32),
}

/// The stay in one frame, with what it has been charged.
#[derive(Clone, Copy, Debug)]
pub(super) struct Visit {
    origin: Origin,
    pub(super) instructions: u64,
    pub(super) time: u64,
}

impl Visit {
    const fn new(origin: Origin) -> Self {
        Self { origin, instructions: 0, time: 0 }
    }
}

#[derive(Debug)]
pub(super) struct Backlog {
    visits: [Visit; MOST_VISITS],
    last: u8,
    /// That of the innermost frame.
    current: u8,
}

impl Default for Backlog {
    fn default() -> Self {
        Self { visits: [Visit::new(Origin::Earlier(0)); MOST_VISITS], last: 0, current: 0 }
    }
}

impl Backlog {
    /// If so, it must be [cleared](Self::clear) before the stack changes again.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.last == u8::MAX
    }

    #[inline]
    pub(super) fn current(&mut self) -> &mut Visit {
        &mut self.visits[usize::from(self.current)]
    }

    #[inline]
    fn begin(&mut self, origin: Origin) {
        self.last += 1;
        self.current = self.last;
        *self.current() = Visit::new(origin);
    }

    #[inline]
    pub(super) fn enter(&mut self, callee: Callee) {
        self.begin(Origin::Entered(callee, self.current));
    }

    #[inline]
    pub(super) fn leave(&mut self) {
        match self.current().origin {
            Origin::Entered(_, caller) => self.current = caller,
            Origin::Earlier(under) => self.begin(Origin::Earlier(under + 1)),
        }
    }

    /// The visits, and the index of the one that the thread is in.
    pub(super) fn visits(&self) -> (&[Visit], u8) {
        (&self.visits[..=self.last.into()], self.current)
    }

    pub(super) fn clear(&mut self) {
        self.visits[0] = Visit::new(Origin::Earlier(0));
        self.last = 0;
        self.current = 0;
    }
}

/// The node of each visit of a backlog.
#[derive(Debug)]
pub(super) struct VisitNodes {
    nodes: [(NodeId, PathHash); MOST_VISITS],
}

impl Default for VisitNodes {
    fn default() -> Self {
        Self { nodes: [Default::default(); MOST_VISITS] }
    }
}

impl VisitNodes {
    /// Adds `visits` to `tree`. Before them, `path` was the node of each frame.
    pub(super) fn add(
        &mut self,
        visits: &[Visit],
        tree: &mut Tree,
        path: &[NodeId],
        budget: &mut Budget,
    ) {
        assert!(visits.len() <= MOST_VISITS);
        let earlier = |tree: &Tree, under: u32| {
            tree.with_hash(path.iter().rev().nth(under as usize).copied())
        };
        // The loop after this has a branch for each node that is not in its first slot.
        for (index, visit) in visits.iter().enumerate() {
            self.nodes[index].1 = match visit.origin {
                Origin::Entered(callee, caller) => {
                    tree.preload(self.nodes[usize::from(caller)].1, callee.function)
                }
                Origin::Earlier(under) => earlier(tree, under).1,
            };
        }
        for (index, visit) in visits.iter().enumerate() {
            let (found, is_call) = match visit.origin {
                Origin::Entered(Callee { function, is_call }, caller) => {
                    let caller = self.nodes[usize::from(caller)];
                    (tree.callee(caller, function, budget), is_call)
                }
                Origin::Earlier(under) => (earlier(tree, under), false),
            };
            self.nodes[index] = found;
            let node = tree.node(found.0);
            node.instructions += visit.instructions;
            node.time = node.time.saturating_add(visit.time);
            node.calls += u64::from(is_call);
        }
    }

    /// Makes `path` lead to the `current` one of the `visits` that were just added.
    pub(super) fn follow(&self, visits: &[Visit], mut current: u8, path: &mut Vec<NodeId>) {
        let before = path.len();
        let left = loop {
            match visits[usize::from(current)].origin {
                Origin::Entered(_, caller) => {
                    path.push(self.nodes[usize::from(current)].0);
                    current = caller;
                }
                Origin::Earlier(under) => break under as usize,
            }
        };
        path[before..].reverse();
        path.drain(before.saturating_sub(left)..before);
    }
}
