//! `ptstat backtrace` and `ptxed --last` on a real program that dies, against its source and addr2line.

use crate::support::{Input, address, number, rows, text};
use libipt_recorder::{
    perf::Buffers,
    record::{Options, Timing},
};
use libipt_tests::{Workshop, tool};
use serde_json::Value;

const SOURCE: &str = include_str!("../../programs/crashes.c");

struct Crashes(Workshop);

impl Crashes {
    fn built_with(flags: &str) -> Self {
        let workshop = Workshop::default();
        workshop.shell(&format!(
            "cc -g {flags} -static -pthread -fno-stack-protector -o crashes $SOURCES/crashes.c"
        ));
        Self(workshop)
    }

    fn record_with(&self, how: &str, options: &Options) -> Input {
        self.0.record(&format!("crashes {how}"), "perf.data", options);
        self.input()
    }

    /// The last recording.
    fn input(&self) -> Input {
        Input::perf_data(&self.0.path("perf.data"), self.0.home())
    }

    fn threads(&self, how: &str) -> Vec<Value> {
        threads(&self.record_with(how, &Options::default()), "")
    }

    /// What `ptxed --last` says of the last recording on standard error.
    fn last_words(&self) -> String {
        self.last_words_with(&[])
    }

    fn last_words_with(&self, flags: &[&str]) -> String {
        let mut ptxed = tool("ptxed");
        ptxed.args(flags);
        let output = ptxed.args(["--last", "5"]).arg(self.0.path("perf.data")).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    }

    /// Checks the functions and lines of the innermost frames against addr2line's for their address.
    fn check_innermost(&self, thread: &Value) {
        let ip = address(&thread["frames"][0]["address"]);
        let expected =
            self.0.shell(&format!("addr2line -fi -e crashes {ip:#x} | sed 's/ (disc.*//'"));
        let here = rows(&thread["frames"]).take_while(|it| address(&it["address"]) == ip);
        let line = |it: &Value| {
            format!("{}\n{}:{}\n", text(&it["function"]), text(&it["source"]), it["line"])
        };
        assert_eq!(String::from_iter(here.map(line)), expected);
    }
}

fn threads(input: &Input, flags: &str) -> Vec<Value> {
    rows(&input.json(format!("backtrace {flags}").trim_end())["threads"]).cloned().collect()
}

/// The frames in crashes.c, each as the comment on its line. That starts with the function's name.
fn marks(thread: &Value) -> Vec<String> {
    let is_ours = |it: &&Value| it["source"].as_str().is_some_and(|it| it.ends_with("/crashes.c"));
    let mark = |frame: &Value| {
        let line = SOURCE.lines().nth(number(&frame["line"]) as usize - 1).unwrap();
        let mark = line.split_once("/* ").map_or(line, |it| it.1.trim_end_matches(" */"));
        let function = text(&frame["function"]);
        assert_eq!(frame["inlined"], ["peek", "die"].contains(&function.as_str()), "{frame}");
        if mark.starts_with(&function) { mark.into() } else { function + "?" }
    };
    rows(&thread["frames"]).filter(is_ours).map(mark).collect()
}

const BAD_LOAD: [&str; 4] = ["peek", "load", "die load", "main"];

#[test]
fn frame_0_is_the_instruction_that_faulted() {
    for flags in ["-O0", "-O2"] {
        let program = Crashes::built_with(flags);
        let [thread] = &program.threads("load")[..] else { panic!() };
        assert_eq!(marks(thread), BAD_LOAD, "{flags}");
        assert_eq!(
            (&thread["state"], &thread["lacks_callers"]),
            (&"faulted".into(), &false.into())
        );
        assert_eq!(rows(&thread["frames"]).last().unwrap()["function"], "_start");
        program.check_innermost(thread);

        let (words, innermost) = (program.last_words(), &thread["frames"][0]);
        let (tid, at) = (&thread["tid"], text(&innermost["address"]));
        assert!(words.contains(&format!("tid {tid}, crashes]")), "{words}");
        assert!(
            words.contains(&format!("tid {tid} faulted or was killed at {at} in load+")),
            "{words}"
        );
        assert!(
            words.contains(&format!("crashes.c:{}): mov eax, dword ptr [rax]", innermost["line"])),
            "{words}"
        );

        // A call, a jump or a return that leads nowhere keeps the function that made it.
        for (how, mark, caller, to) in [
            ("call", "call", "die call", Some(0)),
            ("jump", "jump", "die jump", Some(0)),
            ("smash1234", "smash", "die smash", Some(0x1234)),
            ("smash-100", "smash", "die smash", Some(!0xff)),
            // The processor refuses to return to an address that is not canonical.
            ("smash4141414141414141", "smash", "die smash", None),
        ] {
            let thread = &program.threads(how)[0];
            assert_eq!(marks(thread), [mark, caller, "main"], "{flags} {how}");
            assert_eq!(thread["state"], "faulted", "{flags} {how}");
            let innermost = &thread["frames"][0];
            match to {
                Some(to) => {
                    assert_eq!(
                        (address(&innermost["address"]), &innermost["file"]),
                        (to, &Value::Null)
                    );
                    assert!(
                        program.last_words().contains(&format!("{to:#x}, where no code is mapped"))
                    );
                }
                None => program.check_innermost(thread),
            }
        }
    }
}

