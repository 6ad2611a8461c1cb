//! The first pass with AVX2 and BMI2, 32 bytes at a time and without a branch on their content.
//!
//! Where a packet starts depends on the sizes of all before it. So in each half of a vector:
//!
//! 1. Suppose that a packet starts at every byte, and note where the next would start.
//! 2. Compose that map with itself, to get the maps for 2, 4, 8 and 16 packets on.
//! 3. From the one start that is known, the maps give the start of the n-th packet, for all n at
//!    once, and the first start in the next 16 bytes.
//!
//! Only short TNT, TIP, PAD, MTC and CYC of up to three bytes are known here, and the packets of
//! the events that a batch may hold. A test keeps the result equal to that of the portable code.

use super::{
    batch::{LIST_SIZE, MAX_SIZE, Packets},
    split::{TimingPackets, Wanted},
};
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
const READ: usize = 32 + 9;

/// Adds whole chunks of `input` to `packets`, up to the first with a packet that is not known here.
#[allow(unsafe_code)]
pub(super) fn split(packets: &mut Packets, input: &[u8], wanted: Wanted) {
    assert!(super::has_x86_extensions() && input.len() <= MAX_SIZE);
    // SAFETY: the processor has the features, which is all that these functions require.
    unsafe {
        match (wanted.timing, wanted.deferred_tips) {
            (TimingPackets::Skip, false) => split_chunks::<false, false>(packets, input, wanted),
            (TimingPackets::Skip, true) => split_chunks::<false, true>(packets, input, wanted),
            (_, false) => split_chunks::<true, false>(packets, input, wanted),
            (_, true) => split_chunks::<true, true>(packets, input, wanted),
        }
    }
}

