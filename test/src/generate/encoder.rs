//! The part of a processor that writes packets.

use super::{Knobs, one_in, pick};
use fastrand::Rng;
use libipt::Config;
use std::collections::VecDeque;

pub(super) const TIP: u8 = 0x0d;
pub(super) const TIP_PGE: u8 = 0x11;
pub(super) const TIP_PGD: u8 = 0x01;
pub(super) const FUP: u8 = 0x1d;

const RETURN_STACK_SIZE: usize = 64;
const NOMINAL_RATIO: u64 = 24;
const TICKS_PER_CRYSTAL_TICK: u64 = 100;
const MTC_SHIFT: u8 = 1;

/// What a decoder must know of this processor's clocks.
pub(super) fn config() -> Config {
    let mut config = Config::default();
    config.clock.mtc_freq = MTC_SHIFT;
    config.clock.nominal_freq = NOMINAL_RATIO as u8;
    config.clock.cpuid_0x15_eax = 2;
    config.clock.cpuid_0x15_ebx = 2 * TICKS_PER_CRYSTAL_TICK as u32;
    config
}

pub(super) struct Encoder<'a> {
    pub(super) trace: Vec<u8>,
    knobs: &'a Knobs,
    rng: Rng,
    last_ip: u64,
    /// The mode that a decoder is sure to know.
    is_64_bit: Option<bool>,
    /// Outcomes that wait for a TNT packet, below a marker bit.
    outcomes: u64,
    deferred: Vec<u64>,
    returns: VecDeque<u64>,
    tsc: u64,
    core_ratio: u64,
    unreported_cycles: u64,
    last_mtc: u64,
}

impl<'a> Encoder<'a> {
    pub(super) fn new(mut rng: Rng, knobs: &'a Knobs) -> Self {
        let tsc = rng.u64(1 << 20..1 << 48);
        Self {
            trace: Vec::new(),
            knobs,
            rng,
            last_ip: 0,
            is_64_bit: None,
            outcomes: 1,
            deferred: Vec::new(),
            returns: VecDeque::new(),
            tsc,
            core_ratio: NOMINAL_RATIO,
            unreported_cycles: 0,
            last_mtc: (tsc / TICKS_PER_CRYSTAL_TICK) >> MTC_SHIFT,
        }
    }

    /// Lets time pass, in units that are a whole number of TSC ticks at every core ratio.
    pub(super) fn spend(&mut self, units: u64) {
        self.tsc += 2 * units;
        self.unreported_cycles += 2 * units * self.core_ratio / NOMINAL_RATIO;
    }

    fn put(&mut self, header: &[u8], payload: u64, size: usize) {
        if self.knobs.padding && one_in(&mut self.rng, 8) {
            let count = pick(&mut self.rng, &[1, 1, 2, 7, 40]);
            self.trace.resize(self.trace.len() + count, 0);
        }
        self.trace.extend(header);
        self.trace.extend(&payload.to_le_bytes()[..size]);
    }

    /// Writes the timing packets that are due before a packet.
    fn stamp(&mut self) {
        let mtc = (self.tsc / TICKS_PER_CRYSTAL_TICK) >> MTC_SHIFT;
        if self.knobs.mtc && mtc != self.last_mtc {
            self.put(&[0x59], mtc, 1);
        }
        self.last_mtc = mtc;
        if self.knobs.cyc && self.unreported_cycles > 0 && !one_in(&mut self.rng, 4) {
            let cycles = std::mem::take(&mut self.unreported_cycles);
            let mut bytes = vec![(cycles as u8) << 3 | 3];
            let (mut rest, mut more) = (cycles >> 5, 4);
            while rest != 0 {
                *bytes.last_mut().expect("it has a first byte") |= more;
                bytes.push((rest as u8) << 1);
                (rest, more) = (rest >> 7, 1);
            }
            self.put(&bytes, 0, 0);
        }
    }

    /// Writes the outcomes and TIPs that wait.
    fn flush(&mut self) {
        let outcomes = std::mem::replace(&mut self.outcomes, 1);
        if outcomes > 1 {
            self.stamp();
            match outcomes < 1 << 7 && !(self.knobs.long_tnt && one_in(&mut self.rng, 4)) {
                true => self.put(&[], outcomes << 1, 1),
                false => self.put(&[0x02, 0xa3], outcomes, 6),
            }
        }
        for target in std::mem::take(&mut self.deferred) {
            self.stamp();
            self.put_ip(TIP, target);
        }
    }

    fn packet(&mut self, header: &[u8], payload: u64, size: usize) {
        self.flush();
        self.stamp();
        self.put(header, payload, size);
    }

    /// Mostly in the shortest form, but a processor may use any that fits.
    fn put_ip(&mut self, opcode: u8, ip: u64) {
        let differing = ip ^ std::mem::replace(&mut self.last_ip, ip);
        let is_canonical = matches!(ip as i64 >> 47, 0 | -1);
        let forms = [
            (differing >> 16 == 0, 1, 2),
            (differing >> 32 == 0, 2, 4),
            (is_canonical, 3, 6),
            (differing >> 48 == 0, 4, 6),
        ];
        let skipped = if one_in(&mut self.rng, 16) { self.rng.usize(..5) } else { 0 };
        let form = forms.into_iter().skip(skipped).find(|(fits, ..)| *fits);
        let (_, ip_bytes, size) = form.unwrap_or((true, 6, 8));
        self.put(&[opcode | ip_bytes << 5], ip, size);
    }

