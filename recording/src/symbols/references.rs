//! The addresses that a function's code names.
//!
//! The code is searched, not decoded, so a few results are only the bytes of other instructions.
//! Callers look for addresses that they know, which chance does not hit.

use libipt::Bytes;

/// How an instruction names an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reference {
    Call,
    Jump,
    ConditionalJump,
    /// It takes the address itself.
    Address,
    /// It reads what is stored there.
    Load,
}

/// Real functions are shorter. The rest of a longer one is not searched.
const MAX_SIZE: usize = 1 << 20;

/// What the `code` at `address` refers to by a 32-bit distance or constant.
pub(super) fn in_code(code: Bytes, address: u64) -> impl Iterator<Item = (Reference, u64)> {
    let code = code.slice(..MAX_SIZE);
    (0..code.len()).filter_map(move |at| {
        let is_rip_relative = |modrm: u8| modrm & 0xc7 == 0x05;
        let (reference, length, is_relative) = match code[at..] {
            [0xe8, ..] => (Reference::Call, 1, true),
            [0xe9, ..] => (Reference::Jump, 1, true),
            [0x0f, 0x80..=0x8f, ..] => (Reference::ConditionalJump, 2, true),
            [0x8d, modrm, ..] if is_rip_relative(modrm) => (Reference::Address, 2, true),
            // `mov` and `cmov`.
            [0x8b, modrm, ..] if is_rip_relative(modrm) => (Reference::Load, 2, true),
            [0x0f, 0x40..=0x4f, modrm, ..] if is_rip_relative(modrm) => (Reference::Load, 3, true),
            // `mov` of a constant to a register.
            [0xb8..=0xbf, ..] => (Reference::Address, 1, false),
            [0xc7, 0xc0..=0xc7, ..] => (Reference::Address, 2, false),
            _ => return None,
        };
        let value = u32::from_le_bytes(*code[at + length..].first_chunk()?);
        let next = address.wrapping_add((at + length + 4) as u64);
        let relative = next.wrapping_add_signed(value.cast_signed().into());
        Some((reference, if is_relative { relative } else { value.into() }))
    })
}
