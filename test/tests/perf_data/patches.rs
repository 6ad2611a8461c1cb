//! The kernel changes its own code, and generates more.

use crate::support::{
    CODE_OFFSET, MODE_64, Opened, Root, at, caveats, elf, functions, problems, program, run,
    started, visits,
};
use libipt::{
    flow::{Detail, Options, Step},
    packet::{CompressedIp::*, Packet},
};
use libipt_recorder::perf::{Kcore, Mapping, PerfData as Writer, Setup, Task};
use libipt_recording::{
    Caveat, Input, Item, Problem, Reader, Selection,
    perf::{Defect, PerfData},
};
use libipt_tests::encode;

const TEXT: u64 = 0xffff_ffff_8100_0000;
const MODULES: u64 = 0xffff_ffff_c000_0000;
const NOP_5: [u8; 5] = [0x0f, 0x1f, 0x44, 0, 0];
const NOPS: [u8; 5] = [0x90; 5];
const SYSCALL: [u8; 2] = [0x0f, 0x05];

fn kernel(setup: Setup) -> Writer {
    let mut writer = started(Setup { kernel: true, ..setup });
    writer.kernel_mmap(&Mapping::new("[kernel.kallsyms]_text", TEXT, 0x1000, TEXT));
    writer
}

/// One function, `site`: `first`, and a system call.
fn kcore(first: &[u8]) -> Kcore {
    let kallsyms = format!("{TEXT:x} T site\n");
    Kcore { segments: vec![(TEXT, [first, &SYSCALL].concat())], kallsyms, ..Kcore::default() }
}

fn open(root: &Root, writer: &Writer, kcore: &Kcore) -> Input {
    let folder = root.path().join("recording");
    writer.save_directory(&folder, kcore).unwrap();
    Input::perf(&PerfData::open(&folder).unwrap(), root.search())
}

/// What runs in a visit to each address at each time.
fn ran(mut writer: Writer, kcore: &Kcore, list: &[(u64, u64)]) -> (String, Opened) {
    let root = Root::new();
    let input = open(&root, writer.trace(at(7, 0, 90_000), visits(list)), kcore);
    root.ran(input)
}

#[test]
fn a_patch_holds_from_its_time_on_whether_or_not_kcore_has_it() {
    for copied in [NOP_5, NOPS] {
        let mut writer = kernel(Setup::default());
        // The records of different CPUs are not in order of time.
        writer.text_poke(at(7, 0, 4000), TEXT, &NOPS, &NOP_5);
        writer.text_poke(at(9, 0, 2000), TEXT, &NOP_5, &NOPS);
        let (ran, input) =
            ran(writer, &kcore(&copied), &[(1000, TEXT), (3000, TEXT), (5000, TEXT)]);
        assert_eq!(ran, "site*2 site*6 site*2");
        assert_eq!(caveats(&input), []);
    }
}

#[test]
fn a_probe_changes_one_byte_and_runs_its_instruction_from_a_slot() {
    let mut writer = kernel(Setup::default());
    writer.add_ksymbol(at(7, 0, 1500), MODULES, 4096, "kprobe_insn_page");
    writer.text_poke(at(7, 0, 1600), MODULES + 16, &[], &[&NOP_5[..], &SYSCALL].concat());
    writer.text_poke(at(7, 0, 2000), TEXT, &NOP_5[..1], &[0xcc]);
    writer.text_poke(at(7, 0, 4000), TEXT, &[0xcc], &NOP_5[..1]);
    writer.text_poke(at(7, 0, 4100), MODULES + 16, &[&NOP_5[..], &SYSCALL].concat(), &[]);
    let list = [(3000, TEXT), (3100, MODULES + 16), (5000, TEXT), (5100, MODULES + 16)];
    let (ran, input) = ran(writer, &kcore(&NOP_5), &list);
    assert_eq!(ran, "site*1 kprobe_insn_page*2 site*2 error");
    assert_eq!(problems(&input), [("kprobe_insn_page".into(), Problem::NameOnly)]);
}

