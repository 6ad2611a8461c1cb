//! Call trees in which inlined functions have frames too.
//!
//! [`Stacks`] follows the real frames, and tells only how many instructions ran in each. So before
//! it is shown some code, the inlined functions of that code are queued in the order of its
//! instructions. The watcher takes from the queue as instructions are spent.

use super::inlines::{Chain, Inlines};
use crate::analysis::{
    Analysis, CallStacks, Elapsed, Env,
    driver::Findings,
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
    stacks::{BuiltTrees, Callee, Finished, Spent, Stacks, Trees, Watcher},
};
use libipt::{
    event::Event,
    flow::{Block, Memo, Transition},
};

use std::{collections::VecDeque, ops::Range};

/// With more segments than this, they are worked out afresh.
const MOST_SEGMENTS: usize = 1 << 21;

/// Instructions that ran one after another in the same inlined functions.
#[derive(Clone, Copy)]
struct Segment {
    chain: Chain,
    instructions: u32,
}

/// The analysis. A run with charges is taken apart, so that each comes right after its block, while
/// the inlined functions of the block's end are open.
pub(crate) struct InlineTrees {
    stacks: Stacks<InlineFrames>,
    segments: Segments,
}

/// The segments of each block and transition.
#[derive(Default)]
struct Segments {
    all: Vec<Segment>,
    of_blocks: Memo<Block, Range<u32>>,
    of_transitions: Memo<Transition, Range<u32>>,
}

impl Segments {
    fn make_room(&mut self) {
        if self.all.len() > MOST_SEGMENTS {
            self.all.clear();
            self.of_blocks.clear();
            self.of_transitions.clear();
        }
    }

    /// Adds `segment` to the list that starts at `first` and is the last.
    fn append(&mut self, first: usize, segment: Segment) {
        match self.all[first..].last_mut().filter(|last| last.chain == segment.chain) {
            Some(last) => last.instructions += segment.instructions,
            None => self.all.push(segment),
        }
    }

    fn of_block(&mut self, block: &Block, inlines: &mut Inlines, env: &mut Env<'_>) -> Range<u32> {
        if let Some(known) = self.of_blocks.entry(env.decoder, block) {
            return known.clone();
        }
        let first = self.all.len();
        let space = env.code.space().clone();
        // A block never leaves its mapping, so one search serves all its instructions.
        let start = space.locate(block.ip());
        for instruction in env.decoder.instructions(block) {
            let chain = start.map_or(Chain::default(), |mut location| {
                location.offset =
                    location.offset.wrapping_add(instruction.ip().wrapping_sub(block.ip()));
                inlines.chain_of(location, &mut env.code.functions)
            });
            self.append(first, Segment { chain, instructions: 1 });
        }
        let range = first as u32..self.all.len() as u32;
        self.of_blocks.entry(env.decoder, block).insert(range).clone()
    }

    #[inline]
    fn of_transition(
        &mut self,
        transition: Transition,
        inlines: &mut Inlines,
        env: &mut Env<'_>,
    ) -> Range<u32> {
        let decoder = env.decoder;
        if let Some(known) = self.of_transitions.entry(decoder, &transition) {
            return known.clone();
        }
        let blocks = decoder.blocks(transition).map(|block| self.of_block(&block, inlines, env));
        let blocks = Vec::from_iter(blocks);
        let first = self.all.len();
        for index in blocks.into_iter().flatten() {
            self.append(first, self.all[index as usize]);
        }
        let range = first as u32..self.all.len() as u32;
        self.of_transitions.entry(decoder, &transition).insert(range).clone()
    }

    #[inline]
    fn get(&self, range: Range<u32>) -> &[Segment] {
        &self.all[range.start as usize..range.end as usize]
    }
}

/// The watcher that adds inlined frames to the real ones.
struct InlineFrames {
    trees: Trees,
    inlines: Inlines,
    /// The code that is being shown and has not been spent.
    queue: VecDeque<Segment>,
    /// The functions that are about to be entered, innermost first.
    entering: Vec<FunctionId>,
}

struct ThreadFrames {
    slot: <Trees as Watcher>::PerThread,
    /// For each real frame, the inlined functions that are open in it.
    chains: Vec<Chain>,
}

