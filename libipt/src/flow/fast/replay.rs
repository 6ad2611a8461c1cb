//! The second pass: following a batch from transition to transition.

use super::{
    FastLoop,
    batch::Tip,
    build::{Builder, MAX_CALLS},
    table::{Key, MAX_NODES, NODE_MASK, Table},
};
use crate::flow::{
    Transition,
    cache::Cache,
    graph::{ContextId, Graph, NodeId},
    return_stack::{self, ReturnStack},
    scan::Extent,
};
use std::hint::select_unpredictable;

/// The deepest that the replay's own stack gets, so that it never loses an address.
const MAX_DEPTH: u32 = (return_stack::CAPACITY - MAX_CALLS) as u32;

/// How far a replay came.
pub(super) struct Replayed {
    pub(super) bits: u32,
    pub(super) tips: u32,
    pub(super) instructions: u64,
    pub(super) ip: u64,
    pub(super) last_block: Option<Extent>,
}

/// The state that changes with every transition.
#[derive(Clone, Copy, Default)]
struct Cursor {
    node: NodeId,
    bits: u32,
    tips: u32,
    depth: u32,
    /// The highest `depth` since the stream's stack was last brought up to date.
    peak: u32,
    steps: usize,
    instructions: u64,
    last_key: Key,
}

pub(super) struct Replay<'a> {
    graph: &'a mut Graph,
    fast: &'a mut FastLoop,
    context: ContextId,
    /// The calls that were open before the replay, as addresses.
    older_calls: &'a mut ReturnStack,
    /// The calls since, as the blocks that they return to, from slot 1 on.
    calls: [u32; 260],
    builder: Builder,
}

impl<'a> Replay<'a> {
    pub(super) fn new(
        cache: &'a mut Cache,
        context: ContextId,
        stack: &'a mut ReturnStack,
    ) -> Self {
        let (graph, fast) = (&mut cache.graph, &mut cache.fast);
        Self {
            graph,
            fast,
            context,
            older_calls: stack,
            calls: [0; 260],
            builder: Builder::default(),
        }
    }

    /// Follows the batch from `ip` to its end, or to a branch that it does not fit.
    pub(super) fn run(mut self, ip: u64) -> Replayed {
        let batch = &mut self.fast.batch;
        for (tip, &target) in batch.tips.iter_mut().zip(&batch.targets) {
            tip.node = self.graph.node_at(self.context, target);
        }
        // The end of the batch is a TIP that can never be taken.
        batch.tips.push(Tip { position: batch.bit_count, earliest: u32::MAX, node: 0 });
        let lists_transitions = !self.fast.table.ids.is_empty();
        let most_steps = batch.bit_count as usize + batch.tips.len();
        if lists_transitions && self.fast.transitions.len() < most_steps {
            self.fast.transitions.resize(most_steps, Transition::default());
        }

        let mut at = Cursor { node: self.graph.node_at(self.context, ip), ..Cursor::default() };
        loop {
            let key = match lists_transitions {
                true => self.follow_plain::<true>(&mut at),
                false => self.follow_plain::<false>(&mut at),
            };
            if self.graph.len() > MAX_NODES / 2 || !self.follow_other(key, &mut at) {
                break;
            }
        }
        self.hand_over_calls(&mut at);
        self.fast.transition_count = at.steps;

        let last_hop = (at.instructions > 0).then(|| {
            self.builder.build(self.graph, at.last_key);
            self.builder.hops()[self.builder.hops().len() - 1]
        });
        Replayed {
            bits: at.bits,
            tips: at.tips,
            instructions: at.instructions,
            ip: self.graph.ip(at.node),
            last_block: last_hop.map(|hop| self.graph.extent(hop.node()).0),
        }
    }

