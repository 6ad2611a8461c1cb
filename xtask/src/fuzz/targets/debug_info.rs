//! The first three parts are a program, its debug file and dwz's shared file; the last two may be
//! empty. Each other is the content of a section, after two bytes that say in which of those files
//! and at which index. As a part of its own, a section can grow and shrink.

use super::{Parts, Verdict, elf, printable};
use crate::mutate::{self, few, pick};
use fastrand::Rng;
use libipt_recording::{CodeFile, Elf};
use object::{Object, ObjectSection};
use std::{fs, process::Command, sync::LazyLock};

pub(super) const FILES: usize = 3;

/// Where the debug file is put. Those with the program's name or build id need no link.
const PLACES: [&str; 5] = [
    "lib/debug",
    "usr/lib/debug/lib/debug",
    "usr/lib/debug/lib/program.debug",
    "usr/lib/debug/.build-id/12/345678.debug",
    "debuginfod/12345678/debuginfo",
];

/// The files are kept small, so that more changes hit something.
const PRELUDE: &str = r#"
    programs=$1
    build() {
        ${compiler:-cc} -O2 -g -shared -fPIC -nostdlib -Wl,--build-id=0x12345678 \
            -Wl,-z,noseparate-code,-z,norelro -ffile-prefix-map="$programs"=/src -o program "$@"
    }
    split() {
        objcopy --only-keep-debug program debug; strip program
        objcopy --add-gnu-debuglink=debug program
    }
    share() { cp program other; dwz -m shared "$@" program other; }
    pack() {
        objcopy --only-keep-debug program symbols; strip -g symbols; strip program
        # A checksum would turn every change away.
        xz --check=none -0 symbols; objcopy --add-section .gnu_debugdata=symbols.xz program
    }
    # The function that the linker discards is 16 KiB long.
    inlined="$programs/symbols/inlined.c -ffunction-sections -Wl,--gc-sections"
    pieces="$programs/symbols/pieces.c $programs/symbols/twin.c"
    handlers="$programs/symbols/handlers.cpp $programs/lines/namesakes.cpp"
"#;

/// Each is left out if a tool that it needs is missing.
const RECIPES: [&str; 14] = [
    "build $inlined -gdwarf-2",
    "build $inlined -gdwarf-4 -m32",
    "build $inlined -gdwarf64 -Wl,-x",
    "build $inlined -gsplit-dwarf",
    "build $inlined; split",
    "build $inlined -Wl,--build-id=none; split",
    "build $inlined; share -M ../shared",
    "build $inlined; share -M /shared --dwarf-5; split",
    "build $inlined; objcopy --compress-debug-sections=zstd program",
    "build $inlined; pack",
    "build $pieces -gdwarf-4 -flto",
    "build $pieces; strip program",
    "build $handlers",
    "compiler=$(command -v clang || command -v clang-19); build $handlers -ffunction-sections",
];

static BUILT: LazyLock<Vec<Parts>> = LazyLock::new(|| {
    let sample = take_apart([super::sample("crash"), Vec::new(), Vec::new()]);
    RECIPES.into_iter().filter_map(build).chain([sample]).collect()
});

fn build(recipe: &str) -> Option<Parts> {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let mut shell = Command::new("sh");
    shell.args(["-ec", &format!("{PRELUDE}{recipe}"), "sh"]).current_dir(&folder);
    shell.arg(libipt_tests::workspace_root().join("test/programs"));
    shell.output().ok().filter(|output| output.status.success())?;
    let read = |name| fs::read(folder.path().join(name)).unwrap_or_default();
    Some(take_apart(["program", "debug", "shared"].map(read)))
}

fn take_apart(files: [Vec<u8>; FILES]) -> Parts {
    let mut parts = files.to_vec();
    for (number, file) in (0..).zip(&files) {
        let Ok(file) = object::File::parse(&file[..]) else { continue };
        for section in file.sections() {
            let (name, content) = (section.name().unwrap_or(""), section.data().unwrap_or(&[]));
            let is_read = [".debug_", ".gnu_debug", ".eh_frame", ".gcc_except_table"]
                .iter()
                .any(|prefix| name.starts_with(prefix));
            if is_read && !name.starts_with(".debug_loc") && !content.is_empty() {
                parts.push([&[number, section.index().0 as u8], content].concat());
            }
        }
    }
    parts
}

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut parts = pick(rng, &BUILT);
    for _ in 0..few(rng) {
        let index = rng.usize(FILES..parts.len());
        mutate::anything(rng, &mut parts[index]);
    }
    parts
}

/// Gives the section at `index` a new `content`. One that is loaded is found by its address, so it
/// stays in its place and keeps its size. Any other moves to the end of the file.
fn replace_section(file: &mut Vec<u8>, index: usize, content: &[u8]) -> Option<()> {
    let parsed = object::File::parse(&file[..]).ok()?;
    let section = parsed.section_by_index(object::SectionIndex(index)).ok()?;
    if section.address() != 0 {
        let (offset, size) = section.file_range()?;
        let room = file.get_mut(offset as usize..)?.iter_mut().take(size as usize);
        room.zip(content).for_each(|(old, new)| *old = *new);
        return Some(());
    }
    // In words: where e_shoff is, the size of a section's header, and where its sh_offset is.
    let (word, e_shoff, header_size, sh_offset) =
        if parsed.is_64() { (8, 5, 8, 3) } else { (4, 8, 10, 4) };
    let mut headers = [0; 8];
    headers[..word].copy_from_slice(&file[e_shoff * word..][..word]);
    let fields = [file.len(), content.len()].map(|it| (it as u64).to_le_bytes()[..word].to_vec());
    let header = file.get_mut(u64::from_le_bytes(headers) as usize..)?;
    let at = (index * header_size + sh_offset) * word;
    header.get_mut(at..at + 2 * word)?.copy_from_slice(&fields.concat());
    file.extend(content);
    Some(())
}

pub(super) fn check(rng: &mut Rng, parts: &Parts) -> Verdict {
    let mut files = parts[..FILES].to_vec();
    for part in &parts[FILES..] {
        if let [number, index, content @ ..] = &part[..] {
            replace_section(&mut files[usize::from(*number) % FILES], usize::from(*index), content);
        }
    }
    let root = tempfile::tempdir().expect("a temporary folder");
    let shared = pick(rng, &["shared", "shared", "usr/lib/debug/.dwz/shared"]);
    for (name, file) in ["lib/program", pick(rng, &PLACES), shared].into_iter().zip(files) {
        if !file.is_empty() {
            super::write(root.path(), &[name], &[file]);
        }
    }
    let Ok(file) = CodeFile::open(root.path().join("lib/program")) else { return Ok(()) };
    let mut search = super::search_in(root.path());
    search.debuginfod_cache = Some(root.path().join("debuginfod"));
    match Elf::parse(file) {
        Ok(program) => elf::look_up(rng, &program, &search),
        Err(error) => printable("an error", error),
    }
}

#[test]
#[ignore = "needs g++, clang, dwz and xz"]
fn every_recipe_builds() {
    assert_eq!(RECIPES.iter().find(|recipe| build(recipe).is_none()), None);
}

#[test]
fn a_section_can_grow() {
    let mut file = super::sample("crash");
    let find = |file: &[u8]| {
        let parsed = object::File::parse(file).unwrap();
        let section = parsed.section_by_name(".debug_line").unwrap();
        (section.index().0, section.data().unwrap().to_vec())
    };
    let (index, mut content) = find(&file);
    content.extend(b"more");
    replace_section(&mut file, index, &content);
    assert_eq!(find(&file), (index, content));
}
