//! Telling the code that ran from other code under the same name or at the same address.

use crate::support::{CODE_OFFSET, Root, at, elf, list, problems, program, run, started, visits};
use libipt_recorder::perf::{Mapping, PerfData as Writer, Setup};
use libipt_recording::{Problem, Selection};

fn code(name: &str, address: u64) -> Mapping {
    Mapping::new(name, CODE_OFFSET, 0x1000, address)
}

fn cache(root: &Root, id: u8, name: &str, file: &[u8]) {
    let hex = format!("{id:02x}");
    root.write(&format!("cache/.build-id/{hex}/{}/{name}", hex.repeat(19)), file);
}

/// The blocks that are listed, and the problems.
fn outcome(root: &Root, writer: &Writer) -> (String, Vec<Problem>) {
    let input = root.input(writer.to_file());
    let listing = list(&input, &Selection::default());
    let blocks: Vec<_> = listing.split(' ').filter(|word| word.contains('*')).collect();
    (blocks.join(" "), problems(&input).into_iter().map(|entry| entry.1).collect())
}

/// Maps files with a name, device, inode and generation at 0x10000, 0x20000 and so on, and runs
/// each. `/lib.so` has the build id that the header gives it.
fn with_inodes(files: &[(&str, u32, u64, u64)]) -> (String, Vec<Problem>) {
    let (root, mut writer, mut list) = (Root::new(), started(Setup::default()), Vec::new());
    root.write("lib.so", &elf(0xaa, 0, &program(5)));
    for (&(name, device, inode, generation), number) in files.iter().zip(1..) {
        let mapping = code(name, number << 16);
        writer.mmap_of_inode(at(7, 0, 200 + 10 * number), &mapping, (8, device), inode, generation);
        list.extend([(1000, mapping.address), (1000, 0x9000)]);
    }
    writer.build_id("/lib.so", &[0xaa; 20]).trace(at(7, 0, 9000), visits(&list));
    outcome(&root, &writer)
}

#[test]
fn the_build_id_in_the_header_is_that_of_the_last_file_at_a_path() {
    let second_only = ("20000*5".to_string(), vec![Problem::Replaced]);
    assert_eq!(with_inodes(&[("/lib.so", 1, 11, 5), ("/lib.so", 1, 12, 6)]), second_only);
    assert_eq!(with_inodes(&[("/lib.so", 1, 11, 5), ("/lib.so", 1, 11, 6)]), second_only);
}

#[test]
fn files_of_containers_or_that_were_deleted_later_are_not_used() {
    let (one, other) = (("/lib.so", 1, 11, 5), ("/lib.so", 1, 12, 6));
    let deleted = ("/lib.so (deleted)", 1, 11, 5);
    for files in [&[one, ("/lib.so", 2, 11, 5)][..], &[one, other, one], &[one, deleted]] {
        let (blocks, problems) = with_inodes(files);
        assert_eq!((&*blocks, &problems[0]), ("", &Problem::Replaced), "{files:?}");
    }
}

#[test]
fn a_file_is_the_same_as_proc_and_the_kernel_describe_it() {
    let files = [("/lib.so", 9, 11, 0), ("/lib.so", 1, 11, 5)];
    assert_eq!(with_inodes(&files), ("10000*5 20000*5".into(), vec![]));
}

