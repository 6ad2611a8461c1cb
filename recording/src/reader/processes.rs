//! Whose code a stream runs: which thread, and with which mappings.
//!
//! The records say when threads and mappings changed, and the trace's clock lags behind them. So
//! where the trace itself shows a change, as at an enable or in the kernel's `__switch_to`, that
//! decides.

use super::{Context, is_disable};
use crate::{
    CodeSpace,
    perf::{
        Source, Thread,
        history::{GenerationId, History},
        spaces::{Parts, Spaces},
        switches::{Turn, Turns},
    },
    record::Task,
};
use libipt::{
    event::{Event, EventKind},
    image::Image,
};
use std::{ops::Range, sync::Arc};

/// The thread and the mappings of one stream, from some time on.
#[derive(Clone, Default)]
pub(super) struct View {
    pub(super) context: Context,
    pub(super) space: CodeSpace,
    pub(super) generation: Option<GenerationId>,
    parts: Parts,
    /// The TSC for which this was worked out.
    since: u64,
    /// The TSC at which this may change.
    pub(super) until: Option<u64>,
}

/// What the records of a perf.data say about one piece of trace.
#[derive(Clone)]
pub(super) struct Schedule {
    spaces: Arc<Spaces>,
    source: Source,
    /// The thread that perf named for the piece.
    named: Option<u32>,
}

impl Schedule {
    pub(super) fn new(spaces: &Arc<Spaces>, stream: usize, piece: usize) -> Self {
        let stream = &spaces.data.streams()[stream];
        let named = match stream.source() {
            Source::Cpu(_) => stream.pieces()[piece].tid,
            Source::Thread(tid) => Some(tid),
        };
        Self { spaces: Arc::clone(spaces), source: stream.source(), named }
    }

    fn history(&self) -> &History {
        &self.spaces.data.0.history
    }

    fn turns(&self) -> &Turns {
        static NONE: Turns = Turns::NONE;
        match self.source {
            Source::Cpu(cpu) => self.history().turns(cpu).unwrap_or(&NONE),
            Source::Thread(_) => &NONE,
        }
    }

    /// The thread that has this `turn`. Without context switches it can only be guessed.
    fn task(&self, turn: usize, tsc: u64) -> Option<Task> {
        let history = self.history();
        self.turns().get(turn).map(|turn| turn.task).or_else(|| {
            let tid = self.named.or(history.only_process())?;
            let pid = history.thread(tid, tsc).first().map(|(_, thread)| thread.pid);
            Some(Task { pid: pid.or(history.only_process()).unwrap_or(tid), tid })
        })
    }

    fn generations(&self, task: Option<Task>, tsc: u64) -> &[(u64, GenerationId)] {
        task.map_or(&[], |task| self.history().process(task.pid, tsc))
    }

    /// The image that the stream is likely to have at `tsc`.
    pub(super) fn likely_image(&self, tsc: u64) -> Image {
        let task = self.task(self.turns().entered_at(tsc), tsc);
        let generation = self.generations(task, tsc).first().map(|entry| entry.1);
        self.spaces.get(generation, tsc, &Parts::default()).0.image()
    }

    /// The view in `turn` at `tsc`, when tracing may be about to start at `entry`.
    fn view(&self, turn: usize, tsc: u64, entry: Option<u64>, last: &View) -> View {
        let first_space = |list: &[(u64, GenerationId)]| {
            self.spaces.get(list.first().map(|it| it.1), tsc, &last.parts)
        };
        let task = self.task(turn, tsc);
        let names = task.map_or(&[][..], |task| self.history().thread(task.tid, tsc));
        let thread = task.map(|Task { pid, tid }| {
            let name = names.first().map(|(_, thread)| thread.name.clone()).unwrap_or_default();
            Thread { pid, tid, name }
        });
        let mut generations = self.generations(task, tsc);
        let (mut space, mut parts) = first_space(generations);
        // Without MTC packets, the clock can still stand before an exec when its program starts.
        if let (Some(ip), [_, later @ ..]) = (entry.filter(|&ip| !space.maps(ip)), generations)
            && let Some(next) = (!later.is_empty()).then(|| first_space(later))
            && next.0.maps(ip)
        {
            generations = later;
            (space, parts) = next;
        }
        let changes = [
            self.turns().get(turn + 1).map(|next| next.latest),
            names.get(1).map(|next| next.0),
            generations.get(1).map(|next| next.0),
            self.spaces.next_kernel_change(tsc),
        ];
        View {
            context: Context { source: Some(self.source), thread },
            space,
            parts,
            generation: generations.first().map(|entry| entry.1),
            since: tsc,
            until: changes.into_iter().flatten().min(),
        }
    }
}

