//! The blocks that walks have met, each read from the code once and linked to its successors.

mod partial;
mod read;

use super::{
    contexts::{Bindings, Contexts},
    directory::{Directory, Page},
    entry::Target,
    ids::{ContextId, NodeId, Owner, OwnerId},
    node::{Link, Node, Place},
    regions::RecentRegions,
    scan::{Exit, Extent},
};
use crate::{
    code::{Code, Instruction},
    flow::{Block, Options, return_stack},
};
use rustc_hash::FxHashMap;

const RECENT_TARGETS: usize = 1 << 13;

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
    recent_targets: Vec<(u64, ContextId, Target)>,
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
        let mut graph = Self {
            options,
            contexts: Contexts::default(),
            nodes: Vec::new(),
            places: Vec::new(),
            offsets: Vec::new(),
            calls: Vec::new(),
            directory: Directory::default(),
            regions: RecentRegions::default(),
            recent_targets: vec![Default::default(); RECENT_TARGETS],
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

    /// Starts afresh with room for more targets of TIPs, as a trace needs in which each return is one.
    pub(in crate::flow) fn expect_many_targets(&mut self) {
        self.recent_targets.resize(8 * RECENT_TARGETS, Default::default());
        self.clear();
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

    /// See [`Contexts::held`].
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.contexts.held()
    }

    /// See [`Contexts::abandoned`].
    pub(super) fn abandoned(&self) -> usize {
        self.contexts.abandoned()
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
