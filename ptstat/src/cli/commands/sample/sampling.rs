//! Taking samples, and adding them up or listing them.

use crate::{
    Counter,
    analysis::{
        Analysis, CallStacks, Elapsed, Env,
        code::Op,
        functions::FunctionId,
        sampler::{Sampler, with_outcomes},
        stacks::{Stacks, Trees},
    },
    cli::{
        answer::{Format, Rows},
        job::SharedOutput,
        table::Cell,
    },
};
use libipt::{
    event::Event,
    flow::{Block, Transition},
};
use libipt_cli::{Failure, Output};
use rustc_hash::FxHashMap;

/// Samples at further addresses are added up by function only.
const MOST_ADDRESSES: usize = 1 << 20;
/// A leap of the clock can hold any number of periods. No more than these are listed.
const MOST_REPEATS: u64 = 4096;

/// What becomes of samples.
pub(super) enum Sink {
    Nothing,
    Places(Places),
    Stacks(Box<Stacks<Trees>>),
    List(Listing),
}

pub(super) struct Places {
    pub(super) by_address: bool,
    /// By probe, function and address.
    pub(super) samples: FxHashMap<(usize, FunctionId, Option<u64>), u64>,
}

impl Places {
    pub(super) fn new(by_address: bool) -> Self {
        Self { by_address, samples: FxHashMap::default() }
    }

    fn add(&mut self, probe: usize, op: &Op, count: u64) {
        let mut key = (probe, op.place.function, self.by_address.then_some(op.place.ip));
        if self.samples.len() >= MOST_ADDRESSES && !self.samples.contains_key(&key) {
            key.2 = None;
        }
        let sum = self.samples.entry(key).or_default();
        *sum = sum.saturating_add(count);
    }

    pub(super) fn caveat(&self) -> Option<String> {
        (self.by_address && self.samples.keys().any(|key| key.2.is_none())).then(|| {
            format!("only the first {MOST_ADDRESSES} addresses are told apart; use a longer period")
        })
    }
}

pub(super) struct Listing {
    pub(super) rows: Rows,
    /// How many counters are listed. They are the sampler's last probes.
    counter_count: usize,
    shows_time: bool,
    now: u64,
    was_cut_short: bool,
}

impl Listing {
    pub(super) fn new(format: Format, counters: &[Counter], shows_time: bool) -> Self {
        let mut columns = vec!["probe"];
        columns.extend(shows_time.then_some("time"));
        columns.extend(counters.iter().map(|counter| counter.name()));
        columns.extend(["tid", "address", "function"]);
        let mut rows = Rows::new(format, "samples", columns);
        let mut typical = vec![Cell::from("PAPI_tot_ins-user-100000")];
        typical.extend(shows_time.then_some(Cell::Id(10_u64.pow(14))));
        typical.extend(counters.iter().map(|_| Cell::Count(10_u64.pow(10))));
        typical.extend([Cell::Id(10_u64.pow(6)), Cell::Address(1 << 46)]);
        rows.fit(&typical);
        Self { rows, counter_count: counters.len(), shows_time, now: 0, was_cut_short: false }
    }

    fn write(
        &mut self,
        (probe, count): (usize, u64),
        op: &Op,
        sampler: &Sampler,
        env: &Env<'_>,
        output: &mut Output,
    ) -> Result<(), Failure> {
        let probes = sampler.probes();
        let mut row = vec![probes[probe].name.as_str().into()];
        row.extend(self.shows_time.then_some(Cell::Id(self.now)));
        let counters = probes.len() - self.counter_count..probes.len();
        row.extend(counters.map(|counter| Cell::Count(sampler.value(counter))));
        row.push(env.threads[env.thread].tid.map(|tid| Cell::Id(tid.into())).into());
        row.push(Cell::Address(op.place.ip));
        row.push(env.code.functions.get(op.place.function).name.as_str().into());
        self.was_cut_short |= count > MOST_REPEATS;
        (0..count.min(MOST_REPEATS)).try_for_each(|_| self.rows.write(&row, output))
    }

    pub(super) fn caveat(&self) -> Option<String> {
        self.was_cut_short.then(|| {
            format!(
                "the trace's clock is too coarse for this period: of the samples that fall \
                 between two of its steps, only {MOST_REPEATS} are listed"
            )
        })
    }
}

/// The analysis that takes samples.
pub(super) struct Sampling<'a> {
    output: SharedOutput<'a>,
    sampler: Sampler,
    sink: Sink,
    /// The probes that have just fired, and how often.
    hits: Vec<(usize, u64)>,
    ops: Vec<Op>,
    result: Result<(), Failure>,
}

impl<'a> Sampling<'a> {
    pub(super) fn new(sampler: Sampler, sink: Sink, output: SharedOutput<'a>) -> Self {
        Self { output, sampler, sink, hits: Vec::new(), ops: Vec::new(), result: Ok(()) }
    }

    /// Fails if samples could not be written.
    pub(super) fn finish(self) -> Result<(Sampler, Sink), Failure> {
        self.result.map(|()| (self.sampler, self.sink))
    }

    fn stacks(&mut self) -> Option<&mut Stacks<Trees>> {
        match &mut self.sink {
            Sink::Stacks(stacks) => Some(stacks),
            _ => None,
        }
    }

    /// Hands the hits to the sink, as samples of `op`.
    fn deliver(&mut self, op: &Op, env: &mut Env<'_>) {
        for (probe, count) in self.hits.drain(..) {
            match &mut self.sink {
                Sink::Places(places) => places.add(probe, op, count),
                Sink::Stacks(stacks) => {
                    let (trees, slot) = stacks.current(env);
                    trees.sample(*slot, probe, count);
                }
                Sink::List(listing) if self.result.is_ok() => {
                    let output = &mut self.output.borrow_mut();
                    self.result = listing.write((probe, count), op, &self.sampler, env, output);
                }
                Sink::List(_) | Sink::Nothing => {}
            }
        }
    }
}

impl Analysis for Sampling<'_> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        if self.sampler.pass_block(block, env) {
            return self.stacks().map_or((), |stacks| stacks.block(block, env));
        }
        let mut ops = std::mem::take(&mut self.ops);
        env.code.ops(block, env.decoder).0.clone_into(&mut ops);
        for (op, taken) in with_outcomes(&ops, block) {
            if let Some(stacks) = self.stacks() {
                stacks.op(op, env);
            }
            self.sampler.count_op(op, taken, env.code.forms(), &mut self.hits);
            self.deliver(op, env);
        }
        self.ops = ops;
    }

    fn run(&mut self, mut transitions: &[Transition], env: &mut Env<'_>) {
        loop {
            let (quiet, rest) = transitions.split_at(self.sampler.pass_run(transitions, env));
            if let Some(stacks) = self.stacks() {
                stacks.run(quiet, env);
            }
            let Some((&firing, rest)) = rest.split_first() else { return };
            env.decoder.blocks(firing).for_each(|block| self.block(&block, env));
            transitions = rest;
        }
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        if let Some(stacks) = self.stacks() {
            stacks.event(event, env);
        }
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if let (Sink::List(listing), Some((now, _))) = (&mut self.sink, elapsed.now) {
            listing.now = now;
        }
        if let Some(op) = elapsed.last {
            self.sampler.count_clocks(&op, (elapsed.time, elapsed.cycles), &mut self.hits);
            self.deliver(&op, env);
        }
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        if let Some(stacks) = self.stacks() {
            stacks.gap(reason, env);
        }
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.stacks().map(|stacks| stacks as _)
    }

    fn has_failed(&self) -> bool {
        self.result.is_err()
    }
}
