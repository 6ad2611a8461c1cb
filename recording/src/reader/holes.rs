//! Finding where a thread ran on a CPU whose trace of that time is absent.
//!
//! Each CPU's stream may be whole from its first PSB on while a thread's trace is not: the thread
//! left one CPU, ran on another whose buffer was later overwritten, and came back. Only the
//! context-switch records show that. A thread's arrivals on a CPU without trace are noted as its
//! *absences*, and one that lies between two stretches of its code is a gap.

use super::{
    Context,
    losses::{is_cut_short, skipped_start},
    merge::Start,
};
use crate::perf::{Gap, PerfData, Piece, Source, Stream, stream::first_tsc};
use foldhash::HashMap;
use std::{collections::BTreeMap, ops::Range};

/// The idle task has this id on every CPU, so it is not one thread.
const IDLE: u32 = 0;

/// The absences of all threads. It must be told of code and gaps in order of time.
#[derive(Default)]
pub(super) struct Holes {
    /// Empty for a whole recording, which then costs nothing.
    threads: HashMap<u32, Progress>,
    /// The CPUs may have run on, unrecorded, after the ends of their streams.
    lacks_ends: bool,
    /// If decoding starts in the middle: the time by which every stream has begun.
    all_begun: Option<u64>,
    /// The last gap, or the lack of one, may be otherwise for a reader from the start.
    is_in_doubt: bool,
}

#[derive(Default)]
struct Progress {
    /// By the time at which each began. Those that the thread has passed are removed.
    absences: BTreeMap<u64, Gap>,
    /// The thread has run code since its last gap, to which its next code would be joined.
    has_code: bool,
    /// When `has_code` was last set.
    seen_at: Option<u64>,
}

/// Where decoding of a piece has ended.
pub(super) struct PieceEnd {
    pub(super) stream: usize,
    pub(super) piece: usize,
    pub(super) tsc: u64,
    /// Tracing was on, so the trace breaks off in the middle of a thread's code.
    pub(super) is_on: bool,
}

impl Holes {
    pub(super) fn new(data: &PerfData, starts: &[Start]) -> Self {
        // Snapshots are taken of all CPUs at once, but a sample holds the trace of one.
        let has_samples = data.streams().iter().any(|stream| stream.first_offset.is_none());
        let mut holes = Self { lacks_ends: has_samples || is_cut_short(data), ..Self::default() };
        let has_trace = |stream: &Stream| !stream.pieces().is_empty();
        let is_per_cpu = |stream: &Stream| matches!(stream.source(), Source::Cpu(_));
        // The switches say nothing about the buffer of a thread, and nothing without a clock.
        if !data.streams().iter().all(is_per_cpu)
            || data.streams().iter().all(|stream| stream.first_tsc().is_none())
        {
            return holes;
        }
        // An absence that is found later may follow code that is decoded before that.
        let is_broken = |stream: &Stream| stream.pieces().iter().any(|it| it.gap_after().is_some());
        if holes.lacks_ends || data.streams().iter().any(is_broken) {
            for cpu in data.0.history.cpus() {
                for &(_, tid) in arrivals(data, cpu, 0..u64::MAX) {
                    holes.threads.entry(tid).or_default();
                }
            }
        }
        for cpu in data.0.history.cpus() {
            let found = data.streams().binary_search_by_key(&Source::Cpu(cpu), Stream::source);
            let until = match found.ok().filter(|&number| has_trace(&data.streams()[number])) {
                Some(number) => absent_until(&data.streams()[number], starts[number]),
                None if holes.lacks_ends || is_untraced(data, cpu) => u64::MAX,
                None => 0,
            };
            holes.add(data, cpu, 0..until, Gap::NotRecorded);
        }
        let late = data.streams().iter().zip(starts).filter(|(_, it)| **it != Start::default());
        let begins = late.map(|(stream, start)| {
            first_tsc(stream.pieces()[start.piece].trace(), start.offset).unwrap_or(u64::MAX)
        });
        holes.all_begun = begins.max();
        holes
    }

