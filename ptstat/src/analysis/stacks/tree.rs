//! Building the call tree of each thread.

use super::{Callee, Fragment, Stacks, Watcher};
use crate::analysis::{
    Elapsed,
    driver::Findings,
    functions::{FunctionId, Functions},
    profile::{self, CallTree, Profile, Thread},
};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A function that is called deeper than this takes the place of the deepest one.
const MOST_LEVELS: u32 = 4096;
/// In all trees together. Further stacks are put under [`OVERFLOW`], with their innermost function.
const MOST_NODES: usize = 1 << 20;
const OVERFLOW: &str = "[too many stacks]";

/// An index into the nodes of a [`Tree`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct NodeId(u32);

impl NodeId {
    fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct TreeNode {
    parent: NodeId,
    function: FunctionId,
    level: u32,
    instructions: u64,
    time: u64,
    calls: u64,
}

#[derive(Debug)]
struct Tree {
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
            children: Default::default(),
            root: NodeId(0),
            former_roots: Default::default(),
            samples: Default::default(),
        }
    }
}

impl Tree {
    fn node(&mut self, id: NodeId) -> &mut TreeNode {
        &mut self.nodes[id.index()]
    }
}

/// The watcher that builds call trees.
#[derive(Debug, Default)]
pub(crate) struct Trees {
    node_count: usize,
    was_too_deep: bool,
    /// The function called [`OVERFLOW`], once it is needed.
    overflow: Option<FunctionId>,
}

/// The trees of one thread.
#[derive(Debug, Default)]
pub(crate) struct TreeThread {
    /// What ran since the last restart. More of its callers may yet be discovered.
    open: Tree,
    /// The node in `open` of each frame.
    path: Vec<NodeId>,
    /// What ran before.
    settled: Tree,
}

impl TreeThread {
    /// Counts samples of the present stack.
    pub(crate) fn sample(&mut self, probe: usize, count: u64) {
        if let Some(&node) = self.path.last() {
            let samples = self.open.samples.entry((node, probe)).or_default();
            *samples = samples.saturating_add(count);
        }
    }
}

impl Trees {
    /// The node for a call of `function` from `parent`.
    #[inline]
    fn child(&mut self, tree: &mut Tree, parent: NodeId, function: FunctionId) -> NodeId {
        match tree.children.get(&(parent, function)) {
            Some(&child) => child,
            None => self.new_child(tree, parent, function),
        }
    }

    fn new_child(&mut self, tree: &mut Tree, mut parent: NodeId, function: FunctionId) -> NodeId {
        if tree.node(parent).level >= MOST_LEVELS {
            self.was_too_deep = true;
            parent = tree.node(parent).parent;
        }
        self.node_under(tree, parent, function)
    }

    fn node_under(&mut self, tree: &mut Tree, parent: NodeId, function: FunctionId) -> NodeId {
        *tree.children.entry((parent, function)).or_insert_with(|| {
            self.node_count += 1;
            let level = tree.nodes[parent.index()].level + 1;
            tree.nodes.push(TreeNode { parent, function, level, ..TreeNode::default() });
            NodeId(tree.nodes.len() as u32 - 1)
        })
    }

    /// Like [`child`](Self::child), once there is no room for new stacks.
    #[cold]
    fn child_when_full(
        &mut self,
        tree: &mut Tree,
        parent: NodeId,
        function: FunctionId,
        functions: &mut Functions,
    ) -> NodeId {
        tree.children.get(&(parent, function)).copied().unwrap_or_else(|| {
            let overflow = *self.overflow.get_or_insert_with(|| functions.named(OVERFLOW, ""));
            let overflow = self.node_under(tree, tree.root, overflow);
            self.node_under(tree, overflow, function)
        })
    }

