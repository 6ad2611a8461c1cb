//! What makes a result less sure, though nothing shows that it is wrong.

use std::fmt;

/// A reason for care that is not one of the [losses](crate::Losses); see
/// [`Reader::caveats`](crate::Reader::caveats). It displays as a line of advice.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Caveat {
    /// The kernel's code is from a vmlinux, which lacks what the kernel rewrote when it booted.
    Vmlinux,
    /// The kernel's code is from a copy of kcore that was made at another time.
    #[non_exhaustive]
    CachedKcore {
        /// Its path.
        file: String,
    },
    /// Code changed during the trace, whose clock moves too seldom to tell exactly where.
    CoarseClock,
    /// The trace does not show the whole value of this many emulated PTWRITEs.
    LostPtWrites(u64),
    /// A `perf-PID.map` has several names for an address.
    #[non_exhaustive]
    AmbiguousMap {
        /// Its name.
        file: String,
    },
    /// A `perf-PID.map` has lines that make no sense.
    #[non_exhaustive]
    BadMap {
        /// Its name.
        file: String,
        /// How many.
        bad_lines: u64,
    },
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vmlinux => f.write_str(
                "the kernel's code is from a vmlinux, so its boot-time patches are missing and \
                 other instructions may have run there; `perf record --kcore` records them",
            ),
            Self::CachedKcore { file } => write!(
                f,
                "the kernel's code is from {file}, a copy from another time than the recording, \
                 so the patches in between are missing; `perf record --kcore` records them"
            ),
            Self::CoarseClock => f.write_str(
                "code changed during the trace, whose clock can lag by a whole PSB period, so the \
                 result is unsure around each change; record with mtc=1, as perf does by default",
            ),
            Self::LostPtWrites(count) => write!(
                f,
                "emulated PTWRITEs without a value: {count}; a context switch, a loss or the end \
                 of the trace came between their 64 branches"
            ),
            Self::AmbiguousMap { file } => write!(
                f,
                "{file}: it has several names for one address and no times, so names are unsure; \
                 the last is used"
            ),
            Self::BadMap { file, bad_lines } => write!(
                f,
                "{file}: lines skipped: {bad_lines}; each must be UTF-8 text with a hexadecimal \
                 start, a hexadecimal size and a name"
            ),
        }
    }
}
