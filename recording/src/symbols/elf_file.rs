//! Opening a code file with `object`, and the functions in its symbol tables.

use super::{
    name::{MAX_LENGTH, Name},
    table::{Function, Kind, Source},
};
use crate::{
    CodeFile, Segment,
    fields::{index, until_nul},
};
use libipt::Bytes;
use object::{
    Endianness, File, FileKind, Object, ObjectKind, ObjectSection, Section, SectionKind, elf,
    read::elf::{ElfFile, FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable},
};
use std::{ops::Range, sync::Arc};

/// `None` if `file` is no ELF file, or its tables are damaged. This only reads the headers.
pub(super) fn parse(file: &CodeFile) -> Option<File<'_>> {
    let bytes = &file.bytes()?[..];
    let parsed = File::parse(bytes).ok()?;
    // Each search for a section reads all their names. That would take hours if very many
    // sections shared one huge or endless name.
    parsed.sections().try_fold(2 * bytes.len(), |budget, section| {
        budget.checked_sub(section.name_bytes().map_or(bytes.len(), <[u8]>::len))
    })?;
    Some(parsed)
}

/// Whether `file` has the bytes of a section called `name`.
pub(super) fn has_section(file: &CodeFile, name: &str) -> bool {
    let range = || parse(file)?.section_by_name(name)?.file_range();
    range().is_some_and(|(_, size)| size != 0)
}

/// The lowest address of a section with code. A debug file has those sections too, though empty.
pub(super) fn first_code_address(file: &CodeFile) -> Option<u64> {
    fn find<H: FileHeader>(elf: &ElfFile<'_, H>) -> Option<u64> {
        let sections = elf.elf_section_table().iter();
        let code = sections.filter(|it| it.sh_flags(elf.endian()).contains(elf::SHF_EXECINSTR));
        code.map(|section| section.sh_addr(elf.endian()).into()).min()
    }
    match parse(file)? {
        File::Elf32(elf) => find(&elf),
        File::Elf64(elf) => find(&elf),
        _ => None,
    }
}

/// The size of a pointer in `file`.
pub(super) fn address_size(file: &CodeFile) -> u8 {
    match file.bytes().map(|bytes| FileKind::parse(&bytes[..])) {
        Some(Ok(FileKind::Elf32)) => 4,
        _ => 8,
    }
}

/// The address of the first segment of the given `kind`.
pub(super) fn segment_address(file: &CodeFile, kind: elf::ProgramType) -> Option<u64> {
    fn find<H: FileHeader>(data: &[u8], kind: elf::ProgramType) -> Option<u64> {
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let mut segments = header.program_headers(endian, data).ok()?.iter();
        Some(segments.find(|segment| segment.p_type(endian) == kind)?.p_vaddr(endian).into())
    }
    let data = file.bytes()?;
    find::<elf::FileHeader64<Endianness>>(data, kind)
        .or_else(|| find::<elf::FileHeader32<Endianness>>(data, kind))
}

/// The sections with code, for a file without segments such as older versions of `perf inject --jit`
/// write. Those of an object file all have address 0, which tells nothing.
pub(super) fn code_sections(file: &CodeFile) -> Vec<Segment> {
    let Some(elf) = parse(file).filter(|elf| elf.kind() != ObjectKind::Relocatable) else {
        return Vec::new();
    };
    let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
    let segment = |section: Section<'_, '_>| {
        let (offset, size) = section.file_range()?;
        Some(Segment {
            offset,
            size,
            address: section.address(),
            in_file: true,
            is_executable: true,
        })
    };
    code.filter_map(segment).collect()
}

/// The symbols in code, from the full and the dynamic symbol table.
pub(super) fn functions(file: &CodeFile) -> Vec<Function> {
    match (parse(file), file.bytes()) {
        (Some(File::Elf32(elf)), Some(bytes)) => functions_in(&elf, bytes),
        (Some(File::Elf64(elf)), Some(bytes)) => functions_in(&elf, bytes),
        _ => Vec::new(),
    }
}

