//! The packets that a core writes when it traces user mode only.

use std::collections::VecDeque;

use libipt::packet::{CompressedIp, LastIp, Packet, Tnt};

use super::{
    Options, Timing, clock,
    instruction::{Instruction, Kind},
};

const RETURN_STACK_SIZE: usize = 64;
const TNT8_SIZE: u8 = 6;
const NO_OUTCOMES: Tnt = Tnt { bits: 0, len: 0 };
const MODE_64_BIT: Packet = Packet::ModeExec { cs_l: true, cs_d: false, interrupts: false };

/// Fills one trace buffer.
pub(super) struct Encoder {
    trace: Vec<u8>,
    timing: Timing,
    return_compression: bool,
    psb_distance: usize,
    /// The size of the trace at which a PSB is due.
    next_psb: usize,
    now: u64,
    /// The time up to which CYC packets have counted.
    counted: u64,
    /// The next instruction, if the core is in user mode.
    ip: Option<u64>,
    /// The next TIP.PGE needs a MODE.Exec.
    mode_is_due: bool,
    last_ip: LastIp,
    outcomes: Tnt,
    /// When the oldest of the outcomes happened, which is the time of their packet.
    outcomes_time: u64,
    /// The return addresses of the calls since the last PSB or context switch.
    returns: VecDeque<u64>,
}

impl Encoder {
    pub(super) fn new(options: &Options) -> Self {
        Self {
            trace: Vec::new(),
            timing: options.timing,
            return_compression: options.return_compression,
            psb_distance: 2048 << options.psb_period,
            next_psb: 0,
            now: 0,
            counted: 0,
            ip: None,
            mode_is_due: true,
            last_ip: LastIp::default(),
            outcomes: NO_OUTCOMES,
            outcomes_time: 0,
            returns: VecDeque::new(),
        }
    }

    pub(super) fn size(&self) -> u64 {
        self.trace.len() as u64
    }

    pub(super) fn into_trace(self) -> Vec<u8> {
        self.trace
    }

    /// The kernel turns tracing on, as it does whenever it switches to a traced thread.
    pub(super) fn start(&mut self, time: u64) {
        (self.now, self.counted) = (time, time);
        self.mode_is_due = true;
        self.returns.clear();
        if !self.psb_if_due() {
            self.write_clocks();
        }
    }

    /// Lets time pass.
    pub(super) fn advance_to(&mut self, time: u64) {
        while self.timing != Timing::Off {
            let period = self.now / clock::MTC_PERIOD + 1;
            if period * clock::MTC_PERIOD > time {
                break;
            }
            self.now = period * clock::MTC_PERIOD;
            self.write_timed(Packet::Mtc(period as u8));
        }
        self.now = time;
    }

    /// `instruction` runs until `time` and leads to `next`.
    pub(super) fn execute(&mut self, instruction: Instruction, next: u64, time: u64) {
        self.psb_if_due();
        match self.ip {
            Some(ip) => assert_eq!(ip, instruction.ip, "the tracer missed a change of flow"),
            None => self.leave_kernel(instruction.ip),
        }
        self.advance_to(time);
        self.ip = Some(next);
        match instruction.kind {
            Kind::Plain | Kind::String => {}
            Kind::Conditional => self.outcome(next != instruction.end),
            // A call of the following instruction only reads the instruction pointer.
            Kind::DirectCall if next == instruction.end => {}
            Kind::DirectCall => self.push_return(instruction.end),
            Kind::IndirectCall => {
                self.push_return(instruction.end);
                self.write_ip(Packet::Tip, next);
            }
            Kind::IndirectJump => self.write_ip(Packet::Tip, next),
            // A return pops even if it goes elsewhere, as that of a retpoline does.
            Kind::Return => match self.returns.pop_back() {
                Some(expected) if expected == next => self.outcome(true),
                _ => self.write_ip(Packet::Tip, next),
            },
            Kind::EntersKernel => self.enter_kernel(),
        }
    }

    /// The instruction at `ip` faults, even if it is the first after the kernel has returned.
    pub(super) fn fault(&mut self, ip: u64) {
        if self.ip.is_none() {
            self.leave_kernel(ip);
            self.ip = Some(ip);
        }
        self.interrupt();
    }

    /// An interrupt or a fault takes the core to the kernel, unless it is there.
    pub(super) fn interrupt(&mut self) {
        if let Some(ip) = self.ip {
            self.write_ip(Packet::Fup, ip);
            self.enter_kernel();
        }
    }

    fn enter_kernel(&mut self) {
        self.write_timed(Packet::TipPgd(CompressedIp::Suppressed));
        self.ip = None;
    }

    fn leave_kernel(&mut self, ip: u64) {
        if std::mem::take(&mut self.mode_is_due) {
            self.write_timed(MODE_64_BIT);
        }
        self.write_ip(Packet::TipPge, ip);
    }

    fn push_return(&mut self, address: u64) {
        if self.returns.len() == RETURN_STACK_SIZE {
            self.returns.pop_front();
        }
        if self.return_compression {
            self.returns.push_back(address);
        }
    }

