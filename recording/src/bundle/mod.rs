//! lldb's trace bundles: what `trace save` writes, a JSON description with raw traces beside it.
//!
//! A bundle becomes the same streams and history as a perf.data, so nothing that decodes can tell
//! the two apart.

mod description;
mod load;
pub(crate) mod modules;
mod trace;

use crate::{
    Error,
    perf::{Defect, PerfData, Source},
    text::printable,
};
use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
};

/// What only a bundle has.
#[derive(Default)]
pub(crate) struct Bundle {
    /// For each trace that cannot be read, its name and the reason.
    unread_traces: HashMap<Source, String>,
    /// The same for the context switches of each CPU.
    unread_switches: HashMap<u32, String>,
}

/// Whether a file that starts with `head` is meant as the description of a bundle.
pub fn is_description(head: &[u8]) -> bool {
    let text = description::as_utf8(head);
    let is_text = text.iter().all(|byte| !byte.is_ascii_control() || byte.is_ascii_whitespace());
    is_text && text.trim_ascii_start().starts_with(b"{")
}

impl PerfData {
    /// Opens a trace bundle of lldb, given as its description or as the folder that has that.
    ///
    /// A bundle has no [`events`](Self::events), and its [`settings`](Self::settings) are only what
    /// the first packets show.
    ///
    /// # Errors
    /// The description cannot be read or is wrong. A bundle that lacks a trace opens, and has
    /// [`defects`](Self::defects).
    pub fn open_bundle(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        load::load(if path.is_dir() { description_in(path)? } else { path.into() })
    }

    /// Whether this is a trace bundle of lldb, and no perf.data.
    pub fn is_bundle(&self) -> bool {
        self.0.bundle.is_some()
    }

    /// What to tell the user about one of the [`defects`](Self::defects).
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn explain(&self, defect: &Defect) -> String {
        let Some(bundle) = &self.0.bundle else { return defect.to_string() };
        let cause = match *defect {
            Defect::NoTrace(source) => bundle.unread_traces.get(&source),
            Defect::NoSwitches { cpu } => bundle.unread_switches.get(&cpu),
            Defect::LostRecords(count) => {
                return format!(
                    "context switches lost while tracing: {count}; threads may be wrong"
                );
            }
            Defect::NoTimestamps => {
                return "the trace has no time stamps, so it is not known which thread ran".into();
            }
            _ => None,
        };
        cause.map_or_else(|| defect.to_string(), |cause| format!("{defect}: {cause}"))
    }
}

/// `trace.json`, as lldb calls it, or else the only JSON file in the folder.
fn description_in(folder: &Path) -> Result<PathBuf, Error> {
    let usual = folder.join("trace.json");
    if usual.exists() {
        return Ok(usual);
    }
    let paths = fs::read_dir(folder)?.filter_map(|entry| Some(entry.ok()?.path()));
    let is_json =
        |path: &PathBuf| path.extension().is_some_and(|it| it == "json") && path.is_file();
    let mut found: Vec<_> = paths.filter(is_json).collect();
    found.sort();
    match &found[..] {
        [] => Err(Error::NoBundle),
        [only] => Ok(only.clone()),
        [first, ..] => {
            let example = printable(first.as_os_str().as_encoded_bytes());
            let reason = format!("several JSON files could be it, so give one, such as {example}");
            Err(Error::BadBundle { member: String::new(), reason })
        }
    }
}
