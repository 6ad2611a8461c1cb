//! The events and times inside a run, each with its place among the blocks.

use super::{
    Transition,
    batch_event::{BatchEvent, TimingPacket},
    cache::Paths,
};
use crate::{
    event::{Event, EventKind, Stamp, Timing},
    packet::Parser,
};
use std::ops::Range;

/// What happened between two blocks of a run; see [`Options::marks`](super::Options::marks).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mark {
    /// How many of the run's [transitions](super::Decoder::transitions) come wholly before it.
    pub transition: usize,
    /// How many [blocks](super::Decoder::blocks) of the next transition do. For an event, none.
    pub block: usize,
    /// What it was.
    pub kind: MarkKind,
    /// What [`Stream::cycles`](super::Stream::cycles) would have been just before that step.
    pub cycles: Option<u64>,
}

/// The kinds of [`Mark`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MarkKind {
    /// It stands for a [`Step::Event`](super::Step::Event).
    Event(Event),
    /// It stands for a [`Step::Time`](super::Step::Time).
    Time(u64),
    /// Only the cycles have moved. Like the time, that is marked only with
    /// [`Options::report_time`](super::Options::report_time).
    Cycles,
}

/// What the clocks say at some place.
#[derive(Clone, Copy, Debug, Default)]
struct Reading {
    ticks: u64,
    cycles: u64,
    lost_cyc: u32,
    /// The TNT bits and TIPs of the run before that place.
    branches: u16,
    is_absolute: bool,
    has_cycles: bool,
}

impl Reading {
    #[inline]
    fn of(timing: &Timing, branches: u16) -> Self {
        let Stamp { ticks, is_absolute, lost_cyc } = timing.stamp();
        let counted = timing.counted_cycles();
        let (cycles, has_cycles) = (counted.unwrap_or(0), counted.is_some());
        Self { ticks, cycles, branches, lost_cyc, is_absolute, has_cycles }
    }

    #[inline]
    fn stamp(&self) -> Stamp {
        let Self { ticks, is_absolute, lost_cyc, .. } = *self;
        Stamp { ticks, is_absolute, lost_cyc }
    }

    #[inline]
    fn time(&self) -> Option<u64> {
        self.is_absolute.then_some(self.ticks)
    }

    #[inline]
    fn cycles(&self) -> Option<u64> {
        self.has_cycles.then_some(self.cycles)
    }
}

/// The clocks at a [`BatchEvent`].
#[derive(Clone, Copy, Debug)]
struct EventReadings {
    completed: Reading,
    /// At its last packet.
    ended: Reading,
    /// How many of the readings among the branches come before it.
    readings_before: usize,
}

/// The times that a run must keep within.
#[derive(Clone, Debug)]
pub(super) struct Bounds {
    /// For all of it.
    pub(super) all: Range<u64>,
    /// For the last packet of each event.
    pub(super) events: Range<u64>,
}

/// How time passes in a batch.
pub(super) enum Passed {
    /// This is the time at its end.
    Until(Timing),
    /// The time leaves its [`Bounds`] at this offset, so a run must end before it.
    OutOfBoundsAt(usize),
}

/// A batch, as far as the time depends on it.
#[derive(Clone, Copy)]
pub(super) struct Timed<'a> {
    pub(super) timing_packets: &'a [TimingPacket],
    pub(super) events: &'a [BatchEvent],
}

/// The marks of the last run. Reading the clocks cannot be left until they are asked for, but
/// finding their places can.
#[derive(Debug, Default)]
pub(super) struct Marks {
    /// In order. There is one at the start and after each event, if there are any.
    readings: Vec<Reading>,
    events: Vec<BatchEvent>,
    event_readings: Vec<EventReadings>,
    /// The offset of the batch in the trace.
    offset: u64,
    /// The time that was last reported before the run.
    reported: Option<u64>,
    /// The TNT bits and TIPs that the run used.
    branches: u16,
}

/// Moves `timing` on by the MTC or CYC packet at `offset`.
#[inline(always)]
pub(super) fn pass_packet(timing: &mut Timing, bytes: &[u8], offset: u16) {
    timing.pass(Parser::parse_mtc_or_cyc(&bytes[offset.into()..]));
}

/// Making them.
impl Marks {
    #[inline]
    pub(super) fn clear(&mut self) {
        self.readings.clear();
        self.events.clear();
    }

