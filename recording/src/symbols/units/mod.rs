//! Whole compilation units: the line, the discriminator and the inlined functions of all their code.
//!
//! addr2line answers for one address at a time, keeps all that it has read, and tells neither
//! discriminators nor where a function was defined. Coverage and compilers' profiles need those.

mod lines;
mod naming;
mod overlap;
mod scopes;

use super::{dwarf::Dwarf, file_index::FileIndex, name::Name};
use addr2line::gimli::{self, DebugInfoOffset, EndianSlice, LittleEndian, UnitType};
use lines::Sources;
use overlap::flatten;
use std::{
    cmp::Reverse,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type UnitRef<'a, 'b> = gimli::UnitRef<'a, Reader<'b>>;

/// After this many bytes of units have been read, their pages are given back.
const MOST_RESIDENT: usize = 8 << 20;

/// One of the compilation units of a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnitId(usize);

/// What a compilation unit says about its code.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Unit {
    /// The paths as the compiler saw them, with control characters escaped.
    pub sources: Vec<String>,
    /// The functions that it has code of.
    pub definitions: Vec<Definition>,
    /// A scope comes after the one that it was inlined into.
    pub scopes: Vec<Scope>,
    /// In order of address. They do not overlap.
    pub spans: Vec<Span>,
    /// LLVM compiled it, which packs several numbers into a discriminator.
    pub is_from_llvm: bool,
    /// Its functions are described in a `.dwo` file, which is not read.
    pub is_split: bool,
}

/// A line of one of a unit's sources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Line {
    /// An index into [`Unit::sources`].
    pub source: u32,
    /// Counted from 1.
    pub number: u32,
}

/// A function as the programmer wrote it.
#[derive(Debug)]
pub struct Definition {
    name: Name,
    /// The line with its name. Debug information that has only line tables lacks it.
    pub line: Option<Line>,
    /// Another in its unit and source has the same name, so that only their lines tell them apart.
    /// GCC does not mangle the names of lambdas and of what other files cannot call.
    pub has_namesake: bool,
}

/// One copy of a function's code.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scope {
    /// An index into [`Unit::definitions`].
    pub definition: usize,
    /// The address of its first instruction.
    pub entry: u64,
    /// The scope that it was inlined into.
    pub parent: Option<usize>,
    /// The line of the call that was inlined.
    pub call: Option<Line>,
    /// That call's discriminator.
    pub call_discriminator: u32,
}

/// Code of one line and one scope.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Span {
    /// Never empty.
    pub addresses: Range<u64>,
    /// Code that the compiler made up, or merged from several lines, has none.
    pub line: Option<Line>,
    /// Tells the basic blocks of one line apart.
    pub discriminator: u32,
    /// The innermost one, as an index into [`Unit::scopes`].
    pub scope: Option<usize>,
}

impl Unit {
    /// The path of the file that has `line`.
    pub fn source(&self, line: Line) -> &str {
        &self.sources[line.source as usize]
    }

    /// The function that `scope` is a copy of.
    pub fn definition(&self, scope: usize) -> &Definition {
        &self.definitions[self.scopes[scope].definition]
    }

    /// `scope` and those that it was inlined into, innermost first.
    pub fn enclosing(&self, scope: Option<usize>) -> impl Iterator<Item = usize> + Clone {
        std::iter::successors(scope, |&scope| self.scopes[scope].parent)
    }

    /// The span that has `address`.
    pub fn span_at(&self, address: u64) -> Option<&Span> {
        let span = self.spans.get(self.spans.partition_point(|it| it.addresses.end <= address))?;
        span.addresses.contains(&address).then_some(span)
    }
}

impl Definition {
    /// Demangled, with control characters escaped.
    pub fn name(&self) -> &str {
        self.name.readable()
    }

    /// The mangled name, if it has one, or else the plain one.
    pub fn linkage_name(&self) -> &[u8] {
        self.name.raw()
    }

    /// As [`Symbol::is_called`](super::Symbol::is_called).
    pub fn is_called(&self, name: &str) -> bool {
        self.name.matches(name)
    }
}

/// Which unit has the code at each address.
///
/// Several may claim it: the linker keeps one copy of an inline function or a template, and all
/// their descriptions. It belongs to the first, so that it is counted once.
#[derive(Debug)]
pub(super) struct Units {
    /// Those with code, each with the addresses that belong to it.
    units: Vec<(DebugInfoOffset, Vec<Range<u64>>)>,
    /// In order of address.
    owners: Vec<(Range<u64>, Reverse<UnitId>)>,
    starts: scopes::UnitStarts,
    resident: AtomicUsize,
}

