//! The start of a perf.data, which says where its parts are.

use super::{Defect, event::Events, features::Features};
use crate::{
    Error,
    fields::{Fields, index},
};
use std::ops::Range;

pub(super) const MAGIC: &[u8] = b"PERFILE2";

/// A file written to a pipe has no more header than the magic and this size.
const PIPE_HEADER_SIZE: u64 = 16;

/// Where the records are.
pub(super) struct Layout {
    pub(super) records: Range<usize>,
    /// What the header already shows to be missing.
    pub(super) defect: Option<Defect>,
}

#[derive(Clone, Copy)]
struct Section {
    offset: u64,
    size: u64,
}

impl Section {
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { offset: fields.u64()?, size: fields.u64()? })
    }

    fn end(self) -> u64 {
        self.offset.saturating_add(self.size)
    }

    fn of(self, file: &[u8]) -> Option<&[u8]> {
        file.get(index(self.offset)..index(self.end()))
    }
}

/// Reads the header, and the events and features that it points to.
pub(super) fn read(
    file: &[u8],
    events: &mut Events,
    features: &mut Features,
) -> Result<Layout, Error> {
    let mut fields = Fields(file.strip_prefix(MAGIC).ok_or(Error::NotPerfData)?);
    let offset = file.len() as u64;
    let cut = || Error::Damaged { offset, reason: "the file ends inside its header" };
    if fields.u64().ok_or_else(cut)? == PIPE_HEADER_SIZE {
        return Ok(Layout { records: index(PIPE_HEADER_SIZE)..file.len(), defect: None });
    }
    let entry_size = fields.u64().ok_or_else(cut)?;
    let mut section = || Section::read(&mut fields).ok_or_else(cut);
    let (attributes, data, _event_types) = (section()?, section()?, section()?);
    // No feature that matters here is beyond the first word of the bitmap.
    let present = fields.u64().ok_or_else(cut)?;

    let mut entries = Fields(attributes.of(file).ok_or_else(cut)?);
    while let Some(entry) = entries.bytes(entry_size) {
        let Some((attribute, ids)) = entry.split_last_chunk::<16>() else {
            return Err(Error::Damaged { offset: 16, reason: "its events have no size" });
        };
        let ids = Section::read(&mut Fields(ids)).and_then(|ids| ids.of(file));
        events.add(attribute, ids.ok_or_else(cut)?)?;
    }

    let start = index(data.offset).min(file.len());
    // perf fills in the size, and appends the features, when it finishes.
    if data.size == 0 {
        return Ok(Layout {
            records: start..file.len(),
            defect: Some(Defect::Unfinished { offset }),
        });
    }
    let mut complete = data.end() <= offset;
    let mut table = Fields::at(file, data.end());
    for feature in (0..u64::BITS.into()).filter(|bit| present >> bit & 1 != 0) {
        match Section::read(&mut table).and_then(|section| section.of(file)) {
            Some(bytes) => features.read(feature, bytes),
            None => complete = false,
        }
    }
    let records = start..index(data.end()).min(file.len());
    Ok(Layout { records, defect: (!complete).then_some(Defect::Truncated { offset }) })
}
