//! What a reader yields.

use crate::{
    perf::{Gap, Source, Thread},
    sideband::Note,
};
use libipt::{Error, flow::Step};
use std::fmt;

/// One thing that a [`Reader`](super::Reader) has to tell.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Item {
    /// A step of the decoder. [`Step::CacheFull`] comes whatever the selection.
    Step(Step),
    /// An error of the decoder, which recovers by itself. Its offset counts from the start of the
    /// current [piece](crate::perf::Piece).
    Error(Error),
    /// What follows is from another stream or thread, or the thread has a new name. Only a
    /// perf.data has these. Status updates do not bring one about.
    Context(Context),
    /// Trace is missing here: from the current stream, or from the current thread, which ran on a
    /// CPU whose trace of that time is absent.
    Gap(Gap),
    /// A record of a sideband file, or what came of it. These come whatever the selection.
    Sideband(Note),
    /// Something was lost in a part that the selection hides.
    Hidden(Loss),
    /// A step of the [lead-in](super::Reader::show_lead_in).
    #[doc(hidden)] // internal to the tools, and not a stable API
    LeadIn(Step),
}

/// What was lost in a hidden part.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// The decoder had an error.
    Error(Error),
    /// The processor dropped packets.
    Overflow,
    /// Trace is missing.
    Gap(Gap),
}

/// Where and for whom code ran. It displays as `cpu 3, pid 3174, tid 3175, worker`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Context {
    /// The stream of a perf.data.
    pub source: Option<Source>,
    /// The thread, if the recording says.
    pub thread: Option<Thread>,
}

impl fmt::Display for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(Thread { pid, tid, name }) = &self.thread else {
            return self.source.map_or(Ok(()), |source| source.fmt(f));
        };
        if let Some(cpu @ Source::Cpu(_)) = self.source {
            write!(f, "{cpu}, ")?;
        }
        write!(f, "pid {}, tid {}", pid.cast_signed(), tid.cast_signed())?;
        if name.is_empty() { Ok(()) } else { write!(f, ", {name}") }
    }
}
