//! Instructions that are no branches, yet tell where a later branch leaves the stack.
//!
//! Whatever the runtime, a jump to a handler or to another coroutine first loads the stack pointer,
//! and the address of a handler was taken by the frame that it belongs to.

use crate::analysis::code::{Code, Op};
use libipt::Bytes;
use libipt_recording::CodeSpace;
use std::sync::Arc;

/// How many other registers may be saved between taking the address of a label and pushing it.
const MOST_PUSHES_BEFORE_LABEL: usize = 6;

const RSP: u8 = 4;
const RBP: u8 = 5;
/// Where compilers keep the stack pointer while they realign or grow the stack: RBX, RBP, R10
/// and R12 to R15.
const KEEPS_OWN_STACK: [u8; 7] = [3, RBP, 10, 12, 13, 14, 15];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Clue {
    /// It loads the stack pointer.
    Load(Load),
    /// It takes the address of a label in its own function, this far from itself.
    Label(i32, LabelUse),
}

/// Where a new stack pointer comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Load {
    /// From where a function may have saved its own.
    MaybeOwn,
    Foreign,
}

/// What is done with the address of a label.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LabelUse {
    /// It goes to a register or to memory, as in `__builtin_setjmp`.
    Stored,
    /// It is pushed, as a call would do.
    Pushed,
    /// It is pushed, and then a link to the previous handler, as in OCaml's `try`. It serves once.
    Chained,
}

/// The bytes of a file, and the run-time address of the first.
pub(super) struct Text {
    bytes: Option<Bytes>,
    base: u64,
}

impl Text {
    /// The file that `space` has at `ip`.
    pub(super) fn at(space: &CodeSpace, ip: u64) -> Self {
        let location = space.locate(ip);
        let base = ip.wrapping_sub(location.map_or(0, |it| it.offset));
        Self { bytes: location.and_then(|it| it.file.bytes()).cloned(), base }
    }

    /// The bytes before `ip`, and those from there on.
    fn split_at(&self, ip: u64) -> Option<(&[u8], &[u8])> {
        self.bytes.as_ref()?.split_at_checked(ip.wrapping_sub(self.base).try_into().ok()?)
    }

    /// Whether `ip` could be a return address. True if the bytes are not known.
    pub(super) fn follows_call(&self, ip: u64) -> bool {
        let Some((before, _)) = self.split_at(ip) else { return true };
        let tail = |size: usize| before.len().checked_sub(size).map(|start| &before[start..]);
        let is_indirect = |size| match tail(size) {
            Some(&[0xff, modrm, ref rest @ ..]) => {
                modrm >> 3 & 7 == 2 && operand_size(modrm, rest.first().copied()) == rest.len()
            }
            _ => false,
        };
        matches!(tail(5), Some([0xe8, ..])) || (2..=7).any(is_indirect)
    }

    /// Whether `ip` follows the system call of a wrapper of `clone`. That tests the result, and in the
    /// child clears the frame pointer, as the ABI asks of an outermost frame.
    pub(super) fn starts_own_stack(&self, ip: u64) -> bool {
        /// There is room for two jumps and a return in between.
        const REACH: usize = 20;
        let Some((_, [0x48, 0x85, 0xc0, rest @ ..] | [0x85, 0xc0, rest @ ..])) = self.split_at(ip)
        else {
            return false;
        };
        rest.windows(2).take(REACH).any(|bytes| bytes == [0x31, 0xed])
    }

    /// Whether `ip` is marked as the abort handler of a restartable sequence, with the signature
    /// that glibc, librseq and TCMalloc all register on x86.
    pub(super) fn is_rseq_abort(&self, ip: u64) -> bool {
        self.split_at(ip)
            .is_some_and(|(before, _)| before.ends_with(&0x5305_3053_u32.to_le_bytes()))
    }

    #[inline]
    pub(super) fn clue(&self, op: &Op, code: &mut Code) -> Option<Clue> {
        let (bytes, next) = self.split_at(op.place.ip)?.1.split_at_checked(op.size.into())?;
        let instruction = Encoding::of(bytes);
        if let Some(load) = instruction.load() {
            return Some(Clue::Load(load));
        }
        // Without the bounds of functions, a label looks like any pointer to a function.
        let address = instruction.address(op.end()).filter(|_| op.place.has_symbol)?;
        let distance = i32::try_from(address.wrapping_sub(op.place.ip) as i64).ok()?;
        is_label(address, op, code).then(|| Clue::Label(distance, instruction.label_use(next)))
    }
}

