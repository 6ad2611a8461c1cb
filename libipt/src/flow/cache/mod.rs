//! All that one thread has learnt about the code, and its limit. It knows nothing of streams.
//!
//! | File | Holds |
//! |---|---|
//! | `scan.rs`, `regions.rs` | How one block is read |
//! | `graph/`, `node.rs`, `directory.rs` | The blocks, linked to each other and found by position |
//! | `contexts/`, `layout.rs` | Which blocks hold in which image, and at what addresses |
//! | `build.rs` | How a transition is worked out from blocks |
//! | `table.rs`, `entry.rs`, `slab.rs` | The transitions, as the hot loop reads them |
//! | `paths.rs` | Their blocks, for callers who ask |
//! | `prefixes.rs` | The blocks that lead up to events inside runs |
//! | `dependents.rs` | Which of them a change of code drops |

mod build;
mod contexts;
mod dependents;
mod directory;
mod entry;
mod graph;
mod ids;
mod layout;
mod node;
mod paths;
mod prefixes;
mod regions;
mod scan;
mod slab;
mod table;

pub(super) use build::{Builder, MAX_CALLS};
pub(super) use contexts::Bindings;
pub(super) use entry::{Entry, KEY_BITS, Key, KeyLimit, MAX_DEPTH, Progress, Target};
pub(super) use graph::Graph;
pub(super) use ids::{BufferId, ContextId, NodeId, Owner, OwnerId};
pub(super) use paths::{Hop, Paths};
pub(super) use prefixes::{PrefixGoal, Reached};
pub(super) use scan::{Exit, Extent, Goal, LoopGuard, Scanned, scan};
pub(super) use table::{Learnt, Lookup};

use super::{Detail, Options, Stats, Transition};
use dependents::Dependents;
use prefixes::WaysToEvents;
use rustc_hash::FxHashMap;
use table::Table;

#[derive(Debug)]
pub(super) struct Cache {
    id: u64,
    options: Options,
    graph: Graph,
    table: Table,
    paths: Paths,
    builder: Builder,
    dependents: Option<Dependents>,
    /// The transitions that no key stands for, by their hops and the distance of each from the
    /// first.
    unkeyed: FxHashMap<Box<[(Hop, u64)]>, Transition>,
    ways_to_events: WaysToEvents,
    scratch: Vec<(Hop, u64)>,
    transitions_built: u64,
    /// When it holds so many buffers and images, the abandoned ones are counted.
    next_census: usize,
}

impl Cache {
    pub(super) fn new(options: Options) -> Self {
        let options = options.settled();
        Self {
            id: crate::unique_id(),
            options,
            graph: Graph::new(options),
            table: Table::new(options.detail == Detail::Transitions, options.cache_size / 3),
            paths: Paths::default(),
            builder: Builder::default(),
            dependents: None,
            unkeyed: FxHashMap::default(),
            ways_to_events: WaysToEvents::default(),
            scratch: Vec::new(),
            transitions_built: 0,
            next_census: 0,
        }
    }

    /// Tells whose indices a block or transition has. Clearing makes a new one.
    #[inline]
    pub(super) fn id(&self) -> u64 {
        self.id
    }

    #[inline]
    pub(super) fn options(&self) -> &Options {
        &self.options
    }

    #[inline]
    pub(super) fn graph(&self) -> &Graph {
        &self.graph
    }

    #[inline]
    pub(super) fn graph_mut(&mut self) -> &mut Graph {
        &mut self.graph
    }

    #[inline]
    pub(super) fn paths(&self) -> &Paths {
        &self.paths
    }

    /// Adds the figures that a cache keeps to `stats`.
    pub(super) fn complete(&self, stats: Stats) -> Stats {
        Stats {
            blocks_read: self.graph.blocks_read(),
            transitions_built: self.transitions_built,
            memory: stats.memory + self.size(),
            ..stats
        }
    }

    /// About how many bytes it takes.
    #[inline]
    pub(super) fn size(&self) -> usize {
        const PER_UNKEYED: usize = 128;
        const PER_WAY: usize = 128;
        self.graph.size()
            + self.table.size()
            + self.paths.size()
            + self.dependents.as_ref().map_or(0, Dependents::size)
            + self.unkeyed.len() * PER_UNKEYED
            + self.ways_to_events.len() * PER_WAY
    }

    /// The limit is soft: a step that has begun is finished.
    #[inline]
    pub(super) fn is_full(&self) -> bool {
        self.size() > self.options.cache_size && self.graph.len() > 1 || self.graph.is_mostly_dead()
    }

