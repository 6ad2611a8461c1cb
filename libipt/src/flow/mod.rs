//! Flow: the instructions that ran, found by walking the code as the events direct.
//!
//! A [`Decoder`] is an iterator of [`Step`]s. After an error it goes on by itself. A [`Stepper`]
//! takes one instruction at a time for a debugger, an [`EdgeDecoder`] finds a fuzzer's coverage, and a
//! [`QueryDecoder`] serves a caller who walks the code itself.
//!
//! ```
//! use libipt::flow::{Decoder, Options, Step, Stream};
//! use libipt::packet::{CompressedIp::*, Packet, Tnt};
//! use libipt::{Config, image::Image};
//!
//! let mut image = Image::new();
//! image.map(0x1000, [0x90, 0x75, 0xfd, 0x0f, 0x05]); // again: nop; jnz again; syscall
//!
//! let mut trace = Vec::new();
//! for packet in [
//!     Packet::Psb,
//!     Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false },
//!     Packet::Fup(Full(0x1000)),
//!     Packet::PsbEnd,
//!     Packet::Tnt8(Tnt { bits: 0b10, len: 2 }),
//!     Packet::TipPgd(Suppressed),
//! ] {
//!     packet.encode(&mut trace)?;
//! }
//! let stream = || Stream::new(trace.clone(), &Config::default(), image.clone());
//!
//! // Instruction by instruction.
//! let instructions = Decoder::new(stream(), Options::default()).into_instructions();
//! let ips: Vec<u64> = instructions.flatten().map(|instruction| instruction.ip()).collect();
//! assert_eq!(ips, [0x1000, 0x1001, 0x1000, 0x1001, 0x1003]);
//!
//! // On the fast loop.
//! let mut options = Options::default();
//! options.detail = libipt::flow::Detail::Counts;
//! let mut executed = 0;
//! for step in Decoder::new(stream(), options) {
//!     executed += step?.instruction_count();
//! }
//! assert_eq!(executed, 5);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Working on transitions
//!
//! With [`Detail::Transitions`], nearly all code comes in [`Run`]s. A run is a list of
//! [`Transition`]s, and a transition is a fixed list of [`Block`]s. The same ones come again and
//! again, and both have dense indices. So work out what you need once for each, and keep it in a
//! [`Memo`]:
//!
//! ```
//! # use libipt::flow::{Decoder, Memo, Step};
//! /// Counts the taken conditional branches.
//! fn taken_branches(mut decoder: Decoder) -> u64 {
//!     let (mut total, mut known) = (0, Memo::new());
//!     while let Some(step) = decoder.next() {
//!         match step {
//!             Ok(Step::Block(block)) => total += u64::from(block.taken() == Some(true)),
//!             Ok(Step::Run(_)) => {
//!                 for &transition in decoder.transitions() {
//!                     total += *known.entry(&decoder, &transition).get_or_insert_with(|| {
//!                         let blocks = decoder.blocks(transition);
//!                         blocks.filter(|block| block.taken() == Some(true)).count() as u64
//!                     });
//!                 }
//!             }
//!             _ => {}
//!         }
//!     }
//!     total
//! }
//! ```
//!
//! The blocks, events and errors, and their order, are the same for every [`Detail`] and number
//! of threads. Only the indices differ, which blocks are grouped into runs and, with
//! [`Options::marks`], which events and times are marks of those.

// Each module uses only those in the groups below its own.
mod instructions;

mod memo;

mod decoder;
mod edges;
mod stepper;

mod ahead;

mod fast;

mod stream;

mod recovery;

mod walker;

mod alarm;

mod marks;
mod run;

mod cache;
mod queries;

mod batch_event;
mod coverage;
mod cursor;
mod edge;
mod options;
mod return_stack;
mod stats;
mod step;

pub use coverage::Coverage;
pub use decoder::Decoder;
pub use edge::Edge;
pub use edges::{EdgeDecoder, EdgeReport};
pub use marks::{Mark, MarkKind};
pub use memo::{Indexed, Memo};
pub use options::{Detail, Options, Recovery};
pub use queries::QueryDecoder;
pub use stats::Stats;
pub use step::{Block, Run, Step, Transition};
pub use stepper::{Stepper, Upcoming};
pub use stream::Stream;
