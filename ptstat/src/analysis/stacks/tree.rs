//! One call tree, and the limits that all of them share.

use crate::analysis::functions::{FunctionId, Functions};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A function that is called deeper than this takes the place of the deepest one.
const MOST_LEVELS: u32 = 4096;
/// In all trees together. Further stacks are put under [`OVERFLOW`], with their innermost function.
const MOST_NODES: usize = 1 << 20;
const OVERFLOW: &str = "[too many stacks]";

/// An index into the nodes of a [`Tree`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct NodeId(u32);

impl NodeId {
    pub(super) fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct TreeNode {
    pub(super) parent: NodeId,
    pub(super) function: FunctionId,
    level: u32,
    pub(super) instructions: u64,
    pub(super) time: u64,
    pub(super) calls: u64,
}

/// What all trees together have used of their limits.
#[derive(Debug, Default)]
pub(super) struct Budget {
    node_count: usize,
    was_too_deep: bool,
    /// The function called [`OVERFLOW`], once it is needed.
    overflow: Option<FunctionId>,
}

impl Budget {
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.node_count >= MOST_NODES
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
        let too_many = self.overflow.map(|_| {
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
    children: FxHashMap<(NodeId, FunctionId), NodeId>,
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
            children: FxHashMap::default(),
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

    /// The node for a call of `function` from `caller`, or for an outermost one.
    #[inline]
    pub(super) fn callee(
        &mut self,
        caller: Option<NodeId>,
        function: FunctionId,
        budget: &mut Budget,
        functions: &mut Functions,
    ) -> NodeId {
        let parent = caller.unwrap_or(self.root);
        match self.children.get(&(parent, function)) {
            Some(&child) => child,
            None if budget.is_spent() => self.overflow(function, budget, functions),
            None => self.child(parent, function, budget),
        }
    }

    #[cold]
    fn overflow(
        &mut self,
        function: FunctionId,
        budget: &mut Budget,
        functions: &mut Functions,
    ) -> NodeId {
        let overflow = *budget.overflow.get_or_insert_with(|| functions.named(OVERFLOW, ""));
        let overflow = self.child(self.root, overflow, budget);
        self.child(overflow, function, budget)
    }

    fn child(&mut self, mut parent: NodeId, function: FunctionId, budget: &mut Budget) -> NodeId {
        if self.node(parent).level >= MOST_LEVELS {
            budget.was_too_deep = true;
            parent = self.node(parent).parent;
        }
        *self.children.entry((parent, function)).or_insert_with(|| {
            budget.node_count += 1;
            let level = self.nodes[parent.index()].level + 1;
            self.nodes.push(TreeNode { parent, function, level, ..TreeNode::default() });
            NodeId(self.nodes.len() as u32 - 1)
        })
    }

    /// Makes `caller` the caller of all outermost functions, and returns its node. `None` if a
    /// limit forbids that.
    pub(super) fn put_under(&mut self, caller: FunctionId, budget: &mut Budget) -> Option<NodeId> {
        let is_too_deep = self.former_roots.len() >= MOST_LEVELS as usize;
        budget.was_too_deep |= is_too_deep;
        if is_too_deep || budget.is_spent() {
            return None;
        }
        let node = self.root;
        let root = NodeId(self.nodes.len() as u32);
        budget.node_count += 1;
        self.nodes.push(TreeNode::default());
        *self.node(node) = TreeNode { parent: root, function: caller, ..TreeNode::default() };
        self.children.insert((root, caller), node);
        self.former_roots.push(node);
        self.root = root;
        Some(node)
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
