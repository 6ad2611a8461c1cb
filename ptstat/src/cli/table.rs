//! Tables, which are written as aligned text or as JSON.

use crate::{
    analysis::{
        file_names::file_name,
        profile::{Function, Thread, TimeUnit},
    },
    cli::names::Names,
    export::{
        labels,
        numbers::{duration, with_separators},
    },
};
use libipt_cli::{Text, printable};
use serde_json::{Map, Value, json};
use std::cmp::Ordering;

#[derive(Clone, Debug)]
pub(crate) enum Cell {
    Text(String),
    /// Text shows only the last part of the path.
    File(String),
    /// Text shows the second member, which may be indented or tell the function from a namesake.
    /// JSON has the plain name, and two more members for that.
    Function(Box<Function>, String),
    /// The name of a function, of which JSON says no more.
    Name(String),
    /// A call stack, outermost function first.
    Stack(Vec<String>),
    Count(u64),
    /// A number that identifies something, and so has no separators.
    Id(u64),
    Address(u64),
    Duration(u64, TimeUnit),
    /// The first number as a percentage of the second.
    Share(u64, u64),
    /// How much greater the second number is than the first.
    Change(u64, u64),
    /// The same as a percentage of the first.
    Growth(u64, u64),
    Rate(f64),
    Flag(bool),
    Missing,
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self::Text(text)
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(cell: Option<T>) -> Self {
        cell.map_or(Self::Missing, Into::into)
    }
}

impl Cell {
    pub(crate) const FUNCTION_COLUMNS: [&str; 2] = ["file", "function"];
    pub(crate) const THREAD_COLUMNS: [&str; 3] = ["pid", "tid", "thread"];

    /// The name comes last, where its length disturbs no other column.
    pub(crate) fn of_function(function: &Function) -> [Self; 2] {
        [
            Self::File(function.file.clone()),
            Self::Function(function.clone().into(), function.name.clone()),
        ]
    }

    pub(crate) fn of_thread(thread: &Thread) -> [Self; 3] {
        let id = |id: Option<u32>| id.map(|id| Self::Id(id.into())).into();
        [id(thread.pid), id(thread.tid), thread.name.as_str().into()]
    }

    /// How a line of text names `thread`.
    pub(crate) fn thread_label(thread: &Thread) -> String {
        let ids = thread.pid.zip(thread.tid).map(|(pid, tid)| format!(", pid {pid}, tid {tid}"));
        format!("[{}{}]", thread.name, ids.unwrap_or_default())
    }

    /// No cell if the trace has no timing.
    pub(crate) fn of_time(time: u64, unit: Option<TimeUnit>) -> Option<Self> {
        unit.map(|unit| Self::Duration(time, unit))
    }

    pub(crate) fn text(&self) -> String {
        match self {
            Self::Text(text) | Self::Name(text) | Self::Function(_, text) => printable(text).into(),
            Self::File(path) if path.is_empty() => "-".into(),
            Self::File(path) => printable(file_name(path)).into(),
            Self::Stack(names) => printable(&names.join(" > ")).into(),
            Self::Count(count) => with_separators(*count),
            Self::Id(id) => id.to_string(),
            Self::Address(address) => format!("{address:#x}"),
            Self::Duration(time, unit) => duration(*time, *unit),
            Self::Share(_, 0) | Self::Missing => "-".into(),
            Self::Share(part, whole) => format!("{:.2}%", percent(*part, *whole)),
            Self::Change(before, after) => {
                format!("{}{}", sign(*before, *after), with_separators(before.abs_diff(*after)))
            }
            Self::Growth(0, _) => "-".into(),
            Self::Growth(before, after) => {
                let share = percent(before.abs_diff(*after), *before);
                format!("{}{share:.2}%", sign(*before, *after))
            }
            Self::Rate(rate) => format!("{rate:.3}"),
            Self::Flag(flag) => if *flag { "yes" } else { "no" }.into(),
        }
    }

