//! Where code comes from, and what is said when it cannot be had.

use crate::support::{
    CODE_OFFSET, MODE_64, Root, at, elf, list, mapping, problems, program, started, visits,
};
use libipt::packet::{CompressedIp::Full, Packet, Tnt};
use libipt_recorder::perf::{Kcore, Mapping, PerfData as Writer, Setup};
use libipt_recording::{CodeSpace, Elf, Input, Problem, Selection, perf::PerfData};
use libipt_tests::encode;

const KERNEL: u64 = 0xffff_ffff_8100_0000;

/// Maps each name at an address of its own, and runs each twice, with `/two` after every try.
fn running(names: &[&str], offset: u64) -> Writer {
    let (mut writer, mut list) = (started(Setup::default()), Vec::new());
    for (name, address) in names.iter().zip((0x10000..).step_by(0x10000)) {
        writer.mmap(at(7, 0, 200), &Mapping::new(*name, offset, 0x1000, address));
        // Recovery from an error may skip a PSB, so there is one to spare.
        list.extend([(1000, address), (1000, 0x1000), (1000, address), (1000, 0x1000)]);
    }
    list.push((1000, 0x1001));
    writer.trace(at(7, 0, 9000), visits(&list));
    writer
}

#[test]
fn missing_and_generated_code_is_named_once_and_the_rest_decodes() {
    let root = Root::new();
    let input = root.input(running(&["/gone\x07", "//anon"], 0).to_file());
    let expected = [(r"/gone\x07".into(), Problem::Missing), ("//anon".into(), Problem::Generated)];
    assert_eq!(problems(&input), expected);
    assert!(list(&input, &Selection::default()).ends_with("1001*1"));
}

#[test]
fn a_missing_file_that_never_ran_is_no_problem() {
    let (root, mut writer) = (Root::new(), running(&["/one"], 0));
    writer.mmap(at(7, 0, 200), &mapping("/gone", 0x9000));
    assert_eq!(problems(&root.input(writer.to_file())), []);
}

#[test]
fn another_build_is_named_and_not_used_and_the_cache_is() {
    let root = Root::new();
    root.write("lib.so", &elf(0xaa, 0, &program(5)));
    let mut writer = running(&["/lib.so"], CODE_OFFSET);
    writer.build_id("/lib.so", &[0xbb; 20]);
    let found = problems(&root.input(writer.to_file()));
    assert!(matches!(&found[..], [(name, Problem::OtherBuild { .. })] if name == "/lib.so"));
    assert!(!root.list(&writer).contains("10000*"));

    root.write(&format!("cache/.build-id/bb/{}/elf", "bb".repeat(19)), &elf(0xbb, 0, &program(6)));
    assert!(root.list(&writer).contains("10000*6"));
    assert_eq!(problems(&root.input(writer.to_file())), []);
}

#[test]
fn the_vdso_comes_from_the_cache_by_the_build_id_in_its_mapping() {
    let (root, mut writer) = (Root::new(), started(Setup::default()));
    let vdso = Mapping::new("[vdso]", CODE_OFFSET, 0x1000, 0x5000);
    writer.mmap(at(7, 0, 200), &Mapping { build_id: Some(vec![0xcc; 20]), ..vdso });
    writer.trace(at(7, 0, 9000), visits(&[(1000, 0x5000)]));
    assert_eq!(problems(&root.input(writer.to_file())), [("[vdso]".into(), Problem::NoVdso)]);
    root.write(&format!("cache/.build-id/cc/{}/vdso", "cc".repeat(19)), &elf(0xcc, 0, &program(4)));
    assert!(root.list(&writer).ends_with("5000*4"));
}

#[cfg(unix)]
#[test]
fn names_cannot_leave_the_sysroot() {
    use std::os::unix::fs::symlink;
    let root = Root::new();
    root.write("inner/two", &program(2));
    root.write("inner/lib/real", &program(4));
    let inner = root.path().join("inner");
    symlink(root.path().join("three"), inner.join("absolute")).unwrap();
    symlink("../three", inner.join("relative")).unwrap();
    symlink("..", inner.join("up")).unwrap();
    symlink("circle", inner.join("circle")).unwrap();
    symlink("/lib", inner.join("lib64")).unwrap();

    let refused =
        ["/../three", "../three", "/absolute", "/relative", "/up/three", "/circle", "/lib"];
    let writer = running(&[&refused[..], &["/lib64/real"]].concat(), 0);
    let mut search = root.search();
    search.sysroot = Some(inner);
    let files = PerfData::from_bytes(writer.to_file()).unwrap().mapped_files(&search);
    let found: Vec<_> =
        files.iter().filter(|it| it.bytes().is_some()).map(|it| it.name()).collect();
    assert_eq!(found, ["/two", "/lib64/real"]);
    assert_eq!(files.len(), refused.len() + 2);
}

