//! Words, numbers and strings.

use std::sync::LazyLock;

use iced_x86::Register;
use nom::{
    Parser,
    branch::alt,
    bytes::complete::{take_while, take_while_m_n},
    character::complete::{anychar, char, digit1, none_of, one_of, satisfy},
    combinator::{map_opt, opt, recognize, verify},
    multi::many0,
    sequence::{preceded, terminated},
};
use rustc_hash::FxHashMap;

use crate::{
    source::bytes_of,
    syntax::{Grammar, Parsed, excerpt, expect, stop, token},
};

/// A label, mnemonic, register or keyword.
pub(super) fn word(input: &str) -> Parsed<'_, &str> {
    let first = satisfy(|c| c.is_ascii_alphabetic() || "_.?@".contains(c));
    let rest = take_while(|c: char| c.is_ascii_alphanumeric() || "_.?@$#~".contains(c));
    token(recognize((first, rest))).parse(input)
}

pub(super) fn keyword<'a>(name: &'static str) -> impl Grammar<'a, &'a str> {
    verify(word, move |word: &str| word.eq_ignore_ascii_case(name))
}

/// A word that `meaning` knows in lower case.
pub(super) fn known_word<'a, T>(meaning: impl Fn(&str) -> Option<T>) -> impl Grammar<'a, T> {
    map_opt(word, move |word| meaning(&word.to_ascii_lowercase()))
}

/// The register with this lower-case name.
pub(super) fn register_named(name: &str) -> Option<Register> {
    static REGISTERS: LazyLock<FxHashMap<String, Register>> = LazyLock::new(|| {
        let named = Register::values().map(|register| {
            let name = format!("{register:?}").to_ascii_lowercase();
            // iced-x86 calls `r8b` `R8L`.
            let is_low_byte = (Register::R8L..=Register::R15L).contains(&register);
            (if is_low_byte { name.replace('l', "b") } else { name }, register)
        });
        named.filter(|(name, _)| name != "none" && !name.starts_with("dontuse")).collect()
    });
    REGISTERS.get(name).copied()
}

pub(super) fn register(input: &str) -> Parsed<'_, Register> {
    known_word(register_named).parse(input)
}

/// The bytes that a lower-case size keyword stands for.
pub(super) fn size_named(name: &str) -> Option<usize> {
    Some(match name {
        "byte" => 1,
        "word" => 2,
        "dword" => 4,
        "qword" => 8,
        "tword" => 10,
        "oword" | "dqword" => 16,
        "yword" => 32,
        "zword" => 64,
        _ => return None,
    })
}

/// An integer whose radix is given by a prefix (`0x1f`, `$1f`, `0b11`) or a suffix (`1fh`, `17q`).
pub(super) fn integer(input: &str) -> Parsed<'_, i64> {
    let tail = take_while(|c: char| c.is_ascii_alphanumeric() || c == '_');
    let (rest, text) = token(recognize((opt(char('$')), digit1, tail))).parse(input)?;
    let plain = text.to_ascii_lowercase().replace('_', "");
    let radix = |mark: &str| match mark {
        "x" | "h" => Some(16),
        "d" | "t" => Some(10),
        "o" | "q" => Some(8),
        "b" | "y" => Some(2),
        _ => None,
    };
    let prefixed = || {
        let (mark, digits) = plain.strip_prefix('0')?.split_at_checked(1)?;
        u64::from_str_radix(digits, radix(mark)?).ok()
    };
    let suffixed = || {
        let (digits, mark) = plain.split_at(plain.len() - 1);
        u64::from_str_radix(digits, radix(mark)?).ok()
    };
    let value = match plain.strip_prefix('$') {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => plain.parse().ok().or_else(prefixed).or_else(suffixed),
    };
    match value {
        Some(value) => Ok((rest, value as i64)),
        None => stop(text, format!("`{}` is not a number of at most 64 bits", excerpt(text))),
    }
}

/// The text of a number with a decimal point.
pub(super) fn float(input: &str) -> Parsed<'_, &str> {
    let exponent = (one_of("eE"), opt(one_of("+-")), digit1);
    token(recognize((opt(one_of("+-")), digit1, char('.'), opt(digit1), opt(exponent))))
        .parse(input)
}

/// A string in `'` or `"`, or in backquotes with C's escapes.
pub(super) fn string(input: &str) -> Parsed<'_, Vec<u8>> {
    let (rest, quote) = token(one_of("'\"`")).parse(input)?;
    let end = expect("a closing quote", char(quote));
    if quote == '`' {
        let plain = none_of("`\\").map(|c| c as u8);
        terminated(many0(alt((plain, preceded(char('\\'), escape)))), end).parse(rest)
    } else {
        terminated(take_while(|c| c != quote).map(bytes_of), end).parse(rest)
    }
}

fn escape(input: &str) -> Parsed<'_, u8> {
    let digits = |most, radix| {
        let text = take_while_m_n(1, most, move |c: char| c.is_digit(radix));
        map_opt(text, move |text| u8::from_str_radix(text, radix).ok())
    };
    let letter = map_opt(anychar, |c| match c {
        'a' => Some(7),
        'b' => Some(8),
        't' => Some(b'\t'),
        'n' => Some(b'\n'),
        'v' => Some(11),
        'f' => Some(12),
        'r' => Some(b'\r'),
        'e' => Some(27),
        '\\' | '\'' | '"' | '`' | '?' => Some(c as u8),
        _ => None,
    });
    let escapes = alt((preceded(char('x'), digits(2, 16)), digits(3, 8), letter));
    expect("an escape such as `\\n` or `\\x1b`", escapes).parse(input)
}

/// `line` up to the first `;` that is not in a string.
pub(super) fn without_comment(line: &str) -> &str {
    let mut quote = None;
    let mut chars = line.char_indices();
    while let Some((at, c)) = chars.next() {
        match (quote, c) {
            (None, ';') => return &line[..at],
            (None, '\'' | '"' | '`') => quote = Some(c),
            (Some('`'), '\\') => _ = chars.next(),
            _ if quote == Some(c) => quote = None,
            _ => {}
        }
    }
    line
}