    /// The [text](Self::text), with functions as `names` shows them.
    pub(crate) fn short_text(&self, names: &mut Names) -> String {
        let text = match self {
            Self::Name(name) => names.show(name),
            Self::Function(function, label) => {
                label.replacen(&function.name, &names.show(&function.name), 1)
            }
            Self::Stack(stack) => Vec::from_iter(stack.iter().map(|it| names.show(it))).join(" > "),
            _ => return self.text(),
        };
        printable(&text).into()
    }

    /// The names of the functions in it.
    fn names(&self) -> &[String] {
        match self {
            Self::Name(name) => std::slice::from_ref(name),
            Self::Function(function, _) => std::slice::from_ref(&function.name),
            Self::Stack(names) => names,
            _ => &[],
        }
    }

    pub(crate) fn json(&self) -> Value {
        match self {
            Self::File(path) if path.is_empty() => Value::Null,
            Self::Text(text) | Self::Name(text) | Self::File(text) => json!(text),
            Self::Function(function, _) => json!(function.name),
            Self::Stack(names) => json!(names),
            Self::Count(number) | Self::Id(number) | Self::Duration(number, _) => json!(number),
            // Many readers of JSON would round a number this large.
            Self::Address(_) => json!(self.text()),
            Self::Share(_, 0) | Self::Missing => Value::Null,
            Self::Share(part, whole) => json!(percent(*part, *whole)),
            Self::Change(before, after) => json!(after.wrapping_sub(*before).cast_signed()),
            Self::Growth(0, _) => Value::Null,
            Self::Growth(before, after) => {
                json!(100.0 * (*after as f64 - *before as f64) / *before as f64)
            }
            Self::Rate(rate) => json!(rate),
            Self::Flag(flag) => json!(flag),
        }
    }

    fn function(&self) -> Option<&Function> {
        if let Self::Function(function, _) = self { Some(function) } else { None }
    }

    fn is_number(&self) -> bool {
        use Cell::*;
        matches!(
            self,
            Count(_)
                | Id(_)
                | Address(_)
                | Duration(..)
                | Share(..)
                | Change(..)
                | Growth(..)
                | Rate(_)
        )
    }
}

fn percent(part: u64, whole: u64) -> f64 {
    100.0 * part as f64 / whole as f64
}

fn sign(before: u64, after: u64) -> &'static str {
    match after.cmp(&before) {
        Ordering::Less => "-",
        Ordering::Equal => "",
        Ordering::Greater => "+",
    }
}

/// Rows of cells under named columns. A column's name is its key in JSON; its heading has spaces
/// for underscores, and is `%` if the name ends in `percent`.
#[derive(Debug)]
pub(crate) struct Table {
    columns: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
    /// Lines that only text has, each with the number of rows before it.
    remarks: Vec<(usize, String)>,
    left_out: usize,
}

impl Table {
    pub(crate) fn new(columns: impl IntoIterator<Item = &'static str>) -> Self {
        Self {
            columns: columns.into_iter().collect(),
            rows: Vec::new(),
            remarks: Vec::new(),
            left_out: 0,
        }
    }

    pub(crate) fn push(&mut self, row: impl IntoIterator<Item = Cell>) {
        self.rows.push(row.into_iter().collect());
    }

    /// Adds a line after the last row, which only text has.
    pub(crate) fn remark(&mut self, text: String) {
        self.remarks.push((self.rows.len(), text));
    }

