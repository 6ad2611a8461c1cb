//! Working out a transition by following the walker's blocks.

use super::{paths::Hop, table::Key};
use crate::flow::graph::{Graph, Link, NodeId};

/// The most blocks in a transition.
const MAX_HOPS: usize = 32;

/// The most calls that a transition may have open at once.
pub(super) const MAX_CALLS: usize = 16;

/// What a table entry holds without help. A transition is longer only if its first branch is so
/// far away.
pub(super) const PLAIN_INSTRUCTIONS: u32 = 255;
pub(super) const PLAIN_PUSHES: usize = 2;
pub(super) const PLAIN_PEAK: usize = 7;

/// What following some blocks does. It always ends with a branch that used trace.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Effect {
    pub(super) instructions: u32,
    /// The TNT bits used.
    pub(super) bits: u32,
    /// The last branch takes a TIP.
    pub(super) takes_tip: bool,
    /// The last branch returns from a call that came before the transition.
    pub(super) pops: bool,
    /// The next block, unless the TIP or the popped address says.
    pub(super) next: NodeId,
    /// The calls that are still open at the end, and the most that were at any time.
    pub(super) pushes: usize,
    pub(super) peak: usize,
    hops: usize,
}

impl Effect {
    pub(super) fn is_plain(&self) -> bool {
        self.instructions <= PLAIN_INSTRUCTIONS
            && self.pushes <= PLAIN_PUSHES
            && self.peak <= PLAIN_PEAK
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
        &self.returns[..self.effect.pushes]
    }

    pub(super) fn hops(&self) -> &[Hop] {
        &self.hops[..self.effect.hops]
    }

    /// Works out the longest transition for `key`. It has no hops if the first branch cannot be
    /// followed, which leaves the walker to find out why.
    pub(super) fn build(&mut self, graph: &mut Graph, key: Key) {
        self.effect = Effect::default();
        let mut now = Effect { next: key.node(), ..Effect::default() };
        while now.hops < MAX_HOPS {
            let id = now.next;
            let node = graph.node(id);
            // Calls overwrite only slots above those of `self.effect`, which a return has left.
            for &to in graph.calls(&node) {
                let Some(slot) = self.returns.get_mut(now.pushes) else { return };
                *slot = to;
                now.pushes += 1;
            }
            now.peak = now.peak.max(now.pushes);
            now.instructions += u32::from(node.count);

            let bit = key.bit(now.bits);
            let mut taken = None;
            match (node.link, bit) {
                (Link::Static, _) => {}
                (Link::Conditional, Some(_)) => (taken, now.bits) = (bit, now.bits + 1),
                (Link::Return, Some(true)) => now.bits += 1,
                (Link::Return, None) if key.ends_before_tip() => now.takes_tip = true,
                (Link::Indirect, _) if key.may_take_tip() => now.takes_tip = true,
                _ => return,
            }
            if node.link == Link::Return {
                match now.pushes.checked_sub(1) {
                    Some(top) => (now.next, now.pushes) = (self.returns[top], top),
                    None => now.pops = true,
                }
            } else if !now.takes_tip {
                now.next = graph.successor(id, taken != Some(false));
            }
            self.hops[now.hops] = Hop::new(id, taken);
            now.hops += 1;

            if node.link != Link::Static {
                if self.effect.hops > 0 && !now.is_plain() {
                    return;
                }
                self.effect = now;
                if now.takes_tip || now.pops || !now.is_plain() || key.is_used_up(now.bits) {
                    return;
                }
            }
        }
    }
}