    fn outcome(&mut self, taken: bool) {
        let Tnt { bits, len } = self.outcomes;
        if len == 0 {
            self.outcomes_time = self.now;
        }
        self.outcomes = Tnt { bits: bits << 1 | u64::from(taken), len: len + 1 };
        if self.outcomes.len == TNT8_SIZE {
            self.flush_outcomes();
        }
    }

    fn flush_outcomes(&mut self) {
        let outcomes = std::mem::replace(&mut self.outcomes, NO_OUTCOMES);
        if outcomes.len != 0 {
            self.count_cycles(self.outcomes_time);
            self.write(Packet::Tnt8(outcomes));
        }
    }

    fn psb_if_due(&mut self) -> bool {
        if self.trace.len() < self.next_psb {
            return false;
        }
        self.flush_outcomes();
        self.next_psb = self.trace.len() + self.psb_distance;
        // A decoder may start here, so nothing later may depend on anything earlier.
        self.last_ip = LastIp::default();
        self.returns.clear();
        self.mode_is_due = self.ip.is_none();

        self.write(Packet::Psb);
        self.write_clocks();
        if let Some(ip) = self.ip {
            self.write(Packet::ModeTsx { in_transaction: false, aborted: false });
            self.write(MODE_64_BIT);
            self.write_ip(Packet::Fup, ip);
        }
        self.write(Packet::PsbEnd);
        true
    }

    fn write_clocks(&mut self) {
        if self.timing != Timing::Off {
            let (ctc, fast_counter) = clock::crystal(self.now);
            self.write_timed(Packet::Tsc(clock::tsc(self.now)));
            self.write(Packet::Tma { ctc: ctc as u16, fast_counter: fast_counter as u16 });
        }
        self.write(Packet::Cbr(clock::CORE_TO_BUS_RATIO));
    }

    fn write_ip(&mut self, packet: fn(CompressedIp) -> Packet, ip: u64) {
        let ip = self.last_ip.compress(ip);
        self.write_timed(packet(ip));
    }

    /// Writes a packet after the outcomes and the cycles that precede it.
    fn write_timed(&mut self, packet: Packet) {
        self.flush_outcomes();
        self.count_cycles(self.now);
        self.write(packet);
    }

    fn count_cycles(&mut self, time: u64) {
        let elapsed = time - std::mem::replace(&mut self.counted, time);
        if self.timing == Timing::Cyc && elapsed != 0 {
            self.write(Packet::Cyc(elapsed * clock::CYCLES_PER_NS));
        }
    }

    fn write(&mut self, packet: Packet) {
        packet.encode(&mut self.trace).expect("every value fits its field");
    }
}

#[cfg(test)]
mod tests {
    use libipt::{Errata, packet::PacketReader};

    use super::*;

    /// The packets after the TIP.PGE, for two-byte instructions that each lead to an address.
    fn packets(flow: &[(Kind, u64)], psb_before: Option<usize>) -> Vec<Packet> {
        let mut encoder = Encoder::new(&Options { timing: Timing::Off, ..Options::default() });
        encoder.start(0);
        let mut ip = 0x1000;
        for (index, &(kind, next)) in flow.iter().enumerate() {
            if psb_before == Some(index) {
                encoder.next_psb = 0;
            }
            encoder.execute(Instruction { ip, end: ip + 2, kind }, next, index as u64 + 1);
            ip = next;
        }
        encoder.flush_outcomes();
        let mut reader = PacketReader::new(encoder.into_trace(), Errata::empty());
        reader.sync_forward();
        let packets = std::iter::from_fn(|| reader.read().unwrap());
        packets.skip_while(|packet| !matches!(packet, Packet::TipPge(_))).skip(1).collect()
    }

    const TAKEN: Packet = Packet::Tnt8(Tnt { bits: 1, len: 1 });

    fn tip(ip: u16) -> Packet {
        Packet::Tip(CompressedIp::Update16(ip))
    }

    #[test]
    fn a_return_to_elsewhere_pops_its_call() {
        let calls = [(Kind::DirectCall, 0x2000), (Kind::DirectCall, 0x3000)];
        let returns = [(Kind::Return, 0x4000), (Kind::Return, 0x1002)];
        assert_eq!(packets(&[calls, returns].concat(), None), [tip(0x4000), TAKEN]);
    }

    #[test]
    fn a_call_of_the_next_instruction_pushes_nothing() {
        let flow = [(Kind::DirectCall, 0x2000), (Kind::DirectCall, 0x2002), (Kind::Return, 0x1002)];
        assert_eq!(packets(&flow, None), [TAKEN]);
    }

    #[test]
    fn no_return_is_compressed_across_a_psb() {
        let flow = [(Kind::DirectCall, 0x2000), (Kind::Return, 0x1002)];
        assert!(packets(&flow, Some(1)).ends_with(&[Packet::PsbEnd, tip(0x1002)]));
    }

    #[test]
    fn the_65th_call_drops_the_oldest() {
        let mut flow = vec![(Kind::DirectCall, 0x1000); 65];
        flow.extend([(Kind::Return, 0x1002); 65]);
        let packets = packets(&flow, None);
        assert!(packets.ends_with(&[Packet::Tnt8(Tnt { bits: 0xf, len: 4 }), tip(0x1002)]));
        assert_eq!(packets.len(), 64 / 6 + 2);
    }
}