#[test]
fn a_low_vdso_must_be_of_the_same_kind_as_the_program() {
    const I386: (u8, u8) = (1, 3);
    const X32: (u8, u8) = (1, 62);
    // An ELF32 header, one program header for a note, and the code.
    let elf32 = |(class, machine): (u8, u8), id: u8, size: usize| {
        let words = [1, 0, 52, 0, 0, 52 | 32 << 16, 1, 0, 4, 84, 0, 0, 36, 36, 4, 4, 4, 20, 3_u32];
        let mut file = vec![0x7f, b'E', b'L', b'F', class, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        file.extend(
            [3, 0, machine, 0].into_iter().chain(words.into_iter().flat_map(u32::to_le_bytes)),
        );
        file.extend(b"GNU\0".iter().chain(&[id; 20]));
        file.resize(CODE_OFFSET as usize, 0);
        [file, program(size)].concat()
    };
    for (kind, name) in [(I386, "[vdso32]"), (X32, "[vdsox32]")] {
        let (root, mut writer) = (Root::new(), started(Setup::default()));
        // Without time, the 64-bit program that started this one would still be mapped too.
        root.write("two", &elf(1, 0, &program(2)));
        root.write("small", &elf32(kind, 2, 2));
        writer.mmap(at(7, 0, 150), &code("/small", 0x804_8000));
        writer.mmap(at(7, 0, 200), &code("[vdso]", 0xf7f0_0000));
        writer.trace(at(7, 0, 9000), visits(&[(1000, 0xf7f0_0000)]));
        cache(&root, 0x64, "vdso", &elf(0x64, 0, &program(6)));
        cache(&root, 0x86, "vdso", &elf32(if kind == X32 { I386 } else { X32 }, 0x86, 4));
        writer.build_id("[vdso]", &[0x64; 20]);
        writer.build_id(if kind == X32 { "[vdso32]" } else { "[vdsox32]" }, &[0x86; 20]);
        assert_eq!(outcome(&root, &writer), (String::new(), vec![Problem::NoVdso32]));

        cache(&root, 0x32, "vdso", &elf32(kind, 0x32, 3));
        writer.build_id(name, &[0x32; 20]);
        assert_eq!(outcome(&root, &writer), ("f7f00000*3".into(), vec![]));
    }
}

fn running(mappings: &[Mapping], ip: u64) -> Writer {
    let mut writer = started(Setup::default());
    for (mapping, number) in mappings.iter().zip(0..) {
        writer.mmap(at(7, 0, 200 + 10 * number), mapping);
    }
    writer.trace(at(7, 0, 9000), visits(&[(1000, ip)]));
    writer
}

#[test]
fn a_nameless_file_with_a_build_id_comes_from_the_cache() {
    for name in ["/memfd:copy (deleted)", "/dev/zero (deleted)", "/SYSV00000000 (deleted)"] {
        let mapping = Mapping { build_id: Some(vec![0xbb; 20]), ..code(name, 0x5000) };
        let (root, writer) = (Root::new(), running(&[mapping], 0x5000));
        assert_eq!(outcome(&root, &writer).1, [Problem::NotInCache]);
        cache(&root, 0xbb, "elf", &elf(0xbb, 0, &program(4)));
        assert_eq!(outcome(&root, &writer), ("5000*4".into(), vec![]));
    }
}

#[test]
fn a_memfd_without_a_build_id_may_be_a_program() {
    let root = Root::new();
    root.write("perf.data", &running(&[code("/memfd:copy (deleted)", 0x5000)], 0x5000).to_file());
    let (_, _, said) = run(root.path(), "ptxed -q --sysroot . perf.data");
    assert!(said.contains("(JIT)") && said.contains("--buildid-mmap"), "{said}");
}

#[test]
fn a_path_that_only_starts_like_a_name_for_memory_is_a_file() {
    for name in ["/tmp/perf-test/program", "/tmp/perf-1.map.so", "/SYSV/program", "/tmp/perf-7.map"]
    {
        let root = Root::new();
        root.write(&name[1..], &elf(1, 0, &program(4)));
        let expected = match name {
            "/tmp/perf-7.map" => (String::new(), vec![Problem::Generated]),
            _ => ("5000*4".into(), vec![]),
        };
        assert_eq!(outcome(&root, &running(&[code(name, 0x5000)], 0x5000)), expected, "{name}");
    }
}

#[test]
fn memory_over_a_files_code_is_decoded_only_with_the_flag_that_is_named() {
    for name in ["//anon", "/anon_hugepage (deleted)", "/dev/hugepages/text (deleted)"] {
        let root = Root::new();
        root.write("lib.so", &elf(1, 0x100, &program(0x30)));
        let memory = Mapping::new(name, 0, 0x100, 0x5120);
        let writer = running(&[code("/lib.so", 0x5100), memory.clone(), memory], 0x5120);
        root.write("perf.data", &writer.to_file());
        let command = "ptxed -q --stat:insn --sysroot . perf.data";
        let (_, count, said) = run(root.path(), command);
        assert_eq!(count.lines().last(), Some("insn: 0."));
        assert!(said.contains("--elf ./lib.so:0x5100;"), "{said}");
        assert_eq!(crate::support::problems(&root.input(writer.to_file()))[0].0, name);
        assert_eq!(run(root.path(), &format!("{command} --elf ./lib.so:0x5100")).1, "insn: 16.\n");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn on_the_machine_that_recorded_another_inode_is_another_file() {
    use libipt_recording::perf::{CodeSearch, PerfData};
    let root = Root::new();
    root.write("lib.so", &elf(0xaa, 0, &program(5)));
    let path = root.path().join("lib.so");
    let (device, inode) = device_and_inode(&path);
    let problem = |inode, has_build_id, search: CodeSearch| {
        let (mut writer, name) = (Writer::new(Setup::default()), path.to_str().unwrap());
        writer.mmap_of_inode(at(7, 0, 200), &code(name, 0x5000), device, inode, 1);
        if has_build_id {
            writer.build_id(name, &[0xaa; 20]);
        }
        let file = from_this_machine(&writer);
        PerfData::from_bytes(file).unwrap().mapped_files(&search)[0].problem().cloned()
    };
    assert_eq!(problem(inode, false, CodeSearch::default()), None);
    assert_eq!(problem(inode + 1, false, CodeSearch::default()), Some(Problem::Replaced));
    assert_eq!(problem(inode + 1, true, CodeSearch::default()), None);
    let mut copy = CodeSearch::default();
    copy.sysroot = Some("/".into());
    assert_eq!(problem(inode + 1, false, copy), None);
}

#[test]
#[cfg(target_os = "linux")]
fn a_jitdump_may_grow_after_the_recording_but_not_begin_after_it() {
    use libipt_recorder::perf::Jitdump;
    use libipt_recording::perf::{CodeSearch, PerfData};
    use std::{fs::File, time::SystemTime};
    const MINUTE: u64 = 60_000_000_000;
    for (first_time, is_used) in [(100, true), (MINUTE, false)] {
        let (root, mut writer) = (Root::new(), Writer::new(Setup::default()));
        let (dump, data) = (root.path().join("jit-7.dump"), root.path().join("perf.data"));
        root.write("jit-7.dump", Jitdump::new(7, false).load(first_time, 64, "f", &[0x90]).bytes());
        let (device, inode) = device_and_inode(&dump);
        writer.mmap_of_inode(
            at(7, 0, 200),
            &code(dump.to_str().unwrap(), 0x5000),
            device,
            inode,
            1,
        );
        root.write("perf.data", &from_this_machine(&writer));
        File::open(&data).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        let files = PerfData::open(data).unwrap().mapped_files(&CodeSearch::default());
        assert_eq!(files[0].problem().is_none(), is_used);
    }
}

#[cfg(target_os = "linux")]
fn device_and_inode(path: &std::path::Path) -> ((u32, u32), u64) {
    use std::os::unix::fs::MetadataExt;
    let (device, inode) = path.metadata().map(|it| (it.dev() as u32, it.ino())).unwrap();
    ((device >> 8 & 0xfff, device & 0xff | device >> 12 & !0xff), inode)
}

/// A pipe with FEATURE records for this machine's host name and kernel release.
#[cfg(target_os = "linux")]
fn from_this_machine(writer: &Writer) -> Vec<u8> {
    let mut file = writer.to_pipe();
    for (feature, name) in [(3, "hostname"), (4, "osrelease")] {
        let mut text = std::fs::read(format!("/proc/sys/kernel/{name}")).unwrap();
        text.pop();
        text.resize(68, 0);
        file.extend([80 | 88 << 48, feature].into_iter().flat_map(u64::to_le_bytes));
        file.extend([&68_u32.to_le_bytes(), &text[..]].concat());
    }
    file
}
