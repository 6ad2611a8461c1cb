//! How long a core cycle takes.

use super::{ClockConfig, RATIO_FRACTION_BITS};
use crate::{ErrorKind, packet::Packet};

/// Learns the TSC ticks per core cycle from CBR packets, or from the cycles counted between two
/// TSC or MTC packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Calibration {
    ratio: Option<u64>,
    tsc: u64,
    cycles_since_tsc: u64,
    crystal: Option<u64>,
    cycles_since_mtc: u64,
    suspect_next_mtc: bool,
}

impl Calibration {
    /// TSC ticks per core cycle, with [`RATIO_FRACTION_BITS`] fraction bits.
    #[inline]
    pub fn ratio(&self) -> Option<u64> {
        self.ratio
    }

    /// Works around [`Errata::SKL168`](crate::Errata::SKL168) when called at each PSB: the next
    /// MTC does not calibrate if packets seem to have been dropped before it.
    pub fn suspect_next_mtc(&mut self) {
        self.suspect_next_mtc = true;
    }

    /// Learns from a timing packet or an OVF. Other packets have no effect.
    ///
    /// # Errors
    /// The packet could not be used. The calibration is still usable.
    #[inline(always)]
    pub fn update(
        &mut self,
        packet: &Packet,
        in_psb_header: bool,
        config: &ClockConfig,
    ) -> Result<(), ErrorKind> {
        match *packet {
            Packet::Cyc(cycles) => {
                self.cycles_since_mtc = self.cycles_since_mtc.wrapping_add(cycles);
                // Once MTC packets calibrate, TSC packets no longer do.
                if self.crystal.is_none() {
                    self.cycles_since_tsc = self.cycles_since_tsc.wrapping_add(cycles);
                }
            }
            Packet::Mtc(mtc) => return self.mtc(config.crystal(mtc), config),
            Packet::Tsc(tsc) => self.tsc(tsc, in_psb_header),
            Packet::Cbr(cbr) => return self.cbr(cbr, in_psb_header, config),
            Packet::Ovf => {
                let ratio = self.ratio.filter(|_| config.keep_calibration_on_overflow);
                *self = Self { ratio, ..Self::default() };
            }
            _ => {}
        }
        Ok(())
    }

    fn cbr(&mut self, cbr: u8, in_header: bool, config: &ClockConfig) -> Result<(), ErrorKind> {
        if !in_header {
            *self = Self::default(); // the frequency changed
        }
        if config.nominal_freq != 0 {
            let nominal = u64::from(config.nominal_freq) << RATIO_FRACTION_BITS;
            self.ratio = Some(nominal.checked_div(cbr.into()).ok_or(ErrorKind::BadPacket)?);
        }
        Ok(())
    }

    fn tsc(&mut self, tsc: u64, in_header: bool) {
        let previous = std::mem::replace(&mut self.tsc, tsc);
        let cycles = std::mem::take(&mut self.cycles_since_tsc);
        // A TSC outside PSB+ may follow a sleep, in which cycles were not counted.
        if in_header && previous != 0 && cycles != 0 && self.crystal.is_none() {
            let ticks = tsc.wrapping_sub(previous) & ((1 << 56) - 1);
            self.ratio = Some((ticks << RATIO_FRACTION_BITS) / cycles);
        }
    }

    #[inline]
    fn mtc(&mut self, crystal: u64, config: &ClockConfig) -> Result<(), ErrorKind> {
        let suspect = std::mem::take(&mut self.suspect_next_mtc);
        if self.crystal.is_some() && self.cycles_since_mtc == 0 {
            return Ok(());
        }
        let cycles = std::mem::take(&mut self.cycles_since_mtc);
        let Some(previous) = self.crystal.replace(crystal) else { return Ok(()) };
        let distance = config.distance(previous, crystal);
        if suspect && distance > config.crystal(1) {
            return Ok(()); // SKL168 dropped an MTC
        }
        let ticks = config.ticks(distance)?;
        let lost_a_wrap = |ratio: u64| {
            ratio.wrapping_mul(cycles.wrapping_add(0xf00)) >> RATIO_FRACTION_BITS < ticks
        };
        if suspect && config.mtc_freq < 10 && self.ratio.is_some_and(lost_a_wrap) {
            return Ok(()); // SKL168 dropped the CYC for a wrap of the cycle counter
        }
        self.ratio = Some((ticks << RATIO_FRACTION_BITS) / cycles);
        Ok(())
    }
}
