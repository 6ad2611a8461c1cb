//! What a command prints: its parts as text or as one JSON object, then the gaps and errors.

use crate::{
    analysis::profile::TimeUnit,
    cli::{
        names::Names,
        table::{Cell, Layout, Table, json_row},
    },
};
use libipt_cli::{Failure, Output, Report, counted};
use libipt_recording::Losses;
use serde_json::{Map, Value, json};

/// The flags that every command has.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct Format {
    /// Print one JSON object instead of tables
    #[arg(long)]
    pub(crate) json: bool,
    /// Do not shorten C++ and Rust names in tables
    #[arg(long)]
    full_names: bool,
}

impl Format {
    /// How text shows functions. Tables and [`Rows`] see to that themselves.
    pub(crate) fn names(self) -> Names {
        Names::new(self.full_names)
    }

    /// Takes `--full-names` out of the help of a `command` that prints no function.
    pub(crate) fn without_names(command: clap::Command) -> clap::Command {
        command.mut_arg("full_names", |flag| flag.hide(true))
    }
}

/// The flags of commands whose tables can be long.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Output")]
pub(crate) struct LimitedFormat {
    /// Show at most N rows in a table; 0 for all [default: 25, and all in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    #[command(flatten)]
    pub(crate) format: Format,
}

impl LimitedFormat {
    pub(crate) fn limit(&self) -> usize {
        match self.limit {
            None if !self.format.json => 25,
            None | Some(0) => usize::MAX,
            Some(limit) => limit,
        }
    }
}

/// An answer on its way to the output.
pub(crate) struct Answer<'a> {
    output: &'a mut Output,
    report: &'a mut Report,
    /// `None` for text.
    json: Option<Map<String, Value>>,
    /// Text: something has been written. JSON: the object has been opened.
    has_begun: bool,
    names: Names,
    notes: Vec<String>,
}

impl<'a> Answer<'a> {
    pub(crate) fn new(format: Format, output: &'a mut Output, report: &'a mut Report) -> Self {
        let (json, names) = (format.json.then(Map::new), format.names());
        Self { output, report, json, has_begun: false, names, notes: vec![] }
    }

    /// Goes on after the [`Rows`] that have been written.
    pub(crate) fn after(mut self, mut rows: Rows) -> Self {
        self.names = std::mem::take(&mut rows.names);
        rows.close(self.output);
        self.has_begun = true;
        self
    }

    /// Goes on after the caller has opened the JSON object, and written a member and its comma.
    pub(crate) fn after_member(mut self) -> Self {
        self.has_begun = true;
        self
    }

    /// Adds a paragraph that only text has.
    pub(crate) fn text(&mut self, text: &str) {
        if let Some(output) = self.paragraph() {
            writeln!(output, "{}", libipt_cli::printable(text));
        }
    }

    /// Adds a member that only JSON has.
    pub(crate) fn json(&mut self, key: &str, value: impl FnOnce() -> Value) {
        if let Some(members) = &mut self.json {
            members.insert(key.into(), value());
        }
    }

    /// Starts a paragraph that only text has. Returns where to write it, if this is text.
    fn paragraph(&mut self) -> Option<&mut Output> {
        if self.json.is_some() {
            return None;
        }
        if std::mem::replace(&mut self.has_begun, true) {
            self.output.push("\n");
        }
        Some(self.output)
    }

    /// Adds a table that only text has, unless it is empty.
    pub(crate) fn text_table(&mut self, title: Option<&str>, table: &Table) {
        if !table.is_empty() && self.paragraph().is_some() {
            title.inspect(|title| writeln!(self.output, "{}", libipt_cli::printable(title)));
            table.write(&mut self.names, self.output);
        }
    }

    /// Adds a table; in JSON it is the array `key`.
    pub(crate) fn table(&mut self, key: &str, title: Option<&str>, table: &Table) {
        self.json(key, || table.json());
        self.text_table(title, table);
    }

    /// Adds single values, each with its JSON key and its label. Text leaves out missing ones.
    pub(crate) fn fields(&mut self, fields: &[(&str, &str, Cell)]) {
        fields.iter().for_each(|(key, _, cell)| self.json(key, || cell.json()));
        self.text_fields(fields);
    }

    pub(crate) fn text_fields(&mut self, fields: &[(&str, &str, Cell)]) {
        if self.paragraph().is_none() {
            return;
        }
        let shown = || fields.iter().filter(|field| !matches!(field.2, Cell::Missing));
        let width = shown().map(|field| field.1.len()).max().unwrap_or(0);
        for (_, label, cell) in shown() {
            writeln!(self.output, "{label:width$}  {}", cell.short_text(&mut self.names));
        }
    }

    /// Says in JSON what durations are counted in.
    pub(crate) fn time_unit(&mut self, unit: Option<TimeUnit>) {
        let name = |unit| if unit == TimeUnit::Ticks { "ticks" } else { "ns" };
        self.json("time_unit", || json!(unit.map(name)));
    }

