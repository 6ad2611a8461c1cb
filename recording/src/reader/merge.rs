//! Taking turns on the streams in order of time, each with its own thread and code.
//!
//! A stream runs until it comes to a point at which another thread could have taken over: an event
//! while tracing is off, an overflow, an interrupt or a context switch. There it gives way to any
//! stream that waits at an earlier time. A thread changes CPU only at such points, so it reads in
//! order.
//!
//! With [marks](Options::marks), a run goes through only those events at which nothing would have
//! happened here.

use super::{
    Input, Item, Selection,
    accounts::Accounts,
    causes::Causes,
    input::Kind,
    losses::Padding,
    processes::{Follower, Schedule, View},
    queue::{OpenPiece, Parked, Queue, Waiting},
};
use crate::{
    perf::{Gap, stream::latest_time},
    sideband::Effects,
};
use libipt::{
    Bytes,
    flow::{Decoder, Options, Recovery, Step, Stream},
    image::Image,
};

/// Where in a stream to start.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Start {
    pub(super) piece: usize,
    pub(super) offset: u64,
}

/// Yields the items of all streams, selected or not.
pub(super) struct Merge {
    input: Input,
    selection: Selection,
    options: Options,
    decoder: Decoder,
    /// The piece of the last item.
    piece: OpenPiece,
    /// Whether the decoder is still at work on that.
    is_running: bool,
    queue: Queue,
    effects: Option<Effects>,
    accounts: Accounts,
    last: LastItem,
    /// Runs may go through points at which their stream should give way. It then does after the run.
    lets_code_lead: bool,
    /// The latest time of such a point in the last run, and its offset.
    overdue_since: Option<(u64, u64)>,
}

/// What is known about the last item.
#[derive(Clone, Copy, Default)]
pub(super) struct LastItem {
    pub(super) is_selected: bool,
    /// Later items of its thread may be selected.
    pub(super) may_lead_in: bool,
    /// Its stream could have given way just before it.
    pub(super) could_give_way: bool,
    /// Set for a step that the decoder took before it turned to other streams.
    pub(super) earlier_step_offset: Option<u64>,
}

impl Merge {
    pub(super) fn new(
        input: Input,
        mut options: Options,
        selection: Selection,
        starts: &[Start],
    ) -> Self {
        options.track_time |= input.needs_time() || selection.has_window();
        let mut piece = OpenPiece::default();
        match &input.kind {
            Kind::Perf(_) => {
                // Some code is nearly always missing, and must not cost the rest of its PSB segment.
                options.set_recovery(Recovery::Cautious);
                options.emulated_ptwrite = true;
            }
            Kind::Raw { space, sideband, .. } => {
                // With one image there is nothing to share, and `--raw` files may call each other.
                options.share_code &= !sideband.is_empty();
                piece.follower = Follower::in_space(space.clone());
            }
        }
        let nothing = Stream::new(Bytes::default(), &input.config, Image::new());
        Self {
            selection,
            options,
            decoder: Decoder::new(nothing, options),
            piece,
            is_running: false,
            queue: Queue::new(&input, starts),
            effects: input.sideband().map(Effects::new),
            accounts: Accounts::new(&input, starts),
            last: LastItem { is_selected: true, ..LastItem::default() },
            lets_code_lead: false,
            overdue_since: None,
            input,
        }
    }

    pub(super) fn let_code_lead(&mut self) {
        // Where a thread has a gap depends on what the other streams have shown by then.
        self.lets_code_lead = self.accounts.holes().is_empty();
    }

    pub(super) fn input(&self) -> &Input {
        &self.input
    }

    /// The options as the decoder has them.
    pub(super) fn options(&self) -> &Options {
        &self.options
    }

    #[inline]
    pub(super) fn decoder(&self) -> &Decoder {
        &self.decoder
    }

    /// The number of the last item's stream, and of its piece in that.
    pub(super) fn stream_and_piece(&self) -> (usize, usize) {
        (self.piece.stream, self.piece.start.piece)
    }

    #[inline]
    pub(super) fn view(&self) -> &View {
        self.piece.follower.view()
    }

    #[inline]
    pub(super) fn last(&self) -> &LastItem {
        &self.last
    }

    pub(super) fn selection(&self) -> &Selection {
        &self.selection
    }

    pub(super) fn accounts(&self) -> &Accounts {
        &self.accounts
    }

    pub(super) fn accounts_mut(&mut self) -> &mut Accounts {
        &mut self.accounts
    }

    /// The streams that have begun and not finished.
    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Stream> {
        self.is_running
            .then(|| self.decoder.stream())
            .into_iter()
            .chain(self.queue.parked_streams())
    }

