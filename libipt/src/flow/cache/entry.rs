//! A transition as the hot loop reads it. Every field is laid out to cost the fewest instructions,
//! since with several tracks in turn that is all that limits the loop. `fast/replay_x86.rs` relies on
//! the layouts here.

use super::{
    build::{Builder, Effect},
    ids::NodeId,
};
use crate::flow::Transition;
use bytemuck::{Pod, Zeroable};

/// The most TNT bits in a key. More make for fewer steps, but for more kinds of them.
pub(in crate::flow) const KEY_BITS: u32 = 14;

/// A block's index, shifted to its place in a [`Key`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(in crate::flow) struct Target(u32);

impl Target {
    const SHIFT: u32 = 7;

    #[inline(always)]
    pub(in crate::flow) fn new(node: NodeId) -> Self {
        Self((node.index() as u32) << Self::SHIFT)
    }

    #[inline(always)]
    pub(in crate::flow) fn node(self) -> NodeId {
        NodeId::new((self.0 >> Self::SHIFT) as usize)
    }
}

/// Where the bits that a [`Key`] may hold end, and whether a TIP comes there.
///
/// Both fields have [`Key::NO_TIP`] added if none does, so the key gets that flag for nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::flow) struct KeyLimit {
    end: u32,
    longest: u32,
}

impl KeyLimit {
    #[cfg(target_arch = "x86_64")]
    pub(in crate::flow) const END_OFFSET: usize = std::mem::offset_of!(Self, end);
    #[cfg(target_arch = "x86_64")]
    pub(in crate::flow) const LONGEST_OFFSET: usize = std::mem::offset_of!(Self, longest);

    #[inline(always)]
    pub(in crate::flow) fn before_tip(end: u32) -> Self {
        Self { end, longest: KEY_BITS }
    }

    #[inline]
    pub(in crate::flow) fn before_event(end: u32) -> Self {
        Self { end: end + Key::NO_TIP, longest: KEY_BITS + Key::NO_TIP }
    }

    /// How many bits lie between so many that are `used` and the TIP. At least [`KEY_BITS`] if there is
    /// no TIP.
    #[inline(always)]
    pub(in crate::flow) fn left_after(self, used: u32) -> u32 {
        self.end - used
    }

    #[inline]
    pub(in crate::flow) fn end(self) -> u32 {
        self.end - (self.longest & Key::NO_TIP)
    }
}

/// A block and the trace that follows: up to [`KEY_BITS`] outcomes. If there are fewer, a TIP
/// comes after them, unless a flag says that none can be taken. From the top: the outcomes, the
/// block, that flag, the number of outcomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(in crate::flow) struct Key(u64);

impl Key {
    /// A shift by the number of outcomes ignores it.
    const NO_TIP: u32 = u64::BITS;
    /// Marks the key in an entry that cannot hold its transition, so that the hot loop misses it.
    const UNUSUAL: u64 = 1 << 32;
    pub(in crate::flow) const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;

    /// The key for `bits`, the oldest highest, which come after so many that are `used`.
    #[inline(always)]
    pub(in crate::flow) fn new(block: Target, bits: u64, used: u32, limit: KeyLimit) -> Self {
        let len = (limit.end - used).min(limit.longest);
        Self(bits & !u64::MAX.wrapping_shr(len) | u64::from(block.0 | len))
    }

    /// The same key for a place where no TIP can be taken.
    pub(in crate::flow) fn without_tip(self) -> Self {
        Self(self.0 | u64::from(Self::NO_TIP))
    }

    #[inline(always)]
    pub(in crate::flow) fn hash(self) -> u64 {
        self.0.wrapping_mul(Self::MULTIPLIER)
    }

    pub(in crate::flow) fn node(self) -> NodeId {
        Target(self.0 as u32).node()
    }

    #[inline]
    fn len(self) -> u32 {
        self.0 as u32 % Self::NO_TIP
    }

    /// The outcomes, the oldest highest, and their number.
    #[inline]
    pub(super) fn outcomes(self) -> (u64, u8) {
        (self.0, self.len() as u8)
    }

    #[inline]
    pub(super) fn may_take_tip(self) -> bool {
        self.0 as u32 & Self::NO_TIP == 0
    }

    #[inline]
    pub(super) fn ends_before_tip(self) -> bool {
        self.len() < KEY_BITS && self.may_take_tip()
    }
}

/// Four counters in one word, so that one addition moves them all. From the bottom: TNT bits used
/// (16 bits), TIPs and events used (16), call depth (8, with a sign), instructions (24).
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub(in crate::flow) struct Progress(u64);

/// The deepest that calls nest before the hot loop stops.
pub(in crate::flow) const MAX_DEPTH: usize = 31;

impl Progress {
    /// The bits that [`is_out_of_range`](Self::is_out_of_range) looks at.
    pub(in crate::flow) const OUT_OF_RANGE: u64 = 1 << 63 | (0xff - MAX_DEPTH as u64) << 32;

