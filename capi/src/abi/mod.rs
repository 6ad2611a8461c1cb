//! The types of the header.
//!
//! Rust has no bit-fields. One field holds all the bits and has the name of the lowest, and an
//! annotation lists the others for cbindgen. An enum field that C code can set to any number is a
//! `MaybeUninit`, which cbindgen sees through.

#![allow(missing_docs, reason = "a member whose name says it all has no comment in the header")]

mod code;
mod config;
mod event;
mod event_conversion;
mod packet;
mod packet_conversion;
mod status;
mod version;

pub use code::*;
pub use config::*;
pub use event::*;
pub use packet::*;
pub use status::*;
pub use version::*;

/// Up to eight bit-fields. The header calls them `uint32_t`, but C packs a `uint8_t` that follows
/// them into the next byte.
///
/// cbindgen:ignore
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Bits(u8);

impl Bits {
    /// The lowest comes first.
    #[inline(always)]
    pub(crate) fn of<const N: usize>(bits: [bool; N]) -> Self {
        Self(bits.iter().rev().fold(0, |all, &bit| all << 1 | u8::from(bit)))
    }

    fn get<const N: usize>(self) -> [bool; N] {
        std::array::from_fn(|index| self.0 >> index & 1 != 0)
    }
}
