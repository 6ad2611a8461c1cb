//! What a stream and the fast loop tell each other about a run.

use super::{cache::Extent, cursor::BranchPosition};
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
    pub(super) last_block: Extent,
    /// Where that block led.
    pub(super) ip: u64,
}

/// What a run that followed its whole batch did, besides to the time and the return stack.
#[derive(Clone, Copy, Debug)]
pub(super) struct RunEnd {
    pub(super) followed: Followed,
    /// The bytes of trace read.
    pub(super) size: usize,
    pub(super) last_ip: Option<u64>,
}

/// How a run went.
#[derive(Clone, Copy, Debug)]
pub(super) enum RunOutcome {
    /// The whole batch was followed.
    Complete(RunEnd),
    /// A branch did not fit the code, after so many TNT bits and TIPs. The walker finds out why.
    Partial { followed: Followed, bits: u32, tips: u32 },
    /// The first branch did not.
    NoProgress,
}
