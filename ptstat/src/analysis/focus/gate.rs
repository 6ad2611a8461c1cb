//! The second pass, which shows an analysis only the selected stretches. If that follows call
//! stacks, the rest is its lead-in.

use super::stretches::{Coming, Stretch, Stretches};
use crate::analysis::{
    Analysis, CallStacks, Charge, Elapsed, Env, functions::Place, profile::TimeUnit,
    stacks::Opening,
};
use libipt::{
    event::Event,
    flow::{Block, Decoder, Memo, Options, Transition},
};
use libipt_recording::{Reader, interrupted_ip};
use std::ops::Range;

/// Makes a block begin at each function that is called or jumped to, as a [`Gate`] needs.
pub(crate) fn split_blocks(options: &mut Options) {
    options.end_on_call = true;
    options.end_on_jump = true;
}

/// The analysis that passes the selected stretches on to another.
pub(crate) struct Gate<'a> {
    analysis: &'a mut dyn Analysis,
    stretches: &'a mut Stretches,
    threads: Vec<Option<GatedThread>>,
    /// How many threads are not past their last stretch. Without any, stacks no longer matter.
    unfinished: usize,
    /// The instructions of each transition.
    lengths: Memo<Transition, u32>,
    charges: Vec<Charge>,
}

struct GatedThread {
    steps: u64,
    /// The one that is open, or else the next.
    stretch: Option<Stretch>,
    /// It stays open until the step after it, since the time of its last step may still come.
    is_open: bool,
    coming: Coming,
    now: Option<(u64, TimeUnit)>,
}

impl GatedThread {
    /// How many steps it can take before a stretch opens or closes.
    #[inline]
    fn room(&self) -> u64 {
        let edge = self.stretch.map_or(u64::MAX, |it| if self.is_open { it.end } else { it.start });
        edge.saturating_sub(self.steps)
    }
}

impl<'a> Gate<'a> {
    pub(crate) fn new(analysis: &'a mut dyn Analysis, stretches: &'a mut Stretches) -> Self {
        let (unfinished, lengths) = (stretches.thread_count(), Memo::new());
        Self { analysis, stretches, threads: Vec::new(), unfinished, lengths, charges: Vec::new() }
    }

    #[inline]
    fn thread(&mut self, env: &Env<'_>) -> &mut GatedThread {
        if env.thread >= self.threads.len() {
            self.threads.resize_with(env.thread + 1, || None);
        }
        self.threads[env.thread].get_or_insert_with(|| {
            let mut coming = self.stretches.take(&env.threads[env.thread]);
            let stretch = coming.next(self.stretches);
            GatedThread { steps: 0, stretch, is_open: false, coming, now: None }
        })
    }

    /// Ends the stretch of the thread with this `index`.
    fn close(&mut self, index: usize) {
        let Some(Some(thread)) = self.threads.get_mut(index) else { return };
        let Some(stretch) = thread.stretch else { return };
        thread.stretch = thread.coming.next(self.stretches);
        self.unfinished -= usize::from(thread.stretch.is_none());
        if std::mem::take(&mut thread.is_open)
            && let Some(stacks) = self.analysis.call_stacks()
        {
            stacks.close_stretch(index, stretch.has_returned);
        }
    }

    /// Closes it if it is open.
    fn break_off(&mut self, index: usize) {
        if matches!(self.threads.get(index), Some(Some(thread)) if thread.is_open) {
            self.close(index);
        }
    }

    /// Takes `count` steps that start at `ip`. The last decides whether they are selected, which
    /// only matters where code runs on into the function without a branch.
    fn step(&mut self, count: u64, ip: u64, is_interrupt: bool, env: &mut Env<'_>) {
        let thread = self.thread(env);
        let last = thread.steps + count - 1;
        thread.steps += count;
        while self.thread(env).stretch.is_some_and(|it| it.end <= last) {
            self.close(env.thread);
        }
        let thread = self.thread(env);
        let Some(stretch) = thread.stretch.filter(|it| !thread.is_open && it.start <= last) else {
            return;
        };
        thread.is_open = true;
        let now = thread.now;
        if now.is_some() && !matches!(stretch.opening, Opening::Discovered(_)) {
            self.analysis.elapse(Elapsed { now, time: 0, cycles: 0, last: None }, env);
        }
        if let Some(stacks) = self.analysis.call_stacks() {
            let place = Place { is_pending: is_interrupt, ..env.code.place(ip) };
            stacks.open_stretch(place, stretch.opening, env);
        }
    }

