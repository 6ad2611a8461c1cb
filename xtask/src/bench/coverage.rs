//! Edge coverage of short traces, beside the decoders that are made for that.

use super::{
    measure::{self, on_cores},
    workload::Workload,
};
use anyhow::{Context, anyhow, ensure};
use libipt::{
    Bytes, Config, Errata,
    flow::{EdgeDecoder, Stream},
    image::Image,
    packet::{Packet, PacketReader},
};
use libipt_tests::edges::check_edges;
use std::{collections::BTreeMap, fs::File, ops::Range, path::Path};

/// The size of a trace in bytes, and how many of that size take turns.
const SHAPES: [(u64, u64); 2] = [(2 << 10, 200), (64 << 10, 40)];

/// `driver` is the program `coverage` of `xtask/peers`.
pub(super) fn report(workloads: &[Workload], driver: &Path) -> anyhow::Result<()> {
    println!("| Microseconds a trace | Traces | `fill_map` | iptr | ptcov | Speed | `edges` |");
    println!("|---|---|---|---|---|---|---|");
    for workload in workloads {
        let plain = Bytes::map(&File::open(workload.folder.join("plain.pt"))?)?;
        let compressed = Bytes::map(&File::open(workload.folder.join("default.pt"))?)?;
        for (size, count) in SHAPES {
            check(workload, &compressed, &cut(&compressed, size, count)?)?;
            let pieces = cut(&plain, size, count)?;
            check(workload, &plain, &pieces)?;
            let (used, times) = time(workload, driver, &pieces)?;
            let ours = *times.get("ours").context("our decoder fails")?;
            let peers = ["iptr", "ptcov"].into_iter().filter_map(|name| times.get(name).copied());
            let speed = peers.reduce(f64::min).map(|fastest| fastest / ours);

            let [ours, iptr, ptcov, exact] = ["ours", "iptr", "ptcov", "exact"]
                .map(|name| times.get(name).map_or("-".into(), |it| format!("{:.1}", it * 1e6)));
            let speed = speed.map_or("-".into(), |speed| format!("**{speed:.2}×**"));
            let title = format!("{}, {} KB", workload.name, size >> 10);
            println!("| {title} | {used} | {ours} | {iptr} | {ptcov} | {speed} | {exact} |");
        }
    }
    println!("\nAll edges equal those of the listing, with and without return compression.\n");
    Ok(())
}

/// So many pieces from all over `trace`. Each starts at a PSB, and ends with the first TIP after `size`
/// bytes.
fn cut(trace: &Bytes, size: u64, count: u64) -> anyhow::Result<Vec<Range<usize>>> {
    let mut reader = PacketReader::new(trace.clone(), Errata::empty());
    let piece = |number: u64| {
        let start = reader.sync_within(trace.len() as u64 * number / (count + 1)..u64::MAX)?;
        while !matches!(reader.read().ok()??, Packet::Tip(_)) || reader.offset() < start + size {}
        Some(start as usize..reader.offset() as usize)
    };
    let pieces: Vec<_> = (0..count).filter_map(piece).collect();
    ensure!(!pieces.is_empty(), "the trace has no {size} bytes after a PSB");
    Ok(pieces)
}

fn check(workload: &Workload, trace: &Bytes, pieces: &[Range<usize>]) -> anyhow::Result<()> {
    let (code, mut image) =
        (Bytes::map(&File::open(workload.folder.join("code.bin"))?)?, Image::new());
    for &[from, to, address] in &workload.sections {
        image.map(address, code.slice(from as usize..to as usize));
    }
    let mut decoder = EdgeDecoder::new(image.clone(), &Config::default());
    for piece in pieces {
        let stream = Stream::new(trace.slice(piece.clone()), &Config::default(), image.clone());
        check_edges(&decoder.edges(&trace[piece.clone()]).0, stream)
            .map_err(|problem| anyhow!("in {piece:?} of {}, {problem}", workload.name))?;
    }
    Ok(())
}

/// How many of the `pieces` of `plain.pt` all decoders can do, and the seconds of each for one.
fn time(
    workload: &Workload,
    driver: &Path,
    pieces: &[Range<usize>],
) -> anyhow::Result<(String, BTreeMap<String, f64>)> {
    let pieces: Vec<String> = pieces.iter().map(|it| format!("{}-{}", it.start, it.end)).collect();
    let mut command = on_cores(1, driver, &workload.folder);
    command.args([&pieces.join(","), "plain.pt", "code.bin"]);
    let output =
        measure::time(command.args(workload.sections.iter().flatten().map(u64::to_string)))?.1;
    let (mut used, mut times) = (String::new(), BTreeMap::new());
    for line in output.lines() {
        let [name, count, seconds] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
        used = count.into();
        times.insert(name.into(), seconds.parse()?);
    }
    Ok((used, times))
}
