mod files;

use super::*;
use files::*;
use std::{fs, path::Path};

/// A file, asked about by offset in its `.text`.
struct Subject(Arc<CodeFile>, Symbolizer);

impl Subject {
    fn new(file: CodeFile, sysroot: Option<&Path>) -> Self {
        let (sysroot, build_id_cache) =
            (sysroot.map(Into::into), sysroot.map(|it| it.join("cache")));
        let search =
            CodeSearch { sysroot, build_id_cache, debuginfod_cache: None, ..CodeSearch::default() };
        Self(Arc::new(file), Symbolizer::new(&search))
    }

    fn of(program: Program) -> Self {
        Self::new(CodeFile::from_bytes("program", program.finish()), None)
    }

    fn at(&self, offset: u64) -> Location<'_> {
        Location { file: &self.0, offset: TEXT_OFFSET + offset }
    }

    fn name(&self, offset: u64) -> String {
        self.1.symbol(self.at(offset)).map_or("?".into(), |symbol| symbol.to_string())
    }

    fn line(&self, offset: u64) -> String {
        self.1.source_line(self.at(offset)).map_or("?".into(), |line| line.to_string())
    }
}

fn with_function(name: &str) -> Program {
    Program::new(&[]).symbols(false, &[(name, GLOBAL_FUNCTION, 0, 32)])
}

fn uncompressed(program: Program, name: &str, data: &[u8]) -> Program {
    program.section(name, 0, data)
}

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

#[test]
fn aliases_nesting_and_missing_sizes() {
    let symbols = [
        ("__libc_write", GLOBAL_FUNCTION, 0x10, 0x30),
        ("write@@GLIBC_2.2.5", WEAK_FUNCTION, 0x10, 0x30),
        ("retry", LABEL, 0x14, 0),
        ("inner", GLOBAL_FUNCTION, 0x20, 8),
        ("table", OBJECT, 0x40, 8),
        ("_start", LABEL, 0x50, 0),
        ("last", LABEL, 0x80, 0),
    ];
    let exported = [("exported", GLOBAL_FUNCTION, 0x60, 4)];
    let file = Subject::of(Program::new(&[]).symbols(false, &symbols).symbols(true, &exported));
    assert_eq!([0xf, 0x10, 0x15].map(|at| file.name(at)), ["?", "write+0x0", "write+0x5"]);
    assert_eq!([0x27, 0x28, 0x40].map(|at| file.name(at)), ["inner+0x7", "write+0x18", "?"]);
    assert_eq!([0x5f, 0x60, 0x64].map(|at| file.name(at)), ["_start+0xf", "exported+0x0", "?"]);
    assert_eq!([0xff, 0x100].map(|at| file.name(at)), ["last+0x7f", "?"]);
    assert_eq!(file.1.symbol(file.at(0x15)).unwrap().start(), TEXT + 0x10);
}

#[test]
fn the_byte_at_the_highest_address_is_in_its_own_region() {
    const SEGMENT_ADDRESS: usize = 64 + 16;
    let mut bytes = with_function("f").finish();
    bytes[SEGMENT_ADDRESS..][..8].fill(0xff);
    let file = Subject::new(CodeFile::from_bytes("program", bytes), None);
    assert_eq!(file.1.region(file.at(0)).offsets, TEXT_OFFSET..TEXT_OFFSET + 1);
}

#[test]
fn names_are_demangled_and_escaped() {
    for (raw, shown) in [
        ("_ZN5shape4areaEid", "shape::area(int, double)"),
        ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
        ("_RNvCs1234_7mycrate3run", "mycrate::run"),
        ("_Z1fi.llvm.123.__uniq.45", "f(int) [clone .llvm.123] [clone .__uniq.45]"),
        ("camlStdlib__List__$40$3e_12", "Stdlib.List.@>_12"),
        ("camlMain__cost$_7", "Main.cost$_7"),
        ("caml_alloc__small", "caml_alloc__small"),
        ("f", "f"),
        ("_Znonsense", "_Znonsense"),
        ("a\x1b[2J\n", r"a\x1b[2J\x0a"),
        ("_Z2a\x07v", r"_Z2a\x07v"),
    ] {
        assert_eq!(Subject::of(with_function(raw)).name(0), format!("{shown}+0x0"));
    }
    let file = Subject::of(with_function("_ZN5shape4areaEid"));
    let symbol = file.1.symbol(file.at(0)).unwrap();
    let typed = ["shape::area", "shape::area(int, double)", "_ZN5shape4areaEid", "area"];
    assert_eq!(typed.map(|name| symbol.is_called(name)), [true, true, true, false]);
}

