//! Sections that several images share.

use super::{
    file::{load, section_of},
    sections::Section,
    spares::Spares,
};
use crate::{
    abi::{
        Failure,
        pt_error_code::{pte_bad_image, pte_invalid, pte_nomap, pte_nomem},
        required, status,
    },
    boundary::{lock, text},
};
use indexmap::IndexMap;
use libipt::Bytes;
use rustc_hash::FxHashMap;
use std::{
    ffi::{CStr, CString, c_char, c_int},
    ptr::NonNull,
    sync::Mutex,
};

/// Sections of files, each with an address and an identifier. Threads may share it.
pub struct pt_image_section_cache {
    name: Option<CString>,
    content: Mutex<Content>,
    spares: Spares,
}

#[derive(Default)]
struct Content {
    /// By the file's name, the offset, the size and the address. An identifier is an index plus one.
    sections: IndexMap<(CString, u64, usize, u64), Bytes>,
    /// By where they lie in memory. Each is one buffer, so that its code is learnt once for all its
    /// sections.
    files: FxHashMap<usize, Bytes>,
}

impl pt_image_section_cache {
    pub(super) fn section(&self, isid: c_int) -> Result<Section, Failure> {
        let content = lock(&self.content);
        let index = usize::try_from(isid).ok().and_then(|isid| isid.checked_sub(1));
        let found = index.and_then(|index| content.sections.get_index(index));
        let ((filename, _, _, address), bytes) = found.ok_or(pte_bad_image)?;
        Ok(Section { filename: filename.clone(), isid, address: *address, bytes: bytes.clone() })
    }

    pub(super) fn spares(&self) -> Spares {
        self.spares.clone()
    }

    fn add(&self, name: &CStr, offset: u64, size: u64, address: u64) -> Result<c_int, Failure> {
        let file = load(name)?;
        let Content { sections, files } = &mut *lock(&self.content);
        let whole = files.entry(file.as_ptr().addr()).or_insert(file);
        let bytes = section_of(whole, offset, size)?;
        let entry = sections.entry((name.into(), offset, bytes.len(), address));
        let isid = c_int::try_from(entry.index() + 1).map_err(|_| pte_nomem)?;
        entry.or_insert(bytes);
        Ok(isid)
    }
}

/// An empty section cache, with a copy of `name`.
///
/// # Safety
/// `name` is null or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_iscache_alloc(
    name: *const c_char,
) -> Box<pt_image_section_cache> {
    // SAFETY: the caller's promise.
    let name = unsafe { text(name) }.map(CString::from);
    Box::new(pt_image_section_cache { name, content: Mutex::default(), spares: Spares::default() })
}

/// Frees the cache. Images keep the sections that they have from it.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_iscache_free(iscache: Option<Box<pt_image_section_cache>>) {
    drop(iscache);
}

/// In libipt, this limits the memory for sections that are not in use. Here it has no effect: the
/// system drops the pages of mapped files, and what is learnt about code has a limit of its own.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_iscache_set_limit(
    iscache: *mut pt_image_section_cache,
    limit: u64,
) -> c_int {
    let _ = limit;
    status(|| required(NonNull::new(iscache)).map(|_| 0))
}

/// Its name, which may be null.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn pt_iscache_name(
    iscache: Option<&pt_image_section_cache>,
) -> *const c_char {
    iscache.and_then(|it| it.name.as_deref()).map_or(std::ptr::null(), CStr::as_ptr)
}

/// Adds at most `size` bytes of a file from `offset` on, at the address `vaddr`. Returns the
/// section's identifier, which counts from 1 and is the same for the same arguments.
///
/// # Safety
/// `iscache` is null or a cache, and `filename` null or a string.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_iscache_add_file(
    iscache: *mut pt_image_section_cache,
    filename: *const c_char,
    offset: u64,
    size: u64,
    vaddr: u64,
) -> c_int {
    // SAFETY: the caller's promise. Other threads may be using the cache, so it is only shared.
    let (iscache, filename) = unsafe { (iscache.as_ref(), text(filename)) };
    status(|| required(iscache)?.add(required(filename)?, offset, size, vaddr))
}

/// Copies at most `size` bytes, and at most 65,535, from the address `vaddr` in the section `isid`.
/// Returns how many.
///
/// # Safety
/// `iscache` is null or a cache, and `buffer` is null or has room for `size` bytes.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_iscache_read(
    iscache: *mut pt_image_section_cache,
    buffer: *mut u8,
    size: u64,
    isid: c_int,
    vaddr: u64,
) -> c_int {
    status(|| {
        // SAFETY: the caller's promise.
        let iscache = required(unsafe { iscache.as_ref() })?;
        if buffer.is_null() || size == 0 {
            return Err(pte_invalid.into());
        }
        let Section { address, bytes, .. } = iscache.section(isid)?;
        let start = vaddr.checked_sub(address).and_then(|it| usize::try_from(it).ok());
        let rest = start.and_then(|start| bytes.get(start..)).filter(|rest| !rest.is_empty());
        let rest = rest.ok_or(pte_nomap)?;
        let count = rest.len().min(size.min(u16::MAX.into()) as usize);
        // SAFETY: there is room for `size` bytes, which is no fewer.
        unsafe { buffer.copy_from_nonoverlapping(rest.as_ptr(), count) };
        Ok(count as c_int)
    })
}
