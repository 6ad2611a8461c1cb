//! Recordings of several processes, which share what ptstat has worked out about a file.

use crate::{
    plain::{self, Executed, by_function, sums},
    properties::{COMMANDS_WITH_WORKERS, executed},
    support::{Input, address, elf, number, rows, text},
};
use fastrand::Rng;
use libipt::packet::{
    CompressedIp::{Full, Suppressed},
    Packet, Tnt,
};
use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::{
    encode,
    generate::{Generated, Knobs, generate},
};
use std::collections::BTreeMap;

/// A recording in which one thread runs after the other, each on a CPU of its own.
struct Machine {
    data: PerfData,
    turns: u32,
}

impl Machine {
    fn new() -> Self {
        Self { data: PerfData::new(Setup { cpus: 64, mtc: false, ..Setup::default() }), turns: 0 }
    }

    /// `task` adds `mappings` to its process, and leaves `trace`.
    fn run(&mut self, task: Task, mappings: &[Mapping], trace: &[u8]) {
        let at = Origin { task, cpu: self.turns, tsc: u64::from(self.turns + 1) << 16 };
        self.turns += 1;
        self.data.comm(at, "job");
        for mapping in mappings {
            self.data.mmap(at, mapping);
        }
        let header = encode(&[Packet::Psb, Packet::Tsc(at.tsc + 0x100), Packet::PsbEnd]);
        self.data.switch_in(at, Task::IDLE).trace(at.later(0x1000), [&header, trace].concat());
    }
}

const MODE_64: Packet = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };

/// The same path through one program at `count` bases.
fn at_bases(seed: u64, length: usize, count: u8) -> Vec<Generated> {
    let knobs = Knobs {
        split_sections: false,
        overflow: false,
        tsc: false,
        mtc: false,
        cyc: false,
        psb_period: usize::MAX,
        ..Knobs::random(&mut Rng::with_seed(seed), length)
    };
    (0..count).map(|base| generate(seed, &Knobs { slide: 17 * base, ..knobs.clone() })).collect()
}

fn program(run: &Generated, has_symbols: bool) -> Vec<u8> {
    let sections: Vec<_> = run.sections.iter().map(|it| (it.address, &it.bytes[..])).collect();
    elf(&sections, if has_symbols { &run.functions } else { &[] })
}

/// Where `run` has the sections of its [`program`], which is called `name`.
fn mappings(run: &Generated, name: &str, program: &[u8]) -> Vec<Mapping> {
    let offset = |segment: usize| {
        u64::from_le_bytes(program[64 + 56 * segment + 8..][..8].try_into().unwrap())
    };
    let sections = run.sections.iter().enumerate();
    sections
        .map(|(index, it)| {
            Mapping::new(format!("/{name}"), offset(index), it.bytes.len() as u64, it.address)
        })
        .collect()
}

/// Each of `runs` as a process, or the first of them in as many threads.
fn recording(runs: &[Generated], has_symbols: bool, as_threads: bool) -> Input {
    let file = program(&runs[0], has_symbols);
    let mut machine = Machine::new();
    for (tid, run) in (10..).zip(runs) {
        let run = if as_threads { &runs[0] } else { run };
        let task = Task { pid: if as_threads { 10 } else { tid }, tid };
        machine.run(task, &mappings(run, "program", &file), &run.trace);
    }
    Input::recording(&machine.data, &[("program", file)])
}

#[test]
fn a_program_at_several_bases_adds_up_at_the_first() {
    for seed in 0..8 {
        println!("seed {seed}");
        let runs = at_bases(seed, 10_000, 3);
        let input = recording(&runs, true, false);
        let at_first_base: Vec<_> = runs.iter().flat_map(|_| executed(&runs[0])).collect();
        plain::check_counts(&input, &at_first_base);
        plain::check_own_instructions(&input, &at_first_base);
        // A sample is one execution, and has the address of its own process.
        let ran: Vec<_> = runs.iter().flat_map(executed).collect();
        plain::check_samples(&input, &ran, &[(0, "all", 97), (4, "user", 13)]);

        let threads = input.json("count --by thread");
        let counts = rows(&threads["threads"]).map(|row| number(&row["counts"]["PAPI_TOT_INS"]));
        assert!(counts.eq([runs[0].addresses.len() as u64; 3]));
    }
}

