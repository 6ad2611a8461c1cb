//! The decoder finds what ran, in every way of decoding, and damage stays local.

use crate::for_seeds;
use fastrand::Rng;
use libipt::{
    Config, Trace,
    event::EventKind,
    flow::{Decoder, Detail, Options, Step, Stream},
    image::Image,
    packet::{CompressedIp::Full, Packet, Tnt},
};
use libipt_tests::{
    agreement::{Case, Covered, Variant, compare},
    encode,
    generate::{Generated, Knobs, damage_code, damage_trace, generate, image_of},
};

fn any_run(rng: &mut Rng, length: usize) -> Generated {
    let knobs = Knobs::random(rng, length);
    generate(rng.u64(..), &knobs)
}

fn addresses(stream: Stream, options: Options) -> Vec<u64> {
    let instructions = Decoder::new(stream, options).into_instructions();
    instructions.flatten().map(|instruction| instruction.ip()).collect()
}

#[track_caller]
fn assert_same(decoded: &[u64], truth: &[u64]) {
    let same = decoded.iter().zip(truth).take_while(|(a, b)| a == b).count();
    let around = |list: &[u64]| list[same.saturating_sub(2)..list.len().min(same + 3)].to_vec();
    assert!(decoded == truth, "after {same}: {:x?}, not {:x?}", around(decoded), around(truth));
}

fn assert_decodes_exactly(run: &Generated, options: Options) {
    let (mut ips, mut outcomes, mut payloads) = (Vec::new(), Vec::new(), Vec::new());
    let mut decoder = Decoder::new(run.stream(), options);
    while let Some(step) = decoder.next() {
        match step.unwrap() {
            Step::Block(block) => {
                ips.extend(decoder.instructions(&block).map(|instruction| instruction.ip()));
                outcomes.extend(block.taken());
            }
            Step::Event(event) => {
                if let EventKind::PtWrite { payload, .. } = event.kind() {
                    payloads.push(payload);
                }
            }
            _ => {}
        }
    }
    assert_same(&ips, &run.addresses);
    assert!(outcomes == run.outcomes, "branch outcomes differ");
    assert_eq!(payloads, run.payloads);
    assert_eq!(decoder.stream().coverage().skipped_bytes, 0);
}

#[test]
fn the_decoder_lists_what_ran() {
    for_seeds(500, |rng| {
        let run = any_run(rng, 10_000);
        let options = Case::new([], run.config.clone(), run.image()).varied(rng).options;
        assert_decodes_exactly(&run, options);
    });
}

#[test]
fn decoding_can_start_at_any_psb() {
    for_seeds(200, |rng| {
        let knobs = Knobs { compression_across_psbs: false, ..Knobs::random(rng, 10_000) };
        let run = generate(rng.u64(..), &knobs);
        let psb = rng.choice(&run.psbs).unwrap();
        let decoded = addresses(run.stream().start_at(psb.offset as u64), Options::default());
        assert_same(&decoded, &run.addresses[psb.executed..]);
    });
}

/// The run with a second, slightly different image, and with `faults` in its trace or code.
fn case_of(rng: &mut Rng, mut run: Generated, faults: usize) -> Case {
    for _ in 0..faults {
        match rng.u8(..4) {
            0 => damage_code(rng, &mut run.sections),
            _ => drop(damage_trace(rng, &mut run.trace)),
        }
    }
    let mut case = Case::new(run.trace, run.config, image_of(&run.sections)).varied(rng);
    if faults > 0 {
        damage_code(rng, &mut run.sections);
    }
    case.images.push(image_of(&run.sections));
    case
}

#[track_caller]
fn assert_agreement(case: &Case, variants: &[Variant]) -> Covered {
    compare(case, variants).unwrap_or_else(|difference| panic!("{difference}\n{:?}", case.options))
}

fn usual_and_random_variants(rng: &mut Rng) -> [Variant; 4] {
    let [listed, counted] = [Detail::Transitions, Detail::Counts].map(Variant::plain);
    [
        Variant { marks: rng.bool(), ..listed },
        Variant { portable: rng.bool(), marks: rng.bool(), ..counted },
        Variant::random(rng),
        Variant::random(rng),
    ]
}

