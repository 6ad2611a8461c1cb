//! An image as one decoder has last seen it.

use super::{callback::Answers, image::pt_image, sections::Isids, spares::Spares};
use crate::abi::Failure;
use libipt::image::{AddressSpace, Image};
use std::{ffi::c_int, sync::Arc};

pub(crate) struct View {
    source: Arc<pt_image>,
    /// How often that had changed.
    changes: u64,
    image: Image,
    isids: Isids,
    answers: Option<Arc<Answers>>,
}

impl View {
    /// `source` as it is now, and with nothing remembered of what its callback has said.
    pub(crate) fn of(source: Arc<pt_image>) -> Self {
        let changes = source.changes();
        let (image, isids, callback) = source.snapshot();
        let answers = callback.map(|callback| Arc::new(Answers::new(callback)));
        let mut view = Self { source, changes, image, isids, answers };
        view.renew();
        view
    }

    /// Makes a new version of the image if it has a callback, so that what was missing in the last is
    /// asked for again.
    pub(crate) fn renew(&mut self) {
        if let Some(answers) = self.answers.clone() {
            self.image.set_callback(move |space, address, buffer| {
                answers.read(space, address, buffer).unwrap_or(0)
            });
        }
    }

    #[inline(always)]
    pub(crate) fn is_outdated(&self) -> bool {
        self.source.changes() != self.changes
    }

    pub(crate) fn source(&self) -> &Arc<pt_image> {
        &self.source
    }

    pub(crate) fn spares(&self) -> Spares {
        self.source.spares()
    }

    pub(crate) fn image(&self) -> &Image {
        &self.image
    }

    pub(crate) fn has_callback(&self) -> bool {
        self.answers.is_some()
    }

    #[inline(always)]
    pub(crate) fn isid(&self, tag: u32) -> c_int {
        self.isids.of(tag)
    }

    /// What the callback says about `address` now. `None` if there is no callback.
    pub(crate) fn ask(&self, space: AddressSpace, address: u64) -> Option<Result<(), Failure>> {
        Some(self.answers.as_ref()?.read(space, address, &mut []).map(drop))
    }
}

impl Drop for View {
    fn drop(&mut self) {
        self.answers.iter().for_each(|answers| answers.forget());
    }
}
