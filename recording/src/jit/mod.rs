//! What JIT runtimes write about the code that they generate.
//!
//! | File | Reads |
//! |---|---|
//! | `records.rs` | The header and the records of a jitdump |
//! | `lines.rs` | Its source lines |
//! | `dump.rs` | A whole jitdump, as which code lay where from when on |
//! | `perf_map.rs` | The names in a `perf-PID.map` |

mod dump;
pub(crate) mod lines;
pub(crate) mod perf_map;
pub(crate) mod records;

pub(crate) use dump::{Dump, Function, MAX_PLACEMENTS, map_timeless};
pub use records::check_header;

use crate::{CodeFile, files::base_name};

/// Whether a process that maps `path` announces its jitdump, `jit-PID.dump`.
pub(crate) fn is_dump_name(path: &[u8]) -> bool {
    let middle = base_name(path).strip_prefix(b"jit-").and_then(|it| it.strip_suffix(b".dump"));
    middle.and_then(<[u8]>::first).is_some_and(u8::is_ascii_digit)
}

/// Whether `file` is a jitdump, or was made from one by `perf inject --jit`.
pub(crate) fn holds_loaded_code(file: &CodeFile) -> bool {
    file.bytes().is_some_and(|bytes| {
        records::Header::read(bytes).is_ok()
            || base_name(file.name.as_bytes()).starts_with(b"jitted-")
    })
}
