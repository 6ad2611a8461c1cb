//! Packets survive encoding and parsing.

use crate::for_seeds;
use fastrand::Rng;
use libipt::{
    Bytes, Errata, ErrorKind, Trace,
    packet::{CompressedIp, Packet, PacketReader, Parser, Tnt, WakeReason},
};
use libipt_tests::{
    encode,
    generate::{Knobs, generate},
};

/// A value of up to `count` bits. Small and extreme ones are likely.
fn bits(rng: &mut Rng, count: u32) -> u64 {
    let all = u64::MAX >> (64 - count);
    [0, all, rng.u64(..=all), rng.u64(..=all) >> rng.u32(..count)][rng.usize(..4)]
}

fn tnt(rng: &mut Rng, most: u8) -> Tnt {
    let len = rng.u8(1..=most);
    Tnt { bits: bits(rng, len.into()), len }
}

fn ip(rng: &mut Rng) -> CompressedIp {
    CompressedIp::new([0, 1, 2, 3, 4, 6][rng.usize(..6)], bits(rng, 64)).unwrap()
}

/// One packet, or a whole block of PEBS data, whose items mean something else outside it.
fn any_packets(rng: &mut Rng) -> Vec<Packet> {
    let (a, b, c) = (rng.bool(), rng.bool(), rng.bool());
    let (byte, nibble, kind) = (rng.u8(..), rng.u8(..16), rng.u8(..32));
    let payload = bits(rng, if a { 64 } else { 32 });
    vec![match rng.u8(..30) {
        0 => Packet::Pad,
        1 => Packet::Psb,
        2 => Packet::PsbEnd,
        3 => Packet::Ovf,
        4 => Packet::Stop,
        5 => Packet::Tnt8(tnt(rng, 6)),
        6 => Packet::Tnt64(tnt(rng, 47)),
        7 => Packet::Tip(ip(rng)),
        8 => Packet::TipPge(ip(rng)),
        9 => Packet::TipPgd(ip(rng)),
        10 => Packet::Fup(ip(rng)),
        11 => Packet::ModeExec { cs_l: a, cs_d: b, interrupts: c },
        12 => Packet::ModeTsx { in_transaction: a, aborted: b },
        13 => Packet::Pip { cr3: bits(rng, 47) << 5, non_root: a },
        14 => Packet::Vmcs(bits(rng, 40) << 12),
        15 => Packet::Tsc(bits(rng, 56)),
        16 => Packet::Tma { ctc: rng.u16(..), fast_counter: bits(rng, 9) as u16 },
        17 => Packet::Mtc(byte),
        18 => Packet::Cyc(bits(rng, 61)),
        19 => Packet::Cbr(byte),
        20 => Packet::Mnt(payload),
        21 => Packet::ExStop { has_ip: a },
        22 => Packet::Mwait { hints: rng.u32(..), extensions: rng.u32(..) },
        23 => Packet::Pwre { state: nibble, sub_state: byte >> 4, hardware: a },
        24 => {
            let reason = WakeReason::from_bits_truncate(kind);
            Packet::Pwrx { last: nibble, deepest: byte >> 4, reason }
        }
        25 => Packet::Ptw { payload, wide: a, has_ip: b },
        26 => Packet::Cfe { kind, vector: byte, has_ip: a },
        27 => Packet::Evd { kind, payload },
        28 => {
            let instruction_count = c.then(|| rng.u16(..));
            Packet::Trig { triggers: byte, has_ip: a, multiple: b, instruction_count }
        }
        _ => {
            let item = Packet::Bip { id: byte >> 3, payload, wide: a };
            return vec![Packet::Bbp { kind, wide: a }, item, item, Packet::Bep { has_ip: b }];
        }
    }]
}

fn read_all(trace: Trace) -> Vec<Packet> {
    let mut reader = PacketReader::new(trace, Errata::empty());
    assert_eq!(reader.sync_forward(), Some(0));
    std::iter::from_fn(|| reader.read().unwrap()).collect()
}

#[test]
fn packets_read_back_as_written_however_the_trace_is_split() {
    for_seeds(300, |rng| {
        let mut packets = vec![Packet::Psb, Packet::PsbEnd];
        packets.extend((0..300).flat_map(|_| any_packets(rng)));
        let bytes = encode(&packets);
        let parts = bytes.chunks(1 << rng.u32(..12)).map(Bytes::from);
        assert_eq!(read_all(Trace::from_parts(parts)), packets);
    });
}

#[test]
fn a_cut_packet_is_truncated_and_never_another_packet() {
    for_seeds(3000, |rng| {
        let bytes = encode(&any_packets(rng)[..1]);
        for cut in 0..bytes.len() {
            let parsed = Parser::new(Errata::empty()).parse(&bytes[..cut]);
            assert_eq!(parsed, Err(ErrorKind::Truncated), "{bytes:x?} cut to {cut}");
        }
    });
}

#[test]
fn traces_of_another_encoder_are_written_back_byte_for_byte() {
    for_seeds(100, |rng| {
        let knobs = Knobs::random(rng, 5000);
        let trace = generate(rng.u64(..), &knobs).trace;
        assert!(encode(&read_all(trace.clone().into())) == trace);
    });
}
