//! What the packets of a raw trace show.

use crate::{
    analysis::clock::Scale,
    cli::{answer::Answer, table::Cell},
};
use libipt::{
    Errata, ErrorKind, Trace,
    packet::{Packet, PacketReader},
};
use libipt_recording::{Cause, Losses, Padding};

#[derive(Default)]
pub(super) struct Survey {
    size: u64,
    psb_count: u64,
    /// The first and the last.
    tsc: Option<(u64, u64)>,
    has_mtc: bool,
    has_cyc: bool,
    has_ptwrite: bool,
}

impl Survey {
    pub(super) fn of(trace: &Trace, errata: Errata, losses: &mut Losses) -> Self {
        let padding = Padding::of(trace);
        let mut survey = Self::default();
        let mut reader = PacketReader::new(trace.clone(), errata);
        let first_psb = reader.sync_forward();
        losses.skipped_bytes += padding.skipped_before(first_psb.unwrap_or(0));
        let mut is_synchronised = first_psb.is_some();
        while is_synchronised {
            match reader.read() {
                Ok(Some(Packet::Ovf)) => losses.overflows += 1,
                Ok(Some(packet)) => survey.add(&packet),
                Ok(None) => break,
                Err(error) if error.kind() == ErrorKind::Truncated => {
                    losses.add_cut_off(None, error.offset());
                    break;
                }
                Err(error) => {
                    losses.add_error(&error, Cause::Own, None);
                    let next = reader.sync_forward();
                    let end = next.or(trace.size()).unwrap_or(0);
                    losses.skipped_bytes += end.saturating_sub(error.offset());
                    is_synchronised = next.is_some();
                }
            }
        }
        survey.size = trace.size().unwrap_or(reader.offset());
        survey
    }

    fn add(&mut self, packet: &Packet) {
        match *packet {
            Packet::Psb => self.psb_count += 1,
            Packet::Tsc(tsc) => self.tsc = Some((self.tsc.map_or(tsc, |(first, _)| first), tsc)),
            Packet::Mtc(_) => self.has_mtc = true,
            Packet::Cyc(_) => self.has_cyc = true,
            Packet::Ptw { .. } => self.has_ptwrite = true,
            _ => {}
        }
    }

    pub(super) fn has_psb(&self) -> bool {
        self.psb_count != 0
    }

    pub(super) fn describe(&self, scale: Scale, answer: &mut Answer) {
        let duration = self.tsc.map(|(first, last)| {
            Cell::Duration(scale.time(last).saturating_sub(scale.time(first)), scale.unit())
        });
        answer.fields(&[
            ("format", "Format", "raw".into()),
            ("size", "Bytes of trace", Cell::Count(self.size)),
            ("psb_count", "PSB packets", Cell::Count(self.psb_count)),
            ("first_tsc", "First TSC", self.tsc.map(|(first, _)| Cell::Address(first)).into()),
            ("duration", "To the last TSC", duration.into()),
            ("tsc", "TSC packets", Cell::Flag(self.tsc.is_some())),
            ("mtc", "MTC packets", Cell::Flag(self.has_mtc)),
            ("cyc", "CYC packets", Cell::Flag(self.has_cyc)),
            ("ptw", "PTWRITE", Cell::Flag(self.has_ptwrite)),
        ]);
        answer.time_unit(self.tsc.map(|_| scale.unit()));
    }
}
