//! An edge decoder finds the edges of the full listing.

use crate::for_seeds;
use fastrand::Rng;
use libipt::{
    AddressFilter, Bytes, Config, Errata, ErrorKind, FilterKind,
    code::Class,
    event::EventKind,
    flow::{Decoder, Edge, EdgeDecoder, Options, Recovery, Step, Stream},
    image::Image,
    packet::{CompressedIp::Full, Packet, PacketReader},
};
use libipt_tests::{
    edges::check_edges,
    generate::{Generated, Knobs, damage_code, damage_trace, generate},
};
use std::{collections::BTreeMap, sync::Arc};

fn any_run(rng: &mut Rng) -> Generated {
    generate(rng.u64(..), &Knobs::random(rng, 20_000))
}

#[test]
fn the_edges_are_those_that_the_program_took() {
    for_seeds(100, |rng| {
        let knobs = Knobs::random(rng, 20_000);
        let knobs = Knobs {
            interrupts: false,
            disable: false,
            overflow: false,
            transactions: false,
            ..knobs
        };
        let run = generate(rng.u64(..), &knobs);
        let listing = Decoder::new(run.stream(), Options::default()).into_instructions();
        let classes: Vec<Class> = listing.map(|it| it.unwrap().class()).collect();
        let mut expected = BTreeMap::new();
        for (pair, _) in run.addresses.windows(2).zip(&classes).filter(|it| it.1.needs_trace()) {
            *expected.entry(Edge { from: pair[0], to: pair[1] }).or_default() += 1;
        }

        let (edges, report) = EdgeDecoder::new(run.image(), &run.config).edges(&run.trace);
        assert!(report.is_complete(), "{report:?}");
        // The trace also says where its last branch led.
        let mut edges: BTreeMap<Edge, u64> = edges.into_iter().collect();
        let last = run.addresses.last().copied();
        edges.retain(|edge, _| Some(edge.from) != last);
        expected.retain(|edge, _| Some(edge.from) != last);
        assert_eq!(edges, expected);
    });
}

#[test]
fn trace_after_trace_gives_the_edges_and_the_losses_of_its_listing() {
    let (mut runs, mut overflows, mut errors) = (0, 0, 0);
    for_seeds(200, |rng| {
        let mut run = any_run(rng);
        if rng.u8(..4) == 0 {
            damage_code(rng, &mut run.sections);
        }
        let (mut decoder, whole) = (EdgeDecoder::new(run.image(), &run.config), run.trace.clone());
        for _ in 0..4 {
            let start = if rng.bool() { 0 } else { rng.usize(..whole.len()) };
            run.trace = whole[start..rng.usize(start..=whole.len())].to_vec();
            if rng.u8(..4) == 0 {
                damage_trace(rng, &mut run.trace);
            }
            let (edges, report) = decoder.edges(&run.trace);
            assert_eq!(check_edges(&edges, run.stream()), Ok(()));

            let mut options = Options::default();
            options.set_recovery(Recovery::Cautious);
            let steps: Vec<_> = Decoder::new(run.stream(), options).collect();
            let failures: Vec<_> = steps.iter().filter_map(|step| step.err()).collect();
            let is_overflow =
                |step: &&Step| matches!(step, Step::Event(it) if it.kind() == EventKind::Overflow);
            assert_eq!(report.overflows, steps.iter().flatten().filter(is_overflow).count() as u64);
            assert_eq!(report.errors, failures.len() as u64);
            assert_eq!(report.first_error, failures.first().copied());

            let len = [1 << 16, 1000, 1][rng.usize(..3)];
            let (mut map, mut expected) = (vec![1; len], vec![1_u8; len]);
            for (edge, count) in edges {
                let counter = &mut expected[edge.index_in(len)];
                *counter = (u64::from(*counter) + count).min(255) as u8;
            }
            assert_eq!(decoder.fill_map(&run.trace, &mut map), report);
            assert!(map == expected);
            overflows += report.overflows;
            errors += report.errors;
        }
        runs += decoder.stats().runs_replayed;
    });
    assert!(runs > 800 && overflows > 0 && errors > 0, "{runs}, {overflows}, {errors}");
}

#[test]
fn a_second_trace_of_the_same_path_has_nothing_to_learn() {
    let run = generate(1, &Knobs::default());
    let mut decoder = EdgeDecoder::new(run.image(), &run.config);
    let first = (decoder.edges(&run.trace), decoder.stats().blocks_read);
    assert!(first.1 > 0);
    assert_eq!((decoder.edges(&run.trace.clone()), decoder.stats().blocks_read), first);
}

