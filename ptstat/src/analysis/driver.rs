//! Showing a recording to an [`Analysis`]: its code, thread by thread, with clocks and gaps.

use crate::analysis::{
    Analysis, Scene,
    advice::Advice,
    clock::{Clock, Scale},
    code::Code,
    functions::Functions,
    profile::{Thread, TimeUnit},
};
use libipt::{
    event::{Event, EventKind},
    flow::{Block, Step, Transition},
};
use libipt_recording::{
    Context, Item, Loss, Reader,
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
    pub(crate) advice: Advice,
}

/// What tells threads apart: their ids or, failing that, the stream.
type ThreadKey = Result<(u32, u32), Option<Source>>;

/// One stream of the recording.
#[derive(Clone, Copy, Default)]
struct Lane {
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
    thread_numbers: FxHashMap<ThreadKey, usize>,
    last_names: FxHashMap<(u32, u32), String>,
    /// The stream and thread of the last item.
    current: Option<(Option<Source>, ThreadKey)>,
    lane: Lane,
    other_lanes: FxHashMap<Option<Source>, Lane>,
}

/// The analysis and what it is shown, for the length of one item.
struct Stage<'a, A> {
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
        advice: Advice,
        is_selective: bool,
    ) -> Self {
        let names = threads.iter().map(|it| ((it.pid, it.tid), it.name.to_string()));
        Self {
            code: Code::new(Functions::new(symbolizer)),
            findings: Findings { advice, ..Findings::default() },
            scale,
            is_selective,
            thread_numbers: FxHashMap::default(),
            last_names: names.collect(),
            current: None,
            lane: Lane::default(),
            other_lanes: FxHashMap::default(),
        }
    }

    /// Shows `item`, the last one that `reader` yielded.
    #[inline]
    pub(crate) fn show<A: Analysis>(&mut self, item: &Item, reader: &Reader, analysis: &mut A) {
        let stage = &mut Stage { analysis, reader };
        match *item {
            Item::Step(Step::CacheFull) => {
                self.settle(stage);
                stage.analysis.forget(reader.decoder());
                self.code.forget_blocks();
            }
            Item::Step(step) => self.step(step, stage),
            Item::Error(error) => self.lose(Loss::Error(error), stage),
            Item::Gap(gap) => self.lose(Loss::Gap(gap), stage),
            _ => {}
        }
    }

    /// To be called after the last item.
    pub(crate) fn finish(&mut self, reader: &Reader, analysis: &mut impl Analysis) {
        let stage = &mut Stage { analysis, reader };
        self.charge(stage);
        self.settle(stage);
        stage.analysis.forget(reader.decoder());
    }

    #[inline]
    fn with_scene<A>(
        &mut self,
        stage: &mut Stage<'_, A>,
        act: impl FnOnce(&mut A, &mut Scene<'_>),
    ) {
        let mut scene = Scene {
            decoder: stage.reader.decoder(),
            code: &mut self.code,
            thread: self.lane.thread,
            threads: &self.findings.threads,
        };
        act(stage.analysis, &mut scene);
    }

    fn settle<A: Analysis>(&mut self, stage: &mut Stage<'_, A>) {
        if self.current.is_some() {
            self.with_scene(stage, A::settle);
        }
    }

    #[inline]
    fn step<A: Analysis>(&mut self, step: Step, stage: &mut Stage<'_, A>) {
        self.follow_context(stage);
        let decoder = stage.reader.decoder();
        if self.is_selective {
            let end = std::mem::replace(&mut self.lane.offset, decoder.stream().offset());
            if end != stage.reader.step_offset() {
                // The steps in between were hidden, and so is their time.
                self.lane.clock.stop();
                self.lane.clock.count(decoder.stream().cycles().unwrap_or(0));
            }
        }
        match step {
            Step::Block(block) => self.block(&block, stage),
            Step::Run(_) => self.run(decoder.transitions(), stage),
            Step::Event(event) => self.event(&event, stage),
            Step::Time(tsc) => self.pass_time(tsc, stage),
            _ => self.charge(stage),
        }
        if self.scale.is_some() {
            let (stream, clock) = (decoder.stream(), &mut self.lane.clock);
            if stream.is_enabled() {
                clock.is_running = true;
            } else {
                clock.stop();
            }
            if let Some(cycles) = stream.cycles() {
                self.findings.has_cycles = true;
                clock.count(cycles);
            }
        }
    }

    #[inline]
    fn block<A: Analysis>(&mut self, block: &Block, stage: &mut Stage<'_, A>) {
        if block.instruction_count() != 0 {
            self.with_scene(stage, |analysis, scene| analysis.block(block, scene));
            if self.scale.is_some() {
                self.note_last(block, stage.reader);
                self.charge(stage);
            }
        }
    }

    #[inline]
    fn run<A: Analysis>(&mut self, mut transitions: &[Transition], stage: &mut Stage<'_, A>) {
        let decoder = stage.reader.decoder();
        while self.lane.clock.is_owed()
            && let Some((&first, rest)) = transitions.split_first()
        {
            decoder.blocks(first).for_each(|block| self.block(&block, stage));
            transitions = rest;
        }
        self.with_scene(stage, |analysis, scene| analysis.run(transitions, scene));
        if self.scale.is_some() {
            let last = transitions.iter().rev().find_map(|&it| decoder.blocks(it).last());
            last.inspect(|block| self.note_last(block, stage.reader));
        }
    }

    fn note_last(&mut self, block: &Block, reader: &Reader) {
        if let Some(&last) = self.code.ops(block, reader.decoder()).0.last() {
            self.lane.clock.last = Some(last);
        }
    }

    fn event<A: Analysis>(&mut self, event: &Event, stage: &mut Stage<'_, A>) {
        let is_overflow = event.kind() == EventKind::Overflow;
        if is_overflow {
            self.lose(Loss::Overflow, stage);
        }
        let is_traced = self.lane.clock.is_running || stage.reader.decoder().stream().is_enabled();
        if let Some(tsc) = event.time().filter(|_| is_traced) {
            self.pass_time(tsc, stage);
        }
        if !event.is_status_update() && !is_overflow {
            self.charge(stage);
            self.with_scene(stage, |analysis, scene| analysis.event(event, scene));
        }
    }

    fn pass_time<A: Analysis>(&mut self, tsc: u64, stage: &mut Stage<'_, A>) {
        let Some(scale) = self.scale else { return };
        let now = scale.time(tsc);
        let (first, last) = self.findings.time_span.unwrap_or((now, now));
        self.findings.time_span = Some((first.min(now), last.max(now)));
        self.findings.time_unit = Some(scale.unit());
        if self.lane.clock.advance(tsc, scale) {
            self.tell_time(scale, stage);
        }
    }

    /// Charges the last instruction what the clock is owed.
    #[inline]
    fn charge<A: Analysis>(&mut self, stage: &mut Stage<'_, A>) {
        if let Some(scale) = self.scale.filter(|_| self.lane.clock.is_owed()) {
            self.tell_time(scale, stage);
        }
    }

    fn tell_time<A: Analysis>(&mut self, scale: Scale, stage: &mut Stage<'_, A>) {
        let elapsed = self.lane.clock.collect(scale);
        self.with_scene(stage, |analysis, scene| analysis.elapse(elapsed, scene));
    }

    fn lose<A: Analysis>(&mut self, loss: Loss, stage: &mut Stage<'_, A>) {
        self.follow_context(stage);
        self.lane.clock.stop();
        let reason = match loss {
            Loss::Error(error) => error.kind().to_string(),
            Loss::Gap(gap) => gap.to_string(),
            _ => "overflow".into(),
        };
        self.with_scene(stage, |analysis, scene| analysis.gap(&reason, scene));
    }

    /// Turns to the stream, thread and mappings of the reader's last item.
    #[inline]
    fn follow_context<A: Analysis>(&mut self, stage: &mut Stage<'_, A>) {
        let (context, space) = (stage.reader.context(), stage.reader.space());
        let key = context.thread.as_ref().map(|it| (it.pid, it.tid)).ok_or(context.source);
        if self.current == Some((context.source, key)) && space.is_same_version(&self.code.space) {
            return;
        }
        self.settle(stage);
        self.code.space = space.clone();
        if let Some((source, _)) = self.current.replace((context.source, key)) {
            self.other_lanes.insert(source, self.lane);
        }
        self.lane = self.other_lanes.remove(&context.source).unwrap_or_default();
        let thread = self.thread_number(key, context);
        if std::mem::replace(&mut self.lane.thread, thread) != thread {
            self.lane.clock.last = None;
        }
    }

    fn thread_number(&mut self, key: ThreadKey, context: &Context) -> usize {
        let threads = &mut self.findings.threads;
        *self.thread_numbers.entry(key).or_insert_with(|| {
            let name = match key {
                Ok(ids) => self.last_names.remove(&ids).filter(|name| !name.is_empty()),
                Err(source) => Some(source.map_or("trace".into(), |source| source.to_string())),
            };
            let thread = context.thread.as_ref();
            threads.push(Thread {
                pid: thread.map(|thread| thread.pid),
                tid: thread.map(|thread| thread.tid),
                name: name.unwrap_or_else(|| "[unnamed]".into()),
            });
            threads.len() - 1
        })
    }
}
