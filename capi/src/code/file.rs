//! The part of a file that a section holds.

use crate::abi::{
    Failure,
    pt_error_code::{pte_bad_file, pte_invalid},
};
use libipt::Bytes;
use std::{
    ffi::{CStr, OsStr},
    fs::{self, File, Metadata},
    os::unix::{ffi::OsStrExt, fs::MetadataExt},
    path::Path,
};

/// A process can have only about 65,000 mappings, and a JIT runtime may have as many small files.
const LARGEST_READ: u64 = 64 << 10;

/// A regular file that has not been opened yet.
pub(super) struct CodeFile<'a> {
    path: &'a Path,
    metadata: Metadata,
}

/// Equal for as long as a file has the same content, as far as the system shows that.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct FileId([u64; 3], [i64; 2]);

impl<'a> CodeFile<'a> {
    pub(super) fn find(name: &'a CStr) -> Result<Self, Failure> {
        let path = Path::new(OsStr::from_bytes(name.to_bytes()));
        // Opening a pipe would wait for its writer.
        let metadata = fs::metadata(path).ok().filter(Metadata::is_file).ok_or(pte_bad_file)?;
        Ok(Self { path, metadata })
    }

    pub(super) fn id(&self) -> FileId {
        let it = &self.metadata;
        FileId([it.dev(), it.ino(), it.len()], [it.mtime(), it.mtime_nsec()])
    }

    /// All of it, which outlasts its deletion.
    pub(super) fn load(&self) -> Result<Bytes, Failure> {
        let bytes = match self.metadata.len() {
            ..=LARGEST_READ => fs::read(self.path).map(Bytes::from),
            _ => File::open(self.path).and_then(|file| Bytes::map(&file)),
        };
        bytes.map_err(|_| pte_bad_file.into())
    }
}

/// At most `size` bytes of `file` from `offset` on, which must lie within it.
pub(super) fn section_of(file: &Bytes, offset: u64, size: u64) -> Result<Bytes, Failure> {
    let start = usize::try_from(offset).ok().filter(|&it| it < file.len()).ok_or(pte_invalid)?;
    Ok(file.slice(start..).slice(..usize::try_from(size).unwrap_or(usize::MAX)))
}
