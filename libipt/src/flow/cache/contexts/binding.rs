//! Binding a context to the buffers that it enters, and making their layouts fit it.

use super::{Binding, Buffer, Context, Contexts, IS_OPEN};
use crate::{
    code::Code,
    flow::cache::{
        ids::{BufferId, ContextId, NodeId},
        layout::Layout,
        scan::{Footprint, Window},
    },
};
use std::sync::Arc;

const PER_BINDING: usize = 64;

/// How many of a buffer's latest variants a context tries.
const VARIANTS_TRIED: usize = 8;

impl Contexts {
    /// `id` or the context that takes its place, once that fits all its layouts.
    pub(super) fn refit(&mut self, mut id: ContextId) -> ContextId {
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

    /// Whether `id` is still open and fits, without making it.
    pub(in crate::flow::cache) fn fits(&mut self, id: ContextId) -> bool {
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
    pub(in crate::flow::cache) fn last_entered(&self, id: ContextId) -> Option<(BufferId, u64)> {
        self.get(id).last_entered.map(|(_, buffer, bias)| (buffer, bias))
    }

    /// The buffer that `id` has at `address`, and its bias; unless no block there can be shared.
    #[inline]
    pub(in crate::flow::cache) fn locate(
        &mut self,
        id: ContextId,
        address: u64,
    ) -> Option<(BufferId, u64)> {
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
    pub(in crate::flow::cache) fn buffer_at(
        &mut self,
        id: ContextId,
        address: u64,
    ) -> Option<(BufferId, Window)> {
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
    pub(in crate::flow::cache) fn add_block(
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
}
