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
    batch::{LIST_SIZE, MAX_LISTED, MAX_SIZE, Packets},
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

/// Each stage is done for so many chunks before the next. All stages of one chunk would be a chain
/// too long for the processor to overlap with the next.
const GROUP: usize = 16;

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

#[target_feature(enable = "avx2,bmi1,bmi2,movbe,popcnt")]
fn split_chunks<const COLLECT: bool, const DEFERRED: bool>(
    packets: &mut Packets,
    input: &[u8],
    wanted: Wanted,
) {
    let known = Known::new(wanted.events);
    let zeros = [_mm256_setzero_si256(); GROUP];
    let (mut sizes, mut starts, mut heads) = (zeros, zeros, zeros);
    let mut outcomes = [[[0; 4]; 2]; GROUP];
    let (first, mut at) = (packets.end.size, packets.end.size);
    let mut entry = _mm_set1_epi8(BIAS);
    // The vector code takes over before a TNT or at the start of a batch. A long TNT from before
    // counts as a shorter one, which at worst leaves a deferred TIP to the walker.
    let mut last_tnt = _mm_set1_epi8(packets.end.last_tnt.min(7) as i8);
    // Where other packets are frequent, most of a whole group would be sized in vain.
    let mut most = 2;

    loop {
        let rest = input.get(at..).unwrap_or_default();
        let count = most.min(rest.len().saturating_sub(READ - 32) / 32);
        let chunk =
            |index: usize| rest[32 * index..].first_chunk::<READ>().expect("it was counted");
        for (index, sizes) in sizes[..count].iter_mut().enumerate() {
            prefetch_next_batch(chunk(index));
            *sizes = packet_sizes(chunk(index), &known);
        }

        let mut found = 0;
        while found < count {
            let with_ptw = || wanted.events.then(|| with_ptw_sizes(chunk(found), sizes[found]));
            let result =
                packet_starts(sizes[found], entry).or_else(|| packet_starts(with_ptw()?, entry));
            let Some((packet_starts, next_entry)) = result else { break };
            // The first bytes of the packets, in order, and then zeros, which are PAD.
            heads[found] =
                _mm256_shuffle_epi8(pod_read_unaligned(&chunk(found)[..32]), packet_starts);
            starts[found] = packet_starts;
            entry = next_entry;
            found += 1;
        }

        let chunks = (&starts[..found], &heads[..found]);
        let places_timing = wanted.timing == TimingPackets::Place;
        let done = sort_packets::<COLLECT, DEFERRED>(
            packets,
            at,
            chunks,
            places_timing,
            &mut last_tnt,
            &mut outcomes,
        );
        push_outcomes(packets, &outcomes[..done]);
        at += 32 * done;
        if done < found {
            entry = halves(starts[done])[0];
        }
        if done < most {
            break;
        }
        most = GROUP.min(2 * most);
    }

    if at != first {
        packets.end.size = at + (_mm_cvtsi128_si32(entry) & 0x0f) as usize;
        packets.end.last_tnt = if DEFERRED { _mm_cvtsi128_si32(last_tnt) as u8 } else { 0 };
    }
}

/// The processor's own prefetcher stops at each page, and a batch is about one page.
#[allow(unsafe_code)]
#[inline]
#[target_feature(enable = "sse")]
fn prefetch_next_batch(chunk: &[u8; READ]) {
    #[allow(unused_unsafe, reason = "Rust 1.88 needs it")]
    // SAFETY: a prefetch is only a hint, whatever the address.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(chunk.as_ptr().wrapping_add(MAX_SIZE).cast());
    }
}

/// The TNT packets of a chunk, eight to a word, and the masks of their outcomes.
type Outcomes = [[u64; 4]; 2];

