//! The code space of each generation at each time, built when it is first needed.

use super::{
    CodeSearch, PerfData,
    dumps::Dumps,
    history::{FileId, GenerationId},
    kernel::{self, Kernel},
    mapped_files::MappedFiles,
    perf_maps,
    recent::{Lineage, Numbered, Recent},
};
use crate::{
    Caveat, CodeFile, CodeSpace, Problem,
    bundle::modules,
    code_file::Finding,
    jit,
    space::{FileTable, MappedFile},
};
use libipt::{Bytes, image::Span};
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
    dumps: Dumps,
    /// What the user lays over every space, and the same for the processes that have names for it.
    extra: CodeSpace,
    named_extra: FxHashMap<u32, CodeSpace>,
    /// What the mappings of a process are laid over. It has the kernel, unless that changes.
    root: CodeSpace,
    guest: CodeSpace,
    caveats: Vec<Caveat>,
    built: Mutex<Built>,
}

#[derive(Default)]
struct Built {
    processes: Lineage,
    kernels: Lineage,
    /// By generation and version of the kernel.
    joined: Recent<(Option<GenerationId>, Option<usize>)>,
}

/// What a space was made of. From these, the next space of a stream takes little work.
#[derive(Clone, Default)]
pub(crate) struct Parts {
    process: Option<Numbered>,
    kernel: Option<Numbered>,
}

impl Spaces {
    pub(crate) fn new(mut data: PerfData, mut search: CodeSearch) -> Self {
        let mut dumps = Dumps::default();
        if data.is_bundle() {
            let given: Vec<_> = search.given_jitdumps().collect();
            dumps.problems = jit::map_timeless(given, &mut search.extra);
        } else {
            dumps = Dumps::find(&search, &data.0);
        }
        if !dumps.loads.is_empty() {
            // The records have been read once, so this fails only if the file has changed since.
            match data.with_loads(std::mem::take(&mut dumps.loads)) {
                Ok(with_loads) => data = with_loads,
                Err(error) => dumps.give_up(&error),
            }
        }
        let (kernel, extra) = (kernel::load(&search, &data.0), search.extra.clone());
        let mut caveats = Vec::from_iter(kernel.caveat.clone());
        let named_extra = perf_maps::named_extra(&search, &data.0, &mut caveats);

        let is_fixed = kernel.versions.is_empty();
        let mut root = if is_fixed { kernel.space.clone() } else { CodeSpace::new() };
        root.overlay(&extra, 0, u64::MAX);
        let mut guest = CodeSpace::new();
        let file = Arc::new(CodeFile::new(b"[guest]", Err(Problem::Guest)));
        guest.insert(Span { first: 0, last: u64::MAX, offset: 0, file });
        guest.overlay(&extra, 0, u64::MAX);

        let files = Arc::new(MappedFiles::new(data.clone(), search, &dumps.files));
        let lazy = |id| Arc::new(MappedFile::Lazy(Arc::clone(&files) as _, id));
        let mapped = (0..data.0.history.files.len()).map(lazy).collect();
        let built = Mutex::default();
        Self { data, files, mapped, kernel, dumps, extra, named_extra, root, guest, caveats, built }
    }

