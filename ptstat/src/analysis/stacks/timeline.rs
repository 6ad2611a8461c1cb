//! Passing the changes of the stacks on to a [`Timeline`].

use super::{Callee, Spent, Stacks, Watcher};
use crate::analysis::{
    functions::{FunctionId, Functions},
    profile::{Moment, Thread, TimeUnit, Timeline},
};
use rustc_hash::FxHashMap;
use std::io;

/// The watcher that feeds a timeline.
pub(crate) struct TimelineFeed<'a> {
    timeline: &'a mut dyn Timeline,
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

impl<'a> TimelineFeed<'a> {
    pub(crate) fn new(timeline: &'a mut dyn Timeline) -> Self {
        Self { timeline, thread_count: 0, function_numbers: FxHashMap::default(), result: Ok(()) }
    }

    fn tell(&mut self, tell: impl FnOnce(&mut dyn Timeline) -> io::Result<()>) {
        if self.result.is_ok() {
            self.result = tell(self.timeline);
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

impl Watcher for TimelineFeed<'_> {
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
        self.tell(|timeline| timeline.enter(state.number, number, state.now));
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

impl Stacks<TimelineFeed<'_>> {
    /// Leaves every function, and returns the first error of the timeline.
    pub(crate) fn close(self) -> io::Result<()> {
        self.finish().watcher.result
    }
}
