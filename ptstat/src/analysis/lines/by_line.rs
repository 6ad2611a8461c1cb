//! The counters of each source line.

use super::{
    Site,
    binary::CountedBinary,
    sources::{SourceLine, tidy},
};
use crate::analysis::{
    counter::{Counter, Counts},
    form::Forms,
};
use libipt_recording::symbols::Symbolizer;
use rustc_hash::FxHashMap;
use std::{cmp::Reverse, collections::BTreeMap, rc::Rc};

/// A source line in one binary. Inlined code has the innermost one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BinaryLine<'a> {
    pub(crate) file: &'a str,
    /// `None` stands for all of the binary's code that has no line.
    pub(crate) line: Option<SourceLine>,
}

/// The counts of each line that ran, in order of the counter `first`.
pub(crate) fn by_line<'a>(
    binaries: &'a [CountedBinary],
    forms: &Forms,
    symbolizer: &Symbolizer,
    first: Counter,
) -> Vec<(BinaryLine<'a>, Counts)> {
    let mut rows = Vec::new();
    let mut numbers = FxHashMap::default();
    for binary in binaries {
        let mut cycles = BTreeMap::from_iter(binary.cycles());
        for_each_line(binary, symbolizer, |site, line| {
            let key = BinaryLine { file: binary.name(), line };
            let number = *numbers.entry(key).or_insert_with_key(|key| {
                rows.push((key.clone(), Counts::default()));
                rows.len() - 1
            });
            let counts = &mut rows[number].1;
            counts.add_all(&forms.get(site.form).counts, site.runs.total);
            counts.add(Counter::TakenBranches, site.runs.taken);
            counts.add(Counter::NotTakenBranches, site.runs.not_taken);
            counts.add(Counter::Cycles, cycles.remove(&site.position).unwrap_or(0));
        });
    }
    rows.sort_unstable_by(|(a, of_a), (b, of_b)| {
        (Reverse(of_a.get(first)), a).cmp(&(Reverse(of_b.get(first)), b))
    });
    rows
}

/// Hands over each instruction that ran in `binary` once, with its line.
fn for_each_line(
    binary: &CountedBinary,
    symbolizer: &Symbolizer,
    mut visit: impl FnMut(Site, Option<SourceLine>),
) {
    let mut sites = binary.sites().peekable();
    // The sites of a unit may lie in many places, so they are gathered before it is read.
    let mut by_unit = BTreeMap::<_, Vec<_>>::new();
    while let Some(first) = sites.next() {
        let (unit, mut last) = (binary.unit_at(first.position), first.position);
        let shift =
            |it: &Site| binary.offset_of(it.position).map(|at| at.wrapping_sub(it.position));
        let is_next = |it: &Site| shift(it) == shift(&first) && binary.unit_at(it.position) == unit;
        while let Some(site) = sites.next_if(is_next) {
            last = site.position;
        }
        by_unit.entry(unit).or_default().push(first.position..last.saturating_add(1));
    }
    for (id, ranges) in by_unit {
        let unit = id.map(|id| binary.read_unit(id)).unwrap_or_default();
        // A header is one file however it was included.
        let paths = unit.sources.iter().map(|path| tidy(path.as_ref()).to_string_lossy().into());
        let paths: Vec<Rc<str>> = paths.collect();
        for site in ranges.into_iter().flat_map(|range| binary.sites_in(range)) {
            let line = unit.span_at(site.position).and_then(|span| span.line);
            let line = line.map(|it| SourceLine {
                path: Rc::clone(&paths[it.source as usize]),
                number: it.number,
            });
            visit(site, line.or_else(|| binary.generated_line(site.position, symbolizer)));
        }
    }
}
