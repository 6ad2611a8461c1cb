//! Finding the parts of an x86 instruction, and with them its length.

use super::{MAX_INSTRUCTION_SIZE, Mode};

/// The opcode map of an instruction that may be a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Map {
    #[default]
    OneByte,
    /// After `0f`.
    TwoByte,
    /// Three-byte, VEX and EVEX maps, which hold no branch.
    Other,
}

/// The parts of an instruction that decide its class.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Encoding {
    pub(super) size: usize,
    pub(super) immediate_size: usize,
    pub(super) map: Map,
    pub(super) opcode: u8,
    pub(super) modrm: u8,
    /// The last `f2` or `f3` prefix, or zero.
    pub(super) repeat: u8,
    /// The REX prefix or the payload of REX2, or zero.
    pub(super) rex: u8,
    pub(super) rex2: bool,
    pub(super) operand_override: bool,
    pub(super) address_override: bool,
}

// What follows each opcode, 16 opcodes a row.
//
//   .  nothing           m  ModRM                    r  ModRM that always names a register
//   b  imm8              B  ModRM, imm8              t  ModRM, imm8 for TEST (/0 and /1)
//   z  imm16 or imm32    Z  ModRM, imm16 or imm32    T  ModRM, imm16 or imm32 for TEST
//   w  imm16             e  imm16, imm8              v  imm16, imm32 or imm64
//   j  rel16 or rel32    f  far pointer              o  memory offset
//   p  (a prefix)        x  (an escape)              !  reserved opcode map
pub(super) const ONE_BYTE: &[u8; 256] = b"\
    mmmmbz..mmmmbz.x\
    mmmmbz..mmmmbz..\
    mmmmbzp.mmmmbzp.\
    mmmmbzp.mmmmbzp.\
    ................\
    ................\
    ..xmppppzZbB....\
    bbbbbbbbbbbbbbbb\
    BZBBmmmmmmmmmmmm\
    ..........f.....\
    oooo....bz......\
    bbbbbbbbvvvvvvvv\
    BBw.xxBZe.w..b..\
    mmmmbx..mmmmmmmm\
    bbbbbbbbjjfb....\
    p.pp..tT......mm";
pub(super) const TWO_BYTE: &[u8; 256] = b"\
    mmmm.........m.B\
    mmmmmmmmmmmmmmmm\
    rrrr....mmmmmmmm\
    ........x!x!!!!!\
    mmmmmmmmmmmmmmmm\
    mmmmmmmmmmmmmmmm\
    mmmmmmmmmmmmmmmm\
    BBBBmmm.mm..mmmm\
    jjjjjjjjjjjjjjjj\
    mmmmmmmmmmmmmmmm\
    ...mBm.....mBmmm\
    mmmmmmmmmmBmmmmm\
    mmBmBBBm........\
    mmmmmmmmmmmmmmmm\
    mmmmmmmmmmmmmmmm\
    mmmmmmmmmmmmmmmm";
/// ModRM and an imm32 whatever the operand size; only the vector maps have it.
const MODRM_IMM32: u8 = b'D';

const REX_W: u8 = 8;

/// Splits the instruction at the front of `bytes`. `None` if there is none.
#[inline(always)]
pub(super) fn measure(bytes: &[u8], mode: Mode) -> Option<Encoding> {
    let bytes = &bytes[..bytes.len().min(MAX_INSTRUCTION_SIZE)];
    let mut parser = Parser { bytes, mode, found: Encoding::default() };
    let operands = parser.opcode()?;
    parser.operands(operands)?;
    (parser.found.size <= bytes.len()).then_some(parser.found)
}

struct Parser<'a> {
    bytes: &'a [u8],
    mode: Mode,
    found: Encoding,
}