    /// Adds the open tree to the settled one.
    fn settle(&mut self, state: &mut TreeThread) {
        let open = std::mem::take(&mut state.open);
        let settled = &mut state.settled;
        self.node_count -= open.nodes.len() - 1;
        let mut moved = vec![None; open.nodes.len()];
        moved[open.root.index()] = Some(settled.root);
        // Only a former root is older than its parent.
        let former_roots = open.former_roots.iter().rev().map(|&id| id.index());
        for id in former_roots.chain(0..open.nodes.len()) {
            let node = open.nodes[id];
            if let (None, Some(parent)) = (moved[id], moved[node.parent.index()]) {
                let target = *moved[id].insert(self.child(settled, parent, node.function));
                let sum = settled.node(target);
                sum.instructions += node.instructions;
                sum.time = sum.time.saturating_add(node.time);
                sum.calls += node.calls;
            }
        }
        for ((node, probe), count) in open.samples {
            if let Some(node) = moved[node.index()] {
                let sum = settled.samples.entry((node, probe)).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
}

impl Watcher for Trees {
    type PerThread = TreeThread;

    fn new_thread(&mut self, _: &Thread) -> TreeThread {
        TreeThread::default()
    }

    #[inline]
    fn enter(&mut self, state: &mut TreeThread, callee: Callee, functions: &mut Functions) {
        let tree = &mut state.open;
        let parent = state.path.last().copied().unwrap_or(tree.root);
        let node = match self.node_count < MOST_NODES {
            true => self.child(tree, parent, callee.function),
            false => self.child_when_full(tree, parent, callee.function, functions),
        };
        tree.node(node).calls += u64::from(callee.is_call);
        state.path.push(node);
    }

    #[inline]
    fn leave(&mut self, state: &mut TreeThread) {
        state.path.pop();
    }

    fn discover(&mut self, state: &mut TreeThread, caller: FunctionId, functions: &mut Functions) {
        let tree = &mut state.open;
        let is_too_deep = tree.former_roots.len() >= MOST_LEVELS as usize;
        if is_too_deep || self.node_count >= MOST_NODES {
            self.was_too_deep |= is_too_deep;
            return self.enter(state, Callee { function: caller, is_call: false }, functions);
        }
        let node = tree.root;
        let root = NodeId(tree.nodes.len() as u32);
        self.node_count += 1;
        tree.nodes.push(TreeNode::default());
        *tree.node(node) = TreeNode { parent: root, function: caller, ..TreeNode::default() };
        tree.children.insert((root, caller), node);
        tree.former_roots.push(node);
        tree.root = root;
        state.path.push(node);
    }

    fn restart(&mut self, state: &mut TreeThread, _: Option<&str>) {
        self.settle(state);
    }

    #[inline]
    fn spend(&mut self, state: &mut TreeThread, fragment: &Fragment) {
        if let Some(&node) = state.path.last() {
            state.open.node(node).instructions += u64::from(fragment.instructions);
        }
    }

    fn elapse(&mut self, state: &mut TreeThread, elapsed: Elapsed) {
        if let Some(&node) = state.path.last() {
            let node = state.open.node(node);
            node.time = node.time.saturating_add(elapsed.time);
        }
    }
}

/// The call trees, and what else building them yields.
pub(crate) struct BuiltTrees {
    pub(crate) profile: Profile,
    /// For each tree: the samples by node and probe.
    pub(crate) samples: Vec<Vec<((usize, usize), u64)>>,
    /// The limits that were reached.
    pub(crate) notes: Vec<String>,
}

impl Stacks<Trees> {
    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> BuiltTrees {
        let (trees, mut states) = self.finish();
        states.retain(|(_, state)| state.settled.nodes.len() > 1);
        states.sort_by_key(|&(thread, _)| &findings.threads[thread]);

        let mut profile = Profile { time_unit: findings.time_unit, ..Profile::default() };
        let mut numbers = FxHashMap::default();
        let mut samples = Vec::new();
        for (thread, TreeThread { settled, .. }) in states {
            // The root is left out.
            let nodes = settled.nodes[1..].iter().map(|node| profile::Node {
                parent: node.parent.index().checked_sub(1),
                function: *numbers.entry(node.function).or_insert_with(|| {
                    profile.functions.push(functions.get(node.function).clone());
                    profile.functions.len() - 1
                }),
                instructions: node.instructions,
                time: node.time,
                calls: node.calls,
            });
            let thread = findings.threads[thread].clone();
            profile.trees.push(CallTree { thread, nodes: nodes.collect() });
            let renumber =
                |((node, probe), count): ((NodeId, _), _)| ((node.index() - 1, probe), count);
            samples.push(settled.samples.into_iter().map(renumber).collect());
        }

        let too_deep = trees.was_too_deep.then(|| {
            format!(
                "stacks deeper than {MOST_LEVELS} frames are cut short: they show their outermost \
                 frames and the running function"
            )
        });
        let too_many = trees.overflow.map(|_| {
            format!(
                "there are more than {MOST_NODES} different stacks; the rest are under {OVERFLOW} \
                 and missing from the inclusive figures of their callers; select less with \
                 --from, --to or --tid"
            )
        });
        BuiltTrees { profile, samples, notes: too_deep.into_iter().chain(too_many).collect() }
    }
}
