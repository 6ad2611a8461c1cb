//! `ptstat diff` on two builds of real programs.

use crate::support::{Input, number, rows, text};
use libipt_recorder::record::Options;
use libipt_tests::{Workshop, tool, workspace_root};
use serde_json::Value;

/// Records the programs `old` and `new`, and returns the command that takes the second to compare.
fn record(workshop: &Workshop, old: &str, new: &str) -> (String, Input, [u64; 2]) {
    let record =
        |program, name| workshop.record(program, name, &Options::default()).ran.len() as u64;
    let totals = [record(old, "old.data"), record(new, "new.data")];
    let new = Input::perf_data(&workshop.path("new.data"), workshop.home());
    (format!("diff {}", workshop.path("old.data").display()), new, totals)
}

fn figures(answer: &Value, name: &str, keys: [&str; 2]) -> Vec<[u64; 2]> {
    let named = rows(&answer["functions"]).filter(|row| row["function"] == name);
    named.map(|row| keys.map(|key| number(&row[key]))).collect()
}

fn calls(answer: &Value, name: &str) -> Vec<[u64; 2]> {
    figures(answer, name, ["calls_before", "calls_after"])
}

fn own(answer: &Value, name: &str) -> Vec<[u64; 2]> {
    figures(answer, name, ["before", "after"])
}

/// Every instruction is in one row, and the largest change comes first.
fn check_sums(answer: &Value, totals: [u64; 2]) {
    let sum = |key| rows(&answer["functions"]).map(|row| number(&row[key])).sum::<u64>();
    assert_eq!(["before", "after"].map(sum), totals);
    assert_eq!(["before", "after"].map(|key| number(&answer["total"][key])), totals);
    let size = |row: &Value| number(&row["before"]).abs_diff(number(&row["after"]));
    assert!(rows(&answer["functions"]).map(size).is_sorted_by(|a, b| a >= b));
}

/// The new version has another name, folder, main source file and load address.
const BUILD: &str = "mkdir v1 v2; cp $SOURCES/versions/main.c renamed.c
    cc -O2 -static -o v1/tool $SOURCES/versions/main.c $SOURCES/versions/other.c
    cc -O3 -static-pie -DNEW -o v2/tool-2 renamed.c $SOURCES/versions/other.c";

#[test]
fn functions_are_matched_across_builds() {
    let workshop = Workshop::default();
    assert!(workshop.shell(&format!("{BUILD}; nm v2/tool-2")).contains("scale.constprop"));
    let (diff, input, totals) = record(&workshop, "v1/tool", "v2/tool-2");
    let answer = input.json(&diff);
    check_sums(&answer, totals);
    assert_eq!(calls(&answer, "scale"), [[10, 30]]);
    assert_eq!(calls(&answer, "step"), [[10, 30], [7, 7]]);
    assert_eq!(calls(&answer, "main"), [[1, 1]]);
    // Each is a store and a return.
    assert_eq!([own(&answer, "legacy"), own(&answer, "modern")], [[[2, 0]], [[0, 2]]]);
    assert!(rows(&answer["functions"]).any(|row| number(&row["time_after"]) != 0));

    let inside = input.json(&format!("{diff} --function other"));
    assert_eq!((rows(&inside["functions"]).count(), calls(&inside, "step")), (2, vec![[10, 30]]));
    let (status, message) = input.refusal(&format!("{diff} --function legacy"));
    assert!(status == 1 && message.contains("new.data: no function called legacy"), "{message}");
}

#[test]
fn stripped_code_is_matched_only_within_one_build() {
    let workshop = Workshop::default();
    workshop.shell(&format!("{BUILD}; strip -o v1/bare v1/tool; strip -o v2/bare-2 v2/tool-2"));
    // Each run has another load address.
    let (diff, input, totals) = record(&workshop, "v2/bare-2", "v2/bare-2");
    let answer = input.json(&diff);
    check_sums(&answer, totals);
    let thirty = rows(&answer["functions"]).filter(|row| row["calls_before"] == 30);
    assert!(Vec::from_iter(thirty.map(|row| &row["calls_after"])).starts_with(&[&30.into(); 2]));

    let (diff, input, _) = record(&workshop, "v2/tool-2", "v2/bare-2");
    assert_eq!(calls(&input.json(&diff), "step"), [[30, 30], [7, 7]]);

    let (diff, input, totals) = record(&workshop, "v1/bare", "v2/bare-2");
    let answer = input.json(&diff);
    check_sums(&answer, totals);
    let names = Vec::from_iter(rows(&answer["functions"]).map(|row| text(&row["function"])));
    assert_eq!(names, ["[unknown]", ".plt"]);
    assert!(text(&answer["notes"][0]).contains("cannot be matched"));
}

#[test]
fn the_hashes_in_rust_names_do_not_matter() {
    let workshop = Workshop::default();
    let rustc = "rustc -O -Ctarget-feature=+crt-static $SOURCES/versions/generic.rs";
    workshop.shell(&format!("{rustc} -o old; {rustc} --cfg new -Cmetadata=2 -o new"));
    let (diff, input, totals) = record(&workshop, "old", "new");
    let answer = input.json(&diff);
    check_sums(&answer, totals);
    let sums =
        rows(&answer["functions"]).filter(|it| text(&it["function"]).starts_with("generic::sum"));
    let sums = Vec::from_iter(
        sums.map(|it| ["before", "after", "calls_after"].map(|key| number(&it[key]))),
    );
    assert!(sums.iter().all(|[before, after, _]| *after == 2 * before), "{sums:?}");
    assert_eq!(sums.iter().map(|it| it[2]).sum::<u64>(), 4);
}

#[test]
fn growth_past_the_limit_is_status_4() {
    let run = |line: &str| {
        let mut ptstat = tool("ptstat");
        ptstat.current_dir(workspace_root().join("samples")).args(["diff", "--sysroot", "."]);
        let output = ptstat.args(line.split(' ')).output().unwrap();
        let [table, messages] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        (output.status.code().unwrap(), table, messages)
    };
    // From 1,620,778 instructions to 7,253,876 is 347.555% more.
    let grown = "matmul-avx2.perf.data matmul.perf.data";
    let (status, table, message) = run(&format!("--fail-over 347.55% {grown}"));
    assert!(status == 4 && table.contains("+5,633,098") && message.contains("more than 347.55%"));
    assert_eq!(run(&format!("--fail-over 347.56% {grown}")).0, 0);
    assert_eq!(run(grown).0, 0);
    assert_eq!(run("--fail-over 0% matmul.perf.data matmul-avx2.perf.data").0, 0);
    assert_eq!(run("--fail-over 0% hello.perf.data hello.perf.data").0, 0);
    assert_eq!(run(&format!("--fail-over much {grown}")).0, 2);
    assert_eq!(run("hello.perf.data").0, 2);

    // Each loss is told with its recording, and outranks the limit under --strict.
    let (status, _, messages) = run("--strict --fail-over 0 hello.pt hello.perf.data");
    assert!(status == 3 && messages.starts_with("ptstat: hello.pt: 4 errors"), "{messages}");
    let (status, table, _) = run("--strict --elf-after hello hello.perf.data hello.pt");
    assert!(status == 0 && table.contains("same instructions"), "{table}");
}
