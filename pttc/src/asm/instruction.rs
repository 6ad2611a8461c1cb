//! The syntax of instructions: prefixes, operands and AVX-512 decorations.

use iced_x86::{EncodingKind, Register, RoundingControl};
use nom::{
    Parser,
    bytes::complete::take_until,
    combinator::{eof, opt, verify},
    sequence::{delimited, preceded, terminated},
};

use super::{
    expr::Expr,
    lex::{self, known_word},
    mnemonic::Operation,
    symbols::Symbols,
};
use crate::syntax::{Parsed, excerpt, expect, sign, stop, token};

/// What `bits` and `default` have set.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub(super) bits: u32,
    pub(super) default_rel: bool,
}

pub(super) struct Instruction<'a> {
    pub(super) at: &'a str,
    pub(super) bits: u32,
    pub(super) prefixes: Prefixes,
    /// `None` on a line of nothing but prefixes.
    pub(super) operation: Option<Operation>,
    pub(super) operands: Vec<Operand<'a>>,
    pub(super) decorations: Decorations,
}

#[derive(Clone, Default)]
pub(super) struct Prefixes {
    /// The bytes of `lock`, `rep` and their kin, in source order.
    pub(super) bytes: Vec<u8>,
    pub(super) segment: Option<Register>,
    /// From `o16`, `o32` or `o64`.
    pub(super) operand_size: Option<u32>,
    /// From `a16`, `a32` or `a64`.
    pub(super) address_size: Option<u32>,
    /// From `{vex}` or `{evex}`.
    pub(super) encoding: Option<EncodingKind>,
}

/// The parts in braces.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Decorations {
    pub(super) mask: Option<Register>,
    pub(super) zeroing: bool,
    /// The N of `{1toN}`.
    pub(super) broadcast: Option<usize>,
    pub(super) rounding: Option<RoundingControl>,
    pub(super) suppress_exceptions: bool,
}

pub(super) struct Operand<'a> {
    pub(super) keywords: Keywords,
    pub(super) kind: OperandKind<'a>,
}

