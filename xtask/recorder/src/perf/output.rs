//! The three forms of a recording: file, pipe and directory.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::Path,
};

use super::{
    Kcore, PerfData, Record, compress::Compressor, events::ATTR_SIZE, features, fields::Fields,
    records::kind,
};

const MAGIC: &[u8] = b"PERFILE2";
const FILE_HEADER_SIZE: u64 = 104;
const PIPE_HEADER_SIZE: u64 = 16;
/// An offset and a size.
const SECTION_SIZE: u64 = 16;

impl Record {
    fn is_from_kernel(&self) -> bool {
        self.bytes.first_chunk().is_some_and(|&kind| u32::from_le_bytes(kind) < kind::ATTR)
    }

    fn size(&self) -> u64 {
        let trace = self.trace.as_ref().map_or(0, |trace| trace.len().next_multiple_of(8));
        (self.bytes.len() + trace) as u64
    }

    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let trace = self.trace.as_deref().unwrap_or_default();
        out.write_all(&self.bytes)?;
        out.write_all(trace)?;
        out.write_all(&[0; 8][..trace.len().next_multiple_of(8) - trace.len()])
    }
}

impl PerfData {
    /// The recording as `perf record -o FILE` writes it.
    pub fn to_file(&self) -> Vec<u8> {
        in_memory(|out| self.write_file(out))
    }

    /// The recording as `perf record -o -` writes it.
    pub fn to_pipe(&self) -> Vec<u8> {
        in_memory(|out| self.write_pipe(out))
    }

    /// Creates the file `path` in file mode.
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.write_file(BufWriter::new(File::create(path)?))
    }

    /// Creates the folder `path` as `perf record --kcore` does.
    pub fn save_directory(&self, path: impl AsRef<Path>, kcore: &Kcore) -> io::Result<()> {
        let path = path.as_ref();
        fs::create_dir_all(path)?;
        self.save(path.join("data"))?;
        kcore.write(&path.join("kcore_dir"))
    }

    /// Writes the recording in file mode: header, ids, attributes, records, features.
    pub fn write_file(&self, mut out: impl Write) -> io::Result<()> {
        let (mut ids, mut attrs) = (Fields::new(), Fields::new());
        for event in self.events() {
            let section = [FILE_HEADER_SIZE + size(&ids), 8 * self.buffer_count() as u64];
            attrs = attrs.bytes(&event.attr(&self.setup)).u64s(section);
            ids = ids.u64s(self.ids(event));
        }
        let attrs_start = FILE_HEADER_SIZE + size(&ids);
        let data_start = attrs_start + size(&attrs);

        let records = self.data_section();
        let (mut data_end, mut trace_index) = (data_start, Vec::new());
        for record in &records {
            if record.trace.is_some() {
                trace_index.push([data_end, record.bytes.len() as u64]);
            }
            data_end += record.size();
        }

        let mut features = self.features();
        let index = Fields::new().u64(trace_index.len() as u64).u64s(trace_index.concat());
        features.insert(features::AUXTRACE, index);
        if !self.build_ids.is_empty() {
            // Here, unlike in a pipe, their type is left zero.
            let untyped = |table: Fields, record: &Vec<u8>| table.u32(0).bytes(&record[4..]);
            features.insert(features::BUILD_ID, self.build_ids.iter().fold(Fields::new(), untyped));
        }

        let header = Fields::new()
            .bytes(MAGIC)
            .u64s([FILE_HEADER_SIZE, u64::from(ATTR_SIZE) + SECTION_SIZE])
            .u64s([attrs_start, size(&attrs), data_start, data_end - data_start, 0, 0])
            .u64s([features.keys().map(|feature| 1 << feature).sum(), 0, 0, 0]);
        out.write_all(&header.bytes(&ids.0).bytes(&attrs.0).0)?;
        records.iter().try_for_each(|record| record.write(&mut out))?;
        let mut offset = data_end + SECTION_SIZE * features.len() as u64;
        for feature in features.values() {
            out.write_all(&Fields::new().u64s([offset, size(feature)]).0)?;
            offset += size(feature);
        }
        features.values().try_for_each(|feature| out.write_all(&feature.0))?;
        out.flush()
    }

    /// Writes the recording in pipe mode, where attributes and features are records too.
    pub fn write_pipe(&self, mut out: impl Write) -> io::Result<()> {
        out.write_all(&Fields::new().bytes(MAGIC).u64(PIPE_HEADER_SIZE).0)?;
        for event in self.events() {
            let body = Fields(event.attr(&self.setup)).u64s(self.ids(event));
            out.write_all(&body.record(kind::ATTR, 0))?;
        }
        for (number, feature) in
            self.features().into_iter().chain([(features::LAST, Fields::new())])
        {
            let body = Fields::new().u64(number.into()).bytes(&feature.0);
            out.write_all(&body.record(kind::FEATURE, 0))?;
        }
        out.write_all(&self.build_ids.concat())?;
        self.data_section().iter().try_for_each(|record| record.write(&mut out))?;
        out.flush()
    }

    fn data_section(&self) -> Vec<Record> {
        let plain = |bytes| Record { bytes, trace: None };
        let mut section = Vec::from(self.opening_records().map(plain));
        let mut compressor = self.compression.map(Compressor::new);
        for run in self.records.chunk_by(|a, b| a.is_from_kernel() == b.is_from_kernel()) {
            match &mut compressor {
                Some(compressor) if run[0].is_from_kernel() => {
                    let bytes: Vec<u8> = run.iter().flat_map(|one| &one.bytes).copied().collect();
                    section.push(plain(compressor.compress(&bytes)));
                }
                _ => section.extend_from_slice(run),
            }
        }
        section
    }
}

fn size(fields: &Fields) -> u64 {
    fields.0.len() as u64
}

fn in_memory(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes).expect("writing to memory succeeds");
    bytes
}
