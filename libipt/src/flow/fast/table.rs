//! The hash table of transitions.

use super::{
    build::Builder,
    entry::{Entry, Key},
    slab::Slab,
};
use crate::flow::Transition;

/// The slots that a key may be in. The hot loop looks only at a key's home; the others keep what
/// was pushed out of there.
const WAYS: usize = 4;

/// From this size on, the table forgets instead of growing.
const MAX_ENTRIES: usize = 1 << 20;

#[derive(Debug)]
pub(in crate::flow) struct Table {
    pub(super) entries: Slab<Entry>,
    /// The index of each entry's transition; empty unless consumers ask for them.
    pub(super) ids: Slab<u32>,
    pub(super) shift: u32,
    insertions: usize,
}

impl Table {
    pub(in crate::flow) fn new(with_ids: bool) -> Self {
        Self::with_capacity(1 << 8, with_ids)
    }

    fn with_capacity(capacity: usize, with_ids: bool) -> Self {
        Self {
            entries: Slab::zeroed(capacity),
            ids: Slab::zeroed(if with_ids { capacity } else { 0 }),
            shift: u64::BITS - capacity.ilog2(),
            insertions: 0,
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
        let way = (0..WAYS).find(|way| entries[home ^ way].key() == key)?;
        self.swap(home, home ^ way);
        Some(home)
    }

    /// Adds the transition that was `built` for `key`, and returns its slot.
    pub(super) fn insert(&mut self, key: Key, built: &Builder, id: Transition) -> usize {
        let capacity = self.entries.len();
        if self.insertions > capacity / 8 * 7 && capacity < MAX_ENTRIES {
            // Fresh pages are costly, so the table fills up well and grows seldom.
            self.grow(if capacity < 1 << 18 { 4 } else { 2 } * capacity);
        }
        self.put(Entry::new(key, built), id.0)
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let old = std::mem::replace(self, Self::with_capacity(capacity, self.has_ids()));
        for (slot, entry) in old.entries.iter().enumerate().filter(|(_, entry)| !entry.is_free()) {
            self.put(*entry, old.ids.get(slot).copied().unwrap_or(0));
        }
    }

    #[inline]
    fn put(&mut self, entry: Entry, id: u32) -> usize {
        let (home, entries) = (Self::home(entry.key(), self.shift), &*self.entries);
        let free = (0..WAYS).find(|way| entries[home ^ way].is_free());
        self.swap(home, home ^ free.unwrap_or(1 + self.insertions % (WAYS - 1)));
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
