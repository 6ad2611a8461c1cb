//! The records of the data section.

use libipt::Bytes;

use super::{
    Buffers, Mapping, Origin, PerfData, Record, Switches, Task, events::Event, fields::Fields,
};

/// A flag of an AUX record: the buffer was full, and trace after this part is lost.
pub const AUX_TRUNCATED: u64 = 1;
/// A flag of an AUX record: the buffer is overwritten in a circle.
pub const AUX_OVERWRITE: u64 = 2;
/// A flag of an AUX record: this part has gaps.
pub const AUX_PARTIAL: u64 = 4;

/// Types of record. The kernel writes those below `ATTR`, and perf the others.
pub(super) mod kind {
    pub(crate) const MMAP: u32 = 1;
    pub(crate) const LOST: u32 = 2;
    pub(crate) const COMM: u32 = 3;
    pub(crate) const EXIT: u32 = 4;
    pub(crate) const FORK: u32 = 7;
    pub(crate) const SAMPLE: u32 = 9;
    pub(crate) const MMAP2: u32 = 10;
    pub(crate) const AUX: u32 = 11;
    pub(crate) const ITRACE_START: u32 = 12;
    pub(crate) const SWITCH: u32 = 14;
    pub(crate) const SWITCH_CPU_WIDE: u32 = 15;
    pub(crate) const KSYMBOL: u32 = 17;
    pub(crate) const TEXT_POKE: u32 = 20;
    pub(crate) const ATTR: u32 = 64;
    pub(crate) const BUILD_ID: u32 = 67;
    pub(crate) const FINISHED_ROUND: u32 = 68;
    pub(crate) const ID_INDEX: u32 = 69;
    pub(crate) const AUXTRACE_INFO: u32 = 70;
    pub(crate) const AUXTRACE: u32 = 71;
    pub(crate) const TIME_CONV: u32 = 79;
    pub(crate) const FEATURE: u32 = 80;
    pub(crate) const COMPRESSED: u32 = 81;
    pub(crate) const COMPRESSED2: u32 = 83;
}

/// Bits of a record's `misc` field.
mod misc {
    pub(super) const KERNEL: u16 = 1;
    pub(super) const USER: u16 = 2;
    pub(super) const COMM_EXEC: u16 = 1 << 13;
    pub(super) const SWITCH_OUT: u16 = 1 << 13;
    pub(super) const MMAP_BUILD_ID: u16 = 1 << 14;
    pub(super) const BUILD_ID_SIZE: u16 = 1 << 15;
}

/// The value -1, for "no particular process" and "no particular CPU".
const ANY: u32 = u32::MAX;
const MAX_BUILD_ID_SIZE: usize = 20;

impl Fields {
    fn task(self, task: Task) -> Self {
        self.u32(task.pid).u32(task.tid)
    }
}

/// Sideband: what the kernel tells of threads and their code.
impl PerfData {
    /// The thread takes a name.
    pub fn comm(&mut self, at: Origin, name: &str) -> &mut Self {
        self.name_thread(at, name, 0)
    }

    /// The process starts the program `name`.
    pub fn exec(&mut self, at: Origin, name: &str) -> &mut Self {
        self.name_thread(at, name, misc::COMM_EXEC)
    }

    /// The process maps code (MMAP2).
    pub fn mmap(&mut self, at: Origin, mapping: &Mapping) -> &mut Self {
        self.mmap_of_inode(at, mapping, (0, 0), 0, 0)
    }

    /// The same for a file with known numbers: major and minor of its device, and its inode's.
    pub fn mmap_of_inode(
        &mut self,
        at: Origin,
        mapping: &Mapping,
        (major, minor): (u32, u32),
        inode: u64,
        generation: u64,
    ) -> &mut Self {
        const READ_EXECUTE: u32 = 5;
        const PRIVATE: u32 = 2;

        let body = Fields::new().task(at.task).u64s([mapping.address, mapping.len, mapping.offset]);
        let (body, misc) = match &mapping.build_id {
            Some(id) => {
                let size = id.len().min(MAX_BUILD_ID_SIZE) as u32;
                (body.u32(size).fixed(id, MAX_BUILD_ID_SIZE), misc::USER | misc::MMAP_BUILD_ID)
            }
            None => (body.u32(major).u32(minor).u64s([inode, generation]), misc::USER),
        };
        let body = body.u32(READ_EXECUTE).u32(PRIVATE).name(&mapping.path);
        self.sideband(Event::Tracking, at, kind::MMAP2, misc, body)
    }

