//! The functions of a unit, and those that were inlined into them.

use super::{Definition, Reader, Scope, Unit, UnitRef, lines::Sources, live_ranges, overlap};
use crate::symbols::{name::Name, nesting::MAX_DEPTH};
use addr2line::gimli::{self, AttributeValue, DebugInfoOffset, DwAt, UnitOffset, constants as dw};
use foldhash::HashMap;
use std::{ops::Range, rc::Rc};

type Entry<'a> = gimli::DebuggingInformationEntry<Reader<'a>>;

/// A copy refers to its abstract function, and that to a declaration. Longer chains are damage.
const MAX_REFERENCES: usize = 8;
/// How many other units stay parsed. With LTO, one unit refers to hundreds.
const MAX_OPEN_UNITS: usize = 256;

/// The discriminator of an inlined call.
const DW_AT_GNU_DISCRIMINATOR: DwAt = DwAt(0x2136);

/// Where an entry lies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Reference {
    /// It is in the file that dwz has made for several programs.
    is_shared: bool,
    offset: DebugInfoOffset,
}

/// The offsets of all units in order, in the program's own file and in the shared one.
#[derive(Debug)]
pub(super) struct UnitStarts([Vec<DebugInfoOffset>; 2]);

impl UnitStarts {
    pub(super) fn new(dwarf: &gimli::Dwarf<Reader<'_>>) -> Self {
        Self([Some(dwarf), dwarf.sup()].map(|dwarf| {
            let mut headers = dwarf.map(gimli::Dwarf::units);
            std::iter::from_fn(|| headers.as_mut()?.next().ok()??.debug_info_offset()).collect()
        }))
    }

    fn unit_of(&self, entry: Reference) -> Option<Reference> {
        let starts = &self.0[usize::from(entry.is_shared)];
        let offset = *starts[..starts.partition_point(|&it| it <= entry.offset)].last()?;
        Some(Reference { offset, ..entry })
    }
}

/// Whether `unit` only holds what other units have in common.
pub(super) fn is_partial(unit: UnitRef<'_, '_>) -> bool {
    let root = unit.entry(unit.header.root_offset());
    root.is_ok_and(|root| root.tag() == dw::DW_TAG_partial_unit)
}

/// The unit without its sources and spans, and the innermost scope at each address.
pub(super) fn read(
    parsed: UnitRef<'_, '_>,
    first_code: u64,
    starts: &UnitStarts,
    sources: &mut Sources,
) -> (Unit, Vec<(Range<u64>, usize)>) {
    let mut unit = Unit { is_split: parsed.dwo_id.is_some(), ..Unit::default() };
    let mut origins = Origins { dwarf: parsed.dwarf, starts, open: HashMap::default() };
    let mut definitions = HashMap::default();
    let mut claims = Vec::new();
    // The functions around the present entry, each with its depth and, if it has code, its scope.
    let mut around: Vec<(isize, Option<usize>)> = Vec::new();

    let mut entries = parsed.entries();
    while let Ok(Some(entry)) = entries.next_dfs() {
        if entry.depth() == 0 {
            let producer = string(parsed, entry, dw::DW_AT_producer).unwrap_or_default();
            unit.is_from_llvm = memchr::memmem::find(producer, b"clang").is_some();
        }
        let is_inlined = entry.tag() == dw::DW_TAG_inlined_subroutine;
        if !is_inlined && entry.tag() != dw::DW_TAG_subprogram {
            continue;
        }
        while around.pop_if(|(depth, _)| *depth >= entry.depth()).is_some() {}
        let parent = around.last().and_then(|&(_, scope)| scope).filter(|_| is_inlined);
        let ranges = live_ranges(parsed.die_ranges(entry), first_code);
        if ranges.is_empty() || is_inlined && parent.is_none() || entry.depth() > MAX_DEPTH {
            around.push((entry.depth(), None));
            continue;
        }

        let own = reference(parsed, false, AttributeValue::UnitRef(entry.offset()));
        let origin = entry.attr_value(dw::DW_AT_abstract_origin);
        let origin = origin.and_then(|it| reference(parsed, false, it)).or(own);
        let definition = *definitions.entry(origin).or_insert_with(|| {
            unit.definitions.push(origins.definition(origin, sources));
            unit.definitions.len() - 1
        });
        let call = number(entry, dw::DW_AT_call_file).zip(number(entry, dw::DW_AT_call_line));
        let scope = unit.scopes.len();
        unit.scopes.push(Scope {
            definition,
            entry: entry_address(parsed, entry, &ranges),
            parent,
            call: call.and_then(|(file, line)| sources.line(parsed, file, line)),
            call_discriminator: number(entry, DW_AT_GNU_DISCRIMINATOR).unwrap_or(0) as u32,
        });
        around.push((entry.depth(), Some(scope)));
        claims.extend(ranges.into_iter().map(|range| (range, scope)));
    }
    (unit, overlap::flatten(claims))
}

