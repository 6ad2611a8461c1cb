//! What ptdump and ptseg print.

use crate::support::*;
use fastrand::Rng;
use insta::assert_snapshot;
use libipt::packet::{CompressedIp::*, Packet::*, Tnt, WakeReason};
use libipt_tests::{
    encode,
    generate::{Knobs, damage_trace, generate},
};

#[test]
fn help() {
    assert_snapshot!(Folder::new().transcript(&["ptdump --help", "ptseg --help"]));
}

#[test]
fn every_packet() {
    let folder = Folder::new();
    let packets = [
        Psb,
        Tsc(0x5000),
        Tma { ctc: 0x13, fast_counter: 6 },
        Cbr(0x10),
        ModeExec { cs_l: false, cs_d: false, interrupts: false },
        ModeExec { cs_l: true, cs_d: true, interrupts: true },
        ModeTsx { in_transaction: true, aborted: true },
        Pip { cr3: 0xa000, non_root: true },
        Vmcs(0xb000),
        Fup(SignExtended48(0xffff_8100_0000)),
        PsbEnd,
        Pad,
        Cyc(8),
        Mtc(3),
        tnt("!.!"),
        Tnt64(Tnt { bits: 1 << 46 | 1, len: 47 }),
        Tip(Update16(0xab)),
        Tip(Update32(0xc0de)),
        TipPgd(Suppressed),
        TipPge(Update48(0x7fff_0000_1000)),
        Fup(Full(0x0102_0304_0506_0708)),
        Mnt(0xabc),
        Mwait { hints: 0x20, extensions: 1 },
        Pwre { state: 0, sub_state: 15, hardware: true },
        ExStop { has_ip: true },
        Pwrx { last: 0, deepest: 5, reason: WakeReason::STORE },
        Ptw { payload: 0xfeed, wide: true, has_ip: false },
        Evd { kind: 0, payload: 0x1000 },
        Cfe { kind: 1, vector: 14, has_ip: true },
        Trig { triggers: 5, has_ip: false, multiple: true, instruction_count: Some(12) },
        Bbp { kind: 4, wide: false },
        Bip { id: 1, payload: 0x2a, wide: false },
        Bep { has_ip: true },
        tnt("."),
        Ovf,
        Stop,
    ];
    folder.write("all.pt", encode(&packets));
    let clock = "--nom-freq 36 --mtc-freq 3 --cpuid-0x15.eax 2 --cpuid-0x15.ebx 100";
    assert_snapshot!(folder.transcript(&[
        "ptdump all.pt",
        &format!("ptdump all.pt --no-offset --raw --lastip --exec-mode --no-pad --time {clock}"),
        &format!("ptdump all.pt:0-0x27 --tcal --time-delta {clock}"),
    ]));
}

/// `--raw` takes the plain way for every packet, and so checks the templates.
#[test]
fn the_fast_path_prints_the_same_as_the_plain_one() {
    let folder = Folder::new();
    let knobs = Knobs { padding: true, tsc: true, mtc: true, cyc: true, ..Knobs::default() };
    folder.write_run(&generate(1, &knobs));
    for (flags, offset_width) in [("", 18), ("--no-offset --no-pad", 0), ("--lastip", 18)] {
        let raw = folder.stdout(&format!("ptdump run.pt --raw {flags}"));
        let without_bytes =
            |line: &str| [&line[..offset_width], &line[offset_width + 34..], "\n"].concat();
        let expected: String = raw.lines().map(without_bytes).collect();
        assert!(folder.stdout(&format!("ptdump run.pt {flags}")) == expected, "{flags}");
    }
}

#[test]
fn any_number_of_threads_prints_the_same() {
    let folder = Folder::new();
    let mut rng = Rng::with_seed(1);
    for (seed, psb_period, damages) in
        [(1, 2048, 0), (2, 16_384, 40), (3, 256, 400), (4, 200_000, 40)]
    {
        let (tsc, mtc, cyc) = (true, seed != 3, seed != 2);
        let knobs = Knobs { tsc, mtc, cyc, overflow: seed == 3, psb_period, ..Knobs::default() };
        let run = generate(seed, &Knobs { length: 600_000, longest_block: 4, ..knobs });
        let mut trace = run.trace.repeat((900_000_usize).div_ceil(run.trace.len()));
        for _ in 0..damages {
            damage_trace(&mut rng, &mut trace);
        }
        folder.write("long.pt", &trace);
        let time = format!("--lastip --time --time-delta {}", clock_flags(&run.config));
        for flags in ["", &time] {
            let alone = folder.run(&format!("ptdump --threads 1 {flags} long.pt"));
            assert_eq!(alone.stdout.contains("error decoding packet"), damages != 0);
            assert!(
                folder.run(&format!("ptdump --threads 3 {flags} long.pt")) == alone,
                "{seed} {flags}"
            );
            assert!(
                folder.pipe(&trace, &format!("ptdump --threads 2 {flags} -")) == alone,
                "{seed} {flags}"
            );
        }
    }
}

#[test]
fn perf_data_and_selections() {
    let folder = Folder::new();
    write_threads(&folder);
    assert_snapshot!(folder.transcript(&[
        "ptdump --time threads.data",
        "ptdump --on-cpu 1 threads.data",
        "ptdump --pid 20 threads.data",
        "ptdump --from 0x30000 threads.data",
        "ptdump --tid 99 threads.data",
    ]));
}

#[test]
fn quiet_cancels_only_the_sideband_flags_before_it() {
    let folder = Folder::new();
    folder.write("t.pt", segment(0x1000, &[]));
    folder.write("sb", [12, 0, 0, 0, 0, 0, 16, 0, 0x2a, 0, 0, 0, 0x2b, 0, 0, 0]);
    assert_eq!(folder.stdout("ptdump --sb --quiet --pevent sb t.pt"), "");
    assert_eq!(
        folder.stdout("ptdump --sb:offset --quiet --sb:verbose --sb --pevent sb t.pt"),
        "PERF_RECORD_ITRACE_START  2a/2b  { }\n"
    );
}

#[test]
fn segments() {
    let folder = Folder::new();
    folder.write("t.pt", [vec![0xff; 3], segment(0x1000, &[]), segment(0x2000, &[Pad])].concat());
    assert_snapshot!(folder.transcript(&[
        "ptseg t.pt:1",
        "ptseg t.pt:0x14",
        "ptseg t.pt:0x20",
        "ptseg t.pt:0x3a",
        "ptseg t.pt:0x3b",
        "ptseg t.pt",
    ]));
}
