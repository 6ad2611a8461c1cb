//! A batch being followed, and the transitions that are too rare for the hot loop.

use super::batch::{self, Batch, Tip};
use crate::{
    code::Code,
    flow::{
        Detail, Transition,
        cache::{
            Builder, Cache, ContextId, Graph, Key, Learnt, MAX_CALLS, MAX_DEPTH, NodeId, Progress,
            Target,
        },
        return_stack::{self, ReturnStack, StackChange},
        run::{Followed, RunEnd, RunOutcome},
    },
};

/// A track's own stack never has to lose an address.
const MAX_PEAK: usize = MAX_DEPTH + MAX_CALLS;
const _: () = assert!(MAX_PEAK <= return_stack::CAPACITY);

/// Every transition uses a bit or a TIP of the batch.
pub(super) const MAX_STEPS: usize = 1 << 15;

/// Any index that the hot loop forms from bytes is below this, which spares it a check.
const UNCHECKED: usize = 512;

#[derive(Debug)]
pub(in crate::flow) struct Track {
    pub(super) batch: Batch,
    /// The bytes of trace for the next batch. A batch that fails early is wasted work, so batches
    /// start small after a failure.
    pub(super) batch_size: usize,
    pub(super) progress: Progress,
    /// The instructions that have been taken out of `progress`.
    instructions: u64,
    /// The keys of the next transition and of the last.
    pub(super) key: Key,
    pub(super) last_key: Key,
    /// The blocks that the calls of this run return to, from index 1 on. Older calls are on the
    /// stream's stack.
    pub(super) calls: [Target; UNCHECKED],
    /// One for each depth that calls have reached since the stream's stack was last brought up to date.
    pub(super) depths_reached: [u8; UNCHECKED],
    pub(super) transitions: Box<[Transition; MAX_STEPS]>,
    pub(super) steps: usize,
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
            progress: Progress::default(),
            instructions: 0,
            key: Key::default(),
            last_key: Key::default(),
            calls: [Target::default(); UNCHECKED],
            depths_reached: [0; UNCHECKED],
            transitions: transitions.try_into().expect("the same length"),
            steps: 0,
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

    /// The offsets of the timing packets in the batch, if they are collected.
    pub(in crate::flow) fn timing_offsets(&self) -> &[u16] {
        &self.batch.timing_offsets
    }

    fn instructions(&self) -> u64 {
        self.instructions + self.progress.instructions()
    }

    /// Stands at `ip`, before the batch.
    pub(super) fn begin(&mut self, cache: &mut Cache, code: &Code, ip: u64) {
        let graph = cache.graph_mut();
        let context = graph.enter(code);
        let Batch { tips, addresses, end, .. } = &mut self.batch;
        let count = end.tips as usize;
        // These lookups do not wait for each other, as they would inside the hot loop.
        for (tip, &address) in tips.iter_mut().zip(&addresses[..count]) {
            tip.target = Target::new(graph.target_at(context, address));
        }
        // The end of the batch is a TIP that can never be taken.
        tips[count] = Tip { position: end.bits as u16, earliest: u16::MAX, ..Tip::default() };

        self.progress = Progress::default();
        self.instructions = 0;
        self.steps = 0;
        self.key = self.batch.key(Target::new(graph.target_at(context, ip)), self.progress);
        self.context = context;
        self.depths_reached[..=MAX_PEAK].fill(0);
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
        match cache.learn(self.context, self.key) {
            Learnt::Now => true,
            Learnt::Before | Learnt::Unusual => self.follow_one(cache, older_calls),
            Learnt::Nothing => false,
        }
    }

    #[inline]
    fn is_at_end(&self) -> bool {
        (self.progress.bits(), self.progress.tips()) == (self.batch.end.bits, self.batch.end.tips)
    }

