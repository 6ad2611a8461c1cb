//! Finding a place near the end from which decoding gives the same as from the start.
//!
//! A decoder that starts at a PSB lacks what came before: return addresses, where tracing last
//! stopped, the calibration of cycles, and whether an error made it skip this very PSB. A trial
//! run notes the last point at which that could still show. If the tail starts after that point it
//! is certain; if not, the next trial starts further back.

use super::{
    Input, Item, Selection,
    merge::{Merge, Start},
};
use crate::perf::{Piece, stream::first_tsc};
use libipt::{
    Errata, ErrorKind,
    event::{Event, EventKind},
    flow::{Detail, Options, Recovery, Step},
    packet::PacketReader,
};
use std::ops::Range;

/// The first trial starts at least this many bytes before the end of each stream.
const FIRST_WINDOW: u64 = 32 << 10;

/// Where to start, and how many selected instructions come between there and the last `count`.
/// That is `None` if the whole input has no more than `count`.
pub(super) fn find(
    input: &Input,
    mut options: Options,
    selection: &Selection,
    count: u64,
) -> (Vec<Start>, Option<u64>) {
    options.detail = Detail::Counts;
    options.share_code = true;
    // What sideband files do depends on every event before.
    let mut window =
        if input.sideband().is_some() { u64::MAX } else { FIRST_WINDOW.max(count / 4) };
    let streams = || (0..input.stream_count()).map(|stream| input.pieces(stream));
    loop {
        let starts: Vec<Start> = streams().map(|pieces| start_within(pieces, window)).collect();
        let trial = |starts: &[Start]| Trial::run(input, options, selection, starts);
        if starts.iter().all(|start| *start == Start::default()) {
            let before = trial(&starts).instructions.checked_sub(count);
            return (starts, before.filter(|&before| before != 0));
        }
        // A decoder from the start may skip the first PSB, and then lacks the calls after it.
        let later = || streams().zip(&starts).map(|(pieces, &start)| one_later(pieces, start));
        if let Some(before) = trial(&starts).certain_before(count)
            && trial(&later().collect::<Vec<_>>()).certain_before(count).is_some()
        {
            return (starts, Some(before));
        }
        window = window.saturating_mul(4);
    }
}

fn packets(piece: &Piece) -> PacketReader {
    PacketReader::new(piece.trace().clone(), Errata::empty())
}

/// A PSB, or the start of a piece, at least `window` bytes before the end of a stream.
fn start_within(pieces: &[Piece], mut window: u64) -> Start {
    for (number, piece) in pieces.iter().enumerate().rev() {
        let Some(mut end) = piece.size().checked_sub(window) else {
            window -= piece.size();
            continue;
        };
        // Searching forward is much the faster, so go back in strides.
        while let Some(from @ 1..) = end.checked_sub(FIRST_WINDOW) {
            if let Some(offset) = packets(piece).sync_within(from..end) {
                return Start { piece: number, offset };
            }
            end = from;
        }
        return Start { piece: number, offset: 0 };
    }
    Start::default()
}

fn one_later(pieces: &[Piece], start: Start) -> Start {
    let piece = pieces.get(start.piece).filter(|_| start.offset != 0);
    let next = piece.and_then(|piece| packets(piece).sync_within(start.offset + 16..u64::MAX));
    Start { offset: next.unwrap_or(start.offset), ..start }
}

struct Trial {
    /// The selected instructions in all.
    instructions: u64,
    /// Those up to the last item that may differ; `None` if a stream told nothing at all.
    doubtful: Option<u64>,
}

