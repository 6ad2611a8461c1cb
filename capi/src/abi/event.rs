//! Events.

use super::{Bits, pt_exec_mode};
use crate::boundary::Plain;
use libipt::{
    event::{Event, EventKind},
    packet::WakeReason,
};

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

impl pt_event {
    pub(crate) fn set(&mut self, event: &Event, ip: Option<u64>) {
        let (kind, has_ip) = self.variant.set(event.kind(), ip.unwrap_or(0));
        let stamp = event.stamp();
        self.r#type = kind;
        self.ip_suppressed =
            Bits::of([has_ip && ip.is_none(), event.is_status_update(), stamp.is_absolute]);
        self.tsc = stamp.ticks;
        self.lost_cyc = stamp.lost_cyc;
    }
}

impl pt_event_variant {
    /// Returns the type, and whether that has an address.
    fn set(&mut self, kind: EventKind, ip: u64) -> (pt_event_type, bool) {
        use pt_event_type::*;
        macro_rules! set {
            ($type:ident, $member:ident = $value:expr) => {{
                self.$member = $value;
                $type
            }};
        }
        let bit = |is_set: bool| Bits::of([is_set]);
        let only_ip = pt_event_ip { ip };
        let kind = match kind {
            EventKind::Tnt(tnt) => {
                set!(ptev_tnt, tnt = pt_event_tnt { bits: tnt.bits, size: tnt.len })
            }
            EventKind::Tip => set!(ptev_tip, tip = only_ip),
            EventKind::Enabled { resumed } => {
                set!(ptev_enabled, enabled = pt_event_enabled { ip, resumed: bit(resumed) })
            }
            EventKind::Disabled => set!(ptev_disabled, disabled = only_ip),
            EventKind::AsyncDisabled { at } => {
                set!(ptev_async_disabled, async_disabled = pt_event_async_disabled { at, ip })
            }
            EventKind::AsyncBranch { from } => {
                set!(ptev_async_branch, async_branch = pt_event_async_branch { from, to: ip })
            }
            EventKind::Paging { cr3, non_root, asynchronous: false } => {
                set!(ptev_paging, paging = pt_event_paging { cr3, non_root: bit(non_root) })
            }
            EventKind::Paging { cr3, non_root, .. } => {
                let paging = pt_event_async_paging { cr3, non_root: bit(non_root), ip };
                set!(ptev_async_paging, async_paging = paging)
            }
            EventKind::Vmcs { base, asynchronous: false } => {
                set!(ptev_vmcs, vmcs = pt_event_vmcs { base })
            }
            EventKind::Vmcs { base, .. } => {
                set!(ptev_async_vmcs, async_vmcs = pt_event_async_vmcs { base, ip })
            }
            EventKind::Overflow => set!(ptev_overflow, overflow = only_ip),
            EventKind::ExecMode(mode) => {
                set!(ptev_exec_mode, exec_mode = pt_event_exec_mode { mode: mode.into(), ip })
            }
            EventKind::InterruptFlag(flag) => {
                set!(ptev_iflags, iflags = pt_event_iflags { iflag: bit(flag), ip })
            }
            EventKind::Transaction { speculative, aborted } => {
                let speculative = Bits::of([speculative, aborted]);
                set!(ptev_tsx, tsx = pt_event_tsx { ip, speculative })
            }
            EventKind::Stop => ptev_stop,
            EventKind::ExStop => set!(ptev_exstop, exstop = only_ip),
            EventKind::Mwait { hints, extensions } => {
                set!(ptev_mwait, mwait = pt_event_mwait { ip, hints, ext: extensions })
            }
            EventKind::PowerEntry { state, sub_state, hardware } => {
                set!(ptev_pwre, pwre = pt_event_pwre { state, sub_state, hw: bit(hardware) })
            }
            EventKind::PowerExit { last, deepest, reason } => {
                let interrupt = Bits::of(WAKE_REASONS.map(|it| reason.contains(it)));
                set!(ptev_pwrx, pwrx = pt_event_pwrx { last, deepest, interrupt })
            }
            EventKind::PtWrite { payload, wide } => {
                let size = if wide { 8 } else { 4 };
                set!(ptev_ptwrite, ptwrite = pt_event_ptwrite { ip, size, payload })
            }
            EventKind::CoreBusRatio(ratio) => {
                set!(ptev_cbr, cbr = pt_event_cbr { ratio: ratio.into() })
            }
            EventKind::Maintenance(payload) => set!(ptev_mnt, mnt = pt_event_mnt { payload }),
            EventKind::Interrupt { vector, cr2 } => {
                let (has_cr2, cr2) = (bit(cr2.is_some()), cr2.unwrap_or(0));
                set!(ptev_interrupt, interrupt = pt_event_interrupt { has_cr2, vector, cr2, ip })
            }
            EventKind::Iret => set!(ptev_iret, iret = only_ip),
            EventKind::Smi => set!(ptev_smi, smi = only_ip),
            EventKind::Rsm => set!(ptev_rsm, rsm = only_ip),
            EventKind::Sipi(vector) => set!(ptev_sipi, sipi = pt_event_sipi { vector }),
            EventKind::Init => set!(ptev_init, init = only_ip),
            EventKind::VmEntry => set!(ptev_vmentry, vmentry = only_ip),
            EventKind::VmExit { vector, reason, qualification } => {
                let has = [vector.is_some(), reason.is_some(), qualification.is_some()];
                let vmexit = pt_event_vmexit {
                    has_vector: Bits::of(has),
                    vector: vector.unwrap_or(0),
                    vmxr: reason.unwrap_or(0),
                    vmxq: qualification.unwrap_or(0),
                    ip,
                };
                set!(ptev_vmexit, vmexit = vmexit)
            }
            EventKind::Shutdown => set!(ptev_shutdown, shutdown = only_ip),
            EventKind::UserInterrupt(vector) => {
                set!(ptev_uintr, uintr = pt_event_vector { vector, ip })
            }
            EventKind::Uiret => set!(ptev_uiret, uiret = only_ip),
            EventKind::SoftwareInterrupt(vector) => {
                set!(ptev_swintr, swintr = pt_event_vector { vector, ip })
            }
            EventKind::Syscall => set!(ptev_syscall, syscall = only_ip),
            EventKind::Trigger { triggers: trbv, multiple, instruction_count } => {
                let icnt = instruction_count.unwrap_or(0);
                set!(ptev_trig, trig = pt_event_trig { trbv, icnt, ip, mult: bit(multiple) })
            }
            // A tick says only that time has passed, which is also true of a kind that C lacks.
            _ => set!(ptev_tick, tick = only_ip),
        };
        let lacks_ip = matches!(kind, ptev_tnt | ptev_paging | ptev_vmcs | ptev_stop | ptev_sipi)
            || matches!(kind, ptev_pwre | ptev_pwrx | ptev_cbr | ptev_mnt);
        (kind, !lacks_ip)
    }
}

/// In the order of the bits.
pub(super) const WAKE_REASONS: [WakeReason; 3] =
    [WakeReason::INTERRUPT, WakeReason::STORE, WakeReason::AUTONOMOUS];
