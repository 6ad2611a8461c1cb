//! The files that a `.ptt` file compiles to.

use std::{fs, io, path::Path};

use crate::{Cpu, directive::Made, program::Program};

/// One output file, in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    name: String,
    bytes: Vec<u8>,
}

impl File {
    /// The file's name, without a folder.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The file's content.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

/// Everything that a `.ptt` file compiles to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    origin: u64,
    code: File,
    listing: File,
    trace: File,
    expected: Vec<File>,
    sideband: Vec<File>,
    /// The tool that each of `expected` is for.
    pub(crate) tools: Vec<String>,
    /// The flags that load all of `sideband` into a tool.
    pub(crate) sideband_flags: Vec<String>,
}

impl Output {
    pub(crate) fn new(stem: &str, cpu: Option<Cpu>, program: Program, made: Made) -> Self {
        let file = |suffix: &str, bytes| File { name: format!("{stem}{suffix}"), bytes };
        let cpu = cpu.map(|cpu| format!("-cpu_{cpu}").replace('/', "_")).unwrap_or_default();
        let (tools, expected) = (made.expected.into_iter())
            .map(|(tool, text)| (tool.clone(), file(&format!("-{tool}{cpu}.exp"), text)))
            .unzip();

        let (mut sideband, mut sideband_flags) = (Vec::new(), Vec::new());
        for stream in made.sideband.into_iter().rev() {
            let suffix = stream.suffix();
            sideband_flags.extend(stream.flags());
            sideband_flags.push(format!("{stem}{suffix}"));
            sideband.push(file(&suffix, stream.bytes));
        }
        Self {
            origin: program.origin,
            code: file(".bin", program.bytes),
            listing: file(".lst", program.listing),
            trace: file(".pt", made.trace),
            expected,
            sideband,
            tools,
            sideband_flags,
        }
    }

    /// The operand of `org`: the address at which to load [`code`](Self::code).
    pub fn origin(&self) -> u64 {
        self.origin
    }

    /// The flat binary, `NAME.bin`.
    pub fn code(&self) -> &File {
        &self.code
    }

    /// The trace, `NAME.pt`.
    pub fn trace(&self) -> &File {
        &self.trace
    }

    /// The expected output of each tool, in source order.
    pub fn expected(&self) -> &[File] {
        &self.expected
    }

    /// The sideband files, the last opened first.
    pub fn sideband(&self) -> &[File] {
        &self.sideband
    }

    /// All files, the listing `NAME.lst` included.
    pub fn files(&self) -> impl Iterator<Item = &File> {
        [&self.code, &self.listing, &self.trace]
            .into_iter()
            .chain(&self.expected)
            .chain(&self.sideband)
    }

    /// Writes all files into `folder`. None replaces an existing file until all are complete.
    ///
    /// # Errors
    /// The system's error, with the name of the file in its message.
    pub fn write_to(&self, folder: impl AsRef<Path>) -> io::Result<()> {
        let folder = folder.as_ref();
        let failed = |file: &File, error: io::Error| {
            io::Error::new(error.kind(), format!("cannot write {}: {error}", file.name))
        };
        let staging = tempfile::tempdir_in(folder).map_err(|error| failed(&self.code, error))?;
        for file in self.files() {
            if folder.join(&file.name).is_dir() {
                return Err(failed(file, io::ErrorKind::IsADirectory.into()));
            }
            fs::write(staging.path().join(&file.name), &file.bytes).map_err(|e| failed(file, e))?;
        }
        self.files().try_for_each(|file| {
            fs::rename(staging.path().join(&file.name), folder.join(&file.name))
                .map_err(|error| failed(file, error))
        })
    }
}
