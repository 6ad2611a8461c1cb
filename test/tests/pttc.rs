//! The `.ptt` language, through the library, and the command line of pttc.

use libipt_tests::{tool, tool_path};
use pttc::{Output, compile};
use std::{fs, path::Path};
use tempfile::tempdir;

const SAMPLE: &str = "\
; A jump over a halt.
org 0x1000
bits 64
start: jmp rax ; comment
       hlt
end:   nop
; @pt p0: psb()
; @pt p1: tip(1: %end)
; @sb primary(pevent)
; @sb pevent-lost-samples(1)
; @pt .exp(ptdump)
;%0p0 psb # comment
;%0p1 tip 1: %?end.2
";

fn compiled(text: &str) -> Output {
    compile(text.as_bytes(), "t.ptt", None).unwrap_or_else(|error| panic!("{error}"))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Runs pttc in `folder`, and returns its exit status, standard output and standard error.
fn pttc(folder: &Path, arguments: &[&str]) -> (i32, String, String) {
    let done = tool("pttc").args(arguments).current_dir(folder).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    (done.status.code().unwrap(), text(done.stdout), text(done.stderr))
}

fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<_> =
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[test]
fn each_directive_gives_its_packet() {
    let table = "\
        psb() => 02820282028202820282028202820282
        psbend() => 0223
        pad() => 00
        ovf() => 02f3
        stop() => 0283
        tnt(t n.t) => 1a
        tnt64(tn) => 02a3060000000000
        tip(1: 0x12345678) => 2d7856
        tip.pge(2: -1) => 51ffffffff
        tip.pgd(0: 5) => 01
        fup(3: %org) => 7d001000000000
        FUP(6: 010) => dd0800000000000000
        mode.exec(32bit, if) => 9906
        mode.tsx(abort) => 9922
        pip(0x103f, nr) => 0243030100000000
        vmcs(0x2fff) => 02c80200000000
        tsc(0xff00000000000001) => 1901000000000000
        tma(0x1234, 0x1ff) => 0273341200ff01
        mtc(7) => 5907
        cyc(0x20) => 0702
        cbr(9) => 02030900
        mnt(1) => 02c3880100000000000000
        exstop(ip) => 02e2
        mwait(1, 2) => 02c20100000002000000
        pwre(c6, hw) => 0222085f
        pwrx(st: c1, c3) => 02a20204000000
        ptw(0: 0x1100000022, ip) => 029222000000
        cfe(3: 4, ip) => 02138304
        evd(1: 2) => 0253010200000000000000
        trig(5, icnt: 0x102, mult, ip) => d9e0050201
        raw-16(0x102) => 0201";
    for (directive, bytes) in table.lines().map(|row| row.split_once(" => ").unwrap()) {
        let output = compiled(&format!("org 0x1000\n; @pt {directive}"));
        assert_eq!(hex(output.trace().bytes()), bytes, "{directive}");
    }
}

#[test]
fn labels_fill_the_expected_output() {
    let output = compiled(
        "org 0x4012a8\nresb 3\nl: nop\n; @pt pad()\n; @pt P: pad()\n; @pt .exp()\n\
         ;%l %0l %?l\nnop\n; %l.2 %0l.2 %?l.2 %?l.0  # note\n;\n;%P.1 %?p %eos %section_x_length\n\
         section x\ndd 0",
    );
    let expected = "4012ab 00000000004012ab 00000000004012ab\n \
        12ab 00000000000012ab ????????????12ab ????????????????\n\n1.1 0000000000000001 2 4\n";
    assert_eq!(output.expected()[0].name(), "t-.exp");
    assert_eq!(String::from_utf8_lossy(output.expected()[0].bytes()), expected);
}

#[test]
fn sideband_files_are_named_after_their_settings_and_can_be_reopened() {
    let output = compiled(
        "org 0\n; @sb primary(pevent)\n; @sb pevent-sample_type(cpu, stream)\n\
         ; @sb secondary(pevent, cpu1)\n; @sb raw-8(1)\n\
         ; @sb primary(pevent)\n; @sb pevent-comm.exec(1 2 Eight_ch 3 4)",
    );
    let [secondary, primary] = output.sideband() else { panic!("two files") };
    assert_eq!((secondary.name(), secondary.bytes()), ("t-cpu1-pevent-secondary.sb", &[1][..]));
    assert_eq!(
        primary.name(),
        "t-pevent-primary,sample-type=0x280,time-zero=0x0,time-shift=0x0,time-mult=0x1.sb"
    );
    let record = [
        &b"\x03\0\0\0\0\x20\x30\0"[..],
        b"\x01\0\0\0\x02\0\0\0eight_ch\0\0\0\0\0\0\0\0",
        b"\x04\0\0\0\0\0\0\0\x03\0\0\0\0\0\0\0",
    ];
    assert_eq!(primary.bytes(), record.concat());
}

#[test]
fn the_way_a_file_is_saved_makes_no_difference() {
    let essence = |bytes: &[u8]| {
        let output = compile(bytes, "t.ptt", None).unwrap_or_else(|error| panic!("{error}"));
        output.files().filter(|file| file.name() != "t.lst").cloned().collect::<Vec<_>>()
    };
    let utf16 = format!("\u{feff}{SAMPLE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin1 =
        SAMPLE.replace("comment", "~").bytes().map(|b| if b == b'~' { 0xe9 } else { b }).collect();
    let variants: [Vec<u8>; 9] = [
        SAMPLE.replace('\n', "\r\n").into(),
        SAMPLE.replace('\n', "\r").into(),
        format!("\u{feff}{SAMPLE}").into(),
        SAMPLE.replace("@pt ", "@pt\t").replace(": ", ":\t").replace("1:\t%?", "1: %?").into(),
        SAMPLE.replace("jmp rax", "JMP RAX").replace("org", "ORG").replace("psb()", "PSB()").into(),
        SAMPLE.replace("start:", "start:\n").replace("end: ", "end\n").into(),
        SAMPLE.trim_end().into(),
        utf16,
        latin1,
    ];
    for variant in variants {
        assert_eq!(
            essence(&variant),
            essence(SAMPLE.as_bytes()),
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

/// The errors of `sources`, each put after an `org` and a `bits` line.
fn errors<S: AsRef<str>>(sources: impl IntoIterator<Item = S>) -> String {
    let error = |source: S| {
        let text = format!("org 0x1000\nbits 64\n{}", source.as_ref());
        let Err(error) = compile(text.as_bytes(), "t.ptt", None) else {
            panic!("this compiles: {text}")
        };
        error.to_string()
    };
    sources.into_iter().map(error).collect::<Vec<_>>().join("\n")
}

#[test]
fn assembly_errors() {
    insta::assert_snapshot!(errors([
        "\tnopp",
        "mvo eax, 1",
        "mov eax, rbx",
        "mov eax, dword ptr [rbx]",
        "mov eax, [rbx",
        "mov eax, [rax+rbx+rcx]",
        "mov ah, sil",
        "mov al, 0x100",
        "inc [rax]",
        "jmp nowhere",
        "jmp short x\nresb 128\nx:",
        "x: nop\nx: nop",
        "x equ x + 1",
        "db 1/0",
        "db 'open",
        "db 0x1g",
        "nop\u{a0}",
        "align 3",
        "times -1 nop",
        "org 0",
        "dd 0\nsection b start=0x1002\nnop",
        "%macro twice 0",
        "incbin \"code.bin\"",
    ]));
}

#[test]
fn directive_errors() {
    insta::assert_snapshot!(errors([
        "; @pt psbb()",
        "; @pt psb(",
        "; @pt psb(1)",
        "; @pt tnt(ttttttt)",
        "; @pt tnt(t1)",
        "; @pt tip(5: 0)",
        "; @pt tip(1 0)",
        "; @pt tip(1: %Nowhere)",
        "; @pt tma(0, 0x200)",
        "; @pt cfe(1)",
        "x: nop ; @pt x: pad()",
        "; @pt .exp(../out)",
        "; @pt .exp(ptxed)\n;100%",
        "; @sb pevent-lost(1, 2)",
        "; @sb primary(pevent)\n; @sb pevent-sample_type(time)\n; @sb pevent-lost(1, 2)",
        "; @sb primary(pevent)\n; @sb pevent-switch.in()\n; @sb pevent-sample_type(time)",
        "; @pt \x1b[2J()",
    ]));
}

#[test]
fn limits() {
    let sections: String = (0..300).map(|n| format!("section s{n}\n")).collect();
    insta::assert_snapshot!(errors([
        "times 0x7fffffffffffffff nop",
        "resq 1 << 61",
        "times 40000000 nop\ntimes 40000000 nop",
        "times 1000000 call $",
        "nop\nalign 1 << 40",
        "section far start=0xffffffff80000000\nnop",
        "times 1 - (end - $$) nop\nend:",
        &format!("db {}1", "(".repeat(100_000)),
        &format!("db {}1", "1+".repeat(100_000)),
        &sections,
        &"\n".repeat(500_000),
    ]));
}

#[test]
fn help() {
    let folder = tempdir().unwrap();
    insta::assert_snapshot!("help", pttc(folder.path(), &["--help"]).1);
    insta::assert_snapshot!("test_help", pttc(folder.path(), &["test", "--help"]).1);
}

#[test]
fn files_go_to_the_current_folder_and_their_names_are_printed() {
    let (sources, folder) = (tempdir().unwrap(), tempdir().unwrap());
    let source = sources.path().join("a.b.ptt");
    fs::write(&source, SAMPLE).unwrap();
    let done = pttc(folder.path(), &["--cpu", "6/0x55/4", source.to_str().unwrap()]);

    let expected = "a.b-ptdump-cpu_6_85_4.exp";
    let sideband =
        "a.b-pevent-primary,sample-type=0x0,time-zero=0x0,time-shift=0x0,time-mult=0x1.sb";
    assert_eq!(done, (0, format!("{expected} {sideband} "), String::new()));
    assert_eq!(names_in(folder.path()), [sideband, expected, "a.b.bin", "a.b.lst", "a.b.pt"]);
    assert_eq!(hex(&fs::read(folder.path().join("a.b.bin")).unwrap()), "ffe0f490");
}

#[test]
fn a_failure_leaves_the_folder_as_it_was() {
    let folder = tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    fs::write(path("late.ptt"), format!("{SAMPLE};%unknown")).unwrap();
    fs::write(path("late.bin"), "old").unwrap();
    fs::write(path("blocked.ptt"), SAMPLE).unwrap();
    fs::create_dir(path("blocked-ptdump.exp")).unwrap();
    fs::write(path("own.pt"), SAMPLE).unwrap();
    fs::write(path("no-org.ptt"), "nop").unwrap();
    let before = names_in(folder.path());

    for (source, message) in [
        ("late.ptt", "late.ptt:14:3: error: unknown label `unknown`"),
        ("blocked.ptt", "pttc: error: cannot write blocked-ptdump.exp: "),
        ("own.pt", "own.pt: error: the output would replace this file"),
        ("no-org.ptt", "no-org.ptt:1:1: error: there is no `org`"),
        ("missing.ptt", "missing.ptt: error: cannot read it: "),
    ] {
        let (status, stdout, stderr) = pttc(folder.path(), &[source]);
        assert_eq!((status, stdout.as_str()), (1, ""));
        assert!(stderr.starts_with(message), "{stderr}");
    }
    assert_eq!(names_in(folder.path()), before);
    assert_eq!(fs::read(path("late.bin")).unwrap(), b"old");
}

#[test]
fn wrong_usage_exits_with_2() {
    let folder = tempdir().unwrap();
    let usages: [&[&str]; 5] = [
        &[],
        &["a.ptt", "b.ptt"],
        &["--cpu", "6/1", "a.ptt"],
        &["test"],
        &["--cpu", "6/85", "test", "."],
    ];
    for arguments in usages {
        assert_eq!(pttc(folder.path(), arguments).0, 2, "{arguments:?}");
    }
}

#[test]
fn a_missing_yasm_is_named() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("t.ptt"), SAMPLE).unwrap();
    let mut pttc = tool("pttc");
    let done = pttc
        .args(["--assembler", "yasm", "t.ptt"])
        .current_dir(&folder)
        .env("PATH", folder.path())
        .output()
        .unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&done.stderr).starts_with("t.ptt: error: cannot run yasm"));
}

#[test]
fn test_shows_a_diff_for_each_failure() {
    // Built so that pttc finds them beside itself.
    let _ = (tool_path("ptdump"), tool_path("ptxed"));
    let folder = tempdir().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir_all(folder.path().join("suite/deeper")).unwrap();
    write("suite/deeper/passes.ptt", SAMPLE);
    write("suite/notes.txt", "not a test");
    assert_eq!(
        pttc(folder.path(), &["test", "suite"]),
        (0, "1 passed, 0 failed\n".into(), String::new())
    );

    write("suite/broken.ptt", "org 0\nret 1, 2");
    write("suite/expects-nothing.ptt", "org 0");
    write(
        "wrong.ptt",
        "; cpu 6/85\n; opt:ptxed --stat:insn\norg 0x1000\nbits 64\na: nop\nb: hlt\n\
         ; @pt psb()\n; @pt psbend()\n; @pt tip.pge(3: %a)\n; @pt fup(1: %b)\n; @pt tip.pgd(0: 0)\n\
         ; @pt .exp(ptxed)\n;[enabled]\n;%0b\n;[disabled]\n;insn:   1.\n",
    );
    let (status, stdout, _) = pttc(folder.path(), &["test", "suite", "wrong.ptt"]);
    assert_eq!(status, 1);
    insta::assert_snapshot!(stdout);
}

#[test]
fn damaged_sources_never_panic() {
    const PIECES: [&str; 24] = [
        " ",
        "\n",
        ",",
        ":",
        ";",
        "%",
        "(",
        ")",
        "[",
        "]",
        "{",
        "'",
        "`",
        "-",
        "$",
        "*8",
        "<<63",
        "0x7fffffffffffffff",
        "times 3 ",
        "far ",
        "o16 ",
        "rip+",
        "\u{e9}",
        "section x ",
    ];
    let tests = pttc::find_tests(libipt_tests::workspace_root().join("test/ptt")).unwrap();
    let sources: Vec<_> = tests.iter().map(|path| fs::read(path).unwrap()).collect();
    let mut random = fastrand::Rng::with_seed(1);
    let (mut accepted, mut refused) = (0, 0);
    for _ in 0..20_000 {
        let mut source = random.choice(&sources).unwrap().clone();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..source.len());
            let end = source.len().min(start + random.usize(..4));
            source.splice(start..end, random.choice(PIECES).unwrap().bytes());
        }
        match compile(&source, "t.ptt", None) {
            Ok(_) => accepted += 1,
            Err(error) => {
                assert!(error.line().is_some(), "{error}");
                refused += 1;
            }
        }
    }
    assert!(accepted > 1000 && refused > 1000, "{accepted} accepted, {refused} refused");
}
