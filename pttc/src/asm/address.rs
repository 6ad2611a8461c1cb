//! Memory operands: from a sum of registers to base, index and scale.

use iced_x86::Register;

use super::{
    expr::{Scope, Sum, Term},
    fits, fits_signed,
    instruction::Memory,
};
use crate::error::{Fault, fault};

#[derive(Clone, Copy)]
pub(super) struct Address {
    pub(super) base: Register,
    pub(super) index: Register,
    pub(super) scale: u32,
    pub(super) displacement: i64,
    /// As iced-x86 takes it: 0, 1 for "as short as possible", or the size of an address.
    pub(super) displacement_size: u32,
    /// The displacement is an address, of which the distance from the next instruction is encoded.
    pub(super) is_relative: bool,
    /// The source asks for all 64 bits of the address.
    pub(super) is_wide: bool,
}

impl Address {
    /// `address_size` is that of a prefix such as `a32`.
    pub(super) fn resolve<'a>(
        memory: &Memory<'a>,
        scope: Scope<'_>,
        bits: u32,
        address_size: Option<u32>,
    ) -> Result<Self, Fault<'a>> {
        let at = memory.address.at;
        let Sum { value, terms } = memory.address.sum(scope)?;
        let Some((mut base, index, scale)) = split(terms, memory.no_split) else {
            return fault(
                at,
                "an address is a base register, plus an index times 1, 2, 4 or 8, plus a number",
            );
        };
        let has_registers = base != Register::None || index != Register::None;
        let is_relative = memory.relative && !has_registers;
        if is_relative {
            base = if address_size == Some(32) { Register::EIP } else { Register::RIP };
        }

        let mut sizes =
            [base, index].into_iter().filter(|r| r.is_gpr() || r.is_ip()).map(Register::size);
        let size = match (sizes.next(), address_size, memory.displacement_size) {
            (Some(size), ..) => size,
            (None, Some(bits), _) => bits as usize / 8,
            (None, None, Some(size @ (2 | 4))) if bits != 64 => size,
            (None, None, _) if has_registers => bits.max(32) as usize / 8,
            (None, None, _) => bits as usize / 8,
        };
        let is_available = if bits == 64 { size >= 4 } else { size == 2 || size == 4 };
        if !is_available
            || sizes.any(|other| other != size)
            || address_size.is_some_and(|b| b as usize != 8 * size)
        {
            return fault(at, format!("{bits}-bit code cannot form an address of this size"));
        }

        let number = value.number;
        let is_in_range =
            if size == 8 { !has_registers || fits_signed(number, 4) } else { fits(number, size) };
        if !is_in_range && !is_relative {
            return fault(at, format!("{number:#x} does not fit in the displacement"));
        }
        let displacement = match size {
            _ if is_relative => number,
            2 if has_registers => (number as i16).into(),
            2 => (number as u16).into(),
            4 if has_registers => (number as i32).into(),
            4 => (number as u32).into(),
            _ => number,
        };
        let displacement_size = match memory.displacement_size {
            _ if base == Register::None || base.is_ip() => size as u32,
            Some(1) => 1,
            None if value.is_plain() => u32::from(displacement != 0),
            _ => size as u32,
        };
        let is_wide = memory.displacement_size == Some(8);
        Ok(Self { base, index, scale, displacement, displacement_size, is_relative, is_wide })
    }
}

/// Base, index and scale.
fn split(terms: Vec<Term>, no_split: bool) -> Option<(Register, Register, u32)> {
    let mut merged: Vec<Term> = Vec::new();
    for term in terms {
        match merged.iter_mut().find(|other| other.register == term.register) {
            Some(other) => other.factor = other.factor.wrapping_add(term.factor),
            None => merged.push(term),
        }
    }
    merged.retain(|term| term.factor != 0);

    // How much a term wants to be the index. The stack pointer cannot be one.
    let rank = |term: &Term| match term.register {
        register if register.is_vector_register() => 4,
        _ if term.factor != 1 => 3,
        Register::SI | Register::DI => 3,
        Register::ESP | Register::RSP | Register::BX | Register::BP => 0,
        _ => 1 + u8::from(term.is_scaled),
    };
    merged.sort_by_key(rank);

    let none = Register::None;
    let (base, index, scale) = match merged[..] {
        [] => (none, none, 1),
        [Term { register, factor, .. }] if register.is_vector_register() => {
            (none, register, factor)
        }
        [Term { register, factor: 1, is_scaled }] if !(no_split && is_scaled) => {
            (register, none, 1)
        }
        // An index without a base would need four bytes of displacement.
        [Term { register, factor: 2, .. }] if !no_split => (register, register, 1),
        [Term { register, factor: factor @ (3 | 5 | 9), .. }] => (register, register, factor - 1),
        [index] => (none, index.register, index.factor),
        [Term { register, factor: 1, .. }, index] => (register, index.register, index.factor),
        _ => return None,
    };
    let is_valid = matches!(scale, 1 | 2 | 4 | 8)
        && (base == none || base.is_gpr() || base.is_ip())
        && (index == none || index.is_gpr() || index.is_vector_register())
        && (scale == 1 || !index.is_gpr16());
    is_valid.then_some((base, index, scale as u32))
}
