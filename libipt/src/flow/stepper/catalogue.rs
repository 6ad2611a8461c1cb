//! What a stepper has worked out about each block: where it lies, and its instructions.

use crate::{
    code::{Class, Code, Instruction, Mode},
    flow::{
        Block,
        cache::{Cache, ContextId, Hop},
    },
    image::Origin,
};
use std::ops::Range;

/// With more, all are decoded afresh. GCC's cc1 needs about two thirds as many.
const MOST_INSTRUCTIONS: usize = (64 << 20) / size_of::<Stored>();

const NOT_DECODED: u32 = u32::MAX;

/// It holds for one cache, until that is cleared.
#[derive(Debug, Default)]
pub(super) struct Catalogue {
    /// By the index of the block.
    entries: Vec<Entry>,
    instructions: Vec<Stored>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    ip: u64,
    last_ip: u64,
    /// The context that has it at these addresses, and in the section with this tag. A shared block
    /// may lie elsewhere in another.
    context: ContextId,
    tag: u32,
    /// The index of its first [`Stored`] instruction.
    first: u32,
    /// Zero until the block is met.
    count: u16,
    last_class: Class,
    mode: Mode,
    last_is_split: bool,
}

/// An instruction, at its distance from the start of its block.
#[derive(Clone, Copy, Debug)]
struct Stored {
    instruction: Instruction,
    is_split: bool,
}

impl Entry {
    #[inline(always)]
    pub(super) fn block(&self, hop: Hop) -> (Block, Origin) {
        let Self { ip, last_ip, count, last_class, mode, tag, .. } = *self;
        let index = hop.node().index() as u32;
        let block = Block { ip, last_ip, index, count, last_class, mode, taken: hop.taken() };
        (block, Origin { tag, is_split: self.last_is_split })
    }
}

impl Catalogue {
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.instructions.clear();
    }

    /// The block of `hop`, which has run in `context`.
    #[inline(always)]
    pub(super) fn entry(&mut self, hop: Hop, context: ContextId, cache: &Cache) -> Entry {
        match self.entries.get(hop.node().index()) {
            Some(entry) if entry.context == context && entry.count != 0 => *entry,
            _ => self.add(hop, context, cache),
        }
    }

    #[cold]
    fn add(&mut self, hop: Hop, context: ContextId, cache: &Cache) -> Entry {
        self.put(&cache.graph().block(context, hop.node(), None), context, cache)
    }

    /// Notes where `block` lies this time. One that an event cut short may have several addresses
    /// even in one context.
    #[inline]
    pub(super) fn place(&mut self, block: &Block, context: ContextId, cache: &Cache) {
        let is_placed = |it: &Entry| (it.context, it.ip) == (context, block.ip) && it.count != 0;
        if !self.entries.get(block.index()).is_some_and(is_placed) {
            self.put(block, context, cache);
        }
    }

    fn put(&mut self, block: &Block, context: ContextId, cache: &Cache) -> Entry {
        if block.index() >= self.entries.len() {
            self.entries.resize(block.index() + 256, Entry::default());
        }
        let (entry, code) = (&mut self.entries[block.index()], cache.graph().code(context));
        if entry.count == 0 {
            entry.first = NOT_DECODED;
            entry.last_is_split = code.is_split(block.last_ip, cache.graph().last_size(block));
        }
        let Block { ip, last_ip, count, last_class, mode, .. } = *block;
        let tag = code.image.tag_at(code.space, ip);
        *entry = Entry { ip, last_ip, context, tag, count, last_class, mode, ..*entry };
        *entry
    }

    /// The indices of the instructions of `entry`, which is that of `hop`. Those of other blocks may
    /// no longer hold after this.
    #[inline(always)]
    pub(super) fn indices(&mut self, hop: Hop, entry: &Entry, cache: &Cache) -> Range<usize> {
        match entry.first {
            NOT_DECODED => self.decode(hop, entry, cache),
            first => first as usize..first as usize + usize::from(entry.count),
        }
    }

    #[cold]
    fn decode(&mut self, hop: Hop, entry: &Entry, cache: &Cache) -> Range<usize> {
        if self.instructions.len() > MOST_INSTRUCTIONS {
            self.instructions.clear();
            self.entries.iter_mut().for_each(|entry| entry.first = NOT_DECODED);
        }
        let (block, first) = (entry.block(hop).0, self.instructions.len());
        let code: &Code = cache.graph().code(entry.context);
        for mut instruction in cache.graph().instructions(&block) {
            // A block from sections ends with an instruction that is split.
            let is_split = match code.image.has_callback() {
                true => code.is_split(instruction.ip(), instruction.shape().size),
                false => entry.last_is_split && instruction.ip() == block.last_ip,
            };
            instruction.relocate(block.ip.wrapping_neg());
            self.instructions.push(Stored { instruction, is_split });
        }
        // Only a callback that changes its answers can leave fewer.
        if self.instructions.len() - first == usize::from(entry.count) {
            self.entries[block.index()].first = first as u32;
        }
        first..self.instructions.len()
    }

    /// The instruction with this `index`, in the block of `entry`.
    #[inline(always)]
    pub(super) fn instruction(&self, index: usize, entry: &Entry) -> (Instruction, Origin) {
        let Stored { mut instruction, is_split } = self.instructions[index];
        instruction.relocate(entry.ip);
        (instruction, Origin { tag: entry.tag, is_split })
    }
}
