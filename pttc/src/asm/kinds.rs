//! What each kind of operand in iced-x86's tables accepts.

use iced_x86::{OpCodeOperandKind as Kind, OpKind, Register};

use super::address::Address;

/// The operand kind and the size of the field, if `kind` is the target of a relative branch.
pub(super) fn branch_field(kind: Kind, bits: u32) -> Option<(OpKind, usize)> {
    let xbegin = if bits == 64 { OpKind::NearBranch64 } else { OpKind::NearBranch32 };
    Some(match kind {
        Kind::br16_1 => (OpKind::NearBranch16, 1),
        Kind::br32_1 => (OpKind::NearBranch32, 1),
        Kind::br64_1 => (OpKind::NearBranch64, 1),
        Kind::br16_2 => (OpKind::NearBranch16, 2),
        Kind::br32_4 => (OpKind::NearBranch32, 4),
        Kind::br64_4 => (OpKind::NearBranch64, 4),
        Kind::xbegin_2 => (xbegin, 2),
        Kind::xbegin_4 => (xbegin, 4),
        _ => return None,
    })
}

/// The only register that `kind` takes, if there is just one.
pub(super) fn fixed_register(kind: Kind) -> Option<Register> {
    Some(match kind {
        Kind::es => Register::ES,
        Kind::cs => Register::CS,
        Kind::ss => Register::SS,
        Kind::ds => Register::DS,
        Kind::fs => Register::FS,
        Kind::gs => Register::GS,
        Kind::al => Register::AL,
        Kind::cl => Register::CL,
        Kind::ax => Register::AX,
        Kind::dx => Register::DX,
        Kind::eax => Register::EAX,
        Kind::rax => Register::RAX,
        Kind::st0 => Register::ST0,
        _ => return None,
    })
}

pub(super) fn takes_register(kind: Kind, register: Register) -> bool {
    use Kind::*;
    match kind {
        r8_or_mem | r8_reg | r8_opcode => register.is_gpr8(),
        r16_or_mem | r16_reg | r16_reg_mem | r16_rm | r16_opcode => register.is_gpr16(),
        r32_or_mem | r32_or_mem_mpx | r32_reg | r32_reg_mem | r32_rm | r32_opcode | r32_vvvv => {
            register.is_gpr32()
        }
        r64_or_mem | r64_or_mem_mpx | r64_reg | r64_reg_mem | r64_rm | r64_opcode | r64_vvvv => {
            register.is_gpr64()
        }
        mm_or_mem | mm_reg | mm_rm => register.is_mm(),
        xmm_or_mem | xmm_reg | xmm_rm | xmm_vvvv | xmmp3_vvvv | xmm_is4 | xmm_is5 => {
            register.is_xmm()
        }
        ymm_or_mem | ymm_reg | ymm_rm | ymm_vvvv | ymm_is4 | ymm_is5 => register.is_ymm(),
        zmm_or_mem | zmm_reg | zmm_rm | zmm_vvvv | zmmp3_vvvv => register.is_zmm(),
        tmm_reg | tmm_rm | tmm_vvvv => register.is_tmm(),
        k_or_mem | k_reg | kp1_reg | k_rm | k_vvvv => register.is_k(),
        bnd_or_mem_mpx | bnd_reg => register.is_bnd(),
        seg_reg => register.is_segment_register(),
        cr_reg => register.is_cr(),
        dr_reg => register.is_dr(),
        tr_reg => register.is_tr(),
        sti_opcode => register.is_st(),
        _ => fixed_register(kind) == Some(register),
    }
}

pub(super) fn takes_memory(kind: Kind, address: &Address) -> bool {
    use Kind::*;
    match kind {
        mem_offs => address.base == Register::None && address.index == Register::None,
        _ if address.is_wide => false,
        mem_vsib32x | mem_vsib64x => address.index.is_xmm(),
        mem_vsib32y | mem_vsib64y => address.index.is_ymm(),
        mem_vsib32z | mem_vsib64z => address.index.is_zmm(),
        mem | mem_mpx | mem_mib | sibmem | r8_or_mem | r16_or_mem | r32_or_mem | r32_or_mem_mpx
        | r64_or_mem | r64_or_mem_mpx | mm_or_mem | xmm_or_mem | ymm_or_mem | zmm_or_mem
        | bnd_or_mem_mpx | k_or_mem => !address.index.is_vector_register(),
        _ => false,
    }
}
