//! Random programs, as instructions that know where they lead.
//!
//! A function calls only those made before it, or itself behind a conditional branch, and every
//! loop has a conditional branch. So no address comes twice between two packets, and the address
//! of an event says exactly when it happened.

use super::{Knobs, one_in, pick, plain};
use fastrand::Rng;
use std::ops::Range;

/// An index into [`Program::ops`].
pub(super) type Label = usize;

pub(super) struct Program {
    pub(super) ops: Vec<Op>,
    pub(super) modules: Vec<Module>,
    pub(super) entry: Label,
    pub(super) interrupt_handler: Label,
    pub(super) system_call_handler: Label,
}

/// Functions that lie together and run in one mode.
pub(super) struct Module {
    pub(super) name: &'static str,
    pub(super) base: u64,
    pub(super) functions: Vec<Range<Label>>,
}

pub(super) struct Op {
    pub(super) flow: Flow,
    pub(super) is_64_bit: bool,
    /// Those of a relative branch, like the address, are filled in by the assembler.
    pub(super) bytes: Vec<u8>,
    pub(super) address: u64,
}

pub(super) enum Flow {
    Next,
    PtWrite {
        wide: bool,
    },
    Conditional {
        target: Label,
        odds: Odds,
    },
    Jump(Label),
    Call(Label),
    /// A call to the next instruction, which pops the address.
    CallNext,
    IndirectJump(Vec<Label>),
    IndirectCall(Vec<Label>),
    /// A call to code that is not traced.
    CallOutside {
        direct: bool,
    },
    Return,
    /// A return whose address was overwritten.
    ReturnTo(Vec<Label>),
    FarCall(Label),
    SystemCall,
    FarReturn,
    BeginTransaction {
        fallback: Label,
    },
    EndTransaction,
}

#[derive(Clone, Copy)]
pub(super) enum Odds {
    /// Taken this many times in a hundred.
    Percent(u8),
    /// Taken when a recursion has gone deep enough.
    EndOfRecursion,
}

/// How far below its caller the target of [`Flow::CallOutside`] is.
pub(super) const OUTSIDE_DISTANCE: u64 = 0x800_0000;

impl Program {
    pub(super) fn new(rng: Rng, knobs: &Knobs) -> Self {
        let mut builder = Builder {
            rng,
            knobs,
            ops: Vec::new(),
            modules: Vec::new(),
            is_64_bit: true,
            is_user: false,
            library: Vec::new(),
            gate: None,
        };
        let few = knobs.functions / 4 + 1;

        builder.module("kernel", 0xffff_ffff_8100_0000, true, few);
        let interrupt_handler = builder.function_ending("48 cf", Flow::FarReturn);
        let system_call_handler = builder.function_ending("48 0f 07", Flow::FarReturn);
        builder.is_user = true;
        if knobs.mode_switches {
            builder.module("foreign", 0x2000_0000, knobs.is_32_bit, few);
            builder.gate = Some(builder.function_ending("cb", Flow::FarReturn));
        }
        let slide = u64::from(knobs.slide) << 12;
        let library_base = if knobs.is_32_bit { 0xf7f0_0000 } else { 0x7f12_3456_f800 };
        builder.module("library", library_base + slide, !knobs.is_32_bit, few);
        builder.library = builder.callees();
        builder.module(
            "program",
            0x1040_fe00 + 2 * slide,
            !knobs.is_32_bit,
            knobs.functions.max(1),
        );
        let entry = builder.main_loop();
        let Builder { ops, modules, .. } = builder;
        Self { ops, modules, entry, interrupt_handler, system_call_handler }
    }
}

struct Builder<'a> {
    rng: Rng,
    knobs: &'a Knobs,
    ops: Vec<Op>,
    /// The last is being built.
    modules: Vec<Module>,
    is_64_bit: bool,
    is_user: bool,
    /// Functions that only an indirect call can reach.
    library: Vec<Label>,
    /// The function for far calls.
    gate: Option<Label>,
}

