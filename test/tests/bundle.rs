//! lldb's trace bundles.
//!
//! These tests use serde_json, which `perf_data/damage.rs` must be compiled without.

#[allow(dead_code, reason = "the tests of perf.data use the rest")]
#[path = "perf_data/support.rs"]
mod support;

use crate::support::{Root, elf, list, problems, program, run, visits};
use libipt_recording::{
    Input, Problem, Selection,
    perf::{CodeSearch, PerfData},
};
use serde_json::{Value, json};

/// Processes 7 and 8, with programs of two and three instructions at 0x5000.
fn per_thread() -> (Root, Value) {
    let root = Root::new();
    root.write("modules/a", &elf(0xaa, 0, &program(2)));
    root.write("modules/b", &elf(0xbb, 0x40_0000, &program(3)));
    // Each starts inside a packet, and one ends in a stray byte.
    root.write("7.pt", &[&[0x12, 0x34], &visits(&[(1000, 0x5000)])[..], b"\n"].concat());
    root.write("8.pt", &[&[0x19], &visits(&[(2000, 0x5000)])[..]].concat());
    let process = |pid: u32, name: &str| {
        let module = json!({
            "systemPath": format!("/gone/{name}"),
            "file": format!("modules/{name}"),
            "loadAddress": 0x5000,
            "uuid": vec![name.to_uppercase().repeat(8); 5].join("-"),
        });
        json!({"pid": pid, "threads": [{"tid": pid, "iptTrace": format!("{pid}.pt")}], "modules": [module]})
    };
    let description = json!({
        "type": "intel-pt",
        "cpuInfo": {"vendor": "GenuineIntel", "family": 6, "model": 85, "stepping": 4},
        "processes": [process(7, "a"), process(8, "b")],
        "cpus": null,
    });
    (root, description)
}

const PER_THREAD: &str = "[pid 7, tid 7] 5000*2 [pid 8, tid 8] 5000*3";

/// Thread 71 of process 7, which is not listed, goes from CPU 2 to CPU 5, where process 8 ran.
fn per_cpu() -> (Root, Value) {
    let (root, mut description) = per_thread();
    let switch = |tsc: u64, old: (u64, u64), new: (u64, u64)| {
        let (old, new, time) = (old.0 | old.1 << 32, new.0 | new.1 << 32, 100 + tsc / 2);
        let words =
            [15 | 0x2000 << 32 | 32 << 48, new, old, time, 15 | 32 << 48, old, new, time + 1];
        words.map(u64::to_le_bytes).concat()
    };
    root.write("2.pt", &visits(&[(1000, 0x5000)]));
    root.write("2.sw", &[switch(900, (0, 0), (7, 71)), switch(1500, (7, 71), (0, 0))].concat());
    root.write("5.pt", &visits(&[(500, 0x5000), (2000, 0x5001)]));
    root.write("5.sw", &[switch(1800, (8, 8), (7, 71)), vec![0; 64]].concat());
    let cpu = |id| json!({"id": id, "iptTrace": format!("{id}.pt"), "contextSwitchTrace": format!("{id}.sw")});
    description["cpus"] = json!([cpu(5), cpu(2)]);
    description["tscPerfZeroConversion"] =
        json!({"timeMult": 1, "timeShift": 1, "timeZero": "100"});
    for process in 0..2 {
        description["processes"][process]["threads"][0]["iptTrace"] = Value::Null;
    }
    (root, description)
}

fn save(root: &Root, description: &Value) {
    root.write("trace.json", description.to_string().as_bytes());
}

fn input(root: &Root) -> Input {
    Input::perf(&PerfData::open_bundle(root.path()).unwrap(), CodeSearch::default())
}

fn listing(root: &Root, description: &Value) -> String {
    save(root, description);
    list(&input(root), &Selection::default())
}

#[test]
fn each_thread_has_the_modules_of_its_process() {
    let (root, description) = per_thread();
    assert_eq!(listing(&root, &description), PER_THREAD);
}

#[test]
fn context_switches_give_the_threads_of_each_cpu() {
    let (root, description) = per_cpu();
    let expected = "[cpu 5, pid 8, tid 8] 5000*3 [cpu 2, pid 7, tid 71] 5000*2 \
                    [cpu 5, pid 7, tid 71] 5001*1";
    assert_eq!(listing(&root, &description), expected);
    let threads = input(&root).perf_data().unwrap().threads();
    assert_eq!(threads.iter().map(|thread| thread.tid).collect::<Vec<_>>(), [7, 71, 8]);
}

