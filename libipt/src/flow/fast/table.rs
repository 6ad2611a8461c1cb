//! The hash table of transitions.

use super::{
    build::{Builder, Effect},
    slab::Slab,
};
use crate::flow::{Transition, graph::NodeId};
use bytemuck::{Pod, Zeroable};

/// The most TNT bits in a key.
pub(super) const KEY_BITS: u32 = 8;

/// A block and the trace that follows: up to [`KEY_BITS`] outcomes below a stop marker. If there
/// are fewer, a TIP comes after them. Never zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Key(u32);

const NO_TIP: u32 = 1 << (KEY_BITS + 1);
/// Marks the key in an entry that cannot hold its transition, so that the hot loop misses it.
const UNUSUAL: u32 = 1 << (KEY_BITS + 2);
const NODE_SHIFT: u32 = KEY_BITS + 3;

/// Keys have room for this many blocks.
pub(super) const MAX_NODES: usize = 1 << (32 - NODE_SHIFT);

impl Key {
    /// The key for the first `available` of `bits`, the oldest highest.
    #[inline(always)]
    pub(super) fn new(node: NodeId, bits: u64, available: u32) -> Self {
        let marked = (bits >> 1 | 1 << 63) >> (63 - available.min(KEY_BITS));
        Self(node << NODE_SHIFT | marked as u32)
    }

    /// The same key for a place where no TIP can be taken.
    pub(super) fn without_tip(self) -> Self {
        Self(self.0 | NO_TIP)
    }

    fn marked_unusual(self) -> Self {
        Self(self.0 | UNUSUAL)
    }

    fn unmarked(self) -> Self {
        Self(self.0 & !UNUSUAL)
    }

    pub(super) fn node(self) -> NodeId {
        self.0 >> NODE_SHIFT
    }

    #[inline]
    fn len(self) -> u32 {
        (self.0 & (NO_TIP - 1) | 1).ilog2()
    }

    #[inline]
    pub(super) fn bit(self, index: u32) -> Option<bool> {
        self.len().checked_sub(index + 1).map(|shift| self.0 >> shift & 1 != 0)
    }

    #[inline]
    pub(super) fn may_take_tip(self) -> bool {
        self.0 & NO_TIP == 0
    }

    #[inline]
    pub(super) fn ends_before_tip(self) -> bool {
        self.len() < KEY_BITS && self.may_take_tip()
    }

    /// Whether the key says nothing about what follows its first `bits`.
    #[inline]
    pub(super) fn is_used_up(self, bits: u32) -> bool {
        bits == self.len() && !self.ends_before_tip()
    }
}

/// A transition in 16 bytes: three blocks of 24 bits, each with a byte of something else on top.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C, align(16))]
pub(super) struct Entry {
    pub(super) key: Key,
    next_and_bits: u32,
    /// The blocks that open calls return to, under the instruction count and the flags.
    pub(super) returns: [u32; 2],
}

pub(super) const NODE_MASK: u32 = (1 << 24) - 1;
const TAKES_TIP: u32 = 1;
const PEAK_SHIFT: u32 = 2;
/// Three bits with a sign: the change of the call depth.
const DEPTH_SHIFT: u32 = 5;

impl Entry {
    fn new(key: Key, built: &Builder) -> Self {
        let effect: &Effect = &built.effect;
        if !effect.is_plain() {
            return Self { key: key.marked_unusual(), ..Self::default() };
        }
        let depth = effect.pushes as i32 - i32::from(effect.pops);
        let flags = (u32::from(effect.takes_tip) * TAKES_TIP)
            | (effect.peak as u32) << PEAK_SHIFT
            | (depth as u32 & 7) << DEPTH_SHIFT;
        let returns = |index: usize| built.returns().get(index).copied().unwrap_or(0);
        Self {
            key,
            next_and_bits: effect.next | effect.bits << 24,
            returns: [returns(0) | effect.instructions << 24, returns(1) | flags << 24],
        }
    }