pub(super) enum OperandKind<'a> {
    Register(Register),
    Value(Expr<'a>),
    /// `selector:offset`.
    FarPointer(Expr<'a>, Expr<'a>),
    Memory(Memory<'a>),
}

/// The words in front of an operand.
#[derive(Clone, Copy, Default)]
pub(super) struct Keywords {
    /// In bytes.
    pub(super) size: Option<usize>,
    pub(super) strict: bool,
    pub(super) distance: Option<Distance>,
    /// x87's `to`, which makes the only operand the destination.
    pub(super) to: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Distance {
    Short,
    Near,
    Far,
}

/// What stands between `[` and `]`.
pub(super) struct Memory<'a> {
    pub(super) address: Expr<'a>,
    /// The size of the displacement in bytes, as in `[dword rax]`.
    pub(super) displacement_size: Option<usize>,
    /// An address without registers is relative to RIP.
    pub(super) relative: bool,
    pub(super) no_split: bool,
}

impl Prefixes {
    /// Adds the prefix with the lower-case `name`, if there is one.
    fn add(&mut self, name: &str) -> bool {
        match name {
            "lock" => self.bytes.push(0xf0),
            "rep" | "repe" | "repz" | "xrelease" => self.bytes.push(0xf3),
            "repne" | "repnz" | "xacquire" | "bnd" => self.bytes.push(0xf2),
            "notrack" => self.segment = Some(Register::DS),
            "o16" | "o32" | "o64" => self.operand_size = name[1..].parse().ok(),
            "a16" | "a32" | "a64" => self.address_size = name[1..].parse().ok(),
            "es" | "cs" | "ss" | "ds" | "fs" | "gs" => self.segment = lex::register_named(name),
            _ => return false,
        }
        true
    }
}

/// Whether an instruction can start with the lower-case `word`.
pub(super) fn starts_instruction(word: &str, mode: Mode) -> bool {
    Operation::named(word, mode.bits).is_some() || Prefixes::default().add(word)
}

impl<'a> Instruction<'a> {
    pub(super) fn parse(input: &'a str, mode: Mode, symbols: &Symbols<'a>) -> Parsed<'a, Self> {
        let mut instruction = Self {
            at: input.trim_ascii_start(),
            bits: mode.bits,
            prefixes: Prefixes::default(),
            operation: None,
            operands: Vec::new(),
            decorations: Decorations::default(),
        };
        let (mut rest, ()) = instruction.parse_name(input)?;
        let mut more = !at_end(rest);
        while more {
            if instruction.operands.len() > 5 {
                return stop(rest, "too many operands");
            }
            // `{sae}` and the rounding modes stand in the place of an operand.
            if sign("{").parse(rest).is_err() {
                (rest, ()) = instruction.parse_operand(rest, mode, symbols)?;
            }
            (rest, ()) = instruction.decorations.parse(rest)?;
            (rest, more) = opt(sign(",")).map(|comma| comma.is_some()).parse(rest)?;
        }
        Ok((rest, instruction))
    }

    /// The prefixes and the mnemonic.
    fn parse_name(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let (mut rest, encoding) = opt(braces).parse(input)?;
        self.prefixes.encoding = match encoding.map(str::to_ascii_lowercase).as_deref() {
            None => None,
            Some("vex") => Some(EncodingKind::VEX),
            Some("evex") => Some(EncodingKind::EVEX),
            Some(_) => return stop(self.at, "expected `{vex}` or `{evex}`"),
        };
        loop {
            let word;
            (rest, word) = expect("an instruction", lex::word).parse(rest)?;
            let name = word.to_ascii_lowercase();
            if !self.prefixes.add(&name) {
                self.operation = Operation::named(&name, self.bits);
                if self.operation.is_none() {
                    return stop(word, unknown_instruction(word));
                }
            }
            if self.operation.is_some() || at_end(rest) {
                return Ok((rest, ()));
            }
        }
    }

    fn parse_operand(
        &mut self,
        input: &'a str,
        mode: Mode,
        symbols: &Symbols<'a>,
    ) -> Parsed<'a, ()> {
        let mut keywords = Keywords::default();
        let (rest, ()) = keywords.parse(input)?;
        let (rest, ()) = self.parse_segment(rest)?;
        let (rest, kind) = if let (rest, Some(_)) = opt(sign("[")).parse(rest)? {
            let (rest, memory) = self.parse_memory(rest, mode, symbols)?;
            (rest, OperandKind::Memory(memory))
        } else if let (rest, Some(register)) = opt(lex::register).parse(rest)? {
            (rest, OperandKind::Register(register))
        } else {
            let (rest, value) = Expr::parse(rest, symbols)?;
            let offset = preceded((sign(":"), |input| keywords.parse(input)), |input| {
                Expr::parse(input, symbols)
            });
            match opt(offset).parse(rest)? {
                (rest, Some(offset)) => (rest, OperandKind::FarPointer(value, offset)),
                (rest, None) => (rest, OperandKind::Value(value)),
            }
        };
        self.operands.push(Operand { keywords, kind });
        Ok((rest, ()))
    }

    /// An optional `fs:`.
    fn parse_segment(&mut self, input: &'a str) -> Parsed<'a, ()> {
        let segment = verify(lex::register, |register| register.is_segment_register());
        let (rest, segment) = opt(terminated(segment, sign(":"))).parse(input)?;
        self.prefixes.segment = segment.or(self.prefixes.segment);
        Ok((rest, ()))
    }

    /// What follows `[`.
    fn parse_memory(
        &mut self,
        mut rest: &'a str,
        mode: Mode,
        symbols: &Symbols<'a>,
    ) -> Parsed<'a, Memory<'a>> {
        let (mut displacement_size, mut relative, mut no_split) = (None, None, false);
        loop {
            (rest, ()) = self.parse_segment(rest)?;
            let Ok((after, word)) = lex::word(rest) else { break };
            match word.to_ascii_lowercase().as_str() {
                "rel" => relative = Some(true),
                "abs" => relative = Some(false),
                "nosplit" => no_split = true,
                name @ ("a16" | "a32" | "a64") => _ = self.prefixes.add(name),
                name @ ("byte" | "word" | "dword" | "qword") => {
                    displacement_size = lex::size_named(name)
                }
                _ => break,
            }
            rest = after;
        }
        let (rest, address) =
            terminated(|input| Expr::parse(input, symbols), expect("`]`", sign("]")))
                .parse(rest)?;
        let is_thread_local = matches!(self.prefixes.segment, Some(Register::FS | Register::GS));
        let by_default = mode.default_rel && !is_thread_local && displacement_size != Some(8);
        let relative = mode.bits == 64 && relative.unwrap_or(by_default);
        Ok((rest, Memory { address, displacement_size, relative, no_split }))
    }

    /// How much work it is to evaluate the operands.
    pub(super) fn cost(&self) -> u64 {
        let costs = self.operands.iter().map(|operand| match &operand.kind {
            OperandKind::Register(_) => 0,
            OperandKind::Value(value) => value.cost(),
            OperandKind::FarPointer(selector, offset) => selector.cost() + offset.cost(),
            OperandKind::Memory(memory) => memory.address.cost(),
        });
        costs.sum()
    }
}

