//! `ptstat count`.

use super::distinct;
use crate::{
    Counter, Tally,
    analysis::{
        Analysis, Charge, Elapsed, Env, code::Op, counter::Counts, functions::FunctionId,
        located::LocatedExecutions,
    },
    cli::{
        answer::{Answer, LimitedFormat},
        job::Job,
        table::{Cell, Table, json_row},
    },
};
use libipt::flow::{Block, Transition};
use libipt_cli::{Failure, Output, Report, flags::InputFlags};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::{cmp::Reverse, collections::BTreeMap};

const EXAMPLES: &str = "\
Examples:
  ptstat count perf.data                     every counter but cycles
  ptstat count -e PAPI_TOT_INS,PAPI_TOT_CYC --by thread perf.data
  ptstat count -e ld_ins,sr_ins --by function --json perf.data";

/// Exact counters, in total or by function, file or thread
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Counting")]
pub(crate) struct Flags {
    /// The counters, as `ptstat list` names them [default: all but PAPI_TOT_CYC]
    #[arg(short, long = "event", value_name = "COUNTER,...", value_delimiter = ',')]
    events: Vec<Counter>,
    /// Also break the counts down, in order of the first counter; callees are not included
    #[arg(long, value_name = "WHAT")]
    by: Option<By>,
    #[command(flatten)]
    format: LimitedFormat,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    Function,
    File,
    Thread,
}

/// The analysis that adds everything up.
#[derive(Default)]
pub(super) struct Total {
    pub(super) tally: Tally,
    pub(super) time: u64,
    cycles: u64,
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

    fn needs_order(&self) -> bool {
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

/// The analysis that adds up each function, or each thread.
#[derive(Default)]
struct Breakdown {
    by_thread: bool,
    /// With `by_thread`, the thread that `executions` are of.
    thread: usize,
    executions: LocatedExecutions,
    counts: FxHashMap<Part, Counts>,
}

/// What a [`Breakdown`] adds up by. The field that it does not tell apart has its default.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Part {
    thread: usize,
    function: FunctionId,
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
    /// Settles if the code that comes next cannot be added to the executions so far.
    #[inline]
    fn prepare(&mut self, env: &mut Env<'_>) {
        if self.executions.is_full() || self.by_thread && self.thread != env.thread {
            self.settle(env);
            self.thread = env.thread;
        }
    }
}

impl Analysis for Breakdown {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.prepare(env);
        self.executions.add_block(block, env);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.prepare(env);
        self.executions.add_run(transitions, env);
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if let Some(last) = elapsed.last {
            let key = Part::new(self.by_thread, env.thread, &last);
            self.counts.entry(key).or_default().add(Counter::Cycles, elapsed.cycles);
        }
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.drain(env, |ops, forms, runs| {
            let mut parts = ops.chunk_by(|a, b| a.place.function == b.place.function).peekable();
            while let Some(ops) = parts.next() {
                let key = Part::new(self.by_thread, self.thread, &ops[0]);
                let counts = self.counts.entry(key).or_default();
                ops.iter().for_each(|op| counts.add_all(&forms.get(op.form).counts, runs.total()));
                if parts.peek().is_none() {
                    runs.count_outcomes(counts);
                }
            }
        });
    }
}

/// What a row is about, and its counts.
type Row = (Vec<Cell>, Counts);

/// Adds up the parts with the same key, and orders them by `first` and then by key.
fn rows<K: Ord>(
    parts: &Breakdown,
    first: Counter,
    key: impl Fn(Part) -> K,
    cells: impl Fn(K) -> Vec<Cell>,
) -> Vec<Row> {
    let mut sums = BTreeMap::<K, Counts>::new();
    parts.counts.iter().for_each(|(&id, part)| sums.entry(key(id)).or_default().add_all(part, 1));
    let mut rows: Vec<_> = sums.into_iter().map(|(key, counts)| (cells(key), counts)).collect();
    rows.sort_by_key(|(_, counts)| Reverse(counts.get(first)));
    rows
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut counters = distinct(flags.events);
    if counters.is_empty() {
        counters.extend(Counter::all().filter(|&counter| counter != Counter::Cycles));
    }
    let needs_cycles = counters.contains(&Counter::Cycles);
    let job = Job::open(&flags.input, needs_cycles, output, report)?;
    if needs_cycles {
        job.expect_cycles()?;
    }

    let (findings, caveat, total, breakdown) = if let Some(by) = flags.by {
        let mut parts = Breakdown { by_thread: by == By::Thread, ..Breakdown::default() };
        let (code, findings) = job.run(&mut parts)?;
        let first = counters[0];
        let function = |part: Part| code.functions.get(part.function);
        let breakdown: (_, &[_], _) = match by {
            By::Function => {
                let rows = rows(&parts, first, function, |it| Cell::of_function(it).into());
                ("functions", &Cell::FUNCTION_COLUMNS, rows)
            }
            By::File => {
                let cells = |file: &String| vec![(!file.is_empty()).then(|| file.clone()).into()];
                ("files", &["file"], rows(&parts, first, |id| &function(id).file, cells))
            }
            By::Thread => {
                let thread = |part: Part| &findings.threads[part.thread];
                let rows = rows(&parts, first, thread, |it| Cell::of_thread(it).into());
                ("threads", &Cell::THREAD_COLUMNS, rows)
            }
        };
        let mut total = Counts::default();
        parts.counts.values().for_each(|part| total.add_all(part, 1));
        (findings, code.forms().caveat(), total, Some(breakdown))
    } else {
        let mut analysis = Total::default();
        let (_, findings) = job.run(&mut analysis)?;
        let mut total = analysis.tally.expanded().counts;
        total.add(Counter::Cycles, analysis.cycles);
        (findings, analysis.tally.forms().caveat(), total, None)
    };
    if needs_cycles && !findings.has_cycles {
        return Err(Failure::Fatal(findings.advice.no_cycles.into()));
    }

    let mut answer = Answer::new(flags.format.format, output, report);
    answer.json("counts", || json_counts(&counters, &total));
    let row =
        |&it: &Counter| [Cell::Count(total.get(it)), it.name().into(), it.definition().into()];
    let table = Table::new(["count", "counter", "meaning"]).with_rows(&counters, usize::MAX, row);
    answer.text_table(None, &table);
    if let Some((key, columns, rows)) = breakdown {
        let limit = flags.format.limit();
        let member = |(cells, counts): &Row| {
            let mut members = json_row(columns, cells);
            members.insert("counts".into(), json_counts(&counters, counts));
            Value::Object(members)
        };
        answer.json(key, || rows.iter().take(limit).map(member).collect());
        let table = Table::new(counters.iter().map(|it| it.name()).chain(columns.iter().copied()));
        let table = table.with_rows(rows, limit, |(cells, counts)| {
            counters.iter().map(move |&it| Cell::Count(counts.get(it))).chain(cells)
        });
        answer.text_table(None, &table);
    }
    answer.notes(caveat);
    answer.finish()
}

fn json_counts(counters: &[Counter], counts: &Counts) -> Value {
    Value::Object(counters.iter().map(|&it| (it.name().into(), json!(counts.get(it)))).collect())
}
