//! The processes and threads of a recording, at any time.
//!
//! A process goes through *generations* of mappings. A mapping joins the current generation, as
//! if it had been there from that generation's start, unless it replaces other code: nothing can
//! have run at its addresses before. So most processes have one generation for each program that
//! they run, decoded code stays cached, and a trace whose clock lags still finds its code.

use super::{
    features::Features,
    scan::known,
    switches::{Mark, Turns},
};
use crate::{
    BuildId, Error, Timebase,
    record::{Body, Lineage, Mmap, Record, Task},
    space::{Span, Spans},
    text::printable,
};
use std::{collections::HashMap, sync::Arc};

const MAX_CHANGES: u64 = 10_000_000;
const MAX_SWITCHES: u64 = 100_000_000;
/// Forks stop copying the table that finds overlaps once they have copied this many mappings.
const MAX_COPIED: usize = 4_000_000;

/// A TSC packet holds no more bits than these.
pub(crate) const TSC_MASK: u64 = (1 << 56) - 1;

/// A thread under one name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Thread {
    /// The id of its process.
    pub pid: u32,
    /// Its own id.
    pub tid: u32,
    /// Its name, with control characters escaped; empty if none was recorded.
    pub name: Arc<str>,
}

/// The index of a [`RecordedFile`].
pub(crate) type FileId = usize;
/// The index of a [`Generation`].
pub(crate) type GenerationId = usize;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RecordedFile {
    pub(super) name: Vec<u8>,
    pub(super) build_id: Option<BuildId>,
    pub(super) in_kernel: bool,
}

impl RecordedFile {
    /// Whether this is memory without a file. Those of the kernel's own have names in brackets.
    pub(super) fn is_anonymous(&self) -> bool {
        const PREFIXES: [&str; 10] = [
            "//anon",
            "/anon_hugepage",
            "/dev/zero",
            "/memfd:",
            "/SYSV",
            "/tmp/perf-",
            "[heap]",
            "[stack",
            "[anon",
            "[uprobes",
        ];
        self.name.is_empty() || PREFIXES.iter().any(|it| self.name.starts_with(it.as_bytes()))
    }
}

/// The mappings of its parent, with more laid over them.
pub(super) struct Generation {
    pub(super) parent: Option<GenerationId>,
    pub(super) added: Vec<Span<FileId>>,
}

/// Values and the TSC from which each holds. The first also holds before that.
pub(crate) struct Timeline<T>(Vec<(u64, T)>);

impl<T> Default for Timeline<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Timeline<T> {
    /// The entry that holds at `tsc`, and those after it.
    pub(crate) fn from(&self, tsc: u64) -> &[(u64, T)] {
        &self.0[self.0.partition_point(|entry| entry.0 <= tsc).saturating_sub(1)..]
    }

    fn last(&self) -> Option<&T> {
        self.0.last().map(|entry| &entry.1)
    }
}

#[derive(Default)]
pub(crate) struct History {
    pub(super) files: Vec<RecordedFile>,
    pub(super) kernel: Vec<Span<FileId>>,
    pub(super) generations: Vec<Generation>,
    processes: HashMap<u32, Timeline<GenerationId>>,
    threads: HashMap<u32, Timeline<Thread>>,
    cpus: HashMap<u32, Turns>,
    ambiguous: bool,
}

impl History {
    pub(crate) fn turns(&self, cpu: u32) -> Option<&Turns> {
        self.cpus.get(&cpu)
    }

    /// The names of a thread from `tsc` on.
    pub(crate) fn thread(&self, tid: u32, tsc: u64) -> &[(u64, Thread)] {
        self.threads.get(&tid).map_or(&[], |timeline| timeline.from(tsc))
    }

    /// The generations of a process from `tsc` on.
    pub(crate) fn process(&self, pid: u32, tsc: u64) -> &[(u64, GenerationId)] {
        self.processes.get(&pid).map_or(&[], |timeline| timeline.from(tsc))
    }

    /// The process id, if the recording has just one process.
    pub(crate) fn only_process(&self) -> Option<u32> {
        self.processes.keys().next().copied().filter(|_| self.processes.len() == 1)
    }

    /// The TSC from which on no thread, name or generation changes.
    pub(crate) fn last_change(&self) -> u64 {
        let processes = self.processes.values().map(|it| it.from(u64::MAX)[0].0);
        let threads = self.threads.values().map(|it| it.from(u64::MAX)[0].0);
        let turns = self.cpus.values().filter_map(|it| Some(it.get(it.begun_by(u64::MAX))?.latest));
        processes.chain(threads).chain(turns).max().unwrap_or(0)
    }

