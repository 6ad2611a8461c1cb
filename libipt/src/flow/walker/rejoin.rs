//! What an error does to the walk, and at which events it can go on.

use super::{Approach, Pending, Processor, Walker};
use crate::{
    Error, ErrorKind,
    event::{Event, EventKind},
    flow::{Options, Recovery, cursor::Cursor, return_stack::ReturnStack},
};

/// Whether calls and returns have gone unseen since the last PSB+. The processor compresses no
/// return whose call came before that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LostCalls {
    #[default]
    None,
    ToOverflow,
    ToError,
}

/// Whether the walk can go on at an event. Either way there may be an event to yield first.
pub(in crate::flow) enum Rejoin {
    Here(Option<Event>),
    /// The event has been used up.
    Later(Option<Event>),
}

impl Processor {
    /// The addresses on the stack may be stale from here on. libipt uses them all the same.
    pub(super) fn lose_calls(&mut self, cause: LostCalls, options: &Options) {
        self.lost_calls = self.lost_calls.max(cause);
        if options.recovery() == Recovery::Cautious {
            self.stack = ReturnStack::default();
        }
    }

    /// Going on after an error can misplace a few branches, whose calls must not outlast a PSB+.
    pub(super) fn pass_header(&mut self, options: &Options) {
        let lost_calls = std::mem::take(&mut self.lost_calls);
        if lost_calls == LostCalls::ToError && options.recovery() == Recovery::Cautious {
            self.stack = ReturnStack::default();
        }
    }
}

impl Walker {
    /// Forgets all but the image, to start at a PSB.
    pub(in crate::flow) fn reset(&mut self) {
        *self = Self::new(std::mem::take(&mut self.processor.code.image));
    }

    /// Tracing is on, and the next instruction is at `ip`.
    pub(in crate::flow) fn start_at(&mut self, ip: u64) {
        self.processor.ip = ip;
        self.processor.is_on = true;
    }

    /// Nothing more will be walked.
    pub(in crate::flow) fn stop(&mut self) {
        self.processor.is_on = false;
    }

    /// Gives up the step in hand, and makes the error for that.
    pub(in crate::flow) fn fail(
        &mut self,
        kind: ErrorKind,
        offset: u64,
        options: &Options,
    ) -> Error {
        let is_consequence =
            kind == ErrorKind::ReturnStackEmpty && self.processor.lost_calls != LostCalls::None;
        self.pending = Pending::default();
        self.approach = Approach { has_arrived: self.approach.has_arrived, ..Approach::default() };
        self.processor.lose_calls(LostCalls::ToError, options);
        Error { ip: self.error_address(kind), is_consequence, ..Error::at(offset, kind) }
    }

    /// Whether `event` is a TIP to an address without code.
    pub(in crate::flow) fn leads_nowhere(&self, event: &Event) -> bool {
        let (EventKind::Tip, Some(ip)) = (event.kind, event.ip) else { return false };
        self.code().image.read(self.code().space, ip, &mut [0]) == 0
    }

    /// Tries to go on at `event`, the next one.
    pub(in crate::flow) fn rejoin_at(&mut self, event: &Event, cursor: &mut Cursor) -> Rejoin {
        use EventKind as Kind;
        let mut due = None;
        let (ip, is_on) = match (event.kind, event.ip) {
            (Kind::Tip, Some(ip)) => {
                self.consume(cursor);
                self.since_anchor = Some(0);
                (ip, self.is_on())
            }
            (Kind::Disabled, _) => {
                self.consume(cursor);
                (0, false)
            }
            (Kind::Enabled { .. }, _) => (self.ip(), false),
            (Kind::Overflow, _) => (self.ip(), self.is_on()),
            (Kind::AsyncBranch { from: at } | Kind::AsyncDisabled { at }, _) => (at, self.is_on()),
            (Kind::ExecMode(_) | Kind::Transaction { .. }, ip)
            | (Kind::InterruptFlag(_) | Kind::Interrupt { .. }, ip) => {
                (ip.unwrap_or(self.ip()), ip.is_some())
            }
            // Unlike the other events that follow an instruction, libipt delivers this one first.
            (Kind::Iret, Some(ip)) if self.is_on() => {
                due = Some(*event);
                self.consume(cursor);
                self.since_anchor = Some(0);
                (ip, true)
            }
            (Kind::Trigger { .. }, _) | (_, None) => {
                self.consume(cursor);
                return Rejoin::Later(self.salvage(event));
            }
            (_, Some(ip)) => (ip, self.is_on()),
        };
        self.processor.ip = ip;
        self.processor.is_on = is_on;
        Rejoin::Here(due)
    }

    /// Keeps what an event says that cannot be placed, and returns it if the caller should know.
    fn salvage(&mut self, event: &Event) -> Option<Event> {
        let space = &mut self.processor.code.space;
        match event.kind {
            EventKind::PtWrite { .. } => return Some(*event),
            EventKind::Paging { cr3, non_root, .. } => {
                space.cr3 = Some(cr3);
                // A guest has other code at the same addresses, which the caller must know before the walk
                // goes on. libipt shows nothing here, and status updates are not shown.
                let was_in_guest = std::mem::replace(&mut self.processor.is_in_guest, non_root);
                return (non_root != was_in_guest)
                    .then_some(Event { is_status_update: true, ..*event });
            }
            EventKind::Vmcs { base, .. } => space.vmcs = Some(base),
            _ => {}
        }
        None
    }
}
