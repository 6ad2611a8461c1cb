//! The processes and threads of a recording, at any time.
//!
//! A process goes through *generations* of mappings. A mapping joins the current generation, as
//! if it had been there from that generation's start, unless it replaces other code: nothing can
//! have run at its addresses before. So most processes have one generation for each program that
//! they run, and a trace whose clock lags still finds its code. The loads in a jitdump count as
//! mappings that replace the memory under them.

mod builder;
mod file;
mod files;
mod log;
mod memory;

pub(crate) use file::{FileKind, Inode, RecordedFile};
pub(crate) use log::Log;

use super::switches::Turns;
use foldhash::HashMap;
use libipt::image::Span;
use std::sync::Arc;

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

/// A thread makes a new process.
#[doc(hidden)] // internal to the tools, and not a stable API
#[derive(Clone, Copy, Debug)]
pub struct Fork {
    pub tsc: u64,
    /// These two are thread ids.
    pub parent: u32,
    pub child: u32,
}

/// A thread ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Exit {
    pub(crate) tsc: u64,
    pub(crate) pid: u32,
    pub(crate) tid: u32,
    /// Its process went on to another program, which ends all threads but one.
    pub(crate) precedes_exec: bool,
}

/// The index of a [`RecordedFile`].
pub(crate) type FileId = usize;
/// The index of a [`Generation`].
pub(crate) type GenerationId = usize;

/// The mappings of its parent, with more laid over them.
pub(super) struct Generation {
    pub(super) pid: u32,
    pub(super) parent: Option<GenerationId>,
    pub(super) ancestors: u32,
    /// The oldest of those, with which its program began.
    program: GenerationId,
    pub(super) added: Vec<Span<FileId>>,
}

/// A process's mapping of its jitdump, which only serves to give the path.
#[derive(Clone, Copy)]
pub(super) struct DumpMapping {
    pub(super) pid: u32,
    pub(super) file: FileId,
    /// In perf's nanoseconds; 0 if it came before the recording, or at no known time.
    pub(super) time: u64,
}

/// Code from a jitdump appears in a process.
#[derive(Clone, Copy)]
pub(crate) struct Load {
    pub(super) tsc: u64,
    pub(super) pid: u32,
    /// Its file is the number of the dump.
    pub(super) span: Span<usize>,
    /// It is placed before its real time, which is not known.
    pub(super) is_early: bool,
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

    fn last_change(&self) -> Option<u64> {
        self.0.get(1..)?.last().map(|entry| entry.0)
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
    pub(super) dump_mappings: Vec<DumpMapping>,
    /// In order of time.
    pub(crate) forks: Vec<Fork>,
    /// In order of time.
    pub(crate) exits: Vec<Exit>,
    processes: HashMap<u32, Timeline<GenerationId>>,
    threads: HashMap<u32, Timeline<Thread>>,
    cpus: HashMap<u32, Turns>,
    ambiguous: bool,
}

impl History {
    pub(crate) fn turns(&self, cpu: u32) -> Option<&Turns> {
        self.cpus.get(&cpu)
    }

    /// The CPUs that have [turns](Self::turns).
    pub(crate) fn cpus(&self) -> impl Iterator<Item = u32> {
        self.cpus.keys().copied()
    }

    /// Whether any CPU ran more than one thread.
    pub(super) fn has_switches(&self) -> bool {
        self.cpus.values().any(|turns| turns.get(1).is_some())
    }

    /// The names of a thread from `tsc` on.
    pub(crate) fn thread(&self, tid: u32, tsc: u64) -> &[(u64, Thread)] {
        self.threads.get(&tid).map_or(&[], |timeline| timeline.from(tsc))
    }

    /// The generations of a process from `tsc` on.
    pub(crate) fn process(&self, pid: u32, tsc: u64) -> &[(u64, GenerationId)] {
        self.processes.get(&pid).map_or(&[], |timeline| timeline.from(tsc))
    }

    /// The generation with which the program of `generation` began.
    pub(crate) fn program(&self, generation: GenerationId) -> GenerationId {
        self.generations[generation].program
    }

    /// The TSC at which a process began the last program that it ran.
    pub(super) fn last_start(&self, pid: u32) -> Option<u64> {
        let timeline = &self.processes.get(&pid)?.0;
        let start = timeline.iter().rfind(|entry| self.generations[entry.1].parent.is_none());
        Some(start.or(timeline.first())?.0)
    }

    /// The process id, if the recording has just one process.
    pub(crate) fn only_process(&self) -> Option<u32> {
        self.processes.keys().next().copied().filter(|_| self.processes.len() == 1)
    }

    /// The TSC from which on no thread, name or generation changes.
    pub(crate) fn last_change(&self) -> u64 {
        let processes = self.processes.values().filter_map(Timeline::last_change);
        let threads = self.threads.values().filter_map(Timeline::last_change);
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
