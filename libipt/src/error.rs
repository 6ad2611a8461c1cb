//! What can go wrong while decoding.

use std::fmt;

/// A decoding error and where it happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error {
    pub(crate) offset: u64,
    pub(crate) kind: ErrorKind,
    pub(crate) ip: Option<u64>,
    pub(crate) phase: Phase,
    pub(crate) is_consequence: bool,
}

/// What the decoder was doing when it met an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Following the trace.
    Decode,
    /// Starting at a PSB.
    Sync,
    /// Looking for a known address after an earlier error.
    Resync,
}

impl Error {
    pub(crate) fn at(offset: u64, kind: ErrorKind) -> Self {
        Self { offset, kind, ip: None, phase: Phase::Decode, is_consequence: false }
    }

    /// The decoder's position in the trace.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What the decoder was doing.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// How far the walk through the code had come, if it had begun: the address that libipt's
    /// ptxed shows. Where one address is to blame, [`kind`](Self::kind) holds it.
    pub fn ip(&self) -> Option<u64> {
        self.ip
    }

    /// Whether an earlier error or overflow explains this one: it is a compressed return, and its
    /// call may lie in what was lost since the last PSB. It is then no sign of wrong code.
    pub fn is_consequence(&self) -> bool {
        self.is_consequence
    }
}

/// What a branch can ask of the trace, or what the trace can offer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Query {
    /// Taken or not taken: a TNT bit.
    Outcome,
    /// A target address: a TIP packet.
    Target,
    /// A TNT bit or a TIP packet, as a near return takes.
    Return,
    /// An event that is no branch, such as an interrupt.
    Event,
    /// Nothing: the trace ends or is damaged here.
    Nothing,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The trace ends inside a packet.
    Truncated,
    /// No packet starts with these bytes; holds the first that does not fit.
    UnknownOpcode(u8),
    /// A known packet with a payload that is reserved or does not fit here.
    BadPacket,
    /// A packet that cannot follow those before it.
    BadContext,
    /// A sequence of packets that describes no event.
    BadEvent,
    /// The decoder is not at a packet boundary that it can trust.
    OutOfSync,
    /// More events wait for a later packet than hardware ever leaves waiting.
    TooManyWaitingEvents,
    /// A packet lacks its address, and none was seen since the last reset.
    NoIp,
    /// A packet lacks its address.
    IpSuppressed,
    /// A PSB+ header contradicts the state that decoding has reached.
    BadStatusUpdate,
    /// A branch was recorded while tracing is off.
    NotEnabled,
    /// Time needs the ratio of the TSC to the crystal clock, which is not configured.
    NoCrystalRatio,
    /// A CYC packet came before cycles were calibrated.
    NoCalibration,
    /// The code and the trace disagree about the branch at `ip`.
    Mismatch {
        /// The address of the branch.
        ip: u64,
        /// What the branch needs.
        needed: Query,
        /// What comes next in the trace.
        found: Query,
    },
    /// The image has no code at `ip`.
    NoCode {
        /// The address that the trace reached.
        ip: u64,
    },
    /// The bytes at `ip` are no instruction, or only the start of one.
    BadInstruction {
        /// The address of the first byte.
        ip: u64,
    },
    /// The code loops through `ip` for ever, without reaching the next event.
    EndlessLoop {
        /// An address in the loop.
        ip: u64,
    },
    /// A compressed return has no call to return to.
    ReturnStackEmpty,
    /// A return met a TNT bit that says "not taken".
    BadCompressedReturn,
    /// A PSB+ header lost its PSBEND. Decoding goes on right after the header. Only a decoder that
    /// resynchronises on errors reports this; for others it is [`BadContext`](Self::BadContext).
    MissingPsbEnd,
}

impl ErrorKind {
    /// The fixed text that the tools of Intel's libipt print for this kind of error.
    pub fn libipt_message(&self) -> &'static str {
        match self {
            Self::Truncated => "reached end of trace stream",
            Self::UnknownOpcode(_) => "unknown opcode",
            Self::BadPacket => "unknown packet",
            Self::BadContext => "unexpected packet context",
            Self::BadEvent => "internal error",
            Self::OutOfSync => "decoder out of sync",
            Self::TooManyWaitingEvents => "out of memory",
            Self::NoIp => "no ip",
            Self::IpSuppressed => "ip has been suppressed",
            Self::BadStatusUpdate => "bad status update",
            Self::NotEnabled => "expected tracing enabled event",
            Self::NoCrystalRatio => "bad configuration",
            Self::NoCalibration => "no calibration",
            Self::Mismatch { .. } => "trace stream does not match query",
            Self::NoCode { .. } => "no memory mapped at this address",
            Self::BadInstruction { .. } => "unknown instruction",
            // libipt hangs here, so it has no text of its own.
            Self::EndlessLoop { .. } => "endless loop",
            Self::ReturnStackEmpty => "compressed return without call",
            Self::BadCompressedReturn => "bad compressed return",
            // libipt does not tell this from other packets out of place.
            Self::MissingPsbEnd => "psb header without psbend",
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Outcome => "a taken/not-taken bit",
            Self::Target => "a branch target",
            Self::Return => "a return",
            Self::Event => "an event",
            Self::Nothing => "nothing",
        })
    }
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Truncated => f.write_str("trace ends inside a packet"),
            Self::UnknownOpcode(byte) => write!(f, "no packet has the opcode {byte:#04x}"),
            Self::BadPacket => f.write_str("packet has an invalid payload"),
            Self::BadContext => f.write_str("packet cannot follow those before it"),
            Self::BadEvent => f.write_str("packets describe no valid event"),
            Self::OutOfSync => f.write_str("decoder is out of step with the trace"),
            Self::TooManyWaitingEvents => f.write_str("too many events wait for their address"),
            Self::NoIp | Self::IpSuppressed => f.write_str("packet lacks its address"),
            Self::BadStatusUpdate => f.write_str("PSB+ contradicts the trace before it"),
            Self::NotEnabled => f.write_str("branch recorded while tracing is off"),
            Self::NoCrystalRatio => f.write_str("the TSC to crystal clock ratio is not set"),
            Self::NoCalibration => f.write_str("cycles are not calibrated yet"),
            Self::Mismatch { ip, needed, found } => {
                write!(f, "the code at {ip:#x} needs {needed}, but the trace has {found}")
            }
            Self::NoCode { ip } => {
                write!(f, "no code at {ip:#x}; is a library missing from the image?")
            }
            Self::BadInstruction { ip } => write!(f, "the bytes at {ip:#x} are no instruction"),
            Self::EndlessLoop { ip } => {
                write!(f, "the loop at {ip:#x} never reaches the next event")
            }
            Self::ReturnStackEmpty => f.write_str("compressed return without a call"),
            Self::BadCompressedReturn => f.write_str("return recorded as not taken"),
            Self::MissingPsbEnd => f.write_str("a PSB+ header lost its PSBEND"),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "trace offset {:#x}: {}", self.offset, self.kind)
    }
}

impl std::error::Error for ErrorKind {}
impl std::error::Error for Error {}
