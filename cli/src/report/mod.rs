//! What was lost or looks wrong, gathered for one summary at the end.

mod errata;
mod losses;
mod unmapped;

use crate::{Input, flags::HexBase};
use libipt::{Error, ErrorKind};
use libipt_recording::{
    Cause, CodeFile, CodeSpace, Losses, Problem,
    perf::{PerfData, Stream},
    sideband::{Fault, Note, NoteKind, Warning},
};
use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};
use unmapped::{InputFormat, Unmapped};

/// A hostile file can have something new to say in every record.
const MOST_NOTES: usize = 200;

/// Gathers what was lost or looks wrong. [`run`](crate::run()) prints it to standard error.
///
/// Every figure, and whether `--strict` fails, comes from one ledger of [`Losses`]. The rest of a
/// report only explains them.
#[derive(Debug, Default)]
pub struct Report {
    strict: bool,
    losses: Losses,
    unmapped: Unmapped,
    /// The ELF files from the command line that are cut short. No reader knows of them.
    truncated_files: HashSet<PathBuf>,
    sideband_errors: u64,
    /// How many errors were tried against the errata.
    erratum_trials: u32,
    blames_erratum: bool,
    notes: Vec<String>,
    has_more_notes: bool,
    /// The ledger is the sum of other reports, whose summaries are among the notes.
    is_sum: bool,
    is_over_limit: bool,
}

impl Report {
    /// Makes any loss end the tool with exit status 3.
    pub fn set_strict(&mut self, strict: bool) {
        self.strict = strict;
    }

    /// The ledger.
    pub fn losses(&self) -> &Losses {
        &self.losses
    }

    /// The ledger, for a tool that reads packets itself and so has no reader to keep it.
    pub fn losses_mut(&mut self) -> &mut Losses {
        &mut self.losses
    }

    /// Takes over a ledger, and keeps the defects that were found in opening the input.
    pub fn set_losses(&mut self, mut losses: Losses) {
        losses.has_defects |= self.losses.has_defects;
        losses.is_truncated |= self.losses.is_truncated;
        losses.problem_files += self.truncated_files.len() as u64;
        self.losses = losses;
    }

    /// Adds the report on one of several inputs. Each line of its summary gets that input's `name`.
    pub fn add_part(&mut self, name: &Path, part: &Self) {
        part.summary().iter().for_each(|line| self.note(Self::about(name, line)));
        self.is_sum = true;
        self.strict |= part.strict;
        self.losses.add(&part.losses);
    }

    /// `line` with the `name` of an input before it, unless it starts so.
    pub fn about(name: &Path, line: &str) -> String {
        let prefix = format!("{}: ", name.display());
        format!("{prefix}{}", line.strip_prefix(&prefix).unwrap_or(line))
    }

    /// Makes the tool end with exit status 4, and says why.
    pub fn over_limit(&mut self, text: impl Into<String>) {
        self.is_over_limit = true;
        self.note(text);
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.is_over_limit
    }

    /// Counts an ELF file that ends at `size`, before one of its segments does.
    pub(crate) fn truncated_file(&mut self, path: &Path, size: u64) {
        if self.truncated_files.insert(path.into()) {
            self.losses.problem_files += 1;
            let name = path.display();
            self.note(format!("{name} is truncated: it ends at {size:#x}, before a segment does"));
        }
    }

    /// Remembers where `error` found no code in the `space` of process `pid`, if that is what it says.
    pub(crate) fn locate_error(&mut self, error: &Error, space: &CodeSpace, pid: Option<u32>) {
        if let ErrorKind::NoCode { ip } = error.kind() {
            self.unmapped.add(ip, space, pid);
        }
    }

    /// Says how `data` was recorded, and so whether its code can be followed, and which `extra`
    /// code the command line adds to it.
    pub(crate) fn set_recording(&mut self, data: &PerfData, extra: &CodeSpace) {
        self.unmapped.format =
            if data.is_bundle() { InputFormat::Bundle } else { InputFormat::PerfData };
        self.unmapped.extra = extra.clone();
        let settings = data.settings();
        if !settings.branches {
            self.note(
                "the recording was made with branch=0, so it holds events but no instructions, \
                 whatever ran; record without that term",
            );
        } else if !settings.tnt {
            self.note(
                "the recording was made with notnt, so the code can only be followed from each \
                 address in the trace to the next conditional branch or return; much more ran \
                 than is listed or counted, and call stacks are unsure; record without that term",
            );
        }
    }

