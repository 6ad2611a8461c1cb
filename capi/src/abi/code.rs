//! Instructions, blocks and address spaces.

use super::Bits;
use crate::boundary::{Plain, read_sized};
use libipt::{
    code::{Class, Mode},
    image::AddressSpace,
};
use std::{ffi::c_int, mem::offset_of};

/// No instruction has more bytes.
pub const pt_max_insn_size: usize = 15;

#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_exec_mode {
    ptem_unknown,
    ptem_16bit,
    ptem_32bit,
    ptem_64bit,
}

/// How an instruction passes control on. A call or a jump may be direct or indirect.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_insn_class {
    /// There is no instruction. Also called `ptic_unknown`.
    ptic_error,
    ptic_other,
    ptic_call,
    ptic_return,
    ptic_jump,
    ptic_cond_jump,
    /// Also a system call, a software interrupt or VMCALL.
    ptic_far_call,
    /// Also a return from a system call or an interrupt, or a VM entry.
    ptic_far_return,
    ptic_far_jump,
    ptic_ptwrite,
    /// This library always knows better.
    ptic_indirect,
}

/// An instruction that ran.
#[repr(C)]
pub struct pt_insn {
    pub ip: u64,
    /// Its section's identifier in the section cache. Zero for other code.
    pub isid: c_int,
    pub mode: pt_exec_mode,
    pub iclass: pt_insn_class,
    pub raw: [u8; pt_max_insn_size],
    pub size: u8,
    /// It ran inside a transaction; it did not lie in one section or one read.
    /// cbindgen:bitfield=1, truncated: 1
    pub speculative: Bits,
}

/// Instructions of one section that ran without help from the trace, through direct jumps and calls.
#[repr(C)]
pub struct pt_block {
    /// The addresses of the first and the last instruction.
    pub ip: u64,
    pub end_ip: u64,
    pub isid: c_int,
    pub mode: pt_exec_mode,
    /// The class of the last instruction.
    pub iclass: pt_insn_class,
    pub ninsn: u16,
    /// The last instruction, if that is truncated.
    pub raw: [u8; pt_max_insn_size],
    pub size: u8,
    /// cbindgen:bitfield=1, truncated: 1
    pub speculative: Bits,
}

/// An address space. A member that is all ones matches any value. Start with `pt_asid_init`.
#[repr(C)]
pub struct pt_asid {
    /// The size of this struct. Members beyond it count as all ones.
    pub size: usize,
    pub cr3: u64,
    pub vmcs: u64,
}

// SAFETY: each has only numbers, and enums that start at zero.
unsafe impl Plain for pt_insn {}
// SAFETY: as above.
unsafe impl Plain for pt_block {}
// SAFETY: as above.
unsafe impl Plain for pt_asid {}

impl From<Mode> for pt_exec_mode {
    #[inline(always)]
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Unknown => Self::ptem_unknown,
            Mode::Bits16 => Self::ptem_16bit,
            Mode::Bits32 => Self::ptem_32bit,
            Mode::Bits64 => Self::ptem_64bit,
        }
    }
}

impl From<Class> for pt_insn_class {
    #[inline(always)]
    fn from(class: Class) -> Self {
        match class {
            Class::PtWrite => Self::ptic_ptwrite,
            Class::Jump | Class::IndirectJump => Self::ptic_jump,
            Class::Call | Class::IndirectCall => Self::ptic_call,
            Class::Conditional => Self::ptic_cond_jump,
            Class::Return => Self::ptic_return,
            Class::FarCall => Self::ptic_far_call,
            Class::FarReturn => Self::ptic_far_return,
            Class::FarJump => Self::ptic_far_jump,
            _ => Self::ptic_other,
        }
    }
}

impl From<AddressSpace> for pt_asid {
    fn from(AddressSpace { cr3, vmcs }: AddressSpace) -> Self {
        let [cr3, vmcs] = [cr3, vmcs].map(|part| part.unwrap_or(u64::MAX));
        Self { size: size_of::<Self>(), cr3, vmcs }
    }
}

impl pt_asid {
    /// The address space that the caller names.
    ///
    /// # Safety
    /// Unless it is null, `asid` must lead to as many bytes as it says.
    pub(crate) unsafe fn read(asid: *const Self) -> AddressSpace {
        // SAFETY: the caller's promise, and it has only numbers.
        let Some((asid, size)) = (unsafe { read_sized(asid, Self::zeroed()) }) else {
            return AddressSpace::ANY;
        };
        let part = |value: u64, offset: usize| {
            Some(value).filter(|&value| value != u64::MAX && size >= offset + size_of::<u64>())
        };
        AddressSpace {
            cr3: part(asid.cr3, offset_of!(Self, cr3)),
            vmcs: part(asid.vmcs, offset_of!(Self, vmcs)),
        }
    }
}
