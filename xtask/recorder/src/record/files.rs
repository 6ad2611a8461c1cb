//! The mapped files: their recorded paths, their build ids, and the copy of the vdso.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::fs::{FileExt, symlink},
    path::{Path, PathBuf},
};

use anyhow::Context;
use object::Object;

use super::{Options, procfs};
use crate::perf::{Mapping, PerfData, Task};

const VDSO: &str = "[vdso]";

pub(super) struct Files {
    sysroot: Option<PathBuf>,
    build_id_cache: Option<PathBuf>,
    seen: HashSet<String>,
}

impl Files {
    pub(super) fn new(options: &Options) -> anyhow::Result<Self> {
        let resolve = |root: &PathBuf| {
            root.canonicalize().with_context(|| format!("cannot open {}", root.display()))
        };
        Ok(Self {
            sysroot: options.sysroot.as_ref().map(resolve).transpose()?,
            build_id_cache: options.build_id_cache.clone(),
            seen: HashSet::new(),
        })
    }

    /// The name that the recording has for `path`.
    pub(super) fn recorded_path(&self, path: &Path) -> String {
        let in_sysroot = || {
            let resolved = path.canonicalize().ok()?;
            Some(Path::new("/").join(resolved.strip_prefix(self.sysroot.as_ref()?).ok()?))
        };
        in_sysroot().as_deref().unwrap_or(path).to_string_lossy().into_owned()
    }

    /// Notes the build id of what `task` has mapped, and returns the mapping to record, if any.
    pub(super) fn note(
        &mut self,
        task: Task,
        mapping: Mapping,
        data: &mut PerfData,
    ) -> anyhow::Result<Option<Mapping>> {
        let is_vdso = mapping.path == VDSO;
        let path = self.recorded_path(mapping.path.as_ref());
        match &self.build_id_cache {
            None if is_vdso => return Ok(None),
            _ if !self.seen.insert(path.clone()) => {}
            Some(cache) if is_vdso => {
                let mut image = vec![0; mapping.len as usize];
                procfs::memory(task.tid)?.read_exact_at(&mut image, mapping.address)?;
                let id = build_id(&image).context("the vdso has no build id")?;
                cache_vdso(cache, &id, &image)
                    .with_context(|| format!("cannot copy the vdso to {}", cache.display()))?;
                data.build_id(&path, &id);
            }
            // Anonymous memory, and files of other formats, have no build id.
            _ => {
                if let Some(id) = fs::read(&mapping.path).ok().and_then(|file| build_id(&file)) {
                    data.build_id(&path, &id);
                }
            }
        }
        Ok(Some(Mapping { path, ..mapping }))
    }
}

fn build_id(elf: &[u8]) -> Option<Vec<u8>> {
    Some(object::File::parse(elf).ok()?.build_id().ok()??.to_vec())
}

/// Stores `[vdso]/ID/vdso`, and links to its folder from `.build-id`.
fn cache_vdso(cache: &Path, id: &[u8], image: &[u8]) -> io::Result<()> {
    let id: String = id.iter().map(|byte| format!("{byte:02x}")).collect();
    let folder = Path::new(VDSO).join(&id);
    fs::create_dir_all(cache.join(&folder))?;
    let copy = cache.join(&folder).join("vdso");
    if !copy.exists() {
        fs::write(copy, image)?;
    }
    let (first, rest) = id.split_at(id.len().min(2));
    let links = cache.join(".build-id").join(first);
    fs::create_dir_all(&links)?;
    match symlink(Path::new("../..").join(folder), links.join(rest)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        result => result,
    }
}
