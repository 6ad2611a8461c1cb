//! Opening the trace that the command line names.

use crate::{
    Failure, Output, Report,
    content::{Content, EXPECTED, SIGNATURE_SIZE},
    flags::FileRange,
};
use libipt::{Bytes, Trace};
use libipt_recording::{Error, perf::PerfData, spool};
use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

/// How much of a file's start is kept, to say what it is.
const HEAD_SIZE: usize = 4096;

/// What the user gave to decode.
#[derive(Clone, Debug)]
pub enum Input {
    /// Trace packets and nothing else.
    Raw(RawTrace),
    /// A perf.data, or a trace bundle of lldb.
    Perf(PerfInput),
}

/// How a tool reads a raw trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Once, from start to end.
    Forward,
    /// In any order, so a pipe must be copied to a temporary file first.
    Random,
}

/// A raw trace in a file or a pipe.
#[derive(Clone, Debug)]
pub struct RawTrace {
    /// The packets.
    pub trace: Trace,
    name: PathBuf,
    /// The first bytes, which a pipe does not keep.
    pub(crate) head: Vec<u8>,
}

/// A perf.data in a file, a directory or a pipe, or a trace bundle of lldb.
#[derive(Clone, Debug)]
pub struct PerfInput {
    /// The recording.
    pub data: PerfData,
    name: PathBuf,
}

impl Input {
    /// Opens `file`, where `-` is standard input. What is missing from a perf.data goes to
    /// `report`. If the input is a pipe, reading it flushes `output`.
    pub fn open(
        file: &FileRange,
        access: Access,
        output: &mut Output,
        report: &mut Report,
    ) -> Result<Self, Failure> {
        let input = if file.path == Path::new("-") {
            Self::open_pipe(io::stdin(), "standard input".as_ref(), file, access, output)?
        } else {
            Self::open_path(file, access, output)?
        };
        match &input {
            Self::Raw(RawTrace { name, head, .. }) => {
                let content = Content::of(head);
                if content == Content::Empty || (content.rules_out_trace() && !file.has_range()) {
                    return Err(Failure::file(name, content.explain()));
                }
            }
            Self::Perf(PerfInput { name, data }) => {
                for defect in data.defects() {
                    report.loss(format!("{}: {}", name.display(), data.explain(defect)));
                }
            }
        }
        Ok(input)
    }

    fn open_path(file: &FileRange, access: Access, output: &mut Output) -> Result<Self, Failure> {
        let name = file.path.as_path();
        let failed = |error: io::Error| Failure::file(name, error);
        let metadata = name.metadata().map_err(failed)?;
        if metadata.is_dir() {
            let data = match PerfData::open(name) {
                Err(Error::NotPerfData) => PerfData::open_bundle(name),
                data => data,
            };
            if matches!(data, Err(Error::NoBundle)) {
                let what = "this is a directory, and not one that perf record made or lldb saved";
                return Err(Failure::file(name, format!("{what}; {EXPECTED}")));
            }
            return Self::perf(data, name);
        }
        let opened = File::open(name).map_err(failed)?;
        // Files under /proc claim to be empty, and some file systems cannot map.
        let mapped = (metadata.is_file() && metadata.len() != 0).then(|| Bytes::map(&opened));
        let Some(Ok(bytes)) = mapped else {
            return Self::open_pipe(opened, name, file, access, output);
        };
        match Content::of(&bytes.slice(..HEAD_SIZE)) {
            _ if file.has_range() => {}
            Content::PerfData => return Self::perf(PerfData::open(name), name),
            Content::Bundle => return Self::perf(PerfData::open_bundle(name), name),
            _ => {}
        }
        let bytes = file.cut_exactly(&bytes)?;
        let head = bytes.slice(..HEAD_SIZE).to_vec();
        Ok(Self::Raw(RawTrace { trace: bytes.into(), name: name.into(), head }))
    }