    /// Whether it alone keeps more than about `most` buffers and images alive. Its size does not tell,
    /// as it does not know what they take.
    #[inline]
    pub(super) fn has_abandoned_over(&mut self, most: usize) -> bool {
        let held = self.graph.held();
        if held < self.next_census {
            return false;
        }
        self.next_census = held + (held / 8).max(most / 4);
        self.graph.abandoned() > most
    }

    /// Whether even a run that has begun must stop.
    #[inline]
    fn is_overfull(&self) -> bool {
        self.graph.size() > self.options.cache_size + (16 << 20)
    }

    /// Starts afresh, in the same memory. Code that is still hot is soon learnt again.
    pub(super) fn clear(&mut self) {
        self.id = crate::unique_id();
        self.graph.clear();
        self.table.clear();
        self.paths.clear();
        self.dependents = None;
        self.unkeyed.clear();
        self.ways_to_events.clear();
        self.next_census = 0;
    }
}

/// Transitions.
impl Cache {
    /// The table, for the hot loop. Every transition in it holds for the graph as it is now.
    #[inline]
    pub(super) fn lookup(&mut self) -> Lookup<'_> {
        self.drop_stale_transitions();
        self.table.lookup()
    }

    #[inline(always)]
    fn drop_stale_transitions(&mut self) {
        if self.graph.has_changed_pages() {
            self.drop_dependents();
        }
    }

    #[cold]
    fn drop_dependents(&mut self) {
        let pages = self.graph.take_changed_pages();
        match &mut self.dependents {
            Some(known) => pages.into_iter().for_each(|page| known.remove(page, &mut self.table)),
            None => self.dependents = Some(Dependents::find(&mut self.table, &mut self.graph)),
        }
    }

    /// Puts the transition for `key` into its home in the table, working it out if need be.
    #[inline]
    pub(super) fn learn(&mut self, context: ContextId, key: Key) -> Learnt {
        self.drop_stale_transitions();
        if let Some(learnt) = self.table.bring_home(key) {
            return learnt;
        }
        if self.is_overfull() {
            return Learnt::Nothing;
        }
        self.builder.build(&mut self.graph, context, key);
        self.drop_stale_transitions();
        if self.builder.hops().is_empty() {
            return Learnt::Nothing;
        }
        let has_id = self.table.has_ids() && !self.builder.effect().is_foreign;
        let id = has_id.then(|| self.paths.push(self.builder.hops()));
        self.table.insert(key, &self.builder, id.unwrap_or_default());
        if let Some(dependents) = &mut self.dependents {
            dependents.add(key, &self.builder, &self.graph);
        }
        self.transitions_built += 1;
        if self.builder.effect().is_plain() { Learnt::Now } else { Learnt::Unusual }
    }

    /// Puts the effect and the returns of the transition for `key` into `built`, and gives its
    /// index, which means nothing unless callers ask for them. `None` if there is no such transition.
    #[inline]
    pub(super) fn describe(
        &mut self,
        context: ContextId,
        key: Key,
        built: &mut Builder,
    ) -> Option<Transition> {
        let learnt = self.learn(context, key);
        if let Learnt::Now | Learnt::Before = learnt {
            self.table.lookup().entry(key).unpack(built);
        } else {
            built.build(&mut self.graph, context, key);
            built.hops().first()?;
            if built.effect().is_foreign {
                self.graph.count_crossing(context);
            }
        }
        Some(if !self.table.has_ids() {
            Transition::default()
        } else if built.effect().is_foreign || learnt == Learnt::Nothing {
            self.find_unkeyed(context, built.hops())
        } else {
            self.table.lookup().entry(key).transition()
        })
    }

    /// Gives an index to a transition that is not in the table.
    pub(super) fn add_unkeyed(&mut self, hops: &[Hop]) -> Transition {
        self.paths.push(hops)
    }

    /// Like [`add_unkeyed`](Self::add_unkeyed), with the same index wherever the blocks lie at the
    /// same distances from each other as they do in `context`.
    pub(super) fn find_unkeyed(&mut self, context: ContextId, hops: &[Hop]) -> Transition {
        let ip = |hop: &Hop| self.graph.ip(context, hop.node());
        let first = hops.first().map_or(0, ip);
        self.scratch.clear();
        self.scratch.extend(hops.iter().map(|hop| (*hop, ip(hop).wrapping_sub(first))));
        if let Some(&known) = self.unkeyed.get(&self.scratch[..]) {
            return known;
        }
        let new = self.add_unkeyed(hops);
        self.unkeyed.insert(self.scratch[..].into(), new);
        new
    }
}
