//! Printing each sample as it is taken.

use crate::{
    Counter,
    analysis::{
        Env,
        code::Op,
        sampler::Sampler,
        sampling::{Sample, Sink},
    },
    cli::{
        answer::{Format, Rows},
        job::SharedOutput,
        table::Cell,
    },
};
use libipt_cli::Failure;

/// A leap of the clock can hold any number of periods. No more than these are listed.
const MOST_REPEATS: u64 = 4096;

pub(super) struct Listing<'a> {
    output: SharedOutput<'a>,
    rows: Rows,
    /// How many counters are listed. They are the sampler's last probes.
    counter_count: usize,
    shows_time: bool,
    /// The last time that the trace has told, or zero.
    now: u64,
    was_cut_short: bool,
    result: Result<(), Failure>,
}

impl<'a> Listing<'a> {
    pub(super) fn new(
        format: Format,
        counters: &[Counter],
        shows_time: bool,
        output: SharedOutput<'a>,
    ) -> Self {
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
        let counter_count = counters.len();
        Self {
            output,
            rows,
            counter_count,
            shows_time,
            now: 0,
            was_cut_short: false,
            result: Ok(()),
        }
    }

    fn write(
        &mut self,
        sample: Sample,
        op: &Op,
        sampler: &Sampler,
        env: &Env<'_>,
    ) -> Result<(), Failure> {
        let Sample { probe, count } = sample;
        let probes = sampler.probes();
        let mut row = vec![probes[probe].name.as_str().into()];
        row.extend(self.shows_time.then_some(Cell::Id(self.now)));
        let counters = probes.len() - self.counter_count..probes.len();
        row.extend(counters.map(|counter| Cell::Count(sampler.value(counter))));
        row.push(env.threads[env.thread].tid.map(|tid| Cell::Id(tid.into())).into());
        row.push(Cell::Address(op.place.ip));
        row.push(Cell::Name(env.code.functions.get(op.place.function).name.clone()));
        self.was_cut_short |= count > MOST_REPEATS;
        let output = &mut self.output.borrow_mut();
        (0..count.min(MOST_REPEATS)).try_for_each(|_| self.rows.write(&row, output))
    }

    /// The rows that are still to be closed, and a caveat. Fails if samples could not be written.
    pub(super) fn finish(self) -> Result<(Rows, Option<String>), Failure> {
        let caveat = self.was_cut_short.then(|| {
            format!(
                "the trace's clock is too coarse for this period: of the samples that fall \
                 between two of its steps, only {MOST_REPEATS} are listed"
            )
        });
        self.result.map(|()| (self.rows, caveat))
    }
}

impl Sink for Listing<'_> {
    fn pass_time(&mut self, now: u64) {
        self.now = now;
    }

    fn add(&mut self, sample: Sample, op: &Op, sampler: &Sampler, env: &mut Env<'_>) {
        if self.result.is_ok() {
            self.result = self.write(sample, op, sampler, env);
        }
    }

    fn has_failed(&self) -> bool {
        self.result.is_err()
    }
}
