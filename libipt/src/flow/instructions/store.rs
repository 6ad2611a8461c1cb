//! The instructions of each block, decoded once, and where those of each transition are.

use crate::{
    code::{Identity, Instruction},
    flow::{Block, Decoder, Memo, Transition},
};
use std::{num::NonZeroU32, ops::Range};

// With more of either, the store starts afresh. GCC's cc1 needs about half as many.
const MOST_INSTRUCTIONS: usize = (64 << 20) / size_of::<Instruction>();
const MOST_SPANS: usize = (32 << 20) / size_of::<Span>();

/// A few instructions that lie next to each other in the store.
#[derive(Clone, Copy)]
pub(super) struct Span(u32);

impl Span {
    pub(super) const LONGEST: usize = 8;
    const LEN_BITS: u32 = 4;

    /// The spans that cover `range`, in order.
    fn covering(range: Range<usize>) -> impl Iterator<Item = Self> {
        debug_assert!(range.end < 1 << (u32::BITS - Self::LEN_BITS));
        let end = range.end;
        let span = move |start: usize| start << Self::LEN_BITS | Self::LONGEST.min(end - start);
        range.step_by(Self::LONGEST).map(move |start| Self(span(start) as u32))
    }

    #[inline(always)]
    pub(super) fn start(self) -> u32 {
        self.0 >> Self::LEN_BITS
    }

    #[inline(always)]
    pub(super) fn len(self) -> usize {
        (self.0 % (1 << Self::LEN_BITS)) as usize
    }
}

/// The instructions of a block.
#[derive(Clone, Copy)]
struct BlockEntry {
    start: u32,
    len: u16,
    /// The address that the first of them has in the store.
    ip: u64,
}

/// The spans of a transition.
#[derive(Clone, Copy)]
struct TransitionEntry {
    start: u32,
    end: u32,
    /// The last epoch in which its blocks were put at their addresses.
    epoch: NonZeroU32,
}

/// A shared block lies at other addresses in other images. It is stored once, and moved to where it
/// runs. Within one *epoch* all code runs in one image, so a transition is checked once in each.
pub(super) struct Store {
    instructions: Vec<Instruction>,
    blocks: Memo<Block, BlockEntry>,
    spans: Vec<Span>,
    transitions: Memo<Transition, TransitionEntry>,
    /// Those of the last single block.
    single_spans: Vec<Span>,
    epoch: NonZeroU32,
    /// The decoder's cache and code in this epoch.
    cache_id: u64,
    code: Option<Identity>,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            instructions: Vec::new(),
            blocks: Memo::new(),
            spans: Vec::new(),
            transitions: Memo::new(),
            single_spans: Vec::new(),
            epoch: NonZeroU32::MIN,
            cache_id: 0,
            code: None,
        }
    }
}

impl Store {
    #[inline(always)]
    pub(super) fn instruction(&self, index: u32) -> Instruction {
        self.instructions[index as usize]
    }

    /// Must come before the code of each step is asked for. Earlier spans no longer hold after it.
    #[inline]
    pub(super) fn prepare(&mut self, decoder: &Decoder) {
        if self.cache_id != decoder.cache_id()
            || self.instructions.len() > MOST_INSTRUCTIONS
            || self.spans.len() > MOST_SPANS
            || self.epoch.get() > u32::MAX / 2
        {
            self.clear(decoder);
        }
        let code = Some(decoder.stream().code().identity());
        if self.code != code {
            self.code = code;
            self.begin_epoch();
        }
    }

    #[cold]
    fn clear(&mut self, decoder: &Decoder) {
        self.instructions.clear();
        self.blocks.clear();
        self.spans.clear();
        self.transitions.clear();
        self.epoch = NonZeroU32::MIN;
        self.cache_id = decoder.cache_id();
    }

    fn begin_epoch(&mut self) {
        self.epoch = self.epoch.saturating_add(1);
    }

    /// The instructions of `block`, which is the decoder's last step.
    pub(super) fn single_block(&mut self, block: &Block, decoder: &Decoder) -> &[Span] {
        // No transition may go on trusting a block that this moves.
        if self.blocks.entry(decoder, block).is_some_and(|entry| entry.ip != block.ip()) {
            self.begin_epoch();
        }
        let range = self.place(block, decoder);
        self.single_spans.clear();
        self.single_spans.extend(Span::covering(range));
        &self.single_spans
    }

    /// The instructions of `transition`, which is in the decoder's last step.
    #[inline(always)]
    pub(super) fn transition(&mut self, transition: Transition, decoder: &Decoder) -> &[Span] {
        let entry = match *self.transitions.entry(decoder, &transition) {
            Some(entry) if entry.epoch == self.epoch => entry,
            known => self.place_transition(transition, known, decoder),
        };
        &self.spans[entry.start as usize..entry.end as usize]
    }

    /// Puts the blocks of `transition` at their addresses, and lists their spans unless `known`.
    #[inline(never)]
    fn place_transition(
        &mut self,
        transition: Transition,
        known: Option<TransitionEntry>,
        decoder: &Decoder,
    ) -> TransitionEntry {
        let start = self.spans.len() as u32;
        for block in decoder.blocks(transition) {
            let range = self.place(&block, decoder);
            if known.is_none() {
                Span::covering(range).for_each(|span| self.spans.push(span));
            }
        }
        let (start, end) = known.map_or((start, self.spans.len() as u32), |it| (it.start, it.end));
        let entry = TransitionEntry { start, end, epoch: self.epoch };
        *self.transitions.entry(decoder, &transition) = Some(entry);
        entry
    }

    /// Where the instructions of `block` are, once they are decoded and have its addresses.
    #[inline]
    fn place(&mut self, block: &Block, decoder: &Decoder) -> Range<usize> {
        let entry = self.blocks.entry(decoder, block).get_or_insert_with(|| {
            let start = self.instructions.len();
            self.instructions.extend(decoder.instructions(block));
            let len = (self.instructions.len() - start) as u16;
            BlockEntry { start: start as u32, len, ip: block.ip() }
        });
        let range = entry.start as usize..entry.start as usize + usize::from(entry.len);
        if entry.ip != block.ip() {
            let distance = block.ip().wrapping_sub(entry.ip);
            self.instructions[range.clone()].iter_mut().for_each(|it| it.relocate(distance));
            entry.ip = block.ip();
        }
        range
    }
}
