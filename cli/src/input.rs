//! Opening the trace that the command line names.

use crate::{
    Failure, Output,
    content::{Content, EXPECTED, SIGNATURE_SIZE},
    flags::FileRange,
};
use libipt::{Bytes, Trace};
use std::{
    fs::File,
    io::{self, Cursor, Read},
    path::{Path, PathBuf},
};

/// How much of a file's start is kept, to say what it is.
const HEAD_SIZE: usize = 4096;

/// What the user gave to decode.
#[derive(Debug)]
pub enum Input {
    /// Trace packets and nothing else.
    Raw(RawTrace),
}

/// A raw trace in a file or a pipe.
#[derive(Debug)]
pub struct RawTrace {
    /// The packets.
    pub trace: Trace,
    name: PathBuf,
    head: Vec<u8>,
}

impl Input {
    /// Opens `file`, where `-` is standard input. If it is a pipe, `output` learns to expect waits.
    pub fn open(file: &FileRange, output: &mut Output) -> Result<Self, Failure> {
        let is_stdin = file.path == Path::new("-");
        let name = if is_stdin { "standard input".into() } else { file.path.clone() };
        let failed = |error: io::Error| Failure::file(&name, error);
        let (trace, head) = if is_stdin {
            read_pipe(io::stdin(), file, output).map_err(failed)?
        } else {
            let opened = File::open(&name).map_err(failed)?;
            let metadata = opened.metadata().map_err(failed)?;
            if metadata.is_dir() {
                return Err(Failure::file(&name, format!("this is a directory; {EXPECTED}")));
            }
            // Files under /proc claim to be empty, and some file systems cannot map.
            match Bytes::map(&opened) {
                Ok(bytes) if metadata.is_file() && !bytes.is_empty() => {
                    let bytes = file.cut_exactly(&bytes)?;
                    let head = bytes.slice(..HEAD_SIZE).to_vec();
                    (bytes.into(), head)
                }
                _ => read_pipe(opened, file, output).map_err(failed)?,
            }
        };
        let content = Content::of(&head);
        if content == Content::Empty || (content.rules_out_trace() && !file.has_range()) {
            return Err(Failure::file(name, content.explain()));
        }
        Ok(Self::Raw(RawTrace { trace, name, head }))
    }
}

impl RawTrace {
    /// To be called after decoding: fails if reading failed, or if nothing was `decoded`.
    pub fn finish(&self, decoded: bool) -> Result<(), Failure> {
        match self.trace.take_read_error() {
            Some(error) => Err(Failure::file(&self.name, error)),
            None if decoded => Ok(()),
            None => Err(Failure::file(&self.name, Content::of(&self.head).explain())),
        }
    }
}

/// The trace in the range of `pipe` that `file` names, and its first bytes.
fn read_pipe(
    mut pipe: impl Read + Send + 'static,
    file: &FileRange,
    output: &mut Output,
) -> io::Result<(Trace, Vec<u8>)> {
    let from = file.from.unwrap_or(0);
    io::copy(&mut pipe.by_ref().take(from), &mut io::sink())?;
    let mut pipe = pipe.take(file.to.map_or(u64::MAX, |to| to - from));
    let (mut head, mut size) = (vec![0; HEAD_SIZE], 0);
    while size < SIGNATURE_SIZE {
        match pipe.read(&mut head[size..]) {
            Ok(0) => break,
            Ok(read) => size += read,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    head.truncate(size);
    output.expect_waits();
    Ok((Trace::from_reader(Cursor::new(head.clone()).chain(pipe)), head))
}