    pub(super) fn all_files(&self) -> Vec<Arc<CodeFile>> {
        let spans = self.data.0.history.generations.iter().flat_map(|it| &it.added);
        let mapped: BTreeSet<FileId> = spans.map(|span| span.file).collect();
        let of_processes = mapped.into_iter().map(|id| self.files.get(id));
        self.kernel.files.iter().chain(of_processes).chain(&self.dumps.lacking).cloned().collect()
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

    /// What is wrong with the jitdumps that the caller gave.
    pub(crate) fn problems_of_given_dumps(&self) -> &[Finding] {
        &self.dumps.problems
    }

    /// What is wrong with the jitdump that each process announced.
    pub(crate) fn problems_of_dumps(&self) -> &FxHashMap<u32, Vec<Finding>> {
        &self.dumps.problems_of
    }

    /// The jitdumps that processes announced, and that cannot be used.
    pub(crate) fn lacking_dumps(&self) -> &[Arc<CodeFile>] {
        &self.dumps.lacking
    }

    /// `misses_generated_code` says that decoding did.
    pub(crate) fn caveats(&self, misses_generated_code: bool) -> Vec<Caveat> {
        let data = &self.data.0;
        let is_coarse = data.settings.mtc_period.is_none() && data.settings.cyc_threshold.is_none();
        let last_change = data.kernel_changes.last().max(self.dumps.last_reuse);
        let depends_on_time = data.first_tsc().is_some_and(|first| first < last_change)
            || misses_generated_code && self.dumps.has_exact_clock;
        let coarse = (is_coarse && depends_on_time).then_some(Caveat::CoarseClock);
        self.caveats.iter().cloned().chain(coarse).collect()
    }

    /// Takes the pages of the files that grow with a recording out of resident memory.
    pub(crate) fn release_memory(&self) {
        self.data.release_memory();
        self.dumps.files.iter().filter_map(|file| file.bytes()).for_each(Bytes::evict);
    }

    /// The file with the kernel's code.
    pub(crate) fn kernel_file(&self) -> Option<&Arc<CodeFile>> {
        self.kernel.files.first()
    }

    /// Whether the spaces have a breakpoint where the kernel turns to the next thread.
    pub(crate) fn shows_switches(&self) -> bool {
        self.kernel.shows_switches
    }

    /// The space of a virtual machine, of whose code the recording has nothing.
    pub(crate) fn guest(&self) -> &CodeSpace {
        &self.guest
    }

    /// How many of the kernel's versions have begun by `tsc`.
    fn kernel_versions_by(&self, tsc: u64) -> usize {
        self.kernel.versions.partition_point(|version| version.0 <= tsc)
    }

    /// The next time after `tsc` at which the kernel's code changes.
    pub(crate) fn next_kernel_change(&self, tsc: u64) -> Option<u64> {
        self.kernel.versions.get(self.kernel_versions_by(tsc)).map(|version| version.0)
    }

    /// The space of `generation` at `tsc`. The `known` parts are those that the caller had last.
    pub(crate) fn get(
        &self,
        generation: Option<GenerationId>,
        tsc: u64,
        known: &Parts,
    ) -> (CodeSpace, Parts) {
        let built = &mut *self.built.lock().unwrap_or_else(PoisonError::into_inner);
        self.keep(known, built);
        let process = generation.map(|id| (id, self.process(id, known, &mut built.processes)));
        let mut space = process.as_ref().map_or(&self.root, |process| &process.1).clone();
        if self.kernel.versions.is_empty() {
            return (space, Parts { process, kernel: None });
        }
        let version = self.kernel_versions_by(tsc).checked_sub(1);
        let kernel = version.map(|id| (id, self.kernel(id, known, &mut built.kernels)));
        let number = |part: &Option<Numbered>| part.as_ref().map(|part| part.0);
        if known.kernel.is_some() && number(&known.kernel) < version {
            built.joined.remove((number(&known.process), number(&known.kernel)));
        }
        match built.joined.get((generation, version)) {
            Some(joined) => space = joined,
            None => {
                space.underlay(kernel.as_ref().map_or(&self.kernel.space, |kernel| &kernel.1));
                built.joined.insert((generation, version), space.clone(), 1);
            }
        }
        (space, Parts { process, kernel })
    }

    /// Other processes, and those who work far ahead, push a stream's parts out of the recent ones.
    /// One with a long history would then be built again from its start.
    fn keep(&self, known: &Parts, built: &mut Built) {
        const LONG_HISTORY: u32 = 64;
        if let Some(process) = &known.process {
            let generation = &self.data.0.history.generations[process.0];
            if generation.ancestors >= LONG_HISTORY {
                built.processes.keep(generation.pid, process);
            }
        }
        known.kernel.iter().for_each(|kernel| built.kernels.keep(0, kernel));
    }

    fn process(&self, wanted: GenerationId, known: &Parts, lineage: &mut Lineage) -> CodeSpace {
        let generations = &self.data.0.history.generations;
        let change = |space: &mut CodeSpace, id: GenerationId| {
            let extra = self.named_extra.get(&generations[id].pid).unwrap_or(&self.extra);
            generations[id].added.iter().for_each(|span| self.map(space, span, extra));
            generations[id].added.len()
        };
        lineage.get(wanted, known.process.as_ref(), &self.root, |id| generations[id].parent, change)
    }

    fn kernel(&self, wanted: usize, known: &Parts, lineage: &mut Lineage) -> CodeSpace {
        let change = |space: &mut CodeSpace, id: usize| {
            let (_, spans) = &self.kernel.versions[id];
            spans.iter().for_each(|span| space.insert_mapped(span.clone()));
            spans.len()
        };
        lineage.get(
            wanted,
            known.kernel.as_ref(),
            &self.kernel.space,
            |id| id.checked_sub(1),
            change,
        )
    }

    fn map(&self, space: &mut CodeSpace, span: &Span<FileId>, extra: &CodeSpace) {
        if self.data.is_bundle() {
            // Only the file says what a module covers.
            modules::map(space, span.with_file(Arc::clone(self.files.get(span.file))));
            space.overlay(extra, span.first, u64::MAX);
        } else {
            space.insert_mapped(span.with_file(Arc::clone(&self.mapped[span.file])));
            space.overlay(extra, span.first, span.last);
        }
    }
}
