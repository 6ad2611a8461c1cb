//! The bytes in these tables are those of yasm 1.3, or of Intel's manual where yasm lacks the
//! instruction.

use iced_x86::{
    Code, Decoder, DecoderOptions, EncodingKind, Formatter, Instruction, MemorySizeOptions,
    Mnemonic, NasmFormatter, OpKind, Register, RoundingControl,
};
use rustc_hash::FxHashMap;

use super::assemble;

const ORIGIN: u64 = 0x1000;

/// Assembles `code`, in which ` / ` separates lines.
fn bytes(bits: u32, code: &str) -> Result<Vec<u8>, String> {
    let text = format!("org {ORIGIN}\nbits {bits}\n{}", code.replace(" / ", "\n"));
    assemble(&text).map(|program| program.bytes).map_err(|fault| fault.message.into_owned())
}

/// Checks each `code => bytes` line of `table`.
#[track_caller]
fn check(bits: u32, table: &str) {
    for row in table.trim().lines() {
        let (code, expected) = row.split_once("=>").unwrap();
        let actual =
            bytes(bits, code).map(|bytes| bytes.iter().map(|byte| format!("{byte:02x}")).collect());
        assert_eq!(actual, Ok(expected.replace(' ', "")), "{}", code.trim());
    }
}

#[test]
fn control_transfers() {
    check(
        64,
        "
        ret => c3
        retf => 48 cb
        iret => cf
        iretq => 48 cf
        sysret => 0f07
        o64 sysret => 48 0f07
        int 3 => cd 03
        call [rax] => ff 10
        call far [rax] => ff 18
        jmp far qword [rax] => 48 ff 28
        notrack jmp rax => 3e ff e0
        jmp 0x1000 => e9 fbffffff
        jz near $ => 0f84 faffffff
        jmp short 0x1010 => eb 0e
        loop $, ecx => 67 e2 fd
        xbegin $ => c7f8 faffffff",
    );
    check(32, "jmp 8:0x10 => ea 10000000 0800\n retf => cb\n pusha => 60");
    check(16, "call 0 => e8 fdef\n jmp dword 8:0x10 => 66 ea 10000000 0800\n iret => cf");
}

#[test]
fn immediates_take_the_shortest_form_that_their_keyword_allows() {
    check(
        64,
        "
        add eax, 1 => 83 c0 01
        add ax, 1 => 66 83 c0 01
        add eax, 128 => 05 80000000
        add eax, strict dword 1 => 05 01000000
        add [rax], byte 1 => 80 00 01
        mov [rax], dword 1 => c7 00 01000000
        mov rax, 0 => 48 c7 c0 00000000
        mov rax, qword 0 => 48 b8 0000000000000000
        mov rax, 0x80000000 => 48 b8 0000008000000000
        shl eax, 1 => d1 e0
        push 1 => 6a 01
        push word 1 => 66 6a 01
        push $ => 68 00100000
        imul eax, 3 => 6b c0 03
        enter 4, 1 => c8 0400 01",
    );
}

#[test]
fn addresses() {
    check(
        64,
        "
        mov eax, [rbp] => 8b 45 00
        mov eax, [rax*2] => 8b 04 00
        mov eax, [nosplit rax*2] => 8b 04 45 00000000
        mov eax, [rax*9] => 8b 04 c0
        mov eax, [rax+rsp] => 8b 04 04
        mov eax, [rbx*1+rax] => 8b 04 18
        mov eax, [4*(rax+1)+rbx] => 8b 44 83 04
        mov eax, [dword rax] => 8b 80 00000000
        mov eax, [qword 0x10] => a1 1000000000000000
        mov eax, [rip+0x10] => 8b 05 10000000
        cmp byte [rel $], 1 => 80 3d f9ffffff 01
        default rel / mov eax, [$] / mov eax, [fs:0] => 8b 05 faffffff 64 8b 04 25 00000000
        lock add word [fs:eax], 1 => 64 67 66 f0 83 00 01
        pfmul mm3, [r11+0x14] => 41 0f0f 5b 14 b4",
    );
    check(16, "mov ax, [si+bx] => 8b 00\n mov ax, [0x10] => a1 1000");
}

