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

use crate::{Bytes, unique_id};
use std::{ops::RangeInclusive, sync::Arc};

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

    fn matches(self, other: Self) -> bool {
        let agree = |a: Option<u64>, b: Option<u64>| a.zip(b).is_none_or(|(a, b)| a == b);
        agree(self.cr3, other.cr3) && agree(self.vmcs, other.vmcs)
    }
}

/// Sections of code at their addresses. Where sections overlap, the later one counts.
///
/// Cloning is cheap. Decoders keep what they learn about code for each version of an image:
/// clones share a version until one of them changes.
#[derive(Clone, Debug, Default)]
pub struct Image {
    layers: Arc<Vec<Layer>>,
    version: u64,
}

/// The sections of one address space, sorted and without overlap.
#[derive(Clone, Debug)]
struct Layer {
    space: AddressSpace,
    pieces: Vec<Piece>,
}

/// A section, or what later ones left of it. Never empty.
#[derive(Clone, Debug)]
struct Piece {
    first: u64,
    last: u64,
    bytes: Bytes,
    /// The version that added the section.
    section: u64,
}

/// Contiguous bytes of one section.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Region<'a> {
    pub(crate) start: u64,
    pub(crate) bytes: &'a [u8],
    pub(crate) section: u64,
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
        let bytes: Bytes = bytes.into();
        let Some(beyond_first) = bytes.len().checked_sub(1) else { return };
        let last = address.saturating_add(beyond_first as u64);
        let bytes = bytes.slice(..=(last - address) as usize);
        self.version = unique_id();
        let layers = Arc::make_mut(&mut self.layers);
        let index = layers.iter().position(|layer| layer.space == space).unwrap_or_else(|| {
            layers.push(Layer { space, pieces: Vec::new() });
            layers.len() - 1
        });
        let piece = Piece { first: address, last, bytes, section: self.version };
        layers[index].replace(address..=last, Some(piece));
    }

    /// Removes the code at `range` from every address space.
    pub fn unmap(&mut self, range: RangeInclusive<u64>) {
        if !range.is_empty() && self.layers.iter().any(|layer| !layer.overlap(&range).is_empty()) {
            self.version = unique_id();
            for layer in Arc::make_mut(&mut self.layers) {
                layer.replace(range.clone(), None);
            }
        }
    }

    /// Copies the code at `address` into `buffer`, up to the first unmapped byte, and returns
    /// its size.
    pub fn read(&self, space: AddressSpace, address: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let at = address.wrapping_add(done as u64);
            let Some(region) = self.region(space, at) else { break };
            let bytes = &region.bytes[(at - region.start) as usize..];
            let size = bytes.len().min(buffer.len() - done);
            buffer[done..done + size].copy_from_slice(&bytes[..size]);
            done += size;
        }
        done
    }

    /// The mapped addresses of all address spaces, in order, with neighbours joined.
    pub fn ranges(&self) -> Vec<RangeInclusive<u64>> {
        let pieces = self.layers.iter().flat_map(|layer| &layer.pieces);
        let mut bounds: Vec<(u64, u64)> = pieces.map(|piece| (piece.first, piece.last)).collect();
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

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Whether it matters in which address space the image is read.
    pub(crate) fn has_address_spaces(&self) -> bool {
        self.layers.iter().any(|layer| layer.space != AddressSpace::ANY)
    }

    /// The largest region around `address` in which one section is visible.
    pub(crate) fn region(&self, space: AddressSpace, address: u64) -> Option<Region<'_>> {
        if let [layer] = &self.layers[..]
            && layer.space.matches(space)
        {
            let piece =
                layer.pieces.get(layer.pieces.partition_point(|piece| piece.last < address))?;
            let region = Region { start: piece.first, bytes: &piece.bytes, section: piece.section };
            return (piece.first <= address).then_some(region);
        }
        let visible = || self.layers.iter().filter(|layer| layer.space.matches(space));
        let holders = visible().filter_map(|layer| layer.overlap(&(address..=address)).first());
        let piece = holders.max_by_key(|piece| piece.section)?;
        let (mut first, mut last) = (piece.first, piece.last);
        let others = visible().flat_map(|layer| layer.overlap(&(piece.first..=piece.last)));
        for newer in others.filter(|other| other.section > piece.section) {
            if newer.first > address {
                last = last.min(newer.first - 1);
            } else {
                first = first.max(newer.last + 1);
            }
        }
        let bytes = &piece.bytes[(first - piece.first) as usize..=(last - piece.first) as usize];
        Some(Region { start: first, bytes, section: piece.section })
    }
}

