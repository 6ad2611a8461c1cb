//! Driving a dumper through a whole trace, with the help of other threads.

use crate::{
    dumper::{Dumper, Findings},
    parallel::{CELL, Workers},
    printer::Printer,
};
use libipt::Trace;
use libipt_cli::{Failure, Output, Report};

/// Prints traces and tells the report what is wrong with them.
pub(crate) struct Listing<'a> {
    output: &'a mut Output,
    report: &'a mut Report,
    threads: usize,
    pub(crate) has_packets: bool,
}

impl<'a> Listing<'a> {
    pub(crate) fn new(output: &'a mut Output, report: &'a mut Report, threads: usize) -> Self {
        Self { output, report, threads, has_packets: false }
    }

    pub(crate) fn dump(&mut self, trace: Trace, printer: Printer) -> Result<(), Failure> {
        let mut dumper = Dumper::new(trace, printer);
        // The first lines do not wait for a worker, and a short trace starts none.
        self.dump_until(&mut dumper, CELL)?;
        let parallel = self.threads > 1 && !dumper.is_finished();
        let mut workers = parallel.then(|| Workers::start(self.threads)).flatten();
        let mut cell = 1;
        while !dumper.is_finished() {
            if let Some(workers) = &mut workers {
                self.take_piece(&mut dumper, workers, cell)?;
            }
            cell += 1;
            self.dump_until(&mut dumper, cell * CELL)?;
        }
        Ok(())
    }

    fn dump_until(&mut self, dumper: &mut Dumper, until: u64) -> Result<(), Failure> {
        while dumper.is_before(until) {
            dumper.step(until, self.output);
            self.record(&mut dumper.findings);
            self.output.drain()?;
        }
        self.output.progress(|| dumper.offset());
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
            self.record(&mut piece.scout.findings);
            dumper.go_on_from(&piece.scout);
            dumper.release_behind();
        }
        workers.recycle(piece.text);
        Ok(())
    }

    fn record(&mut self, findings: &mut Findings) {
        let findings = std::mem::take(findings);
        self.has_packets |= findings.has_packets;
        findings.errors.iter().for_each(|error| self.report.error(error));
        self.report.skipped(findings.skipped_bytes);
        self.report.overflows(findings.overflows);
    }
}
