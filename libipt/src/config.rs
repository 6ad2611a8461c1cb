//! How a trace was recorded.

use crate::{Errata, time::ClockConfig};

/// What a decoder must know about the recording beyond the trace itself.
///
/// ```
/// use libipt::{Config, Cpu, Errata};
///
/// let mut config = Config::default();
/// config.errata = "6/85".parse::<Cpu>()?.errata().unwrap_or_default();
/// config.clock.mtc_freq = 3;
/// assert!(config.errata.contains(Errata::BDM70));
/// # Ok::<(), libipt::ParseCpuError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Config {
    /// The errata to work around; see [`Cpu::errata`](crate::Cpu::errata).
    pub errata: Errata,
    /// What turns timing packets into time.
    pub clock: ClockConfig,
    /// The address ranges that limited tracing. Only [`Errata::SKL014`] needs them.
    pub filters: Vec<AddressFilter>,
}

/// An address range that the processor was told to trace, or to stop at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressFilter {
    /// What the range does.
    pub kind: FilterKind,
    /// The first address in the range.
    pub first: u64,
    /// The last address in the range.
    pub last: u64,
}

/// What an [`AddressFilter`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FilterKind {
    /// Only code inside ranges of this kind is traced.
    Trace,
    /// Tracing stops on entering the range.
    Stop,
}

impl Config {
    /// Whether the filters let the processor trace code at `ip`.
    pub(crate) fn traces(&self, ip: u64) -> bool {
        let of = |kind: FilterKind| self.filters.iter().filter(move |filter| filter.kind == kind);
        let holds_ip = |filter: &AddressFilter| (filter.first..=filter.last).contains(&ip);
        !of(FilterKind::Stop).any(holds_ip)
            && (of(FilterKind::Trace).next().is_none() || of(FilterKind::Trace).any(holds_ip))
    }
}