    /// Lets `show` show something to the analysis or, outside a stretch, only to its stacks.
    fn pass(&mut self, env: &mut Env<'_>, mut show: impl FnMut(&mut dyn Analysis, &mut Env<'_>)) {
        if self.thread(env).is_open {
            show(self.analysis, env);
        } else if self.unfinished != 0
            && let Some(stacks) = self.analysis.call_stacks()
        {
            stacks.lead_in(env.thread, &mut |stacks| show(stacks, env));
        }
    }

    #[inline]
    fn length(&mut self, transition: Transition, decoder: &Decoder) -> u64 {
        let sum = || decoder.blocks(transition).map(|it| it.instruction_count() as u32).sum();
        (*self.lengths.entry(decoder, &transition).get_or_insert_with(sum)).into()
    }

    /// Passes on the `part` of `transitions`, in which no stretch opens or closes, with its `charges`.
    fn pass_run(
        &mut self,
        transitions: &[Transition],
        part: Range<usize>,
        charges: &[Charge],
        env: &mut Env<'_>,
    ) {
        let thread = self.thread(env);
        thread.now = charges.last().map_or(thread.now, |it| it.now);
        if charges.is_empty() || !thread.is_open {
            return self.pass(env, |analysis, env| analysis.run(&transitions[part.clone()], env));
        }
        let moved = |it: &Charge| Charge { transition: it.transition - part.start, ..*it };
        self.charges.clear();
        self.charges.extend(charges.iter().map(moved));
        self.analysis.timed_run(&transitions[part], &self.charges, env);
    }
}

impl Analysis for Gate<'_> {
    fn block(&mut self, block: &Block, env: &mut Env<'_>) {
        if block.instruction_count() != 0 {
            self.step(block.instruction_count(), block.ip(), false, env);
            self.pass(env, |analysis, env| analysis.block(block, env));
        }
    }

    fn run(&mut self, transitions: &[Transition], env: &mut Env<'_>) {
        self.timed_run(transitions, &[], env);
    }

    fn timed_run(&mut self, transitions: &[Transition], mut charges: &[Charge], env: &mut Env<'_>) {
        let mut before = |end: usize| {
            let count = charges.partition_point(|it| it.transition < end);
            charges.split_off(..count).unwrap_or_default()
        };
        let mut start = 0;
        while start < transitions.len() && self.unfinished != 0 {
            let (room, mut steps, mut end) = (self.thread(env).room(), 0, start);
            while let Some(&next) = transitions.get(end)
                && let more = steps + self.length(next, env.decoder)
                && more <= room
            {
                (steps, end) = (more, end + 1);
            }
            self.thread(env).steps += steps;
            if start < end {
                self.pass_run(transitions, start..end, before(end), env);
            }
            let Some(&divided) = transitions.get(end) else { return };
            let charges = before(end + 1);
            for (index, block) in env.decoder.blocks(divided).enumerate() {
                self.timed_block(&block, charges.iter().find(|it| it.block == index), env);
            }
            start = end + 1;
        }
    }

    fn call_stacks(&mut self) -> Option<&mut dyn CallStacks> {
        self.analysis.call_stacks().is_some().then_some(self)
    }

    fn event(&mut self, event: &Event, env: &mut Env<'_>) {
        if let Some(ip) = interrupted_ip(event) {
            self.step(1, ip, true, env);
        }
        self.pass(env, |analysis, env| analysis.event(event, env));
    }

    fn elapse(&mut self, elapsed: Elapsed, env: &mut Env<'_>) {
        let thread = self.thread(env);
        thread.now = elapsed.now;
        if thread.is_open {
            self.analysis.elapse(elapsed, env);
        }
    }

    fn gap(&mut self, reason: &str, env: &mut Env<'_>) {
        self.pass(env, |analysis, env| analysis.gap(reason, env));
        self.break_off(env.thread);
    }

    fn settle(&mut self, env: &mut Env<'_>) {
        self.analysis.settle(env);
    }

    fn has_failed(&self) -> bool {
        self.analysis.has_failed()
    }
}

/// The driver has a lead-in of its own, which ends any stretch.
impl CallStacks for Gate<'_> {
    fn prepare(&mut self, reader: &Reader) {
        self.analysis.call_stacks().into_iter().for_each(|stacks| stacks.prepare(reader));
    }

    fn note_exec(&mut self, thread: usize) {
        self.analysis.call_stacks().into_iter().for_each(|stacks| stacks.note_exec(thread));
    }

    fn lead_in(&mut self, thread: usize, show: &mut dyn FnMut(&mut dyn Analysis)) {
        self.break_off(thread);
        self.analysis.call_stacks().into_iter().for_each(|stacks| stacks.lead_in(thread, show));
    }

    fn open_stretch(&mut self, at: Place, opening: Opening, env: &mut Env<'_>) {
        self.analysis.call_stacks().into_iter().for_each(|it| it.open_stretch(at, opening, env));
    }

    fn close_stretch(&mut self, thread: usize, has_returned: bool) {
        let stacks = self.analysis.call_stacks();
        stacks.into_iter().for_each(|it| it.close_stretch(thread, has_returned));
    }
}
