//! Which processes, threads, CPUs and times are wanted.

use super::Context;
use crate::perf::Source;

/// Which part of an [`Input`](super::Input) to yield; by default all. Every condition must hold, and an empty
/// list is no condition.
///
/// A raw trace has no threads or CPUs, and processes only with sideband.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Selection {
    /// Only these processes.
    pub pids: Vec<u32>,
    /// Only these threads.
    pub tids: Vec<u32>,
    /// Only these CPUs, which a per-thread recording does not know.
    pub cpus: Vec<u32>,
    /// Only from this TSC on; see [`Timebase::tsc`](crate::Timebase::tsc). A trace without time
    /// stays at TSC 0.
    pub from: Option<u64>,
    /// Only up to this TSC, inclusive.
    pub to: Option<u64>,
}

fn allows(list: &[u32], id: Option<u32>) -> bool {
    list.is_empty() || id.is_some_and(|id| list.contains(&id))
}

impl Selection {
    pub(super) fn has_window(&self) -> bool {
        self.from.is_some() || self.to.is_some()
    }

    pub(super) fn includes(&self, context: &Context, pid: Option<u32>, tsc: u64) -> bool {
        let cpu = match context.source {
            Some(Source::Cpu(cpu)) => Some(cpu),
            _ => None,
        };
        self.may_lead_in(context, pid, tsc)
            && allows(&self.cpus, cpu)
            && self.from.unwrap_or(0) <= tsc
    }

    /// Whether this thread may yet be included, at a later time or on another CPU.
    pub(super) fn may_lead_in(&self, context: &Context, pid: Option<u32>, tsc: u64) -> bool {
        let thread = context.thread.as_ref();
        allows(&self.pids, pid.or(thread.map(|thread| thread.pid)))
            && allows(&self.tids, thread.map(|thread| thread.tid))
            && tsc <= self.to.unwrap_or(u64::MAX)
    }

    /// The times at which the window opens and closes.
    fn edges(&self) -> impl Iterator<Item = u64> {
        [self.from, self.to.and_then(|to| to.checked_add(1))].into_iter().flatten()
    }

    /// The first edge of the window after `tsc`.
    pub(super) fn next_edge(&self, tsc: u64) -> Option<u64> {
        self.edges().filter(|&edge| edge > tsc).min()
    }

    /// The last edge of the window up to `tsc`.
    pub(super) fn last_edge(&self, tsc: u64) -> Option<u64> {
        self.edges().filter(|&edge| edge <= tsc).max()
    }
}
