//! Events.

use super::{Bits, pt_exec_mode};
use crate::boundary::Plain;

/// Each has the member of `pt_event_variant` with the same name, but for `ptev_stop`.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_event_type {
    /// Tracing starts.
    ptev_enabled,
    /// An instruction stops tracing.
    ptev_disabled,
    /// An interrupt or exception stops tracing.
    ptev_async_disabled,
    /// An interrupt, exception or abort moves the flow.
    ptev_async_branch,
    /// An instruction changes the page tables.
    ptev_paging,
    ptev_async_paging,
    /// The processor has dropped packets.
    ptev_overflow,
    ptev_exec_mode,
    /// A transaction begins, commits or aborts.
    ptev_tsx,
    /// Tracing has stopped in a TraceStop range.
    ptev_stop,
    /// An instruction changes the virtual machine.
    ptev_vmcs,
    ptev_async_vmcs,
    ptev_exstop,
    ptev_mwait,
    ptev_pwre,
    ptev_pwrx,
    ptev_ptwrite,
    /// The time has moved; see `enable_tick_events`.
    ptev_tick,
    ptev_cbr,
    ptev_mnt,
    /// Only the event decoder yields this and the next.
    ptev_tip,
    ptev_tnt,
    /// The interrupt flag changes; see `enable_iflags_events`.
    ptev_iflags,
    ptev_interrupt,
    ptev_iret,
    ptev_smi,
    ptev_rsm,
    ptev_sipi,
    ptev_init,
    ptev_vmentry,
    ptev_vmexit,
    ptev_shutdown,
    ptev_uintr,
    ptev_uiret,
    ptev_trig,
    ptev_swintr,
    ptev_syscall,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_ip {
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_enabled {
    pub ip: u64,
    /// Tracing goes on where it had stopped. Only the instruction and block decoders can tell.
    /// cbindgen:bitfield=1
    pub resumed: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_async_disabled {
    /// The instruction that did not run.
    pub at: u64,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_async_branch {
    /// The instruction that did not run.
    pub from: u64,
    pub to: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_paging {
    pub cr3: u64,
    /// cbindgen:bitfield=1
    pub non_root: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_async_paging {
    pub cr3: u64,
    /// cbindgen:bitfield=1
    pub non_root: Bits,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_exec_mode {
    pub mode: pt_exec_mode,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_tsx {
    pub ip: u64,
    /// cbindgen:bitfield=1, aborted: 1
    pub speculative: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_vmcs {
    pub base: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_async_vmcs {
    pub base: u64,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_mwait {
    pub ip: u64,
    pub hints: u32,
    pub ext: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_pwre {
    pub state: u8,
    pub sub_state: u8,
    /// cbindgen:bitfield=1
    pub hw: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_pwrx {
    pub last: u8,
    pub deepest: u8,
    /// cbindgen:bitfield=1, store: 1, autonomous: 1
    pub interrupt: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_ptwrite {
    pub ip: u64,
    /// In bytes.
    pub size: u8,
    pub payload: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_cbr {
    pub ratio: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_mnt {
    pub payload: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_tnt {
    /// The oldest outcome is bit `size - 1`.
    pub bits: u64,
    pub size: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_iflags {
    /// cbindgen:bitfield=1
    pub iflag: Bits,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_interrupt {
    /// cbindgen:bitfield=1
    pub has_cr2: Bits,
    pub vector: u8,
    pub cr2: u64,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_sipi {
    pub vector: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_vector {
    pub vector: u8,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_vmexit {
    /// cbindgen:bitfield=1, has_vmxr: 1, has_vmxq: 1
    pub has_vector: Bits,
    pub vector: u8,
    /// The exit reason and the exit qualification.
    pub vmxr: u64,
    pub vmxq: u64,
    pub ip: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_event_trig {
    pub trbv: u8,
    pub icnt: u16,
    pub ip: u64,
    /// cbindgen:bitfield=1
    pub mult: Bits,
}

#[repr(C)]
pub union pt_event_variant {
    pub enabled: pt_event_enabled,
    pub disabled: pt_event_ip,
    pub async_disabled: pt_event_async_disabled,
    pub async_branch: pt_event_async_branch,
    pub paging: pt_event_paging,
    pub async_paging: pt_event_async_paging,
    pub overflow: pt_event_ip,
    pub exec_mode: pt_event_exec_mode,
    pub tsx: pt_event_tsx,
    pub vmcs: pt_event_vmcs,
    pub async_vmcs: pt_event_async_vmcs,
    pub exstop: pt_event_ip,
    pub mwait: pt_event_mwait,
    pub pwre: pt_event_pwre,
    pub pwrx: pt_event_pwrx,
    pub ptwrite: pt_event_ptwrite,
    pub tick: pt_event_ip,
    pub cbr: pt_event_cbr,
    pub mnt: pt_event_mnt,
    pub tip: pt_event_ip,
    pub tnt: pt_event_tnt,
    pub iflags: pt_event_iflags,
    pub interrupt: pt_event_interrupt,
    pub iret: pt_event_ip,
    pub smi: pt_event_ip,
    pub rsm: pt_event_ip,
    pub sipi: pt_event_sipi,
    pub init: pt_event_ip,
    pub vmentry: pt_event_ip,
    pub vmexit: pt_event_vmexit,
    pub shutdown: pt_event_ip,
    pub uintr: pt_event_vector,
    pub uiret: pt_event_ip,
    pub trig: pt_event_trig,
    pub swintr: pt_event_vector,
    pub syscall: pt_event_ip,
}

/// Something that happened between two instructions.
#[repr(C)]
pub struct pt_event {
    pub r#type: pt_event_type,
    /// The variant's address is not known; a PSB+ merely restates this; `tsc` is known.
    /// cbindgen:bitfield=1, status_update: 1, has_tsc: 1
    pub ip_suppressed: Bits,
    pub tsc: u64,
    /// Always zero: as in libipt, MTC packets that lack the crystal's ratio are not counted.
    pub lost_mtc: u32,
    /// How many CYC packets `tsc` lacks, for want of a calibration.
    pub lost_cyc: u32,
    pub reserved: [u64; 2],
    pub variant: pt_event_variant,
}

// SAFETY: it has only numbers, and enums that start at zero.
unsafe impl Plain for pt_event {}