    /// Adds a row for each of the first `limit` items, and notes how many more there are.
    pub(crate) fn with_rows<T, R: IntoIterator<Item = Cell>>(
        mut self,
        items: impl IntoIterator<Item = T>,
        limit: usize,
        mut row: impl FnMut(T) -> R,
    ) -> Self {
        let mut items = items.into_iter();
        items.by_ref().take(limit).for_each(|item| self.push(row(item)));
        self.left_out += items.count();
        self
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(crate) fn json(&self) -> Value {
        self.rows.iter().map(|row| Value::Object(json_row(&self.columns, row))).collect()
    }

    /// The rows, with functions of one name told apart.
    fn labelled_rows(&self) -> Vec<Vec<Cell>> {
        let labels = labels::in_table(self.rows.iter().flatten().filter_map(Cell::function));
        let labelled = |cell: &Cell| match cell {
            Cell::Function(function, text) if labels.contains_key(&**function) => {
                let text = text.replacen(&function.name, &labels[&**function], 1);
                Cell::Function(function.clone(), text)
            }
            _ => cell.clone(),
        };
        self.rows.iter().map(|row| row.iter().map(labelled).collect()).collect()
    }

    pub(crate) fn write(&self, names: &mut Names, text: &mut Text) {
        let mut layout = Layout::new(&self.columns);
        let rows = self.labelled_rows();
        rows.iter().flatten().flat_map(Cell::names).for_each(|name| names.expect(name));
        rows.iter().for_each(|row| layout.fit(row, names));
        layout.write_headings(text);
        let mut remarks = self.remarks.iter().peekable();
        for (count, row) in (1..).zip(&rows) {
            layout.write_row(row, names, text);
            while let Some((_, remark)) = remarks.next_if(|it| it.0 == count) {
                writeln!(text, "{remark}");
            }
        }
        if self.left_out != 0 {
            let more = with_separators(self.left_out as u64);
            writeln!(text, "... and {more} more; --limit 0 shows all");
        }
    }
}

pub(crate) fn json_row(columns: &[&str], row: &[Cell]) -> Map<String, Value> {
    let mut members = Map::new();
    for (&column, cell) in columns.iter().zip(row) {
        members.insert(column.into(), cell.json());
        if let Some(function) = cell.function() {
            let address = Cell::from(function.address.map(Cell::Address));
            members.insert("function_address".into(), address.json());
            members.insert("function_source".into(), json!(function.source));
        }
    }
    members
}

/// The widths and alignments of columns, for writing rows one at a time.
#[derive(Debug)]
pub(crate) struct Layout {
    headings: Vec<String>,
    widths: Vec<usize>,
    has_numbers: Vec<bool>,
}

impl Layout {
    pub(crate) fn new(columns: &[&str]) -> Self {
        let heading = |name: &&str| match *name {
            name if name.starts_with("PAPI") => name.into(),
            name if name.ends_with("percent") => "%".into(),
            name => name.replace('_', " "),
        };
        let headings: Vec<String> = columns.iter().map(heading).collect();
        let widths = headings.iter().map(String::len).collect();
        Self { headings, widths, has_numbers: vec![false; columns.len()] }
    }

    /// Makes room for `row`.
    pub(crate) fn fit(&mut self, row: &[Cell], names: &mut Names) {
        /// A longer text pushes the rest of its own row aside.
        const WIDEST: usize = 80;
        for (column, cell) in row.iter().enumerate() {
            let width = cell.short_text(names).chars().count();
            self.widths[column] = self.widths[column].max(width.min(WIDEST));
            self.has_numbers[column] |= cell.is_number();
        }
    }

    pub(crate) fn write_headings(&self, text: &mut Text) {
        self.write(self.headings.iter().cloned(), text);
    }

    pub(crate) fn write_row(&self, row: &[Cell], names: &mut Names, text: &mut Text) {
        self.write(row.iter().map(|cell| cell.short_text(names)), text);
    }

    fn write(&self, cells: impl Iterator<Item = String>, text: &mut Text) {
        let mut line = String::new();
        for (column, cell) in cells.enumerate() {
            let padding = " ".repeat(self.widths[column].saturating_sub(cell.chars().count()));
            let parts = if self.has_numbers[column] { [padding, cell] } else { [cell, padding] };
            line.extend(parts);
            line += "  ";
        }
        writeln!(text, "{}", line.trim_end());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_are_readable() {
        let numbers = [0, 999, 1000, 123_456, 2_000_000].map(with_separators);
        assert_eq!(numbers, ["0", "999", "1,000", "123,456", "2,000,000"]);
        let durations = [999, 1000, 7_253_876, 61_000_000_000]
            .map(|time| duration(time, TimeUnit::Nanoseconds));
        assert_eq!(durations, ["999 ns", "1.000 us", "7.254 ms", "61.000 s"]);
    }
}
