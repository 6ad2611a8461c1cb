//! Adding samples up by call stack.

use crate::analysis::{
    Env,
    code::Op,
    driver::Findings,
    functions::Functions,
    profile::Function,
    sampler::Sampler,
    sampling::{Sample, Sink},
    stacks::{BuiltTrees, Stacks, Trees},
};
use std::{cmp::Reverse, collections::BTreeMap};

/// Puts each sample into the call tree of its thread.
pub(crate) struct StackSink(Stacks<Trees>);

impl StackSink {
    pub(crate) fn new() -> Self {
        // Stacks with equal counts are listed in the order of their threads.
        Self(Stacks::new(Trees::new(true)))
    }

    pub(crate) fn into_trees(self, functions: &Functions, findings: &Findings) -> BuiltTrees {
        self.0.into_trees(functions, findings)
    }
}

impl Sink for StackSink {
    fn add(&mut self, sample: Sample, _: &Op, _: &Sampler, env: &mut Env<'_>) {
        let (trees, slot) = self.0.current(env);
        trees.sample(*slot, sample.probe, sample.count);
    }

    fn stacks(&mut self) -> Option<&mut Stacks<Trees>> {
        Some(&mut self.0)
    }
}

/// The samples of one probe. The same stack on several threads is one.
#[derive(Clone, Debug)]
pub(crate) struct SampledStacks {
    stacks: Vec<SampledStack>,
    /// The indices of those that have samples, the most first.
    ranking: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
struct SampledStack {
    caller: Option<usize>,
    /// An index into the functions of the profile.
    function: usize,
    count: u64,
}

impl SampledStacks {
    pub(crate) fn new(built: &BuiltTrees, probe: usize) -> Self {
        let mut stacks = Vec::new();
        let mut numbers = BTreeMap::new();
        for (tree, samples) in built.profile.trees.iter().zip(&built.samples) {
            let mut stack_of = Vec::with_capacity(tree.nodes.len());
            for node in &tree.nodes {
                let caller = node.parent.map(|parent| stack_of[parent]);
                stack_of.push(*numbers.entry((caller, node.function)).or_insert_with(|| {
                    stacks.push(SampledStack { caller, function: node.function, count: 0 });
                    stacks.len() - 1
                }));
            }
            for &((node, _), count) in samples.iter().filter(|((_, of), _)| *of == probe) {
                let sum = &mut stacks[stack_of[node]].count;
                *sum = sum.saturating_add(count);
            }
        }
        let mut ranking: Vec<_> = (0..stacks.len()).filter(|&it| stacks[it].count != 0).collect();
        ranking.sort_by_key(|&it| Reverse(stacks[it].count));
        Self { stacks, ranking }
    }

    pub(crate) fn ranking(&self) -> &[usize] {
        &self.ranking
    }

    pub(crate) fn count(&self, stack: usize) -> u64 {
        self.stacks[stack].count
    }

    /// The indices of the functions of `stack`, the innermost first.
    pub(crate) fn frames(&self, stack: usize) -> impl Iterator<Item = usize> {
        let stacks = std::iter::successors(Some(stack), |&it| self.stacks[it].caller);
        stacks.map(|it| self.stacks[it].function)
    }
}

/// Where a [`Probe`](crate::Probe) fired, from [`Analyzer::samples`](crate::Analyzer::samples).
#[derive(Clone, Debug)]
pub struct Samples {
    functions: Vec<Function>,
    stacks: SampledStacks,
    total: u64,
    counted: u64,
}

impl Samples {
    /// Those of the first probe.
    pub(crate) fn new(built: BuiltTrees, sampler: &Sampler) -> Self {
        Self {
            stacks: SampledStacks::new(&built, 0),
            functions: built.profile.functions,
            total: sampler.fired(0),
            counted: sampler.value(0),
        }
    }

    /// How often the probe fired.
    pub fn total(&self) -> u64 {
        self.total
    }

    /// All the events or nanoseconds that it counted.
    pub fn counted(&self) -> u64 {
        self.counted
    }

    /// Each stack, with its innermost function first, and its samples on all threads. The stack with
    /// the most comes first.
    pub fn stacks(&self) -> impl Iterator<Item = (Vec<&Function>, u64)> {
        self.stacks.ranking().iter().map(|&stack| {
            let frames = self.stacks.frames(stack).map(|function| &self.functions[function]);
            (frames.collect(), self.stacks.count(stack))
        })
    }
}
