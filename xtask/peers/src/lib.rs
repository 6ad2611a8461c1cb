//! The code of a workload.

use iptr_edge_analyzer::memory_reader::ReadMemory;
use memmap2::Mmap;
use std::{fs::File, io};

/// Sections by their address, in order.
#[derive(Clone)]
pub struct Memory<'a>(pub Vec<(u64, &'a [u8])>);

impl<'a> Memory<'a> {
    /// From `FROM TO ADDRESS` for each section of `code`, with decimal numbers.
    pub fn parse(code: &'a [u8], numbers: &[String]) -> anyhow::Result<Self> {
        let numbers = numbers.iter().map(|text| text.parse()).collect::<Result<Vec<usize>, _>>()?;
        let mut sections: Vec<(u64, &[u8])> =
            numbers.chunks_exact(3).map(|it| (it[2] as u64, &code[it[0]..it[1]])).collect();
        sections.sort_by_key(|section| section.0);
        Ok(Self(sections))
    }
}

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

/// The content of a file.
pub fn map(path: &str) -> io::Result<Mmap> {
    // SAFETY: nothing changes the workloads while they are measured.
    unsafe { Mmap::map(&File::open(path)?) }
}
