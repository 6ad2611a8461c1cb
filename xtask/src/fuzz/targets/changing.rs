//! Code that changes.
//!
//! For `jit`, the parts are a perf.data, a jitdump and a `perf-PID.map`. For `kernel`, they are a
//! perf.data, a kcore, its kallsyms and its list of modules.

use super::{Parts, Verdict, printable, reading, search_in, write};
use crate::mutate::{self, few, mostly, one_in, pick};
use fastrand::Rng;
use libipt::packet::{CompressedIp, Packet, Tnt};
use libipt_recorder::perf::{Jitdump, Kcore, Mapping, Origin, PerfData as Writer, Setup, Task};
use libipt_recording::{
    CodeFile, CodeSpace, Input, Location,
    perf::{CodeSearch, PerfData},
    symbols::Symbolizer,
};

const HEAP: u64 = 0x10_0000;
const TEXT: u64 = 0xffff_ffff_8100_0000;
/// The size of all code. It is small, so that changes overlap and the trace meets them.
const AREA: u64 = 96;
const BUILD_ID: [u8; 20] = [0x11; 20];
const NAMES: [&str; 6] =
    ["f", "", "JS:*f /a b.js:1:2", "_ZN1a1bEv", "\x1b[2J@\u{9b}", "bpf_prog_0000000000000001_f"];

fn any_code(rng: &mut Rng) -> Vec<u8> {
    let instructions: [&[u8]; 9] = [
        &[0x90],
        &[0x0f, 0x1f, 0x44, 0, 0],
        &[0x74, 0xf8],
        &[0x74, 0],
        &[0xe8, 8, 0, 0, 0],
        &[0xff, 0xe0],
        &[0xc3],
        &[0x48, 0xcf],
        b"\xeb\x10\x0f\x0bperf,ptwrite  \x72\xfe",
    ];
    (0..rng.usize(..6)).flat_map(|_| pick(rng, &instructions)).copied().collect()
}

fn any_address(rng: &mut Rng, base: u64) -> u64 {
    let usual = base + rng.u64(..AREA / 8) * 8;
    mostly(rng, usual)
}

/// Branches at random in the area at `base`, from TSC 1000 to about 3000.
fn any_trace(rng: &mut Rng, base: u64) -> Vec<u8> {
    let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
    let mut packets = Vec::new();
    for number in 0..rng.u64(..200) {
        let (time, ip) =
            (Packet::Tsc(1000 + 10 * number), CompressedIp::Full(any_address(rng, base)));
        let tnt = Packet::Tnt8(Tnt { bits: rng.u64(..64) | pick(rng, &[0, 63]), len: 6 });
        match rng.u8(..8) {
            _ if number % 20 == 0 => {
                packets.extend([Packet::Psb, time, mode, Packet::Fup(ip), Packet::PsbEnd]);
            }
            0 | 1 => packets.extend([time, Packet::Tip(ip)]),
            2 => packets.extend([Packet::Fup(ip), Packet::Tip(ip)]),
            3 => {
                packets.extend([Packet::TipPgd(CompressedIp::Suppressed), time, Packet::TipPge(ip)])
            }
            4 => packets.extend([tnt; 12]),
            _ => packets.push(tnt),
        }
    }
    let mut trace = Vec::new();
    packets.iter().for_each(|packet| packet.encode(&mut trace).expect("the packets are valid"));
    trace
}

/// Processes 1 and 2 run, each on its CPU.
fn any_start(rng: &mut Rng, kernel: bool) -> Writer {
    let (timestamps, mtc) = (!one_in(rng, 10), rng.bool());
    let mut writer = Writer::new(Setup { cpus: 2, kernel, timestamps, mtc, ..Setup::default() });
    writer.itrace_start(origin(1, 100)).itrace_start(origin(2, 100));
    writer
}

fn origin(pid: u32, tsc: u64) -> Origin {
    Origin { task: Task::process(pid), cpu: pid - 1, tsc }
}

fn any_origin(rng: &mut Rng) -> Origin {
    let usual = rng.u64(..3000);
    origin(rng.u32(1..3), mostly(rng, usual))
}

fn finish(rng: &mut Rng, mut writer: Writer, base: u64, others: Parts) -> Parts {
    for pid in 1..rng.u32(2..4) {
        writer.trace(origin(pid, 9000), any_trace(rng, base));
    }
    let file = if rng.bool() { writer.to_file() } else { writer.to_pipe() };
    let mut parts = [vec![file], others].concat();
    for _ in 0..few(rng) {
        let index = rng.usize(..parts.len());
        mutate::anything(rng, &mut parts[index]);
    }
    parts
}

