//! The line table of a unit, and the paths of its source files.

use super::{Line, Span, UnitRef};
use crate::{symbols::name::MAX_LENGTH, text::printable};
use foldhash::HashMap;

/// The paths that have been named so far. Each has one number, however many tables list it.
#[derive(Default)]
pub(super) struct Sources {
    numbers: HashMap<String, u32>,
    /// By the address of a line table's header, and the index of the file there.
    known: HashMap<(usize, u64), Option<u32>>,
}

impl Sources {
    /// The line `number` in the file that has this `index` in the line table of `unit`.
    pub(super) fn line(&mut self, unit: UnitRef<'_, '_>, index: u64, number: u64) -> Option<Line> {
        let number = u32::try_from(number).ok().filter(|&number| number != 0)?;
        let header = unit.line_program.as_ref()?.header();
        // Offsets would not tell the tables of dwz's shared file from the program's own.
        let table = header.standard_opcode_lengths().slice().as_ptr().addr();
        let source = *self.known.entry((table, index)).or_insert_with(|| {
            let next = self.numbers.len() as u32;
            Some(*self.numbers.entry(path(unit, index)?).or_insert(next))
        });
        Some(Line { source: source?, number })
    }

    /// In the order of their numbers.
    pub(super) fn into_paths(self) -> Vec<String> {
        let mut paths = Vec::from_iter(self.numbers);
        paths.sort_unstable_by_key(|&(_, number)| number);
        paths.into_iter().map(|(path, _)| path).collect()
    }
}

fn path(unit: UnitRef<'_, '_>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    // Directory 0 is that of the compilation.
    let directory = file.directory(header).filter(|_| file.directory_index() != 0);
    let directory = directory.and_then(|it| unit.attr_string(it).ok());
    let name = unit.attr_string(file.path_name()).ok()?;

    let mut path = Vec::new();
    for part in [unit.comp_dir, directory, Some(name)].into_iter().flatten() {
        if part.starts_with(b"/") {
            path.clear();
        } else if path.last().is_some_and(|&last| last != b'/') {
            path.push(b'/');
        }
        path.extend(part.iter().take(MAX_LENGTH));
    }
    Some(printable(&path))
}

/// The rows that have code, up to any damage. They have no scopes, and may overlap. Of several rows
/// at one address the last counts, as in addr2line.
pub(super) fn rows(unit: UnitRef<'_, '_>, first_code: u64, sources: &mut Sources) -> Vec<Span> {
    let mut spans = Vec::new();
    let Some(mut rows) = unit.line_program.clone().map(|program| program.rows()) else {
        return spans;
    };
    // The last row of the present sequence, which ends where the next starts.
    let mut open: Option<Span> = None;
    let mut is_discarded = false;
    while let Ok(Some((_, row))) = rows.next_row() {
        let address = row.address();
        match open.take() {
            None => is_discarded = address < first_code,
            Some(last) if is_discarded || last.addresses.start >= address => {}
            Some(last) => spans.push(Span { addresses: last.addresses.start..address, ..last }),
        }
        open = (!row.end_sequence()).then(|| Span {
            addresses: address..address,
            line: row.line().and_then(|it| sources.line(unit, row.file_index(), it.get())),
            discriminator: row.discriminator() as u32,
            scope: None,
        });
    }
    spans
}