    /// Where the kernel or a module lies (MMAP). The kernel's path is `[kernel.kallsyms]_text`,
    /// and its offset is the address of that symbol.
    pub fn kernel_mmap(&mut self, mapping: &Mapping) -> &mut Self {
        let body = Fields::new()
            .task(Task { pid: ANY, tid: 0 })
            .u64s([mapping.address, mapping.len, mapping.offset])
            .name(&mapping.path);
        // Perf makes these records up, and leaves their identification zero.
        let nobody = Origin { task: Task::IDLE, cpu: 0, tsc: 0 };
        let body = self.with_origin(body, nobody).u64(0);
        self.push(body.record(kind::MMAP, misc::KERNEL))
    }

    /// The kernel replaces the `old` bytes of its code at `address`. Either may be empty.
    pub fn text_poke(&mut self, at: Origin, address: u64, old: &[u8], new: &[u8]) -> &mut Self {
        let body = Fields::new().u64(address).u16(old.len() as u16).u16(new.len() as u16);
        let body = body.bytes(old).bytes(new).0;
        let body = Fields::new().fixed(&body, body.len().next_multiple_of(8));
        self.sideband(Event::Tracking, at, kind::TEXT_POKE, misc::KERNEL, body)
    }

    /// The kernel names code that it generates.
    pub fn add_ksymbol(&mut self, at: Origin, address: u64, size: u32, name: &str) -> &mut Self {
        self.ksymbol(at, address, size, name, 0)
    }

    /// The kernel frees such code.
    pub fn remove_ksymbol(&mut self, at: Origin, address: u64, size: u32, name: &str) -> &mut Self {
        self.ksymbol(at, address, size, name, 1)
    }

    fn ksymbol(
        &mut self,
        at: Origin,
        address: u64,
        size: u32,
        name: &str,
        flags: u16,
    ) -> &mut Self {
        let bpf_or_other = if name.starts_with("bpf_") { 1 } else { 2 };
        let body = Fields::new().u64(address).u32(size).u16(bpf_or_other).u16(flags).name(name);
        self.sideband(Event::Tracking, at, kind::KSYMBOL, 0, body)
    }

    /// The thread creates `child`, a thread or a process.
    pub fn fork(&mut self, at: Origin, child: Task) -> &mut Self {
        self.lifetime(at, kind::FORK, child, at.task)
    }

    /// The thread ends. `parent` is the process that created its process.
    pub fn exit(&mut self, at: Origin, parent: Task) -> &mut Self {
        self.lifetime(at, kind::EXIT, at.task, parent)
    }

    /// The thread takes the CPU over from `previous`, in the record that the setup asks for.
    pub fn switch_in(&mut self, at: Origin, previous: Task) -> &mut Self {
        self.switch(at, previous, 0)
    }

    /// The thread leaves the CPU to `next`, in the record that the setup asks for.
    pub fn switch_out(&mut self, at: Origin, next: Task) -> &mut Self {
        self.switch(at, next, misc::SWITCH_OUT)
    }

    /// Tracing of the thread starts.
    pub fn itrace_start(&mut self, at: Origin) -> &mut Self {
        self.sideband(Event::IntelPt, at, kind::ITRACE_START, 0, Fields::new().task(at.task))
    }

    /// The kernel dropped `count` records.
    pub fn lost(&mut self, at: Origin, count: u64) -> &mut Self {
        let id = Event::Tracking.id(self.buffer(at));
        self.sideband(Event::Tracking, at, kind::LOST, 0, Fields::new().u64s([id, count]))
    }

    /// Notes the build id of a file, of `[vdso]` or of `[kernel.kallsyms]`.
    pub fn build_id(&mut self, path: &str, id: &[u8]) -> &mut Self {
        let in_kernel = path.starts_with("[kernel") || path.ends_with(".ko");
        let misc = misc::BUILD_ID_SIZE | if in_kernel { misc::KERNEL } else { misc::USER };
        let body = Fields::new()
            .u32(ANY)
            .fixed(id, MAX_BUILD_ID_SIZE)
            .u32(id.len().min(MAX_BUILD_ID_SIZE) as u32)
            .fixed(path.as_bytes(), (path.len() + 1).next_multiple_of(64));
        self.build_ids.push(body.record(kind::BUILD_ID, misc));
        self
    }

    /// Perf has emptied every buffer once more.
    pub fn finish_round(&mut self) -> &mut Self {
        self.raw(kind::FINISHED_ROUND, 0, &[])
    }

    /// Any record: a header and then `body`.
    pub fn raw(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        self.push(Fields::new().bytes(body).record(kind, misc))
    }

    fn name_thread(&mut self, at: Origin, name: &str, misc: u16) -> &mut Self {
        self.sideband(Event::Tracking, at, kind::COMM, misc, Fields::new().task(at.task).name(name))
    }

