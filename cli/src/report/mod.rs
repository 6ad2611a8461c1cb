//! What was lost or looks wrong, gathered for one summary at the end.

mod errata;
mod unmapped;

use crate::{Input, RawTrace, flags::IntendedPlace};
use libipt::{Errata, Error, ErrorKind, Query, packet::PacketReader};
use libipt_recording::{
    CodeFile, CodeSpace, Problem,
    perf::{Gap, PerfData, Source, Stream},
    sideband::{Fault, Note, NoteKind, Warning},
};
use std::{collections::BTreeMap, path::Path};
use unmapped::Unmapped;

/// A hostile file can have something new to say in every record.
const MOST_NOTES: usize = 200;

/// Gathers what was lost or looks wrong. [`run`](crate::run()) prints it to standard error.
#[derive(Debug, Default)]
pub struct Report {
    strict: bool,
    /// The stream of a perf.data that is being decoded.
    source: Option<Source>,
    /// By libipt's text, which is what standard output shows.
    errors: BTreeMap<&'static str, Errors>,
    unmapped: Unmapped,
    skipped_bytes: u64,
    overflows: u64,
    gaps: u64,
    sideband_errors: u64,
    /// How many errors were tried against the errata.
    erratum_trials: u32,
    blames_erratum: bool,
    notes: Vec<String>,
    has_more_notes: bool,
    lost_otherwise: bool,
}

/// The errors of one kind.
#[derive(Debug)]
struct Errors {
    count: u64,
    first: Error,
    source: Option<Source>,
}

impl Report {
    /// Makes any loss end the tool with exit status 3.
    pub fn set_strict(&mut self, strict: bool) {
        self.strict = strict;
    }

    /// Says which stream of a perf.data the next findings are about.
    pub fn set_source(&mut self, source: Source) {
        self.source = Some(source);
        self.unmapped.is_perf_data = true;
    }

    /// Counts a decoding error, whether or not it was printed.
    pub fn error(&mut self, error: &Error) {
        if error.kind() == ErrorKind::Truncated {
            return; // a search for a known address reached the end, and its bytes count as skipped
        }
        let errors = self.errors.entry(error.kind().libipt_message());
        errors.or_insert(Errors { count: 0, first: *error, source: self.source }).count += 1;
    }

    /// Counts an error that came while following the code in `space`.
    pub fn flow_error(&mut self, error: &Error, space: &CodeSpace) {
        self.error(error);
        if let ErrorKind::NoCode { ip } = error.kind() {
            self.unmapped.add(ip, space);
        }
    }

    /// Counts bytes of trace that were passed over in search of a place to go on.
    pub fn skipped(&mut self, bytes: u64) {
        self.skipped_bytes += bytes;
    }

    /// Counts the bytes before the first PSB of a raw trace.
    pub fn skipped_start(&mut self, raw: &RawTrace, first_psb: u64) {
        self.skipped_unless_padding(first_psb, &raw.head);
    }

    /// Counts the bytes before the first PSB of each piece of a perf.data.
    pub fn skipped_starts(&mut self, data: &PerfData) {
        for (number, piece) in data.streams().iter().flat_map(Stream::pieces).enumerate() {
            let mut reader = PacketReader::new(piece.trace().clone(), Errata::empty());
            let mut head = [0; 64];
            let size = reader.copy_at(0, &mut head);
            self.skipped_unless_padding(
                reader.sync_forward().unwrap_or(piece.size()),
                &head[..size],
            );
            if number % 256 == 255 {
                data.release_memory();
            }
        }
    }

    fn skipped_unless_padding(&mut self, bytes: u64, head: &[u8]) {
        if bytes > head.iter().take_while(|&&byte| byte == 0).count() as u64 {
            self.skipped(bytes);
        }
    }

    /// Notes that the trace ends inside the packet at `offset`.
    pub fn cut_off(&mut self, offset: u64) {
        let place = place(offset, self.source);
        self.loss(format!("the trace is truncated: it ends unfinished at {place}"));
    }

    /// Names a file whose code is missing or cannot be trusted.
    pub fn problem(&mut self, file: &CodeFile, problem: &Problem) {
        self.unmapped.add_problem(file, problem);
    }

    /// Says that the selection is empty, and what there is to select.
    pub fn nothing_selected(&mut self, input: &Input) {
        const MOST_SHOWN: usize = 8;
        let list = |mut items: Vec<String>| {
            if items.len() > MOST_SHOWN {
                items.splice(MOST_SHOWN.., ["...".into()]);
            }
            items.join(", ")
        };
        let contents = input.perf_data().map_or("ptdump --time shows its times".into(), |data| {
            let streams = data.streams().iter().map(|stream| stream.source().to_string());
            let threads = data.threads().into_iter().map(|it| format!("{}/{}", it.pid, it.tid));
            let start = data.streams().iter().filter_map(Stream::first_tsc).min();
            let start = start.map(|tsc| format!(", starts at TSC {tsc:#x},")).unwrap_or_default();
            let (streams, threads) = (list(streams.collect()), list(threads.collect()));
            format!("it was recorded on {streams}{start} and has the pid/tid {threads}")
        });
        self.note(format!("nothing in the trace matches the selection; {contents}"));
    }

