//! The first pass: from packets to a batch.

use super::batch::{Batch, OVERRUN};
use crate::packet::{Packet, Parser};

/// What to do with MTC and CYC packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimingPackets {
    Skip,
    Collect,
    Stop,
}

/// Adds the packets at the front of `input` to `batch`, up to about `size` bytes.
pub(super) fn split(
    batch: &mut Batch,
    input: &[u8],
    size: usize,
    mut parser: Parser,
    timing: TimingPackets,
) {
    let input = &input[..input.len().min(size + OVERRUN)];
    while let Ok((packet, packet_size)) = parser.parse(&input[batch.size..]) {
        match packet {
            // Ending before a TNT keeps deferred TIPs in one batch with theirs.
            Packet::Tnt8(_) | Packet::Tnt64(_) if batch.size >= size => break,
            Packet::Tnt8(tnt) | Packet::Tnt64(tnt) => batch.push_tnt(tnt),
            Packet::Tip(ip) => {
                let Some(target) = ip.expand(batch.last_ip.unwrap_or(0)) else { break };
                batch.last_ip = Some(target);
                batch.push_tip(target);
            }
            Packet::Pad => {}
            // Under erratum SKD007, the byte after a CYC can turn it into an OVF.
            Packet::Cyc(_) if batch.size + packet_size == input.len() => break,
            Packet::Mtc(_) | Packet::Cyc(_) => match timing {
                TimingPackets::Skip => {}
                TimingPackets::Collect => batch.timing_offsets.push(batch.size as u16),
                TimingPackets::Stop => break,
            },
            _ => break,
        }
        batch.size += packet_size;
    }
}
