//! Writers of the formats that other tools read.

mod destination;
pub(crate) mod flame_graph;
pub(crate) mod folded;
mod merged;
mod perfetto;
pub(crate) mod pprof;
#[cfg(test)]
mod tests;

pub(crate) use destination::Destination;
pub(crate) use merged::MergedTree;
pub(crate) use perfetto::Perfetto;

use libipt_cli::printable;

/// What the size of a stack or a call stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Measure {
    Instructions,
    Time,
}

/// `name` on one line, without the characters that a terminal would act on or that XML forbids.
fn plain_text(name: &str) -> String {
    printable(name).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
