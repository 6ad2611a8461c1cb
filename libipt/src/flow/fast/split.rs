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
    portable: bool,
) {
    let input = &input[..input.len().min(size + OVERRUN)];
    #[cfg(target_arch = "x86_64")]
    if timing != TimingPackets::Stop && !portable && super::has_x86_extensions() {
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        Errata,
        packet::{CompressedIp, Tnt},
    };

    fn random_packet(rng: &mut fastrand::Rng) -> Packet {
        let mut tnt = |most: u8| {
            let len = rng.u8(1..=most);
            Tnt { bits: rng.u64(..1 << len), len }
        };
        let (short, long) = (tnt(6), tnt(7));
        match rng.u32(..1000) {
            0..400 => Packet::Tnt8(short),
            400..650 => {
                let ip_bytes = [1, 2, 3, 4, 6][rng.usize(..5)];
                Packet::Tip(CompressedIp::new(ip_bytes, rng.u64(..)).unwrap())
            }
            650..750 => Packet::Pad,
            750..800 => Packet::Mtc(rng.u8(..)),
            800..990 => Packet::Cyc(rng.u64(..1 << 19) >> rng.u32(..19)),
            990..995 => Packet::Cyc(rng.u64(..1 << 40)),
            _ => Packet::Tnt64(long),
        }
    }

    #[test]
    fn vector_code_splits_as_the_portable_code_does() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut fast, mut plain) = (Batch::default(), Batch::default());
        for round in 0..4000 {
            let mut input = Vec::new();
            for _ in 0..rng.usize(..2500) {
                random_packet(&mut rng).encode(&mut input).unwrap();
            }
            if round % 2 == 0 && !input.is_empty() {
                let at = rng.usize(..input.len());
                let damage = [rng.u8(..), 0x02, 0xf3];
                input.splice(at..at, damage[..rng.usize(1..=3)].iter().copied());
            }
            let parser = Parser::new(if rng.bool() { Errata::SKD007 } else { Errata::empty() });
            let timing = if rng.bool() { TimingPackets::Collect } else { TimingPackets::Skip };
            let last_ip = rng.bool().then(|| rng.u64(..));
            fast.start(last_ip);
            plain.start(last_ip);

            split(&mut fast, &input, 4096, parser, timing, false);
            split_portably(
                &mut plain,
                &input[..input.len().min(4096 + OVERRUN)],
                4096,
                parser,
                timing,
            );

            assert_eq!(fast.end, plain.end, "round {round}");
            let (tips, bytes) = (plain.end.tips as usize, plain.end.bits as usize / 8);
            assert_eq!(fast.tips[..tips], plain.tips[..tips]);
            assert_eq!(fast.addresses[..tips], plain.addresses[..tips]);
            assert_eq!(fast.bits[..bytes], plain.bits[..bytes]);
            assert_eq!(fast.timing_offsets, plain.timing_offsets);
        }
    }
}
