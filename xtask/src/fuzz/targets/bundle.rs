//! The parts are the files of a trace bundle, in the order of [`FILES`]. Its sysroot is samples/.

use super::{Parts, Verdict, printable, reading, sample, samples};
use crate::mutate::{self, few, one_in, pick};
use fastrand::Rng;
use libipt_recording::{
    Input,
    perf::{CodeSearch, PerfData},
};
use std::fs;

const FILES: [&str; 5] = ["trace.json", "0.pt", "1.pt", "switches", "program"];

const NAMES: &[&str] = &["/hello", "../hello", "/../Cargo.toml", "gone", "/", "", r"\u001b[2J"];
const ODD_VALUES: &[&str] = &[
    "0",
    "1",
    "-1",
    "1.5",
    "63",
    "4294967295",
    "18446744073709551615",
    r#""0xfffffffffffffff0""#,
    r#""\u009b""#,
    "null",
    "true",
    "[]",
];

pub(super) fn make(rng: &mut Rng) -> Parts {
    let description = any_description(rng);
    let description = match one_in(rng, 20) {
        true => {
            format!("\u{feff}{description}").encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        false => description.into_bytes(),
    };
    let (trace, program) = (sample("hello.pt"), sample("hello"));
    let mut parts = vec![description, trace.clone(), trace, any_switches(rng), program];
    for _ in 0..few(rng) {
        // Most changes to the description only make it unreadable.
        let first = usize::from(!one_in(rng, 3));
        let part = rng.usize(first..parts.len());
        mutate::anything(rng, &mut parts[part]);
    }
    parts
}

fn any_description(rng: &mut Rng) -> String {
    // A checksum stands in for a build id.
    let uuid = pick(rng, &["null", "null", "null", r#""0123ABCD""#]);
    let mut value = |usual: &str| match one_in(rng, 40) {
        true => pick(rng, ODD_VALUES).to_string(),
        false => usual.into(),
    };
    let [model, pid, tid, cpu, address, mult, shift, zero, uuid] =
        ["85", "1", "2", "1", r#""0x400000""#, "1", "1", "0", uuid].map(&mut value);
    let mut name = |usual| if one_in(rng, 6) { pick(rng, NAMES) } else { usual };
    let [trace, switches, program, copy] = ["1.pt", "switches", "/hello", "program"].map(&mut name);

    let process = |first: &str, second: &str| {
        format!(
            r#""processes": [{{"pid": {pid}, "threads": [{{"tid": 1{first}}}, {{"tid": {tid}{second}}}],
            "modules": [{{"systemPath": "gone", "loadAddress": 4096}},
            {{"systemPath": "{program}", "file": "{copy}", "loadAddress": {address}, "uuid": {uuid}}}]}}]"#
        )
    };
    let cpus = format!(
        r#""cpus": [{{"id": 0, "iptTrace": "0.pt", "contextSwitchTrace": "switches"}},
        {{"id": {cpu}, "iptTrace": "{trace}", "contextSwitchTrace": "{switches}"}}],
        "tscPerfZeroConversion": {{"timeMult": {mult}, "timeShift": {shift}, "timeZero": {zero}}}"#
    );
    let rest = match rng.u8(..3) {
        0 => process(r#", "iptTrace": "0.pt""#, &format!(r#", "iptTrace": "{trace}""#)),
        1 => format!("{cpus}, {}", process("", "")),
        _ => format!(r#"{cpus}, "kernel": {{"file": "{copy}", "loadAddress": {address}}}"#),
    };
    format!(
        r#"{{"type": "intel-pt",
        "cpuInfo": {{"vendor": "GenuineIntel", "family": 6, "model": {model}, "stepping": 4}}, {rest}}}"#
    )
}

/// SWITCH_CPU_WIDE records, with a LOST one now and then.
fn any_switches(rng: &mut Rng) -> Vec<u8> {
    let mut time = 0_u64;
    let record = |_| {
        time = time.wrapping_add(mutate::number(rng, 2000));
        let (kind, size) = if one_in(rng, 5) { (2, 40) } else { (15, 32_u64) };
        let mut words = vec![kind | pick(rng, &[0, 0x2000]) << 32 | size << 48];
        words.extend((2..size / 8).map(|_| rng.u64(..3) | rng.u64(..4) << 32));
        words.into_iter().chain([time]).flat_map(u64::to_le_bytes).collect::<Vec<_>>()
    };
    (0..8).flat_map(record).collect()
}

pub(super) fn check(rng: &mut Rng, parts: &Parts) -> Verdict {
    let folder = tempfile::tempdir().expect("a temporary folder");
    for (name, part) in FILES.iter().zip(parts) {
        fs::write(folder.path().join(name), part).expect("the folder is writable");
    }
    std::hint::black_box(libipt_recording::is_bundle_description(&parts[0]));
    let data = match PerfData::open_bundle(folder.path()) {
        Ok(data) => data,
        Err(error) => return printable("an error", error),
    };
    data.defects().iter().try_for_each(|defect| printable("a defect", data.explain(defect)))?;
    let mut search = CodeSearch::default();
    (search.sysroot, search.build_id_cache) = (Some(samples()), None);
    search.vmlinux = one_in(rng, 8).then(|| folder.path().join("program"));
    for file in data.mapped_files(&search) {
        printable("a file's name", file.name())?;
        let is_inside =
            |path: &&std::path::Path| path.starts_with(samples()) || path.starts_with(&folder);
        if let Some(path) = file.path().filter(|path| !is_inside(path)) {
            return Err(format!("a file outside the bundle and the sysroot is used\n{path:?}"));
        }
    }
    reading::check(rng, &Input::perf(&data, search))
}
