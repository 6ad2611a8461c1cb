//! The walker: one block or event at a time, by the plain rules.
//!
//! The walk sees only the next event. If that is a TNT or TIP, it walks *freely* to the first
//! instruction that needs trace. If it has a place in the code, the walk is *bound* for it.
//!
//! | File | Decides |
//! |---|---|
//! | `placement.rs` | Where each kind of event belongs |
//! | `walk.rs` | How a block is walked |
//! | `branch.rs` | Where its branch leads |
//! | `deliver.rs` | What an event changes |
//! | `ptwrite.rs` | What value an emulated PTWRITE has |
//! | `rejoin.rs` | What an error changes, and at which events the walk can go on |
//! | `shortcut.rs` | Which events the fast loop can place |
//! | `errata.rs` | What to do about the errata that only the code reveals |
//! | `quirks.rs` | What is done only to print the same as libipt |

mod branch;
mod deliver;
mod errata;
mod placement;
mod ptwrite;
mod quirks;
mod rejoin;
mod shortcut;
mod walk;

pub(super) use errata::has_skl014;
pub(super) use rejoin::Rejoin;
pub(super) use shortcut::reach;

use super::{
    Edge, Options, Step,
    cache::{Cache, Extent, LoopGuard},
    cursor::Cursor,
    return_stack::ReturnStack,
};
use crate::{
    Error, ErrorKind,
    code::Code,
    event::{Event, EventKind, Next},
    image::Image,
};
use placement::{Causes, Placement};
use rejoin::LostCalls;

/// Follows the traced processor through its code. It moves the [`Cursor`] that it is lent.
#[derive(Clone, Debug, Default)]
pub(super) struct Walker {
    processor: Processor,
    /// How far the walk towards the next event has come.
    approach: Approach,
    /// What the last step left to be done.
    pending: Pending,
    last_block: Option<Extent>,
    last_edge: Option<Edge>,
    /// The breakpoint has been reported since that block.
    is_past_breakpoint: bool,
    /// Instructions since the last point that a TRIG packet can count from.
    since_anchor: Option<u64>,
    /// The time of the last event used up, TNT and TIP included. Ticks are measured against it.
    consumed_ticks: u64,
}

/// The state of the traced processor.
#[derive(Clone, Debug, Default)]
struct Processor {
    code: Code,
    /// The next instruction. While tracing is off: where it would count as resumed.
    ip: u64,
    is_on: bool,
    is_speculative: bool,
    is_in_guest: bool,
    stack: ReturnStack,
    lost_calls: LostCalls,
}

/// Starts afresh whenever an event is used up.
#[derive(Clone, Debug, Default)]
struct Approach {
    /// The walk has arrived at the address of the next event, a disable.
    has_arrived: bool,
    loop_guard: LoopGuard,
}

/// An error discards all of this.
#[derive(Clone, Debug, Default)]
struct Pending {
    /// To be done before anything else.
    action: Option<Action>,
    /// Set while events that the last instruction caused are being delivered: their kinds so far.
    causes: Option<Causes>,
    owes_empty_block: bool,
    /// The last thing done was a branch that used up its packet.
    has_just_branched: bool,
}

/// What a stream has to do next.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// The walker has taken this step. If it is an error, no recovery is needed.
    Yield(Result<Step, Error>),
    /// The code and the trace cannot be followed any further.
    Fail(ErrorKind),
    /// Code comes next: call [`Walker::walk`].
    Walk(Walk),
    /// An emulated PTWRITE comes next: call [`Walker::emulated_ptwrite`].
    PtWrite,
    End {
        cut_off_at: Option<u64>,
    },
}

/// What comes next, before any of it is done.
#[derive(Clone, Copy, Debug)]
pub(super) enum Due {
    /// Call [`Walker::deliver_due`].
    Event(Event),
    Action(Action),
}

/// Where a walk is going.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Walk {
    /// To the branch that uses the next TNT or TIP. The fast loop can do that too.
    Free,
    /// To the place of the next event.
    Bound(Placement),
}

impl Walker {
    pub(super) fn new(image: Image) -> Self {
        let mut walker = Self::default();
        walker.set_image(image);
        walker
    }

    #[inline]
    pub(super) fn code(&self) -> &Code {
        &self.processor.code
    }

    pub(super) fn set_image(&mut self, image: Image) {
        self.processor.code.image = image;
    }

    #[inline]
    pub(super) fn ip(&self) -> u64 {
        self.processor.ip
    }

    #[inline]
    pub(super) fn is_on(&self) -> bool {
        self.processor.is_on
    }

