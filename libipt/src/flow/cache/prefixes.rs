//! The blocks that lead up to events inside runs.
//!
//! Such a block is the front of one that a free walk takes. Where the events are system calls and
//! PTWRITEs, the same few come again and again.

use super::{
    Cache,
    ids::{ContextId, NodeId},
    node::Link,
    paths::Hop,
    scan::Extent,
};
use crate::flow::Transition;
use rustc_hash::FxHashMap;

/// What an event is, and how far its address, if it has one, lies from the start of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::flow) enum PrefixGoal {
    Interrupt(u64),
    Disable(Option<u64>),
    PtWrite(Option<u64>),
}

/// The way from the start of a block to an event.
#[derive(Clone, Copy, Debug)]
pub(in crate::flow) struct Prefix {
    /// The block with only those instructions.
    pub(in crate::flow) node: NodeId,
    pub(in crate::flow) count: u16,
    /// How many of the whole block's calls are among them.
    pub(in crate::flow) calls: u8,
    /// How far from the start lies the address at which the flow would go on, if there is one.
    pub(in crate::flow) resume: Option<i64>,
    /// It has the one block. It means nothing unless callers ask for transitions.
    pub(in crate::flow) transition: Transition,
}

/// What a bound walk has found.
pub(in crate::flow) struct Reached {
    pub(in crate::flow) count: u16,
    pub(in crate::flow) calls: u8,
    pub(in crate::flow) resume: Option<u64>,
}

/// `None` where only the walker can place the event.
pub(super) type WaysToEvents = FxHashMap<(NodeId, PrefixGoal), Option<Prefix>>;

impl Cache {
    /// The prefix for `key`, whose block has been read. If it is not known, `walk` finds it within
    /// the extent of that block.
    #[inline]
    pub(in crate::flow) fn way_to_event(
        &mut self,
        context: ContextId,
        key: (NodeId, PrefixGoal),
        walk: impl FnOnce(&Self, &Extent) -> Option<Reached>,
    ) -> Option<Prefix> {
        if let Some(&known) = self.ways_to_events.get(&key) {
            return known;
        }
        let whole = self.graph.extent(context, key.0).0;
        let is_followed = self.graph.node(key.0).link != Link::None;
        let reached = is_followed.then(|| walk(self, &whole)).flatten();
        let prefix = reached.map(|Reached { count, calls, resume }| {
            let node = self.graph.prefix(context, key.0, count);
            let transition =
                self.table.has_ids().then(|| self.add_unkeyed(&[Hop::new(node, None)]));
            let resume = resume.map(|ip| ip.wrapping_sub(whole.ip).cast_signed());
            Prefix { node, count, calls, resume, transition: transition.unwrap_or_default() }
        });
        self.ways_to_events.insert(key, prefix);
        prefix
    }
}
