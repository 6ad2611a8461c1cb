//! Walking through one trace: reading packets, and searching for a PSB after an error.

use crate::{
    printer::{Printer, PrinterState},
    templates::Templates,
};
use libipt::{
    Error, ErrorKind, Trace,
    packet::{MAX_PACKET_SIZE, Packet, PacketReader, Parser},
};
use libipt_cli::{Output, Text};
use std::sync::Arc;

/// One step reads at most this much, which bounds the text that it makes.
const STEP: u64 = 2048;

/// Where a dumper prints.
pub(crate) trait TextSink {
    fn text(&mut self) -> &mut Text;

    /// Calls `read`, which may wait for a pipe.
    fn waiting<T>(&mut self, read: impl FnOnce() -> T) -> T {
        read()
    }
}

impl TextSink for Text {
    fn text(&mut self) -> &mut Text {
        self
    }
}

impl TextSink for Output {
    fn text(&mut self) -> &mut Text {
        self
    }

    fn waiting<T>(&mut self, read: impl FnOnce() -> T) -> T {
        Output::waiting(self, read)
    }
}

/// What a dumper has met since the listing last passed that on to the report.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) errors: Vec<Error>,
    pub(crate) skipped_bytes: u64,
    pub(crate) overflows: u64,
    /// Where the first packet was looked for: the first PSB, or 0 under `--no-sync`.
    pub(crate) start: Option<u64>,
    pub(crate) cut_off_at: Option<u64>,
    pub(crate) has_selected: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SyncState {
    Reading,
    Searching,
    Finished,
}

/// At a PSB, all that the rest of the dump depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DumperState {
    offset: u64,
    sync: SyncState,
    parser: Parser,
    printer: PrinterState,
}

/// Prints the packets of one trace.
#[derive(Clone, Debug)]
pub(crate) struct Dumper {
    reader: PacketReader,
    sync: SyncState,
    /// No search finds a PSB before this offset.
    search_from: u64,
    has_started: bool,
    pub(crate) printer: Printer,
    templates: Arc<Templates>,
    pub(crate) tally: Tally,
}

impl Dumper {
    pub(crate) fn new(trace: Trace, printer: Printer, templates: Arc<Templates>) -> Self {
        let start = printer.layout.no_sync.then_some(0);
        Self {
            reader: PacketReader::new(trace, printer.config.errata),
            sync: if printer.layout.no_sync { SyncState::Reading } else { SyncState::Searching },
            search_from: printer.layout.no_sync.into(),
            has_started: start.is_some(),
            templates,
            printer,
            tally: Tally { start, ..Tally::default() },
        }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.reader.offset()
    }

    pub(crate) fn trace(&self) -> &Trace {
        self.reader.trace()
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.sync == SyncState::Finished
    }

    /// Whether there is more to do before `until`.
    pub(crate) fn is_before(&self, until: u64) -> bool {
        !self.is_finished() && self.offset() < until
    }

    /// Does a little work: prints some of the packets that start before `until`, or searches.
    pub(crate) fn step(&mut self, until: u64, sink: &mut impl TextSink) {
        if self.sync == SyncState::Searching {
            return sink.waiting(|| self.search(until));
        }
        let offset = self.offset();
        let mut parser = self.reader.parser();
        let bytes = sink.waiting(|| self.reader.buffered());
        let wanted = (until - offset).min(STEP) as usize + MAX_PACKET_SIZE - 1;
        let bytes = &bytes[..bytes.len().min(wanted)];

        // Templates know nothing of PEBS blocks.
        let outside_blocks = Parser::new(self.printer.config.errata);
        let text = sink.text();
        let mut read = 0;
        while let Some(input) = bytes[read..].first_chunk::<MAX_PACKET_SIZE>() {
            let at = offset + read as u64;
            let is_plain = parser == outside_blocks && self.printer.is_selected();
            if is_plain && self.templates.covers(input[0]) {
                self.tally.has_selected = true;
                read += self.templates.print(&bytes[read..], at, text);
            } else if let Ok((packet, size)) = parser.parse(input) {
                self.tally.overflows += u64::from(packet == Packet::Ovf);
                self.printer.packet(at, &packet, &input[..size], text);
                self.tally.has_selected |= self.printer.is_selected();
                read += size;
            } else {
                break;
            }
        }
        if read == 0 {
            self.read_one(sink);
        } else {
            self.reader.advance(read, parser);
        }
    }

