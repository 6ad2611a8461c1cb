//! Time and cycles: what they are charged to, and what is said without them.

use crate::{
    plain::by_function,
    support::{Input, number, rows},
};
use serde_json::{Value, json};

const PROGRAM: [(&str, &str); 2] = [
    ("main", "call work; in_main: syscall; resumed: nop; end: hlt"),
    ("work", "mulps xmm0, xmm1; ret"),
];

/// `work` takes 2,000 ticks, and `main` 1,000 before and 200 after 6,000 in the kernel.
fn timed() -> Input {
    let packets = "tsc(1000); tip.pge(3: %main); tsc(3000); tip(3: %in_main); tsc(4000); \
        tip.pgd(0: 0); tsc(10000); tip.pge(3: %resumed); tsc(10200); fup(3: %end); tip.pgd(0: 0)";
    Input::assembled(&PROGRAM, packets)
}

fn untimed() -> Input {
    Input::assembled(&PROGRAM, "tip.pge(3: %main); tnt(t); tip.pgd(0: 0)")
}

fn fields(answer: &Value, keys: &[&str]) -> Value {
    keys.iter().map(|key| answer[key].clone()).collect()
}

const FLOPS: [&str; 5] = ["real_time", "process_time", "time_unit", "fp_operations", "mflops"];

#[test]
fn process_time_leaves_out_what_was_not_traced() {
    let input = timed();
    assert_eq!(
        fields(&input.json("flops --nom-freq 20"), &FLOPS),
        json!([4600, 1600, "ns", 4, 2.5])
    );
    let work = input.json("flops --nom-freq 20 --function work");
    assert_eq!(fields(&work, &FLOPS), json!([1000, 1000, "ns", 4, 4.0]));
    let main = input.json("flops --nom-freq 20 --function main");
    assert_eq!(fields(&main, &FLOPS), json!([4600, 1600, "ns", 4, 2.5]));

    let top = input.json("top");
    assert_eq!(top["time_unit"], "ticks");
    let times = |column| Vec::from_iter(by_function(&top["functions"], column).into_values());
    assert_eq!([times("own_time"), times("inclusive_time")], [[1200, 2000], [3200, 2000]]);
}

#[test]
fn a_window_counts_only_its_own_time() {
    let answer = timed().json("flops --from 5000");
    assert_eq!(fields(&answer, &["instructions", "process_time"]), json!([1, 200]));
}

#[test]
fn a_timer_fires_on_the_code_that_took_the_time() {
    let answer = timed().json("sample --every 300ns --list --nom-freq 20");
    let samples = rows(&answer["samples"]).map(|row| fields(row, &["function", "PAPI_TOT_INS"]));
    let expected = json!([["work", 3], ["work", 3], ["work", 3], ["main", 4], ["main", 4]]);
    assert_eq!(Value::from_iter(samples), expected);
}

#[test]
fn cycles_are_counted_without_a_time_stamp() {
    let packets = "cyc(5); tip.pge(3: %main); cyc(30); tnt(t); cyc(12); tip.pgd(0: 0)";
    let answer = Input::assembled(&PROGRAM, packets).json("count -e papi_tot_cyc --by function");
    let cycles = |row: &Value| number(&row["counts"]["PAPI_TOT_CYC"]);
    assert_eq!(cycles(&answer), 42);
    assert_eq!(answer["functions"][0]["function"], "work");
    assert_eq!(Vec::from_iter(rows(&answer["functions"]).map(cycles)), [30, 12]);
}

#[test]
fn mflops_are_refused_without_timing_and_the_counts_are_not() {
    for (input, advice) in [(untimed(), "perf record -e intel_pt/tsc=1"), (timed(), "--nom-freq")] {
        assert_eq!(fields(&input.json("flops"), &FLOPS[3..]), json!([4, null]));
        let output = input.run("flops");
        assert!(!String::from_utf8_lossy(&output.stdout).contains("MFLOPS"));
        assert!(String::from_utf8_lossy(&output.stderr).contains(advice));

        let (status, message) = input.refusal("sample --every 10us");
        assert!(status == 1 && message.contains(advice), "{message}");
    }
}

#[test]
fn cycles_are_refused_without_cyc_packets() {
    for input in [timed(), Input::sample("hello")] {
        for command in ["count -e PAPI_TOT_CYC", "sample -e PAPI_tot_cyc-all-5"] {
            let (status, message) = input.refusal(command);
            assert!(status == 1 && message.contains("perf record -e intel_pt/cyc=1/"), "{message}");
        }
    }
}

#[test]
fn cycles_before_an_interrupt_that_comes_first_go_to_its_handler() {
    let input = Input::assembled(
        &[
            ("main", "jnz main; syscall; again: jmp rax"),
            ("handler", "jmp rax"),
            ("other", "syscall"),
        ],
        "tip.pge(3: %main); tnt(t.n); tip.pgd(0: 0); tip.pge(3: %again); cyc(0x14); \
         fup(3: %again); tip(3: %handler); tip(3: %again); tip(3: %other); tip.pgd(0: 0)",
    );
    let counts = input.json("count -e PAPI_TOT_CYC --by function");
    assert_eq!(counts["counts"]["PAPI_TOT_CYC"], 20);
    assert_eq!(counts["functions"][0]["function"], "handler");
}
