//! `annotate`, `count --by line` and `top --inline`.

use crate::support::{Folder, Ran};
use serde_json::{Value, json};
use std::{collections::BTreeMap, collections::BTreeSet, fs};

fn rows(table: &Value) -> &[Value] {
    table.as_array().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn file_name(path: &str) -> String {
    path.rsplit('/').next().unwrap().into()
}

#[track_caller]
fn only<'a>(table: &'a Value, key: &str, value: impl Into<Value>) -> &'a Value {
    let value = value.into();
    match Vec::from_iter(rows(table).iter().filter(|row| row[key] == value))[..] {
        [row] => row,
        _ => panic!("no single row has {key} {value} in {table:#}"),
    }
}

/// By addr2line: for each address that ran and has a line, how often it did, and its functions with
/// their lines, innermost first.
fn frames_that_ran(folder: &Folder, ran: &Ran) -> Vec<(u64, Vec<(String, String)>)> {
    let counts = ran.counts();
    let addresses = String::from_iter(counts.keys().map(|address| format!("{address:#x}\n")));
    fs::write(folder.path("addresses"), addresses).unwrap();
    let answers = folder.shell("addr2line -aife counted < addresses");
    let frames = |answer: &str| {
        let lines = Vec::from_iter(answer.lines().skip(1));
        let place = |text: &str| file_name(text.split(" (").next().unwrap());
        Vec::from_iter(lines.chunks(2).map(|pair| (pair[0].to_owned(), place(pair[1]))))
    };
    let all = counts.into_values().zip(answers.split("\n0x").map(frames));
    all.filter(|(_, frames)| !frames[0].1.ends_with(":?") && !frames[0].1.ends_with(":0")).collect()
}

#[test]
fn annotate_gives_the_counts_that_the_source_implies() {
    for compiler in ["cc -g -O0", "cc -g -O2"] {
        let (folder, ran) = Folder::counted(compiler);
        let answer = folder.json(&["annotate", "--function", "classify"]);
        let function = only(&answer["functions"], "function", "classify");
        assert_eq!(function["file"], folder.path("counted").to_str().unwrap());
        assert_eq!(function["source"], folder.path("counted.c").to_str().unwrap());
        assert_eq!(function["own"], ran.within(&folder.symbols("counted", "classify")));
        for (comment, runs) in [("test", 30), ("fifth", 6), ("dead call", 0), ("dispatch", 30)] {
            let line = only(&function["lines"], "line", folder.line("counted.c", comment));
            assert_eq!(line["runs"], runs, "{comment}");
            assert!(line["text"].as_str().unwrap().ends_with(&format!("/* {comment} */")));
        }

        let (code, counts) = (rows(&function["instructions"]), ran.counts());
        let listing = folder.shell("objdump --no-show-raw-insn --disassemble=classify counted");
        let addresses = listing.lines().filter_map(|line| line.trim().split_once(":\t"));
        let expected = addresses.map(|(digits, _)| {
            let runs = counts.get(&u64::from_str_radix(digits, 16).unwrap());
            json!([format!("0x{digits}"), runs.unwrap_or(&0)])
        });
        let found = code.iter().map(|it| json!([it["address"], it["runs"]]));
        assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));

        let in_line = |comment| {
            let line = folder.line("counted.c", comment);
            code.iter().filter(move |it| it["line"] == line)
        };
        let test = in_line("test").find(|it| !it["taken"].is_null()).unwrap();
        let outcomes = [number(&test["taken"]), number(&test["not_taken"])];
        assert!(outcomes == [6, 24] || outcomes == [24, 6], "{test}");
        assert_eq!(test["targets"][0]["count"], test["taken"]);
        let targets = in_line("dispatch").flat_map(|it| rows(&it["targets"]));
        let targets = Value::from_iter(targets.map(|it| json!([it["function"], it["count"]])));
        assert_eq!(targets, json!([["on_odd", 20], ["on_even", 10]]));
    }
}

