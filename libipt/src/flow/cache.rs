//! All that one thread has learnt about the code, and its limit.

use super::{Options, fast::FastLoop, graph::Graph, options::MAX_CACHE_SIZE};

#[derive(Debug)]
pub(super) struct Cache {
    pub(super) options: Options,
    pub(super) graph: Graph,
    pub(super) fast: FastLoop,
}

impl Cache {
    pub(super) fn new(mut options: Options) -> Self {
        options.cache_size = options.cache_size.min(MAX_CACHE_SIZE);
        options.track_time |= options.report_time || options.ticks;
        Self { options, graph: Graph::new(options), fast: FastLoop::new(&options) }
    }

    /// The limit is soft: a step that has begun is finished.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.graph.len() > 1 && self.graph.size() + self.fast.size() > self.options.cache_size
    }

    /// Starts afresh. Code that is still hot is soon learnt again.
    pub(super) fn clear(&mut self) {
        *self = Self::new(self.options);
    }
}
