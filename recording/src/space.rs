//! Which file lies at which address.

use crate::{CodeFile, Elf, fields::index};
use libipt::{
    Bytes,
    image::{Image, Section, Source, Span},
};
use std::{any::Any, fmt, ops::RangeInclusive, panic::RefUnwindSafe, sync::Arc};

/// The code mappings of one process at one time. Clones are cheap and independent, and a
/// change costs no more than its own size.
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
#[derive(Clone, Default)]
pub struct CodeSpace(Image);

/// The source of every section in a space's image.
pub(crate) enum MappedFile {
    Open(Arc<CodeFile>),
    /// One of many files, which has not been looked for until it is needed.
    Lazy(Arc<dyn FileTable>, usize),
    /// Other `bytes` in the place of those of `file`, which has each at an offset `shift` higher.
    Patch {
        bytes: Bytes,
        file: Arc<CodeFile>,
        shift: u64,
    },
}

/// Looks for files by their number, each once.
pub(crate) trait FileTable: Send + Sync + RefUnwindSafe {
    fn get(&self, number: usize) -> &Arc<CodeFile>;
}

impl MappedFile {
    #[inline]
    fn file(&self) -> &Arc<CodeFile> {
        match self {
            Self::Open(file) | Self::Patch { file, .. } => file,
            Self::Lazy(table, number) => table.get(*number),
        }
    }
}

impl Source for MappedFile {
    fn bytes(&self) -> Option<&Bytes> {
        match self {
            Self::Patch { bytes, .. } => Some(bytes),
            _ => self.file().bytes(),
        }
    }
}

/// What lies at `address`, which is in `span`.
#[inline]
fn location(span: &Span<Section>, address: u64) -> Location<'_> {
    let source: &dyn Any = &*span.file.source;
    let mapped: &MappedFile = source.downcast_ref().expect("a space maps nothing else");
    let shift = if let MappedFile::Patch { shift, .. } = mapped { *shift } else { 0 };
    Location { file: mapped.file(), offset: span.offset_of(address).wrapping_add(shift) }
}

fn mapping(span: &Span<Section>) -> Mapping<'_> {
    let content = (span.file.source.bytes(), span.offset);
    Mapping { addresses: span.first..=span.last, start: location(span, span.first), content }
}

/// The place in a file that an address stands for. Where the kernel has patched its code, that is
/// the place of the code that was there first.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Location<'a> {
    /// The file. All mappings of one file in a recording share this allocation.
    pub file: &'a Arc<CodeFile>,
    /// The offset in the file.
    pub offset: u64,
}

/// A range of addresses and the file behind it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Mapping<'a> {
    /// The addresses.
    pub addresses: RangeInclusive<u64>,
    /// What lies at the first of them.
    pub start: Location<'a>,
    /// What is really there, and from which offset on.
    content: (Option<&'a Bytes>, u64),
}

impl fmt::Debug for Mapping<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut mapping = f.debug_struct("Mapping");
        mapping.field("addresses", &self.addresses).field("start", &self.start).finish()
    }
}

impl Mapping<'_> {
    /// The mapped bytes, if the file is available.
    pub fn bytes(&self) -> Option<Bytes> {
        let last = index(self.addresses.end() - self.addresses.start());
        let (bytes, offset) = self.content;
        Some(bytes?.slice(index(offset)..).slice(..=last))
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

    /// Lays those mappings of `other` over these that have an address in `first..=last`.
    pub(crate) fn overlay(&mut self, other: &Self, first: u64, last: u64) {
        for span in other.0.sections().overlapping(first, last) {
            self.0.map_lazily(span.with_file(Arc::clone(&span.file.source)));
        }
    }

    /// Shows `kernel` wherever this space has nothing.
    pub(crate) fn underlay(&mut self, kernel: &Self) {
        self.0.underlay(&kernel.0);
    }

    pub(crate) fn insert(&mut self, span: Span<Arc<CodeFile>>) {
        self.insert_mapped(span.with_file(Arc::new(MappedFile::Open(Arc::clone(&span.file)))));
    }

    pub(crate) fn insert_mapped(&mut self, span: Span<Arc<MappedFile>>) {
        let Span { first, last, offset, file } = span;
        self.0.map_lazily(Span { first, last, offset, file });
    }

    pub(crate) fn set_breakpoint(&mut self, address: u64) {
        self.0.set_breakpoint(address);
    }

    /// The code, for a decoder. Until a space changes, it and its clones give the same version of
    /// the image, so what a decoder has learnt about it stays valid.
    pub fn image(&self) -> Image {
        self.0.clone()
    }

    /// Whether `other` is a clone of this space, and neither has changed since.
    #[inline]
    pub fn is_same_version(&self, other: &Self) -> bool {
        self.0.is_same_version(&other.0)
    }

    /// The file and offset behind `address`, even if that file was not found.
    pub fn locate(&self, address: u64) -> Option<Location<'_>> {
        self.0.sections().get(address).map(|span| location(span, address))
    }

    /// Whether any file is mapped at `address`.
    pub(crate) fn maps(&self, address: u64) -> bool {
        self.0.sections().get(address).is_some()
    }

    /// The mappings in order of address. One that a later mapping split comes in pieces. In a
    /// perf.data, this looks for each file.
    pub fn mappings(&self) -> impl ExactSizeIterator<Item = Mapping<'_>> {
        self.0.sections().iter().map(mapping)
    }

    /// The mappings with an address in `first..=last`.
    pub(crate) fn mappings_in(&self, first: u64, last: u64) -> impl Iterator<Item = Mapping<'_>> {
        self.0.sections().overlapping(first, last).map(mapping)
    }
}

impl fmt::Debug for CodeSpace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CodeSpace").field(&self.0).finish()
    }
}
