//! `ptstat mix`.

use super::distinct;
use crate::{
    Counter, Grouping,
    analysis::total::Total,
    cli::{
        answer::{Answer, LimitedFormat},
        job::{Job, JobFlags},
        table::{Cell, Table},
    },
};
use libipt_cli::{Failure, Output, Report};
use serde_json::{Value, json};

const EXAMPLES: &str = "\
Examples:
  ptstat mix perf.data                       all four tables
  ptstat mix --by extension,width perf.data  how much of it is vector code
  ptstat mix --by mnemonic -n 0 perf.data    every mnemonic";

/// Executed instructions by mnemonic, category, ISA extension and vector width
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// The tables to show [default: all]
    #[arg(long, value_name = "WHAT,...", value_delimiter = ',', help_heading = "Mix")]
    by: Vec<By>,
    #[command(flatten)]
    format: LimitedFormat,
    #[command(flatten)]
    input: JobFlags,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
enum By {
    Mnemonic,
    Category,
    #[value(alias = "isa")]
    Extension,
    Width,
}

impl By {
    /// The grouping, its column, and its member in JSON.
    fn names(self) -> (Grouping, &'static str, &'static str) {
        match self {
            Self::Mnemonic => (Grouping::Mnemonic, "mnemonic", "mnemonics"),
            Self::Category => (Grouping::Category, "category", "categories"),
            Self::Extension => (Grouping::Extension, "extension", "extensions"),
            Self::Width => (Grouping::VectorWidth, "vector_width", "vector_widths"),
        }
    }
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut total = Total::default();
    Job::open(&flags.input, false, output, report)?.run(&mut total)?;
    let totals = total.totals();
    let instructions = totals.counts.get(Counter::Instructions);
    let limit = flags.format.limit();

    let mut answer = Answer::new(flags.format.format, output, report);
    answer.fields(&[("instructions", "Instructions", Cell::Count(instructions))]);
    let all = <By as clap::ValueEnum>::value_variants();
    for by in distinct(if flags.by.is_empty() { all } else { &flags.by }) {
        let (grouping, column, key) = by.names();
        let groups = totals.mix(grouping);
        let member = |&(name, count): &(&str, u64)| (name.to_owned(), json!(count));
        answer.json(key, || Value::Object(groups.iter().take(limit).map(member).collect()));
        let row = |(name, count): (&str, u64)| {
            [Cell::Count(count), Cell::Share(count, instructions), name.into()]
        };
        let table = Table::new(["instructions", "percent", column]).with_rows(groups, limit, row);
        answer.text_table(None, &table);
    }
    answer.finish()
}
