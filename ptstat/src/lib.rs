//! Exact counters, profiles and timelines from an Intel PT trace.

// Nothing uses these until the commands are there.
#![allow(dead_code)]

mod export;
mod profile;
