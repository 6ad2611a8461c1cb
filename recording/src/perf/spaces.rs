//! The code space of each generation, built when it is first needed.

use super::{
    CodeSearch, PerfData,
    history::{FileId, GenerationId},
    kernel::{self, Kernel},
    mapped_files::MappedFiles,
};
use crate::{
    CodeFile, CodeSpace, Problem,
    bundle::modules,
    space::{FileTable, MappedFile},
};
use libipt::image::Span;
use rustc_hash::FxHashMap;
use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

/// Hands out the same version of a space each time, so that threads that work ahead get the very
/// image that decoding will use.
pub(crate) struct Spaces {
    pub(crate) data: PerfData,
    files: Arc<MappedFiles>,
    /// What stands for each of them in a space.
    mapped: Vec<Arc<MappedFile>>,
    kernel: Kernel,
    /// What the user lays over every space.
    extra: CodeSpace,
    /// The space of a process about which nothing is known.
    bare: CodeSpace,
    guest: CodeSpace,
    recent: Mutex<Recent>,
}

impl Spaces {
    pub(crate) fn new(data: PerfData, search: CodeSearch) -> Self {
        let (kernel, extra) = (kernel::load(&search, &data.0), search.extra.clone());
        let (mut bare, mut guest) = (kernel.space.clone(), CodeSpace::new());
        let content = Err(Problem::Guest);
        let file = CodeFile { name: "[guest]".into(), path: None, build_id: None, content };
        guest.insert(Span { first: 0, last: u64::MAX, offset: 0, file: Arc::new(file) });
        bare.overlay(&extra, 0, u64::MAX);
        guest.overlay(&extra, 0, u64::MAX);
        let files = Arc::new(MappedFiles::new(data.clone(), search));
        let lazy = |id| Arc::new(MappedFile::Lazy(Arc::clone(&files) as _, id));
        let mapped = (0..data.0.history.files.len()).map(lazy).collect();
        Self { data, files, mapped, kernel, extra, bare, guest, recent: Mutex::default() }
    }

    pub(super) fn all_files(&self) -> Vec<Arc<CodeFile>> {
        let spans = self.data.0.history.generations.iter().flat_map(|it| &it.added);
        let mapped: BTreeSet<FileId> = spans.map(|span| span.file).collect();
        let of_processes = mapped.into_iter().map(|id| self.files.get(id));
        self.kernel.files.iter().chain(of_processes).cloned().collect()
    }

    /// The files that `generation` added to its parent's, and that parent.
    pub(crate) fn files_added_by(
        &self,
        generation: GenerationId,
    ) -> (impl Iterator<Item = FileId>, Option<GenerationId>) {
        let generation = &self.data.0.history.generations[generation];
        (generation.added.iter().map(|span| span.file), generation.parent)
    }

    /// The file `id`, if it has a problem.
    pub(crate) fn problem_of(&self, id: FileId) -> Option<(&Arc<CodeFile>, &Problem)> {
        self.files.with_problem(id)
    }

    /// Whether `file` is the kernel's code.
    pub(crate) fn is_kernel(&self, file: &Arc<CodeFile>) -> bool {
        self.kernel.files.first().is_some_and(|kernel| Arc::ptr_eq(kernel, file))
    }

    /// Whether the spaces have a breakpoint where the kernel turns to the next thread.
    pub(crate) fn shows_switches(&self) -> bool {
        self.kernel.shows_switches
    }

    /// The space of a virtual machine, of whose code the recording has nothing.
    pub(crate) fn guest(&self) -> &CodeSpace {
        &self.guest
    }

    /// The space of `generation`. `known` is one that the caller has, and that may be an earlier
    /// one of the same process: those who work far ahead can push that out of the recent ones.
    pub(crate) fn get(
        &self,
        generation: Option<GenerationId>,
        known: Option<(GenerationId, &CodeSpace)>,
    ) -> CodeSpace {
        let Some(wanted) = generation else { return self.bare.clone() };
        let generations = &self.data.0.history.generations;
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let (mut missing, mut next) = (Vec::new(), generation);
        let mut space = loop {
            let Some(id) = next else { break self.bare.clone() };
            let known = known.filter(|known| known.0 == id).map(|known| known.1);
            if let Some(space) = recent.get(id).or_else(|| known.cloned()) {
                break space;
            }
            missing.push(&generations[id].added);
            next = generations[id].parent;
        };
        if !missing.is_empty() {
            missing.iter().rev().copied().flatten().for_each(|span| self.map(&mut space, span));
            recent.insert(wanted, space.clone(), missing.iter().map(|added| added.len()).sum());
        }
        space
    }

    fn map(&self, space: &mut CodeSpace, span: &Span<FileId>) {
        if self.data.is_bundle() {
            // Only the file says what a module covers.
            modules::map(space, span.with_file(Arc::clone(self.files.get(span.file))));
            space.overlay(&self.extra, span.first, u64::MAX);
        } else {
            space.insert_mapped(span.with_file(Arc::clone(&self.mapped[span.file])));
            space.overlay(&self.extra, span.first, span.last);
        }
    }
}

/// The spaces that were used lately. When `young` is full it becomes `old`, and what is not used
/// again before the next time is forgotten.
#[derive(Default)]
struct Recent {
    /// Each with the number of mappings that it does not share with another.
    young: FxHashMap<GenerationId, (CodeSpace, usize)>,
    old: FxHashMap<GenerationId, (CodeSpace, usize)>,
    young_size: usize,
}

impl Recent {
    const MAX_SIZE: usize = 2 << 20;
    const PER_SPACE: usize = 1 << 10;
    const PER_MAPPING: usize = 96;

    fn get(&mut self, id: GenerationId) -> Option<CodeSpace> {
        if let Some((space, _)) = self.young.get(&id) {
            return Some(space.clone());
        }
        let (space, mappings) = self.old.remove(&id)?;
        self.insert(id, space.clone(), mappings);
        Some(space)
    }

    fn insert(&mut self, id: GenerationId, space: CodeSpace, mappings: usize) {
        if self.young_size > Self::MAX_SIZE {
            self.old = std::mem::take(&mut self.young);
            self.young_size = 0;
        }
        // One huge space must not push out all others each time that it is used.
        self.young_size +=
            (Self::PER_SPACE + mappings * Self::PER_MAPPING).min(Self::MAX_SIZE / 256);
        self.young.insert(id, (space, mappings));
    }
}
