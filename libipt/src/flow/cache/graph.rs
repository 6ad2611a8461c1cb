//! The blocks that walks have met, each read from the code once and linked to its successors.

use super::{
    contexts::{Bindings, Contexts},
    directory::{Directory, Page},
    entry::Target,
    ids::{ContextId, NodeId, Owner, OwnerId},
    node::{Link, Node, Place},
    regions::RecentRegions,
    scan::{Exit, Extent, Scanned, scan},
};
use crate::{
    code::{Code, Instruction},
    flow::{Block, Options, return_stack},
};
use rustc_hash::FxHashMap;

const RECENT_TARGETS: usize = 1 << 13;

#[inline(always)]
fn target_slot(ip: u64) -> usize {
    ((ip as u32).wrapping_mul(0x9e37_79b1) >> (u32::BITS - RECENT_TARGETS.ilog2())) as usize
}

/// A block belongs to the context that it was read in or, if code is shared, to the buffer that it
/// was read from. A [`NodeId`] means something only in a context that led to it.
#[derive(Debug)]
pub(in crate::flow) struct Graph {
    options: Options,
    contexts: Contexts,
    nodes: Vec<Node>,
    places: Vec<Place>,
    /// For each block of a buffer, the offset of its first instruction in that.
    offsets: Vec<u64>,
    /// The blocks that the calls in each block return to.
    calls: Vec<NodeId>,
    directory: Directory,
    regions: RecentRegions,
    recent_targets: Box<[(u64, ContextId, Target); RECENT_TARGETS]>,
    /// Blocks that an event cut short: by owner, address or offset in the buffer, and length.
    partial: FxHashMap<(OwnerId, u64, u16), NodeId>,
    /// The [prefixes](Link::Prefix) of blocks, by their length.
    prefixes: FxHashMap<(NodeId, u16), NodeId>,
    /// The pages with blocks that were replaced, until the transitions through them are dropped.
    changed_pages: Vec<Page>,
    blocks_read: u64,
    blocks_replaced: u64,
    /// The blocks that were replaced since the graph was last cleared.
    replaced_nodes: usize,
    scratch: Vec<u64>,
}

impl Graph {
    pub(super) fn new(options: Options) -> Self {
        let recent_targets = vec![Default::default(); RECENT_TARGETS];
        let mut graph = Self {
            options,
            contexts: Contexts::default(),
            nodes: Vec::new(),
            places: Vec::new(),
            offsets: Vec::new(),
            calls: Vec::new(),
            directory: Directory::default(),
            regions: RecentRegions::default(),
            recent_targets: recent_targets.try_into().expect("the same length"),
            partial: FxHashMap::default(),
            prefixes: FxHashMap::default(),
            changed_pages: Vec::new(),
            blocks_read: 0,
            blocks_replaced: 0,
            replaced_nodes: 0,
            scratch: Vec::new(),
        };
        graph.clear();
        graph
    }

    pub(super) fn clear(&mut self) {
        self.contexts = Contexts::default();
        self.nodes.clear();
        self.places.clear();
        self.offsets.clear();
        self.calls.clear();
        self.directory.clear();
        self.regions = RecentRegions::default();
        self.recent_targets.fill((0, ContextId(u32::MAX), Target::default()));
        self.partial.clear();
        self.prefixes.clear();
        self.changed_pages.clear();
        self.replaced_nodes = 0;
        // So that no block is `NodeId::NONE`.
        self.nodes.push(Node::default());
        self.places.push(Place::unread(OwnerId::default(), 0));
    }

    pub(in crate::flow) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// About how many bytes the graph takes.
    #[inline]
    pub(super) fn size(&self) -> usize {
        const PER_NODE: usize = size_of::<Node>() + size_of::<Place>();
        /// Its offset, and its entry in a layout.
        const PER_SHARED_NODE: usize = 24;
        const PER_PARTIAL_NODE: usize = 48;
        self.nodes.len() * PER_NODE
            + self.offsets.len() * PER_SHARED_NODE
            + (self.partial.len() + self.prefixes.len()) * PER_PARTIAL_NODE
            + size_of_val(&self.calls[..])
            + self.directory.size()
            + self.contexts.size()
    }

    /// Whether changes of code have left so many dead blocks that learning the rest again is cheap.
    #[inline]
    pub(super) fn is_mostly_dead(&self) -> bool {
        self.replaced_nodes > (1 << 13).max(self.nodes.len() / 2)
    }

    pub(in crate::flow) fn blocks_read(&self) -> u64 {
        self.blocks_read
    }

