//! The kernel's code, from a copy of kcore or from vmlinux.

use super::{
    CodeSearch, Contents,
    history::{FileKind, RecordedFile},
    search::Candidates,
};
use crate::{CodeFile, CodeSpace, Elf, Problem, files::resolve_within, symbols::kallsyms};
use libipt::image::Span;
use std::{path::Path, sync::Arc};

/// perf names the kernel's mapping after this and a symbol, whose address it gives as the offset.
const KERNEL: &[u8] = b"[kernel.kallsyms]";

/// The name under which perf lists the build id of the mapping called `name`.
pub(super) fn name_in_build_ids(name: &[u8]) -> &[u8] {
    if name.starts_with(KERNEL) { KERNEL } else { name }
}

/// The function from whose first instruction on a CPU runs the next thread, as perf has it.
const SWITCH_TO: &[u8] = b"__switch_to";

/// The kernel's part of every address space.
#[derive(Default)]
pub(super) struct Kernel {
    pub(super) space: CodeSpace,
    /// The kernel's own file, and then those of its modules.
    pub(super) files: Vec<Arc<CodeFile>>,
    /// The space has a breakpoint at [`SWITCH_TO`].
    pub(super) shows_switches: bool,
}

pub(super) fn load(search: &CodeSearch, data: &Contents) -> Kernel {
    if data.bundle.is_some() {
        // A bundle's kernel is the one module of a process.
        return Default::default();
    }
    let history = &data.history;
    let (mut space, mut files) = (CodeSpace::new(), Vec::new());
    let unnamed = RecordedFile::new(KERNEL, None, FileKind::Kernel);
    let main = history.kernel.iter().find(|it| history.files[it.file].name.starts_with(KERNEL));
    let recorded = main.map_or(&unnamed, |span| &history.files[span.file]);
    let recorded = RecordedFile { name: KERNEL.to_vec(), ..recorded.clone() };

    let kcore = find_kcore(search, data);
    let from_kcore = kcore.is_some();
    let file = Arc::new(kcore.unwrap_or_else(|| find_vmlinux(&recorded, search, data)));
    let (elf, file) = match Elf::parse(Arc::clone(&file)) {
        Ok(elf) => (Some(elf), file),
        Err(_) if file.problem().is_some() => (None, file),
        Err(error) => {
            let content = Err(Problem::Unreadable(error.to_string()));
            (None, Arc::new(CodeFile { content, ..CodeFile::clone(&file) }))
        }
    };
    if elf.is_none() && data.settings.kernel {
        // Kernel code also runs outside every recorded mapping.
        space.insert(Span { first: 1 << 63, last: u64::MAX, offset: 0, file: Arc::clone(&file) });
    }
    if elf.is_some() || data.settings.kernel {
        files.push(file);
    }
    if !from_kcore && elf.is_some() {
        for span in &history.kernel {
            let module = &history.files[span.file];
            if !module.name.starts_with(KERNEL) {
                let file = Arc::new(Candidates::new(search, module).finish(Problem::KernelModule));
                files.push(Arc::clone(&file));
                space.insert(span.with_file(file));
            }
        }
    }
    let mut switch_to = None;
    if let Some(elf) = elf {
        let anchor = main.filter(|_| !from_kcore);
        let shift = anchor.and_then(|span| shift(&elf, &history.files[span.file].name, span));
        // vmlinux links its per-CPU data at address 0.
        for segment in elf.segments().iter().filter(|segment| segment.address != 0) {
            let address = segment.address.wrapping_add(shift.unwrap_or(0));
            space.map(address, Arc::clone(elf.file()), segment.offset, segment.size);
        }
        if data.settings.kernel && history.has_switches() {
            switch_to = match from_kcore {
                true => kallsyms::address_of(SWITCH_TO, elf.file()),
                false => elf.symbol(SWITCH_TO).map(|at| at.wrapping_add(shift.unwrap_or(0))),
            };
        }
    }
    if let Some(address) = switch_to {
        space.set_breakpoint(address);
    }
    Kernel { space, files, shows_switches: switch_to.is_some() }
}

/// How far the kernel was moved from the addresses in its file when it booted.
fn shift<F>(vmlinux: &Elf, name: &[u8], mapping: &Span<F>) -> Option<u64> {
    let ran_at = [mapping.offset, mapping.first].into_iter().find(|&address| address != 0)?;
    let first_segment = || Some(vmlinux.segments().first()?.address);
    let linked_at = vmlinux.symbol(&name[KERNEL.len()..]).or_else(first_segment)?;
    Some(ran_at.wrapping_sub(linked_at))
}

/// kcore has the code as it was patched at boot, and the modules, so it is preferred unless the
/// user names a vmlinux.
fn find_kcore(search: &CodeSearch, data: &Contents) -> Option<CodeFile> {
    let beside = || {
        let in_directory_form = data.path.as_ref()?.ends_with("data") && search.vmlinux.is_none();
        let directory = data.directory().filter(|_| in_directory_form)?;
        resolve_within(directory, "kcore_dir/kcore".as_ref()).ok()
    };
    let path = search.kcore.clone().or_else(beside)?;
    let recorded = RecordedFile::new(KERNEL, None, FileKind::Kernel);
    let mut candidates = Candidates::new(search, &recorded);
    candidates.consider(|| CodeFile::open(path));
    Some(candidates.finish(Problem::NoKernel))
}

fn find_vmlinux(recorded: &RecordedFile, search: &CodeSearch, data: &Contents) -> CodeFile {
    let mut candidates = Candidates::new(search, recorded);
    if let Some(path) = &search.vmlinux {
        candidates.consider(|| CodeFile::open(path));
    } else if data.settings.kernel {
        candidates.consider_cache("elf");
        if let (Some(release), Some(_)) = (&data.machine.kernel_release, recorded.build_id) {
            for path in [
                format!("/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/boot/vmlinux-{release}"),
                format!("/usr/lib/debug/lib/modules/{release}/vmlinux"),
                format!("/lib/modules/{release}/build/vmlinux"),
            ] {
                candidates.consider_recorded(Path::new(&path));
            }
        }
    }
    candidates.finish(Problem::NoKernel)
}
