//! LLVM's sample profile in its text form, which clang's `-fprofile-sample-use` reads.
//!
//! ```text
//! main:TOTAL:ENTRIES
//!  3: RUNS                     3 lines below the one that names main
//!  4.1: RUNS callee:CALLS      with discriminator 1
//!  5: inlined:TOTAL
//!   1: RUNS                    1 line below the one that names the inlined function
//! ```

use super::symbol_text;
use crate::analysis::lines::{
    binary::CountedBinary,
    targets::{Departures, Edge, End},
};
use libipt::code::Class;
use libipt_recording::symbols::{Line, Symbolizer, Unit};
use rustc_hash::FxHashMap;
use std::{
    cmp::Reverse,
    collections::BTreeMap,
    io::{self, Write},
};

/// The profile of any number of binaries.
#[derive(Default)]
pub(crate) struct SampleProfile {
    /// By name, each with the number of times that it was entered.
    functions: BTreeMap<String, (Body, u64)>,
}

/// What a binary has added to a profile.
#[derive(Default)]
pub(crate) struct Added {
    pub(crate) functions: u64,
    /// How many of them had to do without the line that their offsets count from.
    pub(crate) guessed_starts: u64,
    /// Code ran whose functions are described in `.dwo` files, and is left out.
    pub(crate) has_split_units: bool,
}

/// A place in a function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Location {
    /// From the line that names the function. It wraps around, as in LLVM.
    line_offset: u16,
    discriminator: u32,
}

/// The counts of a function, or of one that was inlined at one place.
#[derive(Default)]
struct Body {
    lines: BTreeMap<Location, Sample>,
    inlined: BTreeMap<(Location, String), Body>,
}

#[derive(Default)]
struct Sample {
    runs: u64,
    callees: BTreeMap<String, u64>,
}

impl Body {
    fn total(&self) -> u64 {
        let own = self.lines.values().map(|sample| sample.runs);
        own.chain(self.inlined.values().map(Self::total)).fold(0, u64::saturating_add)
    }

    fn absorb(&mut self, other: Self) {
        for (location, Sample { runs, callees }) in other.lines {
            let sample = self.lines.entry(location).or_default();
            sample.runs = sample.runs.saturating_add(runs);
            for (name, calls) in callees {
                *sample.callees.entry(name).or_default() += calls;
            }
        }
        for (call, body) in other.inlined {
            self.inlined.entry(call).or_default().absorb(body);
        }
    }

    fn write(&self, depth: usize, out: &mut impl Write) -> io::Result<()> {
        let start = |Location { line_offset, discriminator }| match discriminator {
            0 => format!("{:depth$}{line_offset}:", ""),
            _ => format!("{:depth$}{line_offset}.{discriminator}:", ""),
        };
        for (&location, Sample { runs, callees }) in &self.lines {
            write!(out, "{} {runs}", start(location))?;
            let mut callees = Vec::from_iter(callees);
            callees.sort_by_key(|&(_, calls)| Reverse(calls));
            callees.iter().try_for_each(|(name, calls)| write!(out, " {name}:{calls}"))?;
            writeln!(out)?;
        }
        for ((location, name), body) in &self.inlined {
            writeln!(out, "{} {name}:{}", start(*location), body.total())?;
            body.write(depth + 1, out)?;
        }
        Ok(())
    }
}

/// The base discriminator, and how many rounds of a loop one run of unrolled or vectorised code
/// stands for.
///
/// LLVM packs them from the lowest bit on. A set bit stands for zero. After a clear one come five
/// bits of the number, and a bit that says whether seven more follow. Another compiler's
/// discriminators mean nothing to it.
fn unpack(unit: &Unit, discriminator: u32) -> (u32, u32) {
    let mut rest = if unit.is_from_llvm { discriminator } else { 0 };
    let mut next = || {
        let (number, bits) = match (rest & 1, rest & 0x40) {
            (1, _) => (0, 1),
            (_, 0) => (rest >> 1 & 0x1f, 7),
            _ => (rest >> 1 & 0x1f | rest >> 2 & 0xfe0, 14),
        };
        rest >>= bits;
        number
    };
    (next(), next().max(1))
}

/// A name has no spaces, and does not start like a number, a comment or a context.
fn name_text(name: &[u8]) -> String {
    let text = symbol_text(name, char::is_whitespace);
    let is_clear =
        text.starts_with(|first: char| !first.is_ascii_digit() && !"#[!".contains(first));
    if is_clear { text } else { format!("_{text}") }
}

/// Names the functions that are called.
struct Callees<'a> {
    binary: &'a CountedBinary,
    symbolizer: &'a Symbolizer,
    /// By entry: the names that the profile has for functions. A symbol may be an alias.
    defined: FxHashMap<u64, String>,
    departures: Departures,
}