#[test]
fn a_kernel_has_a_thread_for_each_cpu() {
    let (root, mut description) = per_cpu();
    (description["processes"], description["kernel"]) = (json!([]), json!({"file": "modules/b"}));
    root.write("2.pt", &visits(&[(1000, 0xffff_ffff_8100_0000)]));
    root.write("5.pt", &[]);
    let expected = "[cpu 2, pid 1, tid 2, kernel_cpu_2] ffffffff81000000*3";
    assert_eq!(listing(&root, &description), expected);
    description["kernel"]["loadAddress"] = json!("0xffffffff80ffffff");
    assert!(listing(&root, &description).ends_with("ffffffff81000000*2"));
}

#[test]
fn a_description_reads_alike_however_it_was_saved() {
    let (root, mut description) = per_thread();
    description["processes"][0]["pid"] = json!("7");
    description["processes"][0]["modules"][0]["loadAddress"] = json!("0x5000");
    let text = format!("\u{feff}\n{description:#}\n").replace('\n', "\r\n");
    for file in [text.encode_utf16().flat_map(u16::to_le_bytes).collect(), text.into_bytes()] {
        root.write("saved.json", &file);
        assert_eq!(list(&input(&root), &Selection::default()), PER_THREAD);
        assert_eq!(run(root.path(), "ptxed -q --stat:insn saved.json").1, "insn: 5.\n");
    }
}

#[test]
fn a_wrong_description_names_the_member() {
    for (pointer, value, words) in [
        ("/type", json!("ctf"), ": type: "),
        ("/cpuInfo/model", json!(256), "cpuInfo.model"),
        ("/cpuInfo", json!({}), "cpuInfo: missing field `vendor`"),
        ("/processes/1/modules/0/loadAddress", json!("5g"), "processes[1].modules[0].loadAddress"),
        ("/processes/0/modules/0/uuid", json!("\x1b"), "processes[0].modules[0].uuid"),
        ("/processes/1/threads/0/tid", json!(7), "processes[1].threads[0].tid"),
        ("/processes/0/threads/0/iptTrace", json!("7.pt"), "processes[0].threads[0].iptTrace"),
        ("/cpus/1/id", json!(-1), "cpus[1].id"),
        ("/tscPerfZeroConversion", Value::Null, "tscPerfZeroConversion"),
    ] {
        let (root, mut description) = per_cpu();
        *description.pointer_mut(pointer).unwrap() = value;
        save(&root, &description);
        let message = PerfData::open_bundle(root.path()).unwrap_err().to_string();
        assert!(message.contains(words) && !message.contains('\x1b'), "{message}");
    }
}

#[test]
fn a_number_keeps_all_its_64_bits() {
    let (root, mut description) = per_cpu();
    description["processes"] = json!([]);
    description["kernel"] = json!({"file": "modules/b", "loadAddress": 0xffff_ffff_80ff_ffff_u64});
    root.write("2.pt", &visits(&[(1000, 0xffff_ffff_8100_0000)]));
    root.write("5.pt", &[]);
    assert!(listing(&root, &description).ends_with("ffffffff81000000*2"));
}

