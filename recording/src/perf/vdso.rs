//! Finding the vdso, of which a kernel has one for each kind of process.

use super::{CodeSearch, Contents, history::RecordedFile, search::Candidates};
use crate::{BuildId, CodeFile, Elf, Problem};
use std::io;

/// The vdso of a 64-bit process, or one whose mapping has a build id.
pub(super) fn find(recorded: &RecordedFile, search: &CodeSearch, data: &Contents) -> CodeFile {
    let mut candidates = Candidates::new(search, recorded);
    candidates.consider_cache("vdso");
    // perf leaves build ids out of a pipe, which is usually read where it is written.
    if recorded.name == b"[vdso]" && (recorded.build_id.is_some() || data.is_from_this_machine()) {
        candidates.consider(own_vdso);
    }
    candidates.forget_other_builds();
    candidates.finish(Problem::NoVdso)
}

/// The one of the vdsos with `build_ids` that is for the same kind of process as `program`.
///
/// The copies under /lib/modules will not do, as the kernel patches the entry for system calls.
pub(super) fn find_for(
    program: Option<&CodeFile>,
    build_ids: &[BuildId],
    recorded: &RecordedFile,
    search: &CodeSearch,
    data: &Contents,
) -> CodeFile {
    let wanted = program.and_then(Elf::abi_of);
    let ids = build_ids.iter().copied().map(Some).chain(build_ids.is_empty().then_some(None));
    let mut candidates =
        ids.map(|build_id| find(&RecordedFile { build_id, ..recorded.clone() }, search, data));
    let found = candidates.find(|vdso| wanted.is_some() && Elf::abi_of(vdso) == wanted);
    found.unwrap_or_else(|| Candidates::new(search, recorded).finish(Problem::NoVdso32))
}

/// The vdso of this process, which all 64-bit processes on this kernel share.
fn own_vdso() -> io::Result<CodeFile> {
    use io::{Read, Seek};
    let read = || {
        let maps = std::fs::read_to_string("/proc/self/maps").ok()?;
        let line = maps.lines().find(|line| line.ends_with(" [vdso]"))?;
        let mut bounds = line.split(['-', ' ']).map(|hex| u64::from_str_radix(hex, 16).ok());
        let (start, end) = (bounds.next()??, bounds.next()??);
        let (mut memory, mut bytes) = (std::fs::File::open("/proc/self/mem").ok()?, Vec::new());
        memory.seek(io::SeekFrom::Start(start)).ok()?;
        memory.take(end.checked_sub(start)?).read_to_end(&mut bytes).ok()?;
        Some(CodeFile::from_bytes("[vdso]", bytes))
    };
    read().ok_or(io::ErrorKind::NotFound.into())
}
