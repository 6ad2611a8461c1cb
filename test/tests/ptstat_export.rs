//! `ptstat export`. The binary formats are read back by field number, without the tool's schema.

use libipt_tests::{
    generate::{Generated, Knobs, generate},
    tool, workspace_root,
};
use std::{
    collections::BTreeMap,
    fs,
    io::Read,
    process::{Command, Output},
};
use tempfile::TempDir;

const INSTRUCTIONS: u64 = 1_620_778;

/// `ptstat export` on the sample, whose every instruction takes a nanosecond.
fn export(arguments: &[&str]) -> Command {
    let (mut command, samples) = (tool("ptstat"), workspace_root().join("samples"));
    command.arg("export").arg(samples.join("matmul-avx2.perf.data")).arg("--sysroot").arg(samples);
    command.args(arguments);
    command
}

/// A generated trace and its code as files, and `ptstat export` on them.
fn export_generated(knobs: &Knobs, arguments: &[&str]) -> (Generated, Output) {
    let (run, folder) = (generate(1, knobs), TempDir::new().unwrap());
    let mut command = tool("ptstat");
    command.current_dir(folder.path()).args(["export", "trace.pt"]).args(arguments);
    fs::write(folder.path().join("trace.pt"), &run.trace).unwrap();
    for (number, section) in run.sections.iter().enumerate() {
        fs::write(folder.path().join(format!("code{number}")), &section.bytes).unwrap();
        command.args(["--raw", &format!("code{number}:{:#x}", section.address)]);
    }
    (run, command.output().unwrap())
}

#[track_caller]
fn stdout(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

fn text(command: &mut Command) -> String {
    String::from_utf8(stdout(command)).unwrap()
}

#[track_caller]
fn assert_ends(output: &Output, status: i32, message: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(status) && stderr.contains(message),
        "{:?}: {stderr}",
        output.status
    );
}

type Stacks = BTreeMap<String, u64>;

fn parse_folded(text: &[u8]) -> Stacks {
    let lines = str::from_utf8(text).unwrap().lines().map(|line| line.rsplit_once(' ').unwrap());
    lines.map(|(stack, weight)| (stack.into(), weight.parse().unwrap())).collect()
}

/// A protocol buffer message.
#[derive(Clone, Copy)]
struct Message<'a>(&'a [u8]);

fn varint(bytes: &mut &[u8]) -> u64 {
    let (digits, rest) = bytes.split_at(bytes.iter().position(|&byte| byte < 0x80).unwrap() + 1);
    *bytes = rest;
    digits.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f))
}

impl<'a> Message<'a> {
    /// The bytes of each occurrence of a field.
    fn all(self, field: u64) -> Vec<Self> {
        let (mut rest, mut found) = (self.0, Vec::new());
        while !rest.is_empty() {
            let key = varint(&mut rest);
            let size = match key & 7 {
                0 => rest.iter().position(|&byte| byte < 0x80).unwrap() + 1,
                2 => varint(&mut rest) as usize,
                kind => panic!("wire type {kind}"),
            };
            let value = rest.split_off(..size).unwrap();
            found.extend((key >> 3 == field).then_some(Self(value)));
        }
        found
    }

    fn get(self, field: u64) -> Option<Self> {
        self.all(field).pop()
    }

    fn numbers(self, field: u64) -> Vec<u64> {
        let mut bytes = self.get(field).map_or(&[][..], |it| it.0);
        std::iter::from_fn(|| (!bytes.is_empty()).then(|| varint(&mut bytes))).collect()
    }

    fn number(self, field: u64) -> u64 {
        self.numbers(field).pop().unwrap_or(0)
    }

    fn text(self) -> &'a str {
        str::from_utf8(self.0).unwrap()
    }
}

/// The stacks of a pprof file, weighted by the kind of value called `kind`.
fn parse_pprof(compressed: &[u8], kind: &str) -> Stacks {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(compressed).read_to_end(&mut bytes).unwrap();
    let root = Message(&bytes);
    let strings = root.all(6);
    let string = |index: u64| strings[index as usize].text();
    assert_eq!(string(0), "");
    let column = root.all(1).iter().position(|it| string(it.number(1)) == kind).unwrap();
    let by_id =
        |field| BTreeMap::from_iter(root.all(field).into_iter().map(|it| (it.number(1), it)));
    let (locations, functions) = (by_id(4), by_id(5));
    let name = |id| string(functions[&locations[&id].get(4).unwrap().number(1)].number(2));
    let mut stacks = Stacks::new();
    for sample in root.all(2) {
        let stack = Vec::from_iter(sample.numbers(1).into_iter().rev().map(name));
        *stacks.entry(stack.join(";")).or_default() += sample.numbers(2)[column];
    }
    stacks.retain(|_, weight| *weight != 0);
    stacks
}