#[test]
fn filters_leave_out_the_branches_outside_them() {
    for_seeds(50, |rng| {
        let mut run = any_run(rng);
        let mut expected = EdgeDecoder::new(run.image(), &run.config).edges(&run.trace).0;
        let mut sources = [0; 3].map(|_| expected[rng.usize(..expected.len())].0.from);
        sources.sort_unstable();
        let [first, stop, last] = sources;
        run.config.filters = vec![
            AddressFilter { kind: FilterKind::Trace, first, last },
            AddressFilter { kind: FilterKind::Stop, first: stop, last: stop },
        ];
        expected.retain(|(edge, _)| (first..=last).contains(&edge.from) && edge.from != stop);

        let mut decoder = EdgeDecoder::new(run.image(), &run.config);
        assert_eq!(decoder.edges(&run.trace).0, expected);
        let mut map = vec![0; 1 << 12];
        decoder.fill_map(&run.trace, &mut map);
        expected.iter().for_each(|(edge, _)| assert_ne!(map[edge.index_in(1 << 12)], 0));
        expected.iter().for_each(|(edge, _)| map[edge.index_in(1 << 12)] = 0);
        assert!(map.iter().all(|&counter| counter == 0));
    });
}

#[test]
fn joined_traces_have_the_edges_of_the_whole() {
    let mut cuts = 0;
    for_seeds(100, |rng| {
        let knobs = Knobs { disable: true, ..Knobs::random(rng, 20_000) };
        let run = generate(rng.u64(..), &knobs);
        // perf hands trace over while tracing is off.
        let (mut reader, mut ends) =
            (PacketReader::new(run.trace.clone(), Errata::empty()), vec![]);
        while let Some(packet) = reader.read().unwrap() {
            if matches!(packet, Packet::TipPgd(_)) && rng.bool() {
                ends.push(reader.offset() as usize);
            }
        }
        cuts += ends.len();
        ends.push(run.trace.len());

        let mut decoder = EdgeDecoder::new(run.image(), &run.config);
        decoder.join_traces(true);
        let (mut edges, mut start) = (BTreeMap::new(), 0);
        for end in ends {
            let part = run.trace[std::mem::replace(&mut start, end)..end].to_vec();
            let (more, report) = decoder.edges(&part);
            assert_eq!((report.errors, report.lost_bytes), (0, 0));
            more.into_iter().for_each(|(edge, count)| *edges.entry(edge).or_default() += count);
        }
        decoder.join_traces(false);
        assert_eq!(Vec::from_iter(edges), decoder.edges(&run.trace).0);
    });
    assert!(cuts > 100, "{cuts}");
}

#[test]
fn what_cannot_be_decoded_is_reported() {
    let run = generate(1, &Knobs { psb_period: 256, ..Knobs::default() });
    let mut decoder = EdgeDecoder::new(run.image(), &run.config);
    let second_psb = run.psbs[1].offset;
    assert_eq!(decoder.edges(&run.trace[1..]).1.lost_bytes, second_psb as u64 - 1);
    assert_eq!(decoder.edges(&run.trace[..second_psb + 5]).1.lost_bytes, 5);
    assert_eq!(decoder.fill_map(&run.trace[1..9], &mut []).lost_bytes, 8);
    assert!(decoder.fill_map(&run.trace, &mut []).is_complete());

    decoder.set_image(Default::default());
    let (edges, report) = decoder.edges(&run.trace);
    assert_eq!(edges, []);
    assert_eq!(report.first_error.unwrap().kind(), ErrorKind::NoCode { ip: run.addresses[0] });
}

#[test]
fn a_target_that_bdm64_replaces_is_not_an_edge() {
    let (jump, abort, wrong) = (0x1000, 0x1003, 0x5000);
    // jmp rax and int 0x80, each with two nops after it
    for (code, rounds) in [([0xff, 0xe0, 0x90, 0x90], 100), ([0xcd, 0x80, 0x90, 0x90], 0)] {
        let mut image = Image::new();
        image.map(jump, code);
        let mut packets = vec![Packet::Psb, Packet::Fup(Full(jump)), Packet::PsbEnd];
        packets.extend(vec![Packet::Tip(Full(jump)); rounds]);
        packets.push(Packet::Tip(Full(wrong)));
        packets.push(Packet::ModeTsx { in_transaction: false, aborted: true });
        packets.extend([Packet::Fup(Full(abort)), Packet::TipPgd(Full(0x2000))]);
        let mut trace = Vec::new();
        packets.iter().for_each(|packet| packet.encode(&mut trace).unwrap());

        let mut config = Config::default();
        config.errata = Errata::BDM64;
        let (edges, report) = EdgeDecoder::new(image.clone(), &config).edges(&trace);
        assert_eq!(edges.last(), Some(&(Edge { from: jump, to: abort }, 1)), "{rounds}");
        assert!(report.is_complete(), "{report:?}");
        check_edges(&edges, Stream::new(trace, &config, image)).unwrap();
    }
}

#[test]
fn images_that_have_been_replaced_are_let_go() {
    for mode_switches in [false, true] {
        let run = generate(1, &Knobs { mode_switches, ..Knobs::default() });
        let mut decoder = EdgeDecoder::new(run.image(), &run.config);
        let expected = decoder.edges(&run.trace);
        let buffer: Arc<[u8]> = Arc::new([0x90]);
        for _ in 0..100 {
            let mut image = run.image();
            image.map(0, Bytes::from_owner(buffer.clone()));
            decoder.set_image(image);
            assert_eq!(decoder.edges(&run.trace), expected);
            assert!(Arc::strong_count(&buffer) < 16, "{mode_switches}");
        }
    }
}
