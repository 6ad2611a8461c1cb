//! What sideband records do to the processes, by libipt's rules.

use super::{Fault, Note, NoteKind, Notes, Role, Settings, Sideband, Warning};
use crate::{
    CodeFile, CodeSpace, Elf,
    files::path_of,
    record::{AUX_TRUNCATED, Body, Lineage, Mmap, Record},
    text::printable,
};
use libipt::event::{Event, EventKind};
use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::Arc,
};

/// A process between two execs.
struct Process {
    pid: u32,
    space: CodeSpace,
    abi: Option<Abi>,
}

#[derive(Clone, Copy)]
enum Abi {
    X64,
    X32,
    Ia32,
}

impl Abi {
    fn of(file: &CodeFile) -> Option<Self> {
        match Elf::abi_of(file)? {
            (2, _) => Some(Self::X64),
            (1, [62, 0]) => Some(Self::X32),
            (1, [3, 0]) => Some(Self::Ia32),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Side {
    User,
    Kernel,
    #[default]
    Unknown,
}

impl Side {
    fn opposite(self) -> Self {
        match self {
            Self::User => Self::Kernel,
            Self::Kernel => Self::User,
            Self::Unknown => Self::Unknown,
        }
    }

    /// Where the processor is after `event`, if it was here before.
    fn after(self, event: &Event, kernel_start: u64) -> Self {
        use EventKind as Kind;
        let side = |ip| if ip >= kernel_start { Self::Kernel } else { Self::User };
        match (event.kind(), event.ip()) {
            (Kind::Vmcs { .. } | Kind::Trigger { .. }, _)
            | (Kind::SoftwareInterrupt(_) | Kind::Syscall, _) => Self::Unknown,
            (_, Some(ip)) => side(ip),
            (Kind::Disabled, None) => self.opposite(),
            (Kind::AsyncDisabled { at }, None) => side(at).opposite(),
            (Kind::Paging { .. }, None) => Self::Kernel,
            (_, None) => Self::Unknown,
        }
    }
}

/// What one sideband file keeps track of.
struct Watcher {
    kernel_start: u64,
    side: Side,
    /// A switch that waits until the processor leaves user code.
    requested: Option<usize>,
}

/// Applies sideband files to a trace as its events come.
pub(crate) struct Effects {
    notes: Notes,
    sideband: Sideband,
    watchers: Vec<Watcher>,
    /// Decoding stays in a process that an exec has replaced until it switches, so all are kept.
    processes: Vec<Process>,
    by_pid: HashMap<u32, usize>,
    current: Option<usize>,
    files: HashMap<PathBuf, Arc<CodeFile>>,
    /// The event whose due records are being applied.
    event: Option<Event>,
    news: VecDeque<Note>,
}

impl Effects {
    pub(crate) fn new(sideband: &Sideband) -> Self {
        let mut notes = sideband.notes();
        let watchers = sideband.files.iter().map(|file| Watcher {
            kernel_start: file.settings.kernel_start,
            side: Side::Unknown,
            requested: None,
        });
        Self {
            news: std::iter::from_fn(|| notes.next_error()).collect(),
            notes,
            watchers: watchers.collect(),
            processes: Vec::new(),
            by_pid: HashMap::new(),
            current: None,
            files: HashMap::new(),
            event: None,
            sideband: sideband.clone(),
        }
    }

    /// The process that the trace is in, once there has been a switch.
    pub(crate) fn current(&self) -> Option<(u32, &CodeSpace)> {
        let process = &self.processes[self.current?];
        Some((process.pid, &process.space))
    }

    /// Makes the records up to the time of `event` due. Take them with [`next`](Self::next).
    pub(crate) fn reach(&mut self, event: Event) {
        self.event = Some(event);
    }

    /// Applies what is due until there is something to tell.
    pub(crate) fn next(&mut self) -> Option<Note> {
        while let Some(event) = self.event.filter(|_| self.news.is_empty()) {
            match self.notes.next_due(event.time().unwrap_or(0)) {
                Some(note) => self.take(note),
                None => {
                    self.event = None;
                    self.switch_if_outside_user_code(&event);
                }
            }
        }
        self.news.pop_front()
    }

    fn take(&mut self, note: Note) {
        self.news.push_back(note.clone());
        let (NoteKind::Record, Ok(record)) = (note.kind, note.record()) else {
            self.watchers[note.place.file].requested = None; // the file is abandoned
            return;
        };
        match self.apply(&record, &note) {
            Ok(None) => {}
            Ok(Some(kind)) => self.news.push_back(note.with(kind)),
            Err(fault) => self.news.push_back(note.with(NoteKind::Error(fault))),
        }
    }

    fn apply(&mut self, record: &Record<'_>, note: &Note) -> Result<Option<NoteKind>, Fault> {
        let (primary, file) = (note.file.role == Role::Primary, note.place.file);
        let own = record.trailer.task;
        let mut requested = None;
        match record.body {
            Body::Mmap(mmap) if !record.header.is_from_kernel() => {
                return self.map(&mmap, &note.file.settings);
            }
            Body::Fork(Lineage { task, parent, .. }) if task.pid != parent.pid => {
                if task.pid != task.tid {
                    return Err(Fault::BadFork);
                }
                let parent = self.by_pid.get(&parent.pid).map(|&it| &self.processes[it].space);
                self.create(task.pid, parent.unwrap_or(&self.sideband.kernel).clone());
            }
            Body::Comm { task, exec: true, .. } => {
                self.create(task.pid, self.sideband.kernel.clone());
                requested = Some(task);
            }
            Body::Lost { .. } => return Ok(Some(NoteKind::Warning(Warning::SidebandLost))),
            _ if !primary => {}
            Body::ItraceStart(task) => {
                self.watchers[file].requested = None;
                let process = self.process(task.pid);
                return Ok(self.switch_to(process));
            }
            Body::Switch { out: false, other: None } => {
                requested = Some(own.ok_or(Fault::BadSettings)?);
            }
            Body::Switch { out, other: Some(other) } => {
                requested = if out { Some(other) } else { own };
            }
            Body::Aux { flags, .. } if flags & AUX_TRUNCATED != 0 => {
                return Ok(Some(NoteKind::Warning(Warning::TraceLost)));
            }
            _ => {}
        }
        if let Some(task) = requested.filter(|_| primary) {
            let process = self.process(task.pid);
            self.watchers[file].requested = Some(process).filter(|&it| Some(it) != self.current);
        }
        Ok(None)
    }

    fn create(&mut self, pid: u32, space: CodeSpace) -> usize {
        self.by_pid.insert(pid, self.processes.len());
        self.processes.push(Process { pid, space, abi: None });
        self.processes.len() - 1
    }

    fn process(&mut self, pid: u32) -> usize {
        let known = self.by_pid.get(&pid).copied();
        known.unwrap_or_else(|| self.create(pid, self.sideband.kernel.clone()))
    }

    fn switch_to(&mut self, process: usize) -> Option<NoteKind> {
        let changes = self.current.replace(process) != Some(process);
        changes.then_some(NoteKind::Switch { pid: self.processes[process].pid })
    }

    fn switch_if_outside_user_code(&mut self, event: &Event) {
        for number in 0..self.watchers.len() {
            let watcher = &mut self.watchers[number];
            let before = watcher.side;
            watcher.side = before.after(event, watcher.kernel_start);
            let outside = before != Side::User || watcher.side != Side::User;
            let Some(process) = watcher.requested.take_if(|_| outside) else { continue };
            if let Some(kind) = self.switch_to(process) {
                let file = Arc::clone(&self.sideband.files[number]);
                self.news.push_back(Note { file, place: Default::default(), kind });
            }
        }
    }

    fn map(&mut self, mmap: &Mmap<'_>, settings: &Settings) -> Result<Option<NoteKind>, Fault> {
        let name = mmap.name;
        let process = self.process(mmap.task.pid);
        let abi = self.processes[process].abi;
        let path = if name == b"[vdso]" {
            let path = abi.and_then(|abi| match abi {
                Abi::X64 => settings.vdso_x64.clone(),
                Abi::X32 => settings.vdso_x32.clone(),
                Abi::Ia32 => settings.vdso_ia32.clone(),
            });
            path.ok_or(Fault::BadSettings)?
        } else if name == b"//anon"
            || name.starts_with(b"[")
            || memchr::memmem::find(name, b" (deleted)").is_some()
        {
            return Ok(Some(NoteKind::Warning(Warning::SectionLost)));
        } else {
            let mut path = settings.sysroot.clone();
            path.push(path_of(name));
            path.into()
        };
        let file = self.open(path, name)?;
        let size = file.bytes().map_or(0, |bytes| bytes.len() as u64);
        let process = &mut self.processes[process];
        process.abi = abi.or(Abi::of(&file));
        if mmap.offset >= size {
            return Err(Fault::PastEndOfFile);
        }
        process.space.map(mmap.address, file, mmap.offset, mmap.size);
        Ok(None)
    }

    fn open(&mut self, path: PathBuf, name: &[u8]) -> Result<Arc<CodeFile>, Fault> {
        if let Some(file) = self.files.get(&path) {
            return Ok(Arc::clone(file));
        }
        let file = CodeFile::open(&path).map_err(|_| Fault::MissingFile)?;
        let file = Arc::new(CodeFile { name: printable(name), ..file });
        self.files.insert(path, Arc::clone(&file));
        Ok(file)
    }
}
