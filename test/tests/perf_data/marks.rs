//! Runs that go through kernel entries change nothing about whose code ran, or in what order.

use crate::support::{MODE_64, Root, at, mapping};
use fastrand::Rng;
use libipt::{
    flow::{Block, Detail, MarkKind, Options, Step},
    packet::{CompressedIp::*, Packet, Tnt},
};
use libipt_recorder::perf::{PerfData as Writer, Setup, Task};
use libipt_recording::{Input, Item, Reader, Selection};
use libipt_tests::encode;

const PROGRAMS: [&str; 3] = ["/a", "/b", "/c"];
/// The time between two MTC packets, with the default clock.
const TICKS_PER_MTC: u64 = 640;
const START: u64 = 100 * TICKS_PER_MTC;

/// `again: nop; ptwrite eax; jnz again; syscall; jmp again`, with so many `nops`. Every such program
/// takes the same trace, so only the count tells whose code was decoded.
fn program(nops: usize) -> Vec<u8> {
    let filler = [vec![0x66; 3 - nops], vec![0x90; nops]].concat();
    [filler, vec![0xf3, 0x0f, 0xae, 0xe0, 0x75, 0xf7, 0x0f, 0x05, 0xeb, 0xf3]].concat()
}

/// The trace of one CPU.
struct Cpu {
    trace: Vec<u8>,
    /// In periods of the MTC.
    now: u64,
}

impl Cpu {
    fn push(&mut self, packets: &[Packet]) {
        self.trace.extend(encode(packets));
    }

    /// Writes a PSB+, with the address `ip` if tracing is on.
    fn synchronise(&mut self, ip: Option<u64>) {
        let tma = Packet::Tma { ctc: (self.now << 3) as u16, fast_counter: 0 };
        self.push(&[
            Packet::Psb,
            Packet::Tsc(self.now * TICKS_PER_MTC),
            tma,
            Packet::Cbr(20),
            MODE_64,
        ]);
        self.push(ip.map(|ip| Packet::Fup(Full(ip))).as_slice());
        self.push(&[Packet::PsbEnd]);
    }

    fn wait(&mut self, periods: u64) {
        for _ in 0..periods {
            self.now += 1;
            self.push(&[Packet::Mtc(self.now as u8)]);
        }
    }

    /// Runs up to the next system call.
    fn visit(&mut self, rng: &mut Rng) {
        self.push(&[Packet::TipPge(Full(if rng.u8(..20) == 0 { 0x9000 } else { 0x100b }))]);
        for _ in 0..rng.u8(..3) {
            self.push(&[Packet::Tnt8(Tnt { bits: 0b111, len: 3 })]);
            if rng.u8(..40) == 0 {
                self.synchronise(Some(0x1000));
            }
            // An estimate that the next MTC takes back.
            let overshoots = rng.u8(..4) == 0;
            if overshoots {
                self.push(&[Packet::Cyc(3 * TICKS_PER_MTC), Packet::Tnt8(Tnt { bits: 1, len: 1 })]);
            }
            self.wait(rng.u64(overshoots.into()..2));
            if rng.bool() {
                self.push(&[Packet::Ptw { payload: 1, wide: false, has_ip: false }]);
            }
        }
        self.push(&[Packet::Tnt8(Tnt { bits: 0b10, len: 2 }), Packet::TipPgd(Suppressed)]);
        self.wait(rng.u64(..3));
    }
}

/// Up to three CPUs, on which processes take turns, sleep and replace their code.
fn any_recording(rng: &mut Rng, root: &Root) -> Input {
    let cpus = rng.u32(1..=3);
    let mut writer = Writer::new(Setup { cpus, cyc: true, ..Setup::default() });
    let mut traces = Vec::new();
    for number in 0..cpus {
        let mut pids = [10 * number + 11, 10 * number + 12];
        for pid in pids {
            let start = at(pid, number, 100);
            writer.exec(start, "it").mmap(start, &mapping(PROGRAMS[rng.usize(..3)], 0x1000));
        }
        writer.itrace_start(at(pids[0], number, 200));
        let mut cpu = Cpu { trace: Vec::new(), now: START / TICKS_PER_MTC };
        cpu.synchronise(None);
        let calm = [10, 60, 300][rng.usize(..3)];
        for _ in 0..600 {
            cpu.visit(rng);
            let now = at(pids[0], number, cpu.now * TICKS_PER_MTC + 1);
            match rng.u32(..calm) {
                0 => {
                    writer.switch_out(now, Task::process(pids[1]));
                    cpu.wait(1);
                    // Tracing starts between the two records of a switch, as it does in Linux.
                    let later = at(pids[1], number, (cpu.now + rng.u64(..3)) * TICKS_PER_MTC + 1);
                    writer.switch_in(later, Task::process(pids[0]));
                    pids.reverse();
                }
                1 => _ = writer.mmap(now, &mapping(PROGRAMS[rng.usize(..3)], 0x1000)),
                2 => {
                    cpu.now += rng.u64(..2000);
                    cpu.synchronise(None);
                }
                _ => {}
            }
        }
        traces.push((at(pids[0], number, (cpu.now + 9) * TICKS_PER_MTC), cpu.trace));
    }
    traces.into_iter().for_each(|(end, trace)| _ = writer.trace(end, trace));
    root.input(writer.to_file())
}

/// What a reader has yielded, with runs taken apart.
#[derive(Default)]
struct Listing {
    /// Each block, event, time and error, with its context.
    lines: Vec<(String, String)>,
    marked_events: usize,
}

