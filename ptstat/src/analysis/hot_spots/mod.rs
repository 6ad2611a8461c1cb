//! How often each instruction ran, and from that the hottest functions, blocks and branches.

mod sites;

pub(crate) use sites::Site;

use crate::analysis::{
    Analysis, Charge, Env,
    executions::ExecutionCount,
    functions::{FunctionId, Functions, Place},
    located::{self, LocatedExecutions},
};
use libipt::flow::{Block, Transition};
use libipt_recording::CodeSpace;
use rustc_hash::FxHashMap;
use sites::{FirstRun, MOST_STRETCHES, Sites};

/// The distances from its home at which code has run. Their numbers take half the room.
#[derive(Debug, Default)]
struct Shifts {
    distances: Vec<u64>,
    numbers: FxHashMap<u64, u32>,
    /// The number that was asked for last. The next is mostly the same.
    last: u32,
}

impl Shifts {
    #[inline]
    fn number(&mut self, distance: u64) -> u32 {
        if self.distances.get(self.last as usize) != Some(&distance) {
            self.last = *self.numbers.entry(distance).or_insert_with(|| {
                self.distances.push(distance);
                self.distances.len() as u32 - 1
            });
        }
        self.last
    }
}

/// The analysis that needs no call stacks.
#[derive(Debug, Default)]
pub(crate) struct HotSpots {
    executions: LocatedExecutions,
    totals: Totals,
}

/// What the executions have come to, as far as they are settled.
#[derive(Debug, Default)]
struct Totals {
    sites: Sites,
    age: u32,
    shifts: Shifts,
    own: FxHashMap<FunctionId, u64>,
}

impl Analysis for HotSpots {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        self.executions.add_block(block, env, &mut self.totals);
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.executions.add_run(transitions, env, &mut self.totals);
    }

    fn timed_run(&mut self, transitions: &[Transition], _: &[Charge], env: &mut Env<'_>) {
        self.run(transitions, env);
    }

    fn wants_events(&self) -> bool {
        false
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.executions.settle(env, &mut self.totals);
    }
}

impl located::Totals for Totals {
    fn add(&mut self, space: &CodeSpace, block: &Block, count: ExecutionCount, env: &mut Env<'_>) {
        self.age = self.age.saturating_add(1);
        let runs = count.total();
        // A function, and its instructions that are still to be added to `own`.
        let mut owed = (FunctionId::default(), 0);
        let mut pay = |(function, instructions)| {
            if instructions != 0 {
                *self.own.entry(function).or_default() += instructions;
            }
        };
        env.code.for_each_place(space, block, env.decoder, |instruction, place| {
            let Place { ip, home, function, .. } = place;
            if function != owed.0 {
                pay(std::mem::replace(&mut owed, (function, 0)));
            }
            owed.1 += runs;
            let class = instruction.class();
            let [taken, not_taken] = count.outcomes_of(class);
            let shift = self.shifts.number(ip.wrapping_sub(home));
            self.sites.push(Site {
                function,
                position: home,
                runs,
                taken,
                not_taken,
                size: instruction.bytes().len() as u8,
                class,
                first_run: FirstRun { age: self.age, shift },
            });
        });
        pay(owed);
        self.sites.limit(env.code.functions.is_one_process());
    }
}

impl HotSpots {
    /// The instructions that ran in each function, whichever sites have been forgotten.
    pub(crate) fn own(&self) -> &FxHashMap<FunctionId, u64> {
        &self.totals.own
    }

    pub(crate) fn caveat(&self) -> Option<String> {
        self.totals.sites.has_forgotten().then(|| {
            format!(
                "more than {MOST_STRETCHES} different blocks ran, so rare ones were dropped on \
                 the way, and the counts of blocks and branches may be too low"
            )
        })
    }

    /// Hands over every instruction that ran and the address at which it first did, by function and
    /// then by position. With one process that is its address, and with several its home.
    pub(crate) fn take_sites(&mut self, functions: &Functions, mut visit: impl FnMut(Site, u64)) {
        let Totals { sites, shifts, .. } = &mut self.totals;
        let distance = |shift: u32| shifts.distances[shift as usize];
        let is_by_address = functions.is_one_process();
        sites.take(
            |shift| if is_by_address { distance(shift) } else { 0 },
            |site| {
                let distance = if is_by_address { 0 } else { distance(site.first_run.shift) };
                visit(site, site.position.wrapping_add(distance));
            },
        );
    }
}
