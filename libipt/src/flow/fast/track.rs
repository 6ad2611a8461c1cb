//! A batch being followed, and the transitions that are too rare for the hot loop.

use super::{
    batch::{self, Batch},
    replay_alone::Credit,
};
use crate::{
    code::Code,
    flow::{
        Detail, Transition,
        batch_event::Boundary,
        cache::{
            Builder, Cache, ContextId, Graph, Key, Learnt, MAX_CALLS, MAX_DEPTH, NodeId, Progress,
            Target,
        },
        marks::Timed,
        return_stack::{self, ReturnStack, StackChange},
        run::{Followed, RunEnd, RunOutcome},
    },
};

// A track's own stack never has to lose an address.
const _: () = {
    let peak = MAX_DEPTH + MAX_CALLS;
    assert!(peak <= return_stack::CAPACITY && peak < u64::BITS as usize);
};

/// Every transition uses a bit, a TIP or an event of the batch.
pub(super) const MAX_STEPS: usize = 1 << 15;

/// Any index that the hot loop forms from bytes is below this, which spares it a check.
const UNCHECKED: usize = 512;

/// The deepest that calls have nested, as a number of low zero bits: the hot loop updates that
/// without a comparison.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub(super) struct Peak(u64);

impl Default for Peak {
    fn default() -> Self {
        Self(u64::MAX)
    }
}

impl Peak {
    #[inline(always)]
    pub(super) fn reach(&mut self, depth: usize) {
        self.0 &= u64::MAX << depth;
    }

    fn get(self) -> usize {
        self.0.trailing_zeros() as usize
    }
}

#[derive(Debug)]
pub(in crate::flow) struct Track {
    pub(super) batch: Batch,
    /// The bytes of trace for the next batch. A batch that fails early is wasted work, so batches
    /// start small after a failure.
    pub(super) batch_size: usize,
    /// It has met what looks like a deferred TIP.
    pub(super) expects_deferred_tips: bool,
    pub(super) progress: Progress,
    pub(super) events_passed: usize,
    /// The instructions that have been taken out of `progress`.
    instructions: u64,
    /// The key of the next transition.
    pub(super) key: Key,
    /// The key of the last transition, or the default if `last_prefix` came after that.
    pub(super) last_key: Key,
    pub(super) last_prefix: NodeId,
    /// The blocks that the calls of this run return to, from index 1 on. Older calls are on the
    /// stream's stack.
    pub(super) calls: [Target; UNCHECKED],
    /// Since the stream's stack was last brought up to date.
    pub(super) peak: Peak,
    pub(super) transitions: Box<[Transition; MAX_STEPS]>,
    pub(super) steps: usize,
    #[cfg(target_arch = "x86_64")]
    pub(super) turn: super::replay_x86::Turn,
    pub(super) credit: Credit,
    context: ContextId,
    builder: Builder,
    stack_changes: Vec<StackChange>,
}

impl Default for Track {
    fn default() -> Self {
        let transitions = vec![Transition::default(); MAX_STEPS];
        Self {
            batch: Batch::default(),
            batch_size: batch::MAX_SIZE,
            expects_deferred_tips: false,
            progress: Progress::default(),
            events_passed: 0,
            instructions: 0,
            key: Key::default(),
            last_key: Key::default(),
            last_prefix: NodeId::NONE,
            calls: [Target::default(); UNCHECKED],
            peak: Peak::default(),
            transitions: transitions.try_into().expect("the same length"),
            steps: 0,
            #[cfg(target_arch = "x86_64")]
            turn: Default::default(),
            credit: Credit::default(),
            context: ContextId::default(),
            builder: Builder::default(),
            stack_changes: Vec::new(),
        }
    }
}

impl Track {
    /// The transitions of the last run, if the table lists them.
    #[inline]
    pub(in crate::flow) fn transitions(&self) -> &[Transition] {
        &self.transitions[..self.steps]
    }

    pub(in crate::flow) fn clear_transitions(&mut self) {
        self.steps = 0;
    }

    /// Makes room for the `count` transitions of a run in `context` that another track has followed.
    pub(in crate::flow) fn adopt_transitions(
        &mut self,
        context: ContextId,
        count: usize,
    ) -> &mut [Transition] {
        self.context = context;
        self.steps = count;
        self.grow_batches();
        &mut self.transitions[..count]
    }

    /// The context of the last run.
    pub(in crate::flow) fn context(&self) -> ContextId {
        self.context
    }

