//! A stepper gives what the walker gives, whatever it is asked in between.

use crate::for_seeds;
use fastrand::Rng;
use libipt::{
    ErrorKind,
    code::Instruction,
    event::Event,
    flow::{Decoder, Options, Recovery, Step, Stepper, Stream, Upcoming},
    image::{AddressSpace, Image},
};
use libipt_tests::generate::{Generated, Knobs, damage_code, damage_trace, generate};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Item {
    Instruction(Instruction),
    Event(Event),
    Error(ErrorKind),
}

fn any_run(rng: &mut Rng) -> Generated {
    generate(rng.u64(..), &Knobs::random(rng, 20_000))
}

fn any_options(rng: &mut Rng) -> Options {
    let mut options = Options::default();
    options.share_code = rng.bool();
    options.end_on_call = rng.u8(..4) == 0;
    options.end_on_jump = rng.u8(..4) == 0;
    options.ticks = rng.u8(..8) == 0;
    options.cache_size = if rng.u8(..4) == 0 { 30_000 } else { usize::MAX };
    options
}

fn walk(stream: Stream, options: Options) -> Vec<Item> {
    let (mut decoder, mut items) = (Decoder::new(stream, options), Vec::new());
    while let Some(step) = decoder.next() {
        match step {
            Ok(Step::Block(it)) => items.extend(decoder.instructions(&it).map(Item::Instruction)),
            Ok(Step::Event(event)) => items.push(Item::Event(event)),
            Ok(_) => {}
            Err(error) => items.push(Item::Error(error.kind())),
        }
    }
    items
}

/// The next instruction, event or error. `None` once the trace is used up.
fn step(stepper: &mut Stepper) -> Option<Item> {
    let taken = match *stepper.upcoming() {
        Upcoming::Code => match stepper.queued_instruction() {
            Some((instruction, _)) => Some(Item::Instruction(*instruction)),
            None => stepper.instruction().map(|it| Item::Instruction(*it.0)),
        },
        Upcoming::Event(_) => stepper.event().map(Item::Event),
        Upcoming::Error(error) => return Some(Item::Error(error.kind())),
        _ => return None,
    };
    taken.or_else(|| step(stepper))
}

/// A new version with the same code.
fn copy_of(image: &Image) -> Image {
    let mut copy = image.clone();
    copy.map(0, [0x90]);
    copy.unmap(0..=0);
    copy
}

#[test]
fn any_mix_of_calls_gives_the_walkers_steps_up_to_the_first_error() {
    let (mut runs, mut clears) = (0, 0);
    for_seeds(300, |rng| {
        let mut run = any_run(rng);
        match rng.u8(..4) {
            0 => _ = damage_trace(rng, &mut run.trace),
            1 => damage_code(rng, &mut run.sections),
            _ => {}
        }
        let options = any_options(rng);
        let mut expected = &walk(run.stream(), options)[..];
        let (mut stepper, image) = (Stepper::new(options), run.image());
        stepper.start(run.stream());
        // Never, at random or always. A block in the middle of another turns the fast loop off.
        let takes_blocks = rng.u8(..3);
        while let Some(first) = expected.first() {
            match rng.u32(..6000) {
                0 => _ = stepper.offset(),
                1 => _ = stepper.time(),
                2 => stepper.set_image(copy_of(&image)),
                _ => {}
            }
            // Only the walker lists code on the way to a disable that comes while tracing is off.
            let is_off = !stepper.is_enabled() && matches!(stepper.upcoming(), Upcoming::Error(_));
            if is_off {
                return assert!(expected.iter().any(|it| matches!(it, Item::Error(_))));
            }
            if let Item::Instruction(first) = first
                && rng.u8(..2) < takes_blocks
            {
                let block = stepper.queued_block().or_else(|| stepper.block()).unwrap().0;
                let (own, rest) = expected.split_at(block.instruction_count() as usize);
                assert!(own.iter().all(|it| matches!(it, Item::Instruction(_))));
                let Some(Item::Instruction(last)) = own.last() else { panic!("{block:?}") };
                assert_eq!((block.ip(), block.last_ip()), (first.ip(), last.ip()));
                assert_eq!((block.last_class(), block.mode()), (last.class(), last.mode()));
                expected = rest;
                continue;
            }
            match (step(&mut stepper), first) {
                (Some(Item::Error(ErrorKind::Truncated)), Item::Error(_)) => return,
                (found, _) => assert_eq!(found, Some(*first), "{} from the end", expected.len()),
            }
            if let Item::Error(_) = first {
                return assert_eq!(step(&mut stepper), Some(*first));
            }
            expected = &expected[1..];
        }
        assert_eq!(step(&mut stepper), None);
        runs += stepper.stats().runs_replayed;
        clears += stepper.stats().cache_clears;
    });
    assert!(runs > 300 && clears > 0, "{runs} runs, {clears} clears");
}

