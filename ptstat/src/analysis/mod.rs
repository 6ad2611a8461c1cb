//! Working out figures from a recording. Nothing here knows of flags, or prints.
//!
//! The [`driver`] shows each item of a reader to an [`Analysis`], which finds what it needs to know
//! about a block in [`code`].

pub(crate) mod advice;
pub(crate) mod clock;
pub(crate) mod code;
pub(crate) mod counter;
pub(crate) mod driver;
pub(crate) mod executions;
pub(crate) mod form;
pub(crate) mod functions;
pub(crate) mod hot_spots;
pub(crate) mod inclusive;
pub(crate) mod lists;
pub(crate) mod profile;
pub(crate) mod sampler;
pub(crate) mod stacks;
pub(crate) mod tally;

use crate::analysis::{
    code::{Code, Op},
    profile::{Thread, TimeUnit},
};
use libipt::{
    event::Event,
    flow::{Block, Decoder, Transition},
};

/// What surrounds the code or event that an [`Analysis`] is shown.
pub(crate) struct Scene<'a> {
    pub(crate) decoder: &'a Decoder,
    pub(crate) code: &'a mut Code,
    /// The index of the running thread in `threads`.
    pub(crate) thread: usize,
    pub(crate) threads: &'a [Thread],
}

/// The clocks of the running thread have moved.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Elapsed {
    pub(crate) now: Option<(u64, TimeUnit)>,
    /// How much of the time passed while the thread was traced.
    pub(crate) time: u64,
    pub(crate) cycles: u64,
    /// The instruction that `time` and `cycles` are charged to: the last one shown. Without one,
    /// both are zero.
    pub(crate) last: Option<Op>,
}

/// Is shown all that ran, in order. Which blocks come singly and which in runs is arbitrary.
pub(crate) trait Analysis {
    fn block(&mut self, block: &Block, scene: &mut Scene<'_>);

    fn run(&mut self, transitions: &[Transition], scene: &mut Scene<'_>);

    /// Something happened that is neither a status update nor an overflow.
    fn event(&mut self, _event: &Event, _scene: &mut Scene<'_>) {}

    /// Only called if the [driver](driver::Driver::new) has clocks.
    fn elapse(&mut self, _elapsed: Elapsed, _scene: &mut Scene<'_>) {}

    /// Some of what the thread did next is lost.
    fn gap(&mut self, _reason: &str, _scene: &mut Scene<'_>) {}

    /// The thread or its mappings are about to change, or the decoder to forget its blocks, or
    /// the recording has ended: the last chance to look into the code shown so far.
    fn settle(&mut self, _scene: &mut Scene<'_>) {}

    /// The decoder is about to forget its blocks and transitions, or the recording has ended.
    fn forget(&mut self, _decoder: &Decoder) {}

    /// Whether there is no point in going on, as when output cannot be written.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Two analyses in one pass.
impl<A: Analysis, B: Analysis> Analysis for (A, B) {
    fn block(&mut self, block: &Block, scene: &mut Scene<'_>) {
        self.0.block(block, scene);
        self.1.block(block, scene);
    }

    fn run(&mut self, transitions: &[Transition], scene: &mut Scene<'_>) {
        self.0.run(transitions, scene);
        self.1.run(transitions, scene);
    }

    fn event(&mut self, event: &Event, scene: &mut Scene<'_>) {
        self.0.event(event, scene);
        self.1.event(event, scene);
    }

    fn elapse(&mut self, elapsed: Elapsed, scene: &mut Scene<'_>) {
        self.0.elapse(elapsed, scene);
        self.1.elapse(elapsed, scene);
    }

    fn gap(&mut self, reason: &str, scene: &mut Scene<'_>) {
        self.0.gap(reason, scene);
        self.1.gap(reason, scene);
    }

    fn settle(&mut self, scene: &mut Scene<'_>) {
        self.0.settle(scene);
        self.1.settle(scene);
    }

    fn forget(&mut self, decoder: &Decoder) {
        self.0.forget(decoder);
        self.1.forget(decoder);
    }

    fn has_failed(&self) -> bool {
        self.0.has_failed() || self.1.has_failed()
    }
}
