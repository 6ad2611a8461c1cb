//! The memory of the traced program: which code lay at which address.
//!
//! ```
//! use libipt::image::{AddressSpace, Image};
//!
//! let mut image = Image::new();
//! image.map(0x1000, [1, 2, 3, 4]);
//! image.map(0x1001, [9]); // hides a byte of the first section
//!
//! let mut bytes = [0; 8];
//! assert_eq!(image.read(AddressSpace::ANY, 0x1000, &mut bytes), 4);
//! assert_eq!(bytes[..4], [1, 9, 3, 4]);
//! ```

mod spans;

#[doc(hidden)] // shared with libipt-recording, and not a stable API
pub use spans::{Span, Spans};

use crate::{Bytes, unique_id};
use std::{
    any::Any,
    fmt,
    ops::RangeInclusive,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

/// An address space, as PIP and VMCS packets name it. A part that is `None` matches anything.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct AddressSpace {
    /// The page-table base.
    pub cr3: Option<u64>,
    /// The virtual machine.
    pub vmcs: Option<u64>,
}

impl AddressSpace {
    /// Matches every address space.
    pub const ANY: Self = Self { cr3: None, vmcs: None };

    /// Whether the two agree in each part that both have.
    pub fn matches(self, other: Self) -> bool {
        let agree = |a: Option<u64>, b: Option<u64>| a.zip(b).is_none_or(|(a, b)| a == b);
        agree(self.cr3, other.cr3) && agree(self.vmcs, other.vmcs)
    }
}

/// Sections of code at their addresses. Where sections overlap, the later one counts.
///
/// Cloning is cheap, and so is changing a clone. Clones share a *version* until one of them
/// changes. Decoders keep what they learn about code for each version or, with
/// [`Options::share_code`](crate::flow::Options::share_code), for each buffer that was mapped.
#[derive(Clone, Default)]
pub struct Image(Arc<Version>);

// A change is whole before anyone sees it, whatever a callback does.
impl UnwindSafe for Image {}
impl RefUnwindSafe for Image {}

#[derive(Clone, Default)]
struct Version {
    id: u64,
    /// How many changes were made since it was last shared.
    own_changes: usize,
    layers: Vec<Layer>,
    callback: Option<Arc<Callback>>,
    breakpoint: Option<u64>,
}

impl Version {
    fn sections_in(&mut self, space: AddressSpace) -> &mut Spans<Section> {
        let layers = &mut self.layers;
        let index = layers.iter().position(|layer| layer.space == space).unwrap_or_else(|| {
            layers.push(Layer { space, sections: Spans::default() });
            layers.len() - 1
        });
        &mut layers[index].sections
    }
}

type Callback = dyn Fn(AddressSpace, u64, &mut [u8]) -> usize + Send + Sync;

/// The sections of one address space, or what later ones left of them.
#[derive(Clone)]
struct Layer {
    space: AddressSpace,
    sections: Spans<Section>,
}

#[doc(hidden)] // shared with libipt-recording, and not a stable API
#[derive(Clone)]
pub struct Section {
    /// The version that added it.
    id: u64,
    tag: u32,
    pub source: Arc<dyn Source>,
}

/// Bytes that need not be fetched until they are read.
#[doc(hidden)] // shared with libipt-recording, and not a stable API
pub trait Source: Any + Send + Sync {
    /// The same bytes each time; `None` if they cannot be had.
    fn bytes(&self) -> Option<&Bytes>;
}

impl Source for Bytes {
    fn bytes(&self) -> Option<&Bytes> {
        Some(self)
    }
}

/// A section of an [`Image`], or a part of it that later ones have left.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Mapping {
    /// Where it is visible.
    pub space: AddressSpace,
    /// The address of its first byte.
    pub address: u64,
    /// Its code, which is never empty.
    pub bytes: Bytes,
    /// See [`Image::map_tagged`].
    pub tag: u32,
}

/// Where in an [`Image`] an instruction was found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The [tag](Image::map_tagged) of the section with its first byte. It is zero for a section
    /// without one, and for code from a callback.
    pub tag: u32,
    /// It goes on in another section, or in another answer of the callback.
    pub is_split: bool,
}

