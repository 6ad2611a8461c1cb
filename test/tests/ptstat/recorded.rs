//! ptstat on real programs, recorded in software.

use crate::{
    plain::{self, Executed, by_function, sums},
    support::{Input, number, rows},
};
use libipt::flow::Step;
use libipt_recorder::record::{Options, Timing, clock::CYCLES_PER_NS};
use libipt_recording::{
    Item, Reader, Selection,
    perf::{CodeSearch, PerfData},
    symbols::Symbolizer,
};
use libipt_tests::{RecordedProgram, record_program};
use std::collections::{BTreeMap, BTreeSet};

fn input(program: &RecordedProgram) -> Input {
    Input::perf_data(&program.perf_data, program.home())
}

/// What ran at its own addresses, and the same with each place in a file where it first ran.
fn executed(program: &RecordedProgram) -> (Vec<Executed>, Vec<Executed>) {
    let mut search = CodeSearch::default();
    search.build_id_cache = Some(program.home().join(".debug"));
    let symbolizer = Symbolizer::new(&search);
    let input = libipt_recording::Input::perf(&PerfData::open(&program.perf_data).unwrap(), search);
    let mut reader = Reader::new(&input, Default::default(), &Selection::default());
    let mut ran = Vec::new();
    let mut where_first = Vec::new();
    let mut first_addresses = BTreeMap::new();
    let mut names = BTreeMap::new();
    while let Some(item) = reader.next() {
        let Item::Step(Step::Block(block)) = item else { continue };
        for code in reader.decoder().instructions(&block) {
            let location = reader.space().locate(code.ip()).unwrap();
            let piece = (location.file.name().to_owned(), symbolizer.region(location).start);
            let name: &String = names.entry(piece).or_insert_with(|| {
                let whole = symbolizer.routine(reader.space(), location, None);
                whole.and_then(|it| it.name).unwrap_or("[unknown]".into())
            });
            let executed =
                || Executed::new(&code, (location.file.name(), name), || block.taken().unwrap());
            let place = (location.file.name().to_owned(), location.offset);
            let first = *first_addresses.entry(place).or_insert(code.ip());
            ran.push(executed());
            where_first.push(Executed { ip: first, ..executed() });
        }
    }
    assert_eq!(sums(&ran, |it| it.ip, |_| 1), sums(&program.recorded.ran, |it| it.ip, |_| 1));
    (ran, where_first)
}

/// Records a program, checks its figures, and returns the calls of each stack.
fn checked(name: &str) -> Option<(RecordedProgram, BTreeMap<String, u64>)> {
    let program = record_program(name, &Options::default())?;
    let input = input(&program);
    let (ran, where_first) = executed(&program);
    let has_processes = rows(&input.json("count --by thread")["threads"])
        .map(|row| number(&row["pid"]))
        .collect::<BTreeSet<_>>()
        .len()
        > 1;
    plain::check_counts(&input, if has_processes { &where_first } else { &ran });
    plain::check_own_instructions(&input, &ran);
    plain::check_samples(&input, &ran, &[(0, "all", 1000), (6, "user", 97)]);
    let mut calls = BTreeMap::new();
    for (stack, row) in input.stacks() {
        *calls.entry(stack).or_default() += number(&row["calls"]);
    }
    Some((program, calls))
}

/// The stacks that end in `function`, from `main` on, and their calls.
fn stacks_of(calls: &BTreeMap<String, u64>, function: &str) -> Vec<(String, u64)> {
    let stacks = calls.iter().filter(|(stack, _)| stack.ends_with(&format!(";{function}")));
    let from_main = |stack: &str| stack.find(";main").map_or(stack, |at| &stack[at + 1..]).into();
    stacks.map(|(stack, &calls)| (from_main(stack), calls)).collect()
}

#[track_caller]
fn assert_only_stack(calls: &BTreeMap<String, u64>, stack: &str, count: u64) {
    let function = stack.rsplit(';').next().unwrap();
    assert_eq!(stacks_of(calls, function), [(stack.into(), count)]);
}

#[test]
fn a_thousand_longjmps_leave_no_frames() {
    let (_, calls) = checked("longjmp").unwrap();
    assert_only_stack(&calls, "main;outer;middle;inner", 1000);
    assert_only_stack(&calls, "main;afterwards", 1);
    assert_only_stack(&calls, "main", 1);
}

