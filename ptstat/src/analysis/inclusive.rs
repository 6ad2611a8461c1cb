//! Figures with callees included, from a call tree.

use crate::analysis::profile::{CallTree, Function, Node, Profile, Thread};
use std::{cmp::Reverse, fmt};

/// What some code took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// How many instructions ran.
    pub instructions: u64,
    /// The time while it was traced, in the [unit](crate::Summary::time_unit) of the recording.
    /// Zero if there is none.
    pub time: u64,
    /// That and the time for which its thread was off the CPU, or in a kernel or other code that is
    /// not traced. The times of several threads are added up.
    pub real_time: u64,
}

/// The figures of a function, or of one call stack.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Figures {
    /// Without callees.
    pub own: Cost,
    /// With callees. What a recursive function does counts once.
    pub inclusive: Cost,
    /// How often the trace saw it entered. Zero if it was running when the trace began.
    pub calls: u64,
}

/// A node of a call tree: a function, with the callers that it had.
#[derive(Clone, Copy)]
pub struct CallStack<'a> {
    profile: &'a Profile,
    tree: &'a CallTree,
    node: &'a Node,
    depth: usize,
    inclusive: Cost,
}

impl<'a> CallStack<'a> {
    /// The innermost function.
    pub fn function(&self) -> &'a Function {
        &self.profile.functions[self.node.function]
    }

    /// All its functions, the innermost first.
    pub fn frames(&self) -> impl Iterator<Item = &'a Function> + use<'a> {
        let Self { profile, tree, node, .. } = *self;
        let nodes = std::iter::successors(Some(node), |node| Some(&tree.nodes[node.parent?]));
        nodes.map(|node| &profile.functions[node.function])
    }

    /// The number of callers.
    pub fn depth(&self) -> usize {
        self.depth
    }

    /// Its thread, in a profile [by thread](crate::Analyzer::by_thread).
    pub fn thread(&self) -> Option<&'a Thread> {
        self.tree.thread()
    }

    /// What ran with exactly this stack, and with those that go on from it.
    pub fn figures(&self) -> Figures {
        Figures { own: Cost::own(self.node), inclusive: self.inclusive, calls: self.node.calls }
    }

    pub(crate) fn node(&self) -> &'a Node {
        self.node
    }
}

impl fmt::Debug for CallStack<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut stack = f.debug_struct("CallStack");
        stack.field("function", self.function()).field("depth", &self.depth);
        stack.field("figures", &self.figures()).finish_non_exhaustive()
    }
}

impl Profile {
    /// Each function with its figures over all stacks and threads, the most own instructions first.
    ///
    /// ```
    #[doc = include_str!("../open_sample.md")]
    /// let (profile, _) = analyzer.profile()?;
    /// let functions = profile.functions();
    /// assert_eq!(functions[0].0.name(), "matmul");
    ///
    /// let figures = |name| functions.iter().find(|(it, _)| it.name() == name).unwrap().1;
    /// let (fill, row) = (figures("fill"), figures("fill_row"));
    /// assert_eq!((fill.calls, row.calls), (2, 200));
    /// assert_eq!(fill.inclusive.instructions, fill.own.instructions + row.own.instructions);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn functions(&self) -> Vec<(&Function, Figures)> {
        let mut sums = vec![Figures::default(); self.functions.len()];
        let mut open = Vec::new();
        let mut frames_of = vec![0_u32; self.functions.len()];
        for stack in self.stacks() {
            open.drain(stack.depth..).for_each(|left: usize| frames_of[left] -= 1);
            let function = stack.node().function;
            let Figures { own, inclusive, calls } = stack.figures();
            let sum = &mut sums[function];
            sum.own.add(own);
            sum.calls += calls;
            if frames_of[function] == 0 {
                sum.inclusive.add(inclusive);
            }
            open.push(function);
            frames_of[function] += 1;
        }
        let mut rows: Vec<_> = self.functions.iter().zip(sums).collect();
        rows.sort_by_key(|&(function, figures)| (Reverse(figures.own.instructions), function));
        rows
    }

    /// The call trees, one after another and depth first: a stack comes before its callees, and
    /// those in the order of their first calls.
    ///
    /// ```
    #[doc = include_str!("../open_sample.md")]
    /// let (profile, _) = analyzer.profile()?;
    /// let line = |stack: ptstat::CallStack| " ".repeat(stack.depth()) + stack.function().name();
    /// assert_eq!(
    ///     Vec::from_iter(profile.stacks().map(line)),
    ///     ["_start", " main", "  fill", "   fill_row", "  matmul", "  checksum", "   sum_row"]
    /// );
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn stacks(&self) -> impl Iterator<Item = CallStack<'_>> {
        self.trees.iter().flat_map(|tree| self.stacks_of(tree))
    }

    pub(crate) fn stacks_of<'a>(
        &'a self,
        tree: &'a CallTree,
    ) -> impl Iterator<Item = CallStack<'a>> {
        let costs = inclusive_costs(tree);
        depth_first(tree).map(move |(index, depth)| CallStack {
            profile: self,
            tree,
            node: &tree.nodes[index],
            depth,
            inclusive: costs[index],
        })
    }
}

impl Cost {
    pub(crate) fn own(node: &Node) -> Self {
        let real_time = node.time.saturating_add(node.untraced);
        Self { instructions: node.instructions, time: node.time, real_time }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.instructions += other.instructions;
        self.time = self.time.saturating_add(other.time);
        self.real_time = self.real_time.saturating_add(other.real_time);
    }
}

/// The cost of each node with all the nodes under it.
fn inclusive_costs(tree: &CallTree) -> Vec<Cost> {
    let mut costs: Vec<Cost> = tree.nodes.iter().map(Cost::own).collect();
    for (index, node) in tree.nodes.iter().enumerate().rev() {
        let cost = costs[index];
        node.parent.inspect(|&parent| costs[parent].add(cost));
    }
    costs
}

/// The index and depth of each node, a parent before its children and those in the order of their
/// first calls.
fn depth_first(tree: &CallTree) -> impl Iterator<Item = (usize, usize)> + use<> {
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