/// A kernel that was linked at [`KERNEL`] and ran 2 MB higher.
fn with_kernel(trace: impl FnOnce(u64) -> Vec<u8>) -> Writer {
    let (mut writer, text) =
        (started(Setup { kernel: true, ..Setup::default() }), KERNEL + (2 << 20));
    writer.kernel_mmap(&Mapping::new("[kernel.kallsyms]_text", text, 0x1000, text));
    writer.trace(at(7, 0, 9000), trace(text));
    writer
}

#[test]
fn kernel_code_comes_from_kcore_or_a_relocated_vmlinux() {
    let (root, writer) = (Root::new(), with_kernel(|text| visits(&[(1000, text)])));
    let (folder, all) = (root.path().join("recording"), Selection::default());
    let found = problems(&root.input(writer.to_file()));
    assert_eq!(found, [("[kernel.kallsyms]".into(), Problem::NoKernel)]);

    let kcore = Kcore { segments: vec![(KERNEL + (2 << 20), program(4))], ..Kcore::default() };
    writer.save_directory(&folder, &kcore).unwrap();
    let data = PerfData::open(&folder).unwrap();
    assert!(list(&Input::perf(&data, root.search()), &all).ends_with("ffffffff81200000*4"));

    root.write("vmlinux", &elf(1, KERNEL, &program(5)));
    let mut search = root.search();
    search.vmlinux = Some(root.path().join("vmlinux"));
    assert!(list(&Input::perf(&data, search), &all).ends_with("ffffffff81200000*5"));
}

#[test]
fn kernel_code_that_does_not_fit_is_reported_as_patched() {
    let writer = with_kernel(|text| {
        let header = [Packet::Psb, Packet::Tsc(1000), MODE_64, Packet::Fup(Full(text))];
        [encode(&header), encode(&[Packet::PsbEnd, Packet::Tnt8(Tnt { bits: 1, len: 1 })])].concat()
    });
    let root = Root::new();
    root.write("vmlinux", &elf(1, KERNEL, &program(5)));
    let mut search = root.search();
    search.vmlinux = Some(root.path().join("vmlinux"));
    let input = Input::perf(&PerfData::from_bytes(writer.to_file()).unwrap(), search);
    assert_eq!(problems(&input), [("[kernel.kallsyms]".into(), Problem::Patched)]);
}

#[test]
fn an_elf_file_maps_at_its_own_addresses_or_at_a_base() {
    let root = Root::new();
    root.write("program", &elf(1, 0x40_0123, &program(3)));
    let elf = Elf::open(root.path().join("program")).unwrap();
    for (base, start) in [(None, 0x40_0123), (Some(0), 0x40_0123), (Some(0x5000), 0x5000)] {
        let mut space = CodeSpace::new();
        space.map_elf(&elf, base);
        assert_eq!(space.image().ranges(), [start..=start + 3]);
        assert_eq!(space.locate(start + 2).unwrap().offset, CODE_OFFSET + 2);
    }
    assert!(Elf::open(root.path().join("two")).is_err());
}

#[test]
fn decoding_goes_on_after_missing_code_and_trusts_no_call_from_before() {
    let root = Root::new();
    // 0x2000: call rax; nop; syscall. 0x2005: ret.
    root.write("caller", &[0xff, 0xd0, 0x90, 0x0f, 0x05, 0xc3]);
    let mut writer = started(Setup::default());
    writer.mmap(at(7, 0, 200), &mapping("/caller", 0x2000));
    let header = [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd, MODE_64];
    let branches = [
        Packet::TipPge(Full(0x2000)),
        Packet::Tip(Full(0x9000)), // into missing code,
        Packet::Tip(Full(0x9100)), // which stays there, and then calls the `ret`
        Packet::Tip(Full(0x2005)),
        Packet::Tnt8(Tnt { bits: 1, len: 1 }),
        Packet::Tip(Full(0x1000)),
        Packet::TipPgd(Full(0)),
    ];
    writer.trace(at(7, 0, 9000), [encode(&header), encode(&branches)].concat());
    let listing = root.list(&writer);
    assert_eq!(listing.split_once("] ").unwrap().1, "2000*1 error 2005*1 error 1000*2");
}
