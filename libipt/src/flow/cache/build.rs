//! Working out a transition by following the walker's blocks.

use super::{
    entry::Key,
    graph::Graph,
    ids::{ContextId, NodeId},
    node::Link,
    paths::Hop,
};

/// The most blocks in a transition.
const MAX_HOPS: usize = 32;

/// The most calls that a transition may have open at once.
pub(in crate::flow) const MAX_CALLS: usize = 16;

/// The open calls that a table entry holds. A transition has more only if they come before its
/// first branch.
const PLAIN_PUSHES: u8 = 2;

/// What following some blocks does. It always ends with a branch that used trace.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::flow) struct Effect {
    pub(in crate::flow) instructions: u32,
    /// The next block, unless the TIP or the popped address says.
    pub(in crate::flow) next: NodeId,
    /// The TNT bits used.
    pub(in crate::flow) bits: u8,
    /// The last branch takes a TIP.
    pub(in crate::flow) takes_tip: bool,
    /// The last branch returns from a call that came before the transition.
    pub(in crate::flow) pops: bool,
    /// The calls that are still open at the end, and the most that were at any time.
    pub(in crate::flow) pushes: u8,
    pub(in crate::flow) peak: u8,
    /// It passes a [foreign](Link::Foreign) position, so it holds in one context only.
    pub(in crate::flow) is_foreign: bool,
    hops: u8,
}

impl Effect {
    /// Whether a table entry can hold it.
    pub(super) fn is_plain(&self) -> bool {
        self.pushes <= PLAIN_PUSHES && !self.is_foreign
    }
}

/// The transition worked out last.
#[derive(Debug, Default)]
pub(in crate::flow) struct Builder {
    effect: Effect,
    /// How far it looked, which may be beyond its end.
    seen: Effect,
    returns: [NodeId; MAX_CALLS],
    hops: [Hop; MAX_HOPS],
}

impl Builder {
    #[inline]
    pub(in crate::flow) fn effect(&self) -> Effect {
        self.effect
    }

    /// The blocks that it was worked out from. Were one of them another, it might be too.
    pub(super) fn blocks_seen(&self) -> impl Iterator<Item = NodeId> {
        let hops = &self.hops[..self.seen.hops.into()];
        hops.iter().map(|hop| hop.node()).chain([self.seen.next])
    }

    /// The blocks that the open calls return to, oldest first.
    pub(in crate::flow) fn returns(&self) -> &[NodeId] {
        &self.returns[..self.effect.pushes.into()]
    }

    pub(in crate::flow) fn hops(&self) -> &[Hop] {
        &self.hops[..self.effect.hops.into()]
    }

    /// Takes a transition from the table, which does not have its hops.
    #[inline]
    pub(super) fn set(&mut self, effect: Effect, returns: [NodeId; PLAIN_PUSHES as usize]) {
        self.effect = effect;
        self.returns[..returns.len()].copy_from_slice(&returns);
    }

    /// Works out the longest transition for `key`. It has no hops if the first branch cannot be
    /// followed, which leaves the walker to find out why.
    pub(in crate::flow) fn build(&mut self, graph: &mut Graph, context: ContextId, key: Key) {
        self.follow(graph, Some(context), key);
    }

    /// Follows a transition that has been built before, without reading code. It stops at a block
    /// that has been replaced since, and at a foreign one.
    pub(super) fn retrace(&mut self, graph: &mut Graph, key: Key) {
        self.follow(graph, None, key);
    }

    #[inline(always)]
    fn follow(&mut self, graph: &mut Graph, context: Option<ContextId>, key: Key) {
        let mut done = Effect::default();
        let mut now = Effect { next: key.node(), ..done };
        let (mut outcomes, len) = key.outcomes();
        // Takes note of a branch that used trace, and returns whether the transition ends there.
        let ends_at = |now: &Effect, done: &mut Effect| {
            if now.is_plain() || done.hops == 0 {
                *done = *now;
            }
            let is_used_up = now.bits == len && !key.ends_before_tip();
            now.takes_tip || now.pops || is_used_up || !now.is_plain()
        };
        loop {
            // Most blocks are known conditional ones without a call, which need few checks. The
            // result must not depend on which are known, since a transition may be built twice.
            let before = now.bits;
            while now.bits < len
                && now.is_plain()
                && let Some(hop) = self.hops.get_mut(usize::from(now.hops))
                && let Some((count, next)) = graph.known_branch(now.next, outcomes >> 63 != 0)
            {
                *hop = Hop::new(now.next, Some(outcomes >> 63 != 0));
                now.instructions += u32::from(count);
                now.next = next;
                now.hops += 1;
                now.bits += 1;
                outcomes <<= 1;
            }
            if now.bits != before && ends_at(&now, &mut done) {
                break;
            }

            let Some(hop) = self.hops.get_mut(usize::from(now.hops)) else { break };
            if let Some(context) = context {
                now.next = graph.current(context, now.next);
                // What comes before a foreign position is a transition that every context can use.
                if graph.node(now.next).link == Link::Foreign && done.hops == 0 {
                    now.next = graph.read_at(context, graph.ip(context, now.next));
                    now.is_foreign = true;
                }
            }
            let (id, node) = (now.next, graph.node(now.next));
            if node.calls > 0 {
                let calls = graph.calls(&node);
                let slots =
                    self.returns.get_mut(now.pushes.into()..usize::from(now.pushes) + calls.len());
                let Some(slots) = slots else { break };
                slots.iter_mut().zip(calls).for_each(|(slot, &to)| *slot = to);
                now.pushes += calls.len() as u8;
                now.peak = now.peak.max(now.pushes);
            }
            now.instructions += u32::from(node.count);
            now.hops += 1;

            let (has_bit, taken) = (now.bits < len, outcomes >> 63 != 0);
            *hop = Hop::new(id, (node.link == Link::Conditional).then_some(taken));
            match node.link {
                Link::Conditional if has_bit => now.next = graph.successor(id, taken),
                Link::Static => {
                    *hop = Hop::unbranched(id);
                    now.next = graph.successor(id, true);
                    continue;
                }
                Link::Return if has_bit && taken || !has_bit && key.ends_before_tip() => {
                    now.takes_tip = !has_bit;
                    match now.pushes.checked_sub(1) {
                        Some(top) => {
                            now.next = self.returns[usize::from(top)];
                            now.pushes = top;
                        }
                        None => now.pops = true,
                    }
                }
                Link::Indirect if key.may_take_tip() => now.takes_tip = true,
                _ => break,
            }
            now.bits += u8::from(!now.takes_tip);
            outcomes <<= 1;

            if ends_at(&now, &mut done) {
                break;
            }
        }
        self.effect = done;
        self.seen = now;
    }
}
