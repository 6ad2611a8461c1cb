//! Code from jitdumps, and names from `perf-PID.map`.

use crate::support::{
    Opened, Root, at, caveats, functions, mapping, problems, program, run, started, visits,
};
use libipt_recorder::perf::{Jitdump, Mapping, PerfData as Writer, Setup, Task};
use libipt_recording::{Caveat, CodeFile, Input, Problem, perf::PerfData};
use libipt_tests::encode;

pub(crate) const HEAP: u64 = 0x10_0000;
pub(crate) const DUMP: &str = "/run/jit-7.dump";

/// Process 7 has anonymous memory at [`HEAP`], and maps its dump at TSC 200.
pub(crate) fn runtime() -> Writer {
    let mut writer = started(Setup::default());
    writer.mmap(at(7, 0, 150), &mapping("//anon", HEAP));
    writer.mmap(at(7, 0, 200), &mapping(DUMP, 0x9000));
    writer
}

/// What runs in a visit to each offset in the heap at each time.
pub(crate) fn ran(mut writer: Writer, dump: &[u8], list: &[(u64, u64)]) -> (String, Opened) {
    let root = Root::new();
    root.write(&DUMP[1..], dump);
    let list: Vec<_> = list.iter().map(|&(tsc, offset)| (tsc, HEAP + offset)).collect();
    let input = root.input(writer.trace(at(7, 0, 90_000), visits(&list)).to_file());
    root.ran(input)
}

#[test]
fn a_load_holds_from_its_time_on_and_a_move_shows_its_code_elsewhere() {
    let mut dump = Jitdump::new(7, true);
    // The top byte of the TSC is not in the trace.
    dump.load(1 << 56 | 2000, HEAP, "first", &program(2)).raw(4, 2000, b"unwinding");
    dump.load(2100, HEAP + 32, "empty", &[]).move_code(4000, 0, HEAP + 64, 3);
    dump.load(4000, HEAP, "JS:*f /node_modules/@scope/f.js", &program(3)).raw(3, 6000, &[]);
    let (ran, input) = ran(runtime(), dump.bytes(), &[(1000, 0), (3000, 0), (5000, 0), (5100, 64)]);
    assert_eq!(ran, "error first*2 JS:*f /node_modules/@scope/f.js*3 first*2");
    assert_eq!(problems(&input), [("//anon".into(), Problem::Generated)]);
}

#[test]
fn only_a_file_that_is_new_there_hides_loaded_code() {
    let mut writer = runtime();
    writer.mmap(at(7, 0, 2000), &mapping("//anon", HEAP));
    writer.mmap(at(7, 0, 2100), &Mapping::new("[anon:code]", 0, 0x2000, HEAP - 0x800));
    writer.mmap(at(7, 0, 4000), &mapping("/three", HEAP));
    writer.mmap(at(7, 0, 6000), &mapping("/three", HEAP));
    let mut dump = Jitdump::new(7, true);
    dump.load(1000, HEAP, "first", &program(5)).load(5500, HEAP, "builtin", &program(4));
    let ran = ran(writer, dump.bytes(), &[(3000, 0), (5000, 0), (7000, 0)]).0;
    assert_eq!(ran, "first*5 ?*3 builtin*4");
}

#[test]
fn with_another_clock_only_reused_addresses_depend_on_a_guess() {
    // A nanosecond is two ticks, and the first record counts as written at TSC 200.
    let mut dump = Jitdump::new(7, false);
    dump.load(50_000, HEAP, "first", &program(2)).load(90_000, HEAP + 32, "late", &program(4));
    dump.load(90_001, HEAP + 32, "late", &program(4));
    let list = [(1000, 0), (1100, 32), (3000, 0)];
    let (once, input) = ran(runtime(), dump.bytes(), &list);
    assert_eq!((once.as_str(), problems(&input)), ("first*2 late*4 first*2", vec![]));

    let (reused, input) =
        ran(runtime(), dump.load(50_900, HEAP, "second", &program(3)).bytes(), &list);
    assert_eq!(reused, "first*2 late*4 second*3");
    assert!(matches!(problems(&input)[..], [(_, Problem::Reused { count: 1, first: HEAP, .. })]));
}

