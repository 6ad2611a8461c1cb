//! The raw traces of a bundle.

use crate::perf::{Settings, Stream};
use libipt::{
    Bytes, Errata,
    packet::{Packet, PacketReader},
};

/// The packets that are on for a whole recording show within so many.
const SURVEYED_PACKETS: usize = 1 << 14;

/// lldb copies buffers of whole pages.
const PAGE_SIZE: usize = 4096;

/// Some versions of lldb end the file with a line feed, which reads as a TNT packet. This drops a
/// last byte that stands alone and that the processor cannot have written.
pub(super) fn without_stray_byte(file: Bytes) -> Bytes {
    let Some(last) = file.len().checked_sub(1) else { return file };
    let mut packets = PacketReader::new(file.clone(), Errata::empty());
    packets.seek(file.len() as u64);
    if packets.sync_backward().is_none() {
        return file;
    }
    let mut is_tracing = false;
    while packets.offset() < last as u64 {
        match packets.read() {
            Ok(Some(Packet::TipPgd(_))) => is_tracing = false,
            Ok(Some(Packet::TipPge(_) | Packet::Fup(_) | Packet::Tip(_))) => is_tracing = true,
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => return file,
        }
    }
    let is_stray = match packets.read() {
        Ok(Some(Packet::Tnt8(_))) => {
            !is_tracing || file[last] == b'\n' && last.is_multiple_of(PAGE_SIZE)
        }
        Ok(_) => false,
        Err(_) => true,
    };
    if is_stray { file.slice(..last) } else { file }
}

/// A bundle does not say how Intel PT was set up, so this goes by the first packets of each stream.
pub(super) fn settings(streams: &[Stream], is_kernel: bool) -> Settings {
    let mut settings = Settings::assumed(is_kernel);
    for piece in streams.iter().flat_map(Stream::pieces) {
        let mut packets = PacketReader::new(piece.trace().clone(), Errata::empty());
        if packets.sync_forward().is_none() {
            continue;
        }
        for packet in std::iter::from_fn(|| packets.read().ok()?).take(SURVEYED_PACKETS) {
            match packet {
                Packet::Tsc(_) => settings.tsc = true,
                Packet::Mtc(_) => settings.mtc_period = Some(0),
                Packet::Cyc(_) => settings.cyc_threshold = Some(0),
                _ => {}
            }
        }
    }
    settings
}
