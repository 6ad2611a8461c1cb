//! Starting, failing, and going on after an error.

use super::{
    Options, Step, Stream,
    stream::{LostCalls, State, Walk},
};
use crate::{
    Error, ErrorKind, Phase,
    code::Mode,
    event::{Event, EventKind, Next, Stamp},
    image::AddressSpace,
};

impl Stream {
    /// Makes the error for `kind`, and prepares to recover from it.
    #[cold]
    pub(super) fn fail(&mut self, kind: ErrorKind, options: &Options) -> Error {
        let offset = self.offset();
        // libipt's ptxed estimates the address from the last block, however old that is.
        let ip = self.walk.last_block.map(|block| match kind {
            ErrorKind::Mismatch { .. } => block.last_ip,
            _ => block.target(),
        });
        let is_consequence =
            kind == ErrorKind::ReturnStackEmpty && self.walk.lost_calls != LostCalls::None;
        self.walk.causes = None;
        self.walk.owes_empty_block = false;
        self.queued = None;
        self.walk.has_just_branched = false;
        self.walk.loop_guard = Default::default();
        self.last_error_ip = ip;
        // Past a damaged packet there are no events to look through.
        let is_hopeless = options.resync_cautiously && matches!(self.next, Next::Failed(_));
        if options.resync_on_error && !is_hopeless {
            self.state = State::Resyncing(offset);
            self.walk.lose_calls(LostCalls::ToError, options);
        } else {
            self.search_after(offset);
        }
        Error { offset, kind, ip, phase: Phase::Decode, is_consequence }
    }

    fn search_after(&mut self, offset: u64) {
        self.events.pass_packet_at(offset);
        self.state = State::Searching(offset);
    }

    /// Synchronises to the next PSB.
    pub(super) fn search(&mut self) {
        let reader = &mut self.events.reader;
        let found = match self.state {
            State::New(from) => reader.sync_within(from..self.search_limit),
            _ => reader.sync_within(reader.search_start()..self.search_limit),
        };
        let reached = found.or(reader.trace().size()).unwrap_or(0);
        match self.state {
            State::Searching(since) => self.coverage.skipped_bytes += reached.saturating_sub(since),
            _ => self.coverage.first_psb = found,
        }
        match found {
            Some(_) => self.synchronise(),
            None => {
                self.next = Next::End { offset: reached, inside_packet: false };
                self.state = State::Done;
            }
        }
    }

    /// Starts afresh at the PSB where the reader stands.
    fn synchronise(&mut self) {
        self.synced_at = self.events.reader.offset();
        self.events.reset();
        self.walk = Walk::default();
        (self.code.mode, self.code.space) = (Mode::Unknown, AddressSpace::ANY);
        self.state = State::Walking;
        self.consumed += 1;
        self.next = self.events.pull();

        let (offset, kind) = match self.next {
            Next::Failed(error) => (error.offset, error.kind),
            Next::Event(Event { kind: EventKind::Enabled { .. }, ip: Some(ip), .. }) => {
                (self.walk.ip, self.walk.is_on) = (ip, true);
                return;
            }
            // Without a FUP, libipt looks at the event after the header, and fails on its error.
            Next::Event(Event { kind: EventKind::Disabled, offset, .. }) => {
                let mut scout = self.events.scout();
                for _ in 0..scout.ready_count() {
                    scout.pull();
                }
                let Next::Failed(error) = scout.pull() else { return };
                (offset, error.kind)
            }
            _ => return,
        };
        self.search_after(offset);
        self.queued = Some(Err(Error { phase: Phase::Sync, ..Error::at(offset, kind) }));
    }

