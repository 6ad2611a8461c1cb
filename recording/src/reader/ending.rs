//! How a thread's trace ends, and so which instruction faulted.
//!
//! An instruction that faults never completes, so no block has it. Only the event with which the
//! thread enters the kernel names it. An interrupt makes the same event, and a trace has no signals.
//! What tells a crash is that the thread never came back, and was the first of its process to exit.

use super::{Selection, interrupted_ip};
use crate::{
    CodeSpace,
    perf::{PerfData, history::Exit},
};
use foldhash::{HashMap, HashSet};
use libipt::{
    code::{Class, Instruction, MAX_INSTRUCTION_SIZE, Mode},
    event::{Event, EventKind},
    flow::{Block, Decoder, Transition},
    image::AddressSpace,
};

/// How many instructions are searched for a [silent recursion](Ending::is_in_silent_recursion).
const LONGEST_ROUND: usize = 1000;
/// `ud2`, `ud1`, `ud0`, `hlt` and `int3`, which compilers put where nothing is to follow.
const TRAPS: [&[u8]; 5] = [&[0x0f, 0x0b], &[0x0f, 0xb9], &[0x0f, 0xff], &[0xf4], &[0xcc]];

/// Where a thread is after the last that it did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The instruction at this address ran last.
    After(u64),
    /// The same, and that is a system call or a trap.
    SystemCall(u64),
    /// An interrupt or a fault came before the instruction at this address completed.
    Before(u64),
}

impl Stop {
    /// The address of the instruction.
    pub fn ip(self) -> u64 {
        let (Self::After(ip) | Self::SystemCall(ip) | Self::Before(ip)) = self;
        ip
    }
}

/// Follows one thread to its [`Stop`].
///
/// The methods that take a step say whether it was the thread's own: one of user code or, for a
/// thread that has run none, of the kernel.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ending {
    /// Where it is in user code.
    pub user: Option<Stop>,
    /// Where it is in the kernel, if that is traced and has run since.
    pub kernel: Option<Stop>,
    /// Trace was lost after the stop, so the thread may have gone on.
    pub is_cut_off: bool,
    /// That of the last user code.
    mode: Option<Mode>,
    /// The TSC of a stop [before](Stop::Before) an instruction of user code.
    tsc: Option<u64>,
    /// A branch has led to that instruction, and no code is mapped there.
    is_wild: bool,
    /// It has gone on into a kernel whose code is missing, so errors hide no user code.
    is_in_unknown_kernel: bool,
}

/// Whether `ip` lies in the kernel's half of the address space.
pub fn is_kernel_address(ip: u64) -> bool {
    ip >> 63 != 0
}

impl Ending {
    /// The thread has run `block`.
    #[inline]
    pub fn block(&mut self, block: &Block) -> bool {
        if block.instruction_count() == 0 {
            return false;
        }
        let ip = block.last_ip();
        if is_kernel_address(ip) {
            return self.stop_in_kernel(Stop::After(ip));
        }
        let is_call = block.last_class() == Class::FarCall;
        let user = Some(if is_call { Stop::SystemCall(ip) } else { Stop::After(ip) });
        *self = Self { user, mode: Some(block.mode()), ..Self::default() };
        true
    }

    fn stop_in_kernel(&mut self, stop: Stop) -> bool {
        self.kernel = Some(stop);
        self.is_cut_off &= self.user.is_some();
        self.user.is_none()
    }

    /// It has run `transitions`, without an event among them.
    #[inline]
    pub fn run(&mut self, transitions: &[Transition], decoder: &Decoder) -> bool {
        let has_user_code =
            |&it: &Transition| decoder.blocks(it).any(|it| !is_kernel_address(it.last_ip()));
        // Only the last block of user code matters, and the last of all.
        let last_in_user = transitions.iter().copied().rfind(has_user_code);
        let relevant = last_in_user.into_iter().chain(transitions.last().copied());
        relevant
            .flat_map(|it| decoder.blocks(it))
            .fold(false, |is_own, it| self.block(&it) | is_own)
    }

    /// `event` has happened to it in `space`.
    pub fn event(&mut self, event: &Event, space: &CodeSpace) -> bool {
        self.is_cut_off |= event.kind() == EventKind::Overflow;
        let Some(at) = interrupted_ip(event) else { return false };
        let follows_branch = matches!(self.user, Some(Stop::After(_))) && !self.is_cut_off;
        // A wild jump to an address of the kernel faults there, and is still a step of user code.
        if is_kernel_address(at) && !(follows_branch && self.kernel.is_none()) {
            return self.stop_in_kernel(Stop::Before(at));
        }
        let has_code = |ip| space.locate(ip).is_some_and(|it| it.file.bytes().is_some());
        let handler = event.ip().filter(|&ip| ip != at && is_kernel_address(ip));
        *self = Self {
            user: Some(Stop::Before(at)),
            mode: self.mode,
            tsc: event.time(),
            is_wild: follows_branch && space.locate(at).is_none(),
            is_in_unknown_kernel: handler.is_some_and(|ip| !has_code(ip)),
            ..Self::default()
        };
        true
    }

    /// Some of what it did next is lost.
    pub fn lose(&mut self) {
        self.is_cut_off |= !self.is_in_unknown_kernel;
    }

