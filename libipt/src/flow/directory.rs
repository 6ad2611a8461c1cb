//! Finding the block at an address.

use super::graph::{ContextId, NodeId};
use rustc_hash::FxHashMap;

const PAGE_SIZE: u64 = 1 << 10;
const BUCKETS_PER_PAGE: usize = 64;
const RECENT_PAGES: usize = 1 << 10;
const NO_PAGE: (u64, ContextId, u32) = (u64::MAX, 0, 0);

/// Maps addresses to blocks. A hash map would scatter neighbouring addresses, and miss the CPU's
/// cache for nearly every new block; here they share a cache line.
#[derive(Debug)]
pub(super) struct Directory {
    /// Where the buckets of each page of code start.
    pages: FxHashMap<(u64, ContextId), u32>,
    recent_pages: Box<[(u64, ContextId, u32); RECENT_PAGES]>,
    /// The newest block in each bucket.
    buckets: Vec<NodeId>,
    /// For each block, its address's offset in the page and the next older block in its bucket.
    chains: Vec<(u16, NodeId)>,
}

impl Default for Directory {
    fn default() -> Self {
        let recent_pages = Box::new([NO_PAGE; RECENT_PAGES]);
        Self { pages: FxHashMap::default(), recent_pages, buckets: Vec::new(), chains: Vec::new() }
    }
}

impl Directory {
    pub(super) fn clear(&mut self) {
        self.pages.clear();
        self.recent_pages.fill(NO_PAGE);
        self.buckets.clear();
        self.chains.clear();
    }

    pub(super) fn size(&self) -> usize {
        size_of_val(&self.buckets[..]) + size_of_val(&self.chains[..]) + 32 * self.pages.len()
    }

    /// The block at `ip`; if there is none, it is `new` from now on, which must be higher than all
    /// before it.
    #[inline]
    pub(super) fn find_or_insert(&mut self, context: ContextId, ip: u64, new: NodeId) -> NodeId {
        let offset = (ip % PAGE_SIZE) as u16;
        let bucket = self.page(context, ip / PAGE_SIZE)
            + usize::from(offset) * BUCKETS_PER_PAGE / PAGE_SIZE as usize;
        let mut id = self.buckets[bucket];
        while id != 0 {
            match self.chains[id as usize] {
                (known, _) if known == offset => return id,
                (_, older) => id = older,
            }
        }
        self.chains.resize(new as usize, (0, 0));
        self.chains.push((offset, std::mem::replace(&mut self.buckets[bucket], new)));
        new
    }

    #[inline]
    fn page(&mut self, context: ContextId, page: u64) -> usize {
        let recent = &mut self.recent_pages[page as usize % RECENT_PAGES];
        if (recent.0, recent.1) != (page, context) {
            let start = *self.pages.entry((page, context)).or_insert_with(|| {
                self.buckets.extend([0; BUCKETS_PER_PAGE]);
                (self.buckets.len() - BUCKETS_PER_PAGE) as u32
            });
            *recent = (page, context, start);
        }
        recent.2 as usize
    }
}
