//! The flow decoder that users hold.

use super::{
    Block, Detail, Mark, Options, Run, Stats, Step, Stream, Transition,
    ahead::Ahead,
    cache::{Cache, ContextId},
    fast::{self, Track},
    marks::Marks,
    run::RunStart,
    stream::Turn,
};
use crate::{Error, code::Instruction, event::Event, image::Image};
use std::ops::Range;

/// Decodes a [`Stream`] into [`Step`]s, and remembers the code that it has met.
#[derive(Debug)]
pub struct Decoder {
    stream: Stream,
    cache: Cache,
    track: Box<Track>,
    marks: Marks,
    ahead: Ahead,
    /// That of the last run, which says where shared blocks lie.
    context: ContextId,
    /// [`Step::CacheFull`] has been yielded.
    must_clear: bool,
    step_offset: u64,
    stats: Stats,
}

impl Decoder {
    /// A decoder for `stream`.
    pub fn new(mut stream: Stream, options: Options) -> Self {
        let cache = Cache::new(options);
        stream.adopt(cache.options());
        let ahead = Ahead::new(cache.options());
        Self {
            stream,
            cache,
            track: Box::default(),
            marks: Marks::default(),
            ahead,
            context: ContextId::default(),
            must_clear: false,
            step_offset: 0,
            stats: Stats::default(),
        }
    }

    /// The stream being decoded, which knows the state after the last step.
    #[inline]
    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Turns to `stream`, and returns the last one, which can be turned to again later.
    ///
    /// The stream may come from a decoder with other options. If that did not track the time, the
    /// stream has none until its next TSC packet.
    pub fn swap_stream(&mut self, mut stream: Stream) -> Stream {
        stream.adopt(self.cache.options());
        std::mem::replace(&mut self.stream, stream)
    }

    /// Looks code up in `image` from the next step on.
    pub fn set_image(&mut self, image: Image) {
        self.stream.set_image(image);
    }

    /// Asks for one [`Step::Time`] before the first code of the stream whose branch or event has
    /// the time `tsc` or later. `None` withdraws the request.
    pub fn wake_at(&mut self, tsc: Option<u64>) {
        self.stream.wake_at(tsc);
    }

    /// Makes a step, and no [mark](Self::marks), of each event that ends outside these
    /// `times`, and of each time before them. An event without a time has the time zero.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[inline]
    pub fn limit_marks(&mut self, times: Range<u64>) {
        self.stream.limit_marks(times);
    }

    /// [`Options::threads`].
    #[doc(hidden)] // shared with ptstat, and not a stable API
    pub fn threads(&self) -> usize {
        self.cache.options().threads
    }

    /// The stream's [offset](Stream::offset) at the start of the last step.
    #[inline]
    pub fn step_offset(&self) -> u64 {
        self.step_offset
    }

    /// What the decoder has done so far.
    pub fn stats(&self) -> Stats {
        self.cache.complete(Stats { memory: self.ahead.workers_memory(), ..self.stats })
    }

