//! How Intel PT was set up.

use super::{event::Events, features::Features, history::History};
use crate::{
    Timebase,
    fields::{Fields, until_nul},
    text::printable,
};
use libipt::{AddressFilter, FilterKind, time::ClockConfig};

/// Hardware has four ranges at most, but each process may have the file at another address.
const MAX_FILTERS: usize = 256;

/// How Intel PT was set up: the terms of `perf record -e intel_pt/.../`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The event's whole configuration word.
    pub config: u64,
    /// User code is traced.
    pub user: bool,
    /// Kernel code is traced.
    pub kernel: bool,
    /// Branches are traced. Without them there are events, but no instructions.
    pub branches: bool,
    /// There are TNT packets (`notnt=0`). Without them, conditional branches cannot be followed.
    pub tnt: bool,
    /// Returns are compressed (`noretcomp=0`).
    pub return_compression: bool,
    /// There are TSC packets.
    pub tsc: bool,
    /// The `mtc_period`, if there are MTC packets.
    pub mtc_period: Option<u8>,
    /// The `cyc_thresh`, if there are CYC packets.
    pub cyc_threshold: Option<u8>,
    /// A PSB comes about every 2^(`psb_period` + 11) bytes.
    pub psb_period: u8,
    /// PTWRITE instructions are traced.
    pub ptwrite: bool,
    /// Power events are traced.
    pub power_events: bool,
    /// The trace was taken in snapshots (`perf record -S`).
    pub snapshots: bool,
    /// The address filters as perf gave them to the kernel, if any.
    pub filter: Option<String>,
    pub(super) clock: ClockConfig,
}

/// Intel PT's AUXTRACE_INFO record. Older versions of perf end it earlier.
pub(super) struct PtInfo {
    pub(super) event_type: u32,
    pub(super) timebase: Option<Timebase>,
    pub(super) per_cpu: bool,
    snapshots: bool,
    clock: ClockConfig,
    filter: Option<String>,
}

impl PtInfo {
    /// `None` if the record describes another kind of trace.
    pub(super) fn read(mut fields: Fields<'_>) -> Option<Self> {
        const INTEL_PT: u32 = 1;
        fields.u64().filter(|&kind| kind as u32 == INTEL_PT)?;
        let word = |number: u64| Fields::at(fields.0, 8 * number).u64().unwrap_or(0);
        let mut clock = ClockConfig::default();
        clock.cpuid_0x15_ebx = word(12) as u32;
        clock.cpuid_0x15_eax = word(13) as u32;
        clock.nominal_freq = word(15) as u8;
        let timebase = Timebase::new(word(1) as u16, word(2) as u32, word(3));
        let filter = until_nul(Fields::at(fields.0, 8 * 17).0);
        Some(Self {
            event_type: word(0) as u32,
            timebase: timebase.filter(|_| word(4) != 0),
            snapshots: word(8) != 0,
            per_cpu: word(9) != 0,
            clock,
            filter: (word(16) != 0).then(|| printable(filter)),
        })
    }
}

impl Settings {
    /// `None` if there is no sign of Intel PT.
    pub(super) fn new(info: Option<&PtInfo>, events: &Events, features: &Features) -> Option<Self> {
        let attribute = events.intel_pt(features).copied().or(info.map(|_| Default::default()))?;
        // The configuration has the layout of the IA32_RTIT_CTL register.
        let config = attribute.config;
        let bit = |number: u32| config >> number & 1 != 0;
        let field = |lowest: u32| (config >> lowest & 0xf) as u8;
        let mut clock = info.map(|info| info.clock).unwrap_or_default();
        clock.mtc_freq = field(14);
        Some(Self {
            config,
            user: !attribute.excludes_user(),
            kernel: !attribute.excludes_kernel(),
            // The kernel heeds the branch bit only together with bit 0.
            branches: bit(13) || !bit(0),
            tnt: !bit(55),
            return_compression: !bit(11),
            tsc: bit(10),
            mtc_period: bit(9).then_some(clock.mtc_freq),
            cyc_threshold: bit(1).then_some(field(19)),
            psb_period: field(24),
            ptwrite: bit(12),
            power_events: bit(4),
            snapshots: info.is_some_and(|info| info.snapshots),
            filter: info.and_then(|info| info.filter.clone()),
            clock,
        })
    }

    /// For a trace that comes without its settings: branches, and nothing else.
    pub(crate) fn assumed(kernel: bool) -> Self {
        Self {
            config: 0,
            user: !kernel,
            kernel,
            branches: true,
            tnt: true,
            return_compression: true,
            tsc: false,
            mtc_period: None,
            cyc_threshold: None,
            psb_period: 0,
            ptwrite: false,
            power_events: false,
            snapshots: false,
            filter: None,
            clock: ClockConfig::default(),
        }
    }

    /// The filters as ranges of addresses. Each reads `filter|stop START/SIZE[@FILE]`, and with a
    /// file, the start is an offset in it.
    pub(super) fn address_filters(&self, history: &History) -> Vec<AddressFilter> {
        let text = self.filter.as_deref().unwrap_or_default();
        let mut words = text.split([' ', ',']).filter(|word| !word.is_empty());
        let mut filters = Vec::new();
        for _ in 0..MAX_FILTERS {
            let (Some(action), Some(range)) = (words.next(), words.next()) else { break };
            let kind = match action {
                "filter" => FilterKind::Trace,
                "stop" | "tracestop" => FilterKind::Stop,
                _ => continue,
            };
            let (range, file) = range.split_once('@').map_or((range, None), |(a, b)| (a, Some(b)));
            let Some((start, size)) = range.split_once('/') else { continue };
            let (Some(start), Some(size @ 1..)) = (number(start), number(size)) else { continue };
            let starts = file.map_or(vec![start], |file| history.addresses_of(file, start, size));
            for first in starts {
                let filter = AddressFilter { kind, first, last: first.saturating_add(size - 1) };
                if filters.len() < MAX_FILTERS && !filters.contains(&filter) {
                    filters.push(filter);
                }
            }
        }
        filters
    }
}

fn number(text: &str) -> Option<u64> {
    text.strip_prefix("0x").map_or_else(|| text.parse(), |hex| u64::from_str_radix(hex, 16)).ok()
}
