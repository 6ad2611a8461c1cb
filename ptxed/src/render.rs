//! The line of one instruction, from its address on.

use crate::{address_field::AddressField, flags::Layout};
use libipt::code::Instruction;
use libipt_cli::{Report, Text, disassembly::Disassembler, first_few};
use libipt_recording::{CodeFile, CodeSpace, Location, symbols::Symbolizer};
use std::collections::BTreeSet;

const ADDRESS_WIDTH: usize = 16;
const BYTES_WIDTH: usize = 45;
/// Fits most instructions, so that the names after them line up.
const TEXT_WIDTH: usize = 44;

pub(crate) struct Renderer {
    layout: Layout,
    /// `None` if only addresses are listed.
    disassembler: Option<Disassembler>,
    symbolizer: Symbolizer,
    symbols: Column,
    source: Column,
}

/// How the search for the names of one column has gone.
#[derive(Default)]
struct Column {
    has_found: bool,
    /// The files that were searched in vain, as long as nothing was found.
    lacking: BTreeSet<String>,
}

impl Column {
    fn note(&mut self, file: &CodeFile, found: bool) {
        self.has_found |= found;
        if !self.has_found && !self.lacking.contains(file.name()) {
            self.lacking.insert(file.name().into());
        }
    }

    /// The files that were listed, if the column stayed empty.
    fn lacking(&self) -> Option<String> {
        (!self.has_found && !self.lacking.is_empty()).then(|| first_few(&self.lacking))
    }
}

/// What stands for a place that has no symbol.
fn in_file(location: Location<'_>) -> String {
    let file = location.file.name().rsplit('/').next().unwrap_or_default();
    format!("{file}+{:#x}", location.offset)
}

impl Renderer {
    pub(crate) fn new(layout: Layout, symbolizer: Symbolizer) -> Self {
        let disassembler =
            (!layout.no_inst && !layout.quiet).then(|| Disassembler::new(layout.att));
        Self {
            layout,
            disassembler,
            symbolizer,
            symbols: Default::default(),
            source: Default::default(),
        }
    }

    /// Appends the line to `text`, and the addresses in it to `fields`.
    pub(crate) fn line(
        &mut self,
        instruction: &Instruction,
        space: &CodeSpace,
        text: &mut Text,
        fields: &mut Vec<AddressField>,
    ) {
        fields.push(AddressField::padded(text.len() + ADDRESS_WIDTH, instruction.ip()));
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
            fields.extend(disassembler.target().map(|it| AddressField::unpadded(text.len(), it)));
            let target = disassembler.target().filter(|_| self.layout.targets);
            if let Some(location) = target.and_then(|target| space.locate(target)) {
                let name = match self.symbolizer.symbol(location) {
                    Some(symbol) if symbol.offset() == 0 => symbol.name().into(),
                    Some(symbol) => symbol.to_string(),
                    None => in_file(location),
                };
                write!(text, " <{name}>");
                padding = padding.saturating_sub(name.len() + " <>".len());
            }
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
            self.symbols.note(location.file, symbol.is_some());
            match symbol {
                Some(symbol) => column(&symbol),
                None => column(&format_args!("({})", in_file(location))),
            }
        }
        if self.layout.source {
            let line = self.symbolizer.source_line(location);
            self.source.note(location.file, line.is_some());
            line.inspect(|line| column(line));
        }
    }

    /// Says why a column that was asked for stayed empty.
    pub(crate) fn explain(&self, report: &mut Report) {
        if let Some(files) = self.symbols.lacking() {
            report.note(format!(
                "--symbols found no function: the listed code is in {files}, without symbols for \
                 it; give the unstripped file, or install its debug file"
            ));
        }
        if let Some(files) = self.source.lacking() {
            report.note(format!(
                "--source found no line: the listed code is in {files}, without line information \
                 for it; that is in a file's debug information, or in its separate debug file"
            ));
        }
    }
}
