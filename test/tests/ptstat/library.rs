//! The library of ptstat, from outside: against the tool, and against what programs ran.

use crate::{
    plain::sums,
    properties::executed,
    support::{Input, number, rows, text},
};
use fastrand::Rng;
use libipt::{Config, Trace};
use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
use libipt_recording::{CodeSpace, Elf, Selection, perf::CodeSearch};
use libipt_tests::{
    encode,
    generate::{Generated, Knobs, generate},
    workspace_root,
};
use ptstat::{
    Analyzer, CallEventKind, CallStack, Counter, Error, Function, Measure, Probe, TimeUnit,
};
use serde_json::{Value, json};
use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Opens the files that the tool is given. Those of a perf.data must outlive the result.
fn open(input: &Input) -> (libipt_recording::Input, CodeSearch) {
    let command = input.command("top");
    let [_, flag, code, trace] = Vec::from_iter(command.get_args())[..] else {
        panic!("{command:?}")
    };
    let [code, trace] = [code, trace].map(|path| workspace_root().join(path));
    let mut search = CodeSearch::default();
    if flag == "--elf" {
        let mut space = CodeSpace::new();
        space.map_elf(&Elf::open(code).unwrap(), None);
        let trace = fs::read(trace).unwrap();
        return (libipt_recording::Input::raw(trace, Config::default(), space), search);
    }
    search.sysroot = Some(code);
    let data = libipt_recording::perf::PerfData::open(trace).unwrap();
    (libipt_recording::Input::perf(&data, search.clone()), search)
}

fn analyzer(input: &Input) -> Analyzer {
    let (input, search) = open(input);
    Analyzer::new(&input, &search)
}

fn raw(run: &Generated) -> Input {
    let sections: Vec<_> = run.sections.iter().map(|it| (it.address, &it.bytes[..])).collect();
    Input::raw(&run.trace, &sections, &run.functions)
}

fn random(seed: u64) -> Generated {
    generate(seed, &Knobs::random(&mut Rng::with_seed(seed), 20_000))
}

/// Threads 7 and 8 of one process run `short` and `long`, each on a CPU of its own.
fn two_threads() -> Input {
    let code = [0x0f, 0x05, 0x90, 0x90, 0x0f, 0x05];
    let functions = [("short".into(), 0x1000..0x1002), ("long".into(), 0x1002..0x1006)];
    let program = crate::support::elf(&[(0x1000, &code)], &functions);
    let offset = u64::from_le_bytes(program[64 + 8..][..8].try_into().unwrap());
    let mut data = PerfData::new(Setup { cpus: 2, mtc: false, ..Setup::default() });
    let start = Origin { task: Task::process(7), cpu: 0, tsc: 100 };
    data.exec(start, "job").mmap(start, &Mapping::new("/program", offset, 6, 0x1000));
    for (cpu, tid, ip) in [(0, 7, 0x1000), (1, 8, 0x1002)] {
        use libipt::packet::{CompressedIp::*, Packet::*};
        let at = Origin { task: Task { pid: 7, tid }, cpu, tsc: 1000 * u64::from(tid) };
        let mode = ModeExec { cs_l: true, cs_d: false, interrupts: false };
        let trace =
            encode(&[Psb, Tsc(at.tsc + 50), PsbEnd, mode, TipPge(Full(ip)), TipPgd(Suppressed)]);
        data.comm(at, "job").switch_in(at, Task::IDLE).trace(at.later(100), trace);
    }
    Input::recording(&data, &[("program", program)])
}

/// With and without time, symbols, threads and gaps.
fn inputs() -> impl Iterator<Item = Input> {
    let generated = (0..6).map(|seed| raw(&random(seed)));
    [Input::sample("matmul-avx2"), two_threads()].into_iter().chain(generated)
}

/// The outermost function first, with `;` between them.
fn path<'a>(frames: impl IntoIterator<Item = &'a Function>) -> String {
    let mut names: Vec<_> = frames.into_iter().map(Function::name).collect();
    names.reverse();
    names.join(";")
}

fn members(table: &Value, keys: &[&str]) -> Vec<Value> {
    rows(table).map(|row| keys.iter().map(|key| row[key].clone()).collect()).collect()
}

