//! Where an exception lands when it passes through a call.
//!
//! GCC and LLVM write one table for each function into `.gcc_except_table`, in the same form for
//! C, C++ and Rust: a header, then the call sites in order of address.

use super::{layout::Layout, unwind::Entry};
use addr2line::gimli::{self, DwEhPe, EndianSlice, LittleEndian, Reader};

/// Real functions have up to some thousand. Every lookup reads the table from its start.
const MAX_CALL_SITES: usize = 1 << 16;

/// The landing pad of the call in `function` that has a byte at `address`.
pub(super) fn landing_pad(
    function: &Entry,
    address: u64,
    layout: &Layout,
    address_size: u8,
) -> Option<u64> {
    let table_at = function.exception_table?;
    let bytes = layout.bytes_at(table_at)?;
    let mut table = Values { rest: EndianSlice::new(&bytes, LittleEndian), address_size };

    // Clang gives a base where it has split a function, as all its pads are in one part.
    let base = match table.encoding()? {
        gimli::DW_EH_PE_omit => function.start,
        encoding => {
            let here = table_at.wrapping_add(1);
            match encoding.application() {
                gimli::DW_EH_PE_absptr => table.read(encoding)?,
                gimli::DW_EH_PE_pcrel => here.wrapping_add(table.read(encoding)?),
                _ => return None,
            }
        }
    };
    if table.encoding()? != gimli::DW_EH_PE_omit {
        let _types_offset = table.read(gimli::DW_EH_PE_uleb128)?;
    }
    let encoding = table.encoding()?;
    let size = table.read(gimli::DW_EH_PE_uleb128)?;
    table.rest.truncate(size.try_into().ok()?).ok()?;

    let wanted = address - function.start;
    for _ in 0..MAX_CALL_SITES {
        let (start, length) = (table.read(encoding)?, table.read(encoding)?);
        let pad = table.read(encoding)?;
        let _action = table.read(gimli::DW_EH_PE_uleb128)?;
        if wanted.checked_sub(start)? < length {
            return (pad != 0).then(|| base.wrapping_add(pad));
        }
    }
    None
}

/// gimli reads such values only inside `.eh_frame`.
struct Values<'a> {
    rest: EndianSlice<'a, LittleEndian>,
    address_size: u8,
}

impl Values<'_> {
    fn encoding(&mut self) -> Option<DwEhPe> {
        self.rest.read_u8().ok().map(DwEhPe)
    }

    fn read(&mut self, encoding: DwEhPe) -> Option<u64> {
        let rest = &mut self.rest;
        let value = match encoding.format() {
            gimli::DW_EH_PE_absptr => rest.read_address(self.address_size),
            gimli::DW_EH_PE_uleb128 => rest.read_uleb128(),
            gimli::DW_EH_PE_udata2 => rest.read_u16().map(u64::from),
            gimli::DW_EH_PE_udata4 => rest.read_u32().map(u64::from),
            gimli::DW_EH_PE_udata8 | gimli::DW_EH_PE_sdata8 => rest.read_u64(),
            gimli::DW_EH_PE_sleb128 => rest.read_sleb128().map(i64::cast_unsigned),
            gimli::DW_EH_PE_sdata2 => rest.read_i16().map(|it| i64::from(it).cast_unsigned()),
            gimli::DW_EH_PE_sdata4 => rest.read_i32().map(|it| i64::from(it).cast_unsigned()),
            _ => return None,
        };
        value.ok()
    }
}
