//! Packets to bytes.

use super::{CompressedIp, PSB, Packet, Tnt};
use crate::ErrorKind;

impl Packet {
    /// Appends the packet's bytes to `out`.
    ///
    /// # Errors
    /// [`ErrorKind::BadPacket`] if a value does not fit its field. Nothing is appended then.
    pub fn encode(&self, out: &mut Vec<u8>) -> Result<(), ErrorKind> {
        let flag = |set: bool, bit: u8| u8::from(set) << bit;
        let width = |wide: bool| if wide { 8 } else { 4 };
        match *self {
            Self::Pad => put(out, &[0x00], 0, 0),
            Self::Psb => put(out, &PSB, 0, 0),
            Self::PsbEnd => put(out, &[0x02, 0x23], 0, 0),
            Self::Ovf => put(out, &[0x02, 0xf3], 0, 0),
            Self::Stop => put(out, &[0x02, 0x83], 0, 0),
            Self::Tnt8(tnt) => put(out, &[], marked(tnt, 6)? << 1, 1),
            Self::Tnt64(tnt) => put(out, &[0x02, 0xa3], marked(tnt, 47)?, 6),
            Self::Tip(ip) => put_ip(out, 0x0d, ip),
            Self::TipPge(ip) => put_ip(out, 0x11, ip),
            Self::TipPgd(ip) => put_ip(out, 0x01, ip),
            Self::Fup(ip) => put_ip(out, 0x1d, ip),
            Self::ModeExec { cs_l, cs_d, interrupts } => {
                put(out, &[0x99, flag(cs_l, 0) | flag(cs_d, 1) | flag(interrupts, 2)], 0, 0)
            }
            Self::ModeTsx { in_transaction, aborted } => {
                put(out, &[0x99, 0x20 | flag(in_transaction, 0) | flag(aborted, 1)], 0, 0)
            }
            Self::Pip { cr3, non_root } => {
                put(out, &[0x02, 0x43], aligned(cr3, 5)? << 1 | u64::from(non_root), 6)
            }
            Self::Vmcs(base) => put(out, &[0x02, 0xc8], aligned(base, 12)?, 5),
            Self::Tsc(tsc) => put(out, &[0x19], tsc, 7),
            Self::Tma { ctc, fast_counter } => {
                put(out, &[0x02, 0x73], u64::from(ctc) | fit(fast_counter, 9)? << 24, 5)
            }
            Self::Mtc(ctc) => put(out, &[0x59, ctc], 0, 0),
            Self::Cyc(cycles) => put_cyc(out, cycles),
            Self::Cbr(ratio) => put(out, &[0x02, 0x03, ratio, 0], 0, 0),
            Self::Mnt(payload) => put(out, &[0x02, 0xc3, 0x88], payload, 8),
            Self::ExStop { has_ip } => put(out, &[0x02, 0x62 | flag(has_ip, 7)], 0, 0),
            Self::Mwait { hints, extensions } => {
                put(out, &[0x02, 0xc2], u64::from(hints) | u64::from(extensions) << 32, 8)
            }
            Self::Pwre { state, sub_state, hardware } => {
                put(out, &[0x02, 0x22, flag(hardware, 3)], nibbles(state, sub_state)?, 1)
            }
            Self::Pwrx { last, deepest, reason } => {
                put(out, &[0x02, 0xa2], nibbles(last, deepest)? | u64::from(reason.bits()) << 8, 5)
            }
            Self::Ptw { payload, wide, has_ip } => {
                put(out, &[0x02, 0x12 | flag(wide, 5) | flag(has_ip, 7)], payload, width(wide))
            }
            Self::Cfe { kind, vector, has_ip } => {
                put(out, &[0x02, 0x13, fit(kind, 5)? as u8 | flag(has_ip, 7), vector], 0, 0)
            }
            Self::Evd { kind, payload } => put(out, &[0x02, 0x53, fit(kind, 5)? as u8], payload, 8),
            Self::Trig { triggers, has_ip, multiple, instruction_count: count } => {
                let flags = flag(has_ip, 7) | flag(count.is_some(), 6) | flag(multiple, 5);
                let size = if count.is_some() { 2 } else { 0 };
                put(out, &[0xd9, flags, triggers], count.map_or(0, u64::from), size)
            }
            Self::Bbp { kind, wide } => {
                put(out, &[0x02, 0x63, fit(kind, 5)? as u8 | flag(!wide, 7)], 0, 0)
            }
            Self::Bip { id, payload, wide } => {
                put(out, &[(fit(id, 5)? as u8) << 3 | 4], payload, width(wide))
            }
            Self::Bep { has_ip } => put(out, &[0x02, 0x33 | flag(has_ip, 7)], 0, 0),
            Self::CorruptTma => put(out, &[0x02, 0x73], 0xff << 16, 6),
        }
    }
}

/// Appends `header`, then `payload` in `size` bytes.
fn put(out: &mut Vec<u8>, header: &[u8], payload: u64, size: usize) -> Result<(), ErrorKind> {
    let payload = fit(payload, 8 * size as u32)?;
    out.extend_from_slice(header);
    out.extend_from_slice(&payload.to_le_bytes()[..size]);
    Ok(())
}

fn put_ip(out: &mut Vec<u8>, opcode: u8, ip: CompressedIp) -> Result<(), ErrorKind> {
    let (payload, size) = ip.payload();
    put(out, &[opcode | ip.ip_bytes() << 5], payload, size)
}

fn put_cyc(out: &mut Vec<u8>, cycles: u64) -> Result<(), ErrorKind> {
    let mut rest = fit(cycles, 61)? >> 5;
    out.push((cycles as u8) << 3 | u8::from(rest != 0) << 2 | 3);
    while rest != 0 {
        out.push((rest as u8) << 1 | u8::from(rest >> 7 != 0));
        rest >>= 7;
    }
    Ok(())
}

fn fit(value: impl Into<u64>, bits: u32) -> Result<u64, ErrorKind> {
    let value = value.into();
    (value.unbounded_shr(bits) == 0).then_some(value).ok_or(ErrorKind::BadPacket)
}

/// `address` without its low `bits`, which must be zero.
fn aligned(address: u64, bits: u32) -> Result<u64, ErrorKind> {
    (address.trailing_zeros() >= bits).then_some(address >> bits).ok_or(ErrorKind::BadPacket)
}

fn nibbles(high: u8, low: u8) -> Result<u64, ErrorKind> {
    Ok(fit(high, 4)? << 4 | fit(low, 4)?)
}

/// The outcomes below their stop marker.
fn marked(tnt: Tnt, most: u8) -> Result<u64, ErrorKind> {
    if !(1..=most).contains(&tnt.len) {
        return Err(ErrorKind::BadPacket);
    }
    Ok(1 << tnt.len | fit(tnt.bits, tnt.len.into())?)
}
