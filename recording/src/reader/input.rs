//! What there is to decode, and which part of it is wanted.

use super::Context;
use crate::{
    CodeSpace,
    code_file::Finding,
    jit,
    perf::{CodeSearch, PerfData, Piece, Source, spaces::Spaces},
    sideband::Sideband,
};
use libipt::{Config, Trace};
use std::{fmt, sync::Arc};

/// Trace, its configuration and its code: all that a [`Reader`](super::Reader) needs. Clones are
/// cheap and share the files.
#[derive(Clone)]
pub struct Input {
    pub(super) config: Config,
    pub(super) kind: Kind,
    /// Those that are known without decoding.
    pub(super) problems: Vec<Finding>,
}

#[derive(Clone)]
pub(super) enum Kind {
    Raw { piece: Piece, space: CodeSpace, sideband: Sideband },
    Perf(Arc<Spaces>),
}

impl Input {
    /// A raw trace of the code in `space`.
    pub fn raw(trace: impl Into<Trace>, config: Config, space: CodeSpace) -> Self {
        Self::with_sideband(trace, config, space, Sideband::new())
    }

    /// A raw trace whose processes `sideband` describes. `space` holds until the first switch.
    pub fn with_sideband(
        trace: impl Into<Trace>,
        config: Config,
        space: CodeSpace,
        sideband: Sideband,
    ) -> Self {
        let kind = Kind::Raw { piece: Piece::whole(trace.into()), space, sideband };
        Self { config, kind, problems: Vec::new() }
    }

    /// Lays the code in the [jitdumps](CodeSearch::jitdumps) of `search` over that of a raw trace.
    /// Where an address was loaded twice, the later code counts throughout.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn add_jitdumps(&mut self, search: &CodeSearch) {
        if let Kind::Raw { space, .. } = &mut self.kind {
            self.problems.extend(jit::map_timeless(search.given_jitdumps(), space));
        }
    }

    /// All traces of a perf.data, with the code that `search` finds.
    pub fn perf(data: &PerfData, search: CodeSearch) -> Self {
        let spaces = Spaces::new(data.clone(), search);
        let problems = spaces.problems_of_given_dumps().to_vec();
        Self { config: data.config().clone(), kind: Kind::Perf(Arc::new(spaces)), problems }
    }

    /// The perf.data, if this is one.
    pub fn perf_data(&self) -> Option<&PerfData> {
        self.spaces().map(|spaces| &spaces.data)
    }

    pub(super) fn spaces(&self) -> Option<&Spaces> {
        match &self.kind {
            Kind::Raw { .. } => None,
            Kind::Perf(spaces) => Some(spaces),
        }
    }

    /// The configuration that decoding uses.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Lets the caller overrule what a perf.data says.
    pub fn config_mut(&mut self) -> &mut Config {
        &mut self.config
    }

    /// The bytes of trace in all streams, unless they are still coming through a pipe.
    pub fn size(&self) -> Option<u64> {
        let pieces = (0..self.stream_count()).flat_map(|stream| self.pieces(stream));
        pieces.map(|piece| piece.trace().size()).sum()
    }

    pub(super) fn stream_count(&self) -> usize {
        self.perf_data().map_or(1, |data| data.streams().len())
    }

    pub(super) fn pieces(&self, stream: usize) -> &[Piece] {
        match &self.kind {
            Kind::Raw { piece, .. } => std::slice::from_ref(piece),
            Kind::Perf(spaces) => spaces.data.streams()[stream].pieces(),
        }
    }

    pub(super) fn sideband(&self) -> Option<&Sideband> {
        match &self.kind {
            Kind::Raw { sideband, .. } if !sideband.is_empty() => Some(sideband),
            _ => None,
        }
    }

    /// Whether reading in the right order and with the right code takes the trace's time.
    pub(super) fn needs_time(&self) -> bool {
        let Some(data) = self.perf_data() else { return self.sideband().is_some() };
        let last_change = || data.0.history.last_change().max(data.0.kernel_changes.last());
        match data.streams() {
            [only] => only.first_tsc().is_some_and(|tsc| tsc < last_change()),
            _ => true,
        }
    }
}

impl fmt::Debug for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Input").field("size", &self.size()).finish_non_exhaustive()
    }
}

/// Which part of an [`Input`] to yield; by default all. Every condition must hold, and an empty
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
