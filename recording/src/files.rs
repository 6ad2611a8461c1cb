//! Opening files whose names cannot be trusted.

use libipt::Bytes;
use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

/// Maps the regular file at `path` into memory.
///
/// # Errors
/// Anything else is refused before it is opened, since opening a pipe or a device can block or
/// have effects.
pub fn map_file(path: impl AsRef<Path>) -> io::Result<Bytes> {
    if !fs::metadata(&path)?.is_file() {
        return Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file"));
    }
    Bytes::map(&File::open(path)?)
}

/// Copies all of `input` to a nameless temporary file and maps that, for piped input that cannot
/// be decoded in the order in which it arrives.
///
/// # Errors
/// Reading failed, or the temporary directory is full.
pub fn spool(mut input: impl Read) -> io::Result<Bytes> {
    let mut file = tempfile::tempfile()?;
    io::copy(&mut input, &mut file)?;
    Bytes::map(&file)
}

/// The path that a recorded name stands for.
pub(crate) fn path_of(name: &[u8]) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(name).into();
    #[cfg(not(unix))]
    return String::from_utf8_lossy(name).into_owned().into();
}

/// Keeps a pass over a large mapped file from filling memory: call it with each range read.
pub(crate) fn evict_passed(bytes: &Bytes, read: std::ops::Range<usize>) {
    const STEP: usize = 4 << 20;
    let (from, to) = (read.start / STEP, read.end / STEP);
    if from < to {
        bytes.slice(from * STEP..to * STEP).evict();
    }
}
