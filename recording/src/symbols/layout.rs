//! Where a file has the bytes that it was linked to have at an address.

use super::elf_file;
use crate::{CodeFile, Elf, Segment, fields::index};
use libipt::Bytes;
use std::{ops::Range, sync::Arc};

/// Segments seldom share bytes or addresses, and never many at once.
const MAX_OVERLAP: usize = 8;
/// Linkers make one segment with code, and tools that rewrite a program add a few.
const MAX_CODE: usize = 16;

#[derive(Debug)]
pub(super) struct Layout {
    bytes: Bytes,
    by_offset: Vec<Segment>,
    by_address: Vec<Segment>,
    code: Vec<Segment>,
}

impl Layout {
    pub(super) fn new(file: &Arc<CodeFile>) -> Self {
        let elf = Elf::parse(Arc::clone(file));
        let mut by_offset = elf.map(|elf| elf.segments().to_vec()).unwrap_or_default();
        if by_offset.is_empty() {
            by_offset = elf_file::code_sections(file);
        }
        by_offset.sort_by_key(|segment| segment.offset);
        let mut by_address = by_offset.clone();
        by_address.sort_by_key(|segment| segment.address);
        let code =
            by_address.iter().filter(|it| it.is_executable).take(MAX_CODE).copied().collect();
        Self { bytes: file.bytes().cloned().unwrap_or_default(), by_offset, by_address, code }
    }

    /// The address that the byte at `offset` was linked for.
    pub(super) fn address_of(&self, offset: u64) -> Option<u64> {
        self.stretch_at(offset).1
    }

    /// The offsets around `offset` that lie in the same segment, or in none, and its address.
    pub(super) fn stretch_at(&self, offset: u64) -> (Range<u64>, Option<u64>) {
        let (before, after) =
            self.by_offset.split_at(self.by_offset.partition_point(|it| it.offset <= offset));
        let (mut start, end) = (0, after.first().map_or(u64::MAX, |next| next.offset));
        for segment in before.iter().rev().take(MAX_OVERLAP) {
            let segment_end = segment.offset.saturating_add(segment.size);
            if offset < segment_end {
                let address = segment.address.wrapping_add(offset - segment.offset);
                return (start.max(segment.offset)..end.min(segment_end), Some(address));
            }
            start = start.max(segment_end);
        }
        (start..end, None)
    }

    /// The addresses of the segments with code.
    pub(super) fn code(&self) -> impl Iterator<Item = Range<u64>> {
        let code = self.code.iter();
        code.map(|segment| segment.address..segment.address.saturating_add(segment.size))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.by_offset.is_empty()
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        let before = self.by_address.partition_point(|it| it.address <= address);
        let mut nearest = self.by_address[..before].iter().rev().take(MAX_OVERLAP);
        nearest.find(|segment| address - segment.address < segment.size)
    }

    /// The offset of the byte that was linked for `address`.
    pub(super) fn offset_of(&self, address: u64) -> Option<u64> {
        let segment = self.segment_at(address)?;
        segment.offset.checked_add(address - segment.address)
    }

    /// The bytes from `address` to the end of its segment.
    pub(super) fn bytes_at(&self, address: u64) -> Option<Bytes> {
        let segment = self.segment_at(address)?;
        let inside = index(address - segment.address)..index(segment.size);
        Some(self.bytes.slice(index(segment.offset)..).slice(inside))
    }
}
