//! The fuzzer notices each kind of fault.

use std::process::Command;

/// Whether the fuzzer was content, and what it said.
fn fuzz(arguments: &[&str]) -> (bool, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_fuzz")).args(arguments).output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "the fuzzer needs the dev profile")]
fn planted_faults_are_found_shrunk_and_replayed() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let (is_content, report) = fuzz(&["planted", "--runs=9", "--patience=1", "--out", out]);
    assert!(!is_content);
    for expected in [
        "input 1: panic",
        "attempt to add with overflow",
        "planted assertion",
        "planted in a thread",
        "input 4: runaway allocation",
        "input 5: disagreement",
        "input 6: crash",
        "input 7: hang",
        "9 inputs from seed 0",
        "7 failed",
    ] {
        assert!(report.contains(expected), "no {expected:?} in:\n{report}");
    }

    let saved = format!("{out}/planted-0-2");
    assert_eq!(std::fs::read(format!("{saved}/0")).unwrap(), [2]);
    let (is_content, report) = fuzz(&["planted", "--replay", &saved]);
    assert!(!is_content && report.contains("planted assertion"), "{report}");
    std::fs::write(format!("{saved}/0"), [0]).unwrap();
    assert_eq!(fuzz(&["planted", "--replay", &saved]), (true, "no fault\n".into()));
}

#[test]
#[ignore = "builds libFuzzer, and the targets for it"]
fn guidance_finds_what_chance_does_not() {
    let folder = tempfile::tempdir().unwrap();
    let out = folder.path().to_str().unwrap();
    let (is_content, report) = fuzz(&["buried", "--guided", "--seconds=30", "--out", out]);
    assert!(!is_content && report.contains("disagreement: buried"), "{report}");
    let saved = report.split_once("--replay ").unwrap().1.lines().next().unwrap();
    assert_eq!(std::fs::read(format!("{saved}/0")).unwrap(), b"found");
}
