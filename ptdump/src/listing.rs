//! Driving a dumper through each trace of the input, with the help of other threads.

use crate::{
    dumper::{Dumper, Findings},
    flags::Flags,
    parallel::{CELL, Workers},
    printer::{Printer, Records, Times},
    templates::Templates,
};
use libipt::{Bytes, Config, Errata, Trace, packet::PacketReader};
use libipt_cli::{Failure, Output, RawTrace, Report};
use libipt_recording::{
    perf::{PerfData, Source},
    sideband::Sideband,
};
use std::{ops::RangeInclusive, sync::Arc};

type Window = Option<RangeInclusive<u64>>;

/// Prints traces and tells the report what is wrong with them.
pub(crate) struct Listing<'a> {
    flags: &'a Flags,
    config: &'a Config,
    output: &'a mut Output,
    report: &'a mut Report,
    templates: Arc<Templates>,
    /// The bytes in the traces that are done.
    done: u64,
    /// Where the current trace starts and where it is cut off.
    ends: (Option<u64>, Option<u64>),
    /// Some trace had a place to start.
    pub(crate) has_started: bool,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(
        flags: &'a Flags,
        config: &'a Config,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Self {
        let templates = Arc::new(Templates::new(flags.layout));
        let (done, ends, has_started) = Default::default();
        Self { flags, config, output, report, templates, done, ends, has_started }
    }

    pub(crate) fn raw(
        &mut self,
        raw: &RawTrace,
        window: Window,
        sideband: &Sideband,
    ) -> Result<(), Failure> {
        let records = (!sideband.is_empty()).then(|| {
            let format = self.flags.sideband_format.format_after_quiet;
            let mut records = Records { notes: sideband.notes(), format, errors: Vec::new() };
            while let Some(error) = records.notes.next_error() {
                records.print(error, true, self.output);
            }
            records
        });
        let reaches_end = window.as_ref().is_none_or(|window| *window.end() == u64::MAX);
        let times = window.map(|window| [window].into());
        let mut dumper = self.dump(&raw.trace, times, records)?;
        if let Some(records) = &mut dumper.printer.records {
            while let Some(note) = records.notes.next_due(u64::MAX) {
                records.print(note, reaches_end, self.output);
                self.output.drain()?;
            }
        }
        self.record(&mut dumper);
        let (start, cut_off_at) = self.ends;
        self.report.skipped_start(start.unwrap_or(0), raw.head());
        cut_off_at.into_iter().for_each(|offset| self.report.cut_off(offset));
        Ok(())
    }

    pub(crate) fn perf_data(&mut self, data: &PerfData, window: Window) -> Result<(), Failure> {
        for stream in data.streams() {
            let source = stream.source();
            self.report.set_source(source);
            let on_cpu = self.flags.selection.on_cpu.as_ref();
            let is_selected =
                on_cpu.is_none_or(|cpus| matches!(source, Source::Cpu(cpu) if cpus.contains(&cpu)));
            let times: Option<Times> = if is_selected {
                window.clone().map(|window| [window].into())
            } else {
                Some([].into())
            };
            if is_selected {
                writeln!(self.output, "[{source}]");
            }
            for piece in stream.pieces() {
                self.dump(piece.trace(), times.clone(), None)?;
                self.report.piece_end(piece, self.ends.0, self.ends.1);
                if let Some(gap) = piece.gap_after().filter(|_| is_selected) {
                    writeln!(self.output, "[gap: {gap}]");
                }
                data.release_memory();
            }
        }
        Ok(())
    }

    fn dump(
        &mut self,
        trace: &Trace,
        times: Option<Times>,
        records: Option<Records>,
    ) -> Result<Dumper, Failure> {
        // Workers cannot know which sideband records are printed already.
        let threads = if records.is_some() { 1 } else { self.flags.run.threads() };
        let printer = Printer::new(self.flags.layout, self.config.clone(), times, records);
        let mut dumper = Dumper::new(trace.clone(), printer, Arc::clone(&self.templates));
        self.ends = (None, None);
        // The first lines do not wait for a worker, and a short trace starts none.
        self.dump_until(&mut dumper, CELL)?;
        let parallel = threads > 1 && !dumper.is_finished();
        let mut workers = parallel.then(|| Workers::start(threads)).flatten();
        let mut cell = 1;
        while !dumper.is_finished() {
            if let Some(workers) = &mut workers {
                self.take_piece(&mut dumper, workers, cell)?;
            }
            cell += 1;
            self.dump_until(&mut dumper, cell * CELL)?;
        }
        self.done += dumper.offset();
        Ok(dumper)
    }

    fn dump_until(&mut self, dumper: &mut Dumper, until: u64) -> Result<(), Failure> {
        while dumper.is_before(until) {
            dumper.step(until, self.output);
            self.record(dumper);
            self.output.drain()?;
        }
        self.output.progress(|| self.done + dumper.offset());
        Ok(())
    }

    /// Prints the piece of `cell` if its worker guessed right.
    fn take_piece(
        &mut self,
        dumper: &mut Dumper,
        workers: &mut Workers,
        cell: u64,
    ) -> Result<(), Failure> {
        let Some(mut piece) = self.output.waiting(|| workers.piece(cell, dumper)) else {
            return Ok(());
        };
        self.dump_until(dumper, piece.start)?;
        if dumper.state() == piece.assumed {
            self.output.write_through(piece.text.as_bytes())?;
            self.record(&mut piece.scout);
            dumper.go_on_from(&piece.scout);
            dumper.release_behind();
        }
        workers.recycle(piece.text);
        Ok(())
    }

    fn record(&mut self, dumper: &mut Dumper) {
        let Findings { errors, skipped_bytes, overflows, start, cut_off_at } =
            std::mem::take(&mut dumper.findings);
        self.has_started |= start.is_some();
        self.ends = (self.ends.0.or(start), self.ends.1.or(cut_off_at));
        self.report.skipped(skipped_bytes);
        self.report.overflows(overflows);
        for error in &errors {
            self.report.error(error);
            if self.config.errata.is_empty() {
                self.output
                    .waiting(|| self.report.try_errata(error, dumper.trace(), packet_errors));
            }
        }
        if let Some(records) = &mut dumper.printer.records {
            records.errors.drain(..).for_each(|note| self.report.sideband(&note));
        }
    }
}

/// How many packets of `trace` cannot be read.
fn packet_errors(trace: Bytes, errata: Errata) -> usize {
    let mut reader = PacketReader::new(trace, errata);
    let mut errors = 0;
    while reader.sync_forward().is_some() {
        let mut packets = std::iter::from_fn(|| reader.read().transpose());
        match packets.find_map(Result::err) {
            Some(error) if error.kind() != libipt::ErrorKind::Truncated => errors += 1,
            _ => break,
        }
    }
    errors
}
