//! Showing a recording to an [`Analysis`]: its code, thread by thread, with clocks and gaps.

use crate::analysis::{
    Analysis, Charge, Env,
    clock::{Clock, Scale},
    code::Code,
    functions::Functions,
    profile::{Thread, TimeUnit},
    threads::{ThreadKey, ThreadNumbers},
};
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Mark, MarkKind, Step},
};
use libipt_recording::{
    Context, Item, Loss, Reader, is_disable,
    perf::{self, Source},
    symbols::Symbolizer,
};
use rustc_hash::FxHashMap;

/// What is known about a recording once it has been shown.
#[derive(Clone, Debug, Default)]
pub(crate) struct Findings {
    pub(crate) threads: Vec<Thread>,
    /// These three are only known to an analysis that needs clocks.
    pub(crate) time_unit: Option<TimeUnit>,
    pub(crate) time_span: Option<(u64, u64)>,
    pub(crate) has_cycles: bool,
    #[cfg(feature = "cli")]
    pub(crate) advice: super::advice::Advice,
    /// For each of `threads`, whether it may have gone on where trace is absent.
    #[cfg(feature = "cli")]
    pub(crate) lacks_ends: Vec<bool>,
}

#[cfg(feature = "cli")]
impl Findings {
    fn note_ends(&mut self, reader: &Reader) {
        let lacks_end = |thread: &Thread| thread.tid.is_some_and(|it| reader.lacks_end_of(it));
        self.lacks_ends = self.threads.iter().map(lacks_end).collect();
    }
}

/// One stream of the recording.
#[derive(Clone, Copy, Default)]
struct StreamState {
    clock: Clock,
    thread: usize,
    /// Where its last step ended.
    offset: u64,
}

pub(crate) struct Driver {
    pub(crate) code: Code,
    pub(crate) findings: Findings,
    /// `None` unless the analysis needs clocks.
    scale: Option<Scale>,
    /// Whether the reader leaves parts out.
    is_selective: bool,
    thread_numbers: ThreadNumbers,
    /// For each thread, the [program](Reader::program) that it last ran.
    programs: Vec<Option<usize>>,
    first_pid: Option<u32>,

    /// The stream and thread of the last item.
    current: Option<(Option<Source>, ThreadKey)>,
    stream: StreamState,
    /// Those of the part of a run that has not been shown yet.
    charges: Vec<Charge>,
    other_streams: FxHashMap<Option<Source>, StreamState>,
}

/// A place in a run: before this block of this transition.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    transition: usize,
    block: usize,
}

/// The analysis and what it is shown, for the length of one item.
struct Consumer<'a, A: ?Sized> {
    analysis: &'a mut A,
    reader: &'a Reader,
}

impl Driver {
    /// `threads` are those that the recording names. With a `scale`, the analysis is told of time
    /// and cycles.
    pub(crate) fn new(
        symbolizer: Symbolizer,
        threads: &[perf::Thread],
        scale: Option<Scale>,
        is_selective: bool,
    ) -> Self {
        Self {
            code: Code::new(Functions::new(symbolizer)),
            findings: Findings::default(),
            scale,
            is_selective,
            thread_numbers: ThreadNumbers::new(threads),
            programs: Vec::new(),
            first_pid: None,

            current: None,
            stream: StreamState::default(),
            charges: Vec::new(),
            other_streams: FxHashMap::default(),
        }
    }

    /// Asks `reader` for what `analysis` needs. To be called before the first item.
    pub(crate) fn prepare(&self, reader: &mut Reader, analysis: &mut impl Analysis) {
        if !analysis.needs_thread_order() {
            reader.let_code_lead();
        }
        if let Some(stacks) = analysis.call_stacks() {
            stacks.prepare(reader);
            reader.show_lead_in();
        }
    }

    /// Shows `item`, the last one that `reader` yielded.
    #[inline]
    pub(crate) fn show<A: Analysis>(&mut self, item: &Item, reader: &Reader, analysis: &mut A) {
        let consumer = &mut Consumer { analysis, reader };
        match *item {
            Item::Step(Step::CacheFull) => self.with_env(consumer, A::settle),
            Item::Step(step) => self.step(step, consumer),
            Item::Error(error) => self.lose(Loss::Error(error), consumer),
            Item::Gap(gap) => self.lose(Loss::Gap(gap), consumer),
            Item::LeadIn(_) | Item::Hidden(_) if reader.is_in_lead_in() => {
                self.lead_in(item, consumer)
            }
            _ => {}
        }
    }

