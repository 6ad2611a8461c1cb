//! Following the code of the input, with everything that is lost going to the report.

use crate::{Failure, Input, Output, Report, flags::InputFlags};
use libipt::{
    Config, Error,
    event::EventKind,
    flow::{Decoder, Options, Step, Stream},
    image::Image,
};
use libipt_recording::AddressSpace;

/// The opened input of a tool that follows the code.
pub struct Session {
    input: Input,
    config: Config,
    space: AddressSpace,
    decoder: Decoder,
}

impl Session {
    /// Opens what `flags` name.
    pub fn open(
        flags: &InputFlags,
        mut options: Options,
        keep_calibration: bool,
        output: &mut Output,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        report.set_strict(flags.run.strict);
        let input = Input::open(flags.trace(), output, report)?;
        let mut config = flags.processor.config(&input, report);
        config.filters.extend(&flags.filter.filters);
        config.clock.keep_calibration_on_overflow = keep_calibration;
        let space = flags.image.load(output, report)?;
        let sideband = flags.sideband.load(&input, true, report)?;
        let (Input::Raw(raw), true, None, None) =
            (&input, sideband.is_empty(), &flags.sysroot, &flags.vmlinux)
        else {
            return Err(Failure::Fatal("only raw traces without sideband can be followed".into()));
        };
        let mut image = Image::new();
        for mapping in space.mappings() {
            image.map(*mapping.addresses.start(), mapping.bytes().unwrap_or_default());
        }
        options.threads = flags.run.threads();
        let decoder = Decoder::new(Stream::new(raw.trace.clone(), &config, image), options);
        output.start_progress(input.size());
        Ok(Self { input, config, space, decoder })
    }

    /// The decoder, for looking into the last step.
    pub fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The next step or error.
    #[inline]
    pub fn next(
        &mut self,
        output: &mut Output,
        report: &mut Report,
    ) -> Option<Result<Step, Error>> {
        let step = output.waiting(|| self.decoder.next())?;
        output.progress(|| self.decoder.step_offset());
        match &step {
            Ok(Step::Event(event)) if event.kind() == EventKind::Overflow => report.overflows(1),
            Err(error) => report.flow_error(error, &self.space),
            Ok(_) => {}
        }
        Some(step)
    }

    /// To be called after the last step.
    pub fn finish(
        self,
        flags: &InputFlags,
        uses_time: bool,
        report: &mut Report,
    ) -> Result<(), Failure> {
        let coverage = self.decoder.stream().coverage();
        report.skipped(coverage.skipped_bytes);
        if uses_time {
            flags.processor.check_clock(&self.input, &self.config, report);
        }
        self.input.finish(coverage.first_psb.is_some())
    }
}
