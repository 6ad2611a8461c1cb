//! Zeroed arrays on huge pages.
//!
//! The tables are read at random. With 4 KiB pages nearly every lookup misses the TLB, and
//! touching a page for the first time costs more than filling it.

use bytemuck::Pod;
use memmap2::MmapMut;
use std::ops::{Deref, DerefMut};

const HUGE_PAGE: usize = 2 << 20;

#[derive(Debug)]
pub(super) enum Slab<T> {
    Heap(Vec<T>),
    Pages { map: MmapMut, start: usize, end: usize },
}

impl<T: Pod> Slab<T> {
    pub(super) fn zeroed(len: usize) -> Self {
        let size = len * size_of::<T>();
        let pages = (size >= HUGE_PAGE / 8).then(|| Self::on_huge_pages(size));
        pages.flatten().unwrap_or_else(|| Self::Heap(vec![T::zeroed(); len]))
    }

    fn on_huge_pages(size: usize) -> Option<Self> {
        let map = MmapMut::map_anon(size.next_multiple_of(HUGE_PAGE) + HUGE_PAGE).ok()?;
        // Without huge pages the array is merely slower.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::HugePage);
        let start = map.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
        Some(Self::Pages { map, start, end: start + size })
    }
}

impl<T: Pod> Deref for Slab<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        match self {
            Self::Heap(items) => items,
            Self::Pages { map, start, end } => bytemuck::cast_slice(&map[*start..*end]),
        }
    }
}

impl<T: Pod> DerefMut for Slab<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Heap(items) => items,
            Self::Pages { map, start, end } => bytemuck::cast_slice_mut(&mut map[*start..*end]),
        }
    }
}