/// Lists the packets of the chunks from the offset `at` on, given their `starts` and first bytes, and
/// leaves their TNT packets in `outcomes`. Returns how many chunks there was room for.
#[inline]
#[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
fn sort_packets<const COLLECT: bool, const DEFERRED: bool>(
    packets: &mut Packets,
    at: usize,
    (starts, heads): (&[__m256i], &[__m256i]),
    places_timing: bool,
    last_tnt: &mut __m128i,
    outcomes: &mut [Outcomes; GROUP],
) -> usize {
    let (listed, timing, mut end) = (&mut *packets.listed, &mut *packets.timing, packets.end);
    // In each word: the offset of its half of the chunk, and what comes before the chunk.
    let mut half_offsets =
        _mm256_set_m128i(_mm_set1_epi16(at as i16 + 16), _mm_set1_epi16(at as i16));
    let mut bits_before = _mm256_set1_epi16(end.bits as i16);
    let mut rank_before = _mm256_set1_epi16(end.bits as i16 + end.listed as i16);
    let places_timing = COLLECT && places_timing;

    let mut done = 0;
    for ((&starts, &heads), outcomes) in starts.iter().zip(heads).zip(outcomes) {
        let offsets = _mm256_and_si256(starts, _mm256_set1_epi8(0x0f));
        let is_odd = equals(_mm256_and_si256(heads, _mm256_set1_epi8(1)), 1);
        let is_cyc = equals(_mm256_and_si256(heads, _mm256_set1_epi8(3)), 3);
        let is_timing = _mm256_or_si256(is_cyc, equals(heads, 0x59));
        let is_listed = _mm256_or_si256(_mm256_xor_si256(is_odd, is_timing), equals(heads, 0x02));
        let listed_lanes = Lanes::of(is_listed);
        let timing_lanes = if COLLECT { Lanes::of(is_timing) } else { Lanes::default() };
        let is_full = if COLLECT { end.is_full() } else { end.listed > MAX_LISTED };
        if listed_lanes.has_over_eight() || timing_lanes.has_over_eight() || is_full {
            break;
        }

        let tnts = _mm256_andnot_si256(is_odd, heads);
        let lens = by_nibbles(tnts, [0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2], TNT_LEN_HIGH);
        let outcome_masks = lookup([0, 2, 6, 14, 30, 62, 126, 0, 0, 0, 0, 0, 0, 0, 0, 0], lens);
        let add = |a, b| _mm256_add_epi8(a, b);

        if COLLECT {
            let picks = timing_lanes.picks();
            let offsets = pick(offsets, picks, half_offsets);
            let mut ranks = offsets;
            if places_timing {
                let so_far = running(_mm256_sub_epi8(lens, is_listed), add);
                ranks = pick(so_far, picks, before_halves(so_far, &mut rank_before));
            }
            let low = halves(_mm256_unpacklo_epi16(offsets, ranks));
            let high = halves(_mm256_unpackhi_epi16(offsets, ranks));
            for half in 0..2 {
                let packets = cast::<_, [_; 8]>([low[half], high[half]]);
                timing[end.timing % LIST_SIZE..][..8].copy_from_slice(&packets);
                end.timing += timing_lanes.count(half);
            }
        }

        let (picks, bits_so_far) = (listed_lanes.picks(), running(lens, add));
        let positions = pick(bits_so_far, picks, before_halves(bits_so_far, &mut bits_before));
        let offsets = pick(offsets, picks, half_offsets);
        let mut earliest = positions;
        if DEFERRED {
            let barriers = if places_timing { is_timing } else { _mm256_setzero_si256() };
            let overtaken = last_lens(lens, barriers, last_tnt);
            earliest = _mm256_sub_epi16(positions, pick(overtaken, picks, _mm256_setzero_si256()));
        }
        for half in 0..2 {
            store(&mut listed.offsets, end.listed, halves(offsets)[half]);
            store(&mut listed.positions, end.listed, halves(positions)[half]);
            if DEFERRED {
                store(&mut listed.earliest, end.listed, halves(earliest)[half]);
            }
            end.listed += listed_lanes.count(half);
        }

        *outcomes = [words(tnts), words(outcome_masks)];
        half_offsets = _mm256_add_epi16(half_offsets, _mm256_set1_epi16(32));
        done += 1;
    }
    packets.end = end;
    done
}