#[test]
fn shorthands_and_synonyms() {
    check(
        64,
        "
        XCHG EAX, EBX => 93
        xchg eax, eax => 87 c0
        test ebx, [rax] => 85 18
        sal eax, 2 => c1 e0 02
        setz al => 0f94 d0
        mov ds, ax => 8e d8
        rep movsw => 66 f3 a5
        fadd st1 => d8 c1
        fadd to st1 => dc c1
        faddp => de c1
        movq xmm8, [rax] => f3 44 0f7e 00
        cmpltps xmm0, xmm1 => 0fc2 c1 01
        pclmulhqlqdq xmm0, xmm1 => 66 0f3a44 c1 01
        vaddps xmm0, xmm1 => c5f8 58 c1",
    );
}

#[test]
fn avx_512() {
    check(
        64,
        "
        vaddps zmm1{k2}{z}, zmm2, [rax+64] => 62f16cca 58 48 01
        vaddps zmm1, zmm2, [rax+64]{1to16} => 62f16c58 58 48 10
        vaddps zmm1, zmm2, zmm3, {rz-sae} => 62f16c78 58 cb
        {evex} vaddps xmm1, xmm2, xmm3 => 62f16c08 58 cb
        vpcmpltud k1, zmm2, zmm3 => 62f36d48 1e cb 01",
    );
}

#[test]
fn data_and_expressions() {
    check(
        64,
        r#"
        db 10h, $10, 0b11, 17q, 010, 1_0, -1 => 10 10 03 0f 0a 0a ff
        db 1+2*3, (1+2)*3, 7/2, -7//2, 7 % 4, 1<<2|1, ~1, 6&3^1 => 07 09 03 fd 03 05 fe 03
        db "a;b", 'a'+1, `\n\x41` ; comment => 613b62 62 0a41
        dw 'abc' / dd 1.5 => 61626300 0000c03f
        dw size / size equ end - $$ / nop / end: => 0300 90
        a: nop / .x: nop / b: / .x: dw a.x, .x => 90 90 0110 0210
        first nop / dw first => 90 0010
        nop / times 4-($-$$) db 7 / resw 1 => 90 070707 0000
        times 2 jmp $ => eb fe eb fc
        nop / align 4 / nop / align 4, int3 => 90 0f1f00 90 cccccc"#,
    );
}

#[test]
fn sections() {
    check(
        64,
        "
        nop / section .data / db 1 / section .text / db 2 => 90 02 0000 01
        section a vstart=0x2000 / x: dw x / section b / y: dw y => 0020 0000 0410
        db 1 / section a start=0x1003 / dw section.a.start => 01 0000 0310
        section .bss / x: resb 3 / section .text / dw x => 0410
        jmp x / section b / x: nop => e9 03000000 000000 90",
    );
}

#[test]
fn sizes_that_contradict_each_other_are_refused() {
    for code in [
        "o16 add ecx, 0x12345",
        "o64 mov eax, 1",
        "o16 jmp dword $",
        "jz oword $",
        "a32 mov al, [rax]",
    ] {
        assert!(bytes(64, code).is_err(), "{code}");
    }
}

#[test]
fn a_jump_is_short_exactly_while_its_target_is_in_reach() {
    let first_byte = |code: &str| bytes(64, code).unwrap()[0];
    assert_eq!(first_byte("jmp x / resb 127 / x:"), 0xeb);
    assert_eq!(first_byte("jmp x / resb 128 / x:"), 0xe9);
    assert_eq!(bytes(64, "x: resb 126 / jz x").unwrap().len(), 128);
    assert_eq!(bytes(64, "x: resb 127 / jz x").unwrap().len(), 133);
    // The second jump's growth pushes the first out of reach.
    assert_eq!(first_byte("jmp x / jmp y / resb 125 / x: resb 2 / y:"), 0xeb);
    assert_eq!(first_byte("jmp x / jmp y / resb 125 / x: resb 3 / y:"), 0xe9);
}

