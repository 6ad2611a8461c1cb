//! All that one thread has learnt about the code, and its limit.

use super::{
    Detail, Options,
    fast::{Paths, Table},
    graph::Graph,
    options::MAX_CACHE_SIZE,
};

#[derive(Debug)]
pub(super) struct Cache {
    /// Tells whose indices a transition has. Clearing makes a new one.
    pub(super) id: u64,
    pub(super) options: Options,
    pub(super) graph: Graph,
    pub(super) table: Table,
    pub(super) paths: Paths,
}

impl Cache {
    pub(super) fn new(mut options: Options) -> Self {
        options.cache_size = options.cache_size.min(MAX_CACHE_SIZE);
        options.track_time |= options.report_time || options.ticks;
        let table = Table::new(options.detail == Detail::Transitions);
        let (graph, paths) = (Graph::new(options), Paths::default());
        Self { id: crate::unique_id(), options, graph, table, paths }
    }

    fn size(&self) -> usize {
        self.graph.size() + self.table.size() + self.paths.size()
    }

    /// The limit is soft: a step that has begun is finished.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.size() > self.options.cache_size && self.graph.len() > 1
    }

    /// Whether even a run that has begun must stop.
    #[inline]
    pub(super) fn is_overfull(&self) -> bool {
        self.graph.len() > MAX_CACHE_SIZE / 32
    }

    /// Starts afresh. Code that is still hot is soon learnt again.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.options);
    }
}
