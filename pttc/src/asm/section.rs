//! Sections: their attributes, and their places in the flat binary.

use nom::{Parser, bytes::complete::take_till1, combinator::opt, sequence::preceded};

use super::{
    expr::{Expr, Scope},
    lex,
    symbols::{SymbolId, Symbols},
    too_much_code,
};
use crate::{
    error::{Fault, fault},
    limits,
    syntax::{Parsed, excerpt, expect, sign, stop, token},
};

/// A section as the source declares it.
#[derive(Default)]
pub(super) struct Section<'a> {
    pub(super) name: &'a str,
    /// It takes addresses, but no room in the file.
    pub(super) is_nobits: bool,
    /// Where it lies in the file, and from where its labels count.
    file: Constraints<'a>,
    virtual_: Constraints<'a>,
    /// `section.NAME.start`, `.vstart` and `.length`, where the source uses them.
    pub(super) symbols: [Option<SymbolId>; 3],
}

#[derive(Default)]
struct Constraints<'a> {
    start: Option<Expr<'a>>,
    align: Option<Expr<'a>>,
    follows: Option<&'a str>,
}

/// Where a pass has put a section.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Placement {
    pub(super) start: u64,
    pub(super) vstart: u64,
    pub(super) length: u64,
    /// The largest operand of an `align` in it.
    pub(super) alignment: u64,
}

/// The alignment of a section that asks for none.
const DEFAULT_ALIGNMENT: u64 = 4;

pub(super) fn name(input: &str) -> Parsed<'_, &str> {
    expect(
        "the name of a section",
        token(take_till1(|c: char| c.is_ascii_whitespace() || c == ']')),
    )
    .parse(input)
}

impl<'a> Section<'a> {
    pub(super) fn new(name: &'a str) -> Self {
        Self { name, is_nobits: name == ".bss", ..Self::default() }
    }

    pub(super) fn parse_attributes(
        &mut self,
        mut rest: &'a str,
        symbols: &Symbols<'a>,
    ) -> Parsed<'a, ()> {
        while let (after, Some(word)) = opt(lex::word).parse(rest)? {
            rest = after;
            let attribute = word.to_ascii_lowercase();
            let (constraints, key) = match attribute.strip_prefix('v') {
                Some(key) => (&mut self.virtual_, key),
                None => (&mut self.file, attribute.as_str()),
            };
            let equals = expect("`=`", sign("="));
            let value = |input| Expr::parse(input, symbols);
            match key {
                "start" => {
                    (rest, constraints.start) = preceded(equals, value).map(Some).parse(rest)?
                }
                "align" => {
                    (rest, constraints.align) = preceded(equals, value).map(Some).parse(rest)?
                }
                "follows" => {
                    (rest, constraints.follows) = preceded(equals, name).map(Some).parse(rest)?
                }
                "nobits" | "progbits" => self.is_nobits = key == "nobits",
                _ => return stop(word, format!("unknown section attribute `{}`", excerpt(word))),
            }
        }
        Ok((rest, ()))
    }
}

/// Evaluates an alignment.
pub(super) fn alignment<'a>(boundary: &Expr<'a>, scope: Scope<'_>) -> Result<u64, Fault<'a>> {
    match boundary.value(scope)?.number as u64 {
        value if value.is_power_of_two() => Ok(value),
        _ => fault(boundary.at, "an alignment must be a power of two"),
    }
}

/// Sets the addresses in `placements` from their lengths. A section that follows a later one
/// sees where that was before, so this takes effect over several passes.
pub(super) fn place<'a>(
    sections: &[Section<'a>],
    placements: &mut [Placement],
    origin: u64,
    scope: Scope<'_>,
) -> Result<(), Fault<'a>> {
    let mut order: Vec<usize> = (0..sections.len()).collect();
    order.sort_by_key(|&index| sections[index].is_nobits);
    let (mut previous_end, mut highest_end) = (origin, origin);
    for index in order {
        let section = &sections[index];
        let inner = placements[index].alignment;
        let resolve = |constraints: &Constraints<'a>,
                       default: u64,
                       least: u64,
                       address: fn(&Placement) -> u64| {
            if let Some(start) = &constraints.start {
                return Ok(start.value(scope)?.number as u64);
            }
            let after = match constraints.follows {
                None => default,
                Some(name) => match sections.iter().position(|other| other.name == name) {
                    Some(other) => {
                        address(&placements[other]).wrapping_add(placements[other].length)
                    }
                    None => return fault(name, format!("unknown section `{}`", excerpt(name))),
                },
            };
            let asked =
                constraints.align.as_ref().map(|align| alignment(align, scope)).transpose()?;
            let aligned = after.checked_next_multiple_of(asked.unwrap_or(least).max(inner));
            aligned
                .ok_or_else(|| Fault::new(section.name, "the section lies beyond the last address"))
        };
        let default = if section.is_nobits { highest_end } else { previous_end };
        let start = resolve(&section.file, default, DEFAULT_ALIGNMENT, |other| other.start)?;
        let least = if section.virtual_.follows.is_some() { DEFAULT_ALIGNMENT } else { 1 };
        let vstart = resolve(&section.virtual_, start, least, |other| other.vstart)?;
        (placements[index].start, placements[index].vstart) = (start, vstart);
        previous_end = start.wrapping_add(placements[index].length);
        highest_end = highest_end.max(previous_end);
    }
    Ok(())
}

/// The size of the binary, once it is clear that the sections fit in it side by side.
pub(super) fn file_size<'a>(
    sections: &[Section<'a>],
    placements: &[Placement],
    origin: u64,
) -> Result<usize, Fault<'a>> {
    let mut stored: Vec<_> =
        sections.iter().zip(placements).filter(|(s, p)| !s.is_nobits && p.length > 0).collect();
    stored.sort_by_key(|(_, placement)| placement.start);
    let (mut size, mut last) = (0, "");
    for (section, placement) in stored {
        let Some(offset) = placement.start.checked_sub(origin) else {
            return fault(
                section.name,
                format!("the section starts below the origin, {origin:#x}"),
            );
        };
        if offset < size {
            return fault(
                section.name,
                format!("the section overlaps `{}` in the binary", excerpt(last)),
            );
        }
        (size, last) = (offset.saturating_add(placement.length), section.name);
        if size > limits::CODE_BYTES {
            return fault(
                section.name,
                format!("{}; for a distant address use `vstart=`", too_much_code()),
            );
        }
    }
    Ok(size as usize)
}
