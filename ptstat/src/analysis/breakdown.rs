//! The counters of each function or each thread, without callees.

use crate::analysis::{
    Analysis, Elapsed, Env,
    code::Op,
    counter::{Counter, Counts},
    executions::ExecutionCount,
    functions::FunctionId,
    located::{LocatedExecutions, Totals},
};
use libipt::flow::{Block, Transition};
use libipt_recording::CodeSpace;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap};

/// The analysis that adds up each function, or each thread.
#[derive(Default)]
pub(crate) struct Breakdown {
    executions: LocatedExecutions,
    parts: Parts,
}

#[derive(Default)]
struct Parts {
    by_thread: bool,
    /// With `by_thread`, the thread that the executions are of.
    thread: usize,
    counts: FxHashMap<Part, Counts>,
}

/// What a [`Breakdown`] adds up by. The field that it does not tell apart has its default.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Part {
    pub(crate) thread: usize,
    pub(crate) function: FunctionId,
}

impl Part {
    fn new(by_thread: bool, thread: usize, op: &Op) -> Self {
        if by_thread {
            Self { thread, ..Self::default() }
        } else {
            Self { function: op.place.function, ..Self::default() }
        }
    }
}

impl Breakdown {
    pub(crate) fn new(by_thread: bool) -> Self {
        Self { parts: Parts { by_thread, ..Parts::default() }, ..Self::default() }
    }

    pub(crate) fn total(&self) -> Counts {
        let mut total = Counts::default();
        self.parts.counts.values().for_each(|part| total.add_all(part, 1));
        total
    }

    /// Adds up the parts with the same key, and orders them by `first` and then by key.
    pub(crate) fn by<K: Ord>(&self, first: Counter, key: impl Fn(Part) -> K) -> Vec<(K, Counts)> {
        let mut sums = BTreeMap::<K, Counts>::new();
        for (&part, counts) in &self.parts.counts {
            sums.entry(key(part)).or_default().add_all(counts, 1);
        }
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|(_, counts)| Reverse(counts.get(first)));
        sums
    }

    /// Settles if the code that comes next cannot be added to the executions so far.
    #[inline]
    fn prepare(&mut self, env: &mut Env<'_>) {
        if self.parts.by_thread && self.parts.thread != env.thread {
            self.settle(env);
            self.parts.thread = env.thread;
        }
    }
}

impl Analysis for Breakdown {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.prepare(env);
        self.executions.add_block(block, env, &mut self.parts);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.prepare(env);
        self.executions.add_run(transitions, env, &mut self.parts);
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if let Some(last) = elapsed.last {
            let key = Part::new(self.parts.by_thread, env.thread, &last);
            self.parts.counts.entry(key).or_default().add(Counter::Cycles, elapsed.cycles);
        }
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.settle(env, &mut self.parts);
    }
}

impl Totals for Parts {
    fn add(&mut self, space: &CodeSpace, block: &Block, runs: ExecutionCount, env: &mut Env<'_>) {
        let (ops, forms) = env.code.ops_in(Some(space), block, env.decoder);
        let mut parts = ops.chunk_by(|a, b| a.place.function == b.place.function).peekable();
        while let Some(ops) = parts.next() {
            let key = Part::new(self.by_thread, self.thread, &ops[0]);
            let counts = self.counts.entry(key).or_default();
            ops.iter().for_each(|op| counts.add_all(&forms.get(op.form).counts, runs.total()));
            if parts.peek().is_none() {
                runs.count_outcomes(counts);
            }
        }
    }
}
