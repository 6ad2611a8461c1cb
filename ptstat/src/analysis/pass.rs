//! One pass over a recording, the same for the library and the tool: how it is decoded, and the loop
//! that shows it to an analysis.

use crate::analysis::{
    Analysis,
    clock::Scale,
    code::Code,
    driver::{Driver, Findings},
    needs::Error,
    stacks::{BuiltTrees, Closed, Stacks, TimelineFeed, Trees},
    timeline::Timeline,
};
use libipt::{
    Config,
    flow::{Detail, Options, Recovery},
};
use libipt_recording::{Item, Reader, Selection, perf::PerfData, symbols::Symbolizer};
use std::borrow::BorrowMut;

/// How every analysis wants its input decoded. With `clocks`, it is told of time and cycles, which
/// makes decoding slower.
pub(crate) fn decoder_options(clocks: bool) -> Options {
    let mut options = Options::default();
    options.detail = Detail::Transitions;
    options.share_code = true;
    options.marks = true;
    // A stale return address would count instructions that never ran.
    options.set_recovery(Recovery::Cautious);
    options.track_time = clocks;
    options.report_time = clocks;
    options
}

/// How long a tick of an input's clock takes.
pub(crate) fn scale_of(data: Option<&PerfData>, config: &Config) -> Scale {
    Scale::new(data.and_then(PerfData::timebase), config.clock.nominal_freq)
}

/// A reader, and whatever else looks at its items.
pub(crate) trait Source: Sized {
    type Error;

    fn next(&mut self) -> Option<Item>;

    fn reader(&self) -> &Reader;

    fn reader_mut(&mut self) -> &mut Reader;

    /// To be called after the last item. Fails if nothing could be decoded.
    fn finish(self) -> Result<(), Self::Error>;

    /// Runs `pass`. A source that selects more narrowly than its reader hides the rest here.
    fn show_selected(
        pass: Pass<Self>,
        analysis: &mut impl Analysis,
    ) -> Result<(Code, Findings), Self::Error> {
        pass.run_whole(analysis)
    }
}

impl<R: BorrowMut<Reader>> Source for R {
    type Error = Error;

    #[inline]
    fn next(&mut self) -> Option<Item> {
        Iterator::next(self.reader_mut())
    }

    #[inline]
    fn reader(&self) -> &Reader {
        self.borrow()
    }

    #[inline]
    fn reader_mut(&mut self) -> &mut Reader {
        self.borrow_mut()
    }

    fn finish(self) -> Result<(), Error> {
        self.reader().found_psb().then_some(()).ok_or(Error::NoTrace)
    }
}

/// An input that is open, and the driver that shows it.
pub(crate) struct Pass<S> {
    pub(crate) source: S,
    pub(crate) driver: Driver,
}

impl Driver {
    /// For a reader of `selection` that has the [`decoder_options`] for the same `clocks`.
    pub(crate) fn for_input(
        data: Option<&PerfData>,
        config: &Config,
        symbolizer: Symbolizer,
        selection: &Selection,
        clocks: bool,
    ) -> Self {
        let threads = data.map(PerfData::threads).unwrap_or_default();
        let scale = clocks.then(|| scale_of(data, config));

        Self::new(symbolizer, &threads, scale, *selection != Selection::default())
    }
}

impl<S: Source> Pass<S> {
    /// To be called once, before the first [`advance`](Self::advance).
    pub(crate) fn start(&mut self, analysis: &mut impl Analysis) {
        self.driver.prepare(self.source.reader_mut(), analysis);
    }

    /// Shows `analysis` the next item. At the end it lets the analysis settle, and returns false.
    #[inline]
    pub(crate) fn advance(&mut self, analysis: &mut impl Analysis) -> bool {
        let Some(item) = self.source.next() else {
            self.driver.finish(self.source.reader(), analysis);
            return false;
        };
        self.driver.show(&item, self.source.reader(), analysis);
        true
    }

    /// Shows what is selected of the input to `analysis`, unless that fails before the end.
    pub(crate) fn run(self, analysis: &mut impl Analysis) -> Result<(Code, Findings), S::Error> {
        S::show_selected(self, analysis)
    }

    /// The same with all that the reader yields.
    pub(crate) fn run_whole(
        mut self,
        analysis: &mut impl Analysis,
    ) -> Result<(Code, Findings), S::Error> {
        self.start(analysis);
        while self.advance(analysis) {
            if analysis.has_failed() {
                return Ok((self.driver.code, self.driver.findings));
            }
        }
        self.source.finish()?;
        Ok((self.driver.code, self.driver.findings))
    }

    /// Builds a call tree for each thread or, without `by_thread`, one for all.
    pub(crate) fn build_trees(
        mut self,
        by_thread: bool,
    ) -> Result<(BuiltTrees, Code, Findings), S::Error> {
        if by_thread {
            self.driver.code.functions.name_per_thread();
        }
        let mut stacks = Stacks::new(Trees::new(by_thread));
        let (code, findings) = self.run(&mut stacks)?;
        Ok((stacks.into_trees(&code.functions, &findings), code, findings))
    }

    /// The analysis that tells `timeline` of every call.
    pub(crate) fn feeder<T: Timeline>(&mut self, timeline: T) -> Stacks<TimelineFeed<T>> {
        self.driver.code.functions.name_per_thread();
        Stacks::new(TimelineFeed::new(timeline))
    }

    /// Tells `timeline` of every call, until it fails.
    pub(crate) fn feed<T: Timeline>(
        mut self,
        timeline: T,
    ) -> Result<(Closed<T>, Findings), S::Error> {
        let mut stacks = self.feeder(timeline);
        let (_, findings) = self.run(&mut stacks)?;
        Ok((stacks.close(), findings))
    }
}
