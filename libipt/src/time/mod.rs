//! Time: what the TSC, TMA, MTC, CYC and CBR packets say about the time-stamp counter.
//!
//! Two parts see every timing packet. [`Calibration`] learns how long a core cycle takes, and
//! [`Clock`] then moves the time on.
//!
//! ```
//! use libipt::packet::Packet;
//! use libipt::time::{Calibration, Clock, ClockConfig};
//!
//! let mut config = ClockConfig::default();
//! config.nominal_freq = 30;
//! let (mut calibration, mut clock) = (Calibration::default(), Clock::default());
//! for packet in [Packet::Tsc(1000), Packet::Cbr(15), Packet::Cyc(10)] {
//!     calibration.update(&packet, false, &config)?;
//!     clock.update(&packet, calibration.ratio(), &config)?;
//! }
//! // The core runs at half its nominal speed, so ten cycles take twenty ticks.
//! assert_eq!(clock.tsc(), Some(1020));
//! # Ok::<(), libipt::ErrorKind>(())
//! ```

mod calibration;
mod clock;

pub use calibration::Calibration;
pub use clock::Clock;

use crate::ErrorKind;

/// The number of fraction bits in [`Calibration::ratio`].
pub const RATIO_FRACTION_BITS: u32 = 8;

/// The clock parameters of the recording processor. Zero stands for "not known".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClockConfig {
    /// An MTC packet comes every 2^`mtc_freq` crystal ticks. Zero is a valid value.
    pub mtc_freq: u8,
    /// The ratio of the TSC to the bus clock, also called the maximum non-turbo ratio.
    pub nominal_freq: u8,
    /// EAX of CPUID leaf 0x15: the denominator of the ratio of the TSC to the crystal clock.
    pub cpuid_0x15_eax: u32,
    /// EBX of CPUID leaf 0x15: its numerator.
    pub cpuid_0x15_ebx: u32,
    /// Trust the calibration across an overflow, which may have hidden a change of frequency.
    pub keep_calibration_on_overflow: bool,
}

impl ClockConfig {
    /// The crystal count that an MTC payload stands for.
    fn crystal(&self, mtc: u8) -> u64 {
        u64::from(mtc).unbounded_shl(self.mtc_freq.into())
    }

    /// The crystal count at which the MTC payload wraps.
    fn wrap(&self) -> u64 {
        0x100_u64.unbounded_shl(self.mtc_freq.into())
    }

    /// The crystal ticks from one count to the next, with at most one wrap between them.
    fn distance(&self, from: u64, to: u64) -> u64 {
        to.wrapping_sub(from).wrapping_add(if to < from { self.wrap() } else { 0 })
    }

    /// Crystal ticks as TSC ticks.
    fn ticks(&self, crystal: u64) -> Result<u64, ErrorKind> {
        if self.cpuid_0x15_eax == 0 || self.cpuid_0x15_ebx == 0 {
            return Err(ErrorKind::NoCrystalRatio);
        }
        Ok(crystal.wrapping_mul(self.cpuid_0x15_ebx.into()) / u64::from(self.cpuid_0x15_eax))
    }
}
