//! How often each block ran, counted at the speed of the decoder's transitions.

use crate::analysis::counter::{Counter, Counts};
use libipt::flow::{Block, Decoder, Transition};

/// How often a block ran, by the outcome of its last instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExecutionCount([u64; 3]);

/// A number below 3 for the outcome of a block.
#[inline]
pub(crate) fn outcome_index(block: &Block) -> usize {
    block.taken().map_or(0, |taken| 1 + usize::from(taken))
}

impl ExecutionCount {
    pub(crate) fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// How often the trace says that the block's conditional branch went this way.
    pub(crate) fn outcomes(&self, taken: bool) -> u64 {
        self.0[1 + usize::from(taken)]
    }

    pub(crate) fn count_outcomes(&self, counts: &mut Counts) {
        for taken in [false, true] {
            counts.add(Counter::of_outcome(taken), self.outcomes(taken));
        }
    }
}

/// The executions since the last [`drain`](Self::drain), which costs only as much as there are
/// different ones.
#[derive(Debug, Default)]
pub(crate) struct Executions {
    /// Narrow, so that more of them stay in the processor's cache.
    by_transition: Vec<u32>,
    touched_transitions: Vec<Transition>,
    /// The sum of `by_transition`, which shows when one of them could overflow.
    transition_total: usize,
    by_block: Vec<ExecutionCount>,
    touched_blocks: Vec<Block>,
}

impl Executions {
    #[inline]
    pub(crate) fn add_block(&mut self, block: &Block, times: u64) {
        if block.index() >= self.by_block.len() {
            self.by_block.resize(block.index() + 1024, ExecutionCount::default());
        }
        let runs = &mut self.by_block[block.index()];
        if runs.total() == 0 {
            self.touched_blocks.push(*block);
        }
        runs.0[outcome_index(block)] += times;
    }

    pub(crate) fn add_run(&mut self, transitions: &[Transition], decoder: &Decoder) {
        if transitions.len() > u32::MAX as usize - self.transition_total {
            self.expand_transitions(decoder);
        }
        self.transition_total += transitions.len();
        if self.by_transition.len() < decoder.transition_count() {
            self.by_transition.resize(decoder.transition_count(), 0);
        }
        let counts = self.by_transition.as_mut_slice();
        for &transition in transitions {
            let count = &mut counts[transition.index()];
            if *count == 0 {
                self.touched_transitions.push(transition);
            }
            *count += 1;
        }
    }

    fn expand_transitions(&mut self, decoder: &Decoder) {
        let mut touched = std::mem::take(&mut self.touched_transitions);
        for transition in touched.drain(..) {
            let times = std::mem::take(&mut self.by_transition[transition.index()]);
            decoder.blocks(transition).for_each(|block| self.add_block(&block, times.into()));
        }
        self.touched_transitions = touched;
        self.transition_total = 0;
    }

    /// Hands over each block that ran, in no particular order. This must be done before the
    /// decoder forgets them.
    pub(crate) fn drain(
        &mut self,
        decoder: &Decoder,
        mut take: impl FnMut(&Block, ExecutionCount),
    ) {
        self.expand_transitions(decoder);
        for block in self.touched_blocks.drain(..) {
            take(&block, std::mem::take(&mut self.by_block[block.index()]));
        }
    }
}
