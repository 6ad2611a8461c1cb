//! The blocks that walks have met, each read from the code once and linked to its successors.

use super::{
    Block, Options,
    directory::Directory,
    return_stack,
    scan::{Exit, Extent, scan},
};
use crate::code::{Class, Code, Identity, Mode, Shape};
use rustc_hash::FxHashMap;

/// The index of a block. Zero stands for none.
pub(super) type NodeId = u32;

/// The index of a version of an image in one mode and address space.
pub(super) type ContextId = u32;

const RECENT_TARGETS: usize = 1 << 13;

/// What following a block needs, apart from the rest so that more of it stays in the CPU's cache.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    /// Not taken, and taken or static; zero until first followed.
    successors: [NodeId; 2],
    first_call: u32,
    pub(super) count: u16,
    calls: u8,
    pub(super) link: Link,
}

impl Node {
    #[inline]
    pub(super) fn has_calls(&self) -> bool {
        self.calls > 0
    }
}

/// How the block after a [`Node`] is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Link {
    /// The block has only been named so far.
    #[default]
    Unread,
    Static,
    Conditional,
    Return,
    Indirect,
    /// It ends at an error or at an event.
    None,
}

#[derive(Clone, Copy, Debug)]
struct Place {
    ip: u64,
    last_ip: u64,
    last: Shape,
    context: ContextId,
    mode: Mode,
    exit: Exit,
}

#[derive(Debug)]
pub(super) struct Graph {
    options: Options,
    nodes: Vec<Node>,
    places: Vec<Place>,
    /// The blocks that the calls in each block return to.
    calls: Vec<NodeId>,
    by_address: Directory,
    recent_targets: Box<[(u64, ContextId, NodeId); RECENT_TARGETS]>,
    /// Blocks that an event cut short, by their length too.
    partial: FxHashMap<(u64, ContextId, u16), NodeId>,
    contexts: Vec<Code>,
    by_identity: FxHashMap<Identity, ContextId>,
    last_context: Option<(Identity, ContextId)>,
    scratch: Vec<u64>,
    pub(super) blocks_read: u64,
}

impl Graph {
    pub(super) fn new(options: Options) -> Self {
        let mut graph = Self {
            options,
            nodes: Vec::new(),
            places: Vec::new(),
            calls: Vec::new(),
            by_address: Directory::default(),
            recent_targets: vec![(0, 0, 0); RECENT_TARGETS].try_into().expect("the same length"),
            partial: FxHashMap::default(),
            contexts: Vec::new(),
            by_identity: FxHashMap::default(),
            last_context: None,
            scratch: Vec::new(),
            blocks_read: 0,
        };
        graph.clear();
        graph
    }

    pub(super) fn clear(&mut self) {
        self.nodes.clear();
        self.places.clear();
        self.calls.clear();
        self.by_address.clear();
        self.recent_targets.fill((0, ContextId::MAX, 0));
        self.partial.clear();
        self.contexts.clear();
        self.by_identity.clear();
        self.last_context = None;
        self.add(0, 0); // so that no block has index zero
    }

    pub(super) fn len(&self) -> usize {
        self.nodes.len()
    }

    /// About how many bytes the graph takes.
    pub(super) fn size(&self) -> usize {
        const PER_NODE: usize = size_of::<Node>() + size_of::<Place>();
        const PER_PARTIAL_NODE: usize = 48;
        const PER_CONTEXT: usize = 16 << 10; // each may keep an old version of an image alive
        self.nodes.len() * PER_NODE
            + self.partial.len() * PER_PARTIAL_NODE
            + size_of_val(&self.calls[..])
            + self.by_address.size()
            + self.contexts.len() * PER_CONTEXT
    }

    #[inline]
    pub(super) fn context(&mut self, code: &Code) -> ContextId {
        let identity = code.identity();
        if let Some((_, context)) = self.last_context.filter(|last| last.0 == identity) {
            return context;
        }
        let context = *self.by_identity.entry(identity).or_insert_with(|| {
            self.contexts.push(code.clone());
            self.contexts.len() as ContextId - 1
        });
        self.last_context = Some((identity, context));
        context
    }

    /// The block that a free walk from `ip` takes. It is read only when it is needed.
    #[inline]
    pub(super) fn node_at(&mut self, context: ContextId, ip: u64) -> NodeId {
        let next = self.nodes.len() as NodeId;
        let id = self.by_address.find_or_insert(context, ip, next);
        if id == next {
            self.add(context, ip);
        }
        id
    }

    /// Like [`node_at`](Self::node_at), and faster for the few addresses that TIPs keep naming.
    #[inline(always)]
    pub(super) fn target_at(&mut self, context: ContextId, ip: u64) -> NodeId {
        let slot = (ip ^ ip >> 13) as usize % RECENT_TARGETS;
        if (self.recent_targets[slot].0, self.recent_targets[slot].1) != (ip, context) {
            self.remember_target(slot, context, ip);
        }
        self.recent_targets[slot].2
    }

