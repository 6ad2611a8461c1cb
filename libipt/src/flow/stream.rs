//! The state of decoding one trace.

use super::{
    Options, Step,
    ahead::Lead,
    fast::Pace,
    placement::Cause,
    return_stack::ReturnStack,
    scan::{Extent, LoopGuard},
};
use crate::{
    Config, Error, Trace,
    code::Code,
    event::{EventDecoder, Next},
    image::Image,
};
use std::{fmt, sync::Arc};

pub(super) type ImageHint = Arc<dyn Fn(u64) -> Option<Image> + Send + Sync>;

/// A trace, its image, and how far decoding it has come.
///
/// One [`Decoder`](super::Decoder) can take turns on several streams, such as those of the CPUs in
/// a recording, and uses what it learnt about the code for all of them.
pub struct Stream {
    pub(super) events: EventDecoder,
    pub(super) state: State,
    /// The first event that has not been used up.
    pub(super) next: Next,
    /// How many events have been used up.
    pub(super) consumed: u64,
    pub(super) code: Code,
    pub(super) walk: Walk,
    /// A step to yield before doing anything else.
    pub(super) queued: Option<Result<Step, Error>>,
    pub(super) alarm: Option<u64>,
    pub(super) reported_time: Option<u64>,
    /// The time of the last event delivered.
    pub(super) event_ticks: u64,
    /// The value of `consumed` at which the last resynchronisation stopped.
    pub(super) resynced_at: Option<u64>,
    pub(super) last_error_ip: Option<u64>,
    /// The PSB of the last synchronisation.
    pub(super) synced_at: u64,
    pub(super) coverage: Coverage,
    /// The search for a PSB ends here.
    pub(super) search_limit: u64,
    pub(super) pace: Pace,
    pub(super) lead: Lead,
    pub(super) image_hint: Option<ImageHint>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// Nothing has been read. Decoding starts at the first PSB from this offset on.
    New(u64),
    Walking,
    /// An error at this offset calls for the next PSB.
    Searching(u64),
    /// An error at this offset calls for the next known address.
    Resyncing(u64),
    Done,
}

/// The state of the traced processor and of the walk, which synchronising resets.
#[derive(Clone, Debug, Default)]
pub(super) struct Walk {
    /// The next instruction. While tracing is off: where it would count as resumed.
    pub(super) ip: u64,
    pub(super) is_on: bool,
    pub(super) is_speculative: bool,
    pub(super) stack: ReturnStack,
    pub(super) lost_calls: LostCalls,
    pub(super) last_block: Option<Extent>,
    /// Set while events that the last instruction caused are being delivered: their kinds so far.
    pub(super) causes: Option<Causes>,
    pub(super) owes_empty_block: bool,
    /// A walk has arrived at the address of the next event, a disable.
    pub(super) has_arrived: bool,
    /// Instructions since the last point that a TRIG packet can count from.
    pub(super) since_anchor: Option<u64>,
    /// The last thing done was a branch that used up its packet.
    pub(super) has_just_branched: bool,
    /// The time of the last event used up, TNT and TIP included.
    pub(super) consumed_ticks: u64,
    pub(super) loop_guard: LoopGuard,
}

/// Whether calls and returns have gone unseen since the last PSB+. The processor compresses no
/// return whose call came before that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LostCalls {
    #[default]
    None,
    ToOverflow,
    ToError,
}

impl Walk {
    /// libipt keeps the stack, whose addresses may be stale from here on.
    pub(super) fn lose_calls(&mut self, cause: LostCalls, options: &Options) {
        self.lost_calls = self.lost_calls.max(cause);
        if options.is_cautious() {
            self.stack = ReturnStack::default();
        }
    }
}

/// A set of [`Cause`]s.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Causes(u8);

impl Causes {
    pub(super) fn with(self, cause: Cause) -> Self {
        Self(self.0 | 1 << cause as u8)
    }

    pub(super) fn contains(self, cause: Cause) -> bool {
        self.0 & 1 << cause as u8 != 0
    }
}

/// Which parts of a trace have not been decoded, so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// The offset of the first PSB. What lies before it cannot be decoded.
    pub first_psb: Option<u64>,
    /// The bytes passed over between errors and the points at which decoding went on.
    pub skipped_bytes: u64,
    /// Where the trace ends inside a packet or a PSB+ header.
    pub cut_off_at: Option<u64>,
}

impl Stream {
    /// A stream at the start of `trace`, whose code is in `image`.
    pub fn new(trace: impl Into<Trace>, config: &Config, image: Image) -> Self {
        Self::with_events(EventDecoder::new(trace, config), image)
    }

    pub(super) fn with_events(events: EventDecoder, image: Image) -> Self {
        Self {
            events,
            state: State::New(0),
            next: Next::End { offset: 0, inside_packet: false },
            consumed: 0,
            code: Code { image, ..Code::default() },
            walk: Walk::default(),
            queued: None,
            alarm: None,
            reported_time: None,
            event_ticks: 0,
            resynced_at: None,
            last_error_ip: None,
            synced_at: 0,
            coverage: Coverage::default(),
            search_limit: u64::MAX,
            pace: Pace::default(),
            lead: Lead::new(),
            image_hint: None,
        }
    }

    /// Starts at the first PSB at or after `offset`, knowing nothing of what came before.
    #[must_use]
    pub fn start_at(mut self, offset: u64) -> Self {
        self.state = State::New(offset);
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
        &self.code.image
    }

    /// How far the trace has been read: the [offset](crate::event::Event::offset) of the next
    /// event that the walk will use.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.next.offset()
    }

    /// The time of the next event that the walk will use, if it is known.
    pub fn next_time(&self) -> Option<u64> {
        match &self.next {
            Next::Event(event) => event.time(),
            _ => None,
        }
    }

    /// The [time](crate::event::Event::ticks) of the last event yielded; zero before the first.
    #[inline]
    pub fn event_ticks(&self) -> u64 {
        self.event_ticks
    }

    /// The core cycles that the CYC packets read so far have counted. `None` if there was none, or
    /// without [`Options::track_time`](super::Options::track_time).
    pub fn cycles(&self) -> Option<u64> {
        self.events.timing.cycles.filter(|_| self.events.timing.is_tracked)
    }

    /// Whether tracing is on after the last step.
    pub fn is_enabled(&self) -> bool {
        self.walk.is_on
    }

    /// Whether code now runs inside a transaction, which may yet be rolled back.
    #[inline]
    pub fn is_speculative(&self) -> bool {
        self.walk.is_speculative
    }

    /// Which parts of the trace have not been decoded, so far.
    pub fn coverage(&self) -> Coverage {
        self.coverage
    }

    /// Reads packets as `options` ask from here on.
    pub(super) fn adopt(&mut self, options: &Options) {
        self.events.timing.set_tracked(options.track_time);
        self.events.reports_interrupt_flag = options.iflags;
        self.events.tolerates_lost_psbend = options.resync_on_error;
    }

    /// Uses up the next event.
    #[inline]
    pub(super) fn advance(&mut self) {
        if let Next::Event(event) = &self.next {
            self.walk.consumed_ticks = event.stamp.ticks;
        }
        self.walk.loop_guard = LoopGuard::default();
        self.walk.has_arrived = false;
        self.consumed += 1;
        self.next = self.events.pull();
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("offset", &self.offset()).finish_non_exhaustive()
    }
}