#[test]
fn text_that_cannot_be_parsed_is_refused_with_its_place() {
    let (root, description) = per_thread();
    let whole = description.to_string();
    let with_member = |value: &str| format!("{{\n\"unknown\": {value},\n{}", &whole[1..]);
    root.write("trace.json", with_member("[{\"a\": [1.5, -1, true, null]}]").as_bytes());
    assert_eq!(list(&input(&root), &Selection::default()), PER_THREAD);
    for (text, words) in [
        (with_member("?"), "at line 2 column 12"),
        (with_member(&"[".repeat(1 << 20)), "levels of nesting at line 2"),
        (with_member(&"{\"]}\":".repeat(1 << 20)), "levels of nesting at line 2"),
        (format!("{whole}\n}}"), "trailing characters at line 2 column 1"),
        (whole[..whole.len() - 1].into(), "EOF parsing object at line 1"),
    ] {
        root.write("trace.json", text.as_bytes());
        let message = PerfData::open_bundle(root.path()).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn a_missing_file_loses_nothing_else() {
    for (name, count) in [("2.pt", 4), ("2.sw", 4), ("modules/b", 3)] {
        let (root, description) = per_cpu();
        save(&root, &description);
        std::fs::remove_file(root.path().join(name)).unwrap();
        let (status, output, said) = run(root.path(), "ptxed --strict -q --stat:insn .");
        assert_eq!((status, output.lines().last().unwrap()), (3, &*format!("insn: {count}.")));
        assert!(said.contains(&name.replace("modules", "/gone")), "{said}");
    }
}

#[test]
fn a_process_that_is_not_described_is_named() {
    let (root, mut description) = per_cpu();
    description["processes"].as_array_mut().unwrap().pop();
    save(&root, &description);
    let said = run(root.path(), "ptxed -q .").2;
    assert!(said.contains("the bundle lists no modules for process 8 (1 error)"), "{said}");
    assert!(!said.contains("loaded"), "{said}");
}

#[test]
fn another_uuid_is_another_build() {
    let (root, mut description) = per_thread();
    description["processes"][0]["modules"][0]["file"] = json!("modules/b");
    assert_eq!(listing(&root, &description), "[pid 7, tid 7] error [pid 8, tid 8] 5000*3");
    assert!(matches!(problems(&input(&root))[..], [(_, Problem::OtherBuild { .. })]));
}

#[test]
fn under_a_sysroot_modules_come_only_from_there_or_the_bundle() {
    let ((root, mut description), sysroot) = (per_thread(), Root::new());
    description["processes"][0]["modules"][0]["file"] = json!(root.path().join("modules/a"));
    save(&root, &description);
    let found = || {
        let files = PerfData::open_bundle(root.path()).unwrap().mapped_files(&sysroot.search());
        files.iter().map(|file| file.problem().is_none()).collect::<Vec<_>>()
    };
    assert_eq!(found(), [false, true]);
    sysroot.write("gone/a", &elf(0xaa, 0, &program(2)));
    assert_eq!(found(), [true, true]);
}

#[test]
fn every_tool_takes_the_description_or_the_folder() {
    let (root, description) = per_cpu();
    save(&root, &description);
    for path in ["trace.json", "."] {
        let run = |command: &str| run(root.path(), &format!("{command} {path}"));
        assert_eq!(
            run("ptxed --strict -q --stat:insn --tid 71"),
            (0, "insn: 3.\n".into(), "".into())
        );
        assert_eq!(run("ptdump --pid 7").1.matches("tip.pge").count(), 2);
        let counts: Value = serde_json::from_str(&run("ptstat top --json").1).unwrap();
        assert_eq!(counts["instructions"], 6);
        let (status, _, said) = crate::support::run(root.path(), &format!("ptseg {path}:0"));
        assert!(status == 1 && said.contains("lldb trace bundle"), "{said}");
    }
}

#[test]
fn a_bundle_is_not_called_a_perf_data_and_gets_no_advice_on_perf() {
    let (root, description) = per_thread();
    save(&root, &description);
    let info: Value = serde_json::from_str(&run(root.path(), "ptstat info --json .").1).unwrap();
    assert_eq!(info["format"], "lldb trace bundle");
    assert_eq!(info["settings"].get("psb_period"), None);
    for command in [
        "ptstat info",
        "ptstat count -e PAPI_TOT_CYC",
        "ptstat sample --every 1us",
        "ptstat flops",
        "ptxed --sb",
        "ptxed --pevent:primary 7.pt",
    ] {
        let (_, output, said) = run(root.path(), &format!("{command} ."));
        assert!(!said.is_empty() && !(output + &said).contains("perf"), "{command}: {said}");
    }
}

#[test]
fn a_cpu_with_trace_and_no_switch_is_named() {
    let (root, description) = per_cpu();
    save(&root, &description);
    root.write("2.sw", &[]);
    let (_, _, said) = run(root.path(), "ptxed -q .");
    assert!(said.contains("the threads on cpu 2 are not known") && said.contains("2.sw"), "{said}");
    root.write("2.pt", &[]);
    assert_eq!(run(root.path(), "ptxed --strict -q .").0, 0);
}
