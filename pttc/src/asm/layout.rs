//! Passes over the statements until no address moves, and then the bytes.

use std::{fmt::Write, ops::Range};

use super::{
    expr::{Anchor, Scope, Value},
    fill, fits,
    instruction::Instruction,
    parse::{Count, Datum, Item, Kind, Module, Statement},
    section::{self, Placement},
    select, too_much_code,
};
use crate::{
    error::{Fault, fault},
    limits,
    program::{Program, Section},
    source::bytes_of,
};

/// After this many passes instructions only grow, which ends any back and forth.
const FREE_PASSES: usize = 10;

/// All addresses, as one pass found them.
#[derive(Clone, PartialEq, Eq)]
struct Layout {
    origin: u64,
    symbols: Vec<Option<Value>>,
    sections: Vec<Placement>,
    /// For each statement, the offsets of its bytes in its section.
    extents: Vec<Range<u64>>,
}

impl Layout {
    fn address(&self, section: usize, offset: u64) -> Value {
        Value {
            number: self.sections[section].vstart.wrapping_add(offset) as i64,
            anchor: Anchor::Section(section),
        }
    }

    fn scope(&self, section: usize, offset: u64) -> Scope<'_> {
        Scope {
            symbols: &self.symbols,
            here: Some(self.address(section, offset)),
            section_start: Some(self.address(section, 0)),
        }
    }
}

pub(super) fn lay_out<'a>(module: &Module<'a>) -> Result<Program, Fault<'a>> {
    let mut assembly = Assembly {
        module,
        layout: Layout {
            origin: 0,
            symbols: vec![None; module.symbols.len()],
            sections: vec![Placement::default(); module.sections.len()],
            extents: vec![0..0; module.statements.len()],
        },
        fixed: vec![None; module.statements.len()],
        only_grow: false,
        encodings: 0,
        evaluations: 0,
    };
    let mut moving = module.origin.at;
    for pass in 0..limits::PASSES {
        assembly.only_grow = pass >= FREE_PASSES;
        let (next, mistake) = assembly.pass()?;
        if next == assembly.layout {
            // Until now a mistake may have come from an address that was not final.
            return mistake.map_or_else(|| assembly.finish(), Err);
        }
        let changed =
            next.extents.iter().zip(&assembly.layout.extents).position(|(new, old)| new != old);
        moving = changed.map_or(moving, |index| module.statements[index].at);
        assembly.layout = next;
    }
    fault(moving, format!("addresses still change after the limit of {} passes", limits::PASSES))
}

struct Assembly<'a, 'm> {
    module: &'m Module<'a>,
    /// The result of the last pass.
    layout: Layout,
    /// For each statement, the bytes of its item if they depend on no address.
    fixed: Vec<Option<Vec<u8>>>,
    only_grow: bool,
    encodings: u64,
    evaluations: u64,
}

