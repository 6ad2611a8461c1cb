//! Putting snapshots together, so that trace that is in several of them is decoded once.
//!
//! A snapshot, or the trace in a sample, is a copy of the end of a ring buffer. It may reach back
//! over any number of earlier ones, and over the gaps between them. So each is *placed* in what is
//! known so far, and adds only the bytes that are new. Its offset and its PSB headers suggest
//! places, and a place holds if the bytes there are the same.

mod headers;
mod stretch;

use super::{
    Gap, Piece,
    join::{Payload, without_padding},
    stream::{PieceBuilder, first_tsc},
};
use headers::{Index, MAX_HEADER_SIZE};
use libipt::Bytes;
use std::{cell::Cell, ops::Range};
use stretch::{Position, Stretch};

/// The size of a ring buffer is a multiple of this, and a power of two.
const PAGE_SIZE: usize = 4096;

/// How many bytes may be compared for each byte of a snapshot. This keeps a file that is made of
/// near matches from taking quadratic time.
const EFFORT: usize = 64;

/// How much trace is read before its pages are released.
const RELEASE_AFTER: usize = 8 << 20;

/// The pieces of one stream. `storage` holds the payloads.
pub(super) fn assemble(payloads: Vec<Payload>, storage: &[Bytes]) -> Vec<Piece> {
    let largest = payloads.iter().map(|payload| payload.bytes.len()).max().unwrap_or(0);
    let mut known = Known { ring_size: largest.next_power_of_two(), ..Known::default() };
    // The usual recording has one snapshot, which need not be read at all.
    if let [only] = &payloads[..] {
        known.stretches.push(Stretch::new(only.bytes.clone(), only.tid));
        return known.into_pieces();
    }
    let mut resident = 0;
    for payload in payloads {
        resident += payload.bytes.len();
        known.add(&Snapshot::new(payload));
        if resident > RELEASE_AFTER {
            storage.iter().for_each(Bytes::evict);
            resident = 0;
        }
    }
    known.into_pieces()
}

struct Snapshot {
    payload: Payload,
    /// Its size without the zeros that may be padding.
    size: Position,
    first_psb: Option<Position>,
    /// Without time stamps, a loop can make the very same bytes again and again.
    is_timed: bool,
    /// How many more bytes may be compared.
    budget: Cell<usize>,
}

impl Snapshot {
    fn new(payload: Payload) -> Self {
        let bytes = &payload.bytes;
        let first_psb = headers::forward(bytes).next().map(|header| header.offset as Position);
        Self {
            size: without_padding(bytes).len() as Position,
            first_psb,
            is_timed: first_tsc(&bytes.clone().into(), 0).is_some(),
            budget: Cell::new(EFFORT * (bytes.len() + MAX_HEADER_SIZE)),
            payload,
        }
    }

    /// Whether perf copied this from a buffer that had wrapped, as far as its size tells.
    fn is_whole_pages(&self) -> bool {
        self.payload.offset.is_some() && self.payload.bytes.len().is_multiple_of(PAGE_SIZE)
    }

    fn spend(&self, bytes: usize) -> bool {
        self.budget.set(self.budget.get().saturating_sub(bytes));
        self.budget.get() != 0
    }

    /// What this has in common with `stretch`, if it starts at `start`.
    fn overlap(&self, stretch: &Stretch, start: Position) -> Range<Position> {
        let end = stretch.end.min(start + self.size);
        // What comes before the first PSB is never decoded, and may be left over from anything.
        let psb = self.first_psb.map(|psb| start + psb).filter(|&psb| psb < end);
        psb.unwrap_or(start).max(stretch.start())..end
    }

    /// Whether this overlaps `stretch` and agrees with it, if it starts at `start`.
    fn fits(&self, stretch: &Stretch, start: Position) -> bool {
        /// Comparing in steps finds a difference early, and charges only for what was read.
        const STEP: usize = 64;
        let overlap = self.overlap(stretch, start);
        if overlap.is_empty() {
            return false;
        }
        let mut own = &self.payload.bytes[(overlap.start - start) as usize..];
        let mut steps = stretch.read(overlap).flat_map(|part| part.chunks(STEP));
        steps.all(|step| self.spend(step.len()) && own.split_off(..step.len()) == Some(step))
    }