#[inline]
#[target_feature(enable = "bmi1,bmi2,movbe,popcnt")]
fn push_outcomes(packets: &mut Packets, outcomes: &[Outcomes]) {
    let mut end = packets.end;
    for [words, masks] in outcomes {
        for (&word, &mask) in words.iter().zip(masks) {
            end.push_bits(&mut packets.bits, _pext_u64(word, mask), mask.count_ones());
        }
    }
    packets.end = end;
}

const TNT_LEN_HIGH: [i8; 16] = [0, 3, 4, 4, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6];

/// Some of the packets of a chunk: for each half, a bit for each of its lanes.
#[derive(Clone, Copy, Default)]
struct Lanes([u32; 2]);

impl Lanes {
    #[inline]
    #[target_feature(enable = "avx2")]
    fn of(is_set: __m256i) -> Self {
        let lanes = _mm256_movemask_epi8(is_set) as u32;
        Self([lanes & 0xffff, lanes >> 16])
    }

    #[inline(always)]
    fn count(self, half: usize) -> usize {
        self.0[half].count_ones() as usize
    }

    /// Whether either half has more than one store takes.
    #[inline(always)]
    fn has_over_eight(self) -> bool {
        self.count(0).max(self.count(1)) > 8
    }

    /// The first eight of each half, for [`pick`].
    #[inline]
    #[target_feature(enable = "avx2,bmi2")]
    fn picks(self) -> __m256i {
        let indices = |lanes: u32| {
            let nibbles = _pdep_u64(lanes.into(), 0x1111_1111_1111_1111).wrapping_mul(0xf);
            _pext_u64(0xfedc_ba98_7654_3210, nibbles) as i32
        };
        // Each nibble becomes a word, whose upper byte makes a shuffle give zero.
        let bytes = _mm256_setr_epi32(indices(self.0[0]), 0, 0, 0, indices(self.0[1]), 0, 0, 0);
        let nibbles = _mm256_unpacklo_epi8(bytes, _mm256_srli_epi16::<4>(bytes));
        _mm256_unpacklo_epi8(
            _mm256_and_si256(nibbles, _mm256_set1_epi8(0x0f)),
            _mm256_set1_epi8(-1),
        )
    }
}

/// The `bytes` that `picks` name, as words, plus `bases`.
#[inline]
#[target_feature(enable = "avx2")]
fn pick(bytes: __m256i, picks: __m256i, bases: __m256i) -> __m256i {
    _mm256_add_epi16(_mm256_shuffle_epi8(bytes, picks), bases)
}

/// In each word, the sum of all before its half. `so_far` has the [`running`] sums within the halves.
/// Each word of `total` has the sum before the chunk, and is set to that at its end.
#[inline]
#[target_feature(enable = "avx2")]
fn before_halves(so_far: __m256i, total: &mut __m256i) -> __m256i {
    let sums = _mm256_shuffle_epi8(so_far, _mm256_set1_epi16(0xff0f_u16 as i16));
    let swapped = _mm256_permute2x128_si256::<0x01>(sums, sums);
    let before =
        _mm256_add_epi16(*total, _mm256_blend_epi32::<0x0f>(swapped, _mm256_setzero_si256()));
    *total = _mm256_add_epi16(*total, _mm256_add_epi16(sums, swapped));
    before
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
fn last_lens(lens: __m256i, barriers: __m256i, carry: &mut __m128i) -> __m256i {
    // With its lane above it, a later length is the larger.
    let ranked =
        _mm256_or_si256(lens, _mm256_or_si256(_mm256_slli_epi16::<4>(LANES), _mm256_set1_epi8(8)));
    let ranked = _mm256_andnot_si256(_mm256_andnot_si256(barriers, equals(lens, 0)), ranked);
    let [low, high] = halves(running(ranked, |a, b| _mm256_max_epu8(a, b))).map(|half| {
        let lens = _mm_and_si128(_mm_max_epu8(half, *carry), _mm_set1_epi8(7));
        *carry = _mm_shuffle_epi8(lens, _mm_set1_epi8(15));
        lens
    });
    _mm256_set_m128i(high, low)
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