#[test]
fn processes_give_the_same_tables_as_threads() {
    for seed in 0..8 {
        let runs = at_bases(seed, 10_000, 3);
        let has_symbols = seed % 2 == 0;
        let [processes, threads] = [false, true].map(|it| recording(&runs, has_symbols, it));
        for command in ["top --json", "export", "sample -e tot_ins-all-7 --by stack --json"] {
            assert!(processes.text(command) == threads.text(command), "seed {seed}: {command}");
        }
        let own = |stacks: Vec<(String, serde_json::Value)>| {
            sums(stacks, |it| it.0.clone(), |it| number(&it.1["own_instructions"]))
        };
        // Each process has the tree that it would have alone, with its own addresses.
        let alone = runs.chunks(1).flat_map(|run| recording(run, has_symbols, false).stacks());
        assert!(own(processes.stacks()) == own(alone.collect()), "seed {seed}");
        // The tree that all share against a tree for each, all at the first base.
        let own = own(threads.stacks());
        let own = own.iter().map(|(stack, count)| format!("{stack} {count}"));
        let mut own: Vec<_> = own.collect();
        let mut folded: Vec<_> = processes.text("export").lines().map(String::from).collect();
        own.sort();
        folded.sort();
        assert_eq!(folded, own, "seed {seed}");
    }
}

#[test]
fn two_programs_at_one_address_stay_apart() {
    for seed in 0..4 {
        println!("seed {seed}");
        let programs =
            [("one", at_bases(seed, 10_000, 2)), ("two", at_bases(seed + 100, 10_000, 2))];
        let files = programs.each_ref().map(|(name, runs)| (*name, program(&runs[0], true)));
        let mut machine = Machine::new();
        let mut ran = Vec::new();
        for turn in 0..4 {
            let (name, runs) = &programs[turn % 2];
            let run = &runs[turn / 2];
            let mappings = mappings(run, name, &files[turn % 2].1);
            machine.run(Task::process(10 + turn as u32), &mappings, &run.trace);
            let in_file = |executed| Executed { file: (*name).into(), ..executed };
            ran.extend(executed(&runs[0]).into_iter().map(in_file));
        }
        let input = Input::recording(&machine.data, &files);
        plain::check_counts(&input, &ran);
        let top = input.json("top");
        let found = sums(rows(&top["functions"]), |it| text(&it["file"]), |it| number(&it["own"]));
        assert_eq!(found, sums(&ran, |it| format!("/{}", it.file), |_| 1));
    }
}

#[test]
fn a_file_that_is_mapped_again_has_rows_of_its_own_only_in_a_lone_process() {
    let code = vec![0x90, 0x75, 0xfd, 0x0f, 0x05]; // 1: nop; jnz 1b; syscall
    let visit = |base: u64, tnts: usize| {
        let mut packets = vec![MODE_64, Packet::TipPge(Full(base))];
        packets.extend(vec![Packet::Tnt8(Tnt { bits: 0b11111, len: 5 }); tnts]);
        packets.extend([Packet::Tnt8(Tnt { bits: 0, len: 1 }), Packet::TipPgd(Suppressed)]);
        encode(&packets)
    };
    let at = |base| [Mapping::new("/loop", 0, 0x1000, base)];
    let branches = |machine: &Machine| {
        let top = Input::recording(&machine.data, &[("loop", code.clone())]).json("top --flat");
        let row = |row: &serde_json::Value| (address(&row["address"]), number(&row["taken"]));
        rows(&top["branches"]).map(row).collect::<Vec<_>>()
    };

    let mut machine = Machine::new();
    machine.run(Task::process(10), &at(0x1000), &visit(0x1000, 100));
    machine.run(Task { pid: 10, tid: 11 }, &at(0x5000), &visit(0x5000, 200));
    // Over the first, so that the decoder finds the blocks of that at a new address.
    let hole = Mapping::new("//anon", 0, 0x8000, 0x1000);
    machine.run(Task { pid: 10, tid: 12 }, &[hole, at(0x9000)[0].clone()], &visit(0x9000, 400));
    assert_eq!(branches(&machine), [(0x9001, 2000), (0x5001, 1000), (0x1001, 500)]);
    machine.run(Task::process(20), &at(0x3000), &visit(0x3000, 800));
    assert_eq!(branches(&machine), [(0x1001, 7500)]);
}

