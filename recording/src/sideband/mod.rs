//! Sideband files: bare runs of perf_event records, as libipt's scripts cut them from a perf.data.
//!
//! [`Sideband::notes`] lists the records in time order. To apply them to a trace, make the
//! [`Sideband`] part of an [`Input`](crate::Input::with_sideband).
//!
//! ```
//! use libipt_recording::sideband::{Format, Role, Settings, Sideband, Style};
//!
//! let itrace_start = [12, 0, 0, 0, 0, 0, 16, 0, 0x2a, 0, 0, 0, 0x2b, 0, 0, 0];
//! let mut sideband = Sideband::new();
//! sideband.add("cpu0.pevent", itrace_start, Role::Primary, &Settings::default());
//!
//! let mut format = Format::default();
//! format.style = Some(Style::Compact);
//! let note = sideband.notes().next_due(u64::MAX).unwrap();
//! assert_eq!(note.display(&format).to_string(), "PERF_RECORD_ITRACE_START  2a/2b  { }\n");
//! ```

mod effects;
mod format;
mod note;
mod schedule;

pub(crate) use effects::Effects;
pub use format::{Format, Style};
pub use note::{Fault, Note, NoteKind, Warning};
pub use schedule::Notes;

use crate::{CodeSpace, text::printable};
use libipt::Bytes;
use std::{ffi::OsString, path::PathBuf, sync::Arc};

/// The sideband files of one trace.
#[derive(Clone, Debug, Default)]
pub struct Sideband {
    files: Vec<Arc<File>>,
    kernel: CodeSpace,
}

/// Whose records a file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// The traced CPU's: its context switches apply to the trace.
    Primary,
    /// Any other CPU's: only its changes to processes do.
    Secondary,
}

/// How to read a sideband file, which does not describe itself.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The event's `sample_type`, which gives the layout of each record's trailer.
    pub sample_type: u64,
    /// Pairs of an event identifier and the sample type of its records. The first match wins.
    pub sample_types_by_id: Vec<(u64, u64)>,
    /// The kernel's `time_shift`.
    pub time_shift: u16,
    /// The kernel's `time_mult`; 1 by default.
    pub time_mult: u32,
    /// The kernel's `time_zero`.
    pub time_zero: u64,
    /// By how many TSC ticks records apply early, or late if negative.
    pub tsc_offset: i64,
    /// The lowest kernel address; `u64::MAX` by default.
    pub kernel_start: u64,
    /// Text to put in front of the names of mapped files.
    pub sysroot: OsString,
    /// The file that stands for `[vdso]` in 64-bit processes.
    pub vdso_x64: Option<PathBuf>,
    /// The same for x32 processes.
    pub vdso_x32: Option<PathBuf>,
    /// The same for 32-bit processes.
    pub vdso_ia32: Option<PathBuf>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sample_type: 0,
            sample_types_by_id: Vec::new(),
            time_shift: 0,
            time_mult: 1,
            time_zero: 0,
            tsc_offset: 0,
            kernel_start: u64::MAX,
            sysroot: OsString::new(),
            vdso_x64: None,
            vdso_x32: None,
            vdso_ia32: None,
        }
    }
}

#[derive(Debug)]
struct File {
    name: String,
    bytes: Bytes,
    role: Role,
    settings: Settings,
}

impl Sideband {
    /// No files.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a file. Its notes show `name`, and offsets from the start of `bytes`.
    pub fn add(&mut self, name: &str, bytes: impl Into<Bytes>, role: Role, settings: &Settings) {
        let (name, settings) = (printable(name.as_bytes()), settings.clone());
        self.files.push(Arc::new(File { name, bytes: bytes.into(), role, settings }));
    }

    /// Whether no file was added.
    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    /// The kernel's code, with which every process starts.
    pub fn kernel_mut(&mut self) -> &mut CodeSpace {
        &mut self.kernel
    }

    /// The records of all files in time order, without applying them.
    pub fn notes(&self) -> Notes {
        Notes::new(&self.files)
    }
}
