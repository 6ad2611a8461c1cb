//! A workload: traces of one run of a program, and its code.

use anyhow::{Context, ensure};
use libipt::{Bytes, Cpu, time::ClockConfig};
use libipt_recorder::perf::{Mapping, PerfData, Setup};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

/// The clock of all workloads that come in archives.
fn recorded_clock() -> ClockConfig {
    let mut clock = ClockConfig::default();
    clock.mtc_freq = 3;
    clock.nominal_freq = 26;
    clock.cpuid_0x15_eax = 2;
    clock.cpuid_0x15_ebx = 216;
    clock
}

pub(super) struct Workload {
    pub(super) name: String,
    pub(super) folder: PathBuf,
    /// The `--raw` flags that map the code.
    pub(super) image_flags: Vec<String>,
    /// The same as the start and end in `code.bin`, and the address.
    pub(super) sections: Vec<[u64; 3]>,
    clock: ClockConfig,
}

impl Workload {
    /// The workloads whose archives are in `source`, unpacked in `work`.
    pub(super) fn unpack_all(source: &Path, work: &Path) -> anyhow::Result<Vec<Self>> {
        let entries = fs::read_dir(source)
            .with_context(|| format!("no workloads in {}; see --workloads", source.display()))?;
        let mut workloads = Vec::new();
        for entry in entries {
            let archive = entry?.path();
            let file_name = archive.file_name().unwrap_or_default().to_string_lossy();
            let Some(name) = file_name.strip_suffix(".tar.xz") else { continue };
            if !work.join(name).exists() {
                let status =
                    Command::new("tar").arg("-xf").arg(&archive).arg("-C").arg(work).status()?;
                ensure!(status.success(), "cannot unpack {}", archive.display());
            }
            workloads.push(Self::open(name, work.join(name), recorded_clock())?);
        }
        ensure!(!workloads.is_empty(), "no workload archive in {}", source.display());
        workloads.sort_by(|a, b| b.name.cmp(&a.name));
        Ok(workloads)
    }

    pub(super) fn open(name: &str, folder: PathBuf, clock: ClockConfig) -> anyhow::Result<Self> {
        let flags = fs::read_to_string(folder.join("args"))?;
        let image_flags: Vec<String> = flags.split_whitespace().map(String::from).collect();
        let section = |flag: &String| {
            let numbers = flag.split([':', '-']).filter_map(|part| part.strip_prefix("0x"));
            let numbers = numbers.filter_map(|hex| u64::from_str_radix(hex, 16).ok());
            numbers.collect::<Vec<u64>>().try_into().ok()
        };
        let sections = image_flags.iter().filter_map(section).collect();
        Ok(Self { name: name.to_owned(), folder, image_flags, sections, clock })
    }

    pub(super) fn clock_flags(&self) -> [String; 4] {
        [
            format!("--mtc-freq={}", self.clock.mtc_freq),
            format!("--nom-freq={}", self.clock.nominal_freq),
            format!("--cpuid-0x15.eax={}", self.clock.cpuid_0x15_eax),
            format!("--cpuid-0x15.ebx={}", self.clock.cpuid_0x15_ebx),
        ]
    }

    /// Writes `default.pt` as a perf.data beside it, and returns that file's name.
    pub(super) fn wrap_as_perf_data(&self) -> anyhow::Result<&'static str> {
        let cpu = Cpu { family: 6, model: 94, stepping: 3 };
        let setup = Setup { cpu, clock: self.clock, ..Setup::default() };
        let code = self.folder.join("code.bin").display().to_string();
        let mapping =
            |&[from, to, address]: &[u64; 3]| Mapping::new(&code, from, to - from, address);
        let mappings: Vec<Mapping> = self.sections.iter().map(mapping).collect();
        let trace = Bytes::from(fs::read(self.folder.join("default.pt"))?);
        let name = "default.perf.data";
        PerfData::wrap(setup, trace, &mappings).save(self.folder.join(name))?;
        Ok(name)
    }
}