impl<'a> Assembly<'a, '_> {
    /// The next layout, and the first mistake met on the way to it.
    fn pass(&mut self) -> Result<(Layout, Option<Fault<'a>>), Fault<'a>> {
        let module = self.module;
        let mut next = self.layout.clone();
        let mut mistake = None;
        let mut note = |result: Result<(), Fault<'a>>| mistake = mistake.take().or(result.err());
        for placement in &mut next.sections {
            (placement.length, placement.alignment) = (0, 1);
        }

        for (index, statement) in module.statements.iter().enumerate() {
            let offset = next.sections[statement.section].length;
            next.extents[index] = offset..offset;
            note(define(statement, offset, &mut next));
            if let Kind::Emit(count, item) = &statement.kind {
                let length = repetitions(count, statement.section, &mut next)
                    .and_then(|count| self.measure(index, item, count, &next));
                // A statement that fails keeps its length, so that the passes still settle.
                let old = &self.layout.extents[index];
                next.extents[index].end =
                    offset.saturating_add(*length.as_ref().unwrap_or(&(old.end - old.start)));
                next.sections[statement.section].length = next.extents[index].end;
                note(length.map(drop));
            }
            self.evaluations += cost(statement);
            if self.encodings > limits::ENCODINGS || self.evaluations > limits::EVALUATIONS {
                return fault(
                    statement.at,
                    "working out the addresses exceeds the limit on work; use fewer branches, or `db`",
                );
            }
        }

        let scope = Scope { symbols: &next.symbols, ..Scope::default() };
        note(module.origin.value(scope).map(|origin| next.origin = origin.number as u64));
        note(section::place(&module.sections, &mut next.sections, next.origin, scope));
        for (section, placement) in module.sections.iter().zip(&next.sections) {
            for (id, number) in section.symbols.into_iter().zip([
                placement.start,
                placement.vstart,
                placement.length,
            ]) {
                if let Some(id) = id {
                    next.symbols[id] = Some(Value { number: number as i64, anchor: Anchor::Mixed });
                }
            }
        }
        // The sections may have moved, and constants may name labels that come after them.
        for constants in [false, true] {
            for (index, statement) in module.statements.iter().enumerate() {
                if matches!(statement.kind, Kind::Constant(..)) == constants {
                    define(statement, next.extents[index].start, &mut next).ok();
                }
            }
        }
        Ok((next, mistake))
    }

    /// The length of `count` copies of the item in the statement `index`.
    fn measure(
        &mut self,
        index: usize,
        item: &Item<'a>,
        count: u64,
        next: &Layout,
    ) -> Result<u64, Fault<'a>> {
        let statement = &self.module.statements[index];
        let unit = match item {
            Item::Padding { .. } => 1,
            Item::Reserve { size, count: None } => *size as u64,
            Item::Reserve { size, count: Some(count) } => {
                let scope = next.scope(statement.section, next.extents[index].start);
                amount(count.at, count.value(scope)?)?.saturating_mul(*size as u64)
            }
            Item::Data { size, values } => {
                let length = |datum: &Datum<'_>| {
                    if let Datum::Bytes(bytes) = datum { bytes.len() } else { *size }
                };
                values.iter().map(length).sum::<usize>() as u64
            }
            Item::Instruction(instruction) => return self.encode(index, instruction, count, None),
        };
        within_limit(statement.at, unit.saturating_mul(count))
    }

    /// Encodes `count` copies of an instruction, appends them to `out`, and returns their length.
    ///
    /// All addresses come from the last pass. Mixing in newer ones would distort distances.
    fn encode(
        &mut self,
        index: usize,
        instruction: &Instruction<'a>,
        count: u64,
        mut out: Option<&mut Vec<u8>>,
    ) -> Result<u64, Fault<'a>> {
        let (Statement { at, section, .. }, extent) =
            (&self.module.statements[index], &self.layout.extents[index]);
        let scope = self.layout.scope(*section, extent.start);
        let min_length =
            if self.only_grow && count == 1 { (extent.end - extent.start) as usize } else { 0 };
        let mut length = 0;
        for done in 0..count {
            let here = self.layout.address(*section, extent.start.wrapping_add(length));
            let (bytes, is_relative) = match &self.fixed[index] {
                Some(bytes) => (bytes.clone(), false),
                None => match select::encode(instruction, Scope::default(), here, 0) {
                    Ok(encoding) if !encoding.is_relative => {
                        (self.fixed[index].insert(encoding.bytes).clone(), false)
                    }
                    _ => {
                        self.encodings += 1;
                        let encoding = select::encode(instruction, scope, here, min_length)?;
                        (encoding.bytes, encoding.is_relative)
                    }
                },
            };
            let copies = if is_relative { 1 } else { count - done };
            length =
                within_limit(at, length.saturating_add(copies.saturating_mul(bytes.len() as u64)))?;
            if let Some(out) = &mut out {
                out.extend(bytes.repeat(copies as usize));
            }
            if !is_relative {
                break;
            }
            if count > limits::RELATIVE_REPEATS {
                let limit = limits::RELATIVE_REPEATS;
                return fault(
                    at,
                    format!(
                        "the limit is {limit} copies of an instruction that depends on its address"
                    ),
                );
            }
            self.evaluations += instruction.cost();
        }
        Ok(length)
    }

    /// The bytes of the statement `index` in the final layout.
    fn emit(&mut self, index: usize) -> Result<Vec<u8>, Fault<'a>> {
        let statement = &self.module.statements[index];
        let Kind::Emit(count, item) = &statement.kind else { return Ok(Vec::new()) };
        let extent = self.layout.extents[index].clone();
        let length = (extent.end - extent.start) as usize;
        let scope = self.layout.scope(statement.section, extent.start);
        let mut out = Vec::with_capacity(length);
        match item {
            Item::Reserve { .. } => out.resize(length, 0),
            Item::Padding { bits } => fill::append_nops(&mut out, length, *bits),
            Item::Data { size, values } => {
                let unit = data(*size, values, scope)?;
                out = unit.repeat(length.checked_div(unit.len()).unwrap_or(0));
            }
            Item::Instruction(instruction) => {
                let count = count_at(count, scope)?.0;
                self.encode(index, instruction, count, Some(&mut out))?;
            }
        }
        Ok(out)
    }

    fn finish(&mut self) -> Result<Program, Fault<'a>> {
        let module = self.module;
        let origin = self.layout.origin;
        let mut total = 0;
        for (statement, extent) in module.statements.iter().zip(&self.layout.extents) {
            total = within_limit(statement.at, total + (extent.end - extent.start))?;
        }
        let mut bytes =
            vec![0; section::file_size(&module.sections, &self.layout.sections, origin)?];

        // For each line of the listing, the address and the first bytes.
        let mut columns = vec![String::new(); module.text.lines().count()];
        for (index, statement) in module.statements.iter().enumerate() {
            let made = self.emit(index)?;
            if !made.is_empty() && !module.sections[statement.section].is_nobits {
                let offset = self.layout.extents[index].start;
                let file_offset =
                    (self.layout.sections[statement.section].start - origin + offset) as usize;
                bytes[file_offset..][..made.len()].copy_from_slice(&made);
                columns[statement.line] =
                    listing_columns(self.layout.address(statement.section, offset), &made);
            }
        }
        let mut listing = String::new();
        for (number, (columns, line)) in (1..).zip(columns.iter().zip(module.text.lines())) {
            writeln!(listing, "{number:6} {columns:48} {line}").ok();
        }

        let values = module
            .symbols
            .iter()
            .filter_map(|(name, &id)| Some((name.clone(), self.layout.symbols[id]?.number as u64)));
        let sections =
            module.sections.iter().zip(&self.layout.sections).map(|(section, placement)| Section {
                name: section.name.to_owned(),
                start: placement.start,
                vstart: placement.vstart,
                length: placement.length,
            });
        Ok(Program {
            origin,
            bytes,
            listing: bytes_of(&listing),
            labels: values.collect(),
            sections: sections.collect(),
        })
    }
}

