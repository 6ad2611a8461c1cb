//! Fragments: stretches of code in which the call stack cannot change.

use super::{
    call_sites::{CallSites, Site},
    clue::{Clue, Text},
};
use crate::analysis::{
    code::{Code, Op},
    counter::Counter,
    functions::Place,
    lists::{Lists, Relocate},
};
use libipt::{
    code::Class,
    flow::{Block, Decoder},
};

/// How control leaves a fragment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Exit {
    /// To the next instruction, or by a direct or conditional jump.
    #[default]
    Direct,
    IndirectJump,
    Call,
    Return,
    /// A system call, a software interrupt or a far call.
    FarCall,
    FarReturn,
    /// An interrupt or exception, which is no instruction.
    Interrupt,
    /// The abort of a transaction, which is none either.
    Abort,
}

/// What some instructions add to the figures of their frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Spent {
    pub(crate) instructions: u64,
    pub(crate) float_instructions: u64,
    pub(crate) float_operations: u64,
}

/// [`Spent`] for one fragment. The counts are narrow, so that more fragments stay in the
/// processor's cache.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counts {
    instructions: u8,
    float_instructions: u8,
    float_operations: u16,
}

impl Spent {
    #[inline]
    pub(super) fn plus(self, counts: Counts) -> Self {
        Self {
            instructions: self.instructions + u64::from(counts.instructions),
            float_instructions: self.float_instructions + u64::from(counts.float_instructions),
            float_operations: self.float_operations + u64::from(counts.float_operations),
        }
    }
}

impl Counts {
    #[inline]
    pub(super) fn checked_add(self, other: Self) -> Option<Self> {
        Some(Self {
            instructions: self.instructions.checked_add(other.instructions)?,
            float_instructions: self.float_instructions.checked_add(other.float_instructions)?,
            float_operations: self.float_operations.checked_add(other.float_operations)?,
        })
    }
}

/// Instructions of one function. Only the first may be a clue, and only the last may call or return.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fragment {
    pub(super) start: Place,
    /// The address after the last instruction.
    pub(super) end: u64,
    pub(super) exit: Exit,
    /// Only if the exit is a call.
    pub(super) site: Site,
    pub(super) clue: Option<Clue>,
    /// It has no symbol, and [could be](Text::follows_call) a return address. Only worked out for
    /// the first of a block.
    pub(super) may_be_resumed: bool,
    pub(super) counts: Counts,
}

impl Relocate for Fragment {
    fn ip(&self) -> u64 {
        self.start.ip
    }

    fn relocate(&mut self, distance: u64) {
        self.start.ip = self.start.ip.wrapping_add(distance);
        self.end = self.end.wrapping_add(distance);
    }
}

impl Fragment {
    /// The instruction `op`, which lies in `text`.
    #[inline]
    pub(super) fn of(op: &Op, text: &Text, code: &mut Code, sites: &mut CallSites) -> Self {
        let exit = match op.class {
            Class::Call if op.calls_next => Exit::Direct,
            Class::Call | Class::IndirectCall => Exit::Call,
            Class::IndirectJump | Class::FarJump => Exit::IndirectJump,
            Class::Return => Exit::Return,
            Class::FarCall => Exit::FarCall,
            Class::FarReturn => Exit::FarReturn,
            _ => Exit::Direct,
        };
        let counts = &code.forms().get(op.form).counts;
        let counts = Counts {
            instructions: 1,
            float_instructions: counts.get(Counter::FloatInstructions) as u8,
            float_operations: counts.get(Counter::FloatOperations) as u16,
        };
        let clue = text.clue(op, code);
        let site = if exit == Exit::Call { sites.site(op.place, op.size) } else { Site::default() };
        Self { start: op.place, end: op.end(), exit, site, clue, may_be_resumed: false, counts }
    }

    /// Makes `next` a part of this fragment, if it can be one.
    #[inline]
    pub(super) fn try_extend(&mut self, next: &Self) -> bool {
        let goes_on = self.exit == Exit::Direct
            && self.start.function == next.start.function
            && next.clue.is_none();
        let Some(counts) = self.counts.checked_add(next.counts).filter(|_| goes_on) else {
            return false;
        };
        *self = Self { end: next.end, exit: next.exit, site: next.site, counts, ..*self };
        true
    }
}

/// The fragments of each block.
#[derive(Default)]
pub(super) struct BlockFragments {
    lists: Lists<Block, Fragment>,
    ops: Vec<Op>,
}

impl BlockFragments {
    /// Brings the fragments of `block` into the processor's cache.
    #[inline]
    pub(super) fn preload(&mut self, block: &Block, decoder: &Decoder) {
        self.lists.preload(decoder, block);
    }

    #[inline]
    pub(super) fn get(
        &mut self,
        block: &Block,
        code: &mut Code,
        decoder: &Decoder,
        sites: &mut CallSites,
    ) -> &[Fragment] {
        let make = |fragments: &mut Vec<Fragment>| {
            let first = fragments.len();
            let text = Text::at(code.space(), block.ip());
            self.ops.clear();
            self.ops.extend_from_slice(code.ops(block, decoder).0);
            for op in &self.ops {
                let fragment = Fragment::of(op, &text, code, sites);
                if !fragments[first..].last_mut().is_some_and(|last| last.try_extend(&fragment)) {
                    fragments.push(fragment);
                }
            }
            if let Some(first) = fragments.get_mut(first) {
                first.may_be_resumed = !first.start.has_symbol && text.follows_call(block.ip());
            }
        };
        self.lists.get(decoder, block, block.ip(), || block.ip(), make)
    }
}
