//! Reading little-endian fields from untrusted bytes.

/// The bytes not read yet. Every read gives `None` if too few are left.
#[derive(Clone, Copy)]
pub(crate) struct Fields<'a>(pub(crate) &'a [u8]);

impl<'a> Fields<'a> {
    /// The fields from `offset` on; none if that is past the end.
    pub(crate) fn at(bytes: &'a [u8], offset: u64) -> Self {
        Self(bytes.get(index(offset)..).unwrap_or_default())
    }

    pub(crate) fn bytes(&mut self, size: u64) -> Option<&'a [u8]> {
        self.0.split_off(..index(size))
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N as u64)?.try_into().ok()
    }

    pub(crate) fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    pub(crate) fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    pub(crate) fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }

    /// Passes `count` words.
    pub(crate) fn skip_words(&mut self, count: u64) -> Option<()> {
        self.bytes(count.checked_mul(8)?).map(drop)
    }

    /// Text in a perf.data header: a size, then that many bytes, padded with NULs.
    pub(crate) fn string(&mut self) -> Option<&'a [u8]> {
        let size = self.u32()?;
        self.bytes(size.into()).map(until_nul)
    }

    /// A word that is only there if `present`.
    pub(crate) fn u64_if(&mut self, present: bool) -> Option<Option<u64>> {
        if present { self.u64().map(Some) } else { Some(None) }
    }
}

/// An offset or size from a file as an index. One that does not fit is past the end of anything.
pub(crate) fn index(value: u64) -> usize {
    usize::try_from(value).unwrap_or(usize::MAX)
}

/// The text before the first NUL, or all of it.
pub(crate) fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}
