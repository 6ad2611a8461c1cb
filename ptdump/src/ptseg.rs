//! The `ptseg` tool.

use libipt::{Errata, Trace, packet::PacketReader};
use libipt_cli::{Failure, Output, flags::FileRange};
use std::{fs::File, ops::Range, process::ExitCode};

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
    libipt_cli::run(|flags: Flags, output, _| print_segment(&flags.place, output))
}

fn print_segment(place: &FileRange, output: &mut Output) -> Result<(), Failure> {
    let path = &place.path;
    let offset = place.offset().filter(|_| !path.as_os_str().is_empty()).ok_or_else(|| {
        Failure::Usage("expected a file and an offset, such as trace.pt:0x1234".into())
    })?;
    let bytes = File::open(path).and_then(|file| libipt::Bytes::map(&file));
    let bytes = bytes.map_err(|error| Failure::file(path, error))?;
    let size = bytes.len() as u64;
    if size == 0 || offset > size {
        let problem = format!("no offset {offset:#x} in a file of {size:#x} bytes");
        return Err(Failure::file(path, problem));
    }
    let Range { start, end } = segment(bytes.into(), offset, size);
    // In an over-long run of PSB bytes, the PSB can start after the offset.
    let (inside, size) = (offset.wrapping_sub(start), end - start);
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