    /// Looks through the events for a known address at which to go on, after an error at offset
    /// `since`. Returns early to yield a step.
    pub(super) fn resync(&mut self, since: u64, options: &Options) {
        // Going on at an event has failed if the error came before the event was used up.
        if self.resynced_at == Some(self.consumed) {
            self.advance();
        }
        while self.state == State::Resyncing(since) && self.queued.is_none() {
            let offset = self.offset();
            let kind = match self.next {
                Next::Event(event) if event.is_status_update => {
                    self.resync_at_header(since);
                    break;
                }
                Next::Event(event) if options.resync_cautiously && self.leads_nowhere(&event) => {
                    self.advance();
                    continue;
                }
                Next::Event(event) => {
                    let consumed = self.consumed;
                    if self.resync_at(&event) {
                        self.coverage.skipped_bytes += offset.saturating_sub(since);
                        self.resynced_at = Some(consumed);
                        self.state = State::Walking;
                    }
                    continue;
                }
                Next::Failed(error) => error.kind,
                Next::End { .. } if options.resync_cautiously => {
                    self.coverage.skipped_bytes += offset.saturating_sub(since);
                    (self.state, self.walk.is_on) = (State::Walking, false);
                    return;
                }
                Next::End { .. } => ErrorKind::Truncated,
            };
            self.coverage.skipped_bytes += offset.saturating_sub(since);
            self.search_after(offset);
            let ip = self.last_error_ip;
            self.queued = Some(Err(Error { ip, phase: Phase::Resync, ..Error::at(offset, kind) }));
        }
        if self.state == State::Walking && !self.walk.is_on && self.queued.is_none() {
            let stamp = Stamp { ticks: self.event_ticks, is_absolute: false };
            let event = Event::new(EventKind::Disabled, None, stamp, self.offset());
            self.queued = Some(Ok(Step::Event(event)));
        }
    }

    /// Whether `event` is a TIP to an address without code. Once the alarm is due, the image may be
    /// about to change.
    fn leads_nowhere(&self, event: &Event) -> bool {
        let (EventKind::Tip, Some(ip)) = (event.kind, event.ip) else { return false };
        self.alarm.is_none_or(|alarm| alarm > event.stamp.ticks)
            && self.code.image.region(self.code.space, ip).is_none()
    }

    fn resync_at_header(&mut self, since: u64) {
        let psb = self.events.last_psb;
        if psb > self.synced_at {
            self.coverage.skipped_bytes += psb.saturating_sub(since);
            self.events.reader.sync_to(psb);
            // Only a search forgets the block from which errors take their address.
            let last_block = self.walk.last_block;
            self.synchronise();
            self.walk.last_block = last_block;
        } else {
            self.search_after(self.offset()); // starting there is what has just failed
        }
    }

    /// Returns whether the walk can go on at `event`, the next one. An event at which it cannot is
    /// used up.
    fn resync_at(&mut self, event: &Event) -> bool {
        use EventKind as Kind;
        let (ip, is_on) = match (event.kind, event.ip) {
            (Kind::Tip, Some(ip)) => {
                self.advance();
                self.walk.since_anchor = Some(0);
                (ip, self.walk.is_on)
            }
            (Kind::Disabled, _) => {
                self.advance();
                (0, false)
            }
            (Kind::Enabled { .. }, _) => (self.walk.ip, false),
            (Kind::Overflow, _) => (self.walk.ip, self.walk.is_on),
            (Kind::AsyncBranch { from: at } | Kind::AsyncDisabled { at }, _) => {
                (at, self.walk.is_on)
            }
            (Kind::ExecMode(_) | Kind::Transaction { .. }, ip)
            | (Kind::InterruptFlag(_) | Kind::Interrupt { .. }, ip) => {
                (ip.unwrap_or(self.walk.ip), ip.is_some())
            }
            // Unlike the other events that follow an instruction, libipt delivers this one first.
            (Kind::Iret, Some(ip)) if self.walk.is_on => {
                self.queued = Some(Ok(Step::Event(*event)));
                self.advance();
                self.walk.since_anchor = Some(0);
                (ip, true)
            }
            (Kind::Trigger { .. }, _) | (_, None) => {
                self.salvage(event);
                self.advance();
                return false;
            }
            (_, Some(ip)) => (ip, self.walk.is_on),
        };
        (self.walk.ip, self.walk.is_on) = (ip, is_on);
        true
    }

    /// Keeps what an event says that cannot be placed.
    fn salvage(&mut self, event: &Event) {
        match event.kind {
            EventKind::PtWrite { .. } => self.queued = Some(Ok(Step::Event(*event))),
            EventKind::Paging { cr3, .. } => self.code.space.cr3 = Some(cr3),
            EventKind::Vmcs { base, .. } => self.code.space.vmcs = Some(base),
            _ => {}
        }
    }
}
