//! What only a trace of the kernel shows: where the thread changes, and virtual machines.

use crate::support::{MODE_64, Root, at, list, problems, started};
use libipt::{
    flow::{Detail, Options},
    packet::{CompressedIp::*, Packet, Tnt},
};
use libipt_recorder::perf::{Kcore, Mapping, PerfData as Writer, Setup, Task};
use libipt_recording::{Input, Item, Problem, Reader, Selection, perf::PerfData};
use libipt_tests::encode;

const TEXT: u64 = 0xffff_ffff_8100_0000;

#[rustfmt::skip]
const SCHEDULER: [u8; 18] = [
    0x74, 0,             //  0: schedule: jz 2
    0x0f, 0x22, 0xd8,    //  2: mov cr3, rax
    0xe8, 4, 0, 0, 0,    //  5: call __switch_to
    0x74, 0,             //  a: jz c
    0xeb, 0xf2,          //  c: jmp schedule
    0x90, 0x90, 0x90,    //  e: __switch_to: nop; nop; nop
    0xc3,                // 11: ret
];

const TAKEN: Packet = Packet::Tnt8(Tnt { bits: 1, len: 1 });

fn kernel_input(root: &Root, mut writer: Writer, code: &[u8], packets: &[Packet]) -> Input {
    let header = [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd, MODE_64];
    writer.kernel_mmap(&Mapping::new("[kernel.kallsyms]_text", TEXT, 0x1000, TEXT));
    writer.trace(at(7, 0, 90_000), [encode(&header), encode(packets)].concat());
    let kallsyms = format!("{TEXT:x} T __switch_to_asm\n{:x} T __switch_to\n", TEXT + 0xe);
    let kcore = Kcore { segments: vec![(TEXT, code.into())], kallsyms, ..Kcore::default() };
    let folder = root.path().join("recording");
    writer.save_directory(&folder, &kcore).unwrap();
    Input::perf(&PerfData::open(&folder).unwrap(), root.search())
}

fn with_kernel() -> Writer {
    started(Setup { kernel: true, ..Setup::default() })
}

/// The threads in order, each with the number of instructions that it ran.
fn turns(input: &Input, detail: Detail) -> Vec<(u32, u64)> {
    let (mut options, mut turns) = (Options::default(), Vec::new());
    options.detail = detail;
    options.share_code = true;
    for item in Reader::new(input, options, &Selection::default()) {
        match item {
            Item::Context(context) => turns.push((context.thread.unwrap().tid, 0)),
            Item::Step(step) if step.instruction_count() != 0 => {
                turns.last_mut().unwrap().1 += step.instruction_count();
            }
            Item::Error(error) => panic!("{error}"),
            _ => {}
        }
    }
    turns
}

/// Threads 7, 8, 9 and 7 again, with a switch every 10,000 ticks that takes 600. `lap` gives the
/// packets of one pass through [`SCHEDULER`], from the time at which its switch begins.
fn switching(root: &Root, lap: impl Fn(u64) -> Vec<Packet>) -> Input {
    let (mut writer, mut packets) = (with_kernel(), vec![Packet::TipPge(Full(TEXT))]);
    for (tsc, old, new) in [(10_000, 7, 8), (20_000, 8, 9), (30_000, 9, 7)] {
        writer.switch_out(at(old, 0, tsc), Task::process(new));
        writer.switch_in(at(new, 0, tsc + 600), Task::process(old));
        packets.extend(lap(tsc));
    }
    packets.extend([Packet::Fup(Full(TEXT)), Packet::TipPgd(Suppressed)]);
    kernel_input(root, writer, &SCHEDULER, &packets)
}

#[test]
fn the_next_thread_begins_at_switch_to() {
    let pip = Packet::Pip { cr3: 0x5000, non_root: false };
    let laps: [&dyn Fn(u64) -> Vec<Packet>; 3] = [
        // The page tables change before, and the record of the arrival comes after.
        &|tsc| vec![TAKEN, Packet::Tsc(tsc + 100), pip, TAKEN, Packet::Tsc(tsc + 700), TAKEN],
        // The clock stands still, as it does without MTC packets.
        &|_| vec![TAKEN, pip, TAKEN, TAKEN],
        // All branches are in one run of the fast loop.
        &|_| vec![Packet::Tnt8(Tnt { bits: 7, len: 3 })],
    ];
    for (number, lap) in laps.into_iter().enumerate() {
        let root = Root::new();
        let input = switching(&root, lap);
        for detail in [Detail::Blocks, Detail::Counts] {
            assert_eq!(turns(&input, detail), [(7, 3), (8, 9), (9, 9), (7, 6)], "{number}");
        }
    }
}

#[test]
fn a_switch_that_the_clock_has_shown_is_not_made_again_at_switch_to() {
    let root = Root::new();
    let late = |tsc| vec![TAKEN, Packet::Tsc(tsc + 700), Packet::Tnt8(Tnt { bits: 3, len: 2 })];
    let threads: Vec<_> =
        turns(&switching(&root, late), Detail::Blocks).iter().map(|it| it.0).collect();
    assert_eq!(threads, [7, 8, 9, 7]);
}

#[test]
fn a_switch_without_a_record_does_not_put_later_turns_in_the_wrong_thread() {
    let lap =
        |tsc| [Packet::Tsc(tsc), Packet::Tnt8(Tnt { bits: 7, len: 3 }), Packet::Tsc(tsc + 50)];
    let root = Root::new();
    let input = switching(&root, |tsc| {
        let unrecorded = if tsc == 20_000 { &[12_000, 14_000][..] } else { &[] };
        unrecorded.iter().chain(&[tsc + 100]).flat_map(|&tsc| lap(tsc)).collect()
    });
    assert_eq!(turns(&input, Detail::Blocks), [(7, 3), (8, 27), (9, 9), (7, 6)]);
}

/// Into a guest at `entry`, whose code is at the host's addresses, and out again to `TEXT + 4`.
fn visit_to_guest(entry: u64) -> Vec<Packet> {
    let paging = |non_root| Packet::Pip { cr3: 0x5000, non_root };
    let enter = [Packet::TipPge(Full(entry)), paging(true), Packet::Tip(Full(TEXT + 8))];
    let inside = [Packet::Tip(Full(0x1000)), Packet::Fup(Full(0x1001))];
    let leave = [paging(false), Packet::Tip(Full(TEXT + 4)), Packet::TipPgd(Suppressed)];
    [&enter[..], &inside, &leave].concat()
}

#[test]
fn a_guest_never_gets_the_code_of_the_host() {
    // nop; vmresume. nop; nop; syscall. nop; jmp rax.
    let code = [0x90, 0x0f, 0x01, 0xc3, 0x90, 0x90, 0x0f, 0x05, 0x90, 0xff, 0xe0];
    let after_context = |input: &Input| {
        list(input, &Selection::default())
            .split_once("] ")
            .unwrap()
            .1
            .replace("ffffffff8100000", "+")
    };
    let root = Root::new();
    let input = kernel_input(&root, with_kernel(), &code, &visit_to_guest(TEXT));
    assert_eq!(after_context(&input), "+0*2 error +4*3");
    assert_eq!(problems(&input), [("[guest]".into(), Problem::Guest)]);

    // The host enters it from a module whose code is missing.
    let root = Root::new();
    let input = kernel_input(&root, with_kernel(), &code, &visit_to_guest(TEXT + 0x8000));
    assert_eq!(after_context(&input), "error +4*3");
}
