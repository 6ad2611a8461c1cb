//! The instructions of a recording, one by one.

use super::{Input, Item, Reader, Selection};
use libipt::{
    code::Instruction,
    flow::{Options, Step},
};

impl Reader {
    /// The instructions that ran in `input`, and the errors between them, without anything else.
    pub fn instructions(
        input: &Input,
        selection: &Selection,
    ) -> impl Iterator<Item = Result<Instruction, libipt::Error>> + use<> {
        let mut options = Options::default();
        options.share_code = true;
        let mut reader = Self::new(input, options, selection);
        let next_items = move || {
            Some(match reader.next()? {
                Item::Step(Step::Block(block)) => {
                    reader.decoder().instructions(&block).map(Ok).collect()
                }
                Item::Error(error) => vec![Err(error)],
                _ => Vec::new(),
            })
        };
        std::iter::from_fn(next_items).flatten()
    }
}
