//! How often each instruction ran, by its place in a file.
//!
//! Unlike [`hot_spots`](crate::analysis::hot_spots), this never drops a rare one: past its bound it
//! fails.

use super::{Runs, Site, binary::CountedBinary, sites::Sites};
use crate::analysis::{
    Analysis, Elapsed, Env,
    executions::ExecutionCount,
    form::Forms,
    located::{self, LocatedExecutions},
};
use libipt::{
    code::Mode,
    flow::{Block, Transition},
};
use libipt_recording::{CodeFile, CodeSpace, symbols::Symbolizer};
use rustc_hash::FxHashMap;
use std::{fmt, sync::Arc};

/// This many take 100 MB. GCC's cc1 runs a sixth as many.
const MOST_SITES: usize = 1 << 22;

/// More different code ran than there is memory for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TooMuchCode {
    pub(super) most: usize,
    pub(super) what: &'static str,
}

impl fmt::Display for TooMuchCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the trace has more than {} different {}", self.most, self.what)
    }
}

/// What ran in one file.
#[derive(Debug)]
pub(super) struct FileCounts {
    pub(super) file: Arc<CodeFile>,
    pub(super) sites: Sites,
    /// The cycles that were charged to each offset.
    pub(super) cycles: FxHashMap<u64, u64>,
    pub(super) instructions: u64,
    /// That in which its code first ran.
    pub(super) mode: Mode,
    /// The mappings and the address at which its code first ran.
    pub(super) first_run: (CodeSpace, u64),
}

/// The analysis.
pub(crate) struct InstructionCounts {
    executions: LocatedExecutions,
    totals: Totals,
}

struct Totals {
    forms: Forms,
    /// Which files to count.
    is_wanted: Box<dyn Fn(&CodeFile) -> bool>,
    /// In the order in which they first ran.
    files: Vec<FileCounts>,
    /// By the address of the file, which `files` or `unwanted` keeps alive.
    numbers: FxHashMap<usize, Option<usize>>,
    unwanted: Vec<Arc<CodeFile>>,
    site_count: usize,
    /// Those of the block that is being added.
    block: Vec<Site>,
}

impl InstructionCounts {
    /// Counts the files that are wanted. `forms` may be [ignored](Forms::ignored).
    pub(crate) fn new(forms: Forms, is_wanted: impl Fn(&CodeFile) -> bool + 'static) -> Self {
        let totals = Totals {
            forms,
            is_wanted: Box::new(is_wanted),
            files: Vec::new(),
            numbers: FxHashMap::default(),
            unwanted: Vec::new(),
            site_count: 0,
            block: Vec::new(),
        };
        Self { executions: LocatedExecutions::default(), totals }
    }

    /// The files in which code ran and that were not counted.
    pub(crate) fn unwanted(&self) -> &[Arc<CodeFile>] {
        &self.totals.unwanted
    }

    /// The files that were counted, in the order in which they first ran, and the forms of their
    /// instructions.
    pub(crate) fn finish(
        self,
        symbolizer: &Symbolizer,
    ) -> Result<(Vec<CountedBinary>, Forms), TooMuchCode> {
        if self.has_failed() {
            return Err(TooMuchCode { most: MOST_SITES, what: "instructions" });
        }
        let files = self.totals.files.into_iter().filter(|counts| counts.instructions != 0);
        Ok((files.map(|it| CountedBinary::new(it, symbolizer)).collect(), self.totals.forms))
    }
}

impl Totals {
    /// The index of the file that `space` has at `ip`, if that is wanted, and the offset there.
    fn locate(&mut self, space: &CodeSpace, ip: u64) -> Option<(usize, u64)> {
        let location = space.locate(ip)?;
        let file = location.file;
        let number = self.numbers.entry(Arc::as_ptr(file).addr()).or_insert_with(|| {
            if !(self.is_wanted)(file) {
                self.unwanted.push(Arc::clone(file));
                return None;
            }
            self.files.push(FileCounts {
                file: Arc::clone(file),
                sites: Sites::default(),
                cycles: FxHashMap::default(),
                instructions: 0,
                mode: Mode::Unknown,
                first_run: (space.clone(), ip),
            });
            Some(self.files.len() - 1)
        });
        Some(((*number)?, location.offset))
    }
}

impl located::Totals for Totals {
    fn add(&mut self, space: &CodeSpace, block: &Block, count: ExecutionCount, env: &mut Env<'_>) {
        // A block never leaves its mapping, so one search serves all its instructions.
        let Some((number, offset)) = self.locate(space, block.ip()) else { return };
        if count.total() == 0 || self.site_count > MOST_SITES {
            return;
        }
        self.block.clear();
        self.forms.identify(env.decoder.instructions(block), |instruction, form| {
            let class = instruction.class();
            let [taken, not_taken] = count.outcomes_of(class);
            let position = offset.wrapping_add(instruction.ip().wrapping_sub(block.ip()));
            let runs = Runs { total: count.total(), taken, not_taken };
            self.block.push(Site { position, class, form, runs });
        });
        let file = &mut self.files[number];
        if file.instructions == 0 {
            file.mode = block.mode();
        }
        file.instructions += count.total() * block.instruction_count();
        self.site_count += file.sites.add(&self.block);
    }
}

impl Analysis for InstructionCounts {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.executions.add_block(block, env, &mut self.totals);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env, &mut self.totals);
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        if let Some(last) = elapsed.last.filter(|_| elapsed.cycles != 0)
            && let Some((number, offset)) = self.totals.locate(env.code.space(), last.place.ip)
        {
            let cycles = self.totals.files[number].cycles.entry(offset).or_default();
            *cycles = cycles.saturating_add(elapsed.cycles);
        }
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.settle(env, &mut self.totals);
    }

    fn has_failed(&self) -> bool {
        self.totals.site_count > MOST_SITES
    }
}
