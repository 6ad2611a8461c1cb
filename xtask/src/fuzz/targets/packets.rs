//! The one part is a trace.

use super::{Parts, Verdict, flow, joints, ptt, same};
use crate::mutate::{self, few, one_in, pick};
use fastrand::Rng;
use libipt::{
    AddressFilter, Bytes, Config, Errata, Error, FilterKind, Trace,
    event::EventDecoder,
    packet::{Packet, PacketReader},
};
use libipt_tests::generate::damage_trace;

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut trace = Vec::new();
    for _ in 0..rng.usize(1..4) {
        match one_in(rng, 10) {
            true => trace.extend(flow::any_run(rng, 1000).trace),
            false => trace.extend(ptt::any_test(rng).output.trace().bytes()),
        }
    }
    damage(rng, &mut trace);
    vec![trace]
}

pub(super) fn damage(rng: &mut Rng, trace: &mut Vec<u8>) {
    for _ in 0..few(rng) {
        match rng.u8(..6) {
            0 => mutate::anything(rng, trace),
            1 | 2 => transplant(rng, trace),
            _ => _ = damage_trace(rng, trace),
        }
    }
}

/// Puts a few packets of a test, perhaps with other values, between two packets of `trace`.
fn transplant(rng: &mut Rng, trace: &mut Vec<u8>) {
    let donor = ptt::any_test(rng).output.trace().bytes();
    let (from, to) = (joints::of_packets(donor), joints::of_packets(trace));
    let first = rng.usize(..from.len());
    let last = (first + rng.usize(1..4)).min(from.len() - 1);
    let mut packets = donor[from[first]..from[last].max(from[first])].to_vec();
    if packets.len() > 1 && rng.bool() {
        mutate::field(rng, &mut packets[1..]);
    }
    let at = pick(rng, &to);
    trace.splice(at..at, packets);
}

pub(super) fn any_config(rng: &mut Rng) -> Config {
    let mut config = Config::default();
    if rng.bool() {
        config.errata = Errata::from_bits_truncate(rng.u32(..));
    }
    config.clock.mtc_freq = mutate::mostly(rng, 3) as u8;
    config.clock.nominal_freq = mutate::mostly(rng, 20) as u8;
    config.clock.cpuid_0x15_eax = mutate::mostly(rng, 2) as u32;
    config.clock.cpuid_0x15_ebx = mutate::mostly(rng, 160) as u32;
    config.clock.keep_calibration_on_overflow = rng.bool();
    if one_in(rng, 8) {
        let kind = pick(rng, &[FilterKind::Trace, FilterKind::Stop]);
        let (first, last) = (mutate::number(rng, 0x1000), mutate::number(rng, 0x10_0000));
        config.filters.push(AddressFilter { kind, first, last });
    }
    config
}

pub(super) fn check(rng: &mut Rng, bytes: &[u8]) -> Verdict {
    let (config, piece) = (any_config(rng), rng.usize(1..40));
    let whole = Trace::from(bytes.to_vec());
    let split = Trace::from_parts(bytes.chunks(piece).map(Bytes::from));
    let both = [whole.clone(), split];

    let [packets, from_split] = both.clone().map(|trace| read_all(trace, config.errata));
    same("packets depend on how the trace is split", &packets, &from_split)?;
    let [psbs, from_split] = both.clone().map(|trace| psbs_both_ways(trace, config.errata));
    same("PSBs depend on how the trace is split", &psbs, &from_split)?;
    for &offset in psbs.iter().flatten() {
        let found = bytes.get(offset as usize..).and_then(|rest| rest.get(..16));
        same("the search stops where no PSB is", found, Some(&[0x02, 0x82].repeat(8)))?;
    }
    let [events, from_split] =
        both.map(|trace| EventDecoder::new(trace, &config).collect::<Vec<_>>());
    same("events depend on how the trace is split", events, from_split)?;

    let packets: Vec<_> = packets.into_iter().map_while(|(_, packet)| packet.ok()).collect();
    let mut encoded = Vec::new();
    for packet in &packets {
        let result = packet.encode(&mut encoded);
        result.map_err(|_| format!("a parsed packet cannot be encoded\n{packet:x?}"))?;
    }
    let mut reader = PacketReader::new(encoded, config.errata);
    reader.seek(0);
    let mut packets = packets.into_iter();
    packets.try_for_each(|it| same("a packet changes when encoded", Ok(Some(it)), reader.read()))
}

/// Each packet or error with its offset.
pub(super) fn read_all(trace: Trace, errata: Errata) -> Vec<(u64, Result<Packet, Error>)> {
    let (mut reader, mut all) = (PacketReader::new(trace, errata), Vec::new());
    while reader.sync_forward().is_some() {
        loop {
            let offset = reader.offset();
            let Some(result) = reader.read().transpose() else { return all };
            all.push((offset, result));
            if result.is_err() {
                break;
            }
        }
    }
    all
}

fn psbs_both_ways(trace: Trace, errata: Errata) -> [Vec<u64>; 2] {
    let size = trace.size().unwrap_or(0);
    let mut reader = PacketReader::new(trace, errata);
    let forward = std::iter::from_fn(|| reader.sync_forward()).collect();
    reader.seek(size);
    [forward, std::iter::from_fn(|| reader.sync_backward()).collect()]
}
