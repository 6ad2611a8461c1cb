//! Lines of expected output, with their `%label` references filled in.

use nom::{
    Finish, Parser,
    character::complete::{char, digit1, one_of},
    combinator::opt,
    sequence::preceded,
};

use super::labels::{self, Label, Labels};
use crate::{
    error::Fault,
    source::bytes_of,
    syntax::{Parsed, expect, stop},
};

pub(super) fn append_line<'a>(
    comment: &'a str,
    labels: &Labels,
    out: &mut Vec<u8>,
) -> Result<(), Fault<'a>> {
    let mut rest = comment.split('#').next().unwrap_or_default().trim_ascii_end();
    while let Some((text, after)) = rest.split_once('%') {
        let value;
        (rest, value) = reference(after, labels).finish()?;
        out.extend(bytes_of(text));
        out.extend(value.bytes());
    }
    out.extend(bytes_of(rest));
    out.push(b'\n');
    Ok(())
}

/// What follows a `%`: an optional `0` or `?`, a label, and for code an optional `.bytes`.
fn reference<'a>(input: &'a str, labels: &Labels) -> Parsed<'a, String> {
    let (rest, (padding, name)) =
        (opt(one_of("0?")), expect("a label after `%`", labels::name)).parse(input)?;
    let (value, (rest, bytes)) = match labels.get(name).map_err(nom::Err::Failure)? {
        Label::Code(value) => (value, opt(preceded(char('.'), digit1)).parse(rest)?),
        Label::Offset(value) => (value, (rest, None)),
    };
    let digits = match bytes.map(|text| (text, text.parse::<usize>())) {
        None => 16,
        Some((_, Ok(bytes @ 0..=8))) => 2 * bytes,
        Some((text, _)) => return stop(text, "an address has at most 8 bytes"),
    };
    let value = value & u64::MAX.unbounded_shr(64 - 4 * digits as u32);
    let padded = format!("{value:016x}");
    let text = match padding {
        None => format!("{value:x}"),
        Some('0') => padded,
        Some(_) => format!("{:?>16}", &padded[16 - digits..]),
    };
    Ok((rest, text))
}
