//! The images that a cache has met, and where each has the buffers whose blocks they share.

mod binding;

use super::{
    ids::{BufferId, ContextId, NodeId, Owner, OwnerId},
    layout::Layout,
    scan::Window,
};
use crate::{
    Bytes,
    code::{Code, Fetcher, Identity, Mode},
};
use rustc_hash::{FxHashMap, FxHashSet};
use std::{collections::VecDeque, sync::Arc};

/// A context costs little to make again, but keeps a version of an image alive. So beyond this
/// many, those that own no block and have not been entered for longest are closed.
const MAX_OPEN: usize = 512;

const IS_OPEN: &str = "a context is entered, or found to fit, before it is used";

/// Every context that is handed out fits the [`Layout`] of each buffer that it has entered. Where
/// it does not, the layout gives way, and the blocks that this drops are left in `dropped`.
///
/// Images that keep contradicting each other would do nothing but drop each other's blocks. So a
/// [contested](Layout::is_contested) layout gives way no more, and its buffer gets a *variant* with
/// another. To the graph, that is a buffer like any other.
#[derive(Debug, Default)]
pub(super) struct Contexts {
    /// `None` for those that have been closed. Their ids are not used again.
    contexts: Vec<Option<Box<Context>>>,
    /// The contexts that may be closed, with the number of turns at which each was put here.
    closable: VecDeque<(ContextId, u64)>,
    /// How often another context has been entered.
    turns: u64,
    closed: usize,
    pinned: Option<ContextId>,
    by_identity: FxHashMap<Identity, ContextId>,
    last: Option<(Identity, ContextId)>,
    /// The images whose next context is to share nothing.
    to_be_private: FxHashSet<Identity>,
    buffers: Vec<Buffer>,
    /// By [`Bytes::buffer_id`], which the entry keeps from being used again.
    by_buffer_id: FxHashMap<(usize, Mode), BufferId>,
    /// A buffer is added each time that its layout gains regions, which other contexts must check.
    grown: Vec<BufferId>,
    dropped: Vec<NodeId>,
    /// The bytes of the open contexts, and of the versions of images that they keep alive.
    contexts_size: usize,
}

#[derive(Debug)]
struct Context {
    code: Code,
    bindings: Bindings,
    /// The variant of each buffer that it has bound or has had to leave, if not the first.
    variants: FxHashMap<BufferId, BufferId>,
    /// It shares no block.
    is_private: bool,
    /// How many direct branches between buffers it has taken, each outside the hot loop.
    crossings: usize,
    owns_blocks: bool,
    last_turn: u64,
    /// Its share of `contexts_size`.
    size: usize,
    /// How much of `grown` it has been checked against.
    checked: usize,
    /// The region in which an address was last looked up. Most of the next are there too.
    last_entered: Option<(Window, BufferId, u64)>,
}

/// Where one context has the buffers that it has entered. A clone stays as it is.
#[derive(Clone, Debug, Default)]
pub(in crate::flow) struct Bindings(Arc<FxHashMap<BufferId, Binding>>);

#[derive(Clone, Copy, Debug)]
struct Binding {
    bias: u64,
    /// An address in the buffer.
    entered_at: u64,
    /// How much of the layout's log has been checked.
    checked: usize,
}

#[derive(Debug)]
struct Buffer {
    bytes: Bytes,
    /// In the first variant, once a context has entered it.
    annex: Option<Bytes>,
    /// The mode, and no image.
    code: Code,
    layout: Layout,
    /// The first variant, and, in that one, all of them in order.
    first: BufferId,
    variants: Vec<BufferId>,
}

impl Bindings {
    /// What to add to a position of `owner` to get its address.
    #[inline]
    pub(in crate::flow) fn bias(&self, owner: OwnerId) -> Option<u64> {
        match owner.get() {
            Owner::Context(_) => Some(0),
            Owner::Buffer(buffer) => self.0.get(&buffer).map(|binding| binding.bias),
        }
    }

    /// Each buffer, with an address in it and its bias.
    pub(in crate::flow) fn iter(&self) -> impl Iterator<Item = (BufferId, u64, u64)> {
        self.0.iter().map(|(&buffer, binding)| (buffer, binding.entered_at, binding.bias))
    }

