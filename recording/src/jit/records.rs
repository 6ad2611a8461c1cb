//! The header and the records of a jitdump.

use crate::{
    CodeFile, Problem,
    fields::{Fields, index, until_nul},
    files::evict_passed,
};
use libipt::Bytes;
use std::ops::Range;

const MAGIC: &[u8] = b"DTiJ";
const HEADER_SIZE: usize = 40;
/// Every record starts with its kind, its size and its time.
const PREFIX_SIZE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    size: usize,
    /// As the process saw it, which differs in a container.
    pub(crate) pid: u32,
    /// Times are values of the TSC, and not nanoseconds of CLOCK_MONOTONIC.
    pub(crate) has_tsc: bool,
    /// V8, the engine of Node.js, wrote it.
    pub(crate) is_from_v8: bool,
}

/// Says why `bytes` do not start as a jitdump does.
#[doc(hidden)] // internal to the tools, and not a stable API
pub fn check_header(bytes: &[u8]) -> Result<(), &'static str> {
    Header::read(bytes).map(drop)
}

impl Header {
    /// That of `file`, or why it cannot be used.
    pub(crate) fn of(file: &CodeFile) -> Result<Self, Problem> {
        Self::read(&file.content.clone()?).map_err(|reason| Problem::Unused(reason.into()))
    }

    pub(crate) fn read(bytes: &[u8]) -> Result<Self, &'static str> {
        /// ELF's numbers for no machine, the 80386 and x86-64.
        const MACHINES: [u32; 3] = [0, 3, 62];
        /// What V8 puts into the unused field.
        const V8_FILLER: u32 = 0xdead_beef;
        if bytes.is_empty() {
            return Err("it is empty; a runtime that is killed may not have written its jitdump");
        }
        let mut fields = Fields(bytes.strip_prefix(MAGIC).ok_or("it is not a jitdump")?);
        let mut read = || {
            let (_version, size, machine) = (fields.u32()?, fields.u32()?, fields.u32()?);
            let (unused, pid, _time) = (fields.u32()?, fields.u32()?, fields.u64()?);
            let (size, has_tsc) = (index(size.into()), fields.u64()? & 1 != 0);
            let header = Self { size, pid, has_tsc, is_from_v8: unused == V8_FILLER };
            (HEADER_SIZE..=bytes.len()).contains(&size).then_some((header, machine))
        };
        let (header, machine) = read().ok_or("the jitdump's header is cut short or damaged")?;
        MACHINES.contains(&machine).then_some(header).ok_or("the jitdump is not of x86 code")
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Record {
    /// Where it lies in the file, as do all other ranges here.
    pub(crate) place: Range<usize>,
    pub(crate) time: u64,
    pub(crate) body: Body,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Load(Load),
    /// The code of the load with this `index` appears at another `address`.
    Move {
        pid: u32,
        address: u64,
        size: u64,
        index: u64,
    },
    /// The source lines of the next load at `address`.
    Lines {
        address: u64,
        count: u64,
        entries: Range<usize>,
    },
    /// Nothing that decoding needs.
    Other,
    /// Its parts do not fit its size.
    Malformed,
}

#[derive(Clone, Debug)]
pub(crate) struct Load {
    pub(crate) pid: u32,
    pub(crate) address: u64,
    pub(crate) index: u64,
    pub(crate) name: Range<usize>,
    pub(crate) code: Range<usize>,
}

/// Why no more records can be read, from this offset on.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    Cut(usize),
    Damaged(usize),
}

/// The records of the dump `file`, up to the first [`Stop`].
pub(crate) fn all(file: &Bytes, header: Header) -> impl Iterator<Item = Result<Record, Stop>> {
    let mut next = header.size;
    std::iter::from_fn(move || {
        let record = (next < file.len()).then(|| Record::read(file, next))?;
        let end = record.as_ref().map_or(file.len(), |record| record.place.end);
        evict_passed(file, std::mem::replace(&mut next, end)..end);
        Some(record)
    })
}

impl Record {
    /// The record at offset `start` of `file`.
    pub(crate) fn read(file: &[u8], start: usize) -> Result<Self, Stop> {
        let mut fields = Fields::at(file, start as u64);
        let mut prefix = || Some((fields.u32()?, index(fields.u32()?.into()), fields.u64()?));
        let (kind, size, time) = prefix().ok_or(Stop::Cut(start))?;
        let body_size = size.checked_sub(PREFIX_SIZE).ok_or(Stop::Damaged(start))?;
        let body = fields.bytes(body_size as u64).ok_or(Stop::Cut(start))?;
        let body = Body::read(kind, Fields(body), start + size).unwrap_or(Body::Malformed);
        Ok(Self { place: start..start + size, time, body })
    }
}

impl Body {
    /// `fields` reach up to the offset `end`.
    fn read(kind: u32, mut fields: Fields<'_>, end: usize) -> Option<Self> {
        Some(match kind {
            0 => {
                let (pid, _tid, _vma) = (fields.u32()?, fields.u32()?, fields.u64()?);
                let (address, size, number) = (fields.u64()?, index(fields.u64()?), fields.u64()?);
                // The name may be padded, so the code is found from the end.
                let name_size = until_nul(&fields.0[..fields.0.len().checked_sub(size)?]).len();
                let name_start = end - fields.0.len();
                let (name, code) = (name_start..name_start + name_size, end - size..end);
                Self::Load(Load { pid, address, index: number, name, code })
            }
            1 => {
                let (pid, _tid, _vma) = (fields.u32()?, fields.u32()?, fields.u64()?);
                let (_old_address, address) = (fields.u64()?, fields.u64()?);
                Self::Move { pid, address, size: fields.u64()?, index: fields.u64()? }
            }
            2 => {
                let (address, count) = (fields.u64()?, fields.u64()?);
                Self::Lines { address, count, entries: end - fields.0.len()..end }
            }
            _ => Self::Other,
        })
    }
}
