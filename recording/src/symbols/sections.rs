//! The sections and symbols of an x86 ELF file, whichever its class.

use super::{
    name::Name,
    table::{Function, Kind},
};
use crate::{CodeFile, fields::index};
use libipt::Bytes;
use object::{
    FileKind, LittleEndian as LE,
    elf::{self, FileHeader32, FileHeader64},
    read::elf::{FileHeader, SectionHeader, Sym},
};

/// Empty for a file that is no ELF file.
#[derive(Debug, Default)]
pub(super) struct Sections {
    all: Vec<Section>,
    pub(super) is_64_bit: bool,
    pub(super) is_core_dump: bool,
}

#[derive(Debug)]
pub(super) struct Section {
    /// Starts with the name, and goes on after its terminator.
    name: Bytes,
    pub(super) kind: elf::SectionType,
    pub(super) flags: elf::SectionFlags,
    pub(super) address: u64,
    pub(super) end: u64,
    link: usize,
    pub(super) data: Bytes,
}

impl Sections {
    pub(super) fn of(file: &CodeFile) -> Self {
        let read = |bytes: &Bytes| match FileKind::parse(&bytes[..]).ok()? {
            FileKind::Elf32 => Self::read::<FileHeader32<LE>>(bytes),
            FileKind::Elf64 => Self::read::<FileHeader64<LE>>(bytes),
            _ => None,
        };
        file.bytes().and_then(read).unwrap_or_default()
    }

    fn read<H: FileHeader<Endian = LE>>(bytes: &Bytes) -> Option<Self> {
        let header = H::parse(&bytes[..]).ok()?;
        let headers = header.section_headers(LE, &bytes[..]).unwrap_or_default();
        let data = |section: &H::SectionHeader| {
            let (offset, size) = section.file_range(LE).unwrap_or_default();
            bytes.slice(index(offset)..).slice(..index(size))
        };
        let names = header.shstrndx(LE, &bytes[..]).ok().and_then(|at| headers.get(at as usize));
        let names = names.map(data).unwrap_or_default();
        let all = headers.iter().map(|section| {
            let address: u64 = section.sh_addr(LE).into();
            Section {
                name: names.slice(section.sh_name(LE) as usize..),
                kind: section.sh_type(LE),
                flags: section.sh_flags(LE),
                address,
                end: address.saturating_add(section.sh_size(LE).into()),
                link: section.sh_link(LE) as usize,
                data: data(section),
            }
        });
        let is_core_dump = header.e_type(LE) == elf::ET_CORE;
        Some(Self { all: all.collect(), is_64_bit: header.is_type_64(), is_core_dump })
    }

    pub(super) fn named(&self, name: &str) -> Option<&Section> {
        self.all.iter().find(|section| {
            section.name.strip_prefix(name.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
        })
    }

    /// The symbols in code, from the full and the dynamic symbol table.
    pub(super) fn functions(&self) -> Vec<Function> {
        let tables = [elf::SHT_SYMTAB, elf::SHT_DYNSYM].into_iter();
        let tables = tables.filter_map(|kind| self.all.iter().find(|table| table.kind == kind));
        let functions = |table| match self.is_64_bit {
            true => self.functions_in::<elf::Sym64<LE>>(table),
            false => self.functions_in::<elf::Sym32<LE>>(table),
        };
        tables.flat_map(functions).collect()
    }

    fn functions_in<S: Sym<Endian = LE>>(&self, table: &Section) -> Vec<Function> {
        let function = |symbol: S| {
            let kind = match symbol.st_type() {
                elf::STT_FUNC => Kind::Code,
                elf::STT_GNU_IFUNC => Kind::Resolver,
                elf::STT_NOTYPE => Kind::Label,
                _ => return None,
            };
            let section = self.all.get(usize::from(symbol.st_shndx(LE).index()?))?;
            let (address, size): (u64, u64) =
                (symbol.st_value(LE).into(), symbol.st_size(LE).into());
            let in_code = section.flags.contains(elf::SHF_EXECINSTR) && section.address <= address;
            in_code.then_some(Function {
                address,
                end: if size == 0 { section.end } else { address.saturating_add(size) },
                has_size: size != 0,
                kind,
                is_local: symbol.is_local(),
                name: self.name_in(table, symbol.st_name(LE))?,
            })
        };
        entries(&table.data).filter_map(function).collect()
    }

    /// The name of symbol `number` in the table that `relocations` refers to.
    pub(super) fn relocated_name(&self, relocations: &Section, number: u32) -> Option<Name> {
        let table = self.all.get(relocations.link)?;
        let size = if self.is_64_bit { 24 } else { 16 };
        // Symbols of both classes start with the offset of their name.
        let symbol = table.data.get((number as usize).checked_mul(size)?..)?;
        self.name_in(table, u32::from_le_bytes(*symbol.first_chunk()?))
    }

    fn name_in(&self, table: &Section, offset: u32) -> Option<Name> {
        Some(Name::new(self.all.get(table.link)?.data.slice(offset as usize..)))
    }
}

/// The whole entries of a table.
pub(super) fn entries<T: object::Pod>(mut data: &[u8]) -> impl Iterator<Item = T> {
    std::iter::from_fn(move || {
        let (entry, rest) = object::pod::from_bytes(data).ok()?;
        data = rest;
        Some(*entry)
    })
}