/// Gives the label or constant that `statement` may define its value.
fn define<'a>(
    statement: &Statement<'a>,
    offset: u64,
    layout: &mut Layout,
) -> Result<(), Fault<'a>> {
    match &statement.kind {
        Kind::Label(id) => layout.symbols[*id] = Some(layout.address(statement.section, offset)),
        Kind::Constant(id, value) => {
            layout.symbols[*id] = Some(value.value(layout.scope(statement.section, offset))?)
        }
        Kind::Emit(..) => {}
    }
    Ok(())
}

/// Evaluates `count` at the end of `section`, and notes the alignment that it asks for.
fn repetitions<'a>(
    count: &Count<'a>,
    section: usize,
    layout: &mut Layout,
) -> Result<u64, Fault<'a>> {
    let (count, alignment) =
        count_at(count, layout.scope(section, layout.sections[section].length))?;
    layout.sections[section].alignment = layout.sections[section].alignment.max(alignment);
    Ok(count)
}

/// The number of copies, and the alignment that they reach.
fn count_at<'a>(count: &Count<'a>, scope: Scope<'_>) -> Result<(u64, u64), Fault<'a>> {
    Ok(match count {
        Count::Once => (1, 1),
        Count::Times(count) => (amount(count.at, count.value(scope)?)?, 1),
        Count::Align(boundary) => {
            let boundary = section::alignment(boundary, scope)?;
            (scope.here.unwrap_or_default().number.wrapping_neg() as u64 % boundary, boundary)
        }
    })
}

fn amount(at: &str, value: Value) -> Result<u64, Fault<'_>> {
    u64::try_from(value.number)
        .or_else(|_| fault(at, format!("the count is negative: {}", value.number)))
}

fn within_limit(at: &str, length: u64) -> Result<u64, Fault<'_>> {
    if length > limits::CODE_BYTES { fault(at, too_much_code()) } else { Ok(length) }
}

/// How much work a pass spends on the statement's expressions.
fn cost(statement: &Statement<'_>) -> u64 {
    1 + match &statement.kind {
        Kind::Label(_) => 0,
        Kind::Constant(_, value) => 2 * value.cost(),
        Kind::Emit(count, item) => {
            let count = if let Count::Times(value) | Count::Align(value) = count {
                value.cost()
            } else {
                0
            };
            count
                + match item {
                    Item::Instruction(instruction) => instruction.cost(),
                    Item::Data { values, .. } => values.len() as u64,
                    Item::Reserve { count: Some(count), .. } => count.cost(),
                    _ => 0,
                }
        }
    }
}

fn data<'a>(size: usize, values: &[Datum<'a>], scope: Scope<'_>) -> Result<Vec<u8>, Fault<'a>> {
    let mut out = Vec::new();
    for datum in values {
        match datum {
            Datum::Bytes(bytes) => out.extend(bytes),
            Datum::Value(value) => match value.value(scope)?.number {
                number if fits(number, size) => out.extend(number.to_le_bytes().iter().take(size)),
                number => {
                    return fault(
                        value.at,
                        format!("{number:#x} does not fit in {} bits", 8 * size),
                    );
                }
            },
        }
    }
    Ok(out)
}

fn listing_columns(address: Value, bytes: &[u8]) -> String {
    const SHOWN: usize = 15;
    let hex: String = bytes.iter().take(SHOWN).map(|byte| format!("{byte:02x}")).collect();
    format!("{:016x} {hex}{}", address.number, if bytes.len() > SHOWN { "+" } else { "" })
}