/// Keeps the time and the [`View`] of one piece of trace up to date as it is decoded.
#[derive(Default)]
pub(super) struct Follower {
    /// A raw trace has none.
    schedule: Option<Schedule>,
    view: View,
    /// The space of `view` is not the one that the decoder was last given.
    has_new_space: bool,
    now: u64,
    /// Tracing was on after the last event.
    is_on: bool,
    is_in_guest: bool,
    /// The number of the thread's turn on the CPU.
    turn: usize,
    /// Up to this time, a visit to `__switch_to` is the one that began this turn and not the next.
    owns_switch_until: Option<u64>,
}

impl Follower {
    /// For a raw trace of the code in `space`.
    pub(super) fn in_space(space: CodeSpace) -> Self {
        Self { view: View { space, ..View::default() }, ..Self::default() }
    }

    /// For a piece of a perf.data that starts at the time `now`.
    pub(super) fn by_schedule(schedule: Schedule, now: u64) -> Self {
        let turn = schedule.turns().entered_at(now);
        let mut follower = Self { schedule: Some(schedule), now, ..Self::default() };
        follower.begin_turn_by_time(turn, 0);
        follower.look(None);
        follower
    }

    #[inline]
    pub(super) fn view(&self) -> &View {
        &self.view
    }

    #[inline]
    pub(super) fn now(&self) -> u64 {
        self.now
    }

    pub(super) fn is_on(&self) -> bool {
        self.is_on
    }

    /// The times at which neither the time nor a visit to the kernel changes the view, as long as
    /// tracing starts again in code that it has.
    #[inline]
    pub(super) fn steady_times(&self) -> Range<u64> {
        let Some(schedule) = &self.schedule else { return 0..u64::MAX };
        let earliest = |turn| schedule.turns().get(turn).map(|it| it.earliest);
        let end = self.view.until.into_iter().chain(earliest(self.turn + 1)).min();
        self.view.since.max(earliest(self.turn).unwrap_or(0))..end.unwrap_or(u64::MAX)
    }

    /// A run has come to `now`, which is one of the [steady times](Self::steady_times).
    #[inline]
    pub(super) fn pass_mark(&mut self, now: u64) {
        self.now = now;
    }

    /// A run has gone through `event`, at such a time. Returns whether another thread could have run
    /// just before it.
    #[inline]
    pub(super) fn pass_marked_event(&mut self, event: &Event) -> bool {
        if !moves_clock(event) {
            return false;
        }
        event.time().inspect(|&now| self.pass_mark(now));
        !matches!(event.kind(), EventKind::PtWrite { .. })
    }

    /// Takes the space that sideband files have led to.
    pub(super) fn set_space(&mut self, space: &CodeSpace) {
        if !space.is_same_version(&self.view.space) {
            self.view.space = space.clone();
            self.has_new_space = true;
        }
    }

    /// The image for the decoder, if that has changed since the last call.
    #[inline]
    pub(super) fn take_new_image(&mut self) -> Option<Image> {
        std::mem::take(&mut self.has_new_space).then(|| self.view.space.image())
    }

