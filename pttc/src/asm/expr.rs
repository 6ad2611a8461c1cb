//! Expressions: parsing and evaluating.

use iced_x86::Register;
use nom::{
    Parser,
    branch::alt,
    character::complete::{char, one_of},
    combinator::{opt, value},
    sequence::preceded,
};

use super::{
    lex,
    symbols::{SymbolId, Symbols},
};
use crate::{
    error::{Fault, fault},
    limits,
    syntax::{Parsed, expect, sign, stop, token},
};

/// An expression in postfix order, so that no length of it can exhaust the stack.
pub(super) struct Expr<'a> {
    pub(super) at: &'a str,
    steps: Vec<Step>,
}

#[derive(Clone, Copy)]
enum Step {
    Number(i64),
    Register(Register),
    Symbol(SymbolId),
    /// `$`.
    Here,
    /// `$$`.
    SectionStart,
    Unary(char),
    Binary(&'static str),
}

/// The binary operators, from those that bind least. Of two that start alike, the longer is first.
const OPERATORS: [&[&str]; 6] =
    [&["|"], &["^"], &["&"], &["<<", ">>"], &["+", "-"], &["*", "//", "/", "%%", "%"]];

/// What a value is counted from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Anchor {
    /// Nothing: it is a plain number.
    #[default]
    None,
    /// It is an address in the section with this index.
    Section(usize),
    /// It is some other function of addresses.
    Mixed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Value {
    pub(super) number: i64,
    pub(super) anchor: Anchor,
}

impl Value {
    pub(super) fn plain(number: i64) -> Self {
        Self { number, anchor: Anchor::None }
    }

    /// Only plain numbers get the short form of an immediate or a displacement.
    pub(super) fn is_plain(self) -> bool {
        self.anchor == Anchor::None
    }
}

/// A register in an address, with its factor.
#[derive(Clone, Copy)]
pub(super) struct Term {
    pub(super) register: Register,
    pub(super) factor: i64,
    /// The source has a `*`, which asks for this register to be the index.
    pub(super) is_scaled: bool,
}

/// A value plus multiples of registers.
#[derive(Default)]
pub(super) struct Sum {
    pub(super) value: Value,
    pub(super) terms: Vec<Term>,
}

/// What the names in an expression stand for.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'s> {
    pub(super) symbols: &'s [Option<Value>],
    pub(super) here: Option<Value>,
    pub(super) section_start: Option<Value>,
}

impl<'a> Expr<'a> {
    pub(super) fn parse(input: &'a str, symbols: &Symbols<'a>) -> Parsed<'a, Self> {
        let mut parser = ExprParser { symbols, steps: Vec::new(), depth: 0 };
        let (rest, ()) = parser.binary(input, 0)?;
        Ok((rest, Self { at: input.trim_ascii_start(), steps: parser.steps }))
    }

    /// How much work it is to evaluate this.
    pub(super) fn cost(&self) -> u64 {
        self.steps.len() as u64
    }

    pub(super) fn value(&self, scope: Scope<'_>) -> Result<Value, Fault<'a>> {
        match self.sum(scope)? {
            Sum { value, terms } if terms.is_empty() => Ok(value),
            _ => fault(self.at, "registers can be added only inside `[` and `]`"),
        }
    }

    pub(super) fn sum(&self, scope: Scope<'_>) -> Result<Sum, Fault<'a>> {
        let known = |value: Option<Value>| match value {
            Some(value) => Ok(Sum { value, terms: Vec::new() }),
            None => Err("this value cannot be worked out: it depends on itself"),
        };
        let mut stack: Vec<Sum> = Vec::new();
        for &step in &self.steps {
            let mut pop = || stack.pop().unwrap_or_default();
            let result = match step {
                Step::Number(number) => known(Some(Value::plain(number))),
                Step::Symbol(id) => known(scope.symbols.get(id).copied().flatten()),
                Step::Here => known(scope.here),
                Step::SectionStart => known(scope.section_start),
                Step::Register(register) => Ok(Sum {
                    terms: vec![Term { register, factor: 1, is_scaled: false }],
                    ..Sum::default()
                }),
                Step::Unary('+') => Ok(pop()),
                Step::Unary('-') => combine(Sum::default(), "-", pop()),
                Step::Unary('~') => {
                    known(Some(Value::plain(-1))).and_then(|ones| combine(ones, "^", pop()))
                }
                Step::Unary(_) => combine(Sum::default(), "==", pop()),
                Step::Binary(operator) => {
                    let right = pop();
                    combine(pop(), operator, right)
                }
            };
            stack.push(result.map_err(|message| Fault::new(self.at, message))?);
        }
        Ok(stack.pop().unwrap_or_default())
    }
}

fn combine(left: Sum, operator: &str, right: Sum) -> Result<Sum, &'static str> {
    let (a, b) = (left.value.number, right.value.number);
    let shift = u32::try_from(b).unwrap_or(u32::MAX);
    let number = match operator {
        "/" | "//" | "%" | "%%" if b == 0 => return Err("division by zero"),
        "+" => a.wrapping_add(b),
        "-" => a.wrapping_sub(b),
        "*" => a.wrapping_mul(b),
        "/" => (a as u64 / b as u64) as i64,
        "%" => (a as u64 % b as u64) as i64,
        "//" => a.wrapping_div(b),
        "%%" => a.wrapping_rem(b),
        "<<" => a.unbounded_shl(shift),
        ">>" => (a as u64).unbounded_shr(shift) as i64,
        "&" => a & b,
        "|" => a | b,
        "^" => a ^ b,
        _ => i64::from(a == b),
    };
    let anchor = match (left.value.anchor, operator, right.value.anchor) {
        (Anchor::None, _, Anchor::None) => Anchor::None,
        (anchor, "+" | "-", Anchor::None) | (Anchor::None, "+", anchor) => anchor,
        (Anchor::Section(a), "-", Anchor::Section(b)) if a == b => Anchor::None,
        _ => Anchor::Mixed,
    };
    let times = |terms: Vec<Term>, by: i64| {
        terms.into_iter().map(move |term| Term {
            factor: term.factor.wrapping_mul(by),
            is_scaled: true,
            ..term
        })
    };
    let terms = match (left.terms, operator, right.terms) {
        (left, "+", right) => [left, right].concat(),
        (left, "-", right) => left.into_iter().chain(times(right, -1)).collect(),
        (left, _, right) if left.is_empty() && right.is_empty() => left,
        (left, "*", right) if right.is_empty() => times(left, b).collect(),
        (left, "*", right) if left.is_empty() => times(right, a).collect(),
        _ => return Err("a register can only be added, or multiplied by a number"),
    };
    if terms.len() > 8 {
        return Err("too many registers in one address");
    }
    Ok(Sum { value: Value { number, anchor }, terms })
}

