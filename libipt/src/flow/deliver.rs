//! What each event does to the walk when it is delivered.

use super::{
    Options, Step, Stream,
    placement::Placement,
    scan::Extent,
    stream::{Causes, LostCalls},
};
use crate::{
    Error, ErrorKind,
    code::{Class, Mode},
    event::{Event, EventKind, Next},
};

impl Stream {
    /// Delivers the next event, which is `event`.
    pub(super) fn deliver(&mut self, event: &Event, options: &Options) -> Result<Step, ErrorKind> {
        let event = self.apply(*event)?;
        self.advance();
        let header_goes_on = matches!(self.next, Next::Event(next) if next.is_status_update);
        if event.is_status_update && !header_goes_on {
            // Going on after an error can misplace a few branches, whose calls must not last.
            let lost_calls = std::mem::take(&mut self.walk.lost_calls);
            if lost_calls == LostCalls::ToError && options.is_cautious() {
                self.walk.stack = Default::default();
            }
        } else if event.kind == EventKind::Overflow {
            self.walk.lose_calls(LostCalls::ToOverflow, options);
        }
        if event.lacks_psbend {
            let error = Error::at(event.offset, ErrorKind::MissingPsbEnd);
            self.queued = Some(Err(Error { ip: event.ip, ..error }));
        }
        self.check_trigger()?;
        Ok(Step::Event(event))
    }

    /// Delivers the next event, which the last instruction caused. After the last such event, the
    /// instruction goes on to its successor.
    pub(super) fn deliver_after_instruction(
        &mut self,
        event: &Event,
        options: &Options,
    ) -> Result<Step, ErrorKind> {
        let causes = self.walk.causes.take().unwrap_or_default();
        let block = self.walk.last_block.unwrap_or_default();
        let Placement::After(cause, _) = Placement::of(event) else {
            self.walk.ip = resume_address(&block);
            return self.deliver(event, options);
        };
        let delivered = self.apply(*event)?;
        self.advance();
        if self.next_shares(&block, causes.with(cause)) {
            self.walk.causes = Some(causes.with(cause));
        } else if block.last.class.needs_trace() {
            let takes_tip = matches!(self.next, Next::Event(Event { kind: EventKind::Tip, .. }));
            self.branch(&block, options)?;
            // libipt learns only from an empty step that something is due.
            self.walk.owes_empty_block = takes_tip && self.queued.is_none() && self.is_event_due();
        }
        self.check_trigger()?;
        Ok(Step::Event(delivered))
    }

    /// Whether the next event too belongs to the last instruction of `block`, which has had `causes`.
    fn next_shares(&self, block: &Extent, causes: Causes) -> bool {
        let Next::Event(event) = &self.next else { return false };
        match Placement::of(event) {
            Placement::After(cause, ip) if ip.is_some() || causes.contains(cause) => false,
            placement => placement.follows(block.last_ip, block.last),
        }
    }

    fn is_event_due(&self) -> bool {
        match &self.next {
            Next::Event(Event { kind: EventKind::Tnt(_) | EventKind::Tip, .. }) => false,
            Next::Event(event) => self.way_to(event).is_none(),
            Next::Failed(_) | Next::End { .. } => true,
        }
    }

    /// Fails if the next event is a trigger that the walk cannot place.
    pub(super) fn check_trigger(&self) -> Result<(), ErrorKind> {
        let Next::Event(Event { kind: EventKind::Trigger { instruction_count, .. }, ip, .. }) =
            self.next
        else {
            return Ok(());
        };
        let fits = match (ip, instruction_count) {
            (Some(ip), _) => ip == self.walk.ip,
            (None, Some(count)) => {
                self.walk.since_anchor.is_some_and(|since| since <= count.into())
            }
            (None, None) => true,
        };
        if fits || !self.walk.is_on { Ok(()) } else { Err(ErrorKind::BadPacket) }
    }

    /// Changes the state as `event` says, and completes it with what only the walk knows.
    pub(super) fn apply(&mut self, mut event: Event) -> Result<Event, ErrorKind> {
        let walk = &mut self.walk;
        match &mut event.kind {
            EventKind::Enabled { .. } | EventKind::Disabled if event.is_status_update => {
                let agrees = walk.is_on == event.ip.is_some();
                agrees.then_some(()).ok_or(ErrorKind::BadStatusUpdate)?;
            }
            EventKind::Enabled { resumed } => {
                let ip = event.ip.ok_or(ErrorKind::NoIp)?;
                if walk.is_on {
                    return Err(ErrorKind::BadContext);
                }
                *resumed = ip == walk.ip;
                (walk.ip, walk.is_on) = (ip, true);
            }
            EventKind::Disabled | EventKind::AsyncDisabled { .. } if !walk.is_on => {
                return Err(ErrorKind::BadContext);
            }
            EventKind::Disabled | EventKind::AsyncDisabled { .. } => walk.is_on = false,
            EventKind::AsyncBranch { .. } => walk.ip = event.ip.ok_or(ErrorKind::BadEvent)?,
            EventKind::Overflow => {
                (walk.ip, walk.is_on) = (event.ip.unwrap_or(0), event.ip.is_some());
                walk.is_speculative = false;
            }
            EventKind::Stop if walk.is_on => return Err(ErrorKind::BadContext),
            EventKind::ExecMode(mode) => {
                let changes = self.code.mode != Mode::Unknown && self.code.mode != *mode;
                if event.is_status_update && walk.is_on && changes {
                    return Err(ErrorKind::BadStatusUpdate);
                }
                self.code.mode = *mode;
            }
            EventKind::Transaction { speculative, .. } => walk.is_speculative = *speculative,
            EventKind::Paging { cr3, .. } => self.code.space.cr3 = Some(*cr3),
            EventKind::Vmcs { base, .. } => self.code.space.vmcs = Some(*base),
            EventKind::Trigger { instruction_count: Some(_), .. } => {
                event.ip.get_or_insert(if walk.is_on { walk.ip } else { 0 });
            }
            _ => {}
        }
        if !walk.is_on {
            walk.since_anchor = None;
        } else if event.ip.is_some() && !matches!(event.kind, EventKind::Mwait { .. }) {
            walk.since_anchor = Some(0);
        }
        Ok(event)
    }
}

/// Where tracing counts as resumed after the last instruction of `block` disabled it.
fn resume_address(block: &Extent) -> u64 {
    match block.last.class {
        Class::IndirectCall | Class::FarCall => block.last.end(block.last_ip),
        class if class.needs_trace() => 0,
        _ => block.last_ip, // a write to CR3, or a direct branch under erratum SKL014
    }
}
