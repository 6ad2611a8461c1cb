//! Naming the code that the user supplies for a process's anonymous memory.

use super::{
    CodeSearch, Contents,
    history::{FileKind, RecordedFile},
    search::Candidates,
};
use crate::{Caveat, CodeFile, CodeSpace, Problem, code_file::Naming, jit::perf_map::PerfMap};
use libipt::{Bytes, image::Span};
use rustc_hash::FxHashMap;
use std::{collections::BTreeMap, path::Path, sync::Arc};

/// For each process whose `perf-PID.map` can name some of the [`extra`](CodeSearch::extra) code:
/// all that code, with those names.
pub(super) fn named_extra(
    search: &CodeSearch,
    data: &Contents,
    caveats: &mut Vec<Caveat>,
) -> FxHashMap<u32, CodeSpace> {
    if search.extra.mappings().len() == 0 {
        return FxHashMap::default();
    }
    let in_memory = extra_in_memory(&search.extra, data).into_iter();
    let named = in_memory.filter_map(|(pid, supplied)| {
        let file = find(pid, search, data)?;
        let is_supplied = |first, last| supplied.mappings_in(first, last).next().is_some();
        let map = Arc::new(PerfMap::read(&file, is_supplied, caveats));
        let mut extra = search.extra.clone();
        for mapping in supplied.mappings() {
            let (first, last) = mapping.addresses.into_inner();
            let (file, offset) = (CodeFile::clone(mapping.start.file), mapping.start.offset);
            let naming =
                Naming::PerfMap { map: Arc::clone(&map), shift: first.wrapping_sub(offset) };
            // A buffer of its own, so that a decoder does not take it for another process's code.
            let content = file.content.clone().map(Bytes::from_owner);
            let file = Arc::new(CodeFile { content, naming, ..file });
            extra.insert(Span { first, last, offset, file });
        }
        Some((pid, extra))
    });
    named.collect()
}

/// The parts of `extra` that lie in the anonymous memory of each process.
fn extra_in_memory(extra: &CodeSpace, data: &Contents) -> BTreeMap<u32, CodeSpace> {
    let mut parts = BTreeMap::<u32, CodeSpace>::new();
    for generation in &data.history.generations {
        for span in &generation.added {
            if extra.mappings_in(span.first, span.last).next().is_some()
                && data.history.files[span.file].is_bare_memory()
            {
                parts.entry(generation.pid).or_default().overlay(extra, span.first, span.last);
            }
        }
    }
    parts
}

fn find(pid: u32, search: &CodeSearch, data: &Contents) -> Option<CodeFile> {
    let path = format!("/tmp/perf-{pid}.map");
    let recorded = RecordedFile::new(path.as_bytes(), None, FileKind::Plain);
    let mut candidates = Candidates::new(search, &recorded);
    candidates.consider_recorded(Path::new(&path));
    candidates.consider_beside(Path::new(&path), data);
    Some(candidates.finish(Problem::Missing)).filter(|file| file.problem().is_none())
}
