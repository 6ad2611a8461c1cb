//! Which files decoding missed.

use super::{causes::Cause, processes::View};
use crate::{
    CodeFile, Location, Problem,
    code_file::Naming,
    jit,
    perf::{
        history::{FileId, GenerationId},
        spaces::Spaces,
    },
};
use libipt::{Error, ErrorKind};
use rustc_hash::FxHashSet;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Problems {
    list: Vec<(Arc<CodeFile>, Problem)>,
    /// The addresses of the files in the list.
    listed: FxHashSet<usize>,
    /// Those of them that are listed as [patched](Problem::PatchedAfterLoad).
    patched: FxHashSet<usize>,
    has_lacking_dumps: bool,
    /// What has been searched for other missing files.
    searched_generations: FxHashSet<GenerationId>,
    searched_files: FxHashSet<FileId>,
}

impl Problems {
    /// Starts with those that are `known` without decoding.
    pub(super) fn new(known: &[(Arc<CodeFile>, Problem)]) -> Self {
        let listed = known.iter().map(|(file, _)| Arc::as_ptr(file).addr()).collect();
        Self { list: known.to_vec(), listed, ..Self::default() }
    }

    pub(super) fn list(&self) -> &[(Arc<CodeFile>, Problem)] {
        &self.list
    }

    pub(super) fn file_count(&self) -> usize {
        self.listed.len()
    }

    /// Lists the files that are to blame for `error`, and returns what that says about its `cause`.
    /// A raw trace has no `spaces`.
    pub(super) fn explain(
        &mut self,
        error: &Error,
        cause: Cause,
        view: &View,
        spaces: Option<&Spaces>,
    ) -> Cause {
        use ErrorKind as Kind;
        let ip = match error.kind() {
            // It says nothing about the file in which it lies.
            _ if cause.is_consequence() => None,
            Kind::NoCode { ip } | Kind::BadInstruction { ip } => Some(ip),
            Kind::Mismatch { ip, .. } | Kind::EndlessLoop { ip } => Some(ip),
            Kind::ReturnStackEmpty | Kind::BadCompressedReturn => error.ip(),
            _ => None,
        };
        let Some(Location { file, .. }) = ip.and_then(|ip| view.space.locate(ip)) else {
            return cause;
        };
        if cause == Cause::WrongCode && jit::holds_loaded_code(file) {
            if self.patched.insert(Arc::as_ptr(file).addr()) {
                self.listed.insert(Arc::as_ptr(file).addr());
                self.list.push((Arc::clone(file), Problem::PatchedAfterLoad));
            }
            return Cause::PatchedAfterLoad;
        }
        let Some(spaces) = spaces else { return cause };
        let is_kernel = matches!(file.naming, Naming::KernelSymbol)
            || spaces.kernel_file().is_some_and(|kernel| Arc::ptr_eq(kernel, file));
        // The records may have supplied code where its file has none.
        let is_supplied = |problem: &&Problem| {
            **problem == Problem::NameOnly && !matches!(error.kind(), Kind::NoCode { .. })
        };
        if let Some(problem) = file.problem().filter(|problem| !is_supplied(problem)) {
            self.add(file, problem);
            self.add_others(view.generation, spaces);
            if matches!(problem, Problem::Generated | Problem::Covered { .. }) {
                self.add_lacking_dumps(spaces);
            }
        } else if is_kernel && error.kind() != Kind::ReturnStackEmpty {
            self.add(file, &Problem::Patched);
        }
        cause
    }

    fn add_lacking_dumps(&mut self, spaces: &Spaces) {
        if !std::mem::replace(&mut self.has_lacking_dumps, true) {
            for file in spaces.lacking_dumps() {
                file.problem().inspect(|problem| self.add(file, problem));
            }
        }
    }

    /// The trace that is skipped after missing code may have run in any other missing file.
    fn add_others(&mut self, mut generation: Option<GenerationId>, spaces: &Spaces) {
        use Problem::{Missing, OtherBuild, Replaced, Unreadable};
        while let Some(id) = generation.filter(|&id| self.searched_generations.insert(id)) {
            let (files, parent) = spaces.files_added_by(id);
            for file in files {
                if self.searched_files.insert(file)
                    && let Some((file, problem)) = spaces.problem_of(file)
                    && matches!(problem, Missing | Unreadable(_) | OtherBuild { .. } | Replaced)
                {
                    self.add(file, problem);
                }
            }
            generation = parent;
        }
    }

    fn add(&mut self, file: &Arc<CodeFile>, problem: &Problem) {
        if self.listed.insert(Arc::as_ptr(file).addr()) {
            self.list.push((Arc::clone(file), problem.clone()));
        }
    }
}
