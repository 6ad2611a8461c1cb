//! The library's way into the analyses.

use crate::{
    analysis::{
        calls::Calls,
        driver::Driver,
        needs::{Error, Needs},
        pass::{Pass, decoder_options},
        profile::Profile,
        sampler::{Probe, Sampler},
        samples::{Samples, StackSink},
        sampling::Sampling,
        summary::Summary,
    },
    export::{Measure, Perfetto},
};
use libipt_recording::{Input, Reader, Selection, perf::CodeSearch, symbols::Symbolizer};
use std::io::{self, Write};

/// A recording, and how to analyse it. See the [crate's example](crate).
///
/// Each result takes one pass over the input, so a trace [from a pipe](libipt::Trace::from_reader)
/// is good for one. The examples below have an analyzer of `samples/matmul.perf.data`.
#[derive(Clone, Debug)]
pub struct Analyzer {
    input: Input,
    search: CodeSearch,
    selection: Selection,
    threads: usize,
    timing: bool,
    by_thread: bool,
}

impl Analyzer {
    /// Analyses all of `input`. Separate debug files are looked for as `search` says.
    pub fn new(input: &Input, search: &CodeSearch) -> Self {
        Self {
            input: input.clone(),
            search: search.clone(),
            selection: Selection::default(),
            threads: 1,
            timing: true,
            by_thread: false,
        }
    }

    /// Analyses only this part.
    #[must_use]
    pub fn select(self, selection: &Selection) -> Self {
        Self { selection: selection.clone(), ..self }
    }

    /// The most threads that decode, the caller's included; at first one. No result depends on it.
    #[must_use]
    pub fn decoding_threads(self, threads: usize) -> Self {
        Self { threads: threads.max(1), ..self }
    }

    /// Whether profiles, calls and timelines have times; at first they do. Without them decoding is
    /// faster.
    #[must_use]
    pub fn timing(self, timing: bool) -> Self {
        Self { timing, ..self }
    }

    /// Whether a profile has a call tree for each traced thread; at first it has one for all.
    #[must_use]
    pub fn by_thread(self, by_thread: bool) -> Self {
        Self { by_thread, ..self }
    }

    /// The call trees, as `ptstat top` and `ptstat calls` show them.
    ///
    /// # Errors
    /// [`Error::NoTrace`].
    pub fn profile(&self) -> Result<(Profile, Summary), Error> {
        let mut reader = self.reader(self.timing);
        let pass = Pass { source: &mut reader, driver: self.stack_driver(self.timing) };
        let (built, _, findings) = pass.build_trees(self.by_thread)?;
        Ok((built.profile, Summary::new(&reader, &findings, built.unsure, built.notes)))
    }

    /// Every call and return, decoded as they are asked for.
    ///
    /// ```
    /// use ptstat::CallEventKind::{Call, Return};
    #[doc = include_str!("open_sample.md")]
    ///
    /// // What the first call of `fill` took. The rest of the trace is not decoded.
    /// let mut calls = analyzer.calls();
    /// let (mut start, mut took) = (0, 0);
    /// while let Some(event) = calls.next() {
    ///     match event.kind {
    ///         Call(it) if calls.function(it).name() == "fill" => start = event.instructions,
    ///         Return(it) if calls.function(it).name() == "fill" => {
    ///             took = event.instructions - start;
    ///             break;
    ///         }
    ///         _ => {}
    ///     }
    /// }
    /// assert!(calls.finish()?.losses().is_empty());
    ///
    /// let (profile, _) = analyzer.profile()?;
    /// let both = profile.stacks().find(|stack| stack.function().name() == "fill").unwrap();
    /// assert_eq!(2 * took, both.figures().inclusive.instructions);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn calls(&self) -> Calls {
        Calls::new(Pass {
            source: self.reader(self.timing),
            driver: self.stack_driver(self.timing),
        })
    }

    /// The stacks on which `probe` fires, without skid, as `ptstat sample --by stack` shows them.
    ///
    /// ```
    /// use ptstat::{Counter, Probe};
    #[doc = include_str!("open_sample.md")]
    ///
    /// let probe = Probe::counter(Counter::FloatOperations, 10_000.try_into()?);
    /// let (samples, _) = analyzer.samples(&probe)?;
    /// let (stack, count) = samples.stacks().next().unwrap();
    /// assert_eq!(Vec::from_iter(stack.iter().map(|it| it.name())), ["matmul", "main", "_start"]);
    /// assert_eq!(count, 200); // it does two million operations
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    /// There is no trace, or it lacks the clock that `probe` counts.
    pub fn samples(&self, probe: &Probe) -> Result<(Samples, Summary), Error> {
        let mut sampler = Sampler::new(vec![probe.clone()]);
        let needs = Needs::of(sampler.probes());
        needs.check_settings(self.input.perf_data())?;
        let mut reader = self.reader(needs.clocks());
        let pass = Pass { source: &mut reader, driver: self.driver(needs.clocks()) };
        let mut stacks = StackSink::new();
        let (code, findings) = pass.run(&mut Sampling::new(&mut sampler, &mut stacks))?;
        needs.check_findings(&findings)?;
        let built = stacks.into_trees(&code.functions, &findings);
        let notes = built.notes.iter().cloned().chain(code.forms().caveat().map(Into::into));
        let summary = Summary::new(&reader, &findings, built.unsure, notes);
        Ok((Samples::new(built, &sampler), summary))
    }

    /// Writes a timeline for Perfetto while it decodes: a track for each thread, and a slice for
    /// each call and each untraced stretch. A nanosecond on it is one unit of `measure`. Give it a
    /// buffered writer.
    ///
    /// # Errors
    /// `out` fails. Or the [`io::Error`] holds an [`Error`]: there is no trace, or no time to measure.
    pub fn write_perfetto(&self, measure: Measure, out: impl Write) -> io::Result<Summary> {
        let clocks = self.timing && measure == Measure::Time;
        let mut reader = self.reader(clocks);
        let pass = Pass { source: &mut reader, driver: self.stack_driver(clocks) };
        let (closed, findings) = pass.feed(Perfetto::new(out, Some(measure)))?;
        closed.result?;
        measure.check(findings.time_unit)?;
        Ok(Summary::new(&reader, &findings, closed.unsure, None))
    }

    fn reader(&self, clocks: bool) -> Reader {
        let mut options = decoder_options(clocks);
        options.threads = self.threads;
        Reader::new(&self.input, options, &self.selection)
    }

    fn driver(&self, clocks: bool) -> Driver {
        let (data, config) = (self.input.perf_data(), self.input.config());
        Driver::for_input(data, config, Symbolizer::new(&self.search), &self.selection, clocks)
    }

    /// For an analysis of call stacks alone, which counts nothing but instructions.
    fn stack_driver(&self, clocks: bool) -> Driver {
        let mut driver = self.driver(clocks);
        driver.code.ignore_forms();
        driver
    }
}