/// Whether `address` is in the function of `op`, and not at its entry.
fn is_label(address: u64, op: &Op, code: &mut Code) -> bool {
    // Asking for a place in another file would open it, although none of its code may run.
    let file = |address| code.space().locate(address).map(|it| Arc::as_ptr(it.file));
    if file(address).is_none_or(|it| Some(it) != file(op.place.ip)) {
        return false;
    }
    let label = code.place(address);
    !label.is_entry && label.function == op.place.function
}

/// The bytes of SIB and displacement that follow `modrm`.
fn operand_size(modrm: u8, sib: Option<u8>) -> usize {
    let has_sib = modrm >> 6 != 3 && modrm & 7 == RSP;
    let base = if has_sib { sib.unwrap_or(0) } else { modrm } & 7;
    let displacement = match modrm >> 6 {
        0 if base == RBP => 4,
        1 => 1,
        2 => 4,
        _ => 0,
    };
    usize::from(has_sib) + displacement
}

/// One instruction, taken apart as far as the few that matter here need it.
struct Encoding<'a> {
    rex: u8,
    /// From the opcode on.
    bytes: &'a [u8],
}

impl<'a> Encoding<'a> {
    #[inline]
    fn of(bytes: &'a [u8]) -> Self {
        // The stack pointer of another context is often kept in thread-local storage.
        let bytes = if let [0x64 | 0x65, rest @ ..] = bytes { rest } else { bytes };
        match *bytes {
            [rex @ 0x40..=0x4f, _, ..] => Self { rex, bytes: &bytes[1..] },
            _ => Self { rex: 0, bytes },
        }
    }

    /// The register in the `reg` field of a ModRM byte.
    fn register(&self, modrm: u8) -> u8 {
        modrm >> 3 & 7 | (self.rex & 4) << 1
    }

    /// The register in the low bits of an opcode, a ModRM byte or a SIB byte.
    fn low_register(&self, byte: u8) -> u8 {
        byte & 7 | (self.rex & 1) << 3
    }

    #[inline]
    fn load(&self) -> Option<Load> {
        let from_register = |register| match register {
            RSP | RBP => None,
            _ if KEEPS_OWN_STACK.contains(&register) => Some(Load::MaybeOwn),
            _ => Some(Load::Foreign),
        };
        match *self.bytes {
            // mov, xchg and lea, with the stack pointer as the first operand.
            [opcode @ (0x8b | 0x87 | 0x8d), modrm, ref rest @ ..]
                if self.register(modrm) == RSP =>
            {
                let is_register = modrm >> 6 == 3;
                let base = if !is_register && modrm & 7 == RSP { *rest.first()? } else { modrm };
                let is_absolute = modrm >> 6 == 0 && base & 7 == RBP;
                match self.low_register(base) {
                    _ if is_absolute => Some(Load::Foreign),
                    base if is_register || opcode == 0x8d => from_register(base),
                    RSP | RBP => Some(Load::MaybeOwn),
                    _ => Some(Load::Foreign),
                }
            }
            // mov and xchg, encoded the other way round.
            [0x89 | 0x87, modrm @ 0xc0..=0xff] if self.low_register(modrm) == RSP => {
                from_register(self.register(modrm))
            }
            // pop, xchg with RAX, and mov of a constant.
            [byte @ (0x5c | 0x94 | 0xbc), ..] | [0xc7, byte @ 0xc4, ..] => {
                (self.low_register(byte) == RSP).then_some(Load::Foreign)
            }
            _ => None,
        }
    }

    /// The address that a `lea`, or the constant that a `mov` or `push`, yields. The instruction
    /// ends at `end`.
    #[inline]
    fn address(&self, end: u64) -> Option<u64> {
        let constant = || self.bytes.last_chunk().map(|&last| i32::from_le_bytes(last) as u64);
        match *self.bytes {
            [0x8d, modrm, ..] if modrm & 0xc7 == RBP && self.rex & 8 != 0 => {
                Some(end.wrapping_add(constant()?))
            }
            [0xb8..=0xbf, ref wide @ ..] if wide.len() == 8 => {
                Some(u64::from_le_bytes(*wide.first_chunk()?))
            }
            [0x68 | 0xb8..=0xbf | 0xc7, ..] => constant(),
            _ => None,
        }
    }

