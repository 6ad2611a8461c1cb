//! A branch together with where it led.

/// A branch that needs trace, and the address that it led to. Direct jumps and calls are no edges,
/// as they add nothing to the edge before them. A branch that stops tracing is one if the trace names
/// its target, as it does where that lies outside the address filters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Edge {
    /// The address of the branch.
    pub from: u64,
    /// The target or, if a conditional branch was not taken, the address after it.
    pub to: u64,
}

impl Edge {
    /// Its counter in a [map](super::EdgeDecoder::fill_map) of `len` bytes. That is the same in every
    /// run.
    pub fn index_in(self, len: usize) -> usize {
        index_of(self.hash(), len)
    }

    #[inline]
    pub(super) fn hash(self) -> u32 {
        source_hash(self.from) ^ target_hash(self.to)
    }
}

/// A longer map is not used beyond this.
pub(super) const MOST_COUNTERS: usize = 1 << 28;

// As in AFL, each end has a hash of its own. So both can be worked out before they meet.

#[inline]
pub(super) fn source_hash(from: u64) -> u32 {
    target_hash(!from)
}

#[inline]
pub(super) fn target_hash(to: u64) -> u32 {
    let mixed = to.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ mixed >> 32).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 32) as u32
}

#[inline(always)]
pub(super) fn index_of(hash: u32, len: usize) -> usize {
    ((u64::from(hash) * len.min(MOST_COUNTERS) as u64) >> 32) as usize
}
