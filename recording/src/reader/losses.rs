//! The ledger: what counts as lost, and how much was.

use super::{Item, causes::Cause};
use crate::{
    perf::{Defect, Gap, PerfData, Piece, Source, Stream},
    sideband::{Note, NoteKind, Warning},
};
use libipt::{Errata, Error, ErrorKind, Trace, event::EventKind, flow::Step, packet::PacketReader};
use std::collections::BTreeMap;

/// All that keeps a decoding from being the whole of what ran; see
/// [`Reader::losses`](super::Reader::losses).
///
/// The hidden methods are internal to the tools, and not a stable API. With them, a tool that only
/// reads packets counts by the same rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Losses {
    /// Decoding errors. A search that runs into the end of the trace is none: its bytes are skipped.
    pub errors: u64,
    /// The places at which the processor dropped packets.
    pub overflows: u64,
    /// The [gaps](Item::Gap) of every kind, without the overflows.
    pub gaps: u64,
    /// Those of the gaps that were [not recorded](Gap::NotRecorded).
    pub unrecorded_gaps: u64,
    /// The bytes passed over after errors, and those before the first PSB unless they are padding.
    pub skipped_bytes: u64,
    /// The number of [files whose code is missing or in doubt](super::Reader::problems).
    pub problem_files: u64,
    /// The file is cut short, or a stream ends inside a packet.
    pub is_truncated: bool,
    /// Records around the trace are lost or damaged: a [`Defect`], or a fault in a sideband file.
    pub has_defects: bool,
    /// The recording was made with `notnt` or `branch=0`, so it does not tell all that ran.
    pub lacks_branches: bool,
    /// By cause, and by libipt's text, which is what a listing shows.
    error_groups: BTreeMap<(Cause, &'static str), ErrorGroup>,
    cut_offs: Vec<(Option<Source>, u64)>,
}

/// The errors with one text and one cause.
#[doc(hidden)] // internal to the tools, and not a stable API
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ErrorGroup {
    pub count: u64,
    pub cause: Cause,
    pub first: Error,
    /// The stream of the first.
    pub source: Option<Source>,
}

impl Losses {
    /// Whether nothing was lost.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds the figures of `other`, which is about another input, without their details.
    #[doc(hidden)]
    pub fn add(&mut self, other: &Self) {
        self.errors += other.errors;
        self.overflows += other.overflows;
        self.gaps += other.gaps;
        self.unrecorded_gaps += other.unrecorded_gaps;
        self.skipped_bytes += other.skipped_bytes;
        self.problem_files += other.problem_files;
        self.is_truncated |= other.is_truncated;
        self.has_defects |= other.has_defects;
        self.lacks_branches |= other.lacks_branches;
    }

    /// What the [defects](PerfData::defects) of `data` amount to.
    #[doc(hidden)]
    pub fn of_defects(data: &PerfData) -> Self {
        let (is_truncated, has_defects) = (is_cut_short(data), !data.defects().is_empty());
        Self { is_truncated, has_defects, ..Self::default() }
    }

    pub(super) fn before_decoding(data: &PerfData) -> Self {
        let lacks_branches = !(data.settings().branches && data.settings().tnt);
        Self { lacks_branches, ..Self::of_defects(data) }
    }

    /// All that `data` shows without being decoded.
    #[doc(hidden)]
    pub fn without_decoding(data: &PerfData) -> Self {
        let mut losses = Self::before_decoding(data);
        for (number, piece) in data.streams().iter().flat_map(Stream::pieces).enumerate() {
            losses.skipped_bytes += skipped_start(piece);
            piece.gap_after().into_iter().for_each(|gap| losses.add_gap(gap));
            // A reader only releases what lies far behind it in the same piece.
            if number % 256 == 255 {
                data.release_memory();
            }
        }
        losses
    }

    /// Counts what `item` says was lost. Errors are left to [`add_error`](Self::add_error), which
    /// needs their cause.
    pub(super) fn add_item(&mut self, item: &Item) {
        match item {
            Item::Step(Step::Event(event)) if event.kind() == EventKind::Overflow => {
                self.overflows += 1;
            }
            Item::Gap(gap) => self.add_gap(*gap),
            Item::Sideband(note) => self.add_note(note),
            _ => {}
        }
    }

    #[doc(hidden)]
    pub fn add_error(&mut self, error: &Error, cause: Cause, source: Option<Source>) {
        if error.kind() != ErrorKind::Truncated {
            self.errors += 1;
            let group = self.error_groups.entry((cause, error.kind().libipt_message()));
            group.or_insert(ErrorGroup { count: 0, cause, first: *error, source }).count += 1;
        }
    }

    #[doc(hidden)]
    pub fn add_gap(&mut self, gap: Gap) {
        self.gaps += 1;
        self.unrecorded_gaps += u64::from(gap == Gap::NotRecorded);
    }

    #[doc(hidden)]
    pub fn add_note(&mut self, note: &Note) {
        self.has_defects |= matches!(
            note.kind(),
            NoteKind::Error(_) | NoteKind::Warning(Warning::SidebandLost | Warning::TraceLost)
        );
    }

    /// Notes that a stream ends inside the packet or header at `offset`.
    #[doc(hidden)]
    pub fn add_cut_off(&mut self, source: Option<Source>, offset: u64) {
        self.is_truncated = true;
        self.cut_offs.push((source, offset));
    }

    /// First causes come before their consequences.
    #[doc(hidden)]
    pub fn error_groups(&self) -> impl Iterator<Item = &ErrorGroup> {
        self.error_groups.values()
    }

    #[doc(hidden)]
    pub fn cut_offs(&self) -> &[(Option<Source>, u64)] {
        &self.cut_offs
    }
}

/// Whether the end of the recording is missing.
pub(super) fn is_cut_short(data: &PerfData) -> bool {
    use Defect::{Damaged, Truncated, Unfinished};
    data.defects()
        .iter()
        .any(|it| matches!(it, Truncated { .. } | Unfinished { .. } | Damaged { .. }))
}

/// The bytes that are lost before the first PSB of `piece`.
pub(super) fn skipped_start(piece: &Piece) -> u64 {
    let first_psb = PacketReader::new(piece.trace().clone(), Errata::empty()).sync_forward();
    Padding::of(piece.trace()).skipped_before(first_psb.unwrap_or(piece.size()))
}

/// The number of PAD packets with which a trace starts.
#[doc(hidden)] // internal to the tools, and not a stable API
#[derive(Clone, Copy, Debug)]
pub struct Padding(u64);

impl Padding {
    /// Call this before `trace` is read, since a pipe does not keep its start.
    pub fn of(trace: &Trace) -> Self {
        /// All that is looked at stays in memory, and a pipe may hold zeros without end.
        const MOST: u64 = 4 << 20;
        let mut reader = PacketReader::new(trace.clone(), Errata::empty()).scout();
        while reader.offset() < MOST {
            let most = (MOST - reader.offset()) as usize;
            match reader.buffered().iter().take(most).take_while(|&&byte| byte == 0).count() {
                0 => break,
                zeros => reader.advance(zeros, reader.parser()),
            }
        }
        Self(reader.offset())
    }

    /// How many bytes are lost if decoding starts at `offset`.
    pub fn skipped_before(self, offset: u64) -> u64 {
        if offset > self.0 { offset } else { 0 }
    }
}
