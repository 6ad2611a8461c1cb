//! Names for the stubs of the procedure linkage table, which have no symbols.
//!
//! Linkers lay the table out in many ways, but each stub jumps through a slot of the global
//! offset table, and a relocation says which function that slot is for.

use super::{
    dynamic::{self, JumpSlots},
    elf_file,
    layout::Layout,
    name::Name,
    table::{Function, Kind},
};
use crate::CodeFile;
use foldhash::HashMap;
use libipt::Bytes;
use object::{
    File, Object, ObjectSection, SymbolIndex,
    read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader},
};
use std::ops::Range;

/// Stubs take 8 or 16 bytes.
const ALIGNMENT: usize = 8;
const MAX_STUB_SIZE: u64 = 16;

/// The stubs of a file that has the given `functions`.
pub(super) fn stubs(file: &CodeFile, layout: &Layout, functions: &[Function]) -> Vec<Function> {
    let Some(elf) = elf_file::parse(file).filter(|elf| elf.sections().next().is_some()) else {
        return stubs_without_sections(file, layout, functions);
    };
    let got = elf.section_by_name(".got.plt").or_else(|| elf.section_by_name(".got"));
    let slots = Slots {
        names: slot_names(file, layout, functions),
        got: got.map_or(0, |got| got.address()),
        is_64_bit: elf.is_64(),
    };
    let mut stubs = Vec::new();
    for section_name in [".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"] {
        let Some(section) = elf.section_by_name(section_name) else { continue };
        let (start, code) = (section.address(), section.data().unwrap_or_default());
        let end = start.saturating_add(section.size());
        stubs.push(stub(start..end, Kind::Label, Name::of_stub_section(section_name)));
        let found = slots.stubs_in(code, start);
        stubs.extend(found.map(|(address, name)| stub(address..end, Kind::Code, name)));
    }
    stubs
}

/// Nothing tells where the table is, so all code is searched. Only stubs use these slots.
fn stubs_without_sections(
    file: &CodeFile,
    layout: &Layout,
    functions: &[Function],
) -> Vec<Function> {
    let Some(JumpSlots { got, relocations }) = dynamic::jump_slots(file, layout) else {
        return Vec::new();
    };
    let is_64_bit = elf_file::address_size(file) == 8;
    let slots = Slots { names: by_slot(relocations, functions), got, is_64_bit };
    let mut stubs = Vec::new();
    for segment in layout.code() {
        let Some(start) = segment.start.checked_next_multiple_of(ALIGNMENT as u64) else { break };
        let code = layout.bytes_at(start).unwrap_or_default();
        let found = slots.stubs_in(&code, start).take(slots.names.len() - stubs.len());
        stubs.extend(found.map(|(address, name)| {
            stub(address..address.saturating_add(MAX_STUB_SIZE), Kind::Code, name)
        }));
    }
    stubs
}

fn stub(addresses: Range<u64>, kind: Kind, name: Name) -> Function {
    Function { is_local: true, ..Function::new(addresses, kind, name) }
}

struct Slots {
    names: HashMap<u64, Name>,
    /// The address of the global offset table.
    got: u64,
    is_64_bit: bool,
}

impl Slots {
    /// The address and the name of each stub in the `code` at `start`.
    fn stubs_in(&self, code: &[u8], start: u64) -> impl Iterator<Item = (u64, Name)> {
        let mut offset = 0;
        std::iter::from_fn(move || {
            loop {
                let address = start.wrapping_add(offset as u64);
                let jump = first_jump(code.get(offset..)?, address, self.got, self.is_64_bit);
                let named = jump.and_then(|(slot, length)| Some((self.names.get(&slot)?, length)));
                offset += named.map_or(ALIGNMENT, |(_, length)| length.next_multiple_of(ALIGNMENT));
                if let Some((name, _)) = named {
                    return Some((address, name.stub()));
                }
            }
        })
    }
}

/// The slot that the stub at `address` jumps through, and its length up to the end of that jump.
fn first_jump(code: &[u8], address: u64, got: u64, is_64_bit: bool) -> Option<(u64, usize)> {
    let mut rest = code;
    if let [0xf3, 0x0f, 0x1e, 0xfa | 0xfb, after_endbr @ ..] = rest {
        rest = after_endbr;
    }
    if let [0x41, 0xbb, _, _, _, _, after_mov_r11 @ ..] = rest {
        rest = after_mov_r11;
    }
    let without_bnd = rest.strip_prefix(&[0xf2]).unwrap_or(rest);
    let (&[0xff, modrm, a, b, c, d], rest) = without_bnd.split_first_chunk()? else { return None };
    let length = code.len() - rest.len();
    let base = match modrm {
        0x25 if is_64_bit => address.wrapping_add(length as u64),
        0x25 => 0,
        // Position-independent 32-bit code keeps the table's address in ebx.
        0xa3 => got,
        _ => return None,
    };
    let slot = base.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into());
    Some((if is_64_bit { slot } else { slot & 0xffff_ffff }, length))
}

