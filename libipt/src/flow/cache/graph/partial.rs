//! Blocks that an event cuts short.

use super::Graph;
use crate::flow::{
    Block,
    cache::{
        ids::{ContextId, NodeId, Owner},
        node::Link,
        scan::{Exit, Extent, Scanned},
    },
};

impl Graph {
    /// The block that a bound walk has `scanned`. Nothing links to it, so it needs no layout.
    pub(in crate::flow) fn partial_block(
        &mut self,
        context: ContextId,
        scanned: &Scanned,
    ) -> Block {
        let Extent { ip, count, .. } = scanned.extent;
        let shared = scanned.footprint.and_then(|_| self.contexts.buffer_at(context, ip));
        let (owner, position) = match shared {
            Some((buffer, window)) => (buffer.into(), window.offset_of(ip)),
            None => (context.into(), ip),
        };
        let next = NodeId::new(self.nodes.len());
        let id = *self.partial.entry((owner, position, count)).or_insert(next);
        if id == next {
            self.add(owner, position);
            self.describe(context, id, &scanned.extent, Exit::Event);
            if shared.is_some() {
                self.set_offset(id, position);
            }
        }
        self.block_at(ip.wrapping_sub(position), id, None)
    }

    /// The block with the first `count` instructions of `whole`. Unlike a
    /// [partial](Self::partial_block) one it has a position, and so can be part of a transition.
    pub(in crate::flow) fn prefix(
        &mut self,
        context: ContextId,
        whole: NodeId,
        count: u16,
    ) -> NodeId {
        if let Some(&known) = self.prefixes.get(&(whole, count)) {
            return known;
        }
        let block = self.block(context, whole, None);
        let is_shorter = (1..block.count).contains(&count);
        let last = is_shorter.then(|| self.instructions(&block).nth(usize::from(count) - 1));
        let Some(last) = last.flatten() else { return whole };
        let (owner, position) = self.position(whole);
        let id = self.add(owner, position);
        let extent = Extent { ip: block.ip, last_ip: last.ip(), last: last.shape(), count };
        self.describe(context, id, &extent, Exit::Event);
        self.nodes[id.index()].link = Link::Prefix;
        if let Owner::Buffer(_) = owner.get() {
            self.set_offset(id, self.offsets[whole.index()]);
        }
        self.prefixes.insert((whole, count), id);
        id
    }

    /// The length of the block `id`, if it is a [prefix](Self::prefix).
    pub(in crate::flow) fn prefix_length(&self, id: NodeId) -> Option<u16> {
        Some(self.node(id)).filter(|node| node.link == Link::Prefix).map(|node| node.count)
    }
}
