//! A batch being followed, and the transitions that are too rare for the hot loop.

use super::{
    batch::{Batch, Tip},
    build::{Builder, MAX_CALLS},
    table::{Key, MAX_NODES, NODE_MASK},
};
use crate::flow::{
    Transition,
    cache::Cache,
    graph::{ContextId, Graph, NodeId},
    return_stack::{self, ReturnStack, StackChange},
    scan::Extent,
};

/// The deepest that a track's own stack gets, so that it never loses an address.
pub(super) const MAX_DEPTH: u32 = (return_stack::CAPACITY - MAX_CALLS) as u32;

/// Every transition uses a bit or a TIP of the batch.
pub(super) const MAX_STEPS: usize = 1 << 15;

/// The state that changes with every transition.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor {
    pub(super) node: NodeId,
    pub(super) bits: u32,
    pub(super) tips: u32,
    /// The calls in [`Track::calls`].
    pub(super) depth: u32,
    /// The highest `depth` since the stream's stack was last brought up to date.
    pub(super) peak: u32,
    /// The transitions listed.
    pub(super) steps: u32,
    pub(super) instructions: u64,
    /// The key of the next transition, and its home in the table.
    pub(super) key: Key,
    pub(super) slot: u32,
    pub(super) last_key: Key,
}

#[derive(Debug)]
pub(in crate::flow) struct Track {
    pub(super) at: Cursor,
    /// The blocks that the calls of this run return to, from index 1 on. Older calls are on the
    /// stream's stack. Any `u8` and two more fit, which spares the hot loop a check.
    pub(super) calls: [u32; 258],
    pub(super) batch: Batch,
    pub(super) transitions: [Transition; MAX_STEPS],
    /// The next batch ends before this offset.
    pub(super) limit: Option<usize>,
    context: ContextId,
    builder: Builder,
    stack_changes: Vec<StackChange>,
}

impl Default for Track {
    fn default() -> Self {
        Self {
            at: Cursor::default(),
            calls: [0; 258],
            batch: Batch::default(),
            transitions: [Transition::default(); MAX_STEPS],
            limit: None,
            context: 0,
            builder: Builder::default(),
            stack_changes: Vec::new(),
        }
    }
}

impl Track {
    /// The transitions of the last run, if the table lists them.
    #[inline]
    pub(in crate::flow) fn transitions(&self) -> &[Transition] {
        &self.transitions[..self.at.steps as usize]
    }

    /// Makes room for the `count` transitions of a run that another track has followed.
    pub(in crate::flow) fn adopt_transitions(&mut self, count: usize) -> &mut [Transition] {
        self.at.steps = count as u32;
        &mut self.transitions[..count]
    }

    /// What the last run did to the stream's return stack.
    pub(in crate::flow) fn stack_changes(&self) -> &[StackChange] {
        &self.stack_changes
    }

    /// The offsets of the timing packets in the batch, if they are collected.
    pub(in crate::flow) fn timing_offsets(&self) -> &[u16] {
        &self.batch.timing_offsets
    }

    /// Stands at `ip`, before the batch.
    pub(super) fn begin(&mut self, graph: &mut Graph, context: ContextId, ip: u64) {
        let Batch { tips, targets, end, .. } = &mut self.batch;
        let count = end.tips as usize;
        // These lookups do not wait for each other, as they would inside the hot loop.
        for (tip, &target) in tips.iter_mut().zip(&targets[..count]) {
            tip.node = graph.target_at(context, target);
        }
        // The end of the batch is a TIP that can never be taken.
        tips[count] = Tip { position: end.bits as u16, earliest: u16::MAX, node: 0 };
        self.at = Cursor { node: graph.target_at(context, ip), ..Cursor::default() };
        self.context = context;
        self.stack_changes.clear();
    }

