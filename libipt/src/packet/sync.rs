//! Searching for PSB packets.
//!
//! The search ignores packet boundaries. Where `02 82` repeats more than eight times, the surplus
//! is taken to be the tail of an earlier packet, so the PSB is the last 16 bytes of the run.

use super::{PSB, PacketReader};
use memchr::memmem;

const SIZE: u64 = PSB.len() as u64;

impl PacketReader {
    /// Moves to the next PSB and returns its offset. Without one, the reader stays.
    ///
    /// The search starts 15 bytes back, to find a PSB whose start a cut-off packet swallowed. It
    /// never finds the same PSB twice.
    pub fn sync_forward(&mut self) -> Option<u64> {
        self.sync_within(self.search_start()..u64::MAX)
    }

    pub(crate) fn search_start(&self) -> u64 {
        let after_last = self.synced_at.filter(|&at| at <= self.offset).map_or(0, |at| at + 1);
        self.offset.saturating_sub(SIZE - 1).max(after_last)
    }

    /// Moves to the first PSB that starts in `range` and returns its offset. Without one, the
    /// reader stays.
    pub fn sync_within(&mut self, range: std::ops::Range<u64>) -> Option<u64> {
        let first = self.find_pattern(range.start.max(self.trace().first_kept()), range.end)?;
        let psb = self.end_of_run(first, range.end.saturating_add(SIZE)) - SIZE;
        (psb < range.end).then(|| self.sync_to(psb))
    }

    /// Moves to the PSB before the current position and returns its offset. Without one, the
    /// reader stays. To search from the end of the trace, [`seek`](Self::seek) there first.
    ///
    /// As in libipt, the search looks at aligned 8-byte words, so it sees a PSB once a whole word
    /// of it lies behind the reader.
    pub fn sync_backward(&mut self) -> Option<u64> {
        let standing_on = self.synced_at.filter(|&at| at == self.offset);
        let mut word = self.offset.min(self.trace().size().unwrap_or(u64::MAX)) & !7;
        while let Some(found) = self.last_word_of_pairs(word) {
            word = found;
            let Some(inside) = (word.saturating_sub(1)..=word).find(|&at| self.covers(at, word))
            else {
                continue;
            };
            let (start, end) = (self.start_of_run(inside), self.end_of_run(inside, u64::MAX));
            if end - start >= SIZE && standing_on != Some(end - SIZE) {
                return Some(self.sync_to(end - SIZE));
            }
            word = word.min(start.next_multiple_of(8));
        }
        None
    }

    /// The offset of the PSB that the last search found.
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn synced_at(&self) -> Option<u64> {
        self.synced_at
    }

    /// Moves to `psb` as if a search had found it, and returns it. Nothing is checked.
    #[doc(hidden)] // shared with libipt-capi, and not a stable API
    pub fn sync_to(&mut self, psb: u64) -> u64 {
        self.seek(psb);
        self.synced_at = Some(psb);
        psb
    }

    /// The first offset in `from..before` at which the bytes of a PSB stand.
    fn find_pattern(&mut self, mut from: u64, before: u64) -> Option<u64> {
        let finder = memmem::Finder::new(&PSB);
        while from < before {
            let bytes = self.bytes_at(from);
            let wanted = usize::try_from((before - from).saturating_add(SIZE - 1));
            let bytes = &bytes[..bytes.len().min(wanted.unwrap_or(usize::MAX))];
            if bytes.is_empty() {
                return None;
            }
            if let Some(index) = finder.find(bytes) {
                return Some(from + index as u64);
            }
            // A PSB may span this window and the next.
            let end = from + bytes.len() as u64;
            let seam_start = end.saturating_sub(SIZE - 1).max(from);
            let mut seam = [0; 2 * PSB.len() - 2];
            let size = self.copy_at(seam_start, &mut seam);
            if let Some(index) = finder.find(&seam[..size]) {
                return Some(seam_start + index as u64);
            }
            from = end;
        }
        None
    }

