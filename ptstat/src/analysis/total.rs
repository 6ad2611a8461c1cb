//! The counters, time and cycles of a whole recording.

use crate::analysis::{
    Analysis, Charge, Elapsed, Env,
    counter::{Counter, Counts},
    driver::Findings,
    stacks::Work,
    tally::{Tally, Totals},
};
use libipt::flow::{Block, Transition};

/// The analysis that adds everything up.
#[derive(Default)]
pub(crate) struct Total {
    tally: Tally,
    time: u64,
    cycles: u64,
}

impl Total {
    /// All but cycles.
    pub(crate) fn totals(&self) -> Totals {
        self.tally.expanded()
    }

    pub(crate) fn counts(&self) -> Counts {
        let mut counts = self.totals().counts;
        counts.add(Counter::Cycles, self.cycles);
        counts
    }

    /// The work of the whole recording, which makes no calls.
    pub(crate) fn work(&self, findings: &Findings) -> Work {
        let counts = self.counts();
        Work {
            instructions: counts.get(Counter::Instructions),
            float_instructions: counts.get(Counter::FloatInstructions),
            float_operations: counts.get(Counter::FloatOperations),
            calls: 0,
            process_time: self.time,
            real_time: findings.time_span.map_or(0, |(first, last)| last - first),
        }
    }

    pub(crate) fn caveat(&self) -> Option<&'static str> {
        self.tally.forms().caveat()
    }
}

impl Analysis for Total {
    fn block(&mut self, block: &Block, _: &mut Env<'_>) {
        self.tally.executions().add_block(block);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.tally.executions().add_run(transitions, env.decoder);
    }

    fn timed_run(&mut self, transitions: &[Transition], charges: &[Charge], env: &mut Env<'_>) {
        self.run(transitions, env);
        for charge in charges {
            self.time = self.time.saturating_add(charge.time);
            self.cycles = self.cycles.saturating_add(charge.cycles);
        }
    }

    fn needs_thread_order(&self) -> bool {
        false
    }

    fn needs_placed_charges(&self) -> bool {
        false
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn elapse(&mut self, elapsed: Elapsed, _: &mut Env<'_>) {
        self.time = self.time.saturating_add(elapsed.time);
        self.cycles = self.cycles.saturating_add(elapsed.cycles);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.tally.expand(env.decoder);
    }
}
