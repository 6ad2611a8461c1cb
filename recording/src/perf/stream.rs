//! The trace of each CPU or thread, put together from the records that carry it.

use super::{
    join::{Joint, Payload, without_padding},
    snapshots,
};
use crate::{fields::index, record::Trailer};
use libipt::{
    Bytes, Errata, Trace,
    packet::{Packet, PacketReader},
    time::ClockConfig,
};
use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    fmt,
};

/// The trace of one CPU or one thread.
#[derive(Clone, Debug)]
pub struct Stream {
    source: Source,
    pieces: Vec<Piece>,
    /// How much had been written to the buffer before the first piece. Samples do not say.
    pub(crate) first_offset: Option<u64>,
}

/// What a [`Stream`] followed. It displays as `cpu 3` or `thread 1234`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Source {
    /// A CPU, whichever thread it ran.
    Cpu(u32),
    /// A thread, on whichever CPU it ran.
    Thread(u32),
}

/// A stretch of a [`Stream`] from which nothing is missing. Offsets count from its start.
#[derive(Clone, Debug)]
pub struct Piece {
    trace: Trace,
    gap_after: Option<Gap>,
    /// The thread that perf named when it wrote the piece.
    pub(crate) tid: Option<u32>,
}

/// Why a [`Piece`] is not continued. It displays as a short phrase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Gap {
    /// Trace was lost, usually because perf did not empty the buffer in time.
    Lost {
        /// How much, if that is known.
        bytes: Option<u64>,
    },
    /// The time between two snapshots or samples, which was never meant to be recorded.
    NotRecorded,
}

impl Stream {
    /// A trace without gaps, which is that of thread `tid` unless context switches say otherwise.
    pub(crate) fn whole(source: Source, trace: Bytes, tid: u32) -> Self {
        let piece = Piece { tid: Some(tid), ..Piece::whole(trace.into()) };
        Self { source, pieces: vec![piece], first_offset: Some(0) }
    }

    /// The CPU or thread.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The pieces in order of time.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// The bytes of trace in all pieces.
    pub fn size(&self) -> u64 {
        self.pieces.iter().map(Piece::size).sum()
    }

    /// The time-stamp counter at the start, if the trace has time.
    pub fn first_tsc(&self) -> Option<u64> {
        // A sample or snapshot can be too short to hold a PSB.
        self.pieces.iter().take(16).find_map(|piece| first_tsc(&piece.trace, 0))
    }
}

/// Whether decoding can start anywhere.
pub(crate) fn has_psb(streams: &[Stream]) -> bool {
    streams.iter().flat_map(Stream::pieces).any(|piece| next_psb(&piece.trace, 0).is_some())
}

/// The first TSC packet from the first PSB at or after `offset`, if one comes soon.
pub(crate) fn first_tsc(trace: &Trace, offset: u64) -> Option<u64> {
    next_psb(trace, offset)?.1
}

/// The offset of that PSB too.
pub(crate) fn next_psb(trace: &Trace, offset: u64) -> Option<(u64, Option<u64>)> {
    const PACKETS: usize = 4096;
    let mut packets = PacketReader::new(trace.clone(), Errata::empty());
    let psb = packets.sync_within(offset..u64::MAX)?;
    let mut packets = std::iter::from_fn(|| packets.read().ok()?).take(PACKETS);
    let tsc = packets.find_map(|packet| match packet {
        Packet::Tsc(tsc) => Some(tsc),
        _ => None,
    });
    Some((psb, tsc))
}

/// A time that `trace` has not passed at the packet at `offset`, where its clock reads `now`: that
/// of the next time stamp, if one comes within about a PSB period.
pub(crate) fn latest_time(
    trace: &Trace,
    offset: u64,
    now: u64,
    clock: &ClockConfig,
) -> Option<u64> {
    const PACKETS: usize = 1 << 15;
    let mut packets = PacketReader::new(trace.clone(), Errata::empty());
    packets.seek(offset);
    let mut packets = std::iter::from_fn(|| packets.read().ok()?).take(PACKETS);
    match packets.find(|packet| matches!(packet, Packet::Tsc(_) | Packet::Mtc(_)))? {
        Packet::Tsc(tsc) => Some(tsc),
        _ => {
            let period = u64::from(clock.cpuid_0x15_ebx) << clock.mtc_freq.min(15);
            // The processor may drop one.
            Some(now.saturating_add(2 * period.checked_div(clock.cpuid_0x15_eax.into())?))
        }
    }
}

impl Source {
    pub(super) fn new(cpu: Option<u32>, tid: u32) -> Self {
        cpu.map_or(Self::Thread(tid), Self::Cpu)
    }
}