#[test]
fn abort_and_handlers_lie_on_the_code_that_caused_them() {
    let program = Crashes::built_with("-O2");
    // The call of `abort` is the last instruction of its function.
    let thread = &program.threads("abort")[0];
    assert_eq!(marks(thread), ["give_up", "die abort", "main"]);
    assert_eq!(thread["state"], "aborted");

    let thread = &program.threads("report")[0];
    assert_eq!(marks(thread), ["report", "peek", "load", "die load", "main"]);
    let interrupted = rows(&thread["frames"]).filter(|it| it["interrupted"] == true);
    assert_eq!(Vec::from_iter(interrupted.map(|it| text(&it["function"]))), ["peek", "load"]);

    let thread = &program.threads("again")[0];
    assert_eq!(
        (marks(thread), &thread["frames"][0]["function"]),
        (BAD_LOAD.map(Into::into).into(), &"peek".into())
    );
    assert!(program.last_words().contains("faulted or was killed"));

    let thread = &program.threads("never")[0];
    assert_eq!((&thread["state"], &thread["exited"]), (&"system_call".into(), &true.into()));
    assert!(rows(&thread["frames"]).any(|it| it["function"] == "exit"));
    assert!(!program.last_words().contains("fault"));
}

#[test]
fn the_thread_that_crashed_comes_before_those_that_it_took_along() {
    let program = Crashes::built_with("-O2");
    let per_thread = Options { buffers: Buffers::PerThread, ..Options::default() };
    let untimed = Options { timing: Timing::Off, ..per_thread.clone() };
    for options in [Options::default(), per_thread, untimed] {
        for (how, state, expected) in [
            ("thread", "faulted", &["peek", "load", "work"][..]),
            ("thread-abort", "aborted", &["give_up", "work"]),
        ] {
            let threads = threads(&program.record_with(how, &options), "");
            assert_eq!(marks(&threads[0]), expected, "{options:?}");
            assert_eq!(threads[0]["state"], state, "{options:?}");
            let mut others = Vec::from_iter(threads[1..].iter().map(|it| marks(it).remove(0)));
            others.sort();
            assert_eq!(others, ["in_thread", "spin?"], "{options:?}");
            assert!(threads[1..].iter().all(|it| it["state"] != "faulted"), "{options:?}");
            assert!(threads.iter().all(|it| it["lacks_callers"] == false), "{options:?}");
        }
    }

    let threads = program.threads("thread");
    let spinner = threads.iter().find(|it| it["state"] == "interrupted").unwrap();
    let words = program.last_words_with(&["--tid", &spinner["tid"].to_string()]);
    assert!(words.contains(&format!("was ended after tid {},", threads[0]["tid"])), "{words}");

    // A parent outlives its child, which has the callers that it was forked with.
    let [parent, child] = &program.threads("child")[..] else { panic!() };
    assert_eq!([&parent["state"], &child["state"]], ["system_call", "faulted"]);
    assert_eq!(marks(child), BAD_LOAD);
}