#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn split_chunks<const COLLECT: bool, const DEFERRED: bool>(
    packets: &mut Packets,
    input: &[u8],
    wanted: Wanted,
) {
    let Packets { bits, listed, timing, .. } = packets;
    let (listed, timing) = (&mut **listed, &mut **timing);
    let mut end = packets.end;
    let mut at = end.size;
    let mut entry = _mm_set1_epi8(BIAS);
    // The vector code takes over before a TNT or at the start of a batch. A long TNT from before
    // counts as a shorter one, which at worst leaves a deferred TIP to the walker.
    let mut last_tnt = _mm_set1_epi8(end.last_tnt.min(7) as i8);
    let known = Known::new(wanted.events);
    let places_timing = COLLECT && wanted.timing == TimingPackets::Place;

    while let Some(chunk) = input.get(at..).and_then(<[u8]>::first_chunk::<READ>) {
        let bytes: __m256i = pod_read_unaligned(&chunk[..32]);
        let sizes = packet_sizes(chunk, &known);
        let (starts, next_entry) = match packet_starts(sizes, entry) {
            Some(found) => found,
            None if !wanted.events => break,
            None => match packet_starts(with_ptw_sizes(chunk, sizes), entry) {
                Some(found) => found,
                None => break,
            },
        };
        // The first bytes of the packets, in order, and then zeros, which are PAD.
        let heads = _mm256_shuffle_epi8(bytes, starts);
        let offsets = halves(_mm256_and_si256(starts, _mm256_set1_epi8(0x0f)));
        let is_odd = equals(_mm256_and_si256(heads, _mm256_set1_epi8(1)), 1);
        let is_cyc = equals(_mm256_and_si256(heads, _mm256_set1_epi8(3)), 3);
        let is_timing = _mm256_or_si256(is_cyc, equals(heads, 0x59));
        let is_listed = _mm256_or_si256(_mm256_xor_si256(is_odd, is_timing), equals(heads, 0x02));
        let listed_lanes = _mm256_movemask_epi8(is_listed) as u32;
        let timing_lanes = if COLLECT { _mm256_movemask_epi8(is_timing) as u32 } else { 0 };
        if has_over_eight(listed_lanes) || has_over_eight(timing_lanes) || end.is_full() {
            break;
        }

        let tnts = _mm256_andnot_si256(is_odd, heads);
        let lens = by_nibbles(tnts, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2], TNT_LEN_HIGH);
        let outcome_masks = lookup([0, 2, 6, 14, 30, 62, 126, 0, 0, 0, 0, 0, 0, 0, 0, 0], lens);
        let add = |a, b| _mm256_add_epi8(a, b);
        let bits_so_far = halves(running(lens, add));
        let ranks = if places_timing {
            halves(running(_mm256_sub_epi8(lens, is_listed), add))
        } else {
            bits_so_far
        };
        let barriers = if places_timing { is_timing } else { _mm256_setzero_si256() };
        let last_tnts =
            if DEFERRED { last_lens(lens, barriers, &mut last_tnt) } else { [last_tnt; 2] };
        let (tnts, outcome_masks): ([u64; 4], [u64; 4]) = (words(tnts), words(outcome_masks));

        for half in 0..2 {
            // The bytes of `vector` that `picks` name, as words, and each plus `base`.
            let pick = |vector: __m128i, picks: __m128i, base: usize| {
                let words = _mm_cvtepu8_epi16(_mm_shuffle_epi8(vector, picks));
                _mm_add_epi16(words, _mm_set1_epi16(base as i16))
            };
            let start = at + 16 * half;
            if COLLECT {
                let lanes = timing_lanes >> (16 * half) & 0xffff;
                let picks = set_lanes(lanes);
                let offsets = pick(offsets[half], picks, start);
                let ranks = pick(ranks[half], picks, end.bits as usize + end.listed);
                let pairs =
                    [_mm_unpacklo_epi16(offsets, ranks), _mm_unpackhi_epi16(offsets, ranks)];
                timing[end.timing % LIST_SIZE..][..8].copy_from_slice(&cast::<_, [_; 8]>(pairs));
                end.timing += lanes.count_ones() as usize;
            }

            let lanes = listed_lanes >> (16 * half) & 0xffff;
            let picks = set_lanes(lanes);
            let positions = pick(bits_so_far[half], picks, end.bits as usize);
            store(&mut listed.offsets, end.listed, pick(offsets[half], picks, start));
            store(&mut listed.positions, end.listed, positions);
            if DEFERRED {
                let earliest = _mm_sub_epi16(positions, pick(last_tnts[half], picks, 0));
                store(&mut listed.earliest, end.listed, earliest);
            }
            end.listed += lanes.count_ones() as usize;

            for word in [2 * half, 2 * half + 1] {
                let mask = outcome_masks[word];
                end.push_bits(bits, _pext_u64(tnts[word], mask), mask.count_ones());
            }
        }
        at += 32;
        entry = next_entry;
    }

    if at != end.size {
        end.size = at + (_mm_cvtsi128_si32(entry) & 0x0f) as usize;
        end.last_tnt = if DEFERRED { _mm_cvtsi128_si32(last_tnt) as u8 } else { 0 };
        packets.end = end;
    }
}

const TNT_LEN_HIGH: [i8; 16] = [0, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6];

/// Whether either half has more of these lanes than one store takes.
#[inline(always)]
fn has_over_eight(lanes: u32) -> bool {
    lanes.count_ones() > 8 && (lanes & 0xffff).count_ones().max((lanes >> 16).count_ones()) > 8
}

/// The sizes of the packets that are known. A first byte's lower half says which table applies,
/// and the upper half indexes that.
struct Known {
    /// Zero where one of the other tables applies.
    by_low: [i8; 16],
    /// For the packets with an address, whose first byte ends in 1 or 0xd.
    with_ip: [i8; 16],
    /// For MTC and MODE, whose first byte ends in 9.
    short: [i8; 16],
}

