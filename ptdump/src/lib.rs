//! The `ptdump` tool, which lists the packets of an Intel PT trace, and `ptseg`.
//!
//! Internal: this library only exists to build the tools, and nothing in it is a stable API.
//! Programs read packets with `libipt::packet`.

mod describe;
mod dumper;
mod flags;
mod listing;
mod parallel;
mod printer;
#[doc(hidden)]
pub mod ptseg;
mod selected;
mod templates;

use flags::Flags;
use libipt_cli::{Access, Failure, Input, Output, Report};
use listing::Listing;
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
    let input = Input::open(&flags.trace, Access::Forward, output, report)?;
    let config = flags.processor.config(&input, report);
    let selection = flags.selection.resolve(&input, false)?;
    let sideband = flags.sideband.load(&input, false, report)?;
    flags.sideband_format.check(&input, report);
    if flags.processor.unknown_cpu().is_some() {
        output.push("[0: failed to determine errata: unknown cpu]\n");
    }

    output.start_progress(input.size());
    let mut listing = Listing::new(&flags, &config, &selection, output, report);
    match &input {
        Input::Raw(raw) => listing.raw(raw, &sideband)?,
        Input::Perf(perf) => listing.perf_data(&perf.data)?,
    }
    let Listing { has_started, has_selected, .. } = listing;
    if has_started && !has_selected {
        report.nothing_selected(&input);
    }
    let has_window = selection.from.or(selection.to).is_some();
    if flags.layout.time || flags.layout.tcal || has_window || !sideband.is_empty() {
        flags.processor.check_clock(&input, &config, report);
    }
    input.finish(has_started)
}
