//! What a user may leave out or spell otherwise: long names, the trace, and counters.

use crate::support::{Input, number, rows, text};
use libipt_tests::{tool, workspace_root};
use serde_json::Value;

#[test]
fn tables_shorten_names_and_keep_them_apart() {
    let symbols = [
        ("main", "main"),
        ("ints", "_ZNSt6vectorIiSaIiEE9push_backERKi"),
        ("longs", "_ZNSt6vectorIlSaIlEE9push_backERKl"),
        ("grow", "_ZNSt6vectorIlSaIlEE17_M_default_appendEm"),
    ];
    let main = "call ints; call longs; call grow; syscall";
    let input = Input::assembled_as(
        &[("main", main), ("ints", "ret"), ("longs", "ret"), ("grow", "ret")],
        "tip.pge(3: %main); tnt(t.t.t); tip.pgd(0: 0)",
        |label| symbols.iter().find(|it| it.0 == label).map(|it| it.1.into()),
    );
    let whole = "std::vector<long, std::allocator<long> >::_M_default_append(unsigned long)";
    for command in [
        "top",
        "top --flat",
        "calls",
        "count --by function",
        "sample -e instructions-all-1",
        "sample -e instructions-all-1 --by stack",
        "sample -e instructions-all-1 --list",
    ] {
        let table = input.text(command);
        assert!(table.contains("std::vector<...>::_M_default_append\n"), "{command}: {table}");
        assert!(table.contains("std::vector<...>::push_back(long const&)\n"), "{command}: {table}");
        assert!(!table.contains("allocator"), "{command}: {table}");
        for flag in ["--full-names", "--json"] {
            assert!(input.text(&format!("{command} {flag}")).contains(whole), "{command} {flag}");
        }
    }
    assert!(input.text("export").contains(whole));
}

#[test]
fn without_a_trace_it_opens_the_perf_data_of_its_directory() {
    let folder = tempfile::tempdir().unwrap();
    let samples = workspace_root().join("samples");
    let run = |name: &str, arguments: &[&str]| {
        let mut command = tool(name);
        command.current_dir(&folder).args(arguments).arg("--sysroot").arg(&samples);
        command.output().unwrap()
    };
    let refusal = run("ptstat", &["top"]);
    assert_eq!(refusal.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refusal.stderr).contains("this directory has no perf.data"));

    std::fs::copy(samples.join("hello.perf.data"), folder.path().join("perf.data")).unwrap();
    let answer: Value = serde_json::from_slice(&run("ptstat", &["top", "--json"]).stdout).unwrap();
    assert_eq!(number(&answer["instructions"]), 31);
    assert_eq!(run("ptxed", &[]).status.code(), Some(2));
}

#[test]
fn counters_and_probes_take_the_names_of_perf() {
    let input = Input::sample("hello");
    let papi = input.json("count -e PAPI_TOT_INS,PAPI_BR_INS");
    assert_eq!(input.json("count -e instructions,branches"), papi);
    assert_eq!(input.json("count -e instructions,branch-instructions"), papi);
    for name in ["cycles", "cpu-cycles"] {
        assert!(input.refusal(&format!("count -e {name}")).1.contains("no CYC packets"));
    }
    let answer = input.json("sample -e branch-instructions-user-1 --counters instructions");
    let samples: Vec<_> = rows(&answer["samples"]).collect();
    assert_eq!(samples.len() as u64, number(&papi["counts"]["PAPI_BR_INS"]));
    assert_eq!(text(&samples[0]["probe"]), "branch-instructions-user-1");
}
