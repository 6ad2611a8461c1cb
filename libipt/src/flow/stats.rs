//! How a decoder went about its work.

/// What a [`Decoder`](super::Decoder) has done so far, for tests and tuning. Unlike its steps,
/// these figures depend on the options, on timing and on the release.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The runs that the fast loop followed when their turn came.
    #[doc(hidden)] // for our tests, and not a stable API
    pub runs_replayed: u64,
    /// The runs that were decoded ahead of their turn, on any thread, and then taken over.
    #[doc(hidden)] // for our tests, and not a stable API
    pub runs_prefetched: u64,
    /// Those of them that a worker thread decoded.
    #[doc(hidden)] // for our tests, and not a stable API
    pub runs_from_workers: u64,
    /// The blocks that the caller's thread read from the code into its cache.
    #[doc(hidden)] // for our tests, and not a stable API
    pub blocks_read: u64,
    /// The transitions that it worked out and put there.
    #[doc(hidden)] // for our tests, and not a stable API
    pub transitions_built: u64,
    /// How often that cache was emptied; see [`Step::CacheFull`](super::Step::CacheFull).
    pub cache_clears: u64,
    /// About how many bytes the caches of all threads hold now.
    pub memory: usize,
}