#[test]
fn generated_code_has_the_name_and_the_bytes_of_its_time() {
    let mut writer = kernel(Setup::default());
    for (tsc, name, size) in [(1000, "first", 2), (3000, "second", 3)] {
        writer.add_ksymbol(at(7, 0, tsc), MODULES, 4096, name);
        writer.text_poke(at(7, 0, tsc + 100), MODULES, &[], &program(size));
        writer.text_poke(at(7, 0, tsc + 1000), MODULES, &program(size), &[]);
        writer.remove_ksymbol(at(7, 0, tsc + 1100), MODULES, 4096, name);
    }
    // Where nothing was supplied, kcore has zeros.
    let mut kcore = kcore(&NOP_5);
    kcore.segments.push((MODULES, vec![0; 4096]));
    let list = [(1500, MODULES), (1600, MODULES + 64), (2500, MODULES), (3500, MODULES)];
    assert_eq!(ran(writer, &kcore, &list).0, "first*2 error error second*3");
}

#[test]
fn a_symbol_without_bytes_takes_those_of_kcore_only_once() {
    let mut writer = kernel(Setup::default());
    writer.add_ksymbol(at(7, 0, 0), MODULES, 16, "bpf_trampoline_1");
    writer.remove_ksymbol(at(7, 0, 2000), MODULES, 16, "bpf_trampoline_1");
    writer.add_ksymbol(at(7, 0, 2100), MODULES, 16, "bpf_trampoline_2");
    let mut kcore = kcore(&NOP_5);
    kcore.segments.push((MODULES, program(4)));
    let (ran, input) = ran(writer, &kcore, &[(1000, MODULES), (3000, MODULES)]);
    assert_eq!(ran, "bpf_trampoline_1*4 error");
    assert_eq!(problems(&input), [("bpf_trampoline_2".into(), Problem::NameOnly)]);
}

#[test]
fn code_that_is_freed_at_no_known_time_stays() {
    let mut writer = kernel(Setup { timestamps: false, ..Setup::default() });
    writer.add_ksymbol(at(7, 0, 500), MODULES, 16, "trampoline");
    writer.text_poke(at(7, 0, 600), MODULES, &[], &program(2));
    writer.text_poke(at(7, 0, 2000), MODULES, &program(2), &[]);
    writer.remove_ksymbol(at(7, 0, 2100), MODULES, 16, "trampoline");
    assert_eq!(ran(writer, &kcore(&NOP_5), &[(1000, MODULES)]).0, "trampoline*2");
}

#[test]
fn bpf_code_comes_from_the_header_and_is_matched_by_its_tag() {
    let name = |tag: u64, name: &str| format!("bpf_prog_{tag:016x}_{name}");
    let patched = [&NOPS[..], &SYSCALL].concat();
    let mut writer = kernel(Setup::default());
    writer.bpf_program("late", &[(MODULES, 0xb2, &program(3))]);
    writer.bpf_program("main", &[(MODULES, 0xa1, &program(2)), (MODULES + 64, 0xa2, &patched)]);
    writer.bpf_program("unseen", &[(MODULES + 128, 0xc3, &program(1))]);
    writer.add_ksymbol(at(7, 0, 500), MODULES, 3, &name(0xa1, "main"));
    writer.add_ksymbol(at(7, 0, 500), MODULES + 64, 7, &name(0xa2, "sub"));
    writer.text_poke(at(7, 0, 1500), MODULES + 64, &NOP_5, &NOPS);
    // perf was too late to ask for this one.
    writer.add_ksymbol(at(7, 0, 2000), MODULES, 3, &name(0xff, "brief"));
    writer.add_ksymbol(at(7, 0, 3000), MODULES, 4, &name(0xb2, "late"));
    let list = [(1000, 0), (1100, 64), (1200, 128), (1600, 64), (2500, 0), (3500, 0)];
    let ran = ran(writer, &kcore(&NOP_5), &list.map(|(tsc, offset)| (tsc, MODULES + offset))).0;
    assert_eq!(
        ran.replace("bpf_prog_00000000000000", ""),
        "a1_main*2 a2_sub*2 c3_unseen*1 a2_sub*6 error b2_late*3"
    );
}