    /// Takes in `event`, after which tracing `is_on` or off. Returns whether another thread could
    /// have run just before it.
    pub(super) fn pass_event(&mut self, event: &Event, is_on: bool) -> bool {
        let (was_on, turn) = (std::mem::replace(&mut self.is_on, is_on), self.turn);
        let enables =
            matches!(event.kind(), EventKind::Enabled { .. }) && !event.is_status_update();
        let starts = !was_on || enables || event.kind() == EventKind::Overflow;
        let now = event.time().unwrap_or(self.now);
        if let EventKind::Paging { non_root, .. } = event.kind()
            && non_root != std::mem::replace(&mut self.is_in_guest, non_root)
        {
            self.look(None);
        }
        let shows_switches = self.schedule.as_ref().is_some_and(|it| it.spaces.shows_switches());
        match event.kind() {
            _ if was_on && !moves_clock(event) => {}
            // The kernel loads the next thread's page tables a little before it turns to that.
            EventKind::Paging { .. } if !event.is_status_update() && !shows_switches => {
                self.enter(now, None);
            }
            _ if starts => self.enter(now, event.ip()),
            _ => _ = self.pass_time(now),
        }
        starts || turn != self.turn || matches!(event.kind(), EventKind::AsyncBranch { .. })
    }

    /// Time has passed while tracing is on. Returns whether the thread has changed.
    pub(super) fn pass_time(&mut self, now: u64) -> bool {
        self.now = now;
        let (is_earlier, turn) = (now < self.view.since, self.turn);
        let is_outdated = is_earlier || self.view.until.is_some_and(|until| until <= now);
        let Some(turns) = self.schedule.as_ref().filter(|_| is_outdated).map(Schedule::turns)
        else {
            return false;
        };
        let latest_possible = if is_earlier { turns.entered_at(now) } else { usize::MAX };
        self.begin_turn_by_time(turn.max(turns.begun_by(now)).min(latest_possible), now);
        self.look(None);
        turn != self.turn
    }

    /// The kernel enters `__switch_to`, whose first branch has the time `now`. The clock may lag,
    /// but not beyond `latest_time`.
    pub(super) fn pass_switch(&mut self, now: u64, latest_time: impl FnOnce() -> Option<u64>) {
        let is_own = self.owns_switch_until.take().is_some_and(|until| now <= until);
        let next = self.schedule.as_ref().and_then(|it| it.turns().get(self.turn + 1));
        // A switch whose records were lost must not use up the turn of a later one.
        let is_due = |next: &Turn| {
            next.earliest <= now || latest_time().is_none_or(|it| next.earliest <= it)
        };
        if !is_own && next.is_some_and(is_due) {
            self.turn += 1;
            self.now = self.now.max(now);
            self.look(None);
        }
    }

    /// Tracing is off or about to start at `entry`, or the page tables change.
    fn enter(&mut self, now: u64, entry: Option<u64>) {
        self.now = now;
        let Some(schedule) = &self.schedule else { return };
        let turn = schedule.turns().entered_at(now);
        let holds = turn == self.turn
            && (self.view.since..self.view.until.unwrap_or(u64::MAX)).contains(&now)
            && entry.is_none_or(|ip| self.view.space.maps(ip));
        if !holds {
            self.begin_turn_by_time(turn, 0);
            self.look(entry);
        }
    }

    /// The clock says that `turn` has begun. Its visit to `__switch_to` may be still to come while
    /// the switch is not over, and in code that carries the time `stamp`.
    fn begin_turn_by_time(&mut self, turn: usize, stamp: u64) {
        if std::mem::replace(&mut self.turn, turn) != turn {
            let begun = self.schedule.as_ref().and_then(|it| it.turns().get(turn));
            self.owns_switch_until = begun.map(|turn| turn.latest.max(stamp));
        }
    }

    /// Brings the view up to the turn and the time.
    fn look(&mut self, entry: Option<u64>) {
        let Some(schedule) = &self.schedule else { return };
        let mut view = schedule.view(self.turn, self.now, entry, &self.view);
        if self.is_in_guest {
            view.space = schedule.spaces.guest().clone();
            view.generation = None;
        }
        self.has_new_space |= !view.space.is_same_version(&self.view.space);
        self.view = view;
    }
}

/// For an event while tracing is on. A disable belongs to the code before it, however late its time
/// stamp.
#[inline]
fn moves_clock(event: &Event) -> bool {
    !is_disable(event)
}
