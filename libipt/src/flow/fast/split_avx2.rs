//! The first pass with AVX2 and BMI2, 32 bytes at a time and without a branch on their content.
//!
//! Where a packet starts depends on the sizes of all before it. So in each half of a vector:
//!
//! 1. Suppose that a packet starts at every byte, and note where the next would start.
//! 2. Compose that map with itself, to get the maps for 2, 4, 8 and 16 packets on.
//! 3. From the one start that is known, the maps give the start of the n-th packet, for all n at
//!    once, and the first start in the next 16 bytes.
//!
//! Only short TNT, TIP, PAD, MTC and CYC of up to three bytes are known here. A test keeps the
//! result equal to that of the portable code.

use super::{
    batch::{Batch, MAX_SIZE, MAX_TIPS, Tip},
    split::TimingPackets,
};
use crate::{flow::cache::Target, packet::CompressedIp};
use bytemuck::{cast, must_cast, pod_read_unaligned};
use std::arch::x86_64::*;

/// Added to each index into a half. A shuffle ignores it, except that it carries indices past the
/// half into the top bit, which makes the shuffle give zero.
const BIAS: i8 = 0x70;
/// The size of a packet that is not known here. With the bias it saturates.
const UNKNOWN: i8 = -1;
/// The index of each byte in its half.
const LANES: __m256i = must_cast([0x0f0e_0d0c_0b0a_0908_0706_0504_0302_0100_u128; 2]);
/// A chunk, and the longest packet that starts in its last byte.
const READ: usize = 32 + 8;

