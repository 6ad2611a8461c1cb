//! Images and a section cache, which hold the input's code.

use super::{Verdict, output::known};
use crate::{
    mutate::{self, mostly, one_in, pick},
    targets::{same, split_number},
};
use fastrand::Rng;
use ipt::{
    abi::{pt_asid, pt_error_code::pte_nomap},
    code::*,
};
use std::{
    ffi::{CString, c_int, c_void},
    fs,
    os::unix::ffi::OsStringExt,
    ptr,
    rc::Rc,
};

/// Bytes with their address.
type Section = (u64, Rc<[u8]>);

pub(super) struct Code {
    /// Each of the input's sections has a file.
    files: Vec<(CString, Section)>,
    /// Whatever has been put anywhere, in any image.
    placed: Vec<Section>,
    /// What the callbacks read. It stays in its place.
    memory: Rc<Vec<Section>>,
    images: [*mut pt_image; 2],
    cache: *mut pt_image_section_cache,
    _folder: tempfile::TempDir,
}

impl Code {
    /// Each image starts with all the code: from files, from the cache or behind a callback.
    pub(super) fn new(rng: &mut Rng, parts: &[Vec<u8>]) -> Result<Self, String> {
        let folder = tempfile::tempdir().expect("a temporary folder");
        let sections = parts.iter().map(|part| split_number(part));
        let sections: Vec<Section> = sections.map(|(at, bytes)| (at, bytes.into())).collect();
        let save = |(index, section): (usize, &Section)| {
            let path = folder.path().join(index.to_string());
            fs::write(&path, &section.1).expect("room");
            (CString::new(path.into_os_string().into_vec()).expect("no NUL"), section.clone())
        };
        let mut code = Self {
            files: sections.iter().enumerate().map(save).collect(),
            placed: sections.clone(),
            memory: Rc::new(sections),
            // SAFETY: each name is null or a string.
            images: unsafe { [pt_image_alloc(c"first".as_ptr()), pt_image_alloc(ptr::null())] },
            // SAFETY: as above.
            cache: Box::into_raw(unsafe { pt_iscache_alloc(c"cache".as_ptr()) }),
            _folder: folder,
        };
        for image in code.images {
            if one_in(rng, 3) {
                code.set_callback(rng, image)?;
            } else {
                (0..parts.len()).try_for_each(|index| code.add(rng, image, index, ptr::null()))?;
            }
        }
        Ok(code)
    }

    /// Null stands for a decoder's own.
    pub(super) fn any_image(&self, rng: &mut Rng) -> *mut pt_image {
        if one_in(rng, 20) { ptr::null_mut() } else { pick(rng, &self.images) }
    }

    /// Whether `byte` has ever been at `address`.
    pub(super) fn has_had(&self, address: u64, byte: u8) -> bool {
        self.placed.iter().any(|section| bytes_at(section, address).first() == Some(&byte))
    }

    /// Changes one of the images, or `decoders`, which is that of a decoder or null.
    pub(super) fn call(&mut self, rng: &mut Rng, decoders: *mut pt_image) -> Verdict {
        let image = if rng.bool() { decoders } else { self.any_image(rng) };
        let Some(index) = rng.choice(0..self.files.len()) else { return Ok(()) };
        let [cr3, vmcs] = [(); 2].map(|()| pick(rng, &[u64::MAX, u64::MAX, 0, 0x1000, 0xa000]));
        let asid = pt_asid { size: pick(rng, &[24, 24, 16, 8]), cr3, vmcs };
        let asid = if rng.bool() { &raw const asid } else { ptr::null() };
        // SAFETY: each pointer is null or valid.
        let status = unsafe {
            match rng.u8(..12) {
                0 => pt_image_remove_by_asid(image, asid),
                1 => pt_image_remove_by_filename(image, self.files[index].0.as_ptr(), asid),
                2 => pt_image_copy(image, self.any_image(rng)),
                3 => pt_image_add_cached(image, self.cache, rng.i32(-1..9), asid),
                4 => pt_image_set_callback(image, None, ptr::null_mut()),
                5 => pt_iscache_set_limit(self.cache, mutate::number(rng, 0)),
                6 | 7 => return self.set_callback(rng, image),
                _ => return self.add(rng, image, index, asid),
            }
        };
        std::hint::black_box((
            // SAFETY: as above.
            pt_image_name(unsafe { image.as_ref() }),
            // SAFETY: as above.
            pt_iscache_name(unsafe { self.cache.as_ref() }),
        ));
        known(status).map(drop)
    }

