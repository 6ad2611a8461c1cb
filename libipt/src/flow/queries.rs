//! The branches and events of a trace, for a caller who walks the code itself.

use super::{Options, cursor::Cursor};
use crate::{
    Config, Error, Trace,
    event::{Event, EventKind, Next, Stamp},
    packet::PacketReader,
};
use std::fmt;

/// Answers what a walk through the code asks next: an outcome, a target or an event. Asking for the
/// wrong kind gives `None` and uses nothing up. It stops at an error.
///
/// ```
/// use libipt::packet::{CompressedIp::Full, Packet, Tnt};
/// use libipt::{Config, flow::QueryDecoder};
///
/// let mut trace = Vec::new();
/// let (start, bits) = (Packet::Fup(Full(0x1000)), Packet::Tnt8(Tnt { bits: 0b10, len: 2 }));
/// for packet in [Packet::Psb, start, Packet::PsbEnd, bits, Packet::Tip(Full(0x2000))] {
///     packet.encode(&mut trace)?;
/// }
///
/// let mut queries = QueryDecoder::new(trace, &Config::default(), Default::default(), 0);
/// assert_eq!(queries.event().unwrap().ip(), Some(0x1000));
/// assert_eq!(queries.outcome(), Some(true));
/// // The processor may hold a TIP back until the TNT packet around its branch is full.
/// assert_eq!(queries.target().unwrap().ip(), Some(0x2000));
/// assert_eq!([queries.outcome(), queries.outcome()], [Some(false), None]);
/// # Ok::<(), libipt::ErrorKind>(())
/// ```
pub struct QueryDecoder(Cursor);

impl QueryDecoder {
    /// A decoder at the PSB whose offset in `trace` is `psb`. Of the `options`, only
    /// [`iflags`](Options::iflags) applies.
    pub fn new(trace: impl Into<Trace>, config: &Config, options: Options, psb: u64) -> Self {
        let mut cursor = Cursor::new(PacketReader::new(trace, config.errata), config.clone());
        cursor.adopt(&Options { iflags: options.iflags, ..Options::default() });
        cursor.restart(psb);
        Self(cursor)
    }

    /// The next event, which may be a TIP or what is left of a TNT. `None` is the end of the trace.
    ///
    /// # Errors
    /// The trace is damaged here.
    #[inline]
    pub fn peek(&self) -> Result<Option<&Event>, Error> {
        match self.0.next() {
            Next::Event(event) => Ok(Some(event)),
            Next::Failed(error) => Err(*error),
            Next::End { .. } => Ok(None),
        }
    }

    /// Takes the next event, of whatever kind.
    #[inline]
    pub fn event(&mut self) -> Option<Event> {
        let event = *self.0.event()?;
        self.0.advance();
        Some(event)
    }

    /// Takes the next TNT bit.
    #[inline]
    pub fn outcome(&mut self) -> Option<bool> {
        let EventKind::Tnt(_) = self.0.event()?.kind else { return None };
        let (bit, is_last) = self.0.take_bit();
        if is_last {
            self.0.advance();
        }
        Some(bit)
    }

    /// Takes the next TIP, which may lie behind one TNT packet.
    #[inline]
    pub fn target(&mut self) -> Option<Event> {
        match self.0.event()?.kind {
            EventKind::Tip => self.event(),
            EventKind::Tnt(_) => self.0.take_deferred_tip(),
            _ => None,
        }
    }

    /// How far the trace has been read: the [offset](Event::offset) of the next event.
    pub fn offset(&self) -> u64 {
        self.0.offset()
    }

    /// The time of the last packet that has been used.
    pub fn time(&self) -> Stamp {
        self.0.time()
    }
}

impl fmt::Debug for QueryDecoder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryDecoder").field("offset", &self.offset()).finish_non_exhaustive()
    }
}
