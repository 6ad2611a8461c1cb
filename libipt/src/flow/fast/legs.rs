//! The second pass: from the listed packets of a batch to its legs and events.
//!
//! Only sequences of packets are known here whose meaning depends on nothing else. The batch ends
//! before any other, which leaves that to the event decoder.

use super::{
    batch::{Batch, Leg, Packets},
    split::Wanted,
};
use crate::{
    flow::{
        batch_event::{BatchEvent, Boundary, Kind, Passage},
        cache::KeyLimit,
        cursor::{BranchPosition, Branches},
    },
    mode::Mode,
    packet::{CompressedIp, Packet, Parser},
};
use std::ops::Range;

/// How a TIP's payload and the last address make the new one.
#[derive(Clone, Copy)]
#[repr(align(32))]
struct IpMasks {
    /// The bits that the last address keeps.
    kept: u64,
    /// Those that the payload gives; none unless the packet is a TIP with an address.
    given: u64,
    /// The payload's sign bit, if that is extended.
    sign: u64,
}

/// By the first byte of a packet.
static IP_MASKS: [IpMasks; 256] = {
    let mut masks = [IpMasks { kept: 0, given: 0, sign: 0 }; 256];
    let mut ip_bytes = 1;
    while ip_bytes < 8 {
        let (zeros, ones) = (CompressedIp::new(ip_bytes, 0), CompressedIp::new(ip_bytes, u64::MAX));
        if let (Some(zeros), Some(ones)) = (zeros, ones) {
            let (kept, given) = (zeros.expand(u64::MAX).unwrap(), ones.payload().0);
            let sign = if kept | given == u64::MAX { 0 } else { given ^ given >> 1 };
            masks[(ip_bytes << 5 | 0x0d) as usize] = IpMasks { kept, given, sign };
        }
        ip_bytes += 1;
    }
    masks
};

/// Makes the legs and events of `batch`, which has been split from `input` at `start`.
pub(super) fn make_legs(batch: &mut Batch, input: &[u8], start: &BranchPosition, wanted: Wanted) {
    batch.events.clear();
    batch.tips = 0;
    let mut reader = Reader { input, next: 0, last_ip: start.last_ip };
    if let Branches::Target(ip) = start.first {
        // It is listed, but lies before the input.
        reader.next = 1;
        batch.add_leg(KeyLimit::before_tip(0), 0, ip);
    }
    let mut end = (batch.packets.end.size as u16, u32::from(batch.packets.end.bits));
    loop {
        reader.read_plain_tips(batch, wanted.deferred_tips);
        if reader.next == batch.packets.end.listed {
            break;
        }
        let (last_ip, index) = (reader.last_ip, reader.next);
        let position = batch.packets.listed.positions[index].into();
        match reader.read_any(batch, start, wanted) {
            Some(Found::Tip(ip)) => batch.add_leg(KeyLimit::before_tip(position), position, ip),
            Some(Found::Event(event)) => {
                batch.add_leg(KeyLimit::before_event(position), 0, event.target().unwrap_or(0));
                batch.events.push(event);
            }
            None => {
                reader.last_ip = last_ip;
                end = (batch.packets.listed.offsets[index], position);
                break;
            }
        }
    }
    batch.is_cut_short = usize::from(end.0) != batch.packets.end.size;
    batch.end = Boundary { offset: end.0, last_ip: reader.last_ip };
    // What an event means can depend on the one after it, so a batch ends with a branch.
    let is_last = |event: &mut BatchEvent, tips| {
        (event.bits.into(), u32::from(event.tips) + 1) == (end.1, tips)
    };
    while let Some(event) = batch.events.pop_if(|event| is_last(event, batch.tips)) {
        batch.tips -= 1;
        batch.end = event.before();
    }
    // The end is a TIP that can never be taken, so the keys before it are the usual ones.
    batch.add_leg(KeyLimit::before_tip(end.1), u32::MAX, 0);
    batch.tips -= 1;
}

impl Batch {
    /// Ends the last leg at `limit`, and begins one at `ip`.
    #[inline]
    fn add_leg(&mut self, limit: KeyLimit, earliest: u32, ip: u64) {
        self.legs[self.tips as usize].limit = limit;
        self.tips += 1;
        self.legs[self.tips as usize] = Leg { earliest, ..Leg::default() };
        self.addresses[self.tips as usize] = ip;
    }
}

enum Found {
    Tip(u64),
    Event(BatchEvent),
}

/// A place in the list of packets.
struct Reader<'a> {
    input: &'a [u8],
    next: usize,
    last_ip: u64,
}

