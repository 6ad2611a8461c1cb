//! PSB headers, the landmarks by which a snapshot is recognised in earlier ones.

use super::stretch::Position;
use memchr::memmem::{self, Finder, FinderRev};
use rustc_hash::FxBuildHasher;
use std::{
    collections::{BTreeSet, VecDeque},
    hash::BuildHasher,
    ops::RangeInclusive,
    sync::LazyLock,
};

const PSB: [u8; 16] = 0x8202_8202_8202_8202_8202_8202_8202_8202_u128.to_le_bytes();
const PSBEND: [u8; 2] = [0x02, 0x23];

/// A header with every status packet and the padding between them has under 100 bytes.
pub(super) const MAX_HEADER_SIZE: usize = 256;

/// How many headers the index remembers: 4 GB of trace at perf's default PSB period.
const MAX_INDEXED: usize = 1 << 18;

/// A PSB with all of its header.
#[derive(Clone, Copy)]
pub(super) struct Header {
    pub(super) offset: usize,
    /// With a time stamp in the header, this is all but unique.
    pub(super) hash: u64,
}

impl Header {
    fn at(trace: &[u8], offset: usize) -> Option<Self> {
        let bytes = &trace[offset..trace.len().min(offset + MAX_HEADER_SIZE)];
        let size = memmem::find(bytes, &PSBEND)?;
        Some(Self { offset, hash: FxBuildHasher.hash_one(&bytes[..size]) })
    }
}

pub(super) fn forward(trace: &[u8]) -> impl Iterator<Item = Header> {
    static FINDER: LazyLock<Finder<'_>> = LazyLock::new(|| Finder::new(&PSB));
    FINDER.find_iter(trace).filter_map(|offset| Header::at(trace, offset))
}

pub(super) fn backward(trace: &[u8]) -> impl Iterator<Item = Header> {
    static FINDER: LazyLock<FinderRev<'_>> = LazyLock::new(|| FinderRev::new(&PSB));
    FINDER.rfind_iter(trace).filter_map(|offset| Header::at(trace, offset))
}

/// A hash, the number of a stretch, and a position in that.
type Entry = (u64, usize, Position);

/// Where the most recent headers lie.
#[derive(Default)]
pub(super) struct Index {
    by_hash: BTreeSet<Entry>,
    by_age: VecDeque<Entry>,
}

impl Index {
    pub(super) fn add(&mut self, hash: u64, stretch: usize, position: Position) {
        if self.by_hash.insert((hash, stretch, position)) {
            self.by_age.push_back((hash, stretch, position));
        }
        if self.by_age.len() > MAX_INDEXED
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.by_hash.remove(&oldest);
        }
    }

    /// The headers with `hash` in `stretches`, the last first.
    pub(super) fn find(
        &self,
        hash: u64,
        stretches: RangeInclusive<usize>,
    ) -> impl Iterator<Item = (usize, Position)> {
        let (first, last) = stretches.into_inner();
        let entries =
            self.by_hash.range((hash, first, Position::MIN)..=(hash, last, Position::MAX));
        entries.rev().map(|&(_, stretch, position)| (stretch, position))
    }
}