    /// The same for a start that only a PSB suggests. All PSBs are alike, so it takes more.
    fn matches(&self, stretch: &Stretch, start: Position) -> bool {
        /// A PSB, a PSBEND, and the size of a time stamp or an address.
        const MIN_OVERLAP: Position = 16 + 2 + 7;
        let overlap = self.overlap(stretch, start);
        overlap.end - overlap.start >= MIN_OVERLAP && self.fits(stretch, start)
    }

    /// The starts that put one of the PSBs in the first `limit` bytes on the last PSB of `stretch`,
    /// from the longest overlap to the shortest.
    fn starts_at_end_of(&self, stretch: &Stretch, limit: usize) -> impl Iterator<Item = Position> {
        let bytes = &self.payload.bytes;
        let head = &bytes[..bytes.len().min(limit + MAX_HEADER_SIZE)];
        let last_psb = stretch.last_psb;
        let offsets = headers::backward(head).map(|header| header.offset);
        let offsets = offsets.filter(move |&offset| offset < limit);
        offsets.map_while(move |offset| Some(last_psb? - offset as Position))
    }
}

/// Where a snapshot starts.
#[derive(Clone, Copy)]
struct Place {
    stretch: usize,
    start: Position,
}

/// The trace of the snapshots so far.
#[derive(Default)]
struct Known {
    stretches: Vec<Stretch>,
    index: Index,
    /// The size of the ring buffer or, if snapshots copy only a part, a divisor of it.
    ring_size: usize,
    /// The offset of the snapshot that ends the last stretch, and where it starts in that.
    latest: Option<(u64, Position)>,
}

impl Known {
    fn add(&mut self, snapshot: &Snapshot) {
        let Payload { bytes, offset, tid } = &snapshot.payload;
        let Some(place) = self.place(snapshot) else {
            self.stretches.push(Stretch::new(bytes.clone(), *tid));
            self.latest = offset.map(|offset| (offset, 0));
            return self
                .learn_headers(bytes, Place { stretch: self.stretches.len() - 1, start: 0 });
        };
        let is_last = place.stretch + 1 == self.stretches.len();
        let stretch = &mut self.stretches[place.stretch];
        let adds_to_end = place.start + snapshot.size > stretch.end || place.start >= stretch.end;
        if adds_to_end && !stretch.is_continued {
            let known = (stretch.end - place.start).max(0);
            stretch.append(place.start + known, bytes.slice(known as usize..));
            stretch.tid = *tid;
            // The old end may have cut a header in two.
            let from =
                (known - MAX_HEADER_SIZE as Position).max(stretch.start() - place.start).max(0);
            let new = Place { start: place.start + from, ..place };
            self.learn_headers(&bytes[from as usize..], new);
            if is_last {
                self.latest = offset.map(|offset| (offset, place.start));
            }
        }
        self.reach_back(snapshot, place);
    }

    fn learn_headers(&mut self, bytes: &[u8], place: Place) {
        let stretch = &mut self.stretches[place.stretch];
        for header in headers::forward(bytes) {
            let position = place.start + header.offset as Position;
            self.index.add(header.hash, place.stretch, position);
            stretch.last_psb = stretch.last_psb.max(Some(position));
        }
    }

    /// Where the snapshot lies in the latest stretch that it touches.
    fn place(&self, snapshot: &Snapshot) -> Option<Place> {
        let last = self.stretches.len().checked_sub(1)?;
        let in_last = |start| Place { stretch: last, start };
        let (stated, wrapped) = self.starts_by_offset(snapshot, last).unzip();
        let adjacent = stated.filter(|&start| self.stretches[last].could_go_on_at(start));
        let fits = |place: &Place| snapshot.fits(&self.stretches[place.stretch], place.start);
        let by_offset =
            || [wrapped.flatten(), stated].into_iter().flatten().map(in_last).find(fits);

        if snapshot.is_timed {
            let by_content = || self.place_by_content(snapshot, 0);
            return by_offset().or_else(by_content).or(adjacent.map(in_last));
        }
        // Equal bytes prove little here, so they count only right at the end of the trace so far,
        // and not against the offset of a snapshot as perf takes them.
        let by_content = || self.place_by_content(snapshot, last);
        let by_content = || (!snapshot.is_whole_pages()).then(by_content)?;
        adjacent.map(in_last).or_else(by_offset).or_else(by_content)
    }

