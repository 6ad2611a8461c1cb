//! Bytes to packets.

use super::{CompressedIp, PSB, Packet, Tnt, WakeReason};
use crate::{Errata, ErrorKind};

type Parsed = Result<(Packet, usize), ErrorKind>;

/// Parses consecutive packets from slices.
///
/// It has state because an item of a PEBS block starts with the same byte as a short TNT.
///
/// ```
/// use libipt::packet::{Packet, Parser};
///
/// assert_eq!(Parser::default().parse(&[0x59, 0x2a, 0x00]), Ok((Packet::Mtc(0x2a), 2)));
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Parser {
    errata: Errata,
    /// Inside a PEBS block: whether its items are wide.
    block: Option<bool>,
}

impl Parser {
    /// A parser that works around `errata`.
    pub fn new(errata: Errata) -> Self {
        Self { errata, block: None }
    }

    /// Parses the packet at the front of `input` and returns it with its size.
    #[inline(always)]
    pub fn parse(&mut self, input: &[u8]) -> Result<(Packet, usize), ErrorKind> {
        if let Some(wide) = self.block {
            return self.parse_in_block(input, wide);
        }
        self.parse_plain(input)
    }

    /// Parses the packet at the front of `input`, which is known to be a whole MTC or CYC.
    #[inline(always)]
    pub(crate) fn parse_mtc_or_cyc(input: &[u8]) -> Packet {
        match *input {
            [0x59, mtc, ..] => Packet::Mtc(mtc),
            // Whether a CYC has one byte or two is hard to predict.
            [first, second, ..] if first >> 2 & second & 1 == 0 => {
                let high = u64::from(second >> 1) * u64::from(first >> 2 & 1);
                Packet::Cyc(u64::from(first >> 3) | high << 5)
            }
            _ => Self::default().parse_cyc(input).map_or(Packet::Pad, |(packet, _)| packet),
        }
    }

    pub(crate) fn errata(&self) -> Errata {
        self.errata
    }

    pub(crate) fn in_block(&self) -> bool {
        self.block.is_some()
    }

    #[inline(always)]
    fn parse_plain(&mut self, input: &[u8]) -> Parsed {
        let &[first, ..] = input else { return Err(ErrorKind::Truncated) };
        match first {
            0x00 => Ok((Packet::Pad, 1)),
            0x02 => self.parse_escaped(input),
            _ if first & 1 == 0 => Ok((Packet::Tnt8(tnt(u64::from(first >> 1))?), 1)),
            _ if first & 0x1f == 0x0d => with_ip(input, Packet::Tip),
            _ if first & 3 == 3 => self.parse_cyc(input),
            0x59 => Ok((Packet::Mtc(field(input, 1, 1)? as u8), 2)),
            0x19 => Ok((Packet::Tsc(field(input, 1, 7)?), 8)),
            0x99 => parse_mode(field(input, 1, 1)? as u8),
            0xd9 => parse_trig(input),
            _ if first & 0x1f == 0x11 => with_ip(input, Packet::TipPge),
            _ if first & 0x1f == 0x01 => with_ip(input, Packet::TipPgd),
            _ if first & 0x1f == 0x1d => with_ip(input, Packet::Fup),
            _ => Err(ErrorKind::UnknownOpcode(first)),
        }
    }

    #[cold]
    fn parse_in_block(&mut self, input: &[u8], wide: bool) -> Parsed {
        if let Some(first) = input.first().filter(|&first| first & 7 == 4) {
            let size = if wide { 8 } else { 4 };
            let payload = field(input, 1, size)?;
            return Ok((Packet::Bip { id: first >> 3, payload, wide }, 1 + size));
        }
        let (packet, size) = self.parse_plain(input)?;
        // Only these may come between the items; an overflow can swallow the BEP.
        let block_goes_on = packet.is_timing()
            || matches!(packet, Packet::Pad | Packet::Fup(_) | Packet::Mnt(_) | Packet::Bbp { .. })
            || matches!(packet, Packet::ExStop { .. } | Packet::Pwre { .. } | Packet::Pwrx { .. });
        if !block_goes_on {
            self.block = None;
        }
        Ok((packet, size))
    }

    #[inline(always)]
    fn parse_cyc(&self, input: &[u8]) -> Parsed {
        let mut cycles = u64::from(input[0] >> 3);
        let mut more = input[0] & 4 != 0;
        if more && self.errata.contains(Errata::SKD007) && input[1..].starts_with(&[0x02, 0xf3]) {
            return Ok((Packet::Ovf, 3));
        }
        let mut size = 1;
        while more {
            let &byte = input.get(size).ok_or(ErrorKind::Truncated)?;
            if size == 9 {
                return Err(ErrorKind::BadPacket);
            }
            cycles |= u64::from(byte >> 1) << (7 * size - 2);
            more = byte & 1 != 0;
            size += 1;
        }
        Ok((Packet::Cyc(cycles), size))
    }

