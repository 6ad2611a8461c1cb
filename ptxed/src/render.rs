//! The line of one instruction, from its address on.

use crate::{disassembly::Disassembler, flags::Layout};
use libipt::code::Instruction;
use libipt_cli::{Report, Text};
use libipt_recording::{CodeSpace, symbols::Symbolizer};

const ADDRESS_WIDTH: usize = 16;
const BYTES_WIDTH: usize = 45;
/// Fits most instructions, so that the names after them line up.
const TEXT_WIDTH: usize = 44;

pub(crate) struct Renderer {
    layout: Layout,
    /// `None` if only addresses are listed.
    disassembler: Option<Disassembler>,
    symbolizer: Symbolizer,
    /// Whether any instruction was rendered, any had a function, and any a source line.
    has_rendered: bool,
    has_symbol: bool,
    has_source: bool,
}

impl Renderer {
    pub(crate) fn new(layout: Layout, symbolizer: Symbolizer) -> Self {
        let disassembler =
            (!layout.no_inst && !layout.quiet).then(|| Disassembler::new(layout.att));
        let (has_rendered, has_symbol, has_source) = Default::default();
        Self { layout, disassembler, symbolizer, has_rendered, has_symbol, has_source }
    }

    pub(crate) fn line(&mut self, instruction: &Instruction, space: &CodeSpace, text: &mut Text) {
        self.has_rendered = true;
        text.line(|line| {
            line.hex16(instruction.ip());
            if self.layout.raw_insn && !self.layout.no_inst {
                for &byte in instruction.bytes() {
                    line.str(" ").hex_padded(byte.into(), 2);
                }
                line.pad_to(ADDRESS_WIDTH + BYTES_WIDTH);
            }
        });
        let mut padding = 0;
        if let Some(disassembler) = &mut self.disassembler {
            let words =
                disassembler.text(instruction.bytes(), instruction.ip(), instruction.mode());
            text.push("  ");
            text.push(words);
            padding = TEXT_WIDTH.saturating_sub(words.len());
        }
        if self.layout.symbols || self.layout.source {
            self.names(instruction.ip(), space, padding, text);
        }
        text.push("\n");
    }

    fn names(&mut self, ip: u64, space: &CodeSpace, mut padding: usize, text: &mut Text) {
        let Some(location) = space.locate(ip) else { return };
        let mut column = |name: &dyn std::fmt::Display| {
            write!(text, "{:1$}  {name}", "", std::mem::take(&mut padding));
        };
        if self.layout.symbols {
            let symbol = self.symbolizer.symbol(location);
            self.has_symbol |= symbol.is_some();
            match symbol {
                Some(symbol) => column(&symbol),
                None => {
                    let file = location.file.name().rsplit('/').next().unwrap_or_default();
                    column(&format_args!("({file}+{:#x})", location.offset));
                }
            }
        }
        if let Some(line) =
            self.layout.source.then(|| self.symbolizer.source_line(location)).flatten()
        {
            self.has_source = true;
            column(&line);
        }
    }

    /// Says why a column that was asked for stayed empty.
    pub(crate) fn explain(&self, report: &mut Report) {
        if self.has_rendered && self.layout.symbols && !self.has_symbol {
            report.note("--symbols found no function: it needs ELF files that are not stripped, or their debug files");
        }
        if self.has_rendered && self.layout.source && !self.has_source {
            report.note(
                "--source found no line: it needs ELF files built with -g, or their debug files",
            );
        }
    }
}