/// Compilers list the range with the start first, even if cold code lies before it.
fn entry_address<'a>(unit: UnitRef<'_, 'a>, entry: &Entry<'a>, ranges: &[Range<u64>]) -> u64 {
    let stated = entry.attr_value(dw::DW_AT_entry_pc).and_then(|it| unit.attr_address(it).ok()?);
    stated.filter(|it| ranges.iter().any(|range| range.contains(it))).unwrap_or(ranges[0].start)
}

fn number(entry: &Entry<'_>, name: DwAt) -> Option<u64> {
    match entry.attr_value(name)? {
        AttributeValue::FileIndex(index) => Some(index),
        value => value.udata_value(),
    }
}

fn string<'a>(unit: UnitRef<'_, 'a>, entry: &Entry<'a>, name: DwAt) -> Option<&'a [u8]> {
    Some(unit.attr_string(entry.attr_value(name)?).ok()?.slice())
}

/// What `value` refers to, in a `unit` that `is_shared` or not.
fn reference(
    unit: UnitRef<'_, '_>,
    is_shared: bool,
    value: AttributeValue<Reader<'_>>,
) -> Option<Reference> {
    let (is_shared, offset) = match value {
        AttributeValue::UnitRef(it) => (is_shared, it.to_debug_info_offset(&unit.header)?),
        AttributeValue::DebugInfoRef(offset) => (is_shared, offset),
        AttributeValue::DebugInfoRefSup(offset) => (true, offset),
        _ => return None,
    };
    Some(Reference { is_shared, offset })
}

/// Follows references to the entries that name a function, which may be in any unit.
struct Origins<'a, 'b> {
    dwarf: &'a gimli::Dwarf<Reader<'b>>,
    starts: &'a UnitStarts,
    open: HashMap<Reference, Option<Rc<gimli::Unit<Reader<'b>>>>>,
}

impl<'a, 'b> Origins<'a, 'b> {
    fn file_of(&self, entry: Reference) -> &'a gimli::Dwarf<Reader<'b>> {
        self.dwarf.sup().filter(|_| entry.is_shared).unwrap_or(self.dwarf)
    }

    fn find(&mut self, entry: Reference) -> Option<(Rc<gimli::Unit<Reader<'b>>>, Entry<'b>)> {
        let (dwarf, start) = (self.file_of(entry), self.starts.unit_of(entry)?);
        if self.open.len() > MAX_OPEN_UNITS {
            self.open.clear();
        }
        let parse = || dwarf.unit(dwarf.debug_info.header_from_offset(start.offset).ok()?).ok();
        let unit = self.open.entry(start).or_insert_with(|| parse().map(Rc::new)).clone()?;
        let found = unit.entry(UnitOffset(entry.offset.0 - start.offset.0)).ok()?;
        Some((unit, found))
    }

    /// Each entry on the way from `next` states only what differs from the one that it refers to.
    fn definition(&mut self, mut next: Option<Reference>, sources: &mut Sources) -> Definition {
        let (mut mangled, mut plain, mut number_of_line, mut line) = (None, None, None, None);
        for _ in 0..MAX_REFERENCES {
            let Some(at) = next else { break };
            let Some((unit, entry)) = self.find(at) else { break };
            let unit = unit.unit_ref(self.file_of(at));
            let text = |name| string(unit, &entry, name);
            mangled = mangled.or_else(|| text(dw::DW_AT_linkage_name));
            mangled = mangled.or_else(|| text(dw::DW_AT_MIPS_linkage_name));
            plain = plain.or_else(|| text(dw::DW_AT_name));
            number_of_line = number_of_line.or(number(&entry, dw::DW_AT_decl_line));
            let file = number(&entry, dw::DW_AT_decl_file);
            line = line.or_else(|| sources.line(unit, file?, number_of_line?));

            let links = [dw::DW_AT_abstract_origin, dw::DW_AT_specification];
            let link = links.into_iter().find_map(|name| entry.attr_value(name));
            next = link.and_then(|link| reference(unit, at.is_shared, link));
        }
        Definition {
            name: Name::copied(mangled.or(plain).unwrap_or_default()),
            line,
            has_namesake: false,
        }
    }
}