    pub(in crate::flow) fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Contexts {
    /// About how many bytes they take, apart from the lists of blocks.
    pub(super) fn size(&self) -> usize {
        const PER_BUFFER: usize = 512;
        const PER_REGION: usize = 128;
        self.contexts_size
            + size_of_val(&self.contexts[..])
            + self.buffers.len() * PER_BUFFER
            + self.grown.len() * PER_REGION
    }

    /// How many buffers and versions of images are kept alive.
    #[inline]
    pub(super) fn held(&self) -> usize {
        self.buffers.len() + self.by_identity.len()
    }

    /// How many of those nobody else has any more. Each may keep a file in memory.
    pub(super) fn abandoned(&self) -> usize {
        let mut holders = FxHashMap::default();
        for Buffer { bytes, .. } in &self.buffers {
            *holders.entry(bytes.buffer_id()).or_insert_with(|| bytes.holders()) -= 1;
        }
        // An image has a context for each mode and address space.
        let mut clones = FxHashMap::default();
        for Context { code, .. } in self.contexts.iter().flatten().map(Box::as_ref) {
            *clones.entry(code.image.version()).or_insert_with(|| code.image.holders()) -= 1;
        }
        holders.values().chain(clones.values()).filter(|&&others| others == 0).count()
    }

    /// Changes whenever a context may have stopped fitting.
    #[inline]
    pub(super) fn version(&self) -> usize {
        self.grown.len() + self.closed
    }

    /// The context for `code`.
    #[inline]
    pub(super) fn enter(&mut self, code: &Code) -> ContextId {
        let identity = code.identity();
        let id = match self.last {
            Some((last, id)) if last == identity => id,
            _ => self.find_or_add(code),
        };
        if self.get(id).checked == self.grown.len() { id } else { self.refit(id) }
    }

    /// Counts a direct branch between buffers. After more than `limit`, the image of `id` is to be
    /// learnt on its own: such a branch costs nothing where no block is shared.
    pub(super) fn count_crossing(&mut self, id: ContextId, limit: usize) {
        let context = self.get_mut(id);
        context.crossings += 1;
        let identity = context.code.identity();
        if context.crossings > limit && self.by_identity.get(&identity) == Some(&id) {
            self.by_identity.remove(&identity);
            self.to_be_private.insert(identity);
            self.last = None;
        }
    }

    fn add_size(&mut self, id: ContextId, size: usize) {
        self.get_mut(id).size += size;
        self.contexts_size += size;
    }

    fn find_or_add(&mut self, code: &Code) -> ContextId {
        self.turns += 1;
        let id = self.by_identity.get(&code.identity()).copied().unwrap_or_else(|| self.add(code));
        self.get_mut(id).last_turn = self.turns;
        self.last = Some((code.identity(), id));
        id
    }

    fn add(&mut self, code: &Code) -> ContextId {
        self.close_outdated();
        if self.closable.len() >= MAX_OPEN {
            self.close_one();
        }
        // One huge image must not fill the cache all by itself.
        let size = 4 * size_of::<Context>() + code.image.own_size().min(1 << 16);
        let id = ContextId(self.contexts.len() as u32);
        self.contexts.push(Some(Box::new(Context {
            code: code.clone(),
            bindings: Bindings::default(),
            variants: FxHashMap::default(),
            is_private: self.to_be_private.remove(&code.identity()),
            crossings: 0,
            owns_blocks: false,
            last_turn: self.turns,
            size,
            checked: self.grown.len(),
            last_entered: None,
        })));
        self.contexts_size += size;
        self.by_identity.insert(code.identity(), id);
        self.closable.push_back((id, self.turns));
        id
    }

    /// Where code keeps changing, an image is given up within a few changes, and can never be entered
    /// again. Freeing it is cheapest while its memory is still in the processor's cache.
    fn close_outdated(&mut self) {
        const FEW: usize = 4;
        let Some(index) = self.closable.len().checked_sub(FEW) else { return };
        let (id, _) = self.closable[index];
        let context = self.get(id);
        if !context.code.image.is_shared() && !context.owns_blocks && self.pinned != Some(id) {
            self.closable.remove(index);
            self.close(id);
        }
    }

    fn close_one(&mut self) {
        while let Some((id, queued_at)) = self.closable.pop_front() {
            let Context { owns_blocks, last_turn, .. } = *self.get(id);
            if owns_blocks {
                return;
            }
            if last_turn <= queued_at && self.pinned != Some(id) {
                return self.close(id);
            }
            self.closable.push_back((id, last_turn));
        }
    }

    fn close(&mut self, id: ContextId) {
        let context = self.contexts[id.0 as usize].take().expect(IS_OPEN);
        if self.by_identity.get(&context.code.identity()) == Some(&id) {
            self.by_identity.remove(&context.code.identity());
        }
        self.contexts_size -= context.size;
        self.closed += 1;
    }

    /// Keeps `id` open until another is pinned. Made again, it might bind its buffers elsewhere.
    #[inline]
    pub(super) fn pin(&mut self, id: ContextId) {
        self.pinned = Some(id);
    }

    /// Keeps `id` open for as long as the cache has its blocks.
    #[inline]
    pub(super) fn keep(&mut self, id: ContextId) {
        self.get_mut(id).owns_blocks = true;
    }

    /// A block that has stopped holding, if any is left.
    #[inline]
    pub(super) fn take_dropped(&mut self) -> Option<NodeId> {
        self.dropped.pop()
    }

    /// What to add to a position of `owner` to get its address in `id`. If that is closed or has not
    /// entered the buffer, it lies where another context had it.
    #[inline]
    pub(super) fn bias(&self, id: ContextId, owner: OwnerId) -> u64 {
        match owner.get() {
            Owner::Context(_) => 0,
            Owner::Buffer(buffer) => {
                let context = self.contexts.get(id.0 as usize).and_then(Option::as_ref);
                let bias = context.and_then(|context| context.bindings.bias(owner));
                bias.unwrap_or_else(|| self.buffer(buffer).layout.last_bias())
            }
        }
    }

    #[inline]
    pub(super) fn bindings(&self, id: ContextId) -> &Bindings {
        &self.get(id).bindings
    }

    #[inline]
    pub(super) fn code(&self, id: ContextId) -> &Code {
        &self.get(id).code
    }

    /// Reads `buffer` as if the byte at `offset` lay at `address`.
    pub(super) fn fetcher(&self, buffer: BufferId, offset: u64, address: u64) -> Fetcher<'_> {
        let Buffer { bytes, code, first, .. } = self.buffer(buffer);
        let (bytes, offset) =
            match (offset.checked_sub(bytes.len() as u64), &self.buffer(*first).annex) {
                (Some(offset), Some(annex)) => (annex, offset),
                _ => (bytes, offset),
            };
        code.fetcher_in(address.wrapping_sub(offset), bytes)
    }

    #[inline]
    fn get(&self, id: ContextId) -> &Context {
        self.contexts[id.0 as usize].as_ref().expect(IS_OPEN)
    }

    fn get_mut(&mut self, id: ContextId) -> &mut Context {
        self.contexts[id.0 as usize].as_mut().expect(IS_OPEN)
    }

    fn buffer(&self, id: BufferId) -> &Buffer {
        &self.buffers[id.0 as usize]
    }
}
