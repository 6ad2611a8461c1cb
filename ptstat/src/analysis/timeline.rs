//! The calls of a recording in order of time, as they are handed on while it is decoded.

use crate::analysis::profile::{Function, Thread, TimeUnit};
use std::io;

/// When something happened on a thread. Neither value ever decreases on one thread.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Moment {
    /// The time, if the trace has told it by now.
    pub(crate) time: Option<(u64, TimeUnit)>,
    /// The instructions that the thread has run so far: an axis for a trace without timing.
    pub(crate) instructions: u64,
}

impl Moment {
    /// The time without its unit.
    #[inline]
    pub(crate) fn clock(self) -> Option<u64> {
        self.time.map(|(time, _)| time)
    }

    /// The time that has passed since an `earlier` moment of the same thread.
    #[cfg(feature = "cli")]
    #[inline]
    pub(crate) fn since(self, earlier: Self) -> Option<u64> {
        Some(self.clock()? - earlier.clock()?)
    }
}

/// How a function comes on the stack of a [`Timeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Entrance {
    Call,
    /// It was already running.
    Resume,
    /// It was inlined into the function under it.
    #[cfg(feature = "cli")]
    Inline,
}

/// Receives the calls of a recording while it is decoded, so that none need be kept.
///
/// Threads and functions are numbered from zero, in the order that they are announced. On each
/// thread, `enter` and `leave` nest, and every function is left before a gap and before the end.
pub(crate) trait Timeline {
    /// Announces the next thread, before its first use.
    fn thread(&mut self, thread: &Thread) -> io::Result<()>;

    /// Announces the next function, before its first use.
    fn function(&mut self, function: &Function) -> io::Result<()>;

    /// `thread` enters `function`.
    fn enter(
        &mut self,
        thread: usize,
        function: usize,
        entrance: Entrance,
        at: Moment,
    ) -> io::Result<()>;

    /// `thread` leaves the function that it entered last. Unless that `has_returned`, a gap, a switch
    /// of stack or the end of the trace cuts it off.
    fn leave(&mut self, thread: usize, has_returned: bool, at: Moment) -> io::Result<()>;

    /// Some of what `thread` did next is lost, for `reason`.
    fn gap(&mut self, thread: usize, reason: &str, at: Moment) -> io::Result<()>;

    /// Inside a function, `thread` was off the CPU or in code that is not traced.
    fn untraced(&mut self, _thread: usize, _from: Moment, _to: Moment) -> io::Result<()> {
        Ok(())
    }

    /// `thread` has put `value` into the trace.
    fn ptwrite(&mut self, _thread: usize, _value: u64, _at: Moment) -> io::Result<()> {
        Ok(())
    }
}
