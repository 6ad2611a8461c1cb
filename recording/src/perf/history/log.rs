//! Collecting the sideband records of a perf.data.

use super::{
    DumpMapping, FileId, History, Load, RecordedFile,
    builder::{Builder, Change},
    files::{self, Sightings},
};
use crate::{
    Error, Timebase, jit,
    perf::{
        features::Features,
        scan::known,
        switches::{Mark, Turns},
    },
    record::{Body, Lineage, Mmap, Record, Task},
    text::printable,
};
use foldhash::HashMap;
use libipt::image::Span;

const MAX_CHANGES: u64 = 10_000_000;
const MAX_SWITCHES: u64 = 100_000_000;

/// The sideband in the order of the file, which is not that of time.
#[derive(Default)]
pub(crate) struct Log {
    changes: Vec<(u64, Change)>,
    marks: HashMap<u32, Vec<Mark>>,
    /// The kernel announces a thread's trace when it leaves a CPU. Without switch records, that
    /// tells who ran there since the last time.
    trace_ends: Vec<(u32, Mark)>,
    has_switches: bool,
    mark_count: u64,
    files: Sightings,
    kernel: Vec<Span<FileId>>,
    dump_mappings: Vec<DumpMapping>,
    /// The process of each thread that is known only from running.
    mentioned: HashMap<u32, u32>,
    has_time: bool,
}

impl Log {
    pub(crate) fn add(&mut self, record: &Record<'_>) -> Result<(), Error> {
        if record.header.is_from_guest() {
            return Ok(());
        }
        let (time, own) = (record.trailer.time.unwrap_or(0), record.trailer.task);
        self.has_time |= time != 0;
        let change = match record.body {
            Body::Mmap(_) if record.header.variant_bit() => None,
            Body::Mmap(mmap) => self.map(&mmap, time, record.header.is_from_kernel()),
            Body::Comm { task, name, exec } => {
                Some(Change::Name { task, name: printable(name).into(), exec })
            }
            Body::Fork(Lineage { task, parent, .. }) => {
                Some(Change::Fork { task, parent, inherits: !record.header.variant_bit() })
            }
            Body::Exit(Lineage { task, .. }) => Some(Change::Exit(task)),
            Body::Lost { .. } => Some(Change::Lost),
            _ => None,
        };
        self.changes.extend(change.map(|change| (time, change)));

        self.has_switches |= matches!(record.body, Body::Switch { .. });
        let switch = match record.body {
            Body::Switch { out: true, other } => Some((own, other, false)),
            Body::Switch { out: false, other } => Some((other, own, true)),
            Body::ItraceStart(task) => {
                self.mention(task);
                Some((None, Some(task), true))
            }
            // A thread's own events end with it, before it is switched out.
            Body::Exit(Lineage { task, .. }) => Some((Some(task), None, false)),
            _ => None,
        };
        if let (Some((leaving, arriving, done)), Some(cpu)) = (switch, record.trailer.cpu) {
            let real = |task: Option<Task>| task.filter(|task| known(task.tid).is_some());
            let mark = Mark { time, leaving: real(leaving), arriving: real(arriving), done };
            self.marks.entry(cpu).or_default().push(mark);
            self.mark_count += 1;
        }
        if let (Body::Aux { .. }, Some(cpu), false) =
            (record.body, record.trailer.cpu, self.has_switches)
        {
            let arrived = Mark { time, leaving: None, arriving: own, done: true };
            let left = Mark { time, leaving: own, arriving: None, done: false };
            self.trace_ends.extend([(cpu, arrived), (cpu, left)]);
            self.mark_count += 1;
        }
        let changes = (self.changes.len() + self.kernel.len() + self.dump_mappings.len()) as u64;
        Error::check_limit(changes, MAX_CHANGES, "records of mappings and threads")?;
        Error::check_limit(self.mark_count, MAX_SWITCHES, "records of context switches")
    }