    /// Shows the call stacks an item that is not selected. It takes no time.
    #[cold]
    fn lead_in<A: Analysis>(&mut self, item: &Item, consumer: &mut Consumer<'_, A>) {
        self.follow_context(consumer);
        self.stream.clock.stop();
        let (reader, scale) = (consumer.reader, self.scale.take());
        if let Some(stacks) = consumer.analysis.call_stacks() {
            stacks.lead_in(self.stream.thread, &mut |analysis| {
                let consumer = &mut Consumer { analysis, reader };
                match *item {
                    Item::LeadIn(step) => self.show_step(step, consumer),
                    Item::Hidden(loss) => self.lose(loss, consumer),
                    _ => {}
                }
            });
        }
        self.scale = scale;
    }

    /// To be called after the last item.
    pub(crate) fn finish(&mut self, reader: &Reader, analysis: &mut impl Analysis) {
        let consumer = &mut Consumer { analysis, reader };
        self.charge(consumer);
        self.with_env(consumer, Analysis::settle);
        #[cfg(feature = "cli")]
        self.findings.note_ends(reader);
    }

    #[inline]
    fn with_env<A: ?Sized>(
        &mut self,
        consumer: &mut Consumer<'_, A>,
        act: impl FnOnce(&mut A, &mut Env<'_>),
    ) {
        let mut env = Env {
            decoder: consumer.reader.decoder(),
            code: &mut self.code,
            thread: self.stream.thread,
            threads: &self.findings.threads,
        };
        act(consumer.analysis, &mut env);
    }

    #[inline]
    fn step<A: Analysis + ?Sized>(&mut self, step: Step, consumer: &mut Consumer<'_, A>) {
        self.follow_context(consumer);
        let decoder = consumer.reader.decoder();
        if self.is_selective {
            let end = std::mem::replace(&mut self.stream.offset, decoder.stream().offset());
            if end != consumer.reader.step_offset() {
                // The steps in between were hidden, and so is their time.
                self.stream.clock.stop();
                self.stream.clock.count(decoder.stream().cycles().unwrap_or(0));
            }
        }
        self.show_step(step, consumer);
    }

    #[inline]
    fn show_step<A: Analysis + ?Sized>(&mut self, step: Step, consumer: &mut Consumer<'_, A>) {
        let decoder = consumer.reader.decoder();
        match step {
            Step::Block(block) => self.block(&block, consumer),
            Step::Run(_) => self.run(consumer),
            Step::Event(event) => self.event(&event, decoder.stream().is_enabled(), consumer),
            Step::Time(tsc) => self.pass_time(tsc, consumer),
            _ => self.charge(consumer),
        }
        if self.scale.is_some() {
            self.stream.clock.set_running(decoder.stream().is_enabled());
            self.count_cycles(decoder.stream().cycles());
        }
    }

    #[inline]
    fn count_cycles(&mut self, cycles: Option<u64>) {
        if let Some(cycles) = cycles {
            self.findings.has_cycles = true;
            self.stream.clock.count(cycles);
        }
    }

    #[inline]
    fn block<A: Analysis + ?Sized>(&mut self, block: &Block, consumer: &mut Consumer<'_, A>) {
        if block.instruction_count() != 0 {
            self.with_env(consumer, |analysis, env| analysis.block(block, env));
            if self.scale.is_some() {
                self.note_last(block, consumer.reader);
                self.charge(consumer);
            }
        }
    }

    /// Shows the last run in parts, each up to an event.
    #[inline]
    fn run<A: Analysis + ?Sized>(&mut self, consumer: &mut Consumer<'_, A>) {
        let decoder = consumer.reader.decoder();
        let mut shown = Position::default();
        if self.scale.is_some() && !consumer.analysis.needs_placed_charges() {
            decoder.unplaced_marks().for_each(|mark| self.mark(mark, &mut shown, consumer));
        } else if self.scale.is_some() || consumer.analysis.wants_events() {
            decoder.marks().for_each(|mark| self.mark(mark, &mut shown, consumer));
        }
        let end = Position { transition: decoder.transitions().len(), block: 0 };
        self.note_debt(end, shown);
        self.show_up_to(end, &mut shown, consumer);
    }

    /// Does for a mark what [`step`](Self::step) does for the step that it stands for.
    #[inline(always)]
    fn mark<A: Analysis + ?Sized>(
        &mut self,
        mark: Mark,
        shown: &mut Position,
        consumer: &mut Consumer<'_, A>,
    ) {
        let here = Position { transition: mark.transition, block: mark.block };
        self.note_debt(here, *shown);
        if self.scale.is_some() {
            self.count_cycles(mark.cycles);
        }
        match mark.kind {
            MarkKind::Time(_) if self.scale.is_none() => {}
            MarkKind::Time(tsc) if self.stream.clock.would_jump(tsc) => {
                self.show_up_to(here, shown, consumer);
                self.pass_time(tsc, consumer);
            }
            MarkKind::Time(tsc) => self.pass_time(tsc, consumer),
            MarkKind::Event(event) => {
                let is_on = !is_disable(&event);
                self.show_up_to(here, shown, consumer);
                self.event(&event, is_on, consumer);
                if self.scale.is_some() {
                    self.stream.clock.set_running(is_on);
                }
                return;
            }
            _ => {}
        }
        self.note_charge(here, *shown);
    }

    /// What is owed from before a run or from an event goes to the first block after it, if there is
    /// one before `place`.
    #[inline(always)]
    fn note_debt(&mut self, place: Position, shown: Position) {
        if self.stream.clock.is_owed() && place != shown {
            self.note_charge(shown, shown);
        }
    }

    /// Charges what the clock is owed to the block at `place` of a run that is `shown` so far.
    #[inline(always)]
    fn note_charge(&mut self, place: Position, shown: Position) {
        if let Some(scale) = self.scale.filter(|_| self.stream.clock.is_owed()) {
            let (now, time, cycles) = self.stream.clock.take(scale);
            let transition = place.transition - shown.transition;
            self.charges.push(Charge { transition, block: place.block, now, time, cycles });
        }
    }

    /// Shows the last run from where it is `shown` to `end`, with the charges that have been noted.
    #[inline]
    fn show_up_to<A: Analysis + ?Sized>(
        &mut self,
        end: Position,
        shown: &mut Position,
        consumer: &mut Consumer<'_, A>,
    ) {
        let start = std::mem::replace(shown, end);
        if start == end {
            return;
        }
        let decoder = consumer.reader.decoder();
        let transitions = &decoder.transitions()[start.transition..];
        let mut charges = std::mem::take(&mut self.charges);
        let last = if start.block == 0 && end.block == 0 {
            let transitions = &transitions[..end.transition - start.transition];
            self.with_env(consumer, |analysis, env| match &charges[..] {
                [] => analysis.run(transitions, env),
                charges => analysis.timed_run(transitions, charges, env),
            });
            let last = transitions.last().filter(|_| self.scale.is_some());
            last.and_then(|&last| decoder.blocks(last).last())
        } else {
            self.show_blocks(start, end, &charges, consumer)
        };
        last.inspect(|block| self.note_last(block, consumer.reader));
        charges.clear();
        self.charges = charges;
    }

    /// The same block by block, for where the clock jumps inside a transition. Returns the last.
    #[cold]
    fn show_blocks<A: Analysis + ?Sized>(
        &mut self,
        start: Position,
        end: Position,
        charges: &[Charge],
        consumer: &mut Consumer<'_, A>,
    ) -> Option<Block> {
        let decoder = consumer.reader.decoder();
        let (mut charges, mut last) = (charges.iter().peekable(), None);
        let transitions = decoder.transitions().iter().enumerate();
        for (transition, &id) in transitions.take(end.transition + 1).skip(start.transition) {
            for (index, block) in decoder.blocks(id).enumerate() {
                if (start..end).contains(&Position { transition, block: index }) {
                    let place = (transition - start.transition, index);
                    let charge = charges.next_if(|it| (it.transition, it.block) == place);
                    self.with_env(consumer, |it, env| it.timed_block(&block, charge, env));
                    last = Some(block);
                }
            }
        }
        last
    }

    fn note_last(&mut self, block: &Block, reader: &Reader) {
        if let Some(&last) = self.code.ops(block, reader.decoder()).0.last() {
            self.stream.clock.last = Some(last);
        }
    }

    /// After `event`, tracing `is_on` or off.
    fn event<A: Analysis + ?Sized>(
        &mut self,
        event: &Event,
        is_on: bool,
        consumer: &mut Consumer<'_, A>,
    ) {
        let is_overflow = event.kind() == EventKind::Overflow;
        if is_overflow {
            self.lose(Loss::Overflow, consumer);
        }
        let is_traced = self.stream.clock.is_running() || is_on;
        if let Some(tsc) = event.time().filter(|_| is_traced) {
            self.pass_time(tsc, consumer);
        }
        if !event.is_status_update() && !is_overflow {
            self.charge(consumer);
            self.with_env(consumer, |analysis, env| analysis.event(event, env));
        }
    }

    #[inline(always)]
    fn pass_time<A: Analysis + ?Sized>(&mut self, tsc: u64, consumer: &mut Consumer<'_, A>) {
        let Some(scale) = self.scale else { return };
        let now = scale.time(tsc);
        let (first, last) = self.findings.time_span.unwrap_or((now, now));
        self.findings.time_span = Some((first.min(now), last.max(now)));
        self.findings.time_unit = Some(scale.unit());
        if self.stream.clock.advance(tsc, now) {
            self.tell_time(scale, consumer);
        }
    }

    /// Charges the last instruction what the clock is owed.
    #[inline]
    fn charge<A: Analysis + ?Sized>(&mut self, consumer: &mut Consumer<'_, A>) {
        if let Some(scale) = self.scale.filter(|_| self.stream.clock.is_owed()) {
            self.tell_time(scale, consumer);
        }
    }

    fn tell_time<A: Analysis + ?Sized>(&mut self, scale: Scale, consumer: &mut Consumer<'_, A>) {
        let elapsed = self.stream.clock.collect(scale);
        self.with_env(consumer, |analysis, env| analysis.elapse(elapsed, env));
    }

    fn lose<A: Analysis + ?Sized>(&mut self, loss: Loss, consumer: &mut Consumer<'_, A>) {
        self.follow_context(consumer);
        self.stream.clock.stop();
        let reason = match loss {
            Loss::Error(error) => error.kind().to_string(),
            Loss::Gap(gap) => gap.to_string(),
            _ => "overflow".into(),
        };
        self.with_env(consumer, |analysis, env| analysis.gap(&reason, env));
    }

    /// Turns to the stream, thread and mappings of the reader's last item.
    #[inline]
    fn follow_context<A: Analysis + ?Sized>(&mut self, consumer: &mut Consumer<'_, A>) {
        let context = consumer.reader.context();
        let space = consumer.reader.space();
        let key = ThreadKey::of(context);
        let changes = self.code.space_changes();
        self.code.set_space(space);
        let is_same = self.current == Some((context.source, key));
        if !is_same {
            self.turn_to(key, context);
        }
        if !is_same || changes != self.code.space_changes() {
            self.follow_program(consumer);
        }
    }

    fn follow_program<A: Analysis + ?Sized>(&mut self, consumer: &mut Consumer<'_, A>) {
        let (thread, program) = (self.stream.thread, consumer.reader.program());
        self.programs.resize(self.findings.threads.len(), None);
        let before = self.programs[thread];
        self.programs[thread] = before.max(program);
        if let Some(stacks) =
            consumer.analysis.call_stacks().filter(|_| before.is_some() && before < program)
        {
            stacks.note_exec(thread);
        }
    }

    fn turn_to(&mut self, key: ThreadKey, context: &Context) {
        if let ThreadKey::Ids { pid, .. } = key
            && *self.first_pid.get_or_insert(pid) != pid
        {
            self.code.functions.note_second_process();
        }
        if let Some((source, _)) = self.current.replace((context.source, key)) {
            self.other_streams.insert(source, self.stream);
        }
        self.stream = self.other_streams.remove(&context.source).unwrap_or_default();
        let thread = self.thread_numbers.get(key, &mut self.findings.threads);
        if std::mem::replace(&mut self.stream.thread, thread) != thread {
            self.stream.clock.last = None;
        }
    }
}