pub(super) fn unknown_instruction(word: &str) -> String {
    format!("unknown instruction `{}`; if it is a macro, use `--assembler yasm`", excerpt(word))
}

impl Keywords {
    fn parse<'a>(&mut self, mut rest: &'a str) -> Parsed<'a, ()> {
        while let Ok((after, word)) = lex::word(rest) {
            let name = word.to_ascii_lowercase();
            match name.as_str() {
                "ptr" if sign("[").parse(after).is_ok() => {
                    return stop(word, "NASM syntax has no `ptr`: write `dword [rax]`");
                }
                // At the end of an operand the word is a label.
                _ if at_end(after) || sign(",").parse(after).is_ok() => break,
                "strict" => self.strict = true,
                "short" => self.distance = Some(Distance::Short),
                "near" => self.distance = Some(Distance::Near),
                "far" => self.distance = Some(Distance::Far),
                "to" if known_word(lex::register_named).parse(after).is_ok() => self.to = true,
                _ if lex::size_named(&name).is_some() => self.size = lex::size_named(&name),
                _ => break,
            }
            rest = after;
        }
        Ok((rest, ()))
    }
}

impl Decorations {
    fn parse<'a>(&mut self, mut rest: &'a str) -> Parsed<'a, ()> {
        while let (after, Some(text)) = opt(braces).parse(rest)? {
            let name = text.to_ascii_lowercase();
            match name.as_str() {
                "z" => self.zeroing = true,
                "sae" => self.suppress_exceptions = true,
                "rn-sae" => self.rounding = Some(RoundingControl::RoundToNearest),
                "rd-sae" => self.rounding = Some(RoundingControl::RoundDown),
                "ru-sae" => self.rounding = Some(RoundingControl::RoundUp),
                "rz-sae" => self.rounding = Some(RoundingControl::RoundTowardZero),
                "1to2" | "1to4" | "1to8" | "1to16" | "1to32" => {
                    self.broadcast = name[3..].parse().ok()
                }
                "k1" | "k2" | "k3" | "k4" | "k5" | "k6" | "k7" => {
                    self.mask = lex::register_named(&name)
                }
                _ => {
                    return stop(
                        text,
                        "expected `k1` to `k7`, `z`, `1toN`, `sae` or a rounding mode such as `rn-sae`",
                    );
                }
            }
            rest = after;
        }
        Ok((rest, ()))
    }
}

fn braces(input: &str) -> Parsed<'_, &str> {
    delimited(sign("{"), expect("a closing `}`", take_until("}")), sign("}"))
        .map(str::trim_ascii)
        .parse(input)
}

pub(super) fn at_end(input: &str) -> bool {
    token(eof).parse(input).is_ok()
}
