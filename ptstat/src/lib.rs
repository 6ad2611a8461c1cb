//! Profiles, calls, samples and exact counters from an Intel PT trace, and the `ptstat` tool.
//!
//! An [`Analyzer`] follows the call stacks of a recording:
//!
//! ```
//! use libipt_recording::{Input, perf::{CodeSearch, PerfData}};
//! use ptstat::Analyzer;
//!
//! let mut search = CodeSearch::default();
//! search.sysroot = Some("samples".into()); // not needed on the machine that recorded
//! let input = Input::perf(&PerfData::open("samples/matmul.perf.data")?, search.clone());
//!
//! let (profile, summary) = Analyzer::new(&input, &search).profile()?;
//! let (hottest, figures) = profile.functions()[0];
//! assert_eq!((hottest.name(), figures.calls), ("matmul", 1));
//! assert!(summary.losses().is_empty() && summary.unsure_instructions() == 0);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | For | Use |
//! |---|---|
//! | Call trees, and the figures of each function | [`Analyzer::profile`] |
//! | Calls and returns, one at a time | [`Analyzer::calls`] |
//! | Samples by stack | [`Analyzer::samples`] |
//! | Folded stacks, a flame graph, pprof | [`Profile::write_folded`] and its neighbours |
//! | A timeline for Perfetto | [`Analyzer::write_perfetto`] |
//! | Counters and instruction mixes | [`Tally`] |
//!
//! # Counting
//!
//! Give a [`Tally`] each step of a [`Decoder`](libipt::flow::Decoder), and ask it for the
//! [`Totals`]. With [`Detail::Transitions`](libipt::flow::Detail::Transitions) that costs little
//! more than decoding.
//!
//! ```
//! use libipt::flow::{Decoder, Detail, Options, Stream};
//! use libipt::packet::{CompressedIp::*, Packet, Tnt};
//! use libipt::{Config, image::Image};
//! use ptstat::{Counter, Grouping, Tally};
//!
//! let mut image = Image::new();
//! image.map(0x1000, [0x0f, 0x58, 0xc1, 0x75, 0xfb, 0x0f, 0x05]); // 1: addps; jnz 1b; syscall
//! let mut trace = Vec::new();
//! for packet in [
//!     Packet::Psb,
//!     Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false },
//!     Packet::Fup(Full(0x1000)),
//!     Packet::PsbEnd,
//!     Packet::Tnt8(Tnt { bits: 0b110, len: 3 }),
//!     Packet::TipPgd(Suppressed),
//! ] {
//!     packet.encode(&mut trace)?;
//! }
//!
//! let mut options = Options::default();
//! options.detail = Detail::Transitions;
//! let mut decoder = Decoder::new(Stream::new(trace, &Config::default(), image), options);
//! let mut tally = Tally::new();
//! while let Some(step) = decoder.next() {
//!     tally.add(&step?, &decoder);
//! }
//!
//! let totals = tally.totals(&decoder);
//! assert_eq!(totals.count(Counter::FloatOperations), Some(12));
//! assert_eq!(totals.count(Counter::TakenBranches), Some(2));
//! assert_eq!(totals.mix(Grouping::Mnemonic), [("addps", 3), ("jne", 3), ("syscall", 1)]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! For a perf.data, take the steps and the decoder from a [`Reader`](libipt_recording::Reader).
//!
//! The default feature `cli` builds the tool. A program that only uses the library can turn it off.

#![warn(clippy::print_stdout, clippy::print_stderr)]

mod analysis;
mod analyzer;
#[cfg(feature = "cli")]
mod cli;
mod export;

pub use analysis::calls::{CallEvent, CallEventKind, Calls, FunctionIndex, ThreadIndex};
pub use analysis::counter::{Counter, ParseError};
pub use analysis::inclusive::{CallStack, Cost, Figures};
pub use analysis::needs::Error;
pub use analysis::profile::{Function, Profile, Thread, TimeUnit};
pub use analysis::sampler::Probe;
pub use analysis::samples::Samples;
pub use analysis::summary::Summary;
pub use analysis::tally::{Grouping, Tally, Totals};
pub use analyzer::Analyzer;
pub use export::Measure;

#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn command() -> clap::Command {
    libipt_cli::command::<cli::Flags>()
}

#[cfg(feature = "cli")]
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    libipt_cli::run(cli::Flags::run)
}
