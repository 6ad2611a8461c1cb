//! The command line, on the samples.

use crate::support::{Input, number};
use libipt_tests::tool;
use std::process::Stdio;

#[test]
fn the_multiplication_does_two_million_operations_however_it_is_built() {
    let [scalar, vector] =
        ["matmul", "matmul-avx2"].map(|name| Input::sample(name).json("flops --function matmul"));
    assert_eq!([&scalar, &vector].map(|it| number(&it["fp_operations"])), [2_000_000; 2]);
    assert_eq!([&scalar, &vector].map(|it| number(&it["fp_instructions"])), [2_000_000, 250_000]);
    assert!(number(&scalar["instructions"]) > 4 * number(&vector["instructions"]));
}

#[test]
fn tables() {
    let input = Input::sample("matmul-avx2");
    let commands = [
        "info",
        "count -e PAPI_TOT_INS,PAPI_FP_OPS,PAPI_VEC_INS --by function",
        "count -e tot_ins --by file --json",
        "sample -e PAPI_tot_ins-all-10000 --every 100us --by stack",
        "sample -e PAPI_fp_ops-user-700000 --counters PAPI_TOT_INS,PAPI_FP_OPS",
        "flops --function matmul",
        "mix -n 6",
        "top -n 4",
        "calls --depth 3",
        "count -e instructions,br_tkn --by line -n 4",
        "annotate --function sum_row",
    ];
    let transcript = commands.map(|command| format!("$ ptstat {command}\n{}", input.text(command)));
    insta::assert_snapshot!(transcript.join("\n"));
}

fn without_input(arguments: &[&str]) -> String {
    let output = tool("ptstat").args(arguments).output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn list() {
    insta::assert_snapshot!(without_input(&["list"]));
}

#[test]
fn help() {
    // The flags that name the input are the same in every tool, and end each command's list.
    let own_part = |command| {
        let help = without_input(&[command, "--help"]);
        let (own, rest) = help.split_once("\nTrace:").unwrap();
        format!("{own}[...]\n{}", &rest[rest.find("\nExamples:").unwrap()..])
    };
    let commands = [
        "info",
        "count",
        "sample",
        "flops",
        "mix",
        "top",
        "calls",
        "latency",
        "trace",
        "backtrace",
        "diff",
        "annotate",
    ]
    .map(own_part);
    insta::assert_snapshot!(commands.join("\n--------\n\n"));
}

#[test]
fn what_cannot_be_counted_is_refused_with_advice() {
    let input = Input::sample("hello");
    for (command, expected_status, advice) in [
        ("count -e PAPI_L1_DCM", 2, "perf record -e cache-misses"),
        ("sample -e cache-misses-all-1000", 2, "perf record -e cache-misses"),
        ("count -e PAPI_TOT_INS,nonsense", 2, "ptstat list"),
        ("sample -e PAPI_tot_ins-all-0", 2, "from 1 up"),
        ("sample -e PAPI_tot_ins-root-10", 2, "user, kernel or all"),
        ("sample -e PAPI_tot_ins", 2, "EVENT-MODE-PERIOD"),
        ("sample --every 10", 2, "needs a unit"),
        ("sample", 2, "--event"),
        ("flops --function absent", 1, "no function called absent"),
    ] {
        let (status, message) = input.refusal(command);
        assert!(status == expected_status && message.contains(advice), "{command}: {message}");
    }
}

#[test]
fn a_listing_without_samples_is_still_json() {
    let answer = Input::sample("hello").json("sample -e PAPI_tot_ins-kernel-1 --list");
    assert_eq!(answer["samples"], serde_json::json!([]));
    assert_eq!(number(&answer["probes"]["PAPI_tot_ins-kernel-1"]["samples"]), 0);
}

#[test]
fn a_closed_pipe_ends_a_listing_quietly() {
    let mut command = Input::sample("matmul").command("sample -e PAPI_tot_ins-all-1 --list");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
