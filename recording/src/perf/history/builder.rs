//! Building the history of processes from their changes, in order of time.

use super::{
    Exit, FileId, FileKind, Fork, Generation, GenerationId, History, Load, RecordedFile, Thread,
    Timeline, files::Files, memory::Memory,
};
use crate::record::Task;
use foldhash::HashMap;
use libipt::image::Span;
use std::sync::Arc;

pub(super) enum Change {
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

/// A live process while the history is built.
#[derive(Default)]
struct Process {
    memory: Memory,
    /// Its latest generation, unless that is its parent's.
    own: Option<GenerationId>,
    /// How many losses there had been when that generation began.
    losses: usize,
}

#[derive(Default)]
pub(super) struct Builder {
    pub(super) history: History,
    pub(super) files: Files,
    live: HashMap<u32, Process>,
    /// For each live process, the indices of its threads' exits since it began its program.
    exits: HashMap<u32, Vec<usize>>,
    timed: bool,
    now: u64,
    losses: usize,
}

impl Builder {
    pub(super) fn new(timed: bool, files: Files) -> Self {
        Self { timed, files, ..Self::default() }
    }

    pub(super) fn apply(&mut self, tsc: u64, change: Change) {
        self.now = self.now.max(tsc);
        match change {
            Change::Map(task, span) => {
                self.mention(task);
                self.map(task.pid, span);
            }
            Change::Name { task, name, exec } => {
                self.name(task, name);
                let ended = exec.then(|| self.exits.remove(&task.pid)).flatten();
                for index in ended.unwrap_or_default() {
                    self.history.exits[index].precedes_exec = true;
                }
                // Without time, the programs of a process can only share one generation. Their
                // addresses are random, so they seldom collide.
                if exec && self.timed {
                    self.start(task.pid, None, Memory::empty());
                }
            }
            Change::Fork { task, parent, inherits } => {
                let thread = self.history.threads.get(&parent.tid).and_then(Timeline::last);
                self.name(task, thread.map(|thread| thread.name.clone()).unwrap_or_default());
                if task.pid != parent.pid && task.pid == task.tid {
                    self.exits.remove(&task.pid);
                    self.fork(task.pid, Some(parent.pid).filter(|_| inherits));
                    let fork = Fork { tsc: self.now, parent: parent.tid, child: task.tid };
                    self.history.forks.extend(inherits.then_some(fork));
                }
            }
            Change::Exit(Task { pid, tid }) => {
                if pid == tid {
                    self.live.entry(pid).and_modify(|process| process.memory.forget_mappings());
                } else {
                    self.exits.entry(pid).or_default().push(self.history.exits.len());
                }
                self.history.exits.push(Exit { tsc: self.now, pid, tid, precedes_exec: false });
            }
            Change::Lost => self.losses += 1,
        }
    }

    fn name(&mut self, Task { pid, tid }: Task, name: Arc<str>) {
        self.history.threads.entry(tid).or_default().0.push((self.now, Thread { pid, tid, name }));
    }

    pub(super) fn mention(&mut self, task: Task) {
        if !self.history.threads.contains_key(&task.tid) {
            self.name(task, Arc::default());
        }
    }

    fn latest(&self, pid: u32) -> Option<GenerationId> {
        self.history.processes.get(&pid)?.last().copied()
    }

    /// Begins a generation of `pid`.
    fn start(&mut self, pid: u32, parent: Option<GenerationId>, memory: Memory) {
        let own = self.history.generations.len();
        let ancestors = parent.map_or(0, |parent| self.history.generations[parent].ancestors + 1);
        let program = parent.map_or(own, |parent| self.history.program(parent));
        self.history.generations.push(Generation {
            pid,
            parent,
            ancestors,
            program,
            added: Vec::new(),
        });
        self.history.processes.entry(pid).or_default().0.push((self.now, own));
        self.live.insert(pid, Process { memory, own: Some(own), losses: self.losses });
    }

    /// The child shares its parent's generation until it maps something.
    fn fork(&mut self, pid: u32, parent: Option<u32>) {
        let Some((parent, generation)) = parent.and_then(|it| Some((it, self.latest(it)?))) else {
            return self.start(pid, None, Memory::empty());
        };
        let memory = self.live.get(&parent).map(|it| it.memory.clone()).unwrap_or_default();
        self.history.processes.entry(pid).or_default().0.push((self.now, generation));
        self.live.insert(pid, Process { memory, own: None, losses: self.losses });
    }

    /// Takes the process `pid` out of the live ones, until something is [added](Self::add) to it.
    fn take(&mut self, pid: u32) -> Process {
        if !self.live.contains_key(&pid) {
            self.start(pid, None, Memory::empty());
        }
        self.live.remove(&pid).unwrap_or_default()
    }

    fn map(&mut self, pid: u32, span: Span<FileId>) {
        let mut process = self.take(pid);
        let memory = &mut process.memory;
        let span = memory.mapped().map_or(span, |mapped| self.files.in_context(pid, span, mapped));
        let replaces = memory.is_changed_by(&span);
        self.history.ambiguous |= replaces && !self.timed;
        match memory.map_among_loads(span, &self.files.list) {
            Some(parts) => self.add(pid, process, &parts, true),
            None => self.add(pid, process, &[span], replaces),
        }
    }

    pub(super) fn load(&mut self, Load { tsc, pid, span, is_early }: Load) {
        self.now = self.now.max(tsc);
        let mut process = self.take(pid);
        let file = self.files.id_of(RecordedFile::new(&[], None, FileKind::Jitdump(span.file)));
        let span = span.with_file(file);
        // A library that lies there may still run, and be unloaded to make room.
        let must_wait = is_early && process.memory.has_program_at(&span, &self.files.list);
        let is_new = !must_wait && process.memory.load(span);
        self.add(pid, process, is_new.then_some(span).as_slice(), true);
    }

    /// Adds `spans` to the `process` that was [taken](Self::take). If one `replaces` other code,
    /// they begin a generation.
    fn add(&mut self, pid: u32, process: Process, spans: &[Span<FileId>], replaces: bool) {
        let timeline = &mut self.history.processes.entry(pid).or_default().0;
        let (since, latest) = timeline.last().copied().unzip();
        // A lost record may have mapped something else here.
        let backdate = !replaces && process.losses == self.losses || since == Some(self.now);
        if spans.is_empty() || backdate && process.own.is_some() {
            self.live.insert(pid, process);
        } else {
            let now = self.now;
            if backdate {
                self.now = timeline.pop().map_or(now, |entry| entry.0);
            }
            self.start(pid, latest, process.memory);
            self.now = now;
        }
        if let Some(generation) = self.latest(pid) {
            let added = &mut self.history.generations[generation].added;
            // Most generations of a JIT runtime have one span, and there are very many.
            added.reserve_exact(usize::from(added.is_empty()));
            added.extend(spans);
        }
    }
}