impl InlineFrames {
    /// Leaves and enters inlined functions until those of the innermost real frame are `target`.
    #[inline]
    fn move_to(&mut self, state: &mut ThreadFrames, mut target: Chain) {
        let Some(open) = state.chains.last_mut().filter(|open| **open != target) else { return };
        let mut open = std::mem::replace(open, target);
        while open != target {
            match (self.inlines.chains.innermost(open), self.inlines.chains.innermost(target)) {
                (left, Some(entered)) if left.is_none_or(|left| left.depth < entered.depth) => {
                    self.entering.push(entered.function);
                    target = entered.outer;
                }
                (left, _) => {
                    self.trees.leave(&mut state.slot);
                    open = left.map_or(Chain::default(), |left| left.outer);
                }
            }
        }
        while let Some(function) = self.entering.pop() {
            self.trees.enter_inlined(state.slot, function);
        }
    }
}

impl Watcher for InlineFrames {
    type PerThread = ThreadFrames;

    fn allow_second_thread(&mut self) {
        self.trees.allow_second_thread();
    }

    fn new_thread(&mut self, thread: &Thread) -> ThreadFrames {
        ThreadFrames { slot: self.trees.new_thread(thread), chains: Vec::new() }
    }

    fn enter(&mut self, state: &mut ThreadFrames, callee: Callee, functions: &mut Functions) {
        self.trees.enter(&mut state.slot, callee, functions);
        state.chains.push(Chain::default());
    }

    fn leave(&mut self, state: &mut ThreadFrames) {
        self.move_to(state, Chain::default());
        self.trees.leave(&mut state.slot);
        state.chains.pop();
    }

    fn discover(
        &mut self,
        state: &mut ThreadFrames,
        callers: &[FunctionId],
        functions: &mut Functions,
    ) {
        self.trees.discover(&mut state.slot, callers, functions);
        state.chains.resize(callers.len(), Chain::default());
    }

    fn restart(&mut self, state: &mut ThreadFrames, reason: Option<&str>) {
        self.trees.restart(&mut state.slot, reason);
    }

    #[inline]
    fn spend(&mut self, state: &mut ThreadFrames, spent: Spent) {
        let mut left = spent.instructions;
        while left != 0 {
            let (chain, instructions) = match self.queue.front_mut() {
                Some(segment) if u64::from(segment.instructions) > left => {
                    segment.instructions -= left as u32;
                    (segment.chain, left)
                }
                _ => match self.queue.pop_front() {
                    Some(segment) => (segment.chain, segment.instructions.into()),
                    None => (Chain::default(), left),
                },
            };
            self.move_to(state, chain);
            self.trees.spend(&mut state.slot, Spent { instructions, ..Spent::default() });
            left -= instructions;
        }
    }

    fn elapse(&mut self, state: &mut ThreadFrames, now: Option<(u64, TimeUnit)>, time: u64) {
        self.trees.elapse(&mut state.slot, now, time);
    }
}

impl InlineTrees {
    pub(crate) fn new() -> Self {
        let frames = InlineFrames {
            trees: Trees::new(false),
            inlines: Inlines::default(),
            queue: VecDeque::new(),
            entering: Vec::new(),
        };
        Self { stacks: Stacks::new(frames), segments: Segments::default() }
    }

    /// One tree for all threads, and what tells the inlined functions in it from the others.
    pub(crate) fn finish(
        self,
        functions: &Functions,
        findings: &Findings,
    ) -> (BuiltTrees, Inlines) {
        let Finished { watcher, states, unsure } = self.stacks.finish();
        let states = states.into_iter().map(|(thread, state)| (thread, state.slot)).collect();
        let finished = Finished { watcher: watcher.trees, states, unsure };
        (finished.into_trees(functions, findings), watcher.inlines)
    }
}

impl Analysis for InlineTrees {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.segments.make_room();
        let frames = self.stacks.watcher_mut();
        let range = self.segments.of_block(block, &mut frames.inlines, env);
        frames.queue.extend(self.segments.get(range));
        self.stacks.block(block, env);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.segments.make_room();
        let frames = self.stacks.watcher_mut();
        for &transition in transitions {
            let range = self.segments.of_transition(transition, &mut frames.inlines, env);
            frames.queue.extend(self.segments.get(range));
        }
        self.stacks.run(transitions, env);
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.stacks.call_stacks()
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        self.stacks.event(event, env);
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        self.stacks.elapse(elapsed, env);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.stacks.gap(reason, env);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.stacks.settle(env);
    }
}
