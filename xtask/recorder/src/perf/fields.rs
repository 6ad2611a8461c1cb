//! Little-endian fields, strings and record headers.

/// Bytes that grow field by field.
#[derive(Default)]
pub(super) struct Fields(pub(super) Vec<u8>);

impl Fields {
    pub(super) fn new() -> Self {
        Self::default()
    }

    pub(super) fn bytes(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub(super) fn u16(self, value: u16) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub(super) fn u32(self, value: u32) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub(super) fn u64(self, value: u64) -> Self {
        self.bytes(&value.to_le_bytes())
    }

    pub(super) fn u64s(self, values: impl IntoIterator<Item = u64>) -> Self {
        values.into_iter().fold(self, Self::u64)
    }

    /// `bytes`, cut or filled with zeros to `size`.
    pub(super) fn fixed(mut self, bytes: &[u8], size: usize) -> Self {
        let end = self.0.len() + size;
        self.0.extend_from_slice(bytes);
        self.0.resize(end, 0);
        self
    }

    /// A string as the kernel writes it: terminated, and filled to a multiple of 8 bytes.
    pub(super) fn name(self, text: &str) -> Self {
        self.fixed(text.as_bytes(), (text.len() + 1).next_multiple_of(8))
    }

    /// A string as perf writes it in a feature: its size first, and filled to a multiple of 64.
    pub(super) fn string(self, text: &str) -> Self {
        let size = (text.len() + 1).next_multiple_of(64);
        self.u32(size as u32).fixed(text.as_bytes(), size)
    }

    /// A record with these fields as its body.
    pub(super) fn record(self, kind: u32, misc: u16) -> Vec<u8> {
        let size = u16::try_from(self.0.len() + 8).expect("a record holds less than 64 KB");
        Self::new().u32(kind).u16(misc).u16(size).bytes(&self.0).0
    }
}