    /// Leaves what has been lost so far out of the accounts.
    pub(super) fn forget_losses(&mut self) {
        let running = self.is_running.then(|| self.decoder.stream());
        self.accounts.start_afresh(running.into_iter().chain(self.queue.parked_streams()));
    }

    pub(super) fn position(&self) -> u64 {
        self.queue.bytes_read() + if self.is_running { self.decoder.stream().offset() } else { 0 }
    }

    #[inline]
    pub(super) fn next(&mut self) -> Option<Item> {
        self.last.could_give_way = false;
        self.last.earlier_step_offset = None;
        loop {
            if self.effects.is_some()
                && let Some(item) = self.next_of_sideband()
            {
                return Some(item);
            }
            let item = if let Some((now, offset)) = self.overdue_since.take() {
                self.give_way(now, offset, None)
            } else if self.is_running {
                match self.decoder.next() {
                    Some(Ok(step @ Step::Run(_))) if self.options.marks => {
                        self.follow_marks();
                        Some(Item::Step(step))
                    }
                    Some(Ok(step @ (Step::Block(_) | Step::Run(_)))) => Some(Item::Step(step)),
                    Some(Ok(step)) => self.follow(step),
                    Some(Err(error)) => Some(self.fail(error)),
                    None => self.finish_piece(),
                }
            } else {
                let next = self.queue.pop()?;
                let item = self.turn_to(next).2;
                self.catch_up();
                item
            };
            if item.is_some() {
                return item;
            }
        }
    }

    /// Enters `item`, the last one, in the accounts, and returns the gap in its thread that comes
    /// before it. Every item but code must be counted.
    #[inline]
    pub(super) fn count(&mut self, item: &Item) -> Option<Gap> {
        self.accounts.add_item(item, &self.piece, self.decoder.stream())
    }

    fn next_of_sideband(&mut self) -> Option<Item> {
        let effects = self.effects.as_mut()?;
        if let Some(note) = effects.next() {
            return Some(Item::Sideband(note));
        }
        self.piece.follower.set_space(effects.current()?.1);
        self.catch_up();
        None
    }

    /// Gives the decoder to the `next` stream. Returns the piece and the stream that had it, and
    /// the step at which the next gave way. The caller must [catch up](Self::catch_up).
    fn turn_to(&mut self, next: Waiting) -> (OpenPiece, Stream, Option<Item>) {
        let (piece, stream, item) = match next {
            Waiting::Parked(parked) => {
                let Parked { piece, stream, step } = *parked;
                // Without a step, it goes on in mid-turn.
                self.last.could_give_way = step.is_some();
                self.last.earlier_step_offset = step.map(|(_, offset)| offset);
                (piece, stream, step.map(|(step, _)| Item::Step(step)))
            }
            Waiting::New { stream, start, now } => {
                let (piece, stream) = self.open(stream, start, now);
                self.last.could_give_way = true;
                (piece, stream, None)
            }
        };
        self.is_running = true;
        let last_piece = std::mem::replace(&mut self.piece, piece);
        let last_stream = self.decoder.swap_stream(stream);
        (last_piece, last_stream, item)
    }

    /// Begins a piece of the stream with this `number`, at whose `start` the time is `now`.
    fn open(&self, number: usize, start: Start, now: u64) -> (OpenPiece, Stream) {
        let trace = self.input.pieces(number)[start.piece].trace().clone();
        let (follower, schedule) = match &self.input.kind {
            Kind::Raw { space, .. } => (Follower::in_space(space.clone()), None),
            Kind::Perf(spaces) => {
                let schedule = Schedule::new(spaces, number, start.piece);
                (Follower::by_schedule(schedule.clone(), now), Some(schedule))
            }
        };
        let padding = (start.offset == 0).then(|| Padding::of(&trace));
        let image = follower.view().space.image();
        let mut stream = Stream::new(trace, &self.input.config, image).start_at(start.offset);
        if let Some(schedule) = schedule {
            stream = stream.with_image_hint(move |tsc| Some(schedule.likely_image(tsc)));
        }
        let causes = Causes::at(&self.input, &self.options, number, start);
        (OpenPiece { stream: number, start, follower, causes, padding, next_psb: None }, stream)
    }

