//! The category, ISA extension and vector width of an instruction.

use iced_x86::{CpuidFeature, Instruction, OpKind};
use libipt::code::Class;

const BASE: &str = "BASE";
const X87: &str = "X87";

/// How much of a vector register an instruction works on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Width {
    /// It names no vector register.
    None,
    /// One element.
    Scalar,
    Bytes(usize),
}

impl Width {
    pub(super) fn of(decoded: &Instruction, mnemonic: &str) -> Self {
        let registers = (0..decoded.op_count())
            .filter(|&operand| decoded.op_kind(operand) == OpKind::Register)
            .map(|operand| decoded.op_register(operand))
            .filter(|register| register.is_vector_register() || register.is_mm());
        let memory = decoded.memory_size();
        // A narrowing conversion reads more memory than its register holds.
        let memory = (memory.is_packed() && !memory.is_broadcast()).then(|| memory.size());
        match registers.map(|register| register.size()).max().max(memory) {
            None => Self::None,
            Some(_) if is_scalar(mnemonic) => Self::Scalar,
            Some(size) => Self::Bytes(size),
        }
    }

    pub(super) fn is_vector(self) -> bool {
        matches!(self, Self::Bytes(_))
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::Scalar => "scalar",
            Self::Bytes(..=8) => "64",
            Self::Bytes(..=16) => "128",
            Self::Bytes(..=32) => "256",
            Self::Bytes(_) => "512",
        }
    }
}

fn is_scalar(mnemonic: &str) -> bool {
    const SCALAR: [&str; 3] = ["ss", "sd", "sh"];
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    if name.starts_with('p') || name.starts_with("broadcast") {
        return false;
    }
    let source = name.strip_prefix("cvt").and_then(|rest| rest.split('2').next());
    matches!(name, "movd" | "movq" | "movw")
        || SCALAR.iter().any(|end| name.ends_with(end) || source.is_some_and(|s| s.ends_with(end)))
}

/// The CPUID feature that the instruction needs; `BASE` for the integer instructions that every
/// x86-64 processor has.
pub(super) fn extension(decoded: &Instruction) -> String {
    use CpuidFeature::*;
    let features = decoded.cpuid_features();
    if features.iter().any(|feature| matches!(feature, FPU | FPU287 | FPU387)) {
        return X87.into();
    }
    // AVX512VL only adds shorter forms to another extension.
    match features.iter().rfind(|&&feature| feature != AVX512VL) {
        None
        | Some(INTEL8086 | INTEL186 | INTEL286 | INTEL386 | INTEL486 | X64 | CMOV | CX8)
        | Some(MULTIBYTENOP | PAUSE | CPUID | TSC | MSR | SYSCALL | SEP) => BASE.into(),
        Some(SSE4_1) => "SSE4.1".into(),
        Some(SSE4_2) => "SSE4.2".into(),
        Some(feature) => format!("{feature:?}"),
    }
}

/// `None` for an instruction that is no branch.
pub(super) fn branch_category(class: Class) -> Option<&'static str> {
    Some(match class {
        Class::Conditional => "conditional branch",
        Class::Jump | Class::IndirectJump => "jump",
        Class::Call | Class::IndirectCall => "call",
        Class::Return => "return",
        Class::FarCall | Class::FarReturn | Class::FarJump => "far branch",
        _ => return None,
    })
}

/// Categories and their mnemonics, without a leading `v`; `*` stands for any ending. The first
/// match counts.
type Rules = [(&'static str, &'static str)];

const GENERAL: &Rules = &[
    ("no-op", "nop reservednop endbr* pause"),
    (
        "bit manipulation",
        "bt btc btr bts bsf bsr bswap popcnt lzcnt tzcnt bextr bls* bzhi pdep pext",
    ),
    ("stack", "push* pop* enter leave"),
    ("move", "mov* lea xchg cbw cwd* cdq* cqo xlatb lahf sahf"),
    ("conditional move", "cmov* seta* setb* sete setg* setl* setn* seto setp sets"),
    ("atomic", "cmpxchg* xadd lfence mfence sfence"),
    ("compare", "cmp test"),
    ("integer arithmetic", "add adc adcx adox sub sbb inc dec neg mul mulx imul div idiv"),
    ("logic", "and andn or xor not"),
    ("shift", "shl* shr* sal sar* rol ror* rcl rcr"),
    ("cache control", "prefetch* clflush* clwb cldemote"),
    ("cryptography", "crc32"),
    ("system", "cpuid rd* wr* xsave* xrstor* fxsave* fxrstor* xgetbv ldmxcsr stmxcsr ptwrite"),
    ("vector other", "k* zeroupper zeroall emms"),
];

const VECTOR: &Rules = &[
    ("cryptography", "aes* sha* sm3* sm4* pclmul* gf2p8*"),
    ("conversion", "cvt* round* rndscale* pmovsx* pmovzx*"),
    ("vector move", "mov* lddqu maskmov* pmaskmov* pmov* gather* pgather* scatter* pscatter*"),
    ("vector compare", "cmp* comi* ucomi* pcmp* ptest* test* fpclass*"),
    ("vector logic", "and* or* xor* pand* por* pxor* pternlog* psll* psrl* psra* prol* pror*"),
    ("vector shuffle", "shuf* pshuf* perm* pperm unpck* punpck* pack* blend* pblend* palignr"),
    ("vector shuffle", "align* insert* extract* pinsr* pextr* broadcast* pbroadcast*"),
    ("vector shuffle", "compress* pcompress* expand* pexpand*"),
    ("vector integer arithmetic", "padd* psub* pmul* pmadd* pmin* pmax* pavg* pabs* psad* psign*"),
    ("vector integer arithmetic", "phadd* phsub* phmin* pdp* mpsadbw dbpsadbw"),
];

/// The category of an instruction that is neither a branch nor floating-point arithmetic.
pub(super) fn category(
    decoded: &Instruction,
    mnemonic: &str,
    extension: &str,
    width: Width,
) -> &'static str {
    let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
    let fits = |pattern: &str| match pattern.strip_suffix('*') {
        Some(start) => name.starts_with(start),
        None => name == pattern,
    };
    let find = |rules: &Rules| rules.iter().find(|rule| rule.1.split(' ').any(fits)).map(|r| r.0);
    if decoded.is_string_instruction() {
        "string"
    } else if decoded.is_privileged() {
        "system"
    } else if extension == X87 {
        "x87 other"
    } else if width == Width::None {
        find(GENERAL).unwrap_or("other")
    } else {
        find(VECTOR).unwrap_or("vector other")
    }
}
