//! How often each block ran, for analyses that ask afterwards where in which file it lay.

use crate::analysis::{
    Env,
    executions::{ExecutionCount, TransitionCounts},
};
use libipt::flow::{Block, Decoder, Transition};
use libipt_recording::CodeSpace;
use rustc_hash::FxHashMap;
use std::num::NonZeroU32;

/// With more rows than this, it is time to settle them.
const MOST_ROWS: usize = 1 << 19;
/// The same for the mappings that they keep alive, each a few kilobytes of its own.
const MOST_SPACES: usize = 1 << 11;

/// What executions are added to when they [settle](LocatedExecutions::settle).
pub(crate) trait Totals {
    /// `block` has run so often. It first did in `space`, and after the blocks before it.
    fn add(&mut self, space: &CodeSpace, block: &Block, count: ExecutionCount, env: &mut Env<'_>);
}

/// Executions that outlast changes of process. A block gets a row when it first runs, with the
/// mappings of that time. From then on it is only counted, whichever process runs it.
///
/// While there is [only one process](super::functions::Functions::is_one_process), a block that
/// runs at a second address gets a second row.
#[derive(Debug, Default)]
pub(crate) struct LocatedExecutions {
    transitions: TransitionCounts,
    rows: Rows,
    /// That of [`Code`](super::code::Code) when code last ran.
    space_changes: u64,
}

#[derive(Debug, Default)]
struct Rows {
    /// In the order in which they first ran, which decides their [homes](super::homes) and the
    /// addresses that are shown.
    rows: Vec<(Block, ExecutionCount)>,
    /// Each with the first row that was made in it.
    spaces: Vec<(usize, CodeSpace)>,
    /// By block index: the row that it last ran as.
    current: Vec<Option<RowId>>,
    /// By block index and address: the rows of blocks that have more than one.
    copies: FxHashMap<(usize, u64), RowId>,
    /// The rows from this one on were made since the mappings of the only process last changed.
    first_recent: usize,
}

/// One more than the index of a row, so that `None` takes no room.
#[derive(Clone, Copy, Debug)]
struct RowId(NonZeroU32);

impl RowId {
    fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

impl LocatedExecutions {
    #[inline]
    pub(crate) fn add_block(&mut self, block: &Block, env: &mut Env<'_>, totals: &mut impl Totals) {
        self.follow_space(env);
        self.rows.select(block, env);
        self.rows.add(block, 1);
        self.settle_if_full(env, totals);
    }

    pub(crate) fn add_run(
        &mut self,
        transitions: &[Transition],
        env: &mut Env<'_>,
        totals: &mut impl Totals,
    ) {
        self.follow_space(env);
        if !self.transitions.has_room_for(transitions) {
            self.expand_transitions(env.decoder);
        }
        // After this run, the decoder may give these blocks the addresses of another process.
        for &new in self.transitions.add(transitions, env.decoder) {
            for block in env.decoder.blocks(new) {
                if !self.rows.is_recent(&block) {
                    self.rows.select(&block, env);
                }
            }
        }
        self.settle_if_full(env, totals);
    }

    /// New mappings of the only process may have the same code at another address. Making every
    /// transition new again has its address looked at when it next runs.
    #[inline]
    fn follow_space(&mut self, env: &Env<'_>) {
        if self.space_changes != env.code.space_changes() && env.code.functions.is_one_process() {
            self.space_changes = env.code.space_changes();
            self.rows.first_recent = self.rows.rows.len();
            self.expand_transitions(env.decoder);
        }
    }

    fn expand_transitions(&mut self, decoder: &Decoder) {
        self.transitions.drain(decoder, |block, times| self.rows.add(block, times));
    }

    /// Keeps memory bounded.
    #[inline]
    fn settle_if_full(&mut self, env: &mut Env<'_>, totals: &mut impl Totals) {
        if self.rows.rows.len() > MOST_ROWS || self.rows.spaces.len() > MOST_SPACES {
            self.settle(env, totals);
        }
    }

    /// Hands over each block that ran. This must be done before the decoder forgets them.
    #[inline(never)]
    pub(crate) fn settle(&mut self, env: &mut Env<'_>, totals: &mut impl Totals) {
        self.expand_transitions(env.decoder);
        let Rows { rows, spaces, current, copies, first_recent } = &mut self.rows;
        for (number, (first, space)) in spaces.iter().enumerate() {
            let end = spaces.get(number + 1).map_or(rows.len(), |next| next.0);
            for (block, count) in &rows[*first..end] {
                current[block.index()] = None;
                totals.add(space, block, *count, env);
            }
        }
        rows.clear();
        spaces.clear();
        copies.clear();
        *first_recent = 0;
    }
}

impl Rows {
    /// Whether `block`, which is in a run, is known to have its row. In one version of the mappings
    /// it has one address, so this need not read the row, which is seldom in the processor's cache.
    #[inline]
    fn is_recent(&self, block: &Block) -> bool {
        self.current
            .get(block.index())
            .copied()
            .flatten()
            .is_some_and(|row| row.index() >= self.first_recent)
    }

    /// Finds or makes the row for `block`, which is running now.
    #[inline]
    fn select(&mut self, block: &Block, env: &Env<'_>) {
        let Some(row) = self.current.get(block.index()).copied().flatten() else {
            return self.push(block, env.code.space());
        };
        if !env.code.functions.is_one_process() {
            return;
        }
        let last_ip = self.rows[row.index()].0.ip();
        if last_ip != block.ip() {
            self.copies.insert((block.index(), last_ip), row);
            match self.copies.get(&(block.index(), block.ip())) {
                Some(&row) => self.current[block.index()] = Some(row),
                None => self.push(block, env.code.space()),
            }
        }
    }

    fn push(&mut self, block: &Block, space: &CodeSpace) {
        if self.spaces.last().is_none_or(|(_, last)| !last.is_same_version(space)) {
            self.spaces.push((self.rows.len(), space.clone()));
        }
        if block.index() >= self.current.len() {
            self.current.resize(block.index() + 1024, None);
        }
        self.current[block.index()] = Some(RowId::new(self.rows.len()));
        self.rows.push((*block, ExecutionCount::default()));
    }

    #[inline]
    fn add(&mut self, block: &Block, times: u64) {
        let row = self.current[block.index()].expect("a block is selected before it is counted");
        self.rows[row.index()].1.add(block, times);
    }
}
