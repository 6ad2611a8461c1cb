//! The command line. Each command is a module with its `Flags` and a `run` function.

mod annotate;
mod backtrace;
mod calls;
mod count;
mod diff;
mod export;
mod flops;
mod info;
mod latency;
mod list;
mod mix;
mod sample;
mod top;
mod trace;

use crate::cli::answer::Format;
use libipt_cli::{Failure, Output, Report, flags::InputFlags};

const EXAMPLES: &str = "\
Examples:
  ptstat info perf.data                      what was recorded
  ptstat top perf.data                       where the instructions and the time went
  ptstat backtrace perf.data                 where the program crashed
  ptstat count -e PAPI_BR_CN,PAPI_BR_TKN --by function perf.data
                                             exact counters
  ptstat flops --function dgemm perf.data    MFLOPS of one function
  ptstat latency --function handle perf.data why some of its calls are slow
  ptstat export -o flame.svg perf.data       a flame graph
  ptstat mix --elf prog trace.pt             a raw trace and its code
  ptstat help sample                         the flags of a command";

/// Exact counters, profiles and timelines from an Intel PT trace
#[derive(Debug, clap::Parser)]
#[command(name = "ptstat", version, after_help = EXAMPLES, mut_subcommands = with_common_rules)]
pub(crate) enum Flags {
    Info(info::Flags),
    Count(count::Flags),
    Sample(sample::Flags),
    Flops(flops::Flags),
    Mix(mix::Flags),
    Top(top::Flags),
    Calls(calls::Flags),
    Latency(latency::Flags),
    Trace(trace::Flags),
    Backtrace(backtrace::Flags),
    Diff(diff::Flags),
    Annotate(annotate::Flags),
    Export(export::Flags),
    List(list::Flags),
}

impl Flags {
    pub(crate) fn run(self, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
        match self {
            Self::Info(flags) => info::run(flags, output, report),
            Self::Count(flags) => count::run(flags, output, report),
            Self::Sample(flags) => sample::run(flags, output, report),
            Self::Flops(flags) => flops::run(flags, output, report),
            Self::Mix(flags) => mix::run(flags, output, report),
            Self::Top(flags) => top::run(flags, output, report),
            Self::Calls(flags) => calls::run(flags, output, report),
            Self::Latency(flags) => latency::run(flags, output, report),
            Self::Trace(flags) => trace::run(flags, output, report),
            Self::Backtrace(flags) => backtrace::run(flags, output, report),
            Self::Diff(flags) => diff::run(flags, output, report),
            Self::Annotate(flags) => annotate::run(flags, output, report),
            Self::Export(flags) => export::run(flags, output, report),
            Self::List(flags) => list::run(flags, output, report),
        }
    }
}

fn with_common_rules(command: clap::Command) -> clap::Command {
    let has_two_traces = command.get_name() == "diff";
    let command = if has_two_traces { command } else { InputFlags::default_to_perf_data(command) };
    let prints_functions =
        !["info", "flops", "mix", "export", "list"].contains(&command.get_name());
    if prints_functions { command } else { Format::without_names(command) }
}

/// `items` without repetitions, in order.
fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
