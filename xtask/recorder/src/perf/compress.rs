//! Compressed records.
//!
//! Perf keeps one zstd frame open for the whole recording and never ends it. It flushes the frame
//! into a record whenever it has read a stretch of the kernel's buffer, and that stretch may end
//! in the middle of one of the kernel's records.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

use super::{fields::Fields, records::kind};

/// How to compress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compression {
    /// How many bytes of records go into one compressed record; at most 60,000 do.
    pub piece: usize,
    /// Writes COMPRESSED2 records, which newer versions of perf pad to a multiple of 8 bytes.
    pub aligned: bool,
}

impl Default for Compression {
    fn default() -> Self {
        Self { piece: MAX_PIECE, aligned: false }
    }
}

/// Fits a record even if it does not compress, and fits one zstd block.
const MAX_PIECE: usize = 60_000;
/// The magic number, no content size or checksum, and a window of 512 KB.
const FRAME_HEADER: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0x00, 0x48];

pub(super) struct Compressor {
    options: Compression,
    frame_is_open: bool,
}

impl Compressor {
    pub(super) fn new(options: Compression) -> Self {
        Self { options, frame_is_open: false }
    }

    /// The compressed records that hold `records`.
    pub(super) fn compress(&mut self, records: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        for piece in records.chunks(self.options.piece.clamp(1, MAX_PIECE)) {
            let opens_frame = !std::mem::replace(&mut self.frame_is_open, true);
            let data = [if opens_frame { &FRAME_HEADER[..] } else { &[] }, &block(piece)].concat();
            out.extend(if self.options.aligned {
                let body = Fields::new().u64(data.len() as u64);
                body.fixed(&data, data.len().next_multiple_of(8)).record(kind::COMPRESSED2, 0)
            } else {
                Fields(data).record(kind::COMPRESSED, 0)
            });
        }
        out
    }
}

/// A zstd block that holds `piece`, refers to no other block, and leaves its frame open.
fn block(piece: &[u8]) -> Vec<u8> {
    const HAS_CHECKSUM: u8 = 4;
    const LAST_BLOCK: u8 = 1;

    // ruzstd only writes whole frames, so take the one block out of one.
    let frame = compress_to_vec(piece, CompressionLevel::Fastest);
    let descriptor = frame[4];
    assert_eq!(descriptor & !HAS_CHECKSUM, 0, "the frame header has optional fields");
    let checksum_size = if descriptor & HAS_CHECKSUM == 0 { 0 } else { 4 };
    let mut block = frame[FRAME_HEADER.len()..frame.len() - checksum_size].to_vec();
    assert_ne!(block[0] & LAST_BLOCK, 0, "the frame has several blocks");
    block[0] &= !LAST_BLOCK;
    block
}