#[test]
fn annotate_takes_a_call_a_glob_and_an_inlined_function() {
    let (folder, _) = Folder::counted("cc -g -O2");
    let fifth = folder.line("counted.c", "fifth");
    // The sixth call is classify(5).
    for (call, runs) in [("5", 0), ("6", 1)] {
        let answer = folder.json(&["annotate", "--function", "classify", "--call", call]);
        assert_eq!(only(&answer["functions"][0]["lines"], "line", fifth)["runs"], runs);
    }
    let listed = |name| {
        let answer = folder.json(&["annotate", "--function", name]);
        let row = |it: &Value| json!([it["function"], it["function_source"], it["inlined"]]);
        let mut found = Vec::from_iter(rows(&answer["functions"]).iter().map(row));
        found.sort_by_key(Value::to_string);
        Value::from(found)
    };
    let handler = |name, source| json!([name, source, false]);
    let [even, namesake] = ["counted.c", "triple.c"].map(|source| handler("on_even", source));
    assert_eq!(listed("on_[eo]??*"), json!([even, namesake, handler("on_odd", "counted.c")]));
    assert_eq!(listed("on_even [triple.c]"), json!([namesake]));
    assert_eq!(listed("square"), json!([["square", "square.h", true]]));
    // What is inlined into a function that is listed is not listed again.
    assert_eq!(listed("square*"), json!([["squares", null, false]]));

    let squares = &folder.json(&["annotate", "--function", "squares"])["functions"][0];
    let inlined = &folder.json(&["annotate", "--function", "square_plus"])["functions"][0];
    let call = only(&squares["lines"], "line", folder.line("counted.c", "inlined call"));
    assert_eq!(number(&call["inclusive"]), number(&call["own"]) + number(&inlined["own"]));
    assert_eq!(only(&inlined["lines"], "line", folder.line("square.h", "square"))["runs"], 30);

    folder.says("annotate --function clasify", 1, &["did you mean classify"]);
    folder.says("annotate", 2, &["--function"]);
}

#[test]
fn sources_read_the_same_however_they_are_saved_and_may_be_missing() {
    let (folder, _) = Folder::counted("cc -g -O0");
    let path = folder.path("counted.c");
    let source = fs::read_to_string(&path).unwrap();
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    let annotate = "annotate --function on_odd --json";
    let table = "annotate --function classify";
    let expected = [annotate, table].map(|command| folder.attempt(command));
    assert!(expected[1].1.contains("counted.c:22      if (x % 5 == 0)"), "{}", expected[1].1);
    let save = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        fs::File::options().write(true).open(&path).unwrap().set_modified(modified).unwrap();
    };
    let utf16 = format!("\u{feff}{source}");
    for bytes in [
        source.replace('\n', "\r\n").into_bytes(),
        source.replace('\n', "\r").into_bytes(),
        format!("\u{feff}{source}").into_bytes(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"/* gr\xf6\xdfer */", source.as_bytes()].concat(),
    ] {
        save(&bytes);
        assert_eq!([annotate, table].map(|command| folder.attempt(command)), expected);
    }

    let (before, after) = source.split_once("fifth").unwrap();
    save(&[before.as_bytes(), b"f\xfcnf \x1b[2J", after.as_bytes()].concat());
    assert!(folder.says(table, 0, &[]).contains("triple(x); /* f\u{fffd}nf \\u{1b}[2J */"));
    save(b"int shorter;\n");
    folder.says(table, 0, &["counted.c may have changed since the build"]);

    save(source.as_bytes());
    folder.shell("mkdir moved; mv counted.c moved; mkfifo counted.c");
    let output = folder.says(table, 0, &["cannot find", "counted.c", "--source-map"]);
    assert!(output.contains("counted.c:22\n") && output.contains("<on_odd>"), "{output}");
    let map = format!("{table} --source-map {}=moved", folder.path("").display());
    assert_eq!(folder.attempt(&map), expected[1]);
}

#[test]
fn without_debug_information_there_are_still_counts() {
    let (folder, ran) = Folder::counted("cc -O2");
    let advice = ["no debug information for", "/counted; build with -g"];
    let json = |command: &str| -> Value {
        serde_json::from_str(&folder.says(&format!("{command} --json"), 0, &advice)).unwrap()
    };
    let function = &json("annotate --function classify")["functions"][0];
    assert_eq!(function["own"], ran.within(&folder.symbols("counted", "classify")));
    assert_eq!(function["lines"], json!([]));
    let answer = json("count -e instructions --by line");
    assert_eq!(only(&answer["lines"], "line", Value::Null)["counts"], answer["counts"]);
    for flat in ["", " --flat"] {
        let mut inline = json(&format!("top --inline{flat}"))["functions"].take();
        for row in inline.as_array_mut().unwrap() {
            assert_eq!(row.as_object_mut().unwrap().remove("inlined").unwrap(), false);
        }
        let plain = folder.says(&format!("top --json{flat}"), 0, &[]);
        assert_eq!(inline, serde_json::from_str::<Value>(&plain).unwrap()["functions"]);
    }
}

