//! The errata that only the code reveals. The event layer works around the others.

use super::{Walker, placement::Placement};
use crate::{
    Config, Errata,
    code::{Class, Role},
    event::{Event, EventKind},
    flow::{
        cache::{Exit, Extent},
        cursor::Cursor,
    },
};

/// SKL014: a direct branch that leaves the address filters disables tracing without an address.
#[derive(Clone, Copy)]
pub(super) struct Skl014<'a>(&'a Config);

pub(in crate::flow) fn has_skl014(config: &Config) -> bool {
    config.errata.contains(Errata::SKL014) && !config.filters.is_empty()
}

impl<'a> Skl014<'a> {
    /// The workaround, if it applies to an event with this `placement`.
    pub(super) fn of(placement: Placement, config: &'a Config) -> Option<Self> {
        (has_skl014(config) && placement == Placement::Disable(None)).then_some(Self(config))
    }

    /// Whether the last instruction of `block` is such a branch. libipt takes any direct branch
    /// that `ends_block` for it.
    pub(super) fn disables(self, block: &Extent, ends_block: bool) -> bool {
        matches!(block.last.class, Class::Jump | Class::Call)
            && (ends_block || !self.0.traces(block.target()))
    }
}

impl Walker {
    /// SKD022: a VM entry that stops tracing looks like an interrupt before it. Returns the next
    /// `event` as it is to be taken.
    pub(super) fn skd022(&self, event: Event, cursor: &mut Cursor) -> Event {
        let applies = event.kind == EventKind::AsyncDisabled { at: self.ip() }
            && cursor.has_erratum(Errata::SKD022)
            && self.code().fetcher().shape(self.ip()).is_ok_and(|it| it.role == Role::VmEntry);
        if !applies {
            return event;
        }
        cursor.reinterpret(EventKind::Disabled);
        Event { kind: EventKind::Disabled, ..event }
    }

    /// BDM64: the branch just before an abort may be recorded wrongly. If the walk cannot get
    /// from there to the abort, it goes on at the abort. Returns where it goes on.
    pub(super) fn bdm64(&self, event: &Event, cursor: &Cursor) -> u64 {
        const REACH: usize = 256;
        if let (EventKind::Transaction { aborted: true, .. }, Some(abort)) = (event.kind, event.ip)
            && cursor.has_erratum(Errata::BDM64)
            && !self.way_from(self.ip()).take(REACH + 1).any(|ip| ip == abort)
        {
            return abort;
        }
        self.ip()
    }

    /// What [BDM64](Self::bdm64) will make of the `target` of the last branch. The outcome of a
    /// conditional branch stays as recorded, as it does in its block.
    #[inline]
    pub(in crate::flow) fn corrected(&self, target: u64, cursor: &Cursor) -> u64 {
        let may_be_wrong = self.pending.has_just_branched
            && cursor.has_erratum(Errata::BDM64)
            && self.last_block.is_some_and(|block| block.last.class != Class::Conditional);
        cursor.event().filter(|_| may_be_wrong).map_or(target, |event| self.bdm64(event, cursor))
    }

    /// FUP_WITH_NLIP: what looks like an interrupt after a far call is that call's own branch. The
    /// walk cannot get past the call otherwise, so no real interrupt is mistaken for it. Returns
    /// the `exit` of `block` as it is to be taken.
    pub(super) fn fup_with_nlip(block: &Extent, exit: Exit, cursor: &mut Cursor) -> Exit {
        let is_far_call = exit == Exit::Branch && block.last.class == Class::FarCall;
        if !is_far_call || !cursor.has_erratum(Errata::FUP_WITH_NLIP) {
            return exit;
        }
        let after = block.last.end(block.last_ip);
        match cursor.event().map(Event::kind) {
            Some(EventKind::AsyncDisabled { at }) if at == after => {
                cursor.reinterpret(EventKind::Disabled);
                Exit::Event
            }
            Some(EventKind::AsyncBranch { from }) if from == after => {
                cursor.reinterpret(EventKind::Tip);
                exit
            }
            _ => exit,
        }
    }
}
