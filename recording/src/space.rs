//! Which file lies at which address.

use crate::{CodeFile, Elf, fields::index};
use libipt::{Bytes, image::Image};
use std::{
    collections::BTreeMap,
    ops::RangeInclusive,
    sync::{Arc, OnceLock},
};

/// The code mappings of one process at one time. Clones are cheap and independent.
///
/// ```
/// use libipt_recording::{CodeSpace, CodeFile};
///
/// let mut space = CodeSpace::new();
/// space.map(0x1000, CodeFile::from_bytes("first", [0x90; 0x40]), 0x10, u64::MAX);
/// space.map(0x1008, CodeFile::from_bytes("patch", [0xcc]), 0, 1);
///
/// let location = space.locate(0x1009).unwrap();
/// assert_eq!((location.file.name(), location.offset), ("first", 0x19));
/// assert_eq!(space.locate(0x1008).unwrap().file.name(), "patch");
/// assert!(space.locate(0x1030).is_none());
/// ```
#[derive(Clone, Debug, Default)]
pub struct CodeSpace(Arc<Version>);

#[derive(Clone, Debug, Default)]
struct Version {
    mappings: Spans<Arc<CodeFile>>,
    image: OnceLock<Image>,
}

/// The place in a file that an address stands for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The file. All mappings of one file in a recording share this allocation.
    pub file: &'a Arc<CodeFile>,
    /// The offset in the file.
    pub offset: u64,
}

/// A range of addresses and the file behind it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mapping<'a> {
    /// The addresses.
    pub addresses: RangeInclusive<u64>,
    /// What lies at the first of them.
    pub start: Location<'a>,
}

impl Mapping<'_> {
    /// The mapped bytes, if the file is available.
    pub fn bytes(&self) -> Option<Bytes> {
        let last = index(self.addresses.end() - self.addresses.start());
        Some(self.start.file.bytes()?.slice(index(self.start.offset)..).slice(..=last))
    }
}

impl CodeSpace {
    /// A space in which nothing is mapped.
    pub fn new() -> Self {
        Self::default()
    }

    /// Maps `size` bytes from `offset` in `file` at `address`, over whatever was there. The size
    /// is clipped to the file.
    pub fn map(&mut self, address: u64, file: impl Into<Arc<CodeFile>>, offset: u64, size: u64) {
        let file = file.into();
        let available = file.bytes().map(|bytes| (bytes.len() as u64).saturating_sub(offset));
        let size = size.min(available.unwrap_or(size));
        if let Some(span) = Span::new(address, size, offset, file) {
            self.insert(span);
        }
    }

    /// Maps the segments of `elf`, moved so that the lowest is at `base`. Without a base, or with
    /// 0, they lie at the addresses that they were linked for.
    pub fn map_elf(&mut self, elf: &Elf, base: Option<u64>) {
        let shift = elf.shift_to(base);
        for segment in elf.segments() {
            let address = segment.address.wrapping_add(shift);
            self.map(address, Arc::clone(elf.file()), segment.offset, segment.size);
        }
    }

    /// Lays the mappings of `other` over these.
    pub(crate) fn overlay(&mut self, other: &Self) {
        other.0.mappings.iter().for_each(|span| self.insert(span.clone()));
    }

    pub(crate) fn insert(&mut self, span: Span<Arc<CodeFile>>) {
        let version = Arc::make_mut(&mut self.0);
        version.mappings.insert(span);
        version.image = OnceLock::new();
    }

    /// The code, for a decoder. Until a space changes, it and its clones give the same version of
    /// the image, so what a decoder has learnt about it stays valid.
    pub fn image(&self) -> Image {
        let build = || {
            let mut image = Image::new();
            for mapping in self.mappings() {
                image.map(*mapping.addresses.start(), mapping.bytes().unwrap_or_default());
            }
            image
        };
        self.0.image.get_or_init(build).clone()
    }

    /// Whether `other` is a clone of this space, and neither has changed since.
    #[inline]
    pub fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The file and offset behind `address`, even if that file was not found.
    pub fn locate(&self, address: u64) -> Option<Location<'_>> {
        let span = self.0.mappings.overlapping(address, address).next()?;
        Some(Location { file: &span.file, offset: span.offset_of(address) })
    }

    /// The mappings in order of address. One that a later mapping split comes in pieces.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = Mapping<'_>> {
        self.0.mappings.iter().map(|span| Mapping {
            addresses: span.first..=span.last,
            start: Location { file: &span.file, offset: span.offset },
        })
    }
}

/// Addresses that show a file from `offset` on. `F` is whatever identifies the file.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Span<F> {
    pub(crate) first: u64,
    pub(crate) last: u64,
    pub(crate) offset: u64,
    pub(crate) file: F,
}

impl<F> Span<F> {
    /// `None` if it would be empty. It stops at the end of the address space.
    pub(crate) fn new(first: u64, size: u64, offset: u64, file: F) -> Option<Self> {
        Some(Self { first, last: first.saturating_add(size.checked_sub(1)?), offset, file })
    }

    pub(crate) fn with_file<G>(&self, file: G) -> Span<G> {
        Span { first: self.first, last: self.last, offset: self.offset, file }
    }

    pub(crate) fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address.wrapping_sub(self.first))
    }
}

/// Spans that do not overlap, by their first address.
#[derive(Clone, Debug)]
pub(crate) struct Spans<F>(BTreeMap<u64, Span<F>>);

impl<F> Default for Spans<F> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<F: Clone> Spans<F> {
    pub(crate) fn iter(&self) -> impl ExactSizeIterator<Item = &Span<F>> {
        self.0.values()
    }

    /// The spans with an address in `first..=last`, highest first.
    pub(crate) fn overlapping(&self, first: u64, last: u64) -> impl Iterator<Item = &Span<F>> {
        self.0.range(..=last).rev().map(|(_, span)| span).take_while(move |span| span.last >= first)
    }

    /// Adds `span`, and cuts back those that it hides.
    pub(crate) fn insert(&mut self, span: Span<F>) {
        let hidden: Vec<_> = self.overlapping(span.first, span.last).cloned().collect();
        for old in hidden {
            self.0.remove(&old.first);
            if old.last > span.last {
                let first = span.last + 1;
                self.0.insert(first, Span { first, offset: old.offset_of(first), ..old.clone() });
            }
            if old.first < span.first {
                self.0.insert(old.first, Span { last: span.first - 1, ..old });
            }
        }
        self.0.insert(span.first, span);
    }
}
