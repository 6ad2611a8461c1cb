//! A file that code was mapped from.

use crate::{
    BuildId, Elf, Problem,
    jit::{self, perf_map::PerfMap},
    map_file,
    text::printable,
};
use libipt::Bytes;
use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

/// What the traced machine mapped as code, and the local file that stands for it, if any.
#[derive(Clone, Debug)]
pub struct CodeFile {
    pub(crate) name: String,
    pub(crate) path: Option<PathBuf>,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) content: Result<Bytes, Problem>,
    pub(crate) naming: Naming,
}

/// A file, and something that is wrong with it.
pub(crate) type Finding = (Arc<CodeFile>, Problem);

/// What names the functions in a file.
#[derive(Clone, Debug)]
pub(crate) enum Naming {
    /// The file itself, or its debug file.
    Content,
    /// It is a jitdump with these functions, in the order of the file.
    Jitdump(Arc<[jit::Function]>),
    /// It is one function that the kernel generated, and has the name of that.
    KernelSymbol,
    /// The file or else a `map`, in which an offset has the address that is `shift` higher.
    PerfMap { map: Arc<PerfMap>, shift: u64 },
}

impl CodeFile {
    /// Opens a local file of any format.
    ///
    /// # Errors
    /// The file cannot be read or is no regular file.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        let file = Self::from_bytes(path.as_os_str().as_encoded_bytes(), map_file(path)?);
        Ok(Self { path: Some(path.into()), ..file })
    }

    /// Code that is in memory already.
    pub fn from_bytes(name: impl AsRef<[u8]>, bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        let build_id = Elf::build_id_in(&bytes);
        Self { build_id, ..Self::new(name.as_ref(), Ok(bytes)) }
    }

    pub(crate) fn new(name: &[u8], content: Result<Bytes, Problem>) -> Self {
        Self { name: printable(name), path: None, build_id: None, content, naming: Naming::Content }
    }

    /// The name on the traced machine, such as `/usr/lib/libc.so.6` or `[vdso]`, with control
    /// characters escaped.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The local file that the code is read from. It may derive from an untrusted name.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The same, with control characters escaped.
    pub(crate) fn printable_path(&self) -> Option<String> {
        self.path().map(|path| printable(path.as_os_str().as_encoded_bytes()))
    }

    /// The build id of the local file, or else the recorded one.
    pub fn build_id(&self) -> Option<&BuildId> {
        self.build_id.as_ref()
    }

    /// The whole file, unless there is a [`problem`](Self::problem).
    pub fn bytes(&self) -> Option<&Bytes> {
        self.content.as_ref().ok()
    }

    /// Why the code is not available.
    pub fn problem(&self) -> Option<&Problem> {
        self.content.as_ref().err()
    }
}