#[test]
fn a_profile_has_the_figures_of_top_and_calls() {
    for input in inputs() {
        let (profile, summary) = analyzer(&input).profile().unwrap();
        let top = input.json("top");
        let time = |time| summary.time_unit().map(|_| time);
        let functions = profile.functions().into_iter().map(|(function, it)| {
            let (own, all) = (it.own, it.inclusive);
            let times = [own.time, all.time].map(time);
            json!([
                function.name(),
                own.instructions,
                all.instructions,
                times[0],
                times[1],
                it.calls
            ])
        });
        let keys = ["function", "own", "inclusive", "own_time", "inclusive_time", "calls"];
        assert_eq!(Vec::from_iter(functions), members(&top["functions"], &keys));
        let losses = summary.losses();
        assert_eq!(
            [summary.unsure_instructions(), losses.overflows, losses.errors],
            ["unsure_instructions", "overflows", "errors"].map(|key| number(&top[key]))
        );

        let (profile, _) = analyzer(&input).by_thread(true).decoding_threads(3).profile().unwrap();
        let stacks = profile.stacks().map(|stack| {
            let (it, tid) = (stack.figures(), stack.thread().unwrap().tid());
            assert_eq!(stack.frames().count(), stack.depth() + 1);
            json!([
                tid,
                stack.depth(),
                stack.function().name(),
                it.inclusive.instructions,
                it.calls
            ])
        });
        let keys = ["tid", "depth", "function", "instructions", "calls"];
        assert_eq!(Vec::from_iter(stacks), members(&input.json("calls")["calls"], &keys));
    }
}

#[test]
fn a_selection_leaves_the_other_threads_out() {
    let mut selection = Selection::default();
    selection.tids.push(8);
    let input = two_threads();
    let analyzer = analyzer(&input).select(&selection);
    let (profile, _) = analyzer.profile().unwrap();
    let row = |it: CallStack<'_>| (path(it.frames()), it.figures().own.instructions);
    assert_eq!(Vec::from_iter(profile.stacks().map(row)), [("long".into(), 3)]);
    assert!(profile.stacks().all(|stack| stack.thread().is_none()));

    let mut calls = analyzer.calls();
    let first = calls.next().unwrap();
    let thread = calls.thread(first.thread);
    assert_eq!((thread.pid(), thread.tid(), thread.name()), (Some(7), Some(8), "job"));
    assert_eq!(calls.count(), 1);
}

#[test]
fn calls_and_returns_name_the_function_of_every_instruction() {
    for seed in 0..16 {
        println!("seed {seed}");
        let run = random(seed);
        let analyzer = analyzer(&raw(&run)).decoding_threads(1 + seed as usize % 3);
        let mut calls = analyzer.calls();
        let (mut stack, mut ran, mut now, mut gaps) = (Vec::new(), Vec::new(), None, 0);
        let mut counts = BTreeMap::<String, u64>::new();
        while let Some(event) = calls.next() {
            assert!(event.time >= now && event.instructions >= ran.len() as u64);
            now = event.time;
            let running = stack.last().map(|&top| calls.function(top).name().to_owned());
            ran.resize(event.instructions as usize, running.unwrap_or_default());
            match event.kind {
                CallEventKind::Call(function) | CallEventKind::Resume(function) => {
                    assert_eq!(event.depth, stack.len());
                    stack.push(function);
                    *counts.entry(calls.function(function).name().into()).or_default() +=
                        u64::from(event.kind == CallEventKind::Call(function));
                }
                CallEventKind::Return(function) => {
                    assert_eq!((stack.pop(), stack.len()), (Some(function), event.depth));
                }
                _ => {
                    assert_eq!(stack, []);
                    gaps += 1;
                }
            }
        }
        assert_eq!((stack, calls.next()), (vec![], None));
        // Code without a symbol is named after an address.
        let named =
            |name: &String| if name.starts_with("0x") { "[unknown]".into() } else { name.clone() };
        assert!(ran.iter().map(named).eq(executed(&run).into_iter().map(|it| it.function)));

        let (profile, of_profile) = analyzer.profile().unwrap();
        let summary = calls.finish().unwrap();
        assert_eq!(gaps, summary.losses().overflows);
        assert_eq!(summary.unsure_instructions(), of_profile.unsure_instructions());
        counts.retain(|_, count| *count != 0);
        assert_eq!(counts, sums(profile.functions(), |it| it.0.name().into(), |it| it.1.calls));
    }
}

