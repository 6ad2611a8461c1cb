//! Threads and mappings over time, and selecting among them.

use crate::support::{MODE_64, Root, at, list, mapping, started, visits};
use libipt::packet::{CompressedIp::*, Packet};
use libipt_recorder::perf::{Buffers, Origin, PerfData as Writer, Setup, Switches, Task};
use libipt_recording::{Selection, perf::Defect};
use libipt_tests::encode;

/// Process 7 runs on CPU 1, then 0, then 1, and process 8 takes the CPU that is free. Both have
/// code at 0x1000. CPU 0 comes first in the file.
fn migrating(switches: Switches) -> Writer {
    let mut writer = Writer::new(Setup { cpus: 2, switches, ..Setup::default() });
    let start = |pid, cpu| at(pid, cpu, 100);
    writer.exec(start(7, 1), "a").mmap(start(7, 1), &mapping("/two", 0x1000));
    writer.exec(start(8, 0), "b").mmap(start(8, 0), &mapping("/three", 0x1000));
    writer.itrace_start(start(7, 1)).itrace_start(start(8, 0));
    for (cpu, tsc, old, new) in [(0, 2000, 8, 7), (1, 2000, 7, 8), (0, 4000, 7, 8), (1, 4000, 8, 7)]
    {
        writer.switch_out(at(old, cpu, tsc), Task::process(new));
        writer.switch_in(at(new, cpu, tsc + 200), Task::process(old));
    }
    // Tracing starts between the two records of a switch, as it does in Linux.
    writer.trace(at(8, 0, 9000), visits(&[(1100, 0x1000), (2100, 0x1000), (5100, 0x1002)]));
    writer.trace(at(7, 1, 9000), visits(&[(1000, 0x1000), (3000, 0x1000), (5000, 0x1001)]));
    writer
}

#[test]
fn a_migrating_thread_reads_in_order() {
    let expected = "[cpu 1, pid 7, tid 7, a] 1000*2 [cpu 0, pid 8, tid 8, b] 1000*3 \
                    [cpu 0, pid 7, tid 7, a] 1000*2 [cpu 1, pid 8, tid 8, b] 1000*3 \
                    [cpu 1, pid 7, tid 7, a] 1001*1 [cpu 0, pid 8, tid 8, b] 1002*1";
    for switches in [Switches::CpuWide, Switches::PerTask] {
        assert_eq!(Root::new().list(&migrating(switches)), expected);
    }
}

#[test]
fn without_switch_records_the_ends_of_trace_tell_the_threads() {
    let mut writer = started(Setup { switches: Switches::Unrecorded, ..Setup::default() });
    writer.fork(at(7, 0, 500), Task::process(8)).itrace_start(at(8, 0, 1900));
    for (pid, tsc) in [(7, 1000), (8, 2000), (7, 3000)] {
        writer.trace(at(pid, 0, tsc + 500), visits(&[(tsc, 0x1000)]));
    }
    let expected = "[cpu 0, pid 7, tid 7, two] 1000*2 [cpu 0, pid 8, tid 8, two] 1000*2 \
                    [cpu 0, pid 7, tid 7, two] 1000*2";
    assert_eq!(Root::new().list(&writer), expected);
}

#[test]
fn time_is_right_once_the_counter_has_outgrown_its_packet() {
    const LONG_UPTIME: u64 = 3 << 56;
    let (mut writer, start) = (Writer::new(Setup::default()), at(7, 0, LONG_UPTIME + 100));
    writer.itrace_start(start).mmap(start, &mapping("/two", 0x1000));
    writer.mmap(start.later(2000), &mapping("/three", 0x1000));
    writer.trace(start.later(9000), visits(&[(1000, 0x1000), (3000, 0x1000)]));
    let root = Root::new();
    assert_eq!(root.list(&writer), "[cpu 0, pid 7, tid 7] 1000*2 1000*3");
    let timebase = root.input(writer.to_file()).perf_data().unwrap().timebase().unwrap();
    assert_eq!(timebase.nanoseconds(1000), Setup::default().time.nanoseconds(LONG_UPTIME + 1000));
}

#[test]
fn selection_by_process_thread_cpu_and_time() {
    let root = Root::new();
    let input = root.input(migrating(Switches::CpuWide).to_file());
    let selected = |change: fn(&mut Selection)| {
        let mut selection = Selection::default();
        change(&mut selection);
        list(&input, &selection)
    };
    let first = "[cpu 1, pid 7, tid 7, a] 1000*2 [cpu 0, pid 7, tid 7, a] 1000*2 \
                 [cpu 1, pid 7, tid 7, a] 1001*1";
    assert_eq!(selected(|it| it.pids = vec![7]), first);
    assert_eq!(selected(|it| it.tids = vec![7, 9]), first);
    assert_eq!(
        selected(|it| (it.pids, it.cpus) = (vec![8], vec![0])),
        "[cpu 0, pid 8, tid 8, b] 1000*3 1002*1"
    );
    assert_eq!(
        selected(|it| (it.from, it.to) = (Some(2100), Some(3000))),
        "[cpu 0, pid 7, tid 7, a] 1000*2 [cpu 1, pid 8, tid 8, b] 1000*3"
    );
}

#[test]
fn errors_in_hidden_parts_are_still_told() {
    let (root, mut writer) = (Root::new(), started(Setup::default()));
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x9000), (2000, 0x1000), (3000, 0x1001)]));
    let mut selection = Selection::default();
    selection.from = Some(2500);
    let listing = list(&root.input(writer.to_file()), &selection);
    assert_eq!(listing, "hidden [cpu 0, pid 7, tid 7, two] 1001*1");
}

