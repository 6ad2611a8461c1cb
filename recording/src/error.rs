//! Why an input cannot be used at all.

use std::{fmt, io};

/// Why an input cannot be used. The message does not name the file, which the caller knows.
#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The file cannot be read.
    Io(io::Error),
    /// The file is no ELF file, or its program headers are damaged.
    NotElf,
    /// The file does not start as a perf.data does.
    NotPerfData,
    /// The perf.data ends or is damaged before its first trace.
    #[non_exhaustive]
    Damaged {
        /// The offset in the file.
        offset: u64,
        /// What is wrong there.
        reason: &'static str,
    },
    /// The perf.data holds no Intel PT event.
    #[non_exhaustive]
    NoIntelPt {
        /// The names of the events that it does hold.
        events: Vec<String>,
    },
    /// The input has more of something than is supported.
    #[non_exhaustive]
    TooMany {
        /// What there is too much of.
        what: &'static str,
        /// The most that is supported.
        limit: u64,
    },
    /// The folder has no description of an lldb trace bundle.
    NoBundle,
    /// The description of an lldb trace bundle is wrong.
    #[non_exhaustive]
    BadBundle {
        /// Where, such as `processes[0].pid`. It is empty if no one member is at fault.
        member: String,
        /// What is wrong there.
        reason: String,
    },
}

impl Error {
    pub(crate) fn check_limit(count: u64, limit: u64, what: &'static str) -> Result<(), Self> {
        if count > limit { Err(Self::TooMany { what, limit }) } else { Ok(()) }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Io(error) => error.fmt(f),
            Self::NotElf => f.write_str("not an ELF file, or a damaged one"),
            Self::NotPerfData => f.write_str("not a perf.data file from an x86 machine"),
            Self::Damaged { offset, reason } => {
                write!(f, "perf.data is truncated or damaged at offset {offset:#x}: {reason}")
            }
            Self::NoIntelPt { events } => {
                let held = if events.is_empty() { "no events".into() } else { events.join(", ") };
                write!(
                    f,
                    "no Intel PT trace in this perf.data, which holds {held}; \
                     record one with `perf record -e intel_pt//u -- PROGRAM`"
                )
            }
            Self::TooMany { what, limit } => write!(f, "over the limit of {limit} {what}"),
            Self::NoBundle => f.write_str("not an lldb trace bundle: it has no trace.json"),
            Self::BadBundle { member, reason } => {
                let colon = if member.is_empty() { "" } else { ": " };
                write!(f, "bad description of an lldb trace bundle: {member}{colon}{reason}")
            }
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}