/// The function that each slot is for, by the slot's address.
pub(super) fn slot_names(
    file: &CodeFile,
    layout: &Layout,
    functions: &[Function],
) -> HashMap<u64, Name> {
    let relocations = match (elf_file::parse(file), file.bytes()) {
        (Some(File::Elf32(elf)), Some(bytes)) => relocations(&elf, bytes, layout),
        (Some(File::Elf64(elf)), Some(bytes)) => relocations(&elf, bytes, layout),
        _ => Vec::new(),
    };
    by_slot(relocations, functions)
}

fn by_slot(relocations: Vec<Relocation>, functions: &[Function]) -> HashMap<u64, Name> {
    let mut resolvers: Vec<_> = functions.iter().filter(|it| it.kind == Kind::Resolver).collect();
    resolvers.sort_by_cached_key(|function| function.obscurity());
    let resolvers: HashMap<_, _> =
        resolvers.into_iter().rev().map(|function| (function.address, &function.name)).collect();
    let named = |Relocation { slot, target }| match target {
        Target::Symbol(name) => Some((slot, name)),
        // A function that is chosen at load time is known by its resolver alone.
        Target::Address(address) => Some((slot, (*resolvers.get(&address)?).clone())),
    };
    relocations.into_iter().filter_map(named).collect()
}

pub(super) struct Relocation {
    slot: u64,
    target: Target,
}

enum Target {
    Symbol(Name),
    Address(u64),
}

fn relocations<H: FileHeader>(
    elf: &ElfFile<'_, H>,
    bytes: &Bytes,
    layout: &Layout,
) -> Vec<Relocation> {
    let endian = elf.endian();
    let mut all = Vec::new();
    let tables = [".rela.plt", ".rela.iplt", ".rela.dyn", ".rel.plt", ".rel.iplt", ".rel.dyn"];
    for table in tables.into_iter().filter_map(|name| elf.section_by_name(name)) {
        let table = table.elf_section_header();
        let link = table.link(endian);
        let symbols = elf.elf_section_table().symbol_table_by_index(endian, elf.data(), link).ok();
        let strings = symbols.as_ref().and_then(|symbols| elf_file::strings(elf, bytes, symbols));
        let name = |symbol| {
            let symbol = symbols.as_ref()?.symbol(symbol).ok()?;
            Some(elf_file::name::<H>(symbol, endian, strings.as_ref()?))
        };
        if let Ok(Some((entries, _))) = table.rela(endian, elf.data()) {
            all.extend(with_addends::<H>(entries, endian, name));
        } else if let Ok(Some((entries, _))) = table.rel(endian, elf.data()) {
            all.extend(without_addends::<H>(entries, endian, layout, name));
        }
    }
    all
}

pub(super) fn with_addends<H: FileHeader>(
    entries: &[H::Rela],
    endian: H::Endian,
    name: impl Fn(SymbolIndex) -> Option<Name>,
) -> Vec<Relocation> {
    let address_mask = if H::is_type_64_sized() { u64::MAX } else { u32::MAX.into() };
    let relocation = |entry: &H::Rela| {
        let target = match entry.symbol(endian, false) {
            Some(symbol) => Target::Symbol(name(symbol)?),
            None => Target::Address(entry.r_addend(endian).into().cast_unsigned() & address_mask),
        };
        Some(Relocation { slot: entry.r_offset(endian).into(), target })
    };
    entries.iter().filter_map(relocation).collect()
}

/// 32-bit x86 keeps the addend in the slot itself.
pub(super) fn without_addends<H: FileHeader>(
    entries: &[H::Rel],
    endian: H::Endian,
    layout: &Layout,
    name: impl Fn(SymbolIndex) -> Option<Name>,
) -> Vec<Relocation> {
    let relocation = |entry: &H::Rel| {
        let slot = entry.r_offset(endian).into();
        let target = match entry.symbol(endian) {
            Some(symbol) => Target::Symbol(name(symbol)?),
            None => {
                Target::Address(u32::from_le_bytes(*layout.bytes_at(slot)?.first_chunk()?).into())
            }
        };
        Some(Relocation { slot, target })
    };
    entries.iter().filter_map(relocation).collect()
}
