//! Recordings of any length in which code keeps changing, with what really ran in them.

use crate::encode;
use fastrand::Rng;
use libipt::packet::{CompressedIp, Packet, Tnt};
use libipt_recorder::perf::{Jitdump, Kcore, Mapping, Origin, PerfData, Setup, Task};
use std::{fs, io, path::Path};

const KERNEL: u64 = 0xffff_ffff_8100_0000;
const HEAP: u64 = 0x7f00_0000_0000;
const PID: u32 = 7;
const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0x00, 0x00];
const JMP_RAX: [u8; 2] = [0xff, 0xe0];
/// How many ticks lie between two changes.
const PERIOD: u64 = 1000;
/// How many functions run between two changes, where there are many.
const CALLS: usize = 20;

/// How the code changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// A static key in a loop of the kernel is switched on and off.
    HotSite,
    /// Function tracing is switched on: each function of the kernel gets a call, one by one.
    EveryFunction,
    /// A runtime compiles ever new functions.
    NewFunctions,
    /// It reuses the addresses of a thousand.
    ReusedAddresses,
    /// The same, with CLOCK_MONOTONIC in its dump.
    MonotonicClock,
}

impl Shape {
    /// Every shape.
    pub const ALL: [Self; 5] = [
        Self::HotSite,
        Self::EveryFunction,
        Self::NewFunctions,
        Self::ReusedAddresses,
        Self::MonotonicClock,
    ];

    /// Writes a recording with this many `changes` as the directory `folder`, and returns how many
    /// instructions ran.
    ///
    /// # Errors
    /// The files cannot be written.
    pub fn write(self, changes: usize, folder: &Path) -> io::Result<u64> {
        let kernel = matches!(self, Self::HotSite | Self::EveryFunction);
        let mut recording = Recording::new(kernel);
        let mut kcore = Kcore::default();
        fs::create_dir_all(folder)?;
        match self {
            Self::HotSite => recording.flip_hot_site(changes, &mut kcore),
            Self::EveryFunction => recording.patch_every_function(changes, &mut kcore),
            _ => {
                let slots = if self == Self::NewFunctions { changes } else { 1000 };
                let dump = recording.compile(changes, slots, self != Self::MonotonicClock);
                fs::write(folder.join(format!("jit-{PID}.dump")), dump.bytes())?;
            }
        }
        let Recording { mut writer, mut trace, now, ip, instructions, .. } = recording;
        trace.extend(encode(&[Packet::Fup(full(ip)), Packet::TipPgd(CompressedIp::Suppressed)]));
        writer.trace_in_pieces(now, trace, 1 << 20).save_directory(folder, &kcore)?;
        Ok(instructions)
    }
}

fn full(address: u64) -> CompressedIp {
    CompressedIp::Full(address)
}

struct Recording {
    writer: PerfData,
    trace: Vec<u8>,
    last_psb: Option<usize>,
    now: Origin,
    ip: u64,
    instructions: u64,
    rng: Rng,
}

impl Recording {
    fn new(kernel: bool) -> Self {
        let mut writer = PerfData::new(Setup { kernel, ..Setup::default() });
        let now = Origin { task: Task::process(PID), cpu: 0, tsc: PERIOD };
        writer.itrace_start(now).exec(now, "changing");
        let (trace, rng) = (Vec::new(), Rng::with_seed(1));
        Self { writer, trace, last_psb: None, now, ip: 0, instructions: 0, rng }
    }

    /// Moves the trace's clock past a change that was made `now`.
    fn pass_time(&mut self) {
        let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
        let time = Packet::Tsc(self.now.tsc + PERIOD / 2);
        if self.last_psb.is_none_or(|last| self.trace.len() > last + (16 << 10)) {
            self.last_psb = Some(self.trace.len());
            let header = [Packet::Psb, time, mode, Packet::Fup(full(self.ip)), Packet::PsbEnd];
            self.trace.extend(encode(&header));
        } else {
            self.trace.extend(encode(&[time]));
        }
        self.now = self.now.later(PERIOD);
    }

