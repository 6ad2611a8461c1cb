//! `@sb` directives: files of perf_event records.

use super::{
    Directive,
    args::{file_name_part, number, raw_bytes},
};
use crate::{
    error::{Fault, fault},
    limits,
    program::Program,
    source::bytes_of,
    syntax::{excerpt, parse_all},
};

const SAMPLE_TID: u64 = 0x2;
const SAMPLE_TIME: u64 = 0x4;
const SAMPLE_ID: u64 = 0x40;
const SAMPLE_CPU: u64 = 0x80;
const SAMPLE_STREAM: u64 = 0x200;
const SAMPLE_IDENTIFIER: u64 = 0x1_0000;

/// In a record's `misc` field: the COMM is an exec, or the SWITCH goes out.
const EXEC_OR_OUT: u16 = 0x2000;

const RECORD_MMAP: u32 = 1;

/// One sideband file.
pub(crate) struct Stream {
    /// `primary` or `secondary`.
    role: String,
    /// Tells several files of one role apart.
    source: Option<String>,
    /// `None` until a `pevent-*` directive is used.
    sample_type: Option<u64>,
    has_records: bool,
    pub(crate) bytes: Vec<u8>,
}

impl Stream {
    /// What a tool must be told in order to read the file. Time equals the TSC.
    fn settings(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let settings =
            |mask| [("sample-type", mask), ("time-zero", 0), ("time-shift", 0), ("time-mult", 1)];
        self.sample_type.into_iter().flat_map(settings)
    }

    /// The file's name after the name of the test.
    pub(crate) fn suffix(&self) -> String {
        let source = self.source.as_ref().map(|source| format!("-{source}")).unwrap_or_default();
        let settings: String =
            self.settings().map(|(key, value)| format!(",{key}={value:#x}")).collect();
        format!("{source}-pevent-{}{settings}.sb", self.role)
    }

    /// The flags that go before the file's name on a tool's command line.
    pub(crate) fn flags(&self) -> impl Iterator<Item = String> {
        let settings = self
            .settings()
            .flat_map(|(key, value)| [format!("--pevent:{key}"), format!("{value:#x}")]);
        settings.chain([format!("--pevent:{}", self.role)])
    }
}

/// The sideband files of a test, while its directives are read.
pub(super) struct Sideband<'p> {
    program: &'p Program,
    binary_name: String,
    streams: Vec<Stream>,
    current: usize,
}

impl<'p> Sideband<'p> {
    pub(super) fn new(program: &'p Program, binary_name: String) -> Self {
        Self { program, binary_name, streams: Vec::new(), current: 0 }
    }

    pub(super) fn into_streams(self) -> Vec<Stream> {
        self.streams
    }

    /// Carries out the directive, and returns its offset in the current file.
    pub(super) fn apply<'a>(&mut self, directive: &Directive<'a>) -> Result<usize, Fault<'a>> {
        let &Directive { name, arguments, .. } = directive;
        let mut words = Words(arguments);
        if let "primary" | "secondary" = name {
            self.open(name, words)?;
            return Ok(self.streams[self.current].bytes.len());
        }
        let Some(stream) = self.streams.get_mut(self.current) else {
            return fault(name, "no sideband file is open; start with `@sb primary(pevent)`");
        };
        let offset = stream.bytes.len();
        if let Some(bytes) = raw_bytes(name, arguments)? {
            stream.bytes.extend(bytes);
        } else if name == "pevent-sample_type" {
            if stream.has_records {
                return fault(name, "the sample type must be set before the file's first record");
            }
            stream.sample_type = Some(sample_type(words)?);
        } else {
            let mut body = Vec::new();
            let (kind, misc) = if name == "pevent-mmap-section" {
                mmap_section(&mut words, self.program, &self.binary_name, &mut body)?
            } else {
                record(name, &mut words, &mut body)?
            };
            samples(&mut words, *stream.sample_type.get_or_insert(0), &mut body)?;
            words.end()?;
            let Ok(size) = u16::try_from(8 + body.len()) else {
                return fault(name, "the record exceeds 65535 bytes");
            };
            stream.bytes.extend(
                [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), &body].concat(),
            );
            stream.has_records = true;
        }
        Ok(offset)
    }

    fn open<'a>(&mut self, role: &'a str, mut words: Words<'a>) -> Result<(), Fault<'a>> {
        let format = words.word("format")?;
        if format != "pevent" {
            return fault(format, "the only sideband format is `pevent`");
        }
        let source = words.next().map(file_name_part).transpose()?.map(str::to_owned);
        words.end()?;
        let known =
            self.streams.iter().position(|stream| stream.role == role && stream.source == source);
        self.current = known.unwrap_or(self.streams.len());
        if self.current == limits::PARTS {
            return fault(role, format!("the limit is {} sideband files", limits::PARTS));
        }
        if known.is_none() {
            let role = role.to_owned();
            self.streams.push(Stream {
                role,
                source,
                sample_type: None,
                has_records: false,
                bytes: Vec::new(),
            });
        }
        Ok(())
    }
}

/// Arguments that commas or blanks separate.
struct Words<'a>(&'a str);

impl<'a> Iterator for Words<'a> {
    type Item = &'a str;

    fn next(&mut self) -> Option<&'a str> {
        const SEPARATORS: [char; 3] = [',', ' ', '\t'];
        let rest = self.0.trim_start_matches(SEPARATORS);
        let word;
        (word, self.0) = rest.split_at(rest.find(SEPARATORS).unwrap_or(rest.len()));
        (!word.is_empty()).then_some(word)
    }
}

