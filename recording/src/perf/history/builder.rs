//! Building the history of processes from their changes, in order of time.

use super::{FileId, Generation, GenerationId, History, Thread, Timeline, files::Files};
use crate::record::Task;
use foldhash::HashMap;
use libipt::image::{Span, Spans};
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
    /// What it has mapped, to find overlaps in. `None` once it has exited; every mapping
    /// counts as one then.
    mapped: Option<Spans<FileId>>,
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
                // Without time, the programs of a process can only share one generation. Their
                // addresses are random, so they seldom collide.
                if exec && self.timed {
                    self.start(task.pid, None, Some(Spans::default()));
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

    pub(super) fn mention(&mut self, task: Task) {
        if !self.history.threads.contains_key(&task.tid) {
            self.name(task, Arc::default());
        }
    }

    fn latest(&self, pid: u32) -> Option<GenerationId> {
        self.history.processes.get(&pid)?.last().copied()
    }

    /// Begins a generation of `pid`.
    fn start(&mut self, pid: u32, parent: Option<GenerationId>, mapped: Option<Spans<FileId>>) {
        let own = self.history.generations.len();
        self.history.generations.push(Generation { parent, added: Vec::new() });
        self.history.processes.entry(pid).or_default().0.push((self.now, own));
        self.live.insert(pid, Process { mapped, own: Some(own), losses: self.losses });
    }

    /// The child shares its parent's generation until it maps something.
    fn fork(&mut self, pid: u32, parent: Option<u32>) {
        let Some((parent, generation)) = parent.and_then(|it| Some((it, self.latest(it)?))) else {
            return self.start(pid, None, Some(Spans::default()));
        };
        let mapped = self.live.get(&parent).and_then(|process| process.mapped.clone());
        self.history.processes.entry(pid).or_default().0.push((self.now, generation));
        self.live.insert(pid, Process { mapped, own: None, losses: self.losses });
    }

    fn map(&mut self, pid: u32, span: Span<FileId>) {
        if !self.live.contains_key(&pid) {
            self.start(pid, None, Some(Spans::default()));
        }
        let Process { mut mapped, own, losses } = self.live.remove(&pid).unwrap_or_default();
        let span = mapped.as_ref().map_or(span, |mapped| self.files.in_context(pid, span, mapped));
        let differs =
            |old: &Span<FileId>| old.file != span.file || old.offset_of(span.first) != span.offset;
        let replaces =
            mapped.as_ref().is_none_or(|it| it.overlapping(span.first, span.last).any(differs));
        self.history.ambiguous |= replaces && !self.timed;

        if let Some(mapped) = &mut mapped {
            mapped.insert(span);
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
