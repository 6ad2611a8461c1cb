//! Working out a transition by following the walker's blocks.

use super::{entry::Key, paths::Hop};
use crate::flow::graph::{Graph, Link, NodeId};

/// The most blocks in a transition.
const MAX_HOPS: usize = 32;

/// The most calls that a transition may have open at once.
pub(super) const MAX_CALLS: usize = 16;

/// The open calls that a table entry holds. A transition has more only if they come before its
/// first branch.
const PLAIN_PUSHES: u8 = 2;

/// What following some blocks does. It always ends with a branch that used trace.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Effect {
    pub(super) instructions: u32,
    /// The next block, unless the TIP or the popped address says.
    pub(super) next: NodeId,
    /// The TNT bits used.
    pub(super) bits: u8,
    /// The last branch takes a TIP.
    pub(super) takes_tip: bool,
    /// The last branch returns from a call that came before the transition.
    pub(super) pops: bool,
    /// The calls that are still open at the end, and the most that were at any time.
    pub(super) pushes: u8,
    pub(super) peak: u8,
    hops: u8,
}

impl Effect {
    pub(super) fn is_plain(&self) -> bool {
        self.pushes <= PLAIN_PUSHES
    }
}

/// The transition worked out last.
#[derive(Debug, Default)]
pub(super) struct Builder {
    pub(super) effect: Effect,
    returns: [NodeId; MAX_CALLS],
    hops: [Hop; MAX_HOPS],
}

impl Builder {
    /// The blocks that the open calls return to, oldest first.
    pub(super) fn returns(&self) -> &[NodeId] {
        &self.returns[..self.effect.pushes.into()]
    }

    pub(super) fn hops(&self) -> &[Hop] {
        &self.hops[..self.effect.hops.into()]
    }

    /// Works out the longest transition for `key`. It has no hops if the first branch cannot be
    /// followed, which leaves the walker to find out why.
    pub(super) fn build(&mut self, graph: &mut Graph, key: Key) {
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
                (now.next, now.hops, now.bits) = (next, now.hops + 1, now.bits + 1);
                outcomes <<= 1;
            }
            if now.bits != before && ends_at(&now, &mut done) {
                break;
            }

            let Some(hop) = self.hops.get_mut(usize::from(now.hops)) else { break };
            let id = now.next;
            let node = graph.node(id);
            if node.has_calls() {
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
                    now.next = graph.successor(id, true);
                    continue;
                }
                Link::Return if has_bit && taken || !has_bit && key.ends_before_tip() => {
                    now.takes_tip = !has_bit;
                    match now.pushes.checked_sub(1) {
                        Some(top) => (now.next, now.pushes) = (self.returns[usize::from(top)], top),
                        None => now.pops = true,
                    }
                }
                Link::Indirect if key.may_take_tip() => now.takes_tip = true,
                _ => break,
            }
            (now.bits, outcomes) = (now.bits + u8::from(!now.takes_tip), outcomes << 1);

            if ends_at(&now, &mut done) {
                break;
            }
        }
        self.effect = done;
    }
}
