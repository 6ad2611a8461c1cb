//! The code of the functions that a user asks about, with its counts and its source lines.

use super::{Runs, binary::CountedBinary, sources::SourceLine};
use crate::analysis::{functions::Functions, profile::Function, query::Query, requests::Purpose};
use libipt::code::Instruction;
use libipt_recording::symbols::{Definition, Unit, UnitId};
use rustc_hash::FxHashSet;
use std::{cmp::Reverse, collections::BTreeMap, ops::Range, rc::Rc};

/// A function with all its pieces, or all inlined copies of one that ran.
pub(crate) struct Annotation<'a> {
    pub(crate) binary: &'a CountedBinary,
    pub(crate) function: Function,
    pub(crate) is_inlined: bool,
    /// In order of address, except that the function's entry comes first.
    pub(crate) code: Vec<Annotated>,
}

pub(crate) struct Annotated {
    pub(crate) instruction: Instruction,
    pub(crate) runs: Runs,
    pub(crate) origin: Rc<Origin>,
}

/// What an instruction was compiled from.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) line: Option<SourceLine>,
    /// The function that has the line, if that was inlined into the annotated one.
    pub(crate) inlined: Option<String>,
    /// The inlined calls that lead there, innermost first.
    pub(crate) calls: Vec<SourceLine>,
    /// The copy of a function that has `line`, and then the one that has each of `calls`. A copy is
    /// known by its entry and its index in its unit.
    copies: Vec<(u64, usize)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LineCounts {
    /// The instructions that ran in it.
    pub(crate) own: u64,
    /// With those of the calls that were inlined there.
    pub(crate) inclusive: u64,
    /// Those of the most frequent of these instructions that is the least deeply inlined, added up
    /// over the copies of the line's function.
    pub(crate) runs: u64,
}

impl Annotation<'_> {
    pub(crate) fn instructions(&self) -> u64 {
        self.code.iter().map(|it| it.runs.total).sum()
    }

    /// The path of the source that has the function itself.
    pub(crate) fn source(&self) -> Option<&str> {
        let mut origins = self.code.iter().map(|it| &it.origin);
        origins.find_map(|it| it.calls.last().or(it.line.as_ref())).map(|line| &*line.path)
    }

    /// Each line that has code.
    pub(crate) fn lines(&self) -> BTreeMap<&SourceLine, LineCounts> {
        let mut lines = BTreeMap::<_, LineCounts>::new();
        // For a line in one copy: how deeply its instructions are inlined at least, and their runs.
        let mut in_copies = BTreeMap::new();
        for Annotated { runs, origin, .. } in &self.code {
            let chain = [origin.line.as_ref()].into_iter().chain(origin.calls.iter().map(Some));
            let chain = Vec::from_iter(chain);
            for (depth, &line) in chain.iter().enumerate() {
                let Some(line) = line.filter(|_| !chain[..depth].contains(&line)) else { continue };
                let counts = lines.entry(line).or_default();
                counts.inclusive += runs.total;
                counts.own += if depth == 0 { runs.total } else { 0 };
                // A loop in an inlined function does not make its call run more often.
                let found = (Reverse(depth), runs.total);
                let best = in_copies.entry((line, origin.copies.get(depth))).or_insert(found);
                *best = found.max(*best);
            }
        }
        for ((line, _), (_, runs)) in in_copies {
            lines.entry(line).or_default().runs += runs;
        }
        lines
    }
}

/// Makes the names of the inlined functions of `binary` known, so that they can be suggested.
pub(crate) fn name_inlined(binary: &CountedBinary, functions: &mut Functions) {
    for unit in binary.units_that_ran() {
        for span in unit.spans.iter().filter(|it| binary.runs_at(it.addresses.start) != 0) {
            for scope in unit.enclosing(span.scope).filter(|&it| unit.scopes[it].parent.is_some()) {
                functions.named(unit.definition(scope).name(), binary.name());
            }
        }
    }
}

/// The functions of `binary` that ran and that `--function` means. Those that ran `with_inlined`
/// elsewhere get an annotation for that too.
pub(crate) fn annotate<'a>(
    binary: &'a CountedBinary,
    functions: &mut Functions,
    with_inlined: bool,
) -> Vec<Annotation<'a>> {
    let mut units = LastUnit::default();
    let mut annotations = Vec::new();
    for (function, pieces) in wanted_pieces(binary, functions) {
        let mut code: Vec<Annotated> = Vec::new();
        for (instruction, runs) in pieces.into_iter().flat_map(|piece| binary.code(piece)) {
            let address = instruction.ip();
            let origin = match units.at(binary, address) {
                Some(unit) => origin(unit, address, None),
                None => {
                    let line = binary.generated_line(address, functions.symbolizer());
                    Origin { line, ..Origin::default() }
                }
            };
            push(&mut code, instruction, runs, origin);
        }
        let entry = code.iter().position(|it| Some(it.instruction.ip()) == function.address);
        code.rotate_left(entry.unwrap_or(0));
        annotations.push(Annotation { binary, function, is_inlined: false, code });
    }
    if let Some(query) = functions.requests.query(Purpose::Selection).filter(|_| with_inlined) {
        let shown = annotations.iter().flat_map(|it| &it.code).map(|it| it.instruction.ip());
        let inlined = inlined_copies(binary, query, &shown.collect());
        let annotation = |(function, code)| Annotation { binary, function, is_inlined: true, code };
        annotations.extend(inlined.into_iter().map(annotation));
    }
    annotations
}

