//! When the caller is told the time.

use super::Options;

/// Decides when a stream yields [`Step::Time`](super::Step::Time).
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Alarm {
    wake_at: Option<u64>,
    last_reported: Option<u64>,
}

impl Alarm {
    pub(super) fn set(&mut self, tsc: Option<u64>) {
        self.wake_at = tsc;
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
}
