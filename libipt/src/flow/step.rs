//! What a flow decoder yields.

use crate::{
    code::{Class, Mode},
    event::Event,
};

/// One thing that the traced processor did, or news about decoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// A block ran.
    Block(Block),
    /// Many blocks ran, with no event between them but the run's [marks](super::Decoder::marks).
    Run(Run),
    /// Something happened between two instructions.
    Event(Event),
    /// The code that follows had run by this value of the time-stamp counter; see
    /// [`Options::report_time`](super::Options::report_time) and
    /// [`Decoder::wake_at`](super::Decoder::wake_at).
    Time(u64),
    /// The trace ends while tracing is on.
    EndOfTrace,
    /// The decoder is about to forget its blocks and transitions, and to use their indices again.
    /// They can be looked up until the next step is taken.
    CacheFull,
    /// The instruction at the image's breakpoint comes next.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    Breakpoint,
    /// An emulated PTWRITE comes next, but the trace does not show all of its value.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    LostPtWrite,
}

impl Step {
    /// How many instructions ran in this step.
    #[inline]
    pub fn instruction_count(&self) -> u64 {
        match self {
            Self::Block(block) => block.instruction_count(),
            Self::Run(run) => run.instruction_count(),
            _ => 0,
        }
    }
}

/// Instructions that ran one after the other without help from the trace.
///
/// A block follows direct jumps and calls, so it need not be contiguous. It ends with a branch
/// that needs trace, at an event, at the end of a section, or after 65,535 instructions.
/// As in libipt, a block next to an error or an event may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub(super) ip: u64,
    pub(super) last_ip: u64,
    pub(super) index: u32,
    pub(super) count: u16,
    pub(super) last_class: Class,
    pub(super) mode: Mode,
    pub(super) taken: Option<bool>,
}

impl Block {
    /// The address of the first instruction.
    #[inline]
    pub fn ip(&self) -> u64 {
        self.ip
    }

    /// The address of the last instruction; that of an empty block is its start.
    #[inline]
    pub fn last_ip(&self) -> u64 {
        self.last_ip
    }

    /// The class of the last instruction.
    #[inline]
    pub fn last_class(&self) -> Class {
        self.last_class
    }

    /// How many instructions it has.
    #[inline]
    pub fn instruction_count(&self) -> u64 {
        self.count.into()
    }

    /// The execution mode.
    #[inline]
    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// If it ends with a conditional branch whose outcome the trace has: whether that was taken.
    #[inline]
    pub fn taken(&self) -> Option<bool> {
        self.taken
    }

    /// A small number. Until [`Step::CacheFull`], blocks with the same index have the same
    /// instructions from the same version of the same image.
    ///
    /// With [`Options::share_code`](super::Options::share_code), they have the same instructions
    /// from the same place in the same buffer, but may lie at other addresses.
    #[inline]
    pub fn index(&self) -> usize {
        self.index as usize
    }
}

/// A stretch of the trace that the fast loop decoded; see
/// [`Decoder::transitions`](super::Decoder::transitions).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub(super) count: u64,
}

impl Run {
    /// How many instructions ran.
    #[inline]
    pub fn instruction_count(&self) -> u64 {
        self.count
    }
}

/// A fixed list of blocks, with the outcomes of their branches; see
/// [`Decoder::blocks`](super::Decoder::blocks).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Transition(pub(super) u32);

impl Transition {
    /// A number below [`Decoder::transition_count`](super::Decoder::transition_count) that stands
    /// for this transition until [`Step::CacheFull`].
    #[inline]
    pub fn index(&self) -> usize {
        self.0 as usize
    }
}
