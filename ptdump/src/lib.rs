//! The `ptdump` tool, which lists the packets of an Intel PT trace, and `ptseg`.
//!
//! This library only exists to build the tools. Programs read packets with `libipt::packet`.

mod describe;
mod dumper;
mod flags;
mod listing;
mod parallel;
mod printer;
#[doc(hidden)]
pub mod ptseg;
mod templates;

use flags::Flags;
use libipt::Config;
use libipt_cli::{Failure, Input, Output, Report};
use listing::Listing;
use printer::Printer;
use std::process::ExitCode;

#[doc(hidden)]
pub fn command() -> clap::Command {
    libipt_cli::command::<Flags>()
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    libipt_cli::run(dump)
}

fn dump(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    report.set_strict(flags.run.strict);
    let Input::Raw(raw) = Input::open(&flags.trace, output)?;
    if flags.processor.unknown_cpu().is_some() {
        printer::diagnostic(0, "failed to determine errata", "unknown cpu", output);
    }
    let mut config = Config::default();
    flags.processor.apply(&mut config);
    output.start_progress(raw.trace.size());
    let mut listing = Listing::new(output, report, flags.run.threads());
    listing.dump(raw.trace.clone(), Printer::new(flags.layout, config))?;
    raw.finish(listing.has_packets)
}
