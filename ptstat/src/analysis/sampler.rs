//! Counters that fire each time they have counted a period.

use crate::analysis::{
    Env,
    code::Op,
    counter::{Counter, ParseError},
    executions::outcome_index,
    form::Forms,
};
use libipt::flow::{Block, Transition};
use std::{num::NonZeroU64, str::FromStr};

/// Whose instructions count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    User,
    Kernel,
    All,
}

impl Mode {
    const NAMES: [(Self, &str); 3] =
        [(Self::User, "user"), (Self::Kernel, "kernel"), (Self::All, "all")];

    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    fn includes(self, ip: u64) -> bool {
        self == Self::All || (self == Self::Kernel) == (ip >> 63 == 1)
    }
}

/// Something to count, and how often to fire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Probe {
    /// As it was typed.
    pub(crate) name: String,
    /// `None` counts nanoseconds.
    pub(crate) counter: Option<Counter>,
    pub(crate) mode: Mode,
    /// `None` never fires.
    pub(crate) period: Option<NonZeroU64>,
}

impl FromStr for Probe {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let wrong = |problem: &str| {
            ParseError(format!(
                "{problem}; a probe is EVENT-MODE-PERIOD, as in PAPI_tot_ins-all-10000"
            ))
        };
        let mut parts = text.rsplitn(3, '-');
        let (Some(period), Some(mode), Some(event)) = (parts.next(), parts.next(), parts.next())
        else {
            return Err(wrong("a part is missing"));
        };
        let counter = Some(event.parse()?);
        let mode = Mode::NAMES.iter().find(|(_, name)| name.eq_ignore_ascii_case(mode));
        let mode = mode.ok_or_else(|| wrong("the mode is user, kernel or all"))?.0;
        let period = period.parse().map_err(|_| wrong("the period is a number from 1 up"))?;
        Ok(Self { name: text.into(), counter, mode, period: Some(period) })
    }
}

impl Probe {
    pub(crate) fn needs_clocks(&self) -> bool {
        matches!(self.counter, None | Some(Counter::Cycles))
    }

    /// What `op` adds. `taken` is its outcome, if it has one.
    fn amount(&self, op: &Op, taken: Option<bool>, forms: &Forms) -> u64 {
        let Some(counter) = self.counter.filter(|_| self.mode.includes(op.place.ip)) else {
            return 0;
        };
        let of_outcome = taken.map(Counter::of_outcome) == Some(counter);
        forms.get(op.form).counts.get(counter) + u64::from(of_outcome)
    }
}

/// What each block or transition adds to each probe.
#[derive(Debug, Default)]
struct Amounts(Vec<u32>);

/// An amount that has not been worked out, or is too large to keep.
const UNKNOWN: u32 = u32::MAX;

impl Amounts {
    #[inline]
    fn row(&mut self, index: usize, width: usize) -> &mut [u32] {
        if self.0.len() < (index + 1) * width {
            self.0.resize((index + 1) * width, UNKNOWN);
        }
        &mut self.0[index * width..][..width]
    }
}

/// Counts for several probes. Code in which none fires is passed at the cost of a subtraction;
/// the rest has to be counted an instruction at a time.
#[derive(Debug)]
pub(crate) struct Sampler {
    probes: Vec<Probe>,
    /// For each probe, what it has to count until it fires next. Never zero.
    countdowns: Vec<u64>,
    fired: Vec<u64>,
    by_block: Amounts,
    by_transition: Amounts,
}

fn period(probe: &Probe) -> u64 {
    probe.period.map_or(u64::MAX, NonZeroU64::get)
}

/// Subtracts `amounts`, unless that would make a probe fire.
#[inline]
fn try_subtract(countdowns: &mut [u64], amounts: &[u32]) -> bool {
    let is_quiet = |(&left, &amount): (&u64, &u32)| amount != UNKNOWN && u64::from(amount) < left;
    let passes = countdowns.iter().zip(amounts).all(is_quiet);
    if passes {
        countdowns.iter_mut().zip(amounts).for_each(|(left, &amount)| *left -= u64::from(amount));
    }
    passes
}

impl Sampler {
    /// There must be at least one probe.
    pub(crate) fn new(probes: Vec<Probe>) -> Self {
        let (countdowns, fired) = (probes.iter().map(period).collect(), vec![0; probes.len()]);
        Self {
            probes,
            countdowns,
            fired,
            by_block: Default::default(),
            by_transition: Default::default(),
        }
    }

    pub(crate) fn probes(&self) -> &[Probe] {
        &self.probes
    }

    /// How often a probe has fired.
    pub(crate) fn fired(&self, probe: usize) -> u64 {
        self.fired[probe]
    }

    /// What a probe has counted.
    pub(crate) fn value(&self, probe: usize) -> u64 {
        let period = period(&self.probes[probe]);
        self.fired[probe].saturating_mul(period).saturating_add(period - self.countdowns[probe])
    }

