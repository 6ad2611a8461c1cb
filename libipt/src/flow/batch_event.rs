//! What a run goes on through, besides branches: visits to the kernel, PTWRITEs and timing packets.

use crate::event::EventKind;

/// An MTC or CYC packet of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub(super) struct TimingPacket {
    pub(super) offset: u16,
    /// The TNT bits and [listed packets](BatchEvent::listed) before it. Only known where the time
    /// is marked.
    pub(super) rank: u16,
}

/// A place between two packets of a batch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Boundary {
    pub(super) offset: u16,
    /// What the addresses in later packets are compressed against.
    pub(super) last_ip: u64,
}

/// An event between two branches of a batch, after which tracing is on: a PTWRITE, an interrupt
/// into traced code, or a disable together with the enable that follows it.
///
/// All offsets count from the start of the batch. It is packed, as there can be one for every few
/// branches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct BatchEvent {
    pub(super) kind: Kind,
    /// The address at which the flow was interrupted, or the payload.
    pub(super) data: u64,
    /// Its [address](crate::event::Event::ip), if it has one.
    pub(super) ip: u64,
    pub(super) has_ip: bool,
    /// Its [offset](crate::event::Event::offset).
    pub(super) offset: u16,
    /// The offset of the packet that completes it, and so has its time.
    pub(super) completed_at: u16,
    /// The offset of its last packet.
    pub(super) last_at: u16,
    /// The [`Boundary`] before its first packet and that after its last.
    pub(super) bounds: [u16; 2],
    pub(super) last_ips: [u64; 2],
    /// The TNT bits before it.
    pub(super) bits: u16,
    /// The TIPs and events before it.
    pub(super) tips: u16,
    /// The TNT bits and TIPs before it.
    pub(super) branches: u16,
    /// How many packets it has, without PAD and timing packets.
    pub(super) listed: u8,
    /// Only known once a run has come past it.
    pub(super) passage: Passage,
}

/// The kinds of [`BatchEvent`], which are named after their [`EventKind`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Disabled,
    AsyncDisabled,
    AsyncBranch,
    PtWrite { wide: bool },
}

/// How a run came past an event.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Passage {
    /// The transitions of the run before the event.
    pub(super) transitions: u16,
    /// Instructions ran between the last branch and the event. They are the last of those
    /// transitions.
    pub(super) has_block: bool,
    /// Tracing went on where it had stopped.
    pub(super) resumed: bool,
}

impl BatchEvent {
    #[inline]
    pub(super) fn kind(&self) -> EventKind {
        match self.kind {
            Kind::Disabled => EventKind::Disabled,
            Kind::AsyncDisabled => EventKind::AsyncDisabled { at: self.data },
            Kind::AsyncBranch => EventKind::AsyncBranch { from: self.data },
            Kind::PtWrite { wide } => EventKind::PtWrite { payload: self.data, wide },
        }
    }

    #[inline]
    pub(super) fn ip(&self) -> Option<u64> {
        self.has_ip.then_some(self.ip)
    }

    #[inline]
    pub(super) fn before(&self) -> Boundary {
        Boundary { offset: self.bounds[0], last_ip: self.last_ips[0] }
    }

    #[inline]
    pub(super) fn after(&self) -> Boundary {
        Boundary { offset: self.bounds[1], last_ip: self.last_ips[1] }
    }

    /// The offset of the TIP.PGE that follows a disable.
    #[inline]
    pub(super) fn enabled_at(&self) -> Option<u16> {
        matches!(self.kind, Kind::Disabled | Kind::AsyncDisabled).then_some(self.last_at)
    }

    /// Where the flow goes on, unless that is the next instruction.
    #[inline]
    pub(super) fn target(&self) -> Option<u64> {
        self.enters_kernel().then_some(self.after().last_ip)
    }

    /// Whether the kernel runs in it.
    #[inline]
    pub(super) fn enters_kernel(&self) -> bool {
        !matches!(self.kind, Kind::PtWrite { .. })
    }
}