    /// The last aligned word before `end`, which is aligned too, that could lie inside a PSB.
    fn last_word_of_pairs(&mut self, mut end: u64) -> Option<u64> {
        const WORD: usize = 8;
        let is_of_pairs = |word: &[u8]| word == &PSB[..WORD] || word == &PSB[1..=WORD];
        while end != 0 {
            let mut chunk = [0; 64 * WORD];
            let start = end.saturating_sub(chunk.len() as u64);
            let chunk = &mut chunk[..(end - start) as usize];
            self.copy_at(start, chunk);
            if let Some(index) = chunk.chunks_exact(WORD).rposition(is_of_pairs) {
                return Some(start + (index * WORD) as u64);
            }
            end = start;
        }
        None
    }

    /// Whether `02 82` pairs stand from `at` to the end of the 8-byte `word`.
    fn covers(&mut self, at: u64, word: u64) -> bool {
        (at..word + 8).step_by(2).all(|pair| self.is_pair(pair))
    }

    fn is_pair(&mut self, at: u64) -> bool {
        let mut pair = [0; 2];
        self.copy_at(at, &mut pair);
        pair == PSB[..2]
    }

    fn start_of_run(&mut self, mut at: u64) -> u64 {
        while at >= 2 && self.is_pair(at - 2) {
            at -= 2;
        }
        at
    }

    fn end_of_run(&mut self, mut at: u64, limit: u64) -> u64 {
        while at < limit && self.is_pair(at) {
            at += 2;
        }
        at
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Bytes, Errata, Trace};
    use std::iter::from_fn;

    /// Runs with these numbers of pairs, each after `gap` bytes of padding.
    fn runs(gap: usize, pairs: &[usize]) -> Vec<u8> {
        pairs.iter().flat_map(|&pairs| [vec![0; gap], PSB[..2].repeat(pairs)]).flatten().collect()
    }

    /// Readers of `bytes` in windows of every size.
    fn readers(bytes: &[u8]) -> impl Iterator<Item = PacketReader> {
        (1..=bytes.len()).map(|size| {
            let trace = Trace::from_parts(bytes.chunks(size).map(Bytes::from));
            PacketReader::new(trace, Errata::empty())
        })
    }

    #[test]
    fn each_long_enough_run_has_one_psb_at_its_end_in_both_directions() {
        for gap in 1..=8 {
            let pairs = [8, 7, 11, 16, 8, 7];
            let bytes = runs(gap, &pairs);
            let psbs = [1, 3, 4, 5].map(|count| runs(gap, &pairs[..count]).len() as u64 - SIZE);
            for mut reader in readers(&bytes) {
                let forward: Vec<u64> = from_fn(|| reader.sync_forward()).take(9).collect();
                assert_eq!((&forward[..], reader.offset()), (&psbs[..], psbs[3]), "gap {gap}");

                reader.seek(bytes.len() as u64);
                let mut backward: Vec<u64> = from_fn(|| reader.sync_backward()).take(9).collect();
                backward.reverse();
                assert_eq!((&backward[..], reader.offset()), (&psbs[..], psbs[0]), "gap {gap}");
            }
        }
    }

    #[test]
    fn a_forward_search_starts_15_bytes_back() {
        for mut reader in readers(&runs(3, &[8, 0])) {
            reader.seek(3 + 16);
            assert_eq!(reader.sync_forward(), None);
            reader.seek(3 + 15);
            assert_eq!(reader.sync_forward(), Some(3));
        }
    }

    #[test]
    fn a_backward_search_needs_a_whole_word_of_the_psb_behind_it() {
        for psb in 0..=8_u64 {
            let enough = psb.next_multiple_of(8) + 8;
            for mut reader in readers(&runs(psb as usize, &[8, 0])) {
                reader.seek(enough - 1);
                assert_eq!(reader.sync_backward(), None);
                reader.seek(enough);
                assert_eq!(reader.sync_backward(), Some(psb));
            }
        }
    }

    #[test]
    fn a_run_belongs_to_the_range_that_holds_its_psb() {
        for mut reader in readers(&runs(0, &[11])) {
            assert_eq!(reader.sync_within(0..6), None);
            assert_eq!(reader.sync_within(7..100), None);
            assert_eq!(reader.sync_within(0..7), Some(6));
            assert_eq!(reader.sync_within(6..7), Some(6));
        }
    }
}
