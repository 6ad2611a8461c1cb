//! Callers that the selected code of a thread does not show: those before a window, and a parent's.

use crate::support::{Input, elf, number, rows};
use libipt::packet::{
    CompressedIp::{Full, Suppressed},
    Packet, Tnt,
};
use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::encode;

const MAIN: u64 = 0x1000;
const LEFT: u64 = 0x1020;
const RIGHT: u64 = 0x1040;
const ENTER: u64 = 0x1060;
const KERNEL: u64 = 0xffff_ffff_8100_0000;
/// Where each system call returns to.
const BACK: u64 = ENTER + 2;

/// `main` calls `left` and then `right`. Each of those calls the function `enter`, which is a system
/// call, and then makes one of its own. `/kernel` is one `sysretq`.
fn files(enter: &str) -> [(&'static str, Vec<u8>); 2] {
    let call = |from: u64, to: u64| {
        [&[0xe8][..], &(to.wrapping_sub(from + 5) as u32).to_le_bytes()].concat()
    };
    let caller = |start| [call(start, ENTER), vec![0x0f, 0x05, 0xc3]].concat();
    let mut code = Vec::new();
    for body in [
        [call(MAIN, LEFT), call(MAIN + 5, RIGHT), vec![0x0f, 0x05]].concat(),
        caller(LEFT),
        caller(RIGHT),
        // In a wrapper of clone, `test eax, eax; xor ebp, ebp` comes before the return.
        if enter == "spawn" {
            vec![0x0f, 0x05, 0x85, 0xc0, 0x31, 0xed, 0xc3]
        } else {
            vec![0x0f, 0x05, 0xc3]
        },
    ] {
        code.extend(body);
        code.resize(code.len().next_multiple_of(0x20), 0xcc);
    }
    let names = ["main", "left", "right", enter].into_iter().zip((MAIN..).step_by(0x20));
    let functions: Vec<_> = names.map(|(name, start)| (name.into(), start..start + 0x20)).collect();
    [("program", elf(&[(MAIN, &code)], &functions)), ("kernel", vec![0x48, 0x0f, 0x07])]
}

/// A recording of process 7, and of its children.
struct Machine(PerfData);

impl Machine {
    fn new() -> Self {
        let mut data = PerfData::new(Setup { cpus: 4, mtc: false, ..Setup::default() });
        map_program(data.exec(at(7, 0, 100), "it"), at(7, 0, 100));
        Self(data)
    }

    /// Each of `visits` is a time, and the packets from there to the next system call.
    fn run(&mut self, pid: u32, cpu: u32, visits: &[(u64, &[Packet])]) -> &mut Self {
        let mut trace = Vec::new();
        for &(tsc, packets) in visits {
            let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
            let header = [Packet::Psb, Packet::Tsc(tsc), Packet::PsbEnd, mode];
            trace.extend(encode(&[&header, packets, &[Packet::TipPgd(Suppressed)]].concat()));
        }
        let (first, last) = (visits[0].0, visits[visits.len() - 1].0);
        self.0
            .switch_in(at(pid, cpu, first - 50), Task::IDLE)
            .trace(at(pid, cpu, last + 50), trace);
        self
    }
}

fn map_program(data: &mut PerfData, when: Origin) {
    let program = &files("")[0].1;
    let offset = u64::from_le_bytes(program[64 + 8..][..8].try_into().unwrap());
    data.mmap(when, &Mapping::new("/program", offset, 0x80, MAIN));
    data.mmap(when, &Mapping::new("/kernel", 0, 3, KERNEL));
}

fn at(pid: u32, cpu: u32, tsc: u64) -> Origin {
    Origin { task: Task::process(pid), cpu, tsc }
}

const fn enable(ip: u64) -> Packet {
    Packet::TipPge(Full(ip))
}

const fn to(ip: u64) -> Packet {
    Packet::Tip(Full(ip))
}

/// The whole program, a microsecond for each system call.
const WHOLE: [(u64, &[Packet]); 5] = [
    (2000, &[enable(MAIN)]),
    (4000, &[enable(BACK), to(LEFT + 5)]),
    (6000, &[enable(LEFT + 7), to(MAIN + 5)]),
    (8000, &[enable(BACK), Packet::Tnt8(Tnt { bits: 1, len: 1 })]),
    (10_000, &[enable(RIGHT + 7), to(MAIN + 10)]),
];

#[test]
fn a_window_starts_with_the_callers_from_before_it() {
    let mut machine = Machine::new();
    let input = Input::recording(&machine.run(7, 0, &WHOLE).0, &files("enter"));
    let window = "--from 0.0000035 --to 0.0000045";
    assert_eq!(input.text(&format!("export {window}")), "main;right 1\nmain;right;enter 1\n");

    // They were not called within it, and what they ran before does not count.
    let top = input.json(&format!("top {window}"));
    let figures =
        |row: &serde_json::Value| ["own", "inclusive", "calls"].map(|it| number(&row[it]));
    let found: Vec<_> = rows(&top["functions"]).map(figures).collect();
    assert_eq!(found, [[1, 1, 0], [1, 2, 0], [0, 2, 0]]);
    assert_eq!(input.json(&format!("flops --function main {window}"))["instructions"], 2);
    let samples = input.text(&format!("sample -e tot_ins-all-1 --by stack {window}"));
    assert!(samples.contains("main"), "{samples}");
}

#[test]
fn a_thread_keeps_its_callers_on_cpus_that_are_not_selected() {
    let mut machine = Machine::new();
    machine.run(7, 0, &WHOLE[..1]).run(7, 1, &WHOLE[1..2]).run(7, 0, &WHOLE[2..3]);
    machine.run(7, 1, &[(8000, &[enable(BACK), to(RIGHT + 5)])]);
    let input = Input::recording(&machine.0, &files("enter"));
    let expected = "main;left 1\nmain;left;enter 1\nmain;right 1\nmain;right;enter 1\n";
    assert_eq!(input.text("export --on-cpu 1"), expected);
}

#[test]
fn a_gap_before_the_window_takes_the_callers() {
    let mut machine = Machine::new();
    let lost = [enable(0x9000), to(0x9000)];
    machine.run(7, 0, &[WHOLE[0], (3000, &lost), WHOLE[1]]);
    let input = Input::recording(&machine.0, &files("enter"));
    assert_eq!(input.text("export --from 0.0000018"), "left 1\nleft;enter 1\n");
}

/// The stacks of the children 8 and 9, which the parent forks in `left` and in `right`, and which
/// each start `delay` ticks later.
fn children(enter: &str, delay: u64, starts_in_kernel: bool) -> String {
    let mut machine = Machine::new();
    machine.run(7, 0, &WHOLE);
    for (child, forked, caller) in [(8, 3000, LEFT), (9, 7000, RIGHT)] {
        machine.0.fork(at(7, 0, forked), Task::process(child));
        let packets = [enable(KERNEL), to(BACK), enable(BACK)];
        let start = if starts_in_kernel { &packets[..2] } else { &packets[2..] };
        machine.run(child, child - 7, &[(forked + delay, &[start, &[to(caller + 5)]].concat())]);
    }
    let stacks = Input::recording(&machine.0, &files(enter)).text("export --by-thread");
    let of_children = stacks.lines().filter(|it| !it.contains("7/7") && !it.contains("unknown"));
    of_children.collect::<Vec<_>>().join(", ").replace("it-", "")
}

#[test]
fn a_child_goes_on_under_the_frames_that_its_parent_had_at_the_fork() {
    let expected = "8/8;main;left 1, 8/8;main;left;fork 1, 9/9;main;right 1, 9/9;main;right;fork 1";
    // While the parent is in the kernel, after it has come back, and after it has forked again.
    for delay in [200, 1500, 20_000] {
        for starts_in_kernel in [false, true] {
            assert_eq!(children("fork", delay, starts_in_kernel), expected, "{delay}");
        }
    }
}

#[test]
fn a_child_with_a_stack_of_its_own_has_no_callers() {
    assert!(!children("spawn", 200, false).contains("main"));
}

#[test]
fn a_new_program_starts_without_callers_whatever_made_the_exec() {
    let mut machine = Machine::new();
    machine.0.exec(at(7, 0, 3000), "it");
    map_program(&mut machine.0, at(7, 0, 3010));
    machine.run(7, 0, &[WHOLE[0], (4000, &[enable(RIGHT)])]);
    let stacks = Input::recording(&machine.0, &files("enter")).text("export");
    assert_eq!(stacks, "main 1\nmain;left 1\nmain;left;enter 1\nright 1\nright;enter 1\n");
}