impl Builder<'_> {
    fn module(&mut self, name: &'static str, base: u64, is_64_bit: bool, functions: usize) {
        self.modules.push(Module { name, base, functions: Vec::new() });
        self.is_64_bit = is_64_bit;
        for _ in 0..functions {
            match self.rng.u8(..24) {
                0 | 1 => self.recursive_function(),
                2 if !self.knobs.is_ordinary => self.chain_of_calls(),
                3 | 4 if self.knobs.retpolines => self.retpoline(),
                5 if !self.callees().is_empty() => self.tail_calling_function(),
                _ => {
                    let encoding = pick(&mut self.rng, &["c3", "c3", "f3 c3", "c2 08 00"]);
                    self.function_ending(encoding, Flow::Return);
                }
            }
        }
    }

    /// Whether to add something that ordinary code has so many times less of.
    fn allows_one_in(&mut self, count: u32) -> bool {
        !self.knobs.is_ordinary || one_in(&mut self.rng, count)
    }

    fn here(&self) -> Label {
        self.ops.len()
    }

    fn push(&mut self, hex: &str, flow: Flow) -> Label {
        let bytes = plain::from_hex(hex, &mut self.rng);
        self.ops.push(Op { flow, is_64_bit: self.is_64_bit, bytes, address: 0 });
        self.here() - 1
    }

    /// Leaves room for a branch whose target is not known yet.
    fn reserve(&mut self) -> Label {
        self.push("", Flow::Next)
    }

    fn function(&mut self, body: impl FnOnce(&mut Self, Label)) -> Label {
        let start = self.here();
        body(self, start);
        let range = start..self.here();
        self.modules.last_mut().expect("a module was begun").functions.push(range);
        start
    }

    fn callees(&self) -> Vec<Label> {
        let functions = self.modules.last().into_iter().flat_map(|module| &module.functions);
        let is_near = |it: &&Range<Label>| !matches!(self.ops[it.end - 1].flow, Flow::FarReturn);
        functions.filter(is_near).map(|function| function.start).collect()
    }

    fn function_ending(&mut self, hex: &str, flow: Flow) -> Label {
        self.function(|this, _| {
            this.statements(3);
            this.push(hex, flow);
        })
    }

    fn tail_calling_function(&mut self) {
        let callees = self.callees();
        let target = pick(&mut self.rng, &callees);
        self.function_ending("", Flow::Jump(target));
    }

    fn recursive_function(&mut self) {
        self.function(|this, start| {
            let guard = this.reserve();
            this.straight(2);
            this.push("", Flow::Call(start));
            this.straight(2);
            let target = this.push("c3", Flow::Return);
            this.ops[guard].flow = Flow::Conditional { target, odds: Odds::EndOfRecursion };
        });
    }

    /// Calls that follow each other without a packet, at times more than a return stack holds.
    fn chain_of_calls(&mut self) {
        let length = pick(&mut self.rng, &[2, 5, 12, 70]);
        self.function(|this, _| {
            for _ in 0..length {
                this.push("", Flow::Call(this.here() + 2));
                this.push("c3", Flow::Return);
            }
            this.push("c3", Flow::Return);
        });
    }

    fn retpoline(&mut self) {
        let Some(targets) = self.indirect_targets() else { return self.recursive_function() };
        self.function(|this, start| {
            this.push("", Flow::Call(start + 3));
            this.push("f3 90", Flow::Next); // pause: only speculation comes here
            this.push("", Flow::Jump(start + 1));
            this.push("89 04 24", Flow::Next); // mov [rsp], eax
            this.push("c3", Flow::ReturnTo(targets));
        });
    }

    fn main_loop(&mut self) -> Label {
        self.function(|this, start| {
            this.straight(this.knobs.longest_block);
            let again = this.push("ff d0", Flow::IndirectCall(this.callees()));
            this.statements(1);
            this.push("", Flow::Conditional { target: again, odds: Odds::Percent(97) });
            this.push("", Flow::Jump(start));
        })
    }

    fn indirect_targets(&mut self) -> Option<Vec<Label>> {
        let all = [self.callees(), self.library.clone()].concat();
        let count = self.rng.usize(1..5);
        (!all.is_empty()).then(|| (0..count).map(|_| pick(&mut self.rng, &all)).collect())
    }

    fn straight(&mut self, count: usize) {
        for _ in 0..count {
            let label = self.reserve();
            self.ops[label].bytes = plain::any(&mut self.rng, self.is_64_bit);
        }
    }

    fn statements(&mut self, depth: u8) {
        for _ in 0..self.rng.u8(1..=depth + 2) {
            let count = self.rng.usize(..if self.knobs.is_ordinary { 8 } else { 3 });
            self.straight(count);
            match depth > 0 && self.rng.bool() {
                true => self.compound_statement(depth - 1),
                false => self.simple_statement(),
            }
        }
    }

    /// A conditional branch over what `body` adds.
    fn maybe(&mut self, body: impl FnOnce(&mut Self)) {
        let branch = self.reserve();
        body(self);
        let odds = Odds::Percent(pick(&mut self.rng, &[2, 30, 50, 50, 70, 98]));
        self.ops[branch].flow = Flow::Conditional { target: self.here(), odds };
    }

    fn compound_statement(&mut self, depth: u8) {
        let start = self.here();
        match self.rng.u8(..8) {
            0 => {
                self.statements(depth.min(1));
                let odds = Odds::Percent(pick(&mut self.rng, &[30, 60, 90]));
                self.push("", Flow::Conditional { target: start, odds });
            }
            1 => {
                self.reserve();
                self.statements(depth.min(1));
                let target = self.push("", Flow::Jump(start)) + 1;
                self.ops[start].flow = Flow::Conditional { target, odds: Odds::Percent(40) };
            }
            2 if self.allows_one_in(8) => {
                let encoding = pick(&mut self.rng, &["ff e0", "3e ff e1", "ff 24 85 ?? ?? ?? ??"]);
                self.push(encoding, Flow::Next);
                let case = |_| {
                    let first = self.here();
                    self.statements(0);
                    (first, self.reserve())
                };
                let (cases, breaks): (Vec<_>, Vec<_>) = (0..3).map(case).unzip();
                self.ops[start].flow = Flow::IndirectJump(cases);
                breaks.into_iter().for_each(|at| self.ops[at].flow = Flow::Jump(self.here()));
            }
            _ => self.maybe(|this| this.statements(depth)),
        }
    }

    fn simple_statement(&mut self) {
        let (knobs, choice) = (self.knobs, self.rng.u8(..64));
        match choice {
            0..6 => {
                let callees = self.callees();
                if let Some(callee) = self.rng.choice(callees) {
                    self.push("", Flow::Call(callee));
                }
            }
            6..9 if self.allows_one_in(4) => {
                if let Some(targets) = self.indirect_targets() {
                    let encoding = pick(&mut self.rng, &["ff d0", "ff 53 ??", "ff 15 ?? ?? ?? ??"]);
                    self.push(encoding, Flow::IndirectCall(targets));
                }
            }
            9 if !knobs.is_ordinary => {
                self.push("e8 00 00 00 00", Flow::CallNext);
                self.push("5b", Flow::Next);
            }
            10 if self.is_user && self.allows_one_in(16) => {
                self.push(if self.is_64_bit { "0f 05" } else { "cd 80" }, Flow::SystemCall);
            }
            11 if knobs.ptwrite => {
                let wide = self.is_64_bit && self.rng.bool();
                self.push(
                    if wide { "f3 48 0f ae e0" } else { "f3 0f ae e0" },
                    Flow::PtWrite { wide },
                );
            }
            12 if knobs.transactions => self.transaction(),
            13 if knobs.disable && !knobs.is_ordinary => {
                let direct = self.rng.bool();
                self.push(if direct { "" } else { "ff d2" }, Flow::CallOutside { direct });
            }
            14 => {
                if let Some(gate) = self.gate {
                    self.push("ff 1b", Flow::FarCall(gate));
                }
            }
            15 if one_in(&mut self.rng, 4) => {
                let count = self.rng.usize(..=knobs.longest_block.min(300));
                self.straight(count);
            }
            16..32 => self.maybe(|this| this.straight(1)),
            _ => self.straight(1),
        }
    }

    fn transaction(&mut self) {
        let begin = self.reserve();
        self.straight(2);
        self.maybe(|this| this.straight(3));
        self.push("0f 01 d5", Flow::EndTransaction);
        self.straight(1);
        self.ops[begin].flow = Flow::BeginTransaction { fallback: self.here() };
    }
}
