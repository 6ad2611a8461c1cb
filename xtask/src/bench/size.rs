//! Memory and time as traces grow.

use super::{
    measure::{self, on_cores},
    programs::Programs,
    workload::Workload,
};
use anyhow::{Context, ensure};
use libipt::packet::{CompressedIp, Packet, Tnt};
use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::{Command, Stdio},
};

const LARGE: usize = 2_000_000_000;

pub(super) fn report(
    workloads: &[Workload],
    programs: &Programs,
    work: &Path,
) -> anyhow::Result<()> {
    // The one with the most code fills the caches most.
    let code_size =
        |workload: &&Workload| workload.sections.iter().map(|it| it[1] - it[0]).sum::<u64>();
    let workload = workloads.iter().max_by_key(code_size).context("no workload")?;
    let scratch = tempfile::tempdir_in(work)?;
    let (small, large) = (scratch.path().join("small.pt"), scratch.path().join("large.pt"));
    let trace = fs::read(workload.folder.join("default.pt"))?;
    let copies = LARGE.div_ceil(10 * trace.len());
    write_copies(&small, &trace, copies)?;
    write_copies(&large, &trace, 10 * copies)?;

    let tool = |name: &str, flags: &[&str], image: &[String], trace: &Path| {
        let mut command = on_cores(measure::cores(), &programs.tool(name), &workload.folder);
        command.args(flags).args(image).arg(trace);
        command
    };
    let count =
        |image: &[String], trace: &Path| tool("ptxed", &["-q", "--stat:insn"], image, trace);
    let image = &workload.image_flags[..];
    println!("| Copies of {}, all cores | Trace | Time | Peak resident |", workload.name);
    println!("|---|---|---|---|");
    let row = |title: &str, trace: &Path, mut command: Command| -> anyhow::Result<String> {
        let (seconds, megabytes, output) = measure::time_and_memory(&mut command)?;
        let size = fs::metadata(trace)?.len() / 1_000_000;
        println!("| {title} | {size} MB | {seconds:.2} s | {megabytes:.0} MB |");
        Ok(output)
    };

    let ratio = |_| {
        let seconds = |trace: &Path| measure::time(&mut count(image, trace)).map(|timed| timed.0);
        Ok(seconds(&large)? / seconds(&small)?)
    };
    let growth = measure::median((0..3).map(ratio).collect::<anyhow::Result<_>>()?);
    row("counting a file", &small, count(image, &small))?;
    let from_file = row("counting a file", &large, count(image, &large))?;
    let mut cat = Command::new("cat").arg(&large).stdout(Stdio::piped()).spawn()?;
    let mut piped = count(image, Path::new("-"));
    piped.stdin(cat.stdout.take().context("cat has no output")?);
    let from_pipe = row("counting a pipe", &large, piped);
    cat.wait()?;
    ensure!(from_pipe? == from_file, "the pipe gives another count than the file");
    row("`ptstat mix`", &small, tool("ptstat", &["mix"], image, &small))?;
    row("`ptstat mix`", &large, tool("ptstat", &["mix"], image, &large))?;

    for sections in [8, 32] {
        let (image, instructions) = write_ever_new_code(scratch.path(), &small, sections)?;
        let title =
            format!("counting {} million blocks that each run once", instructions / 1_000_000);
        let output = row(&title, &small, count(&image, &small))?;
        ensure!(output == format!("insn: {instructions}.\n"), "wrong count: {output}");
        row("`ptstat top` on the same", &small, tool("ptstat", &["top"], &image, &small))?;
    }

    println!("\nTen times the trace takes {growth:.1} times as long.\n");
    Ok(())
}

fn write_copies(path: &Path, trace: &[u8], copies: usize) -> anyhow::Result<()> {
    let mut file = File::create(path)?;
    (0..copies).try_for_each(|_| file.write_all(trace))?;
    Ok(file.sync_all()?)
}

/// Writes a trace that runs once through `sections` of conditional jumps. Returns the flags that
/// map them, and the number of instructions.
fn write_ever_new_code(
    folder: &Path,
    trace: &Path,
    sections: u64,
) -> anyhow::Result<(Vec<String>, u64)> {
    const JUMP_TO_NEXT: [u8; 2] = [0x74, 0x00];
    const TNTS_PER_PSB: u64 = 1 << 14;
    const JUMPS_PER_PSB: u64 = 6 * TNTS_PER_PSB;
    const PSBS_PER_SECTION: u64 = 8;
    const BASE: u64 = 0x1000_0000;

    let code = JUMP_TO_NEXT.repeat((PSBS_PER_SECTION * JUMPS_PER_PSB) as usize);
    let code_path = folder.join("jumps.bin");
    fs::write(&code_path, &code)?;
    let mut bytes = Vec::new();
    for segment in 0..sections * PSBS_PER_SECTION {
        let mode = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };
        let start = Packet::Fup(CompressedIp::Full(BASE + 2 * JUMPS_PER_PSB * segment));
        let tnts = (0..TNTS_PER_PSB).map(|index| Packet::Tnt8(Tnt { bits: index % 64, len: 6 }));
        for packet in [Packet::Psb, mode, start, Packet::PsbEnd].into_iter().chain(tnts) {
            packet.encode(&mut bytes)?;
        }
    }
    fs::write(trace, bytes)?;
    let flag = |index: u64| {
        format!("--raw={}:{:#x}", code_path.display(), BASE + index * code.len() as u64)
    };
    Ok(((0..sections).map(flag).collect(), sections * PSBS_PER_SECTION * JUMPS_PER_PSB))
}
