//! Merging sideband files by time.

use super::{Fault, File, Note, NoteKind, note::Place};
use crate::{
    Timebase,
    fields::{Fields, index},
    files::evict_passed,
    record::{Header, Record, sample_type},
};
use std::{collections::VecDeque, sync::Arc};

/// The records of several sideband files, handed out as the trace's time reaches them.
#[derive(Clone, Debug)]
pub struct Notes {
    /// The next record of each file, earliest first.
    waiting: VecDeque<Note>,
    /// Files are read one record ahead, so an error is due right after the record before it.
    errors: VecDeque<Note>,
}

impl Notes {
    pub(super) fn new(files: &[Arc<File>]) -> Self {
        let mut notes = Self { waiting: VecDeque::new(), errors: VecDeque::new() };
        // Of equal times the one queued last comes first.
        for (number, file) in files.iter().enumerate().rev() {
            notes.queue(file, number, 0);
        }
        notes
    }

    /// The next record whose time is at most `tsc`, or the error that ends a file. A record
    /// without a time is due at once.
    pub fn next_due(&mut self, tsc: u64) -> Option<Note> {
        if let Some(error) = self.errors.pop_front() {
            return Some(error);
        }
        self.waiting.front().filter(|note| note.place.tsc <= tsc)?;
        let note = self.waiting.pop_front()?;
        let end = note.place.offset + u64::from(note.place.size);
        evict_passed(&note.file.bytes, index(note.place.offset)..index(end));
        self.queue(&note.file, note.place.file, end);
        Some(note)
    }

    /// The next error that is due whatever the time, such as one in a file's first record.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn next_error(&mut self) -> Option<Note> {
        self.errors.pop_front()
    }

    fn queue(&mut self, file: &Arc<File>, number: usize, offset: u64) {
        let mut place = Place { file: number, offset, ..Place::default() };
        let Some(result) = read(file, &mut place) else { return };
        let note = Note { file: Arc::clone(file), place, kind: NoteKind::Record };
        match result {
            Ok(()) => {
                let rank = self.waiting.partition_point(|other| other.place.tsc < place.tsc);
                self.waiting.insert(rank, note);
            }
            Err(fault) => self.errors.push_front(note.with(NoteKind::Error(fault))),
        }
    }
}

/// Checks the record at `place.offset` and fills in the rest of `place`. `None` ends the file.
fn read(file: &File, place: &mut Place) -> Option<Result<(), Fault>> {
    let mut fields = Fields::at(&file.bytes, place.offset);
    let header = Header::read(&mut { fields }).filter(|header| header.kind != 0)?;
    place.size = header.size;
    Some(check(fields.bytes(header.size.into())?, file, place))
}

fn check(bytes: &[u8], file: &File, place: &mut Place) -> Result<(), Fault> {
    let settings = &file.settings;
    let id = u64::from_le_bytes(*bytes.last_chunk().ok_or(Fault::WrongSize)?);
    place.sample_type = match settings.sample_types_by_id.iter().find(|entry| entry.0 == id) {
        Some((_, layout)) if layout & sample_type::IDENTIFIER == 0 => Err(Fault::BadSettings)?,
        Some(&(_, layout)) => layout,
        None => settings.sample_type,
    };
    if let Some(time) = Record::parse(bytes, place.sample_type)?.trailer.time {
        let timebase = Timebase::new(settings.time_shift, settings.time_mult, settings.time_zero);
        let tsc = timebase.ok_or(Fault::BadSettings)?.wrapping_tsc(time);
        let distance = settings.tsc_offset.unsigned_abs();
        let early = settings.tsc_offset >= 0;
        place.tsc = if early { tsc.saturating_sub(distance) } else { tsc.saturating_add(distance) };
    }
    Ok(())
}
