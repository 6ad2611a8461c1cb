//! Finding a copy of the running kernel's memory.

use super::KERNEL;
use crate::{
    CodeFile, Elf, Problem,
    files::{base_name, resolve_within},
    map_file,
    perf::{
        CodeSearch, Contents,
        history::{FileId, FileKind, RecordedFile},
        search::Candidates,
    },
    symbols::kallsyms,
};
use libipt::image::Span;
use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
};

/// The copy that the caller names or, unless it names a vmlinux, the one that belongs to the
/// recording.
pub(super) fn of_recording(search: &CodeSearch, data: &Contents) -> Option<CodeFile> {
    let beside = || {
        let in_directory_form = data.path.as_ref()?.ends_with("data") && search.vmlinux.is_none();
        let directory = data.directory().filter(|_| in_directory_form)?;
        resolve_within(directory, "kcore_dir/kcore".as_ref()).ok()
    };
    Some(open(search.kcore.clone().or_else(beside)?, search))
}

fn open(path: PathBuf, search: &CodeSearch) -> CodeFile {
    let recorded = RecordedFile::new(KERNEL, None, FileKind::Kernel);
    let mut candidates = Candidates::new(search, &recorded);
    candidates.consider(|| CodeFile::open(path));
    candidates.finish(Problem::NoKernel)
}

/// The copy from `perf buildid-cache --kcore` of the kernel that was mapped at `main`, and the
/// mappings of the modules that it lacks. Of several, it is the latest of those that lack fewest.
pub(super) fn in_cache(
    main: &Span<FileId>,
    search: &CodeSearch,
    data: &Contents,
) -> Option<(CodeFile, Vec<Span<FileId>>)> {
    let recorded = &data.history.files[main.file];
    let entry = Path::new("[kernel.kcore]").join(recorded.build_id?.to_string());
    let in_sysroot = |root| resolve_within(root, &Path::new(".debug").join(&entry)).ok();
    let folders = [
        search.build_id_cache.as_ref().map(|cache| cache.join(&entry)),
        search.sysroot.as_deref().and_then(in_sysroot),
    ];
    let times = folders.into_iter().flatten().filter_map(|it| fs::read_dir(it).ok()).flatten();
    let copies = times.flatten().filter(|time| time.file_type().is_ok_and(|it| it.is_dir()));
    let copies = copies.filter_map(|time| {
        let kcore = open(resolve_within(&time.path(), "kcore".as_ref()).ok()?, search);
        Elf::parse(kcore.clone()).ok()?;
        // Another boot of the same build had its code at other addresses.
        let anchor = kallsyms::address_of(&recorded.name[KERNEL.len()..], &kcore)?;
        (Some(anchor) == super::anchor_address(main))
            .then(|| (time.file_name(), kcore, lacking_modules(&time.path(), data)))
    });
    let best = copies.max_by(|a, b| b.2.len().cmp(&a.2.len()).then_with(|| a.0.cmp(&b.0)))?;
    Some((best.1, best.2))
}

/// The recorded modules that the copy in `folder` does not have at the same address.
fn lacking_modules(folder: &Path, data: &Contents) -> Vec<Span<FileId>> {
    let list = resolve_within(folder, "modules".as_ref()).and_then(map_file).unwrap_or_default();
    let list = String::from_utf8_lossy(&list);
    // A line is like `ext4 999424 1 - Live 0xffffffffc0400000`.
    let parse = |line| {
        let mut words = str::split_ascii_whitespace(line);
        let (name, address) = (words.next()?, words.nth(4)?.strip_prefix("0x")?);
        Some((name, u64::from_str_radix(address, 16).ok()?))
    };
    let copied: HashSet<(&str, u64)> = list.lines().filter_map(parse).collect();
    let is_lacking = |span: &Span<FileId>| {
        let path = &data.history.files[span.file].name;
        // perf has the path of its file, such as `/lib/modules/dm-mod.ko.xz`, or else `[dm_mod]`.
        let name = String::from_utf8_lossy(base_name(path)).replace('-', "_");
        let name = name.trim_matches(['[', ']']).split(".ko").next().unwrap_or_default();
        !copied.contains(&(name, span.first))
    };
    super::modules(data).filter(is_lacking).collect()
}
