//! perf.data: what `perf record -e intel_pt//` writes.
//!
//! [`PerfData::open`] reads the file's table of contents. The trace stays in the file.
//!
//! ```no_run
//! use libipt::packet::PacketReader;
//! use libipt_recording::perf::PerfData;
//!
//! let data = PerfData::open("perf.data")?;
//! for stream in data.streams() {
//!     println!("[{}]", stream.source());
//!     for piece in stream.pieces() {
//!         let mut packets = PacketReader::new(piece.trace().clone(), data.config().errata);
//!         packets.sync_forward();
//!         while let Some(packet) = packets.read()? {
//!             println!("{packet:?}");
//!         }
//!     }
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub(crate) mod clock;
mod compressed;
mod defect;
mod dumps;
mod event;
pub(crate) mod features;
mod header;
pub(crate) mod history;
mod join;
pub(crate) mod kernel;
mod mapped_files;
mod perf_maps;
mod recent;
mod replaced;
pub(crate) mod scan;
pub(crate) mod search;
mod settings;
mod snapshots;
pub(crate) mod spaces;
pub(crate) mod stream;
pub(crate) mod switches;
mod vdso;

pub use crate::code_search::CodeSearch;
pub use defect::Defect;
pub use event::{Event, Trigger};
pub use features::Machine;
pub use history::{Fork, Thread};
pub use settings::Settings;
pub use stream::{Gap, Piece, Source, Stream};

use crate::{CodeFile, Error, Timebase, bundle::Bundle, files::resolve_within, map_file};
use clock::TraceClock;
use history::{History, Load};
use kernel::{bpf::BpfFunction, records::Changes};
use libipt::{Bytes, Config};
use scan::Scan;
use std::{
    collections::HashSet,
    fmt, fs,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
};

/// A recording with Intel PT in it: a perf.data, or a [bundle](Self::open_bundle) of lldb. Clones share it.
#[derive(Clone)]
pub struct PerfData(pub(crate) Arc<Contents>);

pub(crate) struct Contents {
    /// The file, and what its compressed records unpack to.
    pub(crate) storage: Vec<Bytes>,
    pub(crate) path: Option<PathBuf>,
    pub(crate) machine: Machine,
    pub(crate) events: Vec<Event>,
    pub(crate) settings: Settings,
    pub(crate) config: Config,
    pub(crate) timebase: Option<Timebase>,
    pub(crate) time_span: Option<RangeInclusive<u64>>,
    pub(crate) streams: Vec<Stream>,
    pub(crate) defects: Vec<Defect>,
    pub(crate) history: History,
    /// Both are empty unless the kernel is traced.
    pub(crate) kernel_changes: Changes,
    pub(crate) bpf_functions: Vec<BpfFunction>,
    /// The CPUs on which Intel PT was set up; empty if the file does not say.
    pub(crate) traced_cpus: HashSet<u32>,
    pub(crate) bundle: Option<Bundle>,
}

impl Contents {
    /// The directory that the file is in.
    pub(crate) fn directory(&self) -> Option<&Path> {
        self.path.as_deref()?.parent()
    }

    /// The time at which the trace begins, if it can be compared with other values of the TSC.
    fn first_tsc(&self) -> Option<u64> {
        let first = self.streams.iter().filter_map(Stream::first_tsc).min();
        first.filter(|_| !self.defects.contains(&Defect::TscWraps))
    }

    fn is_from_this_machine(&self) -> bool {
        let same = |recorded: &Option<String>, path| {
            fs::read_to_string(path).is_ok_and(|own| recorded.as_deref() == Some(own.trim_end()))
        };
        same(&self.machine.hostname, "/proc/sys/kernel/hostname")
            && same(&self.machine.kernel_release, "/proc/sys/kernel/osrelease")
    }
}

