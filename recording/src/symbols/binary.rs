//! A program or library as a whole, for reports that also cover the code that did not run. This is
//! for ptstat, and no promised API.

use super::{
    Symbol, Symbolizer,
    elf_file::{self, TableEntry},
    file_index::FileIndex,
    units::{Unit, UnitId, Units},
};
use crate::{CodeFile, Elf, fields::index};
use libipt::{Bytes, code::Mode};
use std::{
    ops::Range,
    sync::{Arc, OnceLock},
};

/// The code, symbols and debug information of one file.
///
/// Its addresses are those that it was linked for. A file that is no ELF file has its offsets for
/// addresses.
#[derive(Debug)]
pub struct Binary {
    index: Arc<FileIndex>,
    units: OnceLock<Option<Units>>,
}

impl Symbolizer {
    /// Nothing is read until it is asked for.
    #[doc(hidden)]
    pub fn binary(&self, file: &Arc<CodeFile>) -> Binary {
        Binary { index: self.index(file), units: OnceLock::new() }
    }
}

impl Binary {
    /// The file itself.
    pub fn file(&self) -> &Arc<CodeFile> {
        &self.index.file
    }

    /// Whether a linker made it, as opposed to raw code or a jitdump.
    pub fn is_linked(&self) -> bool {
        !self.index.layout.is_empty()
    }

    /// The address of the byte at `offset`.
    pub fn address_of(&self, offset: u64) -> u64 {
        self.index.layout.address_of(offset).unwrap_or(offset)
    }

    /// The offset of the byte at `address`, if the file has one there.
    pub fn offset_of(&self, address: u64) -> Option<u64> {
        if self.is_linked() { self.index.layout.offset_of(address) } else { Some(address) }
    }

    /// The bytes from `address` to the end of its segment.
    pub fn bytes_at(&self, address: u64) -> Bytes {
        let bytes = match self.is_linked() {
            true => self.index.layout.bytes_at(address),
            false => self.file().bytes().map(|bytes| bytes.slice(index(address)..)),
        };
        bytes.unwrap_or_default()
    }

    /// The mode that its code was compiled for, if it tells.
    pub fn mode(&self) -> Option<Mode> {
        let machine = u16::from_le_bytes(Elf::abi_of(self.file())?.1);
        Some(if machine == object::elf::EM_386.0 { Mode::Bits32 } else { Mode::Bits64 })
    }

    /// The start of each function, and of each piece of one, in order of address.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let functions = self.index.table().functions();
        functions.map(|function| Symbol { function: Arc::clone(function), offset: 0 })
    }

    /// The function or piece at `address`, or the stretch between two, and its symbol.
    pub fn piece_at(&self, address: u64) -> (Range<u64>, Option<Symbol>) {
        let Some(offset) = self.offset_of(address) else { return (address..address, None) };
        let region = self.index.region(offset);
        let start = address.saturating_sub(offset - region.offsets.start);
        (start..address.saturating_add(region.offsets.end - offset), region.symbol)
    }

    /// The entries of the full symbol table, here or in the debug file, that stand for something
    /// in memory. They are in the table's order.
    pub fn symbol_table(&self) -> Vec<TableEntry> {
        let files = std::iter::once_with(|| Some(&**self.file()));
        let files = files.chain(std::iter::once_with(|| self.index.separate())).flatten();
        files.map(elf_file::table_entries).find(|it| !it.is_empty()).unwrap_or_default()
    }

    fn unit_index(&self) -> Option<&Units> {
        self.units.get_or_init(|| self.index.dwarf().map(Units::new)).as_ref()
    }

    /// Whether there are source lines for any of its code.
    pub fn has_debug_information(&self) -> bool {
        self.units().next().is_some()
    }

    /// Each compilation unit that has code, with the addresses of that. No two share an address.
    /// There are none without debug information.
    pub fn units(&self) -> impl Iterator<Item = (UnitId, &[Range<u64>])> {
        self.unit_index().into_iter().flat_map(Units::iter)
    }

    /// The unit that has the code at `address`.
    pub fn unit_at(&self, address: u64) -> Option<UnitId> {
        self.unit_index()?.at(address)
    }

    /// Reads what a unit says about its code, up to any damage. Nothing of it is kept here.
    pub fn read_unit(&self, id: UnitId) -> Unit {
        let found = self.unit_index().zip(self.index.dwarf());
        found.map(|(units, dwarf)| units.read(id, dwarf, &self.index)).unwrap_or_default()
    }
}

impl Symbol {
    /// The name that the linker saw, without a version. For a stub, that of its target.
    #[doc(hidden)]
    pub fn linkage_name(&self) -> &[u8] {
        self.function.name.raw()
    }

    /// Whether a compiler split this off a function, as it does `f.cold` and `f.part.0`.
    #[doc(hidden)]
    pub fn is_piece(&self) -> bool {
        self.function.name.is_piece()
    }
}
