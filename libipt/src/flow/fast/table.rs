//! The hash table of transitions.

use super::{
    build::Builder,
    entry::{Entry, Key},
    slab::Slab,
};
use crate::flow::Transition;

/// A key is in its home, or in the other slot of that cache line. The hot loop looks only at the
/// home; the other slot keeps what was pushed out of there.
#[derive(Debug)]
pub(in crate::flow) struct Table {
    pub(super) entries: Slab<Entry>,
    /// The index of each entry's transition; empty unless consumers ask for them.
    pub(super) ids: Slab<u32>,
    pub(super) shift: u32,
    insertions: usize,
    pub(in crate::flow) transitions_built: u64,
    /// At this many entries, the table forgets instead of growing.
    max_capacity: usize,
}

impl Table {
    /// An empty table that may grow to about `max_size` bytes.
    pub(in crate::flow) fn new(with_ids: bool, max_size: usize) -> Self {
        const MIN_CAPACITY: usize = 1 << 6;
        let max_capacity = 1 << (max_size / size_of::<Entry>()).max(MIN_CAPACITY).ilog2();
        Self::with_capacity(MIN_CAPACITY, max_capacity, with_ids)
    }

    pub(in crate::flow) fn clear(&mut self) {
        self.entries.fill(Entry::default());
        self.insertions = 0;
    }

    fn with_capacity(capacity: usize, max_capacity: usize, with_ids: bool) -> Self {
        Self {
            entries: Slab::zeroed(capacity),
            ids: Slab::zeroed(if with_ids { capacity } else { 0 }),
            shift: u64::BITS - capacity.ilog2(),
            insertions: 0,
            transitions_built: 0,
            max_capacity,
        }
    }

    #[inline]
    pub(super) fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    pub(in crate::flow) fn size(&self) -> usize {
        size_of_val(&*self.entries) + size_of_val(&*self.ids)
    }

    #[inline(always)]
    pub(super) fn home(key: Key, shift: u32) -> usize {
        (key.hash() >> shift) as usize
    }

    /// Whether the hot loop would find the transition for `key`.
    #[inline]
    pub(super) fn is_at_home(&self, key: Key) -> bool {
        self.entries[Self::home(key, self.shift)].holds(key)
    }

    /// Moves the entry for `key` to its home and returns that, if the table has one.
    #[inline]
    pub(super) fn find(&mut self, key: Key) -> Option<usize> {
        let (home, entries) = (Self::home(key, self.shift), &*self.entries);
        let slot = [home, home ^ 1].into_iter().find(|&slot| entries[slot].key() == key)?;
        self.swap(home, slot);
        Some(home)
    }

    /// Adds the transition that was `built` for `key`, and returns its slot.
    pub(super) fn insert(&mut self, key: Key, built: &Builder, id: Transition) -> usize {
        let capacity = self.entries.len();
        if self.insertions > capacity / 8 * 5 && capacity < self.max_capacity {
            // Fresh pages are costly, so the table grows seldom.
            let factor = if capacity < 1 << 18 { 4 } else { 2 };
            self.grow(self.max_capacity.min(factor * capacity));
        }
        self.transitions_built += 1;
        self.put(Entry::new(key, built), id.0)
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let larger = Self::with_capacity(capacity, self.max_capacity, self.has_ids());
        let old = std::mem::replace(self, larger);
        self.transitions_built = old.transitions_built;
        for (slot, entry) in old.entries.iter().enumerate().filter(|(_, entry)| !entry.is_free()) {
            self.put(*entry, old.ids.get(slot).copied().unwrap_or(0));
        }
    }

    #[inline]
    fn put(&mut self, entry: Entry, id: u32) -> usize {
        let home = Self::home(entry.key(), self.shift);
        if !self.entries[home].is_free() {
            self.swap(home, home ^ 1);
        }
        self.insertions += 1;
        self.entries[home] = entry;
        if let Some(slot) = self.ids.get_mut(home) {
            *slot = id;
        }
        home
    }

    #[inline]
    fn swap(&mut self, a: usize, b: usize) {
        self.entries.swap(a, b);
        if self.has_ids() {
            self.ids.swap(a, b);
        }
    }
}