    /// Handles what the loop over buffered bytes leaves: errors, and the end of a buffer.
    #[cold]
    fn read_one(&mut self, sink: &mut impl TextSink) {
        let offset = self.offset();
        match sink.waiting(|| self.reader.read()) {
            Ok(Some(packet)) => {
                let mut raw = [0; MAX_PACKET_SIZE];
                let raw = &mut raw[..(self.offset() - offset) as usize];
                self.reader.copy_at(offset, raw);
                self.tally.overflows += u64::from(packet == Packet::Ovf);
                self.printer.packet(offset, &packet, raw, sink.text());
                self.tally.has_selected |= self.printer.is_selected();
            }
            Ok(None) => self.sync = SyncState::Finished,
            Err(error) if error.kind() == ErrorKind::Truncated => {
                self.tally.cut_off_at = Some(offset);
                self.sync = SyncState::Finished;
            }
            Err(error) => {
                self.tally.errors.push(error);
                let message = error.kind().libipt_message();
                self.printer.diagnostic(offset, "error decoding packet", message, sink.text());
                // A packet that was cut off may have swallowed the start of the next PSB.
                let swallowed = offset.saturating_sub(MAX_PACKET_SIZE as u64 - 1);
                self.search_from = self.search_from.max(swallowed);
                self.sync = SyncState::Searching;
            }
        }
    }

    /// Moves to the next PSB, but not past `until`.
    fn search(&mut self, until: u64) {
        let start = self.offset();
        self.printer.reset();
        match self.reader.sync_within(self.search_from..until.saturating_add(1)) {
            Some(psb) => {
                self.sync = SyncState::Reading;
                self.search_from = psb + 1;
            }
            None => {
                let size = self.reader.trace().size().filter(|&size| size <= until);
                if size.is_some() {
                    self.sync = SyncState::Finished;
                }
                self.reader.seek(size.unwrap_or(until));
                self.search_from = self.offset();
            }
        }
        if self.has_started {
            self.tally.skipped_bytes += self.offset().saturating_sub(start);
        } else if self.sync == SyncState::Reading {
            self.has_started = true;
            self.tally.start = Some(self.offset());
        }
    }
}

/// What decoding on several threads needs.
impl Dumper {
    pub(crate) fn state(&self) -> DumperState {
        DumperState {
            offset: self.offset(),
            sync: self.sync,
            parser: self.reader.parser(),
            printer: self.printer.state,
        }
    }

    /// A copy that may run ahead on another thread.
    pub(crate) fn fork(&self) -> Self {
        let reader = self.reader.scout();
        let tally = Tally::default();
        Self { reader, tally, has_started: true, ..self.clone() }
    }

    /// The first PSB that starts in `range`.
    pub(crate) fn find_psb(&self, range: std::ops::Range<u64>) -> Option<u64> {
        self.reader.scout().sync_within(range)
    }

    /// Jumps to the PSB at `psb` with a guess of the state there: what has stayed the same since
    /// this copy was made, and what `warm_up` bytes before the PSB show.
    pub(crate) fn warm_up(&mut self, psb: u64, warm_up: u64) {
        let earlier = psb.saturating_sub(warm_up)..psb;
        let earlier = self.printer.has_memory().then(|| self.find_psb(earlier)).flatten();
        self.reader.seek(earlier.unwrap_or(psb));
        self.sync = SyncState::Reading;
        self.search_from = self.offset() + 1;

        let mut silent = self.clone();
        silent.printer.layout.quiet = true;
        let mut discarded = Text::default();
        while silent.is_before(psb) {
            silent.step(psb, &mut discarded);
            discarded.clear();
        }
        self.go_on_from(&silent);
    }

    /// Takes over the position and state that `other` has reached.
    pub(crate) fn go_on_from(&mut self, other: &Self) {
        self.reader.seek(other.offset());
        self.reader.advance(0, other.reader.parser());
        self.sync = other.sync;
        self.search_from = other.search_from;
        self.printer.state = other.printer.state;
    }

    /// Lets go of the trace that lies far behind.
    pub(crate) fn release_behind(&mut self) {
        self.reader.copy_at(self.offset().saturating_sub(1), &mut [0]);
    }
}
