//! Passing the changes of the stacks on to a [`Timeline`].

use super::{Break, Callee, Finished, Serial, Spent, Stacks, Watcher};
use crate::analysis::{
    clock::RealClock,
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
    timeline::{Entrance, Moment, Timeline},
};
use std::io;

/// The watcher that feeds a timeline.
pub(crate) struct TimelineFeed<T> {
    timeline: T,
    thread_count: usize,
    function_count: u32,
    /// By [`FunctionId`], of those that have been announced.
    function_numbers: Vec<Option<u32>>,
    /// After an error the timeline is told no more.
    result: io::Result<()>,
}

#[derive(Default)]
pub(crate) struct TimelineThread {
    /// A thread is announced when it first does something.
    unannounced: Option<Thread>,
    number: usize,
    now: Moment,
    clock: RealClock,
    /// Without the `inlined` calls.
    depth: usize,
    /// Those that are open, each with the depth of the frame that it is in.
    inlined: Vec<(usize, InlinedCall)>,
    /// Its frames are being left, although they have not returned.
    is_cut_off: bool,
}

/// An inlined function, and the line of its call. That tells two calls in a row apart.
pub(crate) type InlinedCall = (FunctionId, Option<u32>);

impl<T: Timeline> TimelineFeed<T> {
    pub(crate) fn new(timeline: T) -> Self {
        let (thread_count, function_count, function_numbers) = Default::default();
        Self { timeline, thread_count, function_count, function_numbers, result: Ok(()) }
    }

    #[inline]
    fn tell(&mut self, tell: impl FnOnce(&mut T) -> io::Result<()>) {
        if self.result.is_ok()
            && let Err(error) = tell(&mut self.timeline)
        {
            self.result = Err(error);
        }
    }

    #[cold]
    fn announce_thread(&mut self, state: &mut TimelineThread) {
        if let Some(thread) = state.unannounced.take() {
            state.number = self.thread_count;
            self.thread_count += 1;
            self.tell(|timeline| timeline.thread(&thread));
        }
    }

    #[cold]
    fn announce_function(&mut self, id: FunctionId, functions: &Functions) -> u32 {
        let (numbers, number) = (&mut self.function_numbers, self.function_count);
        numbers.resize(numbers.len().max(id.index() + 1), None);
        numbers[id.index()] = Some(number);
        self.function_count += 1;
        self.tell(|timeline| timeline.function(functions.get(id)));
        number
    }

    #[inline]
    fn tell_entry(
        &mut self,
        state: &mut TimelineThread,
        id: FunctionId,
        entrance: Entrance,
        functions: &Functions,
    ) {
        if state.unannounced.is_some() {
            self.announce_thread(state);
        }
        let known = self.function_numbers.get(id.index()).copied().flatten();
        let number = known.unwrap_or_else(|| self.announce_function(id, functions));
        self.tell(|timeline| timeline.enter(state.number, number as usize, entrance, state.now));
    }

    #[inline]
    fn tell_exit(&mut self, state: &TimelineThread) {
        self.tell(|timeline| timeline.leave(state.number, !state.is_cut_off, state.now));
    }

    /// The innermost frame goes on inside these inlined `calls`, the outermost first.
    #[cfg(feature = "cli")]
    pub(super) fn go_inside(
        &mut self,
        state: &mut TimelineThread,
        calls: &[InlinedCall],
        functions: &Functions,
    ) {
        let first = state.inlined.partition_point(|&(depth, _)| depth < state.depth);
        let open = state.inlined[first..].iter().map(|(_, call)| call);
        let kept = open.zip(calls).take_while(|(open, call)| open == call).count();
        (first + kept..state.inlined.len()).for_each(|_| self.tell_exit(state));
        state.inlined.truncate(first + kept);
        for &call in &calls[kept..] {
            self.tell_entry(state, call.0, Entrance::Inline, functions);
            state.inlined.push((state.depth, call));
        }
    }
}

impl<T: Timeline> Watcher for TimelineFeed<T> {
    type PerThread = TimelineThread;

    fn new_thread(&mut self, thread: &Thread) -> TimelineThread {
        TimelineThread { unannounced: Some(thread.clone()), ..TimelineThread::default() }
    }

    #[inline]
    fn enter(&mut self, state: &mut TimelineThread, callee: Callee, functions: &mut Functions) {
        let entrance = if callee.is_call { Entrance::Call } else { Entrance::Resume };
        self.tell_entry(state, callee.function, entrance, functions);
        state.depth += 1;
    }

    #[inline]
    fn leave(&mut self, state: &mut TimelineThread) {
        // The function itself goes last.
        loop {
            self.tell_exit(state);
            if state.inlined.pop_if(|(depth, _)| *depth == state.depth).is_none() {
                break;
            }
        }
        state.depth -= 1;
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

    fn set_aside(&mut self, state: &mut TimelineThread, _: impl Iterator<Item = Serial>, _: Break) {
        state.is_cut_off = true;
    }

    fn ptwrite(&mut self, state: &mut TimelineThread, value: u64) {
        self.announce_thread(state);
        self.tell(|timeline| timeline.ptwrite(state.number, value, state.now));
    }

    fn restart(&mut self, state: &mut TimelineThread, reason: Option<&str>) {
        state.is_cut_off = false;
        if let Some(reason) = reason {
            state.clock = RealClock::default();
            self.announce_thread(state);
            self.tell(|timeline| timeline.gap(state.number, reason, state.now));
        }
    }

    #[inline]
    fn spend(&mut self, state: &mut TimelineThread, spent: Spent) {
        state.now.instructions += spent.instructions;
    }

    #[inline]
    fn elapse(&mut self, state: &mut TimelineThread, now: Option<(u64, TimeUnit)>, time: u64) {
        let before = state.now;
        if now.map(|(now, _)| now) > before.clock() {
            state.now.time = now;
        }
        if state.clock.advance(now, time) != 0 && state.depth != 0 && before != state.now {
            self.tell(|timeline| timeline.untraced(state.number, before, state.now));
        }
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
