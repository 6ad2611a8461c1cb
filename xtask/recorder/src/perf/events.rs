//! The events of a recording: their attributes, their ids, and the records that describe them.

use super::{Buffers, PerfData, Setup, Switches, fields::Fields, records::kind};

/// The kernel numbers the Intel PT unit as it finds it. Any number above the fixed ones will do.
pub(super) const INTEL_PT_PMU: u32 = 8;
pub(super) const ATTR_SIZE: u32 = 128;

/// Bits of the Intel PT event's `config`.
mod config {
    pub(super) const PT: u64 = 1 << 0;
    pub(super) const CYC: u64 = 1 << 1;
    pub(super) const POWER_EVENTS: u64 = 1 << 4;
    pub(super) const MTC: u64 = 1 << 9;
    pub(super) const TSC: u64 = 1 << 10;
    pub(super) const NO_RETURN_COMPRESSION: u64 = 1 << 11;
    pub(super) const PTWRITE: u64 = 1 << 12;
    pub(super) const BRANCH: u64 = 1 << 13;
    pub(super) const MTC_PERIOD_SHIFT: u32 = 14;
    pub(super) const PSB_PERIOD_SHIFT: u32 = 24;
}

/// Bits of `sample_type`.
mod sample {
    pub(super) const IP: u64 = 1 << 0;
    pub(super) const TID: u64 = 1 << 1;
    pub(super) const TIME: u64 = 1 << 2;
    pub(super) const CPU: u64 = 1 << 7;
    pub(super) const PERIOD: u64 = 1 << 8;
    pub(super) const IDENTIFIER: u64 = 1 << 16;
    pub(super) const AUX: u64 = 1 << 20;
}

/// The bit fields of `perf_event_attr`.
mod flag {
    pub(super) const DISABLED: u64 = 1 << 0;
    pub(super) const INHERIT: u64 = 1 << 1;
    pub(super) const EXCLUDE_KERNEL: u64 = 1 << 5;
    pub(super) const EXCLUDE_HV: u64 = 1 << 6;
    pub(super) const MMAP: u64 = 1 << 8;
    pub(super) const COMM: u64 = 1 << 9;
    pub(super) const FREQ: u64 = 1 << 10;
    pub(super) const ENABLE_ON_EXEC: u64 = 1 << 12;
    pub(super) const TASK: u64 = 1 << 13;
    pub(super) const SAMPLE_ID_ALL: u64 = 1 << 18;
    pub(super) const MMAP2: u64 = 1 << 23;
    pub(super) const COMM_EXEC: u64 = 1 << 24;
    pub(super) const CONTEXT_SWITCH: u64 = 1 << 26;
}

#[derive(Clone, Copy)]
pub(super) enum Event {
    IntelPt,
    /// The dummy event that asks for mappings, threads and context switches.
    Tracking,
    Sampling,
}

fn when(condition: bool, bits: u64) -> u64 {
    if condition { bits } else { 0 }
}

impl Event {
    /// The id of this event's instance for one buffer.
    pub(super) fn id(self, buffer: usize) -> u64 {
        100 + 3 * buffer as u64 + self as u64
    }

    pub(super) fn name(self, setup: &Setup) -> String {
        let privilege = if setup.kernel { "" } else { "u" };
        match self {
            Self::IntelPt => {
                let terms = [
                    (setup.cyc, "cyc"),
                    (!setup.tsc, "tsc=0"),
                    (!setup.mtc, "mtc=0"),
                    (!setup.branches, "branch=0"),
                    (!setup.return_compression, "noretcomp"),
                    (setup.ptwrite, "ptw"),
                    (setup.power_events, "pwr_evt"),
                ];
                let terms: Vec<_> = terms.iter().filter(|term| term.0).map(|term| term.1).collect();
                format!("intel_pt/{}/{privilege}", terms.join(","))
            }
            Self::Tracking => "dummy:u".into(),
            Self::Sampling => if setup.kernel { "cycles" } else { "cycles:u" }.into(),
        }
    }

