//! Rules that follow from how libipt is built, and not from the processor. ptxed must print the
//! same as libipt's, so they are kept.

use super::{Action, Walker};
use crate::{
    ErrorKind,
    code::Class,
    event::{Event, EventKind, Stamp},
    flow::{Step, cache::Extent, cursor::Cursor},
};

/// A disable while tracing is off is an error, but libipt walks to its place before it says so.
pub(super) fn is_walked_to_while_off(event: &Event) -> bool {
    matches!(event.kind, EventKind::Disabled | EventKind::AsyncDisabled { .. })
}

/// Where tracing counts as resumed after the last instruction of `block` disabled it.
pub(super) fn resume_address(block: &Extent) -> Option<u64> {
    match block.last.class {
        Class::IndirectCall | Class::FarCall => Some(block.last.end(block.last_ip)),
        class if class.needs_trace() => None,
        _ => Some(block.last_ip), // a write to CR3, or a direct branch under erratum SKL014
    }
}

impl Walker {
    /// The address that libipt's ptxed shows with an error. It estimates that from the last block,
    /// however old.
    pub(super) fn error_address(&self, kind: ErrorKind) -> Option<u64> {
        self.last_block.map(|block| match kind {
            ErrorKind::Mismatch { .. } => block.last_ip,
            _ => block.target(),
        })
    }

    /// Like [`reset`](Self::reset), for a PSB that was met and not searched for. Only a search makes
    /// libipt's ptxed forget the last block.
    pub(in crate::flow) fn reset_but_for_error_address(&mut self) {
        let last_block = self.last_block;
        self.reset();
        self.last_block = last_block;
    }

    /// Whether an empty block follows an instruction that caused events and then took a TIP.
    /// libipt learns only from such a block that something other than code is due.
    pub(super) fn is_empty_block_due(&self, cursor: &Cursor) -> bool {
        self.pending.action.is_none()
            && cursor.event().is_none_or(|event| {
                !matches!(event.kind, EventKind::Tnt(_) | EventKind::Tip)
                    && self.way_to(event).is_none()
            })
    }

    /// Queues a tick if the time moved at the branch that ends `block`. The branch has used the
    /// event `used`; `before` is the time of the last event used up before it.
    pub(super) fn tick(&mut self, block: &Extent, used: &Event, before: u64, cursor: &Cursor) {
        let is_news = |stamp: Stamp, since: u64| stamp.is_absolute && stamp.ticks != since;
        let used_tip = used.kind == EventKind::Tip;
        let (stamp, ip) = match cursor.event() {
            _ if used_tip && used.ticks() != before => (used.stamp, block.last_ip),
            _ if !used_tip && is_news(used.stamp, before) => (used.stamp, self.ip()),
            _ if !matches!(block.last.class, Class::Conditional | Class::Return) => return,
            Some(&Event { kind: EventKind::Tnt(_), stamp, .. })
                if is_news(stamp, self.consumed_ticks) =>
            {
                (stamp, self.ip())
            }
            _ => return,
        };
        self.consumed_ticks = stamp.ticks;
        self.since_anchor = Some(0);
        self.pending.has_just_branched = false;
        let tick = Event::new(EventKind::Tick, Some(ip), stamp, cursor.offset());
        self.pending.action = Some(Action::Yield(Ok(Step::Event(tick))));
    }
}
