//! Turning the transitions of a worker into those of the caller's thread.

use crate::{
    flow::{
        Transition,
        cache::{Bindings, BufferId, Cache, ContextId, Hop, NodeId, Owner, OwnerId, Paths},
    },
    trace::lock,
};
use rustc_hash::FxHashMap;
use std::sync::{Arc, Mutex};

/// A copy of a worker's transitions, from which the caller's thread learns them. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct Catalogue(Arc<Mutex<(Published, Translations)>>);

/// What the worker has published.
#[derive(Debug, Default)]
struct Published {
    paths: Paths,
    /// The owner and position of each block, and its length if it is a prefix of the one there.
    positions: Vec<(OwnerId, u64, Option<u16>)>,
}

/// The caller's indices for those of the worker that it has learnt.
#[derive(Debug, Default)]
struct Translations {
    cache_id: u64,
    /// [`UNKNOWN`] for the rest.
    transitions: Vec<Transition>,
    nodes: Vec<NodeId>,
    /// For each of the worker's buffers, the caller's owner of that code, and its bias less the
    /// worker's. The indices hold only while these stay the same.
    counterparts: FxHashMap<BufferId, (OwnerId, u64)>,
    /// The same for the worker's contexts, whose own blocks may be shared ones of the caller.
    contexts: FxHashMap<ContextId, ContextId>,
    /// What those were last compared for: the worker's context, the caller's, the worker's bindings.
    compared: Option<(ContextId, ContextId, Bindings)>,
    scratch: Vec<Hop>,
}

const UNKNOWN: Transition = Transition(u32::MAX);

impl Catalogue {
    pub(super) fn catch_up(&self, worker: &Cache) {
        let Published { paths, positions } = &mut lock(&self.0).0;
        paths.catch_up(worker.paths());
        let new_nodes = (positions.len()..worker.graph().len()).map(NodeId::new);
        positions.extend(new_nodes.map(|id| {
            let (owner, position) = worker.graph().position(id);
            (owner, position, worker.graph().prefix_length(id))
        }));
    }

    /// Sets `own` to the caller's indices for the worker's `transitions`. They ran in the caller's
    /// `context`, for which the worker had `worker_context` and `bindings`.
    pub(super) fn translate(
        &self,
        transitions: &[Transition],
        (worker_context, bindings): (ContextId, &Bindings),
        own: &mut [Transition],
        context: ContextId,
        cache: &mut Cache,
    ) {
        let (published, known) = &mut *lock(&self.0);
        known.forget_outdated(worker_context, context, bindings, cache);
        known.transitions.resize(published.paths.len(), UNKNOWN);
        known.nodes.resize(published.positions.len(), NodeId::NONE);
        for (&transition, own) in transitions.iter().zip(own) {
            *own = match known.transitions[transition.index()] {
                UNKNOWN => known.learn(transition, published, context, bindings, cache),
                known => known,
            };
        }
    }
}

impl Translations {
    /// Enters the worker's buffers in `context`, so that the caller knows where their blocks lie.
    fn forget_outdated(
        &mut self,
        worker_context: ContextId,
        context: ContextId,
        bindings: &Bindings,
        cache: &mut Cache,
    ) {
        if self.cache_id != cache.id() {
            *self = Self { cache_id: cache.id(), ..Self::default() };
        }
        if let Some((last_of_worker, last, last_bindings)) = &self.compared
            && (*last_of_worker, *last) == (worker_context, context)
            && last_bindings.is_same(bindings)
        {
            return;
        }
        let mut has_changed =
            self.contexts.insert(worker_context, context).is_some_and(|it| it != context);
        for (buffer, address, bias) in bindings.iter() {
            let (owner, own_bias) = cache.graph_mut().owner_at(context, address);
            let counterpart = (owner, own_bias.wrapping_sub(bias));
            has_changed |=
                self.counterparts.insert(buffer, counterpart).is_some_and(|it| it != counterpart);
        }
        if has_changed {
            self.transitions.clear();
            self.nodes.clear();
        }
        self.compared = Some((worker_context, context, bindings.clone()));
    }

    fn learn(
        &mut self,
        transition: Transition,
        published: &Published,
        context: ContextId,
        bindings: &Bindings,
        cache: &mut Cache,
    ) -> Transition {
        let is_shared = |owner: OwnerId| matches!(owner.get(), Owner::Buffer(_));
        let mut holds_elsewhere = true;
        self.scratch.clear();
        for hop in published.paths.hops(transition) {
            let known = &mut self.nodes[hop.node().index()];
            let mut node = *known;
            if node == NodeId::NONE {
                let (owner, position, length) = published.positions[hop.node().index()];
                let bias = bindings.bias(owner).expect("the run entered the buffers of its blocks");
                node = cache.graph_mut().read_at(context, position.wrapping_add(bias));
                if let Some(length) = length {
                    node = cache.graph_mut().prefix(context, node, length);
                }
                // The worker may meet a shared block in other contexts, where a private one is wrong.
                if !is_shared(owner) || is_shared(cache.graph().position(node).0) {
                    *known = node;
                } else {
                    holds_elsewhere = false;
                }
            }
            self.scratch.push(hop.through(node));
        }
        if !holds_elsewhere {
            return cache.find_unkeyed(context, &self.scratch);
        }
        let own = cache.add_unkeyed(&self.scratch);
        self.transitions[transition.index()] = own;
        own
    }
}
