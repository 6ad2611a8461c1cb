//! Sideband as libipt's tools print it.

use super::{Note, NoteKind};
use crate::{
    record::{AUX_TRUNCATED, Body, Lineage, Mmap, Record, Task, Trailer},
    text::printable,
};
use std::fmt::{self, Formatter, Write};

/// Which notes to show, and how. By default only errors are shown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Format {
    /// How to show a record's content, if at all.
    pub style: Option<Style>,
    /// Start a record with the name of its file.
    pub file_name: bool,
    /// Start a record with its offset in the file.
    pub offset: bool,
    /// Start a record with its time as a TSC value.
    pub time: bool,
    /// Show warnings.
    pub warnings: bool,
    /// Show context switches.
    pub switches: bool,
}

/// How to show a record's content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Style {
    /// One line a record.
    Compact,
    /// One line a field.
    Verbose,
}

impl Note {
    /// The note as whole lines, each with its newline; nothing if `format` hides it.
    pub fn display<'a>(&'a self, format: &'a Format) -> impl fmt::Display + 'a {
        Shown { note: self, format }
    }
}

struct Shown<'a> {
    note: &'a Note,
    format: &'a Format,
}

impl fmt::Display for Shown<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let (file, offset) = (self.note.file(), self.note.offset());
        match self.note.kind {
            NoteKind::Record => self.record(f),
            NoteKind::Error(fault) => writeln!(f, "[{file}:{offset:016x} sideband error: {fault}]"),
            NoteKind::Warning(warning) if self.format.warnings => {
                writeln!(f, "[{file}:{offset:016x} sideband warning: {warning}]")
            }
            NoteKind::Switch { pid } if self.format.switches => {
                writeln!(f, "[context: pid-{pid:x}]")
            }
            NoteKind::Warning(_) | NoteKind::Switch { .. } => Ok(()),
        }
    }
}

impl Shown<'_> {
    fn record(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Format { style, file_name, offset, time, .. } = *self.format;
        if style.is_none() && !(file_name || offset || time) {
            return Ok(());
        }
        let Ok(record) = self.note.record() else { return Ok(()) };
        if file_name {
            write!(f, "{}{}", self.note.file(), if offset { ":" } else { "  " })?;
        }
        if offset {
            write!(f, "{:016x}  ", self.note.offset())?;
        }
        if time && record.trailer.time.is_some() {
            write!(f, "{:016x}  ", self.note.place.tsc)?;
        }
        match style {
            Some(Style::Compact) => compact(&record, f)?,
            Some(Style::Verbose) => verbose(&record, f)?,
            None => {}
        }
        f.write_char('\n')
    }
}

