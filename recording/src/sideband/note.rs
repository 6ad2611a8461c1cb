//! What reading and applying sideband has to tell.

use super::File;
use crate::{
    fields::index,
    record::{Malformed, Record},
};
use std::{fmt, sync::Arc};

/// A record, or something that came of one. [`display`](Self::display) gives its text.
#[derive(Clone, Debug)]
pub struct Note {
    pub(super) file: Arc<File>,
    pub(super) place: Place,
    pub(super) kind: NoteKind,
}

/// Where a record is, and what it takes to parse it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Place {
    pub(super) file: usize,
    pub(super) offset: u64,
    pub(super) size: u16,
    pub(super) sample_type: u64,
    pub(super) tsc: u64,
}

/// The kinds of [`Note`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoteKind {
    /// A record is due.
    Record,
    /// The record says that something is missing.
    Warning(Warning),
    /// The record cannot be applied, or cannot be read, which ends its file.
    Error(Fault),
    /// Decoding goes on in another process.
    Switch {
        /// That process.
        pid: u32,
    },
}

/// What a record says is missing. It displays as libipt's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Warning {
    /// The kernel dropped records.
    SidebandLost,
    /// The kernel dropped trace.
    TraceLost,
    /// A mapping has no file to read its code from.
    SectionLost,
}

/// What is wrong with a record. It displays as libipt's text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// Its size does not fit its content, most likely because the sample type is wrong.
    WrongSize,
    /// A name in it has no end.
    UnterminatedName,
    /// It needs a [setting](super::Settings) that is missing or invalid.
    BadSettings,
    /// It forks a process whose first thread has another id.
    BadFork,
    /// The file that it maps cannot be read.
    MissingFile,
    /// It maps from past the end of the file.
    PastEndOfFile,
}

impl Note {
    /// What this note is about.
    pub fn kind(&self) -> NoteKind {
        self.kind
    }

    /// The name of the sideband file.
    pub fn file(&self) -> &str {
        &self.file.name
    }

    /// The offset of the record in that file.
    pub fn offset(&self) -> u64 {
        self.place.offset
    }

    pub(super) fn record(&self) -> Result<Record<'_>, Malformed> {
        let bytes = self.file.bytes.get(index(self.place.offset)..).unwrap_or_default();
        let bytes = bytes.get(..self.place.size.into()).ok_or(Malformed::Size)?;
        Record::parse(bytes, self.place.sample_type)
    }

    /// Another note about the same record.
    pub(super) fn with(&self, kind: NoteKind) -> Self {
        Self { kind, ..self.clone() }
    }
}

impl From<Malformed> for Fault {
    fn from(malformed: Malformed) -> Self {
        match malformed {
            Malformed::Size => Self::WrongSize,
            Malformed::UnterminatedName => Self::UnterminatedName,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::SidebandLost => "sideband lost",
            Self::TraceLost => "trace lost",
            Self::SectionLost => "image section lost",
        })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::WrongSize => "decoder out of sync",
            Self::UnterminatedName => "unknown packet",
            Self::BadSettings => "bad configuration",
            Self::BadFork => "internal error",
            Self::MissingFile => "bad file",
            Self::PastEndOfFile => "invalid argument",
        })
    }
}
