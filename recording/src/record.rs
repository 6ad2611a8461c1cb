//! The kernel's perf_event records, as they stand in sideband files and in a perf.data.

use crate::{
    BuildId,
    fields::{Fields, until_nul},
};

/// The bits of an event's `sample_type`.
pub(crate) mod sample_type {
    pub(crate) const IP: u64 = 1;
    pub(crate) const TID: u64 = 1 << 1;
    pub(crate) const TIME: u64 = 1 << 2;
    pub(crate) const ADDR: u64 = 1 << 3;
    pub(crate) const READ: u64 = 1 << 4;
    pub(crate) const CALLCHAIN: u64 = 1 << 5;
    pub(crate) const ID: u64 = 1 << 6;
    pub(crate) const CPU: u64 = 1 << 7;
    pub(crate) const PERIOD: u64 = 1 << 8;
    pub(crate) const STREAM_ID: u64 = 1 << 9;
    pub(crate) const RAW: u64 = 1 << 10;
    pub(crate) const BRANCH_STACK: u64 = 1 << 11;
    pub(crate) const REGS_USER: u64 = 1 << 12;
    pub(crate) const STACK_USER: u64 = 1 << 13;
    pub(crate) const WEIGHT: u64 = 1 << 14;
    pub(crate) const DATA_SRC: u64 = 1 << 15;
    pub(crate) const IDENTIFIER: u64 = 1 << 16;
    pub(crate) const TRANSACTION: u64 = 1 << 17;
    pub(crate) const REGS_INTR: u64 = 1 << 18;
    pub(crate) const PHYS_ADDR: u64 = 1 << 19;
    pub(crate) const AUX: u64 = 1 << 20;
    pub(crate) const CGROUP: u64 = 1 << 21;
    pub(crate) const DATA_PAGE_SIZE: u64 = 1 << 22;
    pub(crate) const CODE_PAGE_SIZE: u64 = 1 << 23;
    pub(crate) const WEIGHT_STRUCT: u64 = 1 << 24;

    /// Those that also shape the trailer of records other than samples.
    pub(crate) const TRAILER: u64 = TID | TIME | ID | STREAM_ID | CPU | IDENTIFIER;
}

/// What every record starts with.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Header {
    pub(crate) kind: u32,
    pub(crate) misc: u16,
    /// The size of the whole record.
    pub(crate) size: u16,
}

impl Header {
    pub(crate) const SIZE: u16 = 8;

    pub(crate) fn read(fields: &mut Fields<'_>) -> Option<Self> {
        Some(Self { kind: fields.u32()?, misc: fields.u16()?, size: fields.u16()? })
    }

    pub(crate) fn is_from_kernel(&self) -> bool {
        self.misc & 7 == 1
    }

    pub(crate) fn is_from_guest(&self) -> bool {
        matches!(self.misc & 7, 4 | 5)
    }

    /// The bit that means "exec" in COMM and FORK, "out" in a switch and "no code" in a mapping.
    pub(crate) fn variant_bit(&self) -> bool {
        self.misc & 0x2000 != 0
    }
}

/// A thread and its process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Task {
    pub(crate) pid: u32,
    pub(crate) tid: u32,
}

impl Task {
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        fields.u64().map(Self::from_word)
    }

    pub(crate) fn from_word(word: u64) -> Self {
        Self { pid: word as u32, tid: (word >> 32) as u32 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Record<'a> {
    pub(crate) header: Header,
    pub(crate) body: Body<'a>,
    pub(crate) trailer: Trailer,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Body<'a> {
    Mmap(Mmap<'a>),
    Lost {
        id: u64,
        lost: u64,
    },
    Comm {
        task: Task,
        name: &'a [u8],
        exec: bool,
    },
    Exit(Lineage),
    Fork(Lineage),
    Throttle {
        on: bool,
        time: u64,
        id: u64,
        stream_id: u64,
    },
    Aux {
        offset: u64,
        size: u64,
        flags: u64,
    },
    ItraceStart(Task),
    LostSamples(u64),
    /// Only the CPU-wide form names the `other` task.
    Switch {
        out: bool,
        other: Option<Task>,
    },
    Unknown,
}

/// The flag of an AUX record that says that trace was lost after it.
pub(crate) const AUX_TRUNCATED: u64 = 1;
/// The flag that says that tracing was stopped from outside, as VMXON does on some processors.
pub(crate) const AUX_PARTIAL: u64 = 4;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Mmap<'a> {
    pub(crate) task: Task,
    pub(crate) address: u64,
    pub(crate) size: u64,
    pub(crate) offset: u64,
    pub(crate) details: Option<MmapDetails>,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) name: &'a [u8],
}

/// What MMAP2 adds to MMAP.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MmapDetails {
    pub(crate) major: u32,
    pub(crate) minor: u32,
    pub(crate) inode: u64,
    pub(crate) generation: u64,
    pub(crate) protection: u32,
    pub(crate) flags: u32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Lineage {
    pub(crate) task: Task,
    pub(crate) parent: Task,
    pub(crate) time: u64,
}

/// Who wrote a record, and when and where. The event's sample type says which parts there are.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Trailer {
    pub(crate) task: Option<Task>,
    pub(crate) time: Option<u64>,
    pub(crate) id: Option<u64>,
    pub(crate) stream_id: Option<u64>,
    pub(crate) cpu: Option<u32>,
    pub(crate) identifier: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Malformed {
    /// The record's size is not that of its parts.
    Size,
    UnterminatedName,
}