#[test]
fn fast_loop_and_walker_agree() {
    let (mut all, mut fast, mut clears) = (0, 0, 0);
    for_seeds(150, |rng| {
        let run = any_run(rng, 20_000);
        let length = run.addresses.len() as u64;
        let covered = assert_agreement(&case_of(rng, run, 0), &usual_and_random_variants(rng));
        assert_eq!((covered.instructions, covered.errors), (length, 0));
        (all, fast) = (all + covered.instructions, fast + covered.on_fast_loop);
        let (listed, random) = (covered.stats[0], covered.stats[2]);
        assert_eq!(listed.cache_clears, 0);
        assert!(listed.blocks_read > 0 && listed.memory > 0, "{listed:?}");
        assert!(listed.runs_replayed == 0 || listed.transitions_built > 0, "{listed:?}");
        clears += random.cache_clears;
    });
    assert!(clears > 0, "no cache was ever full");
    assert!(fast > all / 2, "the fast loop decoded only {fast} of {all} instructions");
}

#[test]
fn fast_loop_and_walker_agree_on_damaged_input() {
    let mut errors = 0;
    for_seeds(400, |rng| {
        let (run, faults) = (any_run(rng, 10_000), rng.usize(1..20));
        let case = case_of(rng, run, faults);
        errors += assert_agreement(&case, &usual_and_random_variants(rng)).errors;
    });
    assert!(errors > 0);
}

/// A run that is full of events and timing packets, and has few that end a run.
fn eventful_run(rng: &mut Rng, length: usize) -> Generated {
    let knobs = Knobs {
        ptwrite: true,
        interrupts: true,
        disable: true,
        tsc: true,
        mtc: true,
        mode_switches: false,
        transactions: false,
        overflow: false,
        split_sections: false,
        psb_period: 16_384,
        ..Knobs::random(rng, length)
    };
    generate(rng.u64(..), &knobs)
}

#[test]
fn runs_go_through_events_and_mark_them_where_the_walker_has_them() {
    let (mut events, mut marked, mut times) = (0, 0, 0);
    for_seeds(150, |rng| {
        let run = eventful_run(rng, 20_000);
        let mut case = Case::new(run.trace.clone(), run.config.clone(), run.image());
        case.options.report_time = rng.bool();
        let variants = usual_and_random_variants(rng).map(|it| Variant { marks: true, ..it });
        let covered = assert_agreement(&case, &variants);
        assert_eq!((covered.instructions, covered.errors), (run.addresses.len() as u64, 0));
        events += covered.events;
        marked += covered.marked.0;
        times += covered.marked.1;
    });
    // One visit in four has a CBR packet, which ends a run.
    assert!(marked > events / 2 && times > 0, "{marked} of {events} events, {times} times");
}

#[test]
fn marks_agree_with_the_walker_on_damaged_input() {
    let mut errors = 0;
    for_seeds(300, |rng| {
        let (run, faults) = (eventful_run(rng, 10_000), rng.usize(..10));
        let case = Case { has_marks: true, ..case_of(rng, run, faults) };
        let variants = usual_and_random_variants(rng).map(|it| Variant { marks: true, ..it });
        errors += assert_agreement(&case, &variants).errors;
    });
    assert!(errors > 0);
}

#[test]
fn runs_with_marks_are_decoded_ahead() {
    let mut from_workers = 0;
    for_seeds(4, |rng| {
        let run = eventful_run(rng, 1_500_000);
        let mut case = Case::new(run.trace.clone(), run.config.clone(), run.image());
        case.options.report_time = true;
        let alone = Variant { marks: true, ..Variant::plain(Detail::Transitions) };
        let with_workers = Variant { threads: 3, share_code: rng.bool(), ..alone };
        let stats = assert_agreement(&case, &[alone, with_workers]).stats;
        assert!(stats[0].runs_prefetched > 0, "{stats:?}");
        from_workers += stats[1].runs_from_workers;
    });
    assert!(from_workers > 0);
}

#[test]
fn blocks_may_be_longer_than_their_counter() {
    for_seeds(3, |rng| {
        let longest_block = [65_534, 65_535, 140_000][rng.usize(..3)];
        let knobs = Knobs { longest_block, length: 400_000, functions: 2, ..Knobs::default() };
        let run = generate(rng.u64(..), &knobs);
        assert_decodes_exactly(&run, Options::default());
        assert_agreement(&case_of(rng, run, 0), &usual_and_random_variants(rng));
    });
}

