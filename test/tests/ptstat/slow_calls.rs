//! `latency`, `trace`, `--call` and real time on test/programs/slow_calls.c, beside what really ran.

use crate::{
    plain::by_function,
    selection::check_agreement,
    support::{Input, address, number, rows, text},
    trace::{check_nesting, outline},
};
use libipt_recorder::{
    perf::Buffers,
    record::{Options, Timing, clock::MTC_PERIOD},
};
use libipt_tests::{RecordedProgram, record_program};
use serde_json::{Value, json};
use std::sync::LazyLock;

const CALLS: u64 = 2 * 20 + 2;
const SLEEP: u64 = 2_000_000;

/// A call of `handle`, by the recorder's list of instructions.
#[derive(Clone, Copy, Debug)]
struct Call {
    tid: u64,
    start: u64,
    time: u64,
    instructions: u64,
}

struct Run {
    input: Input,
    /// In order of entry.
    calls: Vec<Call>,
    _program: RecordedProgram,
}

impl Run {
    fn record(options: Options) -> Self {
        let program = record_program("slow_calls", &options).unwrap();
        let input = Input::perf_data(&program.perf_data, program.home());
        let entry = address(&row_of(&input.json("top")["functions"], "handle")["function_address"]);
        let mut ran = program.recorded.ran.clone();
        ran.sort_by_key(|it| it.task.tid);
        let call = |first: usize| {
            // A direct call has five bytes.
            let count = ran[first..].iter().position(|it| it.ip == ran[first - 1].ip + 5).unwrap();
            let (start, end) = (ran[first - 1].time, ran[first + count - 1].time);
            let tid = ran[first].task.tid.into();
            Call { tid, start, time: end - start, instructions: count as u64 }
        };
        let mut calls = Vec::from_iter((0..ran.len()).filter(|&it| ran[it].ip == entry).map(call));
        calls.sort_by_key(|it| it.start);
        assert_eq!(calls.len() as u64, CALLS);
        Self { input, calls, _program: program }
    }

    /// The call that runs `rehash`.
    fn longest(&self) -> Call {
        *self.calls.iter().max_by_key(|it| it.instructions).unwrap()
    }
}

/// The two workers run at the same time, and change CPUs in the middle of calls.
static TIMED: LazyLock<Run> = LazyLock::new(|| {
    Run::record(Options {
        timed_sleeps: true,
        slice: 5000.try_into().unwrap(),
        ..Options::default()
    })
});

fn row_of(table: &Value, function: &str) -> Value {
    rows(table).find(|row| row["function"] == function).expect(function).clone()
}

/// The clock moves in steps, at both ends of a time.
#[track_caller]
fn assert_close(found: &Value, expected: u64) {
    assert!(number(found).abs_diff(expected) <= 2 * MTC_PERIOD, "{found} for {expected}");
}

#[test]
fn latency_gives_each_call_its_number_thread_and_length() {
    let Run { input, calls, .. } = &*TIMED;
    let answer = input.json("latency --function handle -n 100");
    assert_eq!([&answer["calls"], &answer["whole_calls"]], [CALLS; 2]);
    let mut found = Vec::from_iter(rows(&answer["slowest"]));
    assert!(found.is_sorted_by(|a, b| number(&a["time"]) >= number(&b["time"])));
    found.sort_by_key(|row| number(&row["call"]));
    assert!(found.iter().map(|row| number(&row["call"])).eq(1..=CALLS));
    assert!(found.is_sorted_by_key(|row| number(&row["start"])));
    assert!(calls.chunk_by(|a, b| a.tid == b.tid).count() > 3, "the workers take turns");

    let mut expected = calls.clone();
    expected.sort_by_key(|it| it.tid);
    found.sort_by_key(|row| number(&row["tid"]));
    for (row, call) in found.into_iter().zip(expected) {
        assert_eq!([&row["tid"], &row["instructions"]], [call.tid, call.instructions]);
        assert_close(&row["start"], call.start);
        assert_close(&row["time"], call.time);
    }

    let sorted = |measure: fn(&Call) -> u64| {
        let mut all = Vec::from_iter(calls.iter().map(measure));
        all.sort_unstable();
        [("min", all[0]), ("median", all[20]), ("p99", all[41]), ("max", all[41])]
    };
    sorted(|it| it.instructions)
        .iter()
        .for_each(|(key, it)| assert_eq!(answer["instructions"][key], *it));
    sorted(|it| it.time).iter().for_each(|(key, it)| assert_close(&answer["time"][key], *it));
    let buckets = Vec::from_iter(rows(&answer["histogram"]));
    assert_eq!(buckets.iter().map(|it| number(&it["calls"])).sum::<u64>(), CALLS);
    assert_eq!(*buckets[buckets.len() - 1], json!({"from": SLEEP, "below": 5_000_000, "calls": 1}));
}