    #[inline(never)]
    fn follow_one(&mut self, cache: &mut Cache, older_calls: &mut ReturnStack) -> bool {
        let (mut key, bits, tips) = (self.key, self.progress.bits(), self.progress.tips());
        let tip = self.batch.tips[tips as usize];
        let mut transition = cache.describe(self.context, key, &mut self.builder);
        let effect = self.builder.effect();
        if effect.takes_tip && bits + u32::from(effect.bits) < tip.earliest.into() {
            key = key.without_tip();
            transition = cache.describe(self.context, key, &mut self.builder);
        }
        let (Some(transition), effect) = (transition, self.builder.effect()) else { return false };
        let Some((next, depth)) = self.follow_calls(cache.graph_mut(), older_calls) else {
            return false;
        };

        if cache.options().detail == Detail::Transitions {
            self.transitions[self.steps] = transition;
            self.steps += 1;
        }
        self.instructions = self.instructions() + u64::from(effect.instructions);
        let tips = tips + u32::from(effect.takes_tip);
        self.progress = Progress::new(bits + u32::from(effect.bits), tips, depth as isize, 0);
        let next = if effect.takes_tip { tip.target } else { Target::new(next) };
        self.last_key = key;
        self.key = self.batch.key(next, self.progress);
        true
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
            let peak = self.peak().max(effect.peak.into());
            let to = if effect.takes_tip { None } else { Some(older_calls.top_after(peak)?) };
            self.depths_reached[peak] = 1;
            self.hand_over_calls(0, graph, older_calls);
            self.change(older_calls, to.map_or(StackChange::Discard, StackChange::Return));
            return Some((
                to.map_or(NodeId::NONE, |address| graph.target_at(self.context, address)),
                0,
            ));
        }
        self.depths_reached[depth + usize::from(effect.peak)] = 1;
        if effect.pops {
            return Some((self.calls[depth].node(), depth - 1));
        }
        for (call, &to) in self.calls[depth + 1..].iter_mut().zip(self.builder.returns()) {
            *call = Target::new(to);
        }
        let depth = depth + usize::from(effect.pushes);
        if depth <= MAX_DEPTH {
            return Some((effect.next, depth));
        }
        self.hand_over_calls(depth, graph, older_calls);
        Some((effect.next, 0))
    }

    /// Brings the stream's stack up to date, and says how far the run came.
    pub(super) fn finish(
        &mut self,
        cache: &mut Cache,
        older_calls: &mut ReturnStack,
    ) -> RunOutcome {
        let graph = cache.graph_mut();
        self.hand_over_calls(self.progress.depth(), graph, older_calls);
        let followed = self.followed(graph);
        let (bits, tips, end) = (self.progress.bits(), self.progress.tips(), self.batch.end);
        if let Some(followed) = followed.filter(|_| self.is_at_end()) {
            self.grow_batches();
            return RunOutcome::Complete(RunEnd { followed, size: end.size, last_ip: end.last_ip });
        }
        self.batch_size = batch::MIN_SIZE;
        followed.map_or(RunOutcome::NoProgress, |followed| RunOutcome::Partial {
            followed,
            bits,
            tips,
        })
    }

    fn followed(&mut self, graph: &mut Graph) -> Option<Followed> {
        let instructions = Some(self.instructions()).filter(|&count| count > 0)?;
        self.builder.build(graph, self.context, self.last_key);
        let last_block = graph.extent(self.context, self.builder.hops().last()?.node()).0;
        Some(Followed { instructions, last_block, ip: graph.ip(self.context, self.key.node()) })
    }

    fn grow_batches(&mut self) {
        self.batch_size = batch::MAX_SIZE.min(2 * self.batch_size);
    }

    fn peak(&self) -> usize {
        memchr::memrchr(1, &self.depths_reached[..=MAX_PEAK]).unwrap_or(0)
    }

    /// Moves the track's `depth` open calls to the stream's stack.
    fn hand_over_calls(&mut self, depth: usize, graph: &Graph, older_calls: &mut ReturnStack) {
        self.change(older_calls, StackChange::MakeRoom(self.peak()));
        for index in 1..=depth {
            self.change(
                older_calls,
                StackChange::Push(graph.ip(self.context, self.calls[index].node())),
            );
        }
        self.depths_reached[..=MAX_PEAK].fill(0);
    }

    fn change(&mut self, older_calls: &mut ReturnStack, change: StackChange) {
        older_calls.apply(change);
        self.stack_changes.push(change);
    }
}