    /// Where the snapshot's offset puts it in the last stretch: as it stands, and if the buffer
    /// has wrapped. From then on, perf's offsets are right only modulo the size of the buffer.
    fn starts_by_offset(
        &self,
        snapshot: &Snapshot,
        last: usize,
    ) -> Option<(Position, Option<Position>)> {
        let (offset, start) = self.latest?;
        // Halving leaves room for sums; such a distance is far outside any stretch either way.
        let distance = snapshot.payload.offset?.wrapping_sub(offset).cast_signed();
        let stated = start + distance.clamp(Position::MIN / 2, Position::MAX / 2);
        // A later copy of the buffer cannot end before an earlier one.
        let earliest = self.stretches[last].end - snapshot.payload.bytes.len() as Position;
        let wrapped = earliest + (stated - earliest).rem_euclid(self.ring_size as Position);
        Some((stated, (stated < earliest || snapshot.is_whole_pages()).then_some(wrapped)))
    }

    /// Tries the places that PSBs suggest, in the stretches from `first` on: those at which the
    /// snapshot goes on from the last stretch, and then those further back.
    fn place_by_content(&self, snapshot: &Snapshot, first: usize) -> Option<Place> {
        let (last, bytes) = (self.stretches.len() - 1, &snapshot.payload.bytes);
        let at_end = snapshot.starts_at_end_of(&self.stretches[last], bytes.len());
        let inside = headers::backward(bytes).flat_map(move |header| {
            let found = self.index.find(header.hash, first..=last);
            found.map(move |(stretch, at)| Place { stretch, start: at - header.offset as Position })
        });
        let places = at_end.map(move |start| Place { stretch: last, start }).chain(inside);
        let mut places = places.take_while(|_| snapshot.spend(1));
        places.find(|place| snapshot.matches(&self.stretches[place.stretch], place.start))
    }

    /// Adds what the snapshot has before the stretch in which it was placed, and closes the gaps
    /// to the earlier stretches that it reaches.
    fn reach_back(&mut self, snapshot: &Snapshot, mut place: Place) {
        let bytes = &snapshot.payload.bytes;
        loop {
            let head = self.stretches[place.stretch].start() - place.start;
            if head <= 0 || !snapshot.spend(1) {
                return;
            }
            let earlier = place.stretch.checked_sub(1).and_then(|stretch| {
                let earlier = &self.stretches[stretch];
                if earlier.is_continued {
                    return Some(Place { stretch, start: earlier.end - head });
                }
                let mut starts = snapshot.starts_at_end_of(earlier, head as usize);
                starts
                    .find(|&start| snapshot.matches(earlier, start))
                    .map(|start| Place { stretch, start })
            });
            let new = match earlier {
                Some(Place { stretch, start }) => {
                    // The two may have overlapped all along, by too little to show.
                    let stretch = &mut self.stretches[stretch];
                    stretch.truncate(stretch.end.min(start + head));
                    stretch.is_continued = true;
                    (stretch.end - start).clamp(0, head)
                }
                None if snapshot.first_psb.is_some_and(|psb| psb < head) => 0,
                None => return,
            };
            self.stretches[place.stretch].prepend(bytes.slice(new as usize..head as usize));
            let with_last_header = bytes.slice(new as usize..head as usize + MAX_HEADER_SIZE);
            if new < head && snapshot.spend(with_last_header.len()) {
                self.learn_headers(&with_last_header, Place { start: place.start + new, ..place });
            }
            let Some(earlier) = earlier else { return };
            place = earlier;
        }
    }

    fn into_pieces(self) -> Vec<Piece> {
        let (mut builder, count) = (PieceBuilder::default(), self.stretches.len());
        for (number, stretch) in self.stretches.into_iter().enumerate() {
            let (tid, is_continued) = (stretch.tid, stretch.is_continued);
            stretch.into_parts().for_each(|part| builder.push(part, tid));
            if !is_continued {
                builder.finish((number + 1 < count).then_some(Gap::NotRecorded));
            }
        }
        builder.pieces
    }
}