    /// Whether things changed in an order that matters, but at no known time.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.ambiguous
    }

    pub(super) fn threads(&self) -> Vec<Thread> {
        let mut all: Vec<_> = self.threads.values().filter_map(Timeline::last).cloned().collect();
        all.sort_by_key(|thread| (thread.pid, thread.tid));
        all
    }

    /// Where processes had the `size` bytes at `offset` of the file called `name`.
    pub(super) fn addresses_of(&self, name: &str, offset: u64, size: u64) -> Vec<u64> {
        let spans = self.generations.iter().flat_map(|generation| &generation.added);
        let holds = |span: &&Span<FileId>| {
            self.files[span.file].name == name.as_bytes()
                && offset <= span.offset_of(span.last)
                && span.offset < offset.saturating_add(size)
        };
        let address = |span: &Span<_>| span.first.wrapping_add(offset).wrapping_sub(span.offset);
        spans.filter(holds).map(address).collect()
    }
}

enum Change {
    Map(Task, Span<FileId>),
    Name {
        task: Task,
        name: Arc<str>,
        exec: bool,
    },
    /// `inherits` is false for a process that perf found running, and whose mappings it lists.
    Fork {
        task: Task,
        parent: Task,
        inherits: bool,
    },
    Exit(Task),
    Lost,
}

/// The sideband in the order of the file, which is not that of time.
#[derive(Default)]
pub(super) struct Log {
    changes: Vec<(u64, Change)>,
    marks: HashMap<u32, Vec<Mark>>,
    mark_count: u64,
    files: HashMap<RecordedFile, FileId>,
    kernel: Vec<Span<FileId>>,
    /// The process of each thread that is known only from running.
    mentioned: HashMap<u32, u32>,
    has_time: bool,
}

impl Log {
    pub(super) fn add(&mut self, record: &Record<'_>) -> Result<(), Error> {
        if record.header.is_from_guest() {
            return Ok(());
        }
        let (time, own) = (record.trailer.time.unwrap_or(0), record.trailer.task);
        self.has_time |= time != 0;
        let change = match record.body {
            Body::Mmap(_) if record.header.variant_bit() => None,
            Body::Mmap(mmap) => self.map(&mmap, record.header.is_from_kernel()),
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
        let changes = (self.changes.len() + self.kernel.len()) as u64;
        Error::check_limit(changes, MAX_CHANGES, "records of mappings and threads")?;
        Error::check_limit(self.mark_count, MAX_SWITCHES, "records of context switches")
    }

    pub(super) fn mention(&mut self, task: Task) {
        self.mentioned.insert(task.tid, task.pid);
    }

    fn map(&mut self, mmap: &Mmap<'_>, from_kernel: bool) -> Option<Change> {
        let in_kernel = from_kernel || known(mmap.task.pid).is_none();
        let file = RecordedFile { name: mmap.name.to_vec(), build_id: mmap.build_id, in_kernel };
        // So that one stretch of anonymous memory does not seem to replace another.
        let offset = if file.is_anonymous() { mmap.address } else { mmap.offset };
        let next = self.files.len();
        let file = *self.files.entry(file).or_insert(next);
        // Where perf may not read kernel addresses, it records an empty mapping.
        let size = if in_kernel { mmap.size.max(1) } else { mmap.size };
        let span = Span::new(mmap.address, size, offset, file)?;
        self.kernel.extend(in_kernel.then_some(span));
        (!in_kernel).then_some(Change::Map(mmap.task, span))
    }

    /// Without a `timebase`, everything counts as having happened before the trace.
    pub(super) fn into_history(
        mut self,
        timebase: Option<Timebase>,
        features: &Features,
    ) -> History {
        let timebase = timebase.filter(|_| self.has_time);
        let tsc = |time| timebase.map_or(0, |timebase| timebase.tsc(time) & TSC_MASK);
        let mut builder = Builder { timed: timebase.is_some(), ..Builder::default() };
        self.changes.sort_by_key(|change| change.0);
        for (time, change) in self.changes {
            builder.now = builder.now.max(tsc(time));
            builder.apply(change);
        }
        for (tid, pid) in self.mentioned {
            builder.mention(Task { pid, tid });
        }

        let mut history = builder.history;
        for (cpu, mut marks) in self.marks {
            if timebase.is_none() {
                // CPU-wide switches also name threads that were not traced.
                marks.retain(|mark| mark.done && mark.leaving.is_none());
            }
            let turns = Turns::new(marks, tsc);
            history.ambiguous |= timebase.is_none() && turns.get(1).is_some();
            history.cpus.insert(cpu, turns);
        }
        let mut files: Vec<_> = self.files.into_iter().collect();
        files.sort_by_key(|entry| entry.1);
        let with_build_id = |(file, _): (RecordedFile, _)| {
            let name = super::kernel::name_in_build_ids(&file.name);
            let build_id = file.build_id.or_else(|| features.build_ids.get(name).copied());
            RecordedFile { build_id, ..file }
        };
        history.files = files.into_iter().map(with_build_id).collect();
        history.kernel = self.kernel;
        history
    }
}

/// A live process while the history is built.
#[derive(Default)]
struct Process {
    /// What it has mapped, to find overlaps in. Without this, every mapping counts as one.
    mapped: Option<Arc<Spans<FileId>>>,
    /// Its latest generation, unless that is its parent's.
    own: Option<GenerationId>,
    /// How many losses there had been when that generation began.
    losses: usize,
}

#[derive(Default)]
struct Builder {
    history: History,
    live: HashMap<u32, Process>,
    timed: bool,
    now: u64,
    losses: usize,
    copied: usize,
}

impl Builder {
    fn apply(&mut self, change: Change) {
        match change {
            Change::Map(task, span) => {
                self.mention(task);
                self.map(task.pid, span);
            }
            Change::Name { task, name, exec } => {
                self.name(task, name);
                // Without time, the programs of a process can only share one generation. Their
                // addresses are random, so they seldom collide.
                if exec && self.timed {
                    self.start(task.pid, None, Some(Arc::default()));
                }
            }
            Change::Fork { task, parent, inherits } => {
                let thread = self.history.threads.get(&parent.tid).and_then(Timeline::last);
                self.name(task, thread.map(|thread| thread.name.clone()).unwrap_or_default());
                if task.pid != parent.pid && task.pid == task.tid {
                    self.fork(task.pid, Some(parent.pid).filter(|_| inherits));
                }
            }
            Change::Exit(task) if task.pid == task.tid => {
                self.live.entry(task.pid).and_modify(|process| process.mapped = None);
            }
            Change::Exit(_) => {}
            Change::Lost => self.losses += 1,
        }
    }

