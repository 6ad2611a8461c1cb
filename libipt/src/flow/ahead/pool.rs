//! The queue of jobs, the worker threads, and their share of the memory.

use super::{
    job::{Claim, Job},
    lanes::{LANES, Lanes},
    prefetched::Prefetched,
};
use crate::{
    flow::{Options, cache::Cache, options::WORKERS_MEMORY},
    trace::lock,
};
use std::{
    collections::VecDeque,
    sync::{Arc, Condvar, Mutex, PoisonError, Weak},
    thread::{self, JoinHandle},
};

/// The caller's thread takes every run over, which more workers than this would only wait for.
const MAX_WORKERS: usize = 15;

/// What a worker takes besides its cache: its lanes, its stack, and huge pages that are part used.
const WORKER_OVERHEAD: usize = 4 << 20;

/// Workers start when there is work for them, and are joined when the pool is dropped.
///
/// Each learns the code for itself. With too small a cache it would do nothing but learn again, so
/// workers that outgrow [`WORKERS_MEMORY`] together do not clear their caches: some of them quit.
#[derive(Debug)]
pub(super) struct Pool {
    shared: Arc<Shared>,
    options: Options,
    workers: Vec<JoinHandle<()>>,
}

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    /// A job that its owner has dropped is no longer wanted.
    jobs: VecDeque<Weak<Job>>,
    is_closed: bool,
    /// The workers that have not quit.
    workers: usize,
    /// The bytes in their caches, as last reported.
    memory: usize,
}

impl State {
    fn has_room_for(&self, workers: usize) -> bool {
        self.memory + workers * WORKER_OVERHEAD <= WORKERS_MEMORY
    }
}

impl Pool {
    pub(super) fn new(options: &Options) -> Self {
        Self { shared: Arc::default(), options: *options, workers: Vec::new() }
    }

    pub(super) fn most_workers(&self) -> usize {
        self.options.threads.saturating_sub(1).min(MAX_WORKERS)
    }

    pub(super) fn memory(&self) -> usize {
        lock(&self.shared.state).memory
    }

    pub(super) fn submit(&mut self, job: &Arc<Job>) {
        let mut state = lock(&self.shared.state);
        state.jobs.retain(|job| job.strong_count() > 0);
        state.jobs.push_back(Arc::downgrade(job));
        let needs_worker = state.jobs.len() > LANES * state.workers
            && self.workers.len() < self.most_workers()
            && state.has_room_for(state.workers + 1);
        state.workers += usize::from(needs_worker);
        drop(state);
        self.shared.changed.notify_one();

        if needs_worker {
            let (shared, options) = (Arc::clone(&self.shared), self.options);
            let thread = thread::Builder::new().name("pt-decode".into());
            match thread.spawn(move || shared.serve(options)) {
                Ok(worker) => self.workers.push(worker),
                // The caller's own lanes do the work.
                Err(_) => lock(&self.shared.state).workers -= 1,
            }
        }
    }

    pub(super) fn claim(&self) -> Option<Claim> {
        self.shared.claim()
    }

    /// The runs for `job`: none if nobody has begun it.
    pub(super) fn withdraw_or_wait(&self, job: &Arc<Job>) -> Prefetched {
        // A claim that is dropped delivers at once.
        drop(Claim::new(Arc::clone(job)));
        job.wait()
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        lock(&self.shared.state).is_closed = true;
        self.shared.changed.notify_all();
        for worker in self.workers.drain(..) {
            // A panic has been reported by its thread, and the stream has done that work itself.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn claim(&self) -> Option<Claim> {
        let jobs = &mut lock(&self.state).jobs;
        std::iter::from_fn(|| jobs.pop_front()).find_map(|job| Claim::new(job.upgrade()?))
    }

    fn wait_for_work(&self) {
        let is_idle = |state: &mut State| state.jobs.is_empty() && !state.is_closed;
        drop(self.changed.wait_while(lock(&self.state), is_idle).map_err(PoisonError::into_inner));
    }

    /// Notes that a worker's cache has gone from `before` to `now` bytes, and returns whether that
    /// worker is to go on.
    fn report(&self, before: usize, now: usize) -> bool {
        let mut state = lock(&self.state);
        state.memory = state.memory - before + now;
        let goes_on = !state.is_closed && (state.workers == 1 || state.has_room_for(state.workers));
        if !goes_on {
            state.memory -= now;
            state.workers -= 1;
        }
        goes_on
    }

    fn serve(&self, options: Options) {
        let (mut cache, mut lanes) = (Cache::new(options), Lanes::of_worker());
        let mut reported = 0;
        while self.report(std::mem::replace(&mut reported, cache.size()), reported) {
            if cache.is_full() {
                lanes.stop(&cache);
                lanes = Lanes::of_worker();
                cache.clear();
            } else if !lanes.work(&mut cache, || self.claim()) && !cache.is_full() {
                self.wait_for_work();
            }
        }
        lanes.stop(&cache);
    }
}
