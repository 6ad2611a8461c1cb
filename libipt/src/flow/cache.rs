//! All that one thread has learnt about the code, and its limit.

use super::{
    Detail, Options,
    fast::{Paths, Table},
    graph::Graph,
};

#[derive(Debug)]
pub(super) struct Cache {
    /// Tells whose indices a transition has. Clearing makes a new one.
    pub(super) id: u64,
    options: Options,
    pub(super) graph: Graph,
    pub(super) table: Table,
    pub(super) paths: Paths,
}

impl Cache {
    pub(super) fn new(options: Options) -> Self {
        let options = options.settled();
        let table = Table::new(options.detail == Detail::Transitions, options.cache_size / 3);
        let (graph, paths) = (Graph::new(options), Paths::default());
        Self { id: crate::unique_id(), options, graph, table, paths }
    }

    #[inline]
    pub(super) fn options(&self) -> &Options {
        &self.options
    }

    /// Keeps the fast loop from being used from here on.
    pub(super) fn list_only_blocks(&mut self) {
        self.options.detail = Detail::Blocks;
    }

    pub(super) fn size(&self) -> usize {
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
        self.graph.size() > self.options.cache_size + (16 << 20)
    }

    /// Starts afresh, in the same memory. Code that is still hot is soon learnt again.
    pub(super) fn clear(&mut self) {
        self.id = crate::unique_id();
        self.graph.clear();
        self.table.clear();
        self.paths.clear();
    }
}
