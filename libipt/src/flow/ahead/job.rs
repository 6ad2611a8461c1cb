//! The order to decode a chunk of trace, and the place for the result.

use super::prefetched::Prefetched;
use crate::{flow::Stream, trace::lock};
use std::sync::{Arc, Condvar, Mutex, PoisonError};

/// A chunk holds the PSB segments that start in a range of this size.
pub(super) const CHUNK_SIZE: u64 = 128 << 10;

/// How far a lane follows the last segment of its chunk. The stream does the rest itself.
const MAX_OVERRUN: u64 = 1 << 20;

#[derive(Debug)]
pub(super) struct Job {
    chunk: u64,
    /// A stream at the start of the chunk and room for its runs, until a lane takes them.
    start: Mutex<Option<(Stream, Prefetched)>>,
    result: Mutex<Option<Prefetched>>,
    done: Condvar,
}

impl Job {
    /// The job for chunk number `chunk` of `stream`, unless the trace ends before that.
    ///
    /// This waits until a pipe has delivered the chunk, so that no worker ever has to.
    pub(super) fn new(stream: &Stream, chunk: u64, room: Prefetched) -> Option<Arc<Self>> {
        let range = chunk * CHUNK_SIZE..(chunk + 1) * CHUNK_SIZE;
        let trace = stream.trace().received(range.start..range.end + CHUNK_SIZE);
        (trace.size()? > range.start).then(|| {
            let start = Mutex::new(Some((stream.fork(trace, range), room)));
            Arc::new(Self { chunk, start, result: Mutex::new(None), done: Condvar::new() })
        })
    }

    pub(super) fn chunk(&self) -> u64 {
        self.chunk
    }

    pub(super) fn is_done(&self) -> bool {
        lock(&self.result).is_some()
    }

    pub(super) fn wait(&self) -> Prefetched {
        let result = self.done.wait_while(lock(&self.result), |result| result.is_none());
        result.unwrap_or_else(PoisonError::into_inner).take().unwrap_or_default()
    }
}

/// A job being worked on. Dropping it delivers the runs, so that nobody waits in vain.
#[derive(Debug)]
pub(super) struct Claim {
    job: Arc<Job>,
    pub(super) stream: Stream,
    pub(super) prefetched: Prefetched,
}

impl Claim {
    /// `None` if the job has been claimed before.
    pub(super) fn new(job: Arc<Job>) -> Option<Self> {
        let (stream, prefetched) = lock(&job.start).take()?;
        Some(Self { job, stream, prefetched })
    }

    /// Whether the stream has left the chunk.
    pub(super) fn is_past_chunk(&self) -> bool {
        let end = (self.job.chunk + 1) * CHUNK_SIZE;
        self.stream.last_psb() >= end || self.stream.offset() >= end + MAX_OVERRUN
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        *lock(&self.job.result) = Some(std::mem::take(&mut self.prefetched));
        self.job.done.notify_all();
    }
}
