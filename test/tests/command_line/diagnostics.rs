//! What the tools say when something is wrong, and how they exit.

use crate::support::*;
use insta::assert_snapshot;
use libipt::packet::Packet::*;
use libipt_recorder::perf::{AUX_TRUNCATED, Mapping, Origin, PerfData, Setup, Task};
use libipt_tests::encode;

const NOPS_AND_SYSCALL: [u8; 4] = [0x90, 0x90, 0x0f, 0x05];

#[test]
fn files_that_are_no_trace() {
    let folder = Folder::new();
    // A compressed trace can have a PSB in it as it is.
    folder.write("t.zst", [vec![0x28, 0xb5, 0x2f, 0xfd], segment(0x1000, &[])].concat());
    folder.write("sideband", [12, 0, 0, 0, 0, 0, 16, 0, 1, 0, 0, 0, 1, 0, 0, 0]);
    folder.write("notes", "psb\nfup 0x1000\n");
    folder.write("empty", []);
    folder.write("no-psb", encode(&[Tsc(1), Pad, tnt("!.")]));
    std::fs::create_dir(folder.path("folder")).unwrap();
    let files =
        ["hello", "t.zst", "sideband", "notes", "empty", "no-psb", "folder", "missing", "-"];
    let transcript = |tool: &str| {
        let lines = files.map(|file| format!("{tool} {file}"));
        folder.transcript(&lines.each_ref().map(String::as_str))
    };
    assert_snapshot!(transcript("ptdump"));
    assert_eq!(transcript("ptxed"), transcript("ptdump").replace("ptdump", "ptxed"));

    folder.write("t.bz2", b"BZh11AY&SY\x80");
    assert!(folder.run("ptdump t.bz2").stderr.contains("bzip2-compressed"));
    for file in files {
        let expected = folder.run(&format!("ptdump {file}"));
        let found = folder.run(&format!("ptseg -- {file}:0"));
        assert_eq!(found.stderr, expected.stderr.replace("ptdump", "ptseg"));
        assert_eq!(found.status, i32::from(file != "no-psb"), "{file}");
    }
    assert!(folder.run("ptseg hello.perf.data:0").stderr.contains("within a stream"));
}

#[test]
fn other_files_that_cannot_be_used() {
    assert_snapshot!(Folder::new().transcript(&[
        "ptxed --elf missing hello.pt",
        "ptxed --elf hello.bin hello.pt",
        "ptxed --raw missing:0 hello.pt",
        "ptxed --raw hello.bin:0x100:0 hello.pt",
        "ptxed --sysroot missing hello.perf.data",
        "ptxed --vmlinux missing hello.perf.data",
        "ptdump --pevent:primary missing hello.pt",
        "ptdump hello.pt:0-0x100",
    ]));
}

#[test]
fn wrong_usage() {
    assert_snapshot!(Folder::new().transcript(&[
        "ptxed",
        "ptxed hello.pt --elf",
        "ptxed hello.pt --elf --att",
        "ptxed hello.pt --raw hello.bin",
        "ptxed hello.pt --pid 1",
        "ptxed hello.pt --from 1.5ms",
        "ptxed hello.perf.data --from 2 --to 1",
        "ptxed hello.perf.data --pevent:primary hello.pt",
        "ptdump hello.pt:2-1",
        "ptdump hello.pt --time --tcal",
        "ptdump hello.pt --mtc-freq 256",
        "ptdump hello.pt --threads 0",
        "ptdump hello.pt --lastp",
    ]));
}

#[test]
fn a_trace_cut_short() {
    let folder = Folder::new();
    folder.write("code", NOPS_AND_SYSCALL);
    let trace = segment(0x1000, &[DISABLE, TipPge(ip(0x1000))]);
    folder.write("cut.pt", &trace[..trace.len() - 2]);
    assert_snapshot!(
        folder.transcript(&["ptdump cut.pt", "ptxed --raw code:0x1000 --strict cut.pt"])
    );
}

