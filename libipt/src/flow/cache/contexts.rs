//! The images that a cache has met, and where each has the buffers whose blocks they share.

use super::{
    ids::{BufferId, ContextId, NodeId, Owner, OwnerId},
    layout::Layout,
    scan::{Footprint, Window},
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

const PER_BINDING: usize = 64;

/// How many of a buffer's latest variants a context tries.
const VARIANTS_TRIED: usize = 8;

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
        let images = self.by_identity.values().filter(|&&id| !self.code(id).image.is_shared());
        images.count() + holders.values().filter(|&&others| others == 0).count()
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

    /// `id` or the context that takes its place, once that fits all its layouts.
    fn refit(&mut self, mut id: ContextId) -> ContextId {
        let is_lost = |buffer: &BufferId| {
            let Binding { bias, checked, .. } = self.bindings(id).0[buffer];
            let layout = &self.buffer(*buffer).layout;
            layout.is_contested() && !layout.fits(self.code(id), bias, checked)
        };
        let (lost, others): (Vec<_>, Vec<_>) = self.unchecked(id).into_iter().partition(is_lost);
        if !lost.is_empty() {
            id = self.succeed(id, &lost);
        }
        others.into_iter().for_each(|buffer| self.fit(id, buffer));
        self.get_mut(id).checked = self.grown.len();
        id
    }

    /// A new context for the image of `old`, whose own blocks may lead into the `lost` variants.
    /// It keeps the other bindings, so that no shared block ever has two addresses in one image.
    fn succeed(&mut self, old: ContextId, lost: &[BufferId]) -> ContextId {
        let Context { code, bindings, variants, .. } = self.get(old);
        let (code, mut bindings, mut variants) = (code.clone(), bindings.clone(), variants.clone());
        for &buffer in lost {
            Arc::make_mut(&mut bindings.0).remove(&buffer);
            variants.insert(self.buffer(buffer).first, buffer);
        }
        self.by_identity.remove(&code.identity());
        let new = self.find_or_add(&code);
        self.add_size(new, PER_BINDING * bindings.0.len());
        self.get_mut(new).bindings = bindings;
        self.get_mut(new).variants = variants;
        new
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

    /// Whether `id` is still open and fits, without making it.
    pub(super) fn fits(&mut self, id: ContextId) -> bool {
        let Some(context) = &self.contexts[id.0 as usize] else { return false };
        if context.checked == self.grown.len() {
            return true;
        }
        let fits = self.unchecked(id).into_iter().all(|buffer| {
            let Binding { bias, checked, .. } = context.bindings.0[&buffer];
            self.buffer(buffer).layout.fits(&context.code, bias, checked)
        });
        if fits {
            self.unchecked(id).into_iter().for_each(|buffer| self.note_fit(id, buffer));
            self.get_mut(id).checked = self.grown.len();
        }
        fits
    }

    /// The buffers of `id` whose layouts have regions that it has not been checked against.
    fn unchecked(&self, id: ContextId) -> Vec<BufferId> {
        let Context { bindings, checked, .. } = self.get(id);
        let is_behind = |buffer: &BufferId| {
            let binding = bindings.0.get(buffer);
            binding.is_some_and(|it| it.checked != self.buffer(*buffer).layout.log_len())
        };
        let grown = &self.grown[*checked..];
        let mut buffers: Vec<_> = match grown.len() < bindings.0.len() {
            true => grown.iter().copied().filter(is_behind).collect(),
            false => bindings.0.keys().copied().filter(is_behind).collect(),
        };
        buffers.sort_unstable_by_key(|buffer| buffer.0);
        buffers.dedup();
        buffers
    }

    /// Makes the layout of `buffer` fit the context `id`.
    fn fit(&mut self, id: ContextId, buffer: BufferId) {
        let context = self.contexts[id.0 as usize].as_ref().expect(IS_OPEN);
        let Binding { bias, checked, .. } = context.bindings.0[&buffer];
        let layout = &mut self.buffers[buffer.0 as usize].layout;
        let before = layout.log_len();
        layout.fit(&context.code, bias, checked, &mut self.dropped);
        if layout.log_len() != before {
            self.note_growth(id, buffer);
        }
        self.note_fit(id, buffer);
    }

    fn note_fit(&mut self, id: ContextId, buffer: BufferId) {
        let checked = self.buffer(buffer).layout.log_len();
        let bindings = Arc::make_mut(&mut self.get_mut(id).bindings.0);
        bindings.entry(buffer).and_modify(|binding| binding.checked = checked);
    }

    /// The layout of `buffer` has gained regions of the context `id`.
    fn note_growth(&mut self, id: ContextId, buffer: BufferId) {
        let was_checked = self.get(id).checked == self.grown.len();
        self.grown.push(buffer);
        self.get_mut(id).checked += usize::from(was_checked);
    }

    /// The buffer in which `id` last looked an address up, and its bias.
    #[inline]
    pub(super) fn last_entered(&self, id: ContextId) -> Option<(BufferId, u64)> {
        self.get(id).last_entered.map(|(_, buffer, bias)| (buffer, bias))
    }

    /// The buffer that `id` has at `address`, and its bias; unless no block there can be shared.
    #[inline]
    pub(super) fn locate(&mut self, id: ContextId, address: u64) -> Option<(BufferId, u64)> {
        match self.get(id).last_entered {
            Some((window, buffer, bias)) if window.contains(address) => Some((buffer, bias)),
            _ => self.enter_region(id, address),
        }
    }

    #[inline(never)]
    fn enter_region(&mut self, id: ContextId, address: u64) -> Option<(BufferId, u64)> {
        if self.get(id).is_private {
            return None;
        }
        let (first, window) = self.buffer_at(id, address)?;
        let buffer = self.get(id).variants.get(&first).copied().unwrap_or(first);
        let (buffer, bias) = match self.bindings(id).bias(buffer.into()) {
            Some(bias) => (buffer, bias),
            None => self.bind(id, first, window, address),
        };
        self.get_mut(id).last_entered = Some((window, buffer, bias));
        Some((buffer, bias))
    }

    /// Binds `id` to a variant of the buffer `first`, which it enters at `address` in `window`.
    fn bind(
        &mut self,
        id: ContextId,
        first: BufferId,
        window: Window,
        address: u64,
    ) -> (BufferId, u64) {
        let (code, variants) = (self.code(id), &self.buffer(first).variants);
        let left = self.get(id).variants.get(&first).map(|variant| variant.0);
        let latest = &variants[variants.len().saturating_sub(VARIANTS_TRIED)..];
        let found = latest.iter().filter(|it| Some(it.0) > left).find_map(|&variant| {
            let layout = &self.buffer(variant).layout;
            let bias = layout.guess_bias(code, window);
            let will_do = !layout.is_contested() || layout.fits(code, bias, 0);
            will_do.then_some((variant, bias))
        });
        let (buffer, bias) = found.unwrap_or_else(|| (self.add_variant(first), 0));
        if buffer != first {
            self.get_mut(id).variants.insert(first, buffer);
        }
        let binding = Binding { bias, entered_at: address, checked: 0 };
        Arc::make_mut(&mut self.get_mut(id).bindings.0).insert(buffer, binding);
        self.add_size(id, PER_BINDING);
        self.buffers[buffer.0 as usize].layout.note_entry(window, bias);
        self.fit(id, buffer);
        (buffer, bias)
    }

    fn add_variant(&mut self, first: BufferId) -> BufferId {
        let new = BufferId(self.buffers.len() as u32);
        let Buffer { bytes, code, variants, .. } = &mut self.buffers[first.0 as usize];
        variants.push(new);
        let (bytes, code) = (bytes.clone(), code.clone());
        self.buffers.push(Buffer {
            bytes,
            annex: None,
            code,
            layout: Layout::default(),
            first,
            variants: vec![],
        });
        new
    }

    /// The first variant of the buffer that `id` has at `address`, and the region, whether or not it
    /// has entered them.
    pub(super) fn buffer_at(&mut self, id: ContextId, address: u64) -> Option<(BufferId, Window)> {
        let code = &self.contexts[id.0 as usize].as_ref().expect(IS_OPEN).code;
        let region = code.image.region(code.space, address)?;
        let (window, source) = (Window::of(&region)?, region.source?);
        let buffer = *self.by_buffer_id.entry((window.buffer, code.mode)).or_insert_with(|| {
            let code = Code { mode: code.mode, ..Code::default() };
            let (bytes, first) = (source.buffer(), BufferId(self.buffers.len() as u32));
            let variants = vec![first];
            let layout = Layout::default();
            self.buffers.push(Buffer { bytes, annex: None, code, layout, first, variants });
            first
        });
        if let Some(annex) = source.annex() {
            self.buffers[buffer.0 as usize].annex = Some(annex);
        }
        Some((buffer, window))
    }

    /// Files `node`, which the context `id` has at `footprint`, under `buffer`. Returns false if it
    /// lies in another buffer. See [`Layout::add`] for `needs_bounds`.
    #[inline]
    pub(super) fn add_block(
        &mut self,
        id: ContextId,
        buffer: BufferId,
        node: NodeId,
        footprint: &Footprint,
        needs_bounds: bool,
    ) -> bool {
        let bias = self.bias(id, buffer.into());
        let Buffer { bytes, layout, .. } = &mut self.buffers[buffer.0 as usize];
        if bytes.buffer_id() != footprint.region.buffer {
            return false;
        }
        let is_in_annex = footprint.region.offset >= bytes.len() as u64;
        let before = layout.log_len();
        layout.add(node, footprint, needs_bounds, bias);
        if layout.log_len() != before {
            // A branch may have led there, with no lookup that would have found the annex.
            if is_in_annex {
                self.buffer_at(id, footprint.lowest);
            }
            self.note_growth(id, buffer);
            self.note_fit(id, buffer);
        }
        true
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
