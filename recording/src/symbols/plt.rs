//! Names for the stubs of the procedure linkage table, which have no symbols.
//!
//! Linkers lay the table out in many ways, but each stub jumps through a slot of the global
//! offset table, and a relocation says which function that slot is for.

use super::{
    name::Name,
    sections::{Section, Sections, entries},
    table::{Function, Kind},
};
use crate::fields::index;
use object::{
    LittleEndian as LE,
    elf::{self, Rel32, Rela32, Rela64},
};
use std::collections::HashMap;

/// Stubs take 8 or 16 bytes.
const ALIGNMENT: usize = 8;

/// The stubs of a file that has the given `functions`.
pub(super) fn stubs(file: &Sections, functions: &[Function]) -> Vec<Function> {
    let slots = slot_names(file, functions);
    let got = file.named(".got.plt").or_else(|| file.named(".got")).map_or(0, |got| got.address);
    let mut stubs = Vec::new();
    for section_name in [".plt", ".plt.sec", ".plt.got", ".plt.bnd", ".iplt"] {
        let Some(section) = file.named(section_name) else { continue };
        let stub = |address, kind, name| Function {
            address,
            end: section.end,
            has_size: false,
            kind,
            is_local: true,
            name,
        };
        stubs.push(stub(section.address, Kind::Label, Name::of_stub_section(section_name)));
        let mut offset = 0;
        while let Some(code) = section.data.get(offset..) {
            let address = section.address.wrapping_add(offset as u64);
            let jump = first_jump(code, address, got, file.is_64_bit);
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
fn slot_names(file: &Sections, functions: &[Function]) -> HashMap<u64, Name> {
    let mut resolvers: Vec<_> = functions.iter().filter(|it| it.kind == Kind::Resolver).collect();
    resolvers.sort_by_cached_key(|function| function.obscurity());
    let resolvers: HashMap<_, _> =
        resolvers.into_iter().rev().map(|function| (function.address, &function.name)).collect();

    let mut names = HashMap::new();
    let tables = [".rela.plt", ".rela.iplt", ".rela.dyn", ".rel.plt", ".rel.iplt", ".rel.dyn"];
    for table in tables.into_iter().filter_map(|name| file.named(name)) {
        for Relocation { slot, symbol, addend } in relocations(file, table) {
            let name = match symbol {
                // A function that is chosen at load time is known by its resolver alone.
                0 => addend.and_then(|address| resolvers.get(&address)).map(|&name| name.clone()),
                _ => file.relocated_name(table, symbol),
            };
            names.extend(name.map(|name| (slot, name)));
        }
    }
    names
}

struct Relocation {
    slot: u64,
    symbol: u32,
    addend: Option<u64>,
}

fn relocations(file: &Sections, table: &Section) -> Vec<Relocation> {
    let got = file.named(".got.plt");
    let stored_at = |slot: u64| {
        let bytes = got?.data.get(index(slot.checked_sub(got?.address)?)..)?;
        Some(u32::from_le_bytes(*bytes.first_chunk()?).into())
    };
    let wide = |entry: Rela64<LE>| Relocation {
        slot: entry.r_offset.get(LE),
        symbol: entry.r_sym(LE, false),
        addend: Some(entry.r_addend.get(LE) as u64),
    };
    let narrow = |entry: Rela32<LE>| Relocation {
        slot: entry.r_offset.get(LE).into(),
        symbol: entry.r_sym(LE),
        addend: Some((entry.r_addend.get(LE) as u32).into()),
    };
    let implicit = |entry: Rel32<LE>| {
        let slot = entry.r_offset.get(LE).into();
        Relocation { slot, symbol: entry.r_sym(LE), addend: stored_at(slot) }
    };
    match (table.kind, file.is_64_bit) {
        (elf::SHT_RELA, true) => entries(&table.data).map(wide).collect(),
        (elf::SHT_RELA, false) => entries(&table.data).map(narrow).collect(),
        (elf::SHT_REL, false) => entries(&table.data).map(implicit).collect(),
        _ => Vec::new(),
    }
}
