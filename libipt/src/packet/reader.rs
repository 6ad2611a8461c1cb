//! A position in a trace, and reading packets from there.

use super::{MAX_PACKET_SIZE, Packet, Parser};
use crate::{Errata, Error, ErrorKind, Trace, trace::Window};

/// How much of the trace behind a reader stays in memory, for those who must step back.
const KEPT_BEHIND: u64 = 2 << 20;

/// Reads the packets of a [`Trace`] in order. It starts at offset 0, which need not be the start
/// of a packet: call [`sync_forward`](Self::sync_forward) first.
#[derive(Clone, Debug)]
pub struct PacketReader {
    trace: Trace,
    window: Window,
    pub(super) offset: u64,
    pub(super) parser: Parser,
    /// The PSB that the last search found.
    pub(super) synced_at: Option<u64>,
    /// The trace before this offset has been released. `None` if this reader releases nothing.
    released: Option<u64>,
}

impl PacketReader {
    /// A reader at the start of `trace` that works around `errata`.
    pub fn new(trace: impl Into<Trace>, errata: Errata) -> Self {
        Self {
            trace: trace.into(),
            window: Window::default(),
            offset: 0,
            parser: Parser::new(errata),
            synced_at: None,
            released: Some(0),
        }
    }

    /// A copy for reading ahead. Unlike a clone it never frees the trace behind it, so this
    /// reader can still get there, even in a pipe.
    #[must_use]
    pub fn scout(&self) -> Self {
        Self { released: None, ..self.clone() }
    }

    /// The trace being read.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }

    /// The offset of the next packet.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Moves to `offset`, which is taken to be the start of a packet.
    pub fn seek(&mut self, offset: u64) {
        self.offset = offset;
        self.parser = Parser::new(self.parser.errata());
    }

    /// Reads the next packet. `None` is the end of the trace.
    ///
    /// # Errors
    /// The reader stays at a packet that is invalid or [cut off](ErrorKind::Truncated). Only a
    /// search for the next PSB gets past it.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Packet>, Error> {
        let at = self.offset.wrapping_sub(self.window.start) as usize;
        match self.window.bytes.get(at..).and_then(<[u8]>::first_chunk::<MAX_PACKET_SIZE>) {
            Some(input) => {
                let parsed = self.parser.parse(input);
                self.pass(parsed)
            }
            None => self.read_across_windows(),
        }
    }

    #[inline(always)]
    fn pass(
        &mut self,
        parsed: Result<(Packet, usize), ErrorKind>,
    ) -> Result<Option<Packet>, Error> {
        let (packet, size) = match parsed {
            Ok(parsed) => parsed,
            Err(kind) => return self.skip_unknown(kind).map(|()| Some(Packet::Pad)),
        };
        self.offset += size as u64;
        Ok(Some(packet))
    }

    /// Gets past a packet that has failed to parse, if the trace [says how](Trace::skipping_unknown).
    #[cold]
    fn skip_unknown(&mut self, kind: ErrorKind) -> Result<(), Error> {
        let is_unknown = matches!(kind, ErrorKind::UnknownOpcode(_));
        let size = is_unknown.then(|| self.trace.unknown_size(self.offset)).flatten();
        let size = size.ok_or(Error::at(self.offset, kind))?;
        self.offset = self.offset.saturating_add(size as u64);
        Ok(())
    }

    /// Moves to where the search for a PSB starts after an [error](Error::offset) at `offset`.
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn seek_past_error(&mut self, offset: u64) {
        self.seek(offset);
        // The reader stays at an undecodable packet, which is as it should be.
        let _ = self.read();
    }

    /// Asks for no more bytes than the packet has, so that a pipe is never waited for in vain.
    #[cold]
    fn read_across_windows(&mut self) -> Result<Option<Packet>, Error> {
        let mut buffer = [0; MAX_PACKET_SIZE];
        let mut wanted = self.bytes_at(self.offset).len().min(MAX_PACKET_SIZE);
        if wanted == 0 {
            return Ok(None);
        }
        loop {
            let size = self.copy_at(self.offset, &mut buffer[..wanted]);
            let parsed = self.parser.parse(&buffer[..size]);
            // With erratum SKD007, the byte after a CYC can turn it into an OVF.
            let undecided = matches!(parsed, Err(ErrorKind::Truncated))
                || matches!(parsed, Ok((Packet::Cyc(_), 2)) if size == 2);
            if !undecided || size < wanted || wanted == MAX_PACKET_SIZE {
                return self.pass(parsed);
            }
            wanted += 1;
        }
    }

    /// The bytes from the next packet on, as far as they are contiguous in memory: empty only at
    /// the end of the trace. With [`parser`](Self::parser) and [`advance`](Self::advance), this
    /// lets a hot loop work on a plain slice.
    pub fn buffered(&mut self) -> &[u8] {
        self.bytes_at(self.offset)
    }

    /// Passes PAD packets and returns the offset after them.
    #[inline]
    pub(crate) fn skip_padding(&mut self) -> u64 {
        while self.buffered().first() == Some(&0) {
            self.offset += 1;
        }
        self.offset
    }

    /// Passes MTC, CYC and PAD packets, and shows each to `take`. While tracing is off
    /// there can be thousands in a row. It may leave the last few of a window.
    #[inline]
    pub(crate) fn skip_timing(&mut self, mut take: impl FnMut(Packet)) {
        let (mut parser, mut size) = (self.parser, 0);
        let bytes = self.buffered();
        while let Some(input) = bytes[size..].first_chunk::<MAX_PACKET_SIZE>() {
            let (packet, more) = match input[0] {
                0x00 => (Packet::Pad, 1),
                0x59 => (Packet::Mtc(input[1]), 2),
                first if first & 3 != 3 => break,
                _ => match parser.parse(input) {
                    Ok((packet @ Packet::Cyc(_), size)) => (packet, size),
                    _ => break,
                },
            };
            take(packet);
            size += more;
        }
        self.offset += size as u64;
    }

    /// The parser's state at the next packet.
    pub fn parser(&self) -> Parser {
        self.parser
    }

    /// Passes `size` bytes of whole packets, which left `parser` in the given state.
    pub fn advance(&mut self, size: usize, parser: Parser) {
        self.offset += size as u64;
        self.parser = parser;
    }

    /// Copies the trace at `offset` into `buffer` and returns how many bytes there were.
    pub fn copy_at(&mut self, offset: u64, buffer: &mut [u8]) -> usize {
        let mut done = 0;
        while done < buffer.len() {
            let bytes = self.bytes_at(offset.saturating_add(done as u64));
            let size = bytes.len().min(buffer.len() - done);
            if size == 0 {
                break;
            }
            buffer[done..done + size].copy_from_slice(&bytes[..size]);
            done += size;
        }
        done
    }

    pub(super) fn bytes_at(&mut self, offset: u64) -> &[u8] {
        if !(self.window.start..self.window.end()).contains(&offset) {
            let Some(window) = self.trace.window_at(offset) else { return &[] };
            let behind = offset.saturating_sub(KEPT_BEHIND);
            if std::mem::replace(&mut self.window, window).bytes.is_empty() {
                // A reader that starts in the middle has touched nothing before.
                self.released = self.released.map(|_| behind);
            }
            if let Some(released) = self.released.as_mut().filter(|released| **released < behind) {
                self.trace.release(*released..behind);
                *released = behind;
            }
        }
        &self.window.bytes[(offset - self.window.start) as usize..]
    }
}
