//! The records that `perf record -z` compresses.
//!
//! The compressed records are slices of one zstd stream. It is unpacked into a temporary file,
//! so that trace inside it is mapped like any other, and memory stays bounded.

use crate::{Error, fields::index};
use libipt::Bytes;
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io::{self, BufWriter, Read, Write};
use tempfile::{SpooledData, SpooledTempFile};

/// Less than this is unpacked in memory, and is allowed whatever its ratio.
const SMALL: u64 = 16 << 20;
/// Real records compress 5 to 50 times.
const MAX_RATIO: u64 = 500;

/// An empty last block, and room for a checksum. perf never ends its frame, and the decoder holds
/// back a window of output until the frame does end.
const END_OF_FRAME: &[u8] = &[1, 0, 0, 0, 0, 0, 0];

/// A compressed record's offset in the file, and its slice of the stream.
pub(super) type Slice = (u64, Bytes);

/// Unpacks as much as possible. Also gives the offset of the record at which that failed.
pub(super) fn unpack(slices: &[Slice]) -> Result<(Bytes, Option<u64>), Error> {
    let packed: u64 = slices.iter().map(|(_, bytes)| bytes.len() as u64).sum();
    let limit = SMALL + packed.saturating_mul(MAX_RATIO);
    let mut input = Input { slices, at: 0 };
    let mut output = BufWriter::new(SpooledTempFile::new(index(SMALL)));
    let (mut decoder, mut size, mut damage) = (FrameDecoder::new(), 0, None);
    let mut in_frame = false;
    loop {
        let record = input.record();
        let result = match (record, in_frame) {
            (None, _) => None,
            (Some(_), false) => Some(decoder.reset(&mut input).map(|()| false)),
            (Some(_), true) => {
                Some(decoder.decode_blocks(&mut input, BlockDecodingStrategy::UptoBlocks(1)))
            }
        };
        let last = !matches!(result, Some(Ok(_)));
        if let Some(Ok(finished)) = result {
            in_frame = !finished;
        } else {
            damage = record;
            if in_frame && decoder.decode_blocks(END_OF_FRAME, BlockDecodingStrategy::All).is_err()
            {
                damage = damage.or(slices.last().map(|(offset, _)| *offset));
            }
        }
        size += decoder.collect_to_writer(&mut output)? as u64;
        Error::check_limit(size, limit, "bytes unpacked from its compressed records")?;
        if last {
            break;
        }
    }
    output.flush()?;
    let bytes = match output.into_parts().0.into_inner() {
        SpooledData::InMemory(cursor) => cursor.into_inner().into(),
        SpooledData::OnDisk(file) => Bytes::map(&file)?,
    };
    Ok((bytes, damage))
}

struct Input<'a> {
    slices: &'a [Slice],
    /// The position in the first slice.
    at: usize,
}

impl Input<'_> {
    /// Moves to the record with the next byte, if there is one, and gives its offset.
    fn record(&mut self) -> Option<u64> {
        loop {
            let ((offset, bytes), rest) = self.slices.split_first()?;
            if self.at < bytes.len() {
                return Some(*offset);
            }
            bytes.evict();
            self.slices = rest;
            self.at = 0;
        }
    }
}

impl Read for Input<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.record().is_none() {
            return Ok(0);
        }
        let size = (&self.slices[0].1[self.at..]).read(buffer)?;
        self.at += size;
        Ok(size)
    }
}
