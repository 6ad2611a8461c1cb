//! The part of a file that a section holds.

use crate::{
    abi::{
        Failure,
        pt_error_code::{pte_bad_file, pte_invalid},
    },
    boundary::lock,
};
use libipt::Bytes;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::{
    ffi::{CStr, OsStr},
    fs::File,
    io::{self, Read},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
    sync::{Arc, Mutex, Weak},
};

/// A process can have only about 65,000 mappings, and a JIT runtime may have as many small files.
const LARGEST_READ: u64 = 64 << 10;

/// The files that any section holds.
static LOADED: Mutex<FxHashMap<FileId, Weak<Content>>> =
    Mutex::new(FxHashMap::with_hasher(FxBuildHasher));

/// The device, inode, size and time of change.
type FileId = [u64; 5];

struct Content {
    id: FileId,
    bytes: Bytes,
}

impl Drop for Content {
    fn drop(&mut self) {
        let mut loaded = lock(&LOADED);
        // A later load may have taken its place.
        if loaded.get(&self.id).is_some_and(|content| content.strong_count() == 0) {
            loaded.remove(&self.id);
        }
        // A program that has freed all its images must find no leak, even after `dlclose`.
        if loaded.is_empty() {
            loaded.shrink_to_fit();
        }
    }
}

struct Share(Arc<Content>);

impl AsRef<[u8]> for Share {
    fn as_ref(&self) -> &[u8] {
        &self.0.bytes
    }
}

/// All of a regular file, which outlasts its deletion. Equal loads share their memory, but not what
/// decoders learn about them, since a mapped file may have been rewritten.
pub(super) fn load(name: &CStr) -> Result<Bytes, Failure> {
    let path = Path::new(OsStr::from_bytes(name.to_bytes()));
    // Opening a pipe would wait for its writer.
    let content = path.is_file().then(|| File::open(path).and_then(content_of).ok());
    let content = content.flatten().ok_or(pte_bad_file)?;
    Ok(Bytes::from_owner(Share(content)))
}

fn content_of(mut file: File) -> io::Result<Arc<Content>> {
    let it = file.metadata()?;
    let id = [it.dev(), it.ino(), it.len(), it.mtime() as u64, it.mtime_nsec() as u64];
    let known = lock(&LOADED).get(&id).and_then(Weak::upgrade);
    let new = |bytes| Arc::new(Content { id, bytes });
    let content = if it.len() <= LARGEST_READ {
        // Its time of change is too coarse to tell whether it is still the same.
        let mut read = Vec::new();
        file.read_to_end(&mut read)?;
        known.filter(|known| known.bytes[..] == read[..]).unwrap_or_else(|| new(read.into()))
    } else {
        known.map_or_else(|| Bytes::map(&file).map(new), Ok)?
    };
    lock(&LOADED).insert(id, Arc::downgrade(&content));
    Ok(content)
}

/// At most `size` bytes of `file` from `offset` on, which must lie within it.
pub(super) fn section_of(file: &Bytes, offset: u64, size: u64) -> Result<Bytes, Failure> {
    let start = usize::try_from(offset).ok().filter(|&it| it < file.len()).ok_or(pte_invalid)?;
    Ok(file.slice(start..).slice(..usize::try_from(size).unwrap_or(usize::MAX)))
}
