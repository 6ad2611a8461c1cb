//! What an analysis needs of a trace, and the error if the trace lacks it.

use crate::analysis::{counter::Counter, driver::Findings, profile::TimeUnit, sampler::Probe};
use libipt_recording::perf::PerfData;
use std::{fmt, io};

/// Why there is no answer at all. Damage to a trace is no such reason: it is among the
/// [losses](crate::Summary::losses).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The input has no PSB packet, so decoding has nowhere to start.
    NoTrace,
    /// Cycles were asked for, and the trace has no CYC packets.
    NoCycles,
    /// Time was asked for, and the trace has none or it was [turned off](crate::Analyzer::timing).
    NoTime,
    /// Nanoseconds were asked for, and the input does not say how long a tick takes.
    NoFrequency,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoTrace => "the input has no PSB packet, so decoding has nowhere to start",
            Self::NoCycles => "the trace has no CYC packets, so cycles cannot be counted",
            Self::NoTime => "the trace has no timing (TSC packets), or timing was turned off",
            Self::NoFrequency => {
                "the trace does not say how long a tick of its clock takes; set \
                 `clock.nominal_freq` in the input's configuration"
            }
        })
    }
}

impl std::error::Error for Error {}

/// For the exports. It can be had back with [`io::Error::downcast`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::new(io::ErrorKind::InvalidInput, error)
    }
}

/// The clocks without which there is no answer.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Needs {
    pub(crate) cycles: bool,
    pub(crate) nanoseconds: bool,
}

impl Needs {
    pub(crate) fn of(probes: &[Probe]) -> Self {
        let counts = |counter| probes.iter().any(|probe| probe.counter == counter);
        Self { cycles: counts(Some(Counter::Cycles)), nanoseconds: counts(None) }
    }

    pub(crate) fn clocks(self) -> bool {
        self.cycles || self.nanoseconds
    }

    /// Fails before decoding, if a perf.data says that it was recorded without them.
    pub(crate) fn check_settings(self, data: Option<&PerfData>) -> Result<(), Error> {
        match data.map(PerfData::settings) {
            Some(settings) if self.cycles && settings.cyc_threshold.is_none() => {
                Err(Error::NoCycles)
            }
            Some(settings) if self.nanoseconds && !settings.tsc => Err(Error::NoTime),
            _ => Ok(()),
        }
    }

    /// Fails after decoding, if the trace did not have them.
    pub(crate) fn check_findings(self, findings: &Findings) -> Result<(), Error> {
        match findings.time_unit {
            _ if self.cycles && !findings.has_cycles => Err(Error::NoCycles),
            None if self.nanoseconds => Err(Error::NoTime),
            Some(TimeUnit::Ticks) if self.nanoseconds => Err(Error::NoFrequency),
            _ => Ok(()),
        }
    }
}
