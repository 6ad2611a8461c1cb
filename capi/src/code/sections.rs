//! The sections of an image, each with the file and the identifier that it was added with.

use crate::abi::Outcome;
use indexmap::IndexSet;
use libipt::{
    Bytes,
    image::{AddressSpace, Image, Mapping},
};
use std::{
    ffi::{CStr, CString, c_int},
    ops::RangeInclusive,
    sync::Arc,
};

/// So many labels of sections that are gone are not worth looking for.
const FEW_LABELS: usize = 256;

/// Code from a file.
pub(super) struct Section {
    pub(super) filename: CString,
    pub(super) isid: c_int,
    pub(super) address: u64,
    pub(super) bytes: Bytes,
}

#[derive(Default)]
pub(super) struct Sections {
    image: Image,
    /// The tag of a section is its index here plus one.
    labels: IndexSet<(CString, c_int)>,
    /// A copy of their identifiers that decoders share.
    isids: Isids,
    /// How many labels there were when those of sections that are gone were last dropped.
    labels_kept: usize,
}

/// The identifiers of the sections in one version of an image.
#[derive(Clone, Default)]
pub(super) struct Isids(Arc<Vec<c_int>>);

impl Isids {
    /// Zero for code from a callback, whose tag is zero.
    #[inline(always)]
    pub(super) fn of(&self, tag: u32) -> c_int {
        self.0.get((tag as usize).wrapping_sub(1)).copied().unwrap_or(0)
    }
}

impl Sections {
    pub(super) fn add(&mut self, space: AddressSpace, section: Section) {
        if self.labels.len() > 2 * self.labels_kept + FEW_LABELS {
            let all = std::mem::take(self).list();
            all.into_iter().for_each(|(space, section)| self.put(space, section));
            self.labels_kept = self.labels.len();
        }
        self.put(space, section);
    }

    fn put(&mut self, space: AddressSpace, section: Section) {
        let Section { filename, isid, address, bytes } = section;
        let Some(range) = range_of(address, &bytes) else { return };
        let (index, is_new) = self.labels.insert_full((filename, isid));
        if is_new {
            Arc::make_mut(&mut self.isids.0).push(isid);
        }
        // Unlike ours, libipt's images lose what a section hides, for all address spaces.
        self.image.unmap_in(space, range);
        self.image.map_tagged(space, address, bytes, index as u32 + 1);
    }

    /// Returns how many pieces of sections there were.
    pub(super) fn remove(&mut self, space: AddressSpace, filename: Option<&CStr>) -> Outcome {
        let mut mappings = self.image.mappings();
        mappings.retain(|it| {
            it.space.matches(space) && filename.is_none_or(|name| *self.label(it).0 == *name)
        });
        for Mapping { space, address, bytes, .. } in &mappings {
            // No other section that matches its address space can lie there.
            range_of(*address, bytes).into_iter().for_each(|it| self.image.unmap_in(*space, it));
        }
        Ok(mappings.len().try_into().unwrap_or(c_int::MAX))
    }

    pub(super) fn list(&self) -> Vec<(AddressSpace, Section)> {
        let with_label = |mapping: Mapping| {
            let (filename, isid) = self.label(&mapping).clone();
            let Mapping { space, address, bytes, .. } = mapping;
            (space, Section { filename, isid, address, bytes })
        };
        self.image.mappings().into_iter().map(with_label).collect()
    }

    pub(super) fn snapshot(&self) -> (Image, Isids) {
        (self.image.clone(), self.isids.clone())
    }

    fn label(&self, mapping: &Mapping) -> &(CString, c_int) {
        &self.labels[mapping.tag as usize - 1]
    }
}

fn range_of(address: u64, bytes: &[u8]) -> Option<RangeInclusive<u64>> {
    Some(address..=address.saturating_add((bytes.len() as u64).checked_sub(1)?))
}