#[test]
fn lines_and_inlined_functions_are_those_of_addr2line() {
    for compiler in ["cc -g -O0", "cc -g -O2", "cc -gdwarf-4 -O2 -flto"] {
        let (folder, ran) = Folder::counted(compiler);
        let (mut lines, mut own) = (BTreeMap::<_, u64>::new(), BTreeMap::<_, u64>::new());
        for (runs, frames) in frames_that_ran(&folder, &ran) {
            let (function, place) = frames[0].clone();
            *lines.entry(place).or_default() += runs;
            *own.entry(function).or_default() += runs;
        }
        assert!(own["square"] >= 30 && own["square_plus"] >= 30, "{own:?}");

        let answer = folder.json(&["count", "-e", "instructions,br_tkn,br_ntk", "--by", "line"]);
        let found = rows(&answer["lines"]).iter().filter_map(|it| {
            let place = format!("{}:{}", file_name(it["source"].as_str()?), it["line"]);
            Some((place, number(&it["counts"]["PAPI_TOT_INS"])))
        });
        assert_eq!(BTreeMap::from_iter(found), lines, "{compiler}");
        for (counter, total) in answer["counts"].as_object().unwrap() {
            let counts = rows(&answer["lines"]).iter().map(|it| number(&it["counts"][counter]));
            assert_eq!(counts.sum::<u64>(), number(total), "{counter}");
        }

        for flags in [&["top", "--inline"][..], &["top", "--inline", "--flat"]] {
            let answer = folder.json(flags);
            let mut found = BTreeMap::<_, u64>::new();
            for row in rows(&answer["functions"]) {
                let name = row["function"].as_str().unwrap().split('.').next().unwrap();
                *found.entry(name.to_owned()).or_default() += number(&row["own"]);
            }
            assert_eq!(found.values().sum::<u64>(), ran.counts().values().sum::<u64>());
            found.retain(|name, _| own.contains_key(name));
            assert_eq!(found, own, "{compiler} {flags:?}");
        }
    }
}

#[test]
fn an_inlined_function_includes_what_it_calls() {
    let (folder, _) = Folder::counted("cc -g -O2");
    let plain = folder.json(&["top", "--function", "squares"]);
    let inline = folder.json(&["top", "--inline", "--function", "squares"]);
    let [whole, squares] =
        [&plain, &inline].map(|it| only(&it["functions"], "function", "squares"));
    let [plus, square, triple] =
        ["square_plus", "square", "triple"].map(|it| only(&inline["functions"], "function", it));
    let times = [("own_time", "inclusive_time"), ("own_real_time", "real_time")];
    for (own, inclusive) in [("own", "inclusive")].into_iter().chain(times) {
        let [own, inclusive] = [own, inclusive].map(|key| move |row: &Value| number(&row[key]));
        assert_eq!(inclusive(squares), inclusive(whole));
        assert_eq!(own(squares) + own(plus) + own(square), own(whole));
        assert_eq!(inclusive(plus), own(plus) + own(square) + inclusive(triple));
    }
    assert_eq!(json!([plus["inlined"], plus["calls"]]), json!([true, 0]));
    assert_eq!(json!([triple["inlined"], triple["calls"]]), json!([false, 1]));

    let answer = folder.json(&["count", "--by", "line", "--function", "classify", "--call", "2"]);
    let in_library = |it: &&Value| it["source"].as_str().unwrap().ends_with("triple.c");
    assert_eq!(rows(&answer["lines"]).iter().find(in_library), None);
    assert_eq!(
        only(&answer["lines"], "line", folder.line("counted.c", "test"))["counts"]["PAPI_BR_CN"],
        1
    );
}

#[test]
fn a_function_that_also_ran_inlined_has_one_row() {
    let folder = Folder::of("lines");
    folder.shell(
        "echo 'int (*volatile pointer)(int) = square;
               __attribute__((constructor)) void early(void) { pointer(1); pointer(2); }' >> counted.c
         cc -g -O2 -static -o counted counted.c triple.c",
    );
    let frames = frames_that_ran(&folder, &folder.record("counted"));
    let own = frames.iter().filter(|(_, frames)| frames[0].0 == "square").map(|(runs, _)| runs);
    let answer = folder.json(&["top", "--inline"]);
    let row = only(&answer["functions"], "function", "square");
    assert_eq!(
        json!([row["own"], row["calls"], row["inlined"]]),
        json!([own.sum::<u64>(), 2, true])
    );
}

