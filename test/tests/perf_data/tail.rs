//! Reading from near the end gives the tail of reading from the start.

use crate::support::{MODE_64, Root, at, mapping, visits};
use fastrand::Rng;
use libipt::{
    flow::{Options, Step},
    packet::{CompressedIp::*, Packet, Tnt},
};
use libipt_recorder::perf::{Buffers, Origin, PerfData as Writer, Setup, Task};
use libipt_recording::{Input, Item, Reader, Selection};
use libipt_tests::encode;

#[rustfmt::skip]
const CODE: [u8; 16] = [
    0xe8, 6, 0, 0, 0, // 1000: call 100b
    0x75, 0xf9,       // 1005: jnz 1000
    0x0f, 0x05,       // 1007: syscall
    0xeb, 0xf5,       // 1009: jmp 1000
    0x90,             // 100b: nop
    0x74, 0x01,       // 100c: jz 100f
    0x90,             // 100e: nop
    0xc3,             // 100f: ret
];

/// About 200 KB of trace of [`CODE`], with `damage` bytes overwritten.
fn trace(rng: &mut Rng, returns_cross_psbs: bool, damage: usize) -> Vec<u8> {
    let bit = |taken: bool| Packet::Tnt8(Tnt { bits: taken.into(), len: 1 });
    let (mut packets, mut tsc) = (Vec::new(), 1000);
    let mut header = |rng: &mut Rng, ip: Option<u64>| {
        tsc += rng.u64(5000..50_000);
        let state = ip.into_iter().flat_map(|ip| [MODE_64, Packet::Fup(Full(ip))]);
        let start = [Packet::Psb, Packet::Tsc(tsc), Packet::Cbr(20)];
        start.into_iter().chain(state).chain([Packet::PsbEnd]).collect::<Vec<_>>()
    };
    packets.extend(header(rng, Some(0x1000)));
    for _ in 0..45_000 {
        let is_cut = rng.u32(..400) == 0;
        if is_cut {
            packets.extend(header(rng, Some(0x100b)));
        }
        let compressed = !is_cut || returns_cross_psbs;
        packets.extend([
            bit(rng.bool()),
            if compressed { bit(true) } else { Packet::Tip(Full(0x1005)) },
        ]);
        let again = rng.u32(..50) != 0;
        packets.extend([Packet::Cyc(rng.u64(1..8)), bit(again)]);
        if !again {
            packets.push(Packet::TipPgd(Suppressed));
            if rng.u32(..10) == 0 {
                packets.extend(header(rng, None));
            }
            packets.push(Packet::TipPge(Full(0x1009)));
        }
    }
    let mut bytes = encode(&packets);
    for _ in 0..damage {
        let position = rng.usize(..bytes.len());
        // A wrong time stamp moves all the rest of its stream, which no tail can know of.
        if !bytes[position.saturating_sub(7)..position].contains(&0x19) {
            bytes[position] = [0x02, 0x04, 0x06, 0xff][rng.usize(..4)];
        }
    }
    bytes
}

fn recording(root: &Root, traces: Vec<Vec<u8>>) -> Input {
    root.write("code", &CODE);
    let mut writer = Writer::new(Setup { buffers: Buffers::PerThread, ..Setup::default() });
    writer.mmap(at(7, 0, 100), &mapping("/code", 0x1000));
    writer.mmap(at(7, 0, 100), &mapping("/missing", 0x8000));
    for (trace, tid) in traces.into_iter().zip(7..) {
        let origin = Origin { task: Task { pid: 7, tid }, cpu: 0, tsc: 100 };
        writer.itrace_start(origin).trace_in_pieces(origin, trace, 50_001);
    }
    root.input(writer.to_file())
}

#[derive(Debug, PartialEq)]
enum Line {
    Instruction { ip: u64, time: u64, offset: u64 },
    Other(String),
}