    /// Follows the time and the thread through a step that is no code, and gives way there if
    /// another stream is due. Returns the item that comes of it.
    fn follow(&mut self, mut step: Step) -> Option<Item> {
        let (stream, piece) = (self.decoder.stream(), &mut self.piece);
        self.last.could_give_way |= match step {
            Step::Event(event) => {
                if let Some(effects) = &mut self.effects {
                    effects.reach(event);
                }
                self.accounts.add_start(piece, stream.coverage());
                piece.causes.pass(&event, stream.is_enabled());
                piece.follower.pass_event(&event, stream.is_enabled())
            }
            Step::Time(now) => piece.follower.pass_time(now),
            // Without time, the records of switches cannot be matched with the trace.
            Step::Breakpoint => {
                let now = stream.next_time()?;
                let trace = self.input.pieces(piece.stream)[piece.start.piece].trace();
                let clock = &self.input.config.clock;
                piece.follower.pass_switch(now, || latest_time(trace, stream.offset(), now, clock));
                step = Step::Time(now);
                true
            }
            Step::LostPtWrite => {
                self.accounts.add_lost_ptwrite();
                return None;
            }
            _ => return Some(Item::Step(step)),
        };
        self.catch_up();
        if !self.last.could_give_way {
            return Some(Item::Step(step));
        }
        self.give_way(self.piece.follower.now(), self.decoder.stream().offset(), Some(step))
    }

    /// Follows the time through the marks of a run.
    #[inline]
    fn follow_marks(&mut self) {
        let piece = &mut self.piece;
        for event in self.decoder.marked_events() {
            piece.causes.pass(&event, true);
            if piece.follower.pass_marked_event(&event) && self.lets_code_lead {
                self.overdue_since =
                    self.overdue_since.max(Some((piece.follower.now(), event.offset())));
            }
        }
        self.decoder.marked_time().inspect(|&now| piece.follower.pass_mark(now));
    }

    /// Turns to another stream if one waits at an earlier time than `now`, that at `offset`.
    /// Returns the item that comes next: without such a stream, the `step` that has been taken and
    /// not yet yielded.
    #[inline]
    fn give_way(&mut self, now: u64, offset: u64, step: Option<Step>) -> Option<Item> {
        let Some(rank) = self.queue.rank_behind_first(&mut self.piece, offset, now) else {
            return step.map(Item::Step);
        };
        let next = self.queue.pop().expect("a stream ranks before this one");
        let step = step.map(|step| (step, self.decoder.step_offset()));
        let (piece, stream, item) = self.turn_to(next);
        self.queue.park(rank, Parked { piece, stream, step });
        self.catch_up();
        item
    }

    /// Gives the decoder the piece's image, applies the selection to its time, and sets the alarm
    /// for the next change of either.
    fn catch_up(&mut self) {
        if let Some(image) = self.piece.follower.take_new_image() {
            self.decoder.set_image(image);
        }
        let (view, now) = (self.piece.follower.view(), self.piece.follower.now());
        let pid = self.effects.as_ref().and_then(Effects::current).map(|(pid, _)| pid);
        self.last.is_selected = self.selection.includes(&view.context, pid, now);
        self.last.may_lead_in = self.selection.may_lead_in(&view.context, pid, now);
        let absence = self.options.marks.then(|| self.accounts.holes().next_absence(&view.context));
        let absence = absence.flatten();
        // A gap is listed at the first event after it, or at the first time that is reported.
        let gap = absence.filter(|&tsc| self.options.report_time && tsc > now);
        let changes = [view.until, self.selection.next_edge(now), gap];
        self.decoder.wake_at(changes.into_iter().flatten().min());
        if self.options.marks {
            self.limit_marks(absence);
        }
    }

    /// Keeps the events of runs to the times at which they would change nothing.
    fn limit_marks(&mut self, next_absence: Option<u64>) {
        let (steady, now) = (self.piece.follower.steady_times(), self.piece.follower.now());
        let start = steady.start.max(self.selection.last_edge(now).unwrap_or(0));
        // Where nothing depends on the time, events have none.
        let start = if self.options.track_time { start } else { 0 };
        let turn_ends = self.queue.turn_ends(self.piece.stream).filter(|_| !self.lets_code_lead);
        let end = [turn_ends, next_absence].into_iter().flatten().fold(steady.end, u64::min);
        // Sideband records take effect at events.
        let is_open = now < end && self.effects.is_none();
        self.decoder.limit_marks(start..if is_open { end } else { 0 });
    }

    fn fail(&mut self, error: libipt::Error) -> Item {
        self.accounts.add_start(&mut self.piece, self.decoder.stream().coverage());
        self.accounts.add_error(&error, &mut self.piece);
        Item::Error(error)
    }

    fn finish_piece(&mut self) -> Option<Item> {
        let coverage = self.decoder.stream().coverage();
        self.is_running = false;
        self.accounts.add_start(&mut self.piece, coverage);
        let gap = self.accounts.add_end(&self.piece, coverage);
        self.queue.finish(&self.piece);
        gap.map(Item::Gap)
    }
}