impl<'a> Words<'a> {
    fn word(&mut self, what: &str) -> Result<&'a str, Fault<'a>> {
        self.next().ok_or_else(|| Fault::new(self.0, format!("the {what} is missing")))
    }

    /// Reads a number and returns its `size` bytes.
    fn field(&mut self, what: &str, size: usize) -> Result<Vec<u8>, Fault<'a>> {
        Ok(parse_all(number(8 * size as u32), self.word(what)?)?.to_le_bytes()[..size].to_vec())
    }

    fn end(mut self) -> Result<(), Fault<'a>> {
        self.next().map_or(Ok(()), |extra| fault(extra, "too many arguments"))
    }
}

fn sample_type(words: Words<'_>) -> Result<u64, Fault<'_>> {
    let bits = words.map(|word| match word {
        "tid" => Ok(SAMPLE_TID),
        "time" => Ok(SAMPLE_TIME),
        "id" => Ok(SAMPLE_ID),
        "stream" => Ok(SAMPLE_STREAM),
        "cpu" => Ok(SAMPLE_CPU),
        "identifier" => Ok(SAMPLE_IDENTIFIER),
        _ if word.starts_with(|c: char| c.is_ascii_digit()) => parse_all(number(64), word),
        _ => fault(word, "expected `tid`, `time`, `id`, `stream`, `cpu`, `identifier` or a mask"),
    });
    bits.into_iter().try_fold(0, |mask, bit| Ok(mask | bit?))
}

/// Appends the body of the record that `name` stands for, and returns its type and `misc`.
fn record<'a>(
    name: &'a str,
    words: &mut Words<'a>,
    body: &mut Vec<u8>,
) -> Result<(u32, u16), Fault<'a>> {
    let (kind, fields): (u32, &[&str]) = match name {
        "pevent-mmap" => (RECORD_MMAP, &["pid", "tid", "address", "length", "file offset", "name"]),
        "pevent-lost" => (2, &["id", "count"]),
        "pevent-comm" | "pevent-comm.exec" => (3, &["pid", "tid", "name"]),
        "pevent-exit" => (4, &["pid", "ppid", "tid", "ptid", "time"]),
        "pevent-fork" => (7, &["pid", "ppid", "tid", "ptid", "time"]),
        "pevent-aux" => (11, &["offset", "size", "flags"]),
        "pevent-itrace-start" => (12, &["pid", "tid"]),
        "pevent-lost-samples" => (13, &["count"]),
        "pevent-switch.in" | "pevent-switch.out" => (14, &[]),
        "pevent-switch-cpu-wide.in" | "pevent-switch-cpu-wide.out" => (15, &["pid", "tid"]),
        _ => return fault(name, format!("unknown @sb directive `{}`", excerpt(name))),
    };
    for &field in fields {
        body.extend(match field {
            "name" => padded(bytes_of(words.word(field)?)),
            "pid" | "ppid" | "tid" | "ptid" => words.field(field, 4)?,
            _ => words.field(field, 8)?,
        });
    }
    Ok((kind, if name.ends_with(".exec") || name.ends_with(".out") { EXEC_OR_OUT } else { 0 }))
}

/// Like [`record`], for an MMAP of one section of the test's own binary.
fn mmap_section<'a>(
    words: &mut Words<'a>,
    program: &Program,
    binary_name: &str,
    body: &mut Vec<u8>,
) -> Result<(u32, u16), Fault<'a>> {
    let name = words.word("section")?;
    let Some(section) = program.sections.iter().find(|s| s.name.eq_ignore_ascii_case(name)) else {
        return fault(name, format!("unknown section `{}`", excerpt(name)));
    };
    body.extend(words.field("pid", 4)?);
    body.extend(words.field("tid", 4)?);
    let file_offset = section.start.wrapping_sub(program.origin);
    body.extend([section.vstart, section.length, file_offset].map(u64::to_le_bytes).as_flattened());
    body.extend(padded(binary_name.into()));
    Ok((RECORD_MMAP, 0))
}

fn padded(mut string: Vec<u8>) -> Vec<u8> {
    string.resize((string.len() + 1).next_multiple_of(8), 0);
    string
}

/// Appends the trailer. Arguments give the CPU before the stream; the file has them swapped.
fn samples<'a>(
    words: &mut Words<'a>,
    sample_type: u64,
    body: &mut Vec<u8>,
) -> Result<(), Fault<'a>> {
    let mut sample = |bit: u64, what: &str, size| match sample_type & bit {
        0 => Ok(Vec::new()),
        _ => words.field(what, size),
    };
    body.extend(sample(SAMPLE_TID, "sampled pid", 4)?);
    body.extend(sample(SAMPLE_TID, "sampled tid", 4)?);
    body.extend(sample(SAMPLE_TIME, "sampled time", 8)?);
    body.extend(sample(SAMPLE_ID, "sampled id", 8)?);
    let mut cpu = sample(SAMPLE_CPU, "sampled cpu", 4)?;
    cpu.resize(cpu.len().next_multiple_of(8), 0);
    body.extend(sample(SAMPLE_STREAM, "sampled stream", 8)?);
    body.extend(cpu);
    body.extend(sample(SAMPLE_IDENTIFIER, "sampled identifier", 8)?);
    Ok(())
}
