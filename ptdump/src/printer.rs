//! One packet in, its lines out.

use crate::{describe, flags::Layout};
use libipt::{
    Config, Errata,
    packet::{LastIp, Packet},
    time::{Calibration, Clock, RATIO_FRACTION_BITS},
};
use libipt_cli::{Line, Text};
use libipt_recording::sideband::{Format, Note, NoteKind, Notes};
use std::ops::RangeInclusive;

const NO_TIME: &str = "no timing information";

/// What earlier packets mean for the lines of later ones. Only what the flags need is followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PrinterState {
    last_ip: LastIp,
    clock: Clock,
    calibration: Calibration,
    in_psb_header: bool,
    /// The last value in the time or calibration column, for `--time-delta`.
    last_shown: u64,
    is_outside_window: bool,
}

/// The sideband records still to print.
#[derive(Clone, Debug)]
pub(crate) struct SidebandRecords {
    pub(crate) notes: Notes,
    pub(crate) format: Format,
    /// The errors printed and not yet reported.
    pub(crate) errors: Vec<Note>,
}

impl SidebandRecords {
    pub(crate) fn print(&mut self, note: Note, is_selected: bool, text: &mut Text) {
        if is_selected {
            write!(text, "{}", note.display(&self.format));
        }
        if note.kind() != NoteKind::Record {
            self.errors.push(note);
        }
    }
}