#[test]
fn a_load_of_unknown_time_does_not_hide_a_library_that_is_still_there() {
    let mut writer = runtime();
    writer.mmap(at(7, 0, 180), &mapping("/three", HEAP + 0x1000));
    writer.mmap(at(7, 0, 2000), &mapping("//anon", HEAP + 0x1000));
    let mut dump = Jitdump::new(7, false);
    dump.load(0, HEAP, "first", &program(1)).load(1000, HEAP + 0x1000, "later", &program(2));
    assert_eq!(ran(writer, dump.bytes(), &[(1000, 0x1000), (3000, 0x1000)]).0, "?*3 later*2");
}

#[test]
fn a_child_inherits_loaded_code_and_may_write_on_in_the_dump() {
    let mut writer = runtime();
    writer.fork(at(7, 0, 1500), Task::process(8));
    for (tsc, old, new) in [(2000, 7, 8), (4000, 8, 7)] {
        writer.switch_out(at(old, 0, tsc), Task::process(new));
        writer.switch_in(at(new, 0, tsc + 10), Task::process(old));
    }
    let mut dump = Jitdump::new(7, true);
    dump.load(1000, HEAP, "shared", &program(2));
    dump.go_on_as(99).load(1100, HEAP, "of a child that was not recorded", &program(4));
    dump.go_on_as(8).load(3200, HEAP, "own", &program(3));
    let ran = ran(writer, dump.bytes(), &[(3000, 0), (3500, 0), (5000, 0)]).0;
    assert_eq!(ran, "shared*2 own*3 shared*2");
}

#[test]
fn a_given_dump_finds_its_process_by_the_name_that_was_mapped_or_by_its_id() {
    let root = Root::new();
    let given = |mut writer: Writer, pid| {
        writer.mmap(at(9, 0, 300), &mapping("/one", 0x1000));
        root.write("copy", Jitdump::new(pid, false).load(5, HEAP, "given", &program(2)).bytes());
        let mut search = root.search();
        search.jitdumps.push(root.path().join("copy"));
        let file = writer.trace(at(7, 0, 9000), visits(&[(1000, HEAP)])).to_file();
        let input = Input::perf(&PerfData::from_bytes(file).unwrap(), search.clone());
        (functions(&input, &search), problems(&input))
    };
    let mut in_container = started(Setup::default());
    in_container.mmap(at(7, 0, 200), &mapping("/app/jit-1.dump", 0x9000));
    assert_eq!(given(in_container, 1), ("given*2".into(), vec![]));
    assert_eq!(given(started(Setup::default()), 7), ("given*2".into(), vec![]));
    let (ran, problems) = given(started(Setup::default()), 1);
    assert!(ran == "error" && problems[0].1.to_string().contains("process 1,"), "{problems:?}");
}

#[test]
fn a_given_dump_of_another_process_does_not_hide_that_of_the_only_one() {
    let mut own = Jitdump::new(7, true);
    own.load(500, HEAP, "own", &program(2));
    let root = Root::new();
    root.write("jit-7.dump", own.bytes());
    root.write("jit-5.dump", Jitdump::new(5, true).load(600, HEAP, "other", &program(2)).bytes());
    root.write("perf.data", &runtime().trace(at(7, 0, 9000), visits(&[(1000, HEAP)])).to_file());
    let (_, output, said) = run(root.path(), "ptxed --symbols --jitdump jit-5.dump perf.data");
    assert!(output.contains("own+0x0") && said.contains("jit-5.dump: not used"), "{output}{said}");
}

fn listing(dump: &Jitdump, flags: &str) -> (i32, String, String) {
    let root = Root::new();
    root.write("jit-7.dump", dump.bytes());
    root.write("perf.data", &runtime().trace(at(7, 0, 9000), visits(&[(1000, HEAP)])).to_file());
    root.write("raw.pt", &visits(&[(1000, HEAP)]));
    run(root.path(), flags)
}

