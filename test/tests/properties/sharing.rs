//! Code is learnt once for all images that map it, and none of them gets another's.

use crate::for_seeds;
use fastrand::Rng;
use libipt::{
    Bytes, Config,
    flow::{Block, Decoder, Detail, Memo, Options, Stats, Step, Stream},
    image::{AddressSpace, Image},
};
use libipt_tests::{
    agreement::{Case, Variant, compare},
    generate::{Generated, Knobs, generate},
};

const DETAILS: [Detail; 3] = [Detail::Blocks, Detail::Transitions, Detail::Counts];

/// The sections of `run`, each as a buffer of its own or all as parts of one file.
fn buffers(run: &Generated, is_one_file: bool) -> Vec<Bytes> {
    let own = run.sections.iter().map(|section| Bytes::from(section.bytes.clone()));
    if !is_one_file {
        return own.collect();
    }
    let mut rest =
        Bytes::from(run.sections.iter().flat_map(|it| it.bytes.clone()).collect::<Vec<_>>());
    let take = |section: Bytes| {
        let part = rest.slice(..section.len());
        rest = rest.slice(section.len()..);
        part
    };
    own.map(take).collect()
}

/// A run of a program, and the image that it has.
pub(crate) struct Process {
    run: Generated,
    image: Image,
}

impl Process {
    /// `buffers` are those of any run of the same program.
    fn new(run: Generated, buffers: &[Bytes]) -> Self {
        let mut image = Image::new();
        for (section, buffer) in run.sections.iter().zip(buffers) {
            assert!(section.bytes == **buffer, "the code must not depend on its address");
            image.map(section.address, buffer.clone());
        }
        Self { run, image }
    }

    pub(crate) fn stream(&self) -> Stream {
        Stream::new(self.run.trace.clone(), &self.run.config, self.image.clone())
    }

    fn read(&self, address: u64, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        let size = self.image.read(AddressSpace::ANY, address, &mut bytes);
        bytes[..size].to_vec()
    }

    /// Lays a copy of a few bytes that ran over themselves: the same code from another buffer.
    fn patch(&mut self, rng: &mut Rng) {
        let address = *rng.choice(&self.run.addresses).unwrap() + rng.u64(..3);
        self.image.map(address, self.read(address, rng.usize(1..20)));
    }
}

fn options(detail: Detail, threads: usize) -> Options {
    let mut options = Options::default();
    options.detail = detail;
    options.threads = threads;
    options.share_code = true;
    options
}

/// Lets one decoder take turns on `processes`, of up to `turn` steps each, and checks that each
/// gets the instructions that it ran. Like a user, it looks into a block once for each index.
fn decode(processes: &[Process], options: Options, turn: usize, rng: &mut Rng) -> Stats {
    let mut waiting: Vec<_> = processes.iter().map(|it| (it, it.stream(), 0)).collect();
    let mut decoder = Decoder::new(Stream::new([], &Config::default(), Image::new()), options);
    let mut memo = Memo::<Block, Vec<(u64, Vec<u8>)>>::new();
    let mut buffer = [0; 15];
    'turns: while !waiting.is_empty() {
        let (process, stream, mut done) = waiting.remove(0);
        let idle = decoder.swap_stream(stream);
        for _ in 0..rng.usize(1..=turn) {
            let Some(step) = decoder.next() else {
                assert_eq!(done, process.run.addresses.len());
                continue 'turns;
            };
            let blocks: Vec<_> = match step.unwrap() {
                Step::Block(block) => vec![block],
                Step::Run(run) if options.detail == Detail::Counts => {
                    done += run.instruction_count() as usize;
                    continue;
                }
                _ => decoder.transitions().iter().flat_map(|&it| decoder.blocks(it)).collect(),
            };
            for block in blocks {
                let instructions = memo.entry(&decoder, &block).get_or_insert_with(|| {
                    let all = decoder.instructions(&block);
                    all.map(|it| (it.ip().wrapping_sub(block.ip()), it.bytes().to_vec())).collect()
                });
                for (distance, bytes) in instructions {
                    let ip = block.ip().wrapping_add(*distance);
                    assert_eq!(ip, process.run.addresses[done], "after {done}, {options:?}");
                    // Reading the bytes of all would take most of the time.
                    if done % 7 == 0 {
                        process.image.read(AddressSpace::ANY, ip, &mut buffer[..bytes.len()]);
                        assert_eq!(*bytes, buffer[..bytes.len()], "at {ip:#x}");
                    }
                    done += 1;
                }
            }
        }
        waiting.push((process, decoder.swap_stream(idle), done));
    }
    decoder.stats()
}

