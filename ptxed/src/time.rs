//! How times are written.

use crate::flags::Layout;
use libipt_cli::{Failure, Input, Line};
use libipt_recording::Timebase;

#[derive(Clone, Copy)]
pub(crate) enum TimeFormat {
    Tsc,
    /// As `perf script --ns` shows them, and as `--from` and `--to` take them.
    Seconds(Timebase),
}

impl TimeFormat {
    pub(crate) fn new(layout: &Layout, input: &Input) -> Result<Self, Failure> {
        if !layout.seconds {
            return Ok(Self::Tsc);
        }
        let data = input.perf_data();
        let has_time =
            data.is_some_and(|it| it.streams().iter().any(|it| it.first_tsc().is_some()));
        match data.and_then(|data| data.timebase()) {
            Some(timebase) if has_time => Ok(Self::Seconds(timebase)),
            _ => Err(Failure::Usage(
                "--seconds needs a perf.data with TSC packets, which says how its clock relates to \
                 perf's; --time shows the TSC of any trace"
                    .into(),
            )),
        }
    }

    /// Adds the column for `tsc`, which is zero until the trace has told the time.
    #[inline]
    pub(crate) fn write(self, tsc: u64, line: &mut Line<'_>) {
        const SECOND: u64 = 1_000_000_000;
        match self {
            Self::Tsc => line.hex16(tsc),
            Self::Seconds(timebase) => {
                let time = if tsc == 0 { 0 } else { timebase.nanoseconds(tsc) };
                line.str(&format!("{:6}.{:09}", time / SECOND, time % SECOND))
            }
        }
        .str("  ");
    }
}
