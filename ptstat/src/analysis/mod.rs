//! Working out figures from a recording. Nothing here knows of flags, or prints.
//!
//! The [`driver`] shows each item of a reader to an [`Analysis`], which finds what it needs to know
//! about a block in [`code`].

#[cfg(feature = "cli")]
pub(crate) mod advice;
#[cfg(feature = "cli")]
pub(crate) mod backtrace;
#[cfg(feature = "cli")]
pub(crate) mod breakdown;
#[cfg(feature = "cli")]
pub(crate) mod callers;
pub(crate) mod calls;
pub(crate) mod clock;
pub(crate) mod code;
#[cfg(feature = "cli")]
pub(crate) mod comparison;
pub(crate) mod counter;
pub(crate) mod driver;
pub(crate) mod executions;
pub(crate) mod file_names;
#[cfg(feature = "cli")]
pub(crate) mod focus;
pub(crate) mod form;
pub(crate) mod functions;
pub(crate) mod homes;
#[cfg(feature = "cli")]
pub(crate) mod hot_spots;
#[cfg(feature = "cli")]
pub(crate) mod hottest;
pub(crate) mod inclusive;
#[cfg(feature = "cli")]
pub(crate) mod latency;
#[cfg(feature = "cli")]
pub(crate) mod lines;
pub(crate) mod lists;
#[cfg(feature = "cli")]
pub(crate) mod located;
pub(crate) mod needs;
pub(crate) mod pass;
#[cfg(feature = "cli")]
pub(crate) mod places;
pub(crate) mod profile;
#[cfg(feature = "cli")]
pub(crate) mod query;
#[cfg(feature = "cli")]
pub(crate) mod requests;
pub(crate) mod sampler;
pub(crate) mod samples;
pub(crate) mod sampling;
#[cfg(feature = "cli")]
pub(crate) mod short_names;
pub(crate) mod stacks;
pub(crate) mod summary;
pub(crate) mod tally;
#[cfg(feature = "cli")]
pub(crate) mod thinning;
mod threads;
pub(crate) mod timeline;
#[cfg(feature = "cli")]
pub(crate) mod total;

use crate::analysis::{
    code::{Code, Op},
    profile::{Thread, TimeUnit},
};
use libipt::{
    event::Event,
    flow::{Block, Decoder, Transition},
};
use libipt_recording::Reader;

/// What surrounds the code or event that an [`Analysis`] is shown.
pub(crate) struct Env<'a> {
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

/// Time and cycles that passed inside a run. They are charged to the last instruction of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Charge {
    /// The index of a transition in the run, and of the block in that.
    pub(crate) transition: usize,
    pub(crate) block: usize,
    pub(crate) now: Option<(u64, TimeUnit)>,
    pub(crate) time: u64,
    pub(crate) cycles: u64,
}

/// Is shown all that ran, in order. Which blocks come singly and which in runs is arbitrary.
pub(crate) trait Analysis {
    fn block(&mut self, block: &Block, env: &mut Env<'_>);

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>);

    /// A run in which the clocks moved. The `charges` are in order, at most one for a block.
    ///
    /// This takes apart each transition that is charged. With CYC packets that is most of them, so
    /// an analysis that can do better should.
    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        let mut shown = 0;
        for charges in charges.chunk_by(|a, b| a.transition == b.transition) {
            let charged = charges[0].transition;
            self.run(&transitions[shown..charged], env);
            for (index, block) in env.decoder.blocks(transitions[charged]).enumerate() {
                self.timed_block(&block, charges.iter().find(|charge| charge.block == index), env);
            }
            shown = charged + 1;
        }
        self.run(&transitions[shown..], env);
    }

    /// A block of such a run, and its charge if it has one.
    fn timed_block(&mut self, block: &Block, charge: Option<&Charge>, env: &mut Env<'_>) {
        self.block(block, env);
        if let Some(&Charge { now, time, cycles, .. }) = charge {
            let last = env.code.ops(block, env.decoder).0.last().copied();
            self.elapse(Elapsed { now, time, cycles, last }, env);
        }
    }

    /// The part of it that follows call stacks, if it has one.
    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        None
    }

    /// If not, it may be shown a thread's code before earlier code of other threads.
    fn needs_thread_order(&self) -> bool {
        true
    }

    /// If not, the charges of a run add up right, but may be for other blocks of it.
    fn needs_placed_charges(&self) -> bool {
        true
    }

    /// If not, it may be spared some events.
    fn wants_events(&self) -> bool {
        true
    }

    /// Something happened that is neither a status update nor an overflow.
    fn event(&mut self, _event: &Event, _env: &mut Env<'_>) {}

    /// Only called if the [driver](driver::Driver::new) has clocks.
    fn elapse(&mut self, _elapsed: Elapsed, _env: &mut Env<'_>) {}

    /// Some of what the thread did next is lost.
    fn gap(&mut self, _reason: &str, _env: &mut Env<'_>) {}

    /// The decoder is about to forget its blocks and transitions, or the recording has ended: the
    /// last chance to look into those that were only counted.
    fn settle(&mut self, _env: &mut Env<'_>) {}

    /// Whether there is no point in going on, as when output cannot be written.
    fn has_failed(&self) -> bool {
        false
    }
}

/// Call stacks depend on more than the selected code.
pub(crate) trait CallStacks {
    /// To be called before anything is shown.
    fn prepare(&mut self, reader: &Reader);

    /// The process of `thread` has replaced its program.
    fn note_exec(&mut self, thread: usize);

    /// Lends `show` an analysis that keeps the stack of `thread` up to date, and counts nothing.
    fn lead_in(&mut self, thread: usize, show: &mut dyn FnMut(&mut dyn Analysis));

    /// A stretch that `--function` selects begins `at` this place, and ends the thread's lead-in.
    #[cfg(feature = "cli")]
    fn open_stretch(&mut self, at: functions::Place, opening: stacks::Opening, env: &mut Env<'_>);

    /// It is over. Unless the function `has_returned`, it is cut off.
    #[cfg(feature = "cli")]
    fn close_stretch(&mut self, thread: usize, has_returned: bool);
}

/// Two analyses in one pass. Only the second may follow call stacks.
impl<A: Analysis, B: Analysis> Analysis for (A, B) {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.0.block(block, env);
        self.1.block(block, env);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.0.run(transitions, env);
        self.1.run(transitions, env);
    }

    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        self.0.timed_run(transitions, charges, env);
        self.1.timed_run(transitions, charges, env);
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.1.call_stacks()
    }

    fn wants_events(&self) -> bool {
        self.0.wants_events() || self.1.wants_events()
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        self.0.event(event, env);
        self.1.event(event, env);
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        self.0.elapse(elapsed, env);
        self.1.elapse(elapsed, env);
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.0.gap(reason, env);
        self.1.gap(reason, env);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.0.settle(env);
        self.1.settle(env);
    }

    fn has_failed(&self) -> bool {
        self.0.has_failed() || self.1.has_failed()
    }
}
