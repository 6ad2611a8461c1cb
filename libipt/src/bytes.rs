//! Shared, read-only bytes in memory or in a mapped file.

use memmap2::Mmap;
use std::{
    fmt,
    fs::File,
    io,
    ops::{Bound, Deref, Range, RangeBounds},
    sync::Arc,
};

/// Read-only bytes that are cheap to clone and to slice.
#[derive(Clone)]
pub struct Bytes {
    storage: Arc<Storage>,
    range: Range<usize>,
}

enum Storage {
    Owned(Vec<u8>),
    Mapped(Mmap),
}

impl Bytes {
    /// Maps a regular file into memory. The file must not shrink while the bytes are in use.
    #[allow(unsafe_code)]
    pub fn map(file: &File) -> io::Result<Self> {
        // SAFETY: the mapping is read-only and its content is never trusted: every parser checks
        // its bounds. As with any mapped file, truncation by another process raises SIGBUS.
        let map = unsafe { Mmap::map(file)? };
        Ok(Self { range: 0..map.len(), storage: Arc::new(Storage::Mapped(map)) })
    }

    /// The part of these bytes that lies in `range`, which is clipped to their length.
    #[must_use]
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Self {
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => usize::MAX,
        };
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = end.min(self.range.len());
        let base = self.range.start;
        Self { storage: Arc::clone(&self.storage), range: base + start.min(end)..base + end }
    }

    /// Takes the mapped pages that hold these bytes out of the process's resident memory.
    /// The bytes stay readable.
    #[allow(unsafe_code)]
    pub fn evict(&self) {
        #[cfg(unix)]
        if let Storage::Mapped(map) = &*self.storage {
            // One fault maps the pages around it too, and so brings back some evicted ones.
            const FAULT_AROUND: usize = 128 << 10;
            let start = self.range.start.saturating_sub(FAULT_AROUND);
            let advice = memmap2::UncheckedAdvice::DontNeed;
            // SAFETY: the mapping is shared and read-only, so the next access reads the same
            // bytes from the file again. If the advice fails, the pages merely stay.
            let _ = unsafe { map.unchecked_advise_range(advice, start, self.range.end - start) };
        }
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        let all: &[u8] = match &*self.storage {
            Storage::Owned(bytes) => bytes,
            Storage::Mapped(map) => map,
        };
        &all[self.range.clone()]
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Default for Bytes {
    fn default() -> Self {
        Vec::new().into()
    }
}

impl From<Vec<u8>> for Bytes {
    fn from(bytes: Vec<u8>) -> Self {
        Self { range: 0..bytes.len(), storage: Arc::new(Storage::Owned(bytes)) }
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        bytes.to_vec().into()
    }
}

impl<const N: usize> From<[u8; N]> for Bytes {
    fn from(bytes: [u8; N]) -> Self {
        bytes.to_vec().into()
    }
}

impl fmt::Debug for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Bytes({} bytes)", self.range.len())
    }
}
