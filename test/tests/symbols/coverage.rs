//! `export --format lcov`.

use crate::support::Folder;
use std::collections::BTreeMap;

/// The records of each source, by the last part of its path.
fn records(tracefile: &str) -> BTreeMap<&str, Vec<&str>> {
    let sources = tracefile.split("SF:").skip(1).map(|it| Vec::from_iter(it.lines()));
    sources.map(|lines| (lines[0].rsplit('/').next().unwrap(), lines)).collect()
}

#[track_caller]
fn assert_has(records: &[&str], expected: impl AsRef<str>) {
    assert!(records.contains(&expected.as_ref()), "{} in {records:#?}", expected.as_ref());
}

#[test]
fn coverage_has_the_counts_that_the_source_implies_and_zero_for_the_rest() {
    let folder = Folder::counted_with_library("cc -g -O0 -fPIE -pie", "cc -g -O0");
    let tracefile = folder.ptstat(&["export", "--format", "lcov"]);
    let sources = records(&tracefile);
    assert_eq!(Vec::from_iter(sources.keys().copied()), ["counted.c", "square.h", "triple.c"]);
    assert_eq!(sources["triple.c"][0], folder.path("triple.c").to_str().unwrap());
    for (source, comment, runs) in [
        ("counted.c", "test", 30),
        ("counted.c", "fifth", 6),
        ("counted.c", "dead call", 0),
        ("counted.c", "dead test", 0),
        ("counted.c", "once", 1),
        ("square.h", "square", 30),
        ("triple.c", "negative", 1),
        ("triple.c", "triple", 6),
    ] {
        assert_has(&sources[source], format!("DA:{},{runs}", folder.line(source, comment)));
    }
    let counted = &sources["counted.c"];
    let [test, dead] = ["test", "dead test"].map(|it| folder.line("counted.c", it));
    assert_has(counted, format!("FN:{},classify", test - 2));
    for record in ["FNDA:30,classify", "FNDA:0,never", "FNDA:10,on_even", "FNF:6", "FNH:5"] {
        assert_has(counted, record);
    }
    assert_has(&sources["triple.c"], "FNDA:7,on_even");
    assert_has(&sources["square.h"], "FNDA:30,square");
    assert_has(counted, format!("BRDA:{test},0,0,6"));
    assert_has(counted, format!("BRDA:{test},0,1,24"));
    assert_has(counted, format!("BRDA:{dead},0,0,-"));

    let one_call = folder.says("export -f lcov --function classify --call 6", 0, &[]);
    for record in ["FNDA:1,classify", "FNDA:0,main", "FNDA:1,on_odd", "FNDA:0,on_even"] {
        assert_has(&records(&one_call)["counted.c"], record);
    }
    let library = folder.says("export -f lcov --binary libtriple.so", 0, &[]);
    assert_eq!(Vec::from_iter(records(&library).into_keys()), ["triple.c"]);
    folder.says("export -f lcov --binary other", 1, &["no code of other", "libtriple.so"]);

    folder.shell("rm square.h");
    let rest = folder.says("export -f lcov", 0, &["cannot find", "square.h", "left out"]);
    assert_eq!(Vec::from_iter(records(&rest).into_keys()), ["counted.c", "triple.c"]);
}

#[test]
fn an_export_names_the_file_that_lacks_what_it_needs() {
    let folder = Folder::counted_with_library("cc -g -O2", "cc -O2 -s");
    for format in ["lcov", "autofdo"] {
        let advice = ["no debug information for", "libtriple.so; build with -g"];
        assert!(folder.says(&format!("export -f {format}"), 0, &advice).contains("classify"));
        folder.says(&format!("export -f {format} --binary libtriple.so"), 1, &advice);
    }
    let advice = ["libtriple.so: it has no symbol table", "do not strip"];
    folder.says("export -f bolt --binary libtriple.so", 1, &advice);

    let (folder, _) = Folder::counted("cc -O2");
    for output in ["out.info", "out.afdo"] {
        folder.says(&format!("export -o {output}"), 1, &["/counted; build with -g"]);
        assert!(!folder.path(output).exists());
    }
    let (folder, _) = Folder::counted("cc -O2 -g -gsplit-dwarf");
    folder.says("export -f autofdo", 1, &["/counted", "without -gsplit-dwarf"]);
    folder.says("export -f lcov --measure time", 2, &["--measure"]);
    folder.says("export --binary counted", 2, &["--binary"]);
}

/// Whether each line that gcov counts has run, by the name of its file and its number.
fn run_by_gcov(listing: &str) -> BTreeMap<(&str, u64), bool> {
    let (mut lines, mut source) = (BTreeMap::new(), "");
    for line in listing.lines() {
        let [count, number, text] = Vec::from_iter(line.splitn(3, ':').map(str::trim))[..] else {
            continue;
        };
        match number.parse() {
            Ok(0) if text.starts_with("Source:") => {
                source = text.rsplit([':', '/']).next().unwrap()
            }
            // The sum of a template's line comes before its instances.
            Ok(number) if count != "-" => {
                lines.entry((source, number)).or_insert(!count.starts_with(['#', '=']));
            }
            _ => {}
        }
    }
    lines
}

#[test]
#[ignore = "needs gcov and genhtml"]
fn lines_are_run_or_not_as_gcov_says_and_genhtml_accepts_them() {
    for (compiler, source) in [
        ("gcc -static", "flow.c"),
        ("gcc -fPIE -pie -gdwarf-4", "flow.c"),
        ("g++ -static-libstdc++ -static-libgcc", "objects.cpp"),
    ] {
        let folder = Folder::of("lines");
        let listing = folder.shell(&format!(
            "{compiler} -O0 -g -o plain {source}
             {compiler} -O0 --coverage -c -o counting.o {source}
             {compiler} --coverage -o counting counting.o
             ./counting
             gcov --stdout counting.o"
        ));
        folder.record("plain");
        folder.ptstat(&["export", "-o", "plain.info"]);
        let tracefile = std::fs::read_to_string(folder.path("plain.info")).unwrap();
        let sources = records(&tracefile);
        let mut compared = [0, 0];
        for ((file, number), has_run) in run_by_gcov(&listing) {
            let start = format!("DA:{number},");
            let mut records = sources.get(file).into_iter().flatten();
            if let Some(runs) = records.find_map(|record| record.strip_prefix(&start)) {
                assert_eq!(runs != "0", has_run, "{file}:{number}");
                compared[usize::from(has_run)] += usize::from(file == source);
            }
        }
        assert!(compared[0] >= 10 && compared[1] >= 50, "{source}: {compared:?}");

        let report = folder.shell("genhtml --branch-coverage -o html plain.info 2>&1");
        assert!(!report.contains("WARNING") && !report.contains("no data found"), "{report}");
        let page = folder.shell(&format!("cat $(find html -name {source}.gcov.html)"));
        assert!(page.contains("sink = 5;"), "{page}");
    }
}
