//! What may be wrong with a file of code, and the remedy.

use crate::BuildId;
use std::fmt;

/// Why the code of a [`CodeFile`](crate::CodeFile) is missing or cannot be trusted. It displays as the reason and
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
