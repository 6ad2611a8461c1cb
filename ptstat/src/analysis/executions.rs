//! How often each block ran, counted at the speed of the decoder's transitions.

use crate::analysis::counter::{Counter, Counts};
use libipt::flow::{Block, Decoder, Transition};

/// How often a block ran, by the outcome of its last instruction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ExecutionCount([u64; 3]);

impl ExecutionCount {
    #[inline]
    pub(crate) fn add(&mut self, block: &Block, times: u64) {
        self.0[block.taken().map_or(0, |taken| 1 + usize::from(taken))] += times;
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    /// How often the trace says that the block's conditional branch went this way.
    fn outcomes(&self, taken: bool) -> u64 {
        self.0[1 + usize::from(taken)]
    }

    /// Taken and not taken, for an instruction of the block with this `class`. Only its last can be a
    /// conditional branch.
    #[cfg(feature = "cli")]
    #[inline]
    pub(crate) fn outcomes_of(&self, class: libipt::code::Class) -> [u64; 2] {
        let is_conditional = class == libipt::code::Class::Conditional;
        if is_conditional { [self.outcomes(true), self.outcomes(false)] } else { [0, 0] }
    }

    pub(crate) fn count_outcomes(&self, counts: &mut Counts) {
        for taken in [false, true] {
            counts.add(Counter::of_outcome(taken), self.outcomes(taken));
        }
    }
}

/// How often each transition ran since the last [`drain`](Self::drain), which costs only as much
/// as there are different ones.
#[derive(Debug, Default)]
pub(crate) struct TransitionCounts {
    /// Narrow, so that more of them stay in the processor's cache.
    counts: Vec<u32>,
    touched: Vec<Transition>,
    /// The sum of `counts`, which shows when one of them could overflow.
    total: usize,
}

impl TransitionCounts {
    /// If not, the counts must be drained before `transitions` are added.
    pub(crate) fn has_room_for(&self, transitions: &[Transition]) -> bool {
        transitions.len() <= u32::MAX as usize - self.total
    }

    /// Returns those of `transitions` that are new since the last drain, in order.
    pub(crate) fn add(&mut self, transitions: &[Transition], decoder: &Decoder) -> &[Transition] {
        self.total += transitions.len();
        if self.counts.len() < decoder.transition_count() {
            self.counts.resize(decoder.transition_count(), 0);
        }
        let known = self.touched.len();
        let counts = self.counts.as_mut_slice();
        for &transition in transitions {
            let count = &mut counts[transition.index()];
            if *count == 0 {
                self.touched.push(transition);
            }
            *count += 1;
        }
        &self.touched[known..]
    }

    /// Hands over each block of each transition, and how often the transition ran.
    pub(crate) fn drain(&mut self, decoder: &Decoder, mut take: impl FnMut(&Block, u64)) {
        for transition in self.touched.drain(..) {
            let times = std::mem::take(&mut self.counts[transition.index()]);
            decoder.blocks(transition).for_each(|block| take(&block, times.into()));
        }
        self.total = 0;
    }
}

/// The executions since the last [`drain`](Self::drain), wherever the code lay.
#[derive(Debug, Default)]
pub(crate) struct Executions {
    transitions: TransitionCounts,
    blocks: BlockCounts,
}

#[derive(Debug, Default)]
struct BlockCounts {
    counts: Vec<ExecutionCount>,
    touched: Vec<Block>,
}

impl BlockCounts {
    #[inline]
    fn add(&mut self, block: &Block, times: u64) {
        if block.index() >= self.counts.len() {
            self.counts.resize(block.index() + 1024, ExecutionCount::default());
        }
        let count = &mut self.counts[block.index()];
        if count.total() == 0 {
            self.touched.push(*block);
        }
        count.add(block, times);
    }
}

impl Executions {
    #[inline]
    pub(crate) fn add_block(&mut self, block: &Block) {
        self.blocks.add(block, 1);
    }

    pub(crate) fn add_run(&mut self, transitions: &[Transition], decoder: &Decoder) {
        if !self.transitions.has_room_for(transitions) {
            self.expand_transitions(decoder);
        }
        self.transitions.add(transitions, decoder);
    }

    fn expand_transitions(&mut self, decoder: &Decoder) {
        self.transitions.drain(decoder, |block, times| self.blocks.add(block, times));
    }

    /// Hands over each block that ran, in no particular order and at the address that it has in
    /// any process. This must be done before the decoder forgets them.
    pub(crate) fn drain(
        &mut self,
        decoder: &Decoder,
        mut take: impl FnMut(&Block, ExecutionCount),
    ) {
        self.expand_transitions(decoder);
        for block in self.blocks.touched.drain(..) {
            take(&block, std::mem::take(&mut self.blocks.counts[block.index()]));
        }
    }
}
