//! The `@pt` and `@sb` directives in comments, and the expected output that follows them.

mod args;
mod expected;
mod labels;
mod packet;
mod sideband;

use nom::{
    Finish, Parser,
    bytes::complete::{take_until, take_while1},
    combinator::opt,
    sequence::terminated,
};

use self::{labels::Labels, sideband::Sideband};
use crate::{
    error::{Fault, fault},
    limits,
    program::Program,
    source::Source,
    syntax::{Parsed, expect, sign, token},
};

/// What the comments of a file produce.
pub(crate) struct Made {
    pub(crate) trace: Vec<u8>,
    /// In the order in which they were opened.
    pub(crate) sideband: Vec<sideband::Stream>,
    /// The name of a tool, and what it should print.
    pub(crate) expected: Vec<(String, Vec<u8>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Marker {
    Trace,
    Sideband,
}

/// `@pt label: name(arguments)`.
struct Directive<'a> {
    marker: Marker,
    label: Option<&'a str>,
    name: &'a str,
    arguments: &'a str,
}

impl<'a> Directive<'a> {
    /// The directive in a lower-case comment, if there is one.
    fn find(comment: &'a str) -> Result<Option<Self>, Fault<'a>> {
        let found = comment.match_indices('@').find_map(|(at, _)| {
            let (marker, rest) = match comment[at..].split_at_checked(3)? {
                ("@pt", rest) => (Marker::Trace, rest),
                ("@sb", rest) => (Marker::Sideband, rest),
                _ => return None,
            };
            rest.starts_with([' ', '\t']).then_some((marker, rest))
        });
        found.map(|(marker, rest)| Ok(Self::parse(marker, rest).finish()?.1)).transpose()
    }

    fn parse(marker: Marker, input: &'a str) -> Parsed<'a, Self> {
        let name = take_while1(|c: char| c.is_ascii_alphanumeric() || "_.-".contains(c));
        (
            opt(terminated(token(labels::name), sign(":"))),
            expect("a directive, such as `psb()`", token(name)),
            expect("`(`", sign("(")),
            expect("arguments and a closing `)`", take_until(")")),
        )
            .map(|(label, name, _, arguments)| Self { marker, label, name, arguments })
            .parse(input)
    }

    fn starts_expected_output(&self) -> bool {
        self.marker == Marker::Trace && self.name == ".exp"
    }
}

/// The comments before the first `.exp`, as written.
pub(crate) fn header_comments(source: &Source) -> impl Iterator<Item = &str> {
    let ends = |lower| matches!(Directive::find(lower), Ok(Some(d)) if d.starts_expected_output());
    source.comments().take_while(move |(_, lower)| !ends(lower)).map(|(comment, _)| comment)
}

pub(crate) fn process<'a>(source: &'a Source, program: &Program) -> Result<Made, Fault<'a>> {
    let mut labels = Labels::new(program);
    let mut trace = Vec::new();
    let mut sideband = Sideband::new(program, format!("{}.bin", source.stem()));
    let mut expected: Vec<(String, Vec<u8>)> = Vec::new();

    for (comment, lower) in source.comments() {
        match (Directive::find(lower), expected.last_mut()) {
            (Ok(Some(directive)), _) if directive.starts_expected_output() => {
                if let Some(label) = directive.label {
                    labels.define(label, trace.len())?;
                }
                labels.set_end_of_trace(trace.len());
                let tool = args::file_name_part(directive.arguments)?;
                if expected.iter().any(|(other, _)| other == tool) {
                    return fault(tool, format!("there already is a `.exp({tool})`"));
                }
                if expected.len() == limits::PARTS {
                    return fault(tool, format!("the limit is {} `.exp` files", limits::PARTS));
                }
                expected.push((tool.to_owned(), Vec::new()));
            }
            (_, Some((_, text))) => expected::append_line(comment, &labels, text)?,
            (directive, None) => {
                let Some(directive) = directive? else { continue };
                let offset = match directive.marker {
                    Marker::Trace => packet::append(&directive, &labels, &mut trace)?,
                    Marker::Sideband => sideband.apply(&directive)?,
                };
                if let Some(label) = directive.label {
                    labels.define(label, offset)?;
                }
            }
        }
    }
    Ok(Made { trace, sideband: sideband.into_streams(), expected })
}
