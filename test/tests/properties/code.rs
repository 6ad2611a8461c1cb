//! Our lengths and classes of instructions against those of a full disassembler.

use crate::for_seeds;
use fastrand::Rng;
use iced_x86::{Code, DecoderOptions, EncodingKind, Mnemonic, OpKind};
use libipt::code::{Class, Instruction, Mode};
use std::collections::{BTreeMap, HashSet};

const IP: u64 = 0x7000;
const PREFIXES: [u8; 10] = [0x66, 0x66, 0x67, 0xf2, 0xf3, 0xf3, 0xf0, 0x2e, 0x64, 0x48];

fn class_of(instruction: &iced_x86::Instruction) -> Class {
    use Mnemonic::*;
    let is_direct = matches!(
        instruction.op0_kind(),
        OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64
    );
    let is_far =
        || ["_ptr16", "_m16"].iter().any(|it| format!("{:?}", instruction.code()).contains(it));
    match instruction.mnemonic() {
        Xbegin => Class::Other,
        Jmp if is_direct => Class::Jump,
        Jmp if is_far() => Class::FarJump,
        Jmp => Class::IndirectJump,
        Call if is_direct => Class::Call,
        Call if is_far() => Class::FarCall,
        Call => Class::IndirectCall,
        _ if is_direct => Class::Conditional,
        Ret => Class::Return,
        Int | Int1 | Int3 | Into | Syscall | Sysenter | Vmcall => Class::FarCall,
        Retf | Iret | Iretd | Iretq | Uiret | Erets | Eretu => Class::FarReturn,
        Sysret | Sysretq | Sysexit | Sysexitq | Vmlaunch | Vmresume => Class::FarReturn,
        Ptwrite => Class::PtWrite,
        _ => Class::Other,
    }
}

/// Only Intel's processors write these traces.
fn is_from_another_vendor(instruction: &iced_x86::Instruction, bytes: &[u8]) -> bool {
    let is_padlock = matches!(bytes[..instruction.len()], [.., 0x0f, 0xa6 | 0xa7, 0xc0..=0xff])
        && instruction.op_count() == 0;
    is_padlock
        || instruction.encoding() == EncodingKind::XOP
        || matches!(instruction.mnemonic(), Mnemonic::Extrq | Mnemonic::Insertq)
}

/// Random bytes behind random prefixes and escapes, which would seldom come up by themselves.
fn candidate(rng: &mut Rng, mode: Mode) -> Vec<u8> {
    let mut bytes = Vec::new();
    // The unused register field of a vector prefix must be all ones.
    let operands = rng.u8(..) | if rng.bool() { 0x78 } else { 0 };
    match rng.u8(..9) {
        0 => bytes.extend([0xc5, operands | 0x80]),
        1 => bytes.extend([0xc4, 0xe0 | rng.u8(1..4), operands]),
        2 | 3 => bytes.extend([0x62, 0xf0 | rng.u8(1..7), operands | 4, rng.u8(..) & 0x71 | 8]),
        kind => {
            bytes.extend((0..rng.u8(..3)).map(|_| PREFIXES[rng.usize(..PREFIXES.len())]));
            if mode == Mode::Bits64 && rng.bool() {
                bytes.push(rng.u8(0x40..0x50));
            }
            let escapes: [&[u8]; 6] = [&[], &[], &[0x0f], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]];
            bytes.extend(escapes[usize::from(kind - 4) + usize::from(kind == 8 && rng.bool())]);
            if bytes.ends_with(&[0x0f]) && rng.u8(..8) == 0 {
                bytes.push([0x01, 0xae, 0xc7][rng.usize(..3)]);
            }
        }
    }
    bytes.extend((0..15).map(|_| rng.u8(..)));
    bytes
}

#[test]
fn lengths_classes_and_targets_agree_with_iced() {
    let (mut seen, mut differences) = (HashSet::new(), BTreeMap::new());
    for_seeds(4, |rng| {
        for (mode, bitness) in [(Mode::Bits16, 16), (Mode::Bits32, 32), (Mode::Bits64, 64)] {
            for _ in 0..100_000 {
                let bytes = candidate(rng, mode);
                let theirs =
                    iced_x86::Decoder::with_ip(bitness, &bytes, IP, DecoderOptions::NONE).decode();
                if theirs.is_invalid() || is_from_another_vendor(&theirs, &bytes) {
                    continue;
                }
                seen.insert(theirs.code());
                let (bytes, class) = (&bytes[..theirs.len()], class_of(&theirs));
                let is_direct = matches!(class, Class::Jump | Class::Call | Class::Conditional);
                // iced wraps a target at the operand size; traces are followed without that.
                let mask = match theirs.op0_kind() {
                    OpKind::NearBranch16 => 0xffff,
                    OpKind::NearBranch32 => 0xffff_ffff,
                    _ => u64::MAX,
                };
                let expected = (bytes.len(), class, is_direct.then(|| theirs.near_branch_target()));
                let ours = Instruction::decode(bytes, IP, mode)
                    .map(|it| (it.bytes().len(), it.class(), it.target().map(|to| to & mask)));
                if ours != Ok(expected) {
                    let text = format!("{mode:?} {bytes:02x?}: {ours:x?}, not {expected:x?}");
                    differences.insert(theirs.code(), text);
                }
            }
        }
    });
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(seen.len() > Code::values().len() * 2 / 3, "only {} kinds came up", seen.len());
}

