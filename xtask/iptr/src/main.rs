//! Usage: `iptr-driver TRACE CODE [FROM TO ADDRESS]...`, with decimal numbers.
//!
//! Fills a coverage bitmap from the trace, which is what iptr's cached analyzer is made for.

use iptr_edge_analyzer::{
    EdgeAnalyzer, control_flow_handler::fuzz_bitmap::FuzzBitmapControlFlowHandler,
    memory_reader::ReadMemory,
};
use memmap2::Mmap;
use std::{fs::File, io};

/// Sections by their address, in order.
struct Memory<'a>(Vec<(u64, &'a [u8])>);

impl ReadMemory for Memory<'_> {
    type Error = io::Error;

    fn at_decode_begin(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn read_memory<T>(
        &mut self,
        address: u64,
        size: usize,
        callback: impl FnOnce(&[u8]) -> T,
    ) -> io::Result<T> {
        let before = &self.0[..self.0.partition_point(|section| section.0 <= address)];
        let bytes =
            before.last().and_then(|(start, bytes)| bytes.get((address - start) as usize..));
        let bytes = bytes.filter(|bytes| !bytes.is_empty());
        let bytes = bytes.ok_or_else(|| io::Error::other(format!("no code at {address:#x}")))?;
        Ok(callback(&bytes[..size.min(bytes.len())]))
    }
}

fn map(path: &str) -> io::Result<Mmap> {
    // SAFETY: nothing changes the workloads while they are measured.
    unsafe { Mmap::map(&File::open(path)?) }
}

fn main() -> anyhow::Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [trace, code, numbers @ ..] = &args[..] else { anyhow::bail!("too few arguments") };
    let (trace, code) = (map(trace)?, map(code)?);
    let numbers = numbers.iter().map(|text| text.parse()).collect::<Result<Vec<usize>, _>>()?;
    let mut sections: Vec<(u64, &[u8])> =
        numbers.chunks_exact(3).map(|it| (it[2] as u64, &code[it[0]..it[1]])).collect();
    sections.sort_by_key(|section| section.0);

    let mut bitmap = vec![0; 1 << 16];
    let handler = FuzzBitmapControlFlowHandler::new(&mut bitmap[..], None);
    let mut analyzer = EdgeAnalyzer::new(handler, Memory(sections));
    iptr_decoder::decode(&trace, Default::default(), &mut analyzer)
        .map_err(|error| anyhow::anyhow!("{error:?}"))?;
    std::mem::forget(analyzer); // as our tools do
    println!("{} edges", bitmap.iter().filter(|&&hits| hits != 0).count());
    Ok(())
}
