//! A stretch of packets as the branches that they record.

use crate::{
    flow::cache::{Key, Progress, Target},
    packet::Tnt,
};

/// The most bytes of trace in a batch: small enough that its buffers stay in the L1 cache.
pub(super) const MAX_SIZE: usize = 4096;

pub(super) const MIN_SIZE: usize = 128;

/// A batch may overrun its size by this much to end at a good place.
pub(super) const OVERRUN: usize = 512;

// The buffers have room for whole words and vectors beyond their content. Their sizes are powers
// of two, so that the hot loops can wrap an index instead of checking it.
const BITS_SIZE: usize = (1 << 16) / 8;
pub(super) const MAX_TIPS: usize = 2048;
const _: () = assert!((MAX_SIZE + OVERRUN) * 6 / 8 + 64 <= BITS_SIZE, "6 outcomes a byte");
const _: () = assert!((MAX_SIZE + OVERRUN) / 3 + 64 <= MAX_TIPS, "3 bytes a TIP");

#[derive(Debug)]
pub(super) struct Batch {
    /// The TNT bits, the oldest in the highest bit of the first byte.
    pub(super) bits: [u8; BITS_SIZE + 8],
    pub(super) tips: [Tip; MAX_TIPS],
    pub(super) addresses: [u64; MAX_TIPS],
    /// The offsets of the MTC and CYC packets, if they are collected.
    pub(super) timing_offsets: Vec<u16>,
    pub(super) end: End,
    #[cfg(target_arch = "x86_64")]
    pub(super) scratch: Box<super::split_avx2::Scratch>,
}

/// Where a batch ends so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct End {
    /// The bytes of trace covered.
    pub(super) size: usize,
    pub(super) bits: u32,
    pub(super) tips: u32,
    /// The last 64 bits, the newest lowest.
    recent_bits: u64,
    /// How many bits the last TNT packet has.
    pub(super) last_tnt: u8,
    pub(super) last_ip: Option<u64>,
}

/// Where a TIP stands among the TNT bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tip {
    /// How many bits come before it.
    pub(super) position: u16,
    /// How many of those must be used before it is. A deferred TIP overtakes one TNT packet.
    pub(super) earliest: u16,
    /// The block at its target.
    pub(super) target: Target,
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            bits: [0; BITS_SIZE + 8],
            tips: [Tip::default(); MAX_TIPS],
            addresses: [0; MAX_TIPS],
            timing_offsets: Vec::new(),
            end: End::default(),
            #[cfg(target_arch = "x86_64")]
            scratch: Box::default(),
        }
    }
}

impl End {
    /// Adds the `len` low bits of `value`, at most 56, to the bits of a batch.
    #[inline(always)]
    pub(super) fn push_bits(&mut self, bits: &mut [u8; BITS_SIZE + 8], value: u64, len: u32) {
        debug_assert!(self.bits as usize / 8 < BITS_SIZE);
        let byte = self.bits as usize / 8 % BITS_SIZE;
        self.recent_bits = self.recent_bits << len | value;
        let word = self.recent_bits.rotate_right(self.bits % 8 + len);
        bits[byte..byte + 8].copy_from_slice(&word.to_be_bytes());
        self.bits += len;
    }
}

impl Batch {
    pub(super) fn start(&mut self, last_ip: Option<u64>) {
        self.end = End { last_ip, ..End::default() };
        self.timing_offsets.clear();
    }

    #[inline(always)]
    pub(super) fn push_tnt(&mut self, tnt: Tnt) {
        self.end.last_tnt = tnt.len;
        self.end.push_bits(&mut self.bits, tnt.bits, tnt.len.into());
    }

    #[inline(always)]
    pub(super) fn push_tip(&mut self, target: u64) {
        debug_assert!((self.end.tips as usize) < MAX_TIPS);
        let (index, position) = (self.end.tips as usize % MAX_TIPS, self.end.bits as u16);
        let earliest = position - u16::from(self.end.last_tnt);
        self.tips[index] = Tip { position, earliest, target: Target::default() };
        self.addresses[index] = target;
        self.end.tips += 1;
    }

    /// The key of the transition from `block`, after `progress` through the batch.
    #[inline(always)]
    pub(super) fn key(&self, block: Target, progress: Progress) -> Key {
        debug_assert!(progress.tips() <= self.end.tips);
        let (used, tip) = (progress.bits(), &self.tips[progress.tips() as usize % MAX_TIPS]);
        let word = self.bits[used as usize / 8..][..8].try_into().expect("8 bytes");
        Key::new(block, u64::from_be_bytes(word) << (used % 8), u32::from(tip.position) - used)
    }
}
