//! PSB+: the packets from PSB to PSBEND, which restate what a decoder must know to start.

use super::{
    Event, EventDecoder, EventKind,
    binding::{MAX_WAITING, Until},
    overflow::first_other,
};
use crate::{
    Errata, ErrorKind,
    mode::Mode,
    packet::{LastIp, Packet},
};

impl EventDecoder {
    /// Decodes the header that the PSB just read opens.
    pub(super) fn psb(&mut self) -> Result<(), ErrorKind> {
        // The timer that asks for a PSB also runs while the core sleeps.
        if !self.waiting.iter().all(|waiting| matches!(waiting.until, Until::ExStop | Until::Pwrx))
        {
            return Err(ErrorKind::BadContext);
        }
        self.last_psb = self.at;
        self.last_ip = LastIp::default();
        let mut ip = None;
        let mut updates = Vec::new();
        let lost_psbend = self.tolerates_lost_psbend.then(|| self.find_lost_psbend()).flatten();
        let last = loop {
            if lost_psbend == Some(self.reader.offset()) {
                self.at = self.reader.offset();
                break Packet::PsbEnd;
            }
            match self.read()?.ok_or(ErrorKind::Truncated)? {
                packet @ (Packet::PsbEnd | Packet::Ovf) => break packet,
                Packet::Fup(_) if self.bdm70_applies()? => {}
                Packet::Fup(compressed) => ip = self.last_ip.update(compressed).or(ip),
                packet => self.header_packet(packet, &mut updates)?,
            }
            if updates.len() > MAX_WAITING {
                return Err(ErrorKind::TooManyWaitingEvents);
            }
        };

        self.is_on = ip.is_some();
        let state = match ip {
            Some(_) => Some(EventKind::Enabled { resumed: false }),
            None if last == Packet::Ovf => None, // the FUP may have been lost
            None => Some(EventKind::Disabled),
        };
        let mut lacks_psbend = lost_psbend.is_some();
        for kind in state.into_iter().chain(updates) {
            let event = match kind {
                EventKind::CoreBusRatio(_) | EventKind::Maintenance(_) => self.event(kind, None),
                _ => self.event(kind, ip),
            };
            let is_status_update = !matches!(kind, EventKind::Maintenance(_));
            self.ready.push_back(Event { is_status_update, lacks_psbend, ..event });
            lacks_psbend = false;
        }
        if last == Packet::Ovf { self.overflow() } else { Ok(()) }
    }

    /// Where the PSBEND of the header ahead belongs, if it was lost: before the first packet that
    /// no header holds or, if that comes earlier, the first that states something a second time.
    fn find_lost_psbend(&self) -> Option<u64> {
        let mut scout = self.reader.scout();
        let mut stated = Vec::new();
        let mut first_repeat = None;
        loop {
            let (offset, packet) = first_other(&mut scout, |_| false).ok()??;
            match packet {
                Packet::PsbEnd | Packet::Ovf => return None,
                Packet::Fup(_) | Packet::Pip { .. } | Packet::Vmcs(_) => {}
                Packet::ModeExec { .. } | Packet::ModeTsx { .. } => {}
                _ => return first_repeat.or(Some(offset)),
            }
            let kind = std::mem::discriminant(&packet);
            if stated.contains(&kind) {
                first_repeat.get_or_insert(offset);
            } else {
                stated.push(kind);
            }
        }
    }

    fn header_packet(
        &mut self,
        packet: Packet,
        updates: &mut Vec<EventKind>,
    ) -> Result<(), ErrorKind> {
        self.timing.update(&packet, true)?;
        let asynchronous = true;
        let update = match packet {
            Packet::Pad | Packet::Tsc(_) | Packet::Tma { .. } => return Ok(()),
            Packet::Mtc(_) | Packet::Cyc(_) => return Ok(()),
            Packet::CorruptTma => return self.corrupt_tma(),
            Packet::Cbr(ratio) => EventKind::CoreBusRatio(ratio),
            Packet::Mnt(payload) => EventKind::Maintenance(payload),
            Packet::Pip { cr3, non_root } => EventKind::Paging { cr3, non_root, asynchronous },
            Packet::Vmcs(base) => EventKind::Vmcs { base, asynchronous },
            Packet::ModeTsx { in_transaction: speculative, aborted } => {
                EventKind::Transaction { speculative, aborted }
            }
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                let mode = Mode::from_segment_bits(cs_l, cs_d);
                let was_known = self.last_exec_mode.is_some();
                if self.note_exec_mode(mode, interrupts) != (false, false) && was_known {
                    return Err(ErrorKind::BadStatusUpdate);
                }
                if !self.reports_interrupt_flag {
                    EventKind::ExecMode(mode)
                } else {
                    updates.push(EventKind::ExecMode(mode));
                    EventKind::InterruptFlag(interrupts)
                }
            }
            _ => return Err(ErrorKind::BadContext),
        };
        updates.push(update);
        Ok(())
    }

    /// BDM70: a header written just before a TIP.PGE has a FUP, although tracing is still off.
    fn bdm70_applies(&self) -> Result<bool, ErrorKind> {
        if !self.has_erratum(Errata::BDM70) {
            return Ok(false);
        }
        let next = first_other(&mut self.reader.scout(), |packet| {
            matches!(packet, Packet::PsbEnd | Packet::Pip { .. } | Packet::Vmcs(_))
                || matches!(packet, Packet::ModeExec { .. } | Packet::ModeTsx { .. })
        })?;
        Ok(matches!(next, Some((_, Packet::TipPge(_)))))
    }
}