/// The same program at `count` bases.
fn at_bases(seed: u64, knobs: &Knobs, count: u8, is_one_file: bool) -> Vec<Process> {
    let buffers = buffers(&generate(seed, knobs), is_one_file);
    let run = |number: u8| generate(seed, &Knobs { slide: 17 * number, ..knobs.clone() });
    (0..count).map(|number| Process::new(run(number), &buffers)).collect()
}

#[test]
fn a_file_at_several_bases_is_learnt_once() {
    for_seeds(20, |rng| {
        let knobs =
            Knobs { split_sections: false, psb_period: usize::MAX, ..Knobs::random(rng, 10_000) };
        let processes = at_bases(rng.u64(..), &knobs, 4, false);
        for detail in DETAILS {
            let one = decode(&processes[..1], options(detail, 1), 50, rng);
            let all = decode(&processes, options(detail, 1), 50, rng);
            // Where a batch ends depends on the size of the addresses, and so does what the fast
            // loop looks at beyond the blocks that ran.
            let slack = if detail == Detail::Blocks { 0 } else { one.blocks_read / 10 };
            assert!(all.blocks_read <= one.blocks_read + slack, "{one:?} {all:?}");
            // The table may lose a few and build them again.
            assert!(all.transitions_built <= one.transitions_built * 3 / 2, "{one:?} {all:?}");

            let mut apart = options(detail, 1);
            apart.share_code = false;
            assert!(decode(&processes, apart, 50, rng).blocks_read > 3 * one.blocks_read);
        }
    });
}

/// Two programs at the same addresses, each at several bases, some of them patched.
pub(crate) fn any_processes(rng: &mut Rng, knobs: &Knobs, bases: u8) -> Vec<Process> {
    let programs = [(rng.u64(..), rng.bool()), (rng.u64(..), rng.bool())];
    let runs = programs.map(|(seed, is_one_file)| at_bases(seed, knobs, bases, is_one_file));
    let mut processes: Vec<_> = runs.into_iter().flatten().collect();
    for process in &mut processes {
        (0..[0, 0, 1, 60][rng.usize(..4)]).for_each(|_| process.patch(rng));
    }
    rng.shuffle(&mut processes);
    processes
}

#[test]
fn each_process_gets_its_own_code() {
    for_seeds(60, |rng| {
        let knobs = Knobs::random(rng, 5000);
        let processes = any_processes(rng, &knobs, 3);
        for detail in DETAILS {
            let mut options = options(detail, 1);
            options.end_on_call = rng.u8(..4) == 0;
            options.cache_size = [usize::MAX, usize::MAX, 1 << 16][rng.usize(..3)];
            decode(&processes, options, 1 << rng.u32(..8), rng);
        }
    });
}

#[test]
fn each_process_gets_its_own_code_from_lanes_and_threads() {
    let (mut from_lanes, mut from_workers) = (0, 0);
    for_seeds(4, |rng| {
        let (split_sections, padding, tsc, cyc) = (rng.bool(), true, true, true);
        let knobs = Knobs { length: 600_000, longest_block: 4, ..Knobs::default() };
        let processes =
            any_processes(rng, &Knobs { split_sections, padding, tsc, cyc, ..knobs }, 2);
        from_lanes += decode(&processes, options(Detail::Transitions, 1), 40, rng).runs_prefetched;
        let threaded = [Detail::Transitions, Detail::Counts].map(|detail| options(detail, 3));
        from_workers += decode(&processes, threaded[0], 40, rng).runs_from_workers;
        decode(&processes, threaded[1], 40, rng);
    });
    assert!(from_lanes > 0 && from_workers > 0, "{from_lanes}, {from_workers}");
}

/// A program with much code, whose trace is long enough for lanes.
fn large(length: usize) -> Knobs {
    let (padding, tsc, cyc) = (true, true, true);
    Knobs { length, functions: 200, longest_block: 4, padding, tsc, cyc, ..Knobs::default() }
}