    /// Makes progress where the hot loop has stopped. Returns false at the end of the batch, or at
    /// a branch that it does not fit. `older_calls` is the stream's stack.
    #[inline]
    pub(in crate::flow) fn follow_carefully(
        &mut self,
        cache: &mut Cache,
        older_calls: &mut ReturnStack,
    ) -> bool {
        let mut key = self.at.key;
        if cache.graph.len() > MAX_NODES / 2 {
            return false;
        }
        let was_missing = cache.table.entries[self.at.slot as usize].key != key;
        if was_missing
            && self.slot(cache, key).is_some_and(|slot| cache.table.entries[slot].key == key)
        {
            return true;
        }

        let tip = self.batch.tips[self.at.tips as usize];
        self.builder.build(&mut cache.graph, key);
        let effect = self.builder.effect;
        if effect.takes_tip && self.at.bits + effect.bits < tip.earliest.into() {
            key = key.without_tip();
            self.builder.build(&mut cache.graph, key);
        }
        let effect = self.builder.effect;
        if self.builder.hops().is_empty() {
            return false;
        }
        let Some(next) = self.follow_calls(&mut cache.graph, older_calls) else { return false };

        if cache.table.has_ids()
            && let Some(slot) = self.slot(cache, key)
        {
            self.transitions[self.at.steps as usize] = cache.table.ids[slot];
            self.at.steps += 1;
        }
        self.at.node = if effect.takes_tip { tip.node } else { next };
        self.at.bits += effect.bits;
        self.at.tips += u32::from(effect.takes_tip);
        self.at.instructions += u64::from(effect.instructions);
        self.at.last_key = key;
        true
    }

    /// Does the calls and the return of the transition just built, and gives the block after it
    /// unless a TIP says. `None`, and no change, if a compressed return has no call.
    fn follow_calls(&mut self, graph: &mut Graph, older_calls: &mut ReturnStack) -> Option<NodeId> {
        let (effect, depth) = (self.builder.effect, self.at.depth);
        let peak = self.at.peak.max(depth + effect.peak as u32);
        if effect.pops && depth == 0 {
            let to = if effect.takes_tip { None } else { Some(older_calls.top_after(peak)?) };
            self.change(older_calls, StackChange::MakeRoom(peak));
            self.change(older_calls, to.map_or(StackChange::Discard, StackChange::Return));
            self.at.peak = 0;
            return Some(to.map_or(0, |address| graph.target_at(self.context, address)));
        }
        self.at.peak = peak;
        if effect.pops {
            self.at.depth -= 1;
            return Some(self.calls[depth as usize] & NODE_MASK);
        }
        self.calls[depth as usize + 1..][..effect.pushes].copy_from_slice(self.builder.returns());
        self.at.depth += effect.pushes as u32;
        if self.at.depth > MAX_DEPTH {
            self.hand_over_calls(graph, older_calls);
        }
        Some(effect.next)
    }

    /// The slot of the transition for `key`, which is worked out if the table lacks it. `None` if
    /// there is no such transition.
    #[inline]
    fn slot(&mut self, cache: &mut Cache, key: Key) -> Option<usize> {
        let Cache { graph, table, paths, .. } = cache;
        table.find(key).or_else(|| {
            self.builder.build(graph, key);
            let hops = Some(self.builder.hops()).filter(|hops| !hops.is_empty())?;
            let id = table.has_ids().then(|| paths.push(hops.iter().copied()));
            Some(table.insert(key, &self.builder, id.unwrap_or_default()))
        })
    }

    /// Brings the stream's stack up to date, and returns the last block followed.
    pub(super) fn finish(
        &mut self,
        graph: &mut Graph,
        older_calls: &mut ReturnStack,
    ) -> Option<Extent> {
        self.hand_over_calls(graph, older_calls);
        if self.at.instructions == 0 {
            return None;
        }
        self.builder.build(graph, self.at.last_key);
        self.builder.hops().last().map(|hop| graph.extent(hop.node()).0)
    }

    fn hand_over_calls(&mut self, graph: &Graph, older_calls: &mut ReturnStack) {
        self.change(older_calls, StackChange::MakeRoom(self.at.peak));
        for index in 1..=self.at.depth as usize {
            self.change(older_calls, StackChange::Push(graph.ip(self.calls[index] & NODE_MASK)));
        }
        (self.at.depth, self.at.peak) = (0, 0);
    }

    fn change(&mut self, older_calls: &mut ReturnStack, change: StackChange) {
        older_calls.apply(change);
        self.stack_changes.push(change);
    }
}
