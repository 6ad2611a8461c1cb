//! The state of decoding one trace.

mod stepping;

pub(super) use stepping::Checkpoint;

use super::{
    Coverage, Edge, Options, Run, Step, Transition,
    alarm::Alarm,
    batch_event::{BatchEvent, TimingPacket},
    cache::Cache,
    cursor::Cursor,
    marks::{self, Marks, Passed, Timed},
    recovery::RecoveryState,
    return_stack::ReturnStack,
    run::{RunOutcome, RunStart},
    walker::{self, Action, Walk, Walker},
};
use crate::{
    Config, Error, Trace,
    code::Code,
    event::{Event, EventKind, Timing},
    image::Image,
    packet::{PacketReader, Parser},
};
use std::{
    fmt,
    ops::Range,
    sync::{Arc, Weak},
};

type ImageHint = Arc<dyn Fn(u64) -> Option<Image> + Send + Sync>;

/// A trace, its image, and how far decoding it has come.
///
/// One [`Decoder`](super::Decoder) can take turns on several streams, such as those of the CPUs in
/// a recording, and uses what it learnt about the code for all of them.
pub struct Stream {
    cursor: Cursor,
    walker: Walker,
    recovery: RecoveryState,
    alarm: Alarm,
    /// The time of the last event yielded.
    event_ticks: u64,
    /// No run starts until the cursor has consumed this many events.
    runs_from: u64,
    image_hint: Option<ImageHint>,
    /// The highest version of an image that it has had, and how often that has risen.
    newest_image: (u64, usize),
    /// Lives as long as the stream does; see [`StreamId`].
    lifetime: Arc<()>,
}

/// Names a stream, and tells whether it still exists.
#[derive(Clone, Debug)]
pub(super) struct StreamId(Weak<()>);

impl StreamId {
    #[inline]
    pub(super) fn is_of(&self, stream: &Stream) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&stream.lifetime)
    }

    pub(super) fn exists(&self) -> bool {
        self.0.strong_count() > 0
    }
}

/// What comes of asking a stream for its next step.
pub(super) enum Turn {
    /// The step, and the stream's offset at its start.
    Step(Result<Step, Error>, u64),
    /// The fast loop can take over. The caller must [finish](Stream::finish_run) that run.
    Run(RunStart),
    End,
}

impl Stream {
    /// A stream at the start of `trace`, whose code is in `image`.
    pub fn new(trace: impl Into<Trace>, config: &Config, image: Image) -> Self {
        Self::within(PacketReader::new(trace, config.errata), config, image, 0..u64::MAX)
    }

    /// A stream that synchronises only to the PSBs in `range`.
    fn within(trace: PacketReader, config: &Config, image: Image, range: Range<u64>) -> Self {
        Self {
            cursor: Cursor::new(trace, config.clone()),
            walker: Walker::new(image),
            recovery: RecoveryState::new(range),
            alarm: Alarm::default(),
            event_ticks: 0,
            runs_from: 0,
            image_hint: None,
            newest_image: (0, 0),
            lifetime: Arc::new(()),
        }
    }

    /// Starts at the first PSB at or after `offset`, knowing nothing of what came before.
    #[must_use]
    pub fn start_at(mut self, offset: u64) -> Self {
        self.recovery.start_at(offset);
        self
    }

    /// Tells threads that work ahead which image [`set_image`](super::Decoder::set_image) will
    /// have set by a given time; `hint` must return a clone of that very image. A wrong or missing
    /// hint costs speed, never correctness.
    #[must_use]
    pub fn with_image_hint(
        mut self,
        hint: impl Fn(u64) -> Option<Image> + Send + Sync + 'static,
    ) -> Self {
        self.image_hint = Some(Arc::new(hint));
        self
    }

    /// The image in which code is looked up.
    pub fn image(&self) -> &Image {
        &self.walker.code().image
    }

    /// How far the trace has been read: the [offset](crate::event::Event::offset) of the next
    /// event that the walk will use.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.cursor.offset()
    }

    /// The time of the next event that the walk will use, if it is known.
    #[inline]
    pub fn next_time(&self) -> Option<u64> {
        self.cursor.event()?.time()
    }

    /// The [time](crate::event::Event::ticks) of the last event yielded; zero before the first.
    #[inline]
    pub fn event_ticks(&self) -> u64 {
        self.event_ticks
    }

    /// The core cycles that the CYC packets read so far have counted. `None` if there was none, or
    /// without [`Options::track_time`](super::Options::track_time).
    pub fn cycles(&self) -> Option<u64> {
        self.cursor.cycles()
    }

    /// Whether tracing is on after the last step.
    pub fn is_enabled(&self) -> bool {
        self.walker.is_on()
    }

    /// Whether code now runs inside a transaction, which may yet be rolled back.
    #[inline]
    pub fn is_speculative(&self) -> bool {
        self.walker.is_speculative()
    }

    /// Which parts of the trace have not been decoded, so far.
    pub fn coverage(&self) -> Coverage {
        self.recovery.coverage()
    }
}

