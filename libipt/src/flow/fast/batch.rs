//! A stretch of packets as the branches that they record.

use crate::{
    flow::{
        batch_event::{BatchEvent, Boundary, TimingPacket},
        cache::{Key, KeyLimit, Progress, Target},
        marks::Timed,
    },
    packet::{Parser, Tnt},
};

/// The most bytes of trace in a batch: small enough that its buffers stay in the L1 cache.
pub(super) const MAX_SIZE: usize = 4096;

pub(super) const MIN_SIZE: usize = 128;

/// A batch may overrun its size by this much to end at a good place.
pub(super) const OVERRUN: usize = 512;

// The buffers have room for whole words and vectors beyond their content. Their sizes are powers
// of two, so that the hot loops can wrap an index instead of checking it.
const BITS_SIZE: usize = (1 << 16) / 8;
pub(super) const LIST_SIZE: usize = 2048;
const _: () = assert!((MAX_SIZE + OVERRUN) * 6 / 8 + 64 <= BITS_SIZE, "6 outcomes a byte");

/// A batch ends when it has about this many listed packets, or timing packets.
pub(super) const MAX_LISTED: usize = LIST_SIZE - 64;

/// What splitting makes of the packets.
#[derive(Debug)]
pub(super) struct Packets {
    /// The TNT bits, the oldest in the highest bit of the first byte.
    pub(super) bits: [u8; BITS_SIZE + 8],
    pub(super) listed: Box<Listed>,
    /// The MTC and CYC packets, if they are collected.
    pub(super) timing: Box<[TimingPacket; LIST_SIZE + 8]>,
    pub(super) end: End,
}

/// The packets that are neither TNT, PAD nor timing packets. Nearly all are TIPs.
#[derive(Debug)]
pub(super) struct Listed {
    pub(super) offsets: [u16; LIST_SIZE + 8],
    /// How many TNT bits come before each.
    pub(super) positions: [u16; LIST_SIZE + 8],
    /// How many of those must be used before it is. A deferred TIP overtakes one TNT packet. Only
    /// set where such TIPs are expected.
    pub(super) earliest: [u16; LIST_SIZE + 8],
}

/// Where splitting has come to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct End {
    /// The bytes of trace covered.
    pub(super) size: usize,
    pub(super) bits: u16,
    pub(super) listed: usize,
    pub(super) timing: usize,
    /// The last 64 bits, the newest lowest.
    recent_bits: u64,
    /// How many bits a TIP could overtake here. Only known where deferred TIPs are expected.
    pub(super) last_tnt: u8,
}

#[derive(Debug)]
pub(super) struct Batch {
    /// One for the start, one for each TIP or event, and one that is never reached.
    pub(super) legs: [Leg; LIST_SIZE],
    pub(super) packets: Packets,
    /// Where each leg starts; the track finds that out after a PTWRITE.
    pub(super) addresses: Box<[u64; LIST_SIZE]>,
    pub(super) events: Vec<BatchEvent>,
    /// How many TIPs and events there are.
    pub(super) tips: u32,
    pub(super) end: Boundary,
    /// More packets were split than it has.
    pub(super) is_cut_short: bool,
}

/// The TNT bits from one TIP or event to the next. The fields are wide, so that the hot loop can
/// use them without loading them first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(16))]
pub(super) struct Leg {
    /// The block at which it starts.
    pub(super) target: Target,
    /// How many bits of the batch must be used before its TIP is.
    pub(super) earliest: u32,
    pub(super) limit: KeyLimit,
}

impl Default for Packets {
    fn default() -> Self {
        let list = [0; LIST_SIZE + 8];
        Self {
            bits: [0; BITS_SIZE + 8],
            listed: Box::new(Listed { offsets: list, positions: list, earliest: list }),
            timing: Box::new([TimingPacket::default(); LIST_SIZE + 8]),
            end: End::default(),
        }
    }
}

impl Default for Batch {
    fn default() -> Self {
        Self {
            packets: Packets::default(),
            legs: [Leg::default(); LIST_SIZE],
            addresses: Box::new([0; LIST_SIZE]),
            events: Vec::new(),
            tips: 0,
            end: Boundary::default(),
            is_cut_short: false,
        }
    }
}

