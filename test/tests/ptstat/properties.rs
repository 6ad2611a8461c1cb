//! ptstat on random programs.

use crate::{
    plain::{self, COUNTERS, Executed, by_function, sums},
    support::{Input, number},
};
use fastrand::Rng;
use libipt::{
    code::{Class, Instruction},
    flow::{Decoder, Detail, Options, Step},
};
use libipt_tests::generate::{Generated, Knobs, damage_trace, generate};
use ptstat::{Counter, Tally};
use std::collections::{BTreeMap, BTreeSet};

/// One of each analysis that needs no time.
pub(crate) const COMMANDS_WITH_WORKERS: [&str; 5] = [
    "mix --json",
    "count --by function --json",
    "top --flat --json",
    "sample -e br_tkn-all-9973 --by address --json",
    "export",
];

pub(crate) fn input(run: &Generated) -> Input {
    let sections: Vec<_> = run.sections.iter().map(|it| (it.address, &it.bytes[..])).collect();
    Input::raw(&run.trace, &sections, &run.functions)
}

fn instructions(run: &Generated) -> Vec<Instruction> {
    let decoded = Decoder::new(run.stream(), Options::default()).into_instructions();
    let decoded: Vec<_> = decoded.map(Result::unwrap).collect();
    assert!(decoded.iter().map(Instruction::ip).eq(run.addresses.iter().copied()));
    decoded
}

pub(crate) fn executed(run: &Generated) -> Vec<Executed> {
    let mut outcomes = run.outcomes.iter();
    let describe = |code: &Instruction| {
        let function = run.functions.iter().find(|function| function.1.contains(&code.ip()));
        let name = function.map_or("[unknown]", |function| &function.0);
        Executed::new(code, ("program", name), || *outcomes.next().unwrap())
    };
    instructions(run).iter().map(describe).collect()
}

#[test]
fn counters_samples_and_functions_equal_a_plain_computation() {
    for seed in 0..24 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let run = generate(seed, &Knobs::random(&mut rng, 20_000));
        let (input, ran) = (input(&run), executed(&run));
        plain::check_counts(&input, &ran);
        plain::check_own_instructions(&input, &ran);
        let probes = [("all", 200..900), ("user", 2..200), ("kernel", 1..20)]
            .map(|(mode, periods)| (rng.usize(..COUNTERS.len()), mode, rng.u64(periods)));
        plain::check_samples(&input, &ran, &probes[..=seed as usize % 3]);
    }
}

#[test]
fn call_stacks_equal_those_of_a_plain_stack() {
    for seed in 0..24 {
        println!("seed {seed}");
        let knobs = Knobs::random(&mut Rng::with_seed(seed), 20_000);
        // These would take more than pushing at calls and popping at returns.
        let (interrupts, disable, overflow, transactions, retpolines) = Default::default();
        let run = generate(
            seed,
            &Knobs { interrupts, disable, overflow, transactions, retpolines, ..knobs },
        );
        let (input, ran) = (input(&run), executed(&run));

        let is_inner_label = |name: &str, target: Option<u64>| {
            let range = &run.functions.iter().find(|function| function.0 == name).unwrap().1;
            target.is_some_and(|target| target != range.start && range.contains(&target))
        };
        let (mut callers, mut stacks) = (Vec::new(), BTreeMap::<String, u64>::new());
        let mut inclusive = BTreeMap::<String, (u64, u64)>::new();
        for (code, executed) in instructions(&run).iter().zip(&ran) {
            let function = executed.function.as_str();
            let stack: Vec<_> = callers.iter().flatten().copied().chain([function]).collect();
            *stacks.entry(stack.join(";")).or_default() += 1;
            for function in BTreeSet::from_iter(stack) {
                inclusive.entry(function.into()).or_default().0 += 1;
            }
            inclusive.entry(executed.function.clone()).or_default().1 += executed.counts[10];
            match code.class() {
                Class::Call if code.target() == Some(code.end()) => {}
                // A call of a label inside the same function makes no frame.
                Class::Call if is_inner_label(function, code.target()) => callers.push(None),
                Class::Call | Class::IndirectCall | Class::FarCall => callers.push(Some(function)),
                Class::Return | Class::FarReturn => assert!(callers.pop().is_some()),
                _ => {}
            }
        }
        let found = sums(input.stacks(), |it| it.0.clone(), |it| number(&it.1["own_instructions"]));
        assert_eq!(found, stacks);
        let found = by_function(&input.json("top")["functions"], "inclusive");
        assert_eq!(found, sums(&inclusive, |it| it.0.clone(), |it| it.1.0));

        let outermost = input.json(&format!("flops --function {}", ran[0].function));
        assert_eq!(
            number(&outermost["fp_operations"]),
            inclusive.values().map(|it| it.1).sum::<u64>()
        );
    }
}

