//! Which chunks of one stream are decoded ahead.

use super::{
    job::{CHUNK_SIZE, Job},
    prefetched::{BYTES_PER_STEP, Prefetched},
};
use crate::flow::{Stream, stream::StreamId};
use std::{collections::VecDeque, sync::Arc};

/// The most chunks that are passed over at a time.
const MAX_BACK_OFF: u64 = 1 << 10;

/// A chunk with more runs cannot pay, since at least two events lie between most of them.
const MAX_RUNS: usize = CHUNK_SIZE as usize / (3 * BYTES_PER_STEP);

/// Where a chunk has more, each lane would learn code that is gone when the stream gets there.
const MAX_NEW_IMAGES: usize = 128;

/// The jobs that a stream has ordered, and the runs of the chunk that it is in.
///
/// Where the runs of a chunk turn out useless, the following chunks are likely to be so too. So
/// some are passed over, and about twice as many each time that it happens in a row.
#[derive(Debug)]
pub(super) struct Orders {
    stream: StreamId,
    /// The chunk that holds the stream's last PSB.
    chunk: Option<u64>,
    prefetched: Option<Prefetched>,
    /// The runs that the stream has begun in that chunk, if it was not ordered.
    runs: usize,
    /// The stream's [new images](Stream::new_images) when it entered that chunk.
    new_images: usize,
    /// Whether it then expected runs to go through events.
    passed_events: bool,
    /// In order of their chunks.
    jobs: VecDeque<Arc<Job>>,
    /// The chunks before this have been ordered or passed over.
    next_to_order: u64,
    /// How many chunks to pass over if the next does not pay.
    back_off: u64,
    /// The chunks before this were ordered before the last back-off, and do not add to it.
    on_trial_from: u64,
}

impl Orders {
    pub(super) fn new(stream: StreamId) -> Self {
        Self {
            stream,
            chunk: None,
            prefetched: None,
            runs: 0,
            new_images: 0,
            passed_events: false,
            jobs: VecDeque::new(),
            next_to_order: 0,
            back_off: 0,
            on_trial_from: 0,
        }
    }

    #[inline]
    pub(super) fn stream(&self) -> &StreamId {
        &self.stream
    }

    #[inline]
    pub(super) fn chunk(&self) -> Option<u64> {
        self.chunk
    }

    /// The runs of the current chunk, among which to look for the one that the stream begins.
    #[inline]
    pub(super) fn begin_run(&mut self) -> Option<&mut Prefetched> {
        self.runs += usize::from(self.prefetched.is_none());
        self.prefetched.as_mut()
    }

    pub(super) fn prefetched(&self) -> Option<&Prefetched> {
        self.prefetched.as_ref()
    }

    /// How many chunks are ordered or held.
    pub(super) fn len(&self) -> usize {
        self.jobs.len() + usize::from(self.prefetched.is_some())
    }

    /// Whether the current chunk has been mostly events, as the next is then likely to be.
    pub(super) fn is_mostly_events(&self) -> bool {
        self.runs > MAX_RUNS
    }

    /// Whether the code has kept changing since the last call.
    pub(super) fn has_seen_many_images(&mut self, stream: &Stream) -> bool {
        stream.new_images() - std::mem::replace(&mut self.new_images, stream.new_images())
            > MAX_NEW_IMAGES
    }

    /// Whether the stream has come to end its runs at events since the last call. The runs that were
    /// ordered before go through them, and so cannot be taken.
    pub(super) fn has_turned_to_steps(&mut self, stream: &Stream) -> bool {
        let passes_events = stream.expects_to_pass_events();
        std::mem::replace(&mut self.passed_events, passes_events) && !passes_events
    }

    /// Withdraws all jobs.
    pub(super) fn cancel(&mut self) {
        self.next_to_order = self.jobs.front().map_or(self.next_to_order, |job| job.chunk());
        self.jobs.clear();
    }

    pub(super) fn next_to_order(&self) -> u64 {
        self.next_to_order
    }

    /// Adds the job for [`next_to_order`](Self::next_to_order).
    pub(super) fn add(&mut self, job: Arc<Job>) {
        self.next_to_order = job.chunk() + 1;
        self.jobs.push_back(job);
    }

    /// Moves on to `chunk`, and returns its job if it was ordered, and room for another's runs.
    /// Chunks are ordered up to `reach` ahead.
    pub(super) fn enter(&mut self, chunk: u64, reach: u64) -> (Option<Arc<Job>>, Prefetched) {
        self.chunk = Some(chunk);
        self.runs = 0;
        self.next_to_order = self.next_to_order.max(chunk + 1);
        let last = self.prefetched.take();
        match &last {
            Some(_) if chunk < self.on_trial_from => {}
            Some(last) if last.has_paid() => self.back_off = 0,
            Some(_) => self.back_off_from(chunk + reach),
            None => {}
        }
        self.jobs.retain(|job| job.chunk() >= chunk);
        let is_ordered = self.jobs.front().is_some_and(|job| job.chunk() == chunk);
        let job = if is_ordered { self.jobs.pop_front() } else { None };
        (job, last.map(Prefetched::recycled).unwrap_or_default())
    }

    /// Takes the runs of the current chunk.
    pub(super) fn receive(&mut self, prefetched: Prefetched) {
        self.prefetched = Some(prefetched);
    }

    fn back_off_from(&mut self, chunk: u64) {
        self.next_to_order = self.next_to_order.max(chunk + self.back_off);
        self.on_trial_from = self.next_to_order;
        self.back_off = MAX_BACK_OFF.min(2 * self.back_off + 1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Config, image::Image};

    #[test]
    fn backing_off_has_a_limit() {
        let mut orders = Orders::new(Stream::new([], &Config::default(), Image::new()).id());
        (0..100).for_each(|_| orders.back_off_from(7));
        assert_eq!(orders.next_to_order(), 7 + MAX_BACK_OFF);
    }
}
