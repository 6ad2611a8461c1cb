//! The inverted call tree: some functions, their callers, the callers of those, and so on.
//!
//! It can be far larger than the call tree, so its rows are worked out as they are asked for.

use crate::analysis::{
    inclusive::{Cost, Figures},
    profile::{Node, Profile},
};
use rustc_hash::FxHashMap;
use std::cmp::Reverse;

/// One of the wanted functions, or a caller of the row above it that has one less `depth`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    /// An index into [`Profile::functions`].
    pub(crate) function: usize,
    pub(crate) depth: usize,
    /// Those of the wanted function, when it was called this way.
    pub(crate) figures: Figures,
}

/// A stack of a wanted function, which has been followed outwards up to `node`.
#[derive(Clone, Copy)]
struct Path<'a> {
    nodes: &'a [Node],
    node: &'a Node,
    figures: Figures,
}

impl Path<'_> {
    fn outwards(self) -> Option<Self> {
        Some(Self { node: &self.nodes[self.node.parent?], ..self })
    }
}

/// The rows for the functions with an index that `is_wanted`, each before its callers, and those with
/// the most instructions first.
///
/// In a recursion, an instruction counts for the innermost call alone. So the figures of a row's
/// callers add up to its own, but for what ran without a known caller.
pub(crate) fn inverted(
    profile: &Profile,
    is_wanted: impl Fn(usize) -> bool,
) -> impl Iterator<Item = Caller> {
    let mut paths = Vec::new();
    for nodes in profile.trees.iter().map(|tree| &tree.nodes[..]) {
        let mut costs = Vec::from_iter(nodes.iter().map(Cost::own));
        for (index, node) in nodes.iter().enumerate().rev() {
            let inclusive = costs[index];
            if is_wanted(node.function) {
                let figures = Figures { own: Cost::own(node), inclusive, calls: node.calls };
                paths.push(Path { nodes, node, figures });
            } else if let Some(parent) = node.parent {
                costs[parent].add(inclusive);
            }
        }
    }
    let mut pending = by_function(profile, paths.into_iter(), 0);
    std::iter::from_fn(move || {
        let (row, paths) = pending.pop()?;

        pending.extend(by_function(
            profile,
            paths.into_iter().filter_map(Path::outwards),
            row.depth + 1,
        ));
        Some(row)
    })
}

/// A row for each function that `paths` have come to, with those paths. The first row comes last.
fn by_function<'a>(
    profile: &Profile,
    paths: impl Iterator<Item = Path<'a>>,
    depth: usize,
) -> Vec<(Caller, Vec<Path<'a>>)> {
    let mut rows = FxHashMap::default();
    for path in paths {
        let function = path.node.function;
        let new = || (Caller { function, depth, figures: Figures::default() }, Vec::new());
        let (Caller { figures, .. }, paths) = rows.entry(function).or_insert_with(new);
        figures.own.add(path.figures.own);
        figures.inclusive.add(path.figures.inclusive);
        figures.calls += path.figures.calls;
        paths.push(path);
    }
    let mut rows = Vec::from_iter(rows.into_values());
    rows.sort_by_key(|(Caller { function, figures, .. }, _)| {
        (figures.inclusive.instructions, Reverse((&profile.functions[*function], *function)))
    });
    rows
}
