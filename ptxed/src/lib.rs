//! The `ptxed` tool, which lists the instructions that an Intel PT trace recorded.
//!
//! Internal: this library only exists to build the tool, and nothing in it is a stable API.
//! Programs follow a trace with `libipt::flow`.

mod address_field;
mod check;
mod events;
mod flags;
mod last;
mod listing;
mod render;
mod text_cache;
mod time;

use flags::Flags;
use last::Tail;
#[doc(hidden)]
pub use libipt_cli::disassembly::Disassembler;
use libipt_cli::{Failure, Output, Report, Session};
use libipt_recording::Exits;
use listing::Listing;
use std::process::ExitCode;

#[doc(hidden)]
pub fn command() -> clap::Command {
    libipt_cli::command::<Flags>()
}

#[doc(hidden)]
pub fn main() -> ExitCode {
    libipt_cli::run(list)
}

fn list(flags: Flags, output: &mut Output, report: &mut Report) -> Result<(), Failure> {
    let mut session = Session::open(&flags.input, flags.request(), output, report)?;
    if flags.layout.quiet {
        session.reader_mut().let_code_lead();
    }
    flags.sideband_format.check(session.input(), report);
    if flags.input.processor.unknown_cpu().is_some() {
        listing::error_line(0, 0, "config error", "unknown cpu", output);
    }
    let mut listing = Listing::new(&flags, &session)?;
    let mut tail = flags.layout.last.map(|_| Tail::default());
    while let Some(item) = session.next(output, report) {
        listing.item(&item, session.reader(), output)?;
        if let Some(tail) = &mut tail {
            tail.item(&item, session.reader());
        }
    }
    listing.finish(output, report);
    if let Some(mut tail) = tail {
        tail.finish(session.reader());
        let exits = Exits::new(session.input().perf_data(), session.selection());
        tail.explain(&exits, &session.symbolizer(), flags.layout.att, report);
    }
    session.finish(report)
}
