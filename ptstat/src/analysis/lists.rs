//! A list for each block or transition, made once for all processes.

use libipt::flow::{Decoder, Indexed, Memo};
use std::num::NonZeroU32;

/// An item of a list, with run-time addresses.
pub(crate) trait Relocate {
    fn ip(&self) -> u64;

    /// Adds `distance` to its addresses, wrapping around.
    fn relocate(&mut self, distance: u64);
}

/// One index stands for the same code at any base. So a list is moved to where its code lies
/// whenever it is asked for, which costs far less than making it again.
#[derive(Debug)]
pub(crate) struct Lists<K, T> {
    lists: Memo<K, List>,
    items: Vec<T>,
    most_items: usize,
}

/// A range of the items.
#[derive(Clone, Copy, Debug)]
struct List {
    start: u32,
    len: NonZeroU32,
    /// The `stamp` that it was last asked for with.
    stamp: u64,
}

impl<K, T> Default for Lists<K, T> {
    fn default() -> Self {
        Self::of_at_most(1 << 20)
    }
}

impl<K, T> Lists<K, T> {
    /// With more than `most_items`, the lists are made afresh. That also frees those whose indices
    /// the decoder has forgotten.
    pub(crate) fn of_at_most(most_items: usize) -> Self {
        Self { lists: Memo::default(), items: Vec::new(), most_items }
    }
}

impl<K: Indexed, T: Relocate> Lists<K, T> {
    /// The list of `key`, starting at the address `ip()`. If it is not known, `make` appends it to
    /// the vector given.
    ///
    /// `stamp` spares the call of `ip`: for one key, equal stamps must mean equal addresses.
    #[inline]
    pub(crate) fn get(
        &mut self,
        decoder: &Decoder,
        key: &K,
        stamp: u64,
        ip: impl FnOnce() -> u64,
        make: impl FnOnce(&mut Vec<T>),
    ) -> &[T] {
        let Some(list) = self.lists.entry(decoder, key) else {
            return self.insert(decoder, key, stamp, make);
        };
        let items = &mut self.items[list.start as usize..][..list.len.get() as usize];
        if list.stamp != stamp {
            list.stamp = stamp;
            let distance = ip().wrapping_sub(items[0].ip());
            items.iter_mut().for_each(|item| item.relocate(distance));
        }
        items
    }

    /// Brings the list of `key` into the processor's cache. In a loop over many keys the loads
    /// overlap, which they cannot do between the unpredictable branches of an analysis.
    #[inline]
    pub(crate) fn preload(&mut self, decoder: &Decoder, key: &K) {
        if let Some(list) = self.lists.entry(decoder, key) {
            let first = list.start as usize;
            let last = first + list.len.get() as usize - 1;
            std::hint::black_box(self.items[first].ip() ^ self.items[last].ip());
        }
    }

    #[inline(never)]
    fn insert(
        &mut self,
        decoder: &Decoder,
        key: &K,
        stamp: u64,
        make: impl FnOnce(&mut Vec<T>),
    ) -> &[T] {
        if self.items.len() > self.most_items {
            self.lists.clear();
            self.items.clear();
        }
        let start = self.items.len();
        make(&mut self.items);
        let len = NonZeroU32::new((self.items.len() - start) as u32);
        *self.lists.entry(decoder, key) = len.map(|len| List { start: start as u32, len, stamp });
        &self.items[start..]
    }
}
