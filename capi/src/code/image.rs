//! Images: which code lies at which address.

use super::{
    callback::Callback,
    file::{load, section_of},
    section_cache::pt_image_section_cache,
    sections::{Isids, Section, Sections},
    spares::Spares,
};
use crate::{
    abi::{pt_asid, required, status},
    boundary::{lock, text},
};
use libipt::image::Image;
use std::{
    ffi::{CStr, CString, c_char, c_int, c_void},
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

/// Sections of code at their addresses, and a callback for all other addresses. Decoders borrow it,
/// and see each change from their next instruction on.
#[derive(Default)]
pub struct pt_image {
    name: Option<CString>,
    changes: AtomicU64,
    content: Mutex<Content>,
}

#[derive(Default)]
struct Content {
    sections: Sections,
    callback: Option<Arc<Callback>>,
    spares: Spares,
}

impl Content {
    fn set_callback(&mut self, callback: Option<Callback>) {
        let old = std::mem::replace(&mut self.callback, callback.map(Arc::new));
        old.iter().for_each(|old| old.uninstall());
    }
}

impl pt_image {
    /// Shares an image of the caller's, which may then be freed before the result is dropped.
    ///
    /// # Safety
    /// `image` must be null, or come from `pt_image_alloc` or a decoder.
    pub(crate) unsafe fn share(image: *mut Self) -> Option<Arc<Self>> {
        // SAFETY: both keep their images in an `Arc`.
        (!image.is_null()).then(|| unsafe {
            Arc::increment_strong_count(image);
            Arc::from_raw(image)
        })
    }

    #[inline(always)]
    pub(super) fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    fn change(&self) -> MutexGuard<'_, Content> {
        self.changes.fetch_add(1, Relaxed);
        lock(&self.content)
    }

    pub(super) fn snapshot(&self) -> (Image, Isids, Option<Arc<Callback>>) {
        let content = lock(&self.content);
        let (image, isids) = content.sections.snapshot();
        (image, isids, content.callback.clone())
    }

    pub(super) fn spares(&self) -> Spares {
        lock(&self.content).spares.clone()
    }
}

/// An empty image, with a copy of `name`.
///
/// # Safety
/// `name` is null or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_alloc(name: *const c_char) -> *mut pt_image {
    // SAFETY: the caller's promise.
    let name = unsafe { text(name) }.map(CString::from);
    Arc::into_raw(Arc::new(pt_image { name, ..pt_image::default() })).cast_mut()
}

/// Frees the image. A decoder that has it can still be freed.
///
/// # Safety
/// `image` is null or from `pt_image_alloc`.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_free(image: *mut pt_image) {
    if !image.is_null() {
        // SAFETY: this takes back the share that `pt_image_alloc` gave out.
        unsafe { Arc::from_raw(image) }.change().set_callback(None);
    }
}

/// Its name, which may be null.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_image_name(image: Option<&pt_image>) -> *const c_char {
    image.and_then(|it| it.name.as_deref()).map_or(std::ptr::null(), CStr::as_ptr)
}

/// Adds at most `size` bytes of a file from `offset` on, at the address `vaddr` in `asid`. They cut
/// their range out of all sections whose address space matches.
///
/// # Safety
/// Each pointer is null or valid. A null `asid` matches all address spaces, here and below.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_add_file(
    image: *mut pt_image,
    filename: *const c_char,
    offset: u64,
    size: u64,
    asid: *const pt_asid,
    vaddr: u64,
) -> c_int {
    // SAFETY: the caller's promise.
    let (image, filename, space) = unsafe { (image.as_ref(), text(filename), pt_asid::read(asid)) };
    status(|| {
        let (image, filename) = (required(image)?, required(filename)?);
        let bytes = section_of(&load(filename)?, offset, size)?;
        let section = Section { filename: filename.into(), isid: 0, address: vaddr, bytes };
        image.change().sections.add(space, section);
        Ok(0)
    })
}

/// Like `pt_image_add_file`, for the section `isid` of `iscache`. What decoders learn about its code
/// then serves all images that are filled from that cache.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_add_cached(
    image: *mut pt_image,
    iscache: *mut pt_image_section_cache,
    isid: c_int,
    asid: *const pt_asid,
) -> c_int {
    // SAFETY: the caller's promise.
    let (image, iscache, space) =
        unsafe { (image.as_ref(), iscache.as_ref(), pt_asid::read(asid)) };
    status(|| {
        let (image, iscache) = (required(image)?, required(iscache)?);
        let section = iscache.section(isid)?;
        let mut content = image.change();
        content.sections.add(space, section);
        content.spares = iscache.spares();
        Ok(0)
    })
}

/// Adds the sections of `src`, but not its callback. Returns zero, as none can fail.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_copy(image: *mut pt_image, src: *const pt_image) -> c_int {
    // SAFETY: the caller's promise.
    let (image, source) = unsafe { (image.as_ref(), src.as_ref()) };
    status(|| {
        let (image, source) = (required(image)?, required(source)?);
        // The two may be the same, and so are not locked together.
        let (sections, spares) = {
            let source = lock(&source.content);
            (source.sections.list(), source.spares.clone())
        };
        let mut content = image.change();
        for (space, section) in sections {
            content.sections.add(space, section);
            content.spares = spares.clone();
        }
        Ok(0)
    })
}

/// Removes the sections that were added under exactly this name, in address spaces that match.
/// Returns how many; each piece of a section that has been cut in two counts.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_remove_by_filename(
    image: *mut pt_image,
    filename: *const c_char,
    asid: *const pt_asid,
) -> c_int {
    // SAFETY: the caller's promise.
    let (image, filename, space) = unsafe { (image.as_ref(), text(filename), pt_asid::read(asid)) };
    status(|| required(image)?.change().sections.remove(space, Some(required(filename)?)))
}

/// Like `pt_image_remove_by_filename`, for all files.
///
/// # Safety
/// Each pointer is null or valid.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_remove_by_asid(
    image: *mut pt_image,
    asid: *const pt_asid,
) -> c_int {
    // SAFETY: the caller's promise.
    let (image, space) = unsafe { (image.as_ref(), pt_asid::read(asid)) };
    status(|| required(image)?.change().sections.remove(space, None))
}

/// Reads code outside the sections by calling `callback`, which may be null. That fills the front of
/// `buffer` and returns how much, or minus an error code that the decoder then returns.
///
/// A decoder may ask some thousand instructions ahead. It remembers each answer until its next sync
/// or the next change of the image, so call this again when the memory has changed.
///
/// # Safety
/// `image` is null or valid, and `context` lives for as long as the callback is set. The callback may
/// throw a C++ exception and change the image, but must not use the decoder that has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_image_set_callback(
    image: *mut pt_image,
    callback: Option<
        unsafe extern "C-unwind" fn(
            buffer: *mut u8,
            size: usize,
            asid: *const pt_asid,
            ip: u64,
            context: *mut c_void,
        ) -> c_int,
    >,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the caller's promise.
    let (image, callback) =
        unsafe { (image.as_ref(), callback.map(|read| Callback::new(read, context))) };
    status(|| {
        required(image)?.change().set_callback(callback);
        Ok(0)
    })
}
