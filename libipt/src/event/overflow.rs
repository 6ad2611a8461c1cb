//! Overflows: where tracing goes on after the processor dropped packets, and the errata there.

use super::{Event, EventDecoder, EventKind, Stamp, binding::Until};
use crate::{
    Errata, ErrorKind,
    packet::{CompressedIp, LastIp, Packet, PacketReader},
};

/// A packet and its offset; `None` is the end of the trace.
type Found = Option<(u64, Packet)>;

/// Reads up to the first packet that is not padding, timing, MNT or one that `also_pass` accepts.
pub(super) fn first_other(
    scout: &mut PacketReader,
    mut also_pass: impl FnMut(&Packet) -> bool,
) -> Result<Found, ErrorKind> {
    loop {
        let offset = scout.offset();
        match scout.read() {
            Ok(Some(Packet::Pad | Packet::Mnt(_) | Packet::CorruptTma)) => {}
            Ok(Some(packet)) if packet.is_timing() || also_pass(&packet) => {}
            Ok(packet) => return Ok(packet.map(|packet| (offset, packet))),
            Err(error) if error.kind == ErrorKind::Truncated => return Ok(None),
            Err(error) => return Err(error.kind),
        }
    }
}

/// The address in the FUP of the header whose PSB `scout` has just read. `None` if the trace
/// ends first.
fn header_ip(scout: &mut PacketReader) -> Result<Option<Option<u64>>, ErrorKind> {
    let decides = |packet: &Packet| matches!(packet, Packet::Fup(_) | Packet::PsbEnd | Packet::Ovf);
    Ok(first_other(scout, |packet| !decides(packet))?.map(|(_, packet)| match packet {
        Packet::Fup(ip) => ip.expand(0),
        _ => None,
    }))
}

impl EventDecoder {
    pub(super) fn overflow(&mut self) -> Result<(), ErrorKind> {
        self.flush_waiting();
        self.last_ip = LastIp::default();
        self.last_exec_mode = None;
        self.has_overflowed = true;
        self.timing.update(&Packet::Ovf, false)?;

        let mut scout = self.reader.scout();
        let next = first_other(&mut scout, |_| false)?.map(|(_, packet)| packet);
        let after_next = scout.offset();
        if let Some(Packet::Fup(_)) = next {
            if self.has_erratum(Errata::APL12) && apl12_applies(&mut scout)? {
                self.skip_to(after_next)?;
                self.resume(None, self.timing.stamp());
                return Ok(());
            }
            self.is_on = true;
            return self.wait(Some(EventKind::Overflow), Until::Fup);
        }
        if self.has_erratum(Errata::SKD010) && self.skd010()? {
            return Ok(());
        }
        let stamp = self.timing.stamp();
        match next {
            // APL11: a stray TIP.PGD follows.
            Some(Packet::TipPgd(_)) if self.has_erratum(Errata::APL11) => {
                self.skip_to(after_next)?
            }
            Some(Packet::Tnt8(_) | Packet::Tnt64(_) | Packet::PsbEnd)
            | Some(Packet::Tip(_) | Packet::TipPgd(_)) => return Err(ErrorKind::BadContext),
            _ => {}
        }
        self.resume(None, stamp);
        Ok(())
    }

    /// While tracing is off, waiting events need no address and are worth having without one.
    fn flush_waiting(&mut self) {
        for waiting in std::mem::take(&mut self.waiting) {
            let is_whole = !matches!(waiting.until, Until::BranchEnd | Until::Cfe);
            if let Some(kind) = waiting.kind.filter(|_| is_whole && !self.is_on) {
                let has_time = waiting.until == Until::Pwrx;
                let stamp = if has_time { waiting.stamp } else { Stamp::default() };
                self.ready.push_back(Event { stamp, ..self.event(kind, None) });
            }
        }
    }

    /// Adds the overflow event. Tracing is on exactly if it has an address.
    fn resume(&mut self, ip: Option<u64>, stamp: Stamp) {
        self.is_on = ip.is_some();
        let offset = self.reader.skip_padding();
        self.ready.push_back(Event { stamp, offset, ..self.event(EventKind::Overflow, ip) });
    }

    /// Passes the packets before `offset`, of which only the time counts.
    fn skip_to(&mut self, offset: u64) -> Result<(), ErrorKind> {
        while self.reader.offset() < offset {
            let packet = self.read()?.ok_or(ErrorKind::Truncated)?;
            self.timing.update(&packet, false)?;
        }
        Ok(())
    }

    /// SKD010: the FUP or TIP.PGE after the OVF is lost, so go on at the next known address.
    /// Returns whether there is one.
    fn skd010(&mut self) -> Result<bool, ErrorKind> {
        let stamp = self.timing.stamp();
        let mut scout = self.reader.scout();
        let mut transaction = None;
        let found = first_other(&mut scout, |packet| match *packet {
            Packet::Pip { .. } | Packet::Vmcs(_) | Packet::ModeExec { .. } => true,
            Packet::Pwre { .. } | Packet::Pwrx { .. } => true,
            Packet::Evd { .. } | Packet::Trig { .. } => true,
            Packet::ExStop { has_ip } | Packet::Ptw { has_ip, .. } | Packet::Cfe { has_ip, .. } => {
                !has_ip
            }
            Packet::ModeTsx { in_transaction: speculative, aborted } => {
                transaction.replace(EventKind::Transaction { speculative, aborted }).is_none()
            }
            _ => false,
        })?;
        let (go_on_at, ip) = match found {
            Some((_, Packet::PsbEnd)) => return Err(ErrorKind::BadContext),
            Some((
                _,
                Packet::Tip(CompressedIp::Suppressed) | Packet::Fup(CompressedIp::Suppressed),
            )) => {
                return Ok(false);
            }
            Some((_, Packet::Tip(ip))) => (scout.offset(), self.last_ip.update(ip)),
            Some((_, Packet::TipPgd(_))) => (scout.offset(), None),
            Some((offset, Packet::Fup(ip))) => {
                if transaction.is_some() {
                    self.wait(transaction, Until::Fup)?;
                }
                (offset, ip.expand(0))
            }
            Some((offset, Packet::Psb)) => match header_ip(&mut scout)?.flatten() {
                None => return Ok(false),
                ip => (offset, ip),
            },
            _ => return Ok(false),
        };
        self.skip_to(go_on_at)?;
        self.resume(ip, stamp);
        Ok(true)
    }
}

/// APL12: the FUP that `scout` has just read is spurious if what follows shows tracing to be off.
fn apl12_applies(scout: &mut PacketReader) -> Result<bool, ErrorKind> {
    let decides = |packet: &Packet| {
        matches!(packet, Packet::TipPge(_) | Packet::Stop | Packet::Psb | Packet::PsbEnd)
            || matches!(packet, Packet::Tnt8(_) | Packet::Tnt64(_) | Packet::Ovf)
            || matches!(packet, Packet::Tip(_) | Packet::TipPgd(_))
    };
    Ok(match first_other(scout, |packet| !decides(packet))? {
        Some((_, Packet::TipPge(_) | Packet::Stop)) => true,
        Some((_, Packet::Psb)) => header_ip(scout)? == Some(None),
        _ => false,
    })
}
