//! One packet in, its lines out.

use crate::{describe, flags::Layout};
use libipt::{
    Config, Errata, ErrorKind,
    packet::{LastIp, Packet},
    time::{Calibration, Clock, RATIO_FRACTION_BITS},
};
use libipt_cli::{Line, Text};

const NO_TIME: &str = "no timing information";

/// What earlier packets mean for the lines of later ones. Only what the flags need is followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tracking {
    last_ip: LastIp,
    clock: Clock,
    calibration: Calibration,
    in_psb_header: bool,
    /// The last value in the time or calibration column, for `--time-delta`.
    last_shown: u64,
}

/// The value in the last column.
#[derive(Clone, Copy)]
enum Value {
    Number(u64),
    Word(&'static str),
    Change { from: u64, to: u64 },
    Ratio(u64),
    RatioChange { from: u64, to: u64 },
}

type Column = Option<(&'static str, Value)>;

/// Turns packets into lines.
#[derive(Clone, Debug)]
pub(crate) struct Printer {
    pub(crate) layout: Layout,
    pub(crate) config: Config,
    pub(crate) tracks_time: bool,
    pub(crate) tracking: Tracking,
}

impl Printer {
    pub(crate) fn new(layout: Layout, mut config: Config) -> Self {
        config.clock.keep_calibration_on_overflow = layout.keep_tcal_on_ovf;
        let tracks_time = layout.time || layout.tcal;
        Self { layout, config, tracks_time, tracking: Tracking::default() }
    }

    /// Whether a line can depend on earlier packets.
    pub(crate) fn has_memory(&self) -> bool {
        self.tracks_time || self.layout.lastip
    }

    /// Prints `packet`, whose bytes are `raw`, after any complaints about the time.
    #[inline(always)]
    pub(crate) fn packet(&mut self, offset: u64, packet: &Packet, raw: &[u8], text: &mut Text) {
        if self.layout.no_cyc && matches!(packet, Packet::Cyc(_)) {
            return;
        }
        if self.tracks_time {
            self.track_time(offset, packet, text);
        }
        let column = self.column(offset, packet, text);
        let hidden = self.layout.quiet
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
        let Tracking { clock, calibration, in_psb_header, .. } = &mut self.tracking;
        let config = &self.config.clock;
        match packet {
            Packet::Psb => {
                *in_psb_header = true;
                if self.config.errata.contains(Errata::SKL168) {
                    calibration.suspect_next_mtc();
                }
            }
            Packet::PsbEnd => *in_psb_header = false,
            _ if packet.is_timing() || matches!(packet, Packet::Ovf) => {
                let mut complain = |what, result: Result<(), ErrorKind>| {
                    if let Err(error) = result {
                        diagnostic(offset, what, error.libipt_message(), text);
                    }
                };
                if !self.layout.no_tcal {
                    let result = calibration.update(packet, *in_psb_header, config);
                    complain("error calibrating time", result);
                }
                let result = clock.update(packet, calibration.ratio(), config);
                let uncalibrated = !self.layout.no_tcal && calibration.ratio().is_none();
                if uncalibrated && matches!(packet, Packet::Cyc(_)) {
                    diagnostic(offset, "calibration error", NO_TIME, text);
                }
                if let Err(error) = result {
                    diagnostic(offset, "error updating time", error.libipt_message(), text);
                }
            }
            _ => {}
        }
    }

    #[inline(always)]
    fn column(&mut self, offset: u64, packet: &Packet, text: &mut Text) -> Column {
        let Layout { lastip, exec_mode, time, tcal, .. } = self.layout;
        Some(match *packet {
            Packet::Tip(ip) | Packet::TipPge(ip) | Packet::TipPgd(ip) | Packet::Fup(ip)
                if lastip =>
            {
                let ip = self.tracking.last_ip.update(ip);
                ("ip", ip.map_or(Value::Word("<suppressed>"), Value::Number))
            }
            Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cyc(_) | Packet::Tma { .. } if time => {
                let clock = &self.tracking.clock;
                let now = if self.layout.no_wall_clock { Some(clock.now()) } else { clock.tsc() };
                ("tsc", self.timing_value(now, offset, text))
            }
            Packet::Tsc(_) | Packet::Mtc(_) | Packet::Cbr(_) if tcal => {
                ("fcr", self.timing_value(self.tracking.calibration.ratio(), offset, text))
            }
            Packet::ModeExec { cs_l, cs_d, .. } if exec_mode => {
                ("em", Value::Word(describe::exec_mode(cs_l, cs_d)))
            }
            Packet::Pip { cr3, .. } => ("cr3", Value::Number(cr3)),
            Packet::Vmcs(base) => ("vmcs", Value::Number(base)),
            Packet::Cfe { kind, .. } => ("type", Value::Word(describe::cfe_type(kind))),
            Packet::Evd { kind, .. } => ("type", Value::Word(describe::evd_type(kind))),
            _ => return None,
        })
    }

    #[inline(always)]
    fn timing_value(&mut self, value: Option<u64>, offset: u64, text: &mut Text) -> Value {
        let Some(to) = value else {
            diagnostic(offset, "error printing time", NO_TIME, text);
            return Value::Word("<unavailable>");
        };
        if !self.layout.time_delta {
            return if self.layout.tcal { Value::Ratio(to) } else { Value::Number(to) };
        }
        let from = std::mem::replace(&mut self.tracking.last_shown, to);
        if self.layout.tcal { Value::RatioChange { from, to } } else { Value::Change { from, to } }
    }
}

impl Value {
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

/// Prints an error line, which no flag hides.
#[inline(never)]
pub(crate) fn diagnostic(offset: u64, what: &str, error: &str, text: &mut Text) {
    text.line(|line| {
        line.str("[").hex(offset).str(": ").str(what).str(": ").str(error).str("]\n");
    });
}
