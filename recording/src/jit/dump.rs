//! A whole jitdump: which of its code lay at which address, from when on.

use super::records::{self, Body, Header, Record, Stop};
use crate::{
    CodeFile, CodeSpace, Problem,
    code_file::{Finding, Naming},
};
use foldhash::HashMap;
use libipt::{
    Bytes,
    image::{Span, Spans},
};
use std::sync::Arc;

/// The most loads and moves that are used, of all dumps together.
pub(crate) const MAX_PLACEMENTS: usize = 2_000_000;

pub(crate) struct Dump {
    /// It knows its functions, so that naming them takes no second pass.
    pub(crate) file: Arc<CodeFile>,
    pub(crate) header: Header,
    /// That of the first record.
    pub(crate) first_time: u64,
    /// In order of time.
    pub(crate) placements: Vec<Placement>,
    /// What is left out.
    pub(crate) problems: Vec<Problem>,
    /// Set if other code took the place of earlier code. It is a problem without a good clock.
    pub(crate) reuse: Option<Problem>,
}

/// A load or a move.
#[derive(Clone, Copy)]
pub(crate) struct Placement {
    pub(crate) time: u64,
    pub(crate) pid: u32,
    /// It shows part of the dump, and has the offset of the load's record as its file.
    pub(crate) span: Span<usize>,
    /// No code of this dump had been at its addresses.
    pub(crate) is_first: bool,
}

/// The offsets of the records of a function.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Function {
    pub(crate) load_at: usize,
    pub(crate) lines_at: Option<usize>,
}

impl Dump {
    /// Reads `file`, but no more than `most` loads and moves.
    pub(crate) fn read(file: &CodeFile, most: usize) -> Result<Self, Problem> {
        let bytes = file.content.clone()?;
        let header = Header::of(file)?;
        let (file, placements, problems) = (Arc::new(file.clone()), Vec::new(), Vec::new());
        let mut dump = Self { file, header, first_time: 0, placements, problems, reuse: None };
        let functions = dump.read_records(&bytes, most);
        Arc::make_mut(&mut dump.file).naming = Naming::Jitdump(functions.into());
        dump.placements.sort_by_key(|placement| placement.time);
        dump.find_reuse(&bytes);
        bytes.evict();
        Ok(dump)
    }

    /// Returns the functions, in the order of the file.
    fn read_records(&mut self, bytes: &Bytes, most: usize) -> Vec<Function> {
        /// The lines of a function come right before its load, but threads may write in between.
        const MOST_WAITING: usize = 1 << 12;
        let (mut functions, mut waiting_lines) = (Vec::new(), HashMap::default());
        let mut loads = HashMap::<u64, Span<usize>>::default();
        let (mut first_time, mut bad_records, mut end) = (None, 0_u64, None);
        for record in records::all(bytes, self.header) {
            let Record { place, time, body } = match record {
                Ok(record) if self.placements.len() < most => record,
                Ok(Record { place, .. }) => {
                    let limit = format!("over the limit of {MAX_PLACEMENTS} loads and moves");
                    end = Some((limit, place.start));
                    break;
                }
                Err(stop) => {
                    end = Some(match stop {
                        Stop::Cut(offset) => ("truncated in the record".into(), offset),
                        Stop::Damaged(offset) => ("damaged".into(), offset),
                    });
                    break;
                }
            };
            first_time.get_or_insert(time);
            let (pid, span) = match body {
                Body::Load(load) => {
                    let (size, offset) = (load.code.len() as u64, load.code.start as u64);
                    let span = Span::new(load.address, size, offset, place.start);
                    if let Some(span) = span {
                        loads.insert(load.index, span);
                        let lines_at = waiting_lines.remove(&load.address);
                        functions.push(Function { load_at: place.start, lines_at });
                    }
                    (load.pid, span)
                }
                Body::Lines { address, .. } => {
                    if waiting_lines.len() == MOST_WAITING {
                        waiting_lines.clear();
                    }
                    waiting_lines.insert(address, place.start);
                    continue;
                }
                Body::Move { size: 0, .. } | Body::Other => continue,
                Body::Move { pid, address, size, index } if loads.contains_key(&index) => {
                    let Span { first, last, offset, file } = loads[&index];
                    (pid, Span::new(address, size.min(last - first + 1), offset, file))
                }
                Body::Move { .. } | Body::Malformed => {
                    bad_records += 1;
                    continue;
                }
            };
            self.placements.extend(span.map(|span| Placement { time, pid, span, is_first: true }));
        }
        self.first_time = first_time.unwrap_or(0);
        let skipped = (bad_records != 0).then(|| format!("damaged records skipped: {bad_records}"));
        let end = end.map(|(what, offset)| {
            format!("it is {what} at offset {offset:#x} ({offset}); what comes before is used")
        });
        self.problems.extend(skipped.into_iter().chain(end).map(Problem::Incomplete));
        functions
    }

    fn find_reuse(&mut self, bytes: &[u8]) {
        let content = |span: &Span<usize>| match Record::read(bytes, span.file).ok()?.body {
            Body::Load(load) => Some((&bytes[load.name], &bytes[load.code])),
            _ => None,
        };
        let (mut covered, mut count, mut first) = (Spans::default(), 0, None);
        for Placement { span, is_first, .. } in &mut self.placements {
            // A runtime may report the same code again.
            let repeats = |old: &Span<usize>| {
                (old.first, old.last) == (span.first, span.last)
                    && (old.file == span.file || content(old) == content(span))
            };
            if let Some(old) = covered.overlapping(span.first, span.last).next() {
                *is_first = false;
                if !repeats(old) {
                    count += 1;
                    first.get_or_insert(span.first);
                }
            }
            covered.insert(*span);
        }
        self.reuse = first.map(|first| Problem::Reused { count, first });
    }
}

/// Lays all code of the dumps `files` over `space`, for a trace whose processes and times are not
/// known. Returns their problems.
pub(crate) fn map_timeless(
    files: impl IntoIterator<Item = Arc<CodeFile>>,
    space: &mut CodeSpace,
) -> Vec<Finding> {
    let (mut problems, mut left) = (Vec::new(), MAX_PLACEMENTS);
    for file in files {
        match Dump::read(&file, left) {
            Ok(Dump { file, placements, problems: found, reuse, .. }) => {
                left -= placements.len();
                placements.iter().for_each(|it| space.insert(it.span.with_file(file.clone())));
                problems.extend(found.into_iter().chain(reuse).map(|it| (Arc::clone(&file), it)));
            }
            Err(problem) => problems.push((file, problem)),
        }
    }
    problems
}
