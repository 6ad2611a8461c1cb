//! What several kinds of event have in common.

use libipt::event::{Event, EventKind};

/// Whether tracing stops with `event`, at a branch or between two instructions.
#[inline]
pub fn is_disable(event: &Event) -> bool {
    matches!(event.kind(), EventKind::Disabled | EventKind::AsyncDisabled { .. })
}

/// If `event` is an interrupt or a fault, whether or not its handler is traced: the address of the
/// instruction that has not completed.
#[inline]
pub fn interrupted_ip(event: &Event) -> Option<u64> {
    match event.kind() {
        EventKind::AsyncBranch { from: ip } | EventKind::AsyncDisabled { at: ip } => Some(ip),
        _ => None,
    }
}
