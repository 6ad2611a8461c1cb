//! Runs a program along a random path, and tells the encoder what happens.

use super::{
    Generated, Knobs, Psb,
    encoder::{self, Encoder, FUP, TIP, TIP_PGD, TIP_PGE},
    one_in, pick,
    program::{Flow, Label, OUTSIDE_DISTANCE, Odds, Program},
};
use fastrand::Rng;

/// Returns all but the code.
pub(super) fn run(program: &Program, mut rng: Rng, knobs: &Knobs) -> Generated {
    let mut machine = Machine {
        program,
        knobs,
        encoder: Encoder::new(rng.fork(), knobs),
        calm: if knobs.is_ordinary { 2000 } else { pick(&mut rng, &[100, 1000, 5000]) },
        rng,
        path: None,
        at: program.entry,
        stack: Vec::new(),
        descent: 0,
        fallback: None,
        proven: 0,
        addresses: Vec::new(),
        outcomes: Vec::new(),
        payloads: Vec::new(),
        psbs: Vec::new(),
    };
    machine.run();
    let Machine { encoder: Encoder { trace, .. }, addresses, outcomes, payloads, psbs, .. } =
        machine;
    let (sections, functions, config) = (Vec::new(), Vec::new(), encoder::config());
    Generated { sections, functions, trace, config, addresses, outcomes, payloads, psbs }
}

struct Machine<'a> {
    program: &'a Program,
    knobs: &'a Knobs,
    encoder: Encoder<'a>,
    rng: Rng,
    /// Decides the branches instead, if [paths](Knobs::paths) repeat.
    path: Option<Rng>,
    /// About how many instructions run between disturbances.
    calm: u32,
    /// The next instruction.
    at: Label,
    /// Where calls and interrupts return to.
    stack: Vec<Label>,
    /// How many more levels a recursion goes down.
    descent: u32,
    /// Where the open transaction goes if it aborts.
    fallback: Option<Label>,
    /// How many of `addresses` the packets so far account for.
    proven: usize,
    addresses: Vec<u64>,
    outcomes: Vec<bool>,
    payloads: Vec<u64>,
    psbs: Vec<Psb>,
}

