//! What tracing needs to know about an instruction.

use iced_x86::{Decoder, DecoderOptions, Mnemonic};

pub(super) const MAX_SIZE: usize = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// Goes on to an address that the code states.
    Plain,
    /// A string instruction, which stops after each repetition when it is single-stepped.
    String,
    Conditional,
    DirectCall,
    IndirectCall,
    /// An indirect jump, or a far transfer that stays in user mode.
    IndirectJump,
    Return,
    /// A system call or a software interrupt.
    EntersKernel,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Instruction {
    pub(super) ip: u64,
    /// The address of the following instruction.
    pub(super) end: u64,
    pub(super) kind: Kind,
}

impl Instruction {
    pub(super) fn decode(ip: u64, bytes: &[u8]) -> Option<Self> {
        use Mnemonic as M;

        let decoded = Decoder::with_ip(64, bytes, ip, DecoderOptions::NONE).decode();
        let kind = match decoded.mnemonic() {
            M::INVALID => return None,
            M::Syscall | M::Sysenter | M::Int | M::Int1 | M::Int3 => Kind::EntersKernel,
            M::Ret => Kind::Return,
            M::Call if decoded.is_call_near() => Kind::DirectCall,
            M::Call if decoded.is_call_near_indirect() => Kind::IndirectCall,
            M::Jmp if decoded.is_jmp_short_or_near() => Kind::Plain,
            M::Call | M::Jmp | M::Retf | M::Iret | M::Iretd | M::Iretq => Kind::IndirectJump,
            M::Loop | M::Loope | M::Loopne | M::Jecxz | M::Jrcxz => Kind::Conditional,
            _ if decoded.is_jcc_short_or_near() => Kind::Conditional,
            _ if decoded.is_string_instruction() => Kind::String,
            _ => Kind::Plain,
        };
        Some(Self { ip, end: decoded.next_ip(), kind })
    }
}
