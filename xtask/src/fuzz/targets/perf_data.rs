//! The one part is a perf.data, whose sysroot is samples/.

use super::{Parts, Verdict, packets, printable, reading, same, sample, samples};
use crate::mutate::{self, few, mostly, one_in, pick};
use fastrand::Rng;
use libipt::packet::{Packet, PacketReader};
use libipt_recorder::perf::{
    Buffers, Compression, Mapping, Origin, PerfData as Writer, Sampling, Setup, Switches, Task,
};
use libipt_recording::{
    Input,
    perf::{CodeSearch, PerfData},
};
use std::sync::LazyLock;

pub(super) const NAMES: &[&str] = &[
    "/hello",
    "/hello",
    "/hello",
    "/matmul",
    "/../samples/hello",
    "/../Cargo.toml",
    "/hello (deleted)",
    "/",
    "",
    "//anon",
    "/memfd:hello (deleted)",
    "/dev/hugepages/text",
    "[vdso]",
    "[kernel.kallsyms]_text",
    "/lib/modules/demo.ko",
    "/\x1b[2J\u{9b}\r",
];

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut file = if one_in(rng, 10) { sample("hello.perf.data") } else { any_recording(rng) };
    for _ in 0..few(rng) {
        // The header and the events say where everything else is.
        let head = file.len().min(pick(rng, &[104, 600]));
        match one_in(rng, 6) {
            true => mutate::field(rng, &mut file[..head]),
            false => mutate::anything(rng, &mut file),
        }
    }
    vec![file]
}

fn any_setup(rng: &mut Rng) -> Setup {
    let filters = ["", "", "filter 0x10c/0x20@/hello", "stop 0xffffffffffffffff/0x100,start 0x1"];
    let sampling = Sampling { period: 1000, frequency: rng.bool(), trace_size: 4096 };
    Setup {
        cpus: rng.u32(1..4),
        buffers: pick(rng, &[Buffers::PerCpu, Buffers::PerCpu, Buffers::PerThread]),
        switches: pick(rng, &[Switches::Unrecorded, Switches::PerTask, Switches::CpuWide]),
        timestamps: !one_in(rng, 8),
        snapshot: one_in(rng, 4),
        kernel: rng.bool(),
        branches: !one_in(rng, 10),
        tsc: !one_in(rng, 8),
        cyc: rng.bool(),
        filter: pick(rng, &filters).into(),
        sampling: one_in(rng, 4).then_some(sampling),
        boot_time: rng.bool().then(Default::default),
        ..Setup::default()
    }
}

/// Well-formed records that need not make sense together.
fn any_recording(rng: &mut Rng) -> Vec<u8> {
    let setup = any_setup(rng);
    let (mut writer, mut tsc) = (Writer::new(setup.clone()), 1000);
    let any_task = |rng: &mut Rng| {
        let pid = rng.u64(..4);
        Task { pid: mostly(rng, pid) as u32, tid: (pid + rng.u64(..2) * 4) as u32 }
    };
    for pid in 0..rng.u32(..4) {
        let at = Origin { task: Task::process(pid), cpu: pid % setup.cpus, tsc };
        writer.itrace_start(at).mmap(at, &Mapping::new("/hello", 0, 0x1000, 0x40_0000));
    }
    for _ in 0..rng.usize(..40) {
        tsc += rng.u64(..200);
        let (task, cpu) = (any_task(rng), rng.u32(..setup.cpus));
        let at = Origin { task, cpu, tsc: mostly(rng, tsc) };
        let (name, offset) = (pick(rng, NAMES), rng.u64(..2000));
        let mut mapping =
            Mapping::new(name, mostly(rng, 0), mostly(rng, 0x1000), mostly(rng, 0x40_0000));
        mapping.build_id = one_in(rng, 8).then(|| vec![rng.u8(..); rng.usize(..=20)]);
        match rng.u8(..20) {
            0 => writer.comm(at, name),
            1 => writer.exec(at, name),
            2..5 => {
                writer.mmap_of_inode(at, &mapping, (0, rng.u32(..2)), rng.u64(..3), rng.u64(..2))
            }
            5 => writer.kernel_mmap(&mapping),
            6 => writer.fork(at, any_task(rng)),
            7 => writer.exit(at, any_task(rng)),
            8 | 9 => writer.switch_in(at, any_task(rng)),
            10 => writer.switch_out(at, any_task(rng)),
            11 => writer.lost(at, mutate::number(rng, 1)).finish_round(),
            12 => writer.build_id(name, &[rng.u8(..); 20]),
            13 => writer.aux(at, mostly(rng, offset), mostly(rng, 134), rng.u64(..8)),
            // The writer counts on from the offset, so it must not be near the end.
            14 => writer.auxtrace(at, mostly(rng, offset) >> 1, any_trace(rng, tsc)),
            15 => {
                let body: Vec<_> = (0..rng.usize(..12)).map(|_| mutate::number(rng, 1)).collect();
                let body: Vec<_> = body.into_iter().flat_map(u64::to_le_bytes).collect();
                writer.raw(rng.u32(..22) + 64 * rng.u32(..2), rng.u16(..), &body)
            }
            _ if setup.sampling.is_some() => writer.sample(at, 0x40_010c, &any_trace(rng, tsc)),
            _ => writer.trace_in_pieces(at, any_trace(rng, tsc), rng.usize(20..400)),
        };
    }
    if setup.snapshot {
        add_snapshots(rng, &mut writer, tsc);
    }
    if one_in(rng, 5) {
        writer.compress(Compression { piece: pick(rng, &[100, 60_000]), aligned: rng.bool() });
    }
    if one_in(rng, 3) { writer.to_pipe() } else { writer.to_file() }
}

