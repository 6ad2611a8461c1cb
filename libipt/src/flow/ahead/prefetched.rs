//! The runs that a lane has recorded in one chunk, and taking them over.

use super::translation::Catalogue;
use crate::flow::{
    Run, Stream, Transition,
    cache::{Bindings, Cache, ContextId},
    fast::Track,
    return_stack::StackChange,
    run::{RunEnd, RunOutcome, RunStart},
    stream::Elapsed,
};
use std::ops::Range;

/// A step costs about as much as the fast loop does for this much trace.
pub(super) const BYTES_PER_STEP: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Prefetched {
    runs: Vec<PrefetchedRun>,
    stack_changes: Vec<StackChange>,
    timing_offsets: Vec<u16>,
    transitions: Vec<Transition>,
    /// `None` until the lane is done.
    origin: Option<Origin>,
    /// The steps that the lane took, all of which the stream takes again.
    steps: usize,
    /// The bytes of trace in all runs.
    recorded_bytes: usize,
    /// How many runs the stream has passed.
    passed: usize,
    /// The bytes of trace in the runs that it took.
    taken_bytes: usize,
}

/// Whose indices the transitions have.
#[derive(Debug)]
pub(super) enum Origin {
    /// Those of the caller's cache, while that has this id.
    OwnLane {
        cache: u64,
    },
    Worker(Catalogue),
}

#[derive(Debug)]
struct PrefetchedRun {
    start: RunStart,
    end: RunEnd,
    stack_changes: Range<usize>,
    timing_offsets: Range<usize>,
    transitions: Range<usize>,
    /// The lane's context, and where that had the buffers of those transitions.
    context: ContextId,
    bindings: Bindings,
}

fn append<T: Copy>(all: &mut Vec<T>, new: &[T]) -> Range<usize> {
    all.extend_from_slice(new);
    all.len() - new.len()..all.len()
}

/// For the lane.
impl Prefetched {
    pub(super) fn count_step(&mut self) {
        self.steps += 1;
    }

    /// False once the chunk has shown itself to be mostly events.
    pub(super) fn can_still_pay(&self) -> bool {
        /// A burst of events says little about the rest.
        const GRACE: usize = 512;
        self.steps <= GRACE + self.recorded_bytes / BYTES_PER_STEP
    }

    pub(super) fn record(&mut self, start: RunStart, end: RunEnd, track: &Track, cache: &Cache) {
        self.recorded_bytes += end.size;
        self.runs.push(PrefetchedRun {
            start,
            end,
            stack_changes: append(&mut self.stack_changes, track.stack_changes()),
            timing_offsets: append(&mut self.timing_offsets, track.timing_offsets()),
            transitions: append(&mut self.transitions, track.transitions()),
            context: track.context(),
            bindings: cache.graph().bindings(track.context()).clone(),
        });
    }

    pub(super) fn set_origin(&mut self, origin: Origin) {
        self.origin = Some(origin);
    }
}

/// For the stream.
impl Prefetched {
    pub(super) fn is_from_worker(&self) -> bool {
        matches!(self.origin, Some(Origin::Worker(_)))
    }

    /// Whether the stream saved more than the lane cost.
    pub(super) fn has_paid(&self) -> bool {
        2 * self.taken_bytes >= self.recorded_bytes
            && self.taken_bytes >= BYTES_PER_STEP * self.steps
    }

    /// Moves `stream` over the run from `start`, if there is one and it holds for the stream.
    pub(super) fn take_run(
        &mut self,
        start: &RunStart,
        stream: &mut Stream,
        cache: &mut Cache,
        track: &mut Track,
    ) -> Option<Run> {
        let is_behind = |run: &&PrefetchedRun| run.start.position.offset < start.position.offset;
        self.passed += self.runs[self.passed..].iter().take_while(is_behind).count();
        let run = self.runs.get(self.passed).filter(|run| run.start == *start)?;

        let mut stack = stream.return_stack().clone();
        let changes = &self.stack_changes[run.stack_changes.clone()];
        if !changes.iter().all(|&change| stack.apply(change)) {
            return None;
        }
        let timing_offsets = &self.timing_offsets[run.timing_offsets.clone()];
        let Elapsed::Until(timing) = stream.time_after(timing_offsets) else { return None };

        let transitions = &self.transitions[run.transitions.clone()];
        match self.origin.as_ref()? {
            _ if transitions.is_empty() => _ = track.adopt_transitions(ContextId::default(), 0),
            Origin::OwnLane { cache: id } if *id != cache.id() => return None,
            // The context that knows where the blocks lie may have been closed or succeeded since.
            Origin::OwnLane { .. } if cache.graph_mut().enter(stream.code()) != run.context => {
                return None;
            }
            Origin::OwnLane { .. } => {
                track
                    .adopt_transitions(run.context, transitions.len())
                    .copy_from_slice(transitions);
            }
            Origin::Worker(catalogue) => {
                let context = cache.graph_mut().enter(stream.code());
                let adopted = track.adopt_transitions(context, transitions.len());
                catalogue.translate(
                    transitions,
                    (run.context, &run.bindings),
                    adopted,
                    context,
                    cache,
                );
            }
        }
        *stream.return_stack() = stack;
        self.taken_bytes += run.end.size;
        stream.finish_run(&RunOutcome::Complete(run.end), timing)
    }
}