fn push(code: &mut Vec<Annotated>, instruction: Instruction, runs: Runs, origin: Origin) {
    let same = code.last().map(|last| &last.origin).filter(|last| ***last == origin);
    code.push(Annotated { instruction, runs, origin: same.cloned().unwrap_or(origin.into()) });
}

/// The addresses of each wanted function that ran, in order.
fn wanted_pieces(
    binary: &CountedBinary,
    functions: &mut Functions,
) -> Vec<(Function, Vec<Range<u64>>)> {
    let mut found = BTreeMap::<_, Vec<Range<u64>>>::new();
    let mut known_to = 0;
    for address in binary.sites().map(|site| site.position) {
        let function = binary.place(address, functions).function;
        if address < known_to || !functions.requests.is_wanted(Purpose::Selection, function) {
            continue;
        }
        let piece = match binary.piece_at(address) {
            // Of code that a perf map names, only what ran is known.
            (_, None) if !binary.is_linked() => address..address.saturating_add(1),
            (piece, _) => piece,
        };
        known_to = piece.end;
        found.entry(function).or_default().push(piece);
    }
    if !found.is_empty() {
        // Cold pieces mostly do not run.
        for start in binary.symbols().filter(|it| it.is_piece()).map(|it| it.start()) {
            let pieces = found.get_mut(&binary.place(start, functions).function);
            pieces.into_iter().for_each(|pieces| pieces.push(binary.piece_at(start).0));
        }
    }
    let tidy = |(id, mut pieces): (_, Vec<Range<u64>>)| {
        pieces.sort_by_key(|piece| piece.start);
        pieces.dedup();
        (functions.get(id).clone(), pieces)
    };
    found.into_iter().map(tidy).collect()
}

/// The code of each inlined function that `query` means, in the copies that ran and that are not
/// `shown` already.
fn inlined_copies(
    binary: &CountedBinary,
    query: &Query,
    shown: &FxHashSet<u64>,
) -> BTreeMap<Function, Vec<Annotated>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for unit in binary.units_that_ran() {
        let wanted = |definition: &Definition| {
            let is_named =
                definition.is_called(query.plain_name()) || query.matches(definition.name());
            let function = is_named.then(|| super::inlined_function(&unit, definition, binary));
            function.filter(|function| query.admits(function))
        };
        let wanted = Vec::from_iter(unit.definitions.iter().map(wanted));
        let function_of = |scope: usize| {
            let scope = &unit.scopes[scope];
            scope.parent.and(wanted[scope.definition].as_ref())
        };
        let mut copies = BTreeMap::<_, Vec<_>>::new();
        for span in unit.spans.iter().filter(|span| !shown.contains(&span.addresses.start)) {
            let scopes = unit.enclosing(span.scope).filter(|&it| function_of(it).is_some());
            let Some(scope) = scopes.last() else { continue };
            for (instruction, runs) in binary.code(span.addresses.clone()) {
                let origin = origin(&unit, instruction.ip(), Some(scope));
                push(copies.entry(scope).or_default(), instruction, runs, origin);
            }
        }
        copies.retain(|_, code| code.iter().any(|it| it.runs.total != 0));
        for (scope, code) in copies {
            let function = function_of(scope).cloned().unwrap_or_default();
            found.entry(function).or_default().extend(code);
        }
    }
    found.values_mut().for_each(|code| code.sort_by_key(|it| it.instruction.ip()));
    found
}

/// As seen from the scope `within`, or else from the function that all was inlined into.
fn origin(unit: &Unit, address: u64, within: Option<usize>) -> Origin {
    let Some(span) = unit.span_at(address) else { return Origin::default() };
    let is_inlined = |&scope: &usize| Some(scope) != within && unit.scopes[scope].parent.is_some();
    let scopes = || unit.enclosing(span.scope).take_while(is_inlined);
    let calls = scopes().filter_map(|it| unit.scopes[it].call.zip(unit.scopes[it].parent));
    let copies = span.scope.into_iter().chain(calls.clone().map(|(_, caller)| caller));
    Origin {
        line: span.line.map(|line| SourceLine::of(unit, line)),
        inlined: scopes().next().map(|scope| unit.definition(scope).name().into()),
        copies: copies.map(|scope| (unit.scopes[scope].entry, scope)).collect(),
        calls: calls.map(|(line, _)| SourceLine::of(unit, line)).collect(),
    }
}

/// Units are too large to keep, and the next address is mostly in the same one.
#[derive(Default)]
struct LastUnit(Option<(UnitId, Unit)>);

impl LastUnit {
    fn at(&mut self, binary: &CountedBinary, address: u64) -> Option<&Unit> {
        let id = binary.unit_at(address)?;
        self.0.take_if(|(last, _)| *last != id);
        Some(&self.0.get_or_insert_with(|| (id, binary.read_unit(id))).1)
    }
}
