//! A file that code was mapped from.

use crate::{
    Elf,
    jit::{self, perf_map::PerfMap},
    map_file,
    text::printable,
};
use libipt::Bytes;
use std::{
    fmt, io,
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

/// Why the code of a [`CodeFile`] is missing or cannot be trusted. It displays as the reason and
/// the remedy, to follow the file's name and a colon.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    /// No such file was found.
    Missing,
    /// The file exists but cannot be read; holds the reason.
    Unreadable(String),
    /// The file is another build than the one that ran, and is not used.
    OtherBuild {
        /// The build id in the recording.
        recorded: BuildId,
        /// That of the local file.
        found: Option<BuildId>,
    },
    /// The memory has no file behind it, so its code was generated at run time.
    Generated,
    /// No copy of the traced machine's vdso was found.
    NoVdso,
    /// Neither a vmlinux nor a copy of kcore was found.
    NoKernel,
    /// A kernel module, whose code is only right in a copy of kcore.
    KernelModule,
    /// The trace does not fit the kernel's code, which the kernel rewrites as it runs.
    Patched,
    /// The recording shows that the file at this path was replaced, and has no build id that tells
    /// which one ran here. The local file is not used.
    Replaced,
    /// No vdso was found that is known to be for this kind of process, a 32-bit or x32 one.
    NoVdso32,
    /// The file never had a path, as with a memfd, and the build-id cache lacks its build.
    NotInCache,
    /// A virtual machine ran, whose code is none of the host's, even at the same addresses.
    Guest,
    /// The memory was mapped over a file's code, and may or may not hold a copy of that.
    #[non_exhaustive]
    Covered {
        /// The path of that file, with control characters escaped.
        file: String,
        /// The address of its lowest segment, if the file could be read.
        base: Option<u64>,
    },
    /// The kernel generated this code, as it does BPF trampolines, and recorded only its name.
    NameOnly,
    /// A process announced this jitdump, but it was not found.
    NoJitdump,
    /// The file is no jitdump, or not one of this recording; holds the reason.
    Unused(String),
    /// Part of the jitdump cannot be read, and the rest is used; holds the reason.
    Incomplete(String),
    /// The jitdump has other code at the same addresses over time, and its clock is not that of the
    /// trace.
    #[non_exhaustive]
    Reused {
        /// How many loads and moves replaced other code.
        count: u64,
        /// The address of the first.
        first: u64,
    },
    /// The trace does not fit code from a jitdump, which lacks what is patched after a load.
    PatchedAfterLoad,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SYSROOT: &str = "give a copy of the traced machine's files with --sysroot";
        const GENERATED: &str = "code generated at run time (JIT) is not in the recording";
        const KCORE: &str = "record with `perf record --kcore`";
        match self {
            Self::Missing => write!(f, "not found; {SYSROOT}"),
            Self::Unreadable(reason) => write!(f, "cannot be read: {reason}"),
            Self::OtherBuild { recorded, found } => {
                let found = found.map_or("none".into(), |id| id.to_string());
                write!(f, "not used: its build id is {found}, but {recorded} ran; {SYSROOT}")
            }
            Self::Generated => write!(
                f,
                "{GENERATED}; only what a jitdump has is decoded, from its load on (Node.js \
                 writes one with --perf-prof)"
            ),
            Self::NoVdso => f.write_str(
                "not found; bring the traced machine's build-id cache along with `perf archive`",
            ),
            Self::NoKernel => write!(f, "kernel code not found; give --vmlinux, or {KCORE}"),
            Self::KernelModule => write!(f, "a kernel module's code needs kcore; {KCORE}"),
            Self::Patched => write!(
                f,
                "the trace does not fit this kernel code, which was probably patched at run \
                 time; the patches are known only with `perf record --kcore`, and only if no \
                 record is lost"
            ),
            Self::Replaced => f.write_str(
                "not used: it was replaced, and the file that is there now may not be the one \
                 that ran; record with `perf record --buildid-mmap`",
            ),
            Self::NoVdso32 => f.write_str(
                "not found for this 32-bit or x32 program; perf puts it into the build-id cache \
                 if perf-read-vdso32 or perf-read-vdsox32 is in the PATH while it records",
            ),
            Self::NotInCache => f.write_str(
                "not found by its build id; add a copy with `perf buildid-cache --add FILE`",
            ),
            Self::Guest => f.write_str(
                "the code of a virtual machine is not in the recording; give it with --elf \
                 FILE[:BASE] or --raw FILE:BASE, but only where the host has none, as those hide \
                 the host's code too",
            ),
            Self::Covered { file, base } => {
                let base = base.map_or("BASE".into(), |base| format!("{base:#x}"));
                write!(
                    f,
                    "if the program moved its own code there, as to huge pages, give \
                     --elf {file}:{base}; {GENERATED}"
                )
            }
            Self::NameOnly => f.write_str(
                "the kernel generated this code, and neither the records nor a copy of kcore has \
                 its bytes",
            ),
            Self::NoJitdump => {
                f.write_str("this jitdump was not found; give it with --jitdump FILE")
            }
            Self::Unused(reason) => write!(f, "not used: {reason}"),
            Self::Incomplete(reason) => f.write_str(reason),
            Self::Reused { count, first } => write!(
                f,
                "addresses reused: {count}, the first {first:#x}; the dump's clock is not that of \
                 the trace, so it is unsure which code ran there"
            ),
            Self::PatchedAfterLoad => f.write_str(
                "the trace does not fit this generated code; the runtime probably patched it after \
                 loading it, as for inline caches and deoptimisation, which a jitdump does not \
                 record",
            ),
        }
    }
}

/// The hash by which a linker identifies a build, or its first 20 bytes. It displays in hex.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct BuildId {
    bytes: [u8; Self::MAX_SIZE],
    size: u8,
}

impl BuildId {
    /// What perf has room for.
    pub(crate) const MAX_SIZE: usize = 20;

    /// `None` for an id that is empty or all zeros, as perf writes for a file without one.
    pub(crate) fn new(id: &[u8]) -> Option<Self> {
        let size = id.len().min(Self::MAX_SIZE);
        let mut bytes = [0; Self::MAX_SIZE];
        bytes[..size].copy_from_slice(&id[..size]);
        (bytes != [0; Self::MAX_SIZE]).then_some(Self { bytes, size: size as u8 })
    }

    /// Older versions of perf pad a short id with zeros and do not keep its size.
    pub(crate) fn matches(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }

    /// The bytes of the id.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.size.into()]
    }
}

impl fmt::Display for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_bytes().iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for BuildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "BuildId({self})")
    }
}
