//! Working ahead: following later PSB segments early, side by side and on other threads.
//!
//! The caller's stream stays in charge, and takes every step in order. Ahead of it, *lanes* decode
//! *pieces* of the trace from a PSB, guessing that nothing before the PSB matters, and record each
//! run with all that it depended on. When the stream is about to start a run and finds a recorded
//! one with the very same start, it takes the result and skips the work.
//!
//! So a wrong guess costs time and never changes the output, and events, errors, time and images
//! need no merging.

mod crew;
mod piece;
mod pool;
mod spawn;

use super::{
    Options, Run, Stats, Stream,
    cache::Cache,
    fast::{RunStart, Track},
};
use crew::{Crew, LANES};
use piece::{Job, PIECE_SIZE, Piece};
use pool::Pool;
use std::{collections::VecDeque, sync::Arc};

/// The most pieces that are passed over at a time.
const MAX_BACK_OFF: u64 = 1 << 10;

/// A stream's share in working ahead.
#[derive(Debug)]
pub(super) struct Lead {
    stream_id: u64,
    /// Runs depend on the options, so they serve only the decoder that ordered them.
    decoder_id: u64,
    /// The piece that holds the stream's last PSB.
    index: Option<u64>,
    piece: Option<Piece>,
    /// The pieces before this have been ordered or passed over.
    ordered: u64,
    /// How many pieces to pass over if the next does not pay.
    back_off: u64,
    /// The pieces before this were ordered before the last back-off, and do not add to it.
    on_trial_from: u64,
}

impl Lead {
    pub(super) fn new() -> Self {
        Self {
            stream_id: crate::unique_id(),
            decoder_id: 0,
            index: None,
            piece: None,
            ordered: 0,
            back_off: 0,
            on_trial_from: 0,
        }
    }

    /// Passes over the pieces from `index` on: about twice as many as the last time.
    fn back_off_from(&mut self, index: u64) {
        self.ordered = self.ordered.max(index + self.back_off);
        self.on_trial_from = self.ordered;
        self.back_off = MAX_BACK_OFF.min(2 * self.back_off + 1);
    }
}

/// A decoder's share in working ahead.
#[derive(Debug)]
pub(super) struct Ahead {
    decoder_id: u64,
    /// How many pieces ahead of a stream are ordered; zero if working ahead cannot pay.
    reach: u64,
    /// The jobs of all streams, oldest first.
    orders: VecDeque<(u64, u64, Arc<Job>)>,
    /// The lanes of the caller's thread, which work while it would otherwise wait.
    crew: Crew,
    pool: Pool,
}

impl Ahead {
    pub(super) fn new(options: &Options) -> Self {
        let pool = Pool::new(options);
        // Runs that end at every timing packet are too short to be worth recording.
        let reach = if options.report_time { 0 } else { 2 * LANES * (1 + pool.most_workers()) };
        Self {
            decoder_id: crate::unique_id(),
            reach: reach as u64,
            orders: VecDeque::new(),
            crew: Crew::default(),
            pool,
        }
    }

    /// Must be called before the caller's cache is cleared.
    pub(super) fn stop_own_lanes(&mut self, cache: &Cache) {
        self.crew.stop(cache);
    }

    /// Moves `stream` over the run from `start`, if that has been recorded.
    #[inline]
    pub(super) fn take_run(
        &mut self,
        start: &RunStart,
        stream: &mut Stream,
        cache: &mut Cache,
        track: &mut Track,
        stats: &mut Stats,
    ) -> Option<Run> {
        if stream.lead.decoder_id != self.decoder_id {
            stream.lead = Lead { decoder_id: self.decoder_id, ..Lead::new() };
        }
        let index = stream.events.last_psb / PIECE_SIZE;
        if self.reach > 0 && stream.lead.index != Some(index) {
            self.enter_piece(index, stream, cache);
        }
        let mut piece = stream.lead.piece.take()?;
        let run = piece.take_run(start, stream, cache, track);
        stats.runs_prefetched += u64::from(run.is_some());
        stats.runs_from_workers += u64::from(run.is_some() && piece.is_from_worker);
        stream.lead.piece = Some(piece);
        run
    }

    fn enter_piece(&mut self, index: u64, stream: &mut Stream, cache: &mut Cache) {
        let lead = &mut stream.lead;
        let is_first = lead.index.replace(index).is_none();
        lead.ordered = lead.ordered.max(index + 1);
        match lead.piece.take() {
            Some(_) if index < lead.on_trial_from => {}
            Some(piece) if piece.has_paid() => lead.back_off = 0,
            Some(_) => lead.back_off_from(index + self.reach),
            None => {}
        }

        // A pipe may stall, and its first lines should not wait for that.
        let size = stream.events.reader.trace().size();
        let pieces =
            size.map_or(if is_first { 0 } else { u64::MAX }, |size| size.div_ceil(PIECE_SIZE));
        let stream_id = lead.stream_id;
        while stream.lead.ordered <= index + self.reach && stream.lead.ordered < pieces {
            let job = Arc::new(Job::new(stream, stream.lead.ordered));
            self.pool.submit(&job);
            self.orders.push_back((stream_id, stream.lead.ordered, job));
            stream.lead.ordered += 1;
        }

        self.orders.retain(|order| order.0 != stream_id || order.1 >= index);
        let position =
            self.orders.iter().position(|order| (order.0, order.1) == (stream_id, index));
        if let Some((.., job)) = position.and_then(|position| self.orders.remove(position)) {
            while !job.is_done() && self.crew.work(cache, || self.pool.claim()) {}
            stream.lead.piece = Some(self.pool.withdraw_or_wait(&job));
        }
        // Streams that have been set aside must not hold memory without bound.
        let surplus = self.orders.len().saturating_sub(4 * self.reach as usize);
        self.orders.drain(..surplus);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backing_off_has_a_limit() {
        let mut lead = Lead::new();
        (0..100).for_each(|_| lead.back_off_from(7));
        assert_eq!(lead.ordered, 7 + MAX_BACK_OFF);
    }
}
