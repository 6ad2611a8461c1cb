//! Counters that fire each time they have counted a period.

use crate::analysis::{
    Env,
    code::Op,
    counter::{Counter, ParseError},
    form::Forms,
};
use libipt::flow::{Block, Memo, Transition};
use libipt_recording::is_kernel_address;
use std::{
    num::{NonZeroU32, NonZeroU64},
    str::FromStr,
};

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

    #[cfg(feature = "cli")]
    pub(crate) fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    fn includes(self, ip: u64) -> bool {
        self == Self::All || (self == Self::Kernel) == is_kernel_address(ip)
    }
}

/// Something to count, and how often to take a sample.
///
/// It also parses from `EVENT-MODE-PERIOD`, where the event is a [`Counter`], and the mode is
/// `user`, `kernel` or `all`.
///
/// ```
/// use ptstat::Probe;
///
/// assert!("PAPI_br_tkn-user-997".parse::<Probe>().is_ok());
/// assert!("PAPI_br_tkn-user-0".parse::<Probe>().is_err());
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Probe {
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
    /// Fires on every `period`th event of `counter`, in user and kernel code alike.
    pub fn counter(counter: Counter, period: NonZeroU64) -> Self {
        let name = format!("{counter}-all-{period}");
        Self { name, counter: Some(counter), mode: Mode::All, period: Some(period) }
    }

    /// Fires each time the traced code has run for so many `nanoseconds`.
    pub fn timer(nanoseconds: NonZeroU64) -> Self {
        let name = format!("every-{nanoseconds}ns");
        Self { name, counter: None, mode: Mode::All, period: Some(nanoseconds) }
    }

    /// What `op` adds. `taken` is its outcome, if it has one.
    fn amount(&self, op: &Op, taken: Option<bool>, forms: &Forms) -> u64 {
        let counter = self.counter.filter(|_| self.mode.includes(op.place.ip));
        let amount = counter.map_or(0, |counter| forms.get(op.form).counts.get(counter));
        amount + self.outcome_amount(op.place.ip, taken)
    }

    /// What the outcome of the branch at `ip` adds.
    #[inline]
    fn outcome_amount(&self, ip: u64, taken: Option<bool>) -> u64 {
        let is_counted = |taken| self.counter == Some(Counter::of_outcome(taken));
        u64::from(taken.is_some_and(is_counted) && self.mode.includes(ip))
    }
}

/// What a block or transition adds to a probe. It holds one more than that, which keeps the entries
/// of a memo at four bytes.
#[derive(Clone, Copy, Debug)]
struct Amount(NonZeroU32);

impl Amount {
    /// `None` if it is too large to keep.
    fn new(amount: u64) -> Option<Self> {
        NonZeroU32::MIN.checked_add(amount.try_into().ok()?).map(Self)
    }

    #[inline]
    fn get(self) -> u64 {
        u64::from(self.0.get() - 1)
    }
}

/// The amounts of one probe.
#[derive(Debug, Default)]
struct Amounts {
    /// Without the outcome of the block's branch.
    by_block: Memo<Block, Amount>,
    by_transition: Memo<Transition, Amount>,
}

impl Amounts {
    #[inline]
    fn of_block(&mut self, block: &Block, probe: &Probe, env: &mut Env<'_>) -> u64 {
        let known = self.by_block.entry(env.decoder, block);
        let amount = known.map(Amount::get).unwrap_or_else(|| {
            let (ops, forms) = env.code.ops(block, env.decoder);
            let sum = ops.iter().map(|op| probe.amount(op, None, forms)).sum();
            *known = Amount::new(sum);
            sum
        });
        amount + probe.outcome_amount(block.last_ip(), block.taken())
    }

    #[inline]
    fn of_transition(&mut self, transition: Transition, probe: &Probe, env: &mut Env<'_>) -> u64 {
        match self.by_transition.entry(env.decoder, &transition) {
            Some(known) => known.get(),
            None => self.add_transition(transition, probe, env),
        }
    }

    #[cold]
    fn add_transition(&mut self, transition: Transition, probe: &Probe, env: &mut Env<'_>) -> u64 {
        let sum =
            env.decoder.blocks(transition).map(|block| self.of_block(&block, probe, env)).sum();
        *self.by_transition.entry(env.decoder, &transition) = Amount::new(sum);
        sum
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
    amounts: Vec<Amounts>,
    /// Takes the place of `countdowns` once it is known that no probe fires.
    next_countdowns: Vec<u64>,
}

fn period(probe: &Probe) -> u64 {
    probe.period.map_or(u64::MAX, NonZeroU64::get)
}

impl Sampler {
    /// There must be at least one probe.
    pub(crate) fn new(probes: Vec<Probe>) -> Self {
        Self {
            countdowns: probes.iter().map(period).collect(),
            fired: vec![0; probes.len()],
            amounts: probes.iter().map(|_| Amounts::default()).collect(),
            next_countdowns: vec![0; probes.len()],
            probes,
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
        if let [probe] = &self.probes[..] {
            // A single countdown can stay in a register.
            let mut left = self.countdowns[0];
            let amounts = &mut self.amounts[0];
            let passes = |transition: &&Transition| {
                let amount = amounts.of_transition(**transition, probe, env);
                let passes = amount < left;
                left -= if passes { amount } else { 0 };
                passes
            };
            let passed = transitions.iter().take_while(passes).count();
            self.countdowns[0] = left;
            return passed;
        }
        let passes = |transition: &&Transition| {
            self.try_subtract(|amounts, probe| amounts.of_transition(**transition, probe, env))
        };
        transitions.iter().take_while(passes).count()
    }

    /// Counts `block`, unless a probe fires in it.
    pub(crate) fn pass_block(&mut self, block: &Block, env: &mut Env<'_>) -> bool {
        self.try_subtract(|amounts, probe| amounts.of_block(block, probe, env))
    }

    /// Subtracts from each countdown its `amount`, unless that would make a probe fire.
    #[inline]
    fn try_subtract(&mut self, mut amount: impl FnMut(&mut Amounts, &Probe) -> u64) -> bool {
        let countdowns = self.countdowns.iter().zip(&mut self.next_countdowns);
        for ((amounts, probe), (left, next)) in
            self.amounts.iter_mut().zip(&self.probes).zip(countdowns)
        {
            *next = left.saturating_sub(amount(amounts, probe));
            if *next == 0 {
                return false;
            }
        }
        std::mem::swap(&mut self.countdowns, &mut self.next_countdowns);
        true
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
}

/// The instructions of `block`, each with its outcome; only the last can have one.
pub(crate) fn with_outcomes<'a>(
    ops: &'a [Op],
    block: &Block,
) -> impl Iterator<Item = (&'a Op, Option<bool>)> + use<'a> {
    let taken = block.taken();
    ops.iter().enumerate().map(move |(index, op)| (op, taken.filter(|_| index + 1 == ops.len())))
}
