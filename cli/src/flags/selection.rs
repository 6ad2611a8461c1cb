//! Flags that select a part of a recording.

use super::{fixed_point, number};
use crate::{Failure, Input};
use libipt_recording::{
    Selection,
    perf::{PerfData, Stream},
};

/// Which threads, CPUs and time to look at.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Selection")]
pub struct SelectionFlags {
    /// Only these processes of a perf.data
    #[arg(long, value_name = "PID,...", value_parser = ids)]
    pid: Option<Ids>,
    /// Only these threads of a perf.data
    #[arg(long, value_name = "TID,...", value_parser = ids)]
    tid: Option<Ids>,
    /// Only these CPUs of a perf.data
    #[arg(long, value_name = "CPU,...", value_parser = ids)]
    on_cpu: Option<Ids>,
    /// Start at a TSC (0x5000), perf's time (641.2568) or a time into the trace (+1.5ms)
    #[arg(long, value_name = "TIME", value_parser = time_value)]
    from: Option<TimeValue>,
    /// Stop after this time
    #[arg(long, value_name = "TIME", value_parser = time_value)]
    to: Option<TimeValue>,
}

/// Numbers with commas between them.
type Ids = Vec<u32>;

fn ids(text: &str) -> Result<Ids, String> {
    text.split(',').map(number).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum TimeValue {
    Tsc(u64),
    /// Nanoseconds on perf's clock.
    Perf(u64),
    /// Nanoseconds since the first time in the trace.
    SinceStart(u64),
}

fn time_value(text: &str) -> Result<TimeValue, String> {
    match text.strip_prefix('+') {
        Some(duration) => nanoseconds(duration).map(TimeValue::SinceStart),
        None if text.contains('.') || text.ends_with('s') => nanoseconds(text).map(TimeValue::Perf),
        None => number(text).map(TimeValue::Tsc),
    }
}

/// Parses a time such as `1.5ms`; without a unit it is in seconds.
pub fn nanoseconds(text: &str) -> Result<u64, String> {
    let units = [("ns", 0), ("us", 3), ("µs", 3), ("ms", 6), ("s", 9)];
    let with_unit =
        units.iter().find_map(|(unit, places)| Some((text.strip_suffix(unit)?, *places)));
    let (value, places) = with_unit.unwrap_or((text, 9));
    fixed_point(value, places)
        .ok_or_else(|| "expected a time such as 2.5s, 10ms, 300us or 50ns".into())
}

impl SelectionFlags {
    /// What the flags select of `input`, of which a raw one `has_processes` only with sideband.
    pub fn resolve(&self, input: &Input, has_processes: bool) -> Result<Selection, Failure> {
        let data = input.perf_data();
        let names_ids =
            self.tid.is_some() || self.on_cpu.is_some() || self.pid.is_some() && !has_processes;
        if names_ids && data.is_none() {
            let message = "--pid, --tid and --on-cpu need a perf.data, not a raw trace";
            return Err(Failure::Usage(message.into()));
        }
        let mut selection = Selection::default();
        selection.pids = self.pid.clone().unwrap_or_default();
        selection.tids = self.tid.clone().unwrap_or_default();
        selection.cpus = self.on_cpu.clone().unwrap_or_default();
        // An empty trace is reported as such later, which says more than that it has no time.
        if input.size() == Some(0) {
            return Ok(selection);
        }
        let (from, to) = self.window_in_trace(data);
        selection.from = from.map(|time| time.tsc(data)).transpose()?;
        selection.to = to.map(|time| time.tsc(data)).transpose()?;
        if selection.to.is_some_and(|to| Some(to) < selection.from) {
            return Err(Failure::Usage("the time of --to lies before that of --from".into()));
        }
        Ok(selection)
    }

    /// `--from` and `--to`, with values of the whole TSC cut down to the 56 bits of a TSC packet.
    fn window_in_trace(&self, data: Option<&PerfData>) -> (Option<TimeValue>, Option<TimeValue>) {
        const TOP_BYTE: u64 = 0xff << 56;
        // Where the recording does not tell the top byte, it is that of --from.
        let assumed = if let Some(TimeValue::Tsc(from)) = self.from { from & TOP_BYTE } else { 0 };
        let cut = |time| match (time, data.and_then(PerfData::timebase)) {
            (TimeValue::Tsc(tsc), _) if tsc & TOP_BYTE == 0 => time,
            (TimeValue::Tsc(tsc), Some(timebase)) => TimeValue::Tsc(timebase.in_trace(tsc)),
            (TimeValue::Tsc(tsc), None) => TimeValue::Tsc(tsc.saturating_sub(assumed)),
            _ => time,
        };
        (self.from.map(cut), self.to.map(cut))
    }
}

impl TimeValue {
    fn tsc(self, data: Option<&PerfData>) -> Result<u64, Failure> {
        let start = data.map(|data| data.streams().iter().filter_map(Stream::first_tsc).min());
        if start == Some(None) {
            let remedy = match data.is_some_and(PerfData::is_bundle) {
                true => "trace with lldb's `--tsc`",
                false => "record with `-e intel_pt/tsc=1/`",
            };
            return Err(Failure::Fatal(format!(
                "--from and --to need time in the trace; {remedy}"
            )));
        }
        match (self, data.and_then(PerfData::timebase).zip(start.flatten())) {
            (Self::Tsc(tsc), _) => Ok(tsc),
            (Self::Perf(time), Some((timebase, start))) => {
                // perf's clock may have started after the TSC, or long before it.
                let is_early = time < timebase.nanoseconds(start);
                Ok(Some(timebase.tsc(time)).filter(|&tsc| !is_early || tsc <= start).unwrap_or(0))
            }
            (Self::SinceStart(0), Some((_, start))) => Ok(start),
            (Self::SinceStart(time), Some((timebase, start))) => {
                Ok(timebase.tsc(timebase.nanoseconds(start).saturating_add(time)).max(start))
            }
            (_, None) => Err(Failure::Usage(
                "this trace does not say how long a tick takes, so give --from and --to as TSC \
                 values, such as 0x5000"
                    .into(),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_tsc_unless_it_has_a_point_or_a_unit() {
        assert_eq!(time_value("0x5000"), Ok(TimeValue::Tsc(0x5000)));
        assert_eq!(time_value("641"), Ok(TimeValue::Tsc(641)));
        assert_eq!(time_value("641s"), Ok(TimeValue::Perf(641_000_000_000)));
        assert_eq!(time_value("9999641.256845844"), Ok(TimeValue::Perf(9_999_641_256_845_844)));
        assert_eq!(time_value("+1.5ms"), Ok(TimeValue::SinceStart(1_500_000)));
        assert_eq!(time_value("+.5ns"), Ok(TimeValue::SinceStart(0)));
        for text in ["", "s", "+", "1.2.3", "-1s", "1h", "99999999999s"] {
            assert!(time_value(text).is_err(), "{text}");
        }
    }
}
