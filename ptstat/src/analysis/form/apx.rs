//! APX instructions, which the disassembler cannot read.
//!
//! APX gives old instructions new encodings, for 32 registers and a separate destination. Neither
//! matters to a count, so each is read as the old instruction that does the same work.

use super::{Form, accesses, branch_counts, count_accesses, has_memory_operand};
use iced_x86::{Code, Decoder, DecoderOptions, Instruction};
use libipt::code::Class;

const REX2: u8 = 0xd5;
const EVEX: u8 = 0x62;
/// The EVEX opcode map of the promoted general-purpose instructions.
const PROMOTED_MAP: u8 = 4;

/// Equal for instructions of the same form.
pub(super) type Key = (Code, bool, Option<&'static str>, bool);

/// An old instruction, and how the new one differs from it.
pub(super) struct Equivalent {
    decoded: Instruction,
    mnemonic: Option<&'static str>,
    /// The result goes to a register, even if the old instruction would write it to memory.
    has_new_destination: bool,
}

impl Equivalent {
    pub(super) fn of(bytes: &[u8]) -> Option<Self> {
        let is_prefix = |byte: &&u8| b"\x26\x2e\x36\x3e\x64\x65\x66\x67\xf0\xf2\xf3".contains(byte);
        let (prefixes, rest) = bytes.split_at(bytes.iter().take_while(is_prefix).count());
        match *rest {
            [REX2, payload, 0xa1, ..] if payload & 0x88 == 0 => {
                Self::read(&[&[0xff, 0xe0]], Some("jmpabs"))
            }
            [REX2, payload, ref rest @ ..] => {
                let escape: &[u8] = if payload & 0x80 == 0 { &[] } else { &[0x0f] };
                Self::read(&[prefixes, &[0x40 | payload & 0x0f], escape, rest], None)
            }
            [EVEX, p0, p1, p2, ref rest @ ..] if p0 & 7 == PROMOTED_MAP => {
                Self::promoted(p1, p2 & 0x10 != 0, rest)
            }
            // Two bits that were fixed now number the registers of an address. Failing that, it
            // may be a VEX instruction, such as andn, in an EVEX encoding.
            [EVEX, p0, p1, p2, ref rest @ ..] => {
                let uses_new_bits = p0 & 8 != 0 || p1 & 4 == 0;
                let is_rounding = rest.get(1).is_some_and(|&modrm| modrm >= 0xc0) && p2 & 0x10 != 0;
                let evex = (uses_new_bits && !is_rounding)
                    .then(|| Self::read(&[&[EVEX, p0 & !8 | 0x10, p1 | 4, p2], rest], None));
                let vex = || Self::read(&[&[0xc4, 0xe0 | p0 & 7, p1 & !4], rest], None);
                evex.flatten().or_else(|| vex().filter(Self::is_general_purpose))
            }
            _ => None,
        }
    }

    /// An instruction of the promoted map; `rest` starts with its opcode.
    fn promoted(p1: u8, has_new_destination: bool, rest: &[u8]) -> Option<Self> {
        let &[opcode, modrm, ..] = rest else { return None };
        let prefix = p1 & 3;
        let extension = modrm >> 3 & 7;
        let (old, mnemonic): (&[u8], _) = match (opcode, extension) {
            (0x24 | 0x2c, _) => (&[0x0f, opcode | 0x80], None), // shld, shrd
            (0x38..=0x3b, _) | (0x80..=0x83, 7) => (&[opcode], Some("ccmp")),
            (0x84 | 0x85, _) | (0xf6 | 0xf7, 0 | 1) => (&[opcode], Some("ctest")),
            (0x40..=0x4f, _) if prefix == 3 => (&[0x0f, opcode + 0x50], None), // setcc
            (0x40..=0x4f | 0xa5 | 0xad | 0xaf, _) => (&[0x0f, opcode], None),
            (0x60 | 0x61, _) => (&[0x0f, 0x38, opcode + 0x90], None), // movbe
            (0x66, _) => (&[0x0f, 0x38, 0xf6], None),                 // adcx, adox
            (0x88, _) => (&[0xf3, 0x0f, 0xb8], None),                 // popcnt
            (0xf0 | 0xf1, _) => (&[0xf2, 0x0f, 0x38, opcode], None),  // crc32
            (0xf4 | 0xf5, _) => (&[0xf3, 0x0f, opcode - 0x38], None), // tzcnt, lzcnt
            (0x8f, 0) => (&[opcode], Some("pop2")),
            (0xff, 6) => (&[opcode], Some("push2")),
            (0x00..=0x33 | 0x69 | 0x6b | 0x80..=0x83 | 0xc0 | 0xc1 | 0xd0..=0xd3, _)
            | (0xf6 | 0xf7, _)
            | (0xfe | 0xff, 0 | 1) => (&[opcode], None),
            _ => return None,
        };
        let prefix: &[u8] = [&[][..], &[0x66], &[0xf3], &[]][usize::from(prefix)];
        let found = Self::read(&[prefix, old, &rest[1..]], mnemonic)?;
        // In push2 and setcc the bit means something else.
        let only_writes = accesses(&found.decoded) == (false, true);
        Some(Self { has_new_destination: has_new_destination && !only_writes, ..found })
    }

    fn read(parts: &[&[u8]], mnemonic: Option<&'static str>) -> Option<Self> {
        let mut bytes = parts.concat();
        // Without REX.W, an immediate may seem longer than it is.
        bytes.extend([0; 4]);
        let decoded = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
        (!decoded.is_invalid()).then_some(Self { decoded, mnemonic, has_new_destination: false })
    }

    fn is_general_purpose(&self) -> bool {
        let mut registers = (0..self.decoded.op_count()).map(|at| self.decoded.op_register(at));
        !registers.any(|register| register.is_vector_register())
    }

    pub(super) fn key(&self) -> Key {
        let decoded = &self.decoded;
        (decoded.code(), has_memory_operand(decoded), self.mnemonic, self.has_new_destination)
    }

    pub(super) fn form(&self, class: Class) -> Form {
        let mut form = Form { extension: "APX".into(), ..Form::of(&self.decoded, class) };
        if let Some(mnemonic) = self.mnemonic {
            form.mnemonic = mnemonic.into();
        }
        if self.has_new_destination {
            form.counts = branch_counts(class);
            count_accesses(&mut form.counts, accesses(&self.decoded).0, false);
        }
        form
    }
}
