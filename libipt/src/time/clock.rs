//! The estimate of the time-stamp counter.

use super::{ClockConfig, RATIO_FRACTION_BITS};
use crate::{ErrorKind, packet::Packet};

/// Follows the time-stamp counter through the timing packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    now: u64,
    /// The time of the last crystal reference.
    base: u64,
    /// The ticks since `base`.
    since_base: u64,
    /// The last crystal count.
    crystal: u64,
    /// The crystal count from which the next CYC is taken to count.
    cycles_from: u64,
    reference: Reference,
    has_tsc: bool,
    /// The CYC packets that could not be used since the last TSC or MTC.
    lost_cyc: u32,
}

/// How well `crystal` is known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Reference {
    #[default]
    None,
    /// A TSC came, and its TMA did not yet.
    AwaitingTma,
    /// From a TMA, which has only 16 bits, where MTC packets reach higher.
    Partial,
    Full,
}

impl Clock {
    /// The time in TSC ticks. Before the first TSC packet it is only relative.
    #[inline]
    pub fn now(&self) -> u64 {
        self.now
    }

    /// The time, once a TSC packet was seen.
    #[inline]
    pub fn tsc(&self) -> Option<u64> {
        self.has_tsc.then_some(self.now)
    }

    #[inline]
    pub(crate) fn lost_cyc(&self) -> u32 {
        self.lost_cyc
    }

    /// Moves the time on by `packet`, with the `ratio` of [`Calibration`](super::Calibration).
    /// Packets other than timing packets have no effect.
    ///
    /// # Errors
    /// The packet could not be used, and the time stays. The clock is still usable.
    #[inline(always)]
    pub fn update(
        &mut self,
        packet: &Packet,
        ratio: Option<u64>,
        config: &ClockConfig,
    ) -> Result<(), ErrorKind> {
        match *packet {
            Packet::Tsc(tsc) => {
                *self = Self {
                    now: tsc,
                    base: tsc,
                    cycles_from: self.cycles_from,
                    reference: Reference::AwaitingTma,
                    has_tsc: true,
                    ..Self::default()
                };
                Ok(())
            }
            Packet::Tma { ctc, fast_counter } => self.tma(ctc.into(), fast_counter.into(), config),
            Packet::Mtc(mtc) => self.mtc(config.crystal(mtc), config),
            Packet::Cyc(cycles) => self.cyc(cycles, ratio, config),
            Packet::Cbr(0) => Err(ErrorKind::BadPacket),
            _ => Ok(()),
        }
    }

    fn tma(&mut self, ctc: u64, fast_counter: u64, config: &ClockConfig) -> Result<(), ErrorKind> {
        if self.reference != Reference::AwaitingTma {
            return Err(ErrorKind::BadContext);
        }
        self.base = self.base.wrapping_sub(fast_counter);
        self.since_base = self.since_base.wrapping_add(fast_counter);
        self.crystal = ctc & config.wrap().wrapping_sub(1);
        self.cycles_from = self.crystal;
        self.reference = if config.mtc_freq <= 8 { Reference::Full } else { Reference::Partial };
        Ok(())
    }

    #[inline]
    fn mtc(&mut self, crystal: u64, config: &ClockConfig) -> Result<(), ErrorKind> {
        let (reference, mut previous) = (self.reference, self.crystal);
        if reference == Reference::AwaitingTma {
            return Ok(());
        }
        if self.since_base != 0 || self.lost_cyc != 0 || reference != Reference::Full {
            self.cycles_from = crystal;
        }
        self.crystal = crystal;
        self.since_base = 0;
        self.lost_cyc = 0;
        self.reference = Reference::Full;
        match reference {
            Reference::None => return Ok(()),
            // Borrow the bits that the TMA lacks from this MTC.
            Reference::Partial if crystal & 0xffff < previous => {
                previous |= (crystal & !0xffff).wrapping_sub(0x10000) & config.crystal(0xff);
            }
            Reference::Partial => previous |= crystal & !0xffff,
            Reference::AwaitingTma | Reference::Full => {}
        }
        self.base = self.base.wrapping_add(config.ticks(config.distance(previous, crystal))?);
        self.now = self.base;
        Ok(())
    }

    #[inline(always)]
    fn cyc(
        &mut self,
        mut cycles: u64,
        ratio: Option<u64>,
        config: &ClockConfig,
    ) -> Result<(), ErrorKind> {
        let Some(ratio) = ratio.filter(|&ratio| ratio != 0) else {
            self.lost_cyc = self.lost_cyc.saturating_add(1);
            return Err(ErrorKind::NoCalibration);
        };
        if self.since_base == 0 && self.cycles_from != self.crystal {
            // The count includes MTC periods that the time already holds.
            let counted = config.ticks(config.distance(self.cycles_from, self.crystal))?;
            cycles = cycles.saturating_sub((counted << RATIO_FRACTION_BITS) / ratio);
        }
        let ticks = cycles.wrapping_mul(ratio) >> RATIO_FRACTION_BITS;
        self.since_base = self.since_base.wrapping_add(ticks);
        self.now = self.base.wrapping_add(self.since_base);
        Ok(())
    }
}
