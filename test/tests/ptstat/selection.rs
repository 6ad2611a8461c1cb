//! `--function` and `--call`, in every command.

use crate::{
    plain::by_function,
    properties::timed_and_often_damaged,
    support::{Input, number, rows, text},
};

/// Checks that the commands select what `flops` does, and returns how many instructions that is.
/// With `--function` alone `flops` adds up by itself in one pass, so it is a second opinion.
#[track_caller]
pub(crate) fn check_agreement(input: &Input, flags: &str) -> u64 {
    let run = |command: &str| input.json(&format!("{command} {flags}"));
    let flops = run("flops");
    let instructions = number(&flops["instructions"]);
    assert_eq!(run("count -e tot_ins")["counts"]["PAPI_TOT_INS"], instructions, "{flags}");
    let top = run("top");
    assert_eq!(top["instructions"], instructions, "{flags}");
    let sum = |column| rows(&top["functions"]).map(|row| number(&row[column])).sum::<u64>();
    assert_eq!(sum("own"), instructions, "{flags}");
    // In a raw trace, a direct call of another section may be charged in place of the next branch.
    if flops["time_unit"] == "ns" && !flags.contains("--nom-freq") {
        assert_eq!(sum("own_time"), flops["process_time"], "{flags}");
    }
    assert_eq!(run("mix")["instructions"], instructions, "{flags}");
    let own = rows(&run("calls")["calls"]).map(|row| number(&row["own_instructions"])).sum::<u64>();
    let folded = rows(&run("export")["stacks"]).map(|row| number(&row["instructions"])).sum();
    let samples = number(&run("sample -e tot_ins-all-1")["probes"]["tot_ins-all-1"]["samples"]);
    assert_eq!([own, folded, samples], [instructions; 3], "{flags}");
    let calls = by_function(&top["functions"], "calls");
    if let Some(&calls) = calls.get(&text(&flops["function"])) {
        assert_eq!(calls, flops["calls"], "{flags}");
    }
    instructions
}

#[test]
fn every_command_selects_the_same_in_random_and_damaged_traces() {
    for seed in 0..16 {
        let (input, clock, mut rng) = timed_and_often_damaged(seed);
        let top = input.json("top");
        let ran = Vec::from_iter(rows(&top["functions"]).filter(|row| row["own"] != 0));
        for row in rng.choose_multiple(ran, 2) {
            let flags = format!("--function {} {clock}", text(&row["function"]));
            assert!(check_agreement(&input, &flags) >= number(&row["inclusive"]));
            if let calls @ 1.. = number(&row["calls"]) {
                check_agreement(&input, &format!("{flags} --call {}", rng.u64(1..=calls)));
            }
        }
    }
}

/// `walk` runs three times. The second calls the third, and the first ends in a tail call.
fn walks() -> Input {
    Input::assembled(
        &[
            ("main", "call walk; call walk; call other; syscall"),
            ("walk", "jz leaf; jc done; call walk; done: ret"),
            ("leaf", "nop; nop; ret"),
            ("other", "call leaf; ret"),
        ],
        "tip.pge(3: %main); tnt(t.t); tnt(n.n.n.t.t.t); tnt(t.t); tip.pgd(0: 0)",
    )
}

#[test]
fn a_call_lasts_until_control_is_back_in_its_caller() {
    let input = walks();
    let stacks = |flags| input.text(&format!("export --function walk{flags}"));
    assert_eq!(stacks(""), "leaf 3\nwalk 5\nwalk;walk 3\n");
    assert_eq!(stacks(" --call 1"), "leaf 3\nwalk 1\n");
    assert_eq!(stacks(" --call 2"), "walk 4\nwalk;walk 3\n");
    assert_eq!(stacks(" --call 3"), "walk 3\n");

    let run = |command| input.json(&format!("{command} --function walk --call 2"));
    assert_eq!(run("mix")["mnemonics"]["ret"], 2);
    assert_eq!(run("top --flat")["instructions"], 7);
    assert_eq!(run("count --by function")["functions"].as_array().unwrap().len(), 1);
    assert_eq!(Vec::from_iter(rows(&run("calls")["calls"]).map(|it| &it["calls"])), [1, 1]);
    let samples = &run("sample -e tot_ins-all-1 --by stack")["probes"]["tot_ins-all-1"];
    assert_eq!(samples["stacks"][1]["stack"], serde_json::json!(["walk", "walk"]));
    assert_eq!(samples["samples"], 7);
}

