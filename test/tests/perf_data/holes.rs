//! Gaps in a thread that ran on a CPU whose trace of that time is absent.

use crate::support::{MODE_64, Root, at, mapping, visits};
use libipt::{
    flow::Options,
    packet::{CompressedIp::*, Packet},
};
use libipt_recorder::perf::{PerfData as Writer, Setup, Switches, Task};
use libipt_recording::{Input, Item, Reader, Selection};
use libipt_tests::encode;

/// Each stay is a process, a CPU and a time, and lasts 900 ticks. All processes run `/three`.
fn schedule(setup: Setup, stays: &[(u32, u32, u64)]) -> Writer {
    let mut writer = Writer::new(setup);
    for pid in [7, 8] {
        writer.mmap(at(pid, 0, 100), &mapping("/three", 0x1000));
    }
    for &(pid, cpu, tsc) in stays {
        writer.switch_in(at(pid, cpu, tsc), Task::IDLE);
        writer.switch_out(at(pid, cpu, tsc + 900), Task::IDLE);
    }
    writer
}

/// Adds the trace of a visit at each of `times`, at `offset` in the buffer of `cpu`.
fn trace(writer: &mut Writer, cpu: u32, offset: u64, times: &[u64]) {
    let list: Vec<_> = times.iter().map(|&tsc| (tsc, 0x1000)).collect();
    writer.auxtrace(at(7, cpu, times[times.len() - 1] + 10), offset, visits(&list));
}

/// The process of each stretch of code, and of each gap.
fn story(reader: &mut Reader) -> String {
    let mut words = Vec::new();
    while let Some(item) = reader.next() {
        let pid = reader.context().thread.as_ref().map_or(0, |thread| thread.pid);
        match item {
            Item::Step(step) if step.instruction_count() != 0 => words.push(pid.to_string()),
            Item::Gap(gap) => words.push(format!("<{pid}: {gap}>")),
            _ => {}
        }
    }
    words.join(" ")
}

fn check(writer: &Writer, expected: &str) {
    check_file(writer.to_file(), expected);
}

fn check_file(file: Vec<u8>, expected: &str) {
    let root = Root::new();
    let mut reader = Reader::new(&root.input(file), Options::default(), &Selection::default());
    assert_eq!(story(&mut reader), expected);
    assert_eq!(reader.losses().gaps, expected.matches('<').count() as u64);
}

fn two_cpus(snapshot: bool) -> [Setup; 2] {
    [Switches::CpuWide, Switches::PerTask].map(|switches| Setup {
        cpus: 2,
        snapshot,
        switches,
        ..Setup::default()
    })
}

#[test]
fn an_overwritten_stay_is_a_gap_wherever_the_thread_goes_on() {
    let stays = [(7, 1, 1000), (7, 0, 2000), (7, 1, 3000), (7, 0, 4000), (7, 1, 5000)];
    for setup in two_cpus(true) {
        let mut writer = schedule(setup, &stays);
        trace(&mut writer, 0, 0, &[2100, 4100]);
        trace(&mut writer, 1, 0x4000, &[5500, 5600]);
        // The first stay has no code before it, and the last is overwritten only in part.
        check(&writer, "7 <7: not recorded> 7 <7: not recorded> 7 7");
    }
}

#[test]
fn a_stay_in_which_nothing_was_traced_is_no_gap() {
    let stays = [(7, 0, 1000), (7, 1, 2000), (7, 0, 3000), (7, 1, 4000), (7, 0, 5000)];
    for setup in [two_cpus(true), two_cpus(false)].concat() {
        let mut writer = schedule(setup, &stays);
        trace(&mut writer, 0, 0, &[1100, 3100, 5100]);
        check(&writer, "7 7 7");
        trace(&mut writer, 1, 0, &[4500]);
        check(&writer, "7 7 7 7");
    }
}

#[test]
fn a_stay_before_the_first_psb_is_a_gap() {
    for setup in two_cpus(false) {
        let mut writer = schedule(setup, &[(7, 0, 1000), (7, 1, 2000)]);
        trace(&mut writer, 0, 0, &[1100]);
        writer.trace(at(7, 1, 2900), [vec![0x55; 8], visits(&[(2500, 0x1000)])].concat());
        check(&writer, "7 <7: not recorded> 7");
    }
}