#[test]
fn a_perf_data_cut_short_or_never_finished() {
    let folder = Folder::new();
    let whole = write_threads(&folder).to_file();
    let last_psb = whole.windows(16).rposition(|bytes| bytes == encode(&[Psb])).unwrap();
    folder.write("cut.data", &whole[..last_psb + 4]);
    // Until it ends, perf leaves the size of the data at zero, and has written nothing after it.
    let field = |at: usize| u64::from_le_bytes(whole[at..at + 8].try_into().unwrap()) as usize;
    let mut unfinished = whole[..field(40) + field(48)].to_vec();
    unfinished[48..56].fill(0);
    folder.write("unfinished.data", unfinished);
    assert_snapshot!(folder.transcript(&[
        "ptxed --sysroot . -q --stat:insn cut.data",
        "ptxed --sysroot . -q --stat:insn --strict unfinished.data",
        "ptdump --quiet --strict cut.data",
    ]));
}

#[test]
fn a_stream_that_ends_inside_a_packet() {
    let folder = Folder::new();
    folder.write("code", NOPS_AND_SYSCALL);
    // The length is a multiple of eight, so that no padding completes the last packet.
    let mut trace = segment(0x1000, &[DISABLE, TipPge(ip(0x1000))]);
    trace.truncate(32);
    let data = PerfData::wrap(Setup::default(), trace, &[Mapping::new("/code", 0, 0x1000, 0x1000)]);
    folder.write("perf.data", data.to_file());
    for tool in ["ptdump", "ptxed --sysroot ."] {
        let outcome = folder.run(&format!("{tool} --strict perf.data"));
        let summary = "truncated: it ends unfinished at offset 0x1c of cpu 0\n";
        assert!(outcome.status == 3 && outcome.stderr.ends_with(summary), "{outcome:?}");
    }
}

#[test]
fn an_elf_file_that_is_cut_short_or_lacks_its_base() {
    let folder = Folder::new();
    let whole = elf(Abi::X64, 0, &NOPS_AND_SYSCALL);
    folder.write("cut", &whole[..whole.len() - 1]);
    folder.write("pie", whole);
    folder.write("t.pt", segment(0x5000, &[DISABLE]));
    assert!(folder.run("ptxed --elf cut:0x5000 t.pt").stderr.contains("cut is truncated"));
    assert!(folder.run("ptxed --elf pie t.pt").stderr.contains("pie is linked for address 0"));
    assert!(!folder.run("ptxed --elf pie:0x9000 t.pt").stderr.contains("linked"));
    folder.stdout("ptxed --elf pie --elf pie:0x5000 t.pt");
}

#[test]
fn missing_code() {
    let folder = Folder::new();
    let starts = [0x7f00_0000_1000, 0x7f00_0000_2000, 0x5500_0000_0000, 0x7f00_0000_1800];
    folder.write("t.pt", starts.map(|start| segment(start, &[tnt("!"), Tip(ip(start))])).concat());
    write_threads(&folder);
    assert_snapshot!(folder.transcript(&[
        "ptxed -q hello.pt",
        "ptxed -q --elf hello t.pt",
        "ptxed -q --raw hello.bin:400100 hello.pt",
        "ptxed -q --elf hello:400000 hello.pt",
        "ptxed -q --raw hello.bin:40010c hello.pt",
        "ptxed -q --elf hello:7f0000 hello.pt",
        "ptxed -q threads.data",
    ]));
}

#[test]
fn code_that_does_not_fit() {
    let folder = Folder::new();
    folder.write("code", [0x90, 0x74, 0x00]);
    folder.write("t.pt", segment(0x1000, &[Tip(ip(0x2000)), DISABLE]));
    assert_snapshot!(folder.transcript(&["ptxed --raw code:0x1000 t.pt"]));
}

