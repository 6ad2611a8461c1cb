//! From the description of a bundle to streams and a history.

use super::{
    Bundle,
    description::{Description, Kernel, Process},
    modules::MAX_ASSUMED_SIZE,
    trace,
};
use crate::{
    Error, Timebase,
    fields::Fields,
    map_file,
    perf::{
        Contents, Defect, Machine, PerfData, Source, Stream,
        clock::TraceClock,
        features::Features,
        history::{FileKind, Log, RecordedFile},
        scan::widen,
        stream::has_psb,
    },
    record::{Body, Header, Record, Task, sample_type},
    text::printable,
};
use libipt::{Bytes, Config, Cpu};
use std::{
    collections::HashSet,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
};

/// Where the kernel lies if it was not moved at random.
const KERNEL_ADDRESS: u64 = 0xffff_ffff_8100_0000;
/// lldb shows the kernel as this process, with a thread for each CPU.
const KERNEL_PID: u32 = 1;
/// The thread of a CPU until its context switches say better. It displays as -1.
const UNKNOWN_TID: u32 = u32::MAX;

pub(super) fn load(path: PathBuf) -> Result<PerfData, Error> {
    let description = Description::parse(&map_file(&path)?)?;
    let mut loader =
        Loader { folder: path.parent().unwrap_or(Path::new("")).into(), ..Loader::default() };
    for process in description.processes() {
        loader.add_process(process)?;
    }
    if let Some(kernel) = &description.kernel {
        loader.add_kernel(kernel, &description)?;
    } else {
        for cpu in description.cpus() {
            loader.add_trace(Source::Cpu(cpu.id.0), UNKNOWN_TID, &cpu.ipt_trace);
            loader.add_switches(cpu.id.0, cpu.context_switch_trace.as_deref())?;
        }
    }
    Ok(PerfData(Arc::new(loader.finish(&description, path))))
}

#[derive(Default)]
struct Loader {
    folder: PathBuf,
    pids: HashSet<u32>,
    storage: Vec<Bytes>,
    streams: Vec<Stream>,
    log: Log,
    time_span: Option<RangeInclusive<u64>>,
    defects: Vec<Defect>,
    bundle: Bundle,
    lost_records: u64,
    bad_records: u64,
}

impl Loader {
    /// The error has the name and the reason.
    fn read(&self, name: &str) -> Result<Bytes, String> {
        map_file(self.folder.join(name))
            .map_err(|error| format!("{}: {error}", printable(name.as_bytes())))
    }

    fn add_process(&mut self, process: &Process) -> Result<(), Error> {
        let pid = process.pid.0;
        self.pids.insert(pid);
        for thread in &process.threads {
            self.log.mention(Task { pid, tid: thread.tid.0 });
            if let Some(name) = &thread.ipt_trace {
                self.add_trace(Source::Thread(thread.tid.0), thread.tid.0, name);
            }
        }
        let task = Task { pid, tid: process.threads.first().map_or(pid, |thread| thread.tid.0) };
        let mut modules: Vec<_> = process.modules.iter().collect();
        modules.sort_by_key(|module| module.load_address.0);
        for (number, module) in modules.iter().enumerate() {
            let address = module.load_address.0;
            let room =
                modules.get(number + 1).map_or(u64::MAX, |next| next.load_address.0 - address);
            let kind = FileKind::Module { copy: module.file.clone() };
            let file = RecordedFile::new(module.system_path.as_bytes(), module.uuid, kind);
            self.log.add_module(task, file, address, room.clamp(1, MAX_ASSUMED_SIZE))?;
        }
        Ok(())
    }

    fn add_kernel(&mut self, kernel: &Kernel, description: &Description) -> Result<(), Error> {
        let task_of = |cpu: u32| Task { pid: KERNEL_PID, tid: cpu };
        for cpu in description.cpus() {
            self.add_trace(Source::Cpu(cpu.id.0), cpu.id.0, &cpu.ipt_trace);
            self.log.name(task_of(cpu.id.0), &format!("kernel_cpu_{}", cpu.id.0));
        }
        let task = task_of(description.cpus().first().map_or(0, |cpu| cpu.id.0));
        let file = RecordedFile::new(kernel.file.as_bytes(), None, FileKind::Module { copy: None });
        let address = kernel.load_address.map_or(KERNEL_ADDRESS, |address| address.0);
        self.log.add_module(task, file, address, MAX_ASSUMED_SIZE)
    }