    /// Counts a gap in a stream of a perf.data, unless it was never meant to be recorded.
    pub fn gap(&mut self, gap: Gap) {
        self.gaps += u64::from(gap != Gap::NotRecorded);
    }

    /// Takes in what a note from a sideband file says is wrong, if anything.
    pub fn sideband(&mut self, note: &Note) {
        let (file, offset) = (note.file(), note.offset());
        match note.kind() {
            NoteKind::Error(fault) => {
                self.sideband_errors += 1;
                let advice = match fault {
                    Fault::WrongSize | Fault::UnterminatedName => {
                        "; does a --pevent:sample-type before the file match the recording?"
                    }
                    Fault::BadSettings => "; check the --pevent: flags before the file",
                    Fault::MissingFile => "; a mapped file is missing, see --pevent:sysroot",
                    _ => "",
                };
                if self.sideband_errors == 1 {
                    self.loss(format!("{file}: sideband error at {offset:#x}: {fault}{advice}"));
                }
            }
            NoteKind::Warning(warning @ (Warning::SidebandLost | Warning::TraceLost)) => {
                self.loss(format!("{file}: {warning} while recording"));
            }
            _ => {}
        }
    }

    /// Counts overflows of the processor's trace buffer.
    pub fn overflows(&mut self, count: u64) {
        self.overflows += count;
    }

    /// Adds a line of advice, unless it is there already.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if self.notes.contains(&text) {
        } else if self.notes.len() < MOST_NOTES {
            self.notes.push(text);
        } else {
            self.has_more_notes = true;
        }
    }

    /// Adds a line about something lost, which `--strict` does not accept.
    pub fn loss(&mut self, text: impl Into<String>) {
        self.lost_otherwise = true;
        self.note(text);
    }

    pub(crate) fn suspect_base(&mut self, place: IntendedPlace) {
        self.unmapped.suspect_base(place);
    }

    /// Remembers an ELF file that lies at address 0 for lack of a base.
    pub(crate) fn suspect_missing_base(&mut self, path: &Path) {
        self.unmapped.without_base.get_or_insert_with(|| path.into());
    }

    pub(crate) fn fails_strictly(&self) -> bool {
        let counts = [self.skipped_bytes, self.overflows, self.gaps, self.errors.len() as u64];
        self.strict && (counts != [0; 4] || self.lost_otherwise)
    }

    pub(crate) fn summary(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for (text, Errors { count, first, source }) in &self.errors {
            let which = if *count == 1 { "" } else { "the first " };
            let place = place(first.offset(), *source);
            let mut line = format!("{}: {text}, {which}at {place}", counted(*count, "error"));
            if suggests_wrong_image(first) {
                line += &format!(": {}", first.kind());
            }
            lines.push(line);
        }
        if self.skipped_bytes != 0 {
            lines.push(format!("{} of trace skipped", counted(self.skipped_bytes, "byte")));
        }
        if self.overflows != 0 {
            lines.push(format!(
                "{}: the processor dropped packets; record less, with an address filter or \
                 fewer timing packets",
                counted(self.overflows, "overflow")
            ));
        }
        if self.gaps != 0 {
            lines.push(format!(
                "{}: trace was lost while recording; give perf a larger buffer, as with \
                 `perf record -m,256M`",
                counted(self.gaps, "gap")
            ));
        }
        if self.sideband_errors > 1 {
            lines.push(counted(self.sideband_errors, "sideband error"));
        }
        self.unmapped.summarize(&mut lines);
        if !self.blames_erratum && self.errors.values().any(|it| suggests_wrong_image(&it.first)) {
            lines.push(
                "the code does not fit the trace: the likely cause is the image (another build \
                 of a file, a wrong base address, or code that changed while it ran)"
                    .into(),
            );
        }
        lines.extend(self.notes.iter().cloned());
        if self.has_more_notes {
            lines.push(format!("and more; only the first {MOST_NOTES} findings are shown"));
        }
        lines
    }
}

fn place(offset: u64, source: Option<Source>) -> String {
    let source = source.map(|source| format!(" of {source}")).unwrap_or_default();
    format!("offset {offset:#x}{source}")
}

fn suggests_wrong_image(error: &Error) -> bool {
    match error.kind() {
        // Where the trace itself ends or is damaged, the code is not to blame.
        ErrorKind::Mismatch { found, .. } => found != Query::Nothing,
        ErrorKind::BadInstruction { .. } | ErrorKind::EndlessLoop { .. } => true,
        ErrorKind::ReturnStackEmpty | ErrorKind::BadCompressedReturn => true,
        _ => false,
    }
}

/// `1 error`, `2 errors`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