/// Contiguous bytes of one section.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Region<'a> {
    pub(crate) start: u64,
    pub(crate) bytes: &'a [u8],
    pub(crate) section: u64,
    /// What `bytes` are part of. `None` for what must be read afresh in each version of an image.
    pub(crate) source: Option<&'a Bytes>,
}

impl Region<'_> {
    /// The part of this region within `first..=last`, which must overlap it.
    fn clip(self, first: u64, last: u64) -> Self {
        let from = first.saturating_sub(self.start) as usize;
        let to = (last - self.start).min(self.bytes.len() as u64 - 1) as usize;
        Self { start: self.start + from as u64, bytes: &self.bytes[from..=to], ..self }
    }
}

impl Image {
    /// An image without code.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a section that is visible in every address space.
    pub fn map(&mut self, address: u64, bytes: impl Into<Bytes>) {
        self.map_in(AddressSpace::ANY, address, bytes);
    }

    /// Adds a section that is visible only in `space`. Bytes beyond the highest address are left out.
    pub fn map_in(&mut self, space: AddressSpace, address: u64, bytes: impl Into<Bytes>) {
        self.map_tagged(space, address, bytes, 0);
    }

    /// Like [`map_in`](Self::map_in), with a number by which the caller can know the section again
    /// in a [`Mapping`] or an [`Origin`].
    pub fn map_tagged(
        &mut self,
        space: AddressSpace,
        address: u64,
        bytes: impl Into<Bytes>,
        tag: u32,
    ) {
        let bytes: Bytes = bytes.into();
        if let Some(span) = Span::new(address, bytes.len() as u64, 0, Arc::new(bytes) as _) {
            self.insert(space, span, tag);
        }
    }

    /// The sections of all address spaces, oldest first.
    pub fn mappings(&self) -> Vec<Mapping> {
        let layers = self.0.layers.iter();
        let spans = layers.flat_map(|it| it.sections.iter().map(|span| (it.space, span)));
        let mut spans: Vec<_> = spans.collect();
        spans.sort_by_key(|(_, span)| span.file.id);
        let mapping = |(space, span): (AddressSpace, &Span<Section>)| {
            let (region, start) = (region_of(span)?, span.offset as usize);
            let bytes = region.source?.slice(start..start + region.bytes.len());
            Some(Mapping { space, address: region.start, bytes, tag: span.file.tag })
        };
        spans.into_iter().filter_map(mapping).collect()
    }