#[test]
fn a_clock_that_cannot_place_a_patch_is_named() {
    let patched = |setup, tsc| {
        let mut writer = kernel(setup);
        writer.text_poke(at(7, 0, tsc), TEXT, &NOP_5, &NOPS);
        ran(writer, &kcore(&NOP_5), &[(1000, TEXT), (3000, TEXT)]).1
    };
    let coarse = || Setup { mtc: false, ..Setup::default() };
    assert_eq!(caveats(&patched(coarse(), 2000)), [Caveat::CoarseClock]);
    assert_eq!(caveats(&patched(coarse(), 500)), []);
    let untimed = patched(Setup { timestamps: false, ..Setup::default() }, 2000);
    assert_eq!(untimed.perf_data().unwrap().defects(), [Defect::NoTimestamps]);
}

#[test]
fn the_cache_gives_the_kcore_of_the_same_boot_without_the_modules_that_moved() {
    let root = Root::new();
    let mut writer = kernel(Setup::default());
    writer.build_id("[kernel.kallsyms]", &[5; 20]);
    writer.kernel_mmap(&Mapping::new("/lib/modules/dm-mod.ko.xz", 0, 64, MODULES));
    writer.kernel_mmap(&Mapping::new("[moved]", 0, 64, MODULES + 64));
    writer.trace(at(7, 0, 9000), visits(&[(1000, TEXT), (1100, MODULES), (1200, MODULES + 64)]));
    for (time, text, size) in
        [("2024", TEXT, 2), ("2025", TEXT, 3), ("2026", TEXT + 0x1000, 4), ("2027", TEXT, 5)]
    {
        let kcore = Kcore {
            segments: vec![
                (TEXT, program(size)),
                (MODULES, [&program(63)[..], &program(5)].concat()),
            ],
            kallsyms: format!("{text:x} T _text\n{MODULES:x} t dm_init\t[dm_mod]\n"),
            modules: format!(
                "dm_mod 64 0 - Live {MODULES:#x}\nmoved 64 0 - Live {:#x}\n",
                MODULES + 128
            ),
        };
        writer.save_directory(root.path().join("copy"), &kcore).unwrap();
        let folder = root.path().join("cache/[kernel.kcore]").join("05".repeat(20));
        std::fs::create_dir_all(&folder).unwrap();
        std::fs::rename(root.path().join("copy/kcore_dir"), folder.join(time)).unwrap();
        if time == "2027" {
            std::fs::write(folder.join(time).join("kcore"), "damaged").unwrap();
        }
    }
    let input = root.input(writer.to_file());
    assert_eq!(functions(&input, &root.search()), "_text*3 dm_init*63 error");
    assert_eq!(problems(&input), [("[moved]".into(), Problem::KernelModule)]);
    assert!(
        matches!(&caveats(&input)[..], [Caveat::CachedKcore { file, .. }] if file.contains("2025"))
    );
}

#[test]
fn a_vmlinux_is_patched_too_and_is_said_to_lack_the_patches_of_the_boot() {
    let root = Root::new();
    let mut writer = kernel(Setup::default());
    writer.text_poke(at(7, 0, 2000), TEXT, &NOP_5, &NOPS);
    writer.trace(at(7, 0, 9000), visits(&[(1000, TEXT), (3000, TEXT)]));
    root.write("perf.data", &writer.to_file());
    // The linker left a call where the boot put the `nop`.
    root.write("vmlinux", &elf(1, TEXT, &[0xe8, 0, 1, 0, 0, 0x0f, 0x05]));
    let (status, output, said) =
        run(root.path(), "ptxed --strict --symbols --stat:insn --vmlinux vmlinux perf.data");
    assert!(output.ends_with("insn: 8.\n"), "{output}");
    assert!(output.contains(&format!("([kernel.kallsyms]+{:#x})", CODE_OFFSET + 4)), "{output}");
    assert!(
        status == 0 && said.contains("boot-time patches") && said.contains("--kcore"),
        "{said}"
    );
}

