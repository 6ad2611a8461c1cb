//! The counters, under PAPI's preset names and those of perf's events.

use std::{fmt, str::FromStr};

/// Something that a trace can count exactly.
///
/// It parses from its PAPI preset name in any letter case, with or without `PAPI_`, and
/// from the name of perf's event, if there is one.
///
/// ```
/// use ptstat::Counter;
///
/// assert_eq!("PAPI_tot_ins".parse(), Ok(Counter::Instructions));
/// assert_eq!("branches".parse(), Ok(Counter::Branches));
/// let refusal = "PAPI_L1_DCM".parse::<Counter>().unwrap_err();
/// assert!(refusal.to_string().contains("perf record"));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Counter {
    /// `PAPI_TOT_INS`
    Instructions,
    /// `PAPI_BR_INS`
    Branches,
    /// `PAPI_BR_CN`
    ConditionalBranches,
    /// `PAPI_BR_UCN`
    UnconditionalBranches,
    /// `PAPI_BR_TKN`
    TakenBranches,
    /// `PAPI_BR_NTK`
    NotTakenBranches,
    /// `PAPI_LD_INS`
    Loads,
    /// `PAPI_SR_INS`
    Stores,
    /// `PAPI_LST_INS`
    LoadsAndStores,
    /// `PAPI_FP_INS`
    FloatInstructions,
    /// `PAPI_FP_OPS`
    FloatOperations,
    /// `PAPI_SP_OPS`
    SingleOperations,
    /// `PAPI_DP_OPS`
    DoubleOperations,
    /// `PAPI_VEC_INS`
    VectorInstructions,
    /// `PAPI_FMA_INS`
    FusedMultiplyAdds,
    /// `PAPI_TOT_CYC`
    Cycles,
}

/// The name and definition of each counter, in the order of the enum.
const PRESETS: [(Counter, &str, &str); COUNTERS] = {
    use Counter::*;
    [
        (Instructions, "PAPI_TOT_INS", "Instructions; one with a rep prefix counts once"),
        (Branches, "PAPI_BR_INS", "Branches: jumps, calls, returns and system calls"),
        (ConditionalBranches, "PAPI_BR_CN", "Conditional branches, loop and jrcxz included"),
        (UnconditionalBranches, "PAPI_BR_UCN", "All other branches"),
        (TakenBranches, "PAPI_BR_TKN", "Conditional branches that were taken"),
        (NotTakenBranches, "PAPI_BR_NTK", "Conditional branches that were not taken"),
        (Loads, "PAPI_LD_INS", "Instructions that read memory, pop and ret included"),
        (Stores, "PAPI_SR_INS", "Instructions that write memory, push and call included"),
        (LoadsAndStores, "PAPI_LST_INS", "Loads plus stores; an instruction can be both"),
        (FloatInstructions, "PAPI_FP_INS", "Floating-point arithmetic instructions"),
        (FloatOperations, "PAPI_FP_OPS", "Their operations: one a lane, two if fused"),
        (SingleOperations, "PAPI_SP_OPS", "Single-precision operations, without x87"),
        (DoubleOperations, "PAPI_DP_OPS", "Double-precision operations, without x87"),
        (VectorInstructions, "PAPI_VEC_INS", "Instructions on whole vectors, of any type"),
        (FusedMultiplyAdds, "PAPI_FMA_INS", "Fused multiply-add instructions"),
        (Cycles, "PAPI_TOT_CYC", "Core cycles, if the trace has CYC packets"),
    ]
};

pub(crate) const COUNTERS: usize = Counter::Cycles as usize + 1;

impl Counter {
    /// Every counter.
    pub fn all() -> impl Iterator<Item = Self> {
        PRESETS.iter().map(|preset| preset.0)
    }

