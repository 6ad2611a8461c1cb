//! `--min-time`, and what it needs of a trace.

use super::job::Job;
use crate::analysis::{
    advice::Advice,
    driver::Findings,
    needs::{Error, Needs},
    profile::TimeUnit,
};
use libipt_cli::{Failure, flags::nanoseconds};
use std::str::FromStr;

const NEEDS: Needs = Needs { cycles: false, nanoseconds: true };

/// In nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MinTime(u64);

impl FromStr for MinTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match nanoseconds(text)? {
            1.. if !text.ends_with('s') => Err("the time needs a unit: ns, us, ms or s".into()),
            time => Ok(Self(time)),
        }
    }
}

impl MinTime {
    /// The shortest time to show. Fails if the recording says that it has no timing.
    pub(crate) fn for_job(flag: Option<Self>, job: &Job<'_>) -> Result<u64, Failure> {
        let Some(Self(time @ 1..)) = flag else { return Ok(0) };
        NEEDS.check_settings(job.perf_data()).map_err(|error| refusal(error, job.advice()))?;
        // Without a frequency, the trace is only read to learn what to ask the user for.
        Ok(if job.time_unit() == TimeUnit::Ticks { u64::MAX } else { time })
    }

    /// Fails if the trace turned out to have no nanoseconds.
    pub(crate) fn check(flag: Option<Self>, findings: &Findings) -> Result<(), Failure> {
        let Some(Self(1..)) = flag else { return Ok(()) };
        NEEDS.check_findings(findings).map_err(|error| refusal(error, findings.advice))
    }
}

fn refusal(error: Error, advice: Advice) -> Failure {
    let reason = if error == Error::NoFrequency { advice.no_frequency } else { advice.no_time };
    Failure::Fatal(format!("--min-time cannot be applied: {reason}"))
}