    /// Follows `timing` through the batch in `bytes`, and notes it at each event and, if it
    /// `marks_time`, among the branches.
    #[inline]
    pub(super) fn read_clocks(
        &mut self,
        timing: Timing,
        bytes: &[u8],
        batch: Timed<'_>,
        bounds: &Bounds,
        marks_time: bool,
    ) -> Passed {
        self.clear();
        self.event_readings.clear();
        let result = match marks_time {
            true => self.read::<true>(timing, bytes, batch, bounds),
            false => self.read::<false>(timing, bytes, batch, bounds),
        };
        result.map_or_else(|offset| Passed::OutOfBoundsAt(offset.into()), Passed::Until)
    }

    fn read<const MARKS_TIME: bool>(
        &mut self,
        mut timing: Timing,
        bytes: &[u8],
        batch: Timed<'_>,
        bounds: &Bounds,
    ) -> Result<Timing, u16> {
        let mut packets = batch.timing_packets;
        // Passes the next packet, if it lies before `end`.
        macro_rules! pass_before {
            ($end:expr) => {
                match packets.split_first() {
                    Some((packet, rest)) if packet.offset < $end => {
                        packets = rest;
                        pass_packet(&mut timing, bytes, packet.offset);
                        if !bounds.all.contains(&timing.stamp().ticks) {
                            return Err(packet.offset);
                        }
                        Some(packet)
                    }
                    _ => None,
                }
            };
        }
        let (mut events, mut listed, mut branches) = (batch.events.iter(), 0, 0);
        loop {
            let event = events.next();
            let (end, most) =
                event.map_or((u16::MAX, u16::MAX), |it| (it.completed_at, it.branches));
            if MARKS_TIME {
                self.readings.push(Reading::of(&timing, branches));
            }
            while let Some(packet) = pass_before!(end) {
                if MARKS_TIME {
                    // Of several packets at one place, the last counts.
                    let before = std::mem::replace(&mut branches, most.min(packet.rank - listed));
                    self.readings.truncate(self.readings.len() - usize::from(before == branches));
                    self.readings.push(Reading::of(&timing, branches));
                }
            }
            let Some(event) = event else { return Ok(timing) };
            branches = event.branches;
            listed += u16::from(event.listed);
            let completed = Reading::of(&timing, branches);
            while pass_before!(event.after().offset).is_some() {}
            let ended = Reading::of(&timing, branches);
            if !bounds.events.contains(&ended.time().unwrap_or(0)) {
                return Err(event.before().offset);
            }
            let readings_before = self.readings.len();
            self.event_readings.push(EventReadings { completed, ended, readings_before });
        }
    }

    /// The run from `offset` has used so many `branches`, and come past these `events` of those
    /// that were [read](Self::read_clocks). Before it, the time was last `reported`.
    #[inline]
    pub(super) fn complete(
        &mut self,
        offset: u64,
        branches: u16,
        events: &[BatchEvent],
        reported: Option<u64>,
    ) {
        self.events.extend_from_slice(events);
        self.offset = offset;
        self.branches = branches;
        self.reported = reported;
    }
}

/// Reading them.
impl Marks {
    /// The events alone.
    #[inline]
    pub(super) fn events(&self) -> impl Iterator<Item = Event> {
        (0..self.events.len()).flat_map(|index| {
            let (first, enable) = self.events_at(index);
            std::iter::once(first).chain(enable)
        })
    }

    /// The same as the batch had them.
    #[inline]
    pub(super) fn batch_events(&self) -> &[BatchEvent] {
        &self.events
    }

    /// The event with this index, and the enable that follows it.
    #[inline]
    fn events_at(&self, index: usize) -> (Event, Option<Event>) {
        let (event, clocks) = (&self.events[index], &self.event_readings[index]);
        let at = |offset: u16| self.offset + u64::from(offset);
        let enable = event.enabled_at().map(|offset| {
            let kind = EventKind::Enabled { resumed: event.passage.resumed };
            Event::new(kind, event.target(), clocks.ended.stamp(), at(offset))
        });
        (Event::new(event.kind(), event.ip(), clocks.completed.stamp(), at(event.offset)), enable)
    }

    /// The [ticks](Event::ticks) of the last event, if there is one.
    #[inline]
    pub(super) fn event_ticks(&self) -> Option<u64> {
        Some(self.event_readings[self.events.len().checked_sub(1)?].ended.ticks)
    }

    /// If times are marked and the run ends with a branch: the time of that.
    #[inline]
    pub(super) fn time_of_last_branch(&self) -> Option<u64> {
        if self.events.last().is_some_and(|event| event.branches == self.branches) {
            return None;
        }
        self.readings.iter().rev().find(|reading| reading.branches < self.branches)?.time()
    }

