//! Call stacks on traces that are written out packet by packet.

use crate::{
    plain::unsure,
    support::{Input, number},
};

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
fn a_signal_that_waited_for_another_runs_at_the_same_depth() {
    let untraced = "tip.pge(3: %handler); tip(3: %restorer); tip.pgd(0: 0); ".repeat(20);
    let untraced = format!("tip.pgd(0: 0); {untraced} tip.pge(3: %after_call)");
    let traced = "tip(3: %handler); tip(3: %restorer); tip(3: %vector); tnt(t); ".repeat(20);
    let traced = format!("tip(3: %vector); tnt(t); {traced} tip(3: %after_call)");
    for signals in [untraced, traced] {
        let packets = format!("tip.pge(3: %main); {signals}; tip(3: %in_main); {STOP}");
        let input = Input::assembled(&SYSTEM, &packets);
        assert_eq!(calls_of(&input, "handler"), [("main;work;handler".into(), 20)]);
        assert_eq!(unsure(&input), 0);
    }
}

/// The stacks that end in `function`, and their calls.
fn calls_of(input: &Input, function: &str) -> Vec<(String, u64)> {
    let stacks = input.stacks().into_iter().filter(|(_, row)| row["function"] == function);
    stacks.map(|(stack, row)| (stack, number(&row["calls"]))).collect()
}

#[test]
fn a_jump_after_pushing_a_return_address_is_a_call() {
    for (call, packets) in [
        ("push back; jmp helper", ""),
        ("push back; jmp helper; nop", ""),
        ("lea rax, [rel back]; push rax; jmp rdx; nop", "tip(3: %helper);"),
        ("lea rax, [rel back]; mov [rsp], rax; jmp helper", ""),
        ("push back; push helper; ret", "tip(3: %helper);"),
    ] {
        let outer = format!("{call}; back: ret");
        let functions =
            [("main", "call outer; in_main: nop; end: hlt"), ("outer", &outer), ("helper", "ret")];
        let packets =
            format!("tip.pge(3: %main); {packets} tip(3: %back); tip(3: %in_main); {STOP}");
        let input = Input::assembled(&functions, &packets);
        assert_eq!(calls_of(&input, "helper"), [("main;outer;helper".into(), 1)], "{call}");
        assert_eq!(calls_of(&input, "outer"), [("main;outer".into(), 1)], "{call}");
    }
}

#[test]
fn a_return_into_a_function_that_seemed_to_have_made_a_tail_call_keeps_the_callers() {
    let functions = [
        ("main", "call outer; in_main: nop; end: hlt"),
        ("outer", "push rax; jmp helper; back: ret"),
        ("helper", "ret"),
    ];
    let packets = format!("tip.pge(3: %main); tip(3: %back); tip(3: %in_main); {STOP}");
    check(
        &Input::assembled(&functions, &packets),
        &[("main", 2, 1), ("main;outer", 3, 1), ("main;helper", 1, 1)],
    );
}

#[test]
fn the_abort_of_a_restartable_sequence_adds_no_call_of_its_function() {
    let abort = "fup(3: %commit); tip.pgd(0: 0); tip.pge(3: %abort); ".repeat(30);
    let packets = format!("tip.pge(3: %main); {abort} tnt(tt); {STOP}");
    let bump = "nop; retry: nop; commit: nop; call leaf; ret";
    // The handler has the usual signature and lies under any symbol, or has neither.
    for (failure, has_symbol) in
        [("dd 0x53053053; abort: jmp retry", true), ("abort: jmp retry", false)]
    {
        let functions = [
            ("main", "call bump; end: hlt"),
            ("bump", bump),
            ("leaf", "ret"),
            ("failure", failure),
        ];
        let input = Input::assembled_as(&functions, &packets, |name| {
            (has_symbol || name != "failure").then(|| name.into())
        });
        assert_eq!(calls_of(&input, "bump"), [("main;bump".into(), 1)]);
        assert_eq!(calls_of(&input, "leaf"), [("main;bump;leaf".into(), 1)]);
    }
}

const PAUSED: [(&str, &str); 4] = [
    ("main", "call start; started: call work; call stop; jmp main"),
    ("start", "nop; in_start: ret"),
    ("work", "ret"),
    ("stop", "ret"),
];

#[test]
fn tracing_that_resumes_at_an_entry_is_not_taken_for_a_signal_twice() {
    let round = "tip.pge(3: %start); tip(3: %started); tnt(t); fup(3: %stop); tip.pgd(0: 0)";
    let input = Input::assembled(&PAUSED, &[round; 50].join("; "));
    assert_eq!(calls_of(&input, "work"), [("main;work".into(), 50)]);
    let starts = calls_of(&input, "start");
    assert_eq!(starts, [("main;start".into(), 49), ("main;stop;start".into(), 1)]);
    assert_eq!(unsure(&input), 3 + 48 * 5);
}

