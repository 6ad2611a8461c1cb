//! Finding the block at an address, and reading it from the code.

use super::Graph;
use crate::flow::{
    cache::{
        entry::Target,
        ids::{ContextId, NodeId, Owner, OwnerId},
        node::{Link, Node, Place},
        scan::{Exit, Extent, Scanned, scan},
    },
    return_stack,
};

/// Where `ip` belongs among so many `slots`.
#[inline(always)]
fn target_slot(ip: u64, slots: usize) -> usize {
    ((u64::from((ip as u32).wrapping_mul(0x9e37_79b1)) * slots as u64) >> u32::BITS) as usize
}

impl Graph {
    /// The block that a free walk from `ip` takes. It is read only when it is needed.
    #[inline]
    pub(in crate::flow::cache) fn node_at(&mut self, context: ContextId, ip: u64) -> NodeId {
        // The context fits the layout, so any block of the buffer that has been read lies there.
        if let Some((buffer, bias)) = self.contexts.last_entered(context)
            && let Some(id) = self.directory.find(buffer.into(), ip.wrapping_sub(bias))
            && !matches!(
                self.node(self.newer(id)).link,
                Link::Unread | Link::Foreign | Link::Replaced
            )
        {
            return id;
        }
        let (owner, bias) = self.owner_at(context, ip);
        self.node_of(owner, ip.wrapping_sub(bias))
    }

    /// What has replaced the block `id`, or else that itself.
    #[inline]
    fn newer(&self, id: NodeId) -> NodeId {
        let node = self.node(id);
        if node.link == Link::Replaced { node.successors[0] } else { id }
    }

    /// Whose blocks `context` has at `ip`, and their bias.
    #[inline]
    pub(in crate::flow) fn owner_at(&mut self, context: ContextId, ip: u64) -> (OwnerId, u64) {
        if self.options.share_code
            && let Some((buffer, bias)) = self.contexts.locate(context, ip)
        {
            self.replace_dropped();
            return (buffer.into(), bias);
        }
        (context.into(), 0)
    }

    #[inline]
    fn node_of(&mut self, owner: OwnerId, position: u64) -> NodeId {
        let next = NodeId::new(self.nodes.len());
        let id = self.directory.find_or_insert(owner, position, next);
        if id == next {
            self.add(owner, position);
        }
        id
    }

    /// Like [`node_at`](Self::node_at), and faster for the few addresses that TIPs keep naming.
    #[inline(always)]
    pub(in crate::flow) fn target_at(&mut self, context: ContextId, ip: u64) -> Target {
        let (known_ip, known_context, target) =
            self.recent_targets[target_slot(ip, self.recent_targets.len())];
        if (known_ip, known_context) == (ip, context) {
            target
        } else {
            self.remember_target(context, ip)
        }
    }

    /// Sets each target to the block at its address.
    #[inline]
    pub(in crate::flow) fn find_targets<'a>(
        &mut self,
        context: ContextId,
        mut targets: impl Iterator<Item = (u64, &'a mut Target)>,
    ) {
        loop {
            // With no call in it, this loop keeps all in registers.
            let recent = &*self.recent_targets;
            let Some((ip, unknown)) = targets.find_map(|(ip, target)| {
                let known = &recent[target_slot(ip, recent.len())];
                *target = known.2;
                (known.0 != ip || known.1 != context).then_some((ip, target))
            }) else {
                return;
            };
            *unknown = self.remember_target(context, ip);
        }
    }

    #[cold]
    fn remember_target(&mut self, context: ContextId, ip: u64) -> Target {
        let target = Target::new(self.node_at(context, ip));
        let slot = target_slot(ip, self.recent_targets.len());
        self.recent_targets[slot] = (ip, context, target);
        target
    }

    /// The block at `position` that a block of `owner` leads to.
    #[inline]
    pub(super) fn neighbour(&mut self, owner: OwnerId, position: u64) -> NodeId {
        match owner.get() {
            Owner::Context(context) => self.node_at(context, position),
            Owner::Buffer(_) => self.node_of(owner, position),
        }
    }

    /// The node `id` as it is, read or not.
    #[inline]
    pub(in crate::flow::cache) fn node(&self, id: NodeId) -> Node {
        self.nodes[id.index()]
    }

    /// What stands for the position of `id` now, read from the code if this is the first time. It
    /// may be [foreign](Link::Foreign).
    #[inline]
    pub(in crate::flow::cache) fn current(&mut self, context: ContextId, id: NodeId) -> NodeId {
        match self.nodes[id.index()].link {
            Link::Unread => self.read(context, id),
            Link::Replaced => return self.replacement(context, id),
            _ => {}
        }
        id
    }