impl<'a> Record<'a> {
    /// Parses `bytes`, which are one whole record, with the trailer that `sample_type` describes.
    pub(crate) fn parse(bytes: &'a [u8], sample_type: u64) -> Result<Self, Malformed> {
        let (header, body, mut rest) = Self::parse_body(bytes)?;
        if matches!(body, Body::Unknown) {
            return Ok(Self { header, body, trailer: Trailer::default() });
        }
        let trailer = Trailer::read(&mut rest, sample_type).filter(|_| rest.0.is_empty());
        Ok(Self { header, body, trailer: trailer.ok_or(Malformed::Size)? })
    }

    /// As [`parse`](Self::parse), but for a perf.data. The records that perf makes up itself may
    /// have more padding, and a trailer of zeros in another layout.
    pub(crate) fn parse_loosely(bytes: &'a [u8], sample_type: u64) -> Result<Self, Malformed> {
        let (header, body, rest) = Self::parse_body(bytes)?;
        let size = 8 * (sample_type & sample_type::TRAILER).count_ones() as usize;
        let start = rest.0.len().checked_sub(size);
        let trailer = start.and_then(|at| Trailer::read(&mut Fields(&rest.0[at..]), sample_type));
        Ok(Self { header, body, trailer: trailer.unwrap_or_default() })
    }

    /// The header, the body and what follows them.
    fn parse_body(bytes: &'a [u8]) -> Result<(Header, Body<'a>, Fields<'a>), Malformed> {
        let mut fields = Fields(bytes);
        let header = Header::read(&mut fields).ok_or(Malformed::Size)?;
        let mut body = Body::read(header, &mut fields).ok_or(Malformed::Size)?;
        if let Body::Mmap(Mmap { name, .. }) | Body::Comm { name, .. } = &mut body {
            *name = until_nul(fields.0);
            if name.len() == fields.0.len() {
                return Err(Malformed::UnterminatedName);
            }
            fields.bytes((name.len() as u64 + 1).next_multiple_of(8)).ok_or(Malformed::Size)?;
        }
        Ok((header, body, fields))
    }
}

impl Body<'_> {
    /// Reads all but the name, which comes last.
    fn read(header: Header, fields: &mut Fields<'_>) -> Option<Self> {
        Some(match header.kind {
            1 | 10 => Self::Mmap(Mmap::read(header, fields)?),
            2 => Self::Lost { id: fields.u64()?, lost: fields.u64()? },
            3 => Self::Comm { task: Task::read(fields)?, name: &[], exec: header.variant_bit() },
            4 => Self::Exit(Lineage::read(fields)?),
            5 | 6 => Self::Throttle {
                on: header.kind == 5,
                time: fields.u64()?,
                id: fields.u64()?,
                stream_id: fields.u64()?,
            },
            7 => Self::Fork(Lineage::read(fields)?),
            11 => Self::Aux { offset: fields.u64()?, size: fields.u64()?, flags: fields.u64()? },
            12 => Self::ItraceStart(Task::read(fields)?),
            13 => Self::LostSamples(fields.u64()?),
            14 => Self::Switch { out: header.variant_bit(), other: None },
            15 => Self::Switch { out: header.variant_bit(), other: Some(Task::read(fields)?) },
            _ => Self::Unknown,
        })
    }
}

impl Mmap<'_> {
    fn read(header: Header, fields: &mut Fields<'_>) -> Option<Self> {
        const HAS_BUILD_ID: u16 = 0x4000;
        let mut mmap = Self {
            task: Task::read(fields)?,
            address: fields.u64()?,
            size: fields.u64()?,
            offset: fields.u64()?,
            details: None,
            build_id: None,
            name: &[],
        };
        if header.kind == 10 {
            // A build id takes the place of the device and inode numbers.
            if let (true, [size, _, _, _, id @ ..]) = (header.misc & HAS_BUILD_ID != 0, fields.0) {
                mmap.build_id = id.get(..usize::from(*size)).and_then(BuildId::new);
            }
            mmap.details = Some(MmapDetails {
                major: fields.u32()?,
                minor: fields.u32()?,
                inode: fields.u64()?,
                generation: fields.u64()?,
                protection: fields.u32()?,
                flags: fields.u32()?,
            });
        }
        Some(mmap)
    }
}

impl Lineage {
    fn read(fields: &mut Fields<'_>) -> Option<Self> {
        let (pid, ppid, tid, ptid) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
        let time = fields.u64()?;
        Some(Self { task: Task { pid, tid }, parent: Task { pid: ppid, tid: ptid }, time })
    }
}

impl Trailer {
    fn read(fields: &mut Fields<'_>, layout: u64) -> Option<Self> {
        let mut word = |bit| fields.u64_if(layout & bit != 0);
        Some(Self {
            task: word(sample_type::TID)?.map(Task::from_word),
            time: word(sample_type::TIME)?,
            id: word(sample_type::ID)?,
            stream_id: word(sample_type::STREAM_ID)?,
            cpu: word(sample_type::CPU)?.map(|word| word as u32),
            identifier: word(sample_type::IDENTIFIER)?,
        })
    }
}