    fn open_pipe(
        mut pipe: impl Read + Send + 'static,
        name: &Path,
        file: &FileRange,
        access: Access,
        output: &mut Output,
    ) -> Result<Self, Failure> {
        let failed = |error: io::Error| Failure::file(name, error);
        let from = file.from.unwrap_or(0);
        io::copy(&mut pipe.by_ref().take(from), &mut io::sink()).map_err(failed)?;
        let mut pipe = pipe.take(file.to.map_or(u64::MAX, |to| to - from));
        let head = read_head(&mut pipe).map_err(failed)?;
        let whole = Cursor::new(head.clone()).chain(pipe);
        // The CPUs of a perf.data arrive out of order, so nothing can be decoded before its end.
        let is_perf_data = Content::of(&head) == Content::PerfData && !file.has_range();
        let trace = if is_perf_data || access == Access::Random {
            let bytes = spool(whole).map_err(|error| {
                Failure::file(
                    name,
                    format!("cannot copy it to a temporary file (in TMPDIR): {error}"),
                )
            })?;
            if is_perf_data {
                return Self::perf(PerfData::from_bytes(bytes), name);
            }
            bytes.into()
        } else {
            Trace::from_reader(output.flush_before_reading(whole))
        };
        Ok(Self::Raw(RawTrace { trace, name: name.into(), head }))
    }

    fn perf(data: Result<PerfData, Error>, name: &Path) -> Result<Self, Failure> {
        let data = data.map_err(|error| Failure::file(name, error))?;
        Ok(Self::Perf(PerfInput { data, name: name.into() }))
    }

    /// The perf.data, if this is one.
    pub fn perf_data(&self) -> Option<&PerfData> {
        match self {
            Self::Raw(_) => None,
            Self::Perf(perf) => Some(&perf.data),
        }
    }

    /// Whether this is a trace bundle of lldb, to which advice on perf does not apply.
    pub fn is_bundle(&self) -> bool {
        self.perf_data().is_some_and(PerfData::is_bundle)
    }

    /// The bytes of trace in it, if that is known yet.
    pub fn size(&self) -> Option<u64> {
        match self {
            Self::Raw(raw) => raw.trace.size(),
            Self::Perf(perf) => Some(perf.data.streams().iter().map(|stream| stream.size()).sum()),
        }
    }

    /// To be called after decoding: fails if reading failed, or if there was no place to start.
    pub fn finish(&self, has_started: bool) -> Result<(), Failure> {
        match self {
            Self::Raw(RawTrace { trace, name, head }) => match trace.take_read_error() {
                Some(error) => Err(Failure::file(name, error)),
                None if has_started => Ok(()),
                None => Err(Failure::file(name, Content::of(head).explain())),
            },
            Self::Perf(_) if has_started => Ok(()),
            Self::Perf(PerfInput { name, data }) if data.is_bundle() && self.size() == Some(0) => {
                Err(Failure::file(name, "the bundle's traces are empty or missing"))
            }
            Self::Perf(PerfInput { name, .. }) if self.size() == Some(0) => Err(Failure::file(
                name,
                "it has an Intel PT event, but its trace is empty; did the program run in the \
                 traced mode and, in snapshot mode, was a snapshot taken?",
            )),
            Self::Perf(PerfInput { name, .. }) => Err(Failure::file(
                name,
                "its trace has no PSB packet, so decoding has nowhere to start",
            )),
        }
    }
}

impl RawTrace {
    /// For a tool that only locates offsets: refuses what is clearly no trace, and warns of the
    /// rest that is doubtful.
    pub fn check_content(&self, has_psb: bool, report: &mut Report) -> Result<(), Failure> {
        let name = self.name.display();
        let content = Content::of(&self.head);
        match content {
            Content::PerfData => report.note(format!(
                "{name}: this is a perf.data, read here as raw bytes; the offsets that ptdump and \
                 ptxed print for it count within a stream, not the file"
            )),
            _ if has_psb && !content.rules_out_trace() => {}
            Content::Unknown => report.note(format!("{name}: {}", content.explain())),
            _ => return Err(Failure::file(&self.name, content.explain())),
        }
        Ok(())
    }
}

/// Reads what `pipe` has ready, but at least enough to tell the formats apart.
fn read_head(pipe: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut head = vec![0; HEAD_SIZE];
    let mut size = 0;
    while size < SIGNATURE_SIZE {
        match pipe.read(&mut head[size..]) {
            Ok(0) => break,
            Ok(read) => size += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    head.truncate(size);
    Ok(head)
}