    /// For an instruction that has an [`address`](Self::address), and the bytes that follow it.
    fn label_use(&self, next: &[u8]) -> LabelUse {
        let register = match *self.bytes {
            [0x8d, modrm, ..] => Some(self.register(modrm)),
            [byte @ 0xb8..=0xbf, ..] | [0xc7, byte @ 0xc0..=0xff, ..] => {
                Some(self.low_register(byte))
            }
            _ => None,
        };
        let mut after_push = Encoding::of(next);
        let mut is_pushed = self.bytes.first() == Some(&0x68);
        for _ in 0..=MOST_PUSHES_BEFORE_LABEL {
            if let (false, &[push @ 0x50..=0x57, ref rest @ ..]) = (is_pushed, after_push.bytes) {
                is_pushed = register == Some(after_push.low_register(push));
                after_push = Encoding::of(rest);
            }
        }
        if !is_pushed {
            return LabelUse::Stored;
        }
        match *after_push.bytes {
            [0x50..=0x57, ..] => LabelUse::Chained,
            [0xff, modrm, ..] if modrm >> 3 & 7 == 6 => LabelUse::Chained,
            _ => LabelUse::Pushed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(hex: &str) -> Vec<u8> {
        hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
    }

    #[test]
    fn loads_of_the_stack_pointer_are_told_from_epilogues() {
        for (hex, text, expected) in [
            ("48 89 ec", "mov rsp, rbp", None),
            ("48 8d 65 d8", "lea rsp, [rbp-40]", None),
            ("48 8d 64 24 08", "lea rsp, [rsp+8]", None),
            ("49 89 f4", "mov r12, rsi", None),
            ("4c 8b 27", "mov r12, [rdi]", None),
            ("48 89 27", "mov [rdi], rsp", None),
            ("41 5c", "pop r12", None),
            ("48 89 dc", "mov rsp, rbx", Some(Load::MaybeOwn)),
            ("49 8d 62 f8", "lea rsp, [r10-8]", Some(Load::MaybeOwn)),
            ("48 8b 65 c8", "mov rsp, [rbp-56]", Some(Load::MaybeOwn)),
            ("48 89 f4", "mov rsp, rsi", Some(Load::Foreign)),
            ("4c 89 c4", "mov rsp, r8", Some(Load::Foreign)),
            ("49 8b 66 10", "mov rsp, [r14+16]", Some(Load::Foreign)),
            ("49 8b 24 24", "mov rsp, [r12]", Some(Load::Foreign)),
            ("48 8b 25 00 10 00 00", "mov rsp, [rip+4096]", Some(Load::Foreign)),
            ("64 48 8b 24 25 f8 ff ff ff", "mov rsp, fs:[-8]", Some(Load::Foreign)),
            ("48 87 27", "xchg [rdi], rsp", Some(Load::Foreign)),
            ("8b 62 10", "mov esp, [edx+16]", Some(Load::Foreign)),
            ("5c", "pop rsp", Some(Load::Foreign)),
        ] {
            assert_eq!(Encoding::of(&bytes(hex)).load(), expected, "{text}");
        }
    }

    #[test]
    fn a_return_address_follows_every_form_of_call() {
        let follows_call = |hex: &str| {
            let bytes = bytes(hex);
            let end = bytes.len() as u64;
            Text { bytes: Some(bytes.into()), base: 0 }.follows_call(end)
        };
        for hex in [
            "e8 00 01 00 00",
            "ff d0",
            "ff 14 24",
            "ff 50 08",
            "ff 54 24 08",
            "ff 15 00 01 00 00",
            "ff 90 00 01 00 00",
            "ff 14 c5 00 01 00 00",
            "ff 94 24 00 01 00 00",
        ] {
            assert!(follows_call(hex), "{hex}");
            assert!(!follows_call(&format!("{hex} 90")), "{hex} 90");
        }
        assert!(!follows_call("ff e0"));
    }
}
