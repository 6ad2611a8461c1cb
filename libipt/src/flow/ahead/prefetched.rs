//! The runs that a lane has recorded in one chunk, and taking them over.

use super::translation::Catalogue;
use crate::flow::{
    Run, Stream, Transition,
    batch_event::{BatchEvent, TimingPacket},
    cache::{Bindings, Cache, ContextId},
    fast::Track,
    marks::{Marks, Passed, Timed},
    return_stack::StackChange,
    run::{RunEnd, RunOutcome, RunStart},
};
use std::ops::Range;

/// A step costs about as much as the fast loop does for this much trace.
pub(super) const BYTES_PER_STEP: usize = 32;

#[derive(Debug, Default)]
pub(super) struct Prefetched {
    runs: Vec<PrefetchedRun>,
    stack_changes: Vec<StackChange>,
    timing_packets: Vec<TimingPacket>,
    events: Vec<BatchEvent>,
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
    timing_packets: Range<usize>,
    events: Range<usize>,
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
    /// An empty one in the same memory, which the next chunk then neither has to grow nor to fault in.
    pub(super) fn recycled(self) -> Self {
        fn emptied<T>(mut items: Vec<T>) -> Vec<T> {
            items.clear();
            items
        }
        Self {
            runs: emptied(self.runs),
            stack_changes: emptied(self.stack_changes),
            timing_packets: emptied(self.timing_packets),
            events: emptied(self.events),
            transitions: emptied(self.transitions),
            ..Self::default()
        }
    }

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
        let timed = track.timed_before(end.at.offset);
        self.recorded_bytes += usize::from(end.at.offset);
        self.runs.push(PrefetchedRun {
            start,
            end,
            stack_changes: append(&mut self.stack_changes, track.stack_changes()),
            timing_packets: append(&mut self.timing_packets, timed.timing_packets),
            events: append(&mut self.events, timed.events),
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

    /// How many bytes after `start` a run ends that could not be taken. From there on, the stream
    /// is likely to be in step with the lane again.
    pub(super) fn distance_to_end(&self, start: &RunStart) -> Option<usize> {
        let runs = self.runs[self.passed.saturating_sub(1)..].iter();
        let mut ends = runs.map(|run| run.start.position.offset + u64::from(run.end.at.offset));
        let end = ends.find(|&end| end > start.position.offset)?;
        usize::try_from(end - start.position.offset).ok()
    }

    /// Moves `stream` over the run from `start`, if there is one and it holds for the stream.
    pub(super) fn take_run(
        &mut self,
        start: &RunStart,
        stream: &mut Stream,
        cache: &mut Cache,
        track: &mut Track,
        marks: &mut Marks,
    ) -> Option<Run> {
        let is_behind = |run: &&PrefetchedRun| run.start.position.offset < start.position.offset;
        self.passed += self.runs[self.passed..].iter().take_while(is_behind).count();
        let run = self.runs.get(self.passed).filter(|run| run.start == *start)?;

        let mut stack = stream.return_stack().clone();
        let changes = &self.stack_changes[run.stack_changes.clone()];
        if !changes.iter().all(|&change| stack.apply(change)) {
            return None;
        }
        let timing_packets = &self.timing_packets[run.timing_packets.clone()];
        let events = &self.events[run.events.clone()];
        let passed = stream.read_clocks(Timed { timing_packets, events }, cache.options(), marks);
        let Passed::Until(timing) = passed else { return None };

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
        self.taken_bytes += usize::from(run.end.at.offset);
        stream.count_run(events.len(), false);
        let branches = run.end.followed.branches;
        stream.finish_marks(marks, (start, branches), events, track.transitions(), cache);
        stream.finish_run(&RunOutcome::Complete(run.end), timing)
    }
}
