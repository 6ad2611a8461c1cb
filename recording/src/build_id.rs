//! The id of a build of a program or library.

use std::fmt;

/// The hash by which a linker identifies a build, or its first 20 bytes. It displays in hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BuildId {
    bytes: [u8; Self::MAX_SIZE],
    size: u8,
}

impl BuildId {
    /// What perf has room for.
    pub(crate) const MAX_SIZE: usize = 20;

    /// `None` for an id that is empty or all zeros, as perf writes for a file without one.
    pub(crate) fn new(id: &[u8]) -> Option<Self> {
        let size = id.len().min(Self::MAX_SIZE);
        let mut bytes = [0; Self::MAX_SIZE];
        bytes[..size].copy_from_slice(&id[..size]);
        (bytes != [0; Self::MAX_SIZE]).then_some(Self { bytes, size: size as u8 })
    }

    /// Older versions of perf pad a short id with zeros and do not keep its size.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }

    /// The bytes of the id.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}
