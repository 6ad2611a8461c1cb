//! Whether the file at a recorded path may be another than the one that ran.

use super::{
    CodeSearch, Contents,
    history::{Inode, RecordedFile},
};
use std::{fs::Metadata, path::Path, time::SystemTime};

/// What the local file system knows about a file.
struct Local {
    device: (u32, u32),
    number: u64,
    written: SystemTime,
    /// Renaming the file counts as a change too.
    changed: SystemTime,
}

/// Whether neither the file at `path` nor the header's build id for it can be trusted. If it was
/// written after the recording, `is_rewritten` says whether that may have changed what was in it.
pub(super) fn is_in_doubt(
    recorded: &RecordedFile,
    path: &Path,
    search: &CodeSearch,
    data: &Contents,
    is_rewritten: impl FnOnce() -> bool,
) -> bool {
    let Some(Inode { device, number, .. }) = recorded.inode else { return false };
    // The inode of a copy, under a sysroot or on another machine, means nothing.
    let is_original = search.sysroot.is_none() && data.is_from_this_machine();
    let local = is_original.then(|| Local::of(&path.metadata().ok()?)).flatten();
    let Some(local) = local.filter(|local| local.device == device) else {
        return recorded.is_superseded;
    };
    let own = data.path.as_ref().and_then(|path| path.metadata().ok());
    let began = own.as_ref().and_then(|own| own.created().ok());
    let ended = own.as_ref().and_then(|own| own.modified().ok());

    if recorded.is_superseded {
        // A new file can get the number of the one that it replaces, but this one is older.
        local.number != number || began.is_none_or(|began| local.changed >= began)
    } else if recorded.build_id.is_some() {
        // The build id vouches for any copy, unless perf read it from a file that came meanwhile.
        let came_meanwhile = |(began, ended)| (began..ended).contains(&local.changed);
        local.number != number && began.zip(ended).is_some_and(came_meanwhile)
    } else {
        local.number != number || ended.is_some_and(|ended| local.written > ended && is_rewritten())
    }
}

impl Local {
    #[cfg(target_os = "linux")]
    fn of(metadata: &Metadata) -> Option<Self> {
        use std::{os::unix::fs::MetadataExt, time::Duration};
        // The layout of Linux's dev_t, whose major number has 12 bits and whose minor has 20.
        let device = metadata.dev() as u32;
        let device = (device >> 8 & 0xfff, device & 0xff | device >> 12 & !0xff);
        let seconds = metadata.ctime().try_into().ok()?;
        let changed = Duration::new(seconds, metadata.ctime_nsec().try_into().ok()?);
        Some(Self {
            device,
            number: metadata.ino(),
            written: metadata.modified().ok()?,
            changed: SystemTime::UNIX_EPOCH.checked_add(changed)?,
        })
    }

    #[cfg(not(target_os = "linux"))]
    fn of(_: &Metadata) -> Option<Self> {
        None
    }
}