const NESTED: [(&str, &str); 3] = [
    ("main", "call outer; in_main: nop; end: hlt"),
    ("outer", "call inner; in_outer: ret"),
    ("inner", "nop; in_inner: ret"),
];

#[test]
fn events_have_their_time_and_tell_calls_from_what_was_running() {
    let packets = "tsc(1000); tip.pge(3: %main); tsc(1500); tip(3: %in_outer); ovf(); \
        fup(3: %in_outer); tsc(4000); tip(3: %in_main); tsc(4200); fup(3: %end); tip.pgd(0: 0)";
    let mut calls = analyzer(&Input::assembled(&NESTED, packets)).calls();
    let mut lines = Vec::new();
    while let Some(event) = calls.next() {
        let what = match &event.kind {
            &CallEventKind::Call(it) => format!("call {}", calls.function(it).name()),
            &CallEventKind::Resume(it) => format!("resume {}", calls.function(it).name()),
            &CallEventKind::Return(it) => format!("return {}", calls.function(it).name()),
            CallEventKind::Gap(reason) => reason.clone(),
            other => panic!("{other:?}"),
        };
        lines.push(format!("{what} {} {}", event.time.unwrap(), event.instructions));
    }
    let expected = "call main 1000 0, call outer 1000 1, call inner 1000 2, return inner 1500 4, \
        return outer 1500 4, return main 1500 4, overflow 1500 4, resume outer 1500 4, \
        return outer 4000 5, resume main 4000 5, return main 4200 6";
    assert_eq!(lines.join(", "), expected);
    assert_eq!(calls.time_unit(), Some(TimeUnit::Ticks));
    assert_eq!(calls.finish().unwrap().losses().overflows, 1);
}

/// A pipe that repeats a trace without end, and counts what is read.
struct Endless(Vec<u8>, Arc<AtomicUsize>);

impl Read for Endless {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let position = self.1.load(Ordering::Relaxed);
        assert!(position < 64 << 20, "the trace is read far ahead of its events");
        let count = (&self.0[position % self.0.len()..]).read(buffer)?;
        self.1.fetch_add(count, Ordering::Relaxed);
        Ok(count)
    }
}

#[test]
fn calls_are_decoded_as_they_are_asked_for() {
    let input =
        Input::assembled(&NESTED, "tip.pge(3: %main); tnt(t.t); fup(3: %end); tip.pgd(0: 0)");
    let command = input.command("top");
    let paths = Vec::from_iter(command.get_args());
    let mut space = CodeSpace::new();
    space.map_elf(&Elf::open(paths[2]).unwrap(), None);
    let pipe = Trace::from_reader(Endless(fs::read(paths[3]).unwrap(), Arc::default()));
    let input = libipt_recording::Input::raw(pipe, Config::default(), space);

    let mut calls = Analyzer::new(&input, &CodeSearch::default()).calls();
    assert_eq!(calls.by_ref().take(10_000).count(), 10_000);
    assert!(calls.finish().unwrap().losses().is_empty());
}

#[test]
fn samples_equal_those_of_the_tool() {
    let period = |period: u64| period.try_into().unwrap();
    let timer = (Input::sample("matmul-avx2"), Probe::timer(period(5000)), "--every 5us");
    let taken = Probe::counter(Counter::TakenBranches, period(97));
    let others = inputs().map(|input| (input, taken.clone(), "-e br_tkn-all-97"));
    let parsed = (two_threads(), "tot_ins-user-1".parse().unwrap(), "-e tot_ins-user-1");
    for (input, probe, flag) in others.chain([timer, parsed]) {
        let (samples, _) = analyzer(&input).samples(&probe).unwrap();
        let answer = input.json(&format!("sample {flag} --by stack"));
        let expected = answer["probes"].as_object().unwrap().values().next().unwrap();
        let totals = ["samples", "counted"].map(|key| number(&expected[key]));
        assert_eq!([samples.total(), samples.counted()], totals);
        let row = |row: &Value| {
            (Vec::from_iter(rows(&row["stack"]).map(text)).join(";"), number(&row["samples"]))
        };
        assert_eq!(
            Vec::from_iter(samples.stacks().map(|(frames, count)| (path(frames), count))),
            Vec::from_iter(rows(&expected["stacks"]).map(row))
        );
    }
}

