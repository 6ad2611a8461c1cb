//! The time of events.

use crate::{
    ErrorKind,
    packet::Packet,
    time::{Calibration, Clock, ClockConfig},
};

/// A time in TSC ticks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp {
    pub(crate) ticks: u64,
    /// A TSC packet came before it.
    pub(crate) is_absolute: bool,
}

/// Calibration and clock together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    config: ClockConfig,
    calibration: Calibration,
    clock: Clock,
    /// Without this, events have no time, and MTC and CYC packets may be passed over.
    pub(crate) is_tracked: bool,
    /// The sum of all CYC packets, if there were any.
    pub(crate) cycles: Option<u64>,
}

impl Timing {
    pub(super) fn new(config: ClockConfig) -> Self {
        let (calibration, clock) = Default::default();
        Self { config, calibration, clock, is_tracked: true, cycles: None }
    }

    /// The same without what packets have said about the time.
    pub(super) fn forgotten(self) -> Self {
        Self { calibration: Calibration::default(), clock: Clock::default(), ..self }
    }

    /// An untracked clock has missed packets, so it knows no time until the next TSC.
    pub(crate) fn set_tracked(&mut self, is_tracked: bool) {
        if is_tracked != self.is_tracked {
            *self = Self { is_tracked, ..self.forgotten() };
        }
    }

    #[inline]
    pub(crate) fn stamp(&self) -> Stamp {
        if !self.is_tracked {
            return Stamp::default();
        }
        Stamp { ticks: self.clock.now(), is_absolute: self.clock.tsc().is_some() }
    }

    /// Takes a timing packet or an OVF. MTC and CYC packets never fail: missing clock parameters
    /// make the time coarse, which is no reason to lose instructions.
    #[inline]
    pub(crate) fn update(&mut self, packet: &Packet, in_header: bool) -> Result<(), ErrorKind> {
        if let Packet::Cyc(cycles) = *packet {
            self.cycles = Some(self.cycles.unwrap_or(0).saturating_add(cycles));
        }
        let unless_coarse = |result: Result<(), ErrorKind>| match result {
            Err(ErrorKind::NoCrystalRatio | ErrorKind::NoCalibration) => Ok(()),
            other => other,
        };
        unless_coarse(self.calibration.update(packet, in_header, &self.config))?;
        unless_coarse(self.clock.update(packet, self.calibration.ratio(), &self.config))
    }
}
