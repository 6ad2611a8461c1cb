//! Usage: `coverage PIECES TRACE CODE [FROM TO ADDRESS]...`, where PIECES is `START-END,...`.
//!
//! Each decoder is made once, and fills a map of 64 KiB from one piece of the trace after another.
//! For each this prints its name, the pieces that it can decode, and the seconds for one when warm.

use anyhow::Context;
use iptr_edge_analyzer::{
    EdgeAnalyzer, control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler,
};
use libipt::{Config, flow::EdgeDecoder, image::Image};
use peers::{Memory, map};
use ptcov::{PtCoverageDecoderBuilder, PtImage};
use std::{hint::black_box, time::Instant};

const MAP_SIZE: usize = 1 << 16;
const ROUNDS: usize = 31;

/// Decodes a piece, and says whether that went without an error.
type Decode<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [pieces, trace, code, numbers @ ..] = &args[..] else { anyhow::bail!("too few arguments") };
    let (trace, code) = (map(trace)?, map(code)?);
    let memory = Memory::parse(&code, numbers)?;
    let piece = |text: &str| {
        let (start, end) = text.split_once('-')?;
        trace.get(start.parse().ok()?..end.parse().ok()?)
    };
    let mut pieces = pieces.split(',').map(piece).collect::<Option<Vec<_>>>().context("a piece")?;
    let [mut our_map, mut iptr_map, mut ptcov_map] = [0; 3].map(|_| vec![0_u8; MAP_SIZE]);

    let mut image = Image::new();
    memory.0.iter().for_each(|&(address, bytes)| image.map(address, bytes));
    let [mut ours, mut exact] = [0; 2].map(|_| EdgeDecoder::new(image.clone(), &Config::default()));
    let handler = FuzzBitmapControlFlowHandler::new(&mut iptr_map[..], None);
    let mut iptr = EdgeAnalyzer::new(handler, memory.clone());
    let images: Vec<_> = memory.0.iter().map(|&(at, bytes)| PtImage::new(bytes, at)).collect();
    let mut ptcov = PtCoverageDecoderBuilder::new().images(&images).build();

    let mut decoders: Vec<(&str, Decode<'_>)> = Vec::new();
    let mut with_ours = |it: &[u8]| ours.fill_map(it, &mut our_map).is_complete();
    let mut with_exact = |it: &[u8]| black_box(exact.edges(it)).1.is_complete();
    let mut with_iptr = |it: &[u8]| iptr_decoder::decode(it, Default::default(), &mut iptr).is_ok();
    let mut with_ptcov = |it: &[u8]| ptcov.coverage(it, &mut ptcov_map).is_ok();
    decoders.push(("ours", &mut with_ours));
    decoders.push(("exact", &mut with_exact));
    decoders.push(("iptr", &mut with_iptr));
    decoders.push(("ptcov", &mut with_ptcov));

    // An error ends the work early. So all are timed on the pieces that all can decode, without a
    // decoder that fails on most.
    let all = pieces.clone();
    decoders.retain_mut(|(_, decode)| 2 * all.iter().filter(|it| decode(it)).count() > all.len());
    for (_, decode) in &mut decoders {
        pieces.retain(|piece| decode(piece));
    }
    let mut seconds = vec![Vec::new(); decoders.len()];
    for _ in 0..ROUNDS {
        for ((name, decode), seconds) in decoders.iter_mut().zip(&mut seconds) {
            // The others have had the processor's caches.
            pieces.iter().for_each(|piece| _ = decode(piece));
            let start = Instant::now();
            anyhow::ensure!(pieces.iter().all(|piece| decode(piece)), "{name} fails when warm");
            seconds.push(start.elapsed().as_secs_f64() / pieces.len() as f64);
        }
    }
    for ((name, _), mut seconds) in decoders.into_iter().zip(seconds) {
        seconds.sort_by(f64::total_cmp);
        println!("{name} {} {}", pieces.len(), seconds[ROUNDS / 2]);
    }
    Ok(())
}