#[test]
fn generated_functions_have_names_and_lines_in_the_tools() {
    let mut dump = Jitdump::new(7, true);
    let lines: [(u64, u32, &[u8]); 3] =
        [(HEAP + 1, 10, b"a.js"), (HEAP + 2, 11, b"\xff"), (HEAP + 3, 4, b"b\x1b.js")];
    dump.lines(500, HEAP, &lines).load(500, HEAP, "hot;loop", &program(4));
    let expected = [
        " hot;loop+0x0",
        " hot;loop+0x1  a.js:10",
        " hot;loop+0x2  a.js:11",
        r" hot;loop+0x3  b\x1b.js:4",
    ];
    for input in ["perf.data", "--jitdump jit-7.dump raw.pt"] {
        let (status, output, said) =
            listing(&dump, &format!("ptxed --strict --no-inst --symbols --source {input}"));
        let names: Vec<_> =
            output.lines().filter(|it| !it.starts_with('[')).map(|it| &it[17..]).collect();
        assert_eq!((status, names, said.as_str()), (0, expected.to_vec(), ""));
    }
    for command in ["top", "calls", "export --format svg", "flops --function hot;loop"] {
        let (status, output, _) = listing(&dump, &format!("ptstat {command} perf.data"));
        assert!(status == 0 && output.contains("hot;loop"), "{command}: {output}");
    }
}

#[test]
fn the_lines_of_node_are_moved_back_and_survive_its_garbled_file_names() {
    let mut dump = Jitdump::new(7, true);
    let garbled = b"\x84\x87\0\0\0\0\0\0\xbaH";
    let lines: [(u64, u32, &[u8]); 3] =
        [(HEAP + 0x40, 2, garbled), (HEAP + 0x41, 9, b"node:path"), (HEAP + 0x42, 3, garbled)];
    dump.lines(500, HEAP, &lines).load(500, HEAP, "JS:*get x /my app.js:2:13", &program(3));
    let mut bytes = dump.bytes().to_vec();
    bytes[16..20].copy_from_slice(&0xdead_beef_u32.to_le_bytes());
    let root = Root::new();
    root.write("dump", &bytes);
    root.write("raw.pt", &visits(&[(1000, HEAP)]));
    let output = run(root.path(), "ptxed --no-inst --source --jitdump dump raw.pt").1;
    let lines: Vec<_> =
        output.lines().filter(|it| !it.starts_with('[')).map(|it| &it[18..]).collect();
    assert_eq!(lines, ["/my app.js:2", "node:path:9", "/my app.js:3"]);
}

#[test]
fn an_error_in_loaded_code_is_blamed_on_a_patch_and_not_on_the_image() {
    let mut dump = Jitdump::new(7, true);
    dump.load(500, HEAP, "spins", &[0xeb, 0xfe]);
    let (status, _, said) = listing(&dump, "ptxed --strict perf.data");
    assert!(
        status == 3 && said.contains("jit-7.dump: the trace does not fit this generated"),
        "{said}"
    );
    assert!(!said.contains("another build"), "{said}");

    // A return without a call, as the last byte of its load.
    let root = Root::new();
    root.write(&DUMP[1..], Jitdump::new(7, true).load(500, HEAP, "f", &[0xc3]).bytes());
    let mut trace = visits(&[(1000, HEAP)]);
    let taken = 0b110;
    trace.insert(trace.len() - 1, taken);
    let input = root.input(runtime().trace(at(7, 0, 9000), trace).to_file());
    assert_eq!(problems(&input), [(DUMP.into(), Problem::PatchedAfterLoad)]);
}

