//! A position among the events of a trace.

use super::{Options, batch_event::Boundary};
use crate::{
    Config, Errata, Error, Trace,
    event::{Event, EventDecoder, EventKind, Next, Stamp, Timing},
    mode::Mode,
    packet::{LastIp, PacketReader, Parser, Tnt},
};
use std::ops::Range;

/// Stands at the first event that has not been used up. A TNT event stays there until its last
/// bit is. It knows nothing of the code.
#[derive(Clone)]
pub(super) struct Cursor {
    events: EventDecoder,
    next: Next,
    consumed: u64,
    /// The time of the last packet that has been used, wholly or in part.
    time: Stamp,
    /// The next event has been used in part.
    is_begun: bool,
    /// The offset of the last header whose lost PSBEND has been reported.
    reported_header: Option<u64>,
}

/// A cursor at a TNT or TIP packet, as far as the branches from there on depend on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BranchPosition {
    /// The offset after the packet of `first`.
    pub(super) offset: u64,
    pub(super) first: Branches,
    /// What the addresses in later packets are compressed against.
    pub(super) last_ip: u64,
    /// The mode and interrupt flag that a MODE.Exec may restate without being an event.
    pub(super) exec_mode: Option<(Mode, bool)>,
}

/// What is left of a TNT or TIP packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Branches {
    Outcomes(Tnt),
    Target(u64),
}

impl Cursor {
    /// A cursor that has no event until it is [restarted](Self::restart) at a PSB.
    pub(super) fn new(trace: PacketReader, config: Config) -> Self {
        let events = EventDecoder::with_reader(trace, config);
        Self {
            events,
            next: Next::End { offset: 0, inside_packet: false },
            consumed: 0,
            time: Stamp::default(),
            is_begun: false,
            reported_header: None,
        }
    }

    /// A copy for looking ahead.
    pub(super) fn scout(&self) -> Self {
        Self { events: self.events.scout(), ..*self }
    }

    /// Reads packets as `options` ask from here on.
    pub(super) fn adopt(&mut self, options: &Options) {
        self.events.timing.set_tracked(options.track_time);
        self.events.reports_interrupt_flag = options.iflags;
        self.events.tolerates_lost_psbend = options.resync_on_error;
    }

    pub(super) fn trace(&self) -> &Trace {
        self.events.reader.trace()
    }

    pub(super) fn config(&self) -> &Config {
        &self.events.config
    }

    #[inline]
    pub(super) fn has_erratum(&self, erratum: Errata) -> bool {
        self.events.has_erratum(erratum)
    }

    #[inline]
    pub(super) fn next(&self) -> &Next {
        &self.next
    }

    /// The next event, unless the trace ends or is damaged here.
    #[inline]
    pub(super) fn event(&self) -> Option<&Event> {
        match &self.next {
            Next::Event(event) => Some(event),
            _ => None,
        }
    }

    #[inline]
    pub(super) fn offset(&self) -> u64 {
        self.next.offset()
    }

    /// How many events have been used up. It tells whether the cursor has moved.
    #[inline]
    pub(super) fn consumed(&self) -> u64 {
        self.consumed
    }

    /// The offset of the PSB read last.
    #[inline]
    pub(super) fn last_psb(&self) -> u64 {
        self.events.last_psb
    }

    pub(super) fn cycles(&self) -> Option<u64> {
        self.events.timing.counted_cycles()
    }

    /// The time of the last packet used. The fast loop does not keep it up to date.
    pub(super) fn time(&self) -> Stamp {
        self.time
    }

    /// Whether the trace ends here, or after the TNT that comes next.
    pub(super) fn is_exhausted(&self) -> bool {
        self.events.is_exhausted()
    }

    #[inline]
    fn begin_event(&mut self) {
        if !std::mem::replace(&mut self.is_begun, true)
            && let Next::Event(event) = &self.next
        {
            self.time = event.stamp;
        }
    }

    /// Uses up the next event.
    #[inline]
    pub(super) fn advance(&mut self) {
        self.begin_event();
        self.is_begun = false;
        self.consumed += 1;
        self.next = self.events.pull();
    }

    /// Changes what the next event is, for the errata that only the code reveals.
    pub(super) fn reinterpret(&mut self, kind: EventKind) {
        if let Next::Event(event) = &mut self.next {
            event.kind = kind;
        }
    }

