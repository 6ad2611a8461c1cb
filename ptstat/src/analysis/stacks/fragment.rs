//! Fragments: stretches of code in which the call stack cannot change.

use crate::analysis::{code::Op, counter::Counter, form::Forms, functions::Place, lists::Relocate};
use libipt::code::Class;

/// How control leaves a fragment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Exit {
    /// To the next instruction, or by a direct or conditional jump.
    #[default]
    Direct,
    IndirectJump,
    Call,
    Return,
    /// A system call, a software interrupt or a far call.
    FarCall,
    FarReturn,
    /// An interrupt or exception, which is no instruction.
    Interrupt,
    /// The abort of a transaction, which is none either.
    Abort,
}

/// Instructions of one function, of which only the last may call or return. The counts are narrow,
/// so that more fragments stay in the processor's cache.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fragment {
    pub(super) start: Place,
    /// The address after the last instruction.
    pub(super) end: u64,
    pub(super) exit: Exit,
    pub(crate) instructions: u16,
    pub(crate) float_instructions: u16,
    pub(crate) float_operations: u16,
}

impl Relocate for Fragment {
    fn ip(&self) -> u64 {
        self.start.ip
    }

    fn relocate(&mut self, distance: u64) {
        self.start.ip = self.start.ip.wrapping_add(distance);
        self.end = self.end.wrapping_add(distance);
    }
}

impl Fragment {
    pub(super) fn of(op: &Op, forms: &Forms) -> Self {
        let exit = match op.class {
            Class::Call if op.calls_next => Exit::Direct,
            Class::Call | Class::IndirectCall => Exit::Call,
            Class::IndirectJump | Class::FarJump => Exit::IndirectJump,
            Class::Return => Exit::Return,
            Class::FarCall => Exit::FarCall,
            Class::FarReturn => Exit::FarReturn,
            _ => Exit::Direct,
        };
        let counts = &forms.get(op.form).counts;
        Self {
            start: op.place,
            end: op.end(),
            exit,
            instructions: 1,
            float_instructions: counts.get(Counter::FloatInstructions) as u16,
            float_operations: counts.get(Counter::FloatOperations) as u16,
        }
    }

    /// Appends this fragment to the list that starts at `first` in `fragments`, as part of the last fragment if
    /// it can be.
    pub(super) fn append_to(self, fragments: &mut Vec<Self>, first: usize) {
        let fits = |a: u16, b: u16| a.checked_add(b).is_some();
        match fragments[first..].last_mut() {
            Some(last)
                if last.exit == Exit::Direct
                    && last.start.function == self.start.function
                    && fits(last.instructions, self.instructions)
                    && fits(last.float_operations, self.float_operations) =>
            {
                last.end = self.end;
                last.exit = self.exit;
                last.instructions += self.instructions;
                last.float_instructions += self.float_instructions;
                last.float_operations += self.float_operations;
            }
            _ => fragments.push(self),
        }
    }
}
