//! The line of one instruction, from its address on.

use crate::{disassembly::Disassembler, flags::Layout};
use libipt::code::Instruction;
use libipt_cli::Text;

const BYTES_COLUMN: usize = 45;

pub(crate) struct Renderer {
    /// `None` if only addresses are listed.
    disassembler: Option<Disassembler>,
    shows_bytes: bool,
}

impl Renderer {
    pub(crate) fn new(layout: &Layout) -> Self {
        let has_text = !layout.no_inst && !layout.quiet;
        let disassembler = has_text.then(|| Disassembler::new(layout.att));
        Self { disassembler, shows_bytes: has_text && layout.raw_insn }
    }

    pub(crate) fn line(&mut self, instruction: &Instruction, text: &mut Text) {
        text.line(|line| {
            let bytes_start = line.hex16(instruction.ip()).len();
            if self.shows_bytes {
                for &byte in instruction.bytes() {
                    line.str(" ").hex_padded(byte.into(), 2);
                }
                line.pad_to(bytes_start + BYTES_COLUMN);
            }
        });
        if let Some(disassembler) = &mut self.disassembler {
            text.push("  ");
            text.push(disassembler.text(instruction.bytes(), instruction.ip(), instruction.mode()));
        }
        text.push("\n");
    }
}