    /// The instructions of `block`.
    ///
    /// # Panics
    /// May panic if the block is from another decoder or from before a [`Step::CacheFull`].
    pub fn instructions(&self, block: &Block) -> impl Iterator<Item = Instruction> + use<'_> {
        self.cache.graph().instructions(block)
    }

    /// The transitions of the last step, in order. Empty unless that was a [`Step::Run`] and the
    /// detail is [`Detail::Transitions`].
    #[inline]
    pub fn transitions(&self) -> &[Transition] {
        self.track.transitions()
    }

    /// The events and times inside the last step, in order. There are none unless that was a
    /// [`Step::Run`] and [`Options::marks`] is set. With
    /// [`Detail::Counts`] all have the place zero.
    #[inline]
    pub fn marks(&self) -> impl Iterator<Item = Mark> + use<'_> {
        self.marks.iter::<true>(self.transitions(), self.cache.paths())
    }

    /// The same at less cost, where each mark of the clocks has the place of the event before it.
    #[doc(hidden)] // shared with ptstat, and not a stable API
    #[inline]
    pub fn unplaced_marks(&self) -> impl Iterator<Item = Mark> + use<'_> {
        self.marks.iter::<false>(self.transitions(), self.cache.paths())
    }

    /// The events among the [marks](Self::marks), at less cost.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[inline]
    pub fn marked_events(&self) -> impl Iterator<Item = Event> + use<'_> {
        self.marks.events()
    }

    /// The time after all [marks](Self::marks), if times are marked and no event comes last.
    #[doc(hidden)] // shared with libipt-recording, and not a stable API
    #[inline]
    pub fn marked_time(&self) -> Option<u64> {
        self.marks.time_of_last_branch()
    }

    /// How many transitions the decoder knows; every index is below this.
    #[inline]
    pub fn transition_count(&self) -> usize {
        self.cache.paths().len()
    }

    /// The transition with this [index](Transition::index), if there is one.
    #[inline]
    pub fn transition(&self, index: usize) -> Option<Transition> {
        (index < self.transition_count()).then_some(Transition(index as u32))
    }

    /// The blocks of `transition`, in order.
    ///
    /// With [`Options::share_code`] they keep their distances from each other, and lie where the
    /// image of the last run has them. The addresses of a transition that was not in that run may
    /// be another image's, but its [instructions](Self::instructions) are right.
    ///
    /// # Panics
    /// May panic if the transition is from another decoder or from before a [`Step::CacheFull`].
    #[inline]
    pub fn blocks(&self, transition: Transition) -> impl ExactSizeIterator<Item = Block> + use<'_> {
        let hops = self.cache.paths().hops(transition).iter();
        hops.map(|hop| self.cache.graph().block(self.context, hop.node(), hop.taken()))
    }

    /// Goes on from the same place in the fastest way that lists transitions. A cache is made for
    /// one detail, so the code is learnt again.
    pub(super) fn for_transitions(self) -> Self {
        let options = Options { detail: Detail::Transitions, marks: true, ..*self.cache.options() };
        Self::new(self.stream, options)
    }

    #[inline]
    pub(super) fn cache_id(&self) -> u64 {
        self.cache.id()
    }

    /// Moves the stream over the run from `start`. `None` if the walker must take the next step.
    #[inline]
    fn run(&mut self, start: &RunStart) -> Option<Run> {
        let Self { stream, cache, track, marks, ahead, stats, .. } = self;
        let run = ahead.take_run(start, stream, cache, track, marks, stats).or_else(|| {
            let run = fast::run(stream, start, ahead.limit(start), cache, track, marks)?;
            stats.runs_replayed += 1;
            Some(run)
        })?;
        if !track.transitions().is_empty() {
            self.context = track.context();
            cache.graph_mut().pin(self.context);
        }
        Some(run)
    }
}

impl Iterator for Decoder {
    type Item = Result<Step, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.track.clear_transitions();
        self.marks.clear();
        if std::mem::take(&mut self.must_clear) {
            self.ahead.stop_own_lanes(&self.cache);
            self.cache.clear();
            self.stats.cache_clears += 1;
        } else if self.cache.is_full() {
            self.must_clear = true;
            return Some(Ok(Step::CacheFull));
        }
        loop {
            match self.stream.step(&mut self.cache) {
                Turn::Step(step, offset) => {
                    if let Ok(Step::Event(event)) = &step {
                        self.stream.count_event(event);
                    }
                    self.step_offset = offset;
                    return Some(step);
                }
                Turn::Run(start) => {
                    self.step_offset = self.stream.offset();
                    if let Some(run) = self.run(&start) {
                        return Some(Ok(Step::Run(run)));
                    }
                }
                Turn::End => {
                    self.step_offset = self.stream.offset();
                    self.ahead.forget(&self.stream);
                    return None;
                }
            }
        }
    }
}