#[test]
fn a_stripped_function_is_annotated_if_its_bounds_are_known() {
    let (folder, ran) = Folder::counted("cc -O2");
    let own = ran.within(&folder.symbols("counted", "classify"));
    let name = format!("{:#x}", folder.address("counted", "classify"));
    folder.shell("strip counted");
    let command = format!("annotate --json --function {name}");
    let answer: Value = serde_json::from_str(&folder.says(&command, 0, &[])).unwrap();
    assert_eq!(only(&answer["functions"], "function", &*name)["own"], own);
    folder.shell("strip -R .eh_frame -R .eh_frame_hdr counted");
    folder.says(&command, 1, &["annotate needs a symbol or an entry in .eh_frame"]);
}

fn namesakes() -> Folder {
    let folder = Folder::of("lines");
    folder.shell("g++ -g -O2 -static -o namesakes namesakes.cpp");
    folder.record("namesakes");
    folder
}

#[test]
fn inlined_namesakes_are_told_apart_by_their_lines() {
    let folder = namesakes();
    let line = |comment| folder.line("namesakes.cpp", comment);
    let place = |comment| format!("namesakes.cpp:{}", line(comment));
    let answer = folder.json(&["top", "--inline", "--function", "main"]);
    for (comment, name) in [("up", "get"), ("square", "get"), ("hot", "operator()")] {
        assert_eq!(only(&answer["functions"], "function_source", place(comment))["function"], name);
    }
    let one = folder.json(&["annotate", "--function", &format!("get [{}]", place("up"))]);
    assert_eq!(only(&one["functions"], "function", "get")["lines"][0]["line"], line("up"));

    let tracefile = folder.ptstat(&["export", "--format", "lcov"]);
    for record in [
        format!("FNDA:100,operator():{}", line("hot")),
        format!("FNDA:0,operator():{}", line("never")),
        // As in gcov and clang, each kind of constructor and destructor is a function.
        "FNDA:1,_ZN4BaseC2Ev".into(),
        "FNDA:1,_ZN4BaseD2Ev".into(),
        "FNDA:0,_ZN4BaseD0Ev".into(),
    ] {
        assert!(tracefile.lines().any(|it| it == record), "{record}: {tracefile}");
    }
}

#[test]
fn a_trace_has_the_inlined_functions_of_top() {
    let folder = namesakes();
    let place = |comment| format!("namesakes.cpp:{}", folder.line("namesakes.cpp", comment));
    let name = |it: &Value| [&it["function"], &it["function_source"]].map(Value::to_string);
    let top = folder.json(&["top", "--inline", "--function", "main"]);
    let rows = top["functions"].as_array().unwrap().iter().filter(|row| row["inlined"] == true);
    let trace = folder.ptstat(&["trace", "--inline", "--function", "main", "--json"]);
    let events = trace.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let calls = Vec::from_iter(events.filter(|it| it["event"] == "call" && it["inlined"] == true));
    assert_eq!(BTreeSet::from_iter(calls.iter().map(name)), rows.map(name).collect());

    let table = folder.ptstat(&["trace", "--inline", "--function", "main"]);
    for label in ["  get [inlined]".into(), format!("  get [{}] [inlined]", place("square"))] {
        assert!(table.contains(&label), "{label}: {table}");
    }
}

#[test]
fn two_inlined_calls_in_a_row_are_two_in_a_trace() {
    let folder = Folder::of("lines");
    folder.shell("cc -g -O1 -static -o twice twice.c");
    folder.record("twice");
    let table = folder.ptstat(&["trace", "--inline", "--function", "main"]);
    assert_eq!(table.matches("  bump [inlined]").count(), 2, "{table}");
}

#[test]
fn the_runs_of_an_inlined_line_are_those_of_all_its_copies() {
    let folder = namesakes();
    for name in ["add", "main"] {
        let function = &folder.json(&["annotate", "--function", name])["functions"][0];
        let line = only(&function["lines"], "line", folder.line("namesakes.cpp", "add"));
        assert_eq!(line["runs"], 101, "{name}");
    }
    folder.says("annotate --function adx", 1, &["did you mean add"]);
    folder.says("latency --function add", 1, &["only `annotate`"]);
}

#[test]
fn what_hides_inlined_functions_or_may_misplace_counts_is_named() {
    let (folder, _) = Folder::counted("cc -O2 -g -gsplit-dwarf");
    folder.says("top --inline", 0, &["/counted", "without -gsplit-dwarf"]);
    folder.says("trace --inline --function main", 0, &["/counted", "without -gsplit-dwarf"]);
    folder.shell("touch -d tomorrow counted.c");
    folder.says("export -f lcov", 0, &["counted.c may have changed since the build"]);
    folder.shell("strip -g counted");
    folder.says("annotate --function square", 1, &["/counted; build with -g"]);
}
