//! Opening the input of a command, for a [`Pass`] that also reports on it.

use crate::analysis::{
    advice::Advice,
    driver::Driver,
    needs::Error,
    pass::{Pass, Source, decoder_options, scale_of},
    profile::TimeUnit,
};
use libipt_cli::{Failure, Output, Report, Request, Session, flags::InputFlags};
use libipt_recording::{Item, Reader, perf::PerfData};
use std::{cell::RefCell, rc::Rc};

/// The output, which the session writes to between items and an analysis may write to during one.
pub(crate) type SharedOutput<'a> = Rc<RefCell<&'a mut Output>>;

/// An input that is open and has not been decoded.
pub(crate) type Job<'a> = Pass<Reporting<'a>>;

/// A session, with where its progress and its losses go.
pub(crate) struct Reporting<'a> {
    pub(crate) session: Session,
    output: SharedOutput<'a>,
    report: &'a mut Report,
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
}

impl<'a> Job<'a> {
    /// With `clocks`, the analysis is told of time and cycles, which makes decoding slower.
    pub(crate) fn open(
        flags: &InputFlags,
        clocks: bool,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Result<Self, Failure> {
        let request = Request { options: decoder_options(clocks), ..Request::default() };
        let session = Session::open(flags, request, output, report)?;
        let selection = flags.selection.resolve(session.input(), true)?;
        let data = session.input().perf_data();
        let driver =
            Driver::for_input(data, session.config(), session.symbolizer(), &selection, clocks);
        let source = Reporting { session, output: Rc::new(RefCell::new(output)), report };
        Ok(Self { source, driver })
    }

    pub(crate) fn output(&self) -> SharedOutput<'a> {
        Rc::clone(&self.source.output)
    }

    pub(crate) fn perf_data(&self) -> Option<&PerfData> {
        self.source.session.input().perf_data()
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