/// Taking steps.
impl Stream {
    /// Reads packets as `options` ask from here on.
    pub(super) fn adopt(&mut self, options: &Options) {
        self.cursor.adopt(options);
    }

    pub(super) fn set_image(&mut self, image: Image) {
        if image.version() > self.newest_image.0 {
            self.newest_image = (image.version(), self.newest_image.1 + 1);
        }
        self.walker.set_image(image);
    }

    pub(super) fn wake_at(&mut self, tsc: Option<u64>) {
        self.alarm.set(tsc);
    }

    pub(super) fn limit_marks(&mut self, times: Range<u64>) {
        self.alarm.limit_marks(times);
    }

    /// Notes that the caller is given `event` as a step.
    #[inline]
    pub(super) fn count_event(&mut self, event: &Event) {
        if let EventKind::Enabled { .. } | EventKind::AsyncBranch { .. } | EventKind::PtWrite { .. } =
            event.kind
            && !event.is_status_update
        {
            self.alarm.count_step(event.time().unwrap_or(0));
        }
    }

    /// Takes the next step, unless the fast loop can.
    #[inline]
    pub(super) fn step(&mut self, cache: &mut Cache) -> Turn {
        let mut step = None;
        if !self.recovery.is_walking() {
            let Self { cursor, walker, recovery, alarm, event_ticks, .. } = self;
            step = recovery.recover(cursor, walker, cache.options(), alarm, *event_ticks);
            if step.is_none() && !recovery.is_walking() {
                return Turn::End;
            }
            // A caller who follows the clocks must see where they stand before a run moves them on.
            if cache.options().report_time && step.is_none() {
                self.runs_from = self.runs_from.max(self.cursor.consumed() + 1);
            }
        }
        let offset = self.offset();
        let step = match step {
            Some(step) => step,
            None => match self.walker.next_action(&mut self.cursor, cache) {
                Action::Yield(step) => step,
                Action::Fail(kind) => {
                    Err(self.recovery.fail(kind, &self.cursor, &mut self.walker, cache.options()))
                }
                Action::Walk(walk) => return self.walk(walk, cache),
                Action::PtWrite => {
                    Ok(self.walker.emulated_ptwrite(&self.cursor, cache, &self.alarm))
                }
                Action::End { cut_off_at } => {
                    self.recovery.finish(cut_off_at);
                    if !self.walker.is_on() {
                        return Turn::End;
                    }
                    Ok(Step::EndOfTrace)
                }
            },
        };
        if let Ok(Step::Event(event)) = &step {
            self.event_ticks = event.ticks();
        }
        Turn::Step(step, offset)
    }

    /// Code comes next, but the breakpoint or the time may have to be reported first.
    #[inline]
    fn walk(&mut self, walk: Walk, cache: &mut Cache) -> Turn {
        let offset = self.offset();
        // The time is that of the next branch, which comes after the breakpoint.
        if self.walker.reaches_breakpoint() {
            return Turn::Step(Ok(Step::Breakpoint), offset);
        }
        if let Some(now) = self.next_time().filter(|&now| self.alarm.rings(now, cache.options())) {
            return Turn::Step(Ok(Step::Time(now)), offset);
        }
        if let Some(start) = self.run_start(walk, cache.options()) {
            return Turn::Run(start);
        }
        Turn::Step(Ok(Step::Block(self.walk_block(walk, cache))), offset)
    }

    /// Where the fast loop can take the `walk` that is due over, if it can.
    #[inline]
    pub(super) fn run_start(&self, walk: Walk, options: &Options) -> Option<RunStart> {
        let may_run = walk == Walk::Free
            && options.uses_fast_loop()
            && self.cursor.consumed() >= self.runs_from;
        let position = may_run.then(|| self.cursor.branch_position()).flatten()?;
        Some(RunStart { position, ip: self.walker.ip(), code: self.code().identity() })
    }

    /// See [`Walker::take_edge`].
    #[inline]
    pub(super) fn take_edge(&mut self) -> Option<Edge> {
        let edge = self.walker.take_edge()?;
        Some(Edge { to: self.walker.corrected(edge.to, &self.cursor), ..edge })
    }

    /// Where the last branch of a run has led.
    #[inline]
    pub(super) fn target_of_run(&self) -> u64 {
        self.walker.corrected(self.walker.ip(), &self.cursor)
    }

    /// A stream that has ended, without its trace; unless it could not go on in another.
    pub(super) fn into_appendable(mut self) -> Option<Self> {
        self.cursor.let_go_for(Trace::from([]));
        self.recovery.has_ended_in_step().then_some(self)
    }

    /// Goes on with `trace`, which was recorded right after the last. Offsets start at zero again.
    pub(super) fn append(&mut self, trace: Trace) {
        self.cursor.append(trace);
        self.recovery.append();
    }
}

/// For the fast loop, between a [`Turn::Run`] and [`finish_run`](Self::finish_run).
impl Stream {
    #[inline]
    pub(super) fn code(&self) -> &Code {
        self.walker.code()
    }

