//! Which lines, functions and branches of the source ran, and which did not.

use super::{
    Runs,
    binary::CountedBinary,
    sources::{SourceSearch, is_newer, tidy},
};
use libipt::code::{Class, Instruction};
use libipt_recording::symbols::{Line, Span, Unit};
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

/// The coverage of any number of binaries.
#[derive(Debug, Default)]
pub(crate) struct Coverage {
    /// The sources on this machine, by their paths here.
    pub(crate) found: BTreeMap<PathBuf, SourceCoverage>,
    /// The others, by the paths that the compiler saw.
    pub(crate) absent: BTreeMap<PathBuf, SourceCoverage>,
    /// Those of `found` that may have been edited since they were compiled.
    pub(crate) changed: BTreeSet<PathBuf>,
}

#[derive(Debug, Default)]
pub(crate) struct SourceCoverage {
    /// How often each line with code ran.
    pub(crate) lines: BTreeMap<u32, u64>,
    /// By mangled name or, for namesakes that have none, by name and line.
    pub(crate) functions: BTreeMap<Box<[u8]>, FunctionCoverage>,
    /// Each conditional branch with its line, in the order of the binaries and then of their code.
    pub(crate) branches: Vec<(u32, Runs)>,
}

#[derive(Debug)]
pub(crate) struct FunctionCoverage {
    pub(crate) line: u32,
    whole: u64,
    /// How often a piece of it, such as `f.part.0`, was entered.
    pieces: u64,
}

impl FunctionCoverage {
    /// A call passes through the function's start before it gets to a piece, unless the compiler
    /// left nothing of that.
    pub(crate) fn calls(&self) -> u64 {
        self.whole.max(self.pieces)
    }
}

/// What is known about one copy of a function.
#[derive(Clone, Copy, Default)]
struct FunctionCopy {
    first_line: Option<Line>,
    /// The runs of its rarest instruction that ran at all.
    fewest_runs: Option<u64>,
}

impl Coverage {
    /// Adds all code of `binary` that has debug information.
    pub(crate) fn add(&mut self, binary: &CountedBinary, search: &SourceSearch) {
        let mut places = FxHashMap::default();
        for (id, _) in binary.units() {
            let unit = binary.read_unit(id);
            for (path, coverage) in unit.sources.iter().zip(of_unit(binary, &unit)) {
                if coverage.lines.is_empty() {
                    continue;
                }
                let place = places.entry(path.clone()).or_insert_with(|| {
                    let found = search.find(path, binary.file());
                    self.changed.extend(found.clone().filter(|it| is_newer(it, binary.file())));
                    found
                });
                let source = match place {
                    Some(local) => self.found.entry(local.clone()),
                    None => self.absent.entry(tidy(path.as_ref())),
                };
                source.or_default().absorb(coverage);
            }
        }
    }
}

impl SourceCoverage {
    fn absorb(&mut self, other: Self) {
        for (line, runs) in other.lines {
            *self.lines.entry(line).or_default() += runs;
        }
        for (name, function) in other.functions {
            self.add_function(name, function);
        }
        self.branches.extend(other.branches);
    }

    fn add_function(&mut self, name: Box<[u8]>, other: FunctionCoverage) {
        let new = FunctionCoverage { line: other.line, whole: 0, pieces: 0 };
        let function = self.functions.entry(name).or_insert(new);
        function.whole += other.whole;
        function.pieces += other.pieces;
    }
}

/// The coverage of each source of `unit`.
fn of_unit(binary: &CountedBinary, unit: &Unit) -> Vec<SourceCoverage> {
    let mut sources = Vec::from_iter(unit.sources.iter().map(|_| SourceCoverage::default()));
    let mut copies = vec![FunctionCopy::default(); unit.scopes.len()];
    // In one copy of a function, a line ran as often as its most frequent instruction.
    let mut lines = FxHashMap::<_, u64>::default();
    for (index, span) in unit.spans.iter().enumerate() {
        let Some(line) = span.line else { continue };
        let next = unit.spans.get(index + 1).and_then(|next| next.scope).map(|it| unit.scopes[it]);
        let precedes_inlined =
            next.is_some_and(|it| it.parent.is_some() && it.entry == span.addresses.end);
        let mut most = 0;
        for (instruction, runs) in binary.code(span.addresses.clone()) {
            if instruction.class() == Class::Conditional {
                sources[line.source as usize].branches.push((line.number, runs));
            }
            if !is_stray(&instruction, span, precedes_inlined) {
                most = most.max(runs.total);
            }
        }
        // The line of an inlined call ran too, even if no instruction is left of it.
        let mut line = Some(line);
        lines.entry((span.scope, line)).and_modify(|it| *it = most.max(*it)).or_insert(most);
        for scope in unit.enclosing(span.scope) {
            let copy = &mut copies[scope];
            copy.first_line = copy.first_line.or(line);
            if most != 0 {
                copy.fewest_runs = Some(copy.fewest_runs.map_or(most, |it| it.min(most)));
            }
            line = unit.scopes[scope].call;
        }
    }

    for (index, (scope, copy)) in unit.scopes.iter().zip(copies).enumerate() {
        // Without a line, all its code belongs to another unit.
        let Some(first_line) = copy.first_line else { continue };
        let definition = unit.definition(index);
        let line = definition.line.unwrap_or(first_line);
        let calls = match scope.parent {
            None => binary.entries(scope.entry),
            Some(_) => binary.runs_at(scope.entry),
        };
        // An inlined copy may be entered elsewhere, and a trace may start inside a function.
        let calls = if calls == 0 { copy.fewest_runs.unwrap_or(0) } else { calls };
        for key in [(Some(index), Some(line)), (scope.parent, scope.call)] {
            lines.entry(key).and_modify(|runs| *runs = (*runs).max(calls.min(1))).or_insert(calls);
        }
        let is_piece = scope.parent.is_none()
            && binary.piece_at(scope.entry).1.is_some_and(|symbol| symbol.is_piece());
        let (whole, pieces) = if is_piece { (0, calls) } else { (calls, 0) };
        if !definition.linkage_name().is_empty() {
            let function = FunctionCoverage { line: line.number, whole, pieces };
            let mut name = definition.linkage_name().to_vec();
            if definition.has_namesake {
                name.extend(format!(":{}", line.number).bytes());
            }
            sources[line.source as usize].add_function(name.into(), function);
        }
    }
    for ((_, line), runs) in lines {
        if let Some(line) = line {
            *sources[line.source as usize].lines.entry(line.number).or_default() += runs;
        }
    }
    sources
}

/// Whether `instruction` may have its line only because it follows code of that line. Compilers
/// give no line to some jumps, to the `nop` of a label, and to the `mov rsp` that frees an array of
/// variable length, which other lines lead to. Nor does GCC to the code that passes arguments to an
/// inlined function, at the end of a span that `precedes_inlined` code.
fn is_stray(instruction: &Instruction, span: &Span, precedes_inlined: bool) -> bool {
    let sets_rsp =
        matches!(instruction.bytes(), [0x48 | 0x4c, 0x89, modrm] if modrm & 0xc7 == 0xc4);
    let is_filler = sets_rsp || instruction.bytes() == [0x90];
    instruction.ip() != span.addresses.start
        && (precedes_inlined || instruction.class() == Class::Jump || is_filler)
}
