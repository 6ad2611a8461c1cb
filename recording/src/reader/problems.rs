//! Which files decoding missed.

use super::{Context, causes::Cause, processes::View};
use crate::{
    CodeFile, Location, Problem,
    code_file::{Finding, Naming},
    jit,
    perf::{
        history::{FileId, GenerationId},
        spaces::Spaces,
    },
};
use libipt::{Error, ErrorKind};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct Problems {
    list: Vec<Finding>,
    /// By the address of each file in the list: its places there.
    listed: FxHashMap<usize, Vec<usize>>,
    /// Those of each process's jitdump, until it runs.
    awaiting_process: FxHashMap<u32, Vec<Finding>>,
    has_lacking_dumps: bool,
    /// What has been searched for other missing files.
    searched_generations: FxHashSet<GenerationId>,
    searched_files: FxHashSet<FileId>,
}

impl Problems {
    /// Starts with those that are `known` without decoding. A raw trace has no `spaces`.
    pub(super) fn new(known: &[Finding], spaces: Option<&Spaces>) -> Self {
        let awaiting_process = spaces.map(Spaces::problems_of_dumps).cloned().unwrap_or_default();
        let mut problems = Self { awaiting_process, ..Self::default() };
        known.iter().for_each(|(file, problem)| problems.add_to_others_of(file, problem));
        problems
    }

    /// Code runs in `context`, so what is wrong with its jitdump matters.
    #[inline]
    pub(super) fn pass_code(&mut self, context: &Context) {
        if !self.awaiting_process.is_empty()
            && let Some(thread) = &context.thread
            && let Some(found) = self.awaiting_process.remove(&thread.pid)
        {
            found.iter().for_each(|(file, problem)| self.add_to_others_of(file, problem));
        }
    }

    pub(super) fn list(&self) -> &[(Arc<CodeFile>, Problem)] {
        &self.list
    }

    pub(super) fn file_count(&self) -> usize {
        self.listed.len()
    }

    /// Lists the files that are to blame for `error`, and returns what that says about its `cause`.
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
            // These have the address after the return, which may be the last of its function.
            Kind::ReturnStackEmpty | Kind::BadCompressedReturn => {
                error.ip().map(|ip| ip.wrapping_sub(1))
            }
            _ => None,
        };
        let Some(Location { file, .. }) = ip.and_then(|ip| view.space.locate(ip)) else {
            return cause;
        };
        if cause == Cause::WrongCode && jit::holds_loaded_code(file) {
            self.add_to_others_of(file, &Problem::PatchedAfterLoad);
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

    /// Lists `file`, unless it is listed for any reason.
    fn add(&mut self, file: &Arc<CodeFile>, problem: &Problem) {
        if !self.listed.contains_key(&Arc::as_ptr(file).addr()) {
            self.add_to_others_of(file, problem);
        }
    }

    fn add_to_others_of(&mut self, file: &Arc<CodeFile>, problem: &Problem) {
        let places = self.listed.entry(Arc::as_ptr(file).addr()).or_default();
        if places.iter().all(|&place| self.list[place].1 != *problem) {
            places.push(self.list.len());
            self.list.push((Arc::clone(file), problem.clone()));
        }
    }
}
