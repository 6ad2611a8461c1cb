//! What functions return: flags, or minus an error code.

use crate::boundary::enum_value;
use libipt::ErrorKind;
use pt_error_code::*;
use std::{
    ffi::{c_char, c_int},
    mem::MaybeUninit,
};

/// A function that fails returns minus one of these.
#[derive(Clone, Copy, PartialEq, strum::FromRepr)]
#[repr(C)]
pub enum pt_error_code {
    pte_ok,
    /// The packets describe no event, or a memory callback has returned zero.
    pte_internal,
    /// An argument is null, too small or out of range.
    pte_invalid,
    /// The decoder has not been synchronised, or no PSB is at that offset.
    pte_nosync,
    /// No packet has this opcode.
    pte_bad_opc,
    /// A packet has an invalid payload.
    pte_bad_packet,
    /// A packet cannot follow those before it.
    pte_bad_context,
    /// The trace has ended.
    pte_eos,
    /// The trace has something else than the code or the caller needs.
    pte_bad_query,
    /// Too many events wait for their address.
    pte_nomem,
    pte_bad_config,
    /// A packet lacks its address, and none has come before it.
    pte_noip,
    /// A packet lacks its address.
    pte_ip_suppressed,
    /// The image has no code at the address.
    pte_nomap,
    /// The bytes are no instruction, or only the start of one.
    pte_bad_insn,
    /// There has been no TSC packet.
    pte_no_time,
    /// There has been no CBR packet.
    pte_no_cbr,
    /// The section cache has no such section.
    pte_bad_image,
    pte_bad_lock,
    pte_not_supported,
    /// A compressed return has no call.
    pte_retstack_empty,
    /// A compressed return is recorded as not taken.
    pte_bad_retcomp,
    /// A PSB+ contradicts the trace before it.
    pte_bad_status_update,
    /// A branch is recorded while tracing is off.
    pte_no_enable,
    /// An event must be fetched first.
    pte_event_ignored,
    pte_overflow,
    /// A file cannot be read.
    pte_bad_file,
    /// The processor is not known.
    pte_bad_cpu,
}

/// What a decoder that has succeeded says about its state after the call.
#[repr(C)]
pub enum pt_status_flag {
    /// An event is due before anything else.
    pts_event_pending = 1,
    /// Tracing is off, or the query's answer has no address.
    pts_ip_suppressed = 2,
    /// The trace is used up.
    pts_eos = 4,
}

/// A negative result.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Failure(pub(crate) c_int);

pub(crate) type Outcome = Result<c_int, Failure>;

/// The result of `body` as C has it.
#[inline(always)]
pub(crate) fn status(body: impl FnOnce() -> Outcome) -> c_int {
    body().unwrap_or_else(|failure| failure.0)
}

/// An argument that must not be null.
#[inline(always)]
pub(crate) fn required<T>(argument: Option<T>) -> Result<T, Failure> {
    argument.ok_or(pte_invalid.into())
}

impl pt_status_flag {
    pub(crate) fn when(self, is_set: bool) -> c_int {
        if is_set { self as c_int } else { 0 }
    }
}

impl From<pt_error_code> for Failure {
    #[inline(always)]
    fn from(code: pt_error_code) -> Self {
        Self(-(code as c_int))
    }
}

impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        Self::from(match kind {
            ErrorKind::Truncated => pte_eos,
            ErrorKind::UnknownOpcode(_) => pte_bad_opc,
            ErrorKind::BadPacket => pte_bad_packet,
            ErrorKind::BadContext | ErrorKind::MissingPsbEnd => pte_bad_context,
            ErrorKind::OutOfSync => pte_nosync,
            ErrorKind::TooManyWaitingEvents => pte_nomem,
            ErrorKind::NoIp => pte_noip,
            ErrorKind::IpSuppressed => pte_ip_suppressed,
            ErrorKind::BadStatusUpdate => pte_bad_status_update,
            ErrorKind::NotEnabled => pte_no_enable,
            ErrorKind::NoCrystalRatio => pte_bad_config,
            ErrorKind::NoCalibration => pte_no_time,
            // libipt has no code for a loop that never reaches the next event, as it hangs there.
            ErrorKind::Mismatch { .. } | ErrorKind::EndlessLoop { .. } => pte_bad_query,
            ErrorKind::NoCode { .. } => pte_nomap,
            ErrorKind::BadInstruction { .. } => pte_bad_insn,
            ErrorKind::ReturnStackEmpty => pte_retstack_empty,
            ErrorKind::BadCompressedReturn => pte_bad_retcomp,
            _ => pte_internal,
        })
    }
}

/// A static text for the positive `code`.
///
/// # Safety
/// `code` must be set, to any number.
#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn pt_errstr(code: MaybeUninit<pt_error_code>) -> *const c_char {
    // SAFETY: C has no way to pass an argument without a value.
    let code = pt_error_code::from_repr(unsafe { enum_value(&code) });
    // gdb prints these, so they are libipt's.
    let text = code.map_or(c"internal error.", |code| match code {
        pte_ok => c"OK",
        pte_internal => c"internal error",
        pte_invalid => c"invalid argument",
        pte_nosync => c"decoder out of sync",
        pte_bad_opc => c"unknown opcode",
        pte_bad_packet => c"unknown packet",
        pte_bad_context => c"unexpected packet context",
        pte_eos => c"reached end of trace stream",
        pte_bad_query => c"trace stream does not match query",
        pte_nomem => c"out of memory",
        pte_bad_config => c"bad configuration",
        pte_noip => c"no ip",
        pte_ip_suppressed => c"ip has been suppressed",
        pte_nomap => c"no memory mapped at this address",
        pte_bad_insn => c"unknown instruction",
        pte_no_time => c"no timing information",
        pte_no_cbr => c"no core:bus ratio",
        pte_bad_image => c"bad image",
        pte_bad_lock => c"locking error",
        pte_not_supported => c"not supported",
        pte_retstack_empty => c"compressed return without call",
        pte_bad_retcomp => c"bad compressed return",
        pte_bad_status_update => c"bad status update",
        pte_no_enable => c"expected tracing enabled event",
        pte_event_ignored => c"event ignored",
        pte_overflow => c"overflow",
        pte_bad_file => c"bad file",
        pte_bad_cpu => c"unknown cpu",
    });
    text.as_ptr()
}