    /// The function at `ip` runs its `instructions`, and jumps to `next`.
    fn run(&mut self, instructions: u64, taken_bits: u8, next: u64) {
        let tnt = Packet::Tnt8(Tnt { bits: (1 << taken_bits) - 1, len: taken_bits });
        self.trace.extend(encode(&[tnt, Packet::Tip(full(next))]));
        self.instructions += instructions;
        self.ip = next;
    }

    fn flip_hot_site(&mut self, changes: usize, kcore: &mut Kcore) {
        const SKIP_NOP: [u8; 5] = [0xe9, 1, 0, 0, 0];
        // nop; site; nop; jz start
        kcore.segments.push((KERNEL, [&[0x90][..], &NOP_5, &[0x90, 0x74, 0xf7]].concat()));
        kcore.kallsyms = format!("{KERNEL:x} T hot_loop\n");
        self.ip = KERNEL;
        for change in 0..changes {
            let (old, new) = if change % 2 == 0 { (NOP_5, SKIP_NOP) } else { (SKIP_NOP, NOP_5) };
            self.writer.text_poke(self.now, KERNEL + 1, &old, &new);
            self.pass_time();
            let packets = self.rng.usize(1..100);
            self.trace.extend(encode(&vec![Packet::Tnt8(Tnt { bits: 63, len: 6 }); packets]));
            self.instructions += 6 * packets as u64 * if new == NOP_5 { 4 } else { 3 };
        }
    }

    fn patch_every_function(&mut self, changes: usize, kcore: &mut Kcore) {
        // The tracer is a `ret`, and each function is: site; jz next; jmp rax.
        let address = |function: usize| KERNEL + 16 * (1 + function as u64);
        let function = [&NOP_5[..], &[0x74, 0], &JMP_RAX, &[0xcc; 7]].concat();
        kcore.segments.push((KERNEL, [vec![0xc3; 16], function.repeat(changes)].concat()));
        let symbols = (0..changes).map(|number| format!("{:x} t f{number}\n", address(number)));
        kcore.kallsyms = symbols.chain([format!("{KERNEL:x} T tracer\n")]).collect();
        let mut running = 0;
        self.ip = address(running);
        for patched in 0..changes {
            let distance = KERNEL.wrapping_sub(address(patched) + 5) as u32;
            let call = [&[0xe8][..], &distance.to_le_bytes()].concat();
            self.writer.text_poke(self.now, address(patched), &NOP_5, &call);
            self.pass_time();
            for _ in 0..CALLS {
                let is_traced = u8::from(running <= patched);
                // Most of the time goes to a few functions, which are spread over the kernel.
                let hot = self.rng.usize(..100) * changes / 100;
                running = if self.rng.u8(..8) == 0 { patched } else { hot };
                self.run(3 + u64::from(is_traced), 1 + is_traced, address(running));
            }
        }
    }

    fn compile(&mut self, changes: usize, slots: usize, has_tsc: bool) -> Jitdump {
        let address = |slot: usize| HEAP + 64 * slot as u64;
        self.writer.mmap(self.now, &Mapping::new("//anon", 0, 1 << 30, HEAP));
        self.writer.mmap(self.now, &Mapping::new(format!("/gone/jit-{PID}.dump"), 0, 4096, 4096));
        let (mut dump, mut lengths, mut running) = (Jitdump::new(PID, has_tsc), vec![0; slots], 0);
        self.ip = address(running);
        for number in 0..changes {
            let (slot, nops) = (number % slots, self.rng.usize(..40));
            let time = if has_tsc { self.now.tsc } else { self.now.tsc / 2 + 1_000_000_000 };
            let code = [&vec![0x90; nops][..], &[0x74, 0], &JMP_RAX].concat();
            dump.load(time, address(slot), &format!("f{number}"), &code);
            lengths[slot] = nops as u64 + 2;
            // A runtime makes its pages writable and executable by turns.
            self.writer
                .mmap(self.now, &Mapping::new("//anon", 0, 1 << 18, address(slot) >> 18 << 18));
            self.pass_time();
            for _ in 0..CALLS {
                let (length, hot) = (lengths[running], self.rng.usize(..=number.min(99)));
                running = if self.rng.u8(..8) == 0 { slot } else { hot };
                self.run(length, 1, address(running));
            }
        }
        dump
    }
}
