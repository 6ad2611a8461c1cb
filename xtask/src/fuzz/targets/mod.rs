//! One module for each parser. Its `make` builds the parts of an input, and its `check` tries them.

mod bundle;
mod c_api;
mod changing;
mod debug_info;
mod elf;
mod flow;
mod joints;
mod packets;
mod perf_data;
mod planted;
mod ptt;
mod reading;
mod sideband;
mod stepping;
mod tools;

use crate::{input::Input, mutate};
use clap::ValueEnum;
use fastrand::Rng;
use libipt_recording::perf::CodeSearch;
use std::{fmt, fs, path::Path};

type Parts = Vec<Vec<u8>>;

/// Lists the places at which the packets, records or lines of some bytes start, and their end.
pub(crate) type Joints = fn(&[u8]) -> Vec<usize>;

/// The error describes a wrong result: a title, and details on further lines.
type Verdict = Result<(), String>;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Target {
    /// Parsing, encoding, the search for PSBs, time and events
    Packets,
    /// The walker against the fast loop, threads, the stepper and the edge decoder, on any code
    Flow,
    /// Calls of the C library in any order
    CApi,
    /// A perf.data, from opening it to its last instruction
    PerfData,
    /// A trace bundle of lldb, likewise
    Bundle,
    /// Jitdumps, maps of names, and emulated PTWRITE
    Jit,
    /// The kernel's patches, symbols and BPF programs, and kcore in the cache
    Kernel,
    /// Sideband files, listed and applied to a trace
    Sideband,
    /// Segments, symbols and source lines
    Elf,
    /// DWARF, unwind and exception tables, and the files that hold them
    DebugInfo,
    /// The compiler of .ptt files
    Ptt,
    /// ptdump, ptxed and ptstat as a whole
    Tools,
    /// Faults on purpose, for the fuzzer's own test
    #[value(hide = true)]
    Planted,
    /// A fault that only guidance finds, likewise
    #[value(hide = true)]
    Buried,
}

impl Target {
    pub(crate) const REAL: &[Self] = &[
        Self::Packets,
        Self::Flow,
        Self::CApi,
        Self::PerfData,
        Self::Bundle,
        Self::Jit,
        Self::Kernel,
        Self::Sideband,
        Self::Elf,
        Self::DebugInfo,
        Self::Ptt,
        Self::Tools,
    ];

    pub(crate) fn input(self, seed: u64, number: u64) -> Input {
        let rng = &mut Rng::with_seed(Rng::with_seed(seed).u64(..) ^ number);
        let parts = match self {
            Self::Packets => packets::make(rng),
            Self::Flow => flow::make(rng),
            Self::CApi => c_api::make(rng),
            Self::PerfData => perf_data::make(rng),
            Self::Bundle => bundle::make(rng),
            Self::Jit => changing::make_jit(rng),
            Self::Kernel => changing::make_kernel(rng),
            Self::Sideband => sideband::make(rng),
            Self::Elf => elf::make(rng),
            Self::DebugInfo => debug_info::make(rng),
            Self::Ptt => ptt::make(rng),
            Self::Tools => tools::make(rng),
            Self::Planted => planted::make(number),
            Self::Buried => planted::make(0),
        };
        Input { choices: rng.u64(..), parts }
    }

    pub(crate) fn check(self, input: &Input) -> Verdict {
        let (rng, parts) = (&mut Rng::with_seed(input.choices), &input.parts);
        match self {
            Self::Packets => packets::check(rng, &parts[0]),
            Self::Flow => flow::check(rng, &parts[0], &parts[1..]),
            Self::CApi => c_api::check(rng, &parts[0], &parts[1], &parts[2..]),
            Self::PerfData => perf_data::check(rng, &parts[0]),
            Self::Bundle => bundle::check(rng, parts),
            Self::Jit => changing::check_jit(rng, parts),
            Self::Kernel => changing::check_kernel(rng, parts),
            Self::Sideband => sideband::check(rng, &parts[0], &parts[1], &parts[2..]),
            Self::Elf => elf::check(rng, &parts[0]),
            Self::DebugInfo => debug_info::check(rng, parts),
            Self::Ptt => ptt::check(&parts[0]),
            Self::Tools => tools::check(rng, &parts[0], &parts[1..]),
            Self::Planted => planted::check(&parts[0]),
            Self::Buried => planted::check_buried(&parts[0]),
        }
    }
}

