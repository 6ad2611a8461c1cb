//! `ptstat sample`.

mod sampling;

use super::distinct;
use crate::{
    Counter,
    analysis::{
        functions::Functions,
        profile::TimeUnit,
        sampler::{Mode, Probe, Sampler},
        stacks::{BuiltTrees, Stacks, Trees},
    },
    cli::{
        answer::{Answer, LimitedFormat},
        job::{Job, scale_of},
        table::{Cell, Table},
    },
    export::labels,
};
use libipt_cli::{
    Failure, Output, Report,
    flags::{InputFlags, nanoseconds},
};
use sampling::{Listing, Places, Sampling, Sink};
use serde_json::{Map, Value, json};
use std::{cmp::Reverse, collections::BTreeMap, num::NonZeroU64};

const EXAMPLES: &str = "\
Examples:
  ptstat sample -e PAPI_tot_ins-all-10000 perf.data
                                             the functions of every 10,000th instruction
  ptstat sample -e PAPI_br_tkn-user-997,PAPI_ld_ins-user-997 --by address perf.data
  ptstat sample --every 10us --by stack perf.data
  ptstat sample --every 1ms --list --counters PAPI_TOT_INS,PAPI_FP_OPS perf.data
                                             two counters over time";

/// Sample on every Nth event, or on time, with no skid
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES, next_help_heading = "Sampling")]
pub(crate) struct Flags {
    /// Probes named EVENT-MODE-PERIOD, such as PAPI_tot_ins-all-10000; MODE is user, kernel or all
    #[arg(short, long = "event", value_name = "PROBE,...", value_delimiter = ',')]
    #[arg(required_unless_present = "every")]
    events: Vec<Probe>,
    /// Sample each time the traced code has run this long, such as 10us
    #[arg(long, value_name = "TIME", value_parser = timer)]
    every: Option<Probe>,
    /// What to add the samples up by
    #[arg(long, value_name = "WHAT", default_value = "function")]
    by: By,
    /// List each sample instead, with the values of the probes' counters
    #[arg(long, conflicts_with = "by")]
    list: bool,
    /// List each sample with the values of these counters
    #[arg(long, value_name = "COUNTER,...", value_delimiter = ',', conflicts_with = "by")]
    counters: Vec<Counter>,
    #[command(flatten)]
    format: LimitedFormat,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    Probe,
    Function,
    Address,
    Stack,
}

fn timer(text: &str) -> Result<Probe, String> {
    if !text.ends_with('s') {
        return Err("the time needs a unit: ns, us, ms or s".into());
    }
    let period = NonZeroU64::new(nanoseconds(text)?).ok_or("the shortest time is 1ns")?;
    Ok(Probe {
        name: format!("every-{text}"),
        counter: None,
        mode: Mode::All,
        period: Some(period),
    })
}

impl Flags {
    fn is_listing(&self) -> bool {
        self.list || !self.counters.is_empty()
    }

    /// The counters whose values are listed.
    fn listed(&self) -> Vec<Counter> {
        match self.counters.is_empty() {
            true if !self.list => Vec::new(),
            true if self.events.is_empty() => vec![Counter::Instructions],
            true => distinct(self.events.iter().filter_map(|probe| probe.counter)),
            false => distinct(self.counters.iter().copied()),
        }
    }
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let probes = distinct(flags.events.iter().chain(&flags.every).cloned());
    let listed = flags.listed();
    // A listed counter is a probe that never fires.
    let meter =
        |&it| Probe { name: String::new(), counter: Some(it), mode: Mode::All, period: None };
    let all: Vec<Probe> = probes.iter().cloned().chain(listed.iter().map(meter)).collect();
    let needs_cycles = all.iter().any(|probe| probe.counter == Some(Counter::Cycles));
    let no_timer = |reason: &str| Failure::Fatal(format!("--every cannot sample: {reason}"));

    let job = Job::open(&flags.input, all.iter().any(Probe::needs_clocks), output, report)?;
    let advice = job.driver.findings.advice;
    if needs_cycles {
        job.expect_cycles()?;
    }
    let lacks_time = job.session.input().perf_data().is_some_and(|data| !data.settings().tsc);
    if flags.every.is_some() && lacks_time {
        return Err(no_timer(advice.no_time));
    }
    let lacks_frequency = flags.every.is_some() && scale_of(&job.session).unit() == TimeUnit::Ticks;
    let sink = match flags.by {
        // The trace is only read to learn what to ask the user for.
        _ if lacks_frequency => Sink::Nothing,
        _ if flags.is_listing() => {
            Sink::List(Listing::new(flags.format.format, &listed, flags.every.is_some()))
        }
        By::Probe => Sink::Nothing,
        By::Function | By::Address => Sink::Places(Places::new(flags.by == By::Address)),
        // Stacks with equal counts are listed in the order of their threads.
        By::Stack => Sink::Stacks(Box::new(Stacks::new(Trees::new(true)))),
    };
    let mut sampling = Sampling::new(Sampler::new(all), sink, job.output());
    let (code, findings) = job.run(&mut sampling)?;
    let (sampler, sink) = sampling.finish()?;
    if needs_cycles && !findings.has_cycles {
        return Err(Failure::Fatal(advice.no_cycles.into()));
    } else if flags.every.is_some() && findings.time_unit.is_none() {
        return Err(no_timer(advice.no_time));
    } else if lacks_frequency {
        return Err(no_timer(advice.no_frequency));
    }

