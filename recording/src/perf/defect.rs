//! What a perf.data may lack, and how that is worded.

use super::Source;
use std::fmt;

/// Something that is missing from a perf.data, though the rest can be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Defect {
    /// The file ends too early.
    Truncated {
        /// The size of the file.
        offset: u64,
    },
    /// perf never finished the file, as when it is killed.
    Unfinished {
        /// The size of the file.
        offset: u64,
    },
    /// Nothing can be read from this record on.
    Damaged {
        /// The offset of the record in the file.
        offset: u64,
    },
    /// This many records make no sense and were skipped.
    BadRecords(u64),
    /// The kernel dropped this many records, which may have told of mappings or switches.
    LostRecords(u64),
    /// Threads or mappings changed during the trace, but nothing says when.
    NoTimestamps,
    /// The 56 bits of the TSC that the trace has started again from 0 during the recording.
    TscWraps,
    /// A trace that a bundle names cannot be read.
    NoTrace(Source),
    /// The context switches of a CPU in a bundle cannot be read, so its threads are not known.
    #[non_exhaustive]
    NoSwitches {
        /// The number of the CPU.
        cpu: u32,
    },
}

impl Defect {
    pub(crate) fn of_records(bad: u64, lost: u64) -> impl Iterator<Item = Self> {
        let bad = (bad != 0).then_some(Self::BadRecords(bad));
        bad.into_iter().chain((lost != 0).then_some(Self::LostRecords(lost)))
    }
}

impl fmt::Display for Defect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const DECODED: &str = "what comes before is decoded";
        match *self {
            Self::Truncated { offset } => {
                write!(f, "the file is truncated at offset {offset:#x} ({offset}); {DECODED}")
            }
            Self::Unfinished { offset } => write!(
                f,
                "perf never finished the file, so it is truncated at offset {offset:#x} \
                 ({offset}); {DECODED}"
            ),
            Self::Damaged { offset } => {
                write!(f, "the file is damaged at offset {offset:#x} ({offset}); {DECODED}")
            }
            Self::BadRecords(count) => write!(f, "damaged records skipped: {count}"),
            Self::LostRecords(count) => write!(
                f,
                "records lost while recording: {count}; mappings and threads may be wrong, \
                 so record with a larger buffer (`perf record -m 1024`)"
            ),
            Self::NoTimestamps => f.write_str(
                "threads or mappings changed, but the recording does not say when, so code may \
                 be misread; record per CPU and with tsc=1, as perf does by default",
            ),
            Self::TscWraps => f.write_str(
                "the time stamps start again from 0 during the recording, as they do about once \
                 a year, so times, threads and mappings may be wrong; record again",
            ),
            Self::NoTrace(source) => write!(f, "the trace of {source} cannot be read"),
            Self::NoSwitches { cpu } => write!(
                f,
                "the threads on cpu {cpu} are not known, as its context switches cannot be read"
            ),
        }
    }
}
