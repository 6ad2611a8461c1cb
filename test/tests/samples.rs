//! The samples decode as samples/README.md says, and tell nothing of the machine that made them.

use std::{fs, process::Command};

use libipt_tests::{example_path, tool, tool_path, workspace_root};

/// The instruction lines of a listing in which nothing was lost.
fn listing(arguments: &str) -> Vec<String> {
    let mut ptxed = tool("ptxed");
    ptxed.current_dir(workspace_root()).arg("--strict").args(arguments.split(' '));
    let output = ptxed.output().unwrap();
    assert!(output.status.success(), "{arguments}: {}", String::from_utf8_lossy(&output.stderr));
    let text = String::from_utf8(output.stdout).unwrap();
    text.lines().filter(|line| !line.starts_with('[')).map(String::from).collect()
}

#[test]
fn hello_decodes_alike_from_every_form() {
    let from_recording = listing("--sysroot samples samples/hello.perf.data");
    assert_eq!(from_recording.len(), 31);
    assert_eq!(listing("--elf samples/hello --pt samples/hello.pt"), from_recording);
    assert_eq!(listing("--raw samples/hello.bin:0x40010c --pt samples/hello.pt"), from_recording);
}

#[test]
fn the_programs_in_c_decode_in_full() {
    for (name, count) in [("matmul", 7_253_876), ("matmul-avx2", 1_620_778), ("server", 217_023)] {
        let lines = listing(&format!("-q --stat:insn --sysroot samples samples/{name}.perf.data"));
        assert_eq!(lines, [format!("insn: {count}.")]);
    }
}

/// A `console` block of the manual shows a command's standard output, and then its standard error.
/// A line `...` stands for any number of lines.
#[test]
#[cfg(unix)]
fn the_examples_of_the_manual_show_what_is_printed() {
    let (root, folder) = (workspace_root(), tempfile::tempdir().unwrap());
    std::os::unix::fs::symlink(root.join("samples"), folder.path().join("samples")).unwrap();
    for (page, fewest) in
        [("README.md", 2), ("docs/crash.md", 4), ("docs/slow-call.md", 4), ("docs/ptstat.md", 2)]
    {
        let text = fs::read_to_string(root.join(page)).unwrap();
        let blocks = text.split("```console").skip(1).map(|it| it.split_once("\n```").unwrap().0);
        let examples = Vec::from_iter(blocks.flat_map(|block| block.split("\n$ ").skip(1)));
        assert!(examples.len() >= fewest, "{page}");
        for (line, shown) in examples.iter().map(|it| it.split_once('\n').unwrap()) {
            let (name, arguments) = line.split_once(' ').unwrap();
            let output = tool(name).current_dir(&folder).args(arguments.split(' ')).output();
            let printed = output.map(|it| [it.stdout, it.stderr].concat()).unwrap();
            let printed = String::from_utf8(printed).unwrap();
            let shown = format!("\n{shown}\n");
            if shown.contains("\n...\n") {
                let mut parts = shown.split("\n...\n");
                assert!(parts.all(|part| printed.contains(part)), "{page}: {line}\n{printed}");
            } else {
                assert_eq!(printed, shown[1..], "{page}: {line}");
            }
        }
    }
}

#[test]
fn the_examples_of_the_libraries_run_as_their_headers_say() {
    for (folder, name, lines, last) in [
        ("libipt", "sum_addresses", 1, "31 instructions, sum 0x7c02383"),
        ("libipt", "edge_coverage", 5, "0 counters are higher than ever"),
        ("recording", "last_instructions", 10, "4001d4  add_user+0x24 at ./crash.c:36"),
        ("ptstat", "hot_and_slow", 8, "7253876  _start"),
        ("pttc", "compile_and_decode", 6, "0000000000001009  [0f, 05]"),
    ] {
        let path = workspace_root().join(format!("{folder}/examples/{name}.rs"));
        let source = fs::read_to_string(path).unwrap();
        let (_, rest) = source.split_once(&format!(" --example {name} -- ")).expect(name);
        let mut example = Command::new(example_path(name));
        example.current_dir(workspace_root()).args(rest.lines().next().unwrap().split(' '));
        let output = example.output().unwrap();
        let [printed, messages] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        assert!(output.status.success() && messages.is_empty(), "{name}: {messages}");
        assert!(
            printed.lines().count() == lines && printed.trim_end().ends_with(last),
            "{name}:\n{printed}"
        );
    }
}

#[test]
fn countdown_is_a_test_that_passes() {
    let runner = pttc::Runner::new(tool_path("ptdump"), tool_path("ptxed"));
    assert_eq!(runner.run(workspace_root().join("samples/countdown.ptt")).unwrap(), []);
}

#[test]
fn no_sample_holds_an_absolute_build_path() {
    for entry in fs::read_dir(workspace_root().join("samples")).unwrap() {
        let path = entry.unwrap().path();
        let text = String::from_utf8_lossy(&fs::read(&path).unwrap()).into_owned();
        let ends_a_path = |(at, _): (usize, &str)| !text[..at].ends_with('.');
        assert!(!text.match_indices("/samples").any(ends_a_path), "{}", path.display());
    }
}
