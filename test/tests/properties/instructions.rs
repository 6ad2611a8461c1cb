//! The instruction iterators give what the walker gives, block by block.

use crate::{
    for_seeds,
    sharing::{Process, any_processes},
};
use fastrand::Rng;
use libipt::{
    Config, Error,
    code::Instruction,
    flow::{Decoder, Detail, Options, Step, Stream},
    image::Image,
};
use libipt_tests::{
    agreement::{Case, Variant},
    encode,
    generate::{Knobs, damage_code, damage_trace, generate, image_of},
};
use std::collections::VecDeque;

type Listing = Vec<Result<Instruction, Error>>;

/// What the blocks of `source` hold, each decoded every time that it runs.
fn walk<S: Iterator<Item = Result<Step, Error>>>(
    mut source: S,
    decoder: fn(&S) -> &Decoder,
) -> Listing {
    let mut listing = Vec::new();
    while let Some(step) = source.next() {
        match step {
            Ok(Step::Block(block)) => listing.extend(decoder(&source).instructions(&block).map(Ok)),
            Ok(step) => assert_eq!(step.instruction_count(), 0),
            Err(error) => listing.push(Err(error)),
        }
    }
    listing
}

#[track_caller]
fn assert_lists(
    found: impl Iterator<Item = Result<Instruction, Error>>,
    expected: &[Result<Instruction, Error>],
) {
    let mut count = 0;
    for item in found {
        assert_eq!(Some(&item), expected.get(count), "after {count}");
        count += 1;
    }
    assert_eq!(count, expected.len());
}

fn in_any_way(mut options: Options, rng: &mut Rng) -> Options {
    let Variant { detail, threads, cache_size, share_code, portable, .. } = Variant::random(rng);
    options.detail = detail;
    options.threads = threads;
    options.cache_size = cache_size;
    options.share_code = share_code;
    options.portable = portable;
    options
}

#[test]
fn instructions_and_errors_are_the_walkers_with_any_options_and_from_any_step() {
    let mut errors = 0;
    for_seeds(300, |rng| {
        let knobs = Knobs::random(rng, 10_000);
        let mut run = generate(rng.u64(..), &knobs);
        for _ in 0..[0, 1, 20][rng.usize(..3)] {
            match rng.u8(..4) {
                0 => damage_code(rng, &mut run.sections),
                _ => drop(damage_trace(rng, &mut run.trace)),
            }
        }
        let case = Case::new(run.trace, run.config, image_of(&run.sections)).varied(rng);
        let stream = || Stream::new(case.trace.clone(), &case.config, case.images[0].clone());
        let expected = walk(Decoder::new(stream(), case.options), |it| it);
        errors += expected.iter().filter(|it| it.is_err()).count();

        for steps in [0, rng.usize(..100)] {
            let mut decoder = Decoder::new(stream(), in_any_way(case.options, rng));
            let taken = decoder.by_ref().take(steps);
            let done: u64 = taken.map(|step| step.map_or(1, |it| it.instruction_count())).sum();
            assert_lists(decoder.into_instructions(), &expected[done as usize..]);
        }
    });
    assert!(errors > 0);
}

#[test]
fn long_blocks_and_long_traces_are_listed_whole() {
    for (longest_block, functions, length) in [(140_000, 2, 400_000), (4, 100, 3_000_000)] {
        let run = generate(1, &Knobs { longest_block, functions, length, ..Knobs::default() });
        for threads in [1, 3] {
            let mut options = Options::default();
            options.threads = threads;
            let instructions = Decoder::new(run.stream(), options).into_instructions();
            let ips = instructions.map(|instruction| instruction.unwrap().ip());
            assert!(ips.eq(run.addresses.iter().copied()), "{longest_block}, {threads}");
        }
    }
}

/// One decoder that turns to the next of several streams after each event.
struct Turns {
    decoder: Decoder,
    waiting: VecDeque<Stream>,
    gives_way: bool,
}

impl Turns {
    fn new(processes: &[Process], options: Options) -> Self {
        let nothing = Stream::new([], &Config::default(), Image::new());
        let waiting = processes.iter().map(Process::stream).collect();
        Self { decoder: Decoder::new(nothing, options), waiting, gives_way: false }
    }

    fn decoder(&self) -> &Decoder {
        &self.decoder
    }
}

impl Iterator for Turns {
    type Item = Result<Step, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.gives_way
            && let Some(next) = self.waiting.pop_front()
        {
            self.waiting.push_back(self.decoder.swap_stream(next));
        }
        loop {
            if let Some(step) = self.decoder.next() {
                self.gives_way = matches!(step, Ok(Step::Event(_)));
                return Some(step);
            }
            self.decoder.swap_stream(self.waiting.pop_front()?);
        }
    }
}

#[test]
fn shared_code_is_listed_at_the_addresses_of_each_process() {
    for_seeds(40, |rng| {
        let knobs = Knobs { interrupts: true, ..Knobs::random(rng, 5000) };
        let processes = any_processes(rng, &knobs, 3);
        let expected = walk(Turns::new(&processes, Options::default()), Turns::decoder);

        let mut options = Options::default();
        options.detail = Detail::Transitions;
        options.share_code = true;
        options.cache_size = [usize::MAX, usize::MAX, 1 << 16][rng.usize(..3)];
        let turns = Turns::new(&processes, options);
        assert_lists(Decoder::instructions_from(turns, Turns::next, Turns::decoder), &expected);
    });
}

#[test]
fn more_code_than_the_iterator_keeps_is_listed_all_the_same() {
    use libipt::packet::{CompressedIp::Full, Packet};
    const NOPS: u64 = 60_000;
    // nop; ...; jmp rax, entered at each of the first addresses: three million instructions, twice.
    let starts = || (0..100).map(|visit| 0x1000 + visit % 50);
    let mut image = Image::new();
    image.map(0x1000, [vec![0x90; NOPS as usize], vec![0xff, 0xe0]].concat());
    let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
    let header = [Packet::Psb, mode, Packet::Fup(Full(0x1000)), Packet::PsbEnd];
    let jumps = starts().skip(1).map(|start| Packet::Tip(Full(start)));
    let packets = header.into_iter().chain(jumps).chain([Packet::TipPgd(Full(0))]);
    let trace = encode(&Vec::from_iter(packets));
    let decoder = Decoder::new(Stream::new(trace, &Config::default(), image), Options::default());
    let ips = decoder.into_instructions().map(|instruction| instruction.unwrap().ip());
    assert!(ips.eq(starts().flat_map(|start| start..=0x1000 + NOPS)));
}