#[test]
fn a_thread_that_another_ended_has_not_faulted() {
    let program = Crashes::built_with("-O2");
    let untimed =
        Options { buffers: Buffers::PerThread, timing: Timing::Off, ..Options::default() };
    for (how, options) in [
        ("along", Options::default()),
        ("along", untimed.clone()),
        ("along-exec", Options::default()),
    ] {
        let answer = program.record_with(how, &options).json("backtrace");
        let states = Vec::from_iter(rows(&answer["threads"]).map(|it| text(&it["state"])));
        assert_eq!(states.iter().filter(|it| *it == "interrupted").count(), 1, "{how}: {states:?}");
        // Only the C library lacks lines, and it is part of a program that has them.
        assert!(!answer["notes"].to_string().contains("-g"), "{}", answer["notes"]);
        assert!(!program.last_words().contains("faulted"), "{how} {options:?}");
    }
    let threads = threads(&program.record_with("thread", &untimed), "");
    let spinner = threads.iter().find(|it| marks(it)[0] == "spin?").unwrap();
    assert!(!program.last_words_with(&["--tid", &spinner["tid"].to_string()]).contains("faulted"));
}

#[test]
fn a_thread_that_went_on_in_lost_trace_has_not_faulted() {
    let program = Crashes::built_with("-O2");
    let input = program
        .record_with("never", &Options { slice: 200.try_into().unwrap(), ..Options::default() });
    let path = program.0.path("perf.data");
    let whole = std::fs::read(&path).unwrap();
    let mut cut_off = 0;
    for tenths in 3..10 {
        std::fs::write(&path, &whole[..whole.len() * tenths / 10]).unwrap();
        let answer = serde_json::from_slice(&input.run("backtrace --json").stdout);
        let answer: Value = answer.unwrap_or_default();
        let thread = &answer["threads"][0];
        assert_ne!(thread["state"], "faulted", "{tenths}");
        assert!(!program.last_words().contains("faulted"), "{tenths}");
        cut_off += usize::from(thread["state"] == "interrupted" && thread["cut_off"] == true);
    }
    assert_ne!(cut_off, 0);
}

#[test]
fn a_table_folds_the_recursion_that_overflowed_the_stack() {
    let program = Crashes::built_with("-O2");
    let input = program.record_with("overflow", &Options::default());
    let marks = marks(&threads(&input, "")[0]);
    // Each frame takes 16 of the stack's 65,536 bytes, of which the C library keeps a few thousand.
    assert!((3500..4096).contains(&marks.len()), "{}", marks.len());
    assert_eq!(marks[marks.len() - 3..], ["odd", "even", "overflow"]);
    let table = input.text("backtrace");
    assert!(table.lines().count() < 40 && table.contains(" more times\n"), "{table}");
    let row = table.lines().find(|line| line.contains(" overflow ")).unwrap();
    assert!(row.trim_start().starts_with(&format!("{} ", marks.len() - 1)), "{table}");
    assert!(!input.text("backtrace --json").contains("endless recursion"));

    let answer = program.record_with("endless", &Options::default()).json("backtrace");
    assert_eq!(answer["threads"][0]["frames"][0]["function"], "endless");
    assert!(text(&answer["notes"][0]).contains("endless recursion"), "{answer}");
}

#[test]
fn the_stack_is_that_at_the_end_of_what_is_selected() {
    let program = Crashes::built_with("-O2");
    let options = Options { timing: Timing::Cyc, ..Options::default() };
    let recorded = program.0.record("crashes overflow", "perf.data", &options);
    let input = program.input();
    let whole = threads(&input, "");
    let tid = &whole[0]["tid"];

    let [even] = &threads(&input, "--function even --call 3")[..] else { panic!() };
    assert_eq!(even["frames"], whole[0]["frames"], "the call never returns");
    let [setter] = &threads(&input, "--function pthread_attr_init")[..] else { panic!() };
    assert_eq!(setter["frames"][0]["function"], "pthread_attr_init");
    assert_eq!(marks(setter), ["in_thread?", "die?", "main"]);

    // The main thread waits in `pthread_join` from its last instruction on.
    let main = recorded.ran[0].task;
    let joined = recorded.ran.iter().rfind(|it| it.task == main).unwrap();
    let then = threads(&input, &format!("--to {}ns", joined.time + 1));
    let waiting = then.iter().find(|it| it["tid"] == main.tid).unwrap();
    assert_eq!(address(&waiting["frames"][0]["address"]), joined.ip);
    assert_eq!(marks(waiting), ["in_thread", "die?", "main"]);
    assert!(then.iter().all(|it| it["exited"] == false && it["state"] != "faulted"));
    assert!(then.is_sorted_by_key(|it| std::cmp::Reverse(number(&it["time"]))));

    // A window has the callers from before it.
    let late =
        threads(&input, &format!("--tid {tid} --from {}ns", number(&whole[0]["time"]) - 500));
    assert_eq!(late[0]["frames"], whole[0]["frames"]);
}
