//! The event decoder's state, and what each packet outside a PSB+ header does to it.

use super::{
    Event, EventKind, Timing,
    binding::{Until, Waiting},
};
use crate::{
    Config, Errata, Error, ErrorKind, Trace,
    mode::Mode,
    packet::{LastIp, Packet, PacketReader},
};
use std::collections::VecDeque;

/// Yields the events of a trace, from its first PSB on. After an error it goes on at the next PSB.
#[derive(Clone, Debug)]
pub struct EventDecoder {
    pub(crate) reader: PacketReader,
    pub(crate) config: Config,
    pub(crate) last_ip: LastIp,
    pub(crate) timing: Timing,
    /// The offset of the PSB read last.
    pub(crate) last_psb: u64,
    /// Whether changes of the interrupt flag are events.
    pub(crate) reports_interrupt_flag: bool,
    /// Whether a header without PSBEND ends where it stops looking like one, or is an error.
    pub(crate) tolerates_lost_psbend: bool,
    /// The offset of the packet being decoded.
    pub(super) at: u64,
    /// Whether the packets so far say that tracing is on.
    pub(super) is_on: bool,
    /// The mode and interrupt flag of the last MODE.Exec.
    pub(crate) last_exec_mode: Option<(Mode, bool)>,
    pub(super) has_overflowed: bool,
    pub(super) waiting: Vec<Waiting>,
    pub(super) ready: VecDeque<Event>,
    /// What comes after the ready events, until the next synchronisation.
    stopped: Option<Next>,
    is_synced: bool,
}

/// What comes next in the stream of events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Event(Event),
    Failed(Error),
    End { offset: u64, inside_packet: bool },
}

impl Next {
    #[inline]
    pub(crate) fn offset(&self) -> u64 {
        match *self {
            Self::Event(Event { offset, .. })
            | Self::Failed(Error { offset, .. })
            | Self::End { offset, .. } => offset,
        }
    }
}

impl EventDecoder {
    /// A decoder for `trace`.
    pub fn new(trace: impl Into<Trace>, config: &Config) -> Self {
        Self::with_reader(PacketReader::new(trace, config.errata), config.clone())
    }

    pub(crate) fn with_reader(reader: PacketReader, config: Config) -> Self {
        Self {
            reader,
            last_ip: LastIp::default(),
            timing: Timing::new(config.clock),
            config,
            last_psb: 0,
            reports_interrupt_flag: false,
            tolerates_lost_psbend: false,
            at: 0,
            is_on: false,
            last_exec_mode: None,
            has_overflowed: false,
            waiting: Vec::new(),
            ready: VecDeque::new(),
            stopped: None,
            is_synced: false,
        }
    }

    /// Whether to yield [`EventKind::InterruptFlag`]; off at first. The flag is valid only in
    /// traces recorded with event tracing.
    pub fn report_interrupt_flag(&mut self, report: bool) {
        self.reports_interrupt_flag = report;
    }

    /// Forgets all that earlier packets said. The reader must stand at a PSB.
    pub(crate) fn reset(&mut self) {
        *self = Self {
            timing: self.timing.forgotten(),
            reports_interrupt_flag: self.reports_interrupt_flag,
            tolerates_lost_psbend: self.tolerates_lost_psbend,
            is_synced: true,
            ..Self::with_reader(self.reader.clone(), std::mem::take(&mut self.config))
        };
    }

    /// A copy for looking ahead.
    pub(crate) fn scout(&self) -> Self {
        Self { reader: self.reader.scout(), ..self.clone() }
    }