    /// Adds the file at `index`: mostly all of it, at its own address.
    fn add(
        &mut self,
        rng: &mut Rng,
        image: *mut pt_image,
        index: usize,
        asid: *const pt_asid,
    ) -> Verdict {
        let (name, (base, bytes)) = &self.files[index];
        let (mut offset, mut size, mut base) = (0, u64::MAX, *base);
        if one_in(rng, 6) {
            let stretch = mutate::stretch(rng, bytes.len());
            (offset, size) = (mostly(rng, stretch.start as u64), mostly(rng, stretch.len() as u64));
        }
        if one_in(rng, 10) {
            base = mutate::number(rng, base);
            self.placed.push((base, Rc::clone(bytes)));
        }
        let (name, address) = (name.as_ptr(), base.wrapping_add(offset));
        if rng.bool() {
            // SAFETY: each pointer is null or valid.
            return known(unsafe { pt_image_add_file(image, name, offset, size, asid, address) })
                .map(drop);
        }
        let (mut read, skip) = ([0; 32], mostly(rng, 0));
        // SAFETY: as above, and the buffer has that size.
        let count = unsafe {
            let isid = known(pt_iscache_add_file(self.cache, name, offset, size, address))?;
            known(pt_image_add_cached(image, self.cache, isid, asid))?;
            let from = address.wrapping_add(skip);
            known(pt_iscache_read(self.cache, read.as_mut_ptr(), 32, isid, from))?
        };
        let Ok(count) = usize::try_from(count) else { return Ok(()) };
        let expected = bytes.get((offset + skip) as usize..).and_then(|rest| rest.get(..count));
        same("the cache reads other bytes than the file has", Some(&read[..count]), expected)
    }

    fn set_callback(&self, rng: &mut Rng, image: *mut pt_image) -> Verdict {
        let callback = if one_in(rng, 4) { read_memory::<2> } else { read_memory::<64> };
        let context = Rc::as_ptr(&self.memory).cast_mut().cast();
        // SAFETY: the image is null or valid, and the memory outlives all images and decoders.
        known(unsafe { pt_image_set_callback(image, Some(callback), context) }).map(drop)
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        // SAFETY: `new` has allocated them.
        unsafe {
            pt_iscache_free(Some(Box::from_raw(self.cache)));
            self.images.into_iter().for_each(|image| pt_image_free(image));
        }
    }
}

fn bytes_at((start, bytes): &Section, address: u64) -> &[u8] {
    bytes.get(address.wrapping_sub(*start) as usize..).unwrap_or_default()
}

/// Gives up to `MOST` bytes.
unsafe extern "C-unwind" fn read_memory<const MOST: usize>(
    buffer: *mut u8,
    size: usize,
    _: *const pt_asid,
    address: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: `set_callback` has passed this.
    let sections = unsafe { &*context.cast::<Vec<Section>>() };
    let found = sections.iter().map(|it| bytes_at(it, address)).rfind(|rest| !rest.is_empty());
    let Some(rest) = found else { return -(pte_nomap as c_int) };
    let count = rest.len().min(size).min(MOST);
    // SAFETY: the library has room for `size` bytes.
    unsafe { buffer.copy_from_nonoverlapping(rest.as_ptr(), count) };
    count as c_int
}
