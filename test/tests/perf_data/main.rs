//! Reading perf.data and lldb's bundles, on files from our own writer.

mod builds;
mod changing;
mod code;
mod damage;
mod forms;
mod holes;
mod jit;
mod jit_damage;
mod kernel;
mod large_tsc;
mod many;
mod marks;
mod patches;
mod processes;
mod ptwrite;
mod snapshots;
mod support;
mod tail;
