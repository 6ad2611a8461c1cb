//! Test input for an Intel PT decoder, made without PT hardware.
//!
//! [`perf`] writes perf.data files. It shares no code with the toolkit's reader, so that each
//! checks the other.

pub mod perf;