#[test]
fn exports_equal_those_of_the_tool() {
    for input in [Input::sample("matmul-avx2"), two_threads()] {
        let check = |flags: &str, write: &dyn Fn(&mut Vec<u8>) -> io::Result<()>| {
            let mut bytes = Vec::new();
            write(&mut bytes).unwrap();
            let expected = input.run(&format!("export {flags}"));
            assert!(expected.status.success() && bytes == expected.stdout, "{flags}");
        };
        let analyzer = analyzer(&input);
        let (merged, _) = analyzer.profile().unwrap();
        let (apart, _) = analyzer.clone().by_thread(true).profile().unwrap();
        for (measure, name) in [(Measure::Instructions, "instructions"), (Measure::Time, "time")] {
            let flags = |flags: &str| format!("--measure {name} {flags}");
            check(&flags("-f folded"), &|out| merged.write_folded(measure, out));
            check(&flags("--by-thread"), &|out| apart.write_folded(measure, out));
            check(&flags("-f svg --title T"), &|out| {
                merged.write_flame_graph(measure, "T", out).map(drop)
            });
            check(&flags("-f pprof"), &|out| apart.write_pprof(measure, out));
            check(&flags("-f perfetto"), &|out| analyzer.write_perfetto(measure, out).map(drop));
        }
    }
}

#[test]
fn what_a_trace_lacks_is_an_error() {
    let inner = |error: io::Error| error.downcast::<Error>().unwrap();
    let nothing = analyzer(&Input::raw(&[0x55; 64], &[(0x1000, &[0x90])], &[]));
    assert_eq!(nothing.profile().unwrap_err(), Error::NoTrace);
    let mut calls = nothing.calls();
    assert_eq!((calls.next(), calls.finish().unwrap_err()), (None, Error::NoTrace));

    let timer = Probe::timer(10.try_into().unwrap());
    let cycles = Probe::counter(Counter::Cycles, 10.try_into().unwrap());
    let packets = "tip.pge(3: %main); tnt(t.t); fup(3: %end); tip.pgd(0: 0)";
    let untimed = analyzer(&Input::assembled(&NESTED, packets));
    let in_ticks = analyzer(&Input::assembled(&NESTED, &format!("tsc(1000); {packets}")));
    let hello = analyzer(&Input::sample("hello"));
    assert_eq!(untimed.samples(&timer).unwrap_err(), Error::NoTime);
    assert_eq!(in_ticks.samples(&timer).unwrap_err(), Error::NoFrequency);
    assert_eq!(in_ticks.samples(&cycles).unwrap_err(), Error::NoCycles);
    assert_eq!(hello.samples(&cycles).unwrap_err(), Error::NoCycles);
    for analyzer in [untimed, hello.clone().timing(false)] {
        let (profile, summary) = analyzer.profile().unwrap();
        assert_eq!(summary.time_unit(), None);
        let error = profile.write_folded(Measure::Time, io::sink()).unwrap_err();
        assert_eq!(inner(error), Error::NoTime);
        let error = analyzer.write_perfetto(Measure::Time, io::sink()).unwrap_err();
        assert_eq!(inner(error), Error::NoTime);
    }

    let full = hello.write_perfetto(Measure::Time, &mut [0; 8][..]).unwrap_err();
    assert_eq!(full.kind(), io::ErrorKind::WriteZero);
}

#[test]
fn missing_code_is_in_the_summary() {
    let data = workspace_root().join("samples/hello.perf.data");
    let folder = tempfile::tempdir().unwrap();
    let mut search = CodeSearch::default();
    search.sysroot = Some(folder.path().into());
    search.build_id_cache = None;
    let data = libipt_recording::perf::PerfData::open(data).unwrap();
    let input = libipt_recording::Input::perf(&data, search.clone());
    let (profile, summary) = Analyzer::new(&input, &search).profile().unwrap();
    assert!(profile.functions().is_empty() && summary.losses().errors != 0);
    assert_eq!(Vec::from_iter(summary.problems().iter().map(|it| it.0.name())), ["/hello"]);
}