    pub(in crate::flow) fn new(bits: u32, tips: u32, depth: isize, instructions: u32) -> Self {
        let counts = u64::from(bits) | u64::from(tips) << 16 | u64::from(instructions) << 40;
        Self(counts.wrapping_add_signed((depth as i64) << 32))
    }

    #[inline(always)]
    pub(in crate::flow) fn plus(self, more: Self) -> Self {
        Self(self.0.wrapping_add(more.0))
    }

    /// Whether the depth has left `0..=MAX_DEPTH`, or the instructions are about to overflow.
    #[inline(always)]
    pub(in crate::flow) fn is_out_of_range(self) -> bool {
        self.0 & Self::OUT_OF_RANGE != 0
    }

    #[inline(always)]
    pub(in crate::flow) fn bits(self) -> u32 {
        (self.0 as u16).into()
    }

    #[inline(always)]
    pub(in crate::flow) fn tips(self) -> u32 {
        self.0 as u32 >> 16
    }

    #[inline(always)]
    pub(in crate::flow) fn depth(self) -> usize {
        ((self.0 >> 32) as u8).into()
    }

    pub(in crate::flow) fn instructions(self) -> u64 {
        self.0 >> 40
    }
}

/// A transition; all zero in a free slot.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(32))]
pub(in crate::flow) struct Entry {
    key: Key,
    pub(in crate::flow) progress: Progress,
    /// The blocks that its open calls return to, and after them the next block, unless a TIP or a
    /// popped call says. The last word holds its index and its [peak](Self::peak).
    pub(in crate::flow) words: [Target; 4],
}

impl Entry {
    #[cfg(target_arch = "x86_64")]
    pub(in crate::flow) const KEY_OFFSET: usize = std::mem::offset_of!(Self, key);

    pub(super) fn new(key: Key, built: &Builder, id: Transition) -> Self {
        let Effect { instructions, next, bits, takes_tip, pops, pushes, peak, .. } = built.effect();
        // The limit on a cache's size keeps the index far below that.
        debug_assert!(id.0 < 1 << 24);
        let mut words = [Target::default(); 4];
        words[3] = Target(id.0 << 8 | u32::from(peak));
        if !built.effect().is_plain() {
            return Self { key: Key(key.0 | Key::UNUSUAL), words, ..Self::default() };
        }
        for (word, &block) in words.iter_mut().zip(built.returns().iter().chain([&next])) {
            *word = Target::new(block);
        }
        let depth = isize::from(pushes) - isize::from(pops);
        let progress = Progress::new(bits.into(), takes_tip.into(), depth, instructions);
        Self { key, progress, words }
    }

    /// The reverse of [`new`](Self::new), for an entry that [holds](Self::holds) its transition.
    #[inline]
    pub(super) fn unpack(&self, built: &mut Builder) {
        // One more call keeps the depth from borrowing from the instructions.
        let progress = self.progress.plus(Progress::new(0, 0, 1, 0));
        let mut effect = Effect::default();
        effect.instructions = progress.instructions() as u32;
        effect.bits = progress.bits() as u8;
        effect.takes_tip = progress.tips() != 0;
        effect.pops = progress.depth() == 0;
        effect.pushes = progress.depth().saturating_sub(1) as u8;
        effect.next = self.words[usize::from(effect.pushes)].node();
        effect.peak = self.peak() as u8;
        built.set(effect, [self.words[0].node(), self.words[1].node()]);
    }

    /// Whether the entry holds the whole transition for `key`.
    #[inline(always)]
    pub(in crate::flow) fn holds(&self, key: Key) -> bool {
        self.key == key
    }

    #[inline(always)]
    pub(super) fn key(&self) -> Key {
        Key(self.key.0 & !Key::UNUSUAL)
    }

    #[inline(always)]
    pub(super) fn is_free(&self) -> bool {
        self.key.0 == 0
    }

    #[inline(always)]
    pub(in crate::flow) fn takes_tip(&self) -> bool {
        self.progress.0 & 1 << 16 != 0
    }

    /// Whether it uses exactly so many TNT `bits`, and a TIP or none.
    #[inline(always)]
    pub(in crate::flow) fn uses(&self, bits: u32, tip: bool) -> bool {
        self.progress.0 as u32 == bits | u32::from(tip) << 16
    }

    /// The next block, unless a popped call says. It means nothing if a TIP does.
    #[inline(always)]
    pub(in crate::flow) fn next(&self) -> Option<Target> {
        self.words.get(self.progress.depth()).copied()
    }

    /// The most calls that it has open at once.
    #[inline(always)]
    pub(in crate::flow) fn peak(&self) -> usize {
        (self.words[3].0 as u8).into()
    }

    /// Its index, if the table [has them](super::Lookup::has_ids).
    #[inline(always)]
    pub(in crate::flow) fn transition(&self) -> Transition {
        Transition(self.words[3].0 >> 8)
    }
}
