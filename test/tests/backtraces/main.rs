//! ptstat's call stacks beside gdb's, at sampled instructions of optimised programs.
//!
//! `cargo test --test backtraces -- --ignored --nocapture` prints the share that agrees, and the
//! kinds of the rest. `BACKTRACE_SAMPLES` sets the number of samples in each program.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]

mod functions;
mod gdb;
mod kinds;
mod ours;
mod programs;

use std::{
    collections::{BTreeMap, BTreeSet},
    process::Command,
    thread,
};

use functions::Functions;
use kinds::{Judge, Kind};
use programs::{PROGRAMS, Program, Run};

const SAMPLES_IN_A_PROGRAM: usize = 200;
const SEED: u64 = 1;
const LEAST_PERCENT_THAT_AGREES: usize = 94;

#[test]
#[ignore = "needs gdb, readelf, c++ and the C library's debug symbols"]
fn stacks_agree_with_gdb() {
    let outcomes = thread::scope(|scope| {
        let threads = PROGRAMS.each_ref().map(|program| scope.spawn(|| compare(program)));
        threads.map(|thread| thread.join().unwrap())
    });
    let all: Vec<_> = outcomes.iter().flat_map(|outcome| outcome.kinds.clone()).collect();
    print_table(&outcomes, &all);
    for Outcome { name, unexplained, .. } in &outcomes {
        assert!(unexplained.is_empty(), "{name}:\n{}", unexplained.join("\n"));
    }
    let percent = 100 * count(&all, Kind::Agrees) / all.len();
    assert!(percent >= LEAST_PERCENT_THAT_AGREES, "only {percent}% agree");
}

struct Outcome {
    name: &'static str,
    /// Of each sample.
    kinds: Vec<Kind>,
    /// What differs without a known reason, for people.
    unexplained: Vec<String>,
}

fn compare(program: &Program) -> Outcome {
    let run = program.record();
    let steps = choose_steps(&run);
    let ours = ours::stacks(run.folder(), &steps);
    let frames = || ours.iter().flatten();
    let entries = frames().map(|frame| run.ips[frame.first_step]).collect();
    // Where gdb fails, what it said when each frame began is the second opinion.
    let stops = frames().map(|frame| frame.began).chain(steps.iter().copied()).collect();
    let seen = gdb::replay(&run, stops, &entries);
    let functions = Functions::new(&seen);
    let judge = Judge { run: &run, seen: &seen, functions: &functions };

    let mut outcome = Outcome { name: run.name, kinds: Vec::new(), unexplained: Vec::new() };
    outcome.unexplained.extend(judge.split_functions(frames()));
    for (&step, ours) in steps.iter().zip(&ours) {
        let kind = judge.kind(step, ours);
        outcome.kinds.push(kind);
        outcome.unexplained.extend((kind == Kind::Unexplained).then(|| judge.show(step, ours)));
    }
    outcome
}

/// Half are drawn from all steps, as a profile weighs them. The others are drawn from all
/// addresses that ran, so that code which runs once is not drowned by loops.
fn choose_steps(run: &Run) -> Vec<usize> {
    let wanted = std::env::var("BACKTRACE_SAMPLES")
        .map_or(SAMPLES_IN_A_PROGRAM, |text| text.parse().expect("a number of samples"));
    let steps = 0..run.ips.len();
    let mut by_address = BTreeMap::<_, Vec<_>>::new();
    steps.clone().for_each(|step| by_address.entry(run.ips[step]).or_default().push(step));
    let by_address = Vec::from_iter(by_address.into_values());

    let (mut rng, mut chosen) = (fastrand::Rng::with_seed(SEED), BTreeSet::new());
    while chosen.len() < wanted.min(steps.len()) {
        chosen.insert(if chosen.len() % 2 == 0 {
            rng.usize(steps.clone())
        } else {
            let hits = &by_address[rng.usize(..by_address.len())];
            hits[rng.usize(..hits.len())]
        });
    }
    chosen.into_iter().collect()
}

fn count(kinds: &[Kind], kind: Kind) -> usize {
    kinds.iter().filter(|&&other| other == kind).count()
}

fn print_table(outcomes: &[Outcome], all: &[Kind]) {
    let names: String = outcomes.iter().map(|outcome| format!("{:>11}", outcome.name)).collect();
    println!("{names}{:>16}", format!("Of {}", all.len()));
    for &kind in BTreeSet::from_iter(all) {
        let counts = outcomes.iter().map(|it| format!("{:>11}", count(&it.kinds, kind)));
        let (counts, total) = (String::from_iter(counts), count(all, kind));
        let percent = 100.0 * total as f64 / all.len() as f64;
        println!("{counts}{total:>9}{percent:>6.1}%  {}", kind.meaning());
    }
}

/// The standard output of a command that must succeed.
#[track_caller]
fn run(command: &mut Command) -> Vec<u8> {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