#[test]
fn errors_with_the_pattern_of_an_erratum() {
    let folder = Folder::new();
    folder.write("code", NOPS_AND_SYSCALL);
    folder.write("bdm70.pt", segment(0x1000, &[TipPge(ip(0x1000)), DISABLE]));
    folder.write("skd010.pt", segment(0x1000, &[Ovf, Tip(ip(0x1000)), DISABLE]));
    folder.write("apl11.pt", segment(0x1000, &[Ovf, DISABLE, TipPge(ip(0x1000)), DISABLE]));
    let corrupt_tma = vec![0x02, 0x73, 1, 2, 3, 4, 5, 0];
    folder.write("skz84.pt", [segment(0x1000, &[DISABLE]), corrupt_tma].concat());
    let ptxed = "ptxed -q --raw code:0x1000";
    assert_snapshot!(folder.transcript(&[&format!("{ptxed} bdm70.pt"), "ptdump --quiet skz84.pt"]));

    for name in ["bdm70", "skd010", "apl11", "skz84"] {
        let advice = folder.run(&format!("{ptxed} {name}.pt")).stderr;
        let (_, remedy) = advice.split_once(&format!("{} (", name.to_uppercase())).expect(&advice);
        let (cpu, _) = remedy.split_once(" handles it").expect(&advice);
        let followed = folder.run(&format!("{ptxed} {name}.pt {cpu}"));
        assert!(followed.stdout.is_empty() && !followed.stderr.contains("erratum"), "{followed:?}");
    }
    // Plain damage is no erratum.
    folder.write("damaged.pt", [segment(0x1000, &[DISABLE]), vec![0x05]].concat());
    let damaged = folder.run(&format!("{ptxed} damaged.pt")).stderr;
    assert!(damaged.contains("unknown opcode") && !damaged.contains("erratum"));
}

#[test]
fn missing_clock_flags() {
    let folder = Folder::new();
    folder.write("cyc.pt", encode(&[Psb, Tsc(1), Cbr(8), PsbEnd, Cyc(1), Cyc(2)]));
    assert_snapshot!(folder.transcript(&[
        "ptxed -q --elf hello --time hello.pt",
        "ptdump --quiet --time --cpuid-0x15.eax 2 --cpuid-0x15.ebx 160 --nom-freq 20 hello.pt",
        "ptxed --event:tick --mtc-freq 0 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 160 cyc.pt",
    ]));
    assert!(folder.pipe(&folder.read("hello.pt"), "ptdump --time -").stderr.contains("--mtc-freq"));
    // No time is asked for; there is no CYC that needs the last flag; the file has them all.
    folder.stdout("ptxed --elf hello hello.pt");
    folder.stdout("ptdump --time --mtc-freq 3 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 160 hello.pt");
    folder.stdout("ptdump --time hello.perf.data");
}

#[test]
fn code_that_spins() {
    let folder = Folder::new();
    folder.write("code", [0xeb, 0xfe, 0x0f, 0x05]); // jmp $; syscall
    folder
        .write("t.pt", [segment(0x1000, &[Tip(ip(0x1002))]), segment(0x1002, &[DISABLE])].concat());
    let outcome = folder.run("ptxed --raw code:0x1000 t.pt");
    assert!(outcome.stdout.contains("1000: error: endless loop]\n"));
    assert!(outcome.stdout.ends_with("0000000000001002  syscall \n[disabled]\n"));
    assert_eq!(outcome.status, 0);
    assert_snapshot!(outcome.stderr);
}