    #[cold]
    fn replacement(&mut self, context: ContextId, old: NodeId) -> NodeId {
        let mut newest = old;
        while self.node(newest).link == Link::Replaced {
            newest = self.node(newest).successors[0];
        }
        // Code that keeps changing must not make the way ever longer.
        let mut id = old;
        while id != newest {
            id = std::mem::replace(&mut self.nodes[id.index()].successors[0], newest);
        }
        self.current(context, newest)
    }

    /// The block that a free walk from `ip` takes, read and not foreign.
    #[inline]
    pub(in crate::flow) fn read_at(&mut self, context: ContextId, ip: u64) -> NodeId {
        let id = self.node_at(context, ip);
        let id = self.current(context, id);
        if self.node(id).link != Link::Foreign {
            return id;
        }
        let id = self.node_of(context.into(), ip);
        self.current(context, id)
    }

    /// What stands for the position of `id` in `context`, read and not foreign.
    #[inline]
    pub(in crate::flow) fn resolve(&mut self, context: ContextId, id: NodeId) -> NodeId {
        let id = self.current(context, id);
        match self.node(id).link {
            Link::Foreign => self.read_at(context, self.ip(context, id)),
            _ => id,
        }
    }

    /// Whether there is an instruction at the position of `id`.
    #[inline]
    pub(in crate::flow) fn has_code(&mut self, context: ContextId, id: NodeId) -> bool {
        let id = self.resolve(context, id);
        self.node(id).count != 0
    }

    #[inline(never)]
    fn read(&mut self, context: ContextId, id: NodeId) {
        let (owner, position) = self.position(id);
        let ip = self.ip(context, id);
        let mut returns = std::mem::take(&mut self.scratch);
        returns.clear();
        let code = self.contexts.code(context);
        let is_breakpoint = code.image.breakpoint() == Some(ip);
        let scanned =
            scan(self.regions.fetcher(code, ip), ip, &self.options, None, |to| returns.push(to));

        if self.add_to_owner(context, id, &scanned) {
            self.blocks_read += 1;
            self.describe(context, id, &scanned.extent, scanned.exit);
            let kept = &returns[returns.len().saturating_sub(return_stack::CAPACITY)..];
            let node = &mut self.nodes[id.index()];
            node.first_call = self.calls.len() as u32;
            node.calls = kept.len() as u8;
            if !is_breakpoint {
                node.link = Link::after(&scanned.extent, scanned.exit);
            }
            for &address in kept {
                let to = self.neighbour(owner, position.wrapping_add(address.wrapping_sub(ip)));
                self.calls.push(to);
            }
        } else {
            self.nodes[id.index()].link = Link::Foreign;
        }
        self.scratch = returns;
    }

    /// Returns false if what a free walk has `scanned` cannot be a block of the owner of `id`.
    #[inline]
    fn add_to_owner(&mut self, context: ContextId, id: NodeId, scanned: &Scanned) -> bool {
        let Owner::Buffer(buffer) = self.position(id).0.get() else { return true };
        // Whether bytes at the end of a region are an instruction depends on the next region.
        let footprint = scanned.footprint.filter(|_| scanned.exit != Exit::BadInstruction);
        let needs_bounds = scanned.exit != Exit::Branch;
        let is_added =
            |footprint: &_| self.contexts.add_block(context, buffer, id, footprint, needs_bounds);
        let Some(footprint) = footprint.filter(is_added) else { return false };
        self.set_offset(id, footprint.region.offset_of(scanned.extent.ip));
        true
    }

    pub(super) fn set_offset(&mut self, id: NodeId, offset: u64) {
        self.offsets.resize(self.nodes.len(), 0);
        self.offsets[id.index()] = offset;
    }

    /// Gives the node `id` its instructions, and no link.
    #[inline]
    pub(super) fn describe(&mut self, context: ContextId, id: NodeId, extent: &Extent, exit: Exit) {
        let mode = self.contexts.code(context).mode;
        let place = &mut self.places[id.index()];
        let last = place.first.wrapping_add(extent.last_ip.wrapping_sub(extent.ip));
        *place = Place { last, last_shape: extent.last, mode, exit, ..*place };
        let node = &mut self.nodes[id.index()];
        node.count = extent.count;
        node.link = Link::None;
    }
}