    fn add(&mut self, owner: OwnerId, position: u64) -> NodeId {
        if let Owner::Context(context) = owner.get() {
            self.contexts.keep(context);
        }
        self.nodes.push(Node::default());
        self.places.push(Place::unread(owner, position));
        NodeId::new(self.nodes.len() - 1)
    }
}

/// Contexts, and changes of code.
impl Graph {
    /// The context for `code`. Blocks that do not hold in it are replaced, so any other context
    /// must be entered again, or found to [fit](Self::fits), before it is used.
    #[inline]
    pub(in crate::flow) fn enter(&mut self, code: &Code) -> ContextId {
        let context = self.contexts.enter(code);
        self.replace_dropped();
        context
    }

    /// Whether `context` can be used without being entered again.
    pub(in crate::flow) fn fits(&mut self, context: ContextId) -> bool {
        self.contexts.fits(context)
    }

    /// While the caller stays in the image of `context`, its transitions keep their addresses.
    #[inline]
    pub(in crate::flow) fn pin(&mut self, context: ContextId) {
        self.contexts.pin(context);
    }

    /// Notes that `context` has taken a transition through a [foreign](Link::Foreign) position.
    pub(super) fn count_crossing(&mut self, context: ContextId) {
        // By then they have cost about as much as learning all blocks again.
        self.contexts.count_crossing(context, (1 << 14) + 4 * self.nodes.len());
    }

    /// Changes whenever a context may have stopped fitting.
    #[inline]
    pub(in crate::flow) fn version(&self) -> u64 {
        self.contexts.version() as u64 + self.blocks_replaced
    }

    pub(in crate::flow) fn blocks_replaced(&self) -> u64 {
        self.blocks_replaced
    }

    #[inline]
    fn replace_dropped(&mut self) {
        while let Some(old) = self.contexts.take_dropped() {
            let Place { owner, first, .. } = self.places[old.index()];
            let new = self.add(owner, first);
            let node = &mut self.nodes[old.index()];
            node.link = Link::Replaced;
            node.successors[0] = new;
            self.changed_pages.push(Page::of(owner, first));
            self.blocks_replaced += 1;
            self.replaced_nodes += 1;
        }
    }

    #[inline]
    pub(super) fn has_changed_pages(&self) -> bool {
        !self.changed_pages.is_empty()
    }

    pub(super) fn take_changed_pages(&mut self) -> Vec<Page> {
        std::mem::take(&mut self.changed_pages)
    }

    pub(super) fn page(&self, id: NodeId) -> Page {
        let (owner, position) = self.position(id);
        Page::of(owner, position)
    }

    #[inline]
    pub(in crate::flow) fn position(&self, id: NodeId) -> (OwnerId, u64) {
        let place = &self.places[id.index()];
        (place.owner, place.first)
    }

    pub(in crate::flow) fn code(&self, context: ContextId) -> &Code {
        self.contexts.code(context)
    }

    pub(in crate::flow) fn bindings(&self, context: ContextId) -> &Bindings {
        self.contexts.bindings(context)
    }
}

/// Finding and reading blocks.
impl Graph {
    /// The block that a free walk from `ip` takes. It is read only when it is needed.
    #[inline]
    pub(super) fn node_at(&mut self, context: ContextId, ip: u64) -> NodeId {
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
        let (known_ip, known_context, target) = self.recent_targets[target_slot(ip)];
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
                let known = &recent[target_slot(ip)];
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
        self.recent_targets[target_slot(ip)] = (ip, context, target);
        target
    }

    /// The block at `position` that a block of `owner` leads to.
    #[inline]
    fn neighbour(&mut self, owner: OwnerId, position: u64) -> NodeId {
        match owner.get() {
            Owner::Context(context) => self.node_at(context, position),
            Owner::Buffer(_) => self.node_of(owner, position),
        }
    }

    /// The node `id` as it is, read or not.
    #[inline]
    pub(super) fn node(&self, id: NodeId) -> Node {
        self.nodes[id.index()]
    }