    fn name(&mut self, Task { pid, tid }: Task, name: Arc<str>) {
        self.history.threads.entry(tid).or_default().0.push((self.now, Thread { pid, tid, name }));
    }

    fn mention(&mut self, task: Task) {
        if !self.history.threads.contains_key(&task.tid) {
            self.name(task, Arc::default());
        }
    }

    fn latest(&self, pid: u32) -> Option<GenerationId> {
        self.history.processes.get(&pid)?.last().copied()
    }

    /// Begins a generation of `pid`.
    fn start(
        &mut self,
        pid: u32,
        parent: Option<GenerationId>,
        mapped: Option<Arc<Spans<FileId>>>,
    ) {
        let own = self.history.generations.len();
        self.history.generations.push(Generation { parent, added: Vec::new() });
        self.history.processes.entry(pid).or_default().0.push((self.now, own));
        self.live.insert(pid, Process { mapped, own: Some(own), losses: self.losses });
    }

    /// The child shares its parent's generation, and so its decoded code, until it maps something.
    fn fork(&mut self, pid: u32, parent: Option<u32>) {
        let Some((parent, generation)) = parent.and_then(|it| Some((it, self.latest(it)?))) else {
            return self.start(pid, None, Some(Arc::default()));
        };
        let mapped = self.live.get(&parent).and_then(|process| process.mapped.clone());
        self.history.processes.entry(pid).or_default().0.push((self.now, generation));
        self.live.insert(pid, Process { mapped, own: None, losses: self.losses });
    }

    fn map(&mut self, pid: u32, span: Span<FileId>) {
        if !self.live.contains_key(&pid) {
            self.start(pid, None, Some(Arc::default()));
        }
        let Process { mut mapped, own, losses } = self.live.remove(&pid).unwrap_or_default();
        let differs =
            |old: &Span<FileId>| old.file != span.file || old.offset_of(span.first) != span.offset;
        let replaces =
            mapped.as_ref().is_none_or(|it| it.overlapping(span.first, span.last).any(differs));
        self.history.ambiguous |= replaces && !self.timed;

        if let Some(shared) = mapped.as_ref().filter(|mapped| Arc::strong_count(mapped) > 1) {
            self.copied += shared.iter().len();
            mapped.take_if(|_| self.copied > MAX_COPIED);
        }
        if let Some(mapped) = &mut mapped {
            Arc::make_mut(mapped).insert(span);
        }

        let timeline = &mut self.history.processes.entry(pid).or_default().0;
        let (since, latest) = timeline.last().copied().unzip();
        // A lost record may have mapped something else here.
        let backdate = !replaces && losses == self.losses || since == Some(self.now);
        if backdate && own.is_some() {
            self.live.insert(pid, Process { mapped, own, losses });
        } else {
            let now = self.now;
            if backdate {
                self.now = timeline.pop().map_or(now, |entry| entry.0);
            }
            self.start(pid, latest, mapped);
            self.now = now;
        }
        if let Some(generation) = self.latest(pid) {
            self.history.generations[generation].added.push(span);
        }
    }
}
