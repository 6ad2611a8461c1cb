//! Opening files whose names cannot be trusted.

use libipt::Bytes;
use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Component, Path, PathBuf},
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

/// The name of a file without its directory.
pub(crate) fn base_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
}

/// Keeps a pass over a large mapped file from filling memory: call it with each range read.
pub(crate) fn evict_passed(bytes: &Bytes, read: std::ops::Range<usize>) {
    const STEP: usize = 4 << 20;
    let (from, to) = (read.start / STEP, read.end / STEP);
    if from < to {
        bytes.slice(from * STEP..to * STEP).evict();
    }
}

/// Resolves `path` as a process confined to `root` would: `..` stops at the root, and absolute
/// symbolic links start from it. The result has no link below `root`.
pub(crate) fn resolve_within(root: &Path, path: &Path) -> io::Result<PathBuf> {
    /// As in Linux.
    const MAX_LINKS: usize = 40;
    let (mut inside, mut rest, mut links) = (PathBuf::new(), path.to_path_buf(), 0);
    loop {
        let mut components = rest.components();
        let Some(component) = components.next() else { return Ok(root.join(inside)) };
        let mut after = components.as_path().to_path_buf();
        match component {
            Component::Prefix(_) | Component::RootDir => inside.clear(),
            Component::CurDir => {}
            Component::ParentDir => drop(inside.pop()),
            Component::Normal(name) => {
                let local = root.join(&inside).join(name);
                if !fs::symlink_metadata(&local)?.is_symlink() {
                    inside.push(name);
                } else if links == MAX_LINKS {
                    return Err(io::Error::other("too many levels of symbolic links"));
                } else {
                    links += 1;
                    after = fs::read_link(local)?.join(after);
                }
            }
        }
        rest = after;
    }
}
