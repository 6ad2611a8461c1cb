//! Turning the time stamps and cycle counts of a stream into what its code is charged.

use crate::analysis::{Elapsed, code::Op, profile::TimeUnit};
use libipt_recording::Timebase;

/// An estimated time can run ahead of the next exact one. A step back of more ticks than this is
/// something else, such as damage, and the clock follows it.
const LARGEST_CORRECTION: u64 = 1 << 20;

/// How long a tick of the time-stamp counter takes.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Scale {
    Recorded(Timebase),
    /// The counter runs at this multiple of the 100 MHz bus clock.
    Nominal(u8),
    Unknown,
}

impl Scale {
    pub(crate) fn new(timebase: Option<Timebase>, nominal_freq: u8) -> Self {
        match (timebase, nominal_freq) {
            (Some(timebase), _) => Self::Recorded(timebase),
            (None, 0) => Self::Unknown,
            (None, ratio) => Self::Nominal(ratio),
        }
    }

    #[inline]
    pub(crate) fn unit(self) -> TimeUnit {
        if matches!(self, Self::Unknown) { TimeUnit::Ticks } else { TimeUnit::Nanoseconds }
    }

    #[inline]
    pub(crate) fn time(self, tsc: u64) -> u64 {
        match self {
            Self::Recorded(timebase) => timebase.nanoseconds(tsc),
            Self::Nominal(ratio) => tsc.saturating_mul(10) / u64::from(ratio),
            Self::Unknown => tsc,
        }
    }
}

/// The clocks of one stream.
///
/// A time stamp belongs to the branch that ends the next block. So what has passed is owed until
/// that block has been shown, and is charged to its last instruction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Clock {
    tsc: Option<u64>,
    /// That on the [`Scale`].
    now: u64,
    cycles: u64,
    /// Time and cycles count only from a point at which tracing was on.
    is_running: bool,
    owed_time: u64,
    owed_cycles: u64,
    pub(crate) last: Option<Op>,
}

impl Clock {
    /// Whether `tsc` would be a jump, which no code is charged for.
    #[inline]
    pub(crate) fn would_jump(&self, tsc: u64) -> bool {
        let before = self.tsc.filter(|_| self.is_running);
        before.is_none_or(|before| before.saturating_sub(tsc) > LARGEST_CORRECTION)
    }

    /// Moves on to `tsc`, which is the time `now`. Returns whether that was a jump.
    #[inline]
    pub(crate) fn advance(&mut self, tsc: u64, now: u64) -> bool {
        let is_jump = self.would_jump(tsc);
        if is_jump || Some(tsc) >= self.tsc {
            let passed = if is_jump { 0 } else { now.saturating_sub(self.now) };
            self.owed_time = self.owed_time.saturating_add(passed);
            self.tsc = Some(tsc);
            self.now = now;
        }
        is_jump
    }

    #[inline]
    pub(crate) fn is_running(&self) -> bool {
        self.is_running
    }

    /// Tracing `is_on` or off after a step.
    #[inline]
    pub(crate) fn set_running(&mut self, is_on: bool) {
        if is_on {
            self.is_running = true;
        } else {
            self.stop();
        }
    }

    /// Takes in the stream's sum of cycles.
    #[inline]
    pub(crate) fn count(&mut self, cycles: u64) {
        let passed = cycles.saturating_sub(std::mem::replace(&mut self.cycles, cycles));
        if self.is_running {
            self.owed_cycles = self.owed_cycles.saturating_add(passed);
        }
    }

    #[inline]
    pub(crate) fn is_owed(&self) -> bool {
        self.owed_time != 0 || self.owed_cycles != 0
    }

    #[inline]
    fn now(&self, scale: Scale) -> Option<(u64, TimeUnit)> {
        self.tsc.map(|_| (self.now, scale.unit()))
    }

    /// The time now, and the time and cycles that are owed.
    #[inline]
    pub(crate) fn take(&mut self, scale: Scale) -> (Option<(u64, TimeUnit)>, u64, u64) {
        let (time, cycles) = (&mut self.owed_time, &mut self.owed_cycles);
        let (time, cycles) = (std::mem::take(time), std::mem::take(cycles));
        (self.now(scale), time, cycles)
    }

    /// The time now, with what is owed if there is an instruction to charge.
    pub(crate) fn collect(&mut self, scale: Scale) -> Elapsed {
        let (now, time, cycles) = match self.last {
            Some(_) => self.take(scale),
            None => (self.now(scale), 0, 0),
        };
        Elapsed { now, time, cycles, last: self.last }
    }

    /// Stops the clocks where tracing stops or trace is missing.
    pub(crate) fn stop(&mut self) {
        *self = Self { tsc: self.tsc, now: self.now, cycles: self.cycles, ..Self::default() };
    }
}

/// Tells how much time passes on a thread while it is not traced.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RealClock {
    /// How far all its time adds up. The clock of another CPU may be a little behind that.
    now: Option<u64>,
}

impl RealClock {
    /// Moves on to `now`, and returns how much of the step was not `traced`.
    #[inline]
    pub(crate) fn advance(&mut self, now: Option<(u64, TimeUnit)>, traced: u64) -> u64 {
        let Some((now, _)) = now else { return 0 };
        let reached = self.now.map_or(now, |before| before.saturating_add(traced));
        self.now = Some(reached.max(now));
        now.saturating_sub(reached)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn now(&self) -> Option<u64> {
        self.now
    }
}
