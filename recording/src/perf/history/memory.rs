//! What a process has at which address, while its history is built.

use super::{FileId, RecordedFile};
use libipt::image::{Span, Spans};

#[derive(Clone, Default)]
pub(super) struct Memory {
    /// Its mappings. `None` once it has exited; every mapping counts as a change then.
    mapped: Option<Spans<FileId>>,
    /// The code from jitdumps, which lies over those.
    loaded: Spans<FileId>,
}

/// Whether the two show other bytes at an address that they have in common.
fn differ(old: &Span<FileId>, new: &Span<FileId>) -> bool {
    old.file != new.file || old.offset_of(new.first) != new.offset
}

/// The parts of `span` that lie in none of the `holes`, which overlap it and are in order.
fn without<'a>(
    span: Span<FileId>,
    holes: impl Iterator<Item = &'a Span<FileId>>,
) -> Vec<Span<FileId>> {
    let part = |first, last| Span { first, last, offset: span.offset_of(first), file: span.file };
    let (mut parts, mut next) = (Vec::new(), Some(span.first));
    for hole in holes {
        parts.extend(next.filter(|&first| first < hole.first).map(|it| part(it, hole.first - 1)));
        next = hole.last.checked_add(1);
    }
    parts.extend(next.filter(|&first| first <= span.last).map(|first| part(first, span.last)));
    parts
}

impl Memory {
    pub(super) fn empty() -> Self {
        Self { mapped: Some(Spans::default()), loaded: Spans::default() }
    }

    pub(super) fn mapped(&self) -> Option<&Spans<FileId>> {
        self.mapped.as_ref()
    }

    pub(super) fn forget_mappings(&mut self) {
        self.mapped = None;
    }

    fn mapped_at(&self, span: &Span<FileId>) -> impl Iterator<Item = &Span<FileId>> {
        self.mapped.iter().flat_map(|mapped| mapped.overlapping(span.first, span.last))
    }

    /// Whether mapping `span` replaces another mapping.
    pub(super) fn is_changed_by(&self, span: &Span<FileId>) -> bool {
        self.mapped.is_none() || self.mapped_at(span).any(|old| differ(old, span))
    }

    pub(super) fn has_program_at(&self, span: &Span<FileId>, files: &[RecordedFile]) -> bool {
        self.mapped_at(span).any(|old| files[old.file].is_program())
    }

    /// Maps `span`. If there is loaded code at its addresses, returns the parts of it that show.
    ///
    /// A runtime flips the permissions of its pages, and each time the kernel records a mapping. So
    /// only a file that was not there before hides loaded code.
    pub(super) fn map_among_loads(
        &mut self,
        span: Span<FileId>,
        files: &[RecordedFile],
    ) -> Option<Vec<Span<FileId>>> {
        let is_bare = |span: &Span<FileId>| files[span.file].is_bare_memory();
        let has_loads = self.loaded.overlapping(span.first, span.last).next().is_some();
        let parts = has_loads.then(|| {
            let is_same = |old: &&_| !differ(old, &span) || is_bare(old) && is_bare(&span);
            let new = without(span, self.mapped_at(&span).filter(is_same));
            if !is_bare(&span) {
                new.iter().for_each(|part| self.loaded.remove(part.first, part.last));
                return new;
            }
            let new = new.into_iter().filter(|_| self.mapped.is_some());
            new.flat_map(|it| without(it, self.loaded.overlapping(it.first, it.last))).collect()
        });
        if let Some(mapped) = &mut self.mapped {
            mapped.insert(span);
        }
        parts
    }

    /// Loads `span`, and returns whether that changes anything.
    pub(super) fn load(&mut self, span: Span<FileId>) -> bool {
        let old = self.loaded.get(span.first);
        let is_new = old.is_none_or(|old| old.last < span.last || differ(old, &span));
        if is_new {
            self.loaded.insert(span);
        }
        is_new
    }
}
