//! A fuzzer's loop: which of several traces of one program reach anything new?
//!
//! ```sh
//! cargo run --example edge_coverage -- samples/hello.bin 0x40010c samples/hello.pt samples/hello.pt
//! ```

use libipt::{Config, flow::EdgeDecoder, image::Image};
use std::{error::Error, fs};

const USAGE: &str = "usage: edge_coverage CODE HEX_ADDRESS TRACE...";
const MAP_SIZE: usize = 1 << 16;

fn main() -> Result<(), Box<dyn Error>> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [code, address, traces @ ..] = &args[..] else { return Err(USAGE.into()) };
    let mut image = Image::new();
    image.map(u64::from_str_radix(address.trim_start_matches("0x"), 16)?, fs::read(code)?);

    // One decoder serves all runs, and gets faster as it learns the code.
    let mut decoder = EdgeDecoder::new(image, &Config::default());
    let (mut map, mut highest) = (vec![0; MAP_SIZE], vec![0; MAP_SIZE]);
    for path in traces {
        let trace = fs::read(path)?;
        map.fill(0);
        let report = decoder.fill_map(&trace, &mut map);
        if !report.is_complete() {
            eprintln!("{path}: edges may be missing: {report:?}");
        }

        let news = map.iter().zip(&highest).filter(|(count, highest)| count > highest).count();
        println!("{path}: {news} counters are higher than ever");
        if news > 0 {
            map.iter().zip(&mut highest).for_each(|(&count, most)| *most = count.max(*most));
            // Exact edges cost more, and have no collisions.
            for (edge, count) in decoder.edges(&trace).0 {
                println!("  {:#x} -> {:#x}: {count}", edge.from, edge.to);
            }
        }
    }
    Ok(())
}
