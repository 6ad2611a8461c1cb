//! Finding the file that a stripped program's symbols and line tables were moved to.

use super::{dwarf, elf_file};
use crate::{
    BuildId, CodeFile, Elf,
    code_search::CodeSearch,
    fields::until_nul,
    files::{path_of, resolve_within},
};
use addr2line::gimli::{EndianSlice, LittleEndian, Reader};
use lzma_rust2::XzReader;
use object::{Object, ObjectSection};
use std::{
    fs,
    io::Read,
    path::{self, Path, PathBuf},
};

const SYSTEM_DIRECTORY: &str = "/usr/lib/debug";

/// `.gnu_debugdata` is ignored if it would grow beyond either of these. It holds only symbols,
/// which shrink to a twentieth at best; a small one is mostly padding.
const MAX_EMBEDDED_SIZE: u64 = 256 << 20;
const MAX_EMBEDDED_EXPANSION: u64 = 1 << 12;
/// `xz -9` needs 65 MiB to unpack.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

/// The debug file of `file`, or else a copy of it with symbols. One from another build is never
/// used.
pub(super) fn find(file: &CodeFile, search: &CodeSearch) -> Option<CodeFile> {
    let id = build_id(file);
    let by_id = id.into_iter().flat_map(|id| open_all(paths_by_build_id(id, search)));
    let by_name = std::iter::once_with(|| open_all(paths_by_name(file, search))).flatten();
    let is_same_build = |candidate: &CodeFile| id.is_some() && build_id(candidate) == id;
    let candidates = by_id
        .filter(is_same_build)
        .chain(std::iter::once_with(|| by_link(file, search)).flatten())
        .chain(by_name.filter(is_same_build));

    let mut with_symbols = None;
    for candidate in candidates.filter(|candidate| candidate.path() != file.path()) {
        if dwarf::is_in(&candidate) {
            return Some(candidate);
        } else if elf_file::has_section(&candidate, ".symtab") {
            with_symbols.get_or_insert(candidate);
        }
    }
    with_symbols
}

/// The file of symbols that is packed into `.gnu_debugdata`, as Fedora and RHEL do.
pub(super) fn embedded(file: &CodeFile) -> Option<CodeFile> {
    let packed = elf_file::parse(file)?.section_by_name(".gnu_debugdata")?.data().ok()?;
    let limit = MAX_EMBEDDED_SIZE.min(packed.len() as u64 * MAX_EMBEDDED_EXPANSION);
    let mut bytes = Vec::new();
    let reader = XzReader::new_mem_limit(packed, false, MAX_XZ_MEMORY_KIB);
    let size = reader.take(limit).read_to_end(&mut bytes).ok()?;
    ((size as u64) < limit).then(|| CodeFile::from_bytes(file.name(), bytes))
}

/// The file to which dwz has moved what `file` has in common with others.
pub(super) fn find_shared(file: &CodeFile, search: &CodeSearch) -> Option<CodeFile> {
    let (name, id) = elf_file::parse(file)?.gnu_debugaltlink().ok()?.or_else(|| debug_sup(file))?;
    let name = path_of(name);
    // A relative name counts from where the debug file really is, and not from a link to it.
    let real = |path: &Path| fs::canonicalize(path).ok();
    let beside = || {
        let directory = real(file.path()?)?.parent()?.to_owned();
        match search.sysroot.as_deref().and_then(real) {
            Some(root) => local(&directory.strip_prefix(root).ok()?.join(&name), search),
            None => Some(directory.join(&name)),
        }
    };
    let in_system = || Some(Path::new(SYSTEM_DIRECTORY).join(".dwz").join(name.file_name()?));
    let by_name = [
        if name.is_absolute() { local(&name, search) } else { beside() },
        in_system().and_then(|path| local(&path, search)),
    ];
    open_all(by_name.into_iter().chain(paths_by_build_id(id, search))).find(|candidate| {
        build_id(candidate) == Some(id) || debug_sup(candidate).is_some_and(|it| it.1 == id)
    })
}

/// The file name and the checksum in `.debug_sup`, which is DWARF 5's form of that link. The shared
/// file has the checksum alone.
fn debug_sup(file: &CodeFile) -> Option<(&[u8], &[u8])> {
    const VERSION_AND_FLAG: usize = 3;
    let section = elf_file::parse(file)?.section_by_name(".debug_sup")?.data().ok()?;
    let name = until_nul(section.get(VERSION_AND_FLAG..)?);
    let rest = section.get(VERSION_AND_FLAG + name.len() + 1..)?;
    let mut rest = EndianSlice::new(rest, LittleEndian);
    let size = rest.read_uleb128().ok()?;
    Some((name, rest.slice().get(..size.try_into().ok()?)?))
}

/// At its full length. A [`BuildId`] has only as much as perf records.
fn build_id(file: &CodeFile) -> Option<&[u8]> {
    file.build_id().and(Elf::whole_build_id_in(file.bytes()?))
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

fn paths_by_build_id(id: &[u8], search: &CodeSearch) -> Vec<Option<PathBuf>> {
    /// No file's name can be this long.
    const MAX_SIZE: usize = 256;
    let hex = |id: &[u8]| id.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let Some((first, rest)) = id.split_at_checked(1).filter(|_| id.len() <= MAX_SIZE) else {
        return Vec::new();
    };
    let entry = |rest| format!(".build-id/{}/{}", hex(first), hex(rest));
    let in_perf_cache = entry(&rest[..rest.len().min(BuildId::MAX_SIZE - 1)]);

    let mut paths =
        vec![local(format!("{SYSTEM_DIRECTORY}/{}.debug", entry(rest)).as_ref(), search)];
    for (in_perf, in_debuginfod) in [("debug", "debuginfo"), ("elf", "executable")] {
        let in_perf = Path::new(&in_perf_cache).join(in_perf);
        paths.extend([
            search.build_id_cache.as_ref().map(|cache| cache.join(&in_perf)),
            search
                .sysroot
                .as_ref()
                .and_then(|_| local(&Path::new(".debug").join(&in_perf), search)),
            search.debuginfod_cache.as_ref().map(|cache| cache.join(hex(id)).join(in_debuginfod)),
        ]);
    }
    paths
}

/// Where perf looks for the debug file of a program that has no link to it.
fn paths_by_name(file: &CodeFile, search: &CodeSearch) -> Vec<Option<PathBuf>> {
    let name = Path::new(file.name());
    let (Ok(relative), Some(base)) = (name.strip_prefix("/"), name.file_name()) else {
        return Vec::new();
    };
    let mirrored = Path::new(SYSTEM_DIRECTORY).join(relative);
    let mut with_extension = mirrored.clone().into_os_string();
    with_extension.push(".debug");
    let paths = [with_extension.into(), mirrored, name.with_file_name(".debug").join(base)];
    paths.iter().map(|path| local(path, search)).collect()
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
    open_all(paths).find(|candidate| match (build_id(candidate), build_id(file)) {
        // The link may name a file just like the program itself, in another directory.
        _ if candidate.path() == file.path() => false,
        (Some(found), Some(wanted)) => found == wanted,
        _ => candidate.bytes().is_some_and(|bytes| crc32fast::hash(bytes) == checksum),
    })
}