impl Known {
    fn new(has_events: bool) -> Self {
        const U: i8 = UNKNOWN;
        let if_events = |size| if has_events { size } else { U };
        let [e0, e1, e2, e3, e5, e7, e9] = [0, 1, 2, 3, 5, 7, 9].map(if_events);
        Self {
            by_low: [1, e0, 1, 1, 1, U, 1, 2, 1, 0, 1, 1, 1, 0, 1, 2],
            with_ip: [1, e1, 3, e3, 5, e5, 7, e7, 7, e7, U, U, 9, e9, U, U],
            short: [U, U, U, U, U, 2, U, U, U, e2, U, U, U, U, U, U],
        }
    }
}

/// The size of the packet that would start at each byte.
#[inline]
#[target_feature(enable = "avx2")]
fn packet_sizes(chunk: &[u8; READ], known: &Known) -> __m256i {
    let [bytes, second, third]: [__m256i; 3] =
        [0, 1, 2].map(|at| pod_read_unaligned(&chunk[at..at + 32]));
    let (low, high) = (_mm256_and_si256(bytes, _mm256_set1_epi8(0x0f)), high_nibbles(bytes));
    let by_low = lookup(known.by_low, low);
    let by_high =
        _mm256_blendv_epi8(lookup(known.with_ip, high), lookup(known.short, high), equals(low, 9));
    let sizes = _mm256_or_si256(by_low, _mm256_and_si256(by_high, equals(by_low, 0)));

    // A CYC of two bytes may have a third; with a fourth, or cut by an OVF, it is unknown.
    let has_more = |bytes: __m256i| equals(_mm256_and_si256(bytes, _mm256_set1_epi8(1)), 1);
    let is_cyc = equals(by_low, 2);
    let has_third = _mm256_and_si256(is_cyc, has_more(second));
    let is_cut = _mm256_and_si256(equals(second, 0x02), equals(third, 0xf3_u8 as i8));
    let is_unknown = _mm256_or_si256(
        _mm256_or_si256(_mm256_and_si256(has_third, has_more(third)), equals(bytes, 0x02)),
        _mm256_and_si256(is_cyc, is_cut),
    );
    _mm256_or_si256(_mm256_sub_epi8(sizes, has_third), is_unknown)
}

/// Adds the sizes of PTW packets to `sizes`. They are too rare to be looked for in every chunk.
#[inline]
#[target_feature(enable = "avx2")]
fn with_ptw_sizes(chunk: &[u8; READ], sizes: __m256i) -> __m256i {
    let [bytes, second]: [__m256i; 2] = [0, 1].map(|at| pod_read_unaligned(&chunk[at..at + 32]));
    let opcode = _mm256_and_si256(second, _mm256_set1_epi8(0x7f));
    [(0x12, 6), (0x32, 10)].into_iter().fold(sizes, |sizes, (code, size)| {
        let is_ptw = _mm256_and_si256(equals(bytes, 0x02), equals(opcode, code));
        _mm256_blendv_epi8(sizes, _mm256_set1_epi8(size), is_ptw)
    })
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

/// For each packet, the length of the last TNT up to it, or zero if one of the `barriers` came
/// since. Every byte of `carry` holds that from before the chunk, and is set to that at its end.
#[inline]
#[target_feature(enable = "avx2")]
fn last_lens(lens: __m256i, barriers: __m256i, carry: &mut __m128i) -> [__m128i; 2] {
    // With its lane above it, a later length is the larger.
    let ranked =
        _mm256_or_si256(lens, _mm256_or_si256(_mm256_slli_epi16::<4>(LANES), _mm256_set1_epi8(8)));
    let ranked = _mm256_andnot_si256(_mm256_andnot_si256(barriers, equals(lens, 0)), ranked);
    halves(running(ranked, |a, b| _mm256_max_epu8(a, b))).map(|half| {
        let lens = _mm_and_si128(_mm_max_epu8(half, *carry), _mm_set1_epi8(7));
        *carry = _mm_shuffle_epi8(lens, _mm_set1_epi8(15));
        lens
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
fn store(array: &mut [u16; LIST_SIZE + 8], at: usize, words: __m128i) {
    array[at % LIST_SIZE..][..8].copy_from_slice(&cast::<__m128i, [u16; 8]>(words));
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
