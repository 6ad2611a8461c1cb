//! The loadable segments of ELF files.

use crate::{BuildId, CodeFile, Error};
use object::{
    Endianness, FileKind,
    elf::{self, FileHeader32, FileHeader64},
    read::elf::{FileHeader, ProgramHeader, SectionHeader},
};
use std::{path::Path, sync::Arc};

/// A 32-bit or 64-bit ELF file, to be [mapped](crate::CodeSpace::map_elf) as a loader would.
#[derive(Clone, Debug)]
pub struct Elf {
    file: Arc<CodeFile>,
    segments: Vec<Segment>,
    /// The lowest address of any loadable segment, those without bytes included.
    lowest_address: u64,
}

/// A loadable segment that has bytes in the file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Segment {
    /// Where its bytes start in the file.
    pub offset: u64,
    /// How many bytes it has in the file.
    pub size: u64,
    /// The address that it was linked for.
    pub address: u64,
    /// Whether it starts inside the file. If not, it cannot be mapped.
    pub in_file: bool,
    pub(crate) is_executable: bool,
}

impl Elf {
    /// Opens the file at `path`.
    ///
    /// # Errors
    /// The file cannot be read or is no ELF file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::parse(CodeFile::open(path)?)
    }

    /// Reads the program headers of `file`.
    ///
    /// # Errors
    /// The file is no ELF file.
    pub fn parse(file: impl Into<Arc<CodeFile>>) -> Result<Self, Error> {
        let file = file.into();
        let data: &[u8] = file.bytes().ok_or(Error::NotElf)?;
        let segments = match FileKind::parse(data) {
            Ok(FileKind::Elf32) => loadable::<FileHeader32<Endianness>>(data),
            Ok(FileKind::Elf64) => loadable::<FileHeader64<Endianness>>(data),
            _ => None,
        };
        let mut segments = segments.ok_or(Error::NotElf)?;
        let lowest_address = segments.iter().map(|segment| segment.address).min().unwrap_or(0);
        segments.retain(|segment| segment.size != 0);
        Ok(Self { file, segments, lowest_address })
    }

    /// The file itself.
    pub fn file(&self) -> &Arc<CodeFile> {
        &self.file
    }

    /// The segments, whatever their permissions, in the order of the program headers.
    pub fn segments(&self) -> &[Segment] {
        &self.segments
    }

    /// What moves the lowest segment to `base`. Without a base, or with 0, nothing moves.
    pub(crate) fn shift_to(&self, base: Option<u64>) -> u64 {
        base.filter(|&base| base != 0).map_or(0, |base| base.wrapping_sub(self.lowest_address))
    }

    /// The base at which the file has its `offset` at `address`.
    pub(crate) fn base_for(&self, address: u64, offset: u64) -> Option<u64> {
        // A mapping starts with a page, which can hold the end of the segment before.
        const PAGE_SIZE: u64 = 4096;
        let pages = |it: &Segment| it.offset & !(PAGE_SIZE - 1)..it.offset.saturating_add(it.size);
        let mut holders = self.segments.iter().filter(|it| pages(it).contains(&offset));
        let segment = holders.clone().find(|it| it.is_executable).or_else(|| holders.next())?;
        let linked_at = segment.address.wrapping_add(offset).wrapping_sub(segment.offset);
        Some(self.lowest_address.wrapping_add(address).wrapping_sub(linked_at))
    }

    /// The class and the machine of an ELF file, which tell 64-bit, 32-bit and x32 code apart.
    pub(crate) fn abi_of(file: &CodeFile) -> Option<(u8, [u8; 2])> {
        let header = file.bytes()?.first_chunk::<20>().filter(|it| it.starts_with(b"\x7fELF"))?;
        Some((header[4], [header[18], header[19]]))
    }

    /// The value of the symbol called `name`, in a 64-bit file.
    pub(crate) fn symbol(&self, name: &[u8]) -> Option<u64> {
        let data: &[u8] = self.file.bytes()?;
        let header = FileHeader64::<Endianness>::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let sections = header.sections(endian, data).ok()?;
        let symbols = sections.symbols(endian, data, elf::SHT_SYMTAB).ok()?;
        let found = symbols.iter().find(|symbol| symbols.symbol_name(endian, symbol) == Ok(name));
        Some(found?.st_value.get(endian))
    }

    pub(crate) fn build_id_in(data: &[u8]) -> Option<BuildId> {
        BuildId::new(Self::whole_build_id_in(data)?)
    }

    pub(crate) fn whole_build_id_in(data: &[u8]) -> Option<&[u8]> {
        match FileKind::parse(data).ok()? {
            FileKind::Elf32 => build_id::<FileHeader32<Endianness>>(data),
            FileKind::Elf64 => build_id::<FileHeader64<Endianness>>(data),
            _ => None,
        }
    }
}

fn loadable<H: FileHeader>(data: &[u8]) -> Option<Vec<Segment>> {
    let header = H::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let headers = header.program_headers(endian, data).ok()?.iter();
    let segments = headers.filter(|header| header.p_type(endian) == elf::PT_LOAD).map(|header| {
        let (offset, size) = header.file_range(endian);
        let address = header.p_vaddr(endian).into();
        let is_executable = header.p_flags(endian).contains(elf::PF_X);
        Segment { offset, size, address, in_file: offset < data.len() as u64, is_executable }
    });
    Some(segments.collect())
}

fn build_id<H: FileHeader>(data: &[u8]) -> Option<&[u8]> {
    /// Real files have a handful of notes, but headers can all name the same huge range.
    const MAX_NOTES: usize = 256;
    let header = H::parse(data).ok()?;
    let endian = header.endian().ok()?;
    let segments = header.program_headers(endian, data).unwrap_or_default().iter();
    let sections = header.section_headers(endian, data).unwrap_or_default().iter();
    let lists = segments.map(|segment| segment.notes(endian, data));
    let lists = lists.chain(sections.map(|section| section.notes(endian, data)));
    let mut notes = lists.flatten().flatten().flat_map(|list| list.map_while(Result::ok));
    let note = notes.by_ref().take(MAX_NOTES).find(|note| {
        note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID
    })?;
    Some(note.desc())
}