    /// Notes who ran between the end of a piece and the start of the next.
    pub(super) fn end_piece(&mut self, data: &PerfData, context: &Context, end: &PieceEnd) {
        let stream = &data.streams()[end.stream];
        let (Source::Cpu(cpu), false) = (stream.source(), self.threads.is_empty()) else { return };
        let gap = stream.pieces()[end.piece].gap_after();
        let Some(gap) = gap.or(self.lacks_ends.then_some(Gap::NotRecorded)) else { return };
        let later = &stream.pieces()[end.piece + 1..];
        // A piece without a PSB adds nothing, and has no time of its own.
        if first_tsc(stream.pieces()[end.piece].trace(), 0).is_none() {
            return;
        }
        self.add(data, cpu, end.tsc..first_time(later), gap);
        // A sample ends the trace while its thread runs on, even if that is in untraced code.
        let interrupted = tid(context).filter(|_| end.is_on || stream.first_offset.is_none());
        if let Some(thread) = interrupted.and_then(|tid| self.threads.get_mut(&tid)) {
            thread.absences.insert(end.tsc, gap);
        }
    }

    fn add(&mut self, data: &PerfData, cpu: u32, times: Range<u64>, gap: Gap) {
        for &(tsc, tid) in arrivals(data, cpu, times) {
            self.threads.entry(tid).or_default().absences.insert(tsc, gap);
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Notes that a stream's own gap was yielded in `context`, so that it needs no second one.
    pub(super) fn pass_gap(&mut self, context: &Context, tsc: u64) {
        if let Some(thread) = tid(context).and_then(|tid| self.threads.get_mut(&tid)) {
            (thread.has_code, thread.seen_at) = (false, Some(tsc));
        }
    }

    /// The time from which code in `context` comes after a gap.
    #[inline]
    pub(super) fn next_absence(&self, context: &Context) -> Option<u64> {
        self.threads.get(&tid(context)?)?.absences.keys().next().copied()
    }

    /// Notes that code runs in `context` from `tsc` on. Returns the gap that comes before it.
    pub(super) fn pass_code(&mut self, context: &Context, tsc: u64) -> Option<Gap> {
        let thread = self.threads.get_mut(&tid(context)?)?;
        let mut gap = None;
        while let Some(absence) = thread.absences.first_entry().filter(|it| *it.key() <= tsc) {
            gap.get_or_insert(absence.remove());
        }
        self.is_in_doubt |= gap.is_some() && thread.seen_at < self.all_begun;
        thread.seen_at = Some(tsc);
        let had_code = std::mem::replace(&mut thread.has_code, true);
        gap.filter(|_| had_code)
    }

    /// Whether the thread `tid` may have run, unrecorded, after its last code and before `until`.
    pub(super) fn lacks_end_of(&self, tid: u32, until: u64) -> bool {
        match self.threads.get(&tid) {
            Some(thread) => thread.absences.range(..until).next().is_some(),
            // No switch records tell.
            None => self.lacks_ends,
        }
    }

    /// Whether, since the last call, a reader from the start may have yielded other gaps.
    pub(super) fn take_doubt(&mut self) -> bool {
        std::mem::take(&mut self.is_in_doubt)
    }
}

fn tid(context: &Context) -> Option<u32> {
    context.thread.as_ref().map(|thread| thread.tid).filter(|&tid| tid != IDLE)
}

fn arrivals(data: &PerfData, cpu: u32, times: Range<u64>) -> &[(u64, u32)] {
    data.0.history.turns(cpu).map_or(&[], |turns| turns.arrivals(times))
}

/// Whether a CPU has no stream because it was not traced, as with `perf record -C`. If it was, its
/// buffer stayed empty because nothing traceable ran there.
fn is_untraced(data: &PerfData, cpu: u32) -> bool {
    if data.0.traced_cpus.is_empty() {
        // The file does not say. With an address filter, an empty buffer is to be expected.
        return data.settings().filter.is_none();
    }
    !data.0.traced_cpus.contains(&cpu)
}

/// Whether trace was written before the first that `stream` holds.
fn starts_late(stream: &Stream) -> bool {
    stream.first_offset != Some(0)
        || stream.pieces().first().is_some_and(|it| skipped_start(it) != 0)
}

/// The time before which the trace of `stream` is absent. Where `start` leaves pieces out, the gaps
/// between them are unknown, so all their time counts.
fn absent_until(stream: &Stream, start: Start) -> u64 {
    if start.piece == 0 && !starts_late(stream) {
        return 0;
    }
    first_time(&stream.pieces()[start.piece..])
}

/// The time at which decoding of `pieces` begins; the end of time if it never does.
fn first_time(pieces: &[Piece]) -> u64 {
    pieces.iter().find_map(|piece| first_tsc(piece.trace(), 0)).unwrap_or(u64::MAX)
}
