//! Following the code of the input, with everything that is lost going to the report.

use crate::{
    Access, Failure, Input, Output, Report,
    flags::{InputFlags, ProcessorFlags},
};
use libipt::{
    Config, Error,
    flow::{Decoder, Detail, Options, Step, Stream},
};
use libipt_recording::{Item, Loss, Reader, Selection, perf::CodeSearch, symbols::Symbolizer};

/// How a tool wants its input decoded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Request {
    /// The number of threads comes from the flags. With `track_time`, missing clock flags are
    /// pointed out.
    pub options: Options,
    /// Keep the calibration of cycles across an overflow.
    pub keeps_calibration: bool,
    /// Yield only the last so many instructions.
    pub last: Option<u64>,
    /// The tool will [read the input again](Session::reread), so a pipe must be copied first.
    pub rereads: bool,
}

/// The opened input of a tool that follows the code: call [`next`](Self::next) until it yields
/// nothing, and then [`finish`](Self::finish).
#[derive(Debug)]
pub struct Session {
    input: Input,
    decodable: libipt_recording::Input,
    processor: ProcessorFlags,
    config: Config,
    search: CodeSearch,
    selection: Selection,
    request: Request,
    reader: Reader,
    left_out: u64,
    needs_clock: bool,
    /// There is a selection, and nothing in it has come so far.
    awaits_selected: bool,
}

impl Session {
    /// Opens what `flags` name.
    pub fn open(
        flags: &InputFlags,
        mut request: Request,
        output: &mut Output,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        flags.check_default()?;
        report.set_strict(flags.run.strict);
        let mut search = flags.code_search()?;
        let space = flags.image.load(output, report)?;
        let is_random = request.last.is_some() || request.rereads;
        let access = if is_random { Access::Random } else { Access::Forward };
        let input = Input::open(flags.trace(), access, output, report)?;
        let sideband = flags.sideband.load(&input, true, report)?;
        let selection = flags.selection.resolve(&input, !sideband.is_empty())?;
        let has_window = selection.from.or(selection.to).is_some();
        let needs_clock = request.options.track_time || has_window || !sideband.is_empty();

        let mut config = flags.processor.config(&input, report);
        config.clock.keep_calibration_on_overflow = request.keeps_calibration;
        if !flags.filter.filters.is_empty() {
            config.filters.clone_from(&flags.filter.filters);
        }
        let decodable = match &input {
            Input::Raw(raw) => {
                if search.vmlinux.is_some() {
                    report
                        .note("--vmlinux is for a perf.data; a raw trace takes --elf FILE[:BASE]");
                }
                let trace = raw.trace.clone();
                let mut decodable =
                    libipt_recording::Input::with_sideband(trace, config.clone(), space, sideband);
                decodable.add_jitdumps(&search);
                decodable
            }
            Input::Perf(perf) => {
                report.set_recording(&perf.data, &space);
                search.extra = space;
                let mut decodable = libipt_recording::Input::perf(&perf.data, search.clone());
                decodable.config_mut().clone_from(&config);
                decodable
            }
        };

        request.options.threads = flags.run.threads();
        request.options.emulated_ptwrite = flags.emulated_ptwrite;
        let (reader, left_out) = match request.last {
            Some(count) => Reader::last(&decodable, request.options, &selection, count)
                .map_err(|error| Failure::file(&flags.trace().path, error))?,
            None => {
                output.start_progress(input.size());
                (Reader::new(&decodable, request.options, &selection), 0)
            }
        };
        Ok(Self {
            processor: flags.processor.clone(),
            awaits_selected: selection != Selection::default() && request.last != Some(0),
            input,
            decodable,
            config,
            search,
            selection,
            request,
            reader,
            left_out,
            needs_clock,
        })
    }

    /// What is being decoded.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The part of the input that the flags select.
    pub fn selection(&self) -> &Selection {
        &self.selection
    }

    /// How it was recorded, with the flags applied.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The reader, for looking into the last item.
    #[inline]
    pub fn reader(&self) -> &Reader {
        &self.reader
    }

    /// Another reader of the input, of which the report is told nothing. It needs
    /// [`Request::rereads`].
    pub fn reread(&self, mut options: Options) -> Reader {
        options.threads = self.request.options.threads;
        options.emulated_ptwrite = self.request.options.emulated_ptwrite;
        Reader::new(&self.decodable, options, &self.selection)
    }

    /// A symbolizer that looks for debug files where the flags say.
    pub fn symbolizer(&self) -> Symbolizer {
        Symbolizer::new(&self.search)
    }

    /// The reader, for settings that must come before the first item.
    pub fn reader_mut(&mut self) -> &mut Reader {
        &mut self.reader
    }

    /// Under [`Request::last`]: how many instructions of the first step are not among the last.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }

    /// The next item. The report has already taken from it what explains a loss.
    #[inline]
    pub fn next(&mut self, output: &mut Output, report: &mut Report) -> Option<Item> {
        let item = output.waiting(|| self.reader.next())?;
        output.progress(|| self.reader.position());
        match &item {
            Item::Step(Step::Block(_) | Step::Run(_)) => self.awaits_selected = false,
            other => self.take_note(other, output, report),
        }
        Some(item)
    }

    fn take_note(&mut self, item: &Item, output: &mut Output, report: &mut Report) {
        self.awaits_selected &= !matches!(item, Item::Step(Step::Event(_)) | Item::Error(_));
        match item {
            Item::Error(error) | Item::Hidden(Loss::Error(error)) => {
                let pid = self.reader.context().thread.as_ref().map(|thread| thread.pid);
                report.locate_error(error, self.reader.space(), pid);
                output.waiting(|| self.try_errata(error, report));
            }
            Item::Sideband(note) => report.sideband(note),
            _ => {}
        }
    }

    fn try_errata(&self, error: &Error, report: &mut Report) {
        // A perf.data names its processor.
        let (Input::Raw(raw), true) = (&self.input, self.config.errata.is_empty()) else { return };
        report.try_errata(error, &raw.trace, |part, errata| {
            let mut config = self.config.clone();
            let mut options = self.request.options;
            config.errata = errata;
            options.detail = Detail::Blocks;
            options.threads = 1;
            let image = self.reader.decoder().stream().image().clone();
            Decoder::new(Stream::new(part, &config, image), options)
                .filter_map(Result::err)
                .collect()
        });
    }

    /// Hands the reader's ledger to the report, and fails if nothing could be decoded.
    pub fn finish(self, report: &mut Report) -> Result<(), Failure> {
        // For tests and tuning; see docs/architecture.md.
        if std::env::var_os("PT_DECODER_STATS").is_some() {
            report.note(format!("{:?}", self.reader.decoder().stats()));
        }
        if self.reader.found_psb() {
            report.set_losses(self.reader.losses());
        }
        self.input.finish(self.reader.found_psb())?;
        for (file, problem) in self.reader.problems() {
            report.problem(file, problem);
        }
        self.reader.caveats().iter().for_each(|caveat| report.note(caveat.to_string()));
        if self.awaits_selected {
            report.nothing_selected(&self.input);
        }
        if self.needs_clock {
            self.processor.check_clock(&self.input, &self.config, report);
        }
        // The process is about to end, which frees the caches and the files faster.
        std::mem::forget(self);
        Ok(())
    }
}
