//! perf's emulated PTWRITE.

use crate::support::{MODE_64, Root, at, caveats, list, mapping, run, started};
use libipt::packet::{CompressedIp::*, Packet, Tnt};
use libipt_recorder::perf::{PerfData as Writer, Setup, Task};
use libipt_recording::{Caveat, Input, Selection};
use libipt_tests::encode;

const START: u64 = 0x5000;
const HANDLER: u64 = 0x5800;
const VALUE: u64 = 0x8123_4567_89ab_cde1;

/// The function, which ends with a system call; and a handler with one branch and an `iretq`.
fn code() -> Vec<u8> {
    let branches = [0x48, 0xd1, 0xe7, 0x72, 0].repeat(64);
    let mut code = [b"\xeb\x10\x0f\x0bperf,ptwrite  ", &branches[..], &[0x0f, 0x05]].concat();
    code.resize((HANDLER - START) as usize, 0xcc);
    [code, vec![0x74, 0, 0x48, 0xcf]].concat()
}

/// The address after so many branches.
fn after(branches: u64) -> u64 {
    START + 18 + 5 * branches
}

/// The branches `range` of the 64.
fn bits(value: u64, range: std::ops::Range<u64>) -> Vec<Packet> {
    range.map(|number| Packet::Tnt8(Tnt { bits: value >> (63 - number) & 1, len: 1 })).collect()
}

/// One call, with `between` after so many `branches`.
fn trace(branches: u64, between: &[Packet]) -> Vec<u8> {
    let start =
        [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd, MODE_64, Packet::TipPge(Full(START))];
    let (before, rest) = (bits(VALUE, 0..branches), bits(VALUE, branches..64));
    encode(&[&start, &before[..], between, &rest, &[Packet::TipPgd(Suppressed)]].concat())
}

fn recording(mut writer: Writer, trace: Vec<u8>) -> Vec<u8> {
    writer.mmap(at(7, 0, 100), &mapping("/code", START)).trace(at(7, 0, 9000), trace).to_file()
}

fn values(writer: Writer, trace: Vec<u8>) -> (Vec<u64>, Input) {
    let root = Root::new();
    root.write("code", &code());
    let input = root.input(recording(writer, trace));
    let listed = list(&input, &Selection::default());
    assert!(!listed.contains("error"), "{listed}");
    (listed.split(' ').filter_map(|word| word.strip_prefix("ptw:")?.parse().ok()).collect(), input)
}

#[test]
fn the_value_survives_a_psb_and_an_interrupt_at_any_branch() {
    let taken = Packet::Tnt8(Tnt { bits: 1, len: 1 });
    for branches in [0, 1, 30, 63] {
        let (here, back) = (Packet::Fup(Full(after(branches))), Full(after(branches)));
        let cases = [
            vec![],
            vec![Packet::Psb, MODE_64, here, Packet::PsbEnd],
            vec![here, Packet::TipPgd(Suppressed), Packet::Tsc(2000), Packet::TipPge(back)],
            vec![here, Packet::Tip(Full(HANDLER)), taken, Packet::Tip(back)],
        ];
        for between in cases {
            let (values, input) = values(started(Setup::default()), trace(branches, &between));
            assert_eq!(
                (values, caveats(&input)),
                (vec![VALUE], vec![]),
                "{branches}: {between:x?}"
            );
        }
    }
}

#[test]
fn a_signal_handler_that_writes_too_has_its_own_value() {
    let off = [Packet::Fup(Full(after(20))), Packet::TipPgd(Suppressed)];
    let (on, enter) = ([Packet::TipPge(Full(after(20)))], [Packet::TipPge(Full(START))]);
    let inner = [&enter[..], &bits(77, 0..20), &off, &on, &bits(77, 20..64), &off[1..]].concat();
    let between = [&off[..], &inner, &on].concat();
    assert_eq!(values(started(Setup::default()), trace(20, &between)).0, [VALUE, 77]);
}

#[test]
fn a_value_that_may_have_the_bits_of_others_is_given_up_and_counted() {
    let mut switching = started(Setup::default());
    switching.fork(at(7, 0, 200), Task { pid: 7, tid: 8 });
    let other = libipt_recorder::perf::Origin { task: Task { pid: 7, tid: 8 }, ..at(7, 0, 1510) };
    switching.switch_out(at(7, 0, 1500), other.task).switch_in(other, Task::process(7));
    let here = Full(after(20));
    let resumed =
        [Packet::Fup(here), Packet::TipPgd(Suppressed), Packet::Tsc(2000), Packet::TipPge(here)];
    let overflow = [Packet::Ovf, Packet::Fup(here)];
    for (writer, between) in [(switching, &resumed[..]), (started(Setup::default()), &overflow)] {
        let (values, input) = values(writer, trace(20, between));
        assert_eq!((values, caveats(&input)), (vec![], vec![Caveat::LostPtWrites(1)]));
    }
}

#[test]
fn ptxed_prints_it_after_the_jump_and_for_a_raw_trace_only_on_request() {
    let root = Root::new();
    root.write("code", &code());
    root.write("perf.data", &recording(started(Setup::default()), trace(0, &[])));
    root.write("raw.pt", &trace(0, &[]));
    let has_it = |flags: &str| {
        let output = run(root.path(), &format!("ptxed --no-inst --event:ip --stat:insn {flags}")).1;
        assert!(output.ends_with("insn: 130.\n"), "{output}");
        output.contains(&format!("{START:016x}\n[ptwrite: {VALUE:x}, ip: {:016x}]\n", after(0)))
    };
    assert!(has_it("--sysroot . perf.data"));
    assert!(has_it("--raw code:0x5000 --emulated-ptwrite raw.pt"));
    assert!(!has_it("--raw code:0x5000 raw.pt"));
    root.write("code", &[b"\xeb\x10\x0f\x0bperf,ptwrite !", &code()[18..]].concat());
    assert!(!has_it("--sysroot . perf.data"));
}
