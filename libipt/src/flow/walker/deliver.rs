//! What each event does to the walk when it is delivered.

use super::{
    Action, Processor, Walker,
    placement::{Causes, Placement},
    quirks,
    rejoin::LostCalls,
};
use crate::{
    Error, ErrorKind,
    code::Mode,
    event::{Event, EventKind},
    flow::{Edge, Options, cache::Extent, cursor::Cursor},
};

impl Walker {
    /// Delivers the next event, which is `event`.
    pub(super) fn deliver(
        &mut self,
        event: &Event,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Result<Event, ErrorKind> {
        let event = self.apply(*event, cursor, options)?;
        if event.is_status_update && !cursor.event().is_some_and(Event::is_status_update) {
            self.processor.pass_header(options);
        }
        if cursor.reveals_lost_psbend(&event) {
            let error = Error { ip: event.ip, ..Error::at(event.offset, ErrorKind::MissingPsbEnd) };
            self.pending.action = Some(Action::Yield(Err(error)));
        }
        self.check_trigger(cursor)?;
        Ok(event)
    }

    /// Delivers the next event, which the last instruction caused. After the last such event, the
    /// instruction goes on to its successor.
    pub(super) fn deliver_after_instruction(
        &mut self,
        event: &Event,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Result<Event, ErrorKind> {
        let causes = self.pending.causes.take().unwrap_or_default();
        let block = self.last_block.unwrap_or_default();
        let Placement::After(cause, _) = Placement::of(event) else {
            self.processor.ip = quirks::resume_address(&block).unwrap_or(0);
            let target = event.ip.filter(|_| block.last.class.needs_trace());
            self.last_edge = target.map(|to| Edge { from: block.last_ip, to });
            return self.deliver(event, cursor, options);
        };
        let delivered = self.apply(*event, cursor, options)?;
        let causes = causes.with(cause);
        if cursor.event().is_some_and(|next| shares_instruction(next, &block, causes)) {
            self.pending.causes = Some(causes);
        } else if block.last.class.needs_trace() {
            let takes_tip = cursor.event().is_some_and(|next| next.kind == EventKind::Tip);
            self.branch(&block, cursor, options)?;
            self.pending.owes_empty_block = takes_tip && self.is_empty_block_due(cursor);
        }
        self.check_trigger(cursor)?;
        Ok(delivered)
    }

    /// Fails if the next event is a trigger that the walk cannot place.
    pub(super) fn check_trigger(&self, cursor: &Cursor) -> Result<(), ErrorKind> {
        let Some(&Event { kind: EventKind::Trigger { instruction_count, .. }, ip, .. }) =
            cursor.event()
        else {
            return Ok(());
        };
        let fits = match (ip, instruction_count) {
            (Some(ip), _) => ip == self.ip(),
            (None, Some(count)) => self.since_anchor.is_some_and(|since| since <= count.into()),
            (None, None) => true,
        };
        if fits || !self.is_on() { Ok(()) } else { Err(ErrorKind::BadPacket) }
    }

    /// Uses up `event`, the next one, and returns it with what only the walk knows.
    fn apply(
        &mut self,
        event: Event,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Result<Event, ErrorKind> {
        let event = self.processor.apply(event, options)?;
        if !self.is_on() {
            self.since_anchor = None;
        } else if event.ip.is_some() && !matches!(event.kind, EventKind::Mwait { .. }) {
            self.since_anchor = Some(0);
        }
        self.consume(cursor);
        Ok(event)
    }
}

/// Whether `event` too belongs to the last instruction of `block`, which has had `causes`.
fn shares_instruction(event: &Event, block: &Extent, causes: Causes) -> bool {
    match Placement::of(event) {
        Placement::After(cause, ip) if ip.is_some() || causes.contains(cause) => false,
        placement => placement.follows(block.last_ip, block.last),
    }
}

impl Processor {
    /// Changes as `event` says, and completes it.
    fn apply(&mut self, mut event: Event, options: &Options) -> Result<Event, ErrorKind> {
        match &mut event.kind {
            EventKind::Enabled { .. } | EventKind::Disabled if event.is_status_update => {
                let agrees = self.is_on == event.ip.is_some();
                agrees.then_some(()).ok_or(ErrorKind::BadStatusUpdate)?;
            }
            EventKind::Enabled { resumed } => {
                let ip = event.ip.ok_or(ErrorKind::NoIp)?;
                if self.is_on {
                    return Err(ErrorKind::BadContext);
                }
                *resumed = ip == self.ip;
                self.ip = ip;
                self.is_on = true;
            }
            EventKind::Disabled | EventKind::AsyncDisabled { .. } if !self.is_on => {
                return Err(ErrorKind::BadContext);
            }
            EventKind::Disabled | EventKind::AsyncDisabled { .. } => self.is_on = false,
            EventKind::AsyncBranch { .. } => self.ip = event.ip.ok_or(ErrorKind::BadEvent)?,
            EventKind::Overflow => {
                self.ip = event.ip.unwrap_or(0);
                self.is_on = event.ip.is_some();
                self.is_speculative = false;
                self.lose_calls(LostCalls::ToOverflow, options);
            }
            EventKind::Stop if self.is_on => return Err(ErrorKind::BadContext),
            EventKind::ExecMode(mode) => {
                let changes = self.code.mode != Mode::Unknown && self.code.mode != *mode;
                if event.is_status_update && self.is_on && changes {
                    return Err(ErrorKind::BadStatusUpdate);
                }
                self.code.mode = *mode;
            }
            EventKind::Transaction { speculative, .. } => self.is_speculative = *speculative,
            EventKind::Paging { cr3, non_root, .. } => {
                self.code.space.cr3 = Some(*cr3);
                self.is_in_guest = *non_root;
            }
            EventKind::Vmcs { base, .. } => self.code.space.vmcs = Some(*base),
            EventKind::Trigger { instruction_count: Some(_), .. } => {
                event.ip.get_or_insert(if self.is_on { self.ip } else { 0 });
            }
            _ => {}
        }
        Ok(event)
    }
}
