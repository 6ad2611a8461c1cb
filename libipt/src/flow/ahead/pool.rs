//! The queue of jobs, and the worker threads.

use super::{
    crew::{Claim, Crew, LANES},
    piece::{Job, Piece},
    spawn::spawn_apart,
};
use crate::{
    flow::{Detail, Options, cache::Cache},
    trace::lock,
};
use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError, Weak},
};

/// The caller's thread takes every run over, which more workers than this would only wait for.
const MAX_WORKERS: usize = 15;

/// Workers start when there is work for them. They are never joined, since one may be waiting for
/// a pipe; they end once the pool is dropped.
#[derive(Debug)]
pub(super) struct Pool {
    shared: Arc<Shared>,
    options: Options,
    workers: usize,
}

#[derive(Debug, Default)]
struct Shared {
    queue: Mutex<Queue>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct Queue {
    /// A job that its owner has dropped is no longer wanted.
    jobs: VecDeque<Weak<Job>>,
    is_closed: bool,
}

impl Pool {
    pub(super) fn new(options: &Options) -> Self {
        Self { shared: Arc::default(), options: *options, workers: 0 }
    }

    pub(super) fn most_workers(&self) -> usize {
        self.options.threads.saturating_sub(1).min(MAX_WORKERS)
    }

    pub(super) fn submit(&mut self, job: &Arc<Job>) {
        let mut queue = lock(&self.shared.queue);
        queue.jobs.retain(|job| job.strong_count() > 0);
        queue.jobs.push_back(Arc::downgrade(job));
        let has_work_to_spare = queue.jobs.len() > LANES * self.workers;
        drop(queue);
        self.shared.changed.notify_one();

        if has_work_to_spare && self.workers < self.most_workers() {
            self.workers += 1;
            let (shared, options) = (Arc::clone(&self.shared), self.options);
            spawn_apart(self.workers, move || shared.serve(options));
        }
    }

    pub(super) fn claim(&self) -> Option<Claim> {
        self.shared.claim()
    }

    /// The piece for `job`: an empty one if nobody has begun it.
    pub(super) fn withdraw_or_wait(&self, job: &Arc<Job>) -> Piece {
        let mut queue = lock(&self.shared.queue);
        let queued = queue.jobs.iter().position(|queued| queued.as_ptr() == Arc::as_ptr(job));
        let withdrawn = queued.and_then(|position| queue.jobs.remove(position));
        drop(queue);
        if withdrawn.is_some() { Piece::default() } else { job.wait() }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        *lock(&self.shared.queue) = Queue { jobs: VecDeque::new(), is_closed: true };
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn claim(&self) -> Option<Claim> {
        let jobs = &mut lock(&self.queue).jobs;
        std::iter::from_fn(|| jobs.pop_front()).find_map(|job| job.upgrade()).map(Claim::new)
    }

    /// Waits for a job. Returns false if none will ever come.
    fn wait_for_work(&self) -> bool {
        let is_idle = |queue: &mut Queue| queue.jobs.is_empty() && !queue.is_closed;
        let queue = self.changed.wait_while(lock(&self.queue), is_idle);
        !queue.unwrap_or_else(PoisonError::into_inner).is_closed
    }

    fn serve(&self, options: Options) {
        let (mut cache, mut crew) = (Cache::new(options), Crew::default());
        crew.is_worker = true;
        loop {
            crew.catalogue = (options.detail == Detail::Transitions).then(Arc::default);
            while !cache.is_full() {
                if !crew.work(&mut cache, || self.claim()) && !self.wait_for_work() {
                    return;
                }
            }
            crew.stop(&cache);
            cache.clear();
        }
    }
}
