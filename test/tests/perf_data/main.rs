//! Reading perf.data, on files from our own writer.

mod code;
mod damage;
mod forms;
mod holes;
mod processes;
mod support;
mod tail;
