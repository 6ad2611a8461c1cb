//! A TSC above 2^56, whose top byte the trace lacks.

use crate::support::{Root, at, mapping, run, visits};
use libipt_recorder::perf::{Buffers, PerfData as Writer, Setup, TimeConv};
use libipt_recording::perf::{Defect, PerfData};

const EPOCH: u64 = 3 << 56;

/// `/two` runs from its start at the first time, and from its second instruction at the other.
fn recording(setup: Setup, times: [u64; 2]) -> Vec<u8> {
    let (mut writer, start) = (Writer::new(setup), at(7, 0, times[0] - 500));
    writer.itrace_start(start).exec(start, "two").mmap(start, &mapping("/two", 0x1000));
    let [first, second] = times.map(|tsc| tsc % (1 << 56));
    writer.trace(at(7, 0, times[1] + 500), visits(&[(first, 0x1000), (second, 0x1001)]));
    writer.to_file()
}

#[test]
fn windows_hold_in_every_form() {
    let root = Root::new();
    // perf's clock starts with the TSC, or long after it.
    for (zero, timestamps) in [(0, true), (0, false), (EPOCH / 2, true), (EPOCH / 2, false)] {
        let time = TimeConv { shift: 1, mult: 1, zero: zero.wrapping_neg() };
        let buffers = if timestamps { Buffers::PerCpu } else { Buffers::PerThread };
        let setup = Setup { time, timestamps, buffers, ..Setup::default() };
        root.write("perf.data", &recording(setup, [EPOCH + 1000, EPOCH + 3000]));
        let between = time.nanoseconds(EPOCH + 2000);
        for moment in
            [format!("{between}ns"), format!("{}", EPOCH + 2000), "2000".into(), "+500ns".into()]
        {
            let output =
                |command: &str| run(root.path(), &format!("{command} {moment} perf.data")).1;
            assert_eq!(output("ptxed -q --stat:insn --sysroot . --to"), "insn: 2.\n", "{moment}");
            assert_eq!(output("ptxed -q --stat:insn --sysroot . --from"), "insn: 1.\n", "{moment}");
            assert_eq!(output("ptdump --from").matches("tip.pge").count(), 1, "{moment}");
        }
    }
}

#[test]
fn a_raw_trace_takes_the_top_byte_from_the_window() {
    let root = Root::new();
    root.write("trace.pt", &visits(&[(1000, 0x1000), (3000, 0x1001), (5000, 0x1000)]));
    let window = format!("--from {} --to {}", EPOCH + 2000, EPOCH + 4000);
    let command = format!("ptxed -q --stat:insn --raw two:0x1000 {window} trace.pt");
    assert_eq!(run(root.path(), &command).1, "insn: 1.\n");
}

#[test]
fn a_recording_across_a_multiple_decodes_and_says_so() {
    let (root, file) = (Root::new(), recording(Setup::default(), [EPOCH - 1000, EPOCH + 1000]));
    assert_eq!(PerfData::from_bytes(file.clone()).unwrap().defects(), [Defect::TscWraps]);
    root.write("perf.data", &file);
    assert_eq!(run(root.path(), "ptxed -q --stat:insn --sysroot . perf.data").1, "insn: 3.\n");
    let after = recording(Setup::default(), [EPOCH + 100, EPOCH + 1000]);
    assert_eq!(PerfData::from_bytes(after).unwrap().defects(), []);
}