#[test]
fn a_stay_on_a_cpu_that_was_not_traced_is_a_gap() {
    let mut writer = schedule(Setup::default(), &[(7, 0, 1000), (8, 0, 2000), (7, 0, 4000)]);
    // The writer would trace any CPU that it hears of, so this switch-in is made by hand.
    let ids = [0_u32, 0, 7, 7].map(u32::to_le_bytes).concat();
    let rest = [Setup::default().time.nanoseconds(3000), 1, 0].map(u64::to_le_bytes).concat();
    trace(&mut writer, 0, 0, &[1100, 2100, 4100]);
    check(&writer, "7 8 7");
    writer.raw(15, 0, &[ids, rest].concat());
    check(&writer, "7 8 <7: not recorded> 7");
}

#[test]
fn lost_trace_is_one_gap_for_each_thread_that_ran_in_it() {
    let stays =
        [(8, 1, 1000), (7, 0, 2000), (8, 0, 3000), (7, 0, 4000), (8, 1, 5000), (7, 0, 6000)];
    for setup in two_cpus(false) {
        let mut writer = schedule(setup, &stays);
        trace(&mut writer, 1, 0, &[1100, 5100]);
        trace(&mut writer, 0, 0, &[2100]);
        trace(&mut writer, 0, 140, &[6100]);
        check(&writer, "8 7 <7: 100 bytes of trace lost> <8: 100 bytes of trace lost> 8 7");
    }
}

#[test]
fn a_stay_whose_trace_is_cut_off_the_file_is_a_gap() {
    let stays = [(7, 1, 1000), (7, 0, 2000), (7, 1, 3000), (7, 0, 4000)];
    let mut writer = schedule(Setup { cpus: 2, ..Setup::default() }, &stays);
    trace(&mut writer, 1, 0, &[1100]);
    trace(&mut writer, 0, 0, &[2100, 4100]);
    trace(&mut writer, 1, 38, &[3100]);
    let (whole, last) = (writer.to_file(), visits(&[(3100, 0x1000)]));
    check_file(whole[..whole.len() - 9].to_vec(), "7 7 7 7");
    let cut = whole.windows(last.len()).position(|bytes| bytes == last).unwrap();
    check_file(whole[..cut].to_vec(), "7 7 <7: not recorded> 7");
}

#[test]
fn the_tail_has_the_gaps_of_the_whole() {
    // Process 8 runs at the very start and the very end, with an overwritten stay in between.
    let stays = [(8, 0, 1000), (8, 1, 2000), (7, 0, 3000), (7, 1, 90_000), (8, 0, 100_000)];
    let mut writer = schedule(Setup { cpus: 2, snapshot: true, ..Setup::default() }, &stays);
    // A reader that starts in the middle trusts its state only after PSBs with an address.
    let busy = (3100..9000).flat_map(|tsc| {
        let (enable, disable) = (Packet::TipPge(Full(0x1000)), Packet::TipPgd(Suppressed));
        let header = [Packet::Psb, Packet::Tsc(tsc), MODE_64, Packet::Fup(Full(0x1000))];
        let idle = [Packet::PsbEnd, disable, Packet::Tsc(tsc), enable, disable];
        encode(&[&[Packet::Tsc(tsc), enable][..], &header, &idle].concat())
    });
    let whole = [visits(&[(1100, 0x1000)]), busy.collect(), visits(&[(100_100, 0x1000)])];
    writer.trace(at(8, 0, 100_200), whole.concat());
    trace(&mut writer, 1, 0x4000, &[90_100, 90_200]);
    let root = Root::new();
    let input: Input = root.input(writer.to_file());
    let (mut reader, _) =
        Reader::last(&input, Options::default(), &Selection::default(), 6).unwrap();
    assert_eq!(story(&mut reader), "7 <8: not recorded> 8");
    assert_eq!(reader.losses().gaps, 1);
}
