//! The hash table of transitions.

use super::{
    build::Builder,
    entry::{Entry, Key},
    slab::Slab,
};
use crate::flow::Transition;

/// Up to this many entries, a table grows rather than lose one.
const SMALL: usize = 1 << 12;

/// A key is in its home, or in the other slot of that cache line. The hot loop looks only at the
/// home; the other slot keeps what was pushed out of there.
#[derive(Debug)]
pub(super) struct Table {
    entries: Slab<Entry>,
    shift: u32,
    /// Consumers ask for the indices of transitions.
    has_ids: bool,
    insertions: usize,
    /// At this many entries, the table forgets instead of growing.
    max_capacity: usize,
}

/// What became of asking for a transition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::flow) enum Learnt {
    /// The hot loop finds it from now on.
    Now,
    /// The hot loop could find it before.
    Before,
    /// No entry can hold it, so it must be worked out each time.
    Unusual,
    /// There is no such transition, or no room for it.
    Nothing,
}

/// The parts of a [`Table`] that the hot loop reads.
#[derive(Clone, Copy)]
pub(in crate::flow) struct Lookup<'a> {
    entries: &'a [Entry],
    shift: u32,
    has_ids: bool,
}

impl<'a> Lookup<'a> {
    /// The entry in the home of `key`, which may be another key's.
    #[inline(always)]
    pub(in crate::flow) fn entry(self, key: Key) -> &'a Entry {
        &self.entries[Table::home(key, self.shift)]
    }

    /// The entries, and the shift that turns a key's hash into the index of its home.
    #[cfg(target_arch = "x86_64")]
    #[inline]
    pub(in crate::flow) fn raw_parts(self) -> (&'a [Entry], u32) {
        (self.entries, self.shift)
    }

    #[inline]
    pub(in crate::flow) fn size(self) -> usize {
        size_of_val(self.entries)
    }

    #[inline]
    pub(in crate::flow) fn has_ids(self) -> bool {
        self.has_ids
    }
}

impl Table {
    #[inline]
    pub(super) fn lookup(&self) -> Lookup<'_> {
        Lookup { entries: &self.entries, shift: self.shift, has_ids: self.has_ids }
    }

    /// An empty table that may grow to about `max_size` bytes.
    pub(super) fn new(with_ids: bool, max_size: usize) -> Self {
        const MIN_CAPACITY: usize = 1 << 6;
        let max_capacity = 1 << (max_size / size_of::<Entry>()).max(MIN_CAPACITY).ilog2();
        Self::with_capacity(MIN_CAPACITY, max_capacity, with_ids)
    }

    pub(super) fn clear(&mut self) {
        self.entries.fill(Entry::default());
        self.insertions = 0;
    }

    fn with_capacity(capacity: usize, max_capacity: usize, with_ids: bool) -> Self {
        Self {
            entries: Slab::zeroed(capacity),
            shift: u64::BITS - capacity.ilog2(),
            has_ids: with_ids,
            insertions: 0,
            max_capacity,
        }
    }

    #[inline]
    pub(super) fn has_ids(&self) -> bool {
        self.has_ids
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.capacity() * size_of::<Entry>()
    }

    #[inline]
    fn capacity(&self) -> usize {
        1 << (u64::BITS - self.shift)
    }

    #[inline(always)]
    fn home(key: Key, shift: u32) -> usize {
        (key.hash() >> shift) as usize
    }

    /// Moves the entry for `key` to its home, if the table has one.
    #[inline]
    pub(super) fn bring_home(&mut self, key: Key) -> Option<Learnt> {
        let (home, slot) = (Self::home(key, self.shift), self.slot(key)?);
        let entries = &mut *self.entries;
        if slot != home {
            entries.swap(home, slot);
        }
        Some(match (entries[home].holds(key), slot == home) {
            (false, _) => Learnt::Unusual,
            (true, true) => Learnt::Before,
            (true, false) => Learnt::Now,
        })
    }

    #[inline]
    fn slot(&self, key: Key) -> Option<usize> {
        let (home, entries) = (Self::home(key, self.shift), &*self.entries);
        [home, home ^ 1].into_iter().find(|&slot| entries[slot].key() == key)
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = Key> {
        self.entries.iter().filter(|entry| !entry.is_free()).map(Entry::key)
    }

    pub(super) fn remove(&mut self, key: Key) {
        if let Some(slot) = self.slot(key) {
            self.entries[slot] = Entry::default();
            self.insertions -= 1;
        }
    }

    /// Adds the transition that was `built` for `key`, in its home.
    pub(super) fn insert(&mut self, key: Key, built: &Builder, id: Transition) {
        let capacity = self.capacity();
        let home = Self::home(key, self.shift);
        // Three keys of one loop would keep pushing each other out, which a small table can avoid.
        let would_lose =
            capacity < SMALL && !self.entries[home].is_free() && !self.entries[home ^ 1].is_free();
        if (self.insertions > capacity / 8 * 5 || would_lose) && capacity < self.max_capacity {
            // Fresh pages are costly, so the table grows seldom.
            let factor = if capacity < 1 << 18 { 4 } else { 2 };
            self.grow(self.max_capacity.min(factor * capacity));
        }
        self.put(Entry::new(key, built, id));
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let larger = Self::with_capacity(capacity, self.max_capacity, self.has_ids());
        let old = std::mem::replace(self, larger);
        old.entries.iter().filter(|entry| !entry.is_free()).for_each(|&entry| self.put(entry));
    }

    #[inline]
    fn put(&mut self, entry: Entry) {
        let (entries, home) = (&mut *self.entries, Self::home(entry.key(), self.shift));
        if !entries[home].is_free() {
            entries[home ^ 1] = entries[home];
        }
        entries[home] = entry;
        self.insertions += 1;
    }
}