    /// Names a file whose code is missing or cannot be trusted.
    pub fn problem(&mut self, file: &CodeFile, problem: &Problem) {
        self.unmapped.add_problem(file, problem);
    }

    /// Says that the selection is empty, and what there is to select.
    pub fn nothing_selected(&mut self, input: &Input) {
        let contents = input.perf_data().map_or("ptdump --time shows its times".into(), |data| {
            let streams = data.streams().iter().map(|stream| stream.source().to_string());
            let threads = data.threads().into_iter().map(|it| format!("{}/{}", it.pid, it.tid));
            let start = data.streams().iter().filter_map(Stream::first_tsc).min();
            let start = start.map(|tsc| format!(", starts at TSC {tsc:#x},")).unwrap_or_default();
            let streams = first_few(streams);
            let threads = first_few(threads);
            format!("it was recorded on {streams}{start} and has the pid/tid {threads}")
        });
        self.note(format!("nothing in the trace matches the selection; {contents}"));
    }

    /// Takes in what a note from a sideband file says is wrong, if anything.
    pub fn sideband(&mut self, note: &Note) {
        self.losses.add_note(note);
        let file = note.file();
        let offset = note.offset();
        match note.kind() {
            NoteKind::Error(fault) => {
                self.sideband_errors += 1;
                let advice = match fault {
                    Fault::WrongSize | Fault::UnterminatedName => {
                        "; does a --pevent:sample-type before the file match the recording?"
                    }
                    Fault::BadSettings => "; check the --pevent: flags before the file",
                    Fault::MissingFile => "; a mapped file is missing, see --pevent:sysroot",
                    _ => "",
                };
                if self.sideband_errors == 1 {
                    self.note(format!("{file}: sideband error at {offset:#x}: {fault}{advice}"));
                }
            }
            NoteKind::Warning(warning @ (Warning::SidebandLost | Warning::TraceLost)) => {
                self.note(format!("{file}: {warning} while recording"));
            }
            _ => {}
        }
    }

    /// Adds a line of advice, unless it is there already.
    pub fn note(&mut self, text: impl Into<String>) {
        let text = text.into();
        if self.notes.contains(&text) {
        } else if self.notes.len() < MOST_NOTES {
            self.notes.push(text);
        } else {
            self.has_more_notes = true;
        }
    }

    /// Adds a line about a defect of the input, which `--strict` does not accept.
    pub fn loss(&mut self, text: impl Into<String>) {
        self.losses.has_defects = true;
        self.note(text);
    }

    pub(crate) fn suspect_base(&mut self, place: HexBase) {
        self.unmapped.suspect_base(place);
    }

    /// Remembers an ELF file that lies at address 0 for lack of a base.
    pub(crate) fn suspect_missing_base(&mut self, path: &Path) {
        self.unmapped.without_base.get_or_insert_with(|| path.into());
    }

    pub(crate) fn fails_strictly(&self) -> bool {
        self.strict && !self.losses.is_empty()
    }

    pub(crate) fn summary(&self) -> Vec<String> {
        let mut lines = if self.is_sum { Vec::new() } else { losses::describe(&self.losses) };
        if self.sideband_errors > 1 {
            lines.push(counted(self.sideband_errors, "sideband error"));
        }
        self.unmapped.summarize(&mut lines);
        let has_wrong_code = self.losses.error_groups().any(|it| it.cause == Cause::WrongCode);
        if has_wrong_code && !self.blames_erratum {
            lines.push(
                "the code does not fit the trace: the likely cause is the image (another build \
                 of a file, a wrong base address, or code that changed while it ran)"
                    .into(),
            );
        }
        lines.extend(self.notes.iter().cloned());
        // After the notes, which name a cut file as the cause.
        lines.extend(losses::cut_offs(&self.losses));
        if self.has_more_notes {
            lines.push(format!("and more; only the first {MOST_NOTES} findings are shown"));
        }
        lines
    }
}

/// `1 error`, `2 errors`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// The first few `items` with commas between them, and then `...` if there are more.
pub fn first_few(items: impl IntoIterator<Item = impl Into<String>>) -> String {
    const MOST_SHOWN: usize = 8;
    let mut items = items.into_iter();
    let mut shown = Vec::from_iter(items.by_ref().take(MOST_SHOWN).map(Into::into));
    shown.extend(items.next().map(|_| "...".into()));
    shown.join(", ")
}
