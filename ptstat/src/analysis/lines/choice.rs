//! Which of the files that ran are the user's own.

use super::binary::CountedBinary;
use crate::analysis::file_names;
use libipt_recording::{CodeFile, symbols::Binary};
use std::{cmp::Reverse, fs, path::Path};

/// Where a distribution puts its programs and libraries.
const SYSTEM_FOLDERS: [&str; 11] = [
    "/bin/",
    "/sbin/",
    "/lib/",
    "/lib32/",
    "/lib64/",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/lib/",
    "/usr/lib32/",
    "/usr/lib64/",
    "/usr/libexec/",
];

/// Whether a user who types `name` means `file`: it is the path on the traced machine, the end of
/// that, or a path of the file here.
pub(crate) fn is_called(file: &CodeFile, name: &Path) -> bool {
    let real = |path: &Path| fs::canonicalize(path).ok();
    Path::new(file.name()).ends_with(name)
        || file.path().and_then(real).is_some_and(|path| Some(path) == real(name))
}

/// Whether the user may have built it. The kernel and the vdso have names in brackets.
pub(crate) fn is_own(binary: &Binary) -> bool {
    let name = binary.file().name();
    binary.is_linked()
        && !name.starts_with('[')
        && !SYSTEM_FOLDERS.iter().any(|folder| name.starts_with(folder))
}

pub(crate) fn is_program(binary: &CountedBinary) -> bool {
    binary.is_linked() && file_names::is_program(binary.name())
}

/// Programs come before libraries, and then those that ran more instructions.
pub(crate) fn sort(binaries: &mut [CountedBinary]) {
    binaries.sort_by_cached_key(|it| (!is_program(it), Reverse(it.total()), it.name().to_owned()));
}

/// Splits `binaries` into those that the user most likely means and the others, each in
/// [order](sort). They are the user's own or, without any, the busiest program of the system.
pub(crate) fn split(mut binaries: Vec<CountedBinary>) -> [Vec<CountedBinary>; 2] {
    sort(&mut binaries);
    let (mut meant, mut others): (Vec<_>, Vec<_>) = binaries.into_iter().partition(|it| is_own(it));
    if meant.is_empty() && others.first().is_some_and(is_program) {
        meant.push(others.remove(0));
    }
    [meant, others]
}
