//! A piece of trace to decode ahead, the runs recorded in it, and taking them over.

use crate::{
    event::EventDecoder,
    flow::{
        Run, Stream, Transition,
        cache::Cache,
        fast::{Hop, Paths, RunEnd, RunStart, Track},
        return_stack::StackChange,
        stream::ImageHint,
    },
    image::Image,
    trace::lock,
};
use std::{
    fmt,
    ops::Range,
    sync::{Arc, Condvar, Mutex, PoisonError},
};

/// A piece holds the PSB segments that start in a range of this size.
pub(super) const PIECE_SIZE: u64 = 128 << 10;

/// How far a lane follows the last segment of its piece. The stream does the rest itself.
pub(super) const MAX_OVERRUN: u64 = 1 << 20;

/// The order for a piece, and the place for the result.
pub(super) struct Job {
    pub(super) range: Range<u64>,
    events: EventDecoder,
    image: Image,
    image_hint: Option<ImageHint>,
    result: Mutex<Option<Piece>>,
    done: Condvar,
}

impl Job {
    pub(super) fn new(stream: &Stream, index: u64) -> Self {
        let events = &stream.events;
        Self {
            range: index * PIECE_SIZE..(index + 1) * PIECE_SIZE,
            events: EventDecoder::with_reader(events.reader.scout(), events.config.clone()),
            image: stream.code.image.clone(),
            image_hint: stream.image_hint.clone(),
            result: Mutex::new(None),
            done: Condvar::new(),
        }
    }

    /// A stream at the first PSB of the piece, if it has one.
    pub(super) fn stream(&self) -> Option<Stream> {
        let mut events = self.events.scout();
        let psb = events.reader.sync_within(self.range.clone())?;
        let mut stream = Stream::with_events(events, self.image.clone()).start_at(psb);
        stream.image_hint.clone_from(&self.image_hint);
        stream.search_limit = self.range.end;
        Some(stream)
    }

    pub(super) fn deliver(&self, piece: Piece) {
        *lock(&self.result) = Some(piece);
        self.done.notify_all();
    }

    pub(super) fn is_done(&self) -> bool {
        lock(&self.result).is_some()
    }

    pub(super) fn wait(&self) -> Piece {
        let result = self.done.wait_while(lock(&self.result), |result| result.is_none());
        result.unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Job").field("range", &self.range).finish_non_exhaustive()
    }
}

/// The runs that a lane has recorded.
#[derive(Debug, Default)]
pub(super) struct Piece {
    runs: Vec<RecordedRun>,
    stack_changes: Vec<StackChange>,
    timing_offsets: Vec<u16>,
    transitions: Vec<Transition>,
    /// The cache whose indices the transitions have and, if that is another thread's, their blocks.
    pub(super) cache_id: u64,
    pub(super) catalogue: Option<Arc<Mutex<Catalogue>>>,
    pub(super) is_from_worker: bool,
    /// The steps that the lane took, all of which the stream takes again.
    pub(super) steps: usize,
    /// The runs that the stream has passed, and the bytes of trace in those that it took.
    passed: usize,
    taken_bytes: usize,
}

#[derive(Debug)]
struct RecordedRun {
    start: RunStart,
    end: RunEnd,
    stack_changes: Range<usize>,
    timing_offsets: Range<usize>,
    transitions: Range<usize>,
}

fn append<T: Copy>(all: &mut Vec<T>, new: &[T]) -> Range<usize> {
    all.extend_from_slice(new);
    all.len() - new.len()..all.len()
}

impl Piece {
    pub(super) fn record(&mut self, start: RunStart, end: RunEnd, track: &Track) {
        self.runs.push(RecordedRun {
            start,
            end,
            stack_changes: append(&mut self.stack_changes, track.stack_changes()),
            timing_offsets: append(&mut self.timing_offsets, track.timing_offsets()),
            transitions: append(&mut self.transitions, track.transitions()),
        });
    }

    /// Whether the stream saved more than the lane cost. A step costs about as much as the fast
    /// loop does for 32 bytes.
    pub(super) fn has_paid(&self) -> bool {
        let recorded_bytes: usize = self.runs.iter().map(|run| run.end.size).sum();
        2 * self.taken_bytes >= recorded_bytes && self.taken_bytes >= 32 * self.steps
    }

    /// Moves `stream` over the run from `start`, if this piece has it and it holds for the stream.
    pub(super) fn take_run(
        &mut self,
        start: &RunStart,
        stream: &mut Stream,
        cache: &mut Cache,
        track: &mut Track,
    ) -> Option<Run> {
        let later = &self.runs[self.passed..];
        self.passed += later.iter().take_while(|run| run.start.offset < start.offset).count();
        let run = self.runs.get(self.passed).filter(|run| run.start == *start)?;

        let mut stack = stream.walk.stack.clone();
        let changes = &self.stack_changes[run.stack_changes.clone()];
        changes.iter().all(|&change| stack.apply(change)).then_some(())?;
        let timing = stream.timing_after(&self.timing_offsets[run.timing_offsets.clone()]).ok()?;

        let transitions = &self.transitions[run.transitions.clone()];
        let adopted = track.adopt_transitions(transitions.len());
        if self.cache_id == cache.id || transitions.is_empty() {
            adopted.copy_from_slice(transitions);
        } else {
            lock(self.catalogue.as_ref()?).translate(transitions, adopted, stream, cache);
        }
        stream.walk.stack = stack;
        self.taken_bytes += run.end.size;
        Some(stream.pass_run(&run.end, timing))
    }
}

/// A copy of a worker's transitions, from which the caller's thread learns them.
#[derive(Debug, Default)]
pub(super) struct Catalogue {
    paths: Paths,
    /// The address of each block.
    ips: Vec<u64>,
    /// The caller's cache, and its indices for those that it has learnt; `u32::MAX` for the rest.
    cache_id: u64,
    own_transitions: Vec<u32>,
    own_nodes: Vec<u32>,
}

impl Catalogue {
    pub(super) fn catch_up(&mut self, worker: &Cache) {
        self.paths.catch_up(&worker.paths);
        let new_nodes = self.ips.len()..worker.graph.len();
        self.ips.extend(new_nodes.map(|id| worker.graph.ip(id as u32)));
    }

    /// Sets `own` to the caller's indices for the worker's `transitions`, which ran in the code of
    /// `stream`.
    fn translate(
        &mut self,
        transitions: &[Transition],
        own: &mut [Transition],
        stream: &Stream,
        cache: &mut Cache,
    ) {
        if std::mem::replace(&mut self.cache_id, cache.id) != cache.id {
            self.own_transitions.clear();
            self.own_nodes.clear();
        }
        self.own_transitions.resize(self.paths.len(), u32::MAX);
        self.own_nodes.resize(self.ips.len(), u32::MAX);
        let Cache { graph, paths, .. } = cache;
        let context = graph.context(&stream.code);
        for (&transition, own) in transitions.iter().zip(own) {
            let known = &mut self.own_transitions[transition.index()];
            if *known == u32::MAX {
                let hops = self.paths.hops(transition).iter().map(|hop| {
                    let node = &mut self.own_nodes[hop.node() as usize];
                    if *node == u32::MAX {
                        *node = graph.node_at(context, self.ips[hop.node() as usize]);
                        graph.node(*node);
                    }
                    Hop::new(*node, hop.taken())
                });
                *known = paths.push(hops).0;
            }
            *own = Transition(*known);
        }
    }
}
