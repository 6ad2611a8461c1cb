//! Figures with callees included, from a call tree.

use crate::analysis::profile::{CallTree, Node};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) instructions: u64,
    pub(crate) time: u64,
}

impl Cost {
    pub(crate) fn own(node: &Node) -> Self {
        Self { instructions: node.instructions, time: node.time }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.time = self.time.saturating_add(other.time);
    }
}

/// The cost of each node with all the nodes under it.
pub(crate) fn inclusive_costs(tree: &CallTree) -> Vec<Cost> {
    let mut costs: Vec<Cost> = tree.nodes.iter().map(Cost::own).collect();
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let cost = costs[index];
        node.parent.inspect(|&parent| costs[parent].add(cost));
    }
    costs
}

/// The index and depth of each node, a parent before its children and those in the order of their
/// first calls.
pub(crate) fn depth_first(tree: &CallTree) -> impl Iterator<Item = (usize, usize)> + use<> {
    let mut first_child = vec![None; tree.nodes.len()];
    let mut next_sibling = first_child.clone();
    let mut first_root = None;
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let first = node.parent.map_or(&mut first_root, |parent| &mut first_child[parent]);
        next_sibling[index] = first.replace(index);
    }
    let mut pending: Vec<(usize, usize)> = first_root.map(|root| (root, 0)).into_iter().collect();
    std::iter::from_fn(move || {
        let (index, depth) = pending.pop()?;
        pending.extend(next_sibling[index].map(|sibling| (sibling, depth)));
        pending.extend(first_child[index].map(|child| (child, depth + 1)));
        Some((index, depth))
    })
}
