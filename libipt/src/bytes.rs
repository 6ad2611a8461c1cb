//! Shared, read-only bytes in memory or in a mapped file.

use memmap2::Mmap;
use std::{
    fmt,
    fs::File,
    io,
    ops::{Bound, Deref, Range, RangeBounds},
    panic::{AssertUnwindSafe, RefUnwindSafe, UnwindSafe},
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
    Shared(Box<dyn AsRef<[u8]> + Send + Sync + UnwindSafe + RefUnwindSafe>),
    /// Counts as a part of the buffer `host` that comes after its end.
    Annex {
        bytes: Bytes,
        host: Bytes,
    },
}

impl Storage {
    #[inline]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Owned(bytes) => bytes,
            Self::Mapped(map) => map,
            Self::Shared(owner) => (**owner).as_ref(),
            Self::Annex { bytes, .. } => bytes.out_of_line(),
        }
    }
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

    /// The bytes of `owner`, such as a `&'static [u8]` or an `Arc<[u8]>`, without a copy. It must
    /// give the same bytes each time, and is dropped with the last clone or slice.
    pub fn from_owner(owner: impl AsRef<[u8]> + Send + Sync + 'static) -> Self {
        /// Nothing is ever done to an owner but to ask for its bytes.
        struct Owner<T>(AssertUnwindSafe<T>);
        impl<T: AsRef<[u8]>> AsRef<[u8]> for Owner<T> {
            fn as_ref(&self) -> &[u8] {
                self.0.0.as_ref()
            }
        }
        let storage = Storage::Shared(Box::new(Owner(AssertUnwindSafe(owner))));
        Self { range: 0..storage.bytes().len(), storage: Arc::new(storage) }
    }

    /// Borrows `bytes` without a copy, for a buffer that cannot be [handed over](Self::from_owner).
    ///
    /// ```
    /// let buffer = vec![0x90, 0xc3];
    /// // SAFETY: the image is dropped before the buffer.
    /// let code = unsafe { libipt::Bytes::from_borrowed(&buffer) };
    /// assert_eq!(code.as_ptr(), buffer.as_ptr());
    /// let mut image = libipt::image::Image::new();
    /// image.map(0x1000, code);
    /// ```
    ///
    /// # Safety
    /// The bytes must stay where they are, unchanged, until the result and all that was made from
    /// it is dropped: clones, slices, traces, images, streams, and every decoder that was given one
    /// of those. Dropping a decoder waits for its threads.
    #[allow(unsafe_code)]
    pub unsafe fn from_borrowed(bytes: &[u8]) -> Self {
        // SAFETY: the caller keeps the bytes alive for as long as the reference exists.
        let bytes: &'static [u8] = unsafe { &*std::ptr::from_ref(bytes) };
        Self::from_owner(bytes)
    }

    /// These bytes as the *annex* of the buffer of `host`, which can have only one. A decoder takes
    /// both for one buffer, so a branch between code and a patch of it costs no more than others.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[must_use]
    pub fn annexed_to(&self, host: &Self) -> Self {
        let storage = Storage::Annex { bytes: self.clone(), host: host.buffer() };
        Self { range: 0..self.len(), storage: Arc::new(storage) }
    }

    /// Keeps the rare annex from making every access to bytes a call.
    #[inline(never)]
    fn out_of_line(&self) -> &[u8] {
        self
    }

    #[inline]
    fn host(&self) -> Option<&Self> {
        match &*self.storage {
            Storage::Annex { host, .. } => Some(host),
            _ => None,
        }
    }

    fn whole(&self) -> Self {
        Self { storage: Arc::clone(&self.storage), range: 0..self.storage.bytes().len() }
    }

    /// All of the buffer or file that these bytes were cut from, without its annex.
    pub(crate) fn buffer(&self) -> Self {
        self.host().unwrap_or(self).whole()
    }

    /// All of the [annex](Self::annexed_to) that these bytes were cut from, if they were.
    #[inline]
    pub(crate) fn annex(&self) -> Option<Self> {
        self.host().map(|_| self.whole())
    }

    /// Tells the [`buffer`](Self::buffer) from every other that exists at the same time.
    #[inline]
    pub(crate) fn buffer_id(&self) -> usize {
        Arc::as_ptr(&self.host().unwrap_or(self).storage).addr()
    }

    /// How many clones and slices of the [`buffer`](Self::buffer) there are.
    pub(crate) fn holders(&self) -> usize {
        Arc::strong_count(&self.host().unwrap_or(self).storage)
    }

    /// Where `part`, which is part of these bytes, starts in the [`buffer`](Self::buffer).
    #[inline]
    pub(crate) fn buffer_offset_of(&self, part: &[u8]) -> usize {
        let before = self.host().map_or(0, |host| host.range.end);
        before + self.range.start + (part.as_ptr().addr() - self.as_ptr().addr())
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
        &self.storage.bytes()[self.range.clone()]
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
