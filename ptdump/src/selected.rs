//! Which parts of the streams in a perf.data belong to the selected threads.
//!
//! Packets do not say whose they are, so this follows the flow first, as ptxed would.

use libipt::{
    Config,
    flow::{Detail, Options, Recovery},
};
use libipt_recording::{
    Input, Reader, Selection,
    perf::{CodeSearch, PerfData, Source, Thread},
};
use std::{collections::HashMap, ops::Range};

/// For each stream, for each of its pieces, ranges of offsets in order.
#[derive(Debug, Default)]
pub(crate) struct SelectedRanges(HashMap<Source, Vec<Vec<Range<u64>>>>);

impl SelectedRanges {
    pub(crate) fn find(data: &PerfData, config: &Config, selection: &Selection) -> Self {
        let mut input = Input::perf(data, CodeSearch::default());
        input.config_mut().clone_from(config);
        let mut options = Options::default();
        options.detail = Detail::Counts;
        // Where code is missing, this still stops at every address and event in the trace.
        options.set_recovery(Recovery::Cautious);
        let allows = |ids: &[u32], id| ids.is_empty() || ids.contains(&id);
        let is_selected =
            |it: &Thread| allows(&selection.pids, it.pid) && allows(&selection.tids, it.tid);

        let mut selected = Self::default();
        let mut reader = Reader::new(&input, options, &Selection::default());
        while reader.next().is_some() {
            let context = reader.context();
            let Some(source) = context.source else { continue };
            let pieces = selected.0.entry(source).or_default();
            pieces.resize(reader.piece() + 1, Vec::new());
            let is_first = pieces.last().is_some_and(Vec::is_empty);
            let parts = pieces.last_mut().expect("a stream has a piece");
            let is_open = parts.last().is_some_and(|part| part.end == u64::MAX);
            // The first thread of a piece also has the packets before its first step.
            let offset = if is_first { 0 } else { reader.step_offset() };
            match (context.thread.as_ref().is_some_and(is_selected), parts.last_mut()) {
                (true, _) if !is_open => parts.push(offset..u64::MAX),
                (false, Some(part)) if is_open => part.end = offset,
                (false, None) => parts.push(0..0),
                _ => {}
            }
        }
        selected
    }

    /// Whether a selected thread ran in the stream.
    pub(crate) fn include(&self, source: Source) -> bool {
        self.0.get(&source).into_iter().flatten().flatten().any(|part| !part.is_empty())
    }

    pub(crate) fn of(&self, source: Source, piece: usize) -> &[Range<u64>] {
        self.0.get(&source).and_then(|pieces| pieces.get(piece)).map_or(&[], Vec::as_slice)
    }
}
