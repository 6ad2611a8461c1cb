//! The modules of a bundle: ELF files that are mapped whole, as a loader would.

use crate::{
    BuildId, CodeFile, CodeSpace, Elf, Problem,
    files::{path_of, resolve_within},
    perf::{CodeSearch, Contents, history::RecordedFile, search::Candidates},
};
use libipt::image::Span;
use object::Object;
use std::{io, path::Path, sync::Arc};

/// Only the file says how large a module is. One that is missing is taken to reach up to the next
/// module, but no further than this.
pub(super) const MAX_ASSUMED_SIZE: u64 = 256 << 20;

/// Finds a module, of which the bundle may have a `copy`.
pub(crate) fn find(
    recorded: &RecordedFile,
    copy: Option<&str>,
    search: &CodeSearch,
    data: &Contents,
) -> CodeFile {
    let folder = data.directory().unwrap_or(".".as_ref());
    let mut candidates = Candidates::new(search, recorded);
    if let Some(vmlinux) = search.vmlinux.as_ref().filter(|_| data.settings.kernel) {
        candidates.consider(|| open(vmlinux, recorded));
    }
    for path in copy.map(Into::into).into_iter().chain([path_of(&recorded.name)]) {
        match &search.sysroot {
            None => candidates.consider(|| open(&folder.join(&path), recorded)),
            Some(root) => {
                if path.is_relative() {
                    candidates.consider(|| open(&resolve_within(folder, &path)?, recorded));
                }
                candidates.consider(|| open(&resolve_within(root, &path)?, recorded));
            }
        }
    }
    candidates.consider_cache("elf");
    candidates.finish(Problem::Missing)
}

fn open(path: &Path, recorded: &RecordedFile) -> io::Result<CodeFile> {
    let mut file = CodeFile::open(path)?;
    Elf::parse(file.clone()).map_err(io::Error::other)?;
    if file.build_id.is_none() && recorded.build_id.is_some_and(|id| id.as_bytes().len() == 4) {
        file.build_id = file.bytes().and_then(|bytes| checksum_as_id(bytes));
    }
    Ok(file)
}

/// lldb's uuid for a file without a build id: the CRC in its debug link, or else its own.
fn checksum_as_id(file: &[u8]) -> Option<BuildId> {
    let link = object::File::parse(file).ok().and_then(|file| file.gnu_debuglink().ok()?);
    BuildId::new(&link.map_or_else(|| crc32fast::hash(file), |(_, crc)| crc).to_le_bytes())
}

/// Maps a module so that its first segment starts where `span` does.
pub(crate) fn map(space: &mut CodeSpace, span: Span<Arc<CodeFile>>) {
    let Ok(elf) = Elf::parse(Arc::clone(&span.file)) else { return space.insert(span) };
    let Some(first) = elf.segments().first() else { return };
    for segment in elf.segments() {
        // vmlinux links its per-CPU data below its first segment, at address 0.
        let distance = segment.address.checked_sub(first.address);
        if let Some(address) = distance.and_then(|distance| span.first.checked_add(distance)) {
            space.map(address, Arc::clone(&span.file), segment.offset, segment.size);
        }
    }
}