#[test]
fn mappings_change_at_their_time_even_from_another_cpu() {
    let mut writer = started(Setup { cpus: 2, ..Setup::default() });
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x1000), (3000, 0x1000), (5000, 0x1000)]));
    writer.exec(at(7, 0, 4000), "one").mmap(at(7, 0, 4010), &mapping("/one", 0x1000));
    let sibling = Origin { task: Task { pid: 7, tid: 9 }, cpu: 1, tsc: 2000 };
    writer.mmap(sibling, &mapping("/three", 0x1000));
    let expected = "[cpu 0, pid 7, tid 7, two] 1000*2 1000*3 [cpu 0, pid 7, tid 7, one] 1000*1";
    assert_eq!(Root::new().list(&writer), expected);
}

#[test]
fn a_child_inherits_mappings_and_then_goes_its_own_way() {
    let mut writer = started(Setup { cpus: 2, ..Setup::default() });
    writer.fork(at(7, 0, 500), Task::process(8)).itrace_start(at(8, 1, 600));
    writer.mmap(at(7, 0, 700), &mapping("/one", 0x1000));
    writer.mmap(at(8, 1, 2000), &mapping("/three", 0x1000));
    writer.trace(at(7, 0, 9000), visits(&[(4000, 0x1000)]));
    writer.trace(at(8, 1, 9000), visits(&[(1000, 0x1000), (3000, 0x1000)]));
    let expected = "[cpu 1, pid 8, tid 8, two] 1000*2 1000*3 [cpu 0, pid 7, tid 7, two] 1000*1";
    assert_eq!(Root::new().list(&writer), expected);
}

#[test]
fn an_exec_forgets_the_old_program() {
    let mut writer = started(Setup::default());
    writer.exec(at(7, 0, 500), "one").mmap(at(7, 0, 510), &mapping("/one", 0x4000));
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x4000), (2000, 0x1000)]));
    assert_eq!(Root::new().list(&writer), "[cpu 0, pid 7, tid 7, one] 4000*1 error");
}

#[test]
fn code_is_found_when_the_clock_lags_behind_its_mapping() {
    let mut writer = started(Setup::default());
    writer.mmap(at(7, 0, 2000), &mapping("/three", 0x3000));
    writer.exec(at(7, 0, 3000), "one").mmap(at(7, 0, 3010), &mapping("/one", 0x4000));
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x3000), (1000, 0x4000)]));
    assert!(Root::new().list(&writer).ends_with("3000*3 4000*1"));
}

#[test]
fn a_switch_applies_in_traced_kernel_code_without_any_event() {
    const KERNEL: u64 = 0xffff_ffff_8100_0000;
    let root = Root::new();
    root.write("kernel", &[0xff, 0xe0]); // jmp rax
    let mut writer = started(Setup { kernel: true, ..Setup::default() });
    writer.exec(at(8, 0, 100), "three").mmap(at(8, 0, 100), &mapping("/three", 0x1000));
    for pid in [7, 8] {
        writer.mmap(at(pid, 0, 100), &mapping("/kernel", KERNEL));
    }
    writer.switch_out(at(7, 0, 2000), Task::process(8)).switch_in(at(8, 0, 2100), Task::process(7));
    let (kernel, user) = (Packet::Tip(Full(KERNEL)), Packet::Tip(Full(0x1000)));
    let header = [Packet::Psb, Packet::Tsc(1000), MODE_64, Packet::Fup(Full(0x1000))];
    let body = [Packet::PsbEnd, kernel, kernel, Packet::Tsc(2200), user, kernel];
    writer.trace(at(8, 0, 9000), [encode(&header), encode(&body)].concat());
    let expected = "[cpu 0, pid 7, tid 7, two] 1000*2 ffffffff81000000*1 \
                    [cpu 0, pid 8, tid 8, three] ffffffff81000000*1 1000*3";
    assert_eq!(root.list(&writer), expected);
}

#[test]
fn per_thread_streams_are_merged_by_time() {
    let mut writer = started(Setup { buffers: Buffers::PerThread, ..Setup::default() });
    let worker = Origin { task: Task { pid: 7, tid: 9 }, cpu: 0, tsc: 600 };
    writer.fork(at(7, 0, 500), worker.task).comm(worker, "worker\x1b[2J");
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x1000), (3000, 0x1001)]));
    writer.trace(worker.later(9000), visits(&[(2000, 0x1000)]));
    let expected = "[pid 7, tid 7, two] 1000*2 [pid 7, tid 9, worker\\x1b[2J] 1000*2 \
                    [pid 7, tid 7, two] 1001*1";
    assert_eq!(Root::new().list(&writer), expected);
}

#[test]
fn without_timestamps_all_mappings_apply_and_a_conflict_is_told() {
    let root = Root::new();
    let setup =
        Setup { buffers: Buffers::PerThread, timestamps: false, tsc: false, ..Setup::default() };
    let mut writer = started(setup);
    writer.exec(at(7, 0, 0), "one").mmap(at(7, 0, 0), &mapping("/one", 0x4000));
    let visit = |ip| encode(&[MODE_64, Packet::TipPge(Full(ip)), Packet::TipPgd(Suppressed)]);
    let header = encode(&[Packet::Psb, Packet::PsbEnd]);
    writer.trace(at(7, 0, 0), [header, visit(0x1000), visit(0x4000)].concat());
    assert_eq!(root.list(&writer), "[pid 7, tid 7, one] 1000*2 4000*1");
    assert_eq!(root.input(writer.to_file()).perf_data().unwrap().defects(), []);

    writer.mmap(at(7, 0, 0), &mapping("/three", 0x1000));
    let input = root.input(writer.to_file());
    assert_eq!(input.perf_data().unwrap().defects(), [Defect::NoTimestamps]);
}