#[test]
fn a_function_is_called_what_the_programmer_wrote() {
    for (raw, typed, is_meant) in [
        ("parse.isra.0", "parse", true),
        ("parse.lto_priv.1.cold", "parse", true),
        ("parse._omp_fn.0", "parse", true),
        ("_ZL5parsei.constprop.0", "parse(int)", true),
        ("_ZN2ns3maxIiEET_S1_", "ns::max", true),
        ("_Z4nameB5cxx11v", "name", true),
        ("_RINvCs1234_7mycrate3runlE", "mycrate::run", true),
        ("_ZN7mycrate3run17h0123456789abcdefE.llvm.42", "mycrate::run", true),
        ("camlQueue__push_281", "Queue.push", true),
        ("camlQueue__push_281", "Queue", false),
        ("_Z4taskv.resume", "task", true),
        ("main.work", "main", false),
        ("parse2", "parse", false),
    ] {
        let file = Subject::of(with_function(raw));
        assert_eq!(file.1.symbol(file.at(0)).unwrap().is_called(typed), is_meant, "{raw}");
    }
}

#[test]
fn a_part_belongs_to_the_function_of_its_own_source_file() {
    const FILE: u8 = 4;
    const STATIC: u8 = 2;
    let symbols = [
        ("a.c", FILE, 0, 0),
        ("init.part.0", STATIC, 0x00, 8),
        ("b.c", FILE, 0, 0),
        ("other", STATIC, 0x10, 8),
        ("c.c", FILE, 0, 0),
        ("init.part.0", STATIC, 0x20, 8),
        ("init.part.0.cold", STATIC, 0x28, 8),
        ("_ZN1AC2Ev.part.0", STATIC, 0x40, 8),
        ("_ZN1AC1Ev.part.0", STATIC, 0x40, 8),
        ("other.part.0", STATIC, 0x60, 8),
        ("init.part.1", STATIC, 0x68, 8),
        ("run.part.0", STATIC, 0x68, 8),
        ("init", GLOBAL_FUNCTION, 0x30, 8),
        ("_ZN1AC2Ev", GLOBAL_FUNCTION, 0x50, 8),
        ("_ZN1AC1Ev", GLOBAL_FUNCTION, 0x50, 8),
        ("run", GLOBAL_FUNCTION, 0x70, 8),
    ];
    let file = Subject::of(Program::new(&[]).symbols(false, &symbols));
    let whole = |offset| {
        let routine = file.1.routine(&crate::CodeSpace::new(), file.at(offset), None).unwrap();
        routine.address.unwrap() - TEXT
    };
    assert_eq!([0, 0x20, 0x28, 0x40, 0x60, 0x68].map(whole), [0, 0x30, 0x30, 0x50, 0x60, 0x68]);
}

#[test]
fn a_name_that_doubles_with_each_argument_stays_mangled() {
    let digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ".chars();
    let pairs: String = digits.map(|previous| format!("S_IS{previous}_S{previous}_E")).collect();
    let raw = format!("_Z1f1pIiiE{pairs}");
    assert_eq!(Subject::of(with_function(&raw)).name(0), format!("{raw}+0x0"));
}

fn with_stubs() -> Program {
    let stub = |at: u64, before: &[u8], slot: u64| {
        let after_jump = PLT + at + before.len() as u64 + 6;
        let mut code = [before, &[0xff, 0x25], &fields(&[(slot - after_jump, 4)])].concat();
        code.resize(16, 0xcc);
        code
    };
    let plt = [
        stub(0, &[0xff, 0x35, 0, 0, 0, 0], GOT),
        stub(16, &[], GOT + 8),
        stub(32, &[0xf3, 0x0f, 0x1e, 0xfa, 0xf2], GOT + 16),
        stub(48, &[], GOT + 24),
    ];
    Program::new(&plt.concat())
        .symbols(
            true,
            &[("puts", OBJECT, 0, 0), ("_Znwm", OBJECT, 0, 0), ("strlen", RESOLVER, 8, 4)],
        )
        .relocations(&[(GOT + 8, 1, 0), (GOT + 16, 2, 0), (GOT + 24, 0, TEXT + 8)])
}

#[test]
fn stubs_are_named_after_their_targets() {
    let file = Subject::of(with_stubs());
    assert_eq!(
        [0x106, 0x11b, 0x120, 0x130, 0x140].map(|at| file.name(at)),
        [".plt+0x6", "puts@plt+0xb", "operator new(unsigned long)@plt+0x0", "strlen@plt+0x0", "?"]
    );
    assert_eq!([8, 0x110].map(|at| file.1.symbol(file.at(at)).unwrap().is_stub()), [false, true]);
}

#[test]
fn lines_from_plain_and_compressed_sections() {
    fn zlib(data: &[u8]) -> Vec<u8> {
        miniz_oxide::deflate::compress_to_vec_zlib(data, 6)
    }
    fn zstd(data: &[u8]) -> Vec<u8> {
        let level = ruzstd::encoding::CompressionLevel::Fastest;
        data.chunks(20).flat_map(|part| ruzstd::encoding::compress_to_vec(part, level)).collect()
    }
    fn packed(format: u64, size: usize, data: Vec<u8>) -> Vec<u8> {
        [fields(&[(format, 8), (size as u64, 8), (1, 8)]), data].concat()
    }
    type Store = fn(Program, &str, &[u8]) -> Program;
    let ways: [Store; 4] = [
        uncompressed,
        |file, name, data| file.section(name, 0x800, &packed(1, data.len(), zlib(data))),
        |file, name, data| file.section(name, 0x800, &packed(2, data.len(), zstd(data))),
        |file, name, data| {
            let data = [&b"ZLIB"[..], &(data.len() as u64).to_be_bytes(), &zlib(data)].concat();
            file.section(&name.replace('.', ".z"), 0, &data)
        },
    ];
    for add in ways {
        let file = Subject::of(Program::new(&[]).lines("a\x1b.c", add));
        assert_eq!([15, 16, 32].map(|at| file.line(at)), [r"a\x1b.c:7", r"a\x1b.c:9", "?"]);
    }
    let boastful = |file: Program, name: &str, data: &[u8]| {
        file.section(name, 0x800, &packed(1, usize::MAX, zlib(data)))
    };
    assert_eq!(Subject::of(Program::new(&[]).lines("a.c", boastful)).line(0), "?");
}