    let mut answer = Answer::new(flags.format.format, output, report);
    let each_probe = 0..probes.len();
    let limit = flags.format.limit();
    let (key, tables): (_, Vec<Table>) = match sink {
        Sink::Nothing => ("", Vec::new()),
        Sink::List(listing) => {
            answer.notes(listing.caveat());
            answer = answer.after(listing.rows);
            ("", Vec::new())
        }
        Sink::Places(places) => {
            answer.notes(places.caveat());
            let table = |it| place_table(&places, it, sampler.fired(it), &code.functions, limit);
            (
                if places.by_address { "addresses" } else { "functions" },
                each_probe.map(table).collect(),
            )
        }
        Sink::Stacks(stacks) => {
            let built = stacks.into_trees(&code.functions, &findings);
            answer.json("unsure_instructions", || built.unsure.into());
            answer.notes(&built.notes);
            let table = |probe| stack_table(&built, probe, sampler.fired(probe), limit);
            ("stacks", each_probe.map(table).collect())
        }
    };
    write_probes(&mut answer, &sampler, probes.len(), key, &tables);
    answer.notes(code.forms().caveat());
    answer.finish()
}

/// Writes how often the first `count` probes fired, and the table of each if there are tables.
fn write_probes(answer: &mut Answer, sampler: &Sampler, count: usize, key: &str, tables: &[Table]) {
    let mut summary = Table::new(["samples", "counted", "probe"]);
    let mut members = Map::new();
    for (index, probe) in sampler.probes()[..count].iter().enumerate() {
        let samples = sampler.fired(index);
        let value = sampler.value(index);
        let counted = match probe.counter {
            Some(_) => Cell::Count(value),
            None => Cell::Duration(value, TimeUnit::Nanoseconds),
        };
        summary.push([Cell::Count(samples), counted, probe.name.as_str().into()]);
        let mut member = json!({
            "samples": samples,
            "counted": value,
            "counter": probe.counter.map(Counter::name),
            "mode": probe.mode.name(),
            "period": probe.period,
        });
        tables.get(index).inspect(|table| member[key] = table.json());
        members.insert(probe.name.clone(), member);
    }
    answer.json("probes", || Value::Object(members));
    answer.text_table(None, &summary);
    for (table, probe) in tables.iter().zip(sampler.probes()) {
        answer.text_table(Some(&probe.name), table);
    }
}

fn place_table(
    places: &Places,
    probe: usize,
    total: u64,
    functions: &Functions,
    limit: usize,
) -> Table {
    let samples = places.samples.iter().filter(|(key, _)| key.0 == probe);
    let mut rows: Vec<_> =
        samples.map(|(&(_, id, ip), &count)| (Reverse(count), ip, functions.get(id))).collect();
    rows.sort();
    let columns = ["samples", "percent"].into_iter().chain(places.by_address.then_some("address"));
    let table = Table::new(columns.chain(Cell::FUNCTION_COLUMNS));
    table.with_rows(rows, limit, |(Reverse(count), ip, function)| {
        let address = places.by_address.then(|| ip.map(Cell::Address).into());
        let cells = [Cell::Count(count), Cell::Share(count, total)].into_iter().chain(address);
        cells.chain(Cell::of_function(function))
    })
}

fn stack_table(built: &BuiltTrees, probe: usize, total: u64, limit: usize) -> Table {
    // The same stack on several threads is one row. Each is a function and the row of its caller.
    let mut stacks = Vec::<(Option<usize>, usize, u64)>::new();
    let mut numbers = BTreeMap::new();
    for (tree, samples) in built.profile.trees.iter().zip(&built.samples) {
        let mut stack_of = Vec::with_capacity(tree.nodes.len());
        for node in &tree.nodes {
            let caller = node.parent.map(|parent| stack_of[parent]);
            stack_of.push(*numbers.entry((caller, node.function)).or_insert_with(|| {
                stacks.push((caller, node.function, 0));
                stacks.len() - 1
            }));
        }
        for &((node, _), count) in samples.iter().filter(|((_, of), _)| *of == probe) {
            let sum = &mut stacks[stack_of[node]].2;
            *sum = sum.saturating_add(count);
        }
    }
    let mut rows: Vec<_> = stacks.iter().filter(|stack| stack.2 != 0).collect();
    rows.sort_by_key(|stack| Reverse(stack.2));
    let labels = labels::of_profile(&built.profile);
    Table::new(["samples", "percent", "stack"]).with_rows(rows, limit, |stack| {
        let frames = std::iter::successors(Some(stack), |stack| Some(&stacks[stack.0?]));
        let mut names: Vec<_> = frames.map(|it| labels[it.1].clone()).collect();
        names.reverse();
        [Cell::Count(stack.2), Cell::Share(stack.2, total), Cell::Stack(names)]
    })
}
