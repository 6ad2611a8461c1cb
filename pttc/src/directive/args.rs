//! Parsers for the arguments of directives.

use std::num::IntErrorKind;

use nom::{
    Parser,
    character::complete::{alphanumeric1, char},
    combinator::{opt, recognize, verify},
    sequence::preceded,
};

use crate::{
    error::{Fault, fault},
    syntax::{Grammar, Parsed, excerpt, expect, parse_all, sign, stop, token},
};

/// A number as C writes it, which must fit in `bits` bits. A leading minus wraps around.
pub(super) fn number<'a>(bits: u32) -> impl Grammar<'a, u64> {
    move |input: &'a str| -> Parsed<'a, u64> {
        let (rest, text) =
            expect("a number", token(recognize((opt(char('-')), alphanumeric1)))).parse(input)?;
        let digits = text.trim_start_matches('-');
        let value = match digits.as_bytes() {
            [b'0', b'x', ..] => u64::from_str_radix(&digits[2..], 16),
            [b'0', ..] => u64::from_str_radix(digits, 8),
            _ => digits.parse(),
        };
        match value.map(|value| if text == digits { value } else { value.wrapping_neg() }) {
            Ok(value) if value.unbounded_shr(bits) == 0 => Ok((rest, value)),
            Err(error) if *error.kind() != IntErrorKind::PosOverflow => {
                stop(text, format!("`{}` is not a number", excerpt(text)))
            }
            _ => stop(text, format!("`{}` does not fit in {bits} bits", excerpt(text))),
        }
    }
}

pub(super) fn keyword<'a>(word: &'static str) -> impl Grammar<'a, &'a str> {
    token(verify(alphanumeric1, move |found: &str| found == word))
}

/// An optional `, word`.
pub(super) fn flag<'a>(word: &'static str) -> impl Grammar<'a, bool> {
    opt(preceded(sign(","), keyword(word))).map(|found| found.is_some())
}

pub(super) fn after_comma<'a, T>(parser: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    preceded(expect("`,`", sign(",")), parser)
}

pub(super) fn after_colon<'a, T>(parser: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    preceded(expect("`:`", sign(":")), parser)
}

/// The bytes of `raw-8` to `raw-64`, or `None` for any other directive.
pub(super) fn raw_bytes<'a>(name: &str, arguments: &'a str) -> Result<Option<Vec<u8>>, Fault<'a>> {
    let size = match name {
        "raw-8" => 1,
        "raw-16" => 2,
        "raw-32" => 4,
        "raw-64" => 8,
        _ => return Ok(None),
    };
    Ok(Some(parse_all(number(8 * size), arguments)?.to_le_bytes()[..size as usize].to_vec()))
}

/// A word that goes into the name of an output file, and so must not lead out of its folder.
pub(super) fn file_name_part(text: &str) -> Result<&str, Fault<'_>> {
    let text = text.trim_ascii();
    match text.find(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c)) {
        Some(at) => fault(
            &text[at..],
            "this becomes part of a file name: use letters, digits, `_`, `.` and `-`",
        ),
        None => Ok(text),
    }
}