/// The value in the last column.
#[derive(Clone, Copy)]
enum ColumnValue {
    Number(u64),
    Word(&'static str),
    Change { from: u64, to: u64 },
    Ratio(u64),
    RatioChange { from: u64, to: u64 },
}

type Column = Option<(&'static str, ColumnValue)>;

/// Turns packets into lines.
#[derive(Clone, Debug)]
pub(crate) struct Printer {
    pub(crate) layout: Layout,
    pub(crate) config: Config,
    /// The selected time, as TSC values.
    window: RangeInclusive<u64>,
    /// The packets are those of a CPU or thread that is not selected.
    pub(crate) is_muted: bool,
    pub(crate) records: Option<SidebandRecords>,
    needs_time: bool,
    /// Time was asked for, and is not only followed for the window.
    complains_of_time: bool,
    pub(crate) state: PrinterState,
}

impl Printer {
    pub(crate) fn new(
        layout: Layout,
        mut config: Config,
        window: RangeInclusive<u64>,
        records: Option<SidebandRecords>,
    ) -> Self {
        config.clock.keep_calibration_on_overflow = layout.keep_tcal_on_ovf;
        let complains_of_time = layout.time || layout.tcal || records.is_some();
        let needs_time = complains_of_time || window != (0..=u64::MAX);
        let state =
            PrinterState { is_outside_window: !window.contains(&0), ..PrinterState::default() };
        let is_muted = false;
        Self { layout, config, window, is_muted, records, needs_time, complains_of_time, state }
    }

    #[inline(always)]
    pub(crate) fn is_selected(&self) -> bool {
        !self.is_muted && !self.state.is_outside_window
    }

    /// Whether a line can depend on earlier packets.
    pub(crate) fn has_memory(&self) -> bool {
        self.needs_time || self.layout.lastip
    }

    /// Forgets earlier packets, after an error. Until the time is known, the selection stands.
    pub(crate) fn reset(&mut self) {
        let is_outside_window = self.state.is_outside_window;
        self.state = PrinterState { is_outside_window, ..PrinterState::default() };
    }

    /// Prints an error line, which only the selection hides.
    #[inline(never)]
    pub(crate) fn diagnostic(&self, offset: u64, what: &str, error: &str, text: &mut Text) {
        if self.is_selected() {
            text.line(|line| {
                line.str("[").hex(offset).str(": ").str(what).str(": ").str(error).str("]\n");
            });
        }
    }

    /// Prints `packet`, whose bytes are `raw`, after any complaints about the time.
    #[inline(always)]
    pub(crate) fn packet(&mut self, offset: u64, packet: &Packet, raw: &[u8], text: &mut Text) {
        if self.layout.no_cyc && matches!(packet, Packet::Cyc(_)) {
            return;
        }
        if self.needs_time {
            self.track_time(offset, packet, text);
        }
        let column = self.column(offset, packet, text);
        let hidden = self.layout.quiet
            || !self.is_selected()
            || (self.layout.no_pad && matches!(packet, Packet::Pad))
            || (self.layout.no_timing && packet.is_timing());
        if !hidden {
            text.line(|line| self.line(offset, packet, raw, column, line));
        }
    }

    #[inline(always)]
    fn line(&self, offset: u64, packet: &Packet, raw: &[u8], column: Column, line: &mut Line<'_>) {
        if !self.layout.no_offset {
            line.hex16(offset).str("  ");
        }
        if self.layout.raw {
            let start = line.len();
            // An OVF has two bytes, even where it overwrote a CYC and so spans three.
            for &byte in if matches!(packet, Packet::Ovf) { &raw[..2] } else { raw } {
                line.hex_padded(byte.into(), 2);
            }
            line.pad_to(start + 34);
        }
        let name_start = line.len();
        let name_end = line.str(describe::name(packet)).len();
        let mut payload_start = line.pad_to(name_start + 11).len();
        describe::payload(packet, line);
        if line.len() == payload_start {
            // A name is padded only before a payload.
            line.truncate(name_end);
            payload_start = name_end + 1;
        }
        if let Some((tag, value)) = column {
            let tag_start = line.pad_to(payload_start + 25).str(" ").len();
            line.str(tag).pad_to(tag_start + 5);
            value.write(line);
            line.truncate(tag_start + 5 + 16);
        }
        line.str("\n");
    }

    #[inline(always)]
    fn track_time(&mut self, offset: u64, packet: &Packet, text: &mut Text) {
        let PrinterState { clock, calibration, in_psb_header, .. } = &mut self.state;
        match packet {
            Packet::Psb if self.config.errata.contains(Errata::SKL168) => {
                *in_psb_header = true;
                calibration.suspect_next_mtc();
            }
            Packet::Psb | Packet::PsbEnd => *in_psb_header = *packet == Packet::Psb,
            _ => {}
        }
        if !packet.is_timing() && *packet != Packet::Ovf {
            return;
        }
        let config = &self.config.clock;
        let calibrates = !self.layout.no_tcal;
        let calibrated =
            if calibrates { calibration.update(packet, *in_psb_header, config) } else { Ok(()) };
        let ratio = calibration.ratio();
        let updated = clock.update(packet, ratio, config);
        if let Some(tsc) = clock.tsc() {
            self.state.is_outside_window = !self.window.contains(&tsc);
        }

        if self.complains_of_time {
            if calibrates && ratio.is_none() && matches!(packet, Packet::Cyc(_)) {
                self.diagnostic(offset, "calibration error", NO_TIME, text);
            }
            if let Err(error) = calibrated {
                self.diagnostic(offset, "error calibrating time", error.libipt_message(), text);
            }
            if let Err(error) = updated {
                self.diagnostic(offset, "error updating time", error.libipt_message(), text);
            }
        }
        let is_selected = self.is_selected();
        if let Some(records) = self.records.as_mut().filter(|_| packet.is_timing()) {
            while let Some(note) = records.notes.next_due(self.state.clock.now()) {
                records.print(note, is_selected, text);
            }
        }
    }

    #[inline(always)]
    fn column(&mut self, offset: u64, packet: &Packet, text: &mut Text) -> Column {
        let Layout { lastip, exec_mode, time, tcal, .. } = self.layout;
        Some(match *packet {
            Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip)
                if lastip =>
            {
                let ip = self.state.last_ip.update(ip);
                ("ip", ip.map_or(ColumnValue::Word("<suppressed>"), ColumnValue::Number))
            }
            Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Tma { .. } if time => {
                let clock = &self.state.clock;
                let now = if self.layout.no_wall_clock { Some(clock.now()) } else { clock.tsc() };
                ("tsc", self.timing_value(now, offset, text))
            }
            Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cbr(_) if tcal => {
                ("fcr", self.timing_value(self.state.calibration.ratio(), offset, text))
            }
            Packet::ModeExec { cs_l, cs_d, .. } if exec_mode => {
                ("em", ColumnValue::Word(describe::exec_mode(cs_l, cs_d)))
            }
            Packet::Pip { cr3, .. } => ("cr3", ColumnValue::Number(cr3)),
            Packet::Vmcs(base) => ("vmcs", ColumnValue::Number(base)),
            Packet::Cfe { kind, .. } => ("type", ColumnValue::Word(describe::cfe_type(kind))),
            Packet::Evd { kind, .. } => ("type", ColumnValue::Word(describe::evd_type(kind))),
            _ => return None,
        })
    }

    #[inline(always)]
    fn timing_value(&mut self, value: Option<u64>, offset: u64, text: &mut Text) -> ColumnValue {
        let Some(to) = value else {
            self.diagnostic(offset, "error printing time", NO_TIME, text);
            return ColumnValue::Word("<unavailable>");
        };
        if !self.layout.time_delta {
            return if self.layout.tcal { ColumnValue::Ratio(to) } else { ColumnValue::Number(to) };
        }
        let from = std::mem::replace(&mut self.state.last_shown, to);
        if self.layout.tcal {
            ColumnValue::RatioChange { from, to }
        } else {
            ColumnValue::Change { from, to }
        }
    }
}

impl ColumnValue {
    #[inline(always)]
    fn write(self, line: &mut Line<'_>) {
        let sign = |from, to| if to < from { "-" } else { "+" };
        match self {
            Self::Number(value) => line.hex16(value),
            Self::Word(word) => line.str(word),
            Self::Change { from, to } => line.str(sign(from, to)).hex(to.abs_diff(from)),
            Self::Ratio(value) => line.str(&ratio(value)),
            Self::RatioChange { from, to } => {
                line.str(sign(from, to)).str(&ratio(to.abs_diff(from)))
            }
        };
    }
}

fn ratio(fixed_point: u64) -> String {
    format!("{:.3}", fixed_point as f64 / f64::from(1 << RATIO_FRACTION_BITS))
}
