//! Flags that describe the processor that recorded a trace.

use super::number;
use crate::{Input, Report};
use libipt::{
    Config, Cpu, Errata, ParseCpuError, Trace,
    packet::{Packet, PacketReader},
};

/// The recording processor. A perf.data file says all this itself; flags then override it.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Recording processor (a perf.data file has these)")]
pub struct ProcessorFlags {
    /// Work around the errata of this processor, such as 6/85, or of `none`
    #[arg(long, value_name = "FAMILY/MODEL[/STEPPING]", value_parser = cpu)]
    cpu: Option<CpuValue>,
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
struct CpuValue(Option<Cpu>);

fn cpu(text: &str) -> Result<CpuValue, ParseCpuError> {
    Ok(CpuValue(if text == "none" { None } else { Some(text.parse()?) }))
}

impl ProcessorFlags {
    /// What `input` says of the processor, overridden by the flags.
    pub fn config(&self, input: &Input, report: &mut Report) -> Config {
        let mut config = match input {
            Input::Raw(_) => Config::default(),
            Input::Perf(perf) => perf.data.config().clone(),
        };
        if let Some(cpu) = self.unknown_cpu() {
            report.note(format!("--cpu {cpu} is not known, so no erratum is worked around"));
        }
        if let Some(CpuValue(cpu)) = self.cpu {
            config.errata = cpu.and_then(|cpu| cpu.errata()).unwrap_or_default();
        }
        let clock = &mut config.clock;
        clock.mtc_freq = self.mtc_freq.unwrap_or(clock.mtc_freq);
        clock.nominal_freq = self.nom_freq.unwrap_or(clock.nominal_freq);
        clock.cpuid_0x15_eax = self.cpuid_eax.unwrap_or(clock.cpuid_0x15_eax);
        clock.cpuid_0x15_ebx = self.cpuid_ebx.unwrap_or(clock.cpuid_0x15_ebx);
        config
    }

    /// For a tool that was asked for time, after decoding `input` with `config`: names the clock
    /// flags that are missing, if the trace has packets that need them.
    pub fn check_clock(&self, input: &Input, config: &Config, report: &mut Report) {
        let clock = &config.clock;
        let lacks_settings = matches!(input, Input::Raw(_)) || input.is_bundle();
        let flags = [
            ("--cpuid-0x15.eax", clock.cpuid_0x15_eax == 0),
            ("--cpuid-0x15.ebx", clock.cpuid_0x15_ebx == 0),
            ("--mtc-freq", self.mtc_freq.is_none() && lacks_settings),
            ("--nom-freq", clock.nominal_freq == 0),
        ];
        let missing: Vec<&str> = flags.iter().filter(|flag| flag.1).map(|flag| flag.0).collect();
        if missing.is_empty() {
            return;
        }
        let (has_mtc, has_cyc) = match input {
            Input::Raw(raw) => timing_packets(&raw.trace, config.errata),
            Input::Perf(perf) => {
                let settings = perf.data.settings();
                (settings.mtc_period.is_some(), settings.cyc_threshold.is_some())
            }
        };
        let [mtc_flags @ .., (_, lacks_nominal)] = flags;
        if has_mtc && mtc_flags.iter().any(|flag| flag.1) || has_cyc && lacks_nominal {
            report.note(format!(
                "the times are coarse or wrong: the trace has {} packets, but the recording \
                 processor's clock is not known; give {}",
                ["CYC", "MTC", "MTC and CYC"]
                    [usize::from(has_mtc) + usize::from(has_mtc && has_cyc)],
                missing.join(", ")
            ));
        }
    }

    /// The processor given, if its errata are not known.
    pub fn unknown_cpu(&self) -> Option<Cpu> {
        self.cpu?.0.filter(|cpu| cpu.errata().is_none())
    }
}

/// Whether `trace` has MTC packets, and whether it has CYC packets. They are on for a whole
/// recording or not at all, so a look at its start will do, or at its end if it was a pipe.
fn timing_packets(trace: &Trace, errata: Errata) -> (bool, bool) {
    const SAMPLE: u64 = 1 << 20;
    let mut reader = PacketReader::new(trace.clone(), errata).scout();
    let end = trace.size().unwrap_or(0);
    let mut has_mtc = false;
    let mut has_cyc = false;
    let starts = [0, end.saturating_sub(SAMPLE)];
    if let Some(psb) = starts.into_iter().find_map(|from| reader.sync_within(from..end)) {
        while reader.offset() < end.min(psb + SAMPLE) {
            match reader.read() {
                Ok(Some(Packet::Mtc(_))) => has_mtc = true,
                Ok(Some(Packet::Cyc(_))) => has_cyc = true,
                Ok(Some(_)) => {}
                Ok(None) | Err(_) => break,
            }
        }
    }
    (has_mtc, has_cyc)
}