#[test]
fn threads_that_share_a_tree_stay_within_the_limit_on_stacks() {
    const FUNCTIONS: u64 = 200;
    const THREADS: u32 = 30;
    // Each function is `1: jz 2f; call rax; jmp 1b; 2: ret`.
    let code = [0x74, 0x04, 0xff, 0xd0, 0xeb, 0xfa, 0xc3, 0xcc].repeat(FUNCTIONS as usize + 1);
    let start = |function: u64| 0x1000 + 8 * function;
    let names: Vec<_> =
        (0..=FUNCTIONS).map(|it| (format!("f{it}"), start(it)..start(it + 1))).collect();
    let file = elf(&[(0x1000, &code)], &names);
    let call =
        |function| [Packet::Tnt8(Tnt { bits: 0, len: 1 }), Packet::Tip(Full(start(function)))];
    let back = Packet::Tnt8(Tnt { bits: 0b11, len: 2 });
    // `f0` calls every other function, and each of those calls every one again.
    let mut packets = vec![MODE_64, Packet::TipPge(Full(start(0)))];
    for outer in 1..=FUNCTIONS {
        packets.extend(call(outer));
        packets.extend((1..=FUNCTIONS).flat_map(|inner| call(inner).into_iter().chain([back])));
        packets.push(back);
    }
    packets.extend([Packet::Fup(Full(start(0))), Packet::TipPgd(Suppressed)]);
    let trace = encode(&packets);

    let mut machine = Machine::new();
    let offset = u64::from_le_bytes(file[72..80].try_into().unwrap());
    let mapping = [Mapping::new("/program", offset, code.len() as u64, 0x1000)];
    (0..THREADS).for_each(|pid| machine.run(Task::process(10 + pid), &mapping, &trace));
    let input = Input::recording(&machine.data, &[("program", file)]);

    let top = input.json("top");
    assert_eq!(top["notes"], serde_json::json!([]));
    let calls =
        (1..=FUNCTIONS).map(|it| (format!("f{it}"), FUNCTIONS + 1)).chain([("f0".into(), 1)]);
    let calls: BTreeMap<_, _> = calls.map(|(name, it)| (name, it * u64::from(THREADS))).collect();
    assert_eq!(by_function(&top["functions"], "calls"), calls);
    assert_eq!(by_function(&top["functions"], "inclusive")["f0"], number(&top["instructions"]));
    // A tree for each is too much.
    assert!(input.text("calls --depth 1").contains("[too many stacks]"));
}

#[test]
fn workers_change_nothing_for_several_processes() {
    let knobs = Knobs { length: 1_000_000, longest_block: 4, ..Knobs::default() };
    let at_base = |slide| {
        let run = generate(1, &Knobs { slide, ..knobs.clone() });
        Generated { trace: run.trace.repeat((2_usize << 20).div_ceil(run.trace.len())), ..run }
    };
    let input = recording(&[0, 17, 34].map(at_base), false, false);
    for command in COMMANDS_WITH_WORKERS {
        let alone = input.text(&format!("{command} --threads 1"));
        assert!(alone == input.text_with_workers(command), "{command}");
    }
}

