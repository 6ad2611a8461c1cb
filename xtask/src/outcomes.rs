//! Checks ptstat's counts of taken and not-taken branches against the TNT bits of a trace.
//!
//! Without return compression, each TNT bit is the outcome of one conditional branch.

use anyhow::{Context, ensure};
use libipt::{
    Errata,
    packet::{Packet, PacketReader},
};
use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Folders with plain.pt (no return compression), default.pt of the same run, and `args`, the
    /// flags that load their code
    #[arg(required = true)]
    workloads: Vec<PathBuf>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    for folder in &args.workloads {
        let bits = tnt_bits(&folder.join("plain.pt"))?;
        for trace in ["plain.pt", "default.pt"] {
            let (counts, path) = (counts(folder, trace)?, folder.join(trace));
            println!("{}: {} taken, {} not taken", path.display(), counts[0], counts[1]);
            ensure!(counts == bits, "plain.pt has {} ones and {} zeros", bits[0], bits[1]);
        }
    }
    Ok(())
}

/// The numbers of ones and of zeros.
fn tnt_bits(path: &Path) -> anyhow::Result<[u64; 2]> {
    let trace = fs::read(path).with_context(|| path.display().to_string())?;
    let (mut reader, mut bits) = (PacketReader::new(trace, Errata::empty()), [0, 0]);
    reader.sync_forward().context("the trace has no PSB")?;
    while let Some(packet) = reader.read()? {
        if let Packet::Tnt8(tnt) | Packet::Tnt64(tnt) = packet {
            let ones = u64::from(tnt.bits.count_ones());
            bits = [bits[0] + ones, bits[1] + u64::from(tnt.len) - ones];
        }
    }
    Ok(bits)
}

fn counts(folder: &Path, trace: &str) -> anyhow::Result<[u64; 2]> {
    let code = fs::read_to_string(folder.join("args"))?;
    let mut ptstat = Command::new(env!("CARGO"));
    ptstat.args(["run", "--quiet", "--package", "ptstat", "--manifest-path"]);
    ptstat.arg(libipt_tests::workspace_root().join("Cargo.toml"));
    ptstat.args((!cfg!(debug_assertions)).then_some("--release")).arg("--");
    ptstat.current_dir(folder).args(["count", "--json", trace]).args(code.split_whitespace());
    let output = ptstat.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr).trim());
    let answer: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let count = |name: &str| answer["counts"][name].as_u64().context("a counter is missing");
    Ok([count("PAPI_BR_TKN")?, count("PAPI_BR_NTK")?])
}
