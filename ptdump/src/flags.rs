//! The command line.

use libipt_cli::flags::{
    FileRange, FormatAfterQuiet, ProcessorFlags, RunFlags, SelectionFlags, SidebandFlags,
    SidebandFormatFlags,
};

const EXAMPLES: &str = "\
Examples:
  ptdump perf.data                         every packet, CPU by CPU
  ptdump --time --on-cpu 3 perf.data       one CPU, with the time of each timing packet
  ptdump --lastip --no-timing trace.pt     a raw trace, with whole addresses
  ptdump --raw trace.pt:0x1000-0x2000      a part of it, with the bytes of each packet
  zstdcat trace.pt.zst | ptdump - | head   from a pipe";

/// Lists the packets of an Intel PT trace
#[derive(Debug, clap::Parser)]
#[command(name = "ptdump", version, after_help = EXAMPLES)]
pub(crate) struct Flags {
    /// A perf.data, an lldb bundle, a raw trace (always, with a range), or - for standard input
    #[arg(value_name = "TRACE[:FROM[-TO]]")]
    pub(crate) trace: FileRange,
    #[command(flatten)]
    pub(crate) record_format: FormatAfterQuiet,
    #[command(flatten)]
    pub(crate) layout: Layout,
    #[command(flatten)]
    pub(crate) selection: SelectionFlags,
    #[command(flatten)]
    pub(crate) processor: ProcessorFlags,
    #[command(flatten)]
    pub(crate) sideband: SidebandFlags,
    #[command(flatten)]
    pub(crate) sideband_format: SidebandFormatFlags,
    #[command(flatten)]
    pub(crate) run: RunFlags,
}

/// What is printed.
#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Layout {
    /// Start at the first byte, not at the first PSB
    #[arg(long, help_heading = "Packets")]
    pub(crate) no_sync: bool,
    /// Print no packets, only errors
    #[arg(long, help_heading = "Packets")]
    pub(crate) quiet: bool,
    /// Hide PAD packets
    #[arg(long, help_heading = "Packets")]
    pub(crate) no_pad: bool,
    /// Hide TSC, TMA, MTC, CYC and CBR packets
    #[arg(long, help_heading = "Packets")]
    pub(crate) no_timing: bool,
    /// Hide CYC packets and leave them out of the time
    #[arg(long, help_heading = "Packets")]
    pub(crate) no_cyc: bool,

    /// Leave out the offset
    #[arg(long, help_heading = "Columns")]
    pub(crate) no_offset: bool,
    /// Add the bytes of each packet
    #[arg(long, help_heading = "Columns")]
    pub(crate) raw: bool,
    /// Add the whole address to packets that have a part of one
    #[arg(long, help_heading = "Columns")]
    pub(crate) lastip: bool,
    /// Add the execution mode to MODE.Exec packets
    #[arg(long, help_heading = "Columns")]
    pub(crate) exec_mode: bool,

    /// Add the estimated TSC to timing packets
    #[arg(long, help_heading = "Time", conflicts_with = "tcal")]
    pub(crate) time: bool,
    /// Add the calibration: TSC ticks per core cycle
    #[arg(long, help_heading = "Time")]
    pub(crate) tcal: bool,
    /// Show the time or calibration as the change since its last value
    #[arg(long, help_heading = "Time")]
    pub(crate) time_delta: bool,
    /// Do not calibrate, so that CYC packets do not move the time
    #[arg(long, help_heading = "Time")]
    pub(crate) no_tcal: bool,
    /// Show relative time before the first TSC packet
    #[arg(long, help_heading = "Time")]
    pub(crate) no_wall_clock: bool,
    /// Keep the calibration across an overflow
    #[arg(long, help_heading = "Time")]
    pub(crate) keep_tcal_on_ovf: bool,
}
