//! From lines of assembly to statements.

use nom::{
    Parser,
    branch::alt,
    character::complete::char,
    combinator::{eof, opt, peek, value, verify},
    multi::separated_list1,
    sequence::{preceded, terminated},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    expr::Expr,
    instruction::{Instruction, Mode, at_end, starts_instruction, unknown_instruction},
    lex::{self, keyword},
    section::{self, Section},
    symbols::{SymbolId, Symbols},
};
use crate::{
    error::{Fault, fault},
    limits,
    syntax::{Parsed, excerpt, expect, parse_all, sign, stop, token},
};

/// A parsed source file.
pub(super) struct Module<'a> {
    pub(super) text: &'a str,
    pub(super) origin: Expr<'a>,
    pub(super) sections: Vec<Section<'a>>,
    pub(super) statements: Vec<Statement<'a>>,
    pub(super) symbols: FxHashMap<String, SymbolId>,
}

pub(super) struct Statement<'a> {
    pub(super) at: &'a str,
    /// Counted from 0.
    pub(super) line: usize,
    pub(super) section: usize,
    pub(super) kind: Kind<'a>,
}

pub(super) enum Kind<'a> {
    Label(SymbolId),
    Constant(SymbolId, Expr<'a>),
    Emit(Count<'a>, Item<'a>),
}

