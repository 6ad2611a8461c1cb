//! Telling the errors that speak of wrong code from those that follow from an earlier loss.
//!
//! Both look alike: the code needs one thing and the trace has another. What differs is whether the
//! decoder could still know where it was.

use super::{Input, merge::Start};
use libipt::{
    Error, ErrorKind, Query,
    event::{Event, EventKind},
    flow::Options,
};

/// Why an error came about. From `MissingCode` on, it is a consequence of another loss.
#[doc(hidden)] // internal to the tools, and not a stable API
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// What the error itself says, such as a damaged packet or an address without code.
    Own,
    /// The code is from a jitdump, and its runtime has patched it since.
    PatchedAfterLoad,
    /// The code is not the one that ran.
    WrongCode,
    MissingCode,
    EarlierError,
    Overflow,
    Gap,
    /// The trace starts in the middle of the run, as a snapshot does.
    LateStart,
    /// The recording was made with `notnt`.
    NoTnt,
}

impl Cause {
    pub(super) fn is_consequence(self) -> bool {
        self > Self::WrongCode
    }
}

/// What one piece of trace has lost so far that can lead to errors later.
#[derive(Default)]
pub(super) struct Causes {
    lacks_tnt: bool,
    resyncs: bool,
    keeps_stale_calls: bool,
    has_begun: bool,
    /// The last loss after which the decoder did not know the open calls.
    forgot_calls: Option<Cause>,
    /// The loss since which the walk may be off the true path. Going on at a TIP that the processor
    /// deferred drops TNT bits, and libipt's recovery also keeps stale return addresses.
    astray: Option<Cause>,
}

impl Causes {
    /// The state in which decoding of `stream` begins at `start`.
    pub(super) fn at(input: &Input, options: &Options, stream: usize, start: Start) -> Self {
        let data = input.perf_data();
        let is_late = start.offset != 0
            || data.is_some_and(|it| it.streams()[stream].first_offset != Some(0));
        let after_gap = (start.piece != 0).then_some(Cause::Gap);
        Self {
            lacks_tnt: data.is_some_and(|data| !data.settings().tnt),
            resyncs: options.resync_on_error,
            keeps_stale_calls: !options.resync_cautiously,
            forgot_calls: after_gap.or(is_late.then_some(Cause::LateStart)),
            ..Self::default()
        }
    }

    /// Notes that trace is missing before this piece.
    pub(super) fn start_after(&mut self, cause: Cause) {
        self.forgot_calls.get_or_insert(cause);
    }

    /// Takes in an event, after which tracing `is_on` or off.
    #[inline]
    pub(super) fn pass(&mut self, event: &Event, is_on: bool) {
        if !std::mem::replace(&mut self.has_begun, true) && is_on && event.is_status_update() {
            self.start_after(Cause::LateStart);
        }
        match event.kind() {
            EventKind::Overflow => self.forgot_calls = Some(Cause::Overflow),
            // A PSB+ restates the address, and later returns belong to calls after it.
            _ if event.is_status_update() => self.astray = None,
            EventKind::Enabled { .. } if !self.keeps_stale_calls => self.astray = None,
            _ => {}
        }
    }

    /// The cause of `error`, which in turn may be that of later ones.
    pub(super) fn judge(&mut self, error: &Error) -> Cause {
        let cause = self.cause_of(error);
        let first_cause = match (cause, error.kind()) {
            (Cause::Own, ErrorKind::NoCode { .. }) => Cause::MissingCode,
            (Cause::Own | Cause::WrongCode, _) => Cause::EarlierError,
            _ => cause,
        };
        self.forgot_calls = Some(first_cause);
        // Without TNT packets there are no bits to drop and no compressed returns to mislead.
        let may_stray = self.resyncs && !self.lacks_tnt;
        self.astray = (may_stray && cause != Cause::WrongCode).then_some(first_cause);
        cause
    }

    fn cause_of(&self, error: &Error) -> Cause {
        use ErrorKind as Kind;
        let excuse = match error.kind() {
            // Where the trace itself ends or is damaged, the code is not to blame.
            Kind::Mismatch { found: Query::Nothing, .. } => return Cause::Own,
            Kind::Mismatch { needed: Query::Outcome | Query::Return, .. } if self.lacks_tnt => {
                Some(Cause::NoTnt)
            }
            Kind::ReturnStackEmpty => {
                self.forgot_calls.or(error.is_consequence().then_some(Cause::EarlierError))
            }
            Kind::Mismatch { .. } | Kind::BadCompressedReturn | Kind::EndlessLoop { .. } => {
                self.astray
            }
            // Even a wrong path through the right code meets only real instructions.
            Kind::BadInstruction { .. } => None,
            _ => return Cause::Own,
        };
        excuse.unwrap_or(Cause::WrongCode)
    }
}