    /// Adds a section whose bytes are fetched when they are first read. It hides what it overlaps
    /// even where it turns out to have none.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    pub fn map_lazily(&mut self, span: Span<Arc<dyn Source>>) {
        self.insert(AddressSpace::ANY, span, 0);
    }

    /// The sections that are visible in every address space, or what later ones left of them.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[inline]
    pub fn sections(&self) -> &Spans<Section> {
        static NONE: Spans<Section> = Spans::new();
        let layer = self.0.layers.iter().find(|layer| layer.space == AddressSpace::ANY);
        layer.map_or(&NONE, |layer| &layer.sections)
    }

    /// Whether `other` is a clone of this image, and neither has changed since.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[inline]
    pub fn is_same_version(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    fn insert(&mut self, space: AddressSpace, span: Span<Arc<dyn Source>>, tag: u32) {
        let version = self.change();
        let Span { first, last, offset, file: source } = span;
        let file = Section { id: version.id, tag, source };
        version.sections_in(space).insert(Span { first, last, offset, file });
    }

    /// Shows the [sections](Self::sections) of `under` where this image has none, and takes its
    /// breakpoint. That is quick if `under` lies at higher addresses, as a kernel does.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    pub fn underlay(&mut self, under: &Self) {
        let version = self.change();
        version.breakpoint = under.breakpoint();
        version.sections_in(AddressSpace::ANY).underlay(under.sections());
    }

    /// Begins a new version.
    fn change(&mut self) -> &mut Version {
        let was_shared = self.is_shared();
        let version = Arc::make_mut(&mut self.0);
        version.id = unique_id();
        version.own_changes = if was_shared { 1 } else { version.own_changes + 1 };
        version
    }

    /// Reads the code at addresses without a section by calling `read(space, address, buffer)`,
    /// which fills the front of the buffer and returns how many bytes it had: zero if there is no
    /// code. It replaces any earlier callback.
    ///
    /// Decoders remember what they have read, and their threads call this too. So it must give the
    /// same answers for as long as this version of the image is used. When the memory behind it
    /// has changed, set it again.
    ///
    /// ```
    /// use libipt::image::{AddressSpace, Image};
    ///
    /// let mut image = Image::new();
    /// image.set_callback(|_, address, buffer| {
    ///     buffer[0] = address as u8;
    ///     usize::from(address < 0x1002)
    /// });
    /// let mut bytes = [0xff; 4];
    /// assert_eq!(image.read(AddressSpace::ANY, 0x1000, &mut bytes), 2);
    /// assert_eq!(bytes[..2], [0, 1]);
    /// ```
    pub fn set_callback(
        &mut self,
        read: impl Fn(AddressSpace, u64, &mut [u8]) -> usize + Send + Sync + 'static,
    ) {
        self.change().callback = Some(Arc::new(read));
    }

    /// Makes decoders yield [`Step::Breakpoint`](crate::flow::Step::Breakpoint) before the
    /// instruction at `address`.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    pub fn set_breakpoint(&mut self, address: u64) {
        self.change().breakpoint = Some(address);
    }

    /// Removes the sections at `range` from every address space.
    pub fn unmap(&mut self, range: RangeInclusive<u64>) {
        self.unmap_in(AddressSpace::ANY, range);
    }

    /// Removes `range` from the sections that are visible in `space`. Other address spaces lose
    /// those too, if they see them.
    pub fn unmap_in(&mut self, space: AddressSpace, range: RangeInclusive<u64>) {
        let (first, last) = (*range.start(), *range.end());
        let overlaps = |it: &Spans<Section>| it.overlapping(first, last).next().is_some();
        if !range.is_empty() && self.visible(space).any(overlaps) {
            let layers = self.change().layers.iter_mut();
            let visible = layers.filter(|layer| layer.space.matches(space));
            visible.for_each(|layer| layer.sections.remove(first, last));
        }
    }

    /// Copies the code at `address` into `buffer`, up to the first unmapped byte, and returns
    /// its size.
    pub fn read(&self, space: AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            match self.read_once(space, address.wrapping_add(done as u64), &mut buffer[done..]) {
                0 => break,
                size => done += size,
            }
        }
        done
    }

    /// Like [`read`](Self::read), from one region or one answer of the callback. `buffer` must not be
    /// empty.
    pub(crate) fn read_once(&self, space: AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let Some(region) = self.region(space, address) else {
            return self.read_from_callback(space, address, buffer);
        };
        let bytes = &region.bytes[(address - region.start) as usize..];
        let size = bytes.len().min(buffer.len());
        buffer[..size].copy_from_slice(&bytes[..size]);
        size
    }

    /// The tag of the section at `address`; zero if there is none.
    pub(crate) fn tag_at(&self, space: AddressSpace, address: u64) -> u32 {
        self.span_at(space, address).map_or(0, |span| span.file.tag)
    }

    /// Fills `buffer` no further than to the next section.
    fn read_from_callback(&self, space: AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let Some(read) = &self.0.callback else { return 0 };
        let last = address.saturating_add(buffer.len() as u64 - 1);
        let sections = self.visible(space).flat_map(|sections| sections.overlapping(address, last));
        let next = sections.map(|span| span.first).filter(|&first| first > address).min();
        let size = next.map_or(buffer.len(), |first| (first - address) as usize);
        read(space, address, &mut buffer[..size]).min(size)
    }

    /// The addresses of the sections of all address spaces, in order, with neighbours joined.
    pub fn ranges(&self) -> Vec<RangeInclusive<u64>> {
        let spans = self.0.layers.iter().flat_map(|layer| layer.sections.iter());
        let bound =
            |region: Region<'_>| (region.start, region.start + (region.bytes.len() as u64 - 1));
        let mut bounds: Vec<(u64, u64)> = spans.filter_map(region_of).map(bound).collect();
        bounds.sort_unstable();
        bounds.dedup_by(|next, joined| {
            let touches = next.0 <= joined.1.saturating_add(1);
            if touches {
                joined.1 = joined.1.max(next.1);
            }
            touches
        });
        bounds.into_iter().map(|(first, last)| first..=last).collect()
    }

    #[inline]
    pub(crate) fn version(&self) -> u64 {
        self.0.id
    }

    /// How many clones have this version.
    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    /// Whether any other clone has this version.
    pub(crate) fn is_shared(&self) -> bool {
        self.holders() > 1
    }

    /// About how many bytes this version takes that it does not share with an earlier one.
    pub(crate) fn own_size(&self) -> usize {
        const PATH: usize = 2 << 10;
        const PER_SECTION: usize = 160;
        PATH + self.0.own_changes * PER_SECTION
    }

    #[inline]
    pub(crate) fn breakpoint(&self) -> Option<u64> {
        self.0.breakpoint
    }

    pub(crate) fn has_callback(&self) -> bool {
        self.0.callback.is_some()
    }

    /// Whether it matters in which address space the image is read.
    #[inline]
    pub(crate) fn has_address_spaces(&self) -> bool {
        self.has_callback() || self.0.layers.iter().any(|layer| layer.space != AddressSpace::ANY)
    }

    fn visible(&self, space: AddressSpace) -> impl Iterator<Item = &Spans<Section>> {
        let layers = self.0.layers.iter().filter(move |layer| layer.space.matches(space));
        layers.map(|layer| &layer.sections)
    }

    #[inline]
    fn span_at(&self, space: AddressSpace, address: u64) -> Option<&Span<Section>> {
        let holders = self.visible(space).filter_map(|sections| sections.get(address));
        holders.max_by_key(|span| span.file.id)
    }

    /// The largest region around `address` in which one section is visible. The byte at the
    /// breakpoint is a section of its own, so that every block ends before it.
    #[inline]
    pub(crate) fn region(&self, space: AddressSpace, address: u64) -> Option<Region<'_>> {
        let span = self.span_at(space, address)?;
        let mut region = region_of(span).filter(|it| address - it.start < it.bytes.len() as u64)?;
        if self.0.layers.len() > 1 {
            let others = self.visible(space).flat_map(|it| it.overlapping(span.first, span.last));
            for newer in others.filter(|other| other.file.id > span.file.id) {
                region = match newer.first > address {
                    true => region.clip(0, newer.first - 1),
                    false => region.clip(newer.last + 1, u64::MAX),
                };
            }
        }
        Some(match self.0.breakpoint {
            None => region,
            Some(at) if at > address => region.clip(0, at - 1),
            Some(at) if at < address => region.clip(at + 1, u64::MAX),
            Some(at) => Region { section: u64::MAX, source: None, ..region.clip(at, at) },
        })
    }

    /// The start of every [region](Self::region) of `older` that this image does not have, and
    /// perhaps one more address. `None` if that cannot be told from the changes alone.
    pub(crate) fn changed_since<'a>(
        &'a self,
        older: &'a Self,
    ) -> Option<impl Iterator<Item = u64>> {
        let ([new], [old]) = (&self.0.layers[..], &older.0.layers[..]) else { return None };
        let is_comparable = new.space == old.space && self.breakpoint() == older.breakpoint();
        let after_breakpoint = self.breakpoint().map(|at| at.wrapping_add(1));
        let changed = new.sections.changed_since(&old.sections, |new, old| new.id == old.id);
        let starts = changed.map(|span| span.first);
        is_comparable.then(|| starts.chain(after_breakpoint))
    }
}

/// The bytes that `span` shows, unless its source has none there.
#[inline]
fn region_of(span: &Span<Section>) -> Option<Region<'_>> {
    let source = span.file.source.bytes()?;
    let bytes = source.get(usize::try_from(span.offset).ok()?..).filter(|it| !it.is_empty())?;
    let whole = Region { start: span.first, bytes, section: span.file.id, source: Some(source) };
    Some(whole.clip(span.first, span.last))
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections: usize = self.0.layers.iter().map(|layer| layer.sections.iter().len()).sum();
        let mut image = f.debug_struct("Image");
        image.field("version", &self.version()).field("sections", &sections).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests;
