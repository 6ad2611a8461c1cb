//! The frame of every tool: flags in, summary and exit status out.

use crate::{Failure, Output, Report, printable};
use clap::{ArgAction, Command, Parser};
use std::{
    io::{self, Write},
    process::ExitCode,
};

pub(crate) const FAILED: u8 = 1;
const WRONG_USAGE: u8 = 2;
const LOST_UNDER_STRICT: u8 = 3;
const OVER_LIMIT: u8 = 4;

/// The command line of `F`, with the rules that all tools follow: a flag may be repeated and the
/// last wins, and a flag's value may start with `-`, as negative numbers do.
pub fn command<F: Parser>() -> Command {
    fn with_common_rules(command: Command) -> Command {
        let command = command.args_override_self(true).mut_args(|arg| {
            let takes_value = matches!(arg.get_action(), ArgAction::Set | ArgAction::Append)
                && arg.get_num_args().is_none_or(|count| count.min_values() > 0);
            if takes_value && !arg.is_positional() { arg.allow_hyphen_values(true) } else { arg }
        });
        command.mut_subcommands(with_common_rules)
    }
    with_common_rules(F::command())
}

/// Parses the command line, runs `tool`, prints what went wrong, and returns the exit status.
pub fn run<F: Parser>(
    tool: impl FnOnce(F, &mut Output, &mut Report) -> Result<(), Failure>,
) -> ExitCode {
    let mut command = command::<F>();
    let name = command.get_name().to_owned();
    #[cfg(unix)]
    crate::signals::explain_truncation(&name);
    let mut report = Report::default();
    let parsed = command.try_get_matches_from_mut(std::env::args_os()).and_then(|matches| {
        F::from_arg_matches(&matches).map_err(|error| error.format(&mut command))
    });
    let result = match parsed {
        Ok(flags) => {
            let mut output = Output::stdout();
            let result = tool(flags, &mut output, &mut report);
            let flushed = output.flush();
            result.and(flushed)
        }
        Err(error) if error.use_stderr() => {
            let _ = error.print();
            return WRONG_USAGE.into();
        }
        Err(help) => help.print().map_err(Failure::Output),
    };

    let mut lines = report.summary();
    let verdict = if report.is_over_limit() { OVER_LIMIT } else { 0 };
    let status = match result {
        Ok(()) if report.fails_strictly() => LOST_UNDER_STRICT,
        Ok(()) => verdict,
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            return verdict.into();
        }
        Err(Failure::Output(error)) => {
            lines = vec![format!("cannot write to standard output: {error}")];
            FAILED
        }
        Err(Failure::Fatal(message)) => {
            lines.push(message);
            FAILED
        }
        Err(Failure::Usage(message)) => {
            lines = vec![format!("{message}; see `{name} --help`")];
            WRONG_USAGE
        }
    };
    let text: String = lines.iter().map(|line| format!("{name}: {}\n", printable(line))).collect();
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
    status.into()
}
