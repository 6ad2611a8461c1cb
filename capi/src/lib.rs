//! `libipt.so.2`: the C API of Intel's libipt 2.3, over the public API of the `libipt` crate.
//!
//! | Module | Job |
//! |---|---|
//! | `abi/` | The structs and enums of the header, and what each stands for in Rust |
//! | `decoders/` | The five decoders and the encoder |
//! | `code/` | Images, the section cache and the memory callback |
//! | `boundary` | The few things that are done with raw pointers |
//!
//! `include/intel-pt.h` is generated from the public items and their comments, by
//! `cargo xtask capi --header`. A pointer that may be null is an `Option` of a reference or a box, so
//! most functions need no `unsafe`. They still rely on the caller for what the header asks: a handle
//! is alive and used by one thread at a time, and the trace outlives its decoder.
//!
//! gdb throws C++ exceptions from its memory callback. So all functions are `extern "C-unwind"`, and
//! none may catch a panic: Rust would end the process at a foreign exception.

#![allow(non_camel_case_types, non_upper_case_globals, reason = "the names are those of C")]
#![allow(unsafe_code, reason = "exporting a function under its own name counts as such")]

pub mod abi;
mod boundary;
pub mod code;
pub mod decoders;