    /// Whether TNT, TIP, PAD and timing packets would now give nothing but their own events.
    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        let is_quiet = self.ready.is_empty() && self.waiting.is_empty() && self.stopped.is_none();
        is_quiet && self.is_on && !self.reader.parser().in_block()
    }

    pub(crate) fn has_erratum(&self, erratum: Errata) -> bool {
        self.config.errata.contains(erratum)
    }

    /// Takes the next event. An error or the end repeats until [`reset`](Self::reset).
    #[inline]
    pub(crate) fn pull(&mut self) -> Next {
        self.fill();
        match self.ready.pop_front() {
            Some(event) => Next::Event(event),
            None => self.stopped.expect("`fill` ends with an event or a stop"),
        }
    }

    /// Takes the next event if it is a TIP.
    pub(crate) fn pull_tip(&mut self) -> Option<Event> {
        self.fill();
        let is_tip = self.ready.front()?.kind == EventKind::Tip;
        if is_tip { self.ready.pop_front() } else { None }
    }

    /// Whether the trace ends after the events that have been taken.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.ready.is_empty() && matches!(self.stopped, Some(Next::End { .. }))
    }

    /// Goes on with the packets of `reader`, as if they came right after the end of the trace.
    pub(crate) fn append(&mut self, reader: PacketReader) {
        self.reader = reader;
        self.last_psb = 0;
        self.stopped = None;
    }

    /// How many events have been decoded and not yet taken.
    pub(crate) fn ready_count(&self) -> usize {
        self.ready.len()
    }

    fn fill(&mut self) {
        while self.ready.is_empty() && self.stopped.is_none() {
            let result = match self.read() {
                Ok(Some(packet)) => self.decode(packet),
                Ok(None) => {
                    self.stopped = Some(Next::End { offset: self.at, inside_packet: false });
                    return;
                }
                Err(kind) => Err(kind),
            };
            self.stopped = result.err().map(|kind| match kind {
                ErrorKind::Truncated => Next::End { offset: self.at, inside_packet: true },
                kind => Next::Failed(Error::at(self.at, kind)),
            });
        }
    }

    #[inline]
    pub(super) fn read(&mut self) -> Result<Option<Packet>, ErrorKind> {
        self.at = self.reader.offset();
        self.reader.read().map_err(|error| error.kind)
    }

    #[inline]
    fn decode(&mut self, packet: Packet) -> Result<(), ErrorKind> {
        match packet {
            Packet::Pad | Packet::PsbEnd | Packet::Bbp { .. } | Packet::Bip { .. } => {}
            Packet::Tnt8(_) | Packet::Tnt64(_) | Packet::Tip(_) if !self.is_on => {
                return Err(ErrorKind::BadContext);
            }
            Packet::Tnt8(tnt) | Packet::Tnt64(tnt) => self.emit(EventKind::Tnt(tnt), None),
            Packet::Tip(ip) => self.tip(ip)?,
            Packet::TipPge(ip) => self.tip_pge(ip)?,
            Packet::TipPgd(ip) => self.tip_pgd(ip)?,
            Packet::Fup(ip) => self.fup(ip)?,
            Packet::Psb => self.psb()?,
            Packet::Ovf => self.overflow()?,
            Packet::Tsc(_) | Packet::Tma { .. } => self.timing.update(&packet, false)?,
            Packet::Mtc(_) | Packet::Cyc(_) => {
                self.timing.pass(packet);
                if !self.is_on {
                    self.pass_timing_packets();
                }
            }
            Packet::CorruptTma => self.corrupt_tma()?,
            Packet::Cbr(ratio) => {
                self.timing.update(&packet, false)?;
                self.emit(EventKind::CoreBusRatio(ratio), None);
            }
            Packet::Mnt(payload) => self.emit(EventKind::Maintenance(payload), None),
            Packet::Stop => self.emit(EventKind::Stop, None),
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                self.exec_mode(Mode::from_segment_bits(cs_l, cs_d), interrupts)?;
            }
            Packet::ModeTsx { in_transaction: speculative, aborted } => {
                // The FUP of an abort also opens the branch to the abort handler.
                let until = if aborted { Until::SharedFup } else { Until::Fup };
                let kind = EventKind::Transaction { speculative, aborted };
                self.emit_or_wait(kind, self.is_on.then_some(until))?;
            }
            Packet::Pip { cr3, non_root } => {
                let asynchronous = self.has_open_branch();
                let kind = EventKind::Paging { cr3, non_root, asynchronous };
                self.emit_or_wait(kind, asynchronous.then_some(Until::BranchEnd))?;
            }
            Packet::Vmcs(base) => self.vmcs(base)?,
            Packet::Ptw { payload, wide, has_ip } => {
                let kind = EventKind::PtWrite { payload, wide };
                self.emit_or_wait(kind, has_ip.then_some(Until::Fup))?;
            }
            Packet::Mwait { hints, extensions } => {
                self.wait(Some(EventKind::Mwait { hints, extensions }), Until::ExStop)?;
            }
            Packet::ExStop { has_ip } => self.exstop(has_ip)?,
            Packet::Pwre { state, sub_state, hardware } => {
                self.wait(Some(EventKind::PowerEntry { state, sub_state, hardware }), Until::Pwrx)?;
            }
            Packet::Pwrx { last, deepest, reason } => {
                self.release(None, |until| until == Until::Pwrx);
                self.emit(EventKind::PowerExit { last, deepest, reason }, None);
            }
            Packet::Trig { triggers, has_ip, multiple, instruction_count } => {
                let counts_nothing = instruction_count.is_none_or(|count| count == 0);
                if has_ip && instruction_count != Some(0) || !self.is_on && !counts_nothing {
                    return Err(ErrorKind::BadPacket);
                }
                let kind = EventKind::Trigger { triggers, multiple, instruction_count };
                self.emit_or_wait(kind, has_ip.then_some(Until::Fup))?;
            }
            Packet::Cfe { kind, vector, has_ip } => self.cfe(kind, vector, has_ip)?,
            Packet::Evd { kind, payload } => self.evd(kind, payload)?,
            Packet::Bep { has_ip: true } => self.wait(None, Until::Fup)?,
            Packet::Bep { has_ip: false } => {}
        }
        Ok(())
    }

    #[inline(never)]
    fn pass_timing_packets(&mut self) {
        match self.timing.is_tracked() {
            true => self.reader.skip_timing(|packet| self.timing.pass(packet)),
            false => self.reader.skip_timing(|_| {}),
        }
    }

    /// libipt trips over the stray byte of erratum SKZ84 after an overflow, and so do we, to
    /// lose the same part of the trace.
    pub(super) fn corrupt_tma(&self) -> Result<(), ErrorKind> {
        if self.has_overflowed { Err(ErrorKind::OutOfSync) } else { Ok(()) }
    }

    /// An event at the packet being decoded.
    #[inline]
    pub(super) fn event(&self, kind: EventKind, ip: Option<u64>) -> Event {
        Event::new(kind, ip, self.timing.stamp(), self.at)
    }

    /// Adds an event that is complete with the packet being decoded.
    #[inline]
    pub(super) fn emit(&mut self, kind: EventKind, ip: Option<u64>) {
        let offset = self.reader.skip_padding();
        self.ready.push_back(Event { offset, ..self.event(kind, ip) });
    }
}

impl Iterator for EventDecoder {
    type Item = Result<Event, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if !self.is_synced {
            self.reader.sync_forward()?;
            self.reset();
        }
        match self.pull() {
            Next::Event(event) => Some(Ok(event)),
            Next::End { .. } => None,
            Next::Failed(error) => {
                self.reader.seek_past_error(error.offset);
                self.is_synced = false;
                Some(Err(error))
            }
        }
    }
}