    /// What the last run did to the stream's return stack.
    pub(in crate::flow) fn stack_changes(&self) -> &[StackChange] {
        &self.stack_changes
    }

    /// The timing packets and events of the batch that lie before the offset `end`.
    #[inline]
    pub(in crate::flow) fn timed_before(&self, end: u16) -> Timed<'_> {
        self.batch.timed_before(end)
    }

    fn instructions(&self) -> u64 {
        self.instructions + self.progress.instructions()
    }

    /// Stands at `ip`, before the batch.
    pub(super) fn begin(&mut self, cache: &mut Cache, code: &Code, ip: u64) {
        let graph = cache.graph_mut();
        let context = graph.enter(code);
        let Batch { legs, addresses, tips, events, .. } = &mut self.batch;
        addresses[0] = ip;
        // A PTWRITE names no target, and any block will do until the track comes to it.
        for event in events.iter().filter(|event| event.target().is_none()) {
            addresses[usize::from(event.tips) + 1] = ip;
        }
        // These lookups do not wait for each other, as they would inside the hot loop.
        let targets = legs.iter_mut().map(|leg| &mut leg.target);
        graph.find_targets(context, addresses[..=*tips as usize].iter().copied().zip(targets));

        self.progress = Progress::default();
        self.instructions = 0;
        self.steps = 0;
        self.events_passed = 0;
        self.key = self.batch.key(self.batch.legs[0].target, self.progress);
        self.context = context;
        self.peak = Peak::default();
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
        if self.is_at_end() {
            return false;
        }
        if self.is_at_event() {
            return self.pass_event(cache, older_calls);
        }
        match cache.learn(self.context, self.key) {
            Learnt::Now => true,
            Learnt::Before | Learnt::Unusual => self.follow_one(cache, older_calls),
            Learnt::Nothing => false,
        }
    }

    #[inline]
    fn is_at_end(&self) -> bool {
        self.progress.tips() == self.batch.tips && self.progress.bits() == self.batch.bits()
    }

    #[inline(never)]
    fn follow_one(&mut self, cache: &mut Cache, older_calls: &mut ReturnStack) -> bool {
        let (mut key, bits, tips) = (self.key, self.progress.bits(), self.progress.tips());
        let next_leg = self.batch.legs[tips as usize + 1];
        let mut transition = cache.describe(self.context, key, &mut self.builder);
        let effect = self.builder.effect();
        if effect.takes_tip && bits + u32::from(effect.bits) < next_leg.earliest {
            self.expects_deferred_tips |= tips < self.batch.tips;
            key = key.without_tip();
            transition = cache.describe(self.context, key, &mut self.builder);
        }
        let (Some(transition), effect) = (transition, self.builder.effect()) else { return false };
        let Some((next, depth)) = self.follow_calls(cache.graph_mut(), older_calls) else {
            return false;
        };

        self.list(cache, transition);
        self.last_key = key;
        let tips = tips + u32::from(effect.takes_tip);
        let progress = Progress::new(bits + u32::from(effect.bits), tips, depth as isize, 0);
        let next = if effect.takes_tip { next_leg.target } else { Target::new(next) };
        self.go_on(effect.instructions, progress, next);
        true
    }

    #[inline]
    pub(super) fn list(&mut self, cache: &Cache, transition: Transition) {
        if cache.options().detail == Detail::Transitions {
            self.transitions[self.steps] = transition;
            self.steps += 1;
        }
    }

    /// Goes on at the block `next`, after so many more `instructions`. `progress` has none.
    #[inline]
    pub(super) fn go_on(&mut self, instructions: u32, progress: Progress, next: Target) {
        self.instructions = self.instructions() + u64::from(instructions);
        self.progress = progress;
        self.key = self.batch.key(next, progress);
    }

    /// Does the calls and the return of the transition in the builder. Gives the block after it, unless
    /// a TIP says, and the new depth. `None` if a compressed return has no call.
    fn follow_calls(
        &mut self,
        graph: &mut Graph,
        older_calls: &mut ReturnStack,
    ) -> Option<(NodeId, usize)> {
        let (effect, depth) = (self.builder.effect(), self.progress.depth());
        if effect.pops && depth == 0 {
            let peak = self.peak.get().max(effect.peak.into());
            let to = if effect.takes_tip { None } else { Some(older_calls.top_after(peak)?) };
            self.peak.reach(peak);
            self.hand_over_calls(0, graph, older_calls);
            self.change(older_calls, to.map_or(StackChange::Discard, StackChange::Return));
            return Some((
                to.map_or(NodeId::NONE, |address| graph.target_at(self.context, address).node()),
                0,
            ));
        }
        self.peak.reach(depth + usize::from(effect.peak));
        if effect.pops {
            return Some((self.calls[depth].node(), depth - 1));
        }
        push_calls(&mut self.calls, depth, self.builder.returns());
        Some((
            effect.next,
            self.limit_depth(depth + usize::from(effect.pushes), graph, older_calls),
        ))
    }

    /// Makes room on the track's stack if that is deeper than the hot loop allows, and returns the
    /// new depth.
    #[inline]
    pub(super) fn limit_depth(
        &mut self,
        depth: usize,
        graph: &Graph,
        older_calls: &mut ReturnStack,
    ) -> usize {
        if depth <= MAX_DEPTH {
            return depth;
        }
        self.hand_over_calls(depth, graph, older_calls);
        0
    }

    /// Brings the stream's stack up to date, and says how far the run came.
    pub(super) fn finish(
        &mut self,
        cache: &mut Cache,
        older_calls: &mut ReturnStack,
    ) -> RunOutcome {
        self.hand_over_calls(self.progress.depth(), cache.graph(), older_calls);
        let (bits, tips) = (self.progress.bits(), self.progress.tips());
        let last_event = self.batch.events[..self.events_passed].last();
        let (bits, tips) = last_event
            .map_or((bits, tips), |it| (bits - u32::from(it.bits), tips - u32::from(it.tips) - 1));
        let last_event = last_event.map(|event| event.after());
        let Some(followed) = self.followed(cache) else {
            self.batch_size = batch::MIN_SIZE;
            return RunOutcome::NoProgress;
        };
        if self.is_at_end() {
            if self.batch.is_cut_short {
                self.shrink_batches(self.batch.end);
            } else if 2 * usize::from(self.batch.end.offset) > self.batch_size {
                self.grow_batches();
            }
            return RunOutcome::Complete(RunEnd { followed, at: self.batch.end });
        }
        if self.is_at_event() && (bits, tips) != (0, 0) {
            let at = self.batch.events[self.events_passed].before();
            self.shrink_batches(at);
            return RunOutcome::Complete(RunEnd { followed, at });
        }
        self.batch_size = batch::MIN_SIZE;
        RunOutcome::Partial { followed, last_event, bits, tips }
    }

    fn followed(&mut self, cache: &mut Cache) -> Option<Followed> {
        let instructions = Some(self.instructions()).filter(|&count| count > 0)?;
        let last = match self.transitions().last() {
            _ if self.last_key == Key::default() => self.last_prefix,
            Some(&listed) => cache.paths().hops(listed).last()?.node(),
            None => {
                self.builder.build(cache.graph_mut(), self.context, self.last_key);
                self.builder.hops().last()?.node()
            }
        };
        let graph = cache.graph();
        Some(Followed {
            instructions,
            branches: (self.progress.bits() + self.progress.tips()) as u16
                - self.events_passed as u16,
            last_block: graph.extent(self.context, last).0,
            ip: graph.ip(self.context, self.key.node()),
        })
    }

    /// A run had to end at `end`. What ends the next is likely to be about as far off.
    fn shrink_batches(&mut self, end: Boundary) {
        let size = (2 * usize::from(end.offset)).max(self.batch_size / 2);
        self.batch_size = size.clamp(batch::MIN_SIZE, batch::MAX_SIZE);
    }

    fn grow_batches(&mut self) {
        self.batch_size = batch::MAX_SIZE.min(2 * self.batch_size);
    }

    /// Moves the track's `depth` open calls to the stream's stack.
    fn hand_over_calls(&mut self, depth: usize, graph: &Graph, older_calls: &mut ReturnStack) {
        self.change(older_calls, StackChange::MakeRoom(self.peak.get()));
        for index in 1..=depth {
            self.change(
                older_calls,
                StackChange::Push(graph.ip(self.context, self.calls[index].node())),
            );
        }
        self.peak = Peak::default();
    }

    fn change(&mut self, older_calls: &mut ReturnStack, change: StackChange) {
        older_calls.apply(change);
        self.stack_changes.push(change);
    }
}

/// Puts calls that return to `blocks` on a track's stack, which has this `depth`.
#[inline]
pub(super) fn push_calls(calls: &mut [Target], depth: usize, blocks: &[NodeId]) {
    calls[depth + 1..].iter_mut().zip(blocks).for_each(|(call, &to)| *call = Target::new(to));
}
