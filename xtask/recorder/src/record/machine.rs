//! The simulated machine: its CPUs, its scheduler, and the records that its kernel writes.
//!
//! The tracer runs one thread at a time, a slice each. Here each slice goes to the CPU that is free
//! first, so that slices overlap in time. What one thread does to the others (a mapping, a fork, an
//! exit, a wake-up) is dated after every earlier slice and before every later one.

use std::{
    collections::{BTreeMap, HashMap},
    process::{Command, ExitStatus},
};

use anyhow::ensure;

use super::{
    Executed, Options, Recorded, Timing, clock, encoder::Encoder, files::Files, tracer::Event,
};
use crate::perf::{Buffers, Origin, PerfData, Setup, Switches, Task};

#[derive(Default)]
struct Thread {
    /// The main thread of the process that created this thread's process.
    parent: Option<Task>,
    /// When its last slice ended.
    ready_at: u64,
    /// Its last slice ended in waiting for something.
    blocked: bool,
    /// The CPUs that it has run on, the latest last.
    cpus: Vec<u32>,
}

struct Buffer {
    encoder: Encoder,
    /// Its latest user.
    origin: Origin,
    /// How much of it AUX records have announced.
    announced: u64,
}

pub(super) struct Machine {
    options: Options,
    files: Files,
    data: PerfData,
    ran: Vec<Executed>,
    /// By CPU or by thread id.
    buffers: BTreeMap<u32, Buffer>,
    threads: HashMap<u32, Thread>,
    /// When each CPU's last slice ended.
    free_at: Vec<u64>,
    /// No later slice may start before this.
    barrier: u64,
    /// The slice in progress, or the last one.
    task: Task,
    cpu: u32,
    now: u64,
    in_slice: bool,
}

impl Machine {
    pub(super) fn new(command: &Command, options: &Options) -> anyhow::Result<Self> {
        ensure!(options.psb_period <= 15, "the PSB period is at most 15");
        let mut options = options.clone();
        if options.buffers == Buffers::PerThread {
            options.switches = Switches::Unrecorded;
        }
        let files = Files::new(&options)?;
        let mut words = ["cargo", "xtask", "record", "--"].map(String::from).to_vec();
        words.push(files.recorded_path(command.get_program().as_ref()));
        words.extend(command.get_args().map(|word| word.to_string_lossy().into_owned()));
        let setup = Setup {
            cpus: options.cpus.get(),
            clock: clock::config(),
            time: clock::TIME_CONV,
            buffers: options.buffers,
            switches: options.switches,
            return_compression: options.return_compression,
            tsc: options.timing != Timing::Off,
            mtc: options.timing != Timing::Off,
            cyc: options.timing == Timing::Cyc,
            psb_period: options.psb_period,
            command: words,
            ..Setup::default()
        };
        Ok(Self {
            free_at: vec![clock::START; options.cpus.get() as usize],
            options,
            files,
            data: PerfData::new(setup),
            ran: Vec::new(),
            buffers: BTreeMap::new(),
            threads: HashMap::new(),
            barrier: clock::START,
            task: Task::IDLE,
            cpu: 0,
            now: clock::START,
            in_slice: false,
        })
    }

    pub(super) fn handle(&mut self, task: Task, event: Event) -> anyhow::Result<()> {
        if !self.in_slice {
            // A thread that is still waiting does not get a CPU.
            if matches!(event, Event::Blocked | Event::Preempted) {
                return Ok(());
            }
            self.switch_in(task);
        }
        assert_eq!(task, self.task, "the tracer changed threads within a slice");
        match event {
            Event::Ran { instruction, next, .. } => {
                self.now += 1;
                let time = self.now;
                self.buffer().encoder.execute(instruction, next, time);
                self.ran.push(Executed { task, ip: instruction.ip, time });
            }
            Event::Faulted(ip) => self.buffer().encoder.fault(ip),
            Event::InKernel => self.work_in_kernel(),
            Event::Slept(time) if self.options.timed_sleeps => {
                self.switch_out(true);
                self.thread().ready_at += time;
            }
            Event::Slept(_) => {}
            Event::Exec(name) => self.announce(|data, at| data.exec(at, &name)),
            Event::Renamed(name) => self.announce(|data, at| data.comm(at, &name)),
            Event::Mapped(mapping) => {
                if let Some(mapping) = self.files.note(task, mapping, &mut self.data)? {
                    self.announce(|data, at| data.mmap(at, &mapping));
                }
            }
            Event::Forked(child) => {
                let is_thread = child.pid == task.pid;
                let parent =
                    if is_thread { self.thread().parent } else { Some(Task::process(task.pid)) };
                self.threads.insert(child.tid, Thread { parent, ..Thread::default() });
                self.announce(|data, at| data.fork(at, child));
            }
            Event::Exited => {
                let parent = self.thread().parent.unwrap_or(Task::IDLE);
                self.announce(|data, at| data.exit(at, parent));
                // A thread's own events end with it.
                self.switch_out(self.options.switches == Switches::CpuWide);
            }
            Event::Blocked => {
                self.thread().blocked = true;
                self.switch_out(true);
            }
            Event::Preempted => self.switch_out(true),
        }
        Ok(())
    }