impl Parser<'_> {
    #[inline(always)]
    fn take(&mut self) -> Option<u8> {
        self.found.size += 1;
        self.bytes.get(self.found.size - 1).copied()
    }

    /// Reads the prefixes and the opcode, and returns the letter for what follows.
    #[inline(always)]
    fn opcode(&mut self) -> Option<u8> {
        loop {
            let byte = self.take()?;
            if byte & 0xf0 == 0x40 && self.mode == Mode::Bits64 {
                self.found.rex = byte & 0x0f;
                continue;
            }
            self.found.opcode = byte;
            match ONE_BYTE[usize::from(byte)] {
                b'p' => {
                    self.found.rex = 0; // REX counts only as the last prefix
                    self.found.operand_override |= byte == 0x66;
                    self.found.address_override |= byte == 0x67;
                    if byte & 0xfe == 0xf2 {
                        self.found.repeat = byte;
                    }
                }
                b'x' => return self.escaped_opcode(byte),
                operands => return Some(operands),
            }
        }
    }

    #[inline(always)]
    fn escaped_opcode(&mut self, escape: u8) -> Option<u8> {
        let long_mode = self.mode == Mode::Bits64;
        match escape {
            0x0f => self.two_byte_opcode(),
            0xd5 if long_mode => self.rex2_opcode(),
            0xd5 => Some(b'b'), // AAD
            // LES, LDS and BOUND take only memory operands, which leaves the rest to VEX and EVEX.
            _ if !long_mode && *self.bytes.get(self.found.size)? < 0xc0 => Some(b'm'),
            _ => self.vector_opcode(escape),
        }
    }

    #[inline(always)]
    fn two_byte_opcode(&mut self) -> Option<u8> {
        self.found.map = Map::TwoByte;
        self.found.opcode = self.take()?;
        match TWO_BYTE[usize::from(self.found.opcode)] {
            b'!' => None,
            b'x' => {
                self.found.map = Map::Other;
                self.take()?;
                Some(if self.found.opcode == 0x3a { b'B' } else { b'm' })
            }
            operands => Some(operands),
        }
    }

    fn rex2_opcode(&mut self) -> Option<u8> {
        self.found.rex2 = true;
        self.found.rex = self.take()?;
        if self.found.rex & 0x80 != 0 {
            return self.two_byte_opcode();
        }
        self.found.opcode = self.take()?;
        Some(ONE_BYTE[usize::from(self.found.opcode)])
    }

    fn vector_opcode(&mut self, escape: u8) -> Option<u8> {
        self.found.map = Map::Other;
        let is_evex = escape == 0x62;
        let first = self.take()?;
        let (map, second) = match escape {
            0xc5 => (1, 0),
            0xc4 => (first & 0x1f, self.take()?),
            _ => (first & 7, self.take()?),
        };
        self.found.size += usize::from(is_evex);
        self.found.rex = if second & 0x80 != 0 { REX_W } else { 0 };
        self.found.operand_override = second & 3 == 1;
        Some(match (map, self.take()?) {
            (1, 0x77) if !is_evex => b'.',
            (1, 0x70..=0x73 | 0xc2 | 0xc4..=0xc6) | (3, _) => b'B',
            (1 | 2 | 5 | 6, _) => b'm',
            // APX repeats the one-byte map here, with SHLD and SHRD moved in.
            (4, opcode) if is_evex => match opcode {
                0x24 | 0x2c => b'B',
                0x69 | 0x6b | 0x80..=0x83 | 0xc0 | 0xc1 | 0xf6 | 0xf7 => {
                    ONE_BYTE[usize::from(opcode)]
                }
                _ => b'm',
            },
            (7, _) => MODRM_IMM32,
            _ => return None,
        })
    }

    #[inline(always)]
    fn operands(&mut self, letter: u8) -> Option<()> {
        if matches!(letter, b'm' | b'B' | b'Z' | b't' | b'T' | b'r' | MODRM_IMM32) {
            self.found.modrm = self.take()?;
            if letter != b'r' {
                self.memory_operand()?;
            }
        }
        let is_test = self.found.modrm & 0x30 == 0;
        let size = match letter {
            b'.' | b'm' => 0,
            b'b' | b'B' => 1,
            b'z' | b'Z' => self.operand_size().min(4),
            // Intel processors ignore the operand-size prefix on near branches in 64-bit mode.
            b'j' if self.mode == Mode::Bits64 => 4,
            b'j' => self.operand_size(),
            b'v' => self.operand_size(),
            b't' if is_test => 1,
            b'T' if is_test => self.operand_size().min(4),
            b'w' => 2,
            b'e' => 3,
            b'f' => self.operand_size().min(4) + 2,
            b'o' => self.address_size(),
            MODRM_IMM32 => 4,
            _ => 0,
        };
        self.found.immediate_size = size;
        self.found.size += size;
        Some(())
    }

    /// Passes the SIB byte and the displacement that the ModRM byte asks for.
    #[inline(always)]
    fn memory_operand(&mut self) -> Option<()> {
        let (kind, mut base) = (self.found.modrm >> 6, self.found.modrm & 7);
        if kind == 3 {
            return Some(());
        }
        let (full, no_base) = if self.address_size() == 2 { (2, 6) } else { (4, 5) };
        if full == 4 && base == 4 {
            base = self.take()? & 7;
        }
        self.found.size += [if base == no_base { full } else { 0 }, 1, full][usize::from(kind)];
        Some(())
    }

    #[inline(always)]
    fn operand_size(&self) -> usize {
        match self.mode {
            Mode::Bits64 if self.found.rex & REX_W != 0 => 8,
            Mode::Bits64 | Mode::Bits32 => [4, 2][usize::from(self.found.operand_override)],
            Mode::Bits16 | Mode::Unknown => [2, 4][usize::from(self.found.operand_override)],
        }
    }

    #[inline(always)]
    fn address_size(&self) -> usize {
        let sizes = match self.mode {
            Mode::Bits64 => [8, 4],
            Mode::Bits32 => [4, 2],
            Mode::Bits16 | Mode::Unknown => [2, 4],
        };
        sizes[usize::from(self.found.address_override)]
    }
}
