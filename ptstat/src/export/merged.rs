//! The call trees of all threads as one, in which functions are known by their labels alone.

use super::{Measure, labels, plain_text};
use crate::analysis::profile::{Profile, Thread, TimeUnit};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) struct MergedTree {
    names: Vec<String>,
    /// A frame comes before its callees, and those in the order of their names. None is empty.
    pub(super) frames: Vec<MergedFrame>,
    /// What the weights are counted in, unless that is instructions.
    pub(super) time_unit: Option<TimeUnit>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct MergedFrame {
    name: usize,
    pub(super) depth: usize,
    /// The weight without callees, and with them.
    pub(super) own: u64,
    pub(super) total: u64,
}

impl MergedTree {
    /// With `by_thread`, each thread is an outermost frame.
    pub(crate) fn new(profile: &Profile, measure: Measure, by_thread: bool) -> Self {
        let functions: Vec<_> =
            labels::of_profile(profile).iter().map(|it| plain_text(it)).collect();
        let threads: Vec<_> = profile.trees.iter().map(|tree| label(&tree.thread)).collect();
        let names = Vec::from_iter(BTreeSet::from_iter(functions.iter().chain(&threads).cloned()));
        let number = |name: &String| names.partition_point(|other| other < name);
        let functions: Vec<_> = functions.iter().map(number).collect();

        let mut builder =
            Builder { frames: vec![(ROOT, MergedFrame::default())], callees: BTreeMap::new() };
        for (tree, thread) in profile.trees.iter().zip(&threads) {
            let root = if by_thread { builder.callee(ROOT, number(thread)) } else { ROOT };
            let mut merged = Vec::with_capacity(tree.nodes.len());
            for node in &tree.nodes {
                let caller = node.parent.map_or(root, |parent| merged[parent]);
                let id = builder.callee(caller, functions[node.function]);
                let weight = if measure == Measure::Time { node.time } else { node.instructions };
                let frame = &mut builder.frames[id].1;
                frame.own = frame.own.saturating_add(weight);
                merged.push(id);
            }
        }
        let time_unit = profile.time_unit.filter(|_| measure == Measure::Time);
        Self { frames: builder.into_frames(), names, time_unit }
    }

    pub(super) fn name(&self, frame: &MergedFrame) -> &str {
        &self.names[frame.name]
    }

    /// Shows `visit` each stack that has a weight of its own, outermost function first.
    pub(crate) fn for_each_stack<E>(
        &self,
        mut visit: impl FnMut(&[&str], u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut stack = Vec::new();
        for frame in &self.frames {
            stack.truncate(frame.depth);
            stack.push(self.name(frame));
            if frame.own != 0 {
                visit(&stack, frame.own)?;
            }
        }
        Ok(())
    }
}

fn label(thread: &Thread) -> String {
    let ids = thread.pid.zip(thread.tid).map(|(pid, tid)| format!("-{pid}/{tid}"));
    plain_text(&thread.name) + &ids.unwrap_or_default()
}

const ROOT: usize = 0;

struct Builder {
    /// Each with its caller, which comes earlier.
    frames: Vec<(usize, MergedFrame)>,
    /// By caller and name.
    callees: BTreeMap<(usize, usize), usize>,
}

impl Builder {
    fn callee(&mut self, caller: usize, name: usize) -> usize {
        *self.callees.entry((caller, name)).or_insert_with(|| {
            let depth = if caller == ROOT { 0 } else { self.frames[caller].1.depth + 1 };
            self.frames.push((caller, MergedFrame { name, depth, ..MergedFrame::default() }));
            self.frames.len() - 1
        })
    }

    fn into_frames(mut self) -> Vec<MergedFrame> {
        for id in (1..self.frames.len()).rev() {
            let (caller, frame) = &mut self.frames[id];
            frame.total = frame.total.saturating_add(frame.own);
            let total = frame.total;
            let caller = *caller;
            let sum = &mut self.frames[caller].1.total;
            *sum = sum.saturating_add(total);
        }
        let callees =
            |id| self.callees.range((id, 0)..(id + 1, 0)).rev().map(|(_, &callee)| callee);
        let mut pending = Vec::from_iter(callees(ROOT));
        let mut ordered = Vec::new();
        while let Some(id) = pending.pop() {
            let (_, frame) = self.frames[id];
            if frame.total != 0 {
                ordered.push(frame);
                pending.extend(callees(id));
            }
        }
        ordered
    }
}
