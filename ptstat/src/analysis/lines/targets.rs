//! Where indirect jumps and calls went. The targets of other branches are in their code.

use super::{
    Runs,
    binary::{CountedBinary, times_taken},
    counts::TooMuchCode,
};
use crate::analysis::{Analysis, Env};
use libipt::{
    code::{Class, Instruction},
    event::{Event, EventKind},
    flow::{Block, Memo, Transition},
};
use libipt_recording::{
    CodeFile, CodeSpace, interrupted_ip,
    symbols::{Symbol, Symbolizer},
};
use rustc_hash::FxHashMap;
use std::{num::NonZeroU32, sync::Arc};

/// This many take 50 MB at most. An interpreter has a few thousand.
const MOST_EDGES: usize = 1 << 19;

/// One end of an [`Edge`].
#[derive(Clone, Debug)]
pub(crate) enum End {
    /// An address in the binary that was asked about.
    Here(u64),
    /// An offset in another file.
    Elsewhere(Arc<CodeFile>, u64),
}

impl End {
    /// Its file, its address there, and its symbol. `here` is the binary that was asked about.
    pub(crate) fn resolve<'a>(
        &'a self,
        here: &'a CountedBinary,
        symbolizer: &Symbolizer,
    ) -> (&'a CodeFile, u64, Option<Symbol>) {
        match self {
            Self::Here(address) => (here.file(), *address, here.piece_at(*address).1),
            Self::Elsewhere(file, offset) => {
                let other = symbolizer.binary(file);
                let address = other.address_of(*offset);
                (file, address, other.piece_at(address).1)
            }
        }
    }
}

/// How often an indirect branch went to one target.
#[derive(Clone, Debug)]
pub(crate) struct Edge {
    pub(crate) from: End,
    pub(crate) to: End,
    pub(crate) count: u64,
}

/// The targets of each indirect branch of one binary, with their counts.
pub(crate) struct Departures(FxHashMap<u64, Vec<(End, u64)>>);

impl Departures {
    pub(crate) fn new(edges: &[Edge]) -> Self {
        let mut by_address = FxHashMap::<_, Vec<_>>::default();
        for Edge { from, to, count } in edges {
            if let End::Here(from) = from {
                by_address.entry(*from).or_default().push((to.clone(), *count));
            }
        }
        Self(by_address)
    }

    /// Where `branch` went, and how often: the target of a direct one, or those of an indirect one.
    pub(crate) fn of(&self, branch: &Instruction, runs: Runs) -> impl Iterator<Item = (End, u64)> {
        let direct = branch.target().map(|to| (End::Here(to), times_taken(branch, runs)));
        direct.into_iter().chain(self.0.get(&branch.ip()).into_iter().flatten().cloned())
    }
}

/// One more than an index into [`Places`].
type PlaceId = NonZeroU32;

/// Numbers for places in files.
#[derive(Default)]
struct Places {
    places: Vec<(Arc<CodeFile>, u64)>,
    /// By the address of the file, and the offset.
    ids: FxHashMap<(usize, u64), PlaceId>,
}

impl Places {
    fn id(&mut self, space: &CodeSpace, ip: u64) -> Option<PlaceId> {
        let location = space.locate(ip)?;
        let key = (Arc::as_ptr(location.file).addr(), location.offset);
        Some(*self.ids.entry(key).or_insert_with(|| {
            self.places.push((Arc::clone(location.file), location.offset));
            PlaceId::MIN.saturating_add(self.places.len() as u32 - 1)
        }))
    }

    /// The last instruction of `block`, if that is an indirect jump or call.
    fn indirect_end(&mut self, space: &CodeSpace, block: &Block) -> Option<PlaceId> {
        let is_indirect = matches!(block.last_class(), Class::IndirectJump | Class::IndirectCall);
        is_indirect.then(|| self.id(space, block.last_ip()))?
    }
}

/// What is known about a transition. Only its last block can end with an indirect branch.
#[derive(Clone, Copy)]
struct Ends {
    /// Worked out when it first is a target.
    start: Option<PlaceId>,
    branch: Option<PlaceId>,
}

/// The analysis.
#[derive(Default)]
pub(crate) struct Targets {
    places: Places,
    ends: Memo<Transition, Ends>,
    /// For each thread, the indirect branch that it ran last, until its target is known.
    pending: Vec<Option<PlaceId>>,
    edges: FxHashMap<(PlaceId, PlaceId), u64>,
}

impl Targets {
    fn replace_pending(&mut self, thread: usize, branch: Option<PlaceId>) -> Option<PlaceId> {
        if thread >= self.pending.len() {
            self.pending.resize(thread + 1, None);
        }
        std::mem::replace(&mut self.pending[thread], branch)
    }

    /// The running thread has come to `ip`.
    fn arrive(&mut self, ip: u64, env: &Env<'_>) {
        if let Some(from) = self.replace_pending(env.thread, None)
            && let Some(to) = self.places.id(env.code.space(), ip)
        {
            *self.edges.entry((from, to)).or_default() += 1;
        }
    }

    /// Fails if the pass was given up because of this analysis.
    pub(crate) fn check(&self) -> Result<(), TooMuchCode> {
        if self.has_failed() {
            return Err(TooMuchCode { most: MOST_EDGES, what: "targets of indirect branches" });
        }
        Ok(())
    }

    /// The edges with an end in `binary`, in no order.
    pub(crate) fn of(&self, binary: &CountedBinary) -> Vec<Edge> {
        let end = |id: PlaceId| match &self.places.places[id.get() as usize - 1] {
            (file, offset) if Arc::ptr_eq(file, binary.file()) => {
                End::Here(binary.address_of(*offset))
            }
            (file, offset) => End::Elsewhere(Arc::clone(file), *offset),
        };
        let edges = self.edges.iter();
        let edges = edges.map(|(&(from, to), &count)| Edge { from: end(from), to: end(to), count });
        let is_here = |end: &End| matches!(end, End::Here(_));
        edges.filter(|edge| is_here(&edge.from) || is_here(&edge.to)).collect()
    }
}

impl Analysis for Targets {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.arrive(block.ip(), env);
        let branch = self.places.indirect_end(env.code.space(), block);
        self.replace_pending(env.thread, branch);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        let (decoder, space) = (env.decoder, env.code.space());
        let mut pending = self.replace_pending(env.thread, None);
        for &transition in transitions {
            let ends = self.ends.entry(decoder, &transition).get_or_insert_with(|| {
                let last = decoder.blocks(transition).last();
                let branch = last.and_then(|block| self.places.indirect_end(space, &block));
                Ends { start: None, branch }
            });
            if let Some(from) = std::mem::replace(&mut pending, ends.branch) {
                let start = || self.places.id(space, decoder.blocks(transition).next()?.ip());
                ends.start = ends.start.or_else(start);
                if let Some(to) = ends.start {
                    *self.edges.entry((from, to)).or_default() += 1;
                }
            }
        }
        self.replace_pending(env.thread, pending);
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        if let Some(ip) = interrupted_ip(event) {
            // The branch has been taken, and an interrupt comes before its target.
            self.arrive(ip, env);
        } else if event.kind() == EventKind::Disabled {
            // It has left the code that is traced.
            self.replace_pending(env.thread, None);
        }
    }

    fn gap(&mut self, _: &str, env: &mut Env<'_>) {
        self.replace_pending(env.thread, None);
    }

    fn has_failed(&self) -> bool {
        self.edges.len() > MOST_EDGES
    }
}
