//! What ptxed prints.

use crate::support::*;
use fastrand::Rng;
use insta::assert_snapshot;
use libipt::packet::Packet::*;
use libipt_recorder::perf::{Kcore, Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::{
    encode,
    generate::{Knobs, damage_trace, generate},
};

#[test]
fn help() {
    assert_snapshot!(Folder::new().transcript(&["ptxed --help"]));
}

#[test]
fn disassembly() {
    let folder = Folder::new();
    let code: [&[u8]; 8] = [
        &[0xf3, 0x0f, 0x1e, 0xfa],
        &[0x48, 0x8d, 0x05, 0x10, 0, 0, 0],
        &[0x83, 0x64, 0x88, 0xf8, 0xdf],
        &[0xc4, 0xe2, 0xf5, 0xb8, 0x07],
        &[0xd5, 0x18, 0x01, 0xc0], // APX, which the disassembler does not know
        &[0xf3, 0x48, 0xab],
        &[0x77, 0x00],
        &[0xc3],
    ];
    folder.write("code", code.concat());
    folder.write("t.pt", segment(0x1000, &[tnt("!"), DISABLE]));
    assert_snapshot!(folder.transcript(&[
        "ptxed --raw code:0x1000 --check t.pt",
        "ptxed --raw code:0x1000 --att --raw-insn t.pt",
        "ptxed --raw code:0x1000 --no-inst --raw-insn --offset --stat --block:show-blocks t.pt",
    ]));
}

#[test]
fn symbols_and_source_lines() {
    let folder = Folder::new();
    folder.copy_sample("matmul");
    folder.copy_sample("matmul.perf.data");
    assert_snapshot!(folder.transcript(&[
        "ptxed -v --elf hello --symbols --last 4 hello.pt",
        "ptxed --raw hello.bin:0x40010c --symbols --source --no-inst --last 2 hello.pt",
        "ptxed --sysroot . --symbols --source --last 5 --stat:insn matmul.perf.data",
    ]));
}

#[test]
fn targets_seconds_and_the_fault() {
    let folder = Folder::new();
    folder.copy_sample("crash");
    folder.copy_sample("crash.perf.data");
    folder.write("stopped.pt", segment(0x40_010c, &[Fup(ip(0x40_0111)), DISABLE]));
    let last_call = "ptxed --elf hello --targets --last 14 hello.pt";
    assert!(folder.stdout(last_call).contains(" <greet>\n"));
    // The recorder's clock starts at 1000 s, and has two ticks in a nanosecond.
    let time =
        |flag| folder.run(&format!("ptxed --sysroot . --last 1 {flag} crash.perf.data")).stdout;
    let tsc = u64::from_str_radix(&time("--time")[..16], 16).unwrap();
    let seconds = format!("  1000.{:09}  ", tsc / 2 % 1_000_000_000);
    assert!(time("--seconds").starts_with(&seconds), "{seconds}");
    assert_snapshot!(folder.transcript(&[
        "ptxed --sysroot . --targets --symbols --last 9 crash.perf.data",
        "ptxed --sysroot . --targets --att --seconds --event:time --last 9 crash.perf.data",
        "ptxed --raw hello.bin:0x40010c --targets --last 6 hello.pt",
        "ptxed --elf hello --seconds hello.pt",
        "ptxed --elf hello --last 1 stopped.pt",
    ]));
}

#[test]
fn flags_come_in_any_order_and_the_last_wins() {
    let folder = Folder::new();
    let expected = folder.stdout("ptxed --elf hello --event:ip --stat --pt hello.pt");
    assert!(expected.contains("insn: 31.\nblocks:\t"));
    for line in [
        "ptxed hello.pt --stat --event:ip --event:ip --elf=hello --cpu 1/2 --cpu none",
        "ptxed --pt nowhere --pt=hello.pt:0 --insn-decoder --block-decoder --stat --event:ip \
         --raw hello:0x400100 --raw hello.bin:020000414 --pevent:tsc-offset -0x10 \
         --iscache-limit 0 --filter:addr3_cfg 0",
    ] {
        assert_eq!(folder.stdout(line), expected, "{line}");
    }
    // Later code hides earlier code.
    folder.write("syscall", [0x0f, 0x05]);
    let first_line = |code: &str| {
        let outcome = folder.run(&format!("ptxed {code} hello.pt"));
        instruction_lines(&outcome.stdout).next().unwrap().to_owned()
    };
    assert!(first_line("--elf hello --raw syscall:0x40010c").ends_with("syscall "));
    assert!(first_line("--raw syscall:0x40010c --elf hello").ends_with("mov ebx, 0x3"));
}

#[test]
fn the_listing_is_what_ran_on_the_fast_loop_and_off_it() {
    let folder = Folder::new();
    for seed in 0..6 {
        let run = generate(seed, &Knobs::random(&mut Rng::with_seed(seed), 100_000));
        let code = folder.write_run(&run);
        let fast = folder.run(&format!("ptxed --stat {code} run.pt"));
        let address =
            |line: &str| u64::from_str_radix(line.trim_start_matches("? ").get(..16)?, 16).ok();
        assert!(fast.stdout.lines().filter_map(address).eq(run.addresses), "seed {seed}");
        // `--check` takes every block by itself, and prints nothing when all is well.
        assert!(folder.run(&format!("ptxed --stat --check {code} run.pt")) == fast, "seed {seed}");
        let counts = folder.run(&format!("ptxed -q --stat {code} run.pt")).stdout;
        assert!(counts.starts_with("insn: ") && fast.stdout.ends_with(&counts), "seed {seed}");
    }
}

#[test]
fn last_is_the_tail_of_the_whole_listing() {
    let folder = Folder::new();
    for (seed, flags) in [(1, ""), (2, "--time --event:ip"), (3, "--offset --insn-decoder")] {
        let mut rng = Rng::with_seed(seed);
        let knobs =
            Knobs { longest_block: 6, psb_period: 2048, ..Knobs::random(&mut rng, 500_000) };
        let mut run = generate(seed, &knobs);
        damage_trace(&mut rng, &mut run.trace);
        let line = format!("ptxed {flags} {}{}", clock_flags(&run.config), folder.write_run(&run));
        let whole = folder.run(&format!("{line} run.pt")).stdout;
        for count in [0, 1, 2, 1000, 30_001, 10_000_000] {
            let tail = folder.run(&format!("{line} --last {count} run.pt")).stdout;
            assert!(whole.ends_with(&tail), "seed {seed}, last {count}");
            let expected = instruction_lines(&whole).count().min(count);
            assert_eq!(instruction_lines(&tail).count(), expected, "seed {seed}");
            assert!(folder.pipe(&run.trace, &format!("{line} --last {count} -")).stdout == tail);
        }
    }
}

#[test]
fn threads_are_labelled_and_selected() {
    let folder = Folder::new();
    write_threads(&folder);
    assert_snapshot!(folder.transcript(&["ptxed --sysroot . --stat:insn threads.data"]));
    // The turns have 2, 3 and 4 instructions, at 32.9, 65.7 and 98.4 microseconds.
    for (selection, count) in [
        ("--pid 10", 2 + 4),
        ("--pid 10,20", 2 + 3 + 4),
        ("--tid 20", 3),
        ("--on-cpu 0", 3 + 4),
        ("--on-cpu 0 --tid 11", 4),
        ("--from 0x20000", 3 + 4),
        ("--from 0x20000 --to 0x2ffff", 3),
        ("--to +40us", 2 + 3),
        ("--from 0.00009", 4),
    ] {
        let line = format!("ptxed --sysroot . -q --stat:insn {selection} threads.data");
        assert_eq!(folder.stdout(&line), format!("insn: {count}.\n"), "{selection}");
    }
}

#[test]
fn each_process_is_listed_with_its_own_addresses() {
    let folder = Folder::new();
    // 1: call 2f; lea rax, [rip]; jnz 1b; syscall; 2: jz 3f; 3: ret
    folder.write("code", b"\xe8\x0b\0\0\0\x48\x8d\x05\0\0\0\0\x75\xf2\x0f\x05\x74\0\xc3");
    // The targets of branches gain and lose digits, at 0xfff8 in the middle of the code.
    let bases = [0x1000, 0x7000, 0x1000, 0x7f12_3456_7000, 0x5555_0000_0000, 0xfff8, 0x7000];
    let mut data = PerfData::new(Setup { mtc: false, ..Setup::default() });
    for (turn, base) in (1..).zip(bases) {
        let origin = Origin { task: Task::process(turn), cpu: 0, tsc: u64::from(turn) << 16 };
        let mut packets = vec![Psb, Tsc(origin.tsc + 0x100), PsbEnd, MODE_64, TipPge(ip(base))];
        packets.extend([Tnt8(libipt::packet::Tnt { bits: 0b011_111, len: 6 }); 100]);
        packets.extend([Tnt8(libipt::packet::Tnt { bits: 0b110, len: 3 }), DISABLE]);
        folder.write(&format!("{base}.pt"), encode(&packets));
        data.comm(origin, "job").mmap(origin, &Mapping::new("/code", 0, 0x1000, base));
        data.switch_in(origin, Task::IDLE).switch_out(origin.later(0x1000), Task::IDLE);
        data.trace(origin.later(0x1000), encode(&packets));
    }
    folder.write("all.data", data.to_file());
    for flags in ["", "--att --raw-insn", "--no-inst", "--check", "--block:show-blocks"] {
        let alone = |base| folder.stdout(&format!("ptxed {flags} --raw code:{base} {base}.pt"));
        let expected = bases.map(alone).concat();
        let together = folder.stdout(&format!("ptxed {flags} --sysroot . all.data"));
        assert!(instruction_lines(&expected).count() > 7000);
        assert!(instruction_lines(&together).eq(instruction_lines(&expected)), "{flags}");
    }
}

#[test]
fn perf_data_is_known_by_its_content_in_every_form() {
    let folder = Folder::new();
    let data = write_threads(&folder);
    folder.write("misnamed.pt", data.to_pipe());
    data.save_directory(folder.path("directory"), &Kcore::default()).unwrap();
    for tool in ["ptxed --sysroot .", "ptdump"] {
        let expected = folder.run(&format!("{tool} threads.data"));
        assert!(expected.stdout.starts_with("[cpu "));
        assert_eq!(folder.run(&format!("{tool} misnamed.pt")), expected);
        assert_eq!(folder.run(&format!("{tool} directory")), expected);
        assert_eq!(folder.pipe(&data.to_pipe(), &format!("{tool} -")), expected);
        assert_eq!(folder.pipe(&data.to_file(), &format!("{tool} -")), expected);
        // With a range it is a raw trace, which has no labels.
        let raw = folder.run(&format!("{tool} threads.data:0")).stdout;
        assert!(!raw.is_empty() && !raw.contains("[cpu "));
    }
}

#[test]
fn an_unknown_processor_is_reported_first() {
    let folder = Folder::new();
    folder.write("t.pt", encode(&[Psb, PsbEnd]));
    assert_snapshot!(folder.transcript(&["ptxed t.pt --cpu 6/1", "ptdump t.pt --cpu 6/1"]));
}
