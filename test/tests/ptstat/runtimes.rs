//! Call stacks through the exceptions and coroutines of real programs, recorded in software.

use crate::{
    plain::{self, sums},
    selection,
    support::{Input, number},
};
use libipt_recorder::record::Options;
use libipt_tests::Workshop;

/// Compiles and records a program of test/programs/stacks. `None` if there is no compiler for it.
fn recorded(source: &str, flags: &[&str]) -> Option<(Input, Workshop)> {
    let workshop = Workshop::default();
    let flags = [&["-U_FORTIFY_SOURCE", "-pthread"], flags].concat();
    workshop.compile(&format!("stacks/{source}"), "program", &flags)?;
    // Short slices put interrupts between the instructions of a switch.
    let options = Options { slice: 97.try_into().unwrap(), ..Options::default() };
    workshop.record("program", "perf.data", &options);
    Some((Input::perf_data(&workshop.path("perf.data"), workshop.home()), workshop))
}

/// Checks the calls of every stack that ends in a `seen_` function, from `main` or `thief` on.
#[track_caller]
fn check(input: &Input, expected: &[(&str, u64)]) {
    let shorten = |stack: &str| {
        let start = stack.find(";main").or(stack.find(";thief")).map_or(0, |at| at + 1);
        stack[start..].replace(".cold", "")
    };
    let stacks = input.stacks().into_iter().filter(|(stack, _)| stack.contains("seen_"));
    let found = sums(stacks, |it| shorten(&it.0), |it| number(&it.1["calls"]));
    assert_eq!(found, sums(expected, |it| it.0.to_owned(), |it| it.1));
    plain::check_replay(input);
}

#[test]
fn handlers_run_in_their_own_level_of_a_recursion() {
    check_handlers(&["-static-pie"]);
}

#[test]
#[ignore = "slow: the first throw sorts all unwind entries, a step at a time"]
fn handlers_run_in_their_own_level_at_a_fixed_address() {
    check_handlers(&["-static", "-fno-pie"]);
}

fn check_handlers(flags: &[&str]) {
    let Some((input, _folder)) = recorded("handlers.cpp", flags) else { return };
    check(
        &input,
        &[
            ("main;parse;parse;seen_catch", 2),
            ("main;parse;parse;parse;seen_cleanup", 2),
            ("main;search;search;seen_builtin", 9),
            ("main;protect;protect;seen_setjmp", 1),
            ("main;evaluate;evaluate;seen_inner_trap", 3),
            ("main;evaluate;seen_outer_trap", 3),
            ("main;interpret;interpret;seen_dispatch", 1),
            ("main;seen_end", 1),
        ],
    );
}

#[test]
fn each_coroutine_keeps_its_own_callers() {
    let (input, _folder) = recorded("coroutines.c", &["-static"]).unwrap();
    check(
        &input,
        &[
            ("main;ring;seen_ring", 5),
            ("main;ring;pass;seen_ring_hook", 5),
            ("red;seen_red", 4),
            ("red;pass;seen_red_hook", 4),
            ("blue;seen_blue", 4),
            ("blue;pass;seen_blue_hook", 4),
            ("producer;emit;seen_producer", 4),
            ("main;consumer;seen_consumer", 4),
            ("thief;seen_thief", 1),
            ("main;left;seen_left", 4),
            ("right;seen_right", 4),
            ("main;tasks;seen_tasks", 5),
            ("reader;wait_for_data;seen_reader", 4),
            ("writer;seen_writer", 4),
            ("main;borrow;on_stack;seen_borrowed", 1),
            ("main;borrow;seen_returned", 1),
            ("main;seen_end", 1),
        ],
    );
    assert_eq!(plain::unsure(&input), 0);

    // What a coroutine ran before a return told which one it is belongs to its callers too.
    let inclusive = plain::by_function(&input.json("top")["functions"], "inclusive");
    for name in ["ring", "red", "reader"] {
        let inside = input.json(&format!("flops --function {name}"));
        assert_eq!(number(&inside["instructions"]), inclusive[name], "{name}");
    }
    for name in ["ring", "red", "pass", "next", "left", "park", "reader", "transfer"] {
        selection::check_agreement(&input, &format!("--function {name}"));
    }
}

#[test]
fn an_exception_from_a_signal_handler_lands_in_the_frame_that_faulted() {
    check_fault("-static-pie");
}

#[test]
#[ignore = "slow: the first throw sorts all unwind entries, a step at a time"]
fn an_exception_from_a_signal_handler_lands_there_at_a_fixed_address() {
    check_fault("-static");
}

fn check_fault(linking: &str) {
    let flags = [linking, "-fnon-call-exceptions"];
    let Some((input, _folder)) = recorded("fault.cpp", &flags) else { return };
    check(&input, &[("main;store;store;store;seen_fault", 1)]);
}
