//! Driving a dumper through each trace of the input, with the help of other threads.

use crate::{
    dumper::{Dumper, Tally},
    flags::Flags,
    parallel::{CHUNK_SIZE, Workers},
    printer::{Printer, SidebandRecords},
    selected::SelectedRanges,
    templates::Templates,
};
use libipt::{Bytes, Config, Errata, Error, ErrorKind, Trace, packet::PacketReader};
use libipt_cli::{Failure, Output, RawTrace, Report};
use libipt_recording::{
    Cause, Losses, Padding, Selection,
    perf::{PerfData, Source},
    sideband::Sideband,
};
use std::{ops::Range, sync::Arc};

/// Prints traces and tells the report what is wrong with them.
pub(crate) struct Listing<'a> {
    flags: &'a Flags,
    config: &'a Config,
    selection: &'a Selection,
    output: &'a mut Output,
    report: &'a mut Report,
    templates: Arc<Templates>,
    /// The bytes in the traces that are done.
    done: u64,
    /// The stream of the current trace, in a perf.data.
    source: Option<Source>,
    /// Where the current trace starts.
    start: Option<u64>,
    /// Where it is cut off.
    cut_off_at: Option<u64>,
    /// Some trace had a place to start.
    pub(crate) has_started: bool,
    /// Some packet was selected.
    pub(crate) has_selected: bool,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(
        flags: &'a Flags,
        config: &'a Config,
        selection: &'a Selection,
        output: &'a mut Output,
        report: &'a mut Report,
    ) -> Self {
        let templates = Arc::new(Templates::new(flags.layout));
        Self {
            flags,
            config,
            selection,
            output,
            report,
            templates,
            done: 0,
            source: None,
            start: None,
            cut_off_at: None,
            has_started: false,
            has_selected: false,
        }
    }

    pub(crate) fn raw(&mut self, raw: &RawTrace, sideband: &Sideband) -> Result<(), Failure> {
        let records = (!sideband.is_empty()).then(|| {
            let format = self.flags.record_format.0;
            let mut records =
                SidebandRecords { notes: sideband.notes(), format, errors: Vec::new() };
            while let Some(error) = records.notes.next_error() {
                records.print(error, true, self.output);
            }
            records
        });
        let padding = self.output.waiting(|| Padding::of(&raw.trace));
        let mut dumper = self.dumper(&raw.trace, records);
        self.dump(&mut dumper)?;
        if let Some(records) = &mut dumper.printer.records {
            while let Some(note) = records.notes.next_due(u64::MAX) {
                records.print(note, self.selection.to.is_none(), self.output);
                self.output.drain()?;
            }
        }
        self.record(&mut dumper);
        let losses = self.report.losses_mut();
        losses.skipped_bytes += padding.skipped_before(self.start.unwrap_or(0));
        self.cut_off_at.into_iter().for_each(|offset| losses.add_cut_off(None, offset));
        Ok(())
    }

    pub(crate) fn perf_data(&mut self, data: &PerfData) -> Result<(), Failure> {
        let Selection { pids, tids, cpus, .. } = self.selection;
        let names_threads = !pids.is_empty() || !tids.is_empty();
        let ranges = names_threads.then(|| SelectedRanges::find(data, self.config, self.selection));
        self.report.set_losses(Losses::of_defects(data));
        for stream in data.streams() {
            let source = stream.source();
            self.source = Some(source);
            let is_selected = ranges.as_ref().is_none_or(|ranges| ranges.include(source))
                && (cpus.is_empty() || matches!(source, Source::Cpu(cpu) if cpus.contains(&cpu)));
            if is_selected {
                writeln!(self.output, "[{source}]");
            }
            for (number, piece) in stream.pieces().iter().enumerate() {
                let padding = Padding::of(piece.trace());
                let mut dumper = self.dumper(piece.trace(), None);
                match ranges.as_ref().filter(|_| is_selected) {
                    Some(ranges) => self.dump_parts(&mut dumper, ranges.of(source, number))?,
                    None => {
                        dumper.printer.is_muted = !is_selected;
                        self.dump(&mut dumper)?;
                    }
                }
                let losses = self.report.losses_mut();
                losses.skipped_bytes += padding.skipped_before(self.start.unwrap_or(piece.size()));
                if let Some(gap) = piece.gap_after() {
                    losses.add_gap(gap);
                    if is_selected {
                        writeln!(self.output, "[gap: {gap}]");
                    }
                } else if let Some(offset) = self.cut_off_at {
                    losses.add_cut_off(self.source, offset);
                }
                // A reader only releases what lies megabytes behind it in the same piece.
                let before = self.done;
                self.done += piece.size();
                if before >> 23 != self.done >> 23 {
                    data.release_memory();
                }
            }
        }
        Ok(())
    }

    /// A dumper for the next trace.
    fn dumper(&mut self, trace: &Trace, records: Option<SidebandRecords>) -> Dumper {
        self.start = None;
        self.cut_off_at = None;
        let window = self.selection.from.unwrap_or(0)..=self.selection.to.unwrap_or(u64::MAX);
        let printer = Printer::new(self.flags.layout, self.config.clone(), window, records);
        Dumper::new(trace.clone(), printer, Arc::clone(&self.templates))
    }

    /// Reads the whole trace, and prints the packets that start in `parts`.
    fn dump_parts(&mut self, dumper: &mut Dumper, parts: &[Range<u64>]) -> Result<(), Failure> {
        let edges = parts.iter().flat_map(|part| [(part.start, true), (part.end, false)]);
        for (until, is_muted) in edges.chain([(u64::MAX, true)]) {
            dumper.printer.is_muted = is_muted;
            self.dump_until(dumper, until)?;
        }
        Ok(())
    }

    fn dump(&mut self, dumper: &mut Dumper) -> Result<(), Failure> {
        // Workers cannot know which sideband records are printed already.
        let threads = if dumper.printer.records.is_some() { 1 } else { self.flags.run.threads() };
        // The first lines do not wait for a worker, and a short trace starts none.
        self.dump_until(dumper, CHUNK_SIZE)?;
        let parallel = threads > 1 && !dumper.is_finished();
        let mut workers = parallel.then(|| Workers::start(threads)).flatten();
        let mut number = 1;
        while !dumper.is_finished() {
            if let Some(workers) = &mut workers {
                self.take_chunk(dumper, workers, number)?;
            }
            number += 1;
            self.dump_until(dumper, number * CHUNK_SIZE)?;
        }
        Ok(())
    }

    fn dump_until(&mut self, dumper: &mut Dumper, until: u64) -> Result<(), Failure> {
        while dumper.is_before(until) {
            dumper.step(until, self.output);
            self.record(dumper);
            self.output.drain()?;
            self.output.progress(|| self.done + dumper.offset());
        }
        Ok(())
    }

    /// Prints chunk `number` if its worker guessed right.
    fn take_chunk(
        &mut self,
        dumper: &mut Dumper,
        workers: &mut Workers,
        number: u64,
    ) -> Result<(), Failure> {
        let Some(mut chunk) = self.output.waiting(|| workers.rendered(number, dumper)) else {
            return Ok(());
        };
        self.dump_until(dumper, chunk.start)?;
        if dumper.state() == chunk.assumed {
            self.output.write_through(chunk.text.as_bytes())?;
            self.record(&mut chunk.dumper);
            dumper.go_on_from(&chunk.dumper);
            dumper.release_behind();
            self.output.progress(|| self.done + dumper.offset());
        }
        workers.recycle(chunk.text);
        Ok(())
    }

    fn record(&mut self, dumper: &mut Dumper) {
        let Tally { errors, skipped_bytes, overflows, start, cut_off_at, has_selected } =
            std::mem::take(&mut dumper.tally);
        self.has_started |= start.is_some();
        self.has_selected |= has_selected;
        self.start = self.start.or(start);
        self.cut_off_at = self.cut_off_at.or(cut_off_at);
        self.report.losses_mut().skipped_bytes += skipped_bytes;
        self.report.losses_mut().overflows += overflows;
        for error in &errors {
            self.report.losses_mut().add_error(error, Cause::Own, self.source);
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

/// The packets of `trace` that cannot be read.
fn packet_errors(trace: Bytes, errata: Errata) -> Vec<Error> {
    let mut reader = PacketReader::new(trace, errata);
    let next_error = || {
        reader.sync_forward()?;
        std::iter::from_fn(|| reader.read().transpose()).find_map(Result::err)
    };
    std::iter::from_fn(next_error).filter(|error| error.kind() != ErrorKind::Truncated).collect()
}
