//! The time of events.

use crate::{
    ErrorKind,
    packet::Packet,
    time::{Calibration, Clock, ClockConfig},
};

/// A time, and how well it is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stamp {
    /// The time in TSC ticks.
    pub ticks: u64,
    /// A TSC packet came before it. Otherwise it is counted from zero.
    pub is_absolute: bool,
    /// How many CYC packets since the last TSC or MTC it lacks, for want of a calibration.
    pub lost_cyc: u32,
}

/// Calibration and clock together.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Timing {
    config: ClockConfig,
    calibration: Calibration,
    clock: Clock,
    /// Without this, events have no time, and MTC and CYC packets may be passed over.
    is_tracked: bool,
    /// The sum of all CYC packets, if there were any.
    cycles: Option<u64>,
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
        let is_absolute = self.clock.tsc().is_some();
        Stamp { ticks: self.clock.now(), is_absolute, lost_cyc: self.clock.lost_cyc() }
    }

    #[inline]
    pub(crate) fn counted_cycles(&self) -> Option<u64> {
        self.cycles.filter(|_| self.is_tracked)
    }

    #[inline]
    pub(crate) fn is_tracked(&self) -> bool {
        self.is_tracked
    }

    /// Like [`update`](Self::update) for MTC and CYC packets, which never fail. It ignores others.
    #[inline(always)]
    pub(crate) fn pass(&mut self, packet: Packet) {
        // Naming the kind again lets each arm compile to the code for that alone.
        let _ = match packet {
            Packet::Cyc(cycles) => self.update(&Packet::Cyc(cycles), false),
            Packet::Mtc(mtc) => self.update(&Packet::Mtc(mtc), false),
            _ => Ok(()),
        };
    }

    /// Takes a timing packet or an OVF. Missing clock parameters make the time coarse, which is no
    /// reason to lose instructions.
    #[inline(always)]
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
