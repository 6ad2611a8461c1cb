//! Finding the local copy of a recorded file.

use super::{
    Contents,
    history::{FileId, FileKind, RecordedFile},
    replaced, vdso,
};
use crate::{
    BuildId, CodeFile, Elf, Problem,
    bundle::modules,
    code_search::CodeSearch,
    files::{path_of, resolve_within},
    text::printable,
};
use std::{
    io,
    path::{Path, PathBuf},
};

/// The search for one file. It keeps the first candidate that fits, or else the first reason why
/// one did not.
pub(crate) struct Candidates<'a> {
    search: &'a CodeSearch,
    recorded: &'a RecordedFile,
    result: Result<CodeFile, Problem>,
}

impl<'a> Candidates<'a> {
    pub(crate) fn new(search: &'a CodeSearch, recorded: &'a RecordedFile) -> Self {
        Self { search, recorded, result: Err(Problem::Missing) }
    }

    pub(crate) fn consider(&mut self, open: impl FnOnce() -> io::Result<CodeFile>) {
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

    /// Considers the file that has the base name of `path` in the directory of the perf.data.
    pub(super) fn consider_beside(&mut self, path: &Path, data: &Contents) {
        if let (Some(directory), Some(name)) = (data.directory(), path.file_name()) {
            self.consider(|| CodeFile::open(directory.join(name)));
        }
    }

    /// The cache has a link for each build id, to a directory or, from old versions of perf, to
    /// the file itself.
    pub(crate) fn consider_cache(&mut self, file_name: &str) {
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

    /// For candidates that were only guesses.
    pub(super) fn forget_other_builds(&mut self) {
        if matches!(self.result, Err(Problem::OtherBuild { .. })) {
            self.result = Err(Problem::Missing);
        }
    }

    /// The file under its recorded name, with `missing` as the problem if nothing was found.
    pub(crate) fn finish(self, missing: Problem) -> CodeFile {
        let RecordedFile { name, build_id, .. } = self.recorded;
        match self.result {
            Ok(file) => CodeFile { name: printable(name), ..file },
            Err(problem) => {
                let content = Err(if problem == Problem::Missing { missing } else { problem });
                CodeFile { build_id: *build_id, ..CodeFile::new(name, content) }
            }
        }
    }
}

/// Finds a file that a process mapped. `other` gives the files that it refers to.
pub(super) fn find<'a>(
    recorded: &RecordedFile,
    search: &CodeSearch,
    data: &Contents,
    other: impl Fn(FileId) -> &'a CodeFile,
) -> CodeFile {
    match recorded.kind {
        FileKind::LowVdso { program, ref build_ids } => {
            vdso::find_for(program.map(other), build_ids, recorded, search, data)
        }
        FileKind::Module { ref copy } => modules::find(recorded, copy.as_deref(), search, data),
        FileKind::Cover { file, address, offset } => {
            let own = find_by_name(recorded, search, data);
            if own.problem().is_none() { own } else { covering(own, other(file), address, offset) }
        }
        _ if recorded.name.starts_with(b"[vdso") => vdso::find(recorded, search, data),
        _ => find_by_name(recorded, search, data),
    }
}

fn find_by_name(recorded: &RecordedFile, search: &CodeSearch, data: &Contents) -> CodeFile {
    let mut candidates = Candidates::new(search, recorded);
    if recorded.is_bare_memory() {
        return candidates.finish(Problem::Generated);
    }
    let path = path_of(recorded.path());
    let has_path = !recorded.is_anonymous() && !recorded.name.starts_with(b"[");
    // What has the name of a deleted file now is another file, unless its build id says otherwise.
    if has_path && (!recorded.is_deleted() || recorded.build_id.is_some()) {
        if replaced::is_in_doubt(recorded, &path, search, data, || true) {
            return candidates.finish(Problem::Replaced);
        }
        candidates.consider_recorded(&path);
    }
    candidates.consider_cache("elf");
    if recorded.build_id.is_some() && search.sysroot.is_none() {
        candidates.consider_beside(&path, data);
    }
    candidates.finish(if recorded.is_anonymous() { Problem::NotInCache } else { Problem::Missing })
}

/// Stands for `memory` that was mapped over a file, whose `offset` had been at `address`.
///
/// A loader may have moved the file's code to huge pages. But the file may as well have been
/// unloaded, which no record tells, and its addresses given to a JIT compiler. So the user decides.
fn covering(memory: CodeFile, covered: &CodeFile, address: u64, offset: u64) -> CodeFile {
    let problem = Problem::Covered {
        file: covered.printable_path().unwrap_or_else(|| covered.name.clone()),
        base: Elf::parse(covered.clone()).ok().and_then(|elf| elf.base_for(address, offset)),
    };
    CodeFile { content: Err(problem), ..memory }
}
