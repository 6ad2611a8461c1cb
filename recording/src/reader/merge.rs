//! Taking turns on the streams in order of time, each with its own thread and code.
//!
//! A stream runs until it comes to a point at which another thread could have taken over: an event
//! while tracing is off, an overflow, an interrupt or a context switch. There it gives way to any
//! stream that waits at an earlier time. A thread changes CPU only at such points, so it reads in
//! order.

use super::{
    Input, Item, Selection,
    causes::{Cause, Causes},
    holes::{Holes, PieceEnd},
    input::Kind,
    losses::{Losses, Padding},
    problems::Problems,
    view::{Occasion, View},
};
use crate::{
    perf::{
        Gap, Source,
        stream::{first_tsc, next_psb},
    },
    sideband::Effects,
};
use libipt::{
    Bytes,
    event::{Event, EventKind},
    flow::{Decoder, Options, Recovery, Step, Stream},
    image::Image,
};
use std::{cmp::Reverse, collections::BinaryHeap, sync::Arc};

/// How much trace in finished pieces may stay in memory.
const RELEASE_AFTER: u64 = 8 << 20;

/// Where in a stream to start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) piece: usize,
    pub(super) offset: u64,
}

/// The progress in one stream.
#[derive(Default)]
pub(super) struct Lane {
    pub(super) number: usize,
    pub(super) start: Start,
    pub(super) view: View,
    now: u64,
    /// The offset and the time of a PSB ahead, as last looked up.
    next_psb: Option<(u64, Option<u64>)>,
    /// Tracing was on after the last event.
    is_on: bool,
    /// Set until the bytes before the piece's first PSB have been counted.
    padding: Option<Padding>,
    causes: Causes,
    /// While another lane has the decoder: the stream, and the step at which it gave way.
    parked: Option<Box<Parked>>,
}

struct Parked {
    stream: Stream,
    step: Step,
    step_offset: u64,
}

/// Yields the items of all streams, selected or not.
pub(super) struct Merge {
    input: Input,
    selection: Selection,
    pub(super) decoder: Decoder,
    pub(super) options: Options,
    pub(super) lane: Lane,
    /// Whether the decoder is at work on `lane`.
    is_running: bool,
    /// The time at which each other lane goes on, and its number.
    waiting: BinaryHeap<Reverse<(u64, usize)>>,
    lanes: Vec<Lane>,
    effects: Option<Effects>,
    pub(super) problems: Problems,
    pub(super) holes: Holes,
    /// Without what [`Reader::losses`](super::Reader::losses) adds.
    pub(super) losses: Losses,
    /// Whether the selection includes the last item.
    pub(super) is_selected: bool,
    /// Whether the lane could have given way just before the last item.
    pub(super) could_give_way: bool,
    /// Set while the last step is one that the decoder took before it turned to other streams.
    pub(super) earlier_step_offset: Option<u64>,
    /// These count the finished pieces.
    pub(super) skipped_bytes: u64,
    pub(super) found_psb: bool,
    pub(super) cut_off: Vec<(Source, u64)>,
    finished_bytes: u64,
    /// How far the parked streams have come, together.
    parked_bytes: u64,
    released_bytes: u64,
}

