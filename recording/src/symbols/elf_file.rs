//! Opening a code file with `object`, and the functions in its symbol tables.

use super::{
    name::Name,
    table::{Function, Kind},
};
use crate::{CodeFile, Segment, fields::index};
use libipt::Bytes;
use object::{
    Endianness, File, FileKind, Object, ObjectKind, ObjectSection, ObjectSymbol, Section,
    SectionKind, SymbolIndex, elf,
    read::elf::{ElfFile, ElfSymbol, FileHeader, ProgramHeader, SectionHeader, Sym, SymbolTable},
};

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
    let function = |table, symbol: ElfSymbol<'_, '_, H>| {
        let kind = match symbol.elf_symbol().st_type() {
            elf::STT_FUNC => Kind::Code,
            elf::STT_GNU_IFUNC => Kind::Resolver,
            elf::STT_NOTYPE => Kind::Label,
            _ => return None,
        };
        let section = elf.section_by_index(symbol.section_index()?).ok()?;
        let flags = section.elf_section_header().sh_flags(elf.endian());
        let address = symbol.address();
        if !flags.contains(elf::SHF_EXECINSTR) || address < section.address() {
            return None;
        }
        Some(Function {
            address,
            end: match symbol.size() {
                0 => section.address().saturating_add(section.size()),
                size => address.saturating_add(size),
            },
            has_size: symbol.size() != 0,
            kind,
            is_local: symbol.is_local(),
            name: symbol_name(elf, bytes, table, symbol.index())?,
        })
    };
    let full = elf.symbols().map(|symbol| function(elf.elf_symbol_table(), symbol));
    let dynamic = elf.dynamic_symbols().map(|it| function(elf.elf_dynamic_symbol_table(), it));
    full.chain(dynamic).flatten().collect()
}

/// The name of a symbol in `elf`, which was parsed from `bytes`. `object` would search for its end
/// at once, but most names are never shown, and all could be one huge string.
pub(super) fn symbol_name<H: FileHeader>(
    elf: &ElfFile<'_, H>,
    bytes: &Bytes,
    table: &SymbolTable<'_, H>,
    symbol: SymbolIndex,
) -> Option<Name> {
    let start = table.symbol(symbol).ok()?.st_name(elf.endian()) as usize;
    let (offset, size) = elf.section_by_index(table.string_section()).ok()?.file_range()?;
    Some(Name::new(bytes.slice(index(offset)..).slice(start..index(size))))
}
