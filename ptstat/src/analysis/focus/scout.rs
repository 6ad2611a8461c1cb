//! The first pass, which finds where the wanted function is on the stack.

use super::{
    numbering::{CallId, Entries, Numbering},
    stretches::{Found, Stretch, Stretches},
    tapes::{Store, Tape},
};
use crate::analysis::{
    functions::{FunctionId, Functions},
    profile::{Thread, TimeUnit},
    stacks::{CallWatcher, Callee, Opening, Spent, Watcher},
};
use std::{io, num::NonZeroU64};

/// The watcher that notes the selected stretches.
#[derive(Default)]
pub(crate) struct Scout {
    /// The number of the one call to select, if not all are.
    number: Option<NonZeroU64>,
    store: Store,
    threads: Vec<(Thread, Found)>,
    /// With a `number`: the stretches of every call, each after its id and its thread.
    log: Tape,
    numbering: Numbering,
    calls: u64,
    has_met_function: bool,
}

/// What a scout has found.
pub(crate) struct Scouted {
    pub(crate) stretches: Stretches,
    /// The call with the number that was asked for, if there is one.
    pub(crate) call: Option<CallId>,
    /// How often the function was entered.
    pub(crate) calls: u64,
    /// It ran, entered or not.
    pub(crate) has_met_function: bool,
}

#[derive(Default)]
pub(crate) struct ScoutedThread {
    index: usize,
    steps: u64,
    restarted_at: u64,
    open_calls: usize,
    entries: Entries,
}

pub(crate) struct ScoutedCall {
    id: Option<CallId>,
    /// Where it last came on a stack, and how.
    since: Option<(u64, Opening)>,
}

impl Scout {
    /// It selects the call with this `number`, or else all that runs inside the function.
    pub(crate) fn new(number: Option<NonZeroU64>) -> Self {
        Self { number, ..Self::default() }
    }

    /// Notes the stretch of `call` from `start` until now.
    fn note(
        &mut self,
        thread: &ScoutedThread,
        call: Option<CallId>,
        (start, opening): (u64, Opening),
        has_returned: bool,
    ) {
        let stretch = Stretch { start, end: thread.steps, opening, has_returned };
        if stretch.start == stretch.end {
        } else if let Some(CallId(id)) = call {
            let [start, length, rest] = stretch.pack(0);
            self.log.push([id, thread.index as u64, start, length, rest], &mut self.store);
        } else {
            self.threads[thread.index].1.push(stretch, &mut self.store);
        }
    }

    pub(crate) fn finish(self) -> io::Result<Scouted> {
        let Self { number, mut store, mut threads, log, numbering, calls, has_met_function } = self;
        let mut call = None;
        numbering.for_each(|it, id| {
            if NonZeroU64::new(it) == number {
                call = Some(id);
            }
        })?;
        let mut log = log.rewind();
        while let Some([id, thread, stretch @ ..]) = log.next::<5>(&mut store) {
            if call == Some(CallId(id)) {
                threads[thread as usize].1.push(Stretch::unpack(stretch, 0), &mut store);
            }
        }
        store.check()?;
        Ok(Scouted { stretches: Stretches::new(store, threads), call, calls, has_met_function })
    }
}

impl Watcher for Scout {
    type PerThread = ScoutedThread;

    fn new_thread(&mut self, thread: &Thread) -> ScoutedThread {
        self.threads.push((thread.clone(), Found::default()));
        ScoutedThread { index: self.threads.len() - 1, ..ScoutedThread::default() }
    }

    fn enter(&mut self, _: &mut ScoutedThread, _: Callee, _: &mut Functions) {}

    fn leave(&mut self, _: &mut ScoutedThread) {}

    fn discover(&mut self, _: &mut ScoutedThread, _: &[FunctionId], _: &mut Functions) {}

    fn restart(&mut self, thread: &mut ScoutedThread, _: Option<&str>) {
        thread.restarted_at = thread.steps;
    }

    #[inline]
    fn spend(&mut self, thread: &mut ScoutedThread, spent: Spent) {
        thread.steps += spent.instructions;
    }

    fn interrupt(&mut self, thread: &mut ScoutedThread) {
        thread.steps += 1;
    }

    #[inline]
    fn elapse(&mut self, thread: &mut ScoutedThread, now: Option<(u64, TimeUnit)>, _: u64) {
        thread.entries.pass_time(now);
    }
}

impl CallWatcher for Scout {
    type Call = ScoutedCall;

    fn begin(&mut self, thread: &mut ScoutedThread, is_entered: bool) -> ScoutedCall {
        self.has_met_function = true;
        self.calls += u64::from(is_entered);
        let is_numbered = is_entered && self.number.is_some();
        ScoutedCall {
            id: is_numbered.then(|| self.numbering.add(&mut thread.entries)),
            since: None,
        }
    }

    fn come(
        &mut self,
        thread: &mut ScoutedThread,
        call: &mut ScoutedCall,
        depth: usize,
        is_discovered: bool,
    ) {
        thread.open_calls += 1;
        let may_be_selected =
            if self.number.is_some() { call.id.is_some() } else { thread.open_calls == 1 };
        if !may_be_selected {
            return;
        }
        let mut opening = Opening::At(depth);
        if is_discovered && thread.restarted_at < thread.steps {
            self.note(thread, call.id, (thread.restarted_at, Opening::Orphan), true);
            opening = Opening::Discovered(depth);
        }
        call.since = Some((thread.steps, opening));
    }

    fn go(&mut self, thread: &mut ScoutedThread, call: &mut ScoutedCall, has_returned: bool) {
        thread.open_calls -= 1;
        if let Some(since) = call.since.take() {
            self.note(thread, call.id, since, has_returned);
        }
    }
}
