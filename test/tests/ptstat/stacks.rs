//! Call stacks on traces that are written out packet by packet.

use crate::support::{Input, number};

/// Each stack with its own instructions and its calls.
#[track_caller]
fn check(input: &Input, expected: &[(&str, u64, u64)]) {
    let stacks = input.stacks();
    let found = stacks.iter().map(|(stack, row)| {
        (stack.as_str(), number(&row["own_instructions"]), number(&row["calls"]))
    });
    assert_eq!(found.collect::<Vec<_>>(), expected);
}

/// Stops tracing before the instruction at `end`.
const STOP: &str = "fup(3: %end); tip.pgd(0: 0)";

const NESTED: [(&str, &str); 4] = [
    ("main", "call outer; in_main: call other; end: hlt"),
    ("outer", "call inner; in_outer: ret"),
    ("inner", "nop; in_inner: addps xmm0, xmm1; ret"),
    ("other", "nop; in_other: ret"),
];

#[test]
fn a_trace_that_starts_deep_finds_its_callers() {
    let packets =
        format!("tip.pge(3: %in_inner); tip(3: %in_outer); tip(3: %in_main); tnt(t); {STOP}");
    let input = Input::assembled(&NESTED, &packets);
    check(
        &input,
        &[("main", 1, 0), ("main;outer", 1, 0), ("main;outer;inner", 2, 0), ("main;other", 2, 1)],
    );
    let outer = input.json("flops --function outer");
    assert_eq!([&outer["instructions"], &outer["fp_operations"]].map(number), [3, 4]);
}

#[test]
fn a_gap_keeps_no_stale_frames() {
    let packets =
        format!("tip.pge(3: %main); tnt(t); ovf(); fup(3: %in_other); tip(3: %end); {STOP}");
    let input = Input::assembled(&NESTED, &packets);
    check(
        &input,
        &[("main", 1, 1), ("main;outer", 1, 1), ("main;outer;inner", 3, 1), ("main;other", 1, 0)],
    );
    let answer = input.json("top");
    assert_eq!([&answer["gaps"], &answer["overflows"], &answer["errors"]].map(number), [1, 1, 0]);
    assert!(
        input
            .text("count")
            .ends_with("1 gap (1 overflow), 0 errors: what ran there is not counted\n")
    );
    assert_eq!(input.run("mix --strict").status.code(), Some(3));
}

#[test]
fn after_an_error_counting_resumes_at_the_next_address() {
    let packets =
        format!("tip.pge(3: %main); tip(3: 0x9000); tip(3: %in_other); tip(3: %end); {STOP}");
    let input = Input::assembled(&NESTED, &packets);
    let stacks = input.stacks();
    assert!(stacks.iter().any(|(stack, _)| stack == "main;other"), "{stacks:?}");
    assert_eq!(number(&input.json("count")["errors"]), 1);
    assert!(input.text("calls").contains("0 gaps, 1 error"));
}

const SYSTEM: [(&str, &str); 6] = [
    ("main", "call work; in_main: nop; end: hlt"),
    ("work", "nop; in_work: nop; retry: syscall; after_call: ret"),
    ("vector", "call service; iretq"),
    ("service", "ret"),
    ("handler", "nop; ret"),
    ("restorer", "syscall"),
];

#[test]
fn interrupts_and_system_calls_run_on_top_of_the_stack() {
    let packets = format!(
        "tip.pge(3: %main); fup(3: %in_work); tip(3: %vector); tnt(t); tip(3: %in_work); \
         tip(3: %vector); tnt(t); tip(3: %after_call); tnt(t); {STOP}"
    );
    check(
        &Input::assembled(&SYSTEM, &packets),
        &[
            ("main", 2, 1),
            ("main;work", 4, 1),
            ("main;work;vector", 4, 2),
            ("main;work;vector;service", 2, 2),
        ],
    );
}

#[test]
fn an_interrupt_between_a_call_and_its_target_keeps_the_call() {
    let packets = format!(
        "tip.pge(3: %main); fup(3: %work); tip.pgd(0: 0); tip.pge(3: %work); tip.pgd(0: 0); \
         tip.pge(3: %after_call); tnt(t); {STOP}"
    );
    check(&Input::assembled(&SYSTEM, &packets), &[("main", 2, 1), ("main;work", 4, 1)]);
}

#[test]
fn a_signal_is_followed_through_a_traced_kernel() {
    let packets = format!(
        "tip.pge(3: %main); tip(3: %vector); tnt(t); tip(3: %handler); tip(3: %restorer); \
         tip(3: %vector); tnt(t); tip(3: %after_call); tip(3: %in_main); {STOP}"
    );
    check(
        &Input::assembled(&SYSTEM, &packets),
        &[
            ("main", 2, 1),
            ("main;work", 4, 1),
            ("main;work;vector", 2, 1),
            ("main;work;vector;service", 1, 1),
            ("main;work;handler", 2, 1),
            ("main;work;restorer", 1, 1),
            ("main;work;restorer;vector", 2, 1),
            ("main;work;restorer;vector;service", 1, 1),
        ],
    );
}