    /// Says of how many instructions the callers are unsure. Text is silent if there are none.
    pub(crate) fn unsure(&mut self, instructions: u64) {
        self.json("unsure_instructions", || json!(instructions));
        if instructions != 0
            && let Some(output) = self.paragraph()
        {
            writeln!(output, "{} with unsure callers", counted(instructions, "instruction"));
        }
    }

    /// Adds what the user should know about the figures. It goes to standard error, and into JSON.
    pub(crate) fn notes(&mut self, notes: impl IntoIterator<Item = impl Into<String>>) {
        for note in notes {
            let note = note.into();
            self.report.note(&note);
            self.notes.push(note);
        }
    }

    /// Ends with what was lost, from the ledger that the summary and the exit status read too.
    pub(crate) fn finish(mut self) -> Result<(), Failure> {
        let losses = self.report.losses().clone();
        let members = [
            ("gaps", json!(all_gaps(&losses))),
            ("overflows", json!(losses.overflows)),
            ("unrecorded_gaps", json!(losses.unrecorded_gaps)),
            ("errors", json!(losses.errors)),
            ("skipped_bytes", json!(losses.skipped_bytes)),
            ("problem_files", json!(losses.problem_files)),
            ("truncated", json!(losses.is_truncated)),
            ("defects", json!(losses.has_defects)),
            ("lacks_branches", json!(losses.lacks_branches)),
            ("complete", json!(losses.is_empty())),
        ];
        members.into_iter().for_each(|(key, value)| self.json(key, || value));
        if let Some(output) = self.paragraph() {
            writeln!(output, "{}", footer(&losses));
        }
        let notes = std::mem::take(&mut self.notes);
        self.json("notes", || json!(notes));
        self.close()
    }

    /// Ends an answer that is not about a trace.
    pub(crate) fn close(self) -> Result<(), Failure> {
        if let Some(members) = self.json {
            let text = format!("{:#}\n", Value::Object(members));
            self.output.push(&text[usize::from(self.has_begun)..]);
        }
        self.output.flush()
    }
}

/// To a profile, an overflow is one more place at which trace is missing.
fn all_gaps(losses: &Losses) -> u64 {
    losses.gaps + losses.overflows
}

fn footer(losses: &Losses) -> String {
    let mut gaps = counted(all_gaps(losses), "gap");
    if losses.overflows != 0 {
        gaps += &format!(" ({})", counted(losses.overflows, "overflow"));
    }
    let skipped = losses.skipped_bytes;
    let files = losses.problem_files;
    let parts = [
        (true, gaps),
        (true, counted(losses.errors, "error")),
        (skipped != 0, format!("{} of trace skipped", counted(skipped, "byte"))),
        (files != 0, format!("{} missing or in doubt", counted(files, "file"))),
        (losses.is_truncated, "truncated".into()),
        // A cut is a defect too, and has just been named.
        (losses.has_defects && !losses.is_truncated, "records lost or unusable".into()),
        (losses.lacks_branches, "branches not recorded".into()),
    ];
    let parts: Vec<_> =
        parts.into_iter().filter_map(|(applies, it)| applies.then_some(it)).collect();
    let ending = if losses.is_empty() { "" } else { ": what ran there is not counted" };
    parts.join(", ") + ending
}

/// A table that opens an answer, and is written a row at a time so that it takes no memory.
pub(crate) struct Rows {
    key: &'static str,
    columns: Vec<&'static str>,
    /// `None` for JSON.
    layout: Option<Layout>,
    names: Names,
    has_begun: bool,
}

impl Rows {
    pub(crate) fn new(format: Format, key: &'static str, columns: Vec<&'static str>) -> Self {
        let layout = (!format.json).then(|| Layout::new(&columns));
        Self { key, columns, layout, names: format.names(), has_begun: false }
    }

    /// Says which functions will come, so that those of one short name are treated alike. Otherwise
    /// the first keeps that name. To be called before any row is fitted.
    pub(crate) fn expect<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        names.into_iter().for_each(|name| self.names.expect(name));
    }

    /// Makes room for a row like `row`.
    pub(crate) fn fit(&mut self, row: &[Cell]) {
        self.layout.iter_mut().for_each(|layout| layout.fit(row, &mut self.names));
    }

    fn begin(&mut self, output: &mut Output) {
        match &self.layout {
            Some(layout) => layout.write_headings(output),
            None => write!(output, "{{\n  \"{}\": [", self.key),
        }
    }

    pub(crate) fn write(&mut self, row: &[Cell], output: &mut Output) -> Result<(), Failure> {
        let is_first = !std::mem::replace(&mut self.has_begun, true);
        if is_first {
            self.fit(row);
            self.begin(output);
        }
        match &self.layout {
            Some(layout) => layout.write_row(row, &mut self.names, output),
            None => {
                let comma = if is_first { "" } else { "," };
                let row = json_row(&self.columns, row);
                write!(output, "{comma}\n    {}", Value::Object(row));
            }
        }
        output.drain()
    }

    fn close(mut self, output: &mut Output) {
        if !self.has_begun {
            self.begin(output);
        }
        if self.layout.is_none() {
            output.push("\n  ],");
        }
    }
}
