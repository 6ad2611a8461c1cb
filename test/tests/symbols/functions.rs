//! What ptstat counts as one function.

use crate::support::{BARE, Folder, Ran};
use serde_json::Value;
use std::{collections::BTreeSet, fs, io::Read, ops::Range};

/// The calls, own and inclusive instructions of each row of `top` that is called `name`, in order
/// of address.
fn rows(top: &Value, name: &str) -> Vec<[u64; 3]> {
    let rows = top["functions"].as_array().unwrap().iter();
    let mut rows: Vec<_> = rows.filter(|row| row["function"] == name).collect();
    rows.sort_by_key(|row| row["function_address"].as_str());
    let figures = |row: &Value| ["calls", "own", "inclusive"].map(|it| row[it].as_u64().unwrap());
    rows.into_iter().map(figures).collect()
}

fn pieces(prepare: &str) -> (Folder, Ran) {
    let folder = Folder::new();
    folder.shell(&format!("{BARE} pieces.c twin.c -o full; {prepare}"));
    let ran = folder.record("program");
    (folder, ran)
}

fn code_of(folder: &Folder, names: &[&str]) -> Vec<Range<u64>> {
    names.iter().flat_map(|name| folder.symbols("full", name)).collect()
}

#[test]
fn a_part_is_no_second_call() {
    let (folder, ran) = pieces("cp full program");
    let top = folder.json(&["top"]);
    for (name, calls, symbols) in [
        ("jumps", 7, &["jumps", "jumps.part.0"][..]),
        ("calls", 7, &["calls", "calls.part.0.isra.0"]),
        ("headless", 1, &["headless.part.0"]),
    ] {
        let instructions = ran.within(&code_of(&folder, symbols));
        assert_eq!(rows(&top, name), [[calls, instructions, instructions]], "{name}");
        assert_eq!(folder.inside(name), (calls, instructions), "{name}");
    }
    // A piece can still be asked for.
    let part = ran.within(&code_of(&folder, &["jumps.part.0"]));
    assert_eq!(folder.inside("jumps.part.0"), (6, part));
}

#[test]
fn a_function_is_found_by_any_alias() {
    let (folder, ran) = pieces("cp full program");
    let expected = (6, ran.within(&code_of(&folder, &["original"])));
    assert_eq!(["original", "other_name"].map(|name| folder.inside(name)), [expected; 2]);
}

#[test]
fn namesakes_each_have_their_own_cold_code() {
    // Without the names of the source files, only the code tells whose a piece is.
    for prepare in ["cp full program", "objcopy -N pieces.c -N twin.c full program"] {
        let (folder, ran) = pieces(prepare);
        let [hot, cold] = ["check", "check.cold"].map(|name| folder.symbols("full", name));
        let own = [0, 1].map(|which| ran.within(&[hot[which].clone(), cold[which].clone()]));
        let [first, second] = rows(&folder.json(&["top"]), "check")[..] else { panic!() };
        assert_eq!([&first[..2], &second[..2]], [[6, own[0]], [2, own[1]]]);
        let complaints = ran.within(&code_of(&folder, &["complain"]));
        assert_eq!(first[2] + second[2], own[0] + own[1] + complaints);
        assert_eq!(folder.inside("check"), (8, first[2] + second[2]));
        assert_eq!(folder.inside(&format!("check [{:#x}]", hot[1].start)), (2, second[2]));
    }
}

