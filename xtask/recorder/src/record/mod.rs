//! The software recorder.
//!
//! The *tracer* single-steps a program and reports what each thread does. The *machine* gives that
//! a time and a CPU, and writes what the kernel would. An *encoder* for each trace buffer writes
//! what the processor would.
//!
//! ```no_run
//! use libipt_recorder::record::{Options, record};
//!
//! let recorded = record(std::process::Command::new("/bin/true"), &Options::default())?;
//! recorded.data.save("perf.data")?;
//! println!("{} instructions ran", recorded.ran.len());
//! # Ok::<(), anyhow::Error>(())
//! ```

pub mod clock;
mod encoder;
mod files;
mod instruction;
mod machine;
mod procfs;
mod ptrace;
mod start;
mod tracer;

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
    process::{Command, ExitStatus},
};

use libipt::Bytes;

use crate::perf::{Buffers, PerfData, Switches, Task};
use start::Start;
use tracer::Event;

/// How to record.
#[derive(Clone, Debug)]
pub struct Options {
    /// What has a trace buffer of its own.
    pub buffers: Buffers,
    /// Which records tell of context switches. Per-thread recordings have none.
    pub switches: Switches,
    /// How many CPUs to simulate.
    pub cpus: NonZeroU32,
    /// A thread is preempted, and moves to another CPU, after this many instructions.
    pub slice: NonZeroU32,
    /// A thread that calls `nanosleep` is off the CPU for as long as it asks. Otherwise no time passes.
    pub timed_sleeps: bool,
    /// Which timing packets to write.
    pub timing: Timing,
    /// Whether to compress returns.
    pub return_compression: bool,
    /// A PSB comes every 2^(11 + `psb_period`) bytes. At most 15.
    pub psb_period: u8,
    /// Cuts each buffer's trace into records of this many bytes, whatever packets that splits.
    pub split: Option<NonZeroUsize>,
    /// Files in this folder are recorded as if it were the root of the file system.
    pub sysroot: Option<PathBuf>,
    /// The build-id cache that receives the vdso. Without one, the vdso's mapping is left out.
    pub build_id_cache: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            buffers: Buffers::PerCpu,
            switches: Switches::CpuWide,
            cpus: NonZeroU32::new(2).expect("not zero"),
            slice: NonZeroU32::new(10_000).expect("not zero"),
            timed_sleeps: false,
            timing: Timing::Mtc,
            return_compression: true,
            psb_period: 0,
            split: None,
            sysroot: None,
            build_id_cache: None,
        }
    }
}

/// Which timing packets to write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// None but CBR. Only per-thread buffers can be told apart by thread then.
    Off,
    /// TSC, TMA and MTC, as perf asks for by default.
    Mtc,
    /// CYC as well.
    Cyc,
}

/// An instruction that ran.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Executed {
    /// The thread that ran it.
    pub task: Task,
    /// Its address.
    pub ip: u64,
    /// When it finished on the synthetic [`clock`], in perf's nanoseconds.
    pub time: u64,
}

/// A recording, and the truth about it.
#[derive(Debug)]
pub struct Recorded {
    /// The recording.
    pub data: PerfData,
    /// The raw trace of each buffer that was used, in the order of CPUs or thread ids.
    pub traces: Vec<Bytes>,
    /// What ran. Each thread's instructions are in order; threads take turns slice by slice.
    pub ran: Vec<Executed>,
    /// How the program ended.
    pub status: ExitStatus,
}

/// Runs `command` and all its descendants to their end, one instruction at a time.
pub fn record(command: Command, options: &Options) -> anyhow::Result<Recorded> {
    record_from(Start::AtOnce, command, options, |_| {})
}

/// Like [`record`], for a run that a debugger is to repeat. Addresses are not randomised, and the
/// recording starts at the program's entry point, when its libraries are loaded.
///
/// Also returns the stack pointer before each instruction of [`Recorded::ran`].
pub fn record_for_debugger(
    command: Command,
    options: &Options,
) -> anyhow::Result<(Recorded, Vec<u64>)> {
    let mut stack_pointers = Vec::new();
    let recorded = record_from(Start::ForDebugger, command, options, |event| {
        if let Event::Ran { stack_pointer, .. } = event {
            stack_pointers.push(*stack_pointer);
        }
    })?;
    Ok((recorded, stack_pointers))
}

fn record_from(
    start: Start,
    command: Command,
    options: &Options,
    mut watch: impl FnMut(&Event) + Send,
) -> anyhow::Result<Recorded> {
    let mut machine = machine::Machine::new(&command, options)?;
    // A thread of its own waits for no other children, and takes the program with it if it fails.
    let status = std::thread::scope(|scope| {
        let report = |task, event| {
            watch(&event);
            machine.handle(task, event)
        };
        let tracer = scope.spawn(|| tracer::trace(start, command, options.slice, report));
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })?;
    Ok(machine.finish(status))
}
