//! How a thread's trace ends.
//!
//! An instruction that faults never completes, so no block has it. Only the event with which the
//! thread enters the kernel names it.

use super::interrupted_ip;
use crate::CodeSpace;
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
    pub(super) tsc: Option<u64>,
    /// A branch has led to that instruction, and no code is mapped there.
    pub(super) is_wild: bool,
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
