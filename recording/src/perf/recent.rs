//! Keeping the versions of a space that were used lately, and making others from them.

use crate::CodeSpace;
use rustc_hash::FxHashMap;
use std::hash::Hash;

/// When `young` is full it becomes `old`, and what is not used again before the next time is
/// forgotten.
#[derive(Default)]
pub(super) struct Recent<K> {
    /// Each with the number of mappings that it does not share with another.
    young: FxHashMap<K, (CodeSpace, usize)>,
    old: FxHashMap<K, (CodeSpace, usize)>,
    young_size: usize,
}

impl<K: Copy + Eq + Hash> Recent<K> {
    const MAX_SIZE: usize = 1 << 19;
    const PER_SPACE: usize = 1 << 10;
    const PER_MAPPING: usize = 96;

    pub(super) fn get(&mut self, id: K) -> Option<CodeSpace> {
        if let Some((space, _)) = self.young.get(&id) {
            return Some(space.clone());
        }
        let (space, mappings) = self.old.remove(&id)?;
        self.insert(id, space.clone(), mappings);
        Some(space)
    }

    /// Frees a space that is outdated, while its memory is still in the processor's cache.
    pub(super) fn remove(&mut self, id: K) {
        self.young.remove(&id);
    }

    pub(super) fn insert(&mut self, id: K, space: CodeSpace, mappings: usize) {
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

/// A space, and the number of the version that it is.
pub(super) type Numbered = (usize, CodeSpace);

/// Numbered versions, of which each is an earlier one with some changes.
#[derive(Default)]
pub(super) struct Lineage {
    recent: Recent<usize>,
    /// Those that are [kept](Self::keep), and the number of each owner's.
    kept: FxHashMap<usize, CodeSpace>,
    kept_for: FxHashMap<u32, usize>,
}

impl Lineage {
    /// Keeps `version` until another is kept for the same `owner`.
    pub(super) fn keep(&mut self, owner: u32, version: &Numbered) {
        if let Some(old) = self.kept_for.insert(owner, version.0) {
            self.kept.remove(&old);
            if old < version.0 {
                self.recent.remove(old);
            }
        }
        self.kept.insert(version.0, version.1.clone());
    }

    /// The version `wanted`. `known` is one that the caller has, and that may be an earlier one.
    /// `change` turns the `parent` of a version into that, and returns how many mappings it took.
    pub(super) fn get(
        &mut self,
        wanted: usize,
        known: Option<&Numbered>,
        root: &CodeSpace,
        parent: impl Fn(usize) -> Option<usize>,
        change: impl Fn(&mut CodeSpace, usize) -> usize,
    ) -> CodeSpace {
        let (mut missing, mut next) = (Vec::new(), Some(wanted));
        let mut space = loop {
            let Some(id) = next else { break root.clone() };
            let known = known.filter(|known| known.0 == id).map(|known| &known.1);
            if let Some(space) =
                self.recent.get(id).or_else(|| known.or(self.kept.get(&id)).cloned())
            {
                break space;
            }
            missing.push(id);
            next = parent(id);
        };
        if !missing.is_empty() {
            let mappings = missing.iter().rev().map(|&id| change(&mut space, id)).sum();
            self.recent.insert(wanted, space.clone(), mappings);
        }
        space
    }
}
