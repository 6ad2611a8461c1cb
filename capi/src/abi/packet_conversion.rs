//! Between the packets of the header and those of the `libipt` crate.

use super::{
    Bits, Failure,
    event_conversion::WAKE_REASONS,
    packet::{pt_packet_type::*, *},
    pt_error_code::{pte_bad_opc, pte_bad_packet, pte_invalid},
};
use crate::boundary::{enum_field, enum_value};
use libipt::packet::{CompressedIp, Packet, Tnt};
use std::mem::MaybeUninit;

impl pt_packet {
    /// Whether the header has a type for `packet`. It has none for PEBS blocks.
    #[inline(always)]
    pub(crate) fn can_hold(packet: &Packet) -> bool {
        !matches!(packet, Packet::Bbp { .. } | Packet::Bip { .. } | Packet::Bep { .. })
    }

    pub(crate) fn set_unknown(&mut self, unknown: pt_packet_unknown, size: u8) {
        self.r#type = MaybeUninit::new(ppt_unknown);
        self.size = size;
        self.payload.unknown = unknown;
    }

    #[inline(always)]
    pub(crate) fn set(&mut self, packet: Packet, size: u8) {
        macro_rules! set {
            ($type:ident, $member:ident = $value:expr) => {{
                self.payload.$member = $value;
                $type
            }};
        }
        let bit = |is_set: bool| Bits::of([is_set]);
        let outcomes = |tnt: Tnt| pt_packet_tnt { bit_size: tnt.len, payload: tnt.bits };
        let address =
            |ip: CompressedIp| pt_packet_ip { ipc: enum_field(ip.ip_bytes()), ip: ip.payload().0 };
        let mode = |leaf, bits| pt_packet_mode { leaf: MaybeUninit::new(leaf), bits };
        let kind = match packet {
            Packet::Pad => ppt_pad,
            Packet::Psb => ppt_psb,
            Packet::PsbEnd => ppt_psbend,
            Packet::Ovf => ppt_ovf,
            Packet::Stop => ppt_stop,
            Packet::Tnt8(tnt) => set!(ppt_tnt_8, tnt = outcomes(tnt)),
            Packet::Tnt64(tnt) => set!(ppt_tnt_64, tnt = outcomes(tnt)),
            Packet::Tip(ip) => set!(ppt_tip, ip = address(ip)),
            Packet::TipPge(ip) => set!(ppt_tip_pge, ip = address(ip)),
            Packet::TipPgd(ip) => set!(ppt_tip_pgd, ip = address(ip)),
            Packet::Fup(ip) => set!(ppt_fup, ip = address(ip)),
            Packet::ModeExec { cs_l, cs_d, interrupts } => {
                let exec = pt_packet_mode_exec { csl: Bits::of([cs_l, cs_d, interrupts]) };
                set!(ppt_mode, mode = mode(pt_mode_leaf::pt_mol_exec, pt_packet_mode_bits { exec }))
            }
            Packet::ModeTsx { in_transaction, aborted } => {
                let tsx = pt_packet_mode_tsx { intx: Bits::of([in_transaction, aborted]) };
                set!(ppt_mode, mode = mode(pt_mode_leaf::pt_mol_tsx, pt_packet_mode_bits { tsx }))
            }
            Packet::Pip { cr3, non_root } => {
                set!(ppt_pip, pip = pt_packet_pip { cr3, nr: bit(non_root) })
            }
            Packet::Vmcs(base) => set!(ppt_vmcs, vmcs = pt_packet_vmcs { base }),
            Packet::Tsc(tsc) => set!(ppt_tsc, tsc = pt_packet_tsc { tsc }),
            Packet::Tma { ctc, fast_counter } => {
                set!(ppt_tma, tma = pt_packet_tma { ctc, fc: fast_counter })
            }
            Packet::Mtc(ctc) => set!(ppt_mtc, mtc = pt_packet_mtc { ctc }),
            Packet::Cyc(value) => set!(ppt_cyc, cyc = pt_packet_cyc { value }),
            Packet::Cbr(ratio) => set!(ppt_cbr, cbr = pt_packet_cbr { ratio }),
            Packet::Mnt(payload) => set!(ppt_mnt, mnt = pt_packet_mnt { payload }),
            Packet::ExStop { has_ip } => {
                set!(ppt_exstop, exstop = pt_packet_exstop { ip: bit(has_ip) })
            }
            Packet::Mwait { hints, extensions } => {
                set!(ppt_mwait, mwait = pt_packet_mwait { hints, ext: extensions })
            }
            Packet::Pwre { state, sub_state, hardware } => {
                set!(ppt_pwre, pwre = pt_packet_pwre { state, sub_state, hw: bit(hardware) })
            }
            Packet::Pwrx { last, deepest, reason } => {
                let interrupt = Bits::of(WAKE_REASONS.map(|it| reason.contains(it)));
                set!(ppt_pwrx, pwrx = pt_packet_pwrx { last, deepest, interrupt })
            }
            Packet::Ptw { payload, wide, has_ip } => {
                set!(ppt_ptw, ptw = pt_packet_ptw { payload, plc: wide.into(), ip: bit(has_ip) })
            }
            Packet::Cfe { kind, vector, has_ip } => {
                let cfe = pt_packet_cfe { r#type: enum_field(kind), vector, ip: bit(has_ip) };
                set!(ppt_cfe, cfe = cfe)
            }
            Packet::Evd { kind, payload } => {
                set!(ppt_evd, evd = pt_packet_evd { r#type: enum_field(kind), payload })
            }
            Packet::Trig { triggers: trbv, has_ip, multiple, instruction_count: count } => {
                let ip = Bits::of([has_ip, count.is_some(), multiple]);
                set!(ppt_trig, trig = pt_packet_trig { trbv, icnt: count.unwrap_or(0), ip })
            }
            _ => ppt_invalid,
        };
        self.r#type = MaybeUninit::new(kind);
        self.size = size;
    }

    /// The packet to be encoded. As in libipt, most values that are too wide are cut to fit.
    ///
    /// # Safety
    /// The type must have been set, and the member of the payload that goes with it.
    pub(crate) unsafe fn get(&self) -> Result<Packet, Failure> {
        let payload = &self.payload;
        // SAFETY: each arm reads only the member for its type.
        unsafe {
            let kind = pt_packet_type::from_repr(enum_value(&self.r#type)).ok_or(pte_bad_opc)?;
            let address = || {
                let ip_bytes = u8::try_from(enum_value(&payload.ip.ipc)).ok();
                ip_bytes.and_then(|it| CompressedIp::new(it, payload.ip.ip)).ok_or(pte_invalid)
            };
            let outcomes = || {
                let pt_packet_tnt { bit_size: len, payload: bits } = payload.tnt;
                Tnt { bits, len }
            };
            let five_bits = |value: usize| (value % 32) as u8;
            Ok(match kind {
                ppt_invalid | ppt_unknown => return Err(pte_bad_opc.into()),
                ppt_pad => Packet::Pad,
                ppt_psb => Packet::Psb,
                ppt_psbend => Packet::PsbEnd,
                ppt_ovf => Packet::Ovf,
                ppt_stop => Packet::Stop,
                ppt_fup => Packet::Fup(address()?),
                ppt_tip => Packet::Tip(address()?),
                ppt_tip_pge => Packet::TipPge(address()?),
                ppt_tip_pgd => Packet::TipPgd(address()?),
                ppt_tnt_8 => Packet::Tnt8(outcomes()),
                ppt_tnt_64 => match outcomes() {
                    tnt if tnt.len < 48 && tnt.bits >> tnt.len == 0 => Packet::Tnt64(tnt),
                    _ => return Err(pte_invalid.into()),
                },
                ppt_mode => match pt_mode_leaf::from_repr(enum_value(&payload.mode.leaf)) {
                    Some(pt_mode_leaf::pt_mol_exec) => {
                        let [cs_l, cs_d, interrupts] = payload.mode.bits.exec.csl.get();
                        Packet::ModeExec { cs_l, cs_d, interrupts }
                    }
                    Some(pt_mode_leaf::pt_mol_tsx) => {
                        let [in_transaction, aborted] = payload.mode.bits.tsx.intx.get();
                        Packet::ModeTsx { in_transaction, aborted }
                    }
                    None => return Err(pte_bad_packet.into()),
                },
                ppt_pip => {
                    let [non_root] = payload.pip.nr.get();
                    Packet::Pip { cr3: field(payload.pip.cr3, 5..52), non_root }
                }
                ppt_vmcs => Packet::Vmcs(field(payload.vmcs.base, 12..52)),
                ppt_cbr => Packet::Cbr(payload.cbr.ratio),
                ppt_tsc => Packet::Tsc(field(payload.tsc.tsc, 0..56)),
                ppt_tma => Packet::Tma { ctc: payload.tma.ctc, fast_counter: payload.tma.fc },
                ppt_mtc => Packet::Mtc(payload.mtc.ctc),
                ppt_cyc => Packet::Cyc(payload.cyc.value),
                ppt_mnt => Packet::Mnt(payload.mnt.payload),
                ppt_exstop => {
                    let [has_ip] = payload.exstop.ip.get();
                    Packet::ExStop { has_ip }
                }
                ppt_mwait => {
                    Packet::Mwait { hints: payload.mwait.hints, extensions: payload.mwait.ext }
                }
                ppt_pwre => {
                    let pt_packet_pwre { state, sub_state, hw } = payload.pwre;
                    let [hardware] = hw.get();
                    Packet::Pwre { state: state % 16, sub_state: sub_state % 16, hardware }
                }
                ppt_pwrx => {
                    let pt_packet_pwrx { last, deepest, interrupt } = payload.pwrx;
                    let reasons = WAKE_REASONS.into_iter().zip(interrupt.get::<3>());
                    let reason = reasons.filter_map(|(it, is_set)| is_set.then_some(it)).collect();
                    Packet::Pwrx { last: last % 16, deepest: deepest % 16, reason }
                }
                ppt_ptw => match payload.ptw {
                    pt_packet_ptw { payload, plc: plc @ (0 | 1), ip } => {
                        let (wide, [has_ip]) = (plc == 1, ip.get());
                        let payload = if wide { payload } else { field(payload, 0..32) };
                        Packet::Ptw { payload, wide, has_ip }
                    }
                    _ => return Err(pte_bad_packet.into()),
                },
                ppt_cfe => {
                    let pt_packet_cfe { r#type, vector, ip } = payload.cfe;
                    let [has_ip] = ip.get();
                    Packet::Cfe { kind: five_bits(enum_value(&r#type)), vector, has_ip }
                }
                ppt_evd => {
                    let pt_packet_evd { r#type, payload } = payload.evd;
                    Packet::Evd { kind: five_bits(enum_value(&r#type)), payload }
                }
                ppt_trig => {
                    let [has_ip, is_counted, multiple] = payload.trig.ip.get();
                    let instruction_count = is_counted.then_some(payload.trig.icnt);
                    let triggers = payload.trig.trbv;
                    Packet::Trig { triggers, has_ip, multiple, instruction_count }
                }
            })
        }
    }
}

/// `value` with only these `bits`.
fn field(value: u64, bits: std::ops::Range<u32>) -> u64 {
    value & ((1 << bits.end) - (1 << bits.start))
}
