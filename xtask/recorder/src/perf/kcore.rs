//! The copy of the running kernel that `perf record --kcore` makes.

use std::{fs, io, path::Path};

use super::fields::Fields;

/// The contents of `kcore_dir`.
#[derive(Clone, Debug, Default)]
pub struct Kcore {
    /// The kernel's code, by address.
    pub segments: Vec<(u64, Vec<u8>)>,
    /// The text of /proc/kallsyms: lines such as `ffffffff81000000 T _text`.
    pub kallsyms: String,
    /// The text of /proc/modules.
    pub modules: String,
}

impl Kcore {
    pub(super) fn write(&self, folder: &Path) -> io::Result<()> {
        fs::create_dir_all(folder)?;
        fs::write(folder.join("kcore"), self.core_file())?;
        fs::write(folder.join("kallsyms"), &self.kallsyms)?;
        fs::write(folder.join("modules"), &self.modules)
    }

    /// An ELF core file with nothing but the segments.
    pub fn core_file(&self) -> Vec<u8> {
        const HEADER_SIZE: u16 = 64;
        const SEGMENT_HEADER_SIZE: u16 = 56;
        const CORE: u16 = 4;
        const X86_64: u16 = 62;
        const LOAD: u32 = 1;
        const READ_WRITE_EXECUTE: u32 = 7;

        let count = self.segments.len() as u16;
        let (version, entry, sections, flags) = (1, 0, 0, 0);
        let mut file = Fields::new().fixed(b"\x7fELF\x02\x01\x01", 16).u16(CORE).u16(X86_64);
        file = file.u32(version).u64s([entry, HEADER_SIZE.into(), sections]).u32(flags);
        file = file.u16(HEADER_SIZE).u16(SEGMENT_HEADER_SIZE).u16(count).fixed(&[], 6);
        let mut offset = u64::from(HEADER_SIZE) + u64::from(SEGMENT_HEADER_SIZE) * u64::from(count);
        for (address, code) in &self.segments {
            let (size, physical, alignment) = (code.len() as u64, 0, 1);
            file = file.u32(LOAD).u32(READ_WRITE_EXECUTE);
            file = file.u64s([offset, *address, physical, size, size, alignment]);
            offset += size;
        }
        self.segments.iter().fold(file, |file, (_, code)| file.bytes(code)).0
    }
}
