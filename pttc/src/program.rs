//! What an assembler makes of a source file.

use rustc_hash::FxHashMap;

pub(crate) struct Program {
    /// The address of the first byte.
    pub(crate) origin: u64,
    /// The flat binary.
    pub(crate) bytes: Vec<u8>,
    pub(crate) listing: Vec<u8>,
    /// The virtual addresses of labels, and the values of constants.
    pub(crate) labels: FxHashMap<String, u64>,
    pub(crate) sections: Vec<Section>,
}

pub(crate) struct Section {
    pub(crate) name: String,
    /// The origin plus the section's offset in the binary.
    pub(crate) start: u64,
    /// The address from which its labels count.
    pub(crate) vstart: u64,
    pub(crate) length: u64,
}