impl Callees<'_> {
    /// `None` unless a function starts at `target`.
    fn name(&self, target: &End) -> Option<String> {
        if let End::Here(address) = target
            && let Some(name) = self.defined.get(address)
        {
            return Some(name.clone());
        }
        let (.., symbol) = target.resolve(self.binary, self.symbolizer);
        let symbol = symbol.filter(|symbol| symbol.offset() == 0 && !symbol.is_piece())?;
        Some(name_text(symbol.linkage_name()))
    }
}

impl SampleProfile {
    /// `edges` are the indirect branches of `binary`.
    pub(crate) fn add(
        &mut self,
        binary: &CountedBinary,
        edges: &[Edge],
        symbolizer: &Symbolizer,
    ) -> Added {
        let (defined, departures) = (FxHashMap::default(), Departures::new(edges));
        let mut callees = Callees { binary, symbolizer, defined, departures };
        // A callee may be in a later unit than its caller, and units are too large to keep.
        for unit in binary.units_that_ran() {
            for (index, scope) in unit.scopes.iter().enumerate() {
                if scope.parent.is_none() && binary.runs_at(scope.entry) != 0 {
                    let name = name_text(unit.definition(index).linkage_name());
                    callees.defined.insert(scope.entry, name);
                }
            }
        }
        let mut added = Added::default();
        for unit in binary.units_that_ran() {
            match unit.is_split {
                true => added.has_split_units = true,
                false => self.add_unit(&unit, &callees, &mut added),
            }
        }
        added
    }

    fn add_unit(&mut self, unit: &Unit, callees: &Callees<'_>, added: &mut Added) {
        let binary = callees.binary;
        let mut has_run = vec![false; unit.scopes.len()];
        for span in &unit.spans {
            if let Some(root) = unit.enclosing(span.scope).last() {
                has_run[root] |= binary.has_run(&span.addresses);
            }
        }

        // Without the line that names a function, that of its first instruction is the nearest.
        let start_of = |scope: usize| {
            let first = || unit.span_at(unit.scopes[scope].entry)?.line;
            unit.definition(scope).line.or_else(first).map_or(0, |line| line.number)
        };
        let locate = |scope, line: Option<Line>, discriminator| Location {
            line_offset: line.map_or(0, |it| it.number).wrapping_sub(start_of(scope)) as u16,
            discriminator: unpack(unit, discriminator).0,
        };
        let mut bodies = BTreeMap::<usize, Body>::new();
        for span in unit.spans.iter().filter(|span| span.line.is_some()) {
            let scopes = Vec::from_iter(unit.enclosing(span.scope));
            let Some(&root) = scopes.last().filter(|&&root| has_run[root]) else {
                continue;
            };
            let mut body = bodies.entry(root).or_default();
            for pair in scopes.windows(2).rev() {
                let inlined = &unit.scopes[pair[0]];
                let call = locate(pair[1], inlined.call, inlined.call_discriminator);
                let name = name_text(unit.definition(pair[0]).linkage_name());
                body = body.inlined.entry((call, name)).or_default();
            }
            let sample = body.lines.entry(locate(scopes[0], span.line, span.discriminator));
            let sample = sample.or_default();
            let rounds = unpack(unit, span.discriminator).1.into();
            for (instruction, runs) in binary.code(span.addresses.clone()) {
                // The compiler takes the count of a line for that of its basic block.
                sample.runs = sample.runs.max(runs.total.saturating_mul(rounds));
                for (to, calls) in callees.departures.of(&instruction, runs) {
                    let is_loop = !matches!(instruction.class(), Class::Call | Class::IndirectCall)
                        && matches!(to, End::Here(to) if to == unit.scopes[root].entry);
                    if calls != 0
                        && !is_loop
                        && let Some(name) = callees.name(&to)
                    {
                        *sample.callees.entry(name).or_default() += calls;
                    }
                }
            }
        }
        for (root, body) in bodies {
            let definition = unit.definition(root);
            added.functions += 1;
            added.guessed_starts += u64::from(definition.line.is_none());
            let (sum, entries) =
                self.functions.entry(name_text(definition.linkage_name())).or_default();
            sum.absorb(body);
            *entries += binary.entries(unit.scopes[root].entry);
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.functions.is_empty()
    }

    /// The hottest function comes first.
    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let mut functions = Vec::from_iter(&self.functions);
        functions.sort_by_cached_key(|(_, (body, _))| Reverse(body.total()));
        for (name, (body, entries)) in functions {
            writeln!(out, "{name}:{}:{entries}", body.total())?;
            body.write(1, out)?;
        }
        Ok(())
    }
}