#[test]
fn tracing_that_is_always_paused_before_a_return_leaves_the_depth_bounded() {
    let round = "tip.pge(3: %start); fup(3: %in_start); tip.pgd(0: 0)";
    let input = Input::assembled(&PAUSED, &[round; 500].join("; "));
    assert!(input.stacks().len() <= 17);
    assert!(unsure(&input) > 450);
}

/// The outermost level calls from `guarded`, and catches. Nothing shows that the handler is its own.
fn unannounced_handler(guarded: &str, rounds: usize) -> Input {
    let walk = format!(
        "jz raise; jz guarded; plain: call walk; ret; raise: mov rsp, [rdi]; jmp rdx; {guarded}"
    );
    let functions =
        [("main", "call walk; in_main: call caught; end: hlt"), ("walk", &walk), ("caught", "ret")];

    let again = "tnt(nn.nn.t); tip(3: %handler); tnt(tn); ".repeat(rounds - 1);
    let last = "tnt(nn.nn.t); tip(3: %handler); tnt(tt); tip(3: %in_main); tnt(t)";
    Input::assembled(&functions, &format!("tip.pge(3: %main); tnt(nt); {again} {last}; {STOP}"))
}

#[test]
fn a_jump_that_nothing_announced_is_thought_to_land_at_the_nearest_call() {
    let input = unannounced_handler(
        "guarded: call walk; hlt; handler: call caught; jz done; jmp guarded; done: ret",
        100,
    );
    assert_eq!(
        calls_of(&input, "caught"),
        [("main;walk;caught".into(), 100), ("main;caught".into(), 1)]
    );
    // From the first landing until the outermost level returns.
    assert_eq!(unsure(&input), 3 + 99 * (2 + 9 + 3) + 1);
}

#[test]
fn wrong_guesses_of_where_a_jump_lands_leave_the_depth_bounded() {
    let handler = "guarded: jmp plain; handler: call caught; jz done; jmp guarded; done: ret";
    let stacks_and_unsure = |rounds| {
        let input = unannounced_handler(handler, rounds);
        assert_eq!(calls_of(&input, "caught").last(), Some(&("main;caught".into(), 1)));
        (input.stacks().len(), unsure(&input))
    };
    let (few, many) = (stacks_and_unsure(10), stacks_and_unsure(300));
    assert_eq!(many.0, few.0);
    assert_eq!(many.1 - few.1, 290 * (3 + 9 + 3));
}

#[test]
fn coroutines_that_no_return_tells_apart_are_unsure_and_under_neither_caller() {
    let functions = [
        ("first", "call worker; hlt"),
        ("second", "call worker; hlt"),
        ("worker", "call switch; resumed: call job; jmp worker"),
        ("switch", "mov rsp, [rdi]; end: ret"),
        ("job", "ret"),
    ];
    let turns = "tip(3: %resumed); tnt(t); ".repeat(10);
    let packets = format!("tip.pge(3: %first); tip(3: %second); {turns} {STOP}");
    let input = Input::assembled(&functions, &packets);
    assert_eq!(calls_of(&input, "job"), [("worker;job".into(), 10)]);
    assert_eq!(unsure(&input), 10 * 6 - 1);
}

#[test]
fn a_return_brings_back_the_callers_that_a_jump_without_symbols_lost() {
    let functions = [
        ("main", "call catcher; in_main: nop; end: hlt"),
        ("catcher", "call thrower; hlt; handler: nop; ret"),
        ("thrower", "mov rsp, [rdi]; jmp rdx"),
        ("start", "call main; hlt"),
    ];
    let packets = format!("tip.pge(3: %start); tip(3: %handler); tip(3: %in_main); {STOP}");
    let input = Input::assembled_as(&functions, &packets, |_| None);
    assert_eq!(calls_of(&input, "0x1000"), [("[unknown];0x1000".into(), 1)]);
    let stacks = input.stacks();
    assert_eq!(
        stacks.iter().filter(|(stack, _)| !stack.starts_with("[unknown];0x1000")).count(),
        1
    );
    assert_eq!(unsure(&input), 0);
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

#[test]
fn a_jump_through_a_retpoline_stays_in_its_level_of_a_recursion() {
    let functions = [
        ("main", "call walk; hlt"),
        ("walk", "jz dispatch; call walk; dispatch: jmp thunk; target: call leaf; end: hlt"),
        ("thunk", "call set; pause; set: ret"),
        ("leaf", "ret"),
    ];
    let packets = format!("tip.pge(3: %main); tnt(n.t); tip(3: %target); tnt(t); {STOP}");
    let stacks = Input::assembled(&functions, &packets).stacks();
    let leaves: Vec<_> = stacks.iter().map(|it| &it.0).filter(|it| it.ends_with("leaf")).collect();
    assert_eq!(leaves, ["main;walk;walk;leaf"]);
}