#[test]
fn images_that_contradict_each_other_stop_dropping_each_others_blocks() {
    let mut rng = Rng::with_seed(1);
    let mut processes = at_bases(1, &large(600_000), 4, true);
    // Each has the same bytes, but some from another buffer.
    processes.iter_mut().for_each(|process| (0..20).for_each(|_| process.patch(&mut rng)));
    let mut apart = options(Detail::Transitions, 1);
    apart.share_code = false;
    let apart = decode(&processes, apart, 3, &mut rng);
    let shared = decode(&processes, options(Detail::Transitions, 1), 3, &mut rng);
    assert!(shared.blocks_read < 3 * apart.blocks_read, "{apart:?} {shared:?}");
    assert!(shared.runs_prefetched > apart.runs_prefetched / 2, "{apart:?} {shared:?}");
    decode(&processes, options(Detail::Transitions, 3), 3, &mut rng);
}

#[test]
fn an_image_that_keeps_branching_between_buffers_is_learnt_on_its_own() {
    let mut rng = Rng::with_seed(1);
    let mut processes = at_bases(1, &large(3_000_000), 2, false);
    for section in processes[0].run.sections.clone() {
        for (address, page) in (section.address..).step_by(256).zip(section.bytes.chunks(256)) {
            processes[0].image.map(address, page.to_vec());
        }
    }
    let mut apart = options(Detail::Counts, 1);
    apart.share_code = false;
    let apart = decode(&processes[..1], apart, 1 << 30, &mut rng);
    let shared = decode(&processes[..1], options(Detail::Counts, 1), 1 << 30, &mut rng);
    // First as shared blocks, and then as its own.
    assert!(shared.blocks_read > apart.blocks_read * 3 / 2, "{apart:?} {shared:?}");
    for threads in [1, 3] {
        decode(&processes, options(Detail::Transitions, threads), 40, &mut rng);
    }
}

/// `count` images of one program that differ only in a byte that never runs.
fn crowd(seed: u64, length: usize, count: u64) -> Vec<Process> {
    let knobs = Knobs { length, split_sections: false, psb_period: 32, ..Knobs::default() };
    let run = generate(seed, &knobs);
    let buffers = buffers(&run, false);
    let member = |number| {
        let mut process = Process::new(run.clone(), &buffers);
        process.image.map(0x7000_0000_0000 + number, [0xcc]);
        process
    };
    (0..count).map(member).collect()
}

#[test]
fn an_image_that_was_forgotten_among_many_gets_its_own_code_again() {
    let (split_sections, padding, tsc, cyc) = (false, true, true, true);
    let knobs = Knobs { length: 600_000, longest_block: 4, ..Knobs::default() };
    let mut processes =
        at_bases(1, &Knobs { split_sections, padding, tsc, cyc, ..knobs }, 2, false);
    processes.extend(crowd(2, 4000, 700));
    for threads in [1, 3] {
        let options = options(Detail::Transitions, threads);
        assert!(decode(&processes, options, 20, &mut Rng::with_seed(1)).runs_prefetched > 0);
    }
}

#[test]
fn memory_does_not_follow_the_number_of_images() {
    let processes = crowd(1, 200, 6000);
    let memory = |count| {
        let options = options(Detail::Counts, 1);
        decode(&processes[..count], options, 1 << 30, &mut Rng::with_seed(1)).memory
    };
    let (few, many) = (memory(1000), memory(6000));
    assert!(few > 0 && many < few + 5000 * 16, "{few}, {many}");
}

/// A case whose image keeps changing in ways that matter, so that the trace stops fitting it.
fn with_changing_code(run: Generated, rng: &mut Rng) -> Case {
    let buffers = buffers(&run, rng.bool());
    let Process { run, image } = Process::new(run, &buffers);
    let mut case = Case::new(run.trace, run.config, image).varied(rng);
    for _ in 0..rng.usize(1..6) {
        let mut image = rng.choice(&case.images).unwrap().clone();
        let address = *rng.choice(&run.addresses).unwrap();
        let buffer = rng.choice(&buffers).unwrap();
        match rng.u8(..6) {
            0 => image.unmap(address..=address + rng.u64(..9)),
            1 => image.map(address, buffer.slice(rng.usize(..buffer.len())..).slice(..40)),
            2 => image.set_breakpoint(address),
            _ => image
                .map(address, [[0x90, 0x90], [0xeb, 0], [0x74, 0], [0xc3, 0xcc]][rng.usize(..4)]),
        }
        case.images.push(image);
    }
    case.events_per_image = Some(rng.u64(1..40));
    case
}

