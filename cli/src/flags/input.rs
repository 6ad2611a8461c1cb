//! All the flags that say what to decode, for the tools that follow the code.

use super::{
    ElfFile, FileRange, FilterFlags, ImageFlags, ProcessorFlags, RunFlags, SelectionFlags,
    SidebandFlags, file::file_parser,
};
use crate::Failure;
use libipt_recording::{Elf, check_jitdump_header, map_file, perf::CodeSearch};
use std::{path::PathBuf, sync::LazyLock};

/// Where `perf record` writes unless it is told otherwise.
static PERF_DATA: LazyLock<FileRange> = LazyLock::new(|| FileRange::whole("perf.data"));

/// The trace, its code, and which part of it to look at. [`Session`](crate::Session) opens them.
#[derive(Clone, Debug, clap::Args)]
pub struct InputFlags {
    /// A perf.data, an lldb bundle, a raw trace (always, with a range), or - for standard input
    #[arg(
        value_name = "TRACE[:FROM[-TO]]",
        required_unless_present = "pt",
        help_heading = "Trace"
    )]
    trace: Option<FileRange>,
    /// The trace as a flag, as libipt takes it
    #[arg(
        long,
        value_name = "TRACE[:FROM[-TO]]",
        conflicts_with = "trace",
        help_heading = "Trace"
    )]
    pt: Option<FileRange>,
    #[command(flatten)]
    pub(crate) image: ImageFlags,
    /// Read the files that a perf.data names from under this directory
    #[arg(long, value_name = "DIR", value_parser = path(), help_heading = "Code")]
    sysroot: Option<PathBuf>,
    /// The kernel of a perf.data
    #[arg(long, value_name = "FILE", value_parser = path(), help_heading = "Code")]
    vmlinux: Option<PathBuf>,
    /// A jitdump that the perf.data does not lead to, or one for a raw trace; repeatable
    #[arg(long, value_name = "FILE", value_parser = path(), help_heading = "Code")]
    jitdump: Vec<PathBuf>,
    /// Report perf's emulated PTWRITE in a raw trace too
    #[arg(long, help_heading = "Code")]
    pub(crate) emulated_ptwrite: bool,
    /// Which part to look at.
    #[command(flatten)]
    pub selection: SelectionFlags,
    /// How to run.
    #[command(flatten)]
    pub run: RunFlags,
    /// The recording processor.
    #[command(flatten)]
    pub processor: ProcessorFlags,
    #[command(flatten)]
    pub(crate) filter: FilterFlags,
    #[command(flatten)]
    pub(crate) sideband: SidebandFlags,
}

impl InputFlags {
    /// Lets `command`, if it has these flags, do without a trace: it then reads `./perf.data`.
    pub fn default_to_perf_data(command: clap::Command) -> clap::Command {
        command.mut_args(|arg| match (arg.get_id().as_str(), arg.get_help()) {
            ("trace", Some(help)) => {
                let help = format!("{help} [default: perf.data]");
                arg.required_unless_present(clap::builder::Resettable::Reset).help(help)
            }
            _ => arg,
        })
    }

    /// The trace, whichever way it was given.
    pub fn trace(&self) -> &FileRange {
        self.trace.as_ref().or(self.pt.as_ref()).unwrap_or(&PERF_DATA)
    }

    /// Whether the trace is named, and not the default.
    pub fn names_trace(&self) -> bool {
        self.trace.is_some() || self.pt.is_some()
    }

    /// The same flags for another `trace`. A `sysroot` takes the place of theirs, and any `elf`
    /// files that of their `--elf` and `--raw`.
    pub fn for_trace(&self, trace: FileRange, sysroot: Option<PathBuf>, elf: &[ElfFile]) -> Self {
        let image = if elf.is_empty() { self.image.clone() } else { ImageFlags::of(elf) };
        let sysroot = sysroot.or_else(|| self.sysroot.clone());
        Self { trace: Some(trace), image, sysroot, ..self.clone() }
    }

    /// Fails if no trace is named, and the default is not there.
    pub(crate) fn check_default(&self) -> Result<(), Failure> {
        if self.names_trace() || PERF_DATA.path.exists() {
            return Ok(());
        }
        Err(Failure::Usage(
            "no trace is named, and this directory has no perf.data; name one, or make one with \
             `perf record -e intel_pt//u -- PROGRAM`"
                .into(),
        ))
    }

    /// Where to look for the files of a perf.data, and for separate debug files.
    pub fn code_search(&self) -> Result<CodeSearch, Failure> {
        if let Some(sysroot) = self.sysroot.as_ref().filter(|path| !path.is_dir()) {
            return Err(Failure::file(sysroot, "no such directory (given as --sysroot)"));
        }
        if let Some(vmlinux) = &self.vmlinux {
            Elf::open(vmlinux).map_err(|error| Failure::file(vmlinux, error))?;
        }
        for path in &self.jitdump {
            let bytes = map_file(path).map_err(|error| Failure::file(path, error))?;
            check_jitdump_header(&bytes).map_err(|reason| Failure::file(path, reason))?;
        }
        let mut search = CodeSearch::default();
        search.jitdumps.clone_from(&self.jitdump);
        search.sysroot.clone_from(&self.sysroot);
        search.vmlinux.clone_from(&self.vmlinux);
        Ok(search)
    }
}

fn path() -> clap::builder::ValueParser {
    file_parser(|text| Ok(PathBuf::from(text)))
}