#[test]
fn latency_says_why_the_slow_calls_are_slow() {
    let run = &*TIMED;
    let answer = run.input.json("latency --function handle");
    let [sleeping, rehashing] = [0, 1].map(|rank| &answer["slowest"][rank]);
    assert_eq!(sleeping["call"], CALLS);
    assert_eq!(sleeping["excess"][0]["function"], "[untraced]");
    assert_eq!(number(&sleeping["excess"][0]["time"]) / 100_000, SLEEP / 100_000);

    // It is preempted several times, and that is not the fault of `rehash`.
    assert_eq!(rehashing["tid"], run.longest().tid);
    let own = by_function(&run.input.json("top")["functions"], "own")["rehash"];
    let excess = &rehashing["excess"];
    assert!(rows(excess).is_sorted_by(|a, b| number(&a["time"]) >= number(&b["time"])));
    let [rehash, untraced] = ["rehash", "[untraced]"].map(|name| row_of(excess, name));
    assert_eq!([&rehash["instructions"], &rehash["typical_instructions"]], [own, 0]);
    for (row, expected) in
        [(rehash, own), (untraced, run.longest().time - run.longest().instructions)]
    {
        assert!(number(&row["own_time"]).abs_diff(expected) < own / 10, "{row} for {expected}");
    }

    let answer = run.input.json("latency --function handle --measure instructions");
    assert_eq!(answer["slowest"][0]["call"], rehashing["call"]);
    let names = rows(&answer["slowest"][0]["excess"]).map(|it| text(&it["function"]));
    // Whether `handle` itself runs more is up to the compiler.
    assert_eq!(Vec::from_iter(names.filter(|it| it != "handle")), ["rehash"]);
}

#[test]
fn the_call_that_latency_names_is_selected_in_every_command() {
    let input = &TIMED.input;
    let answer = input.json("latency --function handle -n 100");
    // The slowest two, and some that another thread's call starts close to.
    for call in rows(&answer["slowest"])
        .filter(|it| number(&it["time"]) > 40_000 || number(&it["call"]).is_multiple_of(8))
    {
        let flags = format!("--function handle --call {}", call["call"]);
        assert_eq!(input.json(&format!("latency {flags}"))["slowest"], json!([call]));
        assert_eq!(check_agreement(input, &flags), call["instructions"]);
        let events = input.json_lines(&format!("trace {flags}"));
        let (first, last) = (&events[0], &events[events.len() - 1]);
        assert_eq!([&first["tid"], &first["time"]], [&call["tid"], &call["start"]]);
        assert_eq!(
            [&last["duration"], &last["instructions"]],
            [&call["time"], &call["instructions"]]
        );
        let top = input.json(&format!("top {flags}"));
        assert_eq!(row_of(&top["functions"], "handle")["real_time"], call["time"]);
    }
}

#[test]
fn without_timing_calls_are_compared_by_their_instructions() {
    let run = Run::record(Options {
        timing: Timing::Off,
        buffers: Buffers::PerThread,
        ..Options::default()
    });
    let answer = run.input.json("latency --function handle");
    assert_eq!([&answer["measure"], &answer["time"]], [&json!("instructions"), &Value::Null]);
    assert!(text(&answer["notes"][0]).contains("has no timing"));
    let (slowest, expected) = (&answer["slowest"][0], run.longest());
    assert_eq!([&slowest["tid"], &slowest["instructions"]], [expected.tid, expected.instructions]);
    assert_eq!(slowest["excess"][0]["function"], "rehash");

    let flags = format!("--function handle --call {}", slowest["call"]);
    let events = run.input.json_lines(&format!("trace {flags}"));
    assert_eq!(outline(&events), "handle(lookup() rehash())");
    assert!(events.iter().all(|it| it["time"].is_null()));
    for command in ["latency --function handle --measure time", "trace --min-time 1us"] {
        let (status, message) = run.input.refusal(command);
        assert!(status == 1 && message.contains("has no timing"), "{message}");
    }
}

#[test]
fn trace_shows_every_call_and_can_leave_the_short_ones_out() {
    let input = &TIMED.input;
    let events = input.json_lines("trace");
    let mut calls = by_function(&input.json("top")["functions"], "calls");
    calls.retain(|_, count| *count != 0);
    assert_eq!(check_nesting(&events), calls);
    assert_eq!((calls["handle"], calls.get("count_down")), (CALLS, None));

    let outline_of =
        |flags| outline(&input.json_lines(&format!("trace --function handle {flags}")));
    assert_eq!(outline_of("--min-time 1ms --depth 2"), "handle(wait_for_disk())");
    assert!(outline_of("--min-time 1ms").ends_with("nanosleep(untraced))))"));
    assert_eq!(outline_of("--min-time 40us --depth 2"), "handle(rehash()) handle(wait_for_disk())");
}

#[test]
fn inlined_functions_nest_in_their_callers() {
    let input = &TIMED.input;
    let (inlined, plain): (Vec<_>, Vec<_>) =
        input.json_lines("trace --inline").into_iter().partition(|it| it["inlined"] == true);
    let essence =
        |it: &Value| json!([it["event"], it["time"], it["instructions"], it["depth"].is_u64()]);
    assert!(plain.iter().map(essence).eq(input.json_lines("trace").iter().map(essence)));
    assert!(inlined.iter().all(|it| it["function"] == "count_down"));

    let events = input.json_lines("trace --inline --function rehash");
    assert_eq!(check_nesting(&events)["rehash"], 1);
    let inside = events.iter().filter(|it| it["event"] == "return" && it["depth"] == 1);
    let inside: u64 = inside.map(|it| number(&it["instructions"])).sum();
    // Only setting the counter and returning are left to `rehash` itself.
    assert!((1..5).contains(&(number(&events[events.len() - 1]["instructions"]) - inside)));
}

#[test]
fn a_function_that_sleeps_has_real_time() {
    let input = &TIMED.input;
    let top = input.json("top --sort own-real-time");
    assert!(
        text(&top["functions"][0]["function"]).contains("nanosleep"),
        "{}",
        top["functions"][0]
    );
    for (command, table, traced) in
        [("top", "functions", "inclusive_time"), ("calls", "calls", "time")]
    {
        let row = row_of(&input.json(command)[table], "wait_for_disk");
        assert!(number(&row[traced]).max(number(&row["own_real_time"])) < 10_000, "{row}");
        assert_eq!(number(&row["real_time"]) / 100_000, SLEEP / 100_000);
    }
}