impl Units {
    pub(super) fn new(dwarf: &Dwarf) -> Self {
        let (first_code, dwarf) = (dwarf.first_code(), dwarf.plain());
        let (mut units, mut claims) = (Vec::new(), Vec::new());
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let is_type = matches!(header.type_(), UnitType::Type { .. });
            let Some(offset) = header.debug_info_offset().filter(|_| !is_type) else { continue };
            let Ok(unit) = dwarf.unit(header) else { continue };
            let unit = unit.unit_ref(&dwarf);
            let mut ranges = live_ranges(unit.unit_ranges(), first_code);
            if ranges.is_empty() && !scopes::is_partial(unit) {
                let rows = lines::rows(unit, first_code, &mut Sources::default());
                ranges.extend(rows.into_iter().map(|row| row.addresses));
            }
            claims.extend(ranges.into_iter().map(|it| (it, Reverse(UnitId(units.len())))));
            units.push((offset, Vec::new()));
        }
        let owners = flatten(claims);
        for (range, Reverse(owner)) in &owners {
            units[owner.0].1.push(range.clone());
        }
        Self { units, owners, starts: scopes::UnitStarts::new(&dwarf), resident: 0.into() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (UnitId, &[Range<u64>])> {
        let units = self.units.iter().enumerate().filter(|(_, (_, ranges))| !ranges.is_empty());
        units.map(|(index, (_, ranges))| (UnitId(index), &ranges[..]))
    }

    pub(super) fn at(&self, address: u64) -> Option<UnitId> {
        let (range, Reverse(owner)) = overlap::from(&self.owners, address).first()?;
        range.contains(&address).then_some(*owner)
    }

    pub(super) fn read(&self, id: UnitId, dwarf: &Dwarf, index: &FileIndex) -> Unit {
        let (offset, owned) = &self.units[id.0];
        let plain = dwarf.plain();
        let header = plain.debug_info.header_from_offset(*offset);
        let Ok(parsed) = header.and_then(|header| plain.unit(header)) else {
            return Unit::default();
        };
        let parsed = parsed.unit_ref(&plain);

        let mut sources = Sources::default();
        let rows = lines::rows(parsed, dwarf.first_code(), &mut sources);
        let (mut unit, extents) =
            scopes::read(parsed, dwarf.first_code(), &self.starts, &mut sources);
        unit.sources = sources.into_paths();
        unit.spans = spans(&rows, owned, &extents);
        unit.complete_names(index);

        if self.resident.fetch_add(parsed.header.unit_length(), Relaxed) > MOST_RESIDENT {
            self.resident.store(0, Relaxed);
            dwarf.evict();
        }
        unit
    }
}

/// The `ranges` up to any damage, without the code below `first_code` that the linker discarded.
pub(super) fn live_ranges(
    ranges: gimli::Result<gimli::RangeIter<Reader<'_>>>,
    first_code: u64,
) -> Vec<Range<u64>> {
    let Ok(mut ranges) = ranges else { return Vec::new() };
    let ranges = std::iter::from_fn(|| ranges.next().ok()?);
    ranges
        .filter(|it| (first_code..it.end).contains(&it.begin))
        .map(|it| it.begin..it.end)
        .collect()
}

/// Cuts the `rows` of a line table to the addresses that are `owned`, and where the innermost scope
/// changes.
fn spans(rows: &[Span], owned: &[Range<u64>], extents: &[(Range<u64>, usize)]) -> Vec<Span> {
    let rows_by_address =
        flatten(rows.iter().enumerate().map(|(it, row)| (row.addresses.clone(), it)).collect());
    let mut spans = Vec::new();
    for range in owned {
        let inside = overlap::from(&rows_by_address, range.start).iter();
        for (addresses, row) in inside.take_while(|(it, _)| it.start < range.end) {
            let (mut start, end) = (addresses.start.max(range.start), addresses.end.min(range.end));
            while start < end {
                let (change, scope) = match overlap::from(extents, start).first() {
                    Some((extent, scope)) if extent.start <= start => (extent.end, Some(*scope)),
                    Some((next, _)) => (next.start, None),
                    None => (end, None),
                };
                spans.push(Span { addresses: start..change.min(end), scope, ..rows[*row] });
                start = change;
            }
        }
    }
    spans
}
