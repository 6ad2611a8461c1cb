//! Tying the time in the trace, which lacks the TSC's top byte, to that of the records.

use super::Stream;
use crate::{Timebase, timebase::TSC_PERIOD};
use std::ops::RangeInclusive;

pub(crate) struct TraceClock {
    /// The conversion for the values in TSC packets.
    pub(crate) timebase: Option<Timebase>,
    /// The trace has time stamps.
    pub(crate) is_timed: bool,
    /// The TSC's top byte changes during the recording.
    pub(crate) wraps: bool,
}

impl TraceClock {
    /// `timebase` is for the whole TSC, of which the recording took about the values in `span`.
    pub(crate) fn new(
        timebase: Option<Timebase>,
        span: Option<RangeInclusive<u64>>,
        streams: &[Stream],
    ) -> Self {
        let (start, end) = span.map_or((0, 0), RangeInclusive::into_inner);
        let first_tsc = streams.iter().filter_map(Stream::first_tsc).min();
        let timebase =
            timebase.map(|it| it.for_trace(first_tsc.unwrap_or(start % TSC_PERIOD), start));
        // A span of many days comes from a damaged record.
        let is_plausible = end.wrapping_sub(start) < TSC_PERIOD >> 6;
        let wraps = timebase.zip(first_tsc).is_some_and(|(timebase, _)| {
            let is_after_wrap = |tsc| timebase.in_trace(tsc) >= TSC_PERIOD;
            let starts_before =
                |stream: &Stream| stream.first_tsc().is_some_and(|tsc| tsc >= TSC_PERIOD / 2);
            is_after_wrap(end)
                || start / TSC_PERIOD != end / TSC_PERIOD && streams.iter().any(starts_before)
        });
        Self { timebase, is_timed: first_tsc.is_some(), wraps: wraps && is_plausible }
    }

    /// The conversion, if the time in the trace can tell which records apply.
    pub(crate) fn for_history(&self) -> Option<Timebase> {
        self.timebase.filter(|_| self.is_timed && !self.wraps)
    }
}
