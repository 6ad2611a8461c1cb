//! Calls and returns as an iterator.

use crate::analysis::{
    needs::Error,
    pass::{Pass, Source},
    profile::{Function, Thread, TimeUnit},
    stacks::{Stacks, TimelineFeed},
    summary::Summary,
    timeline::{Entrance, Moment, Timeline},
};
use libipt_recording::Reader;
use std::{collections::VecDeque, fmt, io, iter::FusedIterator};

/// Stands for a [function](Calls::function) in the events of one [`Calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FunctionIndex(usize);

/// Stands for a [thread](Calls::thread) in the events of one [`Calls`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ThreadIndex(usize);

impl FunctionIndex {
    /// Functions are numbered from zero as they first appear, so this can index a `Vec`.
    pub fn get(self) -> usize {
        self.0
    }
}

impl ThreadIndex {
    /// Threads are numbered from zero as they first appear, so this can index a `Vec`.
    pub fn get(self) -> usize {
        self.0
    }
}

/// A change in the call stack of a thread.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CallEvent {
    /// What happened.
    pub kind: CallEventKind,
    /// The thread that it happened on.
    pub thread: ThreadIndex,
    /// The number of frames under the function that is entered or left; zero at a gap.
    pub depth: usize,
    /// The time in the [unit](Calls::time_unit) of the recording, once the trace has told it. It
    /// never steps back on one thread.
    pub time: Option<u64>,
    /// How many instructions the thread has run so far. A call instruction counts for the caller,
    /// and a return instruction for the callee.
    pub instructions: u64,
}

/// The kinds of [`CallEvent`].
///
/// On each thread they nest: each `Call` and each `Resume` has its `Return`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CallEventKind {
    /// The function starts.
    Call(FunctionIndex),
    /// The function turns out to be running already, as at the start of the trace, after a gap, in
    /// a coroutine that goes on, or on a return to a caller that the trace had not shown.
    Resume(FunctionIndex),
    /// The function leaves the stack: by a return, a tail call, an exception or a switch of stack,
    /// or because a gap or the end of the trace follows.
    Return(FunctionIndex),
    /// Some of what the thread did next is lost. The text says why, for people.
    Gap(String),
}

/// The calls and returns of a recording, from [`Analyzer::calls`](crate::Analyzer::calls).
///
/// It decodes as it is asked, and holds the events of one run of the decoder at a time. So memory
/// does not grow with the number of calls, and a caller may stop at any point. The events of each
/// thread are in order.
pub struct Calls {
    pass: Pass<Reader>,
    /// `None` once they are closed.
    stacks: Option<Stacks<TimelineFeed<Queue>>>,
    /// Takes over from the queue of `stacks` then.
    rest: Queue,
    unsure: u64,
}

/// The timeline that keeps events until they are asked for.
#[derive(Default)]
struct Queue {
    events: VecDeque<CallEvent>,
    functions: Vec<Function>,
    /// Each with its stack after the last of `events`.
    threads: Vec<(Thread, Vec<FunctionIndex>)>,
}

impl Queue {
    #[inline]
    fn push(&mut self, kind: CallEventKind, thread: usize, at: Moment) {
        self.events.push_back(CallEvent {
            kind,
            thread: ThreadIndex(thread),
            depth: self.threads[thread].1.len(),
            time: at.clock(),
            instructions: at.instructions,
        });
    }
}

impl Timeline for Queue {
    fn thread(&mut self, thread: &Thread) -> io::Result<()> {
        self.threads.push((thread.clone(), Vec::new()));
        Ok(())
    }

    fn function(&mut self, function: &Function) -> io::Result<()> {
        self.functions.push(function.clone());
        Ok(())
    }

    #[inline]
    fn enter(
        &mut self,
        thread: usize,
        function: usize,
        entrance: Entrance,
        at: Moment,
    ) -> io::Result<()> {
        let function = FunctionIndex(function);
        let is_call = entrance == Entrance::Call;
        let kind = if is_call { CallEventKind::Call } else { CallEventKind::Resume };
        self.push(kind(function), thread, at);
        self.threads[thread].1.push(function);
        Ok(())
    }

    #[inline]
    fn leave(&mut self, thread: usize, _: bool, at: Moment) -> io::Result<()> {
        let function = self.threads[thread].1.pop().expect("`enter` and `leave` nest");
        self.push(CallEventKind::Return(function), thread, at);
        Ok(())
    }

    fn gap(&mut self, thread: usize, reason: &str, at: Moment) -> io::Result<()> {
        self.push(CallEventKind::Gap(reason.into()), thread, at);
        Ok(())
    }
}

impl Calls {
    pub(crate) fn new(mut pass: Pass<Reader>) -> Self {
        let mut stacks = pass.feeder(Queue::default());
        pass.start(&mut stacks);
        Self { pass, stacks: Some(stacks), rest: Queue::default(), unsure: 0 }
    }

    /// The function that an event names.
    ///
    /// # Panics
    /// It may, if the event is from another `Calls`.
    pub fn function(&self, index: FunctionIndex) -> &Function {
        &self.queue().functions[index.0]
    }

    /// The thread that an event names.
    ///
    /// # Panics
    /// It may, if the event is from another `Calls`.
    pub fn thread(&self, index: ThreadIndex) -> &Thread {
        &self.queue().threads[index.0].0
    }

    /// What times are counted in. It is known by the first event that has a time.
    pub fn time_unit(&self) -> Option<TimeUnit> {
        self.pass.driver.findings.time_unit
    }

    /// Stops decoding. Before the last event, the summary is of what has been decoded so far, which
    /// may be somewhat more than the events have shown.
    ///
    /// # Errors
    /// [`Error::NoTrace`], if there were no events for that reason.
    pub fn finish(mut self) -> Result<Summary, Error> {
        let is_at_end = self.stacks.is_none();
        self.close();
        let Pass { source, driver } = self.pass;
        let summary = Summary::new(&source, &driver.findings, self.unsure, None);
        if is_at_end {
            Source::finish(source)?;
        }
        Ok(summary)
    }

    fn queue(&self) -> &Queue {
        self.stacks.as_ref().map_or(&self.rest, |stacks| stacks.timeline())
    }

    /// Decodes until there is an event, or to the end.
    fn refill(&mut self) -> Option<CallEvent> {
        if let Some(stacks) = &mut self.stacks {
            while self.pass.advance(stacks) {
                if let Some(event) = stacks.timeline_mut().events.pop_front() {
                    return Some(event);
                }
            }
            self.close();
        }
        self.rest.events.pop_front()
    }

    /// Leaves every function.
    fn close(&mut self) {
        if let Some(stacks) = self.stacks.take() {
            // A queue never fails.
            let closed = stacks.close();
            self.rest = closed.timeline;
            self.unsure = closed.unsure;
        }
    }
}

impl Iterator for Calls {
    type Item = CallEvent;

    #[inline]
    fn next(&mut self) -> Option<CallEvent> {
        let ready = self.stacks.as_mut().and_then(|it| it.timeline_mut().events.pop_front());
        ready.or_else(|| self.refill())
    }
}

impl FusedIterator for Calls {}

impl fmt::Debug for Calls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Calls").field("reader", &self.pass.source).finish_non_exhaustive()
    }
}
