//! `ptstat count`.

use super::distinct;
use crate::{
    Counter,
    analysis::{
        breakdown::{Breakdown, Part},
        counter::Counts,
        form::Forms,
        lines::{
            by_line::{BinaryLine, by_line},
            choice,
            counts::InstructionCounts,
        },
        needs::Needs,
        total::Total,
    },
    cli::{
        answer::{Answer, LimitedFormat},
        debug_info::lack,
        job::{Job, JobFlags, refusal},
        table::{Cell, Table, json_row},
    },
};
use libipt_cli::{Failure, Output, Report};
use serde_json::{Value, json};

const EXAMPLES: &str = "\
Examples:
  ptstat count perf.data                     every counter but cycles
  ptstat count -e PAPI_TOT_INS,PAPI_TOT_CYC --by thread perf.data
  ptstat count -e ld_ins,sr_ins --by function --json perf.data
  ptstat count -e instructions --by line perf.data
                                             the hottest source lines";

/// Exact counters, in total or by function, line, file or thread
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
    input: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    Function,
    Line,
    File,
    Thread,
}

/// What a row is about, and its counts.
type Row = (Vec<Cell>, Counts);

fn rows<K>(sums: Vec<(K, Counts)>, cells: impl Fn(K) -> Vec<Cell>) -> Vec<Row> {
    sums.into_iter().map(|(key, counts)| (cells(key), counts)).collect()
}

fn line_cells(BinaryLine { file, line }: BinaryLine<'_>) -> Vec<Cell> {
    let source = line.as_ref().map(|line| Cell::File((*line.path).into()));
    vec![Cell::File(file.into()), source.into(), line.map(|it| Cell::Id(it.number.into())).into()]
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut counters = distinct(flags.events);
    if counters.is_empty() {
        counters.extend(Counter::all().filter(|&counter| counter != Counter::Cycles));
    }
    let needs_cycles = counters.contains(&Counter::Cycles);
    let job = Job::open(&flags.input, needs_cycles, output, report)?;
    let needs = Needs { cycles: needs_cycles, nanoseconds: false };
    needs.check_settings(job.perf_data()).map_err(|error| refusal(error, job.advice()))?;

    let mut lacking = None;
    let (findings, caveat, total, breakdown) = if flags.by == Some(By::Line) {
        let mut both = (Total::default(), InstructionCounts::new(Forms::default(), |_| true));
        let (code, findings) = job.run(&mut both)?;
        let symbolizer = code.functions.symbolizer();
        let (binaries, forms) = both.1.finish(symbolizer)?;
        let rows = rows(by_line(&binaries, &forms, symbolizer, counters[0]), line_cells);
        let [meant, _] = choice::split(binaries);
        lacking =
            lack(meant.iter().filter(|it| !it.has_debug_information()).map(|it| it.name()), "-g");
        let breakdown = ("lines", &["file", "source", "line"][..], rows);
        (findings, forms.caveat(), both.0.counts(), Some(breakdown))
    } else if let Some(by) = flags.by {
        let mut parts = Breakdown::new(by == By::Thread);
        let (code, findings) = job.run(&mut parts)?;
        let first = counters[0];
        let function = |part: Part| code.functions.get(part.function);
        let breakdown: (_, &[_], _) = match by {
            By::Function | By::Line => {
                let rows = rows(parts.by(first, function), |it| Cell::of_function(it).into());
                ("functions", &Cell::FUNCTION_COLUMNS, rows)
            }
            By::File => {
                let cells = |file: &String| vec![(!file.is_empty()).then(|| file.clone()).into()];
                ("files", &["file"], rows(parts.by(first, |id| &function(id).file), cells))
            }
            By::Thread => {
                let thread = |part: Part| &findings.threads[part.thread];
                let rows = rows(parts.by(first, thread), |it| Cell::of_thread(it).into());
                ("threads", &Cell::THREAD_COLUMNS, rows)
            }
        };
        (findings, code.forms().caveat(), parts.total(), Some(breakdown))
    } else {
        let mut total = Total::default();
        let (_, findings) = job.run(&mut total)?;
        (findings, total.caveat(), total.counts(), None)
    };
    needs.check_findings(&findings).map_err(|error| refusal(error, findings.advice))?;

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
    answer.notes(lacking);
    answer.finish()
}

fn json_counts(counters: &[Counter], counts: &Counts) -> Value {
    Value::Object(counters.iter().map(|&it| (it.name().into(), json!(counts.get(it)))).collect())
}
