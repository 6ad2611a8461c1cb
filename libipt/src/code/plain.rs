//! A short cut for the most common instructions: 64-bit ones that are no branch and have no prefix
//! but REX. It has no unpredictable branch, and its tables derive from those of the full decoder.

use super::{
    classify::may_have_class,
    length::{ONE_BYTE, TWO_BYTE},
};

const IS_PLAIN: u8 = 0x80;
const HAS_MODRM: u8 = 0x40;
/// REX.W makes the immediate four bytes longer.
const WIDENS: u8 = 0x08;
const IMMEDIATE_SIZE: u8 = 0x07;

/// The flags above for each opcode of the one-byte map, and then of the two-byte map.
const OPCODES: [u8; 512] = {
    let mut table = [0; 512];
    let mut index = 0;
    while index < table.len() {
        let (is_two_byte, opcode) = (index >= 256, index % 256);
        table[index] = match if is_two_byte { TWO_BYTE[opcode] } else { ONE_BYTE[opcode] } {
            _ if may_have_class(is_two_byte, opcode as u8) => 0,
            _ if !is_two_byte && opcode & 0xf0 == 0x40 => 0, // a second REX
            b'.' => IS_PLAIN,
            b'b' => IS_PLAIN | 1,
            b'z' => IS_PLAIN | 4,
            b'v' => IS_PLAIN | WIDENS | 4,
            b'm' => IS_PLAIN | HAS_MODRM,
            b'B' => IS_PLAIN | HAS_MODRM | 1,
            b'Z' => IS_PLAIN | HAS_MODRM | 4,
            _ => 0,
        };
        index += 1;
    }
    table
};

/// The size of each ModRM byte with its SIB byte and displacement, if the SIB byte has a base.
const MODRM_SIZES: [u8; 256] = {
    let mut table = [0; 256];
    let mut modrm = 0;
    while modrm < table.len() {
        let (kind, base) = (modrm >> 6, modrm & 7);
        let displacement = [if base == 5 { 4 } else { 0 }, 1, 4, 0][kind];
        table[modrm] = 1 + (kind != 3 && base == 4) as u8 + displacement;
        modrm += 1;
    }
    table
};

/// The size of the instruction at the front of `bytes`, if it is such a one.
#[inline(always)]
pub(super) fn size(bytes: &[u8]) -> Option<u8> {
    let bytes: &[u8; 16] = bytes.first_chunk()?;
    let rex = u8::from(bytes[0] & 0xf0 == 0x40);
    let escape = u8::from(bytes[usize::from(rex)] == 0x0f);
    let [opcode, modrm, sib] = [0, 1, 2].map(|index| bytes[usize::from(rex + escape + index)]);
    let flags = OPCODES[usize::from(escape) << 8 | usize::from(opcode)];
    if flags & IS_PLAIN == 0 {
        return None;
    }
    let lacks_base = u8::from(modrm & 0xc7 == 0x04) & u8::from(sib & 7 == 5);
    let operand = (MODRM_SIZES[usize::from(modrm)] + 4 * lacks_base) * (flags >> 6 & 1);
    let immediate = (flags & IMMEDIATE_SIZE) + (flags & bytes[0] & WIDENS) / 2 * rex;
    Some(rex + escape + 1 + operand + immediate)
}

#[cfg(test)]
mod tests {
    use crate::code::{Mode, Shape};

    #[test]
    fn the_short_cut_agrees_with_the_full_decoder() {
        let mut taken = 0;
        for prefix in [&[][..], &[0x41], &[0x48], &[0x0f], &[0x4c, 0x0f]] {
            for [opcode, modrm] in (0..=u16::MAX).map(u16::to_be_bytes) {
                for sib in [0x24, 0x25] {
                    let bytes = [prefix, &[opcode, modrm, sib], &[0; 16]].concat();
                    let Some(size) = super::size(&bytes) else { continue };
                    let full = Shape::decode_fully(&bytes, Mode::Bits64);
                    assert_eq!(full, Some(Shape { size, ..Shape::default() }), "{bytes:x?}");
                    taken += 1;
                }
            }
        }
        assert!(taken > 300_000, "only {taken} of 655,360 took the short cut");
    }
}
