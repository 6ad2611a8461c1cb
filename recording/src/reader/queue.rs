//! The streams that wait for their turn, in order of time.

use super::{Input, causes::Causes, losses::Padding, merge::Start, processes::Follower};
use crate::perf::stream::{first_tsc, next_psb};
use libipt::flow::{Step, Stream};
use std::{cmp::Reverse, collections::BinaryHeap};

/// How much trace is read before the pages of the file are given back. A stream releases only what
/// lies far behind it in the same piece, which is nothing if there are many streams or pieces.
const RELEASE_AFTER: u64 = 16 << 20;

/// A piece of trace that is being read.
#[derive(Default)]
pub(super) struct OpenPiece {
    /// The number of its stream.
    pub(super) stream: usize,
    pub(super) start: Start,
    pub(super) follower: Follower,
    pub(super) causes: Causes,
    /// Set until the bytes before its first PSB have been counted.
    pub(super) padding: Option<Padding>,
    /// The offset and the time of a PSB ahead, as last looked up.
    pub(super) next_psb: Option<(u64, Option<u64>)>,
}

/// A piece that has given way.
pub(super) struct Parked {
    pub(super) piece: OpenPiece,
    pub(super) stream: Stream,
    /// The step at which it did and the offset of that, unless it has been yielded.
    pub(super) step: Option<(Step, u64)>,
}

pub(super) enum Waiting {
    /// A piece that has not been begun, and the time at its start.
    New {
        stream: usize,
        start: Start,
        now: u64,
    },
    Parked(Box<Parked>),
}

/// The time at which a stream goes on, and its number.
pub(super) type Rank = (u64, usize);

pub(super) struct Queue {
    input: Input,
    ranks: BinaryHeap<Reverse<Rank>>,
    /// By the number of the stream.
    waiting: Vec<Option<Waiting>>,
    /// The bytes in finished pieces, and those that parked ones have read.
    bytes_read: u64,
    released_at: u64,
}

impl Queue {
    /// Each stream of `input` waits at its place in `starts`.
    pub(super) fn new(input: &Input, starts: &[Start]) -> Self {
        let waiting = starts.iter().map(|_| None).collect();
        let ranks = BinaryHeap::new();
        let mut queue =
            Self { input: input.clone(), ranks, waiting, bytes_read: 0, released_at: 0 };
        starts.iter().enumerate().for_each(|(stream, &start)| queue.add(stream, start));
        queue
    }

    fn add(&mut self, stream: usize, start: Start) {
        let Some(piece) = self.input.pieces(stream).get(start.piece) else { return };
        // A raw trace may be in a pipe, which cannot be read twice.
        let now = self.input.perf_data().and_then(|_| first_tsc(piece.trace(), start.offset));
        let now = now.unwrap_or(0);
        self.waiting[stream] = Some(Waiting::New { stream, start, now });
        self.ranks.push(Reverse((now, stream)));
    }

    /// Lets the piece after the `finished` one wait.
    pub(super) fn finish(&mut self, finished: &OpenPiece) {
        self.count(self.input.pieces(finished.stream)[finished.start.piece].size());
        self.add(finished.stream, Start { piece: finished.start.piece + 1, offset: 0 });
    }

    pub(super) fn park(&mut self, rank: Rank, parked: Parked) {
        self.count(parked.stream.offset());
        self.waiting[rank.1] = Some(Waiting::Parked(Box::new(parked)));
        self.ranks.push(Reverse(rank));
    }

    fn count(&mut self, bytes: u64) {
        self.bytes_read += bytes;
        if self.bytes_read > self.released_at + RELEASE_AFTER {
            self.released_at = self.bytes_read;
            self.input.spaces().inspect(|spaces| spaces.release_memory());
        }
    }

    /// Takes the stream whose turn is next.
    pub(super) fn pop(&mut self) -> Option<Waiting> {
        let Reverse((_, stream)) = self.ranks.pop()?;
        let next = self.waiting[stream].take();
        if let Some(Waiting::Parked(parked)) = &next {
            self.bytes_read -= parked.stream.offset();
        }
        next
    }

    /// The time from which `stream` may have to give way.
    #[inline]
    pub(super) fn turn_ends(&self, stream: usize) -> Option<u64> {
        let &Reverse((time, first)) = self.ranks.peek()?;
        Some(time.saturating_add((stream < first).into()))
    }

    /// The rank with which `piece` must wait, read up to `offset` and the time `now`. `None` if it is
    /// still first.
    #[inline]
    pub(super) fn rank_behind_first(
        &self,
        piece: &mut OpenPiece,
        offset: u64,
        now: u64,
    ) -> Option<Rank> {
        let Reverse(first) = *self.ranks.peek()?;
        if (now, piece.stream) < first {
            return None;
        }
        // One damaged timing packet must not hold back all the rest of the stream, so it waits no
        // longer than until the time of its next PSB.
        if piece.next_psb.is_none_or(|(at, _)| at < offset) {
            let trace = self.input.pieces(piece.stream)[piece.start.piece].trace();
            piece.next_psb = next_psb(trace, offset).or(Some((u64::MAX, None)));
        }
        let latest = piece.next_psb.and_then(|(_, tsc)| tsc).unwrap_or(u64::MAX);
        Some((now.min(latest), piece.stream)).filter(|&rank| rank > first)
    }

    /// How far the streams in the queue have come, together.
    pub(super) fn bytes_read(&self) -> u64 {
        self.bytes_read
    }

    pub(super) fn parked_streams(&self) -> impl Iterator<Item = &Stream> {
        self.waiting.iter().filter_map(|waiting| match waiting {
            Some(Waiting::Parked(parked)) => Some(&parked.stream),
            _ => None,
        })
    }
}