    #[inline(always)]
    fn flags(&self) -> u32 {
        self.returns[1] >> 24
    }

    /// The next block, in the bits of [`NODE_MASK`].
    #[inline(always)]
    pub(super) fn next(&self) -> NodeId {
        self.next_and_bits
    }

    #[inline(always)]
    pub(super) fn bits(&self) -> u32 {
        self.next_and_bits >> 24
    }

    #[inline(always)]
    pub(super) fn instructions(&self) -> u32 {
        self.returns[0] >> 24
    }

    #[inline(always)]
    pub(super) fn takes_tip(&self) -> bool {
        self.flags() & TAKES_TIP != 0
    }

    #[inline(always)]
    pub(super) fn peak(&self) -> u32 {
        self.flags() >> PEAK_SHIFT & 7
    }

    #[inline(always)]
    pub(super) fn depth_change(&self) -> i32 {
        self.returns[1] as i32 >> (24 + DEPTH_SHIFT)
    }
}

/// The entries in one cache line. The fast loop looks only at a key's home; the others keep what
/// was pushed out of there.
const WAYS: usize = 4;

#[derive(Debug)]
pub(in crate::flow) struct Table {
    pub(super) entries: Slab<Entry>,
    /// The transition of each entry; empty unless consumers ask for them.
    pub(super) ids: Vec<Transition>,
    pub(super) shift: u32,
    used: usize,
}

impl Table {
    pub(in crate::flow) fn new(with_ids: bool) -> Self {
        Self::with_capacity(1 << 8, with_ids)
    }

    fn with_capacity(capacity: usize, with_ids: bool) -> Self {
        Self {
            entries: Slab::zeroed(capacity),
            ids: vec![Transition::default(); if with_ids { capacity } else { 0 }],
            shift: 32 - capacity.ilog2(),
            used: 0,
        }
    }

    #[inline]
    pub(super) fn has_ids(&self) -> bool {
        !self.ids.is_empty()
    }

    pub(in crate::flow) fn size(&self) -> usize {
        size_of_val(&self.entries[..]) + size_of_val(&self.ids[..])
    }

    #[inline(always)]
    pub(super) fn home(key: Key, shift: u32) -> usize {
        (key.0.wrapping_mul(0x9e37_79b1) >> shift) as usize
    }

    /// Moves the entry for `key` to its home and returns that, if the table has one.
    pub(super) fn find(&mut self, key: Key) -> Option<usize> {
        let home = Self::home(key, self.shift);
        let way = (0..WAYS).find(|way| self.entries[home ^ way].key.unmarked() == key)?;
        self.swap(home, home ^ way);
        Some(home)
    }

    /// Adds the transition that was `built` for `key`, and returns its slot.
    pub(super) fn insert(&mut self, key: Key, built: &Builder, id: Transition) -> usize {
        if self.used * 2 > self.entries.len() && self.entries.len() < 1 << 21 {
            let larger =
                Self::with_capacity((self.entries.len() * 4).min(1 << 21), !self.ids.is_empty());
            let old = std::mem::replace(self, larger);
            for (slot, entry) in old.entries.iter().enumerate() {
                if entry.key != Key::default() {
                    self.put(*entry, old.ids.get(slot).copied().unwrap_or_default());
                }
            }
        }
        self.put(Entry::new(key, built), id)
    }

    fn put(&mut self, entry: Entry, id: Transition) -> usize {
        let home = Self::home(entry.key.unmarked(), self.shift);
        let free = (0..WAYS).find(|way| self.entries[home ^ way].key == Key::default());
        self.swap(home, home ^ free.unwrap_or(1 + self.used % (WAYS - 1)));
        self.used += 1;
        self.entries[home] = entry;
        if let Some(slot) = self.ids.get_mut(home) {
            *slot = id;
        }
        home
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.entries.swap(a, b);
        if !self.ids.is_empty() {
            self.ids.swap(a, b);
        }
    }
}
