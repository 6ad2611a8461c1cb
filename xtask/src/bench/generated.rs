//! Workloads for a checkout that has no recorded ones: random programs and their traces.

use super::workload::Workload;
use libipt_tests::generate::{Knobs, generate};
use std::{fmt::Write, fs, path::Path};

/// The generator keeps the address of each, in eight bytes.
const INSTRUCTIONS: usize = 50_000_000;

/// Each has a name, about so many functions, and perhaps a kernel that is not traced.
const PROGRAMS: [(&str, usize, bool); 3] =
    [("small", 100, false), ("entering", 1000, true), ("large", 20_000, false)];

/// Writes them into folders of `work`.
pub(super) fn write_all(work: &Path) -> anyhow::Result<Vec<Workload>> {
    let write = |(name, functions, enters_kernel)| {
        let folder = work.join(format!("generated-{name}"));
        let knobs = Knobs {
            length: INSTRUCTIONS,
            functions,
            paths: Some(functions as u64),
            is_ordinary: true,
            longest_block: 10,
            interrupts: enters_kernel,
            disable: enters_kernel,
            psb_period: 4096,
            ..Knobs::default()
        };
        write_one(name, &folder, knobs)
    };
    PROGRAMS.into_iter().map(write).collect()
}

/// The three traces are of the same program and equally long, but take different paths through it.
fn write_one(name: &str, folder: &Path, knobs: Knobs) -> anyhow::Result<Workload> {
    fs::create_dir_all(folder)?;
    let default = Knobs { tsc: true, mtc: true, ..knobs.clone() };
    fs::write(folder.join("cyc.pt"), generate(1, &Knobs { cyc: true, ..default.clone() }).trace)?;
    let plain = Knobs { return_compression: false, ..knobs };
    fs::write(folder.join("plain.pt"), generate(1, &plain).trace)?;
    let run = generate(1, &default);
    fs::write(folder.join("default.pt"), &run.trace)?;

    let (mut code, mut flags) = (Vec::<u8>::new(), String::new());
    for section in &run.sections {
        let (from, to) = (code.len(), code.len() + section.bytes.len());
        writeln!(flags, "--raw code.bin:{from:#x}-{to:#x}:{:#x}", section.address)?;
        code.extend(&section.bytes);
    }
    fs::write(folder.join("code.bin"), code)?;
    fs::write(folder.join("args"), flags)?;
    Workload::open(name, folder.into(), run.config.clock)
}
