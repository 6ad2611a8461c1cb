use super::{Form, Forms};
use crate::Counter::{self, *};
use libipt::code::{Instruction, Mode};

fn form(hex: &str) -> Form {
    let bytes: Vec<u8> = hex.split(' ').map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect();
    let instruction = Instruction::decode(&bytes, 0, Mode::Bits64).unwrap();
    assert_eq!(instruction.bytes(), bytes);
    let mut forms = Forms::default();
    let mut id = super::FormId::default();
    forms.identify([instruction], |_, found| id = found);
    forms.get(id).clone()
}

fn check<const N: usize>(counters: [Counter; N], cases: &[(&str, &str, [u64; N])]) {
    for &(hex, mnemonic, expected) in cases {
        let form = form(hex);
        let counts = counters.map(|counter| form.counts.get(counter));
        assert_eq!((form.mnemonic.as_str(), counts), (mnemonic, expected), "{hex}");
    }
}

#[test]
fn operations_are_counted_by_lane() {
    check(
        [FloatInstructions, FloatOperations, SingleOperations, DoubleOperations, FusedMultiplyAdds],
        &[
            ("f2 0f 58 c1", "addsd", [1, 1, 0, 1, 0]),
            ("0f 59 c1", "mulps", [1, 4, 4, 0, 0]),
            ("0f 53 c1", "rcpps", [1, 4, 4, 0, 0]),
            ("66 0f 7c c1", "haddpd", [1, 2, 0, 2, 0]),
            ("66 0f 3a 40 c1 ff", "dpps", [1, 8, 8, 0, 0]),
            ("c5 fd 5f c1", "vmaxpd", [1, 4, 0, 4, 0]),
            ("c5 fc 51 00", "vsqrtps", [1, 8, 8, 0, 0]),
            ("c4 e2 f5 b8 c2", "vfmadd231pd", [1, 8, 0, 8, 1]),
            ("c4 e2 71 ad c2", "vfnmadd213ss", [1, 2, 2, 0, 1]),
            ("62 f2 75 49 b8 c2", "vfmadd231ps", [1, 32, 32, 0, 1]), // masked
            ("62 f1 f5 58 58 00", "vaddpd", [1, 8, 0, 8, 0]),        // broadcast
            ("62 f2 fd 48 4e c1", "vrsqrt14pd", [1, 8, 0, 8, 0]),
            ("62 f5 74 48 58 c2", "vaddph", [1, 32, 0, 0, 0]),
            ("de c1", "faddp", [1, 1, 0, 0, 0]),
            ("da 38", "fidivr", [1, 1, 0, 0, 0]),
            ("d9 fa", "fsqrt", [1, 1, 0, 0, 0]),
        ],
    );
}

#[test]
fn moves_logic_compares_conversions_and_integers_are_no_arithmetic() {
    check(
        [FloatInstructions, FloatOperations, VectorInstructions],
        &[
            ("0f 28 c1", "movaps", [0, 0, 1]),
            ("f2 0f 10 c1", "movsd", [0, 0, 0]),
            ("0f 57 c0", "xorps", [0, 0, 1]),
            ("66 0f 2e c1", "ucomisd", [0, 0, 0]),
            ("0f c2 c1 00", "cmpps", [0, 0, 1]),
            ("f2 0f 2c c0", "cvttsd2si", [0, 0, 0]),
            ("66 0f fe c1", "paddd", [0, 0, 1]),
            ("66 0f 38 3d c1", "pmaxsd", [0, 0, 1]),
            ("c4 e2 7d 19 c1", "vbroadcastsd", [0, 0, 1]),
            ("d9 e0", "fchs", [0, 0, 0]),
            ("dd 00", "fld", [0, 0, 0]),
        ],
    );
}

