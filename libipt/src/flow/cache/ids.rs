//! The indices by which the parts of a cache refer to each other.

/// A block of the [graph](super::Graph).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::flow) struct NodeId(u32);

impl NodeId {
    /// Stands for no block, so that zeroed memory links to none.
    pub(in crate::flow) const NONE: Self = Self(0);

    /// A transition's key has 25 bits for it. The limit on a cache's size keeps it far below that.
    #[inline(always)]
    pub(in crate::flow) fn new(index: usize) -> Self {
        debug_assert!(index < 1 << 25);
        Self(index as u32)
    }

    #[inline(always)]
    pub(in crate::flow) fn index(self) -> usize {
        self.0 as usize
    }
}

/// One version of an image, in one mode and address space.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::flow) struct ContextId(pub(super) u32);

/// One buffer of code, such as a mapped file, in one mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(in crate::flow) struct BufferId(pub(super) u32);

/// Whose a block is, and so what its position is relative to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::flow) enum Owner {
    /// It holds in this context alone, and its position is its address.
    Context(ContextId),
    /// It holds wherever this buffer is mapped, and lies at its position plus the buffer's bias.
    Buffer(BufferId),
}

/// An [`Owner`] in four bytes, since every block has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in crate::flow) struct OwnerId(u32);

impl OwnerId {
    const IS_BUFFER: u32 = 1 << 31;

    #[inline(always)]
    pub(in crate::flow) fn get(self) -> Owner {
        match self.0 & Self::IS_BUFFER {
            0 => Owner::Context(ContextId(self.0)),
            _ => Owner::Buffer(BufferId(self.0 & !Self::IS_BUFFER)),
        }
    }
}

impl From<ContextId> for OwnerId {
    #[inline(always)]
    fn from(context: ContextId) -> Self {
        Self(context.0)
    }
}

impl From<BufferId> for OwnerId {
    #[inline(always)]
    fn from(buffer: BufferId) -> Self {
        Self(buffer.0 | Self::IS_BUFFER)
    }
}
