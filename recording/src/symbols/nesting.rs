//! Finding compilation units whose entries nest too deeply.
//!
//! addr2line recurses once for each level of inlined functions, so such a unit would overflow the
//! stack. A unit is checked before the first address in it is asked about.

use super::units::live_ranges;
use addr2line::gimli::{self, DebugInfoOffset, EndianSlice, LittleEndian, Range};
use rustc_hash::FxHashMap;

/// Real code has a few dozen levels at most.
pub(super) const MAX_DEPTH: isize = 256;

type Dwarf<'a> = gimli::Dwarf<EndianSlice<'a, LittleEndian>>;

#[derive(Debug, Default)]
pub(super) struct Nesting {
    /// In order of their starts, each with the highest end so far.
    ranges: Vec<(Range, u64, DebugInfoOffset)>,
    /// Whether each unit that has been checked is shallow enough.
    verdicts: FxHashMap<DebugInfoOffset, bool>,
    /// A unit that does not say where its code lies is too deep.
    is_all_deep: bool,
}

impl Nesting {
    /// Code below `first_code` was discarded by the linker.
    pub(super) fn new(dwarf: &Dwarf<'_>, first_code: u64) -> Self {
        let mut nesting = Self::default();
        let mut headers = dwarf.units();
        while let Ok(Some(header)) = headers.next() {
            let Some(offset) = header.debug_info_offset() else { continue };
            let Ok(unit) = dwarf.unit(header) else { continue };
            let known = nesting.ranges.len();
            for range in live_ranges(dwarf.unit_ranges(&unit), first_code) {
                nesting.ranges.push((Range { begin: range.start, end: range.end }, 0, offset));
            }
            nesting.is_all_deep |= nesting.ranges.len() == known && !is_shallow(dwarf, offset);
        }
        let mut tables = dwarf.debug_aranges.headers();
        while let Ok(Some(table)) = tables.next() {
            let entries = table.entries().flatten();
            nesting.ranges.extend(entries.map(|it| (it.range(), 0, table.debug_info_offset())));
        }
        nesting.ranges.sort_unstable_by_key(|it| it.0.begin);
        let mut highest = 0;
        for (range, end_so_far, _) in &mut nesting.ranges {
            highest = range.end.max(highest);
            *end_so_far = highest;
        }
        nesting
    }

    /// Whether all units that may hold `address` are shallow enough.
    pub(super) fn allows(&mut self, dwarf: &Dwarf<'_>, address: u64) -> bool {
        let before = &self.ranges[..self.ranges.partition_point(|it| it.0.begin <= address)];
        let near = before.iter().rev().take_while(|it| it.1 > address);
        let mut units = near.filter(|it| it.0.end > address).map(|it| it.2);
        !self.is_all_deep
            && units.all(|it| *self.verdicts.entry(it).or_insert_with(|| is_shallow(dwarf, it)))
    }
}

/// Damage ends the search, as it ends addr2line's.
fn is_shallow(dwarf: &Dwarf<'_>, unit: DebugInfoOffset) -> bool {
    let search = || {
        let header = dwarf.debug_info.header_from_offset(unit)?;
        let abbreviations = dwarf.abbreviations(&header)?;
        let mut entries = header.entries_raw(&abbreviations, None)?;
        while !entries.is_empty() && entries.next_depth() <= MAX_DEPTH {
            if let Some(entry) = entries.read_abbreviation()? {
                entries.skip_attributes(entry.attributes())?;
            }
        }
        gimli::Result::Ok(entries.next_depth() <= MAX_DEPTH)
    };
    search().unwrap_or(true)
}
