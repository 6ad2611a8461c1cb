//! Building the call tree of each thread.

use super::{Entry, Leg, Stacks, Watcher};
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

type NodeId = u32;

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    parent: NodeId,
    function: FunctionId,
    level: u32,
    instructions: u64,
    time: u64,
    calls: u64,
}

#[derive(Debug)]
struct Tree {
    nodes: Vec<Node>,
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
        let (children, former_roots, samples) = Default::default();
        Self { nodes: vec![Node::default()], children, root: 0, former_roots, samples }
    }
}

impl Tree {
    fn node(&mut self, id: NodeId) -> &mut Node {
        &mut self.nodes[id as usize]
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
pub(crate) struct Track {
    /// What ran since the last restart. More of its callers may yet be discovered.
    open: Tree,
    /// The node in `open` of each frame.
    path: Vec<NodeId>,
    /// What ran before.
    settled: Tree,
}

impl Track {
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
            let level = tree.nodes[parent as usize].level + 1;
            tree.nodes.push(Node { parent, function, level, ..Node::default() });
            tree.nodes.len() as NodeId - 1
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
    fn settle(&mut self, track: &mut Track) {
        let (open, settled) = (std::mem::take(&mut track.open), &mut track.settled);
        self.node_count -= open.nodes.len() - 1;
        let mut moved = vec![None; open.nodes.len()];
        moved[open.root as usize] = Some(settled.root);
        // Only a former root is older than its parent.
        let former_roots = open.former_roots.iter().rev().map(|&id| id as usize);
        for id in former_roots.chain(0..open.nodes.len()) {
            let node = open.nodes[id];
            if let (None, Some(parent)) = (moved[id], moved[node.parent as usize]) {
                let target = *moved[id].insert(self.child(settled, parent, node.function));
                let sum = settled.node(target);
                sum.instructions += node.instructions;
                sum.time = sum.time.saturating_add(node.time);
                sum.calls += node.calls;
            }
        }
        for ((node, probe), count) in open.samples {
            if let Some(node) = moved[node as usize] {
                let sum = settled.samples.entry((node, probe)).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
}

impl Watcher for Trees {
    type Track = Track;

    fn new_track(&mut self, _: &Thread) -> Track {
        Track::default()
    }

    #[inline]
    fn enter(&mut self, track: &mut Track, entry: Entry, functions: &mut Functions) {
        let tree = &mut track.open;
        let parent = track.path.last().copied().unwrap_or(tree.root);
        let node = match self.node_count < MOST_NODES {
            true => self.child(tree, parent, entry.function),
            false => self.child_when_full(tree, parent, entry.function, functions),
        };
        tree.node(node).calls += u64::from(entry.is_call);
        track.path.push(node);
    }

    #[inline]
    fn leave(&mut self, track: &mut Track) {
        track.path.pop();
    }

    fn discover(&mut self, track: &mut Track, caller: FunctionId, functions: &mut Functions) {
        let tree = &mut track.open;
        let is_too_deep = tree.former_roots.len() >= MOST_LEVELS as usize;
        if is_too_deep || self.node_count >= MOST_NODES {
            self.was_too_deep |= is_too_deep;
            return self.enter(track, Entry { function: caller, is_call: false }, functions);
        }
        let (node, root) = (tree.root, tree.nodes.len() as NodeId);
        self.node_count += 1;
        tree.nodes.push(Node::default());
        *tree.node(node) = Node { parent: root, function: caller, ..Node::default() };
        tree.children.insert((root, caller), node);
        tree.former_roots.push(node);
        tree.root = root;
        track.path.push(node);
    }

    fn restart(&mut self, track: &mut Track, _: Option<&str>) {
        self.settle(track);
    }

    #[inline]
    fn spend(&mut self, track: &mut Track, leg: &Leg) {
        if let Some(&node) = track.path.last() {
            track.open.node(node).instructions += u64::from(leg.instructions);
        }
    }

    fn elapse(&mut self, track: &mut Track, elapsed: Elapsed) {
        if let Some(&node) = track.path.last() {
            let node = track.open.node(node);
            node.time = node.time.saturating_add(elapsed.time);
        }
    }
}

/// The call trees, and what else building them yields.
pub(crate) struct Grown {
    pub(crate) profile: Profile,
    /// For each tree: the samples by node and probe.
    pub(crate) samples: Vec<Vec<((usize, usize), u64)>>,
    /// The limits that were reached.
    pub(crate) notes: Vec<String>,
}

impl Stacks<Trees> {
    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> Grown {
        let (trees, mut tracks) = self.finish();
        tracks.retain(|(_, track)| track.settled.nodes.len() > 1);
        tracks.sort_by_key(|&(thread, _)| &findings.threads[thread]);

        let mut profile = Profile { time_unit: findings.time_unit, ..Profile::default() };
        let mut numbers = FxHashMap::default();
        let mut samples = Vec::new();
        for (thread, Track { settled, .. }) in tracks {
            // The root is left out.
            let nodes = settled.nodes[1..].iter().map(|node| profile::Node {
                parent: (node.parent as usize).checked_sub(1),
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
            let renumber = |((node, probe), count)| ((node as usize - 1, probe), count);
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
        Grown { profile, samples, notes: too_deep.into_iter().chain(too_many).collect() }
    }
}