    /// The bytes from the [start](RunStart) of the run on, as far as they are contiguous.
    #[inline]
    pub(super) fn packets(&mut self) -> (&[u8], Parser) {
        self.cursor.packets()
    }

    #[inline]
    pub(super) fn return_stack(&mut self) -> &mut ReturnStack {
        self.walker.return_stack()
    }

    /// Whether a run is likely to get past the next event.
    #[inline]
    pub(super) fn expects_to_pass_events(&self) -> bool {
        self.alarm.expects_to_pass_events()
    }

    /// Notes that a run has gone through so many `events`, and whether its batch `was_cut_short`.
    #[inline]
    pub(super) fn count_run(&mut self, events: usize, was_cut_short: bool) {
        self.alarm.count_marked(events);
        if was_cut_short {
            self.alarm.count_miss();
        }
    }

    #[inline]
    pub(super) fn has_skl014(&self) -> bool {
        walker::has_skl014(self.cursor.config())
    }

    /// Follows the time through `batch`, which lies at the front of [`packets`](Self::packets), and
    /// begins the `marks` of its run.
    #[inline]
    pub(super) fn read_clocks(
        &mut self,
        batch: Timed<'_>,
        options: &Options,
        marks: &mut Marks,
    ) -> Passed {
        let (timing, bounds) = (self.cursor.timing(), self.alarm.bounds(options));
        marks.read_clocks(timing, self.cursor.packets().0, batch, &bounds, options.marks_time())
    }

    /// The time after these of the [`packets`](Self::packets).
    #[inline]
    pub(super) fn time_after<'a>(
        &mut self,
        packets: impl IntoIterator<Item = &'a TimingPacket>,
    ) -> Timing {
        let (mut timing, bytes) = (self.cursor.timing(), self.cursor.packets().0);
        packets
            .into_iter()
            .for_each(|packet| marks::pass_packet(&mut timing, bytes, packet.offset));
        timing
    }

    /// Completes the `marks` of a run from `start` that has used so many `branches`, and takes them
    /// as yielded.
    #[inline]
    pub(super) fn finish_marks(
        &mut self,
        marks: &mut Marks,
        (start, branches): (&RunStart, u16),
        events: &[BatchEvent],
        transitions: &[Transition],
        cache: &Cache,
    ) {
        marks.complete(start.position.offset, branches, events, self.alarm.last_reported());
        self.alarm.set_reported(marks.reported(transitions, cache.paths()));
        self.event_ticks = marks.event_ticks().unwrap_or(self.event_ticks);
    }

    /// Moves over what a run followed. `timing` is the time after the bytes that are
    /// [skipped](RunOutcome::skipped).
    #[inline]
    pub(super) fn finish_run(&mut self, outcome: &RunOutcome, timing: Timing) -> Option<Run> {
        match *outcome {
            RunOutcome::Complete(end) => {
                self.cursor.skip_packets(end.at, timing);
                self.walker.finish_packet(&mut self.cursor);
            }
            RunOutcome::Partial { last_event, bits, tips, .. } => {
                if let Some(end) = last_event {
                    self.cursor.skip_packets(end, timing);
                    self.walker.finish_event(&mut self.cursor);
                }
                self.walker.skip_branches(bits, tips, &mut self.cursor);
            }
            RunOutcome::NoProgress => {}
        }
        if !matches!(outcome, RunOutcome::Complete(_)) {
            // Another run would fail at the same branch.
            self.runs_from = self.cursor.consumed() + 1;
        }
        let followed = outcome.followed()?;
        self.walker.resume_after(followed.last_block, followed.ip);
        Some(Run { count: followed.instructions })
    }
}

/// For working ahead.
impl Stream {
    pub(super) fn id(&self) -> StreamId {
        StreamId(Arc::downgrade(&self.lifetime))
    }

    pub(super) fn trace(&self) -> &Trace {
        self.cursor.trace()
    }

    /// About how many images it has had that were new.
    pub(super) fn new_images(&self) -> usize {
        self.newest_image.1
    }

    /// The offset of the PSB read last.
    #[inline]
    pub(super) fn last_psb(&self) -> u64 {
        self.cursor.last_psb()
    }

    /// A new stream for the PSBs of `trace` in `range`, with this one's image and hint.
    pub(super) fn fork(&self, trace: Trace, range: Range<u64>) -> Self {
        let config = self.cursor.config();
        let reader = PacketReader::new(trace, config.errata).scout();
        let stream = Self::within(reader, config, self.image().clone(), range);
        Self { image_hint: self.image_hint.clone(), alarm: self.alarm.fork(), ..stream }
    }

    /// Turns to the image that the [hint](Self::with_image_hint) gives for the present time.
    pub(super) fn follow_image_hint(&mut self) {
        let hint = self.image_hint.as_ref().zip(self.next_time());
        if let Some(image) = hint.and_then(|(hint, now)| hint(now)) {
            self.set_image(image);
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("offset", &self.offset()).finish_non_exhaustive()
    }
}