impl Reader<'_> {
    /// Takes TIPs that have an address, unless they lie at the very end of the input.
    #[inline(never)]
    fn read_plain_tips(&mut self, batch: &mut Batch, are_deferred: bool) {
        let Packets { listed, end, .. } = &batch.packets;
        let Some(last_offset) = self.input.len().checked_sub(9) else { return };
        let (first, count) = (batch.tips as usize + 1, end.listed - self.next);
        let offsets = &listed.offsets[self.next..][..count];
        let positions = &listed.positions[self.next..][..=count];
        let earliest = if are_deferred { &listed.earliest } else { &listed.positions };
        let earliest = &earliest[self.next..][..count];
        batch.legs[first - 1].limit = KeyLimit::before_tip(positions[0].into());
        let (legs, addresses) =
            (&mut batch.legs[first..][..count], &mut batch.addresses[first..][..count]);

        let (mut ip, mut done) = (self.last_ip, 0);
        while done < count {
            let offset = usize::from(offsets[done]);
            if offset > last_offset {
                break;
            }
            let [header, payload @ ..] = *self.input[offset..].first_chunk::<9>().expect("checked");
            let IpMasks { kept, given, sign } = IP_MASKS[usize::from(header)];
            if given == 0 {
                break;
            }
            ip = ip & kept | (u64::from_le_bytes(payload) & given ^ sign).wrapping_sub(sign);
            addresses[done] = ip;
            legs[done].earliest = earliest[done].into();
            // Unless another plain TIP follows, this is set again.
            legs[done].limit = KeyLimit::before_tip(positions[done + 1].into());
            done += 1;
        }
        self.next += done;
        self.last_ip = ip;
        batch.tips += done as u32;
    }

    /// Takes the next packet, if so many TNT `bits` come before it. Returns it with its offsets.
    #[inline(always)]
    fn read(&mut self, packets: &Packets, bits: u16) -> Option<(Packet, Range<u16>)> {
        if self.next == packets.end.listed || packets.listed.positions[self.next] != bits {
            return None;
        }
        let offset = packets.listed.offsets[self.next];
        let (packet, size) = Parser::default().parse(&self.input[offset.into()..]).ok()?;
        self.next += 1;
        Some((packet, offset..offset + size as u16))
    }

    #[inline(always)]
    fn expand(&mut self, ip: CompressedIp) -> Option<u64> {
        self.last_ip = ip.expand(self.last_ip)?;
        Some(self.last_ip)
    }

    /// The offset of the first packet from `offset` on that is no PAD. An event that needs no
    /// address has that.
    #[inline]
    fn after_padding(&self, offset: u16, packets: &Packets) -> u16 {
        let rest = &self.input[offset.into()..packets.end.size];
        offset + rest.iter().take_while(|&&byte| byte == 0).count() as u16
    }

    /// Takes a TIP, or the packets of an event. They mean what `event/binding.rs` says.
    #[inline]
    fn read_any(&mut self, batch: &Batch, start: &BranchPosition, wanted: Wanted) -> Option<Found> {
        let (packets, first, last_ip) = (&batch.packets, self.next, self.last_ip);
        let bits = packets.listed.positions[first];
        let (packet, mut last) = self.read(packets, bits)?;
        let before = last.start;
        let mut offset = None;
        let (kind, data, ip) = match packet {
            Packet::Tip(ip) => return self.expand(ip).map(Found::Tip),
            Packet::TipPgd(ip) if wanted.disables || ip != CompressedIp::Suppressed => {
                offset = Some(self.after_padding(last.end, packets));
                (Kind::Disabled, 0, self.expand(ip))
            }
            Packet::Ptw { payload, wide, has_ip: false } => {
                offset = Some(self.after_padding(last.end, packets));
                (Kind::PtWrite { wide }, payload, None)
            }
            Packet::Ptw { has_ip: true, .. } | Packet::Fup(_) => {
                let second;
                (second, last) = self.read(packets, bits)?;
                match (packet, second) {
                    (Packet::Ptw { payload, wide, .. }, Packet::Fup(ip)) => {
                        (Kind::PtWrite { wide }, payload, Some(self.expand(ip)?))
                    }
                    (Packet::Fup(from), Packet::Tip(to)) => {
                        (Kind::AsyncBranch, self.expand(from)?, Some(self.expand(to)?))
                    }
                    (Packet::Fup(at), Packet::TipPgd(to)) => {
                        (Kind::AsyncDisabled, self.expand(at)?, self.expand(to))
                    }
                    _ => return None,
                }
            }
            _ => return None,
        };
        let completed_at = last.start;
        if let Kind::Disabled | Kind::AsyncDisabled = kind {
            last = self.read_enable(packets, bits, start)?;
        }
        Some(Found::Event(BatchEvent {
            kind,
            data,
            ip: ip.unwrap_or(0),
            has_ip: ip.is_some(),
            offset: offset.unwrap_or(completed_at),
            completed_at,
            last_at: last.start,
            bounds: [before, last.end],
            last_ips: [last_ip, self.last_ip],
            bits,
            tips: batch.tips as u16,
            branches: bits + batch.tips as u16 - batch.events.len() as u16,
            listed: (self.next - first) as u8,
            passage: Passage::default(),
        }))
    }

    /// Takes a TIP.PGE, and returns its offsets.
    #[inline(always)]
    fn read_enable(
        &mut self,
        packets: &Packets,
        bits: u16,
        start: &BranchPosition,
    ) -> Option<Range<u16>> {
        // Some processors restate the mode first, which is no event.
        for _ in 0..2 {
            match self.read(packets, bits)? {
                (Packet::TipPge(ip), offsets) => return self.expand(ip).and(Some(offsets)),
                (Packet::ModeExec { cs_l, cs_d, interrupts }, _)
                    if start.exec_mode
                        == Some((Mode::from_segment_bits(cs_l, cs_d), interrupts)) => {}
                _ => break,
            }
        }
        None
    }
}
