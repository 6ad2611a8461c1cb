//! Snapshots and samples, which are parts of one trace and may overlap in any way.

use crate::support::{MODE_64, at, started};
use libipt::{
    Errata,
    packet::{CompressedIp, Packet, PacketReader},
};
use libipt_recorder::perf::{Buffers, Sampling, Setup};
use libipt_recording::perf::{PerfData, Piece};
use libipt_tests::encode;
use std::ops::Range;

/// A PSB and a visit to `ip`.
fn segment(tsc: Option<u64>, ip: u64) -> Vec<u8> {
    let visit = [Packet::TipPge(CompressedIp::Full(ip)), Packet::TipPgd(CompressedIp::Suppressed)];
    let header = [Some(Packet::Psb), tsc.map(Packet::Tsc), Some(Packet::PsbEnd), Some(MODE_64)];
    [encode(&header.into_iter().flatten().collect::<Vec<_>>()), encode(&visit)].concat()
}

/// The addresses that the pieces visit.
fn visited(data: &PerfData) -> Vec<Vec<u64>> {
    let addresses = |piece: &Piece| {
        let mut packets = PacketReader::new(piece.trace().clone(), Errata::empty());
        packets.sync_forward();
        let ips = std::iter::from_fn(|| packets.read().ok()?).filter_map(|packet| match packet {
            Packet::TipPge(CompressedIp::Full(ip)) => Some(ip),
            _ => None,
        });
        ips.collect()
    };
    data.streams()[0].pieces().iter().map(addresses).collect()
}

#[derive(Clone, Copy, Debug)]
enum Form {
    TrueOffsets(Buffers),
    NoOffsets,
    Samples,
}

const FORMS: [Form; 4] = [
    Form::TrueOffsets(Buffers::PerCpu),
    Form::TrueOffsets(Buffers::PerThread),
    Form::NoOffsets,
    Form::Samples,
];

/// Records the `parts` of a trace whose nth segment visits address n. Each is a range of segments,
/// and gets a few bytes of its neighbours.
fn pieces_of(parts: &[Range<usize>], form: Form, is_timed: bool) -> Vec<Vec<u64>> {
    let count = parts.iter().map(|part| part.end as u64).max().unwrap() + 1;
    let trace: Vec<u8> =
        (0..count).flat_map(|n| segment(is_timed.then_some(1000 + n), n)).collect();
    let size = trace.len() / count as usize;
    let mut writer = started(match form {
        Form::TrueOffsets(buffers) => Setup { snapshot: true, buffers, ..Setup::default() },
        Form::NoOffsets => Setup { snapshot: true, ..Setup::default() },
        Form::Samples => {
            let sampling = Some(Sampling { period: 1, frequency: false, trace_size: 8192 });
            Setup { sampling, ..Setup::default() }
        }
    });
    for (number, part) in parts.iter().enumerate() {
        let start = (part.start * size).saturating_sub(number % 9);
        let (bytes, end) = (&trace[start..part.end * size + number % 5], at(7, 0, 9000));
        match form {
            Form::TrueOffsets(_) => writer.auxtrace(end, start as u64, bytes),
            Form::NoOffsets => writer.auxtrace(end, 0, bytes),
            Form::Samples => writer.sample(end, 0x1000, bytes),
        };
    }
    visited(&PerfData::from_bytes(writer.to_file()).unwrap())
}

#[track_caller]
fn check(parts: &[Range<usize>], expected: &[(u64, u64)]) {
    let expected: Vec<Vec<u64>> = expected.iter().map(|&(from, to)| (from..to).collect()).collect();
    for (form, is_timed) in FORMS.into_iter().flat_map(|form| [(form, true), (form, false)]) {
        assert_eq!(pieces_of(parts, form, is_timed), expected, "{form:?}, timed: {is_timed}");
    }
}

#[test]
fn a_snapshot_may_reach_back_over_several() {
    check(&[0..4, 3..7, 6..10, 1..14, 20..22], &[(0, 14), (20, 22)]);
}

#[test]
fn a_snapshot_may_start_before_all_others_and_fill_their_gaps() {
    check(&[3..5, 7..9, 12..14, 1..16, 0..18], &[(0, 18)]);
    check(&[0..2, 4..6, 8..10, 5..12], &[(0, 2), (4, 12)]);
}

#[test]
fn a_snapshot_may_lie_inside_earlier_ones() {
    check(&[0..4, 3..8, 7..12, 2..9, 1..3, 11..14], &[(0, 14)]);
    for form in FORMS {
        assert_eq!(pieces_of(&[0..4, 8..10, 1..3], form, true), [vec![0, 1, 2, 3], vec![8, 9]]);
    }
}

#[test]
fn any_snapshots_of_a_growing_trace_give_each_segment_once() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..400 {
        let mut end = 0;
        let part = |_| {
            end += rng.usize(usize::from(end == 0)..8);
            end.saturating_sub(rng.usize(1..20))..end
        };
        let parts: Vec<_> = (0..12).map(part).collect();
        let is_recorded = |n: &u64| parts.iter().any(|part| part.contains(&(*n as usize)));
        let expected: Vec<u64> = (0..end as u64).filter(is_recorded).collect();
        let pieces = pieces_of(&parts, FORMS[round % 4], round % 8 < 4);
        assert_eq!(pieces.concat(), expected, "round {round}: {parts:?}");
        assert!(pieces.iter().all(|piece| piece.is_sorted_by(|a, b| a + 1 == *b)), "{parts:?}");
    }
}

#[test]
fn a_header_without_time_is_no_proof_of_an_overlap() {
    let sampling = Some(Sampling { period: 1, frequency: false, trace_size: 8192 });
    let mut writer = started(Setup { sampling, ..Setup::default() });
    for ip in [1, 2] {
        let trace = [segment(None, ip), encode(&[Packet::Psb, Packet::PsbEnd])].concat();
        writer.sample(at(7, 0, 9000), 0x1000, &trace);
    }
    assert_eq!(visited(&PerfData::from_bytes(writer.to_file()).unwrap()), [[1], [2]]);
}

#[test]
fn in_a_loop_without_time_the_offsets_of_a_ring_buffer_decide() {
    const RING: usize = 4096;
    let size = segment(None, 1).len();
    let trace = segment(None, 1).repeat(1000);
    let mut writer = started(Setup { snapshot: true, tsc: false, ..Setup::default() });
    let mut old = 0;
    for head in [50, 100, 150, 200, 290, 380, 900].map(|segments| segments * size) {
        let start = head.checked_sub(RING).unwrap_or(old);
        writer.auxtrace(at(7, 0, 9000), (start % RING) as u64, &trace[start..head]);
        old = head;
    }
    let pieces = visited(&PerfData::from_bytes(writer.to_file()).unwrap());
    assert_eq!(pieces.iter().map(Vec::len).collect::<Vec<_>>(), [380, RING / size]);
}

/// Searching all earlier trace for each of these would take hours.
#[test]
fn many_small_snapshots_inside_a_large_one_take_linear_time() {
    const COUNT: usize = 100_000;
    let parts = std::iter::once(0..COUNT).chain((0..COUNT - 2).map(|start| start..start + 2));
    let pieces = pieces_of(&parts.collect::<Vec<_>>(), Form::NoOffsets, true);
    assert_eq!(pieces.iter().map(Vec::len).collect::<Vec<_>>(), [COUNT]);
}
