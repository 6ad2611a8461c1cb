//! Lists of numbers that are written once and then read in order, and that take next to no memory
//! however long they grow.

use std::io::{self, Read, Seek, SeekFrom, Write};
use tempfile::SpooledTempFile;

/// All tapes together keep so many bytes in memory, before they move to a temporary file.
const IN_MEMORY: usize = 8 << 20;
/// How many bytes one tape gathers before it writes them.
const CHUNK: usize = 4 << 10;

/// Where tapes keep their chunks.
pub(super) struct Store {
    file: SpooledTempFile,
    /// The first failure. Tapes end early after it.
    error: Option<io::Error>,
}

impl Default for Store {
    fn default() -> Self {
        Self { file: SpooledTempFile::new(IN_MEMORY), error: None }
    }
}

impl Store {
    /// Fails if anything could not be written or read.
    pub(super) fn check(&mut self) -> io::Result<()> {
        self.error.take().map_or(Ok(()), Err)
    }

    fn attempt<T>(&mut self, act: impl FnOnce(&mut SpooledTempFile) -> io::Result<T>) -> Option<T> {
        if self.error.is_some() {
            return None;
        }
        act(&mut self.file).map_err(|error| self.error = Some(error)).ok()
    }
}

/// Small numbers take one byte on it.
#[derive(Debug, Default)]
pub(super) struct Tape {
    /// The offset and size of each in the store.
    chunks: Vec<(u64, usize)>,
    /// What follows them.
    tail: Vec<u8>,
}

impl Tape {
    #[inline]
    pub(super) fn push<const N: usize>(&mut self, record: [u64; N], store: &mut Store) {
        for mut number in record {
            while number >= 0x80 {
                self.tail.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.tail.push(number as u8);
        }
        if self.tail.len() >= CHUNK {
            let offset = store.attempt(|file| {
                let offset = file.seek(SeekFrom::End(0))?;
                file.write_all(&self.tail).map(|()| offset)
            });
            self.chunks.extend(offset.map(|offset| (offset, self.tail.len())));
            self.tail.clear();
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.tail.is_empty()
    }

    pub(super) fn rewind(self) -> Playback {
        Playback { chunks: self.chunks.into_iter(), tail: self.tail, ..Playback::default() }
    }
}

/// A tape that is being read.
#[derive(Debug, Default)]
pub(super) struct Playback {
    chunks: std::vec::IntoIter<(u64, usize)>,
    tail: Vec<u8>,
    bytes: Vec<u8>,
    position: usize,
}

impl Playback {
    /// The next record, which must have been pushed with the same `N`.
    #[inline]
    pub(super) fn next<const N: usize>(&mut self, store: &mut Store) -> Option<[u64; N]> {
        if self.position == self.bytes.len() {
            self.load(store)?;
        }
        let mut record = [0; N];
        for number in &mut record {
            for shift in (0..u64::BITS).step_by(7) {
                let byte = *self.bytes.get(self.position)?;
                self.position += 1;
                *number |= u64::from(byte & 0x7f) << shift;
                if byte < 0x80 {
                    break;
                }
            }
        }
        Some(record)
    }

    fn load(&mut self, store: &mut Store) -> Option<()> {
        match self.chunks.next() {
            Some((offset, size)) => {
                self.bytes.resize(size, 0);
                self.position = size;
                store.attempt(|file| {
                    file.seek(SeekFrom::Start(offset))?;
                    file.read_exact(&mut self.bytes)
                })?;
            }
            None => self.bytes = std::mem::take(&mut self.tail),
        }
        self.position = 0;
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tapes_that_outgrow_memory_give_back_what_they_took() {
        let mut store = Store { file: SpooledTempFile::new(3 * CHUNK), error: None };
        let record = |tape: u64, index: u64| [index, u64::MAX >> (index % 64), tape];
        let mut tapes = [Tape::default(), Tape::default()];
        for index in 0..5000 {
            (0..).zip(&mut tapes).for_each(|(n, tape)| tape.push(record(n, index), &mut store));
        }
        assert!(store.file.is_rolled());
        for (number, tape) in (0..).zip(tapes) {
            let mut playback = tape.rewind();
            let read = std::iter::from_fn(|| playback.next(&mut store));
            assert!(read.eq((0..5000).map(|index| record(number, index))));
        }
        store.check().unwrap();
    }
}
