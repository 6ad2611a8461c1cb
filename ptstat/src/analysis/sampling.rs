//! Taking samples, and handing them to a [`Sink`].

use crate::analysis::{
    Analysis, CallStacks, Elapsed, Env,
    code::Op,
    sampler::{Sampler, with_outcomes},
    stacks::{Stacks, Trees},
};
use libipt::{
    event::Event,
    flow::{Block, Transition},
};

/// A probe has fired.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) probe: usize,
    /// How many of its periods have ended.
    pub(crate) count: u64,
}

/// What becomes of samples.
pub(crate) trait Sink {
    /// `sampler` has just counted `op`.
    fn add(&mut self, sample: Sample, op: &Op, sampler: &Sampler, env: &mut Env<'_>);

    /// The trace tells that the time is `now`.
    fn pass_time(&mut self, _now: u64) {}

    /// The call stacks that it needs followed.
    fn stacks(&mut self) -> Option<&mut Stacks<Trees>> {
        None
    }

    /// See [`Analysis::has_failed`].
    fn has_failed(&self) -> bool {
        false
    }
}

/// Drops them.
impl Sink for () {
    fn add(&mut self, _: Sample, _: &Op, _: &Sampler, _: &mut Env<'_>) {}
}

/// The analysis that takes samples.
pub(crate) struct Sampling<'a> {
    sampler: &'a mut Sampler,
    sink: &'a mut dyn Sink,
    /// The probes that have just fired, and how often.
    hits: Vec<(usize, u64)>,
    ops: Vec<Op>,
}

impl<'a> Sampling<'a> {
    pub(crate) fn new(sampler: &'a mut Sampler, sink: &'a mut dyn Sink) -> Self {
        Self { sampler, sink, hits: Vec::new(), ops: Vec::new() }
    }

    /// Hands the hits to the sink, as samples of `op`.
    fn deliver(&mut self, op: &Op, env: &mut Env<'_>) {
        for (probe, count) in self.hits.drain(..) {
            self.sink.add(Sample { probe, count }, op, self.sampler, env);
        }
    }
}

impl Analysis for Sampling<'_> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        if self.sampler.pass_block(block, env) {
            return self.sink.stacks().map_or((), |stacks| stacks.block(block, env));
        }
        let mut ops = std::mem::take(&mut self.ops);
        env.code.ops(block, env.decoder).0.clone_into(&mut ops);
        for (op, taken) in with_outcomes(&ops, block) {
            if let Some(stacks) = self.sink.stacks() {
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
            if let Some(stacks) = self.sink.stacks() {
                stacks.run(quiet, env);
            }
            let Some((&firing, rest)) = rest.split_first() else { return };
            env.decoder.blocks(firing).for_each(|block| self.block(&block, env));
            transitions = rest;
        }
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        if let Some(stacks) = self.sink.stacks() {
            stacks.event(event, env);
        }
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if let Some((now, _)) = elapsed.now {
            self.sink.pass_time(now);
        }
        if let Some(op) = elapsed.last {
            self.sampler.count_clocks(&op, (elapsed.time, elapsed.cycles), &mut self.hits);
            self.deliver(&op, env);
        }
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        if let Some(stacks) = self.sink.stacks() {
            stacks.gap(reason, env);
        }
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.sink.stacks().map(|stacks| stacks as _)
    }

    fn has_failed(&self) -> bool {
        self.sink.has_failed()
    }
}