impl Piece {
    pub(crate) fn whole(trace: Trace) -> Self {
        Self { trace, gap_after: None, tid: None }
    }

    /// The bytes. They need not start with a PSB.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// How many bytes there are.
    pub fn size(&self) -> u64 {
        self.trace.size().unwrap_or(0)
    }

    /// What is missing after this piece. Only the last piece may have no gap.
    pub fn gap_after(&self) -> Option<Gap> {
        self.gap_after
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cpu(cpu) => write!(f, "cpu {cpu}"),
            Self::Thread(tid) => write!(f, "thread {}", tid.cast_signed()),
        }
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost { bytes: Some(bytes) } => write!(f, "{bytes} bytes of trace lost"),
            Self::Lost { bytes: None } => f.write_str("trace lost"),
            Self::NotRecorded => f.write_str("not recorded"),
        }
    }
}

/// The records that carry trace or tell of its loss.
#[derive(Default)]
pub(super) struct Payloads {
    by_source: BTreeMap<Source, Vec<Payload>>,
    /// The offsets in each buffer after which the kernel dropped trace.
    losses: HashMap<Source, BTreeSet<u64>>,
}

impl Payloads {
    pub(super) fn add(&mut self, source: Source, payload: Payload) {
        if !payload.bytes.is_empty() {
            self.by_source.entry(source).or_default().push(payload);
        }
    }

    /// The record does not say whether its buffer is a CPU's or a thread's, so note both.
    pub(super) fn add_loss(&mut self, origin: Trailer, offset: u64) {
        let thread = origin.task.map(|task| Source::Thread(task.tid));
        for source in origin.cpu.map(Source::Cpu).into_iter().chain(thread) {
            self.losses.entry(source).or_default().insert(offset);
        }
    }

    /// `storage` holds the payloads.
    pub(super) fn into_streams(self, are_snapshots: bool, storage: &[Bytes]) -> Vec<Stream> {
        let none = BTreeSet::new();
        let streams = self.by_source.into_iter().map(|(source, payloads)| {
            let first_offset = payloads.first().and_then(|payload| payload.offset);
            // A snapshot's buffer overwrites itself, so its offsets tell nothing of loss.
            let pieces = if are_snapshots || first_offset.is_none() {
                snapshots::assemble(payloads, storage)
            } else {
                assemble(payloads, self.losses.get(&source).unwrap_or(&none))
            };
            Stream { source, pieces, first_offset }
        });
        streams.collect()
    }
}

fn assemble(payloads: Vec<Payload>, losses: &BTreeSet<u64>) -> Vec<Piece> {
    let mut builder = PieceBuilder::default();
    let mut previous: Option<Payload> = None;
    for payload in payloads {
        let joint = previous.as_ref().map(|previous| previous.joint(&payload));
        let mut from = match joint {
            Some(Joint::Nothing) => continue,
            Some(Joint::Continues { padding, overlap }) => {
                builder.drop_last(padding);
                overlap
            }
            Some(Joint::Gap(gap)) => {
                builder.finish(Some(gap));
                0
            }
            None => 0,
        };
        if let Some(start) = payload.offset {
            let at = |index: usize| start.saturating_add(index as u64);
            for loss in losses.range(at(from)..=at(payload.bytes.len())) {
                let to = index(loss - start);
                builder.push(payload.bytes.slice(from..to), payload.tid);
                builder.finish(Some(Gap::Lost { bytes: None }));
                from = to;
            }
        }
        builder.push(payload.bytes.slice(from..), payload.tid);
        previous = Some(payload);
    }
    builder.finish(None);
    builder.pieces
}

#[derive(Default)]
pub(super) struct PieceBuilder {
    pub(super) pieces: Vec<Piece>,
    parts: Vec<Bytes>,
    tid: Option<u32>,
}

impl PieceBuilder {
    pub(super) fn push(&mut self, part: Bytes, tid: Option<u32>) {
        if !part.is_empty() {
            self.parts.push(part);
            self.tid = tid;
        }
    }

    fn drop_last(&mut self, size: usize) {
        if let Some(last) = self.parts.pop() {
            self.push(last.slice(..last.len().saturating_sub(size)), self.tid);
        }
    }

    pub(super) fn finish(&mut self, gap_after: Option<Gap>) {
        let parts = std::mem::take(&mut self.parts);
        let is_padding = |part: &Bytes| without_padding(part).is_empty();
        if parts.len() > 1 || !parts.iter().all(is_padding) {
            self.pieces.push(Piece { trace: Trace::from_parts(parts), gap_after, tid: self.tid });
        }
    }
}
