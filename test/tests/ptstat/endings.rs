//! `ptstat backtrace` where the recorder cannot go: in a traced kernel, after losses, and very deep.

use crate::support::{Input, address, rows, text};
use libipt::packet::{
    CompressedIp::{Full, Suppressed},
    Packet::{self, Fup, Tip, TipPgd, TipPge},
    Tnt,
};
use libipt_tests::encode;
use serde_json::Value;

const MAIN: u64 = 0x1000;
const WORK: u64 = 0x1010;
const ENTRY: u64 = 0xffff_ffff_8100_0000;
const SERVICE: u64 = ENTRY + 0x10;

/// `main` calls `work`, which is `nop; mov eax, [rax]; syscall`. The kernel's `entry` calls
/// `service`, which is `nop; nop`.
fn with_kernel(has_its_code: bool, packets: &[Packet]) -> Input {
    let caller = |callee: &[u8]| [&[0xe8, 0x0b, 0, 0, 0][..], &[0xcc; 11], callee].concat();
    let (user, kernel) = (caller(&[0x90, 0x8b, 0x00, 0x0f, 0x05]), caller(&[0x90, 0x90]));
    let sections = [(MAIN, &user[..]), (ENTRY, &kernel[..])];
    let functions = [("main", MAIN), ("work", WORK), ("entry", ENTRY), ("service", SERVICE)];
    let functions = functions.map(|(name, start)| (name.into(), start..start + 5));
    let count = 1 + usize::from(has_its_code);
    Input::raw(&trace(packets), &sections[..count], &functions[..2 * count])
}

fn trace(packets: &[Packet]) -> Vec<u8> {
    let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
    let start = [Packet::Psb, Packet::Tsc(0x100), mode, Packet::PsbEnd, TipPge(Full(MAIN))];
    encode(&[&start, packets].concat())
}

fn thread(input: &Input, command: &str) -> Value {
    input.json(command)["threads"][0].take()
}

fn frames(thread: &Value) -> Vec<(String, u64)> {
    rows(&thread["frames"]).map(|it| (text(&it["function"]), address(&it["address"]))).collect()
}

#[track_caller]
fn assert_frames(thread: &Value, expected: &[(&str, u64)]) {
    assert_eq!(frames(thread), Vec::from_iter(expected.iter().map(|it| (it.0.to_owned(), it.1))));
}

#[test]
fn a_traced_kernel_does_not_hide_the_fault() {
    let fault = [Fup(Full(WORK + 1)), Tip(Full(ENTRY)), Fup(Full(SERVICE + 1)), TipPgd(Suppressed)];
    let user = [("work", WORK + 1), ("main", MAIN + 5)];
    for has_its_code in [true, false] {
        let thread = thread(&with_kernel(has_its_code, &fault), "backtrace");
        assert_frames(&thread, &user);
        assert_eq!(thread["cut_off"], false);
    }

    // At a chosen time, and in a system call, the kernel is what the thread is doing.
    let kernel = [("service", SERVICE + 1), ("entry", ENTRY + 5)];
    let then = thread(&with_kernel(true, &fault), "backtrace --to 0x200");
    assert_frames(&then, &[kernel, user].concat());
    let in_call = thread(&with_kernel(true, &fault[1..]), "backtrace");
    assert_frames(&in_call, &[kernel, [("work", WORK + 3), user[1]]].concat());
    assert_eq!(in_call["state"], "system_call");
}

const NESTED: [(&str, &str); 5] = [
    ("main", "call outer; in_main: hlt"),
    ("outer", "call inner; in_outer: nop; bad: mov eax, [rax]"),
    ("inner", "nop; in_inner: ret"),
    ("handler", "ret"),
    ("restorer", "syscall"),
];

#[test]
fn a_trace_that_starts_deep_says_that_callers_are_missing() {
    let input = Input::assembled(
        &NESTED,
        "tip.pge(3: %in_inner); tip(3: %in_outer); fup(3: %bad); tip.pgd(0: 0)",
    );
    assert_frames(&thread(&input, "backtrace"), &[("outer", 0x1106)]);
    assert!(input.text("backtrace").contains("\n... the trace does not show its callers\n"));
}

#[test]
fn the_stack_before_a_last_gap_is_kept() {
    let input =
        Input::assembled(&NESTED, "tip.pge(3: %main); tnt(t); fup(3: %bad); tip.pgd(0: 0); ovf()");
    assert_frames(&thread(&input, "backtrace"), &[("outer", 0x1106), ("main", 0x1005)]);
    assert!(input.text("backtrace").contains("; what it did next is lost\n"));
}

#[test]
fn after_a_handler_has_returned_the_thread_is_back_at_its_fault() {
    let input = Input::assembled(
        &NESTED,
        "tip.pge(3: %main); tnt(t); fup(3: %bad); tip.pgd(0: 0); tip.pge(3: %handler); \
         tip(3: %restorer); tip.pgd(0: 0)",
    );
    assert_frames(&thread(&input, "backtrace"), &[("outer", 0x1106), ("main", 0x1005)]);
}

#[test]
fn a_trap_before_the_code_of_its_caller_is_no_recursion() {
    // main: jmp work; die: ud2; work: call die.
    let code = [0xeb, 0x02, 0x0f, 0x0b, 0xe8, 0xf9, 0xff, 0xff, 0xff];
    let functions = [("main", 0..2), ("die", 2..4), ("work", 4..9)];
    let functions = functions.map(|(name, it)| (name.into(), MAIN + it.start..MAIN + it.end));
    let packets = [Fup(Full(MAIN + 2)), TipPgd(Suppressed)];
    let answer = Input::raw(&trace(&packets), &[(MAIN, &code)], &functions).json("backtrace");
    assert_frames(&answer["threads"][0], &[("die", MAIN + 2), ("work", MAIN + 9)]);
    assert!(!answer["notes"].to_string().contains("recursion"), "{answer}");
}

#[test]
fn an_overflow_of_the_usual_stack_keeps_its_outermost_frame() {
    const DEPTH: usize = 6 * 40_000;
    // main: call work. work: jnz 1f; 1: call work.
    let code = [&[0xe8, 0x0b, 0, 0, 0][..], &[0xcc; 11], &[0x75, 0, 0xe8, 0xf9, 0xff, 0xff, 0xff]]
        .concat();
    let functions = [("main".into(), MAIN..WORK), ("work".into(), WORK..WORK + 7)];
    let mut packets = vec![Packet::Tnt8(Tnt { bits: 0, len: 6 }); DEPTH / 6];
    packets.extend([Fup(Full(WORK + 2)), TipPgd(Suppressed)]);
    let table = Input::raw(&trace(&packets), &[(MAIN, &code)], &functions).text("backtrace");
    let lines =
        Vec::from_iter(table.lines().map(|it| Vec::from_iter(it.split_whitespace()).join(" ")));
    let expected = [
        "0 0x1012 program work -",
        "1 0x1017 program work -",
        "... frame 1 repeats 239,998 more times",
        "240000 0x1005 program main -",
    ];
    assert_eq!(lines[2..6], expected);
}
