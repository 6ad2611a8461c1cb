//! What a stepper has worked out about each block: where it lies, and its instructions.
//!
//! The iterator's store in `instructions/` does not serve: it spreads whole transitions, while a stepper
//! must be able to stop in any block, and gives the origin of each instruction.

use crate::{
    code::{Class, Instruction, Mode},
    flow::{
        Block,
        cache::{Cache, ContextId, Hop},
    },
    image::Origin,
};

/// With more, all are decoded afresh. GCC's cc1 needs about two thirds as many.
const MOST_INSTRUCTIONS: usize = (64 << 20) / size_of::<Stored>();

/// A queue is filled until it has this many instructions, which fit the processor's first cache.
const QUEUED: usize = 1024;

/// So many indices are written at a time. Few blocks have more.
const WRITTEN: usize = 16;

const NOT_DECODED: u32 = u32::MAX;

/// It holds for one cache, until that is cleared.
#[derive(Debug, Default)]
pub(super) struct BlockTable {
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

/// An instruction, where its block lay last.
#[derive(Clone, Copy, Debug)]
struct Stored {
    instruction: Instruction,
    origin: Origin,
}

impl Entry {
    #[inline(always)]
    pub(super) fn block(&self, hop: Hop) -> (Block, Origin) {
        let Self { ip, last_ip, count, last_class, mode, .. } = *self;
        let index = hop.node().index() as u32;
        let block = Block { ip, last_ip, index, count, last_class, mode, taken: hop.taken() };
        (block, self.origin())
    }

    #[inline(always)]
    fn origin(&self) -> Origin {
        Origin { tag: self.tag, is_split: self.last_is_split }
    }
}

impl BlockTable {
    pub(super) fn clear(&mut self) {
        self.entries.clear();
        self.instructions.clear();
    }

    /// The block of `hop`, which has run in `context`.
    #[inline(always)]
    pub(super) fn entry(&mut self, hop: Hop, context: ContextId, cache: &Cache) -> &Entry {
        if self.known(hop, context).is_none() {
            self.add(hop, context, cache);
        }
        &self.entries[hop.node().index()]
    }

    /// The same, if it has run there before.
    #[inline(always)]
    pub(super) fn known(&self, hop: Hop, context: ContextId) -> Option<&Entry> {
        self.entries.get(hop.node().index()).filter(|it| it.context == context && it.count != 0)
    }

    #[cold]
    fn add(&mut self, hop: Hop, context: ContextId, cache: &Cache) {
        self.put(&cache.graph().block(context, hop.node(), None), context, cache);
    }

    /// Notes where `block` lies this time. One that an event cut short may have several addresses
    /// even in one context.
    #[inline]
    pub(super) fn place(&mut self, block: &Block, context: ContextId, cache: &Cache) -> Origin {
        let is_placed = |it: &Entry| (it.context, it.ip) == (context, block.ip) && it.count != 0;
        if !self.entries.get(block.index()).is_some_and(is_placed) {
            self.put(block, context, cache);
        }
        self.entries[block.index()].origin()
    }

    fn put(&mut self, block: &Block, context: ContextId, cache: &Cache) {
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
        if entry.first != NOT_DECODED && (entry.ip, entry.tag) != (ip, tag) {
            for stored in &mut self.instructions[entry.first as usize..][..count.into()] {
                stored.instruction.relocate(ip.wrapping_sub(entry.ip));
                stored.origin.tag = tag;
            }
        }
        *entry = Entry { ip, last_ip, context, tag, count, last_class, mode, ..*entry };
    }

    /// How many instructions the block of `hop` has, once it has an entry.
    pub(super) fn count(&self, hop: Hop) -> usize {
        self.entries[hop.node().index()].count.into()
    }

    /// Fills `queue` with the indices of the instructions of the first few `hops`. Returns how many
    /// hops and how many indices. Earlier indices may no longer hold after this.
    pub(super) fn spread(
        &mut self,
        hops: &[Hop],
        context: ContextId,
        cache: &Cache,
        queue: &mut Vec<u32>,
    ) -> (usize, usize) {
        if self.instructions.len() > MOST_INSTRUCTIONS {
            self.instructions.clear();
            self.entries.iter_mut().for_each(|entry| entry.first = NOT_DECODED);
        }
        let (mut done, mut queued) = (0, 0);
        while queued < QUEUED
            && let Some(&hop) = hops.get(done)
        {
            let entry = self.entry(hop, context, cache);
            let (first, count) = match entry.first {
                NOT_DECODED => self.decode(hop, cache),
                first => (first, entry.count.into()),
            };
            if queue.len() < queued + count + WRITTEN {
                queue.resize(QUEUED + count + WRITTEN, 0);
            }
            // Writing too many saves a branch that cannot be predicted. The next block overwrites them.
            let mut at = 0;
            while at == 0 || at < count {
                let indices: [u32; WRITTEN] = std::array::from_fn(|it| first + (at + it) as u32);
                queue[queued + at..][..WRITTEN].copy_from_slice(&indices);
                at += WRITTEN;
            }
            queued += count;
            done += 1;
        }
        (done, queued)
    }

    #[cold]
    fn decode(&mut self, hop: Hop, cache: &Cache) -> (u32, usize) {
        let entry = &mut self.entries[hop.node().index()];
        let (block, first) = (entry.block(hop).0, self.instructions.len());
        let code = cache.graph().code(entry.context);
        for instruction in cache.graph().instructions(&block) {
            // A block from sections ends with an instruction that is split.
            let is_split = match code.image.has_callback() {
                true => code.is_split(instruction.ip(), instruction.shape().size),
                false => entry.last_is_split && instruction.ip() == block.last_ip,
            };
            self.instructions
                .push(Stored { instruction, origin: Origin { tag: entry.tag, is_split } });
        }
        // Only a callback that changes its answers can leave fewer.
        let count = self.instructions.len() - first;
        if count == usize::from(entry.count) {
            entry.first = first as u32;
        }
        (first as u32, count)
    }

    #[inline(always)]
    pub(super) fn instruction(&self, index: u32) -> Option<(&Instruction, Origin)> {
        self.instructions.get(index as usize).map(|it| (&it.instruction, it.origin))
    }
}