    /// The event's `perf_event_attr`.
    pub(super) fn attr(self, setup: &Setup) -> Vec<u8> {
        const HARDWARE: u32 = 0;
        const SOFTWARE: u32 = 1;
        const CYCLES: u64 = 0;
        const DUMMY: u64 = 9;
        const READ_ID: u64 = 4;

        let per_cpu = setup.buffers == Buffers::PerCpu;
        let mut sample_type = sample::IP | sample::TID | sample::IDENTIFIER;
        sample_type |= when(setup.timestamps, sample::TIME) | when(per_cpu, sample::CPU);
        let mut flags = flag::DISABLED | flag::ENABLE_ON_EXEC | flag::SAMPLE_ID_ALL;
        flags |= when(per_cpu, flag::INHERIT);
        let user_only = flag::EXCLUDE_KERNEL | flag::EXCLUDE_HV;
        flags |= when(!setup.kernel, user_only);
        let (mut period, mut trace_size) = (1, 0);

        let (pmu, config) = match self {
            Self::IntelPt => (INTEL_PT_PMU, intel_pt_config(setup)),
            Self::Tracking => {
                flags |= user_only | flag::MMAP | flag::MMAP2 | flag::TASK;
                flags |= flag::COMM | flag::COMM_EXEC;
                flags |= when(setup.switches != Switches::Unrecorded, flag::CONTEXT_SWITCH);
                (SOFTWARE, DUMMY)
            }
            Self::Sampling => {
                let sampling = setup.sampling.expect("the setup has a sampling event");
                (period, trace_size) = (sampling.period, sampling.trace_size);
                sample_type |= sample::PERIOD | when(trace_size != 0, sample::AUX);
                flags |= when(sampling.frequency, flag::FREQ);
                (HARDWARE, CYCLES)
            }
        };
        let start = Fields::new().u32(pmu).u32(ATTR_SIZE);
        let start = start.u64s([config, period, sample_type, READ_ID, flags]);
        Fields::new().fixed(&start.0, 112).u32(trace_size).fixed(&[], 12).0
    }
}

fn intel_pt_config(setup: &Setup) -> u64 {
    let mtc_period = u64::from(setup.clock.mtc_freq) << config::MTC_PERIOD_SHIFT;
    config::PT
        | when(setup.cyc, config::CYC)
        | when(setup.power_events, config::POWER_EVENTS)
        | when(setup.mtc, config::MTC | mtc_period)
        | when(setup.tsc, config::TSC)
        | when(!setup.return_compression, config::NO_RETURN_COMPRESSION)
        | when(setup.ptwrite, config::PTWRITE)
        | when(setup.branches, config::BRANCH)
        | u64::from(setup.psb_period) << config::PSB_PERIOD_SHIFT
}

impl PerfData {
    pub(super) fn events(&self) -> Vec<Event> {
        let sampling = self.setup.sampling.map(|_| Event::Sampling);
        [Some(Event::IntelPt), sampling, Some(Event::Tracking)].into_iter().flatten().collect()
    }

    pub(super) fn ids(&self, event: Event) -> impl Iterator<Item = u64> {
        (0..self.buffer_count()).map(move |buffer| event.id(buffer))
    }

    /// The records with which perf opens the data section.
    pub(super) fn opening_records(&self) -> [Vec<u8>; 3] {
        [self.time_conv(), self.id_index(), self.auxtrace_info()]
    }

    fn time_conv(&self) -> Vec<u8> {
        let time = self.setup.time;
        let (cycles, mask, has_time_zero) = (0, 0, 1);
        Fields::new()
            .u64s([time.shift.into(), time.mult.into(), time.zero, cycles, mask, has_time_zero])
            .record(kind::TIME_CONV, 0)
    }

    fn id_index(&self) -> Vec<u8> {
        let (events, buffers) = (self.events(), self.buffer_count());
        let thread = |index: usize| self.threads.get(index).map_or(u64::MAX, |&tid| tid.into());
        let mut body = Fields::new().u64((events.len() * buffers) as u64);
        for event in events {
            for buffer in 0..buffers {
                let (cpu, tid) = match self.setup.buffers {
                    Buffers::PerCpu => (buffer as u64, thread(0)),
                    Buffers::PerThread => (u64::MAX, thread(buffer)),
                };
                body = body.u64s([event.id(buffer), buffer as u64, cpu, tid]);
            }
        }
        body.record(kind::ID_INDEX, 0)
    }

    fn auxtrace_info(&self) -> Vec<u8> {
        const INTEL_PT: u64 = 1;

        let Setup { time, clock, ref filter, .. } = self.setup;
        let switches = match self.setup.switches {
            Switches::Unrecorded => 0,
            Switches::PerTask => 2,
            Switches::CpuWide => 3,
        };
        let (has_time_zero, has_event_trace) = (1, 0);
        let body = Fields::new()
            .u64s([INTEL_PT, INTEL_PT_PMU.into()])
            .u64s([time.shift.into(), time.mult.into(), time.zero, has_time_zero])
            .u64s([config::TSC, config::NO_RETURN_COMPRESSION, switches])
            .u64s([self.setup.snapshot.into(), (self.setup.buffers == Buffers::PerCpu).into()])
            .u64s([config::MTC, 0xf << config::MTC_PERIOD_SHIFT])
            .u64s([clock.cpuid_0x15_ebx.into(), clock.cpuid_0x15_eax.into()])
            .u64s([config::CYC, clock.nominal_freq.into(), filter.len() as u64]);
        let body = if filter.is_empty() { body } else { body.name(filter) };
        body.u64(has_event_trace).record(kind::AUXTRACE_INFO, 0)
    }
}