#[test]
fn tail_calls_stubs_and_retpolines_take_over_their_frame() {
    let (program, calls) = checked("tail_calls").unwrap();
    assert_only_stack(&calls, "main;is_even", 10 * (51 + 4));
    assert_only_stack(&calls, "main;is_odd", 10 * (50 + 4));
    assert_only_stack(&calls, "main;strtol@plt", 10);
    assert_only_stack(&calls, "main;retpoline", 10);
    assert_only_stack(&calls, "main;own_address", 10);
    assert_only_stack(&calls, "main", 1);

    // To `flops`, what a function passes control on to is a callee.
    let input = input(&program);
    let own = by_function(&input.json("top")["functions"], "own");
    let inside = |name| number(&input.json(&format!("flops --function {name}"))["instructions"]);
    let all = ["forward", "retpoline", "is_even", "is_odd"].map(|name| own[name]);
    assert_eq!(inside("forward") + inside("retpoline"), all.iter().sum::<u64>());
}

#[test]
fn an_exception_unwinds_to_each_landing_pad() {
    let Some((_, calls)) = checked("exception") else { return };
    assert_only_stack(&calls, "main;demo::outer(int);demo::middle(int);demo::inner(int)", 3);
    assert_only_stack(&calls, "main;demo::outer(int);demo::middle(int);demo::Guard::~Guard()", 3);
    assert_only_stack(&calls, "main;__cxa_end_catch", 3);
    assert_only_stack(&calls, "main;demo::afterwards(int)", 1);
}

#[test]
fn a_signal_handler_runs_on_top_of_what_it_interrupts() {
    let (_, calls) = checked("signal").unwrap();
    let handlers = stacks_of(&calls, "handler");
    assert_eq!(handlers.iter().map(|it| it.1).sum::<u64>(), 5);
    assert!(handlers.contains(&("main;handler".into(), 3)), "{handlers:?}");
    let nested = handlers.iter().filter(|it| it.0.matches(";handler").count() == 2);
    assert_eq!(nested.count(), 1, "{handlers:?}");
    assert_only_stack(&calls, "main;setitimer", 1);
    assert_only_stack(&calls, "main", 1);
}

#[test]
fn each_thread_has_its_own_stack_and_counts() {
    let (program, calls) = checked("threads").unwrap();
    let adds = stacks_of(&calls, "add");
    assert!(
        matches!(&adds[..], [(stack, 120)] if stack.ends_with("start_thread;work;add")),
        "{adds:?}"
    );

    let input = input(&program);
    let expected = sums(&program.recorded.ran, |it| u64::from(it.task.tid), |_| 1);
    let answer = input.json("count -e PAPI_TOT_INS --by thread");
    let count = |row: &&serde_json::Value| number(&row["counts"]["PAPI_TOT_INS"]);
    assert_eq!(sums(rows(&answer["threads"]), |row| number(&row["tid"]), count), expected);
    for (tid, count) in expected {
        assert_eq!(number(&input.json(&format!("flops --tid {tid}"))["instructions"]), count);
    }
}

#[test]
fn a_new_program_starts_a_new_stack() {
    let (_, calls) = checked("fork_exec").unwrap();
    let starts: BTreeSet<_> = calls.keys().filter(|stack| stack.ends_with("_start")).collect();
    assert_eq!(Vec::from_iter(starts), ["_start"]);
    assert!(calls["_start"] >= 2);
}

#[test]
fn libraries_at_the_same_address_keep_their_own_functions() {
    assert!(checked("dlopen").is_some());
}

#[test]
fn time_and_cycles_are_those_of_the_traced_code() {
    let options = Options { timing: Timing::Cyc, ..Options::default() };
    let program = record_program("static", &options).unwrap();
    // Each instruction takes a nanosecond, and the kernel takes much longer.
    let (input, instructions) = (input(&program), program.recorded.ran.len() as u64);
    let is_close = |found: u64, expected: u64| found.abs_diff(expected) <= expected / 100;
    let cycles = number(&input.json("count -e PAPI_TOT_CYC")["counts"]["PAPI_TOT_CYC"]);
    assert!(is_close(cycles, CYCLES_PER_NS * instructions), "{cycles} for {instructions}");
    let by_function = input.json("count -e PAPI_TOT_CYC --by function");
    assert_eq!(number(&by_function["counts"]["PAPI_TOT_CYC"]), cycles);

    let flops = input.json("flops");
    let time = number(&flops["process_time"]);
    assert!(is_close(time, instructions), "{time} for {instructions}");
    assert!(number(&flops["real_time"]) > time + 1000);
    let top = input.json("top");
    assert_eq!(rows(&top["functions"]).map(|row| number(&row["own_time"])).sum::<u64>(), time);

    let probes = &input.json("sample -e PAPI_TOT_CYC-all-100 --every 50ns")["probes"];
    assert_eq!(number(&probes["PAPI_TOT_CYC-all-100"]["samples"]), cycles / 100);
    assert_eq!(number(&probes["every-50ns"]["samples"]), time / 50);
}
