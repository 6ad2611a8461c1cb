//! The `ptseg` tool.

use libipt::{Errata, Trace, packet::PacketReader};
use libipt_cli::{Access, Failure, Input, Output, Report, flags::FileRange};
use std::{ops::Range, process::ExitCode};

const EXAMPLES: &str = "\
Examples:
  ptseg trace.pt:0x4d        prints, say, 0x3c-0x56 (offset: 0x11, size: 0x1a)
  ptdump trace.pt:0x3c-0x56  then lists just that segment";

/// Finds the PSB-to-PSB segment around an offset in a raw Intel PT trace
#[derive(clap::Parser)]
#[command(name = "ptseg", version, after_help = EXAMPLES)]
struct Flags {
    /// The trace and an offset in it, such as that of an error line
    #[arg(value_name = "TRACE:OFFSET")]
    place: FileRange,
}

/// The command line.
pub fn command() -> clap::Command {
    libipt_cli::command::<Flags>()
}

/// Runs the tool.
pub fn main() -> ExitCode {
    libipt_cli::run(|flags: Flags, output, report| print_segment(&flags.place, output, report))
}

fn print_segment(
    place: &FileRange,
    output: &mut Output,
    report: &mut Report,
) -> Result<(), Failure> {
    let path = &place.path;
    let offset = place.offset().filter(|_| !path.as_os_str().is_empty()).ok_or_else(|| {
        Failure::Usage("expected a file and an offset, such as trace.pt:0x1234".into())
    })?;
    let input = Input::open(&place.as_raw(), Access::Random, output, report)?;
    let problem = match input.is_bundle() {
        true => "this is an lldb trace bundle; give one of its iptTrace files",
        false => "this is a directory of perf's; expected a raw trace",
    };
    let Input::Raw(raw) = input else {
        return Err(Failure::file(path, problem));
    };
    let first_psb = PacketReader::new(raw.trace.clone(), Errata::empty()).sync_forward();
    raw.check_content(first_psb.is_some(), report)?;
    let size = raw.trace.size().unwrap_or(0);
    if offset > size {
        let problem = format!("no offset {offset:#x} in a file of {size:#x} bytes");
        return Err(Failure::file(path, problem));
    }
    let Range { start, end } = segment(raw.trace, offset, size);
    // In an over-long run of PSB bytes, the PSB can start after the offset.
    let inside = offset.wrapping_sub(start);
    let size = end - start;
    writeln!(output, "{start:#x}-{end:#x} (offset: {inside:#x}, size: {size:#x})");
    Ok(())
}

fn segment(trace: Trace, offset: u64, size: u64) -> Range<u64> {
    let mut reader = PacketReader::new(trace, Errata::empty());
    reader.seek(offset);
    let start = reader.sync_backward();
    let end = reader.sync_within(start.unwrap_or(offset) + 1..u64::MAX);
    start.unwrap_or(0)..end.unwrap_or(size)
}