/// Random bytes that start like an instruction of one of the opcode maps.
fn random_instruction(random: &mut fastrand::Rng, bits: u32) -> Vec<u8> {
    let mut byte = |and: u8, or: u8| random.u8(..) & and | or;
    // Most VEX and EVEX instructions are valid only if the fields that they do not use are idle.
    let idle = if byte(1, 0) == 0 { 0x78 } else { 0 };
    let mut bytes = match byte(7, 0) {
        0 | 1 => vec![0x62, byte(0xf7, 0), byte(0xff, idle | 4), byte(0xff, idle & 8)],
        2 => vec![0xc4, byte(0xe3, 0), byte(0xff, idle)],
        3 => vec![0x8f, byte(0xe3, 8), byte(0xff, idle)],
        _ => {
            let prefix = [0x66, 0xf2, 0xf3].get(usize::from(byte(3, 0))).copied();
            let rex = (bits == 64 && idle == 0).then(|| byte(0x0f, 0x40));
            let map = [&[][..], &[0x0f], &[0x0f, 0x38], &[0x0f, 0x3a]][usize::from(byte(3, 0))];
            prefix.into_iter().chain(rex).chain(map.iter().copied()).collect()
        }
    };
    bytes.extend(random.u128(..).to_le_bytes());
    bytes
}