    /// The address of the instruction of user code that did not complete, if the trace ends so.
    pub fn pending(&self) -> Option<u64> {
        if let Some(Stop::Before(at)) = self.user { Some(at) } else { None }
    }

    /// The instruction at `ip` in `space`, in the mode that the thread has.
    pub fn instruction(&self, ip: u64, space: &CodeSpace) -> Option<Instruction> {
        let mut bytes = [0; MAX_INSTRUCTION_SIZE];
        let size = space.image().read(AddressSpace::default(), ip, &mut bytes);
        Instruction::decode(&bytes[..size], ip, self.mode.unwrap_or(Mode::Bits64)).ok()
    }

    /// Whether the pending instruction leads back to itself through calls, and through no branch
    /// that leaves a packet. A trace then shows only the first round.
    pub fn is_in_silent_recursion(&self, space: &CodeSpace) -> bool {
        let Some(start) = self.pending() else { return false };
        let (mut ip, mut has_called) = (start, false);
        for _ in 0..LONGEST_ROUND {
            let Some(instruction) = self.instruction(ip, space) else { break };
            let is_trap = TRAPS.iter().any(|trap| instruction.bytes().starts_with(trap));
            has_called |= instruction.class() == Class::Call;
            ip = match (instruction.class(), instruction.target()) {
                (Class::Call | Class::Jump, Some(target)) => target,
                (Class::Other, _) if !is_trap => instruction.end(),
                _ => break,
            };
            if ip == start {
                return has_called;
            }
        }
        false
    }
}

/// When the threads of a recording ended.
#[derive(Clone, Debug, Default)]
pub struct Exits {
    /// In order of time.
    exits: Vec<Exit>,
    /// For each thread id: the index of its last exit, and of the one before that in its process.
    by_thread: HashMap<u32, (usize, Option<usize>)>,
}

impl Exits {
    /// Those that a reader of `selection` comes to, in `data` or else in a raw trace.
    pub fn new(data: Option<&PerfData>, selection: &Selection) -> Self {
        // A thread may have gone on after the window, or on another CPU.
        let Some(data) = data.filter(|_| selection.cpus.is_empty()) else { return Self::default() };
        let is_seen = |it: &&Exit| selection.to.is_none_or(|to| (1..=to).contains(&it.tsc));
        let exits = Vec::from_iter(data.0.history.exits.iter().filter(is_seen).copied());
        let mut latest = HashMap::default();
        let indexed = exits.iter().enumerate();
        let by_thread = indexed.map(|(index, it)| (it.tid, (index, latest.insert(it.pid, index))));
        Self { by_thread: by_thread.collect(), exits }
    }

    /// Whether the thread `tid` has ended.
    pub fn contains(&self, tid: Option<u32>) -> bool {
        tid.is_some_and(|tid| self.by_thread.contains_key(&tid))
    }

    /// The first thread of its process to end after the thread `tid` stopped, if that one has ended.
    /// Those that a crash or an `exit` takes along mostly end after the one that caused it.
    pub fn first_after(&self, tid: u32, ending: &Ending) -> Option<u32> {
        let &(_, before) = self.by_thread.get(&tid)?;
        let is_after = |it: &&Exit| ending.tsc.is_some_and(|stop| stop <= it.tsc);
        Some(self.back_from(before).take_while(is_after).last().map_or(tid, |it| it.tid))
    }

    /// The exit with this `index`, and those before it in its process, as far as no id was reused.
    fn back_from(&self, index: Option<usize>) -> impl Iterator<Item = &Exit> {
        let before = |&index: &usize| {
            let &(last, before) = self.by_thread.get(&self.exits[index].tid)?;
            before.filter(|_| last == index)
        };
        std::iter::successors(index, before).map(|index| &self.exits[index])
    }

    /// For each of `threads`, whether it died at its [pending](Ending::pending) instruction: by a
    /// fault or, which looks the same, by a signal from elsewhere.
    pub fn faults(&self, threads: &[(Option<u32>, Ending)]) -> Vec<bool> {
        // By process: the most likely thread. Without time, that is the earliest to end.
        let mut suspects = HashMap::default();
        let mut faults = vec![false; threads.len()];
        let in_calls = threads.iter().filter(|it| matches!(it.1.user, Some(Stop::SystemCall(_))));
        let in_calls = HashSet::from_iter(in_calls.filter_map(|it| it.0));
        for (index, (tid, ending)) in threads.iter().enumerate() {
            if ending.pending().is_none() || ending.is_cut_off {
                continue;
            }
            faults[index] = ending.is_wild;
            let Some(&(exit, before)) = tid.and_then(|tid| self.by_thread.get(&tid)) else {
                continue;
            };
            let is_first = match ending.tsc {
                Some(stop) => before.is_none_or(|it| self.exits[it].tsc < stop),
                // Other threads may have finished long before. The main one seldom does so alone.
                None => {
                    self.back_from(before).all(|it| it.tid != it.pid && in_calls.contains(&it.tid))
                }
            };
            if is_first && !self.exits[exit].precedes_exec || ending.is_wild {
                let rank = (!ending.is_wild, exit, index);
                let best = suspects.entry(self.exits[exit].pid).or_insert(rank);
                *best = rank.min(*best);
            }
        }
        suspects.into_values().for_each(|(.., index)| faults[index] = true);
        faults
    }
}
