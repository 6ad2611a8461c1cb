//! Compares ptxed's instruction text with that of another disassembler.

use anyhow::{Context, ensure};
use libipt::code::Mode;
use std::{collections::BTreeMap, path::PathBuf, process::Command};

const REQUIRED_PERCENT: f64 = 99.0;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Rows of address, bytes and text of 64-bit code, separated by tabs; may be xz-compressed
    #[arg(default_value = "../shared/workloads/disassembly.tsv.xz")]
    table: PathBuf,
    /// The table is in AT&T syntax
    #[arg(long)]
    att: bool,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let mut xz = Command::new("xz");
    let unpacked = xz.arg("-dcf").arg(&args.table).output().context("cannot run xz")?;
    ensure!(unpacked.status.success(), "{}", String::from_utf8_lossy(&unpacked.stderr).trim());
    let table = String::from_utf8(unpacked.stdout)?;

    let mut disassembler = ptxed::Disassembler::new(args.att);
    // By our mnemonic: how many rows differ, and the first.
    let mut differences = BTreeMap::<String, (usize, String)>::new();
    for row in table.lines() {
        let (ip, bytes, theirs) = parse(row).with_context(|| format!("bad row {row:?}"))?;
        let ours = disassembler.text(&bytes, ip, Mode::Bits64);
        if ours != theirs {
            let mnemonic = ours.split(' ').next().unwrap_or_default().to_owned();
            let example = || (0, format!("ours {ours:?}, theirs {theirs:?}"));
            differences.entry(mnemonic).or_insert_with(example).0 += 1;
        }
    }

    for (count, example) in differences.values() {
        println!("{count:>6} like: {example}");
    }
    let rows = table.lines().count();
    let same = rows - differences.values().map(|(count, _)| count).sum::<usize>();
    let percent = 100.0 * same as f64 / rows as f64;
    println!("{same} of {rows} rows read the same: {percent:.2}%");
    ensure!(percent >= REQUIRED_PERCENT, "at least {REQUIRED_PERCENT}% must");
    Ok(())
}

fn parse(row: &str) -> Option<(u64, Vec<u8>, &str)> {
    let (ip, rest) = row.split_once('\t')?;
    let (hex, text) = rest.split_once('\t')?;
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    let bytes = (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
    Some((u64::from_str_radix(ip, 16).ok()?, bytes, text))
}