#[test]
fn losses_change_the_exit_status_only_under_strict() {
    let folder = Folder::new();
    folder.write("code", NOPS_AND_SYSCALL);
    let good = segment(0x1000, &[DISABLE]);
    folder.write("padded.pt", [vec![0; 5], good.clone()].concat());
    folder.write("late.pt", [vec![0x55; 5], good.clone()].concat());
    folder.write("damaged.pt", [good.clone(), vec![0x05; 9], good.clone()].concat());
    folder.write("overflow.pt", segment(0x1000, &[Ovf, Fup(ip(0x1000)), DISABLE]));
    let origin = Origin { task: Task::process(1), cpu: 0, tsc: 0 };
    let mut data = PerfData::new(Setup::default());
    data.mmap(origin, &Mapping::new("/code", 0, 0x1000, 0x1000)).switch_in(origin, Task::IDLE);
    data.aux(origin, 0, good.len() as u64, AUX_TRUNCATED).auxtrace(origin, 0, good.clone());
    folder.write("gap.data", data.trace(origin, good).to_file());

    for tool in ["ptdump", "ptxed --sysroot . --raw code:0x1000"] {
        folder.stdout(&format!("{tool} --strict padded.pt"));
        for (file, summary) in [
            ("late.pt", "5 bytes of trace skipped"),
            ("damaged.pt", "9 bytes of trace skipped"),
            ("overflow.pt", "1 overflow"),
            ("gap.data", "1 gap"),
        ] {
            let lenient = folder.run(&format!("{tool} {file}"));
            assert!(lenient.status == 0 && lenient.stderr.contains(summary), "{lenient:?}");
            assert_eq!(
                folder.run(&format!("{tool} --strict {file}")),
                Outcome { status: 3, ..lenient }
            );
        }
        assert!(folder.run(&format!("{tool} gap.data")).stdout.contains("\n[gap: trace lost]\n"));
    }
}

#[test]
fn errors_that_a_selection_hides_still_count() {
    let folder = Folder::new();
    let mut data = write_threads(&folder);
    data.trace(Origin { task: Task::IDLE, cpu: 1, tsc: 0x40000 }, [0x05]);
    folder.write("threads.data", data.to_file());
    for tool in ["ptdump", "ptxed --sysroot ."] {
        let outcome = folder.run(&format!("{tool} --strict --on-cpu 0 threads.data"));
        assert!(outcome.status == 3 && !outcome.stdout.contains("error"), "{outcome:?}");
        assert!(
            outcome.stderr.contains("1 error: unknown opcode, at offset 0x24 of cpu 1"),
            "{outcome:?}"
        );
    }
}

#[test]
fn control_characters_in_names_do_not_reach_the_terminal() {
    let folder = Folder::new();
    let mapping = Mapping::new("/\x1b[2Jevil\n", 0, 0x1000, 0x1000);
    let data = PerfData::wrap(Setup::default(), segment(0x1000, &[DISABLE]), &[mapping]);
    folder.write("perf.data", data.to_file());
    let outcome = folder.run("ptxed perf.data");
    assert!(outcome.stderr.contains("evil"));
    assert!(![outcome.stdout, outcome.stderr].concat().contains('\x1b'));
}

#[test]
fn ptstat_gives_the_same_advice() {
    let folder = Folder::new();
    let whole = write_threads(&folder).to_file();
    folder.write("cut.data", &whole[..whole.len() - 9]);
    folder.write("code", NOPS_AND_SYSCALL);
    folder.write("branch", [0x90, 0x74, 0x00]);
    folder.write("spin", [0xeb, 0xfe]);
    folder.write("empty", []);
    let trace = segment(0x1000, &[Tip(ip(0x2000))]);
    folder.write("t.pt", &trace);
    folder.write("cut.pt", &trace[..trace.len() - 2]);
    folder.write("bdm70.pt", segment(0x1000, &[TipPge(ip(0x1000)), DISABLE]));
    for (input, status, advice) in [
        ("hello", 1, "this is an ELF file"),
        ("empty", 1, "it is empty"),
        (".", 1, "this is a directory"),
        ("cut.pt --raw code:0x1000", 3, "truncated"),
        ("cut.data --sysroot .", 3, "truncated"),
        ("t.pt", 3, "no code at 0x1000"),
        ("t.pt --raw code:1000", 3, "lacks 0x"),
        ("t.pt --raw branch:0x1000", 3, "the code does not fit the trace"),
        ("bdm70.pt --raw code:0x1000", 3, "BDM70"),
        ("hello.pt --elf hello --from 1", 0, "--mtc-freq"),
        ("t.pt --raw spin:0x1000", 3, "the loop at 0x1000"),
    ] {
        let outcome = folder.run(&format!("ptstat count --strict {input}"));
        assert!(
            outcome.status == status && outcome.stderr.contains(advice),
            "{input}: {outcome:?}"
        );
    }
}