#[test]
fn what_the_disassembler_prints_assembles_to_the_same_instruction() {
    let mut formatter = NasmFormatter::new();
    formatter.options_mut().set_memory_size_options(MemorySizeOptions::Always);
    formatter.options_mut().set_show_branch_size(false);
    let mut text_of = |instruction: &Instruction| {
        let mut text = String::new();
        formatter.format(instruction, &mut text);
        text.replace("mem384 ", "")
            .replace("fpuenv14 ", "")
            .replace("fpuenv28 ", "")
            .replace("fpustate94 ", "")
            .replace("fpustate108 ", "")
    };
    // Encodings of one instruction differ in hints and in the order of interchangeable parts.
    let meaning = |instruction: &Instruction| {
        let operands = (0..instruction.op_count()).map(|index| match instruction.op_kind(index) {
            OpKind::Register => instruction.op_register(index).full_register() as u64,
            OpKind::Memory => {
                let value = |register: Register, _, _| {
                    Some(if register.is_segment_register() { 0 } else { 0x101 * register as u64 })
                };
                instruction.virtual_address(index, 0, value).unwrap()
            }
            OpKind::NearBranch16 | OpKind::NearBranch32 | OpKind::NearBranch64 => {
                instruction.near_branch_target()
            }
            OpKind::Immediate8to16 => instruction.immediate(index) & 0xffff,
            OpKind::Immediate8to32 => instruction.immediate(index) & 0xffff_ffff,
            _ => instruction.try_immediate(index).unwrap_or(0),
        });
        let mut operands: Vec<u64> = operands.collect();
        if matches!(instruction.mnemonic(), Mnemonic::Xchg) {
            operands.sort();
        }
        let decorations = (
            instruction.op_mask(),
            instruction.zeroing_masking(),
            instruction.is_broadcast(),
            if instruction.op_code().ignores_rounding_control() {
                RoundingControl::None
            } else {
                instruction.rounding_control()
            },
        );
        (instruction.mnemonic(), operands, decorations)
    };

    let mut wrong = Vec::new();
    for bits in [16, 32, 64] {
        let decode =
            |bytes: &[u8]| Decoder::with_ip(bits, bytes, ORIGIN, DecoderOptions::NONE).decode();
        let mut random = fastrand::Rng::with_seed(bits.into());
        let mut samples = FxHashMap::<(Code, bool), Instruction>::default();
        for _ in 0..4_000_000 {
            let instruction = decode(&random_instruction(&mut random, bits));
            samples.insert(
                (instruction.code(), instruction.op_kinds().any(|kind| kind == OpKind::Memory)),
                instruction,
            );
        }
        // NASM syntax has no names for the reserved NOPs and for the second opcode of SHL.
        samples.retain(|_, sample| {
            !matches!(sample.mnemonic(), Mnemonic::INVALID | Mnemonic::Reservednop | Mnemonic::Sal)
        });
        // Without its idle prefix a loop is shorter, and may no longer reach its target.
        let is_loop =
            |sample: &Instruction| sample.is_loop() || sample.is_loopcc() || sample.is_jcx_short();
        samples.retain(|_, sample| !is_loop(sample) || sample.len() == 2);
        assert!(samples.len() > 4000, "only {} forms", samples.len());
        assert!(samples.values().any(|sample| sample.encoding() == EncodingKind::EVEX));

        for sample in samples.values() {
            let mut text = text_of(sample);
            // VPCMP with the predicate for equality prints as the older VPCMPEQ.
            if text.starts_with("vpcmpeq") && sample.op_count() == 4 {
                continue;
            }
            // The disassembler leaves it to the size of the number to imply the operand size.
            let is_wide = matches!(
                sample.op0_kind(),
                OpKind::NearBranch32 | OpKind::FarBranch32 | OpKind::Immediate32
            );
            if bits == 16 && is_wide && !text.contains("o32") && !text.contains("dword") {
                text = format!("o32 {text}");
            }
            match bytes(bits, &text).map(|bytes| decode(&bytes)) {
                Ok(ours) if meaning(&ours) == meaning(sample) => {}
                other => {
                    wrong.push(format!("{bits}: {text} => {:?}", other.map(|ours| text_of(&ours))))
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn any_mix_of_operands_is_encoded_whole_or_refused() {
    const PREFIXES: [&str; 12] =
        ["o16", "o32", "o64", "a16", "a32", "a64", "fs", "{evex}", "", "", "", ""];
    const KEYWORDS: [&str; 16] = [
        "byte",
        "word",
        "dword",
        "qword",
        "oword",
        "far",
        "near",
        "short",
        "strict dword",
        "to",
        "",
        "",
        "",
        "",
        "",
        "",
    ];
    const OPERANDS: &str = "al ah r9b ax r10w eax ecx r11d rax r12 rip ds cs cr8 dr7 st0 st3 mm1 xmm0 xmm9 \
        xmm20{k1} ymm1 zmm2{k2}{z} k1 tmm1 bnd0 0 1 -1 200 0x12345 1<<63 $ $+200 8:16 [0] [$] [rel+$] \
        [1<<40] [bx+si] [ebp*4] [r13+r12] [rip+1] [eip] [rip+rax] [al] [rax+xmm3*2] [zmm20] \
        [rax]{1to8} [eax+$] {sae} {rn-sae}";
    let operands: Vec<String> =
        OPERANDS.split(' ').map(|text| text.replace("rel+", "rel ")).collect();
    let mnemonics: Vec<String> = Code::values()
        .filter(|code| code.op_code().decoder_option() == 0)
        .map(|code| format!("{:?}", code.mnemonic()))
        .collect();
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..100_000 {
        let bits = random.choice([16, 32, 64]).unwrap();
        let chosen: Vec<String> = (0..random.usize(1..4))
            .map(|_| {
                format!(
                    "{} {}",
                    random.choice(KEYWORDS).unwrap(),
                    random.choice(&operands).unwrap()
                )
            })
            .collect();
        // The general instructions come first in the table, and have the most special cases.
        let end = random.choice([1200, mnemonics.len()]).unwrap();
        let mnemonic = &mnemonics[random.usize(5..end)];
        let text = format!("{} {mnemonic} {}", random.choice(PREFIXES).unwrap(), chosen.join(", "));
        let Ok(bytes) = bytes(bits, &text) else { continue };
        let decoded = Decoder::new(bits, &bytes, DecoderOptions::NO_INVALID_CHECK).decode();
        // The decoder splits off a leading WAIT.
        if !decoded.is_invalid() && decoded.code() != Code::Wait {
            assert_eq!(decoded.len(), bytes.len(), "{bits}: {text}");
            accepted += 1;
        }
    }
    assert!(accepted > 300, "only {accepted} were accepted");
}
