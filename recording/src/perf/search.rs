//! Finding the local copy of a recorded file.

use super::{Contents, history::RecordedFile};
use crate::{
    BuildId, CodeFile, CodeSpace, Problem,
    files::{path_of, resolve_within},
    text::printable,
};
use std::{
    env, io,
    path::{Path, PathBuf},
};

/// Where to look for the code of a perf.data.
///
/// By default, files are read from their recorded paths and from perf's build-id cache.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CodeSearch {
    /// A copy of the traced machine's file system. No recorded name leads outside it.
    pub sysroot: Option<PathBuf>,
    /// perf's build-id cache: by default `$PERF_BUILDID_DIR`, or `.debug` in the home directory.
    pub build_id_cache: Option<PathBuf>,
    /// The kernel's ELF file. It is moved to where the kernel ran.
    pub vmlinux: Option<PathBuf>,
    /// A copy of `/proc/kcore`. By default it is the one in the recording's `kcore_dir`.
    pub kcore: Option<PathBuf>,
    /// Code to lay over every process, such as a dump of what a JIT compiler made.
    pub extra: CodeSpace,
}

impl Default for CodeSearch {
    fn default() -> Self {
        let cache = env::var_os("PERF_BUILDID_DIR").map(PathBuf::from);
        Self {
            sysroot: None,
            build_id_cache: cache.or_else(|| Some(env::home_dir()?.join(".debug"))),
            vmlinux: None,
            kcore: None,
            extra: CodeSpace::new(),
        }
    }
}

/// The search for one file. It keeps the first candidate that fits, or else the first reason why
/// one did not.
pub(super) struct Hunt<'a> {
    search: &'a CodeSearch,
    recorded: &'a RecordedFile,
    result: Result<CodeFile, Problem>,
}

impl<'a> Hunt<'a> {
    pub(super) fn new(search: &'a CodeSearch, recorded: &'a RecordedFile) -> Self {
        Self { search, recorded, result: Err(Problem::Missing) }
    }

    pub(super) fn consider(&mut self, open: impl FnOnce() -> io::Result<CodeFile>) {
        if self.result.is_ok() {
            return;
        }
        let absent = [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory];
        let outcome = match (open(), self.recorded.build_id) {
            (Ok(file), Some(recorded))
                if !file.build_id.is_some_and(|id| id.matches(&recorded)) =>
            {
                Err(Problem::OtherBuild { recorded, found: file.build_id })
            }
            (Ok(file), _) => Ok(file),
            (Err(error), _) if absent.contains(&error.kind()) => Err(Problem::Missing),
            (Err(error), _) => Err(Problem::Unreadable(error.to_string())),
        };
        if outcome.is_ok() || matches!(self.result, Err(Problem::Missing)) {
            self.result = outcome;
        }
    }

    /// Considers a path on the traced machine.
    pub(super) fn consider_recorded(&mut self, path: &Path) {
        let sysroot = self.search.sysroot.as_deref();
        self.consider(|| match sysroot {
            Some(root) => CodeFile::open(resolve_within(root, path)?),
            None => CodeFile::open(path),
        });
    }

    /// The cache has a link for each build id, to a directory or, from old versions of perf, to
    /// the file itself.
    pub(super) fn consider_cache(&mut self, file_name: &str) {
        let Some(id) = self.recorded.build_id.as_ref().map(BuildId::to_string) else { return };
        let entry = Path::new(".build-id").join(&id[..2]).join(&id[2..]);
        let open = |path: PathBuf| match path.is_dir() {
            true => CodeFile::open(path.join(file_name)),
            false => CodeFile::open(path),
        };
        let search = self.search;
        if let Some(cache) = &search.build_id_cache {
            self.consider(|| open(cache.join(&entry)));
        }
        // Where perf's own --symfs expects the cache.
        if let Some(root) = &search.sysroot {
            let path = Path::new(".debug").join(entry).join(file_name);
            self.consider(|| CodeFile::open(resolve_within(root, &path)?));
        }
    }

    /// The file under its recorded name, with `missing` as the problem if nothing was found.
    pub(super) fn finish(self, missing: Problem) -> CodeFile {
        let name = printable(&self.recorded.name);
        match self.result {
            Ok(file) => CodeFile { name, ..file },
            Err(problem) => {
                let content = Err(if problem == Problem::Missing { missing } else { problem });
                CodeFile { name, path: None, build_id: self.recorded.build_id, content }
            }
        }
    }
}

/// Finds a file that a process mapped.
pub(super) fn find(recorded: &RecordedFile, search: &CodeSearch, data: &Contents) -> CodeFile {
    let mut hunt = Hunt::new(search, recorded);
    if recorded.is_anonymous() {
        return hunt.finish(Problem::Generated);
    }
    if recorded.name.starts_with(b"[vdso") {
        hunt.consider_cache("vdso");
        // perf leaves build ids out of a pipe, which is usually read where it is written.
        if recorded.name == b"[vdso]" && (recorded.build_id.is_some() || is_this_machine(data)) {
            hunt.consider(own_vdso);
        }
        if matches!(hunt.result, Err(Problem::OtherBuild { .. })) {
            hunt.result = Err(Problem::Missing);
        }
        return hunt.finish(Problem::NoVdso);
    }
    let deleted = recorded.name.strip_suffix(b" (deleted)");
    let path = path_of(deleted.unwrap_or(&recorded.name));
    // What has the name of a deleted file now is another file, unless its build id says otherwise.
    if !recorded.name.starts_with(b"[") && (deleted.is_none() || recorded.build_id.is_some()) {
        hunt.consider_recorded(&path);
    }
    hunt.consider_cache("elf");
    if let (Some(directory), Some(name)) = (data.directory(), path.file_name())
        && recorded.build_id.is_some()
        && search.sysroot.is_none()
    {
        hunt.consider(|| CodeFile::open(directory.join(name)));
    }
    hunt.finish(Problem::Missing)
}

fn is_this_machine(data: &Contents) -> bool {
    let same = |recorded: &Option<String>, path| {
        std::fs::read_to_string(path).is_ok_and(|own| recorded.as_deref() == Some(own.trim_end()))
    };
    same(&data.machine.hostname, "/proc/sys/kernel/hostname")
        && same(&data.machine.kernel_release, "/proc/sys/kernel/osrelease")
}

/// The vdso of this process, which all 64-bit processes on this kernel share.
fn own_vdso() -> io::Result<CodeFile> {
    use io::{Read, Seek};
    let read = || {
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let line = maps.lines().find(|line| line.ends_with(" [vdso]"))?;
        let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
        let (start, end) = (bounds.next()??, bounds.next()??);
        let (mut memory, mut bytes) = (std::fs::File::open("/proc/self/mem").ok()?, Vec::new());
        memory.seek(io::SeekFrom::Start(start)).ok()?;
        memory.take(end.checked_sub(start)?).read_to_end(&mut bytes).ok()?;
        Some(CodeFile::from_bytes("[vdso]", bytes))
    };
    read().ok_or(io::ErrorKind::NotFound.into())
}