    #[inline(never)]
    fn parse_escaped(&mut self, input: &[u8]) -> Parsed {
        let opcode = field(input, 1, 1)? as u8;
        let payload = |size: usize| field(input, 2, size);
        let has_ip = opcode & 0x80 != 0;
        Ok(match opcode {
            0x82 => match input.first_chunk() {
                Some(&PSB) => (Packet::Psb, PSB.len()),
                Some(_) => return Err(ErrorKind::BadPacket),
                None => return Err(ErrorKind::Truncated),
            },
            0x23 => (Packet::PsbEnd, 2),
            0xf3 => (Packet::Ovf, 2),
            0x83 => (Packet::Stop, 2),
            0xa3 => (Packet::Tnt64(tnt(payload(6)?)?), 8),
            0x43 => {
                let bits = payload(6)?;
                (Packet::Pip { cr3: bits >> 1 << 5, non_root: bits & 1 != 0 }, 8)
            }
            0xc8 => (Packet::Vmcs(payload(5)? << 12), 7),
            0x03 => (Packet::Cbr(payload(2)? as u8), 4),
            0x73 => match payload(5)? {
                bits if bits & 0xfe_00ff_0000 == 0 => {
                    (Packet::Tma { ctc: bits as u16, fast_counter: (bits >> 24) as u16 }, 7)
                }
                _ if self.errata.contains(Errata::SKZ84) => {
                    payload(6).map(|_| (Packet::CorruptTma, 8))?
                }
                _ => return Err(ErrorKind::BadPacket),
            },
            0xc3 => match payload(1)? as u8 {
                0x88 => (Packet::Mnt(field(input, 3, 8)?), 11),
                other => return Err(ErrorKind::UnknownOpcode(other)),
            },
            0x62 | 0xe2 => (Packet::ExStop { has_ip }, 2),
            0xc2 => {
                let bits = payload(8)?;
                (Packet::Mwait { hints: bits as u32, extensions: (bits >> 32) as u32 }, 10)
            }
            0x22 => {
                let [flags, states, ..] = payload(2)?.to_le_bytes();
                // Processors and perf have this flag in bit 7, and libipt's pttc writes bit 3.
                let hardware = flags & 0x88 != 0;
                (Packet::Pwre { state: states >> 4, sub_state: states & 15, hardware }, 4)
            }
            0xa2 => {
                let [states, reason, ..] = payload(5)?.to_le_bytes();
                let reason = WakeReason::from_bits_truncate(reason);
                (Packet::Pwrx { last: states >> 4, deepest: states & 15, reason }, 7)
            }
            0x12 | 0x92 => (Packet::Ptw { payload: payload(4)?, wide: false, has_ip }, 6),
            0x32 | 0xb2 => (Packet::Ptw { payload: payload(8)?, wide: true, has_ip }, 10),
            0x52 | 0xd2 | 0x72 | 0xf2 => return Err(ErrorKind::BadPacket), // reserved PTW sizes
            0x13 => {
                let [kind, vector, ..] = payload(2)?.to_le_bytes();
                (Packet::Cfe { kind: kind & 0x1f, vector, has_ip: kind & 0x80 != 0 }, 4)
            }
            0x53 => {
                let kind = payload(1)? as u8 & 0x1f;
                (Packet::Evd { kind, payload: field(input, 3, 8)? }, 11)
            }
            0x63 => {
                let bits = payload(1)? as u8;
                let wide = bits & 0x80 == 0;
                self.block = Some(wide);
                (Packet::Bbp { kind: bits & 0x1f, wide }, 3)
            }
            0x33 | 0xb3 => (Packet::Bep { has_ip }, 2),
            _ => return Err(ErrorKind::UnknownOpcode(opcode)),
        })
    }
}

/// The little-endian number in the `size` bytes at `at`.
#[inline(always)]
fn field(input: &[u8], at: usize, size: usize) -> Result<u64, ErrorKind> {
    let mut bytes = [0; 8];
    bytes[..size].copy_from_slice(input.get(at..at + size).ok_or(ErrorKind::Truncated)?);
    Ok(u64::from_le_bytes(bytes))
}

/// The outcomes below the highest set bit of `marked`, which is a stop marker.
#[inline(always)]
fn tnt(marked: u64) -> Result<Tnt, ErrorKind> {
    match marked.checked_ilog2() {
        None | Some(0) => Err(ErrorKind::BadPacket),
        Some(len) => Ok(Tnt { bits: marked ^ (1 << len), len: len as u8 }),
    }
}

#[inline(always)]
fn with_ip(input: &[u8], packet: fn(CompressedIp) -> Packet) -> Parsed {
    let ip = match input[0] >> 5 {
        0 => CompressedIp::Suppressed,
        1 => CompressedIp::Update16(field(input, 1, 2)? as u16),
        2 => CompressedIp::Update32(field(input, 1, 4)? as u32),
        3 => CompressedIp::SignExtended48(field(input, 1, 6)?),
        4 => CompressedIp::Update48(field(input, 1, 6)?),
        6 => CompressedIp::Full(field(input, 1, 8)?),
        _ => return Err(ErrorKind::BadPacket),
    };
    Ok((packet(ip), 1 + ip.payload().1))
}

fn parse_mode(bits: u8) -> Parsed {
    let bit = |index: u8| bits >> index & 1 != 0;
    match bits >> 5 {
        0 => Ok((Packet::ModeExec { cs_l: bit(0), cs_d: bit(1), interrupts: bit(2) }, 2)),
        1 => Ok((Packet::ModeTsx { in_transaction: bit(0), aborted: bit(1) }, 2)),
        _ => Err(ErrorKind::BadPacket),
    }
}

fn parse_trig(input: &[u8]) -> Parsed {
    let [flags, triggers, ..] = field(input, 1, 2)?.to_le_bytes();
    let counted = flags & 0x40 != 0;
    let instruction_count = if counted { Some(field(input, 3, 2)? as u16) } else { None };
    let (has_ip, multiple) = (flags & 0x80 != 0, flags & 0x20 != 0);
    Ok((
        Packet::Trig { triggers, has_ip, multiple, instruction_count },
        if counted { 5 } else { 3 },
    ))
}