    pub(super) fn ip_packet(&mut self, opcode: u8, ip: Option<u64>) {
        self.flush();
        self.stamp();
        match ip {
            Some(ip) => self.put_ip(opcode, ip),
            None => self.put(&[opcode], 0, 0),
        }
    }

    pub(super) fn outcome(&mut self, taken: bool) {
        self.outcomes = self.outcomes << 1 | u64::from(taken);
        if self.outcomes >> if self.knobs.long_tnt { 47 } else { 6 } != 0 {
            self.flush();
        }
    }

    pub(super) fn indirect_branch(&mut self, target: u64) {
        match self.knobs.deferred_tips && self.outcomes > 1 && !one_in(&mut self.rng, 4) {
            true => self.deferred.push(target),
            false => self.ip_packet(TIP, Some(target)),
        }
    }

    /// A TIP or TIP.PGE that may change the mode.
    pub(super) fn far_branch(&mut self, opcode: u8, target: u64, is_64_bit: bool) {
        if self.is_64_bit != Some(is_64_bit) || (opcode == TIP_PGE && self.rng.bool()) {
            self.flush();
            self.put_mode(is_64_bit);
        }
        self.ip_packet(opcode, Some(target));
    }

    fn put_mode(&mut self, is_64_bit: bool) {
        self.is_64_bit = Some(is_64_bit);
        self.put(&[0x99], if is_64_bit { 1 } else { 2 }, 1);
    }

    pub(super) fn call(&mut self, return_address: u64) {
        if self.returns.len() == RETURN_STACK_SIZE {
            self.returns.pop_front();
        }
        self.returns.push_back(return_address);
    }

    pub(super) fn near_return(&mut self, target: u64) {
        match self.returns.pop_back() == Some(target) && self.knobs.return_compression {
            true => self.outcome(true),
            false => self.ip_packet(TIP, Some(target)),
        }
    }

    /// No return is compressed whose call came before this.
    pub(super) fn forget_calls(&mut self) {
        self.returns.clear();
    }

    pub(super) fn transaction(&mut self, is_open: bool, aborted: bool, at: u64) {
        self.packet(&[0x99], 0x20 | u64::from(is_open) | u64::from(aborted) << 1, 1);
        self.ip_packet(FUP, Some(at));
    }

    pub(super) fn ptwrite(&mut self, payload: u64, wide: bool, at: u64) {
        let has_ip = self.rng.bool();
        let opcode = 0x12 | u8::from(wide) << 5 | u8::from(has_ip) << 7;
        self.packet(&[0x02, opcode], payload, if wide { 8 } else { 4 });
        if has_ip {
            self.ip_packet(FUP, Some(at));
        }
    }

    pub(super) fn paging(&mut self) {
        let cr3 = self.rng.u64(1..4) << 12;
        self.put(&[0x02, 0x43], cr3 >> 4, 6);
    }

    pub(super) fn change_frequency(&mut self) {
        self.flush();
        self.core_ratio = pick(&mut self.rng, &[12, 24, 36]);
        self.put_time();
    }

    pub(super) fn put_time(&mut self) {
        if self.knobs.tsc {
            let (crystal, rest) =
                (self.tsc / TICKS_PER_CRYSTAL_TICK, self.tsc % TICKS_PER_CRYSTAL_TICK);
            self.put(&[0x19], self.tsc, 7);
            if self.knobs.mtc {
                self.put(&[0x02, 0x73], crystal & 0xffff | rest << 24, 5);
            }
            self.put(&[0x02, 0x03], self.core_ratio, 2);
            (self.last_mtc, self.unreported_cycles) = (crystal >> MTC_SHIFT, 0);
        }
    }

    /// Writes a PSB+ and returns its offset. `at` is the address and mode, if tracing is on.
    pub(super) fn psb(&mut self, at: Option<(u64, bool)>, in_transaction: bool) -> usize {
        self.flush();
        let offset = self.trace.len();
        self.trace.extend([0x02, 0x82].repeat(8));
        (self.last_ip, self.is_64_bit) = (0, None);
        if !self.knobs.compression_across_psbs {
            self.forget_calls();
        }
        self.put_time();
        if let Some((ip, is_64_bit)) = at {
            self.put_mode(is_64_bit);
            if self.knobs.transactions {
                self.put(&[0x99], 0x20 | u64::from(in_transaction), 1);
            }
            self.put_ip(FUP, ip);
        }
        self.put(&[0x02, 0x23], 0, 0);
        offset
    }

    /// Starts losing packets. Those up to here are kept.
    pub(super) fn overflow(&mut self) {
        self.packet(&[0x02, 0xf3], 0, 0);
        self.last_ip = 0;
        self.forget_calls();
    }

    /// Ends an overflow.
    pub(super) fn recover(&mut self, ip: u64, is_64_bit: bool) {
        match self.is_64_bit == Some(is_64_bit) && !one_in(&mut self.rng, 3) {
            true => self.ip_packet(FUP, Some(ip)),
            false => self.far_branch(TIP_PGE, ip, is_64_bit),
        }
    }
}
