//! Starting, and going on after an error.

use super::{
    Coverage, Options, Recovery, Step,
    alarm::Alarm,
    cursor::Cursor,
    walker::{Rejoin, Walker},
};
use crate::{
    Error, ErrorKind, Phase,
    event::{Event, EventKind, Next, Stamp},
};
use std::ops::Range;

/// Whether a stream is in step with its trace and, if not, how it gets back. It keeps count of the
/// trace that is passed over on the way.
pub(super) struct RecoveryState {
    state: State,
    /// The search for a PSB ends here.
    search_limit: u64,
    /// The PSB of the last synchronisation.
    synced_at: u64,
    /// How many events the cursor had consumed when the last resynchronisation stopped.
    resynced_at: Option<u64>,
    last_error_ip: Option<u64>,
    coverage: Coverage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Nothing has been read. Decoding starts at the first PSB from this offset on.
    New(u64),
    Walking,
    /// An error at this offset calls for the next PSB.
    Searching(u64),
    /// An error at this offset calls for the next known address.
    Resyncing(u64),
    Done {
        is_in_step: bool,
    },
}

/// A step that recovery has to yield before it goes on, if there is one.
type Interim = Option<Result<Step, Error>>;

impl RecoveryState {
    /// For a stream that synchronises only to the PSBs that start in `range`.
    pub(super) fn new(range: Range<u64>) -> Self {
        Self {
            state: State::New(range.start),
            search_limit: range.end,
            synced_at: 0,
            resynced_at: None,
            last_error_ip: None,
            coverage: Coverage::default(),
        }
    }

    pub(super) fn start_at(&mut self, offset: u64) {
        self.state = State::New(offset);
    }

    #[inline]
    pub(super) fn is_walking(&self) -> bool {
        self.state == State::Walking
    }

    pub(super) fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// The walk has come to the end of the trace.
    pub(super) fn finish(&mut self, cut_off_at: Option<u64>) {
        self.state = State::Done { is_in_step: self.is_walking() && cut_off_at.is_none() };
        self.coverage.cut_off_at = cut_off_at;
    }

    /// Makes the error for `kind`, and decides how to recover from it.
    #[cold]
    pub(super) fn fail(
        &mut self,
        kind: ErrorKind,
        cursor: &Cursor,
        walker: &mut Walker,
        options: &Options,
    ) -> Error {
        let error = walker.fail(kind, cursor.offset(), options);
        self.last_error_ip = error.ip;
        self.state = match options.recovery() {
            Recovery::NextPsb => State::Searching(error.offset),
            // Past a damaged packet there are no events to look through.
            Recovery::Cautious if matches!(cursor.next(), Next::Failed(_)) => {
                State::Searching(error.offset)
            }
            Recovery::NextAddress | Recovery::Cautious => State::Resyncing(error.offset),
        };
        error
    }

    /// Works until the stream is walking again or has ended, or there is a step to yield.
    /// `event_ticks` is the time of the last event yielded.
    #[cold]
    pub(super) fn recover(
        &mut self,
        cursor: &mut Cursor,
        walker: &mut Walker,
        options: &Options,
        alarm: &Alarm,
        event_ticks: u64,
    ) -> Interim {
        loop {
            let interim = match self.state {
                State::Walking | State::Done { .. } => return None,
                State::New(_) | State::Searching(_) => self.search(cursor, walker),
                State::Resyncing(since) => {
                    self.resync(since, cursor, walker, options, alarm).or_else(|| {
                        let stamp = Stamp { ticks: event_ticks, ..Stamp::default() };
                        let disable = Event::new(EventKind::Disabled, None, stamp, cursor.offset());
                        (self.is_walking() && !walker.is_on()).then_some(Ok(Step::Event(disable)))
                    })
                }
            };
            if interim.is_some() {
                return interim;
            }
        }
    }

    /// Looks for the next known address whatever the options say, and whether or not there was an
    /// error. Unless the stream [is walking](Self::is_walking) then, it has to be called again.
    pub(super) fn resync_now(
        &mut self,
        cursor: &mut Cursor,
        walker: &mut Walker,
        options: &Options,
    ) -> Interim {
        self.state = State::Resyncing(cursor.offset());
        let interim = self.resync(cursor.offset(), cursor, walker, options, &Alarm::default());
        match self.state {
            State::Searching(_) if interim.is_none() => self.search(cursor, walker),
            _ => interim,
        }
    }

    /// Walks on into a trace that continues the one that has ended.
    pub(super) fn append(&mut self) {
        *self = Self { state: State::Walking, ..Self::new(0..self.search_limit) };
    }