    /// Counts `transitions` up to the first in which a probe fires, and returns how many that is.
    pub(crate) fn pass_run(&mut self, transitions: &[Transition], env: &mut Env<'_>) -> usize {
        let mut passed = 0;
        loop {
            passed += self.pass_known(&transitions[passed..]);
            let Some(&next) = transitions.get(passed) else { return passed };
            let row = self.by_transition.row(next.index(), self.probes.len());
            if row[0] == UNKNOWN {
                row.fill(0);
                for block in env.decoder.blocks(next) {
                    let amounts = amounts_of(&block, &self.probes, &mut self.by_block, env);
                    row.iter_mut().zip(amounts).for_each(|(a, b)| *a = a.saturating_add(*b));
                }
            }
            if !try_subtract(&mut self.countdowns, row) {
                return passed;
            }
            passed += 1;
        }
    }

    /// Like [`pass_run`](Self::pass_run), but also stops at a transition that is new.
    fn pass_known(&mut self, transitions: &[Transition]) -> usize {
        let amounts = self.by_transition.0.as_slice();
        let width = self.probes.len();
        let passes = |countdowns: &mut [u64], transition: &Transition| {
            let start = transition.index() * countdowns.len();
            let row = amounts.get(start..start + countdowns.len());
            row.is_some_and(|row| try_subtract(countdowns, row))
        };
        if width > 1 {
            return transitions.iter().take_while(|it| passes(&mut self.countdowns, it)).count();
        }
        // A single countdown can stay in a register.
        let mut countdown = [self.countdowns[0]];
        let passed = transitions.iter().take_while(|it| passes(&mut countdown, it)).count();
        self.countdowns[0] = countdown[0];
        passed
    }

    /// Counts `block`, unless a probe fires in it.
    pub(crate) fn pass_block(&mut self, block: &Block, env: &mut Env<'_>) -> bool {
        let amounts = amounts_of(block, &self.probes, &mut self.by_block, env);
        try_subtract(&mut self.countdowns, amounts)
    }

    /// Counts one instruction, and appends to `hits` the probes that fire and how often.
    pub(crate) fn count_op(
        &mut self,
        op: &Op,
        taken: Option<bool>,
        forms: &Forms,
        hits: &mut Vec<(usize, u64)>,
    ) {
        self.count(|probe| probe.amount(op, taken, forms), hits);
    }

    /// Counts the time and cycles that are charged to `op`, like [`count_op`](Self::count_op).
    pub(crate) fn count_clocks(
        &mut self,
        op: &Op,
        (time, cycles): (u64, u64),
        hits: &mut Vec<(usize, u64)>,
    ) {
        let amount = |probe: &Probe| match probe.counter {
            None => time,
            Some(Counter::Cycles) if probe.mode.includes(op.place.ip) => cycles,
            Some(_) => 0,
        };
        self.count(amount, hits);
    }

    fn count(&mut self, amount: impl Fn(&Probe) -> u64, hits: &mut Vec<(usize, u64)>) {
        for (index, probe) in self.probes.iter().enumerate() {
            let amount = amount(probe);
            let left = &mut self.countdowns[index];
            let Some(beyond) = amount.checked_sub(*left) else {
                *left -= amount;
                continue;
            };
            let period = period(probe);
            let times = 1 + beyond / period;
            *left = period - beyond % period;
            self.fired[index] = self.fired[index].saturating_add(times);
            hits.extend(probe.period.map(|_| (index, times)));
        }
    }

    /// To be called when the decoder forgets its blocks and transitions.
    pub(crate) fn forget(&mut self) {
        self.by_block.0.clear();
        self.by_transition.0.clear();
    }
}

fn amounts_of<'a>(
    block: &Block,
    probes: &[Probe],
    by_block: &'a mut Amounts,
    env: &mut Env<'_>,
) -> &'a [u32] {
    let row = by_block.row(3 * block.index() + outcome_index(block), probes.len());
    if row[0] == UNKNOWN {
        let (ops, forms) = env.code.ops(block, env.decoder);
        for (sum, probe) in row.iter_mut().zip(probes) {
            let amounts =
                with_outcomes(ops, block).map(|(op, taken)| probe.amount(op, taken, forms));
            *sum = amounts.sum::<u64>().try_into().unwrap_or(UNKNOWN);
        }
    }
    row
}

/// The instructions of `block`, each with its outcome; only the last can have one.
pub(crate) fn with_outcomes<'a>(
    ops: &'a [Op],
    block: &Block,
) -> impl Iterator<Item = (&'a Op, Option<bool>)> + use<'a> {
    let taken = block.taken();
    ops.iter().enumerate().map(move |(index, op)| (op, taken.filter(|_| index + 1 == ops.len())))
}