impl Trial {
    fn run(input: &Input, options: Options, selection: &Selection, starts: &[Start]) -> Self {
        let mut merge = Merge::new(input.clone(), options, selection.clone(), starts);
        let mut streams: Vec<Convergence> =
            starts.iter().map(|&start| Convergence::new(start)).collect();
        let (mut instructions, mut doubtful) = (0, 0);
        while let Some(item) = merge.next() {
            if let (Item::Step(step), true) = (&item, merge.last().is_selected) {
                instructions += step.instruction_count();
            }
            // A gap is no instruction, but whether there is one may depend on what was left out.
            merge.count(&item);
            if merge.accounts_mut().take_doubt_about_gaps() {
                doubtful = instructions;
            }
            let Some(stream) = streams.get_mut(merge.stream_and_piece().0) else { continue };
            if stream.may_differ_at(&item, &merge, &options) {
                doubtful = instructions;
            }
        }
        let all_heard = streams.iter().all(|stream| stream.heard);
        Self { instructions, doubtful: all_heard.then_some(doubtful) }
    }

    /// How many instructions come before the last `count`, if those are certain.
    fn certain_before(&self, count: u64) -> Option<u64> {
        let before = self.instructions.checked_sub(count)?;
        (self.doubtful? <= before).then_some(before)
    }
}

/// How much of one stream is known to be as it would be from the start.
struct Convergence {
    start: Start,
    /// The stream has yielded something, so all that was left out of it is in the past.
    heard: bool,
    /// The offset of the last PSB+ that the walk arrived at.
    last_header: Option<u64>,
    /// That was the second of two in a row.
    has_two_headers: bool,
    /// The decoder's state is certain, but for the depth of the return stack.
    state_known: bool,
    /// An error has emptied the return stack, here as from the start.
    stack_known: bool,
    /// Its place among the other streams is certain too.
    order_known: bool,
}

impl Convergence {
    fn new(start: Start) -> Self {
        let known = start.offset == 0;
        Self {
            start,
            heard: start == Start::default(),
            last_header: None,
            has_two_headers: false,
            state_known: known,
            stack_known: known,
            order_known: start == Start::default(),
        }
    }

    /// Takes note of `item`, and returns whether it or what came before it may differ.
    fn may_differ_at(&mut self, item: &Item, merge: &Merge, options: &Options) -> bool {
        self.heard = true;
        let (stream, piece) = merge.stream_and_piece();
        if piece != self.start.piece {
            self.state_known = true;
            self.stack_known = true;
        }
        let was_certain = self.order_known;
        let is_alone = merge.input().stream_count() == 1;
        self.order_known |= self.state_known && (is_alone || merge.last().could_give_way);
        match item {
            Item::Error(error)
                if error.kind() == ErrorKind::ReturnStackEmpty && !self.stack_known =>
            {
                *self = Self { heard: true, ..Self::new(self.start) };
            }
            Item::Error(_) => {
                self.stack_known |= self.state_known && options.recovery() == Recovery::NextPsb
            }
            Item::Step(Step::Event(event)) if !self.state_known => {
                let piece = &merge.input().pieces(stream)[self.start.piece];
                self.pass_event(event, piece, merge.options().track_time);
            }
            _ => {}
        }
        !was_certain || !self.order_known
    }

    /// An error makes a decoder skip one PSB at most. So of two in a row, one from the start has
    /// passed the second or the first, and then all that is restated or overwritten agrees. A header
    /// that comes while tracing is off restates too little, and the next enable says the rest.
    fn pass_event(&mut self, event: &Event, piece: &Piece, tracks_time: bool) {
        match (event.kind(), event.is_status_update()) {
            (EventKind::Enabled { .. } | EventKind::Disabled, true) => {
                let previous = self.last_header.replace(event.offset());
                let lacks_time = || {
                    tracks_time && event.time().is_none() && first_tsc(piece.trace(), 0).is_some()
                };
                self.has_two_headers = previous
                    .is_some_and(|previous| has_one_psb(piece, previous..event.offset()))
                    && !lacks_time();
            }
            (EventKind::ExecMode(_), true) if event.ip().is_some() => {
                self.state_known = self.has_two_headers;
            }
            (EventKind::Enabled { .. }, false) => self.state_known = self.has_two_headers,
            _ => {}
        }
    }
}

fn has_one_psb(piece: &Piece, range: Range<u64>) -> bool {
    let mut packets = packets(piece);
    let first = packets.sync_within(range.clone());
    first.is_some_and(|first| packets.sync_within(first + 16..range.end).is_none())
}
