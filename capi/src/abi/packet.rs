//! Packets.

use super::Bits;
use crate::boundary::Plain;
use std::{ffi::c_void, mem::MaybeUninit};

/// The packets, by their names in Intel's manual.
#[derive(Clone, Copy, strum::FromRepr)]
#[repr(C)]
pub enum pt_packet_type {
    /// A TMA that erratum skz84 has ruined.
    ppt_invalid,
    ppt_unknown,
    ppt_pad,
    ppt_psb,
    ppt_psbend,
    ppt_fup,
    ppt_tip,
    ppt_tip_pge,
    ppt_tip_pgd,
    ppt_tnt_8,
    ppt_tnt_64,
    ppt_mode,
    ppt_pip,
    ppt_vmcs,
    ppt_cbr,
    ppt_tsc,
    ppt_tma,
    ppt_mtc,
    ppt_cyc,
    ppt_stop,
    ppt_ovf,
    ppt_mnt,
    ppt_exstop,
    ppt_mwait,
    ppt_pwre,
    ppt_pwrx,
    ppt_ptw,
    ppt_cfe,
    ppt_evd,
    ppt_trig,
}

/// How much of an address a packet has. An update keeps the high bits of the last address.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_ip_compression {
    pt_ipc_suppressed = 0,
    pt_ipc_update_16 = 1,
    pt_ipc_update_32 = 2,
    pt_ipc_sext_48 = 3,
    pt_ipc_update_48 = 4,
    pt_ipc_full = 6,
}

#[derive(Clone, Copy, strum::FromRepr)]
#[repr(C)]
pub enum pt_mode_leaf {
    pt_mol_exec = 0x00,
    pt_mol_tsx = 0x20,
}

/// A CFE packet may have other types too.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_cfe_type {
    pt_cfe_intr = 1,
    pt_cfe_iret = 2,
    pt_cfe_smi = 3,
    pt_cfe_rsm = 4,
    pt_cfe_sipi = 5,
    pt_cfe_init = 6,
    pt_cfe_vmentry = 7,
    pt_cfe_vmexit = 8,
    pt_cfe_vmexit_intr = 9,
    pt_cfe_shutdown = 10,
    pt_cfe_uintr = 12,
    pt_cfe_uiret = 13,
    pt_cfe_swintr = 14,
    pt_cfe_syscall = 15,
}

/// An EVD packet may have other types too.
#[derive(Clone, Copy)]
#[repr(C)]
pub enum pt_evd_type {
    pt_evd_cr2,
    pt_evd_vmxq,
    pt_evd_vmxr,
}

/// Branch outcomes without their stop bit. The oldest is bit `bit_size - 1`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_tnt {
    pub bit_size: u8,
    pub payload: u64,
}

/// An address as it is in the packet, still compressed.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_ip {
    pub ipc: MaybeUninit<pt_ip_compression>,
    pub ip: u64,
}

/// CS.L, CS.D and the interrupt flag; see `pt_get_exec_mode`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mode_exec {
    /// cbindgen:bitfield=1, csd: 1, iflag: 1
    pub csl: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mode_tsx {
    /// cbindgen:bitfield=1, abrt: 1
    pub intx: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub union pt_packet_mode_bits {
    pub exec: pt_packet_mode_exec,
    pub tsx: pt_packet_mode_tsx,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mode {
    pub leaf: MaybeUninit<pt_mode_leaf>,
    pub bits: pt_packet_mode_bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_pip {
    pub cr3: u64,
    /// cbindgen:bitfield=1
    pub nr: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_tsc {
    pub tsc: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_cbr {
    pub ratio: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_tma {
    pub ctc: u16,
    pub fc: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mtc {
    pub ctc: u8,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_cyc {
    pub value: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_vmcs {
    pub base: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mnt {
    pub payload: u64,
}

/// In this and later packets, the bit `ip` says that a FUP follows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_exstop {
    /// cbindgen:bitfield=1
    pub ip: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_mwait {
    pub hints: u32,
    pub ext: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_pwre {
    pub state: u8,
    pub sub_state: u8,
    /// cbindgen:bitfield=1
    pub hw: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_pwrx {
    pub last: u8,
    pub deepest: u8,
    /// cbindgen:bitfield=1, store: 1, autonomous: 1
    pub interrupt: Bits,
}

/// `pt_ptw_size` turns `plc` into the size of the payload.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_ptw {
    pub payload: u64,
    pub plc: u8,
    /// cbindgen:bitfield=1
    pub ip: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_cfe {
    pub r#type: MaybeUninit<pt_cfe_type>,
    pub vector: u8,
    /// cbindgen:bitfield=1
    pub ip: Bits,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_evd {
    pub r#type: MaybeUninit<pt_evd_type>,
    pub payload: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_trig {
    pub trbv: u8,
    pub icnt: u16,
    /// cbindgen:bitfield=1, icntv: 1, mult: 1
    pub ip: Bits,
}

/// A packet that only the callback of the configuration knows, and a pointer that it may set.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct pt_packet_unknown {
    pub packet: *const u8,
    pub r#priv: *mut c_void,
}

#[repr(C)]
pub union pt_packet_payload {
    pub tnt: pt_packet_tnt,
    pub ip: pt_packet_ip,
    pub mode: pt_packet_mode,
    pub pip: pt_packet_pip,
    pub tsc: pt_packet_tsc,
    pub cbr: pt_packet_cbr,
    pub tma: pt_packet_tma,
    pub mtc: pt_packet_mtc,
    pub cyc: pt_packet_cyc,
    pub vmcs: pt_packet_vmcs,
    pub mnt: pt_packet_mnt,
    pub exstop: pt_packet_exstop,
    pub mwait: pt_packet_mwait,
    pub pwre: pt_packet_pwre,
    pub pwrx: pt_packet_pwrx,
    pub ptw: pt_packet_ptw,
    pub cfe: pt_packet_cfe,
    pub evd: pt_packet_evd,
    pub trig: pt_packet_trig,
    pub unknown: pt_packet_unknown,
}

/// A packet.
#[repr(C)]
pub struct pt_packet {
    pub r#type: MaybeUninit<pt_packet_type>,
    /// In bytes. The encoder ignores it.
    pub size: u8,
    pub payload: pt_packet_payload,
}

// SAFETY: it has only numbers and pointers.
unsafe impl Plain for pt_packet {}
