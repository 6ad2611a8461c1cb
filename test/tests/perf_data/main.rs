//! Reading perf.data and lldb's bundles, on files from our own writer.

mod builds;
mod code;
mod damage;
mod forms;
mod holes;
mod kernel;
mod large_tsc;
mod many;
mod processes;
mod snapshots;
mod support;
mod tail;
