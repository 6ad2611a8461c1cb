//! Flags that describe the processor that recorded a trace.

use super::number;
use libipt::{Config, Cpu, ParseCpuError};

/// The recording processor. A perf.data file says all this itself; flags then override it.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Recording processor (a perf.data file has these)")]
pub struct ProcessorFlags {
    /// Work around the errata of this processor, such as 6/85, or of `none`
    #[arg(long, value_name = "FAMILY/MODEL[/STEPPING]", value_parser = cpu)]
    cpu: Option<Model>,
    /// The MTC period: a packet every 2^N crystal clock ticks
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    mtc_freq: Option<u8>,
    /// The nominal (maximum non-turbo) ratio of core clock to bus clock
    #[arg(long, value_name = "N", value_parser = number::<u8>)]
    nom_freq: Option<u8>,
    /// EAX of CPUID leaf 0x15: the denominator of TSC to crystal clock
    #[arg(long = "cpuid-0x15.eax", value_name = "N", value_parser = number::<u32>)]
    cpuid_eax: Option<u32>,
    /// EBX of CPUID leaf 0x15: the numerator of TSC to crystal clock
    #[arg(long = "cpuid-0x15.ebx", value_name = "N", value_parser = number::<u32>)]
    cpuid_ebx: Option<u32>,
}

/// The value of `--cpu`.
#[derive(Clone, Copy, Debug)]
struct Model(Option<Cpu>);

fn cpu(text: &str) -> Result<Model, ParseCpuError> {
    Ok(Model(if text == "none" { None } else { Some(text.parse()?) }))
}

impl ProcessorFlags {
    /// Overrides in `config` what the flags give.
    pub fn apply(&self, config: &mut Config) {
        if let Some(Model(cpu)) = self.cpu {
            config.errata = cpu.and_then(|cpu| cpu.errata()).unwrap_or_default();
        }
        let clock = &mut config.clock;
        clock.mtc_freq = self.mtc_freq.unwrap_or(clock.mtc_freq);
        clock.nominal_freq = self.nom_freq.unwrap_or(clock.nominal_freq);
        clock.cpuid_0x15_eax = self.cpuid_eax.unwrap_or(clock.cpuid_0x15_eax);
        clock.cpuid_0x15_ebx = self.cpuid_ebx.unwrap_or(clock.cpuid_0x15_ebx);
    }

    /// The processor given, if its errata are not known.
    pub fn unknown_cpu(&self) -> Option<Cpu> {
        self.cpu?.0.filter(|cpu| cpu.errata().is_none())
    }
}