/// Parts of one trace, which overlap in any way.
fn add_snapshots(rng: &mut Rng, writer: &mut Writer, tsc: u64) {
    let trace: Vec<u8> = (0..4).flat_map(|number| any_trace(rng, tsc + 200 * number)).collect();
    for _ in 0..rng.usize(..12) {
        let start = rng.usize(..=trace.len());
        let (part, offset) = (&trace[start..rng.usize(start..=trace.len())], start as u64);
        let at = Origin { task: Task::process(1), cpu: 0, tsc };
        writer.auxtrace(at, pick(rng, &[offset, offset, 0]), part);
    }
}

/// A few runs of `hello`, from about the time `tsc`.
pub(super) fn any_trace(rng: &mut Rng, mut tsc: u64) -> Vec<u8> {
    static HELLO: LazyLock<Vec<Packet>> = LazyLock::new(|| {
        let mut reader = PacketReader::new(sample("hello.pt"), Default::default());
        reader.sync_forward();
        std::iter::from_fn(|| reader.read().ok()?).collect()
    });
    let mut trace = Vec::new();
    for mut packet in HELLO.repeat(rng.usize(1..4)) {
        if let Packet::Tsc(time) = &mut packet {
            tsc += rng.u64(..50);
            *time = tsc;
        }
        packet.encode(&mut trace).expect("the time is small");
    }
    if one_in(rng, 4) {
        packets::damage(rng, &mut trace);
    }
    trace
}

pub(super) fn search() -> CodeSearch {
    let mut search = CodeSearch::default();
    (search.sysroot, search.build_id_cache) = (Some(samples()), None);
    search.debuginfod_cache = None;
    search
}

pub(super) fn check(rng: &mut Rng, file: &[u8]) -> Verdict {
    let data = match PerfData::from_bytes(file.to_vec()) {
        Ok(data) => data,
        Err(error) => return printable("an error", error),
    };
    data.defects().iter().try_for_each(|defect| printable("a defect", defect))?;
    data.threads().iter().try_for_each(|thread| printable("a thread", &thread.name))?;
    data.machine().command.iter().try_for_each(|word| printable("the command", word))?;
    if let Some(timebase) = data.timebase() {
        let time = mutate::number(rng, 1000);
        std::hint::black_box([timebase.tsc(time), timebase.nanoseconds(time)]);
    }
    let mut search = search();
    search.vmlinux = one_in(rng, 4).then(|| samples().join("hello"));
    for path in data.mapped_files(&search).iter().filter_map(|file| file.path()) {
        let folder = |path: &std::path::Path| Some(path.canonicalize().ok()?.parent()?.to_owned());
        same("a file is outside the sysroot", folder(path), samples().canonicalize().ok())?;
    }
    reading::check(rng, &Input::perf(&data, search))
}
