//! What the graph keeps of one block.

use super::{
    ids::{NodeId, OwnerId},
    scan::{Exit, Extent},
};
use crate::code::{Class, Mode, Shape};

/// What following a block needs, apart from its [`Place`] so that more of it stays in the CPU's
/// cache.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Node {
    /// Not taken, and taken or static; none until first followed.
    pub(super) successors: [NodeId; 2],
    /// Where the graph has the blocks that its calls return to, and how many.
    pub(super) first_call: u32,
    pub(super) calls: u8,
    pub(super) count: u16,
    pub(super) link: Link,
}

/// How the block after a [`Node`] is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Link {
    /// The block has only been named so far.
    #[default]
    Unread,
    Static,
    Conditional,
    Return,
    Indirect,
    /// Only the walker may take it: it ends at an error or an event, or starts at the breakpoint.
    None,
    /// It is the front of another block at its position, up to an event.
    Prefix,
    /// This is no block of its owner: the position lies in another buffer or in none, or what is
    /// there depends on the neighbouring regions. Look its address up in the context.
    Foreign,
    /// The code has changed. The first successor stands for this position now. The block keeps its
    /// instructions, since transitions that have been handed out may hold it.
    Replaced,
}

impl Link {
    pub(super) fn after(extent: &Extent, exit: Exit) -> Self {
        match (exit, extent.last.class) {
            (Exit::Next, _) => Self::Static,
            (Exit::Branch, Class::Conditional) => Self::Conditional,
            (Exit::Branch, Class::Return) => Self::Return,
            (Exit::Branch, _) => Self::Indirect,
            _ => Self::None,
        }
    }
}

/// Where a block lies, and how it ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Place {
    pub(super) owner: OwnerId,
    /// The positions of its first and its last instruction.
    pub(super) first: u64,
    pub(super) last: u64,
    pub(super) last_shape: Shape,
    pub(super) mode: Mode,
    pub(super) exit: Exit,
}

impl Place {
    pub(super) fn unread(owner: OwnerId, position: u64) -> Self {
        let (last_shape, mode) = Default::default();
        Self { owner, first: position, last: position, last_shape, mode, exit: Exit::Next }
    }
}