    fn add_trace(&mut self, source: Source, tid: u32, name: &str) {
        match self.read(name) {
            Ok(bytes) if bytes.is_empty() => {}
            Ok(bytes) => {
                self.storage.push(bytes.clone());
                self.streams.push(Stream::whole(source, trace::without_stray_byte(bytes), tid));
            }
            Err(cause) => {
                self.defects.push(Defect::NoTrace(source));
                self.bundle.unread_traces.insert(source, cause);
            }
        }
    }

    fn add_switches(&mut self, cpu: u32, name: Option<&str>) -> Result<(), Error> {
        let name = name.ok_or_else(|| "it has no contextSwitchTrace".to_string());
        let has_trace = self.streams.last().is_some_and(|it| it.source() == Source::Cpu(cpu));
        let read = |name: &str| match self.read(name)? {
            file if file.is_empty() && has_trace => {
                Err(format!("{} is empty", printable(name.as_bytes())))
            }
            file => Ok(file),
        };
        let file = match name.and_then(read) {
            Ok(file) => file,
            Err(cause) => {
                self.defects.push(Defect::NoSwitches { cpu });
                self.bundle.unread_switches.insert(cpu, cause);
                return Ok(());
            }
        };
        let mut rest = Fields(&file);
        // The unused part of a buffer is zeros, and the file may end in a stray byte.
        while rest.0.len() > 1 && rest.0.iter().take(Header::SIZE.into()).any(|&byte| byte != 0) {
            let size = Header::read(&mut { rest }).map(|header| header.size);
            let size = size.filter(|&size| size >= Header::SIZE);
            let Some(bytes) = size.and_then(|size| rest.bytes(size.into())) else {
                self.bad_records += 1;
                break;
            };
            match Record::parse(bytes, sample_type::TID | sample_type::TIME) {
                Ok(record) => self.add_record(cpu, record)?,
                Err(_) => self.bad_records += 1,
            }
        }
        Ok(())
    }

    fn add_record(&mut self, cpu: u32, mut record: Record<'_>) -> Result<(), Error> {
        match record.body {
            Body::Lost { lost, .. } => self.lost_records = self.lost_records.saturating_add(lost),
            Body::Switch { other, .. } => {
                let tasks = record.trailer.task.into_iter().chain(other);
                let traced =
                    tasks.filter(|it| self.pids.contains(&it.pid) && it.tid != UNKNOWN_TID);
                traced.for_each(|task| self.log.mention(task));
                widen(&mut self.time_span, record.trailer.time.unwrap_or(0));
                record.trailer.cpu = Some(cpu);
                self.log.add(&record)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(mut self, description: &Description, path: PathBuf) -> Contents {
        self.streams.sort_by_key(Stream::source);
        let conversion = description.tsc_perf_zero_conversion.as_ref();
        let timebase = conversion
            .and_then(|it| Timebase::new(it.time_shift.0, it.time_mult.0, it.time_zero.0));
        let tsc_span = timebase.zip(self.time_span.as_ref()).map(|(it, span)| it.tsc_span(span));
        let clock = TraceClock::new(timebase, tsc_span, &self.streams);

        let lacks_time = self.time_span.is_some() && !clock.is_timed && has_psb(&self.streams);
        self.defects.extend(lacks_time.then_some(Defect::NoTimestamps));
        self.defects.extend(clock.wraps.then_some(Defect::TscWraps));
        self.defects.extend(Defect::of_records(self.bad_records, self.lost_records));

        let info = &description.cpu_info;
        let cpu = Cpu { family: info.family.0, model: info.model.0, stepping: info.stepping.0 };
        let machine =
            Machine { cpu: (info.vendor == "GenuineIntel").then_some(cpu), ..Machine::default() };
        let mut config = Config::default();
        config.errata = machine.errata();
        let settings = trace::settings(&self.streams, description.kernel.is_some());
        self.storage.iter().for_each(Bytes::evict);
        // To a thread that ran there, a CPU whose trace cannot be read is like one without any.
        let is_read = |cpu: &u32| !self.bundle.unread_traces.contains_key(&Source::Cpu(*cpu));
        Contents {
            traced_cpus: description.cpus().iter().map(|cpu| cpu.id.0).filter(is_read).collect(),
            storage: self.storage,
            path: Some(path),
            machine,
            events: Vec::new(),
            settings,
            config,
            timebase: clock.timebase,
            time_span: self.time_span,
            streams: self.streams,
            defects: self.defects,
            history: self.log.into_history(clock.for_history(), &Features::default(), Vec::new()),
            kernel_changes: Default::default(),
            bpf_functions: Vec::new(),
            bundle: Some(self.bundle),
        }
    }
}