/// Processes 10, 20 and 30 map a file without symbols, whose first instruction is `call rax`, and
/// each calls one function. 20 and 30 call the same, and 20 has it where 10 has the other.
/// With `has_cut_call`, process 5 comes first, and its trace stops on the way to the one of 20.
fn calls_without_symbols(has_cut_call: bool) -> Input {
    let mut code = vec![0xcc; 0x3000];
    code[..4].copy_from_slice(&[0xff, 0xd0, 0x0f, 0x05]); // call rax; syscall
    for function in [0x1100, 0x2100] {
        code[function..][..4].copy_from_slice(&[0x90, 0x75, 0xfd, 0xc3]); // 1: nop; jnz 1b; ret
    }
    let mut machine = Machine::new();
    if has_cut_call {
        let call = [MODE_64, Packet::TipPge(Full(0x70_000)), Packet::Tip(Full(0x71_100))];
        let stop = [Packet::Fup(Full(0x71_100)), Packet::TipPgd(Suppressed)];
        let trace = [encode(&call), encode(&stop)].concat();
        machine.run(Task::process(5), &[Mapping::new("/bare", 0, 0x3000, 0x70_000)], &trace);
    }
    for (pid, base, function) in
        [(10, 0x10_000, 0x2100), (20, 0x11_000, 0x1100), (30, 0x50_000, 0x1100)]
    {
        let trace = encode(&[
            MODE_64,
            Packet::TipPge(Full(base)),
            Packet::Tip(Full(base + function)),
            Packet::Tnt8(Tnt { bits: 0b101, len: 3 }),
            Packet::TipPgd(Suppressed),
        ]);
        machine.run(Task::process(pid), &[Mapping::new("/bare", 0, 0x3000, base)], &trace);
    }
    Input::recording(&machine.data, &[("bare", code)])
}

#[test]
fn a_thread_names_frames_after_the_addresses_of_its_own_process() {
    let input = calls_without_symbols(false);
    let calls = input.json("calls");
    let called = rows(&calls["calls"]).filter(|row| row["depth"] == 1);
    let called: Vec<_> = called.map(|it| (number(&it["pid"]), address(&it["function"]))).collect();
    assert_eq!(called, [(10, 0x12_100), (20, 0x12_100), (30, 0x51_100)]);
    assert!(input.text("export --by-thread").contains("-30/30;[unknown];0x51100 5\n"));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("timeline");
    input.text(&format!("export --format perfetto -o {}", path.display()));
    assert!(String::from_utf8_lossy(&std::fs::read(path).unwrap()).contains("0x51100"));
}

#[test]
fn a_place_that_processes_share_has_the_address_at_which_it_first_ran() {
    let input = calls_without_symbols(false);
    let top = input.json("top");
    let found = |table: &str, place: &str, count: &str| {
        let rows = rows(&top[table]).filter(|row| row[place] != "[unknown]");
        rows.map(|row| (address(&row[place]), number(&row[count]))).collect::<Vec<_>>()
    };
    // Two places stay two rows, although they first ran at the same address.
    assert_eq!(found("branches", "address", "runs"), [(0x12_101, 4), (0x12_101, 2)]);
    assert_eq!(found("functions", "function", "calls"), [(0x12_100, 2), (0x12_100, 1)]);
    assert_eq!(
        found("blocks", "address", "instructions"),
        [(0x12_100, 8), (0x12_100, 4), (0x10_000, 3), (0x10_002, 3), (0x12_103, 2), (0x12_103, 1)]
    );
    assert_eq!(input.text("export"), "[unknown] 6\n[unknown];0x12100 15\n");
}

#[test]
fn a_call_that_never_ran_does_not_name_a_shared_function() {
    let input = calls_without_symbols(true);
    assert_eq!(input.text("export"), "[unknown] 7\n[unknown];0x12100 15\n");
}
