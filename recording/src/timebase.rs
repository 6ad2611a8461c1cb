//! Between the time in perf's records and the time-stamp counter in the trace.

use std::ops::RangeInclusive;

/// A TSC packet lacks the counter's top byte, which is not zero after about a year of uptime.
pub(crate) const TSC_PERIOD: u64 = 1 << 56;

/// Converts between perf's nanoseconds, as `perf script --ns` shows them, and the TSC.
///
/// ```
/// use libipt_recording::Timebase;
///
/// let timebase = Timebase::new(1, 4, 1000).unwrap(); // a tick takes 4 / 2¹ ns
/// assert_eq!(timebase.nanoseconds(50), 1100);
/// assert_eq!(timebase.tsc(1100), 50);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timebase {
    shift: u16,
    multiplier: u32,
    zero: u64,
    /// The whole counter at the time that counts as TSC 0 here.
    epoch: u64,
}

impl Timebase {
    /// From the kernel's `time_shift`, `time_mult` and `time_zero`. `None` if the multiplier is 0.
    pub fn new(shift: u16, multiplier: u32, zero: u64) -> Option<Self> {
        (multiplier != 0).then_some(Self { shift, multiplier, zero, epoch: 0 })
    }

    /// The time-stamp counter at a time in nanoseconds. Time 0, which perf gives to what happened
    /// before the recording, is TSC 0, and so is any time before the counter started.
    pub fn tsc(&self, nanoseconds: u64) -> u64 {
        let is_before_start = nanoseconds.wrapping_sub(self.zero).cast_signed() < 0;
        if is_before_start { 0 } else { self.wrapping_tsc(nanoseconds) }
    }

    /// The conversion for a trace that has `packet` in a TSC packet, at a time when the whole
    /// counter was `near` some value.
    pub(crate) fn for_trace(self, packet: u64, near: u64) -> Self {
        let nearest = near.saturating_add(TSC_PERIOD / 2).saturating_sub(packet) / TSC_PERIOD;
        // The counter can be far older than perf's clock, but that clock is never negative.
        let is_possible = |epoch: &u64| self.nanoseconds(epoch | packet).cast_signed() >= 0;
        let mut epochs = (nearest..=0xff).map(|top| top * TSC_PERIOD);
        let epoch = epochs.find(is_possible).unwrap_or(nearest * TSC_PERIOD);
        Self { zero: self.nanoseconds(epoch), epoch, ..self }
    }

    pub(crate) fn tsc_span(&self, nanoseconds: &RangeInclusive<u64>) -> RangeInclusive<u64> {
        self.tsc(*nanoseconds.start())..=self.tsc(*nanoseconds.end())
    }

    /// A value of the whole counter as the trace counts it, without the top byte.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn in_trace(&self, tsc: u64) -> u64 {
        tsc.saturating_sub(self.epoch)
    }

    pub(crate) fn wrapping_tsc(&self, nanoseconds: u64) -> u64 {
        if nanoseconds == 0 {
            return 0;
        }
        let (time, multiplier) = (nanoseconds.wrapping_sub(self.zero), u64::from(self.multiplier));
        let scale = |value: u64| value.unbounded_shl(self.shift.into());
        scale(time / multiplier).wrapping_add(scale(time % multiplier) / multiplier)
    }

    /// The time in nanoseconds at a value of the time-stamp counter.
    pub fn nanoseconds(&self, tsc: u64) -> u64 {
        self.zero.wrapping_add(self.duration(tsc))
    }

    /// How many nanoseconds a number of TSC ticks takes.
    pub fn duration(&self, ticks: u64) -> u64 {
        (u128::from(ticks) * u128::from(self.multiplier)).unbounded_shr(self.shift.into()) as u64
    }
}