fn functions_in<H: FileHeader>(elf: &ElfFile<'_, H>, bytes: &Bytes) -> Vec<Function> {
    let endian = elf.endian();
    let mut functions = Vec::new();
    for table in [elf.elf_symbol_table(), elf.elf_dynamic_symbol_table()] {
        let Some(strings) = strings(elf, bytes, table) else { continue };
        let code_around = |symbol, number| {
            let section = table.symbol_section(endian, symbol, number).ok()??;
            let section = elf.section_by_index(section).ok()?;
            let is_code =
                section.elf_section_header().sh_flags(endian).contains(elf::SHF_EXECINSTR);
            is_code.then(|| section.address()..section.address().saturating_add(section.size()))
        };
        // The local symbols of each source file follow one that names it.
        let mut source = None;
        for (number, symbol) in table.enumerate() {
            if symbol.st_type() == elf::STT_FILE {
                let name = Some(name::<H>(symbol, endian, &strings)).filter(|it| !it.is_empty());
                source = name.map(|name| Arc::new(Source(name)));
            } else if let Some(code) = code_around(symbol, number)
                && let Some(function) = function::<H>(symbol, endian, code, &strings)
            {
                // Linkers make a hidden function local, and gold lists it under the last file.
                let is_static = symbol.is_local() && symbol.st_visibility() == elf::STV_DEFAULT;
                let source = source.as_ref().filter(|_| is_static).cloned();
                functions.push(Function { source, ..function });
            }
        }
    }
    functions
}

/// An entry of `.symtab`, for tools that have rules of their own for naming code.
#[derive(Debug)]
#[non_exhaustive]
pub struct TableEntry {
    name: Bytes,
    /// Its value.
    pub address: u64,
    /// Zero if the table does not tell.
    pub size: u64,
    /// Whether it has local binding, as a static or a hidden function has after linking.
    pub is_local: bool,
    /// Whether its type is that of a function.
    pub is_function: bool,
}

impl TableEntry {
    /// The name just as the table has it.
    pub fn name(&self) -> &[u8] {
        until_nul(&self.name)
    }
}

/// The entries of `.symtab` that lie in a section which is loaded.
pub(super) fn table_entries(file: &CodeFile) -> Vec<TableEntry> {
    fn find<H: FileHeader>(elf: &ElfFile<'_, H>, bytes: &Bytes) -> Option<Vec<TableEntry>> {
        let (endian, table) = (elf.endian(), elf.elf_symbol_table());
        let strings = strings(elf, bytes, table)?;
        let entry = |(number, symbol): (_, &H::Sym)| {
            let section = table.symbol_section(endian, symbol, number).ok()??;
            let flags = elf.elf_section_table().section(section).ok()?.sh_flags(endian);
            flags.contains(elf::SHF_ALLOC).then(|| TableEntry {
                name: strings.slice(symbol.st_name(endian) as usize..).slice(..MAX_LENGTH),
                address: symbol.st_value(endian).into(),
                size: symbol.st_size(endian).into(),
                is_local: symbol.is_local(),
                is_function: symbol.st_type() == elf::STT_FUNC,
            })
        };
        Some(table.enumerate().filter_map(entry).collect())
    }
    let entries = match (parse(file), file.bytes()) {
        (Some(File::Elf32(elf)), Some(bytes)) => find(&elf, bytes),
        (Some(File::Elf64(elf)), Some(bytes)) => find(&elf, bytes),
        _ => None,
    };
    entries.unwrap_or_default()
}

/// The function of a `symbol` that lies in a section or segment with the addresses `code`.
pub(super) fn function<H: FileHeader>(
    symbol: &H::Sym,
    endian: H::Endian,
    code: Range<u64>,
    strings: &Bytes,
) -> Option<Function> {
    let kind = match symbol.st_type() {
        elf::STT_FUNC => Kind::Code,
        elf::STT_GNU_IFUNC => Kind::Resolver,
        elf::STT_NOTYPE => Kind::Label,
        _ => return None,
    };
    let (address, size): (u64, u64) =
        (symbol.st_value(endian).into(), symbol.st_size(endian).into());
    let end = if size == 0 { code.end } else { address.saturating_add(size) };
    (address >= code.start).then(|| Function {
        has_size: size != 0,
        is_local: symbol.is_local(),
        ..Function::new(address..end, kind, name::<H>(symbol, endian, strings))
    })
}

/// The names of the symbols in a `table` of `elf`, which was parsed from `bytes`.
pub(super) fn strings<H: FileHeader>(
    elf: &ElfFile<'_, H>,
    bytes: &Bytes,
    table: &SymbolTable<'_, H>,
) -> Option<Bytes> {
    let (offset, size) = elf.section_by_index(table.string_section()).ok()?.file_range()?;
    Some(bytes.slice(index(offset)..).slice(..index(size)))
}

/// `object` would search for the name's end at once, but most names are never shown, and all could
/// be one huge string.
pub(super) fn name<H: FileHeader>(symbol: &H::Sym, endian: H::Endian, strings: &Bytes) -> Name {
    Name::new(strings.slice(symbol.st_name(endian) as usize..))
}
