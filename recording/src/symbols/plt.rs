//! Names for the stubs of the procedure linkage table, which have no symbols.
//!
//! Linkers lay the table out in many ways, but each stub jumps through a slot of the global
//! offset table, and a relocation says which function that slot is for.

use super::{
    elf_file::{self, symbol_name},
    name::Name,
    table::{Function, Kind},
};
use crate::{CodeFile, fields::index};
use libipt::Bytes;
use object::{
    File, Object, ObjectSection, SymbolIndex,
    read::elf::{ElfFile, FileHeader, Rel, Rela, SectionHeader},
};
use std::collections::HashMap;

/// Stubs take 8 or 16 bytes.
const ALIGNMENT: usize = 8;

/// The stubs of a file that has the given `functions`.
pub(super) fn stubs(file: &CodeFile, functions: &[Function]) -> Vec<Function> {
    match (elf_file::parse(file), file.bytes()) {
        (Some(File::Elf32(elf)), Some(bytes)) => stubs_in(&elf, bytes, functions),
        (Some(File::Elf64(elf)), Some(bytes)) => stubs_in(&elf, bytes, functions),
        _ => Vec::new(),
    }
}

fn stubs_in<H: FileHeader>(
    elf: &ElfFile<'_, H>,
    bytes: &Bytes,
    functions: &[Function],
) -> Vec<Function> {
    let slots = slot_names(elf, bytes, functions);
    let got = elf.section_by_name(".got.plt").or_else(|| elf.section_by_name(".got"));
    let got = got.map_or(0, |got| got.address());
    let mut stubs = Vec::new();
    for section_name in [".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"] {
        let Some(section) = elf.section_by_name(section_name) else { continue };
        let stub = |address, kind, name| Function {
            address,
            end: section.address().saturating_add(section.size()),
            has_size: false,
            kind,
            is_local: true,
            name,
        };
        stubs.push(stub(section.address(), Kind::Label, Name::of_stub_section(section_name)));
        let mut offset = 0;
        while let Some(code) = section.data().unwrap_or_default().get(offset..) {
            let address = section.address().wrapping_add(offset as u64);
            let jump = first_jump(code, address, got, elf.is_64());
            let named = jump.and_then(|(slot, length)| Some((slots.get(&slot)?, length)));
            stubs.extend(named.map(|(name, _)| stub(address, Kind::Code, name.stub())));
            offset += named.map_or(ALIGNMENT, |(_, length)| length.next_multiple_of(ALIGNMENT));
        }
    }
    stubs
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
fn slot_names<H: FileHeader>(
    elf: &ElfFile<'_, H>,
    bytes: &Bytes,
    functions: &[Function],
) -> HashMap<u64, Name> {
    let mut resolvers: Vec<_> = functions.iter().filter(|it| it.kind == Kind::Resolver).collect();
    resolvers.sort_by_cached_key(|function| function.obscurity());
    let resolvers: HashMap<_, _> =
        resolvers.into_iter().rev().map(|function| (function.address, &function.name)).collect();

    let mut names = HashMap::new();
    let tables = [".rela.plt", ".rela.iplt", ".rela.dyn", ".rel.plt", ".rel.iplt", ".rel.dyn"];
    for table in tables.into_iter().filter_map(|name| elf.section_by_name(name)) {
        let table = table.elf_section_header();
        let link = table.link(elf.endian());
        let symbols = elf.elf_section_table().symbol_table_by_index(elf.endian(), elf.data(), link);
        for Relocation { slot, symbol, addend } in relocations(elf, table) {
            let name = match symbol {
                Some(symbol) => {
                    symbols.as_ref().ok().and_then(|table| symbol_name(elf, bytes, table, symbol))
                }
                // A function that is chosen at load time is known by its resolver alone.
                None => {
                    addend.and_then(|address| resolvers.get(&address)).map(|&name| name.clone())
                }
            };
            names.extend(name.map(|name| (slot, name)));
        }
    }
    names
}

struct Relocation {
    slot: u64,
    symbol: Option<SymbolIndex>,
    addend: Option<u64>,
}

fn relocations<H: FileHeader>(elf: &ElfFile<'_, H>, table: &H::SectionHeader) -> Vec<Relocation> {
    let endian = elf.endian();
    if let Ok(Some((entries, _))) = table.rela(endian, elf.data()) {
        let address_mask = if elf.is_64() { u64::MAX } else { u32::MAX.into() };
        let explicit = |entry: &H::Rela| Relocation {
            slot: entry.r_offset(endian).into(),
            symbol: entry.symbol(endian, false),
            addend: Some(entry.r_addend(endian).into().cast_unsigned() & address_mask),
        };
        return entries.iter().map(explicit).collect();
    }
    // 32-bit x86 keeps the addend in the slot itself.
    let Ok(Some((entries, _))) = table.rel(endian, elf.data()) else { return Vec::new() };
    let got = elf.section_by_name(".got.plt");
    let stored_at = |slot: u64| {
        let got = got.as_ref()?;
        let bytes = got.data().ok()?.get(index(slot.checked_sub(got.address())?)..)?;
        Some(u32::from_le_bytes(*bytes.first_chunk()?).into())
    };
    let implicit = |entry: &H::Rel| {
        let slot = entry.r_offset(endian).into();
        Relocation { slot, symbol: entry.symbol(endian), addend: stored_at(slot) }
    };
    entries.iter().map(implicit).collect()
}
