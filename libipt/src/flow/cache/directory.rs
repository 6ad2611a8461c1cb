//! Finding the block at a position.

use super::ids::{NodeId, OwnerId};
use rustc_hash::FxHashMap;

const PAGE_SIZE: u64 = 1 << 10;
const BUCKETS_PER_PAGE: usize = 64;
const RECENT_PAGES: usize = 1 << 10;

/// A kilobyte of one owner's positions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Page(u64, OwnerId);

impl Page {
    #[inline]
    pub(super) fn of(owner: OwnerId, position: u64) -> Self {
        Self(position / PAGE_SIZE, owner)
    }
}

/// No position lies in a page with so high a number.
fn no_page() -> (Page, u32) {
    (Page(u64::MAX, OwnerId::default()), 0)
}

/// Maps positions to blocks. A hash map would scatter neighbouring positions, and miss the CPU's
/// cache for nearly every new block; here they share a cache line.
#[derive(Debug)]
pub(super) struct Directory {
    /// Where the buckets of each page of code start.
    pages: FxHashMap<Page, u32>,
    recent_pages: Box<[(Page, u32); RECENT_PAGES]>,
    /// The newest block in each bucket.
    buckets: Vec<NodeId>,
    /// For each block, its position's offset in the page and the next older block in its bucket.
    chains: Vec<(u16, NodeId)>,
}

impl Default for Directory {
    fn default() -> Self {
        let recent_pages = Box::new([no_page(); RECENT_PAGES]);
        Self { pages: FxHashMap::default(), recent_pages, buckets: Vec::new(), chains: Vec::new() }
    }
}

impl Directory {
    pub(super) fn clear(&mut self) {
        self.pages.clear();
        self.recent_pages.fill(no_page());
        self.buckets.clear();
        self.chains.clear();
    }

    pub(super) fn size(&self) -> usize {
        size_of_val(&self.buckets[..]) + size_of_val(&self.chains[..]) + 32 * self.pages.len()
    }

    /// The block at `position`; if there is none, it is `new` from now on, which must be higher
    /// than all before it.
    #[inline]
    pub(super) fn find_or_insert(&mut self, owner: OwnerId, position: u64, new: NodeId) -> NodeId {
        let page = Page::of(owner, position);
        let first_bucket = self.first_bucket(page).unwrap_or_else(|| self.add_page(page));
        let (bucket, offset) = bucket_and_offset(first_bucket, position);
        if let Some(id) = self.search(bucket, offset) {
            return id;
        }
        debug_assert!(self.chains.len() <= new.index());
        self.chains.resize(new.index(), (0, NodeId::NONE));
        self.chains.push((offset, std::mem::replace(&mut self.buckets[bucket], new)));
        new
    }

    /// The block at `position`, if there is one.
    #[inline]
    pub(super) fn find(&mut self, owner: OwnerId, position: u64) -> Option<NodeId> {
        let first_bucket = self.first_bucket(Page::of(owner, position))?;
        let (bucket, offset) = bucket_and_offset(first_bucket, position);
        self.search(bucket, offset)
    }

    #[inline]
    fn search(&self, bucket: usize, offset: u16) -> Option<NodeId> {
        let mut id = self.buckets[bucket];
        while id != NodeId::NONE {
            match self.chains[id.index()] {
                (known, _) if known == offset => return Some(id),
                (_, older) => id = older,
            }
        }
        None
    }

    #[inline]
    fn first_bucket(&mut self, page: Page) -> Option<usize> {
        let recent = &mut self.recent_pages[page.0 as usize % RECENT_PAGES];
        if recent.0 != page {
            *recent = (page, *self.pages.get(&page)?);
        }
        Some(recent.1 as usize)
    }

    #[cold]
    fn add_page(&mut self, page: Page) -> usize {
        let first_bucket = self.buckets.len();
        self.buckets.extend([NodeId::NONE; BUCKETS_PER_PAGE]);
        self.pages.insert(page, first_bucket as u32);
        first_bucket
    }
}

/// The bucket of `position` in a page with this `first_bucket`, and its offset in the page.
#[inline]
fn bucket_and_offset(first_bucket: usize, position: u64) -> (usize, u16) {
    let offset = (position % PAGE_SIZE) as usize;
    (first_bucket + offset * BUCKETS_PER_PAGE / PAGE_SIZE as usize, offset as u16)
}