/// Adds whole chunks of `input` to `batch`, up to the first with a packet that is not known here.
#[allow(unsafe_code)]
pub(super) fn split(batch: &mut Batch, input: &[u8], timing: TimingPackets) {
    assert!(super::has_x86_extensions() && input.len() <= MAX_SIZE);
    // SAFETY: the processor has the features, which is all that these functions require.
    unsafe {
        match timing {
            TimingPackets::Skip => split_chunks::<false>(batch, input),
            TimingPackets::Collect => split_chunks::<true>(batch, input),
            TimingPackets::Stop => {}
        }
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn split_chunks<const COLLECT: bool>(batch: &mut Batch, input: &[u8]) {
    let Batch { bits, scratch, .. } = batch;
    let mut end = batch.end;
    let (mut at, mut tips, mut timings) = (end.size, 0, 0);
    let mut entry = _mm_set1_epi8(BIAS);
    // The vector code takes over before a TNT or at the start of a batch. A long TNT from before
    // counts as a shorter one, which at worst leaves a deferred TIP to the walker.
    let mut last_tnt = _mm_set1_epi8(end.last_tnt.min(7) as i8);

    while let Some(chunk) = input.get(at..).and_then(<[u8]>::first_chunk::<READ>) {
        let bytes: __m256i = pod_read_unaligned(&chunk[..32]);
        let Some((starts, next_entry)) = packet_starts(packet_sizes(chunk), entry) else { break };
        // The first bytes of the packets, in order, and then zeros, which are PAD.
        let heads = _mm256_shuffle_epi8(bytes, starts);
        let offsets = _mm256_and_si256(starts, _mm256_set1_epi8(0x0f));
        let is_tip = equals(_mm256_and_si256(heads, _mm256_set1_epi8(0x1f)), 0x0d);
        let is_odd = equals(_mm256_and_si256(heads, _mm256_set1_epi8(1)), 1);
        let tip_lanes = _mm256_movemask_epi8(is_tip) as u32;
        let timing_lanes = _mm256_movemask_epi8(is_odd) as u32 & !tip_lanes;
        if COLLECT
            && (timing_lanes & 0xffff).count_ones().max((timing_lanes >> 16).count_ones()) > 8
        {
            break;
        }

        let tnts = _mm256_andnot_si256(is_odd, heads);
        let lens = by_nibbles(tnts, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2], TNT_LEN_HIGH);
        let outcome_masks = lookup([0, 2, 6, 14, 30, 62, 126, 0, 0, 0, 0, 0, 0, 0, 0, 0], lens);
        let bits_so_far = halves(running(lens, |a, b| _mm256_add_epi8(a, b)));
        let last_tnts = last_lens(lens, &mut last_tnt);
        let (tnts, outcome_masks): ([u64; 4], [u64; 4]) = (words(tnts), words(outcome_masks));

        for half in 0..2 {
            let base = _mm_set1_epi16((at + 16 * half) as i16);
            let lanes = tip_lanes >> (16 * half) & 0xffff;
            let picks = set_lanes(lanes);
            let pick = |vector: __m128i| _mm_shuffle_epi8(vector, picks);
            let positions = _mm_cvtepu8_epi16(pick(bits_so_far[half]));
            let positions = _mm_add_epi16(positions, _mm_set1_epi16(end.bits as i16));
            let places = _mm_unpacklo_epi8(pick(halves(offsets)[half]), pick(last_tnts[half]));
            store(&mut scratch.positions, tips, positions);
            store(&mut scratch.places, tips, _mm_add_epi16(places, base));
            tips += lanes.count_ones() as usize;

            if COLLECT {
                let lanes = timing_lanes >> (16 * half) & 0xffff;
                let offsets = _mm_shuffle_epi8(halves(offsets)[half], set_lanes(lanes));
                store(
                    &mut scratch.timings,
                    timings,
                    _mm_add_epi16(_mm_cvtepu8_epi16(offsets), base),
                );
                timings += lanes.count_ones() as usize;
            }
            for word in [2 * half, 2 * half + 1] {
                let mask = outcome_masks[word];
                end.push_bits(bits, _pext_u64(tnts[word], mask), mask.count_ones());
            }
        }
        at += 32;
        entry = next_entry;
    }

    if at == end.size {
        return;
    }
    end.size = at + (_mm_cvtsi128_si32(entry) & 0x0f) as usize;
    end.last_tnt = _mm_cvtsi128_si32(last_tnt) as u8;
    batch.end = end;
    batch.timing_offsets.extend_from_slice(&batch.scratch.timings[..timings]);
    add_tips(batch, input, tips);
}

const TNT_LEN_HIGH: [i8; 16] = [0, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6];

/// What the vector code notes about TIP and timing packets, to be finished in a plain loop.
#[derive(Debug)]
pub(super) struct Scratch {
    positions: [u16; MAX_TIPS + 8],
    /// A TIP's offset, under three bits with the length of the TNT before it.
    places: [u16; MAX_TIPS + 8],
    timings: [u16; MAX_TIPS + 8],
}

impl Default for Scratch {
    fn default() -> Self {
        Self { positions: [0; MAX_TIPS + 8], places: [0; MAX_TIPS + 8], timings: [0; MAX_TIPS + 8] }
    }
}

/// For each IPBytes value: the bits that the last address keeps, those that the payload gives, and
/// the payload's sign bit if that is extended.
const IP_MASKS: [(u64, u64, u64); 8] = {
    let mut masks = [(0, 0, 0); 8];
    let mut ip_bytes = 1;
    while ip_bytes < 8 {
        let (zeros, ones) = (CompressedIp::new(ip_bytes, 0), CompressedIp::new(ip_bytes, u64::MAX));
        if let (Some(zeros), Some(ones)) = (zeros, ones) {
            let (kept, given) = (zeros.expand(u64::MAX).unwrap(), ones.payload().0);
            let sign = if kept | given == u64::MAX { 0 } else { given ^ given >> 1 };
            masks[ip_bytes as usize] = (kept, given, sign);
        }
        ip_bytes += 1;
    }
    masks
};

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn add_tips(batch: &mut Batch, input: &[u8], count: usize) {
    let first = batch.end.tips as usize;
    let (positions, places) = (&batch.scratch.positions[..count], &batch.scratch.places[..count]);
    for (tip, (&position, &place)) in
        batch.tips[first..].iter_mut().zip(positions.iter().zip(places))
    {
        *tip = Tip { position, earliest: position - (place >> 13), target: Target::default() };
    }
    let mut ip = batch.end.last_ip.unwrap_or(0);
    for (address, &place) in batch.addresses[first..].iter_mut().zip(places) {
        let at = usize::from(place & 0x1fff);
        let packet = &input[at..at + 9];
        let (kept, given, sign) = IP_MASKS[usize::from(packet[0] >> 5)];
        let payload = pod_read_unaligned::<u64>(&packet[1..]) & given;
        ip = ip & kept | (payload ^ sign).wrapping_sub(sign);
        *address = ip;
    }
    batch.end.tips += count as u32;
    if count > 0 {
        batch.end.last_ip = Some(ip);
    }
}

/// The size of the packet that would start at each byte.
#[inline]
#[target_feature(enable = "avx2")]
fn packet_sizes(chunk: &[u8; READ]) -> __m256i {
    const U: i8 = UNKNOWN;
    let [bytes, second, third]: [__m256i; 3] =
        [0, 1, 2].map(|at| pod_read_unaligned(&chunk[at..at + 32]));
    let low = _mm256_and_si256(bytes, _mm256_set1_epi8(0x0f));
    let by_low = lookup([1, U, 1, 1, 1, U, 1, 2, 1, U, 1, 1, 1, 0, 1, 2], low);
    let tip = lookup([U, U, 3, U, 5, U, 7, U, 7, U, U, U, 9, U, U, U], high_nibbles(bytes));
    let sizes = _mm256_or_si256(by_low, _mm256_and_si256(tip, equals(low, 0x0d)));

    // A CYC of two bytes may have a third; with a fourth, or cut by an OVF, it is unknown.
    let has_more = |bytes: __m256i| equals(_mm256_and_si256(bytes, _mm256_set1_epi8(1)), 1);
    let is_cyc = equals(by_low, 2);
    let has_third = _mm256_and_si256(is_cyc, has_more(second));
    let is_cut = _mm256_and_si256(equals(second, 0x02), equals(third, 0xf3_u8 as i8));
    let is_unknown = _mm256_or_si256(
        _mm256_or_si256(_mm256_and_si256(has_third, has_more(third)), equals(bytes, 0x02)),
        _mm256_and_si256(is_cyc, is_cut),
    );
    let sizes = _mm256_or_si256(_mm256_sub_epi8(sizes, has_third), is_unknown);
    _mm256_blendv_epi8(sizes, _mm256_set1_epi8(2), equals(bytes, 0x59))
}

/// The biased start of the n-th packet in each half, given that of the first in every byte of
/// `entry`; and the same for the next chunk. `None` if one of the packets is unknown.
#[inline]
#[target_feature(enable = "avx2")]
fn packet_starts(sizes: __m256i, entry: __m128i) -> Option<(__m256i, __m128i)> {
    // A start beyond the half stays where it is.
    let follow =
        |map: __m256i, from: __m256i| _mm256_max_epu8(_mm256_shuffle_epi8(map, from), from);
    let index = LANES;
    let one = _mm256_adds_epu8(_mm256_add_epi8(index, _mm256_set1_epi8(BIAS)), sizes);
    let two = follow(one, one);
    let four = follow(two, two);
    let eight = follow(four, four);
    let [low_exits, high_exits] = halves(follow(eight, eight));

    let low_exit = _mm_shuffle_epi8(low_exits, entry);
    let high_entry = _mm_sub_epi8(low_exit, _mm_set1_epi8(16));
    let high_exit = _mm_shuffle_epi8(high_exits, high_entry);
    if _mm_cvtsi128_si32(_mm_max_epu8(low_exit, high_exit)) == -1 {
        return None;
    }
    let mut starts = _mm256_set_m128i(high_entry, entry);
    for (map, bit) in [(one, 1), (two, 2), (four, 4), (eight, 8)] {
        let moves = equals(_mm256_and_si256(LANES, _mm256_set1_epi8(bit)), bit);
        starts = _mm256_max_epu8(_mm256_and_si256(_mm256_shuffle_epi8(map, starts), moves), starts);
    }
    Some((starts, _mm_sub_epi8(high_exit, _mm_set1_epi8(16))))
}

/// For each packet, the length of the last TNT up to it, shifted left by five. Every byte of
/// `carry` holds that from before the chunk, and is set to that at its end.
#[inline]
#[target_feature(enable = "avx2")]
fn last_lens(lens: __m256i, carry: &mut __m128i) -> [__m128i; 2] {
    // With its lane above it, a later length is the larger.
    let ranked =
        _mm256_or_si256(lens, _mm256_or_si256(_mm256_slli_epi16::<4>(LANES), _mm256_set1_epi8(8)));
    let ranked = _mm256_andnot_si256(equals(lens, 0), ranked);
    halves(running(ranked, |a, b| _mm256_max_epu8(a, b))).map(|half| {
        let lens = _mm_and_si128(_mm_max_epu8(half, *carry), _mm_set1_epi8(7));
        *carry = _mm_shuffle_epi8(lens, _mm_set1_epi8(15));
        _mm_slli_epi16::<5>(lens)
    })
}

/// Combines each byte with all before it in its half.
#[inline]
#[target_feature(enable = "avx2")]
fn running(bytes: __m256i, combine: impl Fn(__m256i, __m256i) -> __m256i) -> __m256i {
    let bytes = combine(bytes, _mm256_slli_si256::<1>(bytes));
    let bytes = combine(bytes, _mm256_slli_si256::<2>(bytes));
    let bytes = combine(bytes, _mm256_slli_si256::<4>(bytes));
    combine(bytes, _mm256_slli_si256::<8>(bytes))
}

/// The indices of the first eight set bits of the 16 in `lanes`, a byte each.
#[inline]
#[target_feature(enable = "avx2,bmi2")]
fn set_lanes(lanes: u32) -> __m128i {
    let nibbles = _pdep_u64(lanes.into(), 0x1111_1111_1111_1111) * 0xf;
    let indices = _pext_u64(0xfedc_ba98_7654_3210, nibbles);
    _mm_cvtsi64_si128(_pdep_u64(indices, 0x0f0f_0f0f_0f0f_0f0f) as i64)
}

#[inline]
fn store(array: &mut [u16; MAX_TIPS + 8], at: usize, words: __m128i) {
    array[at % MAX_TIPS..][..8].copy_from_slice(&cast::<__m128i, [u16; 8]>(words));
}

/// Eight bytes at a time, the first highest.
#[inline]
#[target_feature(enable = "avx2")]
fn words(bytes: __m256i) -> [u64; 4] {
    cast(_mm256_shuffle_epi8(bytes, _mm256_xor_si256(LANES, _mm256_set1_epi8(7))))
}

#[inline]
#[target_feature(enable = "avx2")]
fn halves(vector: __m256i) -> [__m128i; 2] {
    [_mm256_castsi256_si128(vector), _mm256_extracti128_si256::<1>(vector)]
}

#[inline]
#[target_feature(enable = "avx2")]
fn equals(bytes: __m256i, value: i8) -> __m256i {
    _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(value))
}

#[inline]
#[target_feature(enable = "avx2")]
fn lookup(table: [i8; 16], nibbles: __m256i) -> __m256i {
    _mm256_shuffle_epi8(cast([table, table]), nibbles)
}

#[inline]
#[target_feature(enable = "avx2")]
fn high_nibbles(bytes: __m256i) -> __m256i {
    _mm256_and_si256(_mm256_srli_epi16::<4>(bytes), _mm256_set1_epi8(0x0f))
}

/// The larger of the values that two tables have for the low and the high nibble of each byte.
#[inline]
#[target_feature(enable = "avx2")]
fn by_nibbles(bytes: __m256i, low: [i8; 16], high: [i8; 16]) -> __m256i {
    let low = lookup(low, _mm256_and_si256(bytes, _mm256_set1_epi8(0x0f)));
    _mm256_max_epu8(low, lookup(high, high_nibbles(bytes)))
}
