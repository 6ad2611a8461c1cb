//! The nom parsers that assembly and directives share. All skip leading blanks.

use std::borrow::Cow;

use nom::{
    Finish, IResult, Parser,
    bytes::complete::tag,
    character::complete::space0,
    error::{ErrorKind, ParseError},
    sequence::preceded,
};

use crate::error::{Fault, fault};

pub(crate) type Parsed<'a, T> = IResult<&'a str, T, Fault<'a>>;

impl<'a> ParseError<&'a str> for Fault<'a> {
    fn from_error_kind(input: &'a str, _: ErrorKind) -> Self {
        Self::new(input, "syntax error")
    }

    fn append(_: &'a str, _: ErrorKind, other: Self) -> Self {
        other
    }
}

/// A parser of source text that yields a `T`.
pub(crate) trait Grammar<'a, T>: Parser<&'a str, Output = T, Error = Fault<'a>> {}
impl<'a, T, P: Parser<&'a str, Output = T, Error = Fault<'a>>> Grammar<'a, T> for P {}

pub(crate) fn token<'a, T>(parser: impl Grammar<'a, T>) -> impl Grammar<'a, T> {
    preceded(space0, parser)
}

pub(crate) fn sign<'a>(text: &'static str) -> impl Grammar<'a, &'a str> {
    token(tag(text))
}

/// Where `parser` does not match, stops all parsing with "expected `what`".
pub(crate) fn expect<'a, T>(
    what: &'static str,
    mut parser: impl Grammar<'a, T>,
) -> impl Grammar<'a, T> {
    move |input: &'a str| match parser.parse(input) {
        Err(nom::Err::Error(_)) => stop(input.trim_ascii_start(), format!("expected {what}")),
        result => result,
    }
}

/// Stops all parsing with `message`.
pub(crate) fn stop<T>(at: &str, message: impl Into<Cow<'static, str>>) -> Parsed<'_, T> {
    Err(nom::Err::Failure(Fault::new(at, message)))
}

/// Runs `parser`, which must leave nothing but blanks.
pub(crate) fn parse_all<'a, T>(
    mut parser: impl Grammar<'a, T>,
    input: &'a str,
) -> Result<T, Fault<'a>> {
    let (rest, value) = parser.parse(input).finish()?;
    match rest.trim_ascii_start() {
        "" => Ok(value),
        rest if !rest.starts_with(|c: char| c.is_ascii()) => {
            fault(rest, "unexpected character that is not ASCII")
        }
        rest => fault(rest, format!("unexpected `{}`", excerpt(rest))),
    }
}

/// The start of `text`, short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    text.trim_ascii().chars().take(40).collect()
}