#[test]
fn namesakes_are_told_apart_in_every_output() {
    let (folder, _) = pieces("cp full program");
    for command in ["top", "top --flat", "calls", "count --by function", "export", "export -f svg"]
    {
        let text = folder.ptstat(&command.split(' ').collect::<Vec<_>>());
        assert!(text.contains("check [pieces.c]") && text.contains("check [twin.c]"), "{text}");
    }
    assert!(
        folder.ptstat(&["export"]).contains("\n_start;main;from_twin;check [twin.c];complain ")
    );
    assert_eq!(folder.inside("check [twin.c]").0, 2);

    let top = folder.json(&["top"]);
    let rows = top["functions"].as_array().unwrap().iter().filter(|row| row["function"] == "check");
    let places: BTreeSet<_> =
        rows.map(|row| format!("{} {}", row["function_source"], row["function_address"])).collect();
    let symbols = folder.symbols("full", "check");
    let expected = ["pieces.c", "twin.c"].iter().zip(symbols);
    let expected = expected.map(|(source, it)| format!(r#""{source}" "{:#x}""#, it.start));
    assert_eq!(places, expected.collect());

    folder.ptstat(&["export", "-o", "out.pb.gz"]);
    let mut pprof = Vec::new();
    let packed = fs::File::open(folder.path("out.pb.gz")).unwrap();
    flate2::read::GzDecoder::new(packed).read_to_end(&mut pprof).unwrap();
    let pprof = String::from_utf8_lossy(&pprof);
    assert!(pprof.contains("check [pieces.c]") && pprof.contains("check [twin.c]"));
    // A timeline has named the first by the time that the second runs.
    let timeline = folder.ptstat(&["export", "-f", "perfetto"]);
    assert!(timeline.contains("check [twin.c]") && timeline.matches("check").count() == 2);
}

#[test]
fn stripped_functions_keep_their_bounds_and_their_cold_code() {
    let folder = Folder::new();
    folder
        .shell(&format!("{BARE} -fno-toplevel-reorder bounds.c -o full; strip -x full -o program"));
    let ran = folder.record("program");
    let top = folder.json(&["top"]);
    let hex = |name| format!("{:#x}", folder.address("full", name));
    let [passes_on, target, seldom] = [&["passes_on"][..], &["target", "target.cold"], &["seldom"]]
        .map(|names| ran.within(&code_of(&folder, names)));
    assert_eq!(rows(&top, "sizeless"), [[1, 2, 2]]);
    assert_eq!(rows(&top, &hex("passes_on")), [[1, passes_on, passes_on]]);
    assert_eq!(rows(&top, &hex("target")), [[1, target, target + seldom]]);
    assert_eq!(folder.inside(&hex("target")), (1, target + seldom));
    assert_ne!(seldom, 0);
}

#[test]
fn a_stripped_setjmp_is_known_by_its_code() {
    let folder = Folder::new();
    folder.shell("cc -O2 -static jumps_back.c -o full; strip full -o program");
    folder.record("program");
    let [main, descend, landed] =
        ["main", "descend", "landed"].map(|name| format!("{:#x}", folder.address("full", name)));
    let stacks = folder.ptstat(&["export"]);
    assert!(stacks.contains(&format!(";{main};{descend};{landed} ")), "{stacks}");
}

#[test]
fn a_function_that_is_chosen_at_load_time_is_found_by_its_name() {
    let library = "cc -O2 -shared -fPIC chosen.c -o libchosen.so";
    let program = "cc -O2 chooser.c libchosen.so -Wl,-rpath,. -o program";
    for build in [
        "cc -O2 -static chooser.c chosen.c -o program".into(),
        format!("{library}; {program} -Wl,-z,lazy"),
        format!("{library} -s; {program} -Wl,-z,now"),
    ] {
        let folder = Folder::new();
        folder.shell(&build);
        folder.record("program");
        let found = ["direct", "exported", "listed", "cloned"].map(|name| folder.inside(name));
        assert_eq!(found.map(|(calls, _)| calls), [2, 3, 4, 5], "{build}");
        // Each body has four or five instructions, so neither a resolver nor a stub is counted.
        for (calls, instructions) in [found[0], found[1], found[3]] {
            assert!(instructions % calls == 0 && instructions / calls <= 6, "{build}: {found:?}");
        }
        assert_eq!(rows(&folder.json(&["top", "-n", "0"]), "direct"), [[0; 3]; 0]);
    }
}