impl Layer {
    fn overlap_indices(&self, range: &RangeInclusive<u64>) -> std::ops::Range<usize> {
        let from = self.pieces.partition_point(|piece| piece.last < *range.start());
        let inside = self.pieces[from..].iter().take_while(|piece| piece.first <= *range.end());
        from..from + inside.count()
    }

    fn overlap(&self, range: &RangeInclusive<u64>) -> &[Piece] {
        &self.pieces[self.overlap_indices(range)]
    }

    fn replace(&mut self, range: RangeInclusive<u64>, new: Option<Piece>) {
        let indices = self.overlap_indices(&range);
        let (first, last) = range.into_inner();
        let old = &self.pieces[indices.clone()];
        let head = old.first().filter(|it| it.first < first).map(|it| it.cut(it.first, first - 1));
        let tail = old.last().filter(|it| it.last > last).map(|it| it.cut(last + 1, it.last));
        self.pieces.splice(indices, [head, new, tail].into_iter().flatten());
    }
}

impl Piece {
    fn cut(&self, first: u64, last: u64) -> Self {
        let bytes = self.bytes.slice((first - self.first) as usize..=(last - self.first) as usize);
        Self { first, last, bytes, section: self.section }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: AddressSpace = AddressSpace { cr3: Some(0x1000), vmcs: None };
    const SECOND: AddressSpace = AddressSpace { cr3: Some(0x2000), vmcs: None };
    const GUEST: AddressSpace = AddressSpace { cr3: Some(0x1000), vmcs: Some(0x7000) };

    fn read(image: &Image, space: AddressSpace, address: u64) -> Vec<u8> {
        let mut buffer = [0; 16];
        let size = image.read(space, address, &mut buffer);
        buffer[..size].to_vec()
    }

    #[test]
    fn a_later_section_replaces_what_it_overlaps() {
        let mut image = Image::new();
        image.map(10, [1, 2, 3]);
        image.map(13, [4]);
        image.map(14, [5, 6, 7]);
        image.map(12, [0; 3]);
        assert_eq!(read(&image, AddressSpace::ANY, 10), [1, 2, 0, 0, 0, 6, 7]);
        assert_eq!(image.ranges(), [10..=16]);
    }

    #[test]
    fn the_latest_of_the_sections_that_match_the_address_space_is_visible() {
        let mut image = Image::new();
        image.map(10, [1; 4]);
        image.map_in(FIRST, 11, [2; 2]);
        image.map_in(SECOND, 12, [3; 3]);
        image.map_in(GUEST, 10, [4]);
        assert_eq!(read(&image, FIRST, 10), [4, 2, 2, 1]);
        assert_eq!(read(&image, SECOND, 10), [1, 1, 3, 3, 3]);
        assert_eq!(read(&image, AddressSpace { vmcs: Some(0x8000), ..GUEST }, 10), [1, 2, 2, 1]);
        assert_eq!(read(&image, AddressSpace::ANY, 10), [4, 2, 3, 3, 3]);
    }

    #[test]
    fn unmapping_cuts_a_hole_into_every_address_space() {
        let mut image = Image::new();
        image.map(10, [1, 2, 3, 4]);
        image.map_in(FIRST, 12, [5]);
        image.unmap(11..=12);
        assert_eq!(image.ranges(), [10..=10, 13..=13]);
        assert_eq!(read(&image, FIRST, 10), [1]);
        assert_eq!(read(&image, FIRST, 13), [4]);
    }

    #[test]
    fn only_a_change_makes_a_new_version_and_clones_keep_the_old() {
        let mut image = Image::new();
        image.map(10, [1]);
        let old = image.clone();
        image.map(10, []);
        image.unmap(11..=20);
        assert_eq!(image.version(), old.version());
        image.unmap(10..=10);
        assert_ne!(image.version(), old.version());
        assert_eq!((image.ranges(), old.ranges()), (vec![], vec![10..=10]));
    }

    #[test]
    fn a_section_ends_at_the_highest_address() {
        let mut image = Image::new();
        image.map(u64::MAX - 1, [1, 2, 3]);
        image.map_in(FIRST, u64::MAX, [4, 5]);
        assert_eq!(image.ranges(), [u64::MAX - 1..=u64::MAX]);
        assert_eq!(read(&image, FIRST, u64::MAX - 1), [1, 4]);
        image.map(0, [6]);
        assert_eq!(read(&image, SECOND, u64::MAX - 1), [1, 2, 6]);
        image.unmap(0..=u64::MAX);
        assert_eq!(image.ranges(), []);
    }
}
