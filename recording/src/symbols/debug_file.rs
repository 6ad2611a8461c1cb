//! Finding the file that a stripped program's symbols and line tables were moved to.

use super::elf_file;
use crate::{
    CodeFile,
    code_search::CodeSearch,
    files::{path_of, resolve_within},
};
use object::Object;
use std::path::{self, Path, PathBuf};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// The debug file of `file`. One from another build is never used.
pub(super) fn find(file: &CodeFile, search: &CodeSearch) -> Option<CodeFile> {
    by_build_id(file, search).or_else(|| by_link(file, search))
}

/// Where a path on the traced machine is on this one.
fn local(path: &Path, search: &CodeSearch) -> Option<PathBuf> {
    match &search.sysroot {
        Some(root) => resolve_within(root, path).ok(),
        None => Some(path.into()),
    }
}

fn open_all(paths: impl IntoIterator<Item = Option<PathBuf>>) -> impl Iterator<Item = CodeFile> {
    paths.into_iter().flatten().filter_map(|path| CodeFile::open(path).ok())
}

fn by_build_id(file: &CodeFile, search: &CodeSearch) -> Option<CodeFile> {
    let id = file.build_id()?;
    let hex = id.to_string();
    let entry = format!(".build-id/{}/{}", &hex[..2], &hex[2..]);
    let in_cache = format!("{entry}/debug");
    let paths = [
        local(format!("{SYSTEM_DIRECTORY}/{entry}.debug").as_ref(), search),
        search.build_id_cache.as_ref().map(|cache| cache.join(&in_cache)),
        search.sysroot.as_ref().and_then(|_| local(&Path::new(".debug").join(&in_cache), search)),
    ];
    open_all(paths).find(|candidate| candidate.build_id() == Some(id))
}

/// `.gnu_debuglink` holds a file name and that file's checksum.
fn by_link(file: &CodeFile, search: &CodeSearch) -> Option<CodeFile> {
    let (name, checksum) = elf_file::parse(file)?.gnu_debuglink().ok()??;
    let name = path_of(name);
    let name = Path::new(name.file_name()?);

    let directory = file.path()?.parent()?;
    let in_sysroot = search.sysroot.as_ref().and_then(|root| directory.strip_prefix(root).ok());
    let beside = |name: &Path| match in_sysroot {
        Some(directory) => local(&directory.join(name), search),
        None => Some(directory.join(name)),
    };
    let mirrored = |directory: &Path| {
        let relative = directory.strip_prefix("/").unwrap_or(directory);
        local(&Path::new(SYSTEM_DIRECTORY).join(relative).join(name), search)
    };
    let paths = [
        beside(name),
        beside(&Path::new(".debug").join(name)),
        in_sysroot.map_or_else(|| mirrored(path::absolute(file.path()?).ok()?.parent()?), mirrored),
        // The local copy may come from the build-id cache, or be reached through a link.
        Path::new(file.name()).parent().and_then(mirrored),
    ];
    open_all(paths).find(|candidate| match (candidate.build_id(), file.build_id()) {
        // The link may name a file just like the program itself, in another directory.
        _ if candidate.path() == file.path() => false,
        (Some(found), Some(wanted)) => found == wanted,
        _ => candidate.bytes().is_some_and(|bytes| crc32fast::hash(bytes) == checksum),
    })
}
