//! Which encodings are branches, and which others events can bind to.

use super::{
    Class, Mode, Role, Shape,
    length::{Encoding, Map},
};

#[inline(always)]
pub(super) fn classify(encoding: &Encoding, bytes: &[u8], mode: Mode) -> Shape {
    let (class, role) = match encoding.map {
        Map::OneByte => one_byte(encoding, mode),
        Map::TwoByte => two_byte(encoding),
        Map::Other => (Class::Other, Role::None),
    };
    let is_relative = matches!(class, Class::Jump | Class::Call | Class::Conditional);
    let displacement = match bytes[encoding.size - encoding.immediate_size..encoding.size] {
        _ if !is_relative => 0,
        [a] => i32::from(a as i8),
        [a, b] => i16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => i32::from_le_bytes([a, b, c, d]),
        _ => 0,
    };
    Shape { displacement, size: encoding.size as u8, class, role }
}

#[inline(always)]
fn one_byte(encoding: &Encoding, mode: Mode) -> (Class, Role) {
    let legacy_mode = mode != Mode::Bits64;
    let class = match encoding.opcode {
        0x70..=0x7f | 0xe0..=0xe3 if !encoding.rex2 => Class::Conditional,
        0xe9 | 0xeb if !encoding.rex2 => Class::Jump,
        0xe8 if !encoding.rex2 => Class::Call,
        0xc2 | 0xc3 => Class::Return,
        0xca | 0xcb => Class::FarReturn,
        0x9a if legacy_mode => Class::FarCall,
        0xea if legacy_mode => Class::FarJump,
        0xa1 if is_jmpabs(encoding) => Class::IndirectJump,
        0xff => match extension(encoding) {
            2 => Class::IndirectCall,
            3 => Class::FarCall,
            4 => Class::IndirectJump,
            5 => Class::FarJump,
            _ => Class::Other,
        },
        0xcc | 0xcd | 0xf1 => return (Class::FarCall, Role::SoftwareInterrupt),
        0xce if legacy_mode => return (Class::FarCall, Role::SoftwareInterrupt),
        0xcf => return (Class::FarReturn, Role::InterruptReturn),
        _ => Class::Other,
    };
    (class, Role::None)
}

#[inline(always)]
fn two_byte(encoding: &Encoding) -> (Class, Role) {
    const REX_R_BITS: u8 = 0x44;
    let Encoding { rex2, repeat, modrm, .. } = *encoding;
    match (encoding.opcode, extension(encoding)) {
        (0x80..=0x8f, _) if !rex2 => (Class::Conditional, Role::None),
        (0x05, _) => (Class::FarCall, Role::SystemCall),
        (0x07, _) => (Class::FarReturn, Role::InterruptReturn),
        (0x34, _) if !rex2 => (Class::FarCall, Role::SystemCall),
        (0x35, _) if !rex2 => (Class::FarReturn, Role::InterruptReturn),
        (0x01, _) => match modrm {
            0xc1 => (Class::FarCall, Role::None), // VMCALL
            0xc2 | 0xc3 => (Class::FarReturn, Role::VmEntry),
            0xca if repeat != 0 => (Class::FarReturn, Role::InterruptReturn), // ERETS, ERETU
            0xec => (Class::FarReturn, Role::UserInterruptReturn),
            _ => (Class::Other, Role::None),
        },
        (0xae, 4) if repeat == 0xf3 && !encoding.operand_override => (Class::PtWrite, Role::None),
        (0x22, 3) if encoding.rex & REX_R_BITS == 0 => (Class::Other, Role::MovToCr3),
        (0xc7, 6) if modrm < 0xc0 => (Class::Other, Role::LoadVmcs),
        _ => (Class::Other, Role::None),
    }
}

/// Whether the two functions above say anything of some instruction with this opcode.
pub(super) const fn may_have_class(is_two_byte: bool, opcode: u8) -> bool {
    if is_two_byte {
        matches!(opcode, 0x01 | 0x05 | 0x07 | 0x22 | 0x34 | 0x35 | 0x80..=0x8f | 0xae | 0xc7)
    } else {
        matches!(opcode, 0x70..=0x7f | 0x9a | 0xa1 | 0xc2 | 0xc3 | 0xca..=0xcf)
            || matches!(opcode, 0xe0..=0xe3 | 0xe8..=0xeb | 0xf1 | 0xff)
    }
}

/// The opcode extension in the ModRM byte.
fn extension(encoding: &Encoding) -> u8 {
    encoding.modrm >> 3 & 7
}

fn is_jmpabs(encoding: &Encoding) -> bool {
    let has_size_prefix = encoding.operand_override || encoding.address_override;
    encoding.rex2 && encoding.rex & 8 == 0 && !has_size_prefix
}
