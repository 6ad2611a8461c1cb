//! What a recording says about a file that was mapped as code.

use super::FileId;
use crate::BuildId;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct RecordedFile {
    pub(crate) name: Vec<u8>,
    pub(crate) build_id: Option<BuildId>,
    pub(crate) kind: FileKind,
    pub(crate) inode: Option<Inode>,
    /// Another file had this name later, or at the same time.
    pub(crate) is_superseded: bool,
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(crate) enum FileKind {
    /// A file or memory that a process mapped.
    #[default]
    Plain,
    /// A file in hugetlbfs.
    HugePages,
    /// The kernel or one of its modules.
    Kernel,
    /// A vdso in the first 4 GB, where those of 32-bit and x32 processes lie. They all have the
    /// name of the 64-bit one, so only the process's `program` tells which it is.
    LowVdso { program: Option<FileId>, build_ids: Vec<BuildId> },
    /// An ELF file in a bundle, which may have a `copy` of it. Its spans give only its address.
    Module { copy: Option<String> },
    /// The code in the jitdump with this number. Its spans are loads, and no mappings.
    Jitdump(usize),
    /// Memory that was mapped over the code of `file`, whose `offset` had been at `address`.
    Cover { file: FileId, address: u64, offset: u64 },
}

/// What tells a file from others on the traced machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Inode {
    /// The major and the minor number.
    pub(crate) device: (u32, u32),
    pub(crate) number: u64,
    /// Tells apart files that had the number one after the other. It is 0 in the records that perf
    /// makes from /proc.
    pub(crate) generation: u64,
}

impl Inode {
    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        // On an overlay file system, /proc and the kernel's records name different devices.
        let one_is_from_proc = (self.generation == 0) != (other.generation == 0);
        self == other || one_is_from_proc && self.number == other.number
    }
}

/// What the kernel appends to the name of a file that is in no directory.
const DELETED: &[u8] = b" (deleted)";

impl RecordedFile {
    pub(crate) fn new(name: &[u8], build_id: Option<BuildId>, kind: FileKind) -> Self {
        Self { name: name.to_vec(), build_id, kind, ..Self::default() }
    }

    pub(crate) fn is_deleted(&self) -> bool {
        self.name.ends_with(DELETED)
    }

    /// The name that the file has or had.
    pub(crate) fn path(&self) -> &[u8] {
        self.name.strip_suffix(DELETED).unwrap_or(&self.name)
    }

    /// Whether the name is one that the kernel or perf gives to memory, and no path.
    pub(crate) fn is_anonymous(&self) -> bool {
        const NAMES: [&[u8]; 5] = [b"", b"//anon", b"/anon_hugepage", b"/dev/zero", b"[heap]"];
        const PREFIXES: [&[u8]; 4] = [b"/memfd:", b"[stack", b"[anon", b"[uprobes"];
        let name = self.path();
        let is_numbered = |prefix: &[u8], suffix: &[u8], is_digit: fn(&u8) -> bool| {
            let number = name.strip_prefix(prefix).and_then(|rest| rest.strip_suffix(suffix));
            number.is_some_and(|number| !number.is_empty() && number.iter().all(is_digit))
        };
        NAMES.contains(&name)
            || PREFIXES.iter().any(|prefix| name.starts_with(prefix))
            || is_numbered(b"/SYSV", b"", u8::is_ascii_hexdigit)
            || is_numbered(b"/tmp/perf-", b".map", u8::is_ascii_digit)
    }

    /// Whether this is memory with nothing to say what is in it. A memfd with a build id holds a
    /// program.
    pub(crate) fn is_bare_memory(&self) -> bool {
        let has_code = matches!(self.kind, FileKind::Module { .. } | FileKind::Jitdump(_));
        self.build_id.is_none() && self.is_anonymous() && !has_code
    }

    /// Whether this is a file that the process ran from, as opposed to memory and the vdso.
    pub(super) fn is_program(&self) -> bool {
        self.kind == FileKind::Plain && !self.is_bare_memory() && !self.name.starts_with(b"[")
    }
}