    /// Collects the trace, as perf does when the program has ended.
    pub(super) fn finish(mut self, status: ExitStatus) -> Recorded {
        let tsc = clock::tsc(self.latest());
        let piece = self.options.split.map_or(usize::MAX, usize::from);
        let mut traces = Vec::new();
        for buffer in self.buffers.into_values() {
            let (at, trace) = (Origin { tsc, ..buffer.origin }, buffer.encoder.into_trace());
            for (index, bytes) in trace.chunks(piece).enumerate() {
                self.data.auxtrace(at, (index * piece) as u64, bytes);
            }
            traces.push(trace.into());
        }
        self.data.finish_round();
        Recorded { data: self.data, traces, ran: self.ran, status }
    }

    fn switch_in(&mut self, task: Task) {
        (self.task, self.in_slice) = (task, true);
        let (latest, thread) = (self.latest(), self.thread());
        let woken = std::mem::take(&mut thread.blocked);
        let ready_at = if woken { latest } else { thread.ready_at };
        // Threads move whenever they can, since that is the hard case for a decoder.
        let last_cpu = thread.cpus.last().copied();
        let cpu = (0..self.options.cpus.get())
            .min_by_key(|&cpu| (Some(cpu) == last_cpu, self.free_at[cpu as usize]))
            .expect("there is a CPU");
        self.cpu = cpu;
        self.now = ready_at.max(self.free_at[cpu as usize]).max(self.barrier) + 1;

        if self.options.switches == Switches::CpuWide {
            self.data.switch_out(Origin { task: Task::IDLE, ..self.origin() }, task);
        }
        // Linux turns tracing on a little before it reports the switch.
        let (at, now, buffer) = (self.origin(), self.now, self.buffer());
        buffer.origin = at;
        buffer.encoder.start(now);
        let cpus = &mut self.thread().cpus;
        let (is_new, is_new_here) = (cpus.is_empty(), !cpus.contains(&cpu));
        cpus.retain(|&other| other != cpu);
        cpus.push(cpu);
        if is_new || is_new_here && self.options.buffers == Buffers::PerCpu {
            self.data.itrace_start(at);
        }
        self.work_in_kernel();
        self.data.switch_in(self.origin(), Task::IDLE);
        self.work_in_kernel();
    }

    fn switch_out(&mut self, report: bool) {
        self.work_in_kernel();
        if report {
            self.data.switch_out(self.origin(), Task::IDLE);
        }
        let (at, buffer) = (self.origin(), self.buffer());
        let end = buffer.encoder.size();
        let start = std::mem::replace(&mut buffer.announced, end);
        self.data.aux(at, start, end - start, 0);

        self.now += 1;
        if self.options.switches == Switches::CpuWide {
            self.data.switch_in(Origin { task: Task::IDLE, ..self.origin() }, self.task);
        }
        self.free_at[self.cpu as usize] = self.now;
        self.thread().ready_at = self.now;
        self.in_slice = false;
    }

    /// Writes a record of something that concerns other threads.
    fn announce(&mut self, write: impl FnOnce(&mut PerfData, Origin) -> &mut PerfData) {
        self.buffer().encoder.interrupt();
        self.now = self.latest();
        self.work_in_kernel();
        let at = self.origin();
        write(&mut self.data, at);
        self.barrier = self.now;
        self.work_in_kernel();
    }

    fn work_in_kernel(&mut self) {
        self.now += clock::KERNEL_TIME;
        let (now, encoder) = (self.now, &mut self.buffer().encoder);
        encoder.interrupt();
        encoder.advance_to(now);
    }

    /// The latest time that any CPU has reached.
    fn latest(&self) -> u64 {
        self.free_at.iter().copied().fold(self.now, u64::max)
    }

    fn origin(&self) -> Origin {
        Origin { task: self.task, cpu: self.cpu, tsc: clock::tsc(self.now) }
    }

    fn thread(&mut self) -> &mut Thread {
        self.threads.entry(self.task.tid).or_default()
    }

    fn buffer(&mut self) -> &mut Buffer {
        let origin = self.origin();
        let key = match self.options.buffers {
            Buffers::PerCpu => self.cpu,
            Buffers::PerThread => self.task.tid,
        };
        let new = || Buffer { encoder: Encoder::new(&self.options), origin, announced: 0 };
        self.buffers.entry(key).or_insert_with(new)
    }
}
