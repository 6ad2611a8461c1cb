//! `--function` and `--call`: the passes that find what they mean, and what to say if that is nothing.

use crate::analysis::{
    Analysis,
    advice::Advice,
    code::Code,
    driver::Driver,
    focus::{CallId, Deferring, Scout, Scouted, Speller, Stretches, near_names, split_blocks},
    functions::Functions,
    pass::{Pass, Source, decoder_options},
    query::Query,
    requests::Purpose,
    stacks::{Stacks, Tracker},
};
use libipt::flow::Options;
use libipt_cli::{Failure, Output, Report, Session, counted, printable};
use libipt_recording::{Item, Reader};
use std::{convert::Infallible, io, num::NonZeroU64};

/// The flags that select a function.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Selection")]
pub(crate) struct FunctionFlags {
    /// Only what runs from entering this function until it returns; a name or else a glob
    #[arg(long, value_name = "NAME")]
    pub(crate) function: Option<String>,
    /// Only its Nth call, counted from 1 in order of entry, as `ptstat latency` does
    #[arg(long, value_name = "N", requires = "function", value_parser = call_number)]
    pub(crate) call: Option<NonZeroU64>,
}

fn call_number(text: &str) -> Result<NonZeroU64, String> {
    let number = text.parse::<u64>().map_err(|error| error.to_string())?;
    NonZeroU64::new(number).ok_or_else(|| "calls are counted from 1".into())
}

/// Passes over the input of a session before its own. They report nothing but their progress.
pub(super) struct Rehearsal<'a> {
    session: &'a Session,
    output: &'a mut Output,
    queries: Vec<(Purpose, Query)>,
}

struct Quiet<'a> {
    reader: Reader,
    output: &'a mut Output,
}

impl Source for Quiet<'_> {
    type Error = Infallible;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        self.output.progress(|| self.reader.position());
        Iterator::next(&mut self.reader)
    }

    #[inline]
    fn reader(&self) -> &Reader {
        &self.reader
    }

    fn reader_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }

    fn finish(self) -> Result<(), Infallible> {
        Ok(())
    }
}

/// What the flags select, and the call that `--call` names.
type Selected = (Stretches, Option<CallId>);

impl<'a> Rehearsal<'a> {
    pub(super) fn new(session: &'a Session, output: &'a mut Output) -> Self {
        Self { session, output, queries: Vec::new() }
    }

    /// A driver that knows which functions are wanted.
    pub(super) fn driver(&self, clocks: bool) -> Driver {
        let (session, data) = (self.session, self.session.input().perf_data());
        let mut driver = Driver::for_input(
            data,
            session.config(),
            session.symbolizer(),
            session.selection(),
            clocks,
        );
        driver.findings.advice = Advice::new(session.input().is_bundle());
        for (purpose, query) in &self.queries {
            driver.code.functions.requests.want(*purpose, query.clone());
        }
        driver
    }

    fn run(&mut self, analysis: &mut impl Analysis, options: Options) -> Code {
        let mut driver = self.driver(options.report_time);
        driver.code.ignore_forms();
        let reader = self.session.reread(options);
        let Ok((code, _)) =
            Pass { source: Quiet { reader, output: self.output }, driver }.run(analysis);
        code
    }

    /// Takes `text` for a name or, if no symbol is spelt so, for a pattern.
    pub(super) fn want(&mut self, purpose: Purpose, text: &str, report: &mut Report) {
        let name = Query::name(text);
        let pattern = Query::pattern(text).filter(|_| {
            let mut speller = Speller::new(name.plain_name());
            self.run(&mut speller, decoder_options(false));
            !speller.has_found()
        });
        // An operator that was inlined everywhere has no symbol.
        if pattern.as_ref().is_some_and(Query::is_glob) && text.contains("operator") {
            report.note(format!("no function is called {}, so that is a glob", printable(text)));
        }
        self.queries.push((purpose, pattern.unwrap_or(name)));
    }

    /// Finds what runs inside the function, or inside its call with this `number`. The session's
    /// own pass has `clocks` or not.
    pub(super) fn scout(
        &mut self,
        number: Option<NonZeroU64>,
        clocks: bool,
    ) -> Result<Result<Selected, Miss>, Failure> {
        // Both passes must count the same steps, also up to an error.
        let mut options = decoder_options(clocks || number.is_some());
        split_blocks(&mut options);
        let mut scout = Deferring::new(Stacks::new(Tracker::new(Scout::new(number))));
        let code = self.run(&mut scout, options);
        let Scouted { stretches, call, calls, has_met_function } =
            scout.analysis.finish().watcher.finish().finish().map_err(temporary_file_failure)?;
        let functions = Box::new(code.functions);
        Ok(match number {
            _ if !has_met_function => Err(Miss::Function(functions)),
            Some(number) if call.is_none() => Err(Miss::Call { functions, number, calls }),
            _ => Ok((stretches, call)),
        })
    }
}

/// Why nothing is selected.
pub(super) enum Miss {
    Function(Box<Functions>),
    Call { functions: Box<Functions>, number: NonZeroU64, calls: u64 },
}

impl Miss {
    pub(super) fn failure(self, report: &Report) -> Failure {
        let (functions, number, calls) = match self {
            Self::Function(functions) => return no_match(Purpose::Selection, &functions, report),
            Self::Call { functions, number, calls } => (functions, number, calls),
        };
        let name = printable(functions.requests.query(Purpose::Selection).map_or("", Query::text));
        let calls = match calls {
            0 => format!("0 calls of {name}, which was running already"),
            _ => format!("{} of {name}", counted(calls, "call")),
        };
        Failure::Fatal(format!("there is no call {number}: the trace shows {calls}"))
    }
}

/// What to say when no function that ran is wanted for this `purpose`.
pub(crate) fn no_match(purpose: Purpose, functions: &Functions, report: &Report) -> Failure {
    let query = functions.requests.query(purpose);
    let text = query.map_or("", Query::text);
    let how = if query.is_some_and(Query::is_glob) { "that matches" } else { "called" };
    let what = match report.losses().is_empty() {
        true => {
            "ran in the trace; `ptstat top -n 0` lists those that did. It may have no symbol, or have \
             been inlined: only `annotate`, without --call, takes such a function"
        }
        false => {
            "is in what could be decoded; it may have run in what was lost, and `ptstat top -n 0` \
             lists those that were found"
        }
    };
    let mut message = format!("no function {how} {} {what}", printable(text));
    // One that is wanted and was met ran only outside the selection.
    let near = near_names(query.map_or("", Query::plain_name), functions);
    let near = Vec::from_iter(near.into_iter().filter(|&it| it != text).map(printable));
    if !near.is_empty() {
        message += &format!("; did you mean {}?", near.join(" or "));
    }
    Failure::Fatal(message)
}

pub(crate) fn temporary_file_failure(error: io::Error) -> Failure {
    Failure::Fatal(format!(
        "cannot keep the list of calls in a temporary file (in TMPDIR): {error}"
    ))
}
