//! Gapless trace that is put together from snapshots, and can grow at both ends.

use crate::perf::join::without_padding;
use libipt::Bytes;
use std::{collections::VecDeque, ops::Range};

/// A place in a [`Stretch`], counted from the start of its first snapshot. What a later snapshot
/// adds before that has negative positions.
pub(super) type Position = i64;

pub(super) struct Stretch {
    /// Consecutive bytes, each with the position of its first. There is always a part.
    parts: VecDeque<(Position, Bytes)>,
    /// Where the trace surely reaches. The few zeros after that may be perf's padding.
    pub(super) end: Position,
    /// The last PSB whose header is complete.
    pub(super) last_psb: Option<Position>,
    /// The next stretch follows without a gap, since a later snapshot filled it.
    pub(super) is_continued: bool,
    pub(super) tid: Option<u32>,
}

impl Stretch {
    pub(super) fn new(bytes: Bytes, tid: Option<u32>) -> Self {
        let end = without_padding(&bytes).len() as Position;
        Self { parts: [(0, bytes)].into(), end, last_psb: None, is_continued: false, tid }
    }

    pub(super) fn start(&self) -> Position {
        self.parts[0].0
    }

    /// Whether the next byte of trace could lie at `position`, given the padding.
    pub(super) fn could_go_on_at(&self, position: Position) -> bool {
        let (start, last) = &self.parts[self.parts.len() - 1];
        (self.end..=start + last.len() as Position).contains(&position)
    }

    /// The bytes in `range`, part by part.
    pub(super) fn read(&self, range: Range<Position>) -> impl Iterator<Item = &[u8]> {
        let first = self.parts.partition_point(|part| part.0 <= range.start).saturating_sub(1);
        let parts = self.parts.range(first..).take_while(move |part| part.0 < range.end);
        parts.map(move |(start, bytes)| {
            let index = |at: Position| (at - start).clamp(0, bytes.len() as Position) as usize;
            &bytes[index(range.start)..index(range.end)]
        })
    }

    /// Drops everything from `position` on.
    pub(super) fn truncate(&mut self, position: Position) {
        let kept = self.parts.partition_point(|part| part.0 < position).max(1);
        self.parts.truncate(kept);
        let (start, last) = &mut self.parts[kept - 1];
        *last = last.slice(..(position - *start).max(0) as usize);
        self.end = *start + last.len() as Position;
    }

    /// Goes on with `bytes` at `position`, in place of the padding.
    pub(super) fn append(&mut self, position: Position, bytes: Bytes) {
        self.truncate(position);
        let start = self.end;
        self.end += without_padding(&bytes).len() as Position;
        self.parts.push_back((start, bytes));
    }

    pub(super) fn prepend(&mut self, bytes: Bytes) {
        if !bytes.is_empty() {
            self.parts.push_front((self.start() - bytes.len() as Position, bytes));
        }
    }

    pub(super) fn into_parts(self) -> impl Iterator<Item = Bytes> {
        self.parts.into_iter().map(|part| part.1)
    }
}