#[derive(Default)]
struct Track {
    /// The process and thread.
    ids: Option<(u64, u64)>,
    /// For how long each stack was the innermost.
    stacks: Stacks,
    gaps: Vec<String>,
    open: Vec<String>,
    now: u64,
}

/// The tracks of a timeline that have slices. Those must nest, and never go back in time.
fn parse_perfetto(bytes: &[u8]) -> Vec<Track> {
    let (mut tracks, mut names) = (BTreeMap::new(), BTreeMap::new());
    for packet in Message(bytes).all(1) {
        if let Some(track) = packet.get(60) {
            let ids = track.get(4).map(|thread| (thread.number(1), thread.number(2)));
            assert!(tracks.insert(track.number(1), Track { ids, ..Track::default() }).is_none());
        }
        for name in packet.get(12).iter().flat_map(|names| names.all(2)) {
            names.insert(name.number(1), name.get(2).unwrap().text());
        }
        let Some(event) = packet.get(11) else { continue };
        let track = tracks.get_mut(&event.number(11)).unwrap();
        let passed = packet.number(8).checked_sub(track.now).expect("time goes forward");
        track.now += passed;
        if passed != 0 && !track.open.is_empty() {
            *track.stacks.entry(track.open.join(";")).or_default() += passed;
        }
        match event.number(9) {
            1 => track.open.push(names[&event.number(10)].into()),
            2 => drop(track.open.pop().expect("a slice is open")),
            3 => track.gaps.push(event.get(23).unwrap().text().into()),
            kind => panic!("event type {kind}"),
        }
    }
    assert!(tracks.values().all(|track| track.open.is_empty()));
    tracks.into_values().filter(|track| !track.stacks.is_empty()).collect()
}

#[test]
fn every_format_has_the_same_stacks_and_every_instruction() {
    let folded = parse_folded(&stdout(&mut export(&[])));
    assert_eq!(folded.values().sum::<u64>(), INSTRUCTIONS);
    let (hottest, _) = folded.iter().max_by_key(|&(_, weight)| weight).unwrap();
    assert!(hottest.starts_with("_start;") && hottest.ends_with(";matmul"), "{hottest}");

    assert_eq!(parse_pprof(&stdout(&mut export(&["-f", "pprof"])), "instructions"), folded);
    let timeline = stdout(&mut export(&["-f", "perfetto", "--measure", "instructions"]));
    assert_eq!(parse_perfetto(&timeline)[0].stacks, folded);
    let svg = text(&mut export(&["-f", "svg"]));
    assert!(svg.contains("<title>all&#10;1,620,778 instructions, 100.00%</title>"));
    assert!(!svg.contains("href"), "it must need no other file");

    let json: serde_json::Value =
        serde_json::from_slice(&stdout(&mut export(&["--json"]))).unwrap();
    let rows = json["stacks"].as_array().unwrap().iter().map(|row| {
        let names = row["stack"].as_array().unwrap().iter().map(|name| name.as_str().unwrap());
        (Vec::from_iter(names).join(";"), row["instructions"].as_u64().unwrap())
    });
    assert_eq!(Stacks::from_iter(rows), folded);
}

