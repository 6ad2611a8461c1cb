//! `ptstat trace`.

use crate::{
    plain::by_function,
    properties::timed_and_often_damaged,
    support::{Input, number, text},
};
use serde_json::{Value, json};
use std::{collections::BTreeMap, process::Stdio};

/// The events of one thread as `caller(callee() other())`.
pub(crate) fn outline(events: &[Value]) -> String {
    let word = |event: &Value| match text(&event["event"]).as_str() {
        "call" => format!("{}(", text(&event["function"])),
        "resume" => format!("...{}(", text(&event["function"])),
        "return" if event["whole"] == true => ")".into(),
        "return" => "...)".into(),
        "ptwrite" => text(&event["value"]),
        other => other.into(),
    };
    Vec::from_iter(events.iter().map(word)).join(" ").replace("( ", "(").replace(" )", ")")
}

/// Checks depths, times and durations, and returns the calls of each function.
pub(crate) fn check_nesting(events: &[Value]) -> BTreeMap<String, u64> {
    let mut threads = BTreeMap::<_, (Option<u64>, Vec<&Value>)>::new();
    let mut calls = BTreeMap::new();
    for event in events {
        let (now, stack) = threads.entry(event["tid"].as_u64()).or_default();
        assert!(std::mem::replace(now, event["time"].as_u64()) <= *now, "{event}");
        if event["event"] == "return" {
            let entry = stack.pop().expect("a frame is open");
            assert_eq!(event["function"], entry["function"]);
            let duration = now.zip(entry["time"].as_u64()).map(|(end, start)| end - start);
            assert_eq!(event["duration"].as_u64(), duration);
        }
        assert_eq!(event["depth"], stack.len(), "{event}");
        if event["event"] == "call" {
            *calls.entry(text(&event["function"])).or_default() += 1;
        }
        if event["event"] == "call" || event["event"] == "resume" {
            stack.push(event);
        }
    }
    assert!(threads.values().all(|(_, stack)| stack.is_empty()));
    calls
}

/// `work` waits 3 us in the kernel. An overflow then hides its end, and the start of `late`.
fn eventful() -> Input {
    Input::assembled(
        &[
            ("main", "call quick; call work; call late; in_main: nop; end: hlt"),
            ("quick", "ptwrite eax; ret"),
            ("work", "call quick; syscall; resumed: jz lost; lost: ret"),
            ("late", "nop; in_late: ret"),
        ],
        "tsc(2000); tip.pge(3: %main); ptw(0: 7); tsc(2100); tnt(t); ptw(0: 0x2a); tsc(2300); tnt(t); \
         tsc(4000); tip.pgd(0: 0); tsc(10000); tip.pge(3: %resumed); tnt(t); tsc(2500000); ovf(); \
         fup(3: %in_late); tsc(7000000); tip(3: %in_main); fup(3: %end); tip.pgd(0: 0)",
    )
}

#[test]
fn the_table_has_durations_gaps_and_values() {
    let expected = "            \
            time     tid      duration  instructions  function
     0.000001000   trace                              main {
     0.000001000   trace                                quick {
     0.000001000   trace                                  [ptwrite: 0x7]
     0.000001050   trace         50 ns             2    } quick
     0.000001050   trace                                work {
     0.000001050   trace                                  quick {
     0.000001050   trace                                    [ptwrite: 0x2a]
     0.000001150   trace        100 ns             2      } quick
     0.000002000   trace      3.000 us                    [untraced]
     0.000005000   trace      3.950 us             5    } work [no return seen]
     0.000005000   trace      4.000 us             9  } main [no return seen]
     0.000005000   trace                              [gap: overflow]
     0.001250000   trace      2.250 ms             1  late [already running]
     0.003500000   trace          0 ns             1  main [already running] [no return seen]

1 gap (1 overflow), 0 errors: what ran there is not counted
";
    assert_eq!(eventful().text("trace --nom-freq 20"), expected);
}

#[test]
fn thinning_keeps_gaps_and_values_in_their_places() {
    let input = eventful();
    let rest = "gap ...late(...) ...main(...)";
    for (flags, expected) in [
        ("", format!("main(quick(0x7) work(quick(0x2a) untraced ...) ...) {rest}")),
        (" --depth 2", format!("main(quick(0x7) work(0x2a ...) ...) {rest}")),
        (
            " --min-time 100ns",
            "main(0x7 work(quick(0x2a) untraced ...) ...) gap ...late(...)".into(),
        ),
        (" --min-time 3.5us", "main(0x7 work(0x2a ...) ...) gap ...late(...)".into()),
        (" --min-time 1s", "0x7 0x2a gap".into()),
        (" --function quick --call 2", "quick(0x2a)".into()),
    ] {
        let events = input.json_lines(&format!("trace --nom-freq 20{flags}"));
        assert_eq!(outline(&events), expected, "{flags}");
        check_nesting(&events);
    }
    let events = input.json_lines("trace --nom-freq 20");
    let untraced = events.iter().find(|it| it["event"] == "untraced").unwrap();
    let members = ["function", "depth", "time", "duration"].map(|key| &untraced[key]);
    assert_eq!(json!(members), json!(["work", 2, 2000, 3000]));
}

#[test]
fn a_least_time_needs_a_unit_and_the_length_of_a_tick() {
    let input = eventful();
    let (status, message) = input.refusal("trace --min-time 10");
    assert!(status == 2 && message.contains("needs a unit"), "{message}");
    let output = input.run("trace --min-time 1us");
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(1) && message.contains("--nom-freq"), "{message}");
}

#[test]
fn calls_nest_and_are_those_of_the_profile_in_random_and_damaged_traces() {
    for seed in 0..12 {
        let (input, clock, _) = timed_and_often_damaged(seed);
        let events = input.json_lines(&format!("trace {clock}"));
        let mut calls = by_function(&input.json(&format!("top {clock}"))["functions"], "calls");
        calls.retain(|_, count| *count != 0);
        assert_eq!(check_nesting(&events), calls);
        // These programs have no debug information, so the other way to follow them changes nothing.
        assert!(input.json_lines(&format!("trace --inline {clock}")) == events);

        let thinned = input.json_lines(&format!("trace --depth 3 --min-time 200ns {clock}"));
        check_nesting(&thinned);
        let is_kept =
            |it: &&Value| number(&it["depth"]) < 3 && it["duration"].as_u64() >= Some(200);
        let returns = |events: &[Value]| {
            let timed = |it: &&Value| it["event"] == "return" && !it["duration"].is_null();
            Vec::from_iter(events.iter().filter(timed).cloned())
        };
        assert!(returns(&thinned).iter().eq(returns(&events).iter().filter(is_kept)));
    }
}

#[test]
fn names_stay_text() {
    let name = "a\"b\\c\x1b[2J\nd";
    let input =
        Input::assembled_as(&[("main", "syscall")], "tip.pge(3: %main); tip.pgd(0: 0)", |_| {
            Some(name.into())
        });
    assert_eq!(
        input.json_lines("trace")[0]["function"],
        input.json("top")["functions"][0]["function"]
    );
    let table = input.text("trace");
    assert!(table.lines().count() == 4 && !table.contains('\x1b'), "{table}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let mut command = Input::sample("server").command("trace");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}
