//! Passing the changes of the stacks on to a [`Timeline`].

use super::{Entry, Leg, Stacks, Watcher};
use crate::analysis::{
    Elapsed,
    functions::{FunctionId, Functions},
    profile::{Moment, Thread, Timeline},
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

pub(crate) struct Track {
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

    fn announce(&mut self, track: &mut Track) {
        if let Some(thread) = track.unannounced.take() {
            track.number = self.thread_count;
            self.thread_count += 1;
            self.tell(|timeline| timeline.thread(&thread));
        }
    }
}

impl Watcher for TimelineFeed<'_> {
    type Track = Track;

    fn new_track(&mut self, thread: &Thread) -> Track {
        Track { unannounced: Some(thread.clone()), number: 0, now: Moment::default() }
    }

    fn enter(&mut self, track: &mut Track, entry: Entry, functions: &mut Functions) {
        self.announce(track);
        let next = self.function_numbers.len();
        let number = *self.function_numbers.entry(entry.function).or_insert(next);
        if number == next {
            self.tell(|timeline| timeline.function(functions.get(entry.function)));
        }
        self.tell(|timeline| timeline.enter(track.number, number, track.now));
    }

    fn leave(&mut self, track: &mut Track) {
        self.tell(|timeline| timeline.leave(track.number, track.now));
    }

    /// What has been told cannot be taken back, so the caller starts only now.
    fn discover(&mut self, track: &mut Track, caller: FunctionId, functions: &mut Functions) {
        self.enter(track, Entry { function: caller, is_call: false }, functions);
    }

    fn restart(&mut self, track: &mut Track, reason: Option<&str>) {
        if let Some(reason) = reason {
            self.announce(track);
            self.tell(|timeline| timeline.gap(track.number, reason, track.now));
        }
    }

    fn spend(&mut self, track: &mut Track, leg: &Leg) {
        track.now.instructions += u64::from(leg.instructions);
    }

    fn elapse(&mut self, track: &mut Track, elapsed: Elapsed) {
        let latest = [track.now.time, elapsed.now].into_iter().flatten();
        track.now.time = latest.max_by_key(|&(time, _)| time);
    }

    fn has_failed(&self) -> bool {
        self.result.is_err()
    }
}

impl Stacks<TimelineFeed<'_>> {
    /// Leaves every function, and returns the first error of the timeline.
    pub(crate) fn close(self) -> io::Result<()> {
        self.finish().0.result
    }
}
