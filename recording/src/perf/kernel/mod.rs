//! The kernel's code: a copy of kcore or a vmlinux, and the changes that the records tell of.

pub(crate) mod bpf;
mod kcore;
pub(crate) mod records;
mod versions;

use super::{
    CodeSearch, Contents,
    history::{FileId, FileKind, RecordedFile},
    search::Candidates,
};
use crate::{Caveat, CodeFile, CodeSpace, Elf, Problem, symbols::kallsyms};
use libipt::image::Span;
use std::{path::Path, sync::Arc};
use versions::Version;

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
    /// As it is when the recording begins.
    pub(super) space: CodeSpace,
    /// What becomes of that, in order of time.
    pub(super) versions: Vec<Version>,
    /// The kernel's own file, and then those of its modules.
    pub(super) files: Vec<Arc<CodeFile>>,
    /// The space has a breakpoint at [`SWITCH_TO`].
    pub(super) shows_switches: bool,
    pub(super) caveat: Option<Caveat>,
}

/// The file that the kernel's code is read from.
struct Source {
    file: CodeFile,
    /// It has the addresses at which the code ran.
    is_kcore: bool,
    lacking_modules: Vec<Span<FileId>>,
    caveat: Option<Caveat>,
}

pub(super) fn load(search: &CodeSearch, data: &Contents) -> Kernel {
    if data.bundle.is_some() {
        // A bundle's kernel is the one module of a process.
        return Default::default();
    }
    let history = &data.history;
    let main = history.kernel.iter().find(|it| history.files[it.file].name.starts_with(KERNEL));
    let Source { file, is_kcore, lacking_modules, caveat } = find(main, search, data);
    let (elf, file) = parse(file);
    let mut kernel = Kernel::default();
    if elf.is_some() || data.settings.kernel {
        kernel.files.push(Arc::clone(&file));
    }
    if let Some(elf) = elf {
        let anchor = main.filter(|_| !is_kcore);
        let shift = anchor.and_then(|span| shift(&elf, &history.files[span.file].name, span));
        let shift = shift.unwrap_or(0);
        // vmlinux links its per-CPU data at address 0.
        for segment in elf.segments().iter().filter(|segment| segment.address != 0) {
            let address = segment.address.wrapping_add(shift);
            kernel.space.map(address, Arc::clone(&file), segment.offset, segment.size);
        }
        for span in lacking_modules {
            let module = Candidates::new(search, &history.files[span.file]);
            let module = Arc::new(module.finish(Problem::KernelModule));
            kernel.files.push(Arc::clone(&module));
            kernel.space.insert(span.with_file(module));
        }
        let switch_to = || match is_kcore {
            true => kallsyms::address_of(SWITCH_TO, &file),
            false => elf.symbol(SWITCH_TO).map(|at| at.wrapping_add(shift)),
        };
        if let Some(at) = (data.settings.kernel && history.has_switches()).then(switch_to).flatten()
        {
            kernel.space.set_breakpoint(at);
            kernel.shows_switches = true;
        }
        kernel.caveat = caveat.filter(|_| data.settings.kernel);
    } else if data.settings.kernel {
        // Kernel code also runs outside every recorded mapping.
        kernel.space.insert(Span { first: 1 << 63, last: u64::MAX, offset: 0, file });
    }
    let file = kernel.files.first().and_then(|file| file.bytes());
    kernel.versions = versions::of(&kernel.space, file, &data.kernel_changes, &data.bpf_functions);
    let (_, from_start) = kernel.versions.remove(0);
    from_start.into_iter().for_each(|span| kernel.space.insert_mapped(span));
    kernel
}

/// kcore has the code as it was patched at boot, and the modules, so it is preferred unless the
/// user names a vmlinux.
fn find(main: Option<&Span<FileId>>, search: &CodeSearch, data: &Contents) -> Source {
    if let Some(file) = kcore::of_recording(search, data) {
        return Source { file, is_kcore: true, lacking_modules: Vec::new(), caveat: None };
    }
    let cached = main.filter(|_| search.vmlinux.is_none() && data.settings.kernel);
    if let Some((file, lacking_modules)) = cached.and_then(|it| kcore::in_cache(it, search, data)) {
        let caveat = file.printable_path().map(|file| Caveat::CachedKcore { file });
        return Source { file, is_kcore: true, lacking_modules, caveat };
    }
    let build_id = main.and_then(|span| data.history.files[span.file].build_id);
    let file = find_vmlinux(&RecordedFile::new(KERNEL, build_id, FileKind::Kernel), search, data);
    let lacking_modules = modules(data).collect();
    Source { file, is_kcore: false, lacking_modules, caveat: Some(Caveat::Vmlinux) }
}

/// The mappings of the modules that were loaded when the recording began.
fn modules(data: &Contents) -> impl Iterator<Item = Span<FileId>> {
    let is_module = |span: &Span<FileId>| !data.history.files[span.file].name.starts_with(KERNEL);
    data.history.kernel.iter().copied().filter(is_module)
}

/// `file` as an ELF file, and as itself or with the reason why it is none.
fn parse(file: CodeFile) -> (Option<Elf>, Arc<CodeFile>) {
    let file = Arc::new(file);
    match Elf::parse(Arc::clone(&file)) {
        Ok(elf) => (Some(elf), file),
        Err(_) if file.problem().is_some() => (None, file),
        Err(error) => {
            let content = Err(Problem::Unreadable(error.to_string()));
            (None, Arc::new(CodeFile { content, ..CodeFile::clone(&file) }))
        }
    }
}

/// The address of the symbol that the kernel's `mapping` is named after, if perf could read it.
fn anchor_address<F>(mapping: &Span<F>) -> Option<u64> {
    [mapping.offset, mapping.first].into_iter().find(|&address| address != 0)
}

/// How far the kernel was moved from the addresses in its file when it booted.
fn shift<F>(vmlinux: &Elf, name: &[u8], mapping: &Span<F>) -> Option<u64> {
    let ran_at = anchor_address(mapping)?;
    let first_segment = || Some(vmlinux.segments().first()?.address);
    let linked_at = vmlinux.symbol(&name[KERNEL.len()..]).or_else(first_segment)?;
    Some(ran_at.wrapping_sub(linked_at))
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
