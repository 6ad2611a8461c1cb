//! `ptstat list`.

use crate::{
    Counter,
    cli::{
        answer::{Answer, Format},
        table::{Cell, Table},
    },
};
use libipt_cli::{Failure, Output, Report};

const EXAMPLES: &str = "\
Examples:
  ptstat list";

const RULES: [(&str, &str); 7] = [
    ("Floating point", "x87, SSE, AVX and AVX-512 add, subtract, multiply, divide, square root,"),
    ("", "reciprocals, minimum, maximum, dot product and fused multiply-add"),
    ("Not floating point", "Moves, logic, compares, conversions and integer vector instructions"),
    ("Masks", "A trace does not hold them, so a masked instruction counts all its lanes"),
    ("Repeats", "Nor their number, so an instruction with a rep prefix counts once"),
    ("Not in a trace", "Cache and TLB misses, stalls and mispredictions; sample them with"),
    ("", "`perf record -e cache-misses` and the like"),
];

/// Define each counter
#[derive(Debug, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Flags {
    #[command(flatten)]
    format: Format,
}

pub(super) fn run(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let row = |counter: Counter| {
        let event = counter.perf_names().first().copied();
        [counter.name().into(), Cell::from(event), counter.definition().into()]
    };
    let table = Table::new(["counter", "perf_event", "definition"]).with_rows(
        Counter::all(),
        usize::MAX,
        row,
    );
    let mut answer = Answer::new(flags.format, output, report);
    answer.table("counters", None, &table);
    answer.text_fields(&RULES.map(|(label, rule)| ("", label, rule.into())));
    answer.close()
}
