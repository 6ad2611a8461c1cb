//! Where in the code each kind of event belongs.

use crate::{
    code::{Class, Role, Shape},
    event::{Event, EventKind},
};

/// The place of an event, while tracing is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::flow) enum Placement {
    /// Before any further instruction.
    AtOnce,
    /// Before the instruction at this address.
    Before(u64),
    /// After the instruction at this address or, without one, after the next that can cause it.
    After(Cause, Option<u64>),
    /// On arriving at this address, or after an instruction that can stop tracing.
    Disable(Option<u64>),
    /// This many instructions after the last anchor.
    Counted(u16),
}

/// The kinds of event that an instruction causes. One instruction causes at most one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::flow) enum Cause {
    Paging,
    Vmcs,
    PtWrite,
    Iret,
    VmEntry,
    Uiret,
    SoftwareInterrupt,
    Syscall,
}

/// A set of [`Cause`]s.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Causes(u8);

impl Causes {
    pub(super) fn with(self, cause: Cause) -> Self {
        Self(self.0 | 1 << cause as u8)
    }

    pub(super) fn contains(self, cause: Cause) -> bool {
        self.0 & 1 << cause as u8 != 0
    }
}

impl Placement {
    pub(super) fn of(event: &Event) -> Self {
        use EventKind as Kind;
        let ip = event.ip;
        match event.kind {
            Kind::Enabled { .. } | Kind::Overflow | Kind::Stop | Kind::Tick => Self::AtOnce,
            Kind::Disabled if event.is_status_update => Self::AtOnce,
            Kind::Disabled => Self::Disable(ip),
            Kind::AsyncBranch { from: at } | Kind::AsyncDisabled { at } => Self::Before(at),
            Kind::Paging { asynchronous: false, .. } => Self::After(Cause::Paging, None),
            Kind::Vmcs { asynchronous: false, .. } => Self::After(Cause::Vmcs, None),
            Kind::PtWrite { .. } => Self::After(Cause::PtWrite, ip),
            Kind::Iret => Self::After(Cause::Iret, ip),
            Kind::VmEntry => Self::After(Cause::VmEntry, ip),
            Kind::Uiret => Self::After(Cause::Uiret, ip),
            Kind::SoftwareInterrupt(_) if ip.is_none() => {
                Self::After(Cause::SoftwareInterrupt, None)
            }
            Kind::Syscall if ip.is_none() => Self::After(Cause::Syscall, None),
            Kind::Trigger { instruction_count: Some(count), .. } if ip.is_none() => {
                Self::Counted(count)
            }
            Kind::Trigger { .. } => Self::AtOnce,
            _ => ip.map_or(Self::AtOnce, Self::Before),
        }
    }

    /// Whether the event comes right after the instruction at `ip`.
    #[inline]
    pub(super) fn follows(self, ip: u64, instruction: Shape) -> bool {
        match self {
            Self::After(_, Some(at)) => at == ip,
            Self::After(cause, None) => cause.fits(instruction),
            Self::Disable(Some(_)) => instruction.class.needs_trace(),
            Self::Disable(None) => {
                instruction.class.needs_trace() || instruction.role == Role::MovToCr3
            }
            Self::AtOnce | Self::Before(_) | Self::Counted(_) => false,
        }
    }
}

impl Cause {
    fn fits(self, instruction: Shape) -> bool {
        let Shape { class, role, .. } = instruction;
        match self {
            Self::Paging => role == Role::MovToCr3 || class.is_far(),
            Self::Vmcs => role == Role::LoadVmcs || class.is_far(),
            Self::PtWrite => class == Class::PtWrite,
            Self::Iret => role == Role::InterruptReturn,
            Self::VmEntry => role == Role::VmEntry,
            Self::Uiret => role == Role::UserInterruptReturn,
            Self::SoftwareInterrupt => role == Role::SoftwareInterrupt,
            Self::Syscall => role == Role::SystemCall,
        }
    }
}
