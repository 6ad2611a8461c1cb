//! The lanes of one thread: several chunks, decoded in turn so that their cache misses overlap.

use super::{job::Claim, prefetched::Origin, translation::Catalogue};
use crate::flow::{
    Detail,
    cache::Cache,
    fast::{self, Track},
    run::{RunOutcome, RunStart},
    stream::Turn,
};

/// How many chunks a thread decodes side by side: enough to hide a load from the L3 cache.
pub(super) const LANES: usize = 4;

#[derive(Debug, Default)]
pub(super) struct Lanes {
    /// Each is in the middle of a run.
    lanes: Vec<Lane>,
    /// One for each lane, and then spare ones.
    #[allow(clippy::vec_box, reason = "they are large, and change places")]
    tracks: Vec<Box<Track>>,
    /// The graph's version when all lanes were last found to fit it.
    checked_at: u64,
    /// Only a worker has one.
    catalogue: Option<Catalogue>,
}

#[derive(Debug)]
struct Lane {
    claim: Claim,
    start: Option<RunStart>,
    /// How many blocks the cache had replaced when the run began.
    blocks_replaced: u64,
}

impl Lanes {
    /// The lanes of a worker, for as long as its cache is not cleared.
    pub(super) fn of_worker() -> Self {
        Self { catalogue: Some(Catalogue::default()), ..Self::default() }
    }

    /// Works until a chunk is done. Returns false, with no lane left, if there is no work or no
    /// room in the cache.
    pub(super) fn work(
        &mut self,
        cache: &mut Cache,
        mut claim: impl FnMut() -> Option<Claim>,
    ) -> bool {
        while self.lanes.len() < LANES
            && !cache.is_full()
            && let Some(mut claim) = claim()
        {
            claim.stream.adopt(cache.options());
            let index = self.lanes.len();
            if self.tracks.len() == index {
                self.tracks.push(Box::default());
            }
            self.lanes.push(Lane { claim, start: None, blocks_replaced: 0 });
            if !self.lanes[index].begin_run(&mut self.tracks[index], cache) {
                self.retire(index, cache);
                return true;
            }
        }
        while !self.lanes.is_empty() {
            if self.retire_outdated(cache) {
                return true;
            }
            let Some(index) = self.follow(cache) else { continue };
            self.lanes[index].end_run(&mut self.tracks[index], cache);
            if cache.is_full() {
                self.stop(cache);
            } else if !self.lanes[index].begin_run(&mut self.tracks[index], cache) {
                self.retire(index, cache);
                return true;
            }
        }
        false
    }

    /// Lanes share a cache, but may be in images that contradict each other. Gives up those whose
    /// run the cache no longer holds for, and returns whether there were any.
    fn retire_outdated(&mut self, cache: &mut Cache) -> bool {
        let graph = cache.graph_mut();
        if std::mem::replace(&mut self.checked_at, graph.version()) == graph.version() {
            return false;
        }
        let count = self.lanes.len();
        for index in (0..count).rev() {
            let graph = cache.graph_mut();
            if self.lanes[index].blocks_replaced != graph.blocks_replaced()
                || !graph.fits(self.tracks[index].context())
            {
                self.retire(index, cache);
            }
        }
        self.lanes.len() != count
    }

    /// Follows all lanes until one is at the end of its run, and returns that; or until they must
    /// be checked against the cache.
    fn follow(&mut self, cache: &mut Cache) -> Option<usize> {
        let tracks = &mut self.tracks[..self.lanes.len()];
        loop {
            let index = fast::follow(tracks, cache);
            if !tracks[index].follow_carefully(cache, self.lanes[index].claim.stream.return_stack())
            {
                return Some(index);
            }
            if cache.graph().version() != self.checked_at {
                return None;
            }
        }
    }

    /// Delivers what the lanes have so far.
    pub(super) fn stop(&mut self, cache: &Cache) {
        (0..self.lanes.len()).rev().for_each(|index| self.retire(index, cache));
    }

    fn retire(&mut self, index: usize, cache: &Cache) {
        let mut lane = self.lanes.swap_remove(index);
        self.tracks.swap(index, self.lanes.len());
        lane.claim.prefetched.set_origin(match &self.catalogue {
            Some(catalogue) => {
                if cache.options().detail == Detail::Transitions {
                    catalogue.catch_up(cache);
                }
                Origin::Worker(catalogue.clone())
            }
            None => Origin::OwnLane { cache: cache.id() },
        });
    }
}

impl Lane {
    /// Walks to the start of the next run and begins it. Returns false at the end of the chunk.
    fn begin_run(&mut self, track: &mut Track, cache: &mut Cache) -> bool {
        while !self.claim.is_past_chunk()
            && self.claim.prefetched.can_still_pay()
            && !cache.is_full()
        {
            self.claim.prefetched.count_step();
            let stream = &mut self.claim.stream;
            stream.follow_image_hint();
            match stream.step(cache) {
                Turn::Step(..) => {}
                Turn::End => break,
                Turn::Run(start) => {
                    fast::begin_run(stream, &start, cache, track);
                    self.start = Some(start);
                    self.blocks_replaced = cache.graph().blocks_replaced();
                    return true;
                }
            }
        }
        false
    }

    fn end_run(&mut self, track: &mut Track, cache: &mut Cache) {
        let Claim { stream, prefetched, .. } = &mut self.claim;
        let outcome = fast::end_run(stream, cache, track);
        if let (RunOutcome::Complete(end), Some(start)) = (outcome, self.start) {
            prefetched.record(start, end, track, cache);
        }
        // A lane needs the time only for the image hint, so a few of the packets will do.
        let packets = track.timed_before(outcome.skipped()).timing_packets;
        let timing = stream.time_after(packets.iter().rev().step_by(16).rev());
        stream.finish_run(&outcome, timing);
    }
}
