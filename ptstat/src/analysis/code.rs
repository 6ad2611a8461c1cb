//! The instructions of each block, with their forms and functions, worked out once.

use crate::analysis::{
    form::{FormId, Forms},
    functions::{Functions, Place},
    lists::Lists,
};
use libipt::{
    code::{Class, Instruction},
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

/// What is known about the traced code.
pub(crate) struct Code {
    pub(crate) functions: Functions,
    /// The mappings of the blocks that are asked about.
    pub(crate) space: CodeSpace,
    forms: Forms,
    ops: Lists<Op>,
    instructions: Vec<Instruction>,
}

impl Code {
    pub(crate) fn new(functions: Functions) -> Self {
        Self {
            functions,
            space: Default::default(),
            forms: Default::default(),
            ops: Default::default(),
            instructions: Default::default(),
        }
    }

    /// The instructions of `block`, and the forms that they refer to.
    #[inline]
    pub(crate) fn ops(&mut self, block: &Block, decoder: &Decoder) -> (&[Op], &Forms) {
        let ops = self.ops.get(block.index(), |ops| {
            self.instructions.clear();
            self.instructions.extend(decoder.instructions(block));
            self.forms.identify(&self.instructions, |instruction, form| {
                let class = instruction.class();
                ops.push(Op {
                    place: self.functions.place(&self.space, instruction.ip()),
                    form,
                    size: instruction.bytes().len() as u8,
                    class,
                    calls_next: class == Class::Call
                        && instruction.target() == Some(instruction.end()),
                });
            });
        });
        (ops, &self.forms)
    }

    pub(crate) fn forms(&self) -> &Forms {
        &self.forms
    }

    pub(crate) fn place(&mut self, ip: u64) -> Place {
        self.functions.place(&self.space, ip)
    }

    /// To be called when the decoder forgets its blocks.
    pub(crate) fn forget_blocks(&mut self) {
        self.ops.clear();
    }
}
