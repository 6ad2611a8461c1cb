//! Usage: `iptr TRACE CODE [FROM TO ADDRESS]...`
//!
//! Fills a coverage bitmap from the trace, which is what iptr's cached analyzer is made for.

use iptr_edge_analyzer::{
    EdgeAnalyzer, control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler,
};
use peers::{Memory, map};

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [trace, code, numbers @ ..] = &args[..] else { anyhow::bail!("too few arguments") };
    let (trace, code) = (map(trace)?, map(code)?);

    let mut bitmap = vec![0; 1 << 16];
    let handler = FuzzBitmapControlFlowHandler::new(&mut bitmap[..], None);
    let mut analyzer = EdgeAnalyzer::new(handler, Memory::parse(&code, numbers)?);
    iptr_decoder::decode(&trace, Default::default(), &mut analyzer)
        .map_err(|error| anyhow::anyhow!("{error:?}"))?;
    std::mem::forget(analyzer); // as our tools do
    println!("{} edges", bitmap.iter().filter(|&&hits| hits != 0).count());
    Ok(())
}