fn lines(mut reader: Reader) -> Vec<Line> {
    let mut lines = Vec::new();
    while let Some(item) = reader.next() {
        let (time, offset) = (reader.decoder().stream().event_ticks(), reader.step_offset());
        match item {
            Item::Step(Step::Block(block)) => {
                let instructions = reader.decoder().instructions(&block);
                lines.extend(instructions.map(|it| Line::Instruction {
                    ip: it.ip(),
                    time,
                    offset,
                }));
            }
            other => lines.push(Line::Other(format!("{other:?}"))),
        }
    }
    lines
}

fn check(input: &Input, options: Options, selection: &Selection, case: &str) {
    let whole = lines(Reader::new(input, options, selection));
    let is_instruction = |line: &Line| matches!(line, Line::Instruction { .. });
    let places: Vec<_> = (0..whole.len()).filter(|&at| is_instruction(&whole[at])).collect();
    for count in [1, 300, 20_000, 45_000, 10_000_000] {
        let (reader, skip) = Reader::last(input, options, selection, count as u64).unwrap();
        let start = places.len().checked_sub(count).map_or(0, |first| places[first]);
        assert!(lines(reader)[skip as usize..] == whole[start..], "{case}, last {count}");
    }
}

#[test]
fn the_tail_is_that_of_the_whole_listing() {
    let root = Root::new();
    for seed in 0..24 {
        let mut rng = Rng::with_seed(seed);
        let (streams, crossing) = (1 + seed % 2, seed / 2 % 2 == 0);
        let damage = [0, 30, 600][seed as usize / 4 % 3];
        let input =
            recording(&root, (0..streams).map(|_| trace(&mut rng, crossing, damage)).collect());
        let (mut options, mut selection) = (Options::default(), Selection::default());
        options.resync_on_error = seed >= 12;
        selection.tids.extend((seed % 8 == 3).then_some(8));
        check(&input, options, &selection, &format!("seed {seed}"));
    }
}

#[test]
fn the_tail_is_found_without_decoding_the_start() {
    let (root, mut rng) = (Root::new(), Rng::with_seed(1));
    let mut traces = vec![trace(&mut rng, false, 0), trace(&mut rng, false, 0)];
    traces[0].splice(..0, visits(&[(500, 0x8000), (600, 0x8000)]));
    let (input, all) = (recording(&root, traces), Selection::default());
    let meets_missing_file = |mut reader: Reader| {
        reader.by_ref().for_each(drop);
        !reader.problems().is_empty()
    };
    assert!(meets_missing_file(Reader::new(&input, Options::default(), &all)));
    assert!(!meets_missing_file(Reader::last(&input, Options::default(), &all, 100).unwrap().0));
}

#[test]
fn the_tail_is_found_near_the_end_when_every_psb_comes_between_two_threads() {
    let (root, mut writer) = (Root::new(), Writer::new(Setup { cpus: 2, ..Setup::default() }));
    writer.mmap(at(7, 0, 100), &mapping("/three", 0x1000));
    writer.mmap(at(7, 0, 100), &mapping("/missing", 0x8000));
    for cpu in 0..2 {
        let mut turns = Vec::new();
        for number in 1..6000 {
            let task = Task { pid: 7, tid: 7 + 2 * (number % 3) + cpu };
            let tsc = u64::from(1000 * number + 300 * cpu);
            writer.switch_in(Origin { task, cpu, tsc }, Task::IDLE);
            turns.push((tsc + 100, if number == 3000 { 0x8000 } else { 0x1000 }));
        }
        writer.trace(at(7, cpu, 9_000_000), visits(&turns));
    }
    let (input, all) = (root.input(writer.to_file()), Selection::default());
    let mut tail = Reader::last(&input, Options::default(), &all, 100).unwrap().0;
    tail.by_ref().for_each(drop);
    assert!(tail.problems().is_empty(), "it went back to the middle");
    check(&input, Options::default(), &all, "switches");
}
