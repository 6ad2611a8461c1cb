//! The first pass: from bytes to TNT bits, and lists of the other packets.

use super::batch::{End, OVERRUN, Packets};
use crate::{
    flow::cursor::Branches,
    packet::{Packet, Parser},
};

/// What a batch may hold besides TNT, TIP and PAD packets.
#[derive(Clone, Copy, Debug)]
pub(super) struct Wanted {
    pub(super) timing: TimingPackets,
    /// The packets of PTWRITEs and of visits to the kernel.
    pub(super) events: bool,
    /// Among those, disables without an address. Erratum SKL014 gives them another meaning.
    pub(super) disables: bool,
    /// TIPs that overtake a TNT packet. Few processors write them, and they cost time.
    pub(super) deferred_tips: bool,
    /// Use no vector code.
    pub(super) portable: bool,
}

/// What to do with MTC and CYC packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TimingPackets {
    Skip,
    Collect,
    /// Collect them with their places among the branches. A TIP cannot overtake one then.
    Place,
    Stop,
}

/// Fills `packets` with `first` and the front of `input`, up to about `size` bytes.
pub(super) fn split(
    packets: &mut Packets,
    first: Branches,
    input: &[u8],
    size: usize,
    parser: Parser,
    wanted: Wanted,
) {
    packets.end = End::default();
    match first {
        Branches::Outcomes(tnt) => packets.push_tnt(tnt),
        Branches::Target(_) => packets.push_listed(),
    }
    let input = &input[..input.len().min(size + OVERRUN)];
    if split_up_to(packets, input, size, parser, wanted) {
        packets.end_after_last_tip(input);
    }
}

/// Returns false if something else than its `size` ends the batch.
fn split_up_to(
    packets: &mut Packets,
    input: &[u8],
    size: usize,
    parser: Parser,
    wanted: Wanted,
) -> bool {
    #[cfg(target_arch = "x86_64")]
    if wanted.timing != TimingPackets::Stop && !wanted.portable && super::has_x86_extensions() {
        // Take turns, since the vector code stops at any packet that it does not know.
        let mut turn = 32;
        while packets.end.size < size {
            let before = packets.end.size;
            super::split_avx2::split(packets, &input[..input.len().min(size)], wanted);
            turn = if packets.end.size == before { turn * 2 } else { 32 };
            if !split_portably(packets, input, size.min(packets.end.size + turn), parser, wanted) {
                return false;
            }
        }
    }
    split_portably(packets, input, size, parser, wanted)
}

/// Goes on up to the first TNT packet at or after `size`, which keeps deferred TIPs together with
/// their TNT. Returns false if something else ends the batch first.
fn split_portably(
    packets: &mut Packets,
    input: &[u8],
    size: usize,
    mut parser: Parser,
    wanted: Wanted,
) -> bool {
    use Packet::*;
    while let Ok((packet, packet_size)) = parser.parse(&input[packets.end.size..]) {
        match packet {
            Tnt8(_) | Tnt64(_) if packets.end.size >= size => return true,
            Tnt8(tnt) | Tnt64(tnt) => packets.push_tnt(tnt),
            Pad => {}
            _ if packets.end.is_full() => break,
            Tip(_) => packets.push_listed(),
            // Under erratum SKD007, the byte after a CYC can turn it into an OVF.
            Cyc(_) if packets.end.size + packet_size == input.len() => break,
            Mtc(_) | Cyc(_) => match wanted.timing {
                TimingPackets::Skip => {}
                TimingPackets::Collect => packets.push_timing(),
                TimingPackets::Place => {
                    packets.push_timing();
                    packets.end.last_tnt = 0;
                }
                TimingPackets::Stop => break,
            },
            TipPgd(_) | TipPge(_) | Fup(_) | Ptw { .. } | ModeExec { .. } if wanted.events => {
                packets.push_listed();
            }
            _ => break,
        }
        packets.end.size += packet_size;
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

    fn random_packet(rng: &mut fastrand::Rng, with_events: bool) -> Packet {
        let mut tnt = |most: u8| {
            let len = rng.u8(1..=most);
            Tnt { bits: rng.u64(..1 << len), len }
        };
        let (short, long) = (tnt(6), tnt(7));
        let ip = CompressedIp::new([0, 1, 2, 3, 4, 6][rng.usize(..6)], rng.u64(..)).unwrap();
        match rng.u32(..if with_events { 1060 } else { 1000 }) {
            0..400 => Packet::Tnt8(short),
            400..650 => Packet::Tip(ip),
            650..750 => Packet::Pad,
            750..800 => Packet::Mtc(rng.u8(..)),
            800..990 => Packet::Cyc(rng.u64(..1 << 19) >> rng.u32(..19)),
            990..995 => Packet::Cyc(rng.u64(..1 << 40)),
            995..1000 => Packet::Tnt64(long),
            1000..1010 => Packet::TipPgd(ip),
            1010..1020 => Packet::TipPge(ip),
            1020..1030 => Packet::Fup(ip),
            1030..1040 => Packet::ModeExec { cs_l: true, cs_d: false, interrupts: rng.bool() },
            _ => Packet::Ptw { payload: rng.u32(..).into(), wide: rng.bool(), has_ip: rng.bool() },
        }
    }

    #[test]
    fn vector_code_splits_as_the_portable_code_does() {
        use TimingPackets::{Collect, Place, Skip};
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut fast, mut plain) = (Packets::default(), Packets::default());
        for round in 0..4000 {
            let (mut input, events) = (Vec::new(), rng.bool());
            for _ in 0..rng.usize(..2500) {
                random_packet(&mut rng, events || round % 8 == 0).encode(&mut input).unwrap();
            }
            if round % 2 == 0 && !input.is_empty() {
                let at = rng.usize(..input.len());
                let damage = [rng.u8(..), 0x02, 0xf3];
                input.splice(at..at, damage[..rng.usize(1..=3)].iter().copied());
            }
            let parser = Parser::new(if rng.bool() { Errata::SKD007 } else { Errata::empty() });
            let (timing, deferred_tips) = ([Skip, Collect, Place][rng.usize(..3)], rng.bool());
            let wanted = Wanted { timing, events, disables: true, deferred_tips, portable: false };
            let first = Branches::Target(0);

            split(&mut fast, first, &input, 4096, parser, wanted);
            split(&mut plain, first, &input, 4096, parser, Wanted { portable: true, ..wanted });

            // The vector code lists any MODE packet, and leaves it to the second pass to end there.
            if events && input.get(plain.end.size) == Some(&0x99) {
                continue;
            }
            let End { listed, bits, timing: timed, .. } = plain.end;
            if deferred_tips {
                assert_eq!(fast.listed.earliest[..listed], plain.listed.earliest[..listed]);
            } else {
                fast.end.last_tnt = plain.end.last_tnt;
            }
            assert_eq!(fast.end, plain.end, "round {round}");
            assert_eq!(fast.listed.offsets[..listed], plain.listed.offsets[..listed]);
            assert_eq!(fast.listed.positions[..listed], plain.listed.positions[..listed]);
            assert_eq!(fast.bits[..usize::from(bits / 8)], plain.bits[..usize::from(bits / 8)]);
            for (fast, plain) in fast.timing.iter().zip(&plain.timing[..timed]) {
                assert_eq!(fast.offset, plain.offset);
                assert!(timing != Place || fast.rank == plain.rank, "round {round}");
            }
        }
    }
}
