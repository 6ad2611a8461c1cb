//! Turning the transitions of a worker into those of the caller's thread.

use crate::{
    code::Code,
    flow::{
        Transition,
        cache::Cache,
        fast::{Hop, Paths},
    },
    trace::lock,
};
use std::sync::{Arc, Mutex};

/// A copy of a worker's transitions, from which the caller's thread learns them. Clones share it.
#[derive(Clone, Debug, Default)]
pub(super) struct Catalogue(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    paths: Paths,
    /// The address of each block.
    ips: Vec<u64>,
    /// The caller's cache, and its indices for those that it has learnt; `u32::MAX` for the rest.
    cache_id: u64,
    own_transitions: Vec<u32>,
    own_nodes: Vec<u32>,
}

impl Catalogue {
    pub(super) fn catch_up(&self, worker: &Cache) {
        let this = &mut *lock(&self.0);
        this.paths.catch_up(&worker.paths);
        let new_nodes = this.ips.len()..worker.graph.len();
        this.ips.extend(new_nodes.map(|id| worker.graph.ip(id as u32)));
    }

    /// Sets `own` to the caller's indices for the worker's `transitions`, which ran in `code`.
    pub(super) fn translate(
        &self,
        transitions: &[Transition],
        own: &mut [Transition],
        code: &Code,
        cache: &mut Cache,
    ) {
        let this = &mut *lock(&self.0);
        if std::mem::replace(&mut this.cache_id, cache.id) != cache.id {
            this.own_transitions.clear();
            this.own_nodes.clear();
        }
        this.own_transitions.resize(this.paths.len(), u32::MAX);
        this.own_nodes.resize(this.ips.len(), u32::MAX);
        let Cache { graph, paths, .. } = cache;
        let context = graph.context(code);
        for (&transition, own) in transitions.iter().zip(own) {
            let known = &mut this.own_transitions[transition.index()];
            if *known == u32::MAX {
                let hops = this.paths.hops(transition).iter().map(|hop| {
                    let node = &mut this.own_nodes[hop.node() as usize];
                    if *node == u32::MAX {
                        *node = graph.node_at(context, this.ips[hop.node() as usize]);
                        graph.node(*node);
                    }
                    Hop::new(*node, hop.taken())
                });
                *known = paths.push(hops).0;
            }
            *own = Transition(*known);
        }
    }
}
