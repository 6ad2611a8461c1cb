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
pub(super) struct Table {
    entries: Slab<Entry>,
    /// The index of each entry's transition; empty unless consumers ask for them.
    ids: Slab<u32>,
    shift: u32,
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
    ids: &'a [u32],
    shift: u32,
}

impl<'a> Lookup<'a> {
    /// The entry in the home of `key`, which may be another key's.
    #[inline(always)]
    pub(in crate::flow) fn entry(self, key: Key) -> &'a Entry {
        &self.entries[Table::home(key, self.shift)]
    }

    /// The index of that entry's transition, if the table [has them](Self::has_ids).
    #[inline(always)]
    pub(in crate::flow) fn transition(self, key: Key) -> Transition {
        Transition(self.ids[Table::home(key, self.shift)])
    }

    #[inline]
    pub(in crate::flow) fn has_ids(self) -> bool {
        !self.ids.is_empty()
    }
}

impl Table {
    #[inline]
    pub(super) fn lookup(&self) -> Lookup<'_> {
        Lookup { entries: &self.entries, ids: &self.ids, shift: self.shift }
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
            ids: Slab::zeroed(if with_ids { capacity } else { 0 }),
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
        let per_entry = size_of::<Entry>() + if self.has_ids { size_of::<u32>() } else { 0 };
        self.capacity() * per_entry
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
            swap(entries, &mut self.ids, home);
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
        if self.insertions > capacity / 8 * 5 && capacity < self.max_capacity {
            // Fresh pages are costly, so the table grows seldom.
            let factor = if capacity < 1 << 18 { 4 } else { 2 };
            self.grow(self.max_capacity.min(factor * capacity));
        }
        self.put(Entry::new(key, built), id.0);
    }

    #[cold]
    fn grow(&mut self, capacity: usize) {
        let larger = Self::with_capacity(capacity, self.max_capacity, self.has_ids());
        let old = std::mem::replace(self, larger);
        for (slot, entry) in old.entries.iter().enumerate().filter(|(_, entry)| !entry.is_free()) {
            self.put(*entry, old.ids.get(slot).copied().unwrap_or(0));
        }
    }

    #[inline]
    fn put(&mut self, entry: Entry, id: u32) {
        let (entries, ids) = (&mut *self.entries, &mut *self.ids);
        let home = Self::home(entry.key(), self.shift);
        if !entries[home].is_free() {
            swap(entries, ids, home);
        }
        self.insertions += 1;
        entries[home] = entry;
        if let Some(slot) = ids.get_mut(home) {
            *slot = id;
        }
    }
}

/// Swaps `slot` with the other one of its cache line.
#[inline]
fn swap(entries: &mut [Entry], ids: &mut [u32], slot: usize) {
    entries.swap(slot, slot ^ 1);
    if !ids.is_empty() {
        ids.swap(slot, slot ^ 1);
    }
}
