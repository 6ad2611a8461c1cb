//! What was lost or looks wrong, gathered for one summary at the end.

use libipt::{Error, ErrorKind};
use std::collections::BTreeMap;

/// Gathers what was lost or looks wrong. [`run`](crate::run) prints it to standard error.
#[derive(Debug, Default)]
pub struct Report {
    strict: bool,
    errors: BTreeMap<&'static str, u64>,
    skipped_bytes: u64,
    overflows: u64,
    notes: Vec<String>,
    lost_otherwise: bool,
}

impl Report {
    /// Makes any loss end the tool with exit status 3.
    pub fn set_strict(&mut self, strict: bool) {
        self.strict = strict;
    }

    /// Counts a decoding error, whether or not it was printed.
    pub fn error(&mut self, error: &Error) {
        match error.kind() {
            ErrorKind::Truncated => self.loss(format!(
                "the trace is truncated: it ends inside the packet at offset {:#x}",
                error.offset()
            )),
            kind => *self.errors.entry(kind.libipt_message()).or_default() += 1,
        }
    }

    /// Counts bytes of trace that were passed over in search of a PSB.
    pub fn skipped(&mut self, bytes: u64) {
        self.skipped_bytes += bytes;
    }

    /// Counts overflows of the processor's trace buffer.
    pub fn overflows(&mut self, count: u64) {
        self.overflows += count;
    }

    /// Adds a line of advice, unless it is there already.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    /// Adds a line about something lost, which `--strict` does not accept.
    pub fn loss(&mut self, text: impl Into<String>) {
        self.lost_otherwise = true;
        self.note(text);
    }

    pub(crate) fn fails_strictly(&self) -> bool {
        let counted = self.skipped_bytes != 0 || self.overflows != 0 || !self.errors.is_empty();
        self.strict && (counted || self.lost_otherwise)
    }

    pub(crate) fn summary(&self) -> Vec<String> {
        let errors = self.errors.iter().map(|(kind, count)| format!("{count} errors: {kind}"));
        let mut lines: Vec<String> = errors.collect();
        if self.skipped_bytes != 0 {
            lines.push(format!("{} bytes skipped", self.skipped_bytes));
        }
        if self.overflows != 0 {
            lines.push(format!("{} overflows", self.overflows));
        }
        lines.extend(self.notes.iter().cloned());
        lines
    }
}
