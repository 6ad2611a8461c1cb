//! Which instructions are floating-point arithmetic, and how many operations each does.

use crate::analysis::counter::{Counter, Counts};
use iced_x86::Instruction;

#[derive(Clone, Copy, Debug)]
pub(super) struct Arithmetic {
    operations: u64,
    /// The counter of its precision; half and x87 precision have none.
    precision: Option<Counter>,
    is_fused: bool,
}

impl Arithmetic {
    pub(super) fn of(decoded: &Instruction, mnemonic: &str) -> Option<Self> {
        if is_x87_arithmetic(mnemonic) {
            return Some(Self { operations: 1, precision: None, is_fused: false });
        }
        // The rest are named [v] operation [digits] (p|s) (h|s|d), like vfmadd231pd.
        let name = mnemonic.strip_prefix('v').unwrap_or(mnemonic);
        let (operation, suffix) = name.split_at_checked(name.len().checked_sub(2)?)?;
        let (lane_size, precision) = match suffix {
            "ph" | "sh" => (2, None),
            "ps" | "ss" => (4, Some(Counter::SingleOperations)),
            "pd" | "sd" => (8, Some(Counter::DoubleOperations)),
            _ => return None,
        };
        let operation = operation.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (per_lane, is_fused) = match operation {
            "add" | "sub" | "addsub" | "hadd" | "hsub" | "mul" | "div" => (1, false),
            "sqrt" | "rcp" | "rsqrt" | "min" | "max" | "range" => (1, false),
            // A multiplication and an addition, as the processor's own counters have it.
            "dp" => (2, false),
            "dpbf" => (4, false),
            "fmadd" | "fmsub" | "fnmadd" | "fnmsub" | "fmaddsub" | "fmsubadd" => (2, true),
            "4fmadd" | "4fnmadd" => (8, true),
            // A complex number fills two lanes; its product takes six operations.
            "fmulc" | "fcmulc" => (3, false),
            "fmaddc" | "fcmaddc" => (4, true),
            _ => return None,
        };
        let lanes = match suffix.starts_with('p') {
            true => decoded.op0_register().size() as u64 / lane_size,
            false if operation.ends_with('c') => 2,
            false => 1,
        };
        Some(Self { operations: per_lane * lanes, precision, is_fused })
    }

    pub(super) fn count(&self, counts: &mut Counts) {
        counts.add(Counter::FloatInstructions, 1);
        counts.add(Counter::FloatOperations, self.operations);
        counts.add(Counter::FusedMultiplyAdds, self.is_fused.into());
        if let Some(precision) = self.precision {
            counts.add(precision, self.operations);
        }
    }
}

/// Whether the name is f [i] operation [r] [p].
fn is_x87_arithmetic(mnemonic: &str) -> bool {
    let Some(name) = mnemonic.strip_prefix("fi").or(mnemonic.strip_prefix('f')) else {
        return false;
    };
    matches!(name.trim_end_matches(['p', 'r']), "add" | "sub" | "mul" | "div" | "sqrt")
}
