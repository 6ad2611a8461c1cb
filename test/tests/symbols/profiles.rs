//! `export --format bolt` and `--format autofdo`.

use crate::support::Folder;
use std::collections::BTreeMap;

/// How often the start of each function was reached from each other.
fn calls(fdata: &str) -> BTreeMap<(&str, &str), u64> {
    let mut calls = BTreeMap::new();
    for line in fdata.lines() {
        let [_, from, _, _, to, offset, "0", count] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line} is no edge");
        };
        if offset == "0" {
            *calls.entry((from, to)).or_default() += count.parse::<u64>().unwrap();
        }
    }
    calls
}

#[test]
fn each_edge_for_bolt_was_taken_as_often_as_it_says() {
    let (folder, ran) = Folder::counted("cc -O2");
    let fdata = folder.ptstat(&["export", "--format", "bolt"]);
    let found = calls(&fdata);
    assert_eq!(found[&("main", "classify")], 30);
    assert_eq!((found[&("classify", "on_even/1")], found[&("classify", "on_odd/1")]), (10, 20));
    assert_eq!(found[&("triple", "on_even/2")], 7);
    assert!(!fdata.contains("never"));

    let (start, mut checked) = (folder.address("counted", "classify"), 0);
    for line in fdata.lines() {
        if let [_, "classify", from, _, "classify", to, _, count] =
            Vec::from_iter(line.split(' '))[..]
        {
            let [from, to] = [from, to].map(|it| start + u64::from_str_radix(it, 16).unwrap());
            assert_eq!(count.parse(), Ok(ran.steps(from, to)), "{line}");
            checked += 1;
        }
    }
    assert!(checked >= 3, "{fdata}");

    let one_call = folder.says("export -f bolt --function classify --call 2", 0, &[]);
    let expected = [(("[unknown]", "classify"), 1), (("classify", "on_odd/1"), 1)];
    assert_eq!(calls(&one_call), expected.into());
}

#[test]
fn a_sample_profile_has_lines_calls_and_inlined_functions() {
    let folder = Folder::counted_with_library("cc -g -O0", "cc -g -O0");
    let profile = folder.ptstat(&["export", "--format", "autofdo"]);
    // A function is named one line above its body.
    let expected = [
        "classify:186:30\n 1: 30\n 2: 30\n 3: 6 triple:6\n 4: 30\n 5: 0\n \
         6: 30 on_odd:20 on_even:10\n 7: 30\n 8: 30\n",
        " 5: square_plus:60\n  2: 30 triple:1\n  2: square:30\n   2: 30\n",
        "triple:28:7\n 1: 7\n 2: 7\n 3: 1 on_even:1\n 4: 6 on_even:6\n 5: 7\n",
    ];
    assert!(expected.iter().all(|it| profile.contains(it)), "{profile}");
    assert!(!profile.contains("never"));

    let program = folder.says("export -f bolt", 0, &["libtriple.so, give --binary"]);
    assert_eq!(calls(&program)[&("main", "classify")], 30);
    let library = folder.says("export -f bolt --binary libtriple.so", 0, &[]);
    assert_eq!(calls(&library)[&("[unknown]", "triple")], 7);
}

/// Optimises `binary` in place, and checks that BOLT finds the whole profile valid and its flow
/// balanced. Returns how often BOLT takes `function` to have run.
fn bolt(folder: &Folder, binary: &str, function: &str) -> u64 {
    folder.ptstat(&["export", "--binary", binary, "-o", "profile.fdata"]);
    let log = folder.shell(&format!(
        "llvm-bolt-19 {binary} -o {binary}.bolt -data profile.fdata -reorder-blocks=ext-tsp \
         -reorder-functions=cdsort -split-functions -v=2 -print-profile-stats \
         -print-cfg -print-only={function} 2>&1"
    ));
    let complaints = ["branches match only", "possibly stale", "invalid profile data"];
    assert!(!complaints.iter().any(|it| log.contains(it)), "{log}");
    assert!(log.contains("Profile bias score: 0.0000%"), "{log}");
    let (_, rest) = log.split_once("Exec Count  : ").expect("the function has a profile");
    rest.lines().next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs llvm-bolt-19"]
fn bolt_takes_the_profile_and_its_output_runs() {
    for compiler in ["cc -O2 -fPIE -pie -Wl,-q", "cc -O2 -fno-pie -no-pie -Wl,-q"] {
        let folder = Folder::counted_with_library(compiler, "cc -O2 -Wl,-q");
        assert_eq!(bolt(&folder, "counted", "classify"), 30);
        assert_eq!(bolt(&folder, "libtriple.so", "triple"), 7);
        folder.shell("mv libtriple.so.bolt libtriple.so; ./counted.bolt");
    }
    // Jump tables, the C library's own code, cold pieces and exceptions.
    for build in [
        "cc -O0 -static flow.c",
        "cc -O2 -fno-inline flow.c",
        "c++ -O2 -static-libstdc++ -static-libgcc objects.cpp",
    ] {
        let folder = Folder::of("lines");
        folder.shell(&format!("{build} -Wl,-q -o program"));
        folder.record("program");
        assert_eq!(bolt(&folder, "program", "main"), 1);
        folder.shell("./program.bolt");
    }
}

#[test]
#[ignore = "needs clang-19 and llvm-profdata-19"]
fn clang_applies_the_profile() {
    let clang = "clang-19 -O2 -gline-tables-only -fdebug-info-for-profiling";
    for linking in ["-fPIE -pie", "-fno-pie -no-pie -funique-internal-linkage-names"] {
        let folder = Folder::counted_with_library(&format!("{clang} {linking}"), clang);
        folder.ptstat(&["export", "-o", "profile.afdo"]);
        let flags = linking.replace(" -pie", "").replace(" -no-pie", "");
        let remarks = folder.shell(&format!(
            "llvm-profdata-19 merge --sample profile.afdo -o binary.afdo
             {clang} {flags} -fprofile-sample-use=profile.afdo -Rpass-analysis=sample-profile \
             -fno-caret-diagnostics -c counted.c triple.c 2>&1"
        ));
        for (source, comment, runs) in [
            ("counted.c", "test", 30),
            ("counted.c", "fifth", 6),
            ("counted.c", "dead call", 0),
            ("square.h", "square_plus", 30),
            ("square.h", "square_plus", 1),
            ("triple.c", "negative", 1),
        ] {
            let place = format!("{source}:{}:", folder.line(source, comment));
            let applied = format!("Applied {runs} samples from profile");
            let is_there = remarks.lines().any(|it| it.contains(&place) && it.contains(&applied));
            assert!(is_there, "{place} {applied}: {remarks}");
        }
        assert!(!remarks.contains("warning"), "{remarks}");
    }

    let (folder, _) = Folder::counted("clang-19 -O2 -gline-tables-only");
    folder.says("export -f autofdo", 0, &["/counted does not say", "-fdebug-info-for-profiling"]);
}