pub(super) fn make_jit(rng: &mut Rng) -> Parts {
    let mut writer = any_start(rng, false);
    writer.mmap(origin(1, 200), &Mapping::new("//anon", 0, AREA, HEAP));
    writer.mmap(origin(1, pick(rng, &[0, 300])), &Mapping::new("/jit-1.dump", 0, 4096, 4096));
    let (mut dump, mut map) = (Jitdump::new(1, rng.bool()), String::new());
    for _ in 0..rng.usize(..30) {
        let (at, address, name) = (any_origin(rng), any_address(rng, HEAP), pick(rng, &NAMES));
        let (code, size) = (any_code(rng), rng.u64(..AREA));
        let size = mostly(rng, size);
        map += &format!("{address:x} {size:x} {name}\n");
        match rng.u8(..12) {
            0 => _ = dump.move_code(at.tsc, rng.u64(..8), address, size),
            1 => _ = dump.go_on_as(at.task.pid).raw(rng.u32(..6), at.tsc, &code),
            2 => _ = writer.fork(at, Task::process(rng.u32(1..3))),
            3 => _ = writer.exec(at, name).exit(any_origin(rng), Task::IDLE),
            4 | 5 => {
                let path = pick(rng, &["//anon", "/memfd:a", "/jit-1.dump", "/tmp/perf-1.map"]);
                writer.mmap(at, &Mapping::new(path, 0, size, address));
            }
            _ => {
                let file = pick(rng, &[name.as_bytes(), b"\xff", b"\x84\0\0\0\0\0\0"]);
                let line = |_| (address.wrapping_add(pick(rng, &[0, 2, 0x40])), rng.u32(..9), file);
                dump.lines(at.tsc, address, &(0..3).map(line).collect::<Vec<_>>());
                dump.load(at.tsc, address, name, &code);
            }
        }
    }
    let mut dump = dump.bytes().to_vec();
    if rng.bool() {
        let mark_of_v8 = 0xdead_beef_u32;
        dump[16..20].copy_from_slice(&mark_of_v8.to_le_bytes());
    }
    finish(rng, writer, HEAP, vec![dump, map.into()])
}

pub(super) fn make_kernel(rng: &mut Rng) -> Parts {
    let mut writer = any_start(rng, true);
    writer.kernel_mmap(&Mapping::new("[kernel.kallsyms]_text", TEXT, AREA, TEXT));
    writer.kernel_mmap(&Mapping::new("[demo]", 0, 16, TEXT + 64));
    writer.build_id("[kernel.kallsyms]", &BUILD_ID);
    for _ in 0..rng.usize(..30) {
        let (at, address, name) = (any_origin(rng), any_address(rng, TEXT), pick(rng, &NAMES));
        let (old, new, size) = (any_code(rng), any_code(rng), mostly(rng, 16) as u32);
        match rng.u8(..8) {
            0 => writer.add_ksymbol(at, address, size, name),
            1 => writer.remove_ksymbol(at, address, size, name),
            2 => writer.bpf_program(name, &[(address, 1, &old), (any_address(rng, TEXT), 2, &new)]),
            _ => writer.text_poke(at, address, &old, &new),
        };
    }
    let kcore = Kcore {
        segments: vec![(TEXT, (0..8).flat_map(|_| any_code(rng)).collect())],
        kallsyms: format!("{TEXT:x} T _text\n{:x} t __switch_to\n", TEXT + 8),
        modules: format!("demo 16 0 - Live {:#x}\n", TEXT + pick(rng, &[64, 80])),
    };
    let files = vec![kcore.core_file(), kcore.kallsyms.into(), kcore.modules.into()];
    finish(rng, writer, TEXT, files)
}

pub(super) fn check_jit(rng: &mut Rng, parts: &Parts) -> Verdict {
    let folder = tempfile::tempdir().expect("a temporary folder");
    write(folder.path(), &["jit-1.dump", "tmp/perf-1.map"], &parts[1..]);
    let mut search = search_in(folder.path());
    search.jitdumps.extend(one_in(rng, 4).then(|| folder.path().join("jit-1.dump")));
    if rng.bool() {
        search.extra.map(
            any_address(rng, HEAP),
            CodeFile::from_bytes("raw", any_code(rng)),
            0,
            AREA,
        );
    }

    let (symbolizer, mut whole) = (Symbolizer::new(&search), CodeSpace::new());
    whole.map(0, CodeFile::from_bytes("dump", parts[1].clone()), 0, u64::MAX);
    let name = |place: Location<'_>| {
        symbolizer.symbol(place).iter().try_for_each(|it| printable("a symbol", it))?;
        symbolizer.source_line(place).iter().try_for_each(|it| printable("a line", it))
    };
    (0..parts[1].len() as u64).filter_map(|offset| whole.locate(offset)).try_for_each(name)?;

    // A raw trace has no processes or times, so it gets all of a dump's code at once.
    if libipt_recording::check_jitdump_header(&parts[1]).is_ok() && one_in(rng, 8) {
        let mut input = Input::raw(any_trace(rng, HEAP), Default::default(), CodeSpace::new());
        search.jitdumps = vec![folder.path().join("jit-1.dump")];
        input.add_jitdumps(&search);
        return reading::check(rng, &input);
    }
    check(rng, &parts[0], search)
}

pub(super) fn check_kernel(rng: &mut Rng, parts: &Parts) -> Verdict {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let copy = folder.path().join(format!("cache/[kernel.kcore]/{}/2026", "11".repeat(20)));
    write(&copy, &["kcore", "kallsyms", "modules"], &parts[1..]);
    let mut search = search_in(folder.path());
    search.kcore = rng.bool().then(|| copy.join("kcore"));
    check(rng, &parts[0], search)
}

fn check(rng: &mut Rng, file: &[u8], search: CodeSearch) -> Verdict {
    match PerfData::from_bytes(file.to_vec()) {
        Ok(data) => reading::check(rng, &Input::perf(&data, search)),
        Err(error) => printable("an error", error),
    }
}