    /// Takes the oldest bit of the next event, which must be a TNT, and says whether it was the
    /// last. The caller must then [`advance`](Self::advance).
    #[inline]
    pub(super) fn take_bit(&mut self) -> (bool, bool) {
        self.begin_event();
        let Next::Event(Event { kind: EventKind::Tnt(tnt), .. }) = &mut self.next else {
            unreachable!("the caller has seen a TNT");
        };
        tnt.len -= 1;
        let bit = tnt.bits >> tnt.len != 0;
        tnt.bits &= (1 << tnt.len) - 1;
        (bit, tnt.len == 0)
    }

    /// Takes the TIP behind the next event, a TNT. A processor may hold a TIP back until the TNT
    /// around its branch is full.
    pub(super) fn take_deferred_tip(&mut self) -> Option<Event> {
        let tip = self.events.pull_tip()?;
        if let Next::Event(tnt) = &mut self.next {
            tnt.offset = tip.offset;
        }
        self.time = tip.stamp;
        self.is_begun = true;
        Some(tip)
    }
}

/// Synchronising.
impl Cursor {
    /// The first PSB that starts in `range`.
    pub(super) fn find_psb(&mut self, range: Range<u64>) -> Option<u64> {
        self.events.reader.sync_within(range)
    }

    /// Where the search for a PSB starts after an error at `offset`.
    pub(super) fn search_start_after(&mut self, offset: u64) -> u64 {
        self.events.reader.seek_past_error(offset);
        self.events.reader.search_start()
    }

    /// Starts afresh at the PSB at `psb`.
    pub(super) fn restart(&mut self, psb: u64) {
        self.events.reader.sync_to(psb);
        self.events.reset();
        self.advance();
        self.time = Stamp::default();
    }

    /// Goes on with `trace`, which was recorded right after the one that has ended.
    pub(super) fn append(&mut self, trace: Trace) {
        self.let_go_for(trace);
        self.reported_header = None;
        self.advance();
    }

    /// Lets go of the trace that has ended, and holds `trace` instead.
    pub(super) fn let_go_for(&mut self, trace: Trace) {
        self.events.append(PacketReader::new(trace, self.config().errata));
    }

    /// Ends the events at `offset`.
    pub(super) fn end_at(&mut self, offset: u64) {
        self.next = Next::End { offset, inside_packet: false };
    }

    /// Whether `event` begins a header without PSBEND for the first time. Recovery may
    /// [restart](Self::restart) at one that the walk has passed.
    #[inline]
    pub(super) fn reveals_lost_psbend(&mut self, event: &Event) -> bool {
        event.lacks_psbend && self.reported_header.replace(event.offset) != Some(event.offset)
    }

    /// The error that comes right after the events of the current PSB+ header, if one does.
    pub(super) fn error_after_header(&self) -> Option<Error> {
        let mut scout = self.events.scout();
        for _ in 0..scout.ready_count() {
            scout.pull();
        }
        match scout.pull() {
            Next::Failed(error) => Some(error),
            _ => None,
        }
    }
}

/// Handing packets to the fast loop, which reads them without making events.
impl Cursor {
    /// Where the cursor is, if that is at a TNT or TIP and no other event is half decoded.
    #[inline]
    pub(super) fn branch_position(&self) -> Option<BranchPosition> {
        // After a deferred TIP the clock is ahead of the TNT, and the walker must report that.
        let is_plain =
            |event: &&Event| self.events.is_idle() && event.stamp == self.events.timing.stamp();
        let event = self.event().filter(is_plain)?;
        let first = match event.kind {
            EventKind::Tnt(tnt) => Branches::Outcomes(tnt),
            EventKind::Tip => Branches::Target(event.ip?),
            _ => return None,
        };
        let offset = self.events.reader.offset();
        let (last_ip, exec_mode) = (self.events.last_ip.0?, self.events.last_exec_mode);
        Some(BranchPosition { offset, first, last_ip, exec_mode })
    }

    /// The bytes after the packet of the next event, as far as they are contiguous.
    #[inline]
    pub(super) fn packets(&mut self) -> (&[u8], Parser) {
        let parser = self.events.reader.parser();
        (self.events.reader.buffered(), parser)
    }

    #[inline]
    pub(super) fn timing(&self) -> Timing {
        self.events.timing
    }

    /// Passes the [`packets`](Self::packets) up to `end`, where the time is `timing`. The next event,
    /// which comes before them, is still to be used up.
    #[inline]
    pub(super) fn skip_packets(&mut self, end: Boundary, timing: Timing) {
        self.events.reader.advance(end.offset.into(), self.events.reader.parser());
        self.events.last_ip = LastIp(Some(end.last_ip));
        self.events.timing = timing;
    }
}
