//! The address space of each generation, built when it is first needed.

use super::{
    CodeSearch, PerfData,
    history::{FileId, GenerationId},
    kernel, search,
};
use crate::{CodeFile, CodeSpace, bundle::modules};
use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

/// The cache is emptied when its spaces hold more mappings than this together.
const MAX_CACHED_MAPPINGS: usize = 500_000;

/// Hands out the same version of a space each time, so that decoded code stays cached, and worker
/// threads that ask ahead get the very image that decoding will use.
pub(crate) struct Spaces {
    pub(crate) data: PerfData,
    search: CodeSearch,
    kernel: CodeSpace,
    kernel_files: Vec<Arc<CodeFile>>,
    /// The space of a process about which nothing is known.
    bare: CodeSpace,
    files: Vec<OnceLock<Arc<CodeFile>>>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    spaces: HashMap<GenerationId, CodeSpace>,
    mappings: usize,
}

impl Spaces {
    pub(crate) fn new(data: PerfData, search: CodeSearch) -> Self {
        let (kernel, kernel_files) = kernel::load(&search, &data.0);
        let mut bare = kernel.clone();
        bare.overlay(&search.extra);
        let files = data.0.history.files.iter().map(|_| OnceLock::new()).collect();
        Self { data, search, kernel, kernel_files, bare, files, cache: Mutex::default() }
    }

    fn file(&self, id: FileId) -> &Arc<CodeFile> {
        let recorded = &self.data.0.history.files[id];
        let find = || search::find(recorded, &self.search, &self.data.0, |other| self.file(other));
        self.files[id].get_or_init(|| Arc::new(find()))
    }

    pub(super) fn all_files(&self) -> Vec<Arc<CodeFile>> {
        let spans = self.data.0.history.generations.iter().flat_map(|it| &it.added);
        let mapped: BTreeSet<FileId> = spans.map(|span| span.file).collect();
        let of_processes = mapped.into_iter().map(|id| self.file(id));
        self.kernel_files.iter().chain(of_processes).cloned().collect()
    }

    /// Whether `file` is the kernel's code.
    pub(crate) fn is_kernel(&self, file: &Arc<CodeFile>) -> bool {
        self.kernel_files.first().is_some_and(|kernel| Arc::ptr_eq(kernel, file))
    }

    pub(crate) fn get(&self, generation: Option<GenerationId>) -> CodeSpace {
        let Some(wanted) = generation else { return self.bare.clone() };
        let generations = &self.data.0.history.generations;
        let mut cache = self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut missing, mut next) = (Vec::new(), generation);
        while let Some(id) = next.filter(|id| !cache.spaces.contains_key(id)) {
            missing.push(&generations[id]);
            next = generations[id].parent;
        }
        let mut space = next.map_or(&self.kernel, |id| &cache.spaces[&id]).clone();
        if missing.is_empty() {
            return space;
        }
        for span in missing.iter().rev().flat_map(|generation| &generation.added) {
            let span = span.with_file(Arc::clone(self.file(span.file)));
            if self.data.is_bundle() { modules::map(&mut space, span) } else { space.insert(span) }
        }
        space.overlay(&self.search.extra);
        if cache.mappings > MAX_CACHED_MAPPINGS {
            *cache = Cache::default();
        }
        cache.mappings += 1 + space.mappings().len();
        cache.spaces.insert(wanted, space.clone());
        space
    }
}
