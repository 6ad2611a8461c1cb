//! What a stream and the fast loop tell each other about a run.

use super::{batch_event::Boundary, cache::Extent, cursor::BranchPosition};
use crate::code::Identity;

/// All that a run depends on, besides the trace and the return stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct RunStart {
    pub(super) position: BranchPosition,
    pub(super) ip: u64,
    pub(super) code: Identity,
}

/// The code that a run followed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Followed {
    pub(super) instructions: u64,
    /// The TNT bits and TIPs used.
    pub(super) branches: u16,
    pub(super) last_block: Extent,
    /// Where that block led.
    pub(super) ip: u64,
}

/// What a run that ended with the last branch of a packet did, besides to the time and the return
/// stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunEnd {
    pub(super) followed: Followed,
    pub(super) at: Boundary,
}

/// How a run went.
#[derive(Clone, Copy, Debug)]
pub(super) enum RunOutcome {
    /// The batch was followed to its end, or up to one of its events.
    Complete(RunEnd),
    /// Something did not fit the code, and the walker finds out why. Since its start or its
    /// `last_event`, the run has used so many TNT bits and TIPs.
    Partial { followed: Followed, last_event: Option<Boundary>, bits: u32, tips: u32 },
    /// The first branch did not fit.
    NoProgress,
}

impl RunOutcome {
    /// How many bytes of the batch the stream skips. It reads the rest of a partial run again.
    #[inline]
    pub(super) fn skipped(&self) -> u16 {
        match self {
            Self::Complete(end) => end.at.offset,
            Self::Partial { last_event: Some(boundary), .. } => boundary.offset,
            Self::Partial { .. } | Self::NoProgress => 0,
        }
    }

    #[inline]
    pub(super) fn followed(&self) -> Option<Followed> {
        match *self {
            Self::Complete(RunEnd { followed, .. }) | Self::Partial { followed, .. } => {
                Some(followed)
            }
            Self::NoProgress => None,
        }
    }
}
