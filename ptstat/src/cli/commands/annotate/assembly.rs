//! The instructions of a function, with their counts and where their branches went.

use super::source::{SourceTexts, short_place, shown};
use crate::{
    analysis::lines::{
        annotation::{Annotated, Annotation, Origin},
        binary::CountedBinary,
        targets::{Departures, End, Targets},
    },
    cli::{
        names::Names,
        table::{Cell, Table},
    },
    export::numbers::with_separators,
};
use libipt::code::Class;
use libipt_cli::disassembly::Disassembler;
use libipt_recording::symbols::{Symbol, Symbolizer};
use serde_json::{Value, json};
use std::cmp::Reverse;

/// A table shows this many targets of an indirect branch.
const MOST_TARGETS: usize = 8;

pub(super) struct Assembly<'a> {
    disassembler: Disassembler,
    targets: &'a Targets,
    symbolizer: &'a Symbolizer,
    /// The indirect branches of the binary that was last asked about.
    departures: Option<(&'a CountedBinary, Departures)>,
}

/// Where a branch leads, and how often it went there.
struct Target {
    file: String,
    address: u64,
    symbol: Option<Symbol>,
    count: u64,
}

impl Target {
    /// Like `parse+0x2a`.
    fn name(&self, names: &mut Names) -> Option<String> {
        let symbol = self.symbol.as_ref()?;
        Some(match symbol.offset() {
            0 => names.show(symbol.name()),
            offset => format!("{}+{offset:#x}", names.show(symbol.name())),
        })
    }
}

impl<'a> Assembly<'a> {
    pub(super) fn new(att: bool, targets: &'a Targets, symbolizer: &'a Symbolizer) -> Self {
        Self { disassembler: Disassembler::new(att), targets, symbolizer, departures: None }
    }

    fn text(&mut self, Annotated { instruction: it, .. }: &Annotated) -> String {
        self.disassembler.text(it.bytes(), it.ip(), it.mode()).trim_end().into()
    }

    /// That of a direct branch, or those that an indirect one went to, the most frequent first.
    fn targets(&mut self, binary: &'a CountedBinary, branch: &Annotated) -> Vec<Target> {
        self.departures.take_if(|(last, _)| !std::ptr::eq(*last, binary));
        let new = || (binary, Departures::new(&self.targets.of(binary)));
        let departures = &self.departures.get_or_insert_with(new).1;
        let target = |(end, count): (End, u64)| {
            let (file, address, symbol) = end.resolve(binary, self.symbolizer);
            Target { file: file.name().into(), address, symbol, count }
        };
        let mut all = Vec::from_iter(departures.of(&branch.instruction, branch.runs).map(target));
        all.sort_by_cached_key(|it| (Reverse(it.count), it.file.clone(), it.address));
        all
    }

    pub(super) fn json(&mut self, annotation: &Annotation<'a>) -> Value {
        let target = |it: Target| {
            json!({
                "address": Cell::Address(it.address).json(),
                "file": it.file,
                "function": it.symbol.as_ref().map(Symbol::name),
                "count": it.count,
            })
        };
        let row = |it: &Annotated| {
            let Annotated { instruction, runs, origin } = it;
            let outcome = |count| (instruction.class() == Class::Conditional).then_some(count);
            json!({
                "address": Cell::Address(instruction.ip()).json(),
                "text": self.text(it),
                "runs": runs.total,
                "taken": outcome(runs.taken),
                "not_taken": outcome(runs.not_taken),
                "targets": Vec::from_iter(self.targets(annotation.binary, it).into_iter().map(target)),
                "source": origin.line.as_ref().map(|line| &*line.path),
                "line": origin.line.as_ref().map(|line| line.number),
                "inlined_function": origin.inlined,
            })
        };
        annotation.code.iter().map(row).collect()
    }

    /// Each stretch of instructions comes under its source line.
    pub(super) fn table(
        &mut self,
        annotation: &Annotation<'a>,
        texts: &mut SourceTexts,
        names: &mut Names,
    ) -> Table {
        let binary = annotation.binary;
        let mut table = Table::new(["runs", "taken", "not_taken", "address", "code"]);
        let remark = |text: String| ["".into(), "".into(), "".into(), "".into(), text.into()];
        let (mut piece, mut last) = (0..0, None);
        for it in &annotation.code {
            let Annotated { instruction, runs, origin } = it;
            if !piece.contains(&instruction.ip()) {
                let symbol;
                (piece, symbol) = binary.piece_at(instruction.ip());
                if let Some(symbol) = symbol {
                    table.push(remark(format!("<{}>:", names.show(symbol.name()))));
                }
                last = None;
            }
            if last.replace(origin) != Some(origin)
                && let Some(heading) = heading(origin, binary, texts, names)
            {
                table.push(remark(heading));
            }

            let mut text = format!("    {}", self.text(it));
            let targets = self.targets(binary, it);
            let mut indirect = &targets[..];
            if let (Some(address), [target]) = (instruction.target(), indirect) {
                let name = target
                    .name(names)
                    .filter(|_| !piece.contains(&address) || instruction.class() == Class::Call);
                text.extend(name.map(|name| format!(" <{name}>")));
                indirect = &[];
            }
            let [taken, not_taken] = [runs.taken, runs.not_taken].map(|count| {
                if instruction.class() == Class::Conditional {
                    Cell::Count(count)
                } else {
                    "".into()
                }
            });
            let address = Cell::Address(instruction.ip());
            table.push([Cell::Count(runs.total), taken, not_taken, address, text.into()]);

            for target in indirect.iter().take(MOST_TARGETS) {
                let name = target.name(names).map(|name| format!(" <{name}>")).unwrap_or_default();
                let text = format!("        to {:#x}{name}", target.address);
                table.push([
                    "".into(),
                    Cell::Count(target.count),
                    "".into(),
                    "".into(),
                    text.into(),
                ]);
            }
            if let more @ 1.. = indirect.len().saturating_sub(MOST_TARGETS) {
                let more = with_separators(more as u64);
                table.push(remark(format!("        to {more} more, which --json has")));
            }
        }
        table
    }
}

/// Like `math.h:3 (square, inlined at main.c:12)  return x * x;`.
fn heading(
    origin: &Origin,
    binary: &CountedBinary,
    texts: &mut SourceTexts,
    names: &mut Names,
) -> Option<String> {
    let Some(line) = &origin.line else {
        return binary.has_debug_information().then(|| "(no line)".into());
    };
    let mut heading = short_place(line);
    if let Some(function) = &origin.inlined {
        let call = origin.calls.last().map(|call| format!(" at {}", short_place(call)));
        heading += &format!(" ({}, inlined{})", names.show(function), call.unwrap_or_default());
    }
    Some(format!("{heading}  {}", shown(texts.get(line, binary).unwrap_or_default().trim_start())))
}