    #[inline]
    pub(super) fn is_speculative(&self) -> bool {
        self.processor.is_speculative
    }

    /// Whether the next instruction is at the image's breakpoint. It is true once for each visit.
    #[inline]
    pub(super) fn reaches_breakpoint(&mut self) -> bool {
        self.code().image.breakpoint() == Some(self.ip())
            && !std::mem::replace(&mut self.is_past_breakpoint, true)
    }

    #[inline]
    pub(super) fn return_stack(&mut self) -> &mut ReturnStack {
        &mut self.processor.stack
    }

    /// Goes on at `ip`, where the fast loop has come by way of `last_block`.
    #[inline]
    pub(super) fn resume_after(&mut self, last_block: Extent, ip: u64) {
        self.last_block = Some(last_block);
        self.is_past_breakpoint = false;
        self.processor.ip = ip;
    }

    /// Uses up the next event.
    #[inline]
    pub(super) fn consume(&mut self, cursor: &mut Cursor) {
        if let Some(event) = cursor.event() {
            self.consumed_ticks = event.ticks();
        }
        self.approach = Approach::default();
        cursor.advance();
    }

    /// Delivers the next event if it is due, and otherwise says what is.
    #[inline]
    pub(super) fn next_action(&mut self, cursor: &mut Cursor, cache: &mut Cache) -> Action {
        match self.next_due(cursor, cache) {
            Due::Action(action) => action,
            Due::Event(event) => match self.deliver_due(&event, cursor, cache.options()) {
                Ok(event) => Action::Yield(Ok(Step::Event(event))),
                Err(kind) => Action::Fail(kind),
            },
        }
    }

    /// Says what is due, without walking or delivering an event.
    #[inline]
    pub(super) fn next_due(&mut self, cursor: &mut Cursor, cache: &mut Cache) -> Due {
        if let Some(action) = self.pending.action.take() {
            return Due::Action(action);
        }
        if std::mem::take(&mut self.pending.owes_empty_block) {
            return Due::Action(Action::Yield(Ok(Step::Block(self.empty_block(cache)))));
        }
        let has_just_branched = std::mem::take(&mut self.pending.has_just_branched);
        let event = match *cursor.next() {
            Next::Event(event) => event,
            Next::Failed(error) => return Due::Action(Action::Fail(error.kind)),
            Next::End { offset, inside_packet } => {
                return Due::Action(Action::End { cut_off_at: inside_packet.then_some(offset) });
            }
        };
        Due::Action(match event.kind {
            EventKind::Tnt(_) | EventKind::Tip if self.is_on() => Action::Walk(Walk::Free),
            EventKind::Tnt(_) | EventKind::Tip => Action::Fail(ErrorKind::NotEnabled),
            _ if self.pending.causes.is_some() => return Due::Event(event),
            _ => {
                if has_just_branched {
                    self.processor.ip = self.bdm64(&event, cursor);
                }
                let event = self.skd022(event, cursor);
                match (self.check_trigger(cursor), self.way_to(&event)) {
                    (Err(kind), _) => Action::Fail(kind),
                    (Ok(()), Some(placement)) => Action::Walk(Walk::Bound(placement)),
                    (Ok(()), None) => return Due::Event(event),
                }
            }
        })
    }

    /// Delivers the `event` that is [due](Due::Event).
    #[inline]
    pub(super) fn deliver_due(
        &mut self,
        event: &Event,
        cursor: &mut Cursor,
        options: &Options,
    ) -> Result<Event, ErrorKind> {
        match self.pending.causes {
            Some(_) => self.deliver_after_instruction(event, cursor, options),
            None => self.deliver(event, cursor, options),
        }
    }

    /// The last branch that used trace and where it led, unless that has been taken before.
    #[inline]
    pub(super) fn take_edge(&mut self) -> Option<Edge> {
        self.last_edge.take()
    }

    /// What is left of the way to `event`; `None` if it is due.
    fn way_to(&self, event: &Event) -> Option<Placement> {
        match Placement::of(event) {
            _ if !self.is_on() && !quirks::is_walked_to_while_off(event) => None,
            Placement::AtOnce => None,
            Placement::Before(ip) if ip == self.ip() => None,
            Placement::Disable(_) if self.approach.has_arrived => None,
            Placement::Counted(count) => {
                let left = u64::from(count).saturating_sub(self.since_anchor?);
                (left > 0).then_some(Placement::Counted(left as u16))
            }
            placement => Some(placement),
        }
    }
}
