//! The instructions of each block, with their forms and functions, worked out once.

use crate::analysis::{
    form::{FormId, Forms},
    functions::{Functions, Place},
    lists::{Lists, Relocate},
};
use libipt::{
    code::Class,
    flow::{Block, Decoder},
};
use libipt_recording::CodeSpace;

/// One instruction of a block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Op {
    pub(crate) place: Place,
    pub(crate) form: FormId,
    pub(crate) size: u8,
    pub(crate) class: Class,
    /// It is a call of the next instruction, which only serves to read the instruction pointer.
    pub(crate) calls_next: bool,
}

impl Op {
    /// The address after it.
    pub(crate) fn end(&self) -> u64 {
        self.place.ip.wrapping_add(self.size.into())
    }
}

impl Relocate for Op {
    fn ip(&self) -> u64 {
        self.place.ip
    }

    fn relocate(&mut self, distance: u64) {
        self.place.ip = self.place.ip.wrapping_add(distance);
    }
}

/// What is known about the traced code.
pub(crate) struct Code {
    pub(crate) functions: Functions,
    /// The mappings of the running process.
    space: CodeSpace,
    space_changes: u64,
    forms: Forms,
    ops: Lists<Block, Op>,
}

impl Code {
    pub(crate) fn new(functions: Functions) -> Self {
        Self {
            functions,
            space: CodeSpace::new(),
            space_changes: 0,
            forms: Forms::default(),
            ops: Lists::default(),
        }
    }

    /// Turns to the mappings `space`, unless they are the present ones.
    #[inline]
    pub(crate) fn set_space(&mut self, space: &CodeSpace) {
        if !space.is_same_version(&self.space) {
            self.space = space.clone();
            self.space_changes += 1;
        }
    }

    pub(crate) fn space(&self) -> &CodeSpace {
        &self.space
    }

    /// While this stays the same, so does the address of each transition.
    #[inline]
    pub(crate) fn space_changes(&self) -> u64 {
        self.space_changes
    }

    /// The instructions of `block`, which is running now, and the forms that they refer to.
    #[inline]
    pub(crate) fn ops(&mut self, block: &Block, decoder: &Decoder) -> (&[Op], &Forms) {
        self.ops_in(None, block, decoder)
    }

    /// Like [`ops`](Self::ops), but the block may have run in an earlier `space`.
    #[inline]
    pub(crate) fn ops_in(
        &mut self,
        space: Option<&CodeSpace>,
        block: &Block,
        decoder: &Decoder,
    ) -> (&[Op], &Forms) {
        let make = |ops: &mut Vec<Op>| {
            let space = space.unwrap_or(&self.space);
            let mut place = placer(&mut self.functions, space, block);
            self.forms.identify(decoder.instructions(block), |instruction, form| {
                let class = instruction.class();
                ops.push(Op {
                    place: place(instruction.ip()),
                    form,
                    size: instruction.bytes().len() as u8,
                    class,
                    calls_next: class == Class::Call
                        && instruction.target() == Some(instruction.end()),
                });
            });
        };
        (self.ops.get(decoder, block, block.ip(), || block.ip(), make), &self.forms)
    }

    /// Hands over each instruction of `block`, which ran in `space`, and keeps nothing. For a block
    /// that is asked about once, this costs less than its ops.
    #[cfg(feature = "cli")]
    #[inline]
    pub(crate) fn for_each_place(
        &mut self,
        space: &CodeSpace,
        block: &Block,
        decoder: &Decoder,
        mut visit: impl FnMut(&libipt::code::Instruction, Place),
    ) {
        let mut place = placer(&mut self.functions, space, block);
        for instruction in decoder.instructions(block) {
            visit(&instruction, place(instruction.ip()));
        }
    }

    /// Spares the disassembler for an analysis that looks at no form. All ops then have the same.
    pub(crate) fn ignore_forms(&mut self) {
        self.forms = Forms::ignored();
        // Such ops cost less to make again than the memory to keep them all.
        self.ops = Lists::of_at_most(1 << 17);
    }

    pub(crate) fn forms(&self) -> &Forms {
        &self.forms
    }

    pub(crate) fn place(&mut self, ip: u64) -> Place {
        self.functions.place(&self.space, ip)
    }
}

/// Gives the place of each address in `block`, which ran in `space`.
#[inline]
fn placer(functions: &mut Functions, space: &CodeSpace, block: &Block) -> impl FnMut(u64) -> Place {
    // A block never leaves its mapping, so one search serves all its instructions.
    let start = space.locate(block.ip());
    move |ip| {
        let location = start.map(|mut location| {
            location.offset = location.offset.wrapping_add(ip.wrapping_sub(block.ip()));
            location
        });
        functions.place_at(space, ip, location)
    }
}