/// How often an item is emitted.
pub(super) enum Count<'a> {
    Once,
    Times(Expr<'a>),
    /// Once for each byte up to the next multiple.
    Align(Expr<'a>),
}

pub(super) enum Item<'a> {
    Instruction(Box<Instruction<'a>>),
    /// Values of `size` bytes each.
    Data {
        size: usize,
        values: Vec<Datum<'a>>,
    },
    /// `count` times `size` zero bytes.
    Reserve {
        size: usize,
        count: Option<Expr<'a>>,
    },
    /// A byte of padding that can be executed.
    Padding {
        bits: u32,
    },
}

pub(super) enum Datum<'a> {
    Bytes(Vec<u8>),
    Value(Expr<'a>),
}

const DIRECTIVES: [&str; 10] =
    ["org", "bits", "use16", "use32", "use64", "default", "section", "segment", "global", "cpu"];
const UNSUPPORTED: [&str; 12] = [
    "incbin", "struc", "endstruc", "istruc", "iend", "absolute", "extern", "common", "dt", "do",
    "ddq", "dy",
];

pub(super) fn parse(text: &str) -> Result<Module<'_>, Fault<'_>> {
    let mut parser = LineParser {
        mode: Mode { bits: 16, default_rel: false },
        origin: None,
        sections: vec![Section::new(".text")],
        section: 0,
        line: 0,
        statements: Vec::new(),
        symbols: Symbols::default(),
        lone_words: Vec::new(),
    };
    for (number, line) in text.lines().enumerate() {
        parser.line = number;
        parse_all(|input| parser.parse_line(input), lex::without_comment(line).trim_ascii())?;
    }

    let LineParser { origin, mut sections, statements, symbols, lone_words, .. } = parser;
    check_lone_words(text, &lone_words, &symbols)?;
    for section in &mut sections {
        let provide = |field| symbols.provide(&format!("section.{}.{field}", section.name));
        section.symbols = ["start", "vstart", "length"].map(provide);
    }
    let symbols = symbols.finish()?;
    let Some(origin) = origin else {
        let first = statements.first().map_or(text, |statement| statement.at);
        return fault(
            first,
            "there is no `org`; say where the code is loaded, such as `org 0x1000`",
        );
    };
    Ok(Module { text, origin, sections, statements, symbols })
}

/// A word alone on its line is a label only if something uses it. Otherwise a misspelt
/// instruction would vanish in silence.
fn check_lone_words<'a>(
    text: &str,
    words: &[(&'a str, SymbolId)],
    symbols: &Symbols<'a>,
) -> Result<(), Fault<'a>> {
    if words.is_empty() {
        return Ok(());
    }
    let references: FxHashSet<String> = (text.split('%').skip(1))
        .filter_map(|after| {
            after
                .trim_start_matches(['0', '?'])
                .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
                .next()
        })
        .map(str::to_ascii_lowercase)
        .collect();
    match words.iter().find(|&&(word, id)| {
        !symbols.is_used(id) && !references.contains(&word.to_ascii_lowercase())
    }) {
        Some((word, _)) => fault(
            word,
            format!("unknown instruction `{}`; if it is a label, add a `:`", excerpt(word)),
        ),
        None => Ok(()),
    }
}

struct LineParser<'a> {
    mode: Mode,
    origin: Option<Expr<'a>>,
    sections: Vec<Section<'a>>,
    section: usize,
    line: usize,
    statements: Vec<Statement<'a>>,
    symbols: Symbols<'a>,
    /// Labels that have a line to themselves and no colon.
    lone_words: Vec<(&'a str, SymbolId)>,
}

impl<'a> LineParser<'a> {
    fn push(&mut self, at: &'a str, kind: Kind<'a>) {
        self.statements.push(Statement {
            at: at.trim_ascii_start(),
            line: self.line,
            section: self.section,
            kind,
        });
    }

    fn expr(&self, input: &'a str) -> Parsed<'a, Expr<'a>> {
        Expr::parse(input, &self.symbols)
    }

    fn parse_line(&mut self, input: &'a str) -> Parsed<'a, ()> {
        if let Some(inner) = input.strip_prefix('[') {
            return terminated(|input| self.directive(input), expect("`]`", sign("]")))
                .parse(inner);
        }
        let (input, ()) = self.label(input)?;
        let Ok((_, word)) = lex::word(input) else {
            return match input.trim_ascii_start() {
                "" => Ok(("", ())),
                at if at.starts_with('%') => {
                    stop(at, unsupported("the preprocessor (macros, `%define`, `%include`)"))
                }
                _ => self.emit(input),
            };
        };
        if DIRECTIVES.contains(&word.to_ascii_lowercase().as_str()) {
            self.directive(input)
        } else {
            self.emit(input)
        }
    }

    fn starts_statement(&self, word: &str) -> bool {
        let name = word.to_ascii_lowercase();
        let name = name.as_str();
        starts_instruction(name, self.mode)
            || ["times", "align", "alignb", "equ"].contains(&name)
            || DIRECTIVES.contains(&name)
            || UNSUPPORTED.contains(&name)
            || ["d", "res"].iter().any(|start| unit_size(name, start).is_some())
    }

    /// An optional label, or all of `name equ value`.
    fn label(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let Ok((after, (escape, name, colon))) =
            (opt(char('$')), lex::word, opt(sign(":"))).parse(input)
        else {
            return Ok((input, ()));
        };
        let (after, equ) = opt(keyword("equ")).parse(after)?;
        let is_marked = colon.is_some() || equ.is_some();
        if !is_marked && self.starts_statement(name) {
            return Ok((input, ()));
        }
        if !is_marked
            && !at_end(after)
            && !lex::word(after).is_ok_and(|(_, next)| self.starts_statement(next))
        {
            return stop(name, unknown_instruction(name));
        }
        if escape.is_none() && lex::register(name).is_ok() {
            return stop(name, format!("`{name}` is a register and cannot be a label"));
        }
        if equ.is_some() {
            let (after, value) = self.expr(after)?;
            let id = self.symbols.define(name).map_err(nom::Err::Failure)?;
            self.push(name, Kind::Constant(id, value));
            return expect("the end of the line", value_end).parse(after);
        }
        let id = self.symbols.define_label(name).map_err(nom::Err::Failure)?;
        if colon.is_none() && at_end(after) {
            self.lone_words.push((name, id));
        }
        self.push(name, Kind::Label(id));
        Ok((after, ()))
    }

    fn directive(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (mut after, word) = expect("a directive", lex::word).parse(input)?;
        match word.to_ascii_lowercase().as_str() {
            "org" if self.origin.is_some() => return stop(word, "there can be only one `org`"),
            "org" => {
                (after, self.origin) =
                    self.expr(after).map(|(after, origin)| (after, Some(origin)))?
            }
            "bits" => {
                let bits = verify(lex::integer, |bits| matches!(bits, 16 | 32 | 64));
                (after, self.mode.bits) =
                    expect("16, 32 or 64", bits).map(|bits| bits as u32).parse(after)?;
            }
            "use16" => self.mode.bits = 16,
            "use32" => self.mode.bits = 32,
            "use64" => self.mode.bits = 64,
            "default" => {
                let choice = alt((value(true, keyword("rel")), value(false, keyword("abs"))));
                (after, self.mode.default_rel) = expect("`rel` or `abs`", choice).parse(after)?;
            }
            "section" | "segment" => return self.enter_section(after),
            // Neither matters to a flat binary.
            "global" | "cpu" => after = &after[after.find(']').unwrap_or(after.len())..],
            _ => return stop(word, unsupported(&format!("`{}`", excerpt(word)))),
        }
        Ok((after, ()))
    }

    fn enter_section(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (after, name) = section::name(input)?;
        self.section = self
            .sections
            .iter()
            .position(|section| section.name == name)
            .unwrap_or(self.sections.len());
        if self.section == limits::PARTS {
            return stop(name, format!("the limit is {} sections", limits::PARTS));
        }
        if self.section == self.sections.len() {
            self.sections.push(Section::new(name));
        }
        // Errors about `.text` get a line too.
        self.sections[self.section].name = name;
        self.sections[self.section].parse_attributes(after, &self.symbols)
    }

    fn emit(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (after, word) = opt(lex::word).parse(input)?;
        let (after, count, item) = match word.unwrap_or_default().to_ascii_lowercase().as_str() {
            "times" => {
                let (after, count) = self.expr(after)?;
                let (after, item) = self.item(after)?;
                (after, Count::Times(count), item)
            }
            name @ ("align" | "alignb") => {
                let (after, boundary) = self.expr(after)?;
                let nop = terminated(keyword("nop"), token(eof))
                    .map(|_| Item::Padding { bits: self.mode.bits });
                let (after, filler) =
                    opt(preceded(sign(","), alt((nop, |input| self.item(input))))).parse(after)?;
                let default = match name == "align" && !self.sections[self.section].is_nobits {
                    true => Item::Padding { bits: self.mode.bits },
                    false => Item::Reserve { size: 1, count: None },
                };
                (after, Count::Align(boundary), filler.unwrap_or(default))
            }
            _ => self.item(input).map(|(after, item)| (after, Count::Once, item))?,
        };
        if self.sections[self.section].is_nobits && !matches!(item, Item::Reserve { .. }) {
            return stop(
                input.trim_ascii_start(),
                "a `nobits` section can only reserve space, as with `resb`",
            );
        }
        self.push(input, Kind::Emit(count, item));
        Ok((after, ()))
    }

    fn item(&self, input: &'a str) -> Parsed<'a, Item<'a>> {
        let (after, word) = opt(lex::word).parse(input)?;
        let name = word.unwrap_or_default().to_ascii_lowercase();
        if UNSUPPORTED.contains(&name.as_str()) {
            stop(input.trim_ascii_start(), unsupported(&format!("`{name}`")))
        } else if let Some(size) = unit_size(&name, "d") {
            let (after, values) =
                separated_list1(sign(","), |input| self.datum(input, size)).parse(after)?;
            Ok((after, Item::Data { size, values }))
        } else if let Some(size) = unit_size(&name, "res") {
            self.expr(after)
                .map(|(after, count)| (after, Item::Reserve { size, count: Some(count) }))
        } else {
            let (after, instruction) = Instruction::parse(input, self.mode, &self.symbols)?;
            Ok((after, Item::Instruction(Box::new(instruction))))
        }
    }

    fn datum(&self, input: &'a str, size: usize) -> Parsed<'a, Datum<'a>> {
        let alone = peek(alt((sign(","), token(eof))));
        if let (after, Some(mut bytes)) = opt(terminated(lex::string, alone)).parse(input)? {
            bytes.resize(bytes.len().next_multiple_of(size), 0);
            return Ok((after, Datum::Bytes(bytes)));
        }
        let Ok((after, text)) = lex::float(input) else {
            return self.expr(input).map(|(after, value)| (after, Datum::Value(value)));
        };
        match (size, text.parse::<f32>(), text.parse::<f64>()) {
            (4, Ok(float), _) if float.is_finite() => {
                Ok((after, Datum::Bytes(float.to_le_bytes().into())))
            }
            (8, _, Ok(float)) if float.is_finite() => {
                Ok((after, Datum::Bytes(float.to_le_bytes().into())))
            }
            _ => stop(text, "a floating-point number needs a `dd` or `dq` that it fits in"),
        }
    }
}

fn value_end(input: &str) -> Parsed<'_, ()> {
    value((), token(eof)).parse(input)
}

/// The size that a name such as `dw` or `resw` ends in.
fn unit_size(name: &str, start: &str) -> Option<usize> {
    Some(match name.strip_prefix(start)? {
        "b" => 1,
        "w" => 2,
        "d" => 4,
        "q" => 8,
        "t" => 10,
        "o" => 16,
        "y" => 32,
        _ => return None,
    })
}

fn unsupported(what: &str) -> String {
    format!("the built-in assembler does not support {what}; use `--assembler yasm`")
}
