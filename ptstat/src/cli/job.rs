//! Opening the input of a command, and running an analysis over it.

use crate::analysis::{
    Analysis,
    advice::Advice,
    clock::Scale,
    code::Code,
    driver::{Driver, Findings},
    profile::Timeline,
    stacks::{BuiltTrees, Stacks, TimelineFeed, Trees},
};
use libipt::flow::{Detail, Recovery};
use libipt_cli::{Failure, Output, Report, Request, Session, flags::InputFlags};
use libipt_recording::Selection;
use std::{cell::RefCell, io, rc::Rc};

/// The output, which the session writes to between items and an analysis may write to during one.
pub(crate) type SharedOutput<'a> = Rc<RefCell<&'a mut Output>>;

/// How long a tick of the input's clock takes.
pub(crate) fn scale_of(session: &Session) -> Scale {
    let timebase = session.input().perf_data().and_then(|data| data.timebase());
    Scale::new(timebase, session.config().clock.nominal_freq)
}

/// An input that is open and has not been decoded.
pub(crate) struct Job<'a> {
    pub(crate) session: Session,
    pub(crate) driver: Driver,
    output: SharedOutput<'a>,
    report: &'a mut Report,
}

impl<'a> Job<'a> {
    /// With `clocks`, the analysis is told of time and cycles, which makes decoding slower.
    pub(crate) fn open(
        flags: &InputFlags,
        clocks: bool,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Result<Self, Failure> {
        let mut request = Request::default();
        request.options.detail = Detail::Transitions;
        request.options.share_code = true;
        request.options.marks = true;
        // A stale return address would count instructions that never ran.
        request.options.set_recovery(Recovery::Cautious);
        request.options.track_time = clocks;
        request.options.report_time = clocks;
        let session = Session::open(flags, request, output, report)?;
        let is_selective = flags.selection.resolve(session.input(), true)? != Selection::default();
        let threads = session.input().perf_data().map(|data| data.threads()).unwrap_or_default();
        let scale = clocks.then(|| scale_of(&session));
        let advice = Advice::new(session.input().is_bundle());
        let driver = Driver::new(session.symbolizer(), &threads, scale, advice, is_selective);
        Ok(Self { session, driver, output: Rc::new(RefCell::new(output)), report })
    }

    pub(crate) fn output(&self) -> SharedOutput<'a> {
        Rc::clone(&self.output)
    }

    /// Fails at once if the input is known to have no cycles.
    pub(crate) fn expect_cycles(&self) -> Result<(), Failure> {
        match self.session.input().perf_data() {
            Some(data) if data.settings().cyc_threshold.is_none() => {
                Err(Failure::Fatal(self.driver.findings.advice.no_cycles.into()))
            }
            _ => Ok(()),
        }
    }

    /// Shows the whole input to `analysis`, unless that fails before the end.
    pub(crate) fn run(self, analysis: &mut impl Analysis) -> Result<(Code, Findings), Failure> {
        let Self { mut session, mut driver, output, report } = self;
        driver.prepare(session.reader_mut(), analysis);
        loop {
            let Some(item) = session.next(&mut output.borrow_mut(), report) else { break };
            driver.show(&item, session.reader(), analysis);
            if analysis.has_failed() {
                return Ok((driver.code, driver.findings));
            }
        }
        driver.finish(session.reader(), analysis);
        session.finish(report)?;
        Ok((driver.code, driver.findings))
    }

    /// Builds a call tree for each thread or, without `by_thread`, one for all.
    pub(crate) fn build_trees(
        mut self,
        by_thread: bool,
    ) -> Result<(BuiltTrees, Findings), Failure> {
        if by_thread {
            self.driver.code.functions.name_per_thread();
        }
        let mut stacks = Stacks::new(Trees::new(by_thread));
        let (code, findings) = self.run(&mut stacks)?;
        Ok((stacks.into_trees(&code.functions, &findings), findings))
    }

    /// Tells `timeline` of every call. The inner error is the timeline's own.
    pub(crate) fn feed(
        mut self,
        timeline: &mut dyn Timeline,
    ) -> Result<io::Result<Findings>, Failure> {
        self.driver.code.functions.name_per_thread();
        let mut stacks = Stacks::new(TimelineFeed::new(timeline));
        let (_, findings) = self.run(&mut stacks)?;
        Ok(stacks.close().map(|()| findings))
    }
}
