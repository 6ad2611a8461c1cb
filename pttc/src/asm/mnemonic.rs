//! From the names that NASM gives instructions to iced-x86's.

use std::sync::LazyLock;

use iced_x86::{Code, EncodingKind, Mnemonic};
use rustc_hash::FxHashMap;

/// What a mnemonic stands for.
#[derive(Clone, Copy)]
pub(super) struct Operation {
    pub(super) mnemonic: Mnemonic,
    /// All forms of the instruction.
    pub(super) forms: &'static [Code],
    /// The operand size in bits that the name implies, as in `retfq`.
    pub(super) operand_size: Option<u32>,
    /// The last operand that the name implies, as in `cmpltps`.
    pub(super) predicate: Option<u8>,
}

impl Operation {
    /// The operation with the lower-case `name` in `bits`-bit code.
    pub(super) fn named(name: &str, bits: u32) -> Option<Self> {
        let (name, operand_size) = match (name, bits) {
            ("retn", _) => ("ret", None),
            ("retw" | "retnw", _) => ("ret", Some(16)),
            ("retd" | "retnd", _) => ("ret", Some(32)),
            ("retq" | "retnq", _) => ("ret", Some(64)),
            ("retfw", _) => ("retf", Some(16)),
            ("retfd", _) => ("retf", Some(32)),
            ("retfq", _) | ("retf", 64) => ("retf", Some(64)),
            _ => (synonym(name, bits), None),
        };
        let found =
            Self::exactly(name).or_else(|| conditional(name)).or_else(|| comparison(name))?;
        Some(Self { operand_size, ..found })
    }

    /// The operation that iced-x86 calls `name`.
    pub(super) fn exactly(name: &str) -> Option<Self> {
        static FORMS: LazyLock<FxHashMap<String, Vec<Code>>> = LazyLock::new(|| {
            let mut forms = FxHashMap::<_, Vec<_>>::default();
            for code in Code::values() {
                if code.op_code().is_instruction() && code.encoding() != EncodingKind::MVEX {
                    forms
                        .entry(format!("{:?}", code.mnemonic()).to_ascii_lowercase())
                        .or_default()
                        .push(code);
                }
            }
            forms
        });
        let forms = FORMS.get(name)?;
        Some(Self {
            mnemonic: forms.first()?.mnemonic(),
            forms,
            operand_size: None,
            predicate: None,
        })
    }
}

fn synonym(name: &str, bits: u32) -> &str {
    match (name, bits) {
        // Without a suffix these take the size of the mode; iced-x86 means their 16-bit forms.
        ("iret", 32 | 64) => "iretd",
        ("pushf", 32) => "pushfd",
        ("pushf", 64) => "pushfq",
        ("popf", 32) => "popfd",
        ("popf", 64) => "popfq",
        ("pusha", 32) => "pushad",
        ("popa", 32) => "popad",
        ("iretw" | "pushfw" | "popfw" | "pushaw" | "popaw", _) => &name[..name.len() - 1],
        ("sal", _) => "shl",
        ("loopz", _) => "loope",
        ("loopnz", _) => "loopne",
        ("xlat", _) => "xlatb",
        ("fwait", _) => "wait",
        ("icebp" | "int01", _) => "int1",
        ("int03", _) => "int3",
        ("pmulhrwa", _) => "pmulhrw",
        ("ud2a", _) => "ud2",
        ("ud2b", _) => "ud1",
        _ => name,
    }
}

/// The names of each condition.
const CONDITIONS: [&[&str]; 12] = [
    &["b", "c", "nae"],
    &["ae", "nb", "nc"],
    &["e", "z"],
    &["ne", "nz"],
    &["be", "na"],
    &["a", "nbe"],
    &["p", "pe"],
    &["np", "po"],
    &["l", "nge"],
    &["ge", "nl"],
    &["le", "ng"],
    &["g", "nle"],
];

/// An instruction under another name of its condition, such as `jz`.
fn conditional(name: &str) -> Option<Operation> {
    [("j", ""), ("set", ""), ("cmov", ""), ("cmp", "xadd")].into_iter().find_map(|(start, end)| {
        let condition = name.strip_prefix(start)?.strip_suffix(end)?;
        let names = CONDITIONS.iter().find(|names| names.contains(&condition))?;
        names.iter().find_map(|condition| Operation::exactly(&format!("{start}{condition}{end}")))
    })
}

/// The predicates of floating-point comparisons in the order of their numbers, some with two names.
const FLOAT_PREDICATES: &str = "eq/eq_oq lt/lt_os le/le_os unord/unord_q neq/neq_uq nlt/nlt_us \
    nle/nle_us ord/ord_q eq_uq nge/nge_us ngt/ngt_us false/false_oq neq_oq ge/ge_os gt/gt_os \
    true/true_uq eq_os lt_oq le_oq unord_s neq_us nlt_uq nle_uq ord_s eq_us nge_uq ngt_uq false_os \
    neq_os ge_oq gt_oq true_us";

/// An instruction whose name spells its last operand, such as `cmpltps`.
fn comparison(name: &str) -> Option<Operation> {
    const INTEGERS: &[&str] = &["b", "w", "d", "q", "ub", "uw", "ud", "uq"];
    const HALVES: &str = "lqlq hqlq - - - - - - - - - - - - - - lqhq hqhq";
    let families: [(&str, &str, &[&str]); 6] = [
        ("cmp", "eq lt le unord neq nlt nle ord", &["ps", "pd", "ss", "sd"]),
        ("vcmp", FLOAT_PREDICATES, &["ps", "pd", "ss", "sd", "ph", "sh"]),
        ("vpcmp", "eq lt le false neq nlt/ge nle/gt true", INTEGERS),
        ("vpcom", "lt le gt ge eq neq false true", INTEGERS),
        ("pclmul", HALVES, &["dq"]),
        ("vpclmul", HALVES, &["dq"]),
    ];
    families.into_iter().find_map(|(start, predicates, ends)| {
        ends.iter().find_map(|&end| {
            let predicate = name.strip_prefix(start)?.strip_suffix(end)?;
            let number =
                predicates.split(' ').position(|names| names.split('/').any(|n| n == predicate))?;
            let operation =
                Operation::exactly(&format!("{start}{}", if end == "dq" { "qdq" } else { end }))?;
            Some(Operation { predicate: Some(number as u8), ..operation })
        })
    })
}
