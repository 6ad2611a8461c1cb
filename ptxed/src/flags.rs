//! The command line.

use libipt::flow::{Detail, Options, Recovery};
use libipt_cli::{
    Request,
    flags::{InputFlags, SidebandFormatFlags, number},
};

const EXAMPLES: &str = "\
Examples:
  ptxed perf.data                            every instruction that ran
  ptxed --symbols --last 50 perf.data        how a program came to crash
  ptxed --tid 4242 --from +1ms perf.data     one thread, from a millisecond in
  ptxed -q --stat:insn perf.data             only count the instructions
  ptxed --elf prog --elf libc.so.6:0x7f3a10000000 --cpu 6/85 trace.pt
                                             a raw trace and its code
  zstdcat trace.pt.zst | ptxed --raw code.bin:0x400000 -
                                             from a pipe";

/// Lists the instructions that an Intel PT trace recorded
#[derive(Debug, clap::Parser)]
#[command(name = "ptxed", version, after_help = EXAMPLES)]
#[command(override_usage = "ptxed [OPTIONS] TRACE[:FROM[-TO]]")]
pub(crate) struct Flags {
    #[command(flatten)]
    pub(crate) layout: Layout,
    #[command(flatten)]
    pub(crate) statistics: Statistics,
    #[command(flatten)]
    pub(crate) input: InputFlags,
    #[command(flatten)]
    pub(crate) sideband_format: SidebandFormatFlags,
    #[command(flatten)]
    pub(crate) decoding: Decoding,
}

/// What is printed.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Listing")]
pub(crate) struct Layout {
    /// Print only errors and statistics
    #[arg(short, long)]
    pub(crate) quiet: bool,
    /// List only the last N instructions, and name their thread and one that faulted
    #[arg(long, value_name = "N", value_parser = number::<u64>)]
    pub(crate) last: Option<u64>,
    /// Add function+offset to each instruction
    #[arg(long)]
    pub(crate) symbols: bool,
    /// Add file:line to each instruction
    #[arg(long)]
    pub(crate) source: bool,
    /// Add <function+offset> to the target of each direct branch
    #[arg(long)]
    pub(crate) targets: bool,
    /// Use AT&T syntax, as objdump does
    #[arg(long)]
    pub(crate) att: bool,
    /// Print addresses without the instructions
    #[arg(long)]
    pub(crate) no_inst: bool,
    /// Add the bytes of each instruction
    #[arg(long)]
    pub(crate) raw_insn: bool,
    /// Add the decoder's offset in the trace
    #[arg(long)]
    pub(crate) offset: bool,
    /// Add the TSC of the latest event; --event:tick makes it finer
    #[arg(long)]
    time: bool,
    /// Show times in seconds, as perf script does; without --event:time, it implies --time
    #[arg(long)]
    pub(crate) seconds: bool,

    /// Add the TSC to events
    #[arg(long = "event:time", help_heading = "Events")]
    pub(crate) event_time: bool,
    /// Add addresses to events
    #[arg(long = "event:ip", help_heading = "Events")]
    pub(crate) event_ip: bool,
    /// Print a tick after each branch at which the time has moved
    #[arg(long = "event:tick", help_heading = "Events")]
    pub(crate) event_tick: bool,
    /// Print changes of the interrupt flag
    #[arg(long = "event:iflags", help_heading = "Events")]
    pub(crate) event_iflags: bool,
}

impl Layout {
    /// Whether instruction lines have a time.
    pub(crate) fn shows_time(&self) -> bool {
        self.time || self.seconds && !self.event_time
    }
}

#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Statistics")]
pub(crate) struct Statistics {
    /// Print the numbers of instructions and blocks at the end
    #[arg(long)]
    stat: bool,
    /// Print the number of instructions
    #[arg(long = "stat:insn")]
    stat_insn: bool,
    /// Print the number of blocks
    #[arg(long = "stat:blocks")]
    stat_blocks: bool,
}

/// libipt has two decoders. We have one, which can show what either would.
#[derive(Clone, Copy, Debug, clap::Args)]
#[command(next_help_heading = "Decoding")]
pub(crate) struct Decoding {
    /// After an error, go on at the next address in the trace, not at the next PSB
    #[arg(long)]
    resync_on_error: bool,
    /// Check each instruction's length and class against the disassembler
    #[arg(long)]
    pub(crate) check: bool,
    /// Let the --block: flags apply (the default)
    #[arg(long, overrides_with = "insn_decoder")]
    block_decoder: bool,
    /// Let the --insn: flags apply, and count no blocks
    #[arg(long)]
    pub(crate) insn_decoder: bool,
    /// Print a line before each block
    #[arg(long = "block:show-blocks")]
    show_blocks: bool,
    /// End blocks after direct calls too
    #[arg(long = "block:end-on-call")]
    end_on_call: bool,
    /// End blocks after direct jumps too
    #[arg(long = "block:end-on-jump")]
    end_on_jump: bool,
    /// Keep the calibration of cycles across an overflow
    #[arg(long = "block:keep-tcal-on-ovf")]
    block_keeps_calibration: bool,
    /// The same, with --insn-decoder
    #[arg(long = "insn:keep-tcal-on-ovf")]
    insn_keeps_calibration: bool,
    /// Accepted for libipt's sake; no effect
    #[arg(long, value_name = "BYTES", value_parser = number::<u64>)]
    iscache_limit: Option<u64>,
}

impl Flags {
    pub(crate) fn has_statistics(&self) -> bool {
        self.counts_instructions() || self.statistics.stat_blocks
    }

    pub(crate) fn counts_instructions(&self) -> bool {
        let Statistics { stat, stat_insn, stat_blocks } = self.statistics;
        stat_insn || stat && !stat_blocks
    }

    pub(crate) fn counts_blocks(&self) -> bool {
        let Statistics { stat, stat_insn, stat_blocks } = self.statistics;
        stat_blocks || stat && !stat_insn && !self.decoding.insn_decoder
    }

    pub(crate) fn shows_blocks(&self) -> bool {
        self.decoding.show_blocks && !self.decoding.insn_decoder && !self.layout.quiet
    }

    /// The fastest way of decoding that gives what the flags need.
    pub(crate) fn request(&self) -> Request {
        let Self { layout, decoding, .. } = self;
        let mut options = Options::default();
        options.detail = if decoding.check || layout.offset && !layout.quiet {
            Detail::Blocks
        } else if !layout.quiet || self.counts_blocks() || layout.last.is_some() {
            Detail::Transitions
        } else {
            Detail::Counts
        };
        options.share_code = true;
        options.marks = layout.quiet;
        if decoding.resync_on_error {
            options.set_recovery(Recovery::NextAddress);
        }
        options.track_time = layout.shows_time() || layout.event_time || layout.event_tick;
        options.ticks = layout.event_tick;
        options.iflags = layout.event_iflags;
        options.end_on_call = decoding.end_on_call && !decoding.insn_decoder;
        options.end_on_jump = decoding.end_on_jump && !decoding.insn_decoder;
        let keeps_calibration = if decoding.insn_decoder {
            decoding.insn_keeps_calibration
        } else {
            decoding.block_keeps_calibration
        };
        Request { options, keeps_calibration, last: layout.last, rereads: false }
    }
}