#[test]
fn a_system_call_can_be_restarted_after_a_signal() {
    let packets = format!(
        "tip.pge(3: %main); tip.pgd(0: 0); tip.pge(3: %handler); tip(3: %restorer); tip.pgd(0: 0); \
         tip.pge(3: %retry); tip.pgd(0: 0); tip.pge(3: %after_call); tip(3: %in_main); {STOP}"
    );
    check(
        &Input::assembled(&SYSTEM, &packets),
        &[
            ("main", 2, 1),
            ("main;work", 5, 1),
            ("main;work;handler", 2, 1),
            ("main;work;restorer", 1, 1),
        ],
    );
}

#[test]
fn callbacks_from_untraced_code_do_not_pile_up() {
    let functions = [("main", "call rax; in_main: nop; end: hlt"), ("compare", "ret")];
    let callbacks = "tip.pge(3: %compare); tip.pgd(3: 0x9005); ".repeat(50);
    let packets =
        format!("tip.pge(3: %main); tip.pgd(3: 0x9000); {callbacks} tip.pge(3: %in_main); {STOP}");
    check(&Input::assembled(&functions, &packets), &[("main", 2, 1), ("main;compare", 50, 50)]);
}

#[test]
fn an_abort_goes_back_into_a_function_that_has_returned() {
    let functions = [
        ("main", "call take; call work; end: hlt"),
        ("take", "xbegin fallback; inside: ret; fallback: nop; ret"),
        ("work", "nop; conflict: nop; ret"),
    ];
    let packets = format!(
        "tip.pge(3: %main); mode.tsx(begin); fup(3: %inside); tnt(t); mode.tsx(abort); \
         fup(3: %conflict); tip(3: %fallback); tip(3: 0x1005); tnt(t); {STOP}"
    );
    check(
        &Input::assembled(&functions, &packets),
        &[("main", 3, 1), ("main;take", 4, 1), ("main;work", 4, 2)],
    );
}

/// Recurses twice, and jumps back to the outermost of the three frames.
const RECURSIVE_JUMP: [(&str, &str); 3] = [
    (
        "walk",
        "jz deeper; call setjmp; landed: jz end; deeper: jz leave_all; call walk; leave_all: call longjmp; end: hlt",
    ),
    ("setjmp", "ret"),
    ("longjmp", "jmp rdx"),
];

#[test]
fn a_longjmp_lands_in_the_frame_that_called_setjmp() {
    let rounds = "tnt(nn.tn.tt); tip(3: %landed); ".repeat(1000);
    let packets = format!("tip.pge(3: %walk); tnt(nt); {rounds} tnt(t); {STOP}");
    check(
        &Input::assembled(&RECURSIVE_JUMP, &packets),
        &[
            ("walk", 3003, 1),
            ("walk;setjmp", 1, 1),
            ("walk;walk", 3000, 1000),
            ("walk;walk;walk", 3000, 1000),
            ("walk;walk;walk;longjmp", 1000, 1000),
        ],
    );
    let stripped = Input::assembled_as(&RECURSIVE_JUMP, &packets, |_| None).stacks();
    assert_eq!(stripped.last().unwrap().0, "[unknown];0x1000;0x1000;0x1200");
    assert_eq!(stripped.len(), 5);
}

#[test]
fn deep_recursion_is_cut_short_and_said_to_be() {
    let functions = [("main", "call down; end: hlt"), ("down", "jz up; call down; up: ret")];
    let down = "tnt(nnnnn); ".repeat(1000);
    let up = "tip(3: %up); ".repeat(5000);
    let input = Input::assembled(
        &functions,
        &format!("tip.pge(3: %main); {down} tnt(t); {up} tip(3: %end); {STOP}"),
    );
    let answer = input.json("top");
    let down = &answer["functions"][0];
    assert_eq!(
        [&down["own"], &down["inclusive"], &down["calls"]].map(number),
        [15_002, 15_002, 5001]
    );
    assert!(answer["notes"][0].as_str().unwrap().contains("deeper than 4096"));
}

#[test]
fn names_stay_plain_text() {
    let name = "a\"b\\<c>&;\x1b[2J";
    let packets = format!("tip.pge(3: %main); tnt(ttt); {STOP}");
    let input = Input::assembled_as(&NESTED, &packets, |it| {
        Some(if it == "inner" { name } else { it }.into())
    });
    assert_eq!(input.json("top")["functions"][0]["function"], "a\"b\\<c>&;\\x1b[2J");
    assert!(!input.text("calls").contains('\x1b'));
}
