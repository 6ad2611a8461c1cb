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
    parser: Parser,
    timing: TimingPackets,
) {
    let input = &input[..input.len().min(size + OVERRUN)];
    #[cfg(target_arch = "x86_64")]
    if timing != TimingPackets::Stop && super::split_avx2::is_supported() {
        // Take turns, since the vector code stops at any packet that it does not know.
        let mut turn = 32;
        while batch.end.size < size {
            let before = batch.end.size;
            super::split_avx2::split(batch, &input[..input.len().min(size)], timing);
            turn = if batch.end.size == before { turn * 2 } else { 32 };
            if !split_portably(batch, input, size.min(batch.end.size + turn), parser, timing) {
                return;
            }
        }
    }
    split_portably(batch, input, size, parser, timing);
}

/// Goes on up to the first TNT packet at or after `size`, which keeps deferred TIPs together with
/// their TNT. Returns false if something else ends the batch first.
pub(super) fn split_portably(
    batch: &mut Batch,
    input: &[u8],
    size: usize,
    mut parser: Parser,
    timing: TimingPackets,
) -> bool {
    while let Ok((packet, packet_size)) = parser.parse(&input[batch.end.size..]) {
        match packet {
            Packet::Tnt8(_) | Packet::Tnt64(_) if batch.end.size >= size => return true,
            Packet::Tnt8(tnt) | Packet::Tnt64(tnt) => batch.push_tnt(tnt),
            Packet::Tip(ip) => {
                let Some(target) = ip.expand(batch.end.last_ip.unwrap_or(0)) else { break };
                batch.end.last_ip = Some(target);
                batch.push_tip(target);
            }
            Packet::Pad => {}
            // Under erratum SKD007, the byte after a CYC can turn it into an OVF.
            Packet::Cyc(_) if batch.end.size + packet_size == input.len() => break,
            Packet::Mtc(_) | Packet::Cyc(_) => match timing {
                TimingPackets::Skip => {}
                TimingPackets::Collect => batch.timing_offsets.push(batch.end.size as u16),
                TimingPackets::Stop => break,
            },
            _ => break,
        }
        batch.end.size += packet_size;
    }
    false
}
