//! What there is to decode.

use crate::{
    CodeSpace,
    code_file::Finding,
    jit,
    perf::{CodeSearch, PerfData, Piece, spaces::Spaces},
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
