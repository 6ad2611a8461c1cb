//! Leaving deep and short calls out of a timeline, while it is decoded.
//!
//! A call is held back until it, or something in it, has lasted long enough. So what is kept in
//! memory is one stack for each thread.

use crate::analysis::{
    profile::{Function, Thread},
    timeline::{Entrance, Moment, Timeline},
};
use std::io;

/// With more PTWRITE values waiting, the calls that they wait for are shown, however short.
const MOST_HELD: usize = 1 << 12;

/// Shows another timeline the calls that are shallow and long enough, and every gap and value.
pub(crate) struct Thinned<T> {
    pub(crate) timeline: T,
    levels: usize,
    min_time: u64,
    threads: Vec<ThinnedThread>,
}

#[derive(Default)]
struct ThinnedThread {
    depth: usize,
    /// The innermost frames within the levels, which have not been shown.
    pending: Vec<Pending>,
    /// The values that came after the first of them.
    held: Vec<(u64, Moment)>,
    /// Calls that began before the trace told the time count from here.
    first_time: Option<u64>,
}

struct Pending {
    function: usize,
    entrance: Entrance,
    at: Moment,
    /// How many values are held that came before it.
    held_before: usize,
}

impl<T: Timeline> Thinned<T> {
    /// It keeps the outer `levels`, and in them what lasts at least `min_time`.
    pub(crate) fn new(timeline: T, levels: usize, min_time: u64) -> Self {
        Self { timeline, levels, min_time, threads: Vec::new() }
    }

    /// Shows all that is held back for the thread with this `number`.
    #[inline(never)]
    fn release(&mut self, number: usize) -> io::Result<()> {
        let thread = &mut self.threads[number];
        let mut pending = thread.pending.drain(..).peekable();
        for (index, value) in thread.held.drain(..).map(Some).chain([None]).enumerate() {
            while let Some(it) = pending.next_if(|it| it.held_before <= index) {
                self.timeline.enter(number, it.function, it.entrance, it.at)?;
            }
            value.map_or(Ok(()), |(value, at)| self.timeline.ptwrite(number, value, at))?;
        }
        Ok(())
    }
}

impl<T: Timeline> Timeline for Thinned<T> {
    fn thread(&mut self, thread: &Thread) -> io::Result<()> {
        self.threads.push(ThinnedThread::default());
        self.timeline.thread(thread)
    }

    fn function(&mut self, function: &Function) -> io::Result<()> {
        self.timeline.function(function)
    }

    #[inline]
    fn enter(
        &mut self,
        number: usize,
        function: usize,
        entrance: Entrance,
        at: Moment,
    ) -> io::Result<()> {
        let thread = &mut self.threads[number];
        thread.depth += 1;
        if thread.depth > self.levels {
            return Ok(());
        } else if self.min_time == 0 {
            return self.timeline.enter(number, function, entrance, at);
        }
        thread.first_time = thread.first_time.or(at.clock());
        thread.pending.push(Pending { function, entrance, at, held_before: thread.held.len() });
        Ok(())
    }

    #[inline]
    fn leave(&mut self, number: usize, has_returned: bool, at: Moment) -> io::Result<()> {
        let thread = &mut self.threads[number];
        thread.depth -= 1;
        if thread.depth >= self.levels {
            return Ok(());
        }
        if let Some(frame) = thread.pending.last() {
            let span = frame.at.clock().or(thread.first_time).zip(at.clock());
            if span.is_none_or(|(start, end)| end - start < self.min_time) {
                thread.pending.pop();
                let frees_values = thread.pending.is_empty() && !thread.held.is_empty();
                return if frees_values { self.release(number) } else { Ok(()) };
            }
            self.release(number)?;
        }
        self.timeline.leave(number, has_returned, at)
    }

    fn gap(&mut self, thread: usize, reason: &str, at: Moment) -> io::Result<()> {
        self.timeline.gap(thread, reason, at)
    }

    fn untraced(&mut self, number: usize, from: Moment, to: Moment) -> io::Result<()> {
        let thread = &mut self.threads[number];
        thread.first_time = thread.first_time.or(from.clock());
        if thread.depth >= self.levels || to.since(from).unwrap_or(0) < self.min_time {
            return Ok(());
        }
        self.release(number)?;
        self.timeline.untraced(number, from, to)
    }

    fn ptwrite(&mut self, number: usize, value: u64, at: Moment) -> io::Result<()> {
        let thread = &mut self.threads[number];
        thread.held.push((value, at));
        let is_due = thread.pending.is_empty() || thread.held.len() > MOST_HELD;
        if is_due { self.release(number) } else { Ok(()) }
    }
}
