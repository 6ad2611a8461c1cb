//! The lanes of one thread.

use super::piece::{Catalogue, Job, MAX_OVERRUN, Piece};
use crate::{
    flow::{
        Stream,
        cache::Cache,
        fast::{self, RunStart, Track},
        walk::Due,
    },
    trace::lock,
};
use std::sync::{Arc, Mutex};

/// How many pieces a thread decodes side by side: enough to hide a load from the L3 cache.
pub(super) const LANES: usize = 4;

/// After this many steps a piece is mostly events, and recording its runs cannot pay.
const MAX_STEPS: usize = 1 << 14;

/// The lanes, each in the middle of a run.
#[derive(Debug, Default)]
pub(super) struct Crew {
    lanes: Vec<Lane>,
    spare_tracks: Vec<Box<Track>>,
    pub(super) is_worker: bool,
    /// Where a worker thread publishes its transitions.
    pub(super) catalogue: Option<Arc<Mutex<Catalogue>>>,
}

#[derive(Debug)]
struct Lane {
    claim: Claim,
    stream: Stream,
    track: Box<Track>,
    start: Option<RunStart>,
}

/// A job being worked on. Dropping it delivers the piece, so that nobody waits in vain.
#[derive(Debug)]
pub(super) struct Claim {
    job: Arc<Job>,
    piece: Piece,
}

impl Claim {
    pub(super) fn new(job: Arc<Job>) -> Self {
        Self { job, piece: Piece::default() }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.job.deliver(std::mem::take(&mut self.piece));
    }
}

impl Crew {
    /// Works until a piece is done. Returns false, with no lane left, if there is no work or no
    /// room in the cache.
    pub(super) fn work(
        &mut self,
        cache: &mut Cache,
        mut claim: impl FnMut() -> Option<Claim>,
    ) -> bool {
        while self.lanes.len() < LANES
            && !cache.is_full()
            && let Some(claim) = claim()
        {
            let Some(mut stream) = claim.job.stream() else { return true };
            stream.adopt(&cache.options);
            let track = self.spare_tracks.pop().unwrap_or_default();
            let mut lane = Lane { claim, stream, track, start: None };
            if !lane.begin_run(cache) {
                self.retire(lane, cache);
                return true;
            }
            self.lanes.push(lane);
        }
        while !self.lanes.is_empty() {
            let index = self.follow(cache);
            self.lanes[index].end_run(cache);
            if cache.is_full() {
                self.stop(cache);
            } else if !self.lanes[index].begin_run(cache) {
                let lane = self.lanes.swap_remove(index);
                self.retire(lane, cache);
                return true;
            }
        }
        false
    }

    /// Follows all lanes until one is at the end of its run, and returns that.
    fn follow(&mut self, cache: &mut Cache) -> usize {
        let (mut tracks, mut stacks): (Vec<&mut Track>, Vec<_>) = self
            .lanes
            .iter_mut()
            .map(|lane| (&mut *lane.track, &mut lane.stream.walk.stack))
            .unzip();
        loop {
            let index = fast::follow(&mut tracks, &cache.table, cache.options.portable);
            if !tracks[index].follow_carefully(cache, stacks[index]) {
                return index;
            }
        }
    }

    /// Delivers what the lanes have so far.
    pub(super) fn stop(&mut self, cache: &Cache) {
        while let Some(lane) = self.lanes.pop() {
            self.retire(lane, cache);
        }
    }

    fn retire(&mut self, mut lane: Lane, cache: &Cache) {
        if let Some(catalogue) = &self.catalogue {
            lock(catalogue).catch_up(cache);
        }
        lane.claim.piece.is_from_worker = self.is_worker;
        lane.claim.piece.cache_id = cache.id;
        lane.claim.piece.catalogue.clone_from(&self.catalogue);
        self.spare_tracks.push(lane.track);
    }
}

impl Lane {
    /// Walks to the start of the next run and begins it. Returns false at the end of the piece.
    fn begin_run(&mut self, cache: &mut Cache) -> bool {
        let (stream, end) = (&mut self.stream, self.claim.job.range.end);
        while self.claim.piece.steps < MAX_STEPS && !cache.is_full() {
            stream.prepare(&cache.options);
            if stream.events.last_psb >= end || stream.offset() >= end + MAX_OVERRUN {
                break;
            }
            self.claim.piece.steps += 1;
            let hint = stream.image_hint.as_ref().zip(stream.next_time());
            if let Some(image) = hint.and_then(|(hint, now)| hint(now)) {
                stream.code.image = image;
            }
            match stream.step(cache) {
                Due::Step(_) => {}
                Due::End => break,
                Due::FreeWalk => {
                    self.start = stream.run_start(&cache.options);
                    if let Some(start) = &self.start {
                        stream.begin_run(start, usize::MAX, cache, &mut self.track);
                        return true;
                    }
                    stream.walk_free(cache);
                }
            }
        }
        false
    }

    fn end_run(&mut self, cache: &mut Cache) {
        let (Ok(end), Some(start)) = (self.stream.end_run(cache, &mut self.track), self.start)
        else {
            return;
        };
        self.claim.piece.record(start, end, &self.track);
        // A lane needs the time only for the image hint, so a few of the packets will do.
        let samples = self.track.timing_offsets().iter().rev().step_by(16).rev();
        let timing = self.stream.timing_after(samples).unwrap_or(self.stream.events.timing);
        self.stream.pass_run(&end, timing);
    }
}
