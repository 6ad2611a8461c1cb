//! The name and the payload of each packet, as text.

use libipt::packet::{CompressedIp, Packet, Tnt, WakeReason};
use libipt_cli::{Line, c_state};

#[inline(always)]
pub(crate) fn name(packet: &Packet) -> &'static str {
    match packet {
        Packet::Pad => "pad",
        Packet::Psb => "psb",
        Packet::PsbEnd => "psbend",
        Packet::Ovf => "ovf",
        Packet::Stop => "stop",
        Packet::Tnt8(_) => "tnt.8",
        Packet::Tnt64(_) => "tnt.64",
        Packet::Tip(_) => "tip",
        Packet::TipPge(_) => "tip.pge",
        Packet::TipPgd(_) => "tip.pgd",
        Packet::Fup(_) => "fup",
        Packet::ModeExec { .. } => "mode.exec",
        Packet::ModeTsx { .. } => "mode.tsx",
        Packet::Pip { .. } => "pip",
        Packet::Vmcs(_) => "vmcs",
        Packet::Tsc(_) => "tsc",
        Packet::Tma { .. } => "tma",
        Packet::Mtc(_) => "mtc",
        Packet::Cyc(_) => "cyc",
        Packet::Cbr(_) => "cbr",
        Packet::Mnt(_) => "mnt",
        Packet::ExStop { .. } => "exstop",
        Packet::Mwait { .. } => "mwait",
        Packet::Pwre { .. } => "pwre",
        Packet::Pwrx { .. } => "pwrx",
        Packet::Ptw { .. } => "ptw",
        Packet::Cfe { .. } => "cfe",
        Packet::Evd { .. } => "evd",
        Packet::Trig { .. } => "trig",
        Packet::Bbp { .. } => "bbp",
        Packet::Bip { .. } => "bip",
        Packet::Bep { .. } => "bep",
        _ => "<invalid>",
    }
}

#[inline(always)]
pub(crate) fn payload(packet: &Packet, line: &mut Line<'_>) {
    match *packet {
        Packet::Tnt8(tnt) | Packet::Tnt64(tnt) => outcomes(tnt, line),
        Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip) => {
            address(ip, line)
        }
        Packet::Tsc(value) | Packet::Cyc(value) | Packet::Mnt(value) | Packet::Vmcs(value) => {
            line.hex(value)
        }
        Packet::Mtc(value) | Packet::Cbr(value) => line.hex(value.into()),
        Packet::Tma { ctc, fast_counter } => {
            line.hex(ctc.into()).str(", ").hex(fast_counter.into())
        }
        Packet::ModeExec { cs_l, cs_d, interrupts } => {
            list(&[(cs_d, "cs.d"), (cs_l, "cs.l"), (interrupts, "if")], line)
        }
        Packet::ModeTsx { in_transaction, aborted } => {
            list(&[(in_transaction, "intx"), (aborted, "abrt")], line)
        }
        Packet::Pip { cr3, non_root } => line.hex(cr3).str_if(non_root, ", nr"),
        Packet::ExStop { has_ip } | Packet::Bep { has_ip } => line.str_if(has_ip, "ip"),
        Packet::Mwait { hints, extensions } => {
            line.hex_padded(hints.into(), 8).str(", ").hex_padded(extensions.into(), 8)
        }
        Packet::Pwre { state, sub_state, hardware } => {
            line.str("c").decimal(c_state(state)).str(".").decimal(c_state(sub_state));
            line.str_if(hardware, ", hw")
        }
        Packet::Pwrx { last, deepest, reason } => {
            line.str(match reason {
                WakeReason::INTERRUPT => "int",
                WakeReason::STORE => " st",
                WakeReason::AUTONOMOUS => " hw",
                _ => "bad",
            });
            line.str(": c").decimal(c_state(last)).str(", c").decimal(c_state(deepest))
        }
        Packet::Ptw { payload, wide, has_ip } => {
            line.decimal(wide).str(": ").hex(payload).str_if(has_ip, ", ip")
        }
        Packet::Cfe { kind, vector, has_ip } => {
            line.decimal(kind);
            match cfe_type(kind) {
                "intr" | "vmexit_intr" | "uintr" | "swintr" => line.str(": ").decimal(vector),
                "sipi" => line.str(": ").hex(vector.into()),
                _ => &mut *line,
            }
            .str_if(has_ip, ", ip")
        }
        Packet::Evd { kind, payload } => line.decimal(kind).str(": ").hex(payload),
        Packet::Trig { triggers, has_ip, multiple, instruction_count } => {
            line.hex_padded(triggers.into(), 2).str_if(has_ip, ", ip").str_if(multiple, ", mult");
            match instruction_count {
                Some(count) => line.str(", icnt: ").decimal(count),
                None => line,
            }
        }
        Packet::Bbp { kind, wide } => {
            line.decimal(kind).str(if wide { ", 8-byte" } else { ", 4-byte" })
        }
        Packet::Bip { id, payload, .. } => line.decimal(id).str(": ").hex(payload),
        _ => line,
    };
}

fn outcomes<'a, 'b>(tnt: Tnt, line: &'a mut Line<'b>) -> &'a mut Line<'b> {
    tnt.outcomes().fold(line, |line, taken| line.str(if taken { "!" } else { "." }))
}

#[inline(always)]
fn address<'a, 'b>(ip: CompressedIp, line: &'a mut Line<'b>) -> &'a mut Line<'b> {
    match ip {
        CompressedIp::Update16(low) => line.str("1: ????????????").hex_padded(low.into(), 4),
        CompressedIp::Update32(low) => line.str("2: ????????").hex_padded(low.into(), 8),
        CompressedIp::Update48(low) => line.str("4: ????").hex_padded(low, 12),
        _ => match ip.expand(0) {
            Some(whole) => line.hex_padded(ip.ip_bytes().into(), 1).str(": ").hex16(whole),
            None => line.str("0: ????????????????"),
        },
    }
}

/// The names that are set, with commas between them.
fn list<'a, 'b>(flags: &[(bool, &str)], line: &'a mut Line<'b>) -> &'a mut Line<'b> {
    let set = flags.iter().filter(|(set, _)| *set).enumerate();
    set.fold(line, |line, (index, (_, name))| line.str_if(index > 0, ", ").str(name))
}

pub(crate) fn exec_mode(cs_l: bool, cs_d: bool) -> &'static str {
    match (cs_l, cs_d) {
        (false, false) => "16-bit",
        (false, true) => "32-bit",
        (true, false) => "64-bit",
        (true, true) => "unknown",
    }
}

pub(crate) fn cfe_type(kind: u8) -> &'static str {
    match kind {
        1 => "intr",
        2 => "iret",
        3 => "smi",
        4 => "rsm",
        5 => "sipi",
        6 => "init",
        7 => "vmentry",
        8 => "vmexit",
        9 => "vmexit_intr",
        10 => "shutdown",
        12 => "uintr",
        13 => "uiret",
        14 => "swintr",
        15 => "syscall",
        _ => "unknown",
    }
}

pub(crate) fn evd_type(kind: u8) -> &'static str {
    ["cr2", "vmxq", "vmxr"].get(usize::from(kind)).unwrap_or(&"unknown")
}
