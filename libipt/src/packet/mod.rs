//! Packets: parsing, encoding, and finding the PSB packets at which decoding can start.
//!
//! ```
//! use libipt::Errata;
//! use libipt::packet::{Packet, PacketReader};
//!
//! let mut trace = vec![0xff, 0xff]; // the tail of something older
//! for packet in [Packet::Psb, Packet::Tsc(0x1000), Packet::PsbEnd] {
//!     packet.encode(&mut trace)?;
//! }
//!
//! let mut reader = PacketReader::new(trace, Errata::empty());
//! assert_eq!(reader.sync_forward(), Some(2));
//! assert_eq!(reader.read()?, Some(Packet::Psb));
//! assert_eq!(reader.read()?, Some(Packet::Tsc(0x1000)));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod encode;
mod ip;
mod parse;
mod reader;
mod sync;

pub use ip::{CompressedIp, LastIp};
pub use parse::Parser;
pub use reader::PacketReader;

/// The bytes of a PSB packet.
pub(crate) const PSB: [u8; 16] =
    *b"\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82\x02\x82";

/// No packet is longer than this.
pub const MAX_PACKET_SIZE: usize = PSB.len();

/// The outcomes of conditional branches and compressed returns.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tnt {
    /// One bit a branch, set if it was taken. The oldest is the highest of the `len` low bits.
    pub bits: u64,
    /// How many outcomes there are.
    pub len: u8,
}

impl Tnt {
    /// The outcomes, oldest first.
    pub fn outcomes(self) -> impl Iterator<Item = bool> {
        (0..self.len.min(64)).rev().map(move |index| self.bits >> index & 1 != 0)
    }
}

bitflags::bitflags! {
    /// Why a core left its sleep state.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct WakeReason: u8 {
        /// An interrupt arrived.
        const INTERRUPT = 1 << 0;
        /// A monitored address was written.
        const STORE = 1 << 2;
        /// The hardware decided.
        const AUTONOMOUS = 1 << 3;
    }
}

/// A packet, named as in Intel's manual. C-states are as encoded: the state's number minus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Packet {
    /// Padding.
    Pad,
    /// A point at which decoding can start; opens the PSB+ header.
    Psb,
    /// Closes the PSB+ header.
    PsbEnd,
    /// The processor dropped packets.
    Ovf,
    /// Tracing stopped in a TraceStop range.
    Stop,
    /// One to six branch outcomes.
    Tnt8(Tnt),
    /// One to 47 branch outcomes.
    Tnt64(Tnt),
    /// The target of a branch.
    Tip(CompressedIp),
    /// Tracing is enabled at this address.
    TipPge(CompressedIp),
    /// Tracing is disabled on the way to this address.
    TipPgd(CompressedIp),
    /// The address at which an event happened.
    Fup(CompressedIp),
    /// The execution mode.
    ModeExec {
        /// CS.L: 64-bit code.
        cs_l: bool,
        /// CS.D: 32-bit code.
        cs_d: bool,
        /// RFLAGS.IF: interrupts are enabled.
        interrupts: bool,
    },
    /// The state of transactional execution.
    ModeTsx {
        /// A transaction is in progress.
        in_transaction: bool,
        /// A transaction was aborted.
        aborted: bool,
    },
    /// The address space.
    Pip {
        /// The page-table base, without its low five bits.
        cr3: u64,
        /// The processor runs a guest.
        non_root: bool,
    },
    /// The address of the virtual machine control structure.
    Vmcs(u64),
    /// The low 56 bits of the time-stamp counter.
    Tsc(u64),
    /// Relates the preceding TSC packet to the crystal clock.
    Tma {
        /// The low 16 bits of the crystal clock.
        ctc: u16,
        /// TSC ticks since the crystal clock's last tick (9 bits).
        fast_counter: u16,
    },
    /// Eight bits of the crystal clock.
    Mtc(u8),
    /// Core cycles since the last CYC packet.
    Cyc(u64),
    /// The ratio of the core clock to the bus clock.
    Cbr(u8),
    /// Model-specific maintenance data.
    Mnt(u64),
    /// Execution stopped.
    ExStop {
        /// A FUP follows.
        has_ip: bool,
    },
    /// The operands of an MWAIT that entered a sleep state.
    Mwait {
        /// EAX.
        hints: u32,
        /// ECX.
        extensions: u32,
    },
    /// The thread enters a sleep state.
    Pwre {
        /// The C-state (4 bits).
        state: u8,
        /// Its sub-state (4 bits).
        sub_state: u8,
        /// The hardware decided.
        hardware: bool,
    },
    /// The core leaves a sleep state.
    Pwrx {
        /// The C-state that it left (4 bits).
        last: u8,
        /// The deepest C-state that it reached (4 bits).
        deepest: u8,
        /// Why it woke.
        reason: WakeReason,
    },
    /// The operand of a PTWRITE.
    Ptw {
        /// The value.
        payload: u64,
        /// It has eight bytes, not four.
        wide: bool,
        /// A FUP follows.
        has_ip: bool,
    },
    /// A control-flow event of event tracing.
    Cfe {
        /// The type of event (5 bits).
        kind: u8,
        /// The vector, for the types that have one.
        vector: u8,
        /// A FUP follows.
        has_ip: bool,
    },
    /// Data for the next CFE packet.
    Evd {
        /// The type of data (5 bits).
        kind: u8,
        /// The value.
        payload: u64,
    },
    /// A trigger fired.
    Trig {
        /// One bit for each trigger that fired.
        triggers: u8,
        /// A FUP follows.
        has_ip: bool,
        /// Triggers fired more than once.
        multiple: bool,
        /// The instructions since the last anchor.
        instruction_count: Option<u16>,
    },
    /// Opens a block of PEBS data.
    Bbp {
        /// The type of block (5 bits).
        kind: u8,
        /// Its items have eight bytes, not four.
        wide: bool,
    },
    /// An item in a block of PEBS data.
    Bip {
        /// Which item it is (5 bits).
        id: u8,
        /// The value.
        payload: u64,
        /// It has eight bytes, not four.
        wide: bool,
    },
    /// Closes the blocks of PEBS data.
    Bep {
        /// A FUP follows.
        has_ip: bool,
    },
    /// A TMA packet that [`Errata::SKZ84`](crate::Errata::SKZ84) ruined.
    CorruptTma,
}

impl Packet {
    /// Whether this is a TSC, TMA, MTC, CYC or CBR packet.
    #[inline]
    pub fn is_timing(&self) -> bool {
        matches!(self, Self::Tsc(_) | Self::Tma { .. } | Self::Mtc(_) | Self::Cyc(_) | Self::Cbr(_))
    }
}
