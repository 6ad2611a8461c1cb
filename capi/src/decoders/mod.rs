//! The decoders, from packets up to blocks, and the encoder.
//!
//! The header has eight functions for each decoder that do the same for all. `synchronise.rs` has
//! them once. cbindgen expands no macros, so each decoder's file spells its own out.

mod block;
mod buffer;
mod clocks;
mod encoder;
mod event;
mod flow;
mod instruction;
mod packet;
mod queries;
mod query;
mod synchronise;

pub use block::*;
pub use encoder::*;
pub use event::*;
pub use instruction::*;
pub use packet::*;
pub use query::*;