    fn lifetime(&mut self, at: Origin, kind: u32, task: Task, parent: Task) -> &mut Self {
        let body = Fields::new().u32(task.pid).u32(parent.pid).u32(task.tid).u32(parent.tid);
        self.sideband(Event::Tracking, at, kind, 0, body.u64(self.time(at)))
    }

    fn switch(&mut self, at: Origin, other: Task, misc: u16) -> &mut Self {
        let (kind, body) = match self.setup.switches {
            Switches::Unrecorded => return self,
            Switches::PerTask => (kind::SWITCH, Fields::new()),
            Switches::CpuWide => (kind::SWITCH_CPU_WIDE, Fields::new().task(other)),
        };
        self.sideband(Event::Tracking, at, kind, misc, body)
    }

    /// Adds a record of the kernel's, which ends with its origin and its event.
    fn sideband(
        &mut self,
        event: Event,
        at: Origin,
        kind: u32,
        misc: u16,
        body: Fields,
    ) -> &mut Self {
        let id = event.id(self.buffer(at));
        self.push(self.with_origin(body, at).u64(id).record(kind, misc))
    }

    fn with_origin(&self, body: Fields, at: Origin) -> Fields {
        let time = self.setup.timestamps.then(|| self.time(at));
        let cpu = (self.setup.buffers == Buffers::PerCpu).then_some(at.cpu.into());
        body.task(at.task).u64s(time).u64s(cpu)
    }

    fn time(&self, at: Origin) -> u64 {
        if at.tsc == 0 { 0 } else { self.setup.time.nanoseconds(at.tsc) }
    }

    fn push(&mut self, bytes: Vec<u8>) -> &mut Self {
        self.records.push(Record { bytes, trace: None });
        self
    }
}

/// Trace. The origin picks the buffer, and its time is that at which the trace was collected.
impl PerfData {
    /// Continues the buffer's trace, with an AUX and an AUXTRACE record.
    pub fn trace(&mut self, at: Origin, trace: impl Into<Bytes>) -> &mut Self {
        self.trace_in_pieces(at, trace, usize::MAX)
    }

    /// Continues the buffer's trace in pieces of `size` bytes, whatever packets that cuts.
    pub fn trace_in_pieces(
        &mut self,
        at: Origin,
        trace: impl Into<Bytes>,
        size: usize,
    ) -> &mut Self {
        let (trace, buffer) = (trace.into(), self.buffer(at));
        for start in (0..trace.len()).step_by(size) {
            let piece = trace.slice(start..trace.len().min(start.saturating_add(size)));
            let offset = self.heads[buffer];
            self.aux(at, offset, piece.len() as u64, 0).auxtrace(at, offset, piece);
        }
        self
    }

    /// The kernel has `size` more bytes of trace from `offset` on. See [`AUX_TRUNCATED`] for flags.
    pub fn aux(&mut self, at: Origin, offset: u64, size: u64, flags: u64) -> &mut Self {
        self.sideband(Event::IntelPt, at, kind::AUX, 0, Fields::new().u64s([offset, size, flags]))
    }

    /// The buffer's bytes from `offset` on, padded with zeros to a multiple of 8.
    ///
    /// An offset past the end of the last piece leaves a gap. Snapshots may overlap.
    pub fn auxtrace(&mut self, at: Origin, offset: u64, trace: impl Into<Bytes>) -> &mut Self {
        let (trace, buffer) = (trace.into(), self.buffer(at));
        let size = trace.len() as u64;
        self.heads[buffer] = offset.wrapping_add(size);
        let (tid, cpu) = match self.setup.buffers {
            Buffers::PerCpu => (self.threads[0], at.cpu),
            Buffers::PerThread => (at.task.tid, ANY),
        };
        let body = Fields::new().u64s([size.next_multiple_of(8), offset, at.tsc]);
        let bytes = body.u32(buffer as u32).u32(tid).u32(cpu).u32(0).record(kind::AUXTRACE, 0);
        self.records.push(Record { bytes, trace: Some(trace) });
        self
    }

    /// A sample at `ip`. It holds `trace` if the setup's sampling event has room for any.
    ///
    /// # Panics
    /// If the setup has no sampling event, or the sample exceeds a record's 64 KB.
    pub fn sample(&mut self, at: Origin, ip: u64, trace: &[u8]) -> &mut Self {
        let sampling = self.setup.sampling.expect("the setup has a sampling event");
        let body = Fields::new().u64s([Event::Sampling.id(self.buffer(at)), ip]);
        let mut body = self.with_origin(body, at).u64(sampling.period);
        if sampling.trace_size != 0 {
            let size = trace.len().next_multiple_of(8);
            body = body.u64(size as u64).fixed(trace, size);
        }
        let misc = if ip >> 63 == 0 { misc::USER } else { misc::KERNEL };
        self.push(body.record(kind::SAMPLE, misc))
    }
}
