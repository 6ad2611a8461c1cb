//! The source of a function, with the counts of each line.

use crate::{
    analysis::{
        file_names::file_name,
        lines::{
            annotation::{Annotation, LineCounts},
            binary::CountedBinary,
            sources::{SourceLine, SourceSearch, is_newer, read_lines},
        },
    },
    cli::{
        debug_info::{absence, staleness},
        table::{Cell, Table},
    },
};
use serde_json::Value;
use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
};

/// Lines without code are shown between two with code that are at most this far apart.
const MOST_CONTEXT: u32 = 8;
/// A line is cut after this many characters, as that of a generated file can have millions.
const WIDEST: usize = 200;
const TAB_WIDTH: usize = 4;

/// The source files that have been asked for.
pub(super) struct SourceTexts {
    search: SourceSearch,
    /// By the path in the debug information. `None` if it cannot be read.
    files: BTreeMap<Rc<str>, Option<Vec<String>>>,
    /// Those that may have been edited since they were compiled.
    changed: BTreeSet<Rc<str>>,
}

impl SourceTexts {
    pub(super) fn new(search: SourceSearch) -> Self {
        Self { search, files: BTreeMap::new(), changed: BTreeSet::new() }
    }

    /// The text of a `line` of `binary`.
    pub(super) fn get(&mut self, line: &SourceLine, binary: &CountedBinary) -> Option<&str> {
        let lines = self.files.entry(Rc::clone(&line.path)).or_insert_with(|| {
            let path = self.search.find(&line.path, binary.file())?;
            if is_newer(&path, binary.file()) {
                self.changed.insert(Rc::clone(&line.path));
            }
            read_lines(&path).ok()
        });
        let text = lines.as_ref()?.get((line.number as usize).wrapping_sub(1));
        if text.is_none() {
            self.changed.insert(Rc::clone(&line.path));
        }
        text.map(String::as_str)
    }

    pub(super) fn notes(&self) -> impl Iterator<Item = String> {
        let absent = self.files.iter().filter(|(_, text)| text.is_none()).map(|(path, _)| path);
        absence(absent, "those lines have no text").into_iter().chain(staleness(&self.changed))
    }
}

/// Like `parser.c:12`.
pub(super) fn short_place(line: &SourceLine) -> String {
    format!("{}:{}", file_name(&line.path), line.number)
}

/// `text` for a terminal, where a tab would be escaped.
pub(super) fn shown(text: &str) -> String {
    let (mut shown, mut width) = (String::new(), 0);
    for character in text.chars() {
        if width >= WIDEST {
            return shown + "...";
        }
        let count = if character == '\t' { TAB_WIDTH - width % TAB_WIDTH } else { 1 };
        shown.extend(std::iter::repeat_n(if character == '\t' { ' ' } else { character }, count));
        width += count;
    }
    shown
}

/// The lines with code, those of the function's own file first.
fn in_order<'a>(it: &'a Annotation<'_>) -> Vec<(&'a SourceLine, LineCounts)> {
    let (mut lines, own_source) = (Vec::from_iter(it.lines()), it.source());
    lines.sort_by_key(|(line, _)| Some(&*line.path) != own_source);
    lines
}

pub(super) fn json(it: &Annotation<'_>, texts: &mut SourceTexts) -> Value {
    let mut table = Table::new(["source", "line", "own", "inclusive", "runs", "text"]);
    for (line, LineCounts { own, inclusive, runs }) in in_order(it) {
        let place = [(*line.path).into(), Cell::Id(line.number.into())];
        let counts = [own, inclusive, runs].map(Cell::Count);
        table.push(place.into_iter().chain(counts).chain([texts.get(line, it.binary).into()]));
    }
    table.json()
}

/// This also has lines between those with code.
pub(super) fn table(it: &Annotation<'_>, texts: &mut SourceTexts) -> Table {
    let (lines, total) = (in_order(it), it.instructions());
    let has_inlined = lines.iter().any(|(_, counts)| counts.own != counts.inclusive);
    let mut columns = vec!["own", "own_percent"];
    columns.extend(["inclusive", "inclusive_percent"].into_iter().filter(|_| has_inlined));
    let figures = columns.len();
    let mut table = Table::new(columns.into_iter().chain(["runs", "line", "source"]));
    let mut last: Option<&SourceLine> = None;
    for (line, LineCounts { own, inclusive, runs }) in lines {
        let is_near =
            |it: &&SourceLine| it.path == line.path && line.number - it.number <= MOST_CONTEXT;
        for number in
            last.replace(line).filter(is_near).map_or(0..0, |it| it.number + 1..line.number)
        {
            let between = SourceLine { number, ..line.clone() };
            if let Some(text) = texts.get(&between, it.binary) {
                let blanks = std::iter::repeat_n("".into(), figures + 1);
                table.push(blanks.chain([short_place(&between).into(), shown(text).into()]));
            }
        }
        let counts = [own, inclusive].map(|count| [Cell::Count(count), Cell::Share(count, total)]);
        let text = shown(texts.get(line, it.binary).unwrap_or_default());
        let rest = [Cell::Count(runs), short_place(line).into(), text.into()];
        table.push(counts.into_iter().flatten().take(figures).chain(rest));
    }
    table
}
