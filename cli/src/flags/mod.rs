//! Groups of flags that several tools take, and the syntax of their values.

mod file;
mod filter;
mod image;
mod input;
mod number;
mod order;
mod processor;
mod selection;
mod sideband;

pub use file::FileRange;
pub use filter::FilterFlags;
pub(crate) use image::HexBase;
pub use image::{ElfFile, ImageFlags};
pub use input::InputFlags;
pub use number::{fixed_point, number};
pub use processor::ProcessorFlags;
pub use selection::{SelectionFlags, nanoseconds};
pub use sideband::{FormatAfterQuiet, SidebandFlags, SidebandFormatFlags};

use std::num::NonZeroUsize;

/// How to run.
#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Running")]
pub struct RunFlags {
    /// Decode on at most N threads; the output is the same for any N [default: one per core]
    #[arg(long, value_name = "N", value_parser = thread_count)]
    threads: Option<NonZeroUsize>,
    /// Exit with status 3 if any part of the trace was lost
    #[arg(long)]
    pub strict: bool,
}

impl RunFlags {
    /// More threads than this would only cost memory.
    const MOST_THREADS: usize = 256;

    /// How many threads to decode on.
    pub fn threads(&self) -> usize {
        let threads = self.threads.or_else(|| std::thread::available_parallelism().ok());
        threads.map_or(1, usize::from).min(Self::MOST_THREADS)
    }
}

fn thread_count(text: &str) -> Result<NonZeroUsize, String> {
    NonZeroUsize::new(number(text)?).ok_or_else(|| "at least one thread is needed".into())
}