fn name(record: &Record<'_>) -> &'static str {
    match record.body {
        Body::Mmap(Mmap { details: None, .. }) => "PERF_RECORD_MMAP",
        Body::Mmap(_) => "PERF_RECORD_MMAP2",
        Body::Lost { .. } => "PERF_RECORD_LOST",
        Body::Comm { exec: false, .. } => "PERF_RECORD_COMM",
        Body::Comm { .. } => "PERF_RECORD_COMM.EXEC",
        Body::Exit(_) => "PERF_RECORD_EXIT",
        Body::Fork(_) => "PERF_RECORD_FORK",
        Body::Throttle { on: true, .. } => "PERF_RECORD_THROTTLE",
        Body::Throttle { .. } => "PERF_RECORD_UNTHROTTLE",
        Body::Aux { flags, .. } if flags & AUX_TRUNCATED != 0 => "PERF_RECORD_AUX.TRUNCATED",
        Body::Aux { .. } => "PERF_RECORD_AUX",
        Body::ItraceStart(_) => "PERF_RECORD_ITRACE_START",
        Body::LostSamples(_) => "PERF_RECORD_LOST_SAMPLES",
        Body::Switch { out: false, other: None } => "PERF_RECORD_SWITCH.IN",
        Body::Switch { out: true, other: None } => "PERF_RECORD_SWITCH.OUT",
        Body::Switch { out: false, .. } => "PERF_RECORD_SWITCH_CPU_WIDE.IN",
        Body::Switch { out: true, .. } => "PERF_RECORD_SWITCH_CPU_WIDE.OUT",
        Body::Unknown => "UNKNOWN",
    }
}

/// A label and a value.
type Field = (&'static str, String);

fn hex(label: &'static str, value: impl fmt::LowerHex) -> Field {
    (label, format!("{value:x}"))
}

/// The fields of the body in the record's order.
fn fields(record: &Record<'_>) -> Vec<Field> {
    let ids = |task: Task| vec![hex("pid", task.pid), hex("tid", task.tid)];
    match record.body {
        Body::Mmap(mmap) => {
            let mut fields = ids(mmap.task);
            fields.extend([
                hex("addr", mmap.address),
                hex("len", mmap.size),
                hex("pgoff", mmap.offset),
            ]);
            fields.extend(mmap.details.iter().flat_map(|details| {
                [
                    hex("maj", details.major),
                    hex("min", details.minor),
                    hex("ino", details.inode),
                    hex("ino_generation", details.generation),
                    hex("prot", details.protection),
                    hex("flags", details.flags),
                ]
            }));
            fields.push(("filename", printable(mmap.name)));
            fields
        }
        Body::Lost { id, lost } => vec![hex("id", id), hex("lost", lost)],
        Body::Comm { task, name, .. } => [ids(task), vec![("comm", printable(name))]].concat(),
        Body::Exit(Lineage { task, parent, time }) | Body::Fork(Lineage { task, parent, time }) => {
            let (pids, tids) = ((task.pid, parent.pid), (task.tid, parent.tid));
            let pids = [hex("pid", pids.0), hex("ppid", pids.1)];
            [&pids[..], &[hex("tid", tids.0), hex("ptid", tids.1), hex("time", time)]].concat()
        }
        Body::Throttle { time, id, stream_id, .. } => {
            vec![hex("time", time), hex("id", id), hex("stream_id", stream_id)]
        }
        Body::Aux { offset, size, flags } => {
            vec![hex("aux offset", offset), hex("aux size", size), hex("flags", flags)]
        }
        Body::ItraceStart(task) => ids(task),
        Body::LostSamples(lost) => vec![hex("lost", lost)],
        Body::Switch { other: None, .. } => Vec::new(),
        Body::Switch { out: true, other: Some(next) } => {
            vec![hex("next pid", next.pid), hex("next tid", next.tid)]
        }
        Body::Switch { out: false, other: Some(previous) } => {
            vec![hex("prev pid", previous.pid), hex("prev tid", previous.tid)]
        }
        Body::Unknown => vec![hex("type", record.header.kind), hex("misc", record.header.misc)],
    }
}

fn trailer_fields(trailer: &Trailer) -> impl Iterator<Item = Field> {
    let fields = [
        ("pid", trailer.task.map(|task| task.pid.into())),
        ("tid", trailer.task.map(|task| task.tid.into())),
        ("time", trailer.time),
        ("id", trailer.id),
        ("cpu", trailer.cpu.map(u64::from)),
        ("stream id", trailer.stream_id),
        ("identifier", trailer.identifier),
    ];
    fields.into_iter().filter_map(|(label, value)| Some(hex(label, value?)))
}

fn verbose(record: &Record<'_>, f: &mut Formatter<'_>) -> fmt::Result {
    f.write_str(name(record))?;
    let mut all = fields(record).into_iter().chain(trailer_fields(&record.trailer));
    all.try_for_each(|(label, value)| write!(f, "\n  {label}: {value}"))
}

fn compact(record: &Record<'_>, f: &mut Formatter<'_>) -> fmt::Result {
    f.write_str(name(record))?;
    let mut fields = fields(record);
    if matches!(record.body, Body::Exit(_) | Body::Fork(_)) {
        fields.swap(1, 2); // each thread goes with its process
    }
    let unknown = matches!(record.body, Body::Unknown);
    for (position, (label, value)) in fields.iter().enumerate() {
        let separator = match position {
            0 if unknown => " (",
            0 => "  ",
            _ if label.ends_with("tid") => "/",
            _ => ", ",
        };
        write!(f, "{separator}{value}")?;
    }
    f.write_str(if unknown { ")  {" } else { "  {" })?;
    for (label, value) in trailer_fields(&record.trailer) {
        let separator = match label {
            "tid" => "/",
            "cpu" => " cpu-",
            _ => " ",
        };
        write!(f, "{separator}{value}")?;
    }
    f.write_str(" }")
}
