//! `ptstat sample`.

mod listing;

use super::distinct;
use crate::{
    Counter,
    analysis::{
        functions::Functions,
        needs::Needs,
        places::Places,
        profile::TimeUnit,
        sampler::{Mode, Probe, Sampler},
        samples::{SampledStacks, StackSink},
        sampling::{Sampling, Sink},
        stacks::BuiltTrees,
    },
    cli::{
        answer::{Answer, LimitedFormat, Rows},
        job::{Job, JobFlags, refusal},
        table::{Cell, Table},
    },
    export::labels,
};
use libipt_cli::{Failure, Output, Report, flags::nanoseconds};
use listing::Listing;
use serde_json::{Map, Value, json};
use std::num::NonZeroU64;

const EXAMPLES: &str = "\
Examples:
  ptstat sample -e instructions-all-10000 perf.data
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
    input: JobFlags,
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
    Ok(Probe { name: format!("every-{text}"), ..Probe::timer(period) })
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

/// What has become of the samples.
enum Taken {
    Nothing,
    /// They have been printed, perhaps with a caveat.
    Listed(Rows, Option<String>),
    Places(Places),
    Stacks(BuiltTrees),
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let probes = distinct(flags.events.iter().chain(&flags.every).cloned());
    let listed = flags.listed();
    // A listed counter is a probe that never fires.
    let meter =
        |&it| Probe { name: String::new(), counter: Some(it), mode: Mode::All, period: None };
    let all: Vec<Probe> = probes.iter().cloned().chain(listed.iter().map(meter)).collect();
    let needs = Needs::of(&all);

    let job = Job::open(&flags.input, needs.clocks(), output, report)?;
    let advice = job.advice();
    needs.check_settings(job.perf_data()).map_err(|error| refusal(error, advice))?;
    let mut sampler = Sampler::new(all);
    let mut run =
        |job: Job<'_>, sink: &mut dyn Sink| job.run(&mut Sampling::new(&mut sampler, sink));
    // Without a frequency, the trace is only read to learn what to ask the user for.
    let lacks_frequency = needs.nanoseconds && job.time_unit() == TimeUnit::Ticks;
    let ((code, findings), taken) = if flags.is_listing() && !lacks_frequency {
        let mut listing =
            Listing::new(flags.format.format, &listed, needs.nanoseconds, job.output());
        let found = run(job, &mut listing)?;
        let (rows, caveat) = listing.finish()?;
        (found, Taken::Listed(rows, caveat))
    } else if flags.by == By::Probe || lacks_frequency {
        (run(job, &mut ())?, Taken::Nothing)
    } else if flags.by == By::Stack {
        let mut stacks = StackSink::new();
        let (code, findings) = run(job, &mut stacks)?;
        let built = stacks.into_trees(&code.functions, &findings);
        ((code, findings), Taken::Stacks(built))
    } else {
        let mut places = Places::new(flags.by == By::Address);
        (run(job, &mut places)?, Taken::Places(places))
    };
    needs.check_findings(&findings).map_err(|error| refusal(error, advice))?;

    let mut answer = Answer::new(flags.format.format, output, report);
    let each_probe = 0..probes.len();
    let limit = flags.format.limit();
    let (key, tables): (_, Vec<Table>) = match taken {
        Taken::Nothing => ("", Vec::new()),
        Taken::Listed(rows, caveat) => {
            answer.notes(caveat);
            answer = answer.after(rows);
            ("", Vec::new())
        }
        Taken::Places(places) => {
            answer.notes(places.caveat());
            let table = |it| place_table(&places, it, sampler.fired(it), &code.functions, limit);
            (
                if places.by_address { "addresses" } else { "functions" },
                each_probe.map(table).collect(),
            )
        }
        Taken::Stacks(built) => {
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
    let rows = places.of_probe(probe, functions);
    let columns = ["samples", "percent"].into_iter().chain(places.by_address.then_some("address"));
    let table = Table::new(columns.chain(Cell::FUNCTION_COLUMNS));
    table.with_rows(rows, limit, |(count, ip, function)| {
        let address = places.by_address.then(|| ip.map(Cell::Address).into());
        let cells = [Cell::Count(count), Cell::Share(count, total)].into_iter().chain(address);
        cells.chain(Cell::of_function(function))
    })
}

fn stack_table(built: &BuiltTrees, probe: usize, total: u64, limit: usize) -> Table {
    let stacks = SampledStacks::new(built, probe);
    let labels = labels::of_profile(&built.profile);
    Table::new(["samples", "percent", "stack"]).with_rows(stacks.ranking(), limit, |&stack| {
        let mut names: Vec<_> = stacks.frames(stack).map(|it| labels[it].clone()).collect();
        names.reverse();
        let count = stacks.count(stack);
        [Cell::Count(count), Cell::Share(count, total), Cell::Stack(names)]
    })
}