impl End {
    /// Adds the `len` low bits of `value`, at most 56, to the bits of a batch.
    #[inline(always)]
    pub(super) fn push_bits(&mut self, bits: &mut [u8; BITS_SIZE + 8], value: u64, len: u32) {
        let byte = self.bits / 8;
        self.bits += len as u16;
        self.recent_bits = self.recent_bits << len | value;
        let word = self.recent_bits.wrapping_shl((8 * byte).wrapping_sub(self.bits).into());
        bits[byte.into()..][..8].copy_from_slice(&word.to_be_bytes());
    }

    #[inline(always)]
    pub(super) fn is_full(&self) -> bool {
        self.listed.max(self.timing) > MAX_LISTED
    }
}

impl Packets {
    #[inline(always)]
    pub(super) fn push_tnt(&mut self, tnt: Tnt) {
        self.end.last_tnt = tnt.len;
        self.end.push_bits(&mut self.bits, tnt.bits, tnt.len.into());
    }

    /// Lists the packet at the end.
    #[inline(always)]
    pub(super) fn push_listed(&mut self) {
        let End { size, bits, listed, last_tnt, .. } = self.end;
        self.listed.offsets[listed] = size as u16;
        self.listed.positions[listed] = bits;
        self.listed.earliest[listed] = bits - u16::from(last_tnt);
        self.end.listed += 1;
    }

    /// Drops the packets after the last listed one in `input`, unless that is most of them. A
    /// transition ends at a TIP anyway, but one that a batch cuts short elsewhere is new and of no
    /// further use, and so are those that follow it.
    pub(super) fn end_after_last_tip(&mut self, input: &[u8]) {
        let Some(last) = self.end.listed.checked_sub(1) else { return };
        let offset = usize::from(self.listed.offsets[last]);
        if 2 * offset > self.end.size
            && let Ok((_, size)) = Parser::default().parse(&input[offset..])
        {
            let timing = self.timing[..self.end.timing].iter();
            let timing = timing.rev().take_while(|it| usize::from(it.offset) > offset).count();
            self.end.timing -= timing;
            self.end.size = offset + size;
            self.end.bits = self.listed.positions[last];
        }
    }

    #[inline(always)]
    pub(super) fn push_timing(&mut self) {
        let End { size, bits, listed, timing, .. } = self.end;
        self.timing[timing] = TimingPacket { offset: size as u16, rank: bits + listed as u16 };
        self.end.timing += 1;
    }
}

impl Batch {
    /// How many TNT bits there are.
    #[inline]
    pub(super) fn bits(&self) -> u32 {
        self.legs[self.tips as usize].limit.end()
    }

    /// Its timing packets and events before the offset `end`.
    #[inline]
    pub(super) fn timed_before(&self, end: u16) -> Timed<'_> {
        let timing = &self.packets.timing[..self.packets.end.timing];
        let is_whole = usize::from(end) == self.packets.end.size;
        let count =
            if is_whole { timing.len() } else { timing.partition_point(|it| it.offset < end) };
        let events = self.events.iter().rposition(|event| event.after().offset <= end);
        let events = &self.events[..events.map_or(0, |last| last + 1)];
        Timed { timing_packets: &timing[..count], events }
    }

    /// The leg that `progress` has led to.
    #[inline(always)]
    pub(super) fn leg(&self, progress: Progress) -> &Leg {
        debug_assert!(progress.tips() <= self.tips + 1);
        &self.legs[progress.tips() as usize % LIST_SIZE]
    }

    /// The key of the transition from `block`, after `progress` through the batch.
    #[inline(always)]
    pub(super) fn key(&self, block: Target, progress: Progress) -> Key {
        self.key_in(self.leg(progress), block, progress.bits())
    }

    /// The same in `leg`, after so many bits of the batch are `used`.
    #[inline(always)]
    pub(super) fn key_in(&self, leg: &Leg, block: Target, used: u32) -> Key {
        let word = self.packets.bits[used as usize / 8..][..8].try_into().expect("8 bytes");
        let bits = u64::from_be_bytes(word) << (used % 8);
        Key::new(block, bits, used, leg.limit)
    }
}
