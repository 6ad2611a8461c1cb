//! The table of mapped files, and which of them each build id describes.
//!
//! perf reads the build ids in the header when the recording ends, by path. So if several files
//! had one path, the id describes only the one that was there last.

use super::{FileId, FileKind, Inode, RecordedFile};
use crate::{
    perf::{features::Features, kernel},
    record::Mmap,
};
use foldhash::HashMap;
use libipt::image::{Span, Spans};

/// The time of a record and, for those without one, its number.
pub(super) type Moment = (u64, usize);

/// Files, each once.
#[derive(Default)]
pub(super) struct Files {
    pub(super) list: Vec<RecordedFile>,
    ids: HashMap<RecordedFile, FileId>,
    /// The program or library that each process mapped last.
    programs: HashMap<u32, FileId>,
}

impl Files {
    pub(super) fn id_of(&mut self, file: RecordedFile) -> FileId {
        *self.ids.entry(file).or_insert_with_key(|file| {
            self.list.push(file.clone());
            self.list.len() - 1
        })
    }

    /// `span`, with what the earlier mappings of process `pid` tell about it.
    pub(super) fn in_context(
        &mut self,
        pid: u32,
        span: Span<FileId>,
        mapped: &Spans<FileId>,
    ) -> Span<FileId> {
        let file = &self.list[span.file];
        if file.is_program() {
            self.programs.insert(pid, span.file);
        }
        let kind = match &file.kind {
            FileKind::LowVdso { build_ids, .. } => {
                let program = self.programs.get(&pid).copied();
                Some(FileKind::LowVdso { program, build_ids: build_ids.clone() })
            }
            kind if *kind == FileKind::HugePages || file.is_bare_memory() => mapped
                .overlapping(span.first, span.last)
                .filter_map(|old| self.cover_of(old))
                .last(),
            _ => None,
        };
        let file = kind.map(|kind| RecordedFile { kind, ..file.clone() });
        span.with_file(file.map_or(span.file, |file| self.id_of(file)))
    }

    /// The kind of memory that is mapped over `old`, if a program's code is or was there.
    fn cover_of(&self, old: &Span<FileId>) -> Option<FileKind> {
        let file = &self.list[old.file];
        match file.kind {
            FileKind::Cover { .. } => Some(file.kind.clone()),
            _ if file.is_program() => {
                Some(FileKind::Cover { file: old.file, address: old.first, offset: old.offset })
            }
            _ => None,
        }
    }
}

/// The files as the records name them, before the header is taken into account.
#[derive(Default)]
pub(super) struct Sightings {
    files: Files,
    /// When each file was first and last mapped.
    times: Vec<(Moment, Moment)>,
}

impl Sightings {
    pub(super) fn add(&mut self, file: RecordedFile, now: Moment) -> FileId {
        let id = self.files.id_of(file);
        self.times.resize(self.files.list.len(), (now, now));
        let (first, last) = self.times[id];
        self.times[id] = (first.min(now), last.max(now));
        id
    }

    pub(super) fn path(&self, id: FileId) -> &[u8] {
        self.files.list[id].path()
    }

    /// The files with their build ids, and the new id of each.
    pub(super) fn resolve(self, features: &Features) -> (Files, Vec<FileId>) {
        let mut namesakes = HashMap::<&[u8], Vec<Sighting>>::default();
        for (file, &(first, last)) in self.files.list.iter().zip(&self.times) {
            if let Some(inode) = file.inode {
                let sighting = Sighting { inode, is_deleted: file.is_deleted(), first, last };
                namesakes.entry(file.path()).or_default().push(sighting);
            }
        }
        let survivors: HashMap<_, _> =
            namesakes.iter().map(|(&path, sightings)| (path, survivor(sightings))).collect();

        let mut resolved = Files::default();
        let resolve = |file: &RecordedFile| {
            let mut file = file.clone();
            let name = kernel::name_in_build_ids(&file.name);
            let listed = features.build_ids.get(name).map_or(&[][..], Vec::as_slice);
            if let (Some(inode), false) = (file.inode, file.is_deleted()) {
                // Several build ids for a path come from containers, and do not say which is whose.
                let survivor = survivors[file.path()].filter(|_| listed.len() <= 1);
                let survivor = survivor.filter(|survivor| survivor.is_same_file(&inode));
                file.is_superseded = survivor.is_none();
                file.inode = survivor.or(file.inode);
            }
            if let FileKind::LowVdso { build_ids, .. } = &mut file.kind {
                let names = ["[vdso32]", "[vdsox32]", "[vdso]"].map(str::as_bytes);
                let lists = names.into_iter().filter_map(|name| features.build_ids.get(name));
                *build_ids = lists.flatten().copied().collect();
            } else if !file.is_superseded {
                file.build_id = file.build_id.or(listed.last().copied());
            }
            resolved.id_of(file)
        };
        let ids = self.files.list.iter().map(resolve).collect();
        (resolved, ids)
    }
}

/// One of the files that were mapped under a path.
struct Sighting {
    inode: Inode,
    is_deleted: bool,
    first: Moment,
    last: Moment,
}

/// The file that had the path at the end, if the records show that it took the place of all others.
/// Files on different devices, or in use by turns, are those of different containers instead.
fn survivor(sightings: &[Sighting]) -> Option<Inode> {
    let named = || sightings.iter().filter(|sighting| !sighting.is_deleted);
    let latest = named().max_by_key(|sighting| sighting.last)?;
    let gives_way =
        |other: &Sighting| match (other.inode.is_same_file(&latest.inode), other.is_deleted) {
            (true, true) => other.last < latest.last,
            (false, false) => {
                other.inode.device == latest.inode.device && other.last < latest.first
            }
            _ => true,
        };
    sightings.iter().all(gives_way).then_some(latest.inode)
}

/// The file that a record maps.
pub(super) fn recorded_in(mmap: &Mmap<'_>, in_kernel: bool) -> RecordedFile {
    const MAP_HUGETLB: u32 = 0x4_0000;
    let mut file = RecordedFile::new(mmap.name, mmap.build_id, FileKind::Plain);
    if in_kernel {
        file.kind = FileKind::Kernel;
    } else if mmap.build_id.is_some() || file.is_anonymous() {
        // A build id takes the place of the inode, and memory has none that matters.
    } else if mmap.name == b"[vdso]" && mmap.address >> 32 == 0 {
        file.kind = FileKind::LowVdso { program: None, build_ids: Vec::new() };
    } else if mmap.details.is_some_and(|it| it.flags & MAP_HUGETLB != 0)
        || mmap.name.starts_with(b"/dev/hugepages/")
    {
        file.kind = FileKind::HugePages;
    } else {
        file.inode = mmap.details.filter(|it| it.inode != 0).map(|it| Inode {
            device: (it.major, it.minor),
            number: it.inode,
            generation: it.generation,
        });
    }
    file
}
