//! `ptstat calls --callers`, and the rows that the table of `calls` hides.

use crate::support::{Input, number, rows, text};

/// Each row as its indented function, its calls, and its inclusive and own instructions.
fn callers(input: &Input, function: &str) -> Vec<String> {
    let row = |row: &serde_json::Value| {
        let indent = " ".repeat(number(&row["depth"]) as usize);
        let [calls, all, own] = ["calls", "instructions", "own_instructions"].map(|it| &row[it]);
        format!("{indent}{} {calls} {all} {own}", text(&row["function"]))
    };
    rows(&input.json(&format!("calls --callers {function}"))["calls"]).map(row).collect()
}

#[test]
fn callers_share_the_figures_of_the_function() {
    let input = Input::assembled(
        &[
            ("main", "call leaf; call twice; call nest; syscall"),
            ("twice", "call leaf; call leaf; ret"),
            ("nest", "jz done; call nest; done: call leaf; ret"),
            ("leaf", "nop; ret"),
        ],
        "tip.pge(3: %main); tnt(t.t.t.t); tnt(n.t); tnt(t.t.t.t); tip.pgd(0: 0)",
    );
    let expected = [
        "leaf 5 10 10",
        " nest 2 4 4",
        "  main 1 2 2",
        "  nest 1 2 2",
        "   main 1 2 2",
        " twice 2 4 4",
        "  main 2 4 4",
        " main 1 2 2",
    ];
    assert_eq!(callers(&input, "leaf"), expected);
    // A recursion counts once.
    assert_eq!(
        callers(&input, "nest"),
        ["nest 2 11 7", " main 1 6 4", " nest 1 5 3", "  main 1 5 3"]
    );
    let (status, message) = input.refusal("calls --callers leef");
    assert!(status == 1 && message.contains("did you mean leaf?"), "{message}");
}

#[test]
fn the_callers_in_the_sample_are_those_of_its_source() {
    let found = callers(&Input::sample("matmul-avx2"), "*_row");
    let calls = found.iter().map(|row| row.rsplitn(3, ' ').last().unwrap());
    let fill = ["fill_row 200", " fill 200", "  main 200", "   _start 200"];
    let sum = ["sum_row 100", " checksum 100", "  main 100", "   _start 100"];
    assert_eq!(Vec::from_iter(calls), [fill, sum].concat());
}

#[test]
fn only_the_table_hides_small_rows_and_says_so() {
    // The multiplication is 97% of all, and no other callee of `main` has 3%.
    let input = Input::sample("matmul-avx2");
    let table = input.text("calls --threshold 3%");
    assert!(table.contains("  matmul\n") && !table.contains("fill"), "{table}");
    assert!(
        table.contains("\n4 rows are under 3% and hidden; --threshold 0 shows all\n"),
        "{table}"
    );
    let whole = input.text("calls --threshold 0");
    assert!(whole.contains("sum_row") && !whole.contains("hidden"), "{whole}");
    assert_eq!(rows(&input.json("calls --threshold 3%")["calls"]).count(), 7);

    let main = "nop;".repeat(240) + "call leaf; syscall";
    let input = Input::assembled(
        &[("main", &main), ("leaf", "ret")],
        "tip.pge(3: %main); tnt(t); tip.pgd(0: 0)",
    );
    assert!(input.text("calls").contains("\n1 row is under 0.5% and hidden"));
}