#[test]
fn what_ran_before_a_return_revealed_the_function_is_selected() {
    let input = Input::assembled(
        &[
            ("main", "call work; in_main: nop; syscall"),
            ("work", "call leaf; in_work: nop; ret"),
            ("leaf", "nop; in_leaf: nop; ret"),
        ],
        "tip.pge(3: %in_leaf); tip(3: %in_work); tip(3: %in_main); tip.pgd(0: 0)",
    );
    assert_eq!(input.text("export --function work"), "work 2\nwork;leaf 2\n");
    let (status, message) = input.refusal("count --function work --call 1");
    assert!(status == 1 && message.contains("0 calls of work"), "{message}");
}

#[test]
fn a_name_comes_before_a_glob() {
    let names = |label: &str| {
        let name = match label {
            "times" => "_ZN1VmlEi",
            "plus" => "_ZN1VplEi",
            "index" => "_ZN1VixEi",
            "unused" => "_ZN1WmlEi",
            "minus" => "_ZN1WmiEi",
            other => other,
        };
        Some(name.to_owned())
    };
    let input = Input::assembled_as(
        &[
            ("main", "call times; call plus; call index; call minus; syscall"),
            ("times", "ret"),
            ("plus", "nop; ret"),
            ("index", "nop; nop; nop; ret"),
            ("minus", "nop; nop; nop; nop; nop; nop; nop; ret"),
            ("unused", "ret"),
        ],
        "tip.pge(3: %main); tnt(t.t.t.t); tip.pgd(0: 0)",
        names,
    );
    for (name, instructions) in [
        ("V::operator*", 1),
        ("V::operator[]", 4),
        ("V::op*", 7),
        ("*::operator[+-]", 10),
        ("?::operator-(int)", 8),
    ] {
        assert_eq!(check_agreement(&input, &format!("--function {name}")), instructions);
    }
    // It is in the program, so it does not stand for `W::operator-`.
    assert_eq!(input.refusal("count --function W::operator*").0, 1);
}

#[test]
fn a_name_that_a_table_has_shortened_selects_its_function() {
    let names = |label: &str| {
        let name = match label {
            "push" => "_ZNSt6vectorIiSaIiEE9push_backERKi",
            "lambda" => "_ZZ4mainENKUliE_clEi",
            "parse" => "_ZN12_GLOBAL__N_111parse_valueEPKcS1_",
            other => other,
        };
        Some(name.to_owned())
    };
    let input = Input::assembled_as(
        &[
            ("main", "call push; call lambda; call parse; syscall"),
            ("push", "ret"),
            ("lambda", "nop; ret"),
            ("parse", "nop; nop; nop; ret"),
        ],
        "tip.pge(3: %main); tnt(t.t.t); tip.pgd(0: 0)",
        names,
    );
    let table = input.text("calls");
    for (name, instructions) in [
        ("std::vector<...>::push_back", 1),
        ("main::{lambda#1}::operator()", 2),
        ("{anon}::parse_value", 4),
    ] {
        assert!(table.contains(&format!(" {name}\n")), "{table}");
        assert_eq!(check_agreement(&input, &format!("--function {name}")), instructions);
    }
    assert_eq!(check_agreement(&input, "--function *::operator()"), 2);
}

#[test]
fn what_selects_nothing_is_refused_with_advice() {
    let input = walks();
    for command in [
        "count",
        "flops",
        "mix",
        "top",
        "calls",
        "latency",
        "trace",
        "export",
        "sample -e tot_ins-all-1",
    ] {
        for (flags, expected_status, advice) in [
            ("--function wlak", 1, "did you mean walk?"),
            ("--function x*", 1, "no function that matches x*"),
            ("--function walk --call 4", 1, "3 calls of walk"),
            ("--function walk --call 0", 2, "counted from 1"),
            ("--call 1", 2, "--function"),
        ] {
            let (status, message) = input.refusal(&format!("{command} {flags}"));
            assert!(status == expected_status && message.contains(advice), "{flags}: {message}");
        }
    }
}
