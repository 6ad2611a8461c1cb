//! An assembler for NASM syntax that makes a flat binary.
//!
//! `parse` turns lines into statements, and `layout` passes over them until no address moves.
//! `select` picks the form of each instruction from iced-x86's tables. Where several encodings
//! exist it takes the one that yasm does, so that a test gives the same bytes with either.

mod address;
mod expr;
mod fill;
mod form;
mod instruction;
mod kinds;
mod layout;
mod lex;
mod mnemonic;
mod parse;
mod section;
mod select;
mod symbols;
#[cfg(test)]
mod tests;

use crate::{error::Fault, limits, program::Program};

pub(crate) fn assemble(text: &str) -> Result<Program, Fault<'_>> {
    layout::lay_out(&parse::parse(text)?)
}

pub(crate) fn too_much_code() -> String {
    format!("the binary would exceed the limit of {} MiB", limits::CODE_BYTES >> 20)
}

/// Whether `value` can be stored in `bytes` bytes, as a signed or an unsigned number.
fn fits(value: i64, bytes: usize) -> bool {
    matches!(value.unbounded_shr(8 * bytes as u32), 0 | -1)
}

/// Whether `value` survives being cut to `bytes` bytes and sign-extended.
fn fits_signed(value: i64, bytes: usize) -> bool {
    matches!(value >> (8 * bytes - 1), 0 | -1)
}