    /// The hot loop. Returns the first key whose transition is missing or needs more care.
    #[inline(always)]
    fn follow_plain<const LIST: bool>(&mut self, cursor: &mut Cursor) -> Key {
        let FastLoop { table, batch, transitions, .. } = &mut *self.fast;
        let (entries, shift, tips) = (&table.entries[..], table.shift, &batch.tips[..]);
        let mut at = *cursor;
        let key = loop {
            let tip = &tips[at.tips as usize];
            let key = Key::new(at.node, batch.bits_at(at.bits), tip.position - at.bits);
            let slot = Table::home(key, shift);
            let entry = &entries[slot];
            if entry.key != key {
                break key;
            }
            let bits = at.bits + entry.bits();
            let depth = at.depth.wrapping_add_signed(entry.depth_change());
            let earliest = select_unpredictable(entry.takes_tip(), tip.earliest, 0);
            if entry.is_unusual() || depth > MAX_DEPTH || bits < earliest {
                break key;
            }
            let top = usize::from(at.depth as u8);
            let next =
                select_unpredictable(depth < at.depth, self.calls[top] & NODE_MASK, entry.next());
            self.calls[top + 1..top + 3].copy_from_slice(&entry.returns);
            if LIST {
                transitions[at.steps] = table.ids[slot];
            }
            at = Cursor {
                node: select_unpredictable(entry.takes_tip(), tip.node, next),
                bits,
                tips: at.tips + u32::from(entry.takes_tip()),
                depth,
                peak: at.peak.max(at.depth + entry.peak()),
                steps: at.steps + usize::from(LIST),
                instructions: at.instructions + u64::from(entry.instructions()),
                last_key: key,
            };
        };
        *cursor = at;
        key
    }

    /// Makes progress where the hot loop stopped, or returns false.
    #[inline(never)]
    fn follow_other(&mut self, key: Key, at: &mut Cursor) -> bool {
        let table = &self.fast.table;
        if table.entries[Table::home(key, table.shift)].key != key {
            self.slot(key);
            return true;
        }
        let tip = self.fast.batch.tips[at.tips as usize];
        let mut key = key;
        self.builder.build(self.graph, key);
        if self.builder.effect.takes_tip && at.bits + self.builder.effect.bits < tip.earliest {
            key = key.without_tip();
            self.builder.build(self.graph, key);
        }
        let effect = self.builder.effect;
        if self.builder.hops().is_empty() {
            return false;
        }

        let peak = at.peak.max(at.depth + effect.peak as u32);
        let mut next = effect.next;
        if effect.pops && at.depth == 0 {
            if !effect.takes_tip && !self.older_calls.outlasts(peak as usize) {
                return false;
            }
            self.older_calls.make_room(peak as usize);
            at.peak = 0;
            if let Some(address) = self.older_calls.pop().filter(|_| !effect.takes_tip) {
                next = self.graph.node_at(self.context, address);
            }
        } else if effect.pops {
            next = self.calls[at.depth as usize] & NODE_MASK;
            (at.depth, at.peak) = (at.depth - 1, peak);
        } else {
            let returns = self.builder.returns();
            self.calls[at.depth as usize + 1..][..returns.len()].copy_from_slice(returns);
            (at.depth, at.peak) = (at.depth + returns.len() as u32, peak);
            if at.depth > MAX_DEPTH {
                self.hand_over_calls(at);
            }
        }
        if !self.fast.table.ids.is_empty() {
            let slot = self.slot(key);
            self.fast.transitions[at.steps] = self.fast.table.ids[slot];
            at.steps += 1;
        }
        at.node = if effect.takes_tip { tip.node } else { next };
        at.bits += effect.bits;
        at.tips += u32::from(effect.takes_tip);
        at.instructions += u64::from(effect.instructions);
        at.last_key = key;
        true
    }

    /// The slot of the transition for `key`, which is worked out if the table lacks it.
    #[inline]
    fn slot(&mut self, key: Key) -> usize {
        let FastLoop { table, paths, .. } = &mut *self.fast;
        table.find(key).unwrap_or_else(|| {
            self.builder.build(self.graph, key);
            let id = match table.ids.is_empty() {
                true => Transition::default(),
                false => paths.push(self.builder.hops().iter().copied()),
            };
            table.insert(key, &self.builder, id)
        })
    }

    /// Moves the replay's calls to the stream's stack.
    fn hand_over_calls(&mut self, at: &mut Cursor) {
        self.older_calls.make_room(at.peak as usize);
        for &to in &self.calls[1..=at.depth as usize] {
            self.older_calls.push(self.graph.ip(to & NODE_MASK));
        }
        (at.depth, at.peak) = (0, 0);
    }
}
