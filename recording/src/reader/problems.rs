//! Which files decoding missed.

use super::{causes::Cause, processes::View};
use crate::{
    CodeFile, Problem,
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
    /// What has been searched for other missing files.
    searched_generations: FxHashSet<GenerationId>,
    searched_files: FxHashSet<FileId>,
}

impl Problems {
    pub(super) fn list(&self) -> &[(Arc<CodeFile>, Problem)] {
        &self.list
    }

    pub(super) fn explain(&mut self, error: &Error, cause: Cause, view: &View, spaces: &Spaces) {
        use ErrorKind as Kind;
        if cause.is_consequence() {
            return; // it says nothing about the file in which it lies
        }
        let ip = match error.kind() {
            Kind::NoCode { ip } | Kind::BadInstruction { ip } => Some(ip),
            Kind::Mismatch { ip, .. } | Kind::EndlessLoop { ip } => Some(ip),
            Kind::ReturnStackEmpty | Kind::BadCompressedReturn => error.ip(),
            _ => None,
        };
        let Some(location) = ip.and_then(|ip| view.space.locate(ip)) else { return };
        if let Some(problem) = location.file.problem() {
            self.add(location.file, problem);
            self.add_others(view.generation, spaces);
        } else if spaces.is_kernel(location.file) && error.kind() != Kind::ReturnStackEmpty {
            self.add(location.file, &Problem::Patched);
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
