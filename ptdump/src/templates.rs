//! The fast path: ready-made lines for the packets that make up nearly all of a trace.
//!
//! The kind of the next packet is close to random, so a branch on it is mispredicted all the
//! time. Here its first byte picks a template that [`Printer`] rendered beforehand, and every
//! packet takes the same instructions.

use crate::{flags::Layout, printer::Printer};
use libipt::{
    Config,
    packet::{CompressedIp, MAX_PACKET_SIZE, Packet, Parser},
};
use libipt_cli::{Text, hex_digits};

const OFFSET_COLUMN: usize = 18;
const TEMPLATE_SIZE: usize = 32;
/// Where the low eight digits of the address stand in the template of a TIP.
const LOW_DIGITS: usize = 22;
const LONGEST_LINE: usize = OFFSET_COLUMN + TEMPLATE_SIZE;

#[derive(Clone, Copy, Debug, Default)]
struct Template {
    /// The line after its offset column, with zero bytes for the digits of an address.
    text: [u8; TEMPLATE_SIZE],
    /// Selects the digits that the packet has of the low eight.
    digit_mask: u64,
    /// The length of the whole line; 0 if the packet is hidden.
    line_size: u8,
}

/// A template for each first byte that decides a packet's line but for the digits of an address.
#[derive(Debug)]
pub(crate) struct Templates {
    /// The size of the packet; 0 if it has no template.
    packet_sizes: [u8; 256],
    templates: [Template; 256],
    offset_column: usize,
}

impl Templates {
    pub(crate) fn new(layout: Layout) -> Self {
        let offset_column = if layout.no_offset { 0 } else { OFFSET_COLUMN };
        let mut packet_sizes = [0; 256];
        let mut templates = [Template::default(); 256];
        let mut printer = Printer::new(layout, Config::default(), 0..=u64::MAX, None);
        let mut text = Text::default();
        for first in 0..=u8::MAX {
            let bytes = [first, 0, 0, 0, 0];
            let Ok((packet, size)) = Parser::default().parse(&bytes) else { continue };
            let digits = match packet {
                _ if layout.raw => break,
                Packet::Pad | Packet::Tnt8(_) => 0,
                Packet::Tip(_) if layout.lastip => continue,
                Packet::Tip(CompressedIp::Update16(_)) => 4,
                Packet::Tip(CompressedIp::Update32(_)) => 8,
                _ => continue,
            };
            text.clear();
            printer.packet(0, &packet, &bytes[..size], &mut text);
            let line = text.as_bytes().get(offset_column..).unwrap_or_default();
            let template = &mut templates[usize::from(first)];
            template.text[..line.len()].copy_from_slice(line);
            template.text[LOW_DIGITS + 8 - digits..][..digits].fill(0);
            template.digit_mask = u64::MAX.unbounded_shl(64 - 8 * digits as u32);
            template.line_size = text.len() as u8;
            packet_sizes[usize::from(first)] = size as u8;
        }
        Self { packet_sizes, templates, offset_column }
    }

    #[inline(always)]
    pub(crate) fn covers(&self, first: u8) -> bool {
        self.packet_sizes[usize::from(first)] != 0
    }

    /// Prints the packets of `bytes`, which start at `offset`, up to the first that has no
    /// template or lies in the last 15 bytes. Returns how many bytes they have.
    #[inline(always)]
    pub(crate) fn print(&self, bytes: &[u8], offset: u64, text: &mut Text) -> usize {
        let room = text.room(bytes.len() * LONGEST_LINE);
        let mut read = 0;
        let mut written = 0;
        // Stopping where the high half of the offset changes makes its digits constant.
        let high_digits = hex_digits((offset >> 32) as u32);
        let same_high = u64::from(!(offset as u32)) + MAX_PACKET_SIZE as u64;
        let bytes = &bytes[..same_high.min(bytes.len() as u64) as usize];
        while let Some(packet) = bytes[read..].first_chunk::<MAX_PACKET_SIZE>() {
            let size = self.packet_sizes[usize::from(packet[0])];
            if size == 0 {
                break;
            }
            let template = &self.templates[usize::from(packet[0])];
            let line = &mut room[written..][..LONGEST_LINE];
            line[..8].copy_from_slice(&high_digits);
            line[8..16].copy_from_slice(&hex_digits(offset as u32 + read as u32));
            line[16..18].copy_from_slice(b"  ");

            let line = &mut line[self.offset_column.min(OFFSET_COLUMN)..][..TEMPLATE_SIZE];
            line.copy_from_slice(&template.text);
            let address = u32::from_le_bytes([packet[1], packet[2], packet[3], packet[4]]);
            let digits = u64::from_le_bytes(hex_digits(address)) & template.digit_mask;
            let around = template.text[LOW_DIGITS..].first_chunk().copied().unwrap_or_default();
            let filled = u64::from_le_bytes(around) | digits;
            line[LOW_DIGITS..][..8].copy_from_slice(&filled.to_le_bytes());

            read += usize::from(size);
            written += usize::from(template.line_size);
        }
        text.advance(written);
        read
    }
}