/// iced rejects these, so the bytes are worked out from the encoding rules.
#[test]
fn apx_and_avx10_instructions_have_their_lengths() {
    use Class::*;
    for (hex, class, text) in [
        ("d5 10 50", Other, "push r16"),
        ("d5 08 50", Other, "pushp rax"),
        ("d5 58 01 c8", Other, "add r16, r17"),
        ("d5 18 b8 01 02 03 04 05 06 07 08", Other, "mov r16, imm64"),
        ("66 d5 10 b8 01 02", Other, "mov r16w, imm16"),
        ("d5 78 8b 84 c8 01 02 03 04", Other, "mov r16, [r16 + r17 * 8 + disp32]"),
        ("d5 d8 af c1", Other, "imul r16, r17"),
        ("d5 90 ba e0 03", Other, "bt r16d, 3"),
        ("d5 00 a1 01 02 03 04 05 06 07 08", IndirectJump, "jmpabs"),
        ("d5 10 ff d0", IndirectCall, "call r16"),
        ("d5 10 ff 60 08", IndirectJump, "jmp [r16 + 8]"),
        ("62 f4 fc 18 01 d9", Other, "add rax, rcx, rbx"),
        ("62 f4 fc 18 83 c1 05", Other, "add rax, rcx, 5"),
        ("62 f4 fc 18 81 c1 01 02 03 04", Other, "add rax, rcx, imm32"),
        ("62 f4 7d 18 81 c1 01 02", Other, "add ax, cx, imm16"),
        ("62 f4 7c 0c 69 c1 01 02 03 04", Other, "{nf} imul eax, ecx, imm32"),
        ("62 f4 7c 0c c1 e0 03", Other, "{nf} shl eax, 3"),
        ("62 f4 7c 0c f7 d8", Other, "{nf} neg eax"),
        ("62 f4 7c 18 24 d9 03", Other, "shld eax, ecx, ebx, 3"),
        ("62 f4 04 04 f7 c0 01 02 03 04", Other, "ctestz eax, imm32"),
        ("62 f4 04 04 f6 c0 01", Other, "ctestz al, 1"),
        ("62 f4 04 04 39 c8", Other, "ccmpz eax, ecx"),
        ("62 f4 7c 18 ff f1", Other, "push2 rax, rcx"),
        ("62 f4 7c 18 8f c1", Other, "pop2 rax, rcx"),
        ("62 f4 7c 08 44 03", Other, "cfcmovz eax, [rbx]"),
        ("62 f7 7f 08 f8 c0 01 02 03 04", Other, "urdmsr rax, imm32"),
        ("62 f5 75 48 58 c2", Other, "vaddbf16 zmm0, zmm1, zmm2"),
        ("62 f6 74 48 98 43 01", Other, "vfmadd132bf16 zmm0, zmm1, [rbx + 64]"),
        ("62 f3 f5 48 52 c2 01", Other, "vminmaxpd zmm0, zmm1, zmm2, 1"),
        ("62 f3 77 48 c2 ca 01", Other, "vcmpbf16 k1, zmm1, zmm2, 1"),
        ("62 f2 74 48 52 c2", Other, "vdpphps zmm0, zmm1, zmm2"),
        ("62 f5 7c 48 6d c1", Other, "vcvttps2dqs zmm0, zmm1"),
        ("62 f1 ff 08 2f c1", Other, "vcomxsd xmm0, xmm1"),
    ] {
        let bytes: Vec<_> = hex.split(' ').map(|it| u8::from_str_radix(it, 16).unwrap()).collect();
        let followed = [&bytes[..], &[0x90; 15]].concat();
        let instruction = Instruction::decode(&followed, IP, Mode::Bits64).expect(text);
        assert_eq!((instruction.bytes(), instruction.class()), (&bytes[..], class), "{text}");
    }
}