    pub(crate) fn mention(&mut self, task: Task) {
        self.mentioned.insert(task.tid, task.pid);
    }

    /// Names a thread from the start.
    pub(crate) fn name(&mut self, task: Task, name: &str) {
        self.changes.push((0, Change::Name { task, name: name.into(), exec: false }));
    }

    /// Maps a module of a bundle from the start.
    pub(crate) fn add_module(
        &mut self,
        task: Task,
        file: RecordedFile,
        address: u64,
        size: u64,
    ) -> Result<(), Error> {
        let file = self.files.add(file, (0, self.changes.len()));
        self.changes.extend(Span::new(address, size, 0, file).map(|it| (0, Change::Map(task, it))));
        Error::check_limit(self.changes.len() as u64, MAX_CHANGES, "modules")
    }

    fn map(&mut self, mmap: &Mmap<'_>, time: u64, from_kernel: bool) -> Option<Change> {
        let in_kernel = from_kernel || known(mmap.task.pid).is_none();
        let file = self.files.add(files::recorded_in(mmap, in_kernel), (time, self.changes.len()));
        if !in_kernel && jit::is_dump_name(self.files.path(file)) {
            self.mention(mmap.task);
            self.dump_mappings.push(DumpMapping { pid: mmap.task.pid, file, time });
            return None;
        }
        // Where perf may not read kernel addresses, it records an empty mapping.
        let size = if in_kernel { mmap.size.max(1) } else { mmap.size };
        let span = Span::new(mmap.address, size, mmap.offset, file)?;
        self.kernel.extend(in_kernel.then_some(span));
        (!in_kernel).then_some(Change::Map(mmap.task, span))
    }

    /// Without a `timebase`, every record counts as having happened before the trace.
    pub(crate) fn into_history(
        mut self,
        timebase: Option<Timebase>,
        features: &Features,
        mut loads: Vec<Load>,
    ) -> History {
        let timebase = timebase.filter(|_| self.has_time);
        let tsc = |time| timebase.map_or(0, |timebase| timebase.tsc(time));
        let (files, ids) = self.files.resolve(features);
        let mut builder = Builder::new(timebase.is_some(), files);
        self.changes.sort_by_key(|change| change.0);
        loads.sort_by_key(|load| load.tsc);
        let mut loads = loads.into_iter().peekable();
        for (time, mut change) in self.changes {
            while let Some(load) = loads.next_if(|load| load.tsc < tsc(time)) {
                builder.load(load);
            }
            if let Change::Map(_, span) = &mut change {
                span.file = ids[span.file];
                // So that one stretch of anonymous memory does not seem to replace another.
                if builder.files.list[span.file].is_bare_memory() {
                    span.offset = span.first;
                }
            }
            builder.apply(tsc(time), change);
        }
        loads.for_each(|load| builder.load(load));
        for (tid, pid) in self.mentioned {
            builder.mention(Task { pid, tid });
        }

        let mut history = builder.history;
        if !self.has_switches {
            for (cpu, mark) in self.trace_ends {
                self.marks.entry(cpu).or_default().push(mark);
            }
        }
        for (cpu, mut marks) in self.marks {
            if timebase.is_none() {
                // CPU-wide switches also name threads that were not traced.
                marks.retain(|mark| mark.done && mark.leaving.is_none());
            }
            let turns = Turns::new(marks, tsc);
            history.ambiguous |= timebase.is_none() && turns.get(1).is_some();
            history.cpus.insert(cpu, turns);
        }
        history.files = builder.files.list;
        history.kernel = self.kernel.iter().map(|span| span.with_file(ids[span.file])).collect();
        self.dump_mappings.iter_mut().for_each(|mapping| mapping.file = ids[mapping.file]);
        self.dump_mappings.sort_by_key(|mapping| mapping.time);
        history.dump_mappings = self.dump_mappings;
        history
    }
}
