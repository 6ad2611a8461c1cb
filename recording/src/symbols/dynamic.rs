//! Symbols and relocations as the dynamic linker finds them, for a file without section headers.

use super::{
    elf_file,
    layout::Layout,
    name::Name,
    plt::{self, Relocation},
    table::Function,
};
use crate::{CodeFile, fields::index};
use libipt::Bytes;
use object::{
    Endianness, Pod, SymbolIndex,
    elf::{self, FileHeader32, FileHeader64},
    read::elf::{Dyn, FileHeader, GnuHashTable, HashTable, ProgramHeader, Sym},
};

/// The functions that `file` exports.
pub(super) fn functions(file: &CodeFile, layout: &Layout) -> Vec<Function> {
    let wide = Dynamic::<FileHeader64<Endianness>>::read(file, layout).map(|it| it.functions());
    let narrow = || Some(Dynamic::<FileHeader32<Endianness>>::read(file, layout)?.functions());
    wide.or_else(narrow).flatten().unwrap_or_default()
}

/// What the stubs of the procedure linkage table jump through.
pub(super) struct JumpSlots {
    /// The address of the global offset table.
    pub(super) got: u64,
    pub(super) relocations: Vec<Relocation>,
}

pub(super) fn jump_slots(file: &CodeFile, layout: &Layout) -> Option<JumpSlots> {
    match Dynamic::<FileHeader64<Endianness>>::read(file, layout) {
        Some(dynamic) => dynamic.jump_slots(),
        None => Dynamic::<FileHeader32<Endianness>>::read(file, layout)?.jump_slots(),
    }
}

struct Dynamic<'a, H: FileHeader> {
    endian: H::Endian,
    entries: &'a [H::Dyn],
    layout: &'a Layout,
}

impl<'a, H: FileHeader> Dynamic<'a, H> {
    fn read(file: &'a CodeFile, layout: &'a Layout) -> Option<Self> {
        let data = &file.bytes()?[..];
        let header = H::parse(data).ok()?;
        let endian = header.endian().ok()?;
        let mut segments = header.program_headers(endian, data).ok()?.iter();
        let entries = segments.find_map(|segment| segment.dynamic(endian, data).ok()?)?;
        Some(Self { endian, entries, layout })
    }

    fn value(&self, tag: elf::DynamicTag) -> Option<u64> {
        let mut entries = self.entries.iter().take_while(|it| it.tag(self.endian) != elf::DT_NULL);
        Some(entries.find(|entry| entry.tag(self.endian) == tag)?.val(self.endian))
    }

    /// The bytes from the address that `tag` has.
    fn table(&self, tag: elf::DynamicTag) -> Option<Bytes> {
        self.layout.bytes_at(self.value(tag)?)
    }

    fn strings(&self) -> Option<Bytes> {
        Some(self.table(elf::DT_STRTAB)?.slice(..index(self.value(elf::DT_STRSZ)?)))
    }

    fn functions(&self) -> Option<Vec<Function>> {
        let endian = self.endian;
        // Only the hash tables tell how many symbols there are.
        let count = match self.table(elf::DT_HASH) {
            Some(hash) => HashTable::<H>::parse(endian, &hash).ok()?.symbol_table_length(),
            None => {
                let hash = self.table(elf::DT_GNU_HASH)?;
                GnuHashTable::<H>::parse(endian, &hash).ok()?.symbol_table_length(endian)?
            }
        };
        let (symbols, strings) = (self.table(elf::DT_SYMTAB)?, self.strings()?);
        let function = |symbol: &H::Sym| {
            let segment =
                self.layout.code().find(|it| it.contains(&symbol.st_value(endian).into()));
            let is_defined = !symbol.is_undefined(endian) && !symbol.is_absolute(endian);
            // A segment with code may hold constants too, which have labels of their own.
            let segment = segment.filter(|_| is_defined && symbol.st_type() != elf::STT_NOTYPE)?;
            elf_file::function::<H>(symbol, endian, segment, &strings)
        };
        Some(all_in(&symbols).iter().take(count as usize).filter_map(function).collect())
    }

    fn jump_slots(&self) -> Option<JumpSlots> {
        let table = self.table(elf::DT_JMPREL)?.slice(..index(self.value(elf::DT_PLTRELSZ)?));
        let (symbols, strings) = (self.table(elf::DT_SYMTAB)?, self.strings()?);
        let name = |symbol: SymbolIndex| -> Option<Name> {
            let symbol = all_in::<H::Sym>(&symbols).get(symbol.0)?;
            Some(elf_file::name::<H>(symbol, self.endian, &strings))
        };
        let has_addends = self.value(elf::DT_RELA).is_some() || H::is_type_64_sized();
        let relocations = match has_addends {
            true => plt::with_addends::<H>(all_in(&table), self.endian, name),
            false => plt::without_addends::<H>(all_in(&table), self.endian, self.layout, name),
        };
        Some(JumpSlots { got: self.value(elf::DT_PLTGOT).unwrap_or(0), relocations })
    }
}

/// As many entries as `bytes` hold.
fn all_in<T: Pod>(bytes: &[u8]) -> &[T] {
    object::slice_from_bytes(bytes, bytes.len() / size_of::<T>()).map_or(&[], |(all, _)| all)
}