#[test]
fn a_call_that_the_trap_handler_acts_out_returns_to_its_caller() {
    const RET: u8 = 0xc3;
    let (callee, handler) = (TEXT + 0x10, TEXT + 0x20);
    let mut code = [&[0x90][..], &NOP_5, &[0x90], &SYSCALL].concat();
    code.resize(0x10, 0xcc);
    code.extend([0x90, RET]);
    code.resize(0x20, 0xcc);
    code.extend([0x48, 0xcf]);
    let kallsyms = format!("{TEXT:x} T caller\n{callee:x} T callee\n{handler:x} T handler\n");
    let mut writer = kernel(Setup::default());
    writer.text_poke(at(7, 0, 1001), TEXT + 1, &NOP_5, &[0xe8, 0x0a, 0, 0, 0]);
    let start =
        [Packet::Psb, Packet::Tsc(1000), Packet::PsbEnd, MODE_64, Packet::TipPge(Full(TEXT))];
    let tips = [handler, callee, TEXT + 6].map(|to| Packet::Tip(Full(to)));
    let trace = [&start[..], &[Packet::Fup(Full(TEXT + 1))], &tips, &[Packet::TipPgd(Suppressed)]];
    writer.trace(at(7, 0, 9000), encode(&trace.concat()));
    let root = Root::new();
    open(&root, &writer, &Kcore { segments: vec![(TEXT, code)], kallsyms, ..Kcore::default() });
    let stacks = run(root.path(), "ptstat export recording").1;
    assert_eq!(stacks, "caller 3\ncaller;callee 2\ncaller;handler 1\n");
}

/// Random patches, met by three processes on three CPUs, over a kcore from a random moment.
#[test]
fn every_cpu_and_process_runs_the_code_of_its_time() {
    const SITES: usize = 6;
    let forms: [&[&[u8]]; 3] =
        [&[&NOP_5], &[&[0x90], &[0x0f, 0x1f, 0x40, 0]], &[&[0x66, 0x90], &[0x90], &[0x66, 0x90]]];
    for seed in 0..30 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut writer = kernel(Setup { cpus: 3, ..Setup::default() });
        for cpu in 0..3 {
            writer.switch_in(at(7 + cpu, cpu, 200), Task::IDLE);
            writer.mmap(at(7 + cpu, cpu, 300), &Mapping::new("/one", 0, 64, 0x5000 << cpu));
        }
        let (mut sites, mut copied) = ([0; SITES], [0; SITES]);
        let (mut lists, mut expected) = ([vec![], vec![], vec![]], Vec::new());
        let copied_at = rng.u64(..60);
        for step in 0..60 {
            let (cpu, site, tsc) = (rng.u32(..3), rng.usize(..SITES), 1000 + 100 * step);
            let address = TEXT + 5 * site as u64;
            if rng.u8(..3) == 0 {
                let old = std::mem::replace(&mut sites[site], rng.usize(..3));
                let [old, new] = [old, sites[site]].map(|form| forms[form].concat());
                writer.text_poke(at(7 + cpu, cpu, tsc), address, &old, &new);
            } else {
                lists[cpu as usize].push((tsc, address));
                expected.extend(sites[site..].iter().flat_map(|&form| forms[form].iter().copied()));
                expected.push(&SYSCALL);
            }
            if step == copied_at {
                copied = sites;
            }
        }
        for (cpu, list) in (0..).zip(&lists) {
            writer.trace(at(7 + cpu, cpu, 90_000), visits(list));
        }
        let root = Root::new();
        let input = open(&root, &writer, &kcore(&copied.map(|form| forms[form].concat()).concat()));
        for share_code in [false, true] {
            let mut options = Options::default();
            options.detail = Detail::Blocks;
            options.share_code = share_code;
            let (mut reader, mut listed) =
                (Reader::new(&input, options, &Selection::default()), vec![]);
            while let Some(item) = reader.next() {
                if let Item::Step(Step::Block(block)) = item {
                    listed.extend(
                        reader.decoder().instructions(&block).map(|it| it.bytes().to_vec()),
                    );
                }
            }
            assert_eq!(listed, expected, "seed {seed}");
        }
    }
}
