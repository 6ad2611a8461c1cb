//! Working ahead: following later PSB segments early, side by side and on other threads.
//!
//! The caller's stream stays in charge, and takes every step in order. Ahead of it, *lanes* decode
//! *chunks* of the trace from a PSB, guessing that nothing before the PSB matters, and record each
//! run with all that it depended on. When the stream is about to start a run and finds such a
//! *prefetched* run with the very same start, it takes the result and skips the work.
//!
//! So a wrong guess costs time and never changes the output, and events, errors, time and images
//! need no merging.

mod job;
mod lanes;
mod orders;
mod pool;
mod prefetched;
mod translation;

use super::{Options, Run, Stats, Stream, cache::Cache, fast::Track, marks::Marks, run::RunStart};
use job::{CHUNK_SIZE, Job};
use lanes::{LANES, Lanes};
use orders::Orders;
use pool::Pool;

/// The most chunks that are ordered or held at a time, for all streams together. Each keeps its
/// trace and a few hundred kilobytes of transitions in memory.
const MAX_CHUNKS: usize = 64;

/// Orders chunks for the streams of one decoder, and hands them the prefetched runs.
#[derive(Debug)]
pub(super) struct Ahead {
    /// How many chunks ahead of a stream keep all lanes busy; zero if working ahead cannot pay.
    reach: usize,
    /// The orders of each stream that has begun a run. The current stream's come first.
    streams: Vec<Orders>,
    /// The lanes of the caller's thread, which work while it would otherwise wait.
    lanes: Lanes,
    pool: Pool,
}

impl Ahead {
    pub(super) fn new(options: &Options) -> Self {
        let pool = Pool::new(options);
        // Runs that end at every timing packet are too short to be worth recording.
        let reach = if options.stops_at_time() { 0 } else { 2 * LANES * (1 + pool.most_workers()) };
        Self { reach, streams: Vec::new(), lanes: Lanes::default(), pool }
    }

    /// About how many bytes the caches of the workers hold.
    pub(super) fn workers_memory(&self) -> usize {
        self.pool.memory()
    }

    /// Must be called before the caller's cache is cleared.
    pub(super) fn stop_own_lanes(&mut self, cache: &Cache) {
        self.lanes.stop(cache);
    }

    /// Frees what is held for a stream that has ended.
    pub(super) fn forget(&mut self, stream: &Stream) {
        self.streams.retain(|orders| !orders.stream().is_of(stream));
    }

    /// Moves `stream` over the run from `start`, if that has been prefetched.
    #[inline]
    pub(super) fn take_run(
        &mut self,
        start: &RunStart,
        stream: &mut Stream,
        cache: &mut Cache,
        track: &mut Track,
        marks: &mut Marks,
        stats: &mut Stats,
    ) -> Option<Run> {
        if self.reach == 0 {
            return None;
        }
        if !self.streams.first().is_some_and(|orders| orders.stream().is_of(stream)) {
            self.turn_to(stream);
        }
        let chunk = stream.last_psb() / CHUNK_SIZE;
        if self.streams[0].chunk() != Some(chunk) {
            self.enter_chunk(chunk, stream, cache);
        }
        let prefetched = self.streams[0].begin_run()?;
        let run = prefetched.take_run(start, stream, cache, track, marks)?;
        stats.runs_prefetched += 1;
        stats.runs_from_workers += u64::from(prefetched.is_from_worker());
        Some(run)
    }

    /// The most bytes that a run from `start` should have, now that none could be
    /// [taken](Self::take_run), so that the next can be.
    #[inline]
    pub(super) fn limit(&self, start: &RunStart) -> usize {
        let prefetched = self.streams.first().and_then(Orders::prefetched);
        prefetched.and_then(|it| it.distance_to_end(start)).unwrap_or(usize::MAX)
    }

    fn turn_to(&mut self, stream: &Stream) {
        let known = self.streams.iter().position(|orders| orders.stream().is_of(stream));
        let position = known.unwrap_or_else(|| {
            self.streams.retain(|orders| orders.stream().exists());
            self.streams.push(Orders::new(stream.id()));
            self.streams.len() - 1
        });
        self.streams.swap(0, position);
    }

    /// Orders the chunks after `chunk`, and fetches its own runs.
    fn enter_chunk(&mut self, chunk: u64, stream: &Stream, cache: &mut Cache) {
        let reach = self.reach.min(MAX_CHUNKS / self.streams.len()).max(1) as u64;
        let is_first = self.streams[0].chunk().is_none();
        // With events, trying costs the caller nothing while workers do it.
        let is_futile = self.streams[0].has_seen_many_images(stream)
            || self.pool.most_workers() == 0 && self.streams[0].is_mostly_events();
        if self.streams[0].has_turned_to_steps(stream) && cache.options().marks || is_futile {
            self.streams[0].cancel();
        }
        let (job, mut room) = self.streams[0].enter(chunk, reach);

        // A pipe may stall, and its first lines should not wait for that.
        let may_order = !is_futile && (!is_first || stream.trace().size().is_some());
        let held: usize = self.streams.iter().map(Orders::len).sum();
        for _ in (held..MAX_CHUNKS).take_while(|_| may_order) {
            let next = self.streams[0].next_to_order();
            let next = Some(next).filter(|&next| next <= chunk + reach);
            let job = next.and_then(|next| Job::new(stream, next, std::mem::take(&mut room)));
            let Some(job) = job else { break };
            self.pool.submit(&job);
            self.streams[0].add(job);
        }

        if let Some(job) = job {
            while !job.is_done() && self.lanes.work(cache, || self.pool.claim()) {}
            self.streams[0].receive(self.pool.withdraw_or_wait(&job));
        }
    }
}
