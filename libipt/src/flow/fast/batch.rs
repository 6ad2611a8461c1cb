//! A stretch of packets as the branches that they record.

use crate::packet::{Packet, Parser, Tnt};

/// The most bytes of trace in a batch: small enough that all its buffers stay in the L1 cache.
pub(super) const MAX_SIZE: usize = 4096;

/// A batch may overrun its size by this much to end at a good place.
pub(super) const OVERRUN: usize = 512;

/// No packet holds more than six outcomes a byte. The rest is for the event before the batch, and
/// for loads and stores of whole words.
const BITS_SIZE: usize = 4096;
const _: () = assert!((MAX_SIZE + OVERRUN) * 6 / 8 + 64 <= BITS_SIZE);

#[derive(Debug)]
pub(super) struct Batch {
    /// The TNT bits, the oldest in the highest bit of the first byte.
    bits: Box<[u8; BITS_SIZE + 8]>,
    pub(super) bit_count: u32,
    /// The last 64 bits, the newest lowest.
    recent_bits: u64,
    /// Where the last TNT packet's bits start.
    last_tnt: u32,
    pub(super) tips: Vec<Tip>,
    pub(super) targets: Vec<u64>,
    /// The offsets of the MTC and CYC packets, if they are collected.
    pub(super) timing_offsets: Vec<u16>,
    /// The bytes of trace that the batch covers.
    pub(super) size: usize,
    pub(super) last_ip: Option<u64>,
}

/// Where a TIP stands among the TNT bits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tip {
    /// How many bits come before it.
    pub(super) position: u32,
    /// How many of those must be used before it is. A deferred TIP overtakes one TNT packet.
    pub(super) earliest: u32,
    /// The block at its target.
    pub(super) node: u32,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            bits: Box::new([0; BITS_SIZE + 8]),
            bit_count: 0,
            recent_bits: 0,
            last_tnt: 0,
            tips: Vec::new(),
            targets: Vec::new(),
            timing_offsets: Vec::new(),
            size: 0,
            last_ip: None,
        }
    }
}

impl Batch {
    pub(super) fn start(&mut self, last_ip: Option<u64>) {
        (self.bit_count, self.last_tnt, self.size, self.last_ip) = (0, 0, 0, last_ip);
        self.tips.clear();
        self.targets.clear();
        self.timing_offsets.clear();
    }

    pub(super) fn tip_count(&self) -> u32 {
        self.targets.len() as u32
    }

    #[inline(always)]
    pub(super) fn push_tnt(&mut self, tnt: Tnt) {
        self.last_tnt = self.bit_count;
        let (byte, used) = (self.bit_count as usize / 8 % BITS_SIZE, self.bit_count % 8);
        self.recent_bits = self.recent_bits << tnt.len | tnt.bits;
        let word = self.recent_bits.rotate_right(used + u32::from(tnt.len));
        self.bits[byte..byte + 8].copy_from_slice(&word.to_be_bytes());
        self.bit_count += u32::from(tnt.len);
    }

    #[inline(always)]
    pub(super) fn push_tip(&mut self, target: u64) {
        self.tips.push(Tip { position: self.bit_count, earliest: self.last_tnt, node: 0 });
        self.targets.push(target);
    }

    /// At least 57 bits from `position` on, the oldest highest. Those past the end are arbitrary.
    #[inline(always)]
    pub(super) fn bits_at(&self, position: u32) -> u64 {
        let byte = position as usize / 8 % BITS_SIZE;
        u64::from_be_bytes(self.bits[byte..byte + 8].try_into().expect("8 bytes")) << (position % 8)
    }

    /// The collected timing packets and their offsets in `input`, which the batch was split from.
    pub(super) fn timing_packets(&self, input: &[u8]) -> impl Iterator<Item = (usize, Packet)> {
        self.timing_offsets.iter().filter_map(|&offset| {
            let offset = usize::from(offset);
            Some((offset, Parser::default().parse(&input[offset..]).ok()?.0))
        })
    }
}