    /// The time that was last reported, by the run or before it.
    #[inline]
    pub(super) fn reported(&self, transitions: &[Transition], paths: &Paths) -> Option<u64> {
        let time_of = |mark: Mark| if let MarkKind::Time(it) = mark.kind { Some(it) } else { None };
        let slowly = || {
            self.readings
                .first()
                .and(self.iter::<true>(transitions, paths).filter_map(time_of).last())
        };
        self.time_of_last_branch().or_else(slowly).or(self.reported)
    }

    /// `transitions` are those of the run. Unless they are `PLACED`, the marks of the clocks have the
    /// place of the last event.
    #[inline]
    pub(super) fn iter<'a, const PLACED: bool>(
        &'a self,
        transitions: &'a [Transition],
        paths: &'a Paths,
    ) -> impl Iterator<Item = Mark> + use<'a, PLACED> {
        let mut iter = Iter::<PLACED> {
            marks: self,
            transitions,
            paths,
            readings: &[],
            next_event: 0,
            enable: None,
            transition: 0,
            branches: 0,
            reported: self.reported,
            cycles: self.readings.first().and_then(Reading::cycles),
        };
        iter.take_readings_from(0);
        iter
    }
}

struct Iter<'a, const PLACED: bool> {
    marks: &'a Marks,
    transitions: &'a [Transition],
    paths: &'a Paths,
    /// Those that are left before the next event.
    readings: &'a [Reading],
    next_event: usize,
    enable: Option<Mark>,
    /// The transition of the last mark, and the branches before that.
    transition: usize,
    branches: u16,
    reported: Option<u64>,
    cycles: Option<u64>,
}

impl<const PLACED: bool> Iter<'_, PLACED> {
    /// Turns to the readings from the index `first` on that have a block after them, and no event
    /// before that.
    #[inline]
    fn take_readings_from(&mut self, first: usize) {
        let Marks { readings, events, event_readings, branches, .. } = self.marks;
        let (readings, end) = match events.get(self.next_event) {
            Some(event) => (
                &readings[first..event_readings[self.next_event].readings_before],
                event.branches + u16::from(event.passage.has_block),
            ),
            None => (&readings[first..], *branches),
        };
        let count = readings.iter().rposition(|it| it.branches < end).map_or(0, |last| last + 1);
        self.readings = &readings[..count];
    }

    /// Moves on to the transition with the block that follows so many `branches`, and returns the
    /// index of the block.
    #[inline(always)]
    fn find(&mut self, branches: u16) -> usize {
        loop {
            let transition = self.transitions[self.transition];
            let after = self.branches + self.paths.branches(transition);
            if after > branches {
                return self.paths.block_after(transition, branches - self.branches);
            }
            self.transition += 1;
            self.branches = after;
        }
    }

    fn next_event(&mut self) -> Option<Mark> {
        let event = self.marks.events.get(self.next_event)?;
        let clocks = &self.marks.event_readings[self.next_event];
        let (first, enable) = self.marks.events_at(self.next_event);
        self.next_event += 1;
        self.take_readings_from(clocks.readings_before);
        self.transition = event.passage.transitions.into();
        self.branches = event.branches;
        self.cycles = clocks.ended.cycles();

        let transition = self.transition;
        let mark = |event, reading: &Reading| Mark {
            transition,
            block: 0,
            kind: MarkKind::Event(event),
            cycles: reading.cycles(),
        };
        self.enable = enable.map(|enable| mark(enable, &clocks.ended));
        Some(mark(first, &clocks.completed))
    }
}

impl<const PLACED: bool> Iterator for Iter<'_, PLACED> {
    type Item = Mark;

    #[inline(always)]
    fn next(&mut self) -> Option<Mark> {
        if self.enable.is_some() {
            return self.enable.take();
        }
        while let Some((reading, rest)) = self.readings.split_first() {
            self.readings = rest;
            let (time, cycles) = (reading.time(), reading.cycles());
            let kind = match time {
                Some(now) if time != self.reported => MarkKind::Time(now),
                _ if cycles != self.cycles => MarkKind::Cycles,
                _ => continue,
            };
            self.reported = time.or(self.reported);
            self.cycles = cycles;
            let block = if PLACED { self.find(reading.branches) } else { 0 };
            return Some(Mark { transition: self.transition, block, kind, cycles });
        }
        self.next_event()
    }
}
