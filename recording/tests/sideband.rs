//! Sideband files: their order, their text and their effects.

use libipt::{
    Config,
    flow::{Options, Step},
    packet::{CompressedIp::*, Packet},
};
use libipt_recording::{
    CodeSpace, Input, Item, Reader, Selection,
    sideband::{Format, Role, Settings, Sideband, Style},
};

const TID_AND_TIME: u64 = 0x6;

/// A record whose trailer names process `pid` and `time`.
fn record(kind: u32, misc: u16, body: &[u64], name: &str, (pid, time): (u64, u64)) -> Vec<u8> {
    let words = |words: &[u64]| words.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();
    let mut name = name.as_bytes().to_vec();
    if !name.is_empty() {
        name.resize((name.len() + 1).next_multiple_of(8), 0);
    }
    let rest = [words(body), name, words(&[task(pid), time])].concat();
    let header = u64::from(kind) | u64::from(misc) << 32 | (8 + rest.len() as u64) << 48;
    [words(&[header]), rest].concat()
}

fn task(pid: u64) -> u64 {
    pid << 32 | pid
}

fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.sample_type = TID_AND_TIME;
    settings
}

fn text(sideband: &Sideband, format: &Format) -> String {
    let mut notes = sideband.notes();
    std::iter::from_fn(|| notes.next_due(u64::MAX))
        .map(|it| it.display(format).to_string())
        .collect()
}

#[test]
fn files_merge_by_time_and_a_tie_stays_with_the_file_just_served() {
    let file = |times: &[u64]| -> Vec<u8> {
        times.iter().flat_map(|&time| record(13, 0, &[0], "", (1, time))).collect()
    };
    let mut sideband = Sideband::new();
    sideband.add("a", file(&[1, 3]), Role::Primary, &settings());
    sideband.add("b", file(&[1, 2, 3]), Role::Secondary, &settings());
    let mut format = Format::default();
    format.file_name = true;
    assert_eq!(text(&sideband, &format).split_whitespace().collect::<String>(), "abbba");
}

#[test]
fn a_bad_record_ends_its_file_after_the_one_before() {
    let mut bytes = record(3, 0x2000, &[task(0x2a)], "sh\x1b", (0x2a, 9));
    bytes.extend(record(12, 0, &[task(1), 0], "", (1, 10)));
    bytes.extend(record(12, 0, &[task(1)], "", (1, 11)));
    let mut sideband = Sideband::new();
    sideband.add("a", bytes, Role::Primary, &settings());
    let mut format = Format::default();
    format.style = Some(Style::Compact);
    let expected = "PERF_RECORD_COMM.EXEC  2a/2a, sh\\x1b  { 2a/2a 9 }\n\
                    [a:0000000000000028 sideband error: decoder out of sync]\n";
    assert_eq!(text(&sideband, &format), expected);
}

#[test]
fn a_switch_waits_until_the_trace_leaves_user_code() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("code"), [0x0f, 0x05, 0x90, 0x0f, 0x05]).unwrap();
    let mmap = |pid, offset, name| record(1, 2, &[task(pid), 0x1000, 99, offset], name, (pid, 0));
    let records = [
        mmap(1, 0, "/code"),
        mmap(2, 2, "/code"),
        mmap(2, 0, "//anon"),
        record(12, 0, &[task(1)], "", (1, 0)),
        record(14, 0, &[], "", (2, 5)),
    ];
    let (mut sideband, mut settings) = (Sideband::new(), settings());
    settings.sysroot = folder.path().into();
    sideband.add("a", records.concat(), Role::Primary, &settings);

    let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
    let header = [Packet::Psb, Packet::Tsc(1), mode, Packet::Fup(Full(0x1000)), Packet::PsbEnd];
    let (leave, enter) = (Packet::TipPgd(Suppressed), Packet::TipPge(Full(0x1000)));
    // An event in user code, at which the switch is due but must wait.
    let to_32_bit = Packet::ModeExec { cs_l: false, cs_d: true, interrupts: false };
    let here = Packet::Fup(Full(0x1000));
    let mut trace = Vec::new();
    for packet in header.into_iter().chain([Packet::Tsc(6), to_32_bit, here, leave, enter, leave]) {
        packet.encode(&mut trace).unwrap();
    }

    let mut format = Format::default();
    (format.warnings, format.switches) = (true, true);
    let input = Input::with_sideband(trace, Config::default(), CodeSpace::new(), sideband);
    let lines = Reader::new(&input, Options::default(), &Selection::default()).map(|it| match it {
        Item::Sideband(note) => note.display(&format).to_string(),
        Item::Step(Step::Block(block)) => format!("{} run\n", block.instruction_count()),
        _ => String::new(),
    });
    let expected = "[a:0000000000000080 sideband warning: image section lost]\n\
                    [context: pid-1]\n1 run\n[context: pid-2]\n2 run\n";
    assert_eq!(lines.collect::<String>(), expected);
}
