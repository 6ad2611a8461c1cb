//! The parts are a trace, a sample type, and sideband files.

use super::{
    Parts, Verdict, packets, perf_data, printable, ptt, reading, samples, split_number, with_number,
};
use crate::mutate::{self, few, mostly, one_in, pick};
use fastrand::Rng;
use libipt_recording::{
    CodeSpace, Input,
    sideband::{Role, Settings, Sideband},
};

/// The fields of a record's trailer, in order, with their bits in the sample type.
const TRAILER: [(&str, u64); 6] = [
    ("tid", 2),
    ("time", 4),
    ("id", 0x40),
    ("stream", 0x200),
    ("cpu", 0x80),
    ("identifier", 1 << 16),
];

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut parts = if one_in(rng, 3) { from_test(rng) } else { from_scratch(rng) };
    for _ in 0..few(rng) {
        let index = rng.usize(2..parts.len());
        mutate::anything(rng, &mut parts[index]);
    }
    parts
}

fn from_test(rng: &mut Rng) -> Parts {
    let mut tests = std::iter::repeat_with(|| ptt::any_test(rng));
    let test = tests.find(|test| !test.output.sideband().is_empty()).expect("there is no end");
    let text = String::from_utf8_lossy(&test.source);
    let list = text.split_once("sample_type(").and_then(|(_, rest)| rest.split(')').next());
    let is_named = |name| list.is_some_and(|list| list.split(',').any(|it| it.trim() == name));
    let sample_type = TRAILER.iter().filter(|field| is_named(field.0)).map(|field| field.1).sum();
    let files = test.output.sideband().iter().map(|file| file.bytes().to_vec());
    let trace = test.output.trace().bytes().to_vec();
    [trace, with_number(sample_type, &[])].into_iter().chain(files).collect()
}

fn from_scratch(rng: &mut Rng) -> Parts {
    let sample_type = pick(rng, &[6, 6, 0x1_0086, 0x1_02c6, 2, 0]);
    let mut parts = vec![perf_data::any_trace(rng, 1000), with_number(sample_type, &[])];
    for _ in 0..rng.usize(1..4) {
        let times = (0..rng.u64(..30)).map(|index| 900 + 30 * index);
        parts.push(times.flat_map(|time| any_record(rng, sample_type, time)).collect());
    }
    parts
}

fn any_record(rng: &mut Rng, sample_type: u64, time: u64) -> Vec<u8> {
    let [task, other] = [(); 2].map(|()| rng.u64(..4) * 0x1_0000_0001);
    let (kind, mut words, has_name) = match rng.u8(..12) {
        0..3 => (1, vec![task, 0x40_0000, 0x1000, 0], true), // MMAP
        3 => (10, vec![task, 0x40_0000, 0x1000, 0, 0, 0, 0, 5], true), // MMAP2
        4 => (3, vec![task], true),                          // COMM
        5 => (pick(rng, &[4, 7]), vec![task, task ^ other, time], false), // EXIT, FORK
        6 => (pick(rng, &[5, 11]), vec![0, 1, 1], false),    // THROTTLE, AUX
        7 | 8 => (14, vec![], false),                        // SWITCH
        _ => (pick(rng, &[12, 13, 15]), vec![other], false), // ITRACE_START, LOST_SAMPLES, SWITCH
    };
    words.iter_mut().for_each(|word| *word = mostly(rng, *word));
    let mut body: Vec<u8> = words.into_iter().flat_map(u64::to_le_bytes).collect();
    if has_name {
        body.extend(pick(rng, perf_data::NAMES).bytes());
        body.resize((body.len() + 1).next_multiple_of(8), 0);
    }
    for (name, _) in TRAILER.iter().filter(|field| sample_type & field.1 != 0) {
        body.extend(mostly(rng, if *name == "time" { time } else { task }).to_le_bytes());
    }
    let misc = pick(rng, &[2, 2, 0x2002, 1]);
    with_number(kind | misc << 32 | (8 + body.len() as u64) << 48, &body)
}

pub(super) fn check(rng: &mut Rng, trace: &[u8], layout: &[u8], files: &[Vec<u8>]) -> Verdict {
    let mut settings = Settings::default();
    settings.sample_type = mostly(rng, split_number(layout).0);
    if one_in(rng, 8) {
        settings.sample_types_by_id.push((0, mutate::number(rng, 0x1_0006)));
    }
    settings.time_shift = mostly(rng, 0) as u16;
    settings.time_mult = mostly(rng, 1) as u32;
    settings.time_zero = mostly(rng, 0);
    settings.tsc_offset = mostly(rng, 0).cast_signed();
    settings.kernel_start = mostly(rng, u64::MAX);
    settings.sysroot = samples().into();
    settings.vdso_x64 = rng.bool().then(|| samples().join("hello"));

    let mut sideband = Sideband::new();
    for (index, file) in files.iter().enumerate() {
        let role = if index == 0 || one_in(rng, 4) { Role::Primary } else { Role::Secondary };
        sideband.add("file", file.clone(), role, &settings);
    }
    let (mut notes, format) = (sideband.notes(), reading::any_format(rng));
    while let Some(note) = notes.next_due(u64::MAX) {
        printable("a note", note.display(&format))?;
    }
    let (trace, config) = (trace.to_vec(), packets::any_config(rng));
    reading::check(rng, &Input::with_sideband(trace, config, CodeSpace::new(), sideband))
}