    #[cold]
    fn remember_target(&mut self, slot: usize, context: ContextId, ip: u64) {
        self.recent_targets[slot] = (ip, context, self.node_at(context, ip));
    }

    /// The block that a bound walk took.
    pub(super) fn partial_node(&mut self, code: &Code, extent: &Extent) -> NodeId {
        let (context, next) = (self.context(code), self.nodes.len() as NodeId);
        let id = *self.partial.entry((extent.ip, context, extent.count)).or_insert(next);
        if id == next {
            self.add(context, extent.ip);
            self.describe(id, extent, Exit::Event);
        }
        id
    }

    fn add(&mut self, context: ContextId, ip: u64) {
        self.nodes.push(Node::default());
        let (last, mode) = Default::default();
        self.places.push(Place { ip, last_ip: ip, last, context, mode, exit: Exit::Next });
    }

    fn describe(&mut self, id: NodeId, extent: &Extent, exit: Exit) {
        let place = &mut self.places[id as usize];
        let mode = self.contexts[place.context as usize].mode;
        *place = Place { last_ip: extent.last_ip, last: extent.last, mode, exit, ..*place };
        let node = &mut self.nodes[id as usize];
        node.count = extent.count;
        node.link = match (exit, extent.last.class) {
            (Exit::Next, _) => Link::Static,
            (Exit::Branch, Class::Conditional) => Link::Conditional,
            (Exit::Branch, Class::Return) => Link::Return,
            (Exit::Branch, _) => Link::Indirect,
            _ => Link::None,
        };
    }

    /// The block `id`, read from the code if this is the first time.
    #[inline]
    pub(super) fn node(&mut self, id: NodeId) -> Node {
        if self.nodes[id as usize].link == Link::Unread {
            self.read(id);
        }
        self.nodes[id as usize]
    }

    #[inline(never)]
    fn read(&mut self, id: NodeId) {
        let Place { ip, context, .. } = self.places[id as usize];
        let mut returns = std::mem::take(&mut self.scratch);
        returns.clear();
        self.blocks_read += 1;
        let code = &self.contexts[context as usize];
        let (extent, exit) = scan(code, ip, &self.options, None, |to| returns.push(to));
        self.describe(id, &extent, exit);

        let kept = &returns[returns.len().saturating_sub(return_stack::CAPACITY)..];
        let node = &mut self.nodes[id as usize];
        (node.first_call, node.calls) = (self.calls.len() as u32, kept.len() as u8);
        for &address in kept {
            let to = self.node_at(context, address);
            self.calls.push(to);
        }
        self.scratch = returns;
    }

    /// The block after the block `id`, whose link is static (`taken`) or conditional.
    #[inline]
    pub(super) fn successor(&mut self, id: NodeId, taken: bool) -> NodeId {
        match self.nodes[id as usize].successors[usize::from(taken)] {
            0 => self.link(id, taken),
            known => known,
        }
    }

    /// The length of the block `id` and the block after it, if it is conditional, has no calls, and
    /// has been followed this way before.
    #[inline]
    pub(super) fn known_branch(&self, id: NodeId, taken: bool) -> Option<(u16, NodeId)> {
        let node = &self.nodes[id as usize];
        let next = node.successors[usize::from(taken)];
        (node.link == Link::Conditional && node.calls == 0 && next != 0)
            .then_some((node.count, next))
    }

    #[inline(never)]
    fn link(&mut self, id: NodeId, taken: bool) -> NodeId {
        let Place { last_ip, last, context, .. } = self.places[id as usize];
        let to =
            self.node_at(context, if taken { last.target(last_ip) } else { last.end(last_ip) });
        self.nodes[id as usize].successors[usize::from(taken)] = to;
        to
    }

    /// The blocks that the calls in `node` return to, in the order of the calls.
    #[inline]
    pub(super) fn calls(&self, node: &Node) -> &[NodeId] {
        &self.calls[node.first_call as usize..][..node.calls.into()]
    }

    #[inline]
    pub(super) fn ip(&self, id: NodeId) -> u64 {
        self.places[id as usize].ip
    }

    pub(super) fn code(&self, id: NodeId) -> &Code {
        &self.contexts[self.places[id as usize].context as usize]
    }

    #[inline]
    pub(super) fn extent(&self, id: NodeId) -> (Extent, Exit) {
        let Place { ip, last_ip, last, exit, .. } = self.places[id as usize];
        (Extent { ip, last_ip, last, count: self.nodes[id as usize].count }, exit)
    }

    #[inline]
    pub(super) fn block(&self, id: NodeId, taken: Option<bool>) -> Block {
        let Place { ip, last_ip, last, mode, .. } = self.places[id as usize];
        let count = self.nodes[id as usize].count;
        Block { ip, last_ip, index: id, count, last_class: last.class, mode, taken }
    }
}