impl Machine<'_> {
    fn run(&mut self) {
        let starts_enabled = self.rng.bool();
        self.psb(starts_enabled);
        if !starts_enabled {
            self.arrive(TIP_PGE);
        }
        while self.addresses.len() < self.knobs.length || self.fallback.is_some() {
            self.psb_if_due(true);
            if self.fallback.is_some() && one_in(&mut self.rng, 20) {
                self.abort();
            } else if self.fallback.is_none() && one_in(&mut self.rng, self.calm) {
                self.disturb();
            }
            self.execute();
        }
        self.encoder.ip_packet(FUP, Some(self.ip()));
        self.encoder.ip_packet(TIP_PGD, None);
    }

    fn ip(&self) -> u64 {
        self.program.ops[self.at].address
    }

    fn is_64_bit(&self) -> bool {
        self.program.ops[self.at].is_64_bit
    }

    /// A packet has been written that a decoder cannot use without coming this far.
    fn prove(&mut self) {
        self.proven = self.addresses.len();
    }

    fn arrive(&mut self, opcode: u8) {
        self.encoder.far_branch(opcode, self.ip(), self.is_64_bit());
        self.prove();
    }

    fn psb_if_due(&mut self, is_enabled: bool) {
        let last = self.psbs.last().map_or(0, |psb| psb.offset);
        // Not as soon as it is due, or it would always follow a branch.
        if self.encoder.trace.len() - last >= self.knobs.psb_period && one_in(&mut self.rng, 3) {
            self.psb(is_enabled);
        }
    }

    fn psb(&mut self, is_enabled: bool) {
        let at = is_enabled.then(|| (self.ip(), self.is_64_bit()));
        let offset = self.encoder.psb(at, self.fallback.is_some());
        self.psbs.push(Psb { offset, proven: self.proven, executed: self.addresses.len() });
        self.prove();
    }

    /// Turns tracing off on the way to `target`, and on again at the next instruction.
    fn run_untraced(&mut self, target: Option<u64>) {
        self.encoder.ip_packet(TIP_PGD, target);
        self.prove();
        self.encoder.spend(self.rng.u64(..2000));
        self.psb_if_due(false);
        if one_in(&mut self.rng, 4) {
            self.encoder.put_time();
        }
        self.arrive(TIP_PGE);
    }

    fn enter_kernel(&mut self, handler: Label) {
        if self.knobs.disable {
            return self.run_untraced(None);
        }
        self.stack.push(std::mem::replace(&mut self.at, handler));
        self.arrive(TIP);
    }

    fn disturb(&mut self) {
        match self.rng.u8(..6) {
            0 if self.knobs.overflow => self.overflow(),
            1 => self.encoder.change_frequency(),
            // The kernel runs with interrupts masked, or handlers might pile up for ever.
            2.. if self.knobs.interrupts && self.ip() >> 63 == 0 => {
                self.encoder.ip_packet(FUP, Some(self.ip()));
                if !self.knobs.disable && one_in(&mut self.rng, 4) {
                    self.encoder.paging();
                }
                self.enter_kernel(self.program.interrupt_handler);
            }
            _ => {}
        }
    }

    fn abort(&mut self) {
        self.encoder.transaction(false, true, self.ip());
        self.at = self.fallback.take().expect("a transaction is open");
        self.arrive(TIP);
    }

    /// Runs on for a while, with packets going nowhere.
    fn overflow(&mut self) {
        self.encoder.overflow();
        let (proven, outcomes, payloads) = (self.proven, self.outcomes.len(), self.payloads.len());
        let nowhere = Encoder::new(self.rng.fork(), self.knobs);
        let encoder = std::mem::replace(&mut self.encoder, nowhere);
        let psbs = std::mem::take(&mut self.psbs);
        let end = self.addresses.len() + self.rng.usize(..100);
        while self.addresses.len() < end || self.fallback.is_some() {
            self.execute();
        }
        (self.encoder, self.psbs) = (encoder, psbs);
        self.addresses.truncate(proven);
        self.outcomes.truncate(outcomes);
        self.payloads.truncate(payloads);
        self.encoder.spend(100);
        self.encoder.recover(self.ip(), self.is_64_bit());
        self.prove();
    }

    fn chooser(&mut self) -> &mut Rng {
        self.path.as_mut().unwrap_or(&mut self.rng)
    }

    fn is_taken(&mut self, odds: Odds) -> bool {
        match odds {
            Odds::Percent(percent) => self.chooser().u8(..100) < percent,
            Odds::EndOfRecursion => {
                if self.descent == 0 {
                    let depths = [1, 2, 3, 5, 8, 13, 64, 65, 66, 150];
                    let count = if self.knobs.is_ordinary { 4 } else { depths.len() };
                    self.descent = pick(self.chooser(), &depths[..count]);
                }
                self.descent -= 1;
                self.descent == 0
            }
        }
    }

    fn call(&mut self, target: Label) {
        self.encoder.call(self.ip());
        self.stack.push(std::mem::replace(&mut self.at, target));
    }

    fn pop(&mut self) -> Label {
        self.stack.pop().expect("the main loop never returns")
    }

    fn execute(&mut self) {
        let op = &self.program.ops[self.at];
        if let Flow::BeginTransaction { .. } | Flow::EndTransaction = op.flow {
            self.encoder.transaction(self.fallback.is_none(), false, op.address);
            self.prove();
        }
        self.addresses.push(op.address);
        self.encoder.spend(1);
        self.at += 1;
        match &op.flow {
            Flow::Next | Flow::CallNext => return,
            Flow::Jump(target) => return self.at = *target,
            Flow::Call(target) => return self.call(*target),
            Flow::BeginTransaction { fallback } => return self.fallback = Some(*fallback),
            Flow::EndTransaction => return self.fallback = None,
            Flow::PtWrite { wide } => {
                let payload = if *wide { self.rng.u64(..) } else { self.rng.u32(..).into() };
                self.payloads.push(payload);
                self.encoder.ptwrite(payload, *wide, op.address);
            }
            Flow::Conditional { target, odds } => {
                let taken = self.is_taken(*odds);
                self.outcomes.push(taken);
                self.encoder.outcome(taken);
                self.at = if taken { *target } else { self.at };
            }
            Flow::IndirectJump(targets) => {
                self.at = pick(self.chooser(), targets);
                self.encoder.indirect_branch(self.ip());
            }
            Flow::IndirectCall(targets) => {
                if let Some(paths) = self.knobs.paths.filter(|_| self.stack.is_empty()) {
                    self.path = Some(Rng::with_seed(self.rng.u64(..paths)));
                }
                let target = pick(self.chooser(), targets);
                self.call(target);
                self.encoder.indirect_branch(self.ip());
            }
            Flow::CallOutside { .. } => {
                // A decoder sees the call but not its return.
                self.encoder.forget_calls();
                self.run_untraced(Some(op.address - OUTSIDE_DISTANCE));
            }
            Flow::Return => {
                self.at = self.pop();
                self.encoder.near_return(self.ip());
            }
            Flow::ReturnTo(targets) => {
                self.pop();
                self.at = pick(self.chooser(), targets);
                self.encoder.near_return(self.ip());
            }
            Flow::FarCall(target) => {
                self.stack.push(std::mem::replace(&mut self.at, *target));
                self.arrive(TIP);
            }
            Flow::SystemCall => self.enter_kernel(self.program.system_call_handler),
            Flow::FarReturn => {
                self.at = self.pop();
                self.arrive(TIP);
            }
        }
        self.prove();
    }
}
