//! The one part is the text of a .ptt file. The golden tests also seed the other targets.

use super::{Parts, Verdict, printable};
use crate::mutate::{self, few, one_in, pick};
use fastrand::Rng;
use std::sync::LazyLock;

/// What the golden tests have too little of. Each `#` becomes an operand.
#[rustfmt::skip]
const LINES: &[&str] = &[
    "times # #", "times # nop", "times # db #", "times # jmp #", "align #", "alignb #", "org #",
    "bits #", "resb #", "resq #", "db #, #", "dw #", "dq #", "x equ #", "l: jz short #", "call #",
    "section a start=#", "section b vstart=# align=#", "section c follows=a", "section .bss",
    "mov #, #", "lea rax, [# + # * #]", "add dword [#], #", "push #", "jmp far [#]", "jmp #:#",
    "movsb", "rep stosw", "xlatb", "in al, dx", "shl #, cl", "shl #, 1", "shld #, #", "enter #, #",
    "fadd st0, st1", "fxch", "movq mm1, #", "loop #, ecx", "xchg #, #", "vaddps #, #, #", "pushf",
    "default rel", "rep lock #", "; @pt tnt(#)", "; @pt raw-8(#)", "; @pt tip(3: %l+#)",
    "; @pt cyc(#)", "; @pt .exp(#)", ";%?l.#", "; @sb secondary(pevent, #)",
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "$", "$$", "x", "l", ".l", "rax", "eax", "bx", "ah", "r13", "rsp", "xmm1", "cr3", "fs:", "rel",
    "byte", "'ab'", "\"", "`\\x`", "(", ")", "[", "]", "%", ",", ":", "\\", "\x1b", "é", "16", "32",
];

const OPERATORS: &[&str] = &["+", "-", "*", "/", "//", "%", "%%", "<<", ">>", "&", "|", "^", "-~"];

pub(super) struct Test {
    pub(super) source: Vec<u8>,
    pub(super) output: pttc::Output,
}

pub(super) fn any_test(rng: &mut Rng) -> &'static Test {
    static TESTS: LazyLock<Vec<Test>> = LazyLock::new(|| {
        let paths = pttc::find_tests(libipt_tests::workspace_root().join("test/ptt"));
        let compile = |path| {
            let source = std::fs::read(&path).expect("the test can be read");
            Test { output: pttc::compile(&source, &path, None).expect("the test compiles"), source }
        };
        paths.expect("test/ptt exists").into_iter().map(compile).collect()
    });
    &TESTS[rng.usize(..TESTS.len())]
}

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut text = match one_in(rng, 3) {
        true => b"org 0x1000\nbits 64\nl: nop".into(),
        false => any_test(rng).source.clone(),
    };
    damage(rng, &mut text);
    vec![text]
}

pub(super) fn damage(rng: &mut Rng, text: &mut Vec<u8>) {
    let lines_of = |text: &[u8]| -> Vec<String> {
        String::from_utf8_lossy(text).split('\n').map(String::from).collect()
    };
    let mut lines = lines_of(text);
    for _ in 0..few(rng).clamp(1, 5) {
        let at = rng.usize(..lines.len());
        match rng.u8(..8) {
            0 => lines[at].clear(),
            1 => {
                let donor = lines_of(&any_test(rng).source);
                lines.insert(at, pick(rng, &donor));
            }
            2..5 => lines[at] = replace_word(rng, &lines[at]),
            _ => {
                let filled = pick(rng, LINES).chars().map(|c| match c {
                    '#' => operand(rng),
                    _ => c.into(),
                });
                lines.insert(at + 1, filled.collect());
            }
        }
    }
    *text = lines.join("\n").into_bytes();
    if one_in(rng, 8) {
        mutate::anything(rng, text);
    }
}

fn replace_word(rng: &mut Rng, line: &str) -> String {
    let is_separator = |c: char| !c.is_alphanumeric();
    let mut words: Vec<_> = line.split_inclusive(is_separator).map(String::from).collect();
    let numbers = (0..words.len()).filter(|&at| words[at].starts_with(|c: char| c.is_numeric()));
    let number = rng.choice(numbers.collect::<Vec<_>>()).filter(|_| rng.bool());
    if let Some(at) = number.or_else(|| rng.choice(0..words.len())) {
        words[at] = operand(rng) + words[at].trim_start_matches(char::is_alphanumeric);
    }
    words.concat()
}

fn operand(rng: &mut Rng) -> String {
    match rng.u8(..10) {
        0..3 => format!("{:#x}", mutate::number(rng, 0x1000)),
        3 => mutate::number(rng, 1).cast_signed().to_string(),
        4 => rng.u8(..10).to_string(),
        5 | 6 => format!("({} {} {})", operand(rng), pick(rng, OPERATORS), operand(rng)),
        _ => pick(rng, WORDS).into(),
    }
}

pub(super) fn check(source: &[u8]) -> Verdict {
    match pttc::compile(source, "test.ptt", None) {
        Err(error) => printable("an error", error),
        Ok(output) => match output.files().find(|file| file.name().contains(['/', '\\'])) {
            Some(file) => Err(format!("an output file is in another folder\n{}", file.name())),
            None => Ok(()),
        },
    }
}
