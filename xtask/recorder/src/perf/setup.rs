//! What the options of `perf record` and the machine decide.

use std::time::Duration;

use libipt::{Cpu, time::ClockConfig};

/// How a recording was made. The default is `perf record -e intel_pt//u` on one CPU.
#[derive(Clone, Debug)]
pub struct Setup {
    /// The processor's model.
    pub cpu: Cpu,
    /// How many CPUs the machine has.
    pub cpus: u32,
    /// The MTC period and the ratios of the clocks.
    pub clock: ClockConfig,
    /// How the time-stamp counter relates to perf's time.
    pub time: TimeConv,
    /// The time of day at perf's time zero, since 1970, as `perf record -k` notes it.
    pub boot_time: Option<Duration>,
    /// What has a trace buffer of its own.
    pub buffers: Buffers,
    /// Which records tell of context switches.
    pub switches: Switches,
    /// Records carry their time.
    pub timestamps: bool,
    /// The buffers were overwritten in a circle and copied on demand (`perf record -S`).
    pub snapshot: bool,
    /// The kernel was traced too.
    pub kernel: bool,
    /// Branches were traced.
    pub branches: bool,
    /// Returns were compressed.
    pub return_compression: bool,
    /// TSC packets were on.
    pub tsc: bool,
    /// MTC packets were on.
    pub mtc: bool,
    /// CYC packets were on.
    pub cyc: bool,
    /// PTWRITE packets were on.
    pub ptwrite: bool,
    /// Power events were on.
    pub power_events: bool,
    /// A PSB comes every 2^(11 + `psb_period`) bytes.
    pub psb_period: u8,
    /// The address filters as perf passes them on, such as `filter 0x1000/0x20@/bin/demo`.
    pub filter: String,
    /// A second event, which takes samples.
    pub sampling: Option<Sampling>,
    /// The command line that made the recording.
    pub command: Vec<String>,
}

impl Default for Setup {
    fn default() -> Self {
        let mut clock = ClockConfig::default();
        clock.mtc_freq = 3;
        clock.nominal_freq = 20;
        clock.cpuid_0x15_eax = 2;
        clock.cpuid_0x15_ebx = 160;
        Self {
            cpu: Cpu { family: 6, model: 143, stepping: 8 },
            cpus: 1,
            clock,
            time: TimeConv::for_frequency(2_000_000_000),
            boot_time: None,
            buffers: Buffers::PerCpu,
            switches: Switches::CpuWide,
            timestamps: true,
            snapshot: false,
            kernel: false,
            branches: true,
            return_compression: true,
            tsc: true,
            mtc: true,
            cyc: false,
            ptwrite: false,
            power_events: false,
            psb_period: 3,
            filter: String::new(),
            sampling: None,
            command: ["perf", "record", "-e", "intel_pt//u"].map(String::from).into(),
        }
    }
}

/// What has a trace buffer of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Buffers {
    /// Each CPU.
    PerCpu,
    /// Each thread (`perf record --per-thread`). Records do not name their CPU then.
    PerThread,
}

/// Which records tell of context switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Switches {
    /// None do.
    Unrecorded,
    /// SWITCH, which is all that an unprivileged user gets.
    PerTask,
    /// SWITCH_CPU_WIDE, which names the other thread too.
    CpuWide,
}

/// An event that takes samples: `cycles`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sampling {
    /// Cycles between samples or, with `frequency`, samples a second.
    pub period: u64,
    /// The trigger is time, not a counter's overflow.
    pub frequency: bool,
    /// The most trace that a sample holds (`perf record --aux-sample`), or zero.
    pub trace_size: u32,
}

/// Nanoseconds are `zero + (tsc * mult >> shift)`, modulo 2^64.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimeConv {
    /// The number of fraction bits in `mult`.
    pub shift: u32,
    /// Nanoseconds a tick.
    pub mult: u32,
    /// The time at which the counter was zero.
    pub zero: u64,
}

impl TimeConv {
    /// The conversion for a counter that starts at time zero and runs at `hertz`, over 500 MHz.
    pub const fn for_frequency(hertz: u64) -> Self {
        Self { shift: 31, mult: ((1_000_000_000 << 31) / hertz) as u32, zero: 0 }
    }

    /// Perf's time at `tsc`.
    pub const fn nanoseconds(self, tsc: u64) -> u64 {
        self.zero.wrapping_add(((tsc as u128 * self.mult as u128) >> self.shift) as u64)
    }
}