#[allow(dead_code, reason = "for the mutator in xtask/guided")]
impl Target {
    /// Changes the part at `index` of any input, as `make` does those of a new one.
    pub(crate) fn damage(self, rng: &mut Rng, index: usize, part: &mut Vec<u8>) {
        match (self, index) {
            (Self::Packets | Self::Flow | Self::CApi | Self::Sideband, 0)
            | (Self::Bundle, 1 | 2) => {
                packets::damage(rng, part);
            }
            (Self::Elf, _) | (Self::DebugInfo, ..debug_info::FILES) | (Self::Kernel, 1) => {
                elf::damage(rng, part);
            }
            (Self::Ptt, _) => ptt::damage(rng, part),
            _ => mutate::anything(rng, part),
        }
    }

    /// Where the part at `index` can be cut without harm to the rest.
    pub(crate) fn joints(self, index: usize) -> Joints {
        match (self, index) {
            (Self::Packets | Self::Flow | Self::CApi | Self::Sideband, 0)
            | (Self::Bundle, 1 | 2) => joints::of_packets,
            (Self::PerfData | Self::Jit | Self::Kernel, 0) => joints::of_perf_data,
            (Self::Sideband, 2..) | (Self::Bundle, 3) => joints::of_perf_records,
            (Self::Jit, 1) => joints::of_jitdump,
            (Self::Jit | Self::Kernel, 2..) | (Self::Ptt, _) => joints::of_lines,
            (Self::Bundle, 0) => joints::of_json,
            (Self::CApi, 1) => joints::of_calls,
            (Self::Flow | Self::CApi, _) | (Self::DebugInfo, debug_info::FILES..) => {
                joints::of_bytes
            }
            _ => joints::of_whole,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

fn same<T: PartialEq + fmt::Debug>(title: &str, one: T, other: T) -> Verdict {
    if one == other { Ok(()) } else { Err(format!("{title}\n{one:x?}\n{other:x?}")) }
}

/// Text from an input must not be able to steer a terminal.
fn printable(what: &str, text: impl fmt::Display) -> Verdict {
    let text = text.to_string();
    match text.contains(|c: char| c.is_control() && !matches!(c, '\n' | '\t')) {
        true => Err(format!("{what} has a control character\n{text:?}")),
        false => Ok(()),
    }
}

/// The number in the first eight bytes of a part, and the rest.
fn split_number(part: &[u8]) -> (u64, &[u8]) {
    part.split_first_chunk().map_or((0, part), |(first, rest)| (u64::from_le_bytes(*first), rest))
}

fn with_number(number: u64, rest: &[u8]) -> Vec<u8> {
    [&number.to_le_bytes(), rest].concat()
}

fn sample(name: &str) -> Vec<u8> {
    fs::read(samples().join(name)).expect("the sample exists")
}

fn samples() -> std::path::PathBuf {
    libipt_tests::workspace_root().join("samples")
}

fn write(folder: &Path, names: &[&str], parts: &[Vec<u8>]) {
    for (name, part) in names.iter().zip(parts) {
        let path = folder.join(name);
        fs::create_dir_all(path.parent().expect("it is in the folder")).expect("room");
        fs::write(path, part).expect("room");
    }
}

fn search_in(folder: &Path) -> CodeSearch {
    let mut search = CodeSearch::default();
    search.sysroot = Some(folder.into());
    search.build_id_cache = Some(folder.join("cache"));
    search.debuginfod_cache = None;
    search
}