#[test]
fn threads_agree_on_long_traces() {
    let mut from_workers = [0; 2];
    for_seeds(8, |rng| {
        let mut knobs = Knobs { longest_block: 10, ..Knobs::random(rng, 100_000) };
        let seed = rng.u64(..);
        // Long enough to be worth sharing out, whatever the density of this trace.
        knobs.length = knobs.length * (3 << 19) / generate(seed, &knobs).trace.len();
        let run = generate(seed, &knobs);
        assert!(run.trace.len() >= 1 << 20, "only {} bytes", run.trace.len());

        let faults = if rng.bool() { 0 } else { rng.usize(1..100) };
        let threaded = |detail, threads| Variant { threads, ..Variant::plain(detail) };
        let random = Variant { threads: 4, cache_size: 1 << 18, ..Variant::random(rng) };
        let variants = [threaded(Detail::Transitions, 2), threaded(Detail::Counts, 3), random];
        let covered = assert_agreement(&case_of(rng, run, faults), &variants);
        from_workers
            .iter_mut()
            .zip(covered.stats)
            .for_each(|(sum, it)| *sum += it.runs_from_workers);
    });
    assert!(!from_workers.contains(&0), "runs taken over from workers: {from_workers:?}");
}

/// Long enough for a dozen chunks of working ahead.
fn long_plain_run() -> Generated {
    let knobs =
        Knobs { length: 14_000_000, longest_block: 4, psb_period: 8192, ..Knobs::default() };
    let run = generate(1, &knobs);
    assert!(run.trace.len() > 3 << 19, "only {} bytes", run.trace.len());
    run
}

fn options(detail: Detail) -> Options {
    let mut options = Options::default();
    options.detail = detail;
    options
}

#[test]
fn most_runs_of_a_plain_trace_are_prefetched_even_on_one_thread() {
    let run = long_plain_run();
    let mut decoder = Decoder::new(run.stream(), options(Detail::Counts));
    let count: u64 = decoder.by_ref().map(|step| step.unwrap().instruction_count()).sum();
    let stats = decoder.stats();
    assert_eq!((count, stats.runs_from_workers), (run.addresses.len() as u64, 0));
    assert!(stats.runs_prefetched > 3 * stats.runs_replayed, "{stats:?}");
}

#[test]
fn a_stream_can_move_to_a_decoder_with_other_options() {
    let run = long_plain_run();
    let nothing = || Stream::new([], &Config::default(), Image::new());
    let mut split = options(Detail::Transitions);
    (split.end_on_call, split.end_on_jump) = (true, true);
    for first in [options(Detail::Counts), split] {
        let mut decoder = Decoder::new(run.stream(), first);
        let mut done = 0;
        while decoder.stats().runs_prefetched < 3 {
            done += decoder.next().unwrap().unwrap().instruction_count() as usize;
        }
        let mut second = Decoder::new(nothing(), options(Detail::Transitions));
        second.swap_stream(decoder.swap_stream(nothing()));
        let mut ips = Vec::new();
        while ips.len() < 1_000_000 {
            let blocks: Vec<_> = match second.next().unwrap().unwrap() {
                Step::Block(block) => vec![block],
                _ => second.transitions().iter().flat_map(|&it| second.blocks(it)).collect(),
            };
            ips.extend(blocks.iter().flat_map(|it| second.instructions(it)).map(|it| it.ip()));
        }
        assert_same(&ips, &run.addresses[done..][..ips.len()]);
    }
}

#[test]
fn only_a_run_has_transitions() {
    let run = generate(1, &Knobs { interrupts: true, ..Knobs::default() });
    let (mut decoder, mut runs) = (Decoder::new(run.stream(), options(Detail::Transitions)), 0);
    while let Some(step) = decoder.next() {
        let is_run = matches!(step, Ok(Step::Run(_)));
        assert_eq!(!decoder.transitions().is_empty(), is_run, "{step:?}");
        runs += u32::from(is_run);
    }
    assert!(runs > 1);
}