#[test]
fn interrupts_retpolines_and_aborts_leave_no_frame_behind() {
    for seed in 0..24 {
        let knobs = Knobs::random(&mut Rng::with_seed(seed), 20_000);
        let (interrupts, transactions, retpolines) = (true, true, true);
        let run = generate(
            seed,
            &Knobs { interrupts, transactions, retpolines, overflow: false, ..knobs },
        );
        // Only its own outermost frame runs the main loop, which nothing calls.
        let main = &run.functions.iter().find(|it| it.1.contains(&run.addresses[0])).unwrap().0;
        for (stack, row) in input(&run).stacks() {
            assert_eq!(stack.split(';').next(), Some(main.as_str()), "seed {seed}");
            assert!(row["function"] != **main || stack == *main, "seed {seed}: {stack}");
        }
    }
}

#[test]
fn replayed_runs_have_the_stacks_of_the_general_rules() {
    for seed in 0..32 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let knobs = Knobs { tsc: true, mtc: true, ..Knobs::random(&mut rng, 20_000) };
        let mut run = generate(seed, &knobs);
        // Wrong and missing symbols make calls and returns that do not fit, as damage does.
        match seed % 4 {
            1 => run.functions.clear(),
            2 => run.functions.retain(|_| rng.bool()),
            3 => run.functions.iter_mut().for_each(|it| it.1.start += u64::from(rng.bool())),
            _ => {}
        }
        if seed % 3 == 0 {
            damage_trace(&mut rng, &mut run.trace);
        }
        let input = input(&run);
        plain::check_replay(&input);
        plain::check_timed_replay(&input, &clock_flags(&run));
    }
}

/// A random trace with timing, which an even `seed` damages, and the flags for its clock.
pub(crate) fn timed_and_often_damaged(seed: u64) -> (Input, String, Rng) {
    println!("seed {seed}");
    let mut rng = Rng::with_seed(seed);
    let knobs = Knobs { tsc: true, mtc: true, ..Knobs::random(&mut rng, 20_000) };
    let mut run = generate(seed, &knobs);
    if seed.is_multiple_of(2) {
        damage_trace(&mut rng, &mut run.trace);
    }
    (input(&run), clock_flags(&run), rng)
}

pub(crate) fn clock_flags(run: &Generated) -> String {
    let clock = run.config.clock;
    format!(
        "--nom-freq {} --mtc-freq {} --cpuid-0x15.eax {} --cpuid-0x15.ebx {}",
        clock.nominal_freq, clock.mtc_freq, clock.cpuid_0x15_eax, clock.cpuid_0x15_ebx
    )
}

#[test]
fn the_answer_is_the_same_for_any_number_of_threads() {
    for seed in 0..4 {
        let mut rng = Rng::with_seed(seed);
        let knobs = Knobs { tsc: true, mtc: true, cyc: seed < 2, ..Knobs::random(&mut rng, 3000) };
        let mut run = generate(seed, &Knobs { length: 1_500_000, longest_block: 4, ..knobs });
        for _ in 0..seed % 2 * 20 {
            damage_trace(&mut rng, &mut run.trace);
        }
        let (input, clock) = (input(&run), clock_flags(&run));
        for command in ["top", "calls", "sample -e br_ins-all-997 --every 1ms --by stack"] {
            let answer =
                |threads| input.text(&format!("{command} --json {clock} --threads {threads}"));
            assert!(answer(1) == answer(3), "seed {seed}: {command}");
        }

        // Workers only start far ahead of the main thread.
        run.trace = run.trace.repeat((4_usize << 20).div_ceil(run.trace.len()));
        let input = self::input(&run);
        for command in COMMANDS_WITH_WORKERS {
            let alone = input.text(&format!("{command} --threads 1"));
            assert!(alone == input.text_with_workers(command), "seed {seed}: {command}");
        }
        // So they do for a command that needs the time.
        let command = format!("top --json {clock}");
        let alone = input.text(&format!("{command} --threads 1"));
        assert!(alone == input.text_with_workers(&command), "seed {seed}: {command}");
    }
}

#[test]
fn a_tally_survives_the_decoder_forgetting_its_blocks() {
    let run = generate(1, &Knobs { length: 100_000, functions: 200, ..Knobs::default() });
    let mut options = Options::default();
    (options.detail, options.cache_size) = (Detail::Transitions, 0);
    let (mut decoder, mut tally, mut flushes) =
        (Decoder::new(run.stream(), options), Tally::new(), 0);
    while let Some(step) = decoder.next() {
        flushes += usize::from(step == Ok(Step::CacheFull));
        tally.add(&step.unwrap(), &decoder);
    }
    assert!(flushes > 0);
    let (totals, ran) = (tally.totals(&decoder), executed(&run));
    for (index, name) in COUNTERS.iter().enumerate() {
        let expected = ran.iter().map(|executed| executed.counts[index]).sum();
        assert_eq!(totals.count(name.parse().unwrap()), Some(expected), "{name}");
    }
    assert_eq!(totals.count(Counter::Cycles), None);
}