/// Processes 7 and 8 both run `code.bin` in their anonymous memory.
fn with_maps(maps: &[(u32, &[u8])]) -> (String, Vec<Caveat>) {
    let root = Root::new();
    maps.iter().for_each(|(pid, text)| root.write(&format!("tmp/perf-{pid}.map"), text));
    let mut writer = runtime();
    writer.mmap(at(8, 0, 300), &mapping("//anon", HEAP));
    writer.switch_out(at(7, 0, 2000), Task::process(8)).switch_in(at(8, 0, 2010), Task::process(7));
    writer.trace(at(7, 0, 9000), visits(&[(1000, HEAP), (1100, HEAP + 3), (3000, HEAP)]));
    let mut search = root.search();
    search.extra.map(
        HEAP,
        CodeFile::from_bytes("code.bin", [program(2), program(1)].concat()),
        0,
        5,
    );
    let input = Input::perf(&PerfData::from_bytes(writer.to_file()).unwrap(), search.clone());
    (functions(&input, &search), caveats(&input))
}

#[test]
fn a_map_names_supplied_code_in_its_own_process() {
    let plain = b"100000 3 LazyCompile:*a b.js:1\n100003 2 void C.d()\n";
    let as_saved =
        b"\xef\xbb\xbf0x100000\t0x3  LazyCompile:*a b.js:1 \r\n\r\n0x100003 0x2 void C.d()";
    for text in [&plain[..], as_saved] {
        assert_eq!(
            with_maps(&[(7, text)]),
            ("LazyCompile:*a b.js:1*2 void C.d()*1 ?*2".into(), vec![])
        );
    }
    assert_eq!(with_maps(&[(7, b"100000 5 f"), (8, b"100000 5 g")]).0, "f*2 f*1 g*2");
}

#[test]
fn a_map_that_is_ambiguous_or_damaged_is_named() {
    let (ran, caveats) =
        with_maps(&[(7, b"100000 5 old\nnonsense\n100000 3 new\n900 1 a\n900 1 b")]);
    assert_eq!(ran, "new*2 old*1 ?*2");
    assert!(matches!(
        caveats[..],
        [Caveat::BadMap { bad_lines: 1, .. }, Caveat::AmbiguousMap { .. }]
    ));
    assert_eq!(with_maps(&[(7, b"100000 5 f\n900 1 a\n900 1 b")]).1, []);
}

/// The real thing, where Node.js is installed.
#[test]
#[ignore = "needs node"]
fn a_dump_of_node_is_read_whole() {
    let root = Root::new();
    root.write(
        "app.js",
        b"function hot(n) {\n  return n * 3 | 0;\n}\nfor (let i = 0; i < 1e7; i++) hot(i);\n",
    );
    let mut node = std::process::Command::new("node");
    let mut node = node.args(["--perf-prof", "app.js"]).current_dir(root.path()).spawn().unwrap();
    assert!(node.wait().unwrap().success());
    let name = format!("jit-{}.dump", node.id());
    let dump = std::fs::read(root.path().join(&name)).unwrap();

    // The address stands 24 bytes before the name of its load.
    let is_hot =
        |at: &usize| dump[*at..].starts_with(b"JS:") && dump[at + 4..].starts_with(b"hot /");
    let place = (0..dump.len() - 4).rfind(is_hot).expect("the function was compiled");
    let entry = u64::from_le_bytes(dump[place - 24..place - 16].try_into().unwrap());
    let first = libipt::code::Instruction::decode(
        &dump[place + dump[place..].iter().position(|&byte| byte == 0).unwrap() + 1..],
        entry,
        libipt::code::Mode::Bits64,
    );
    let mut trace = visits(&[(1000, entry)]);
    let interrupt =
        libipt::packet::Packet::Fup(libipt::packet::CompressedIp::Full(first.unwrap().end()));
    trace.splice(trace.len() - 1..trace.len() - 1, encode(&[interrupt]));
    let mut writer = started(Setup::default());
    writer.mmap(at(7, 0, 200), &mapping(root.path().join(name).to_str().unwrap(), 0x9000));
    root.write("perf.data", &writer.trace(at(7, 0, 9000), trace).to_file());

    let (status, output, said) = run(root.path(), "ptxed --strict --symbols --source perf.data");
    assert_eq!((status, said.as_str()), (0, ""));
    assert!(output.contains("hot /") && output.contains("app.js:1:13+0x0  /"), "{output}");
}
