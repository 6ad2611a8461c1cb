//! The flags that say where the code of a sideband file's processes comes from.

use crate::support::*;

const PID: u64 = 0x2a_0000_002a;
const KERNEL: u16 = 1;
const USER: u16 = 2;
const SYSCALL: [u8; 2] = [0x0f, 0x05];

/// A record without a trailer, which is due at once.
fn record(kind: u64, misc: u16, body: &[u8]) -> Vec<u8> {
    let header = kind | u64::from(misc) << 32 | (8 + body.len() as u64) << 48;
    [&header.to_le_bytes(), body].concat()
}

fn mmap(misc: u16, address: u64, name: &str) -> Vec<u8> {
    let mut body = [PID, address, 0x1000, 0].map(u64::to_le_bytes).concat();
    body.extend(name.bytes());
    body.resize((body.len() + 1).next_multiple_of(8), 0);
    record(1, misc, &body)
}

fn itrace_start() -> Vec<u8> {
    record(12, 0, &PID.to_le_bytes())
}

#[test]
fn the_first_elf_file_of_a_process_picks_its_vdso() {
    let folder = Folder::new();
    let kinds = [(Abi::X64, "x64", 0), (Abi::X32, "x32", 1), (Abi::Ia32, "ia32", 2)];
    let mut flags = String::new();
    for (abi, name, nops) in kinds {
        folder.write(name, elf(abi, 0, &SYSCALL));
        folder.write(&format!("vdso-{name}"), [&[0x90; 2][..nops], &SYSCALL].concat());
        flags += &format!(" --pevent:vdso-{name} vdso-{name}");
    }
    folder.write("t.pt", segment(0x7000, &[DISABLE]));
    let run = |flags: &str, names: &[&str]| {
        let files = names.iter().flat_map(|name| mmap(USER, 0x1000, &format!("/{name}")));
        folder
            .write("sb", [files.collect(), mmap(USER, 0x7000, "[vdso]"), itrace_start()].concat());
        let line =
            format!("ptxed -q --stat:insn --pevent:sysroot .{flags} --pevent:primary sb t.pt");
        folder.run(&line).stdout
    };
    for (_, name, nops) in kinds {
        assert_eq!(run(&flags, &["hello.bin", name, "x32"]), format!("insn: {}.\n", nops + 1));
    }
    // The process has no ELF file; its kind has no vdso.
    for stdout in [run(&flags, &["hello.bin"]), run(" --pevent:vdso-x64 vdso-x64", &["ia32"])] {
        assert!(stdout.contains("sideband error: bad configuration]"), "{stdout}");
    }
}

#[test]
fn kernel_code_comes_from_kcore_and_not_from_records() {
    const START: u64 = 0xffff_ffff_8100_0000;
    let folder = Folder::new();
    folder.write("kcore", elf(Abi::X64, START, &[0x90, 0x0f, 0x07])); // nop; sysret
    folder.write("low", elf(Abi::X64, 0x1000, &[0x90, 0x90, 0x0f, 0x07]));
    folder.write("module", SYSCALL);
    folder.write("sb", [mmap(KERNEL, START, "module"), itrace_start()].concat());
    folder.write("t.pt", segment(START & 0xffff_ffff_ffff, &[DISABLE]));
    let ptxed = "ptxed -q --stat:insn t.pt";
    assert_eq!(
        folder.stdout(&format!("{ptxed} --pevent:kcore kcore --pevent:primary sb")),
        "insn: 2.\n"
    );
    let moved = format!("{ptxed} --pevent:primary sb --pevent:kcore low:{START:#x}");
    assert_eq!(folder.stdout(&moved), "insn: 3.\n");
    let without = folder.run(&format!("{ptxed} --pevent:primary sb")).stdout;
    assert!(without.contains("ffffffff81000000: error: no memory mapped"), "{without}");
    // ptdump takes the flags of ptxed without reading their files.
    folder
        .stdout("ptdump --pevent:kcore missing --pevent:vdso-x64 missing --pevent:primary sb t.pt");
}

#[test]
fn another_kind_of_file_is_not_taken_for_sideband_in_silence() {
    let folder = Folder::new();
    folder.write("t.pt", segment(0x1000, &[DISABLE]));
    folder.write("empty", []);
    folder.stdout("ptdump --strict --pevent empty t.pt");
    for file in ["hello.perf.data", "hello.pt", "hello"] {
        let outcome = folder.run(&format!("ptdump --strict --pevent {file} t.pt"));
        let advice = format!("{file}: it does not start with a perf_event record");
        assert!(outcome.status == 3 && outcome.stderr.contains(&advice), "{outcome:?}");
    }
}

#[test]
fn a_file_that_ends_inside_a_record() {
    let folder = Folder::new();
    folder.write("t.pt", segment(0x1000, &[DISABLE]));
    folder.write("sb", [itrace_start(), itrace_start(), vec![0; 3]].concat());
    folder.stdout("ptdump --strict --pevent sb t.pt");
    for end in [17, 31] {
        let outcome = folder.run(&format!("ptdump --sb --strict --pevent sb:0-{end} t.pt"));
        assert_eq!(outcome.stdout.matches("ITRACE_START").count(), 1);
        let summary = "truncated: it ends inside the record at 0x10\n";
        assert!(outcome.status == 3 && outcome.stderr.ends_with(summary), "{outcome:?}");
    }
}