impl Listing {
    fn of(mut reader: Reader) -> Self {
        let mut listing = Self::default();
        while let Some(item) = reader.next() {
            let (decoder, mut lines) = (reader.decoder(), Vec::new());
            let of_block = |block: Block| format!("{:x}*{}", block.ip(), block.instruction_count());
            match item {
                Item::Step(Step::Block(block)) => lines.push(((0, 0), of_block(block))),
                Item::Step(Step::Run(_)) => {
                    for mark in decoder.marks() {
                        let step = match mark.kind {
                            MarkKind::Event(event) => Step::Event(event),
                            MarkKind::Time(now) => Step::Time(now),
                            _ => continue,
                        };
                        listing.marked_events += usize::from(matches!(step, Step::Event(_)));
                        lines.push((
                            (mark.transition, mark.block),
                            format!("{:?}", Item::Step(step)),
                        ));
                    }
                    for (number, &transition) in decoder.transitions().iter().enumerate() {
                        let blocks = decoder.blocks(transition).enumerate();
                        lines.extend(blocks.map(|(index, it)| ((number, index), of_block(it))));
                    }
                    lines.sort_by_key(|&(place, _)| place);
                }
                Item::Context(_) => {}
                other => lines.push(((0, 0), format!("{other:?}"))),
            }
            let context = reader.context().to_string();
            listing.lines.extend(lines.into_iter().map(|(_, line)| (context.clone(), line)));
        }
        listing
    }

    #[track_caller]
    fn assert_same(&self, other: &Self, seed: u64) {
        let same = self.lines.iter().zip(&other.lines).take_while(|(a, b)| a == b).count();
        assert_eq!(self.lines.get(same), other.lines.get(same), "seed {seed}, line {same}");
    }

    fn only_errors(&self) -> Self {
        let lines = self.lines.iter().filter(|(_, line)| line.starts_with("Error")).cloned();
        Self { lines: lines.collect(), ..Self::default() }
    }

    fn by_context(mut self) -> Self {
        self.lines.sort_by(|a, b| a.0.cmp(&b.0));
        self
    }
}

fn root() -> Root {
    let root = Root::new();
    PROGRAMS.iter().zip(1..).for_each(|(name, nops)| root.write(&name[1..], &program(nops)));
    root
}

fn with_marks(mut options: Options) -> Options {
    options.detail = Detail::Transitions;
    options.marks = true;
    options
}

#[test]
fn marks_stand_where_the_steps_of_the_walker_do() {
    let (root, mut marked) = (root(), 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let input = any_recording(&mut rng, &root);
        let (mut options, mut selection) = (Options::default(), Selection::default());
        options.report_time = rng.bool();
        options.share_code = rng.bool();
        selection.from = rng.bool().then(|| START + rng.u64(..500 * TICKS_PER_MTC));
        selection.to = rng.bool().then(|| START + rng.u64(500..1500) * TICKS_PER_MTC);

        let found = Listing::of(Reader::new(&input, with_marks(options), &selection));
        found.assert_same(&Listing::of(Reader::new(&input, options, &selection)), seed);
        marked += found.marked_events;
    }
    assert!(marked > 10_000, "only {marked} events were marks");
}

#[test]
fn code_that_leads_keeps_the_order_of_each_thread_and_of_the_errors() {
    let (root, mut gained) = (root(), 0);
    for seed in 0..40 {
        let input = any_recording(&mut Rng::with_seed(seed), &root);
        let reader = |options| Reader::new(&input, options, &Selection::default());
        let walked = Listing::of(reader(Options::default()));
        let mut leading = reader(with_marks(Options::default()));
        leading.let_code_lead();
        let found = Listing::of(leading);
        let in_order = Listing::of(reader(with_marks(Options::default())));
        gained += found.marked_events.saturating_sub(in_order.marked_events);

        found.only_errors().assert_same(&walked.only_errors(), seed);
        found.by_context().assert_same(&walked.by_context(), seed);
    }
    assert!(gained > 10_000, "only {gained} more events were marks");
}

#[test]
fn a_step_back_in_time_keeps_the_program_at_which_tracing_started() {
    let (root, mut writer) = (root(), crate::support::started(Setup::default()));
    writer.exec(at(7, 0, 5000), "a").mmap(at(7, 0, 5010), &mapping("/a", 0x5000));
    // The clock lags behind the exec all along.
    let taken = Packet::Tnt8(Tnt { bits: 1, len: 1 });
    let start =
        [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd, MODE_64, Packet::TipPge(Full(0x5000))];
    let rest = [Packet::Tsc(1100), taken, Packet::Tsc(1050), taken];
    writer.trace(at(7, 0, 9000), [encode(&start), encode(&rest)].concat());
    let (input, mut options) = (root.input(writer.to_file()), Options::default());
    options.report_time = true;
    let listing = Listing::of(Reader::new(&input, options, &Selection::default()));
    assert_eq!(listing.lines.iter().filter(|(_, line)| line == "5000*3").count(), 2);
}

#[test]
fn a_recording_that_needs_no_time_has_marks_too() {
    let mut cpu = Cpu { trace: Vec::new(), now: START / TICKS_PER_MTC };
    let mut rng = Rng::with_seed(1);
    cpu.synchronise(None);
    (0..200).for_each(|_| cpu.visit(&mut rng));
    let writer = Writer::wrap(Setup::default(), cpu.trace, &[mapping("/a", 0x1000)]);
    let (root, mut options) = (root(), Options::default());
    options.track_time = false;
    let input = root.input(writer.to_file());
    let listing = |options| Listing::of(Reader::new(&input, options, &Selection::default()));
    let found = listing(with_marks(options));
    found.assert_same(&listing(options), 1);
    assert!(found.marked_events > 200, "only {} events were marks", found.marked_events);
}
