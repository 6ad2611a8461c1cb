//! Placing an event for the fast loop, which has no walker at hand.
//!
//! This covers the plain case: the event lies within the block that a free walk takes from here,
//! and no erratum is in play.

use super::{placement::Placement, quirks, walk::EventGoal};
use crate::{
    code::{Class, Code, Role},
    event::{Event, EventKind},
    flow::{
        Options,
        cache::{Exit, Extent, MAX_CALLS, Reached, scan},
    },
};

/// The walk up to `event` from the start of the block `whole`; `None` if that is not plain.
pub(in crate::flow) fn reach(
    code: &Code,
    options: &Options,
    whole: &Extent,
    event: &Event,
) -> Option<Reached> {
    let placement = Placement::of(event);
    match placement {
        Placement::Disable(Some(ip)) if ip == whole.ip => return None,
        // Erratum SKD022.
        Placement::Before(ip) if ip == whole.last_ip && whole.last.role == Role::VmEntry => {
            return None;
        }
        Placement::Before(ip) if ip == whole.ip => {
            return Some(Reached { count: 0, calls: 0, resume: Some(ip) });
        }
        _ => {}
    }
    let mut calls = 0;
    let goal = EventGoal::without_errata(placement);
    let scanned = scan(code.fetcher(), whole.ip, options, Some(&goal), |_| calls += 1);
    let block = scanned.extent;
    let resume = match (scanned.exit, event.kind) {
        (Exit::Arrived, _) if block.count < whole.count => Some(block.target()),
        (Exit::Event, _) if block.count > whole.count => return None,
        (Exit::Event, EventKind::Disabled) => quirks::resume_address(&block),
        (Exit::Event, _) if block.last.class == Class::PtWrite => Some(block.target()),
        _ => return None,
    };
    (calls <= MAX_CALLS).then_some(Reached { count: block.count, calls: calls as u8, resume })
}