#[test]
fn times_add_up_to_the_length_of_the_run() {
    let folded = parse_folded(&stdout(&mut export(&["--measure", "time"])));
    assert_eq!(parse_pprof(&stdout(&mut export(&["-f", "pprof"])), "time"), folded);
    let timeline = parse_perfetto(&stdout(&mut export(&["-f", "perfetto"])));
    for stacks in [&folded, &timeline[0].stacks] {
        let total: u64 = stacks.values().sum();
        assert!(total.abs_diff(INSTRUCTIONS) < INSTRUCTIONS / 100, "{total} ns");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn each_thread_has_its_own_track_and_stacks() {
    let program = libipt_tests::record_program("threads", &Default::default()).unwrap();
    let export = |arguments: &[&str]| {
        let mut command = tool("ptstat");
        stdout(
            command
                .env("HOME", program.home())
                .arg("export")
                .arg(&program.perf_data)
                .args(arguments),
        )
    };
    let folded = parse_folded(&export(&["--by-thread"]));
    let tracks = parse_perfetto(&export(&["-f", "perfetto", "--measure", "instructions"]));
    assert!(tracks.len() > 1);
    assert_eq!(parse_perfetto(&export(&["-f", "perfetto"])).len(), tracks.len());
    for track in tracks {
        let (pid, tid) = track.ids.unwrap();
        let own =
            folded.iter().filter(|(stack, _)| stack.starts_with(&format!("threads-{pid}/{tid};")));
        assert_eq!(own.map(|(_, weight)| weight).sum::<u64>(), track.stacks.values().sum::<u64>());
    }
}

#[test]
fn a_timeline_without_timing_counts_instructions_and_marks_gaps() {
    let knobs = Knobs { overflow: true, interrupts: true, length: 200_000, ..Knobs::default() };
    let (run, output) = export_generated(&knobs, &["-f", "perfetto"]);
    assert_ends(&output, 0, "a nanosecond on the timeline is an instruction");
    let [track] = &parse_perfetto(&output.stdout)[..] else { panic!("one track") };
    assert_eq!(track.stacks.values().sum::<u64>(), run.addresses.len() as u64);
    assert!(!track.gaps.is_empty() && track.gaps.iter().all(|gap| gap == "[gap: overflow]"));
}

/// A timeline of the sample `server`, in which `flush_log` sleeps for 50 us.
fn server_timeline(arguments: &[&str]) -> Vec<u8> {
    let mut command = tool("ptstat");
    command.current_dir(workspace_root()).args(["export", "-f", "perfetto"]).args(arguments);
    stdout(command.args(["--sysroot", "samples", "samples/server.perf.data"]))
}

const SLEEP: &str = "_start;main;handle;log_request;flush_log;[untraced]";

#[test]
fn a_sleep_is_a_slice_of_its_own() {
    let untraced = |arguments| {
        let stacks = parse_perfetto(&server_timeline(arguments)).remove(0).stacks;
        Vec::from_iter(stacks.into_iter().filter(|(stack, _)| stack.contains("[untraced]")))
    };
    let [(stack, time)] = &untraced(&[])[..] else { panic!("one stretch") };
    assert!(stack == SLEEP && (50_000..60_000).contains(time), "{stack} {time}");
    assert_eq!(untraced(&["--measure", "instructions"]), []);
}

#[test]
fn a_least_time_keeps_a_timeline_small() {
    let (whole, thinned) = (server_timeline(&[]), server_timeline(&["--min-time", "5us"]));
    assert!(thinned.len() < whole.len() / 50, "{} of {}", thinned.len(), whole.len());
    let [whole, thinned] = [whole, thinned].map(|it| parse_perfetto(&it).remove(0).stacks);
    assert_eq!(thinned.values().sum::<u64>(), whole.values().sum::<u64>());
    assert_eq!(thinned[SLEEP], whole[SLEEP]);
    let names = thinned.keys().map(|stack| stack.rsplit(';').next().unwrap());
    assert_eq!(
        Vec::from_iter(names),
        ["_start", "main", "handle", "grow_table", "log_request", "flush_log", "[untraced]"]
    );

    assert_ends(&export(&["--min-time", "5us"]).output().unwrap(), 2, "only for a timeline");
    let arguments = ["-f", "perfetto", "--min-time", "5us", "-o", "out"];
    assert_ends(&export_generated(&Knobs::default(), &arguments).1, 1, "has no timing");
}

#[test]
fn time_is_refused_if_the_trace_has_none() {
    for format in ["folded", "svg", "pprof", "perfetto"] {
        let arguments = ["-f", format, "--measure", "time", "-o", "out"];
        assert_ends(
            &export_generated(&Knobs::default(), &arguments).1,
            1,
            "trace.pt: the trace has no timing",
        );
    }
}

#[test]
fn names_stay_text_in_every_format() {
    let (folder, samples) = (TempDir::new().unwrap(), workspace_root().join("samples"));
    let mut program = fs::read(samples.join("matmul-avx2")).unwrap();
    while let Some(at) = program.windows(8).position(|bytes| bytes == b"\0matmul\0") {
        program[at + 1..at + 7].copy_from_slice(b"<a&;\n>");
    }
    fs::write(folder.path().join("matmul-avx2"), program).unwrap();
    let export = |format| stdout(export(&["-f", format, "--sysroot"]).arg(folder.path()));

    let has = |stacks: &Stacks, name| stacks.keys().any(|stack| stack.ends_with(name));
    assert!(has(&parse_folded(&export("folded")), r";<a&,\x0a>"));
    assert!(has(&parse_pprof(&export("pprof"), "instructions"), r";<a&;\x0a>"));
    assert!(has(&parse_perfetto(&export("perfetto"))[0].stacks, r";<a&;\x0a>"));
    let svg = String::from_utf8(export("svg")).unwrap();
    assert!(svg.contains(r">&lt;a&amp;;\x0a&gt;</text>") && !svg.contains("<a&"));
}

#[test]
fn the_extension_picks_the_format() {
    let folder = TempDir::new().unwrap();
    for (name, format) in
        [("a.folded", "folded"), ("a.SVG", "svg"), ("a.pb.gz", "pprof"), ("a.pftrace", "perfetto")]
    {
        let said = text(export(&["-o", name]).current_dir(folder.path()));
        assert_eq!(said, format!("Wrote  {name}\n\n0 gaps, 0 errors\n"));
        let on_one_thread = stdout(&mut export(&["-f", format, "--threads", "1"]));
        assert!(fs::read(folder.path().join(name)).unwrap() == on_one_thread, "{name}");
    }
    let output = export(&["-o", "a.png"]).current_dir(folder.path()).output().unwrap();
    assert_ends(&output, 2, "give --format");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 4);
}

#[test]
fn the_trace_is_not_overwritten() {
    let (_, output) = export_generated(&Knobs::default(), &["-f", "svg", "-o", "./trace.pt"]);
    assert_ends(&output, 2, "would replace the trace");
}

#[test]
#[cfg(unix)]
fn a_failed_export_leaves_the_old_file_and_nothing_else() {
    let folder = TempDir::new().unwrap();
    let file = folder.path().join("old");
    fs::write(&file, "precious").unwrap();
    for format in ["folded", "svg", "pprof", "perfetto"] {
        // A limit on the size of files fails writes as a full disk does.
        let ptstat = export(&["-f", format, "-o", "old"]);
        let mut limited = Command::new("sh");
        limited.args(["-c", r#"trap "" XFSZ; ulimit -f 0; exec "$@""#, "sh"]);
        limited.arg(ptstat.get_program()).args(ptstat.get_args()).current_dir(folder.path());
        assert_ends(&limited.output().unwrap(), 1, "old: cannot write: File too large");

        let mut no_input = tool("ptstat");
        no_input.args(["export", "-f", format, "-o", "old", "absent"]).current_dir(folder.path());
        assert_ends(&no_input.output().unwrap(), 1, "absent");

        assert_eq!(fs::read_to_string(&file).unwrap(), "precious");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}

#[test]
#[cfg(unix)]
fn replacing_a_file_keeps_its_permissions_and_links_to_it() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let folder = TempDir::new().unwrap();
    let (file, link) = (folder.path().join("file"), folder.path().join("link.txt"));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink("file", &link).unwrap();
    stdout(export(&["-o"]).arg(&link));
    assert!(link.is_symlink() && fs::read_to_string(&file).unwrap().starts_with("_start"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for format in ["folded", "svg", "pprof", "perfetto"] {
        let (_, writer) = std::io::pipe().unwrap();
        let output = export(&["-f", format]).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &[][..]));
    }
}

#[test]
fn the_picture_in_the_docs_is_up_to_date() {
    let mut command = tool("ptstat");
    command.current_dir(workspace_root()).args(["export", "-f", "svg", "--sysroot", "samples"]);
    command.args(["--title", "100×100 matrix multiplication", "samples/matmul.perf.data"]);
    let kept = fs::read_to_string(workspace_root().join("docs/matmul-flame.svg")).unwrap();
    assert!(text(&mut command) == kept, "make it again with the command in docs/ptstat-export.md");
}
