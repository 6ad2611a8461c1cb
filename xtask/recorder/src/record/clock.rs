//! The synthetic clock. Time is in nanoseconds, and **every instruction takes one**.
//!
//! | Clock | Frequency |
//! |---|---|
//! | core | 4 GHz |
//! | time-stamp counter | 2 GHz |
//! | bus | 100 MHz |
//! | crystal | 25 MHz |

use libipt::time::ClockConfig;

use crate::perf::TimeConv;

/// When a recording starts.
pub const START: u64 = 1_000_000_000_000;
/// Core cycles in a nanosecond, and so in an instruction.
pub const CYCLES_PER_NS: u64 = 4;
/// Ticks of the time-stamp counter in a nanosecond.
pub const TSC_PER_NS: u64 = 2;
/// The time between MTC packets.
pub const MTC_PERIOD: u64 = CRYSTAL_TICK << MTC_FREQ;
/// How long anything takes that the kernel does. It spans several MTC periods, so that a decoder
/// can tell on which side of the kernel's records an instruction lies.
pub const KERNEL_TIME: u64 = 1000;

const BUS_TICK: u64 = 10;
const CRYSTAL_TICK: u64 = 40;
const MTC_FREQ: u8 = 3;

pub(super) const CORE_TO_BUS_RATIO: u8 = (CYCLES_PER_NS * BUS_TICK) as u8;
pub(super) const TIME_CONV: TimeConv = TimeConv::for_frequency(TSC_PER_NS * 1_000_000_000);

pub(super) fn config() -> ClockConfig {
    let mut config = ClockConfig::default();
    config.mtc_freq = MTC_FREQ;
    config.nominal_freq = (TSC_PER_NS * BUS_TICK) as u8;
    config.cpuid_0x15_eax = 2;
    config.cpuid_0x15_ebx = 2 * tsc(CRYSTAL_TICK) as u32;
    config
}

pub(super) fn tsc(time: u64) -> u64 {
    time * TSC_PER_NS
}

/// The crystal clock's count, and the ticks of the time-stamp counter since it changed.
pub(super) fn crystal(time: u64) -> (u64, u64) {
    (time / CRYSTAL_TICK, tsc(time % CRYSTAL_TICK))
}
