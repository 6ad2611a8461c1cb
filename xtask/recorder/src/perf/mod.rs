//! A writer of perf.data files with Intel PT.
//!
//! [`PerfData::wrap`] turns a raw trace into a whole recording. For anything else, add records in
//! the order that they are to have in the file. Nothing checks that they make sense.
//!
//! ```
//! use libipt_recorder::perf::{Mapping, Origin, PerfData, Setup, Task};
//!
//! # let trace = vec![0; 100];
//! let at = Origin { task: Task::process(7), cpu: 0, tsc: 1000 };
//! let mut data = PerfData::new(Setup { cpus: 2, ..Setup::default() });
//! data.exec(at, "demo")
//!     .mmap(at, &Mapping::new("/bin/demo", 0x1000, 0x2000, 0x40_1000))
//!     .itrace_start(at)
//!     .trace_in_pieces(at.later(500), trace, 13)
//!     .finish_round();
//! assert!(data.to_file().starts_with(b"PERFILE2"));
//! assert!(data.to_pipe().starts_with(b"PERFILE2"));
//! ```

mod compress;
mod events;
mod features;
mod fields;
mod jitdump;
mod kcore;
mod output;
mod records;
mod setup;

use libipt::{
    Bytes,
    packet::{Packet, PacketReader},
};

pub use compress::Compression;
pub use jitdump::Jitdump;
pub use kcore::Kcore;
pub use records::{AUX_OVERWRITE, AUX_PARTIAL, AUX_TRUNCATED};
pub use setup::{Buffers, Sampling, Setup, Switches, TimeConv};

/// A thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Task {
    /// The id of its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
}

impl Task {
    /// What a CPU runs when it has nothing to do.
    pub const IDLE: Self = Self::process(0);

    /// The main thread of a process.
    pub const fn process(pid: u32) -> Self {
        Self { pid, tid: pid }
    }
}

/// Who caused a record, where and when.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The running thread.
    pub task: Task,
    /// The CPU that it ran on.
    pub cpu: u32,
    /// The time-stamp counter. Zero is written as time zero, which marks what perf found in /proc.
    pub tsc: u64,
}

impl Origin {
    /// The same thread and CPU, `ticks` later.
    #[must_use]
    pub const fn later(self, ticks: u64) -> Self {
        Self { tsc: self.tsc + ticks, ..self }
    }
}

/// A part of a file, mapped as code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    /// The file, or a name such as `[vdso]` or `//anon`.
    pub path: String,
    /// Where the part starts in the file.
    pub offset: u64,
    /// Its size in bytes.
    pub len: u64,
    /// Where it starts in memory.
    pub address: u64,
    /// A build id for the record itself, as with `perf record --buildid-mmap`.
    pub build_id: Option<Vec<u8>>,
}

impl Mapping {
    /// `len` bytes from `offset` in the file `path`, at `address`.
    pub fn new(path: impl Into<String>, offset: u64, len: u64, address: u64) -> Self {
        Self { path: path.into(), offset, len, address, build_id: None }
    }
}

/// A record of the data section.
#[derive(Clone, Debug)]
struct Record {
    /// The header and all that its size counts.
    bytes: Vec<u8>,
    /// The trace after an AUXTRACE record, without its padding.
    trace: Option<Bytes>,
}

/// A recording under construction.
#[derive(Clone, Debug)]
pub struct PerfData {
    setup: Setup,
    records: Vec<Record>,
    /// Whole build-id records.
    build_ids: Vec<Vec<u8>>,
    /// The entries of the feature with the BPF programs.
    bpf_programs: Vec<Vec<u8>>,
    /// The threads that records came from, in order of appearance.
    threads: Vec<u32>,
    /// For each buffer, the offset at which its trace so far ends.
    heads: Vec<u64>,
    compression: Option<Compression>,
}

impl PerfData {
    /// The process in the recordings that [`wrap`](Self::wrap) makes.
    pub const WRAPPED: Task = Task::process(4242);

    /// A recording without records.
    pub fn new(setup: Setup) -> Self {
        Self {
            setup,
            records: Vec::new(),
            build_ids: Vec::new(),
            bpf_programs: Vec::new(),
            threads: Vec::new(),
            heads: Vec::new(),
            compression: None,
        }
    }

    /// A recording of one process that has `mappings` and leaves `trace` on CPU 0.
    ///
    /// As with perf's default buffer size, the trace comes in records of about 2 MB that end
    /// wherever they happen to, mostly inside a packet.
    pub fn wrap(setup: Setup, trace: impl Into<Bytes>, mappings: &[Mapping]) -> Self {
        const PIECE: usize = (2 << 20) - 3;

        let trace = trace.into();
        let first_tsc = tscs(trace.slice(..trace.len().min(PIECE))).next().unwrap_or(0);
        let start = Origin { task: Self::WRAPPED, cpu: 0, tsc: first_tsc.saturating_sub(1000) };
        let tail = trace.slice(trace.len().saturating_sub(PIECE)..);
        let end = Origin { tsc: tscs(tail).last().unwrap_or(0).max(first_tsc), ..start };
        let program = mappings.first().and_then(|mapping| mapping.path.rsplit('/').next());

        let mut data = Self::new(setup);
        data.comm(Origin { tsc: 0, ..start }, "perf-exec");
        data.switch_in(start, Task::IDLE).itrace_start(start);
        data.exec(start, program.unwrap_or("program"));
        for mapping in mappings {
            data.mmap(start, mapping);
        }
        data.trace_in_pieces(end, trace, PIECE).finish_round();
        data
    }

    /// Compresses the kernel's records, as `perf record -z` does.
    pub fn compress(&mut self, compression: Compression) -> &mut Self {
        self.compression = Some(compression);
        self
    }

    /// The index of the trace buffer that serves `origin`.
    fn buffer(&mut self, origin: Origin) -> usize {
        let known = self.threads.iter().position(|&tid| tid == origin.task.tid);
        let thread = known.unwrap_or_else(|| {
            self.threads.push(origin.task.tid);
            self.threads.len() - 1
        });
        let index = match self.setup.buffers {
            Buffers::PerCpu => origin.cpu as usize,
            Buffers::PerThread => thread,
        };
        self.heads.resize(self.heads.len().max(index + 1), 0);
        index
    }

    /// How many trace buffers there are.
    fn buffer_count(&self) -> usize {
        self.heads.len().max(match self.setup.buffers {
            Buffers::PerCpu => self.setup.cpus as usize,
            Buffers::PerThread => 1,
        })
    }
}

/// The values of the TSC packets from the first PSB to the first error.
fn tscs(trace: Bytes) -> impl Iterator<Item = u64> {
    let mut reader = PacketReader::new(trace, libipt::Errata::empty());
    reader.sync_forward();
    std::iter::from_fn(move || reader.read().ok()?).filter_map(|packet| match packet {
        Packet::Tsc(tsc) => Some(tsc),
        _ => None,
    })
}