impl Merge {
    pub(super) fn new(
        input: Input,
        mut options: Options,
        selection: Selection,
        starts: &[Start],
    ) -> Self {
        options.track_time |= input.needs_time() || selection.has_window();
        if input.perf_data().is_some() {
            // Some code is nearly always missing, and must not cost the rest of its PSB segment.
            options.set_recovery(Recovery::Cautious);
        } else if input.sideband().is_none() {
            // With one image there is nothing to share, and `--raw` files may call each other.
            options.share_code = false;
        }
        let nothing = Stream::new(Bytes::default(), &input.config, Image::new());
        let mut merge = Self {
            decoder: Decoder::new(nothing, options),
            options,
            lane: Lane::default(),
            is_running: false,
            waiting: BinaryHeap::new(),
            lanes: starts.iter().map(|_| Lane::default()).collect(),
            effects: input.sideband().map(Effects::new),
            problems: Problems::default(),
            holes: input.perf_data().map(|data| Holes::new(data, starts)).unwrap_or_default(),
            losses: input.perf_data().map(Losses::before_decoding).unwrap_or_default(),
            is_selected: true,
            could_give_way: false,
            earlier_step_offset: None,
            skipped_bytes: 0,
            found_psb: false,
            cut_off: Vec::new(),
            finished_bytes: 0,
            parked_bytes: 0,
            released_bytes: 0,
            input,
            selection,
        };
        for (number, &start) in starts.iter().enumerate() {
            merge.enqueue_piece(number, start);
        }
        if let Kind::Raw { space, .. } = &merge.input.kind {
            merge.lane.view.space = space.clone();
        }
        merge
    }

    pub(super) fn input(&self) -> &Input {
        &self.input
    }

