//! One call tree, and the limits that all of them share.

use crate::analysis::functions::FunctionId;

use rustc_hash::FxBuildHasher;
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, Hash},
};

/// A function that is called deeper than this takes the place of the deepest one.
const MOST_LEVELS: u32 = 4096;
/// In all trees together. Further stacks are put under [`OVERFLOW`], with their innermost function.
const MOST_NODES: usize = 1 << 20;
pub(super) const OVERFLOW: &str = "[too many stacks]";

/// The table of children has at least this many slots for each node, so that most are in their first.
const SLOTS_PER_NODE: usize = 3;
/// Marks a slot without a child.
const FREE: NodeId = NodeId(u32::MAX);

/// An index into the nodes of a [`Tree`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(u32);

impl NodeId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Stands for the functions on the way to a node. Unlike the node's index, that of a callee can be
/// worked out without a load, so the search for one call need not wait for that of its caller.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct PathHash(u32);

impl PathHash {
    #[inline]
    fn then(self, step: impl Hash) -> Self {
        let hash = FxBuildHasher.hash_one((self.0, step));
        Self((hash.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TreeNode {
    pub(super) parent: NodeId,
    pub(super) function: FunctionId,
    level: u32,
    hash: PathHash,
    pub(super) instructions: u64,
    pub(super) time: u64,
    pub(super) untraced: u64,
    pub(super) calls: u64,
}

/// What all trees together have used of their limits.
#[derive(Debug, Default)]
pub(super) struct Budget {
    node_count: usize,
    was_too_deep: bool,
    /// The function called [`OVERFLOW`].
    overflow: Option<FunctionId>,
    has_overflowed: bool,
}

impl Budget {
    /// Must be called before a tree is given a callee.
    pub(super) fn name_overflow(&mut self, function: FunctionId) {
        self.overflow = Some(function);
    }

    #[inline]
    pub(super) fn has_room_for(&self, nodes: usize) -> bool {
        self.node_count + nodes <= MOST_NODES
    }

    pub(super) fn is_half_spent(&self) -> bool {
        self.node_count >= MOST_NODES / 2
    }

    /// What to say about the limits that were reached.
    pub(super) fn notes(&self) -> Vec<String> {
        let too_deep = self.was_too_deep.then(|| {
            format!(
                "stacks deeper than {MOST_LEVELS} frames are cut short: they show their outermost \
                 frames and the running function"
            )
        });
        let too_many = self.has_overflowed.then(|| {
            format!(
                "there are more than {MOST_NODES} different stacks; the rest are under {OVERFLOW} \
                 and missing from the inclusive figures of their callers; select less with \
                 --from, --to or --tid"
            )
        });
        too_deep.into_iter().chain(too_many).collect()
    }
}

#[derive(Debug)]
pub(super) struct Tree {
    nodes: Vec<TreeNode>,
    /// Every node but the root, by the hash of its parent and its function, with linear probing. The
    /// length is a power of two.
    children: Vec<NodeId>,
    /// Stands for the unknown caller of the outermost functions.
    root: NodeId,
    /// The roots that turned out to be functions, innermost first.
    former_roots: Vec<NodeId>,
    /// By node and probe.
    samples: BTreeMap<(NodeId, usize), u64>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            nodes: vec![TreeNode::default()],
            children: vec![FREE; 4],
            root: NodeId(0),
            former_roots: Vec::new(),
            samples: BTreeMap::new(),
        }
    }
}

impl Tree {
    #[inline]
    pub(super) fn node(&mut self, id: NodeId) -> &mut TreeNode {
        &mut self.nodes[id.index()]
    }

    /// The first is the root, unless [`put_under`](Self::put_under) has made another.
    pub(super) fn nodes(&self) -> &[TreeNode] {
        &self.nodes
    }

    pub(super) fn samples(&self) -> impl Iterator<Item = (NodeId, usize, u64)> {
        self.samples.iter().map(|(&(node, probe), &count)| (node, probe, count))
    }

    pub(super) fn add_samples(&mut self, node: NodeId, probe: usize, count: u64) {
        let sum = self.samples.entry((node, probe)).or_default();
        *sum = sum.saturating_add(count);
    }

    /// The node `id`, or else the root, as [`callee`](Self::callee) takes it.
    #[inline]
    pub(super) fn with_hash(&self, id: Option<NodeId>) -> (NodeId, PathHash) {
        let id = id.unwrap_or(self.root);
        (id, self.nodes[id.index()].hash)
    }

    /// The hash that [`callee`](Self::callee) will most likely give. Its loads begin now.
    #[inline]
    pub(super) fn preload(&self, caller: PathHash, function: FunctionId) -> PathHash {
        let hash = caller.then(function);
        let node = self.nodes.get(self.children[self.first_slot(hash)].index());
        std::hint::black_box(node.map_or(0, |node| node.calls ^ u64::from(node.level)));
        hash
    }

    /// The node for a call of `function` from `caller`.
    #[inline]
    pub(super) fn callee(
        &mut self,
        (caller, hash): (NodeId, PathHash),
        function: FunctionId,
        budget: &mut Budget,
    ) -> (NodeId, PathHash) {
        let hash = hash.then(function);
        let id = self.children[self.first_slot(hash)];
        match self.nodes.get(id.index()) {
            Some(it) if (it.parent, it.function, it.hash) == (caller, function, hash) => (id, hash),
            _ => self.search_callee(caller, function, budget),
        }
    }

    #[inline(never)]
    fn search_callee(
        &mut self,
        caller: NodeId,
        function: FunctionId,
        budget: &mut Budget,
    ) -> (NodeId, PathHash) {
        let id = match budget.overflow {
            Some(overflow)
                if !budget.has_room_for(1)
                    && self.children[self.slot(caller, function)] == FREE =>
            {
                budget.has_overflowed = true;
                let overflow = self.child(self.root, overflow, budget);
                self.child(overflow, function, budget)
            }
            _ => self.child(caller, function, budget),
        };
        self.with_hash(Some(id))
    }

    #[inline]
    fn first_slot(&self, hash: PathHash) -> usize {
        hash.0 as usize & (self.children.len() - 1)
    }

    /// The slot that has this child, or the free one that would take it.
    fn slot(&self, parent: NodeId, function: FunctionId) -> usize {
        let mut slot = self.first_slot(self.nodes[parent.index()].hash.then(function));
        while let Some(it) = self.nodes.get(self.children[slot].index())
            && (it.parent, it.function) != (parent, function)
        {
            slot = (slot + 1) & (self.children.len() - 1);
        }
        slot
    }

    fn child(&mut self, mut parent: NodeId, function: FunctionId, budget: &mut Budget) -> NodeId {
        if self.node(parent).level >= MOST_LEVELS {
            budget.was_too_deep = true;
            parent = self.node(parent).parent;
        }
        let slot = self.slot(parent, function);
        if self.children[slot] != FREE {
            return self.children[slot];
        }
        let TreeNode { level, hash, .. } = *self.node(parent);
        let (level, hash) = (level + 1, hash.then(function));
        let id =
            self.push(TreeNode { parent, function, level, hash, ..TreeNode::default() }, budget);
        self.children[slot] = id;
        self.grow_table();
        id
    }

    fn push(&mut self, node: TreeNode, budget: &mut Budget) -> NodeId {
        budget.node_count += 1;
        self.nodes.push(node);
        NodeId(self.nodes.len() as u32 - 1)
    }

    fn grow_table(&mut self) {
        if self.children.len() >= SLOTS_PER_NODE * self.nodes.len() {
            return;
        }
        let mask = 2 * self.children.len() - 1;
        self.children = vec![FREE; mask + 1];
        for (id, node) in (0..).map(NodeId).zip(&self.nodes).filter(|&(id, _)| id != self.root) {
            let mut slot =
                self.first_slot(self.nodes[node.parent.index()].hash.then(node.function));
            while self.children[slot] != FREE {
                slot = (slot + 1) & mask;
            }
            self.children[slot] = id;
        }
    }

    /// Makes `caller` the caller of all outermost functions. Returns false if a limit forbids that.
    pub(super) fn put_under(&mut self, caller: FunctionId, budget: &mut Budget) -> bool {
        let is_too_deep = self.former_roots.len() >= MOST_LEVELS as usize;
        budget.was_too_deep |= is_too_deep;
        if is_too_deep || !budget.has_room_for(1) {
            return false;
        }
        let node = self.root;
        // The former root keeps its hash, by which its children are found.
        let hash = self.node(node).hash;
        let root = TreeNode { hash: hash.then(u32::MAX), ..TreeNode::default() };
        self.root = self.push(root, budget);
        let slot = self.slot(self.root, caller);
        *self.node(node) =
            TreeNode { parent: self.root, function: caller, hash, ..TreeNode::default() };
        self.children[slot] = node;
        self.grow_table();
        self.former_roots.push(node);
        true
    }

    /// Adds `other` to this tree, and turns `path` from nodes of that into nodes of this.
    pub(super) fn absorb(&mut self, other: Self, path: &mut [NodeId], budget: &mut Budget) {
        budget.node_count -= other.nodes.len() - 1;
        let mut moved = vec![None; other.nodes.len()];
        moved[other.root.index()] = Some(self.root);
        // Only a former root is older than its parent.
        let former_roots = other.former_roots.iter().rev().map(|id| id.index());
        for id in former_roots.chain(0..other.nodes.len()) {
            let node = other.nodes[id];
            if let (None, Some(parent)) = (moved[id], moved[node.parent.index()]) {
                let target = *moved[id].insert(self.child(parent, node.function, budget));
                let sum = self.node(target);
                sum.instructions += node.instructions;
                sum.time = sum.time.saturating_add(node.time);
                sum.untraced = sum.untraced.saturating_add(node.untraced);
                sum.calls += node.calls;
            }
        }
        let moved = |node: NodeId| moved[node.index()].expect("every node descends from the root");
        other
            .samples()
            .for_each(|(node, probe, count)| self.add_samples(moved(node), probe, count));
        path.iter_mut().for_each(|node| *node = moved(*node));
    }
}