#[test]
fn damage_costs_its_own_segments_and_at_most_the_next() {
    for_seeds(150, |rng| {
        let (psb_period, compression_across_psbs) = (128, false);
        let knobs = Knobs { psb_period, compression_across_psbs, ..Knobs::random(rng, 10_000) };
        let run = generate(rng.u64(..), &knobs);
        for _ in 0..10 {
            let mut trace = run.trace.clone();
            let touched = damage_trace(rng, &mut trace);
            let segment_of = |at| run.psbs.partition_point(|psb| psb.offset <= at) - 1;
            let before = &run.addresses[..run.psbs[segment_of(touched.start)].proven];
            let safe = run.psbs.get(segment_of(touched.end - 1) + 2);
            let after = safe.map_or(&[][..], |psb| &run.addresses[psb.executed..]);

            let mut options = Options::default();
            options.resync_on_error = rng.bool();
            let decoded = addresses(Stream::new(trace, &run.config, run.image()), options);
            assert!(decoded.len() >= before.len() + after.len(), "{touched:x?}: {options:?}");
            assert_same(&decoded[..before.len()], before);
            assert_same(&decoded[decoded.len() - after.len()..], after);
        }
    });
}

/// The steps of `packets` on the code `syscall; jz; jz`.
fn steps_of(packets: &[Packet], options: Options, piped: bool) -> Vec<Result<Step, libipt::Error>> {
    let bytes = encode(packets);
    let trace = if piped { Trace::from_reader(std::io::Cursor::new(bytes)) } else { bytes.into() };
    let (mut config, mut image) = (Config::default(), Image::new());
    config.clock.nominal_freq = 4;
    image.map(0x1000, [0x0f, 0x05, 0x74, 0x00, 0x74, 0x00]);
    Decoder::new(Stream::new(trace, &config, image), options).collect()
}

fn header() -> Vec<Packet> {
    let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
    let start = Packet::Fup(Full(0x1000));
    vec![Packet::Psb, Packet::Tsc(1000), Packet::Cbr(2), mode, start, Packet::PsbEnd]
}

const TAKEN: Packet = Packet::Tnt8(Tnt { bits: 1, len: 1 });

#[test]
fn time_that_passes_before_a_deferred_tip_is_reported() {
    let paging = Packet::Pip { cr3: 0x1000, non_root: false };
    let rest = vec![paging, TAKEN, Packet::Cyc(10), Packet::Tip(Full(0x1002)), TAKEN];
    for detail in [Detail::Blocks, Detail::Counts] {
        let mut options = Options::default();
        (options.detail, options.report_time) = (detail, true);
        let steps = steps_of(&[header(), rest.clone()].concat(), options, false);
        assert!(steps.contains(&Ok(Step::Time(1020))), "{detail:?}");
    }
}

#[test]
fn a_pipe_recovers_from_an_error_that_lies_megabytes_back() {
    let far = [vec![TAKEN], vec![Packet::Mtc(0); 2 << 20], vec![TAKEN]].concat();
    let packets = [header(), far, header(), vec![Packet::Tip(Full(0x1002))]].concat();
    let from_memory = steps_of(&packets, Options::default(), false);
    assert_eq!(from_memory.last(), Some(&Ok(Step::EndOfTrace)));
    assert_eq!(steps_of(&packets, Options::default(), true), from_memory);
}

#[test]
fn a_run_lists_all_its_blocks_after_three_open_calls() {
    // Three calls over a `hlt`, each a block of its own; two `jz`; and a jump to the start.
    let code = [[0xe8, 1, 0, 0, 0, 0xf4].repeat(3), vec![0x74, 0, 0x74, 0, 0xeb, 0xe8]].concat();
    let mut image = Image::new();
    image.map(0x1000, code);
    let trace = encode(&[header(), vec![TAKEN; 100]].concat());
    let mut options = Options::default();
    (options.detail, options.end_on_call) = (Detail::Transitions, true);
    let mut decoder = Decoder::new(Stream::new(trace, &Config::default(), image), options);
    let run = decoder.find(|step| matches!(step, Ok(Step::Run(_)))).unwrap().unwrap();
    let blocks = decoder.transitions().iter().flat_map(|&transition| decoder.blocks(transition));
    assert_eq!(blocks.map(|block| block.instruction_count()).sum::<u64>(), 50 * 6 - 1);
    assert_eq!(run.instruction_count(), 50 * 6 - 1);
}
