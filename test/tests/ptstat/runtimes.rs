//! Call stacks through the exceptions and coroutines of real programs, recorded in software.

use crate::{
    plain::{self, sums},
    selection,
    support::{Input, number},
};
use libipt_recorder::record::{Options, record};
use libipt_tests::workspace_root;
use std::{io::ErrorKind, process::Command};
use tempfile::TempDir;

/// Compiles and records a program of test/programs/stacks. `None` if there is no such compiler.
pub(crate) fn recorded(compiler: &str, source: &str, flags: &[&str]) -> Option<(Input, TempDir)> {
    let folder = tempfile::tempdir().unwrap();
    let (program, path) = (folder.path().join("program"), folder.path().join("perf.data"));
    let mut build = Command::new(compiler);
    build.args(["-O2", "-U_FORTIFY_SOURCE", "-pthread"]).args(flags).arg("-o").arg(&program);
    let built = build.arg(workspace_root().join("test/programs/stacks").join(source)).output();
    if compiler == "c++" && built.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        eprintln!("skipping {source}: there is no c++");
        return None;
    }
    let built = built.unwrap();
    assert!(built.status.success(), "{}", String::from_utf8_lossy(&built.stderr));

    let mut command = Command::new(&program);
    command.env_clear();
    // Short slices put interrupts between the instructions of a switch.
    let options = Options {
        build_id_cache: Some(folder.path().join(".debug")),
        slice: 97.try_into().unwrap(),
        ..Options::default()
    };
    record(command, &options).unwrap().data.save(&path).unwrap();
    Some((Input::perf_data(&path, folder.path()), folder))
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
    for flags in [&["-static-pie"][..], &["-static", "-fno-pie"]] {
        let Some((input, _folder)) = recorded("c++", "handlers.cpp", flags) else { return };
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
}

#[test]
fn each_coroutine_keeps_its_own_callers() {
    let (input, _folder) = recorded("cc", "coroutines.c", &["-static"]).unwrap();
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
    let flags = ["-static", "-fnon-call-exceptions"];
    let Some((input, _folder)) = recorded("c++", "fault.cpp", &flags) else { return };
    check(&input, &[("main;store;store;store;seen_fault", 1)]);
}
