//! A cache of lists, by the index of a block or transition.

use std::ops::Range;

/// With more items than this, the cache starts afresh.
const MOST_ITEMS: usize = 1 << 20;

#[derive(Debug)]
pub(crate) struct Lists<T> {
    /// Empty for a list that is not known.
    ranges: Vec<Range<u32>>,
    items: Vec<T>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self { ranges: Vec::new(), items: Vec::new() }
    }
}

impl<T> Lists<T> {
    /// The list at `index`. If it is not known, `make` appends it to the vector given.
    #[inline]
    pub(crate) fn get(&mut self, index: usize, make: impl FnOnce(&mut Vec<T>)) -> &[T] {
        if self.ranges.get(index).is_none_or(Range::is_empty) {
            self.insert(index, make);
        }
        let range = &self.ranges[index];
        &self.items[range.start as usize..range.end as usize]
    }

    #[inline(never)]
    fn insert(&mut self, index: usize, make: impl FnOnce(&mut Vec<T>)) {
        if self.items.len() > MOST_ITEMS {
            self.clear();
        }
        let start = self.items.len() as u32;
        make(&mut self.items);
        if index >= self.ranges.len() {
            self.ranges.resize(index + 1, 0..0);
        }
        self.ranges[index] = start..self.items.len() as u32;
    }

    pub(crate) fn clear(&mut self) {
        self.ranges.clear();
        self.items.clear();
    }
}