impl PerfData {
    /// Opens a perf.data file, or the directory that `perf record --kcore` makes.
    ///
    /// # Errors
    /// The file cannot be read, is no perf.data, has no Intel PT event or is over a limit. One
    /// that is cut short opens, and has [`defects`](Self::defects).
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let mut path = path.as_ref().to_path_buf();
        if path.is_dir() {
            path = resolve_within(&path, "data".as_ref()).map_err(|_| Error::NotPerfData)?;
        }
        Self::read(map_file(&path)?, Some(path), Vec::new())
    }

    /// Reads a perf.data that is in memory, or was [spooled](crate::spool) from a pipe.
    ///
    /// # Errors
    /// As for [`open`](Self::open).
    pub fn from_bytes(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        Self::read(bytes.into(), None, Vec::new())
    }

    /// The same recording, with `loads` of generated code among its mappings. Where the jitdumps are
    /// is not known when it is opened, and few recordings have any, so its records are read again.
    fn with_loads(&self, loads: Vec<Load>) -> Result<Self, Error> {
        Self::read(self.0.storage[0].clone(), self.0.path.clone(), loads)
    }

    fn read(file: Bytes, path: Option<PathBuf>, loads: Vec<Load>) -> Result<Self, Error> {
        let mut scan = Scan::of(file)?;
        let events = scan.events.described(&scan.features);
        let Some(settings) = Settings::new(scan.pt_info.as_ref(), &scan.events, &scan.features)
        else {
            return Err(scan.why_no_trace(&events));
        };
        let traced_cpus = scan.events.traced_cpus(&scan.features);
        let timebase = scan.pt_info.as_ref().and_then(|info| info.timebase).or(scan.timebase);
        let tsc_span = timebase.and_then(|timebase| scan.tsc_span(timebase));
        let streams = scan.payloads.into_streams(settings.snapshots, &scan.storage);
        let clock = TraceClock::new(timebase, tsc_span, &streams);
        let history = scan.log.into_history(clock.for_history(), &scan.features, loads);
        let (kernel_changes, bpf_functions) = match settings.kernel {
            true => {
                (scan.kernel_log.into_changes(clock.for_history()), scan.features.bpf_functions)
            }
            false => Default::default(),
        };
        scan.defects.extend(clock.wraps.then_some(Defect::TscWraps));
        let is_ambiguous = history.is_ambiguous() || kernel_changes.is_ambiguous;
        if is_ambiguous && !clock.wraps && stream::has_psb(&streams) {
            scan.defects.push(Defect::NoTimestamps);
        }

        let machine = scan.features.machine;
        let mut config = Config::default();
        config.errata = machine.errata();
        config.clock = settings.clock;
        config.filters = settings.address_filters(&history);

        let contents = Contents {
            storage: scan.storage,
            path,
            machine,
            events,
            settings,
            config,
            timebase: clock.timebase,
            time_span: scan.time_span,
            streams,
            defects: scan.defects,
            history,
            kernel_changes,
            bpf_functions,
            traced_cpus,
            bundle: None,
        };
        let data = Self(Arc::new(contents));
        data.release_memory();
        Ok(data)
    }

    /// The traces, in order of CPU or thread id. There are none if nothing was traced.
    pub fn streams(&self) -> &[Stream] {
        &self.0.streams
    }

    /// What decoding the traces takes: errata, clock parameters and address filters.
    pub fn config(&self) -> &Config {
        &self.0.config
    }

    /// What is missing from the file. Gaps in the trace are in its [pieces](Piece::gap_after).
    pub fn defects(&self) -> &[Defect] {
        &self.0.defects
    }

    /// Where and by what command the recording was made.
    pub fn machine(&self) -> &Machine {
        &self.0.machine
    }

    /// How Intel PT was set up.
    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }

    /// All recorded events, Intel PT included.
    pub fn events(&self) -> &[Event] {
        &self.0.events
    }

    /// The conversion between the trace's time and perf's, if it was recorded.
    pub fn timebase(&self) -> Option<Timebase> {
        self.0.timebase
    }

    /// The times of the first and the last record, in perf's nanoseconds.
    pub fn time_span(&self) -> Option<RangeInclusive<u64>> {
        self.0.time_span.clone()
    }

    /// The threads that were named, started or mapped code, each under its last name, in order of
    /// process and thread id.
    pub fn threads(&self) -> Vec<Thread> {
        self.0.history.threads()
    }

    /// Looks for every file that was mapped as code, in order of first mention.
    pub fn mapped_files(&self, search: &CodeSearch) -> Vec<Arc<CodeFile>> {
        spaces::Spaces::new(self.clone(), search.clone()).all_files()
    }

    /// Takes the file's pages out of resident memory; they stay readable. A reader does that
    /// behind itself within a [`Piece`], so call this now and then when passing many small ones.
    #[doc(hidden)] // internal to the tools, and not a stable API
    pub fn release_memory(&self) {
        self.0.storage.iter().for_each(Bytes::evict);
    }
}

impl fmt::Debug for PerfData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PerfData").field("path", &self.0.path).finish_non_exhaustive()
    }
}