    /// Whether the walk was in step with the trace when that ended, between two packets.
    pub(super) fn has_ended_in_step(&self) -> bool {
        self.state == State::Done { is_in_step: true }
    }

    /// Synchronises to the next PSB.
    fn search(&mut self, cursor: &mut Cursor, walker: &mut Walker) -> Interim {
        let from = match self.state {
            State::Searching(offset) => cursor.search_start_after(offset),
            State::New(from) => from,
            _ => unreachable!("only these two states search"),
        };
        let found = cursor.find_psb(from..self.search_limit);
        let reached = found.or(cursor.trace().size()).unwrap_or(0);
        match self.state {
            State::Searching(since) => self.skip(since..reached),
            _ => self.coverage.first_psb = found,
        }
        let Some(psb) = found else {
            cursor.end_at(reached);
            self.state = State::Done { is_in_step: false };
            return None;
        };
        walker.reset();
        self.synchronise(psb, cursor, walker)
    }

    fn skip(&mut self, range: Range<u64>) {
        self.coverage.skipped_bytes += range.end.saturating_sub(range.start);
    }

    /// Starts afresh at the PSB at `psb`, with a walker that has been reset.
    fn synchronise(&mut self, psb: u64, cursor: &mut Cursor, walker: &mut Walker) -> Interim {
        self.synced_at = psb;
        self.state = State::Walking;
        cursor.restart(psb);
        let (offset, kind) = match *cursor.next() {
            Next::Failed(error) => (error.offset, error.kind),
            Next::Event(Event { kind: EventKind::Enabled { .. }, ip: Some(ip), .. }) => {
                walker.start_at(ip);
                return None;
            }
            // Without a FUP, libipt looks at the event after the header, and fails on its error.
            Next::Event(Event { kind: EventKind::Disabled, offset, .. }) => {
                (offset, cursor.error_after_header()?.kind)
            }
            _ => return None,
        };
        self.state = State::Searching(offset);
        Some(Err(Error { phase: Phase::Sync, ..Error::at(offset, kind) }))
    }

    /// Looks through the events for a known address at which to go on, after an error at offset
    /// `since`.
    fn resync(
        &mut self,
        since: u64,
        cursor: &mut Cursor,
        walker: &mut Walker,
        options: &Options,
        alarm: &Alarm,
    ) -> Interim {
        let is_cautious = options.recovery() == Recovery::Cautious;
        // Going on at an event has failed if the error came before the event was used up.
        if self.resynced_at == Some(cursor.consumed()) {
            walker.consume(cursor);
        }
        let kind = loop {
            let (offset, consumed) = (cursor.offset(), cursor.consumed());
            let event = match *cursor.next() {
                Next::Event(event) => event,
                Next::Failed(error) => break error.kind,
                Next::End { inside_packet, .. } if is_cautious => {
                    self.skip(since..offset);
                    walker.stop();
                    self.finish(inside_packet.then_some(offset));
                    return None;
                }
                Next::End { .. } => break ErrorKind::Truncated,
            };
            if event.is_status_update {
                return self.resync_at_header(since, cursor, walker);
            }
            // Once the alarm is due, the image may be about to change.
            if is_cautious && !alarm.is_due(event.ticks()) && walker.leads_nowhere(&event) {
                walker.consume(cursor);
                continue;
            }
            match walker.rejoin_at(&event, cursor) {
                Rejoin::Here(due) => {
                    self.skip(since..offset);
                    self.resynced_at = Some(consumed);
                    self.state = State::Walking;
                    return due.map(|event| Ok(Step::Event(event)));
                }
                // A status update would move the time that libipt's ptxed shows.
                Rejoin::Later(Some(salvaged)) if is_cautious || !salvaged.is_status_update => {
                    return Some(Ok(Step::Event(salvaged)));
                }
                Rejoin::Later(_) => {}
            }
        };
        let offset = cursor.offset();
        self.skip(since..offset);
        self.state = State::Searching(offset);
        Some(Err(Error { ip: self.last_error_ip, phase: Phase::Resync, ..Error::at(offset, kind) }))
    }

    fn resync_at_header(
        &mut self,
        since: u64,
        cursor: &mut Cursor,
        walker: &mut Walker,
    ) -> Interim {
        let psb = cursor.last_psb();
        if psb <= self.synced_at {
            // Starting there is what has just failed.
            self.state = State::Searching(cursor.offset());
            return None;
        }
        self.skip(since..psb);
        walker.reset_but_for_error_address();
        self.synchronise(psb, cursor, walker)
    }
}
