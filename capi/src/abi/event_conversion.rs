//! From the events of the `libipt` crate to those of the header.

use super::{Bits, event::*};
use libipt::{
    event::{Event, EventKind},
    packet::WakeReason,
};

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
