//! Events: packets joined into what happened, in the order that it happened.
//!
//! Many packets say what happened and leave the address to a later packet. This layer makes one
//! event of both, stamps it with the time, and works around the errata that need no code.
//!
//! ```
//! use libipt::Config;
//! use libipt::event::{EventDecoder, EventKind};
//! use libipt::packet::{CompressedIp::Full, Packet};
//!
//! let mut trace = Vec::new();
//! let ptwrite = Packet::Ptw { payload: 7, wide: false, has_ip: true };
//! for packet in [Packet::Psb, Packet::PsbEnd, ptwrite, Packet::Fup(Full(0x1000))] {
//!     packet.encode(&mut trace)?;
//! }
//!
//! let mut events = EventDecoder::new(trace, &Config::default()).flatten();
//! let event = events.find(|event| !event.is_status_update()).unwrap();
//! assert_eq!(event.kind(), EventKind::PtWrite { payload: 7, wide: false });
//! assert_eq!(event.ip(), Some(0x1000));
//! # Ok::<(), libipt::ErrorKind>(())
//! ```

mod binding;
mod decoder;
mod header;
mod overflow;
mod timing;
mod tracing;

pub use decoder::EventDecoder;
pub(crate) use decoder::Next;
pub use timing::Stamp;
pub(crate) use timing::Timing;

use crate::{
    mode::Mode,
    packet::{Tnt, WakeReason},
};

/// Something that the trace recorded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub(crate) kind: EventKind,
    pub(crate) ip: Option<u64>,
    pub(crate) stamp: Stamp,
    pub(crate) offset: u64,
    pub(crate) is_status_update: bool,
    /// It is the first event of a PSB+ header that lost its PSBEND.
    pub(crate) lacks_psbend: bool,
}

impl Event {
    #[inline]
    pub(crate) fn new(kind: EventKind, ip: Option<u64>, stamp: Stamp, offset: u64) -> Self {
        Self { kind, ip, stamp, offset, is_status_update: false, lacks_psbend: false }
    }

    /// What happened.
    #[inline]
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// Where it happened or, for events that move the flow, where it leads; if the trace says.
    #[inline]
    pub fn ip(&self) -> Option<u64> {
        self.ip
    }

    /// The time-stamp counter, once the trace has had a TSC packet.
    #[inline]
    pub fn time(&self) -> Option<u64> {
        self.stamp.is_absolute.then_some(self.stamp.ticks)
    }

    /// Like [`time`](Self::time), but counted from zero before the first TSC packet.
    #[inline]
    pub fn ticks(&self) -> u64 {
        self.stamp.ticks
    }

    /// The time together with how well it is known.
    #[inline]
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    /// How far the trace had been read: the offset of the packet that gave the event its address
    /// or, if it needed none, of the packet after its own.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// Whether a PSB+ header merely restates this; nothing changed.
    #[inline]
    pub fn is_status_update(&self) -> bool {
        self.is_status_update
    }
}

/// The kinds of [`Event`]. C-states are as encoded: the state's number minus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EventKind {
    /// Branch outcomes. The flow layer uses these up.
    Tnt(Tnt),
    /// A branch target. The flow layer uses these up.
    Tip,
    /// Tracing starts.
    Enabled {
        /// It goes on where it stopped. Only the flow layer can tell.
        resumed: bool,
    },
    /// An instruction stops tracing, such as a system call into a kernel that is not traced.
    Disabled,
    /// An interrupt or exception stops tracing.
    AsyncDisabled {
        /// The instruction that did not run.
        at: u64,
    },
    /// An interrupt, exception or abort moves the flow.
    AsyncBranch {
        /// The instruction that did not run.
        from: u64,
    },
    /// The address space changes.
    Paging {
        /// The new page-table base.
        cr3: u64,
        /// The processor runs a guest.
        non_root: bool,
        /// It is part of an asynchronous branch, not of an instruction.
        asynchronous: bool,
    },
    /// The virtual machine changes.
    Vmcs {
        /// The address of its control structure.
        base: u64,
        /// It is part of an asynchronous branch, not of an instruction.
        asynchronous: bool,
    },
    /// The processor dropped packets. With an address, tracing goes on there.
    Overflow,
    /// The execution mode changes.
    ExecMode(Mode),
    /// Interrupts are enabled or disabled.
    InterruptFlag(bool),
    /// A transaction begins, commits or aborts.
    Transaction {
        /// What follows may still be rolled back.
        speculative: bool,
        /// The transaction was rolled back.
        aborted: bool,
    },
    /// Tracing has stopped in a TraceStop range.
    Stop,
    /// Execution stops.
    ExStop,
    /// An MWAIT enters a sleep state.
    Mwait {
        /// EAX.
        hints: u32,
        /// ECX.
        extensions: u32,
    },
    /// The thread enters a sleep state.
    PowerEntry {
        /// The C-state.
        state: u8,
        /// Its sub-state.
        sub_state: u8,
        /// The hardware decided.
        hardware: bool,
    },
    /// The core leaves a sleep state.
    PowerExit {
        /// The C-state that it left.
        last: u8,
        /// The deepest C-state that it reached.
        deepest: u8,
        /// Why it woke.
        reason: WakeReason,
    },
    /// A PTWRITE instruction ran.
    PtWrite {
        /// Its operand.
        payload: u64,
        /// The operand has eight bytes, not four.
        wide: bool,
    },
    /// The time moved on at a branch; see [`Options::ticks`](crate::flow::Options::ticks).
    Tick,
    /// The ratio of the core clock to the bus clock.
    CoreBusRatio(u8),
    /// Model-specific maintenance data.
    Maintenance(u64),
    /// An interrupt or exception arrives.
    Interrupt {
        /// Its vector.
        vector: u8,
        /// The address of a page fault.
        cr2: Option<u64>,
    },
    /// A return from an interrupt or system call.
    Iret,
    /// A system-management interrupt.
    Smi,
    /// A return from system-management mode.
    Rsm,
    /// A start-up signal with this vector.
    Sipi(u8),
    /// An INIT signal.
    Init,
    /// An entry to a virtual machine.
    VmEntry,
    /// An exit from a virtual machine.
    VmExit {
        /// The vector of the interrupt that caused it.
        vector: Option<u8>,
        /// The exit reason.
        reason: Option<u64>,
        /// The exit qualification.
        qualification: Option<u64>,
    },
    /// The processor shuts down.
    Shutdown,
    /// A user interrupt with this vector.
    UserInterrupt(u8),
    /// A return from a user interrupt.
    Uiret,
    /// A software interrupt with this vector.
    SoftwareInterrupt(u8),
    /// A system call.
    Syscall,
    /// A trigger fired.
    Trigger {
        /// One bit for each trigger that fired.
        triggers: u8,
        /// Triggers fired more than once.
        multiple: bool,
        /// The instructions since the last anchor, if the trace places it that way.
        instruction_count: Option<u16>,
    },
}
