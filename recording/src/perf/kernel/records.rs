//! The records in which the kernel tells of changes to its own code: TEXT_POKE and KSYMBOL.

use crate::{
    Error, Timebase,
    fields::{Fields, until_nul},
    record::{Header, Record},
};
use libipt::Bytes;
use std::ops::Range;

pub(crate) const KSYMBOL: u32 = 17;
pub(crate) const TEXT_POKE: u32 = 20;

const MAX_CHANGES: u64 = 10_000_000;

/// Ranges are those of [`Changes::bytes`].
#[derive(Clone, Debug)]
pub(super) enum Change {
    /// Code appears if there are no `old` bytes, and is withdrawn if there are no `new` ones.
    Poke { address: u64, old: Range<usize>, new: Range<usize> },
    /// Code that the kernel generates gets a name, or is freed.
    Symbol { address: u64, size: u64, name: Range<usize>, is_removal: bool },
}

/// The changes in the order of the file, which is not that of time.
#[derive(Default)]
pub(crate) struct Log {
    list: Vec<(Option<u64>, Change)>,
    bytes: Vec<u8>,
}

/// The changes in order, each with the TSC from which on it holds for all CPUs.
#[derive(Default)]
pub(crate) struct Changes {
    pub(super) list: Vec<(u64, Change)>,
    pub(super) bytes: Bytes,
    /// Code that may have run was changed at no known time.
    pub(crate) is_ambiguous: bool,
}

impl Log {
    /// Adds the record `bytes`, which `record` has the header and the trailer of. `None` if it makes
    /// no sense.
    pub(crate) fn add(&mut self, record: &Record<'_>, bytes: &[u8]) -> Result<Option<()>, Error> {
        if !record.header.is_from_guest() {
            let body = Fields::at(bytes, Header::SIZE.into());
            let Some(change) = self.read(record.header.kind, body) else { return Ok(None) };
            self.list.push((record.trailer.time, change));
        }
        Error::check_limit(self.list.len() as u64, MAX_CHANGES, "changes of kernel code").map(Some)
    }

    fn read(&mut self, kind: u32, mut body: Fields<'_>) -> Option<Change> {
        const REMOVAL: u16 = 1;
        let address = body.u64()?;
        Some(if kind == TEXT_POKE {
            let (old_size, new_size) = (body.u16()?, body.u16()?);
            let (old, new) = (body.bytes(old_size.into())?, body.bytes(new_size.into())?);
            Change::Poke { address, old: self.keep(old), new: self.keep(new) }
        } else {
            let (size, _kind, flags) = (body.u32()?.into(), body.u16()?, body.u16()?);
            let name = self.keep(until_nul(body.0));
            Change::Symbol { address, size, name, is_removal: flags & REMOVAL != 0 }
        })
    }

    fn keep(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }

    /// Without a `timebase`, everything counts as having happened before the trace.
    pub(crate) fn into_changes(mut self, timebase: Option<Timebase>) -> Changes {
        self.list.sort_by_key(|change| change.0);
        let (mut is_ambiguous, mut now) = (false, 0);
        let in_trace_time = |(time, change): (Option<u64>, Change)| {
            let tsc = timebase.zip(time).map(|(timebase, time)| timebase.tsc(time));
            let (replaces, frees) = match &change {
                Change::Poke { old, new, .. } => (!old.is_empty(), new.is_empty()),
                Change::Symbol { is_removal, .. } => (*is_removal, *is_removal),
            };
            is_ambiguous |= replaces && tsc.is_none();
            now = now.max(tsc.unwrap_or(0));
            // Code that was freed at no known time may have run until the end.
            (tsc.is_some() || !frees).then_some((now, change))
        };
        let list = self.list.into_iter().filter_map(in_trace_time).collect();
        Changes { list, bytes: self.bytes.into(), is_ambiguous }
    }
}

impl Changes {
    /// The TSC from which on nothing changes.
    pub(crate) fn last(&self) -> u64 {
        self.list.last().map_or(0, |change| change.0)
    }
}
