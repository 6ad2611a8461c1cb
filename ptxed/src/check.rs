//! `--check`: a second opinion on the length and class of each instruction.

use iced_x86::{Code, Mnemonic};
use libipt::code::{Class, Instruction};
use libipt_cli::disassembly::decode;

/// How iced-x86 disagrees with the decoder about `instruction`, as the kind and text of an error
/// line. It has no opinion on an instruction that it does not know.
pub(crate) fn disagreement(instruction: &Instruction) -> Option<(&'static str, String)> {
    let theirs = decode(instruction.bytes(), instruction.ip(), instruction.mode())?;
    let size = instruction.bytes().len();
    let class = instruction.class();
    if theirs.len() != size {
        let text = format!("{size} bytes, but the disassembler finds {}", theirs.len());
        return Some(("check error", text));
    }
    let expected = class_of(theirs.code());
    let text = || format!("{class:?}, but the disassembler finds {expected:?}").to_lowercase();
    (expected != class).then(|| ("iclass error", text()))
}

fn class_of(code: Code) -> Class {
    use Mnemonic as M;
    match code.mnemonic() {
        M::Jmp if code.is_jmp_short_or_near() => Class::Jump,
        M::Jmp if code.is_jmp_near_indirect() => Class::IndirectJump,
        M::Jmp => Class::FarJump,
        M::Call if code.is_call_near() => Class::Call,
        M::Call if code.is_call_near_indirect() => Class::IndirectCall,
        M::Call | M::Int | M::Int1 | M::Int3 | M::Into => Class::FarCall,
        M::Syscall | M::Sysenter | M::Vmcall => Class::FarCall,
        M::Ret => Class::Return,
        M::Retf | M::Iret | M::Iretd | M::Iretq | M::Uiret | M::Erets | M::Eretu => {
            Class::FarReturn
        }
        M::Sysret | M::Sysretq | M::Sysexit | M::Sysexitq => Class::FarReturn,
        M::Vmlaunch | M::Vmresume => Class::FarReturn,
        M::Ptwrite => Class::PtWrite,
        _ if code.is_jcc_short_or_near() || code.is_jcx_short() => Class::Conditional,
        _ if code.is_loop() || code.is_loopcc() => Class::Conditional,
        _ => Class::Other,
    }
}