    /// The PAPI preset name, in capitals.
    pub fn name(self) -> &'static str {
        PRESETS[self as usize].1
    }

    /// The names of the generic event of perf that counts the same.
    pub(crate) fn perf_names(self) -> &'static [&'static str] {
        match self {
            Self::Instructions => &["instructions"],
            Self::Branches => &["branches", "branch-instructions"],
            Self::Cycles => &["cycles", "cpu-cycles"],
            _ => &[],
        }
    }

    /// What it counts, in one line.
    pub fn definition(self) -> &'static str {
        PRESETS[self as usize].2
    }

    /// The counter that a conditional branch with this outcome adds to.
    pub(crate) fn of_outcome(taken: bool) -> Self {
        if taken { Self::TakenBranches } else { Self::NotTakenBranches }
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Counter {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let capitals = text.to_ascii_uppercase();
        let short = capitals.strip_prefix("PAPI_").unwrap_or(&capitals);
        let found = Self::all().find(|counter| {
            counter.name().strip_prefix("PAPI_") == Some(short)
                || counter.perf_names().iter().any(|name| name.eq_ignore_ascii_case(text))
        });
        found.ok_or_else(|| ParseError(refusal(text, short)))
    }
}

/// Why `name`, which is `short` in capitals and without `PAPI_`, cannot be counted.
fn refusal(name: &str, short: &str) -> String {
    if let Some((event, _)) = name.split_once(':').filter(|it| it.0.parse::<Counter>().is_ok()) {
        return format!(
            "{name} has a modifier, but a counter counts all that was traced; write {event}, or \
             sample one mode with a probe such as {event}-user-10000"
        );
    }
    let has = |parts: &[&str]| parts.iter().any(|part| short.contains(part));
    let (subject, event) = if has(&["TLB"]) {
        ("TLB misses", "dTLB-load-misses")
    } else if has(&["BR_MSP", "BR_PRC", "BTAC", "BRANCH-MISS", "MISPRED"]) {
        ("branch prediction", "branch-misses")
    } else if has(&["L1_", "L2_", "L3_", "LLC", "CACHE", "PRF_DM"]) || short.starts_with("CA_") {
        ("cache hits or misses", "cache-misses")
    } else if has(&["STL", "STAL", "_IDL", "MEM_", "FUL_"]) {
        ("stalls", "cycle_activity.stalls_total")
    } else {
        return format!("there is no counter {name}; `ptstat list` shows those that there are");
    };
    format!(
        "{name} cannot be counted: a trace holds the instructions that ran, and nothing about \
         {subject}; the processor's own counters can be sampled with `perf record -e {event}`"
    )
}

/// Why a text names no [`Counter`], and what to try.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseError(pub(crate) String);

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for ParseError {}

/// A value for each counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts([u64; COUNTERS]);

impl Counts {
    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    pub(crate) fn add(&mut self, counter: Counter, amount: u64) {
        self.0[counter as usize] = self.get(counter).saturating_add(amount);
    }

    /// Adds `other`, `times` over.
    pub(crate) fn add_all(&mut self, other: &Self, times: u64) {
        for (sum, amount) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(amount.saturating_mul(times));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Counter;

    #[test]
    fn each_name_parses_to_its_counter() {
        for counter in Counter::all() {
            assert_eq!(counter.name().parse(), Ok(counter));
            assert_eq!(counter.name()[5..].to_lowercase().parse(), Ok(counter));
        }
    }

    #[test]
    fn a_refusal_names_the_event_that_would_help() {
        let refusal = |name: &str| name.parse::<Counter>().unwrap_err().to_string();
        assert!(refusal("PAPI_L2_TCM").contains("perf record -e cache-misses"));
        assert!(refusal("papi_br_msp").contains("perf record -e branch-misses"));
        assert!(refusal("PAPI_TLB_DM").contains("perf record -e dTLB-load-misses"));
        assert!(refusal("branch-misses").contains("perf record -e branch-misses"));
        assert!(refusal("cycles:u").contains("write cycles,"));
        assert!(refusal("nonsense").contains("ptstat list"));
    }
}