struct ExprParser<'a, 's> {
    symbols: &'s Symbols<'a>,
    steps: Vec<Step>,
    depth: usize,
}

impl<'a> ExprParser<'a, '_> {
    /// Operands joined by the operators of `level` and above.
    fn binary(&mut self, input: &'a str, level: usize) -> Parsed<'a, ()> {
        let Some(operators) = OPERATORS.get(level) else { return self.unary(input) };
        let (mut rest, ()) = self.binary(input, level + 1)?;
        while let Some((after, operator)) = operators
            .iter()
            .find_map(|&operator| Some((sign(operator).parse(rest).ok()?.0, operator)))
        {
            (rest, ()) = self.binary(after, level + 1)?;
            self.steps.push(Step::Binary(operator));
        }
        Ok((rest, ()))
    }

    fn unary(&mut self, input: &'a str) -> Parsed<'a, ()> {
        if self.depth > limits::NESTING {
            return stop(
                input,
                format!("the expression exceeds the limit of {} levels", limits::NESTING),
            );
        }
        if self.steps.len() >= limits::EXPRESSION_STEPS {
            return stop(
                input,
                format!("the expression exceeds the limit of {} terms", limits::EXPRESSION_STEPS),
            );
        }
        self.depth += 1;
        let rest = match opt(token(one_of("(+-~!"))).parse(input)? {
            (rest, Some('(')) => expect("`)`", sign(")")).parse(self.binary(rest, 0)?.0)?.0,
            (rest, Some(operator)) => {
                let (rest, ()) = self.unary(rest)?;
                self.steps.push(Step::Unary(operator));
                rest
            }
            (rest, None) => {
                let (rest, step) = self.atom(rest)?;
                self.steps.push(step);
                rest
            }
        };
        self.depth -= 1;
        Ok((rest, ()))
    }

    fn atom(&self, input: &'a str) -> Parsed<'a, Step> {
        let symbol = |input| {
            // A `$` marks a name that would otherwise be a register.
            let (rest, name) = preceded(opt(token(char('$'))), lex::word).parse(input)?;
            Ok((rest, Step::Symbol(self.symbols.refer(name).map_err(nom::Err::Failure)?)))
        };
        let atom = alt((
            lex::integer.map(Step::Number),
            character_constant.map(Step::Number),
            lex::register.map(Step::Register),
            value(Step::SectionStart, sign("$$")),
            symbol,
            value(Step::Here, sign("$")),
        ));
        expect("a number, a label or a register", atom).parse(input)
    }
}

/// A string as a little-endian number.
fn character_constant(input: &str) -> Parsed<'_, i64> {
    match lex::string(input)? {
        (rest, bytes) if bytes.len() <= 8 => {
            Ok((rest, bytes.iter().rfold(0, |number, &byte| number << 8 | i64::from(byte))))
        }
        _ => stop(input.trim_ascii_start(), "a string in an expression has at most 8 bytes"),
    }
}
