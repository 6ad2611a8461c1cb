//! Passing the changes of the stacks on to a [`Timeline`].

use super::{Callee, Finished, Spent, Stacks, Watcher};
use crate::analysis::{
    functions::{FunctionId, Functions},
    profile::{Moment, Thread, TimeUnit, Timeline},
};
use rustc_hash::FxHashMap;
use std::io;

/// The watcher that feeds a timeline.
pub(crate) struct TimelineFeed<T> {
    timeline: T,
    thread_count: usize,
    function_numbers: FxHashMap<FunctionId, usize>,
    /// After an error the timeline is told no more.
    result: io::Result<()>,
}

pub(crate) struct TimelineThread {
    /// A thread is announced when it first does something.
    unannounced: Option<Thread>,
    number: usize,
    now: Moment,
}

impl<T: Timeline> TimelineFeed<T> {
    pub(crate) fn new(timeline: T) -> Self {
        Self { timeline, thread_count: 0, function_numbers: FxHashMap::default(), result: Ok(()) }
    }

    fn tell(&mut self, tell: impl FnOnce(&mut T) -> io::Result<()>) {
        if self.result.is_ok() {
            self.result = tell(&mut self.timeline);
        }
    }

    fn announce(&mut self, state: &mut TimelineThread) {
        if let Some(thread) = state.unannounced.take() {
            state.number = self.thread_count;
            self.thread_count += 1;
            self.tell(|timeline| timeline.thread(&thread));
        }
    }
}

impl<T: Timeline> Watcher for TimelineFeed<T> {
    type PerThread = TimelineThread;

    fn new_thread(&mut self, thread: &Thread) -> TimelineThread {
        TimelineThread { unannounced: Some(thread.clone()), number: 0, now: Moment::default() }
    }

    fn enter(&mut self, state: &mut TimelineThread, callee: Callee, functions: &mut Functions) {
        self.announce(state);
        let next = self.function_numbers.len();
        let number = *self.function_numbers.entry(callee.function).or_insert(next);
        if number == next {
            self.tell(|timeline| timeline.function(functions.get(callee.function)));
        }
        self.tell(|timeline| timeline.enter(state.number, number, callee.is_call, state.now));
    }

    fn leave(&mut self, state: &mut TimelineThread) {
        self.tell(|timeline| timeline.leave(state.number, state.now));
    }

    /// What has been told cannot be taken back, so the callers start only now.
    fn discover(
        &mut self,
        state: &mut TimelineThread,
        callers: &[FunctionId],
        functions: &mut Functions,
    ) {
        for &function in callers {
            self.enter(state, Callee { function, is_call: false }, functions);
        }
    }

    fn restart(&mut self, state: &mut TimelineThread, reason: Option<&str>) {
        if let Some(reason) = reason {
            self.announce(state);
            self.tell(|timeline| timeline.gap(state.number, reason, state.now));
        }
    }

    fn spend(&mut self, state: &mut TimelineThread, spent: Spent) {
        state.now.instructions += spent.instructions;
    }

    fn elapse(&mut self, state: &mut TimelineThread, now: Option<(u64, TimeUnit)>, _: u64) {
        let latest = [state.now.time, now].into_iter().flatten();
        state.now.time = latest.max_by_key(|&(time, _)| time);
    }

    fn has_failed(&self) -> bool {
        self.result.is_err()
    }
}

/// What is left of a [`TimelineFeed`] when every function has been left.
pub(crate) struct Closed<T> {
    pub(crate) timeline: T,
    /// The first error of the timeline.
    pub(crate) result: io::Result<()>,
    /// The instructions whose callers are unsure.
    pub(crate) unsure: u64,
}

impl<T: Timeline> Stacks<TimelineFeed<T>> {
    #[inline]
    pub(crate) fn timeline(&self) -> &T {
        &self.threads.watcher.timeline
    }

    #[inline]
    pub(crate) fn timeline_mut(&mut self) -> &mut T {
        &mut self.threads.watcher.timeline
    }

    pub(crate) fn close(self) -> Closed<T> {
        let Finished { watcher: TimelineFeed { timeline, result, .. }, unsure, .. } = self.finish();
        Closed { timeline, result, unsure }
    }
}
