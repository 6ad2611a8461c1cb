//! When the caller is told the time, and must see each event as a step.

use super::{Options, marks::Bounds};
use std::ops::Range;

/// Runs are no longer taken through events once one in five has had to be a step.
const COST_OF_MISS: u8 = 4;
const TOO_MANY_MISSES: u8 = 4 * COST_OF_MISS;

/// Decides when a stream yields [`Step::Time`](super::Step::Time), and at which times a run ends.
#[derive(Clone, Debug)]
pub(super) struct Alarm {
    wake_at: Option<u64>,
    last_reported: Option<u64>,
    /// See [`Decoder::limit_marks`](super::Decoder::limit_marks).
    marks_within: Range<u64>,
    /// Rises with each event that a run cannot go through, and falls with the others.
    misses: u8,
}

impl Default for Alarm {
    fn default() -> Self {
        Self { wake_at: None, last_reported: None, marks_within: 0..u64::MAX, misses: 0 }
    }
}

impl Alarm {
    /// One that never rings, but expects as much of events as this does.
    pub(super) fn fork(&self) -> Self {
        Self { misses: self.misses, ..Self::default() }
    }

    pub(super) fn set(&mut self, tsc: Option<u64>) {
        self.wake_at = tsc;
    }

    pub(super) fn limit_marks(&mut self, times: Range<u64>) {
        self.marks_within = times;
    }

    #[inline]
    pub(super) fn is_due(&self, now: u64) -> bool {
        self.wake_at.is_some_and(|tsc| tsc <= now)
    }

    /// Whether `now` must be reported before the code that comes next. It counts as reported then.
    #[inline]
    pub(super) fn rings(&mut self, now: u64, options: &Options) -> bool {
        let is_news = options.report_time && self.last_reported != Some(now);
        let is_due = self.wake_at.take_if(|tsc| *tsc <= now).is_some();
        if is_news || is_due {
            self.last_reported = Some(now);
        }
        is_news || is_due
    }

    #[inline]
    pub(super) fn last_reported(&self) -> Option<u64> {
        self.last_reported
    }

    /// The marks of a run have reported the times up to this.
    #[inline]
    pub(super) fn set_reported(&mut self, time: Option<u64>) {
        self.last_reported = time;
    }

    #[inline]
    pub(super) fn bounds(&self, options: &Options) -> Bounds {
        let earliest = if options.marks_time() { self.marks_within.start } else { 0 };
        let all = earliest..self.wake_at.unwrap_or(u64::MAX);
        Bounds { all, events: self.marks_within.clone() }
    }

    /// Whether a batch is likely to get far past an event. If not, it is wasted work to
    /// take in the packets after one.
    #[inline]
    pub(super) fn expects_to_pass_events(&self) -> bool {
        self.misses < TOO_MANY_MISSES
    }

    /// Notes an event at `time` that was a step, and is of a kind that could have been a mark.
    #[inline]
    pub(super) fn count_step(&mut self, time: u64) {
        match self.marks_within.contains(&time) && !self.is_due(time) {
            true => self.count_marked(1),
            false => self.count_miss(),
        }
    }

    #[inline]
    pub(super) fn count_miss(&mut self) {
        self.misses = (self.misses + COST_OF_MISS).min(2 * TOO_MANY_MISSES);
    }

    /// Notes so many events inside a run.
    #[inline]
    pub(super) fn count_marked(&mut self, events: usize) {
        self.misses = usize::from(self.misses).saturating_sub(events) as u8;
    }
}