fn shared(detail: Detail, threads: usize) -> Variant {
    Variant { share_code: true, threads, ..Variant::plain(detail) }
}

#[test]
fn code_that_changes_decodes_as_if_nothing_were_shared() {
    for_seeds(150, |rng| {
        let knobs = Knobs::random(rng, 10_000);
        let case = with_changing_code(generate(rng.u64(..), &knobs), rng);
        compare(&case, &DETAILS.map(|detail| shared(detail, 1))).unwrap();
    });
}

#[test]
fn code_that_changes_decodes_the_same_on_threads() {
    let mut from_workers = 0;
    for_seeds(4, |rng| {
        let (padding, tsc, mtc, cyc) = (true, true, true, true);
        let knobs = Knobs { length: 1_000_000, longest_block: 4, ..Knobs::default() };
        let run = generate(rng.u64(..), &Knobs { padding, tsc, mtc, cyc, ..knobs });
        let mut case = with_changing_code(run, rng);
        // Only by time can lanes foresee the changes.
        let events = libipt::event::EventDecoder::new(case.trace.clone(), &case.config);
        case.alarms = events.flatten().filter_map(|event| event.time()).step_by(9000).collect();
        case.alarms.sort_unstable();
        case.events_per_image = None;
        case.options = Options::default();
        case.options.set_recovery(libipt::flow::Recovery::Cautious);
        let variants = [
            shared(Detail::Transitions, 3),
            shared(Detail::Transitions, 1),
            shared(Detail::Counts, 2),
        ];
        from_workers += compare(&case, &variants).unwrap().stats[0].runs_from_workers;
    });
    assert!(from_workers > 0);
}

#[test]
fn a_patch_drops_only_what_read_the_patched_bytes() {
    let knobs =
        Knobs { length: 200_000, functions: 400, psb_period: usize::MAX, ..Knobs::default() };
    let mut processes = at_bases(1, &knobs, 3, false);
    let mut rng = Rng::with_seed(1);
    // Near the end of the program, so that few calls cross it.
    for (process, back) in processes[1..].iter_mut().zip([0, 8]) {
        let last = process.run.addresses.iter().filter(|&&ip| ip < 1 << 32).max().unwrap() - back;
        process.image.map(last, process.read(last, 1));
    }
    let mut stats =
        |count| decode(&processes[..count], options(Detail::Counts, 1), 1 << 30, &mut rng);
    let (one, all) = (stats(1), stats(3));
    assert!(
        all.blocks_read > one.blocks_read && all.blocks_read < one.blocks_read * 11 / 10,
        "{one:?} {all:?}"
    );
    assert!(all.transitions_built < one.transitions_built * 3 / 2, "{one:?} {all:?}");
}

#[test]
fn code_from_a_callback_decodes_as_from_sections() {
    for_seeds(20, |rng| {
        let knobs = Knobs::random(rng, 5000);
        let mut process = at_bases(rng.u64(..), &knobs, 1, false).remove(0);
        let (whole, ip) = (process.image.clone(), *rng.choice(&process.run.addresses).unwrap());
        process.image.unmap(if rng.bool() { 0..=u64::MAX } else { ip - 30..=ip + 30 });
        process
            .image
            .set_callback(move |space, address, buffer| whole.read(space, address, buffer));
        for detail in DETAILS {
            decode(std::slice::from_ref(&process), options(detail, 1), 1000, rng);
        }
    });
}

#[test]
fn the_breakpoint_is_reported_before_each_visit() {
    for_seeds(40, |rng| {
        let knobs = Knobs::random(rng, 5000);
        let run = generate(rng.u64(..), &knobs);
        let (mut image, at) = (run.image(), *rng.choice(&run.addresses).unwrap());
        image.set_breakpoint(at);
        let visits: Vec<_> =
            (0..).zip(&run.addresses).filter(|it| *it.1 == at).map(|it| it.0).collect();
        for detail in DETAILS {
            let stream = Stream::new(run.trace.clone(), &run.config, image.clone());
            let (mut done, mut reported) = (0, Vec::new());
            for step in Decoder::new(stream, options(detail, 1)).map(Result::unwrap) {
                reported.extend((step == Step::Breakpoint).then_some(done));
                done += step.instruction_count();
            }
            assert_eq!(reported, visits, "{detail:?}");
        }
    });
}
