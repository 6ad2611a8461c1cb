//! Which files decoding missed.

use super::{causes::Cause, view::View};
use crate::{
    CodeFile, Problem,
    perf::{history::GenerationId, spaces::Spaces},
};
use libipt::{Error, ErrorKind};
use std::{collections::HashSet, sync::Arc};

#[derive(Default)]
pub(super) struct Problems {
    pub(super) list: Vec<(Arc<CodeFile>, Problem)>,
    /// The addresses of the files in the list.
    listed: HashSet<usize>,
    entered: HashSet<GenerationId>,
    failed: HashSet<GenerationId>,
}

impl Problems {
    /// A file of another build is worth a word even if its code never runs.
    pub(super) fn enter(&mut self, view: &View) {
        if view.generation.is_some_and(|generation| self.entered.insert(generation)) {
            self.add_all(view, Problem::is_doubt_about_build);
        }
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
            // The trace that is skipped now may have run in any of the other missing files.
            if view.generation.is_some_and(|generation| self.failed.insert(generation)) {
                self.add_all(view, |it| matches!(it, Problem::Missing | Problem::Unreadable(_)));
            }
        } else if spaces.is_kernel(location.file) && error.kind() != Kind::ReturnStackEmpty {
            self.add(location.file, &Problem::Patched);
        }
    }

    fn add_all(&mut self, view: &View, wanted: impl Fn(&Problem) -> bool) {
        for file in view.space.mappings().map(|mapping| mapping.start.file) {
            if let Some(problem) = file.problem().filter(|problem| wanted(problem)) {
                self.add(file, problem);
            }
        }
    }

    fn add(&mut self, file: &Arc<CodeFile>, problem: &Problem) {
        if self.listed.insert(Arc::as_ptr(file).addr()) {
            self.list.push((Arc::clone(file), problem.clone()));
        }
    }
}
