//! Instructions that do not branch. They are in hex, with `??` for a byte that may be anything.

use super::{one_in, pick};
use fastrand::Rng;

/// These have the same length in 32-bit and 64-bit code.
const INTEGER: &[&str] = &[
    "90",                            // nop
    "55",                            // push rbp
    "5d",                            // pop rbp
    "31 c0",                         // xor eax, eax
    "01 d8",                         // add eax, ebx
    "85 c9",                         // test ecx, ecx
    "83 f8 ??",                      // cmp eax, imm8
    "b8 ?? ?? ?? ??",                // mov eax, imm32
    "66 b8 ?? ??",                   // mov ax, imm16
    "8b 45 ??",                      // mov eax, [rbp + disp8]
    "89 44 24 ??",                   // mov [rsp + disp8], eax
    "8b 05 ?? ?? ?? ??",             // mov eax, [rip + disp32]
    "8d 84 8b ?? ?? ?? ??",          // lea eax, [rbx + rcx * 4 + disp32]
    "c7 83 ?? ?? ?? ?? ?? ?? ?? ??", // mov dword [rbx + disp32], imm32
    "f6 c1 ??",                      // test cl, imm8
    "f7 d8",                         // neg eax
    "ff 03",                         // inc dword [rbx]
    "f0 0f b1 0b",                   // lock cmpxchg [rbx], ecx
    "f3 a4",                         // rep movsb
    "0f 44 c1",                      // cmove eax, ecx
    "0f b6 07",                      // movzx eax, byte [rdi]
    "f3 0f 1e fa",                   // endbr64
    "66 2e 0f 1f 84 00 00 00 00 00", // nop word cs:[rax + rax]
];

const FLOAT_AND_VECTOR: &[&str] = &[
    "d8 c1",                // fadd st0, st1
    "dc 0b",                // fmul qword [rbx]
    "d9 fa",                // fsqrt
    "dd 03",                // fld qword [rbx]
    "f2 0f 58 c1",          // addsd xmm0, xmm1
    "f3 0f 59 03",          // mulss xmm0, [rbx]
    "0f 5c c1",             // subps xmm0, xmm1
    "66 0f 5e c1",          // divpd xmm0, xmm1
    "0f 28 03",             // movaps xmm0, [rbx]
    "0f 11 03",             // movups [rbx], xmm0
    "f2 0f 2a c0",          // cvtsi2sd xmm0, eax
    "66 0f fe c1",          // paddd xmm0, xmm1
    "66 0f 38 00 c1",       // pshufb xmm0, xmm1
    "66 0f 3a 40 c1 ??",    // dpps xmm0, xmm1, imm8
    "c5 f8 77",             // vzeroupper
    "c5 f4 58 c2",          // vaddps ymm0, ymm1, ymm2
    "c5 f5 5f 43 ??",       // vmaxpd ymm0, ymm1, [rbx + disp8]
    "c4 e2 f5 b8 c2",       // vfmadd231pd ymm0, ymm1, ymm2
    "c4 e2 71 a9 c2",       // vfmadd213ss xmm0, xmm1, xmm2
    "c4 e3 7d 19 c1 ??",    // vextractf128 xmm1, ymm0, imm8
    "62 f1 74 48 59 c2",    // vmulps zmm0, zmm1, zmm2
    "62 f2 f5 49 b8 43 ??", // vfmadd231pd zmm0 {k1}, zmm1, [rbx + disp8]
];

const ONLY_64_BIT: &[&str] = &[
    "41 54",                                        // push r12
    "48 89 e5",                                     // mov rbp, rsp
    "48 83 ec ??",                                  // sub rsp, imm8
    "48 b8 ?? ?? ?? ?? ?? ?? ?? ??",                // mov rax, imm64
    "a1 ?? ?? ?? ?? ?? ?? ?? ??",                   // mov eax, [moffs64]
    "f0 64 67 48 81 84 8b ?? ?? ?? ?? ?? ?? ?? ??", // lock add qword fs:[..], imm32: 15 bytes
];

const ONLY_32_BIT: &[&str] = &[
    "40",             // inc eax
    "48",             // dec eax
    "60",             // pushad
    "a1 ?? ?? ?? ??", // mov eax, [moffs32]
    "67 8b 06 ?? ??", // mov eax, [disp16]
    "c5 03",          // lds eax, [ebx]
];

pub(super) fn any(rng: &mut Rng, is_64_bit: bool) -> Vec<u8> {
    let special = if is_64_bit { ONLY_64_BIT } else { ONLY_32_BIT };
    let common = if one_in(rng, 3) { FLOAT_AND_VECTOR } else { INTEGER };
    let list = if one_in(rng, 6) { special } else { common };
    let template = pick(rng, list);
    from_hex(template, rng)
}

pub(super) fn from_hex(template: &str, rng: &mut Rng) -> Vec<u8> {
    let byte = |hex| u8::from_str_radix(hex, 16).unwrap_or_else(|_| rng.u8(..));
    template.split_whitespace().map(byte).collect()
}