    /// What stands for the position of `id` now, read from the code if this is the first time. It
    /// may be [foreign](Link::Foreign).
    #[inline]
    pub(super) fn current(&mut self, context: ContextId, id: NodeId) -> NodeId {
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

    fn set_offset(&mut self, id: NodeId, offset: u64) {
        self.offsets.resize(self.nodes.len(), 0);
        self.offsets[id.index()] = offset;
    }

    /// Gives the node `id` its instructions, and no link.
    #[inline]
    fn describe(&mut self, context: ContextId, id: NodeId, extent: &Extent, exit: Exit) {
        let mode = self.contexts.code(context).mode;
        let place = &mut self.places[id.index()];
        let last = place.first.wrapping_add(extent.last_ip.wrapping_sub(extent.ip));
        *place = Place { last, last_shape: extent.last, mode, exit, ..*place };
        let node = &mut self.nodes[id.index()];
        node.count = extent.count;
        node.link = Link::None;
    }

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

/// Following blocks that have been read.
impl Graph {
    /// The block after the block `id`, whose link is static (`taken`) or conditional.
    #[inline]
    pub(super) fn successor(&mut self, id: NodeId, taken: bool) -> NodeId {
        match self.nodes[id.index()].successors[usize::from(taken)] {
            NodeId::NONE => self.link(id, taken),
            known => known,
        }
    }

    /// The length of the block `id` and the block after it, if it is conditional, has no calls, and
    /// has been followed this way before.
    #[inline]
    pub(super) fn known_branch(&self, id: NodeId, taken: bool) -> Option<(u16, NodeId)> {
        let node = &self.nodes[id.index()];
        let next = node.successors[usize::from(taken)];
        (node.link == Link::Conditional && node.calls == 0 && next != NodeId::NONE)
            .then_some((node.count, next))
    }

    #[inline(never)]
    fn link(&mut self, id: NodeId, taken: bool) -> NodeId {
        let Place { owner, last, last_shape, .. } = self.places[id.index()];
        let position = if taken { last_shape.target(last) } else { last_shape.end(last) };
        let to = self.neighbour(owner, position);
        self.nodes[id.index()].successors[usize::from(taken)] = to;
        to
    }

    /// The blocks that the calls in `node` return to, in the order of the calls.
    #[inline]
    pub(super) fn calls(&self, node: &Node) -> &[NodeId] {
        &self.calls[node.first_call as usize..][..node.calls.into()]
    }

    /// The blocks that the first `count` calls in the block `id` return to, unless it has so many
    /// that the first are not kept.
    #[inline]
    pub(in crate::flow) fn first_calls(&self, id: NodeId, count: u8) -> Option<&[NodeId]> {
        let calls = self.calls(&self.nodes[id.index()]);
        calls.get(..count.into()).filter(|_| calls.len() < return_stack::CAPACITY)
    }

    /// The addresses that the calls in the block `id` return to, in the order of the calls.
    #[inline]
    pub(in crate::flow) fn return_addresses(
        &self,
        context: ContextId,
        id: NodeId,
    ) -> impl Iterator<Item = u64> {
        self.calls(&self.nodes[id.index()]).iter().map(move |&to| self.ip(context, to))
    }

    #[inline]
    fn bias(&self, context: ContextId, id: NodeId) -> u64 {
        self.contexts.bias(context, self.places[id.index()].owner)
    }

    #[inline]
    pub(in crate::flow) fn ip(&self, context: ContextId, id: NodeId) -> u64 {
        self.places[id.index()].first.wrapping_add(self.bias(context, id))
    }

    #[inline]
    pub(in crate::flow) fn extent(&self, context: ContextId, id: NodeId) -> (Extent, Exit) {
        let Block { ip, last_ip, count, .. } = self.block(context, id, None);
        let Place { last_shape: last, exit, .. } = self.places[id.index()];
        (Extent { ip, last_ip, last, count }, exit)
    }

    #[inline]
    pub(in crate::flow) fn block(
        &self,
        context: ContextId,
        id: NodeId,
        taken: Option<bool>,
    ) -> Block {
        self.block_at(self.bias(context, id), id, taken)
    }

    #[inline]
    fn block_at(&self, bias: u64, id: NodeId, taken: Option<bool>) -> Block {
        let Place { first, last, last_shape, mode, .. } = self.places[id.index()];
        Block {
            ip: first.wrapping_add(bias),
            last_ip: last.wrapping_add(bias),
            index: id.index() as u32,
            count: self.nodes[id.index()].count,
            last_class: last_shape.class,
            mode,
            taken,
        }
    }

    /// The size of the last instruction of `block`.
    pub(in crate::flow) fn last_size(&self, block: &Block) -> u8 {
        self.places[block.index()].last_shape.size
    }

    /// The instructions of `block`, from the bytes that it was read from.
    pub(in crate::flow) fn instructions(
        &self,
        block: &Block,
    ) -> impl Iterator<Item = Instruction> + use<'_> {
        let mut ip = block.ip;
        let mut fetcher = match self.places[block.index()].owner.get() {
            Owner::Context(context) => self.contexts.code(context).fetcher(),
            Owner::Buffer(buffer) => self.contexts.fetcher(buffer, self.offsets[block.index()], ip),
        };
        (0..block.count).map_while(move |_| {
            let instruction = fetcher.instruction(ip).ok()?;
            ip = instruction.shape().target(ip);
            Some(instruction)
        })
    }
}