#[test]
fn the_time_and_the_offset_do_not_depend_on_how_often_they_are_asked_for() {
    for_seeds(200, |rng| {
        let (run, options) = (any_run(rng), any_options(rng));
        let mut stepper = Stepper::new(options);
        stepper.start(run.stream());
        let mut expected = Vec::new();
        while step(&mut stepper).is_some() {
            expected.push((stepper.offset(), stepper.time()));
        }
        assert_eq!(stepper.stats().runs_replayed, 0);
        assert!(expected.is_sorted_by_key(|it| it.0));

        for _ in 0..10 {
            stepper.start(run.stream());
            let last = rng.usize(..expected.len());
            (0..=last).for_each(|_| _ = step(&mut stepper));
            assert_eq!((stepper.offset(), stepper.time()), expected[last], "after {last}");
        }
    });
}

#[test]
fn a_new_image_counts_from_the_very_next_instruction() {
    for_seeds(200, |rng| {
        let run = any_run(rng);
        let mut tagged = [1, 2].map(|tag| (tag, Image::new()));
        for (tag, image) in &mut tagged {
            for section in &run.sections {
                image.map_tagged(AddressSpace::ANY, section.address, section.bytes.clone(), *tag);
            }
        }
        let mut stepper = Stepper::new(any_options(rng));
        stepper.start(Stream::new(run.trace.clone(), &run.config, tagged[0].1.clone()));
        for &ip in &run.addresses {
            while stepper.event().is_some() {}
            if rng.u32(..5000) == 0 {
                stepper.set_image(Image::new());
                assert_eq!(step(&mut stepper), Some(Item::Error(ErrorKind::NoCode { ip })));
                tagged.swap(0, 1);
                stepper.set_image(tagged[0].1.clone());
            }
            let (instruction, origin) = stepper.instruction().unwrap();
            assert_eq!((instruction.ip(), origin.tag), (ip, tagged[0].0));
            let is_cut = |at: u64| ip < at && at < instruction.end();
            assert_eq!(origin.is_split, run.sections.iter().any(|it| is_cut(it.address)));
        }
    });
}

#[test]
fn resynchronising_goes_on_where_the_walker_does() {
    let mut errors = 0;
    for_seeds(200, |rng| {
        let run = any_run(rng);
        let mut image = run.image();
        let hole = run.addresses[rng.usize(..run.addresses.len())];
        image.unmap(hole..=hole);
        let stream = || Stream::new(run.trace.clone(), &run.config, image.clone());
        let mut options = any_options(rng);
        options.set_recovery(Recovery::NextAddress);
        let is_code = |item: &Item| matches!(item, Item::Instruction(_));
        let expected: Vec<Item> = walk(stream(), options).into_iter().filter(is_code).collect();

        let (mut stepper, mut found) = (Stepper::new(options), Vec::new());
        stepper.start(stream());
        while let Some(item) = step(&mut stepper) {
            match item {
                Item::Error(ErrorKind::Truncated) => break,
                Item::Error(_) => {
                    stepper.resync();
                    errors += 1;
                }
                _ => found.extend(Some(item).filter(is_code)),
            }
        }
        assert!(found == expected, "{} for {}", found.len(), expected.len());
    });
    assert!(errors > 200, "{errors}");
}
