//! The parts are a trace, a list of calls of the C library, and code as for `flow`.
//!
//! Each call is [`CALL_SIZE`] bytes: the first says which function, and the others seed its
//! arguments. Calls come in any order, but every handle is alive and every buffer as large as stated.
#![allow(unsafe_code, reason = "it calls as a C program does")]

mod code;
mod config;
mod decoders;
mod output;

use super::{Parts, Verdict, flow};
use crate::mutate::pick;
use code::Code;
use decoders::Decoder;
use fastrand::Rng;

pub(super) const CALL_SIZE: usize = 4;

pub(super) fn make(rng: &mut Rng) -> Parts {
    let mut parts = flow::make(rng);
    // The library has no threads, for which the long ones are.
    parts[0].truncate(20_000);
    let mut calls = vec![0; CALL_SIZE * pick(rng, &[3, 10, 30, 100])];
    rng.fill(&mut calls);
    parts.insert(1, calls);
    parts
}

pub(super) fn check(rng: &mut Rng, trace: &[u8], calls: &[u8], code: &[Vec<u8>]) -> Verdict {
    let mut code = Code::new(rng, code)?;
    // With two, one can take over what the other has learnt, or see an image change under it.
    let mut decoders = [Decoder::new(rng, trace, &code)?, Decoder::new(rng, trace, &code)?];
    for call in calls.as_chunks::<CALL_SIZE>().0 {
        let rng = &mut Rng::with_seed(u32::from_le_bytes(*call).into());
        let decoder = &mut decoders[usize::from(call[0] >= 0xc0)];
        match call[0] % 0x40 {
            0 | 1 => *decoder = Decoder::new(rng, trace, &code)?,
            2 => config::call(rng)?,
            3..12 => code.call(rng, decoder.image())?,
            12..36 => decoder.call(rng, &code)?,
            _ => decoder.decode(rng, &code)?,
        }
    }
    Ok(())
}
