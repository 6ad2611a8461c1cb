//! Under the name of a tool, this program is that tool, so that the guard watches over it.

use crate::guard::Guard;
use std::process::ExitCode;

/// Runs the tool under whose name this program was started, if any.
pub(crate) fn run_if_named(patience: u64) -> Option<ExitCode> {
    let main = match std::env::args_os().next()?.to_str()? {
        "ptdump" => ptdump::main,
        "ptxed" => ptxed::main,
        "ptstat" => ptstat::main,
        _ => return None,
    };
    let mut status = None;
    Guard::install(patience).watch(|| {
        status = Some(main());
        Ok(())
    });
    status
}
