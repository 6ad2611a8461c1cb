//! Opening the input of a command, for a [`Pass`] that also reports on it.

use super::selecting::{FunctionFlags, Rehearsal, temporary_file_failure};
use crate::analysis::{
    Analysis,
    advice::Advice,
    code::Code,
    driver::Findings,
    focus::{self, CallId, Deferring, Gate, Stretches},
    needs::Error,
    pass::{Pass, Source, decoder_options, scale_of},
    profile::TimeUnit,
    query::Query,
    requests::Purpose,
};
use libipt_cli::{Failure, Output, Report, Request, Session, flags::InputFlags};
use libipt_recording::{Item, Reader, Selection, perf::PerfData};
use std::{cell::RefCell, ops::Deref, rc::Rc};

/// What to decode, and which part of it to look at. Every command that decodes has these flags.
#[derive(Clone, Debug, clap::Args)]
pub(crate) struct JobFlags {
    #[command(flatten)]
    pub(crate) input: InputFlags,
    #[command(flatten)]
    pub(crate) focus: FunctionFlags,
}

impl Deref for JobFlags {
    type Target = InputFlags;

    fn deref(&self) -> &InputFlags {
        &self.input
    }
}

/// What a command asks of its job.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Wishes<'a> {
    /// The analysis is told of time and cycles, which makes decoding slower.
    pub(crate) clocks: bool,
    /// The name or glob of the [subject](Purpose::Subject), which selects nothing.
    pub(crate) subject: Option<&'a str>,
    pub(crate) selector: Selector,
}

/// Who applies `--function` and `--call`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Selector {
    /// The analysis is shown only what they select.
    #[default]
    Job,
    /// The analysis is shown all, which spares a pass. If nothing matches, it is for the command to
    /// [say so](super::selecting::no_match).
    Analysis,
    /// The same for one that numbers calls. Its pass is decoded as the one that finds `--call` is, so
    /// that both give each call the same number. It must be [`Deferring`].
    NumberingAnalysis,
}

/// The output, which the session writes to between items and an analysis may write to during one.
pub(crate) type SharedOutput<'a> = Rc<RefCell<&'a mut Output>>;

/// An input that is open and has not been decoded.
pub(crate) type Job<'a> = Pass<Reporting<'a>>;

/// A session, with where its progress and its losses go.
pub(crate) struct Reporting<'a> {
    pub(crate) session: Session,
    output: SharedOutput<'a>,
    report: &'a mut Report,
    /// What `--function` and `--call` select, if the analysis is not to see the rest.
    stretches: Option<Stretches>,
    /// The one that `--call` names.
    call: Option<CallId>,
}

impl Source for Reporting<'_> {
    type Error = Failure;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        self.session.next(&mut self.output.borrow_mut(), self.report)
    }

    #[inline]
    fn reader(&self) -> &Reader {
        self.session.reader()
    }

    fn reader_mut(&mut self) -> &mut Reader {
        self.session.reader_mut()
    }

    fn finish(self) -> Result<(), Failure> {
        self.session.finish(self.report)
    }

    fn show_selected(
        mut job: Pass<Self>,
        analysis: &mut impl Analysis,
    ) -> Result<(Code, Findings), Failure> {
        match job.source.stretches.take() {
            Some(stretches) => job.run_gated(analysis, stretches),
            None => job.run_whole(analysis),
        }
    }
}

impl<'a> Job<'a> {
    /// With `clocks`, the analysis is told of time and cycles, which makes decoding slower. It is
    /// shown only what `flags` select.
    pub(crate) fn open(
        flags: &JobFlags,
        clocks: bool,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Result<Self, Failure> {
        Self::open_with(flags, Wishes { clocks, ..Wishes::default() }, output, report)
    }

    pub(crate) fn open_with(
        flags: &JobFlags,
        wishes: Wishes<'_>,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Result<Self, Failure> {
        let FunctionFlags { function, call } = &flags.focus;
        let names = [(Purpose::Selection, function.as_deref()), (Purpose::Subject, wishes.subject)];
        let is_gated = function.is_some() && wishes.selector == Selector::Job;
        let is_scouted = is_gated || call.is_some();
        let has_pattern = names.iter().any(|(_, name)| name.and_then(Query::pattern).is_some());

        let mut options = decoder_options(wishes.clocks);
        if is_gated || wishes.selector == Selector::NumberingAnalysis {
            focus::split_blocks(&mut options);
        }
        let request = Request { options, rereads: is_scouted || has_pattern, ..Request::default() };
        let session = Session::open(flags, request, output, report)?;
        let mut rehearsal = Rehearsal::new(&session, output);
        for (purpose, name) in names {
            name.inspect(|name| rehearsal.want(purpose, name, report));
        }
        let driver = rehearsal.driver(wishes.clocks);
        let scouted = is_scouted.then(|| rehearsal.scout(*call, wishes.clocks));

        let (stretches, call, miss) = match scouted.transpose()? {
            Some(Ok((stretches, call))) => (Some(stretches).filter(|_| is_gated), call, None),
            Some(Err(miss)) => (None, None, Some(miss)),
            None => (None, None, None),
        };
        let output = Rc::new(RefCell::new(output));
        let mut source = Reporting { session, output, report, stretches, call };
        if let Some(miss) = miss {
            // Missing code may be why, and it takes the session to report that.
            while source.next().is_some() {}
            source.session.finish(source.report)?;
            return Err(miss.failure(source.report));
        }
        Ok(Self { source, driver })
    }

    fn run_gated(
        self,
        analysis: &mut dyn Analysis,
        mut stretches: Stretches,
    ) -> Result<(Code, Findings), Failure> {
        let found = self.run_whole(&mut Deferring::new(Gate::new(analysis, &mut stretches)))?;
        stretches.check().map_err(temporary_file_failure)?;
        Ok(found)
    }

    /// The one that `--call` names.
    pub(crate) fn selected_call(&self) -> Option<CallId> {
        self.source.call
    }

    pub(crate) fn output(&self) -> SharedOutput<'a> {
        Rc::clone(&self.source.output)
    }

    pub(crate) fn perf_data(&self) -> Option<&PerfData> {
        self.source.session.input().perf_data()
    }

    /// What the flags select of the input, apart from a function.
    pub(crate) fn selection(&self) -> &Selection {
        self.source.session.selection()
    }

    pub(crate) fn advice(&self) -> Advice {
        self.driver.findings.advice
    }

    /// What times will be counted in, if the trace has any.
    pub(crate) fn time_unit(&self) -> TimeUnit {
        scale_of(self.perf_data(), self.source.session.config()).unit()
    }
}

/// What to tell a user whose counters or timer have [needs](crate::analysis::needs::Needs) that the
/// trace does not meet.
pub(crate) fn refusal(error: Error, advice: Advice) -> Failure {
    let no_timer = |reason| format!("--every cannot sample: {reason}");
    Failure::Fatal(match error {
        Error::NoCycles => advice.no_cycles.into(),
        Error::NoTime => no_timer(advice.no_time),
        Error::NoFrequency => no_timer(advice.no_frequency),
        Error::NoTrace => error.to_string(),
    })
}
