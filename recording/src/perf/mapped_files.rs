//! The files that the processes of a recording mapped, each opened when it is first needed.

use super::{
    CodeSearch, PerfData,
    history::{FileId, FileKind, RecordedFile},
    search,
};
use crate::{CodeFile, Problem, space::FileTable};
use libipt::Bytes;
use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

/// Linux allows a process 65,530 mappings, and `perf inject --jit` writes a file for each function.
/// Once this many files are open, small ones are copied into memory instead.
const MAX_MAPPED: usize = 16_384;
const MAX_COPIED_SIZE: usize = 1 << 20;

pub(super) struct MappedFiles {
    data: PerfData,
    search: CodeSearch,
    files: Vec<OnceLock<Arc<CodeFile>>>,
    opened: AtomicUsize,
    /// By the local path without links, since many names may lead to one file.
    copies: Mutex<HashMap<PathBuf, Bytes>>,
}

impl MappedFiles {
    /// The jitdumps are open already.
    pub(super) fn new(data: PerfData, search: CodeSearch, dumps: &[Arc<CodeFile>]) -> Self {
        let slot = |file: &RecordedFile| match file.kind {
            FileKind::Jitdump(number) => OnceLock::from(Arc::clone(&dumps[number])),
            _ => OnceLock::new(),
        };
        let files = data.0.history.files.iter().map(slot).collect();
        Self { data, search, files, opened: AtomicUsize::new(0), copies: Mutex::default() }
    }

    /// The file `id`, if it has a problem. One that has none is not kept open for this.
    pub(super) fn with_problem(&self, id: FileId) -> Option<(&Arc<CodeFile>, &Problem)> {
        if self.files[id].get().is_none() {
            let file = Some(self.find(id)).filter(|file| file.problem().is_some())?;
            self.files[id].get_or_init(|| Arc::new(file));
        }
        let file = self.get(id);
        Some((file, file.problem()?))
    }

    fn find(&self, id: FileId) -> CodeFile {
        let recorded = &self.data.0.history.files[id];
        search::find(recorded, &self.search, &self.data.0, |other| self.get(other))
    }

    /// Replaces the mapping of `file` with a copy, if mappings are running out.
    fn spare_mapping(&self, file: CodeFile) -> CodeFile {
        let (Some(bytes), Some(path)) = (file.bytes(), file.path()) else { return file };
        if self.opened.fetch_add(1, Ordering::Relaxed) < MAX_MAPPED || bytes.len() > MAX_COPIED_SIZE
        {
            return file;
        }
        let path = path.canonicalize().unwrap_or_else(|_| path.into());
        let mut copies = self.copies.lock().unwrap_or_else(PoisonError::into_inner);
        let copy = copies.entry(path).or_insert_with(|| bytes.to_vec().into());
        // A buffer of its own, so that a decoder does not take it for the file of another name.
        CodeFile { content: Ok(Bytes::from_owner(copy.clone())), ..file }
    }
}

impl FileTable for MappedFiles {
    #[inline]
    fn get(&self, id: FileId) -> &Arc<CodeFile> {
        self.files[id].get_or_init(|| Arc::new(self.spare_mapping(self.find(id))))
    }
}