#[test]
fn loads_and_stores_include_the_stack() {
    check(
        [Loads, Stores, LoadsAndStores, Branches],
        &[
            ("8b 00", "mov", [1, 0, 1, 0]),
            ("89 c0", "mov", [0, 0, 0, 0]),
            ("01 00", "add", [1, 1, 2, 0]),
            ("8d 00", "lea", [0, 0, 0, 0]),
            ("0f 1f 00", "nop", [0, 0, 0, 0]),
            ("0f 18 08", "prefetcht0", [0, 0, 0, 0]),
            ("50", "push", [0, 1, 1, 0]),
            ("c3", "ret", [1, 0, 1, 1]),
            ("ff 10", "call", [1, 1, 2, 1]),
            ("f3 a4", "movsb", [1, 1, 2, 0]),
            ("0f 05", "syscall", [0, 0, 0, 1]),
        ],
    );
}

#[test]
fn apx_counts_as_the_instruction_that_it_extends() {
    check(
        [Loads, Stores, FloatOperations, Branches],
        &[
            ("d5 58 01 00", "add", [1, 1, 0, 0]),
            ("f2 d5 90 58 00", "addsd", [1, 0, 1, 0]),
            ("d5 00 a1 00 00 00 00 00 00 00 00", "jmpabs", [0, 0, 0, 1]),
            ("62 f4 fc 08 01 00", "add", [1, 1, 0, 0]),
            ("62 f4 fc 18 01 00", "add", [1, 0, 0, 0]), // to a new destination
            ("62 f4 84 04 39 c3", "ccmp", [0, 0, 0, 0]),
            ("62 f4 64 18 ff f0", "push2", [0, 1, 0, 0]),
            ("62 f4 64 18 8f c0", "pop2", [1, 0, 0, 0]),
            ("62 f9 f5 48 58 00", "vaddpd", [1, 0, 8, 0]), // from [r16]
            ("62 ea 74 08 f2 c2", "andn", [0, 0, 0, 0]),
        ],
    );
    assert_eq!(form("d5 58 01 00").extension, "APX");
}

#[test]
fn each_instruction_has_a_category_an_extension_and_a_width() {
    for (hex, expected) in [
        ("48 01 c0", ["integer arithmetic", "BASE", "none"]),
        ("74 00", ["conditional branch", "BASE", "none"]),
        ("f3 0f b8 c0", ["bit manipulation", "POPCNT", "none"]),
        ("a5", ["string", "BASE", "none"]),
        ("f2 0f 58 c1", ["floating-point arithmetic", "SSE2", "scalar"]),
        ("0f fe c1", ["vector integer arithmetic", "MMX", "64"]),
        ("66 0f 38 17 c1", ["vector compare", "SSE4.1", "128"]),
        ("c5 fd 5a 00", ["conversion", "AVX", "256"]),
        ("c4 e2 f5 b8 c2", ["floating-point arithmetic", "FMA", "256"]),
        ("62 f1 fd 28 6f c1", ["vector move", "AVX512F", "256"]),
        ("62 f1 fd 48 ef c1", ["vector logic", "AVX512F", "512"]),
        ("d9 e0", ["x87 other", "X87", "none"]),
        ("0f 04", ["unknown", "unknown", "unknown"]),
    ] {
        let form = form(hex);
        assert_eq!([form.category, &form.extension, form.width], expected, "{hex}");
    }
}

#[test]
fn an_unreadable_instruction_does_not_shift_the_next() {
    let block = [&[0xd5, 0x58, 0x01, 0x00][..], &[0x0f, 0x04], &[0x8b, 0x00], &[0x8b, 0xc0]]
        .map(|bytes| Instruction::decode(bytes, 0, Mode::Bits64).unwrap());
    let mut forms = Forms::default();
    let mut ids = Vec::new();
    forms.identify(block, |_, id| ids.push(id));
    let forms = ids.iter().map(|&id| forms.get(id));
    let found: Vec<_> = forms.map(|form| (&*form.mnemonic, form.counts.get(Loads))).collect();
    assert_eq!(found, [("add", 1), ("unknown", 0), ("mov", 1), ("mov", 0)]);
}