    /// The streams that have begun and not finished.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Stream> {
        let parked = self.lanes.iter().filter_map(|lane| Some(&lane.parked.as_ref()?.stream));
        self.is_running.then(|| self.decoder.stream()).into_iter().chain(parked)
    }

    pub(super) fn position(&self) -> u64 {
        let current = if self.is_running { self.decoder.stream().offset() } else { 0 };
        self.finished_bytes + self.parked_bytes + current
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<Item> {
        (self.could_give_way, self.earlier_step_offset) = (false, None);
        loop {
            if self.effects.is_some()
                && let Some(item) = self.next_of_sideband()
            {
                return Some(item);
            }
            let item = if self.is_running {
                match self.decoder.next() {
                    Some(Ok(step @ (Step::Block(_) | Step::Run(_)))) => Some(Item::Step(step)),
                    Some(Ok(step)) => self.follow(step),
                    Some(Err(error)) => Some(self.fail(error)),
                    None => self.finish_piece(),
                }
            } else {
                let Reverse((_, number)) = self.waiting.pop()?;
                self.turn_to(number)
            };
            if item.is_some() {
                return item;
            }
        }
    }

    /// The gap in the current thread that comes before `item`, the last one. Every item but code
    /// must be shown here.
    #[inline]
    pub(super) fn gap_before(&mut self, item: &Item) -> Option<Gap> {
        let Lane { view, now, .. } = &self.lane;
        match item {
            _ if self.holes.is_empty() => {}
            Item::Gap(_) => self.holes.pass_gap(&view.context, *now),
            // A change of stream or thread always comes with one of these.
            Item::Step(Step::Event(_) | Step::Time(_)) if self.decoder.stream().is_enabled() => {
                return self.holes.pass_code(&view.context, *now);
            }
            _ => {}
        }
        None
    }

    fn next_of_sideband(&mut self) -> Option<Item> {
        let effects = self.effects.as_mut()?;
        if let Some(note) = effects.next() {
            return Some(Item::Sideband(note));
        }
        let (_, space) = effects.current()?;
        if !space.is_same_version(&self.lane.view.space) {
            self.lane.view.space = space.clone();
            self.decoder.set_image(space.image());
        }
        self.select();
        None
    }

    fn enqueue_piece(&mut self, number: usize, start: Start) {
        let Some(piece) = self.input.pieces(number).get(start.piece) else { return };
        // A raw trace may be in a pipe, which cannot be read twice.
        let now = self.input.perf_data().and_then(|_| first_tsc(piece.trace(), start.offset));
        let now = now.unwrap_or(0);
        self.lanes[number] = Lane { number, start, now, ..Lane::default() };
        self.waiting.push(Reverse((now, number)));
    }

    /// Gives the decoder to a lane, and returns the step at which that gave way.
    fn turn_to(&mut self, number: usize) -> Option<Item> {
        self.lane = std::mem::take(&mut self.lanes[number]);
        (self.is_running, self.could_give_way) = (true, true);
        if let Some(parked) = self.lane.parked.take() {
            self.parked_bytes -= parked.stream.offset();
            self.decoder.swap_stream(parked.stream);
            self.earlier_step_offset = Some(parked.step_offset);
            self.select();
            return Some(Item::Step(parked.step));
        }

        let Start { piece, offset } = self.lane.start;
        let trace = self.input.pieces(number)[piece].trace().clone();
        self.lane.padding = (offset == 0).then(|| Padding::of(&trace));
        self.lane.causes = Causes::at(&self.input, &self.options, number, self.lane.start);
        let mut stream = Stream::new(trace, &self.input.config, Image::new()).start_at(offset);
        match &self.input.kind {
            Kind::Raw { space, .. } => self.lane.view.space = space.clone(),
            Kind::Perf(spaces) => {
                let spaces = Arc::clone(spaces);
                stream = stream.with_image_hint(move |tsc| {
                    let occasion = Occasion::Entering { ip: None };
                    Some(View::at(&spaces, (number, piece), tsc, occasion).space.image())
                });
            }
        }
        self.decoder.swap_stream(stream);
        self.decoder.set_image(self.lane.view.space.image());
        self.look(Occasion::Entering { ip: None });
        None
    }

    /// Follows the time and the thread through a step. `None` if the lane gives way there.
    fn follow(&mut self, step: Step) -> Option<Item> {
        let turn = self.lane.view.turn;
        let is_break = match step {
            Step::Event(event) => self.follow_event(event),
            Step::Time(now) => {
                self.pass_time(now);
                false
            }
            _ => return Some(Item::Step(step)),
        };
        self.could_give_way |= is_break || turn != self.lane.view.turn;
        let Some(key) = self.place_in_queue() else { return Some(Item::Step(step)) };
        let step_offset = self.decoder.step_offset();
        let nothing = Stream::new(Bytes::default(), &Default::default(), Image::new());
        let stream = self.decoder.swap_stream(nothing);
        self.parked_bytes += stream.offset();
        self.lane.parked = Some(Box::new(Parked { stream, step, step_offset }));
        self.lanes[key.1] = std::mem::take(&mut self.lane);
        self.waiting.push(Reverse(key));
        self.is_running = false;
        None
    }

    /// The time and number with which the lane waits, if it must give way now.
    fn place_in_queue(&mut self) -> Option<(u64, usize)> {
        let Reverse(first) = *self.waiting.peek().filter(|_| self.could_give_way)?;
        let (lane, offset) = (&mut self.lane, self.decoder.stream().offset());
        if (lane.now, lane.number) < first {
            return None;
        }
        // One damaged timing packet must not hold back all the rest of the stream, so the lane
        // waits no longer than until the time of its next PSB.
        if lane.next_psb.is_none_or(|(at, _)| at < offset) {
            let trace = self.input.pieces(lane.number)[lane.start.piece].trace();
            lane.next_psb = next_psb(trace, offset).or(Some((u64::MAX, None)));
        }
        let latest = lane.next_psb.and_then(|(_, tsc)| tsc).unwrap_or(u64::MAX);
        Some((lane.now.min(latest), lane.number)).filter(|&key| key > first)
    }

    /// Returns whether another thread could have run just before `event`.
    fn follow_event(&mut self, event: Event) -> bool {
        if let Some(effects) = &mut self.effects {
            effects.reach(event);
        }
        let was_on = std::mem::replace(&mut self.lane.is_on, self.decoder.stream().is_enabled());
        self.count_start();
        self.lane.causes.pass(&event, self.lane.is_on);
        let enables =
            matches!(event.kind(), EventKind::Enabled { .. }) && !event.is_status_update();
        let starts = !was_on || enables || event.kind() == EventKind::Overflow;
        let now = event.time().unwrap_or(self.lane.now);
        match event.kind() {
            // A disable belongs to the code before it, however late its time stamp.
            EventKind::Disabled | EventKind::AsyncDisabled { .. } if was_on => {}
            EventKind::Paging { .. } if !event.is_status_update() => {
                self.lane.now = now;
                self.look(Occasion::Entering { ip: None });
            }
            _ if starts => {
                self.lane.now = now;
                self.look(Occasion::Entering { ip: event.ip() });
            }
            _ => self.pass_time(now),
        }
        starts || matches!(event.kind(), EventKind::AsyncBranch { .. })
    }

    fn pass_time(&mut self, now: u64) {
        let before = std::mem::replace(&mut self.lane.now, now);
        if now < before || self.lane.view.until.is_some_and(|until| until <= now) {
            self.look(Occasion::Running(self.lane.view.turn));
        } else {
            self.select();
        }
    }

    /// Brings the lane's view up to its time.
    fn look(&mut self, occasion: Occasion) {
        if let Kind::Perf(spaces) = &self.input.kind {
            let lane = &mut self.lane;
            let view = View::at(spaces, (lane.number, lane.start.piece), lane.now, occasion);
            if !view.space.is_same_version(&lane.view.space) {
                self.decoder.set_image(view.space.image());
                self.problems.enter(&view);
            }
            lane.view = view;
        }
        self.select();
    }

    /// Applies the selection to the lane's time, and sets the alarm for the next change.
    fn select(&mut self) {
        let Lane { view, now, .. } = &self.lane;
        let pid = self.effects.as_ref().and_then(Effects::current).map(|(pid, _)| pid);
        self.is_selected = self.selection.includes(&view.context, pid, *now);
        self.decoder.wake_at(view.until.into_iter().chain(self.selection.next_edge(*now)).min());
    }

    /// Counts the bytes before the piece's first PSB, once the decoder has looked for that.
    #[inline]
    fn count_start(&mut self) {
        let Some(padding) = self.lane.padding.take() else { return };
        let piece = &self.input.pieces(self.lane.number)[self.lane.start.piece];
        let first_psb = self.decoder.stream().coverage().first_psb;
        let skipped = padding.skipped_before(first_psb.unwrap_or(piece.size()));
        if skipped != 0 {
            self.losses.skipped_bytes += skipped;
            self.lane.causes.start_after(Cause::LateStart);
        }
    }

    fn fail(&mut self, error: libipt::Error) -> Item {
        self.count_start();
        let cause = self.lane.causes.judge(&error);
        self.losses.add_error(&error, cause, self.lane.view.context.source);
        if let Kind::Perf(spaces) = &self.input.kind {
            self.problems.explain(&error, cause, &self.lane.view, spaces);
        }
        Item::Error(error)
    }

    fn finish_piece(&mut self) -> Option<Item> {
        self.count_start();
        let (number, piece) = (self.lane.number, self.lane.start.piece);
        let (finished, coverage) =
            (&self.input.pieces(number)[piece], self.decoder.stream().coverage());
        let gap = finished.gap_after();
        self.is_running = false;
        self.skipped_bytes += coverage.skipped_bytes;
        self.found_psb |= coverage.first_psb.is_some();
        // A gap may fall anywhere, and is reported itself.
        let context = &self.lane.view.context;
        if let (None, Some(offset)) = (gap, coverage.cut_off_at) {
            self.losses.add_cut_off(context.source, offset);
            self.cut_off.extend(context.source.map(|source| (source, offset)));
        }
        if let Some(data) = self.input.perf_data() {
            let end =
                PieceEnd { stream: number, piece, tsc: self.lane.now, is_on: self.lane.is_on };
            self.holes.end_piece(data, context, &end);
        }
        self.finished_bytes += finished.size();
        if self.finished_bytes - self.released_bytes > RELEASE_AFTER {
            self.released_bytes = self.finished_bytes;
            self.input.perf_data().inspect(|data| data.release_memory());
        }
        self.enqueue_piece(number, Start { piece: piece + 1, offset: 0 });
        gap.map(Item::Gap)
    }
}
