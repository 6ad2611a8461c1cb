//! The instructions of a recording, one by one.

use super::{Input, Item, Reader, Selection};
use libipt::{
    code::Instruction,
    flow::{Decoder, Detail, Options, Step},
};

impl Reader {
    /// The instructions that ran in `input`, and the errors between them, without anything else.
    /// See [`Decoder::into_instructions`] for its speed and memory.
    pub fn instructions(
        input: &Input,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<Instruction, libipt::Error>> + use<> {
        let mut options = Options::default();
        options.detail = Detail::Transitions;
        options.share_code = true;
        options.marks = true;
        let reader = Self::new(input, options, selection);
        Decoder::instructions_from(reader, Self::next_step, Self::decoder)
    }

    fn next_step(&mut self) -> Option<Result<Step, libipt::Error>> {
        self.find_map(|item| match item {
            Item::Step(step) => Some(Ok(step)),
            Item::Error(error) => Some(Err(error)),
            _ => None,
        })
    }
}