#[test]
fn a_section_that_grows_too_much_is_not_unpacked() {
    for (padding, line) in [(1000, "a.c:7"), (1 << 20, "?")] {
        let program = Program::new(&[]).lines("a.c", |file, name, data| {
            if name != ".debug_abbrev" {
                return uncompressed(file, name, data);
            }
            let data = [data, &vec![0; padding]].concat();
            let header = fields(&[(1, 8), (data.len() as u64, 8), (1, 8)]);
            let packed = miniz_oxide::deflate::compress_to_vec_zlib(&data, 6);
            file.section(name, 0x800, &[header, packed].concat())
        });
        assert_eq!(Subject::of(program).line(0), line);
    }
}

/// What is known of `program`, in `/bin` of a sysroot that has `debug` at `place`.
fn with_debug_file(program: &Program, place: &str, debug: &[u8]) -> [String; 2] {
    let root = tempfile::tempdir().unwrap();
    let sysroot = root.path().join("sysroot");
    write(&sysroot.join("bin/app"), &program.clone().finish());
    write(&sysroot.join(place), debug);
    let file = Subject::new(CodeFile::open(sysroot.join("bin/app")).unwrap(), Some(&sysroot));
    [file.name(1), file.line(1)]
}

#[test]
fn debug_files_are_found_by_build_id() {
    let id = [0xab, 1, 2, 3];
    let program = Program::new(&[]).build_id(id);
    let debug = |id| with_function("main").lines("a.c", uncompressed).build_id(id).finish();
    for place in [
        "usr/lib/debug/.build-id/ab/010203.debug",
        "cache/.build-id/ab/010203/debug",
        ".debug/.build-id/ab/010203/debug",
    ] {
        assert_eq!(with_debug_file(&program, place, &debug(id)), ["main+0x1", "a.c:7"]);
        assert_eq!(with_debug_file(&program, place, &debug([9; 4])), ["?", "?"]);
    }
}

#[test]
fn debug_files_are_found_by_link_and_only_inside_the_sysroot() {
    let debug = with_function("main").lines("a.c", uncompressed).finish();
    let linked = |name: &[u8]| {
        let link = [name, &crc32fast::hash(&debug).to_le_bytes()].concat();
        Program::new(&[]).section(".gnu_debuglink", 0, &link)
    };
    let program = linked(b"app.dbg\0");
    for place in ["bin/app.dbg", "bin/.debug/app.dbg", "usr/lib/debug/bin/app.dbg"] {
        assert_eq!(with_debug_file(&program, place, &debug), ["main+0x1", "a.c:7"]);
        assert_eq!(with_debug_file(&program, place, &with_function("old").finish()), ["?", "?"]);
    }
    assert_eq!(with_debug_file(&linked(b"../../x\0"), "../x", &debug), ["?", "?"]);
}

#[test]
fn kcore_is_named_by_the_kallsyms_beside_it() {
    let directory = tempfile::tempdir().unwrap();
    let mut kcore = Program::new(&[]);
    kcore.file_type = 4;
    write(&directory.path().join("kcore"), &kcore.finish());
    let list = "401000 T _text\n401000 T startup\n401010 d data\nnoise\n401020 t read\t[ext4]";
    write(&directory.path().join("kallsyms"), list.as_bytes());
    let file = Subject::new(CodeFile::open(directory.path().join("kcore")).unwrap(), None);
    assert_eq!([0x1f, 0x21].map(|at| file.name(at)), ["startup+0x1f", "read+0x1"]);
}

#[test]
fn damage_to_any_byte_gives_no_panic_and_no_control_character() {
    let functions = [("_ZN1a1bEv", GLOBAL_FUNCTION, 0, 32), ("c", LABEL, 32, 0)];
    let intact = with_stubs().symbols(false, &functions).lines("a.c", uncompressed).finish();
    for (at, value) in (0..intact.len()).flat_map(|at| [0, 1, 0x7f, 0xff].map(|it| (at, it))) {
        for length in [1, 8] {
            let mut bytes = intact.clone();
            bytes[at..].iter_mut().take(length).for_each(|byte| *byte = value);
            let file = Subject::new(CodeFile::from_bytes("damaged", bytes), None);
            let answers = [0, 20, 40, 0x110].map(|at| file.name(at) + &file.line(at));
            assert!(!answers.concat().contains(char::is_control));
        }
    }
}
