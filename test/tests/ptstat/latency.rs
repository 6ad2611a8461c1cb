//! `ptstat latency`, on traces that are written by hand or generated.

use crate::{
    properties::timed_and_often_damaged,
    support::{Input, number, rows, text},
    trace::outline,
};
use serde_json::{Value, json};

/// These members of each row.
fn columns(table: &Value, keys: &[&str]) -> Value {
    rows(table).map(|row| Value::from_iter(keys.iter().map(|key| row[key].clone()))).collect()
}

#[test]
fn a_call_includes_its_recursion_and_its_tail_calls() {
    let input = Input::assembled(
        &[
            ("main", "call walk; call walk; syscall"),
            ("walk", "jz leaf; jc done; call walk; done: ret"),
            ("leaf", "nop; nop; ret"),
        ],
        "tip.pge(3: %main); tnt(t.t); tnt(n.n.n.t.t.t); tip.pgd(0: 0)",
    );
    let answer = input.json("latency --function walk");
    assert_eq!(
        columns(&answer["slowest"], &["call", "instructions"]),
        json!([[2, 7], [1, 4], [3, 3]])
    );
    // `walk` itself runs 1, 7 and 3 instructions in them.
    let excess =
        |rank: usize| columns(&answer["slowest"][rank]["excess"], &["function", "instructions"]);
    assert_eq!([0, 1, 2].map(excess), [json!([["walk", 4]]), json!([["leaf", 3]]), json!([])]);
}

#[test]
fn a_call_that_is_not_whole_has_a_number_and_stays_out_of_the_figures() {
    let input = Input::assembled(
        &[
            ("main", "again: call work; jmp again"),
            ("work", "jz spin; ret; spin: jz spin; end: hlt"),
        ],
        "tip.pge(3: %main); tnt(t.t); ovf(); fup(3: %main); tnt(n.t); tnt(t.t.t.t.n); fup(3: %end); tip.pgd(0: 0)",
    );
    let answer = input.json("latency --function work");
    assert_eq!(
        [&answer["calls"], &answer["whole_calls"], &answer["instructions"]["max"]],
        [3, 1, 2]
    );
    assert_eq!(columns(&answer["slowest"], &["call"]), json!([[2]]));
    assert_eq!(columns(&answer["not_whole"], &["call", "instructions"]), json!([[3, 5], [1, 2]]));
    assert!(text(&answer["notes"][0]).contains("leave out 2 calls"));
}

/// As with `perf record --filter 'filter work @ program'`: its caller and its callee are not traced.
#[test]
fn the_time_after_a_return_to_untraced_code_is_no_part_of_the_call() {
    let input = Input::assembled(
        &[("work", "jz done; call rax; back: nop; done: ret"), ("other", "ret")],
        "tsc(1000); tip.pge(3: %work); tnt(t); tsc(1100); tip.pgd(0: 0); \
         tsc(9000); tip.pge(3: %work); tnt(n); tsc(9050); tip.pgd(3: %other); \
         tsc(9500); tip.pge(3: %back); tsc(9600); tip.pgd(0: 0)",
    );
    let answer = input.json("latency --function work");
    assert_eq!(
        columns(&answer["slowest"], &["call", "start", "time"]),
        json!([[2, 9000, 600], [1, 1000, 100]])
    );
    let excess = columns(&answer["slowest"][0]["excess"], &["function", "time"]);
    assert_eq!(excess, json!([["[untraced]", 450], ["work", 50]]));
    for flags in ["", " --function work"] {
        assert_eq!(outline(&input.json_lines(&format!("trace{flags}"))), "work() work(untraced)");
        let top = input.json(&format!("top{flags}"));
        assert_eq!(columns(&top["functions"], &["own_time", "real_time"]), json!([[250, 700]]));
    }
}

#[test]
fn a_clock_that_is_coarser_than_the_calls_is_pointed_out() {
    let input = Input::assembled(
        &[("main", "call work; call work; call work; syscall"), ("work", "ret")],
        "tsc(1000); tip.pge(3: %main); tnt(t); tsc(2000); tnt(t.t); tip.pgd(0: 0)",
    );
    let note = text(&input.json("latency --function work")["notes"][0]);
    assert!(note.contains("--measure instructions"), "{note}");
}

#[test]
fn each_number_is_the_call_that_is_selected_in_random_and_damaged_traces() {
    let mut checked = 0;
    for seed in 0..16 {
        let (input, clock, mut rng) = timed_and_often_damaged(seed);
        let top = input.json("top");
        let called =
            Vec::from_iter(rows(&top["functions"]).filter(|row| number(&row["calls"]) > 1));
        let Some(function) = rng.choice(called) else { continue };
        let flags = format!("--function {} {clock}", text(&function["function"]));
        let answer = input.json(&format!("latency -n 2 {flags}"));
        assert_eq!(answer["calls"], function["calls"]);
        for call in rows(&answer["slowest"]).chain(rows(&answer["not_whole"])) {
            let count = input.json(&format!("count -e tot_ins {flags} --call {}", call["call"]));
            assert_eq!(count["counts"]["PAPI_TOT_INS"], call["instructions"]);
            checked += 1;
        }
    }
    assert!(checked > 20, "{checked}");
}
