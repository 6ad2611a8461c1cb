//! The instructions that ran, one by one.

use super::{Decoder, Step};
use crate::{Error, code::Instruction};

impl Decoder {
    /// Yields the instructions that ran, and the errors between them, without events.
    pub fn into_instructions(mut self) -> impl Iterator<Item = Result<Instruction, Error>> {
        self.list_only_blocks();
        let mut pending: Vec<Instruction> = Vec::new();
        std::iter::from_fn(move || {
            while pending.is_empty() {
                match self.next()? {
                    Ok(Step::Block(block)) => pending.extend(self.instructions(&block)),
                    Ok(_) => {}
                    Err(error) => return Some(Err(error)),
                }
                pending.reverse();
            }
            pending.pop().map(Ok)
        })
    }
}
