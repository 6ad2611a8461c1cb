//! Instruction forms: all that statistics need to know about an instruction.
//!
//! Instructions that differ only in their registers, addresses and constants have the same form,
//! so a program has a few hundred, and each is examined once.

mod apx;
mod arithmetic;
mod classes;

use crate::analysis::counter::{Counter, Counts};
use iced_x86::{DecoderOptions, InstructionInfoFactory, OpAccess, OpKind};
use libipt::code::{Class, Instruction, Mode};
use rustc_hash::FxHashMap;

/// An index into [`Forms`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FormId(u16);

impl FormId {
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// The mnemonic, category and extension of an instruction that the disassembler does not know.
const UNKNOWN: &str = "unknown";

#[derive(Clone, Debug)]
pub(crate) struct Form {
    pub(crate) mnemonic: String,
    pub(crate) category: &'static str,
    pub(crate) extension: String,
    pub(crate) width: &'static str,
    /// What running it adds to the counters, apart from the outcome of a branch.
    pub(crate) counts: Counts,
}

/// The forms met so far.
#[derive(Debug)]
pub(crate) struct Forms {
    forms: Vec<Form>,
    /// By the disassembler's code and the kind of memory operand.
    by_code: Vec<[Option<FormId>; 3]>,
    /// Those that the disassembler cannot read as they are.
    others: FxHashMap<(Option<apx::Key>, Class), FormId>,
    is_ignored: bool,
    /// The instructions that are being identified, and their bytes.
    instructions: Vec<Instruction>,
    bytes: Vec<u8>,
}

impl Default for Forms {
    fn default() -> Self {
        Self {
            forms: Vec::new(),
            by_code: vec![[None; 3]; iced_x86::Code::values().len()],
            others: FxHashMap::default(),
            is_ignored: false,
            instructions: Vec::new(),
            bytes: Vec::new(),
        }
    }
}

impl Forms {
    /// Forms that take every instruction for an unknown one, at no cost.
    pub(crate) fn ignored() -> Self {
        Self { forms: vec![Form::unknown(Class::Other)], is_ignored: true, ..Self::default() }
    }

    pub(crate) fn get(&self, id: FormId) -> &Form {
        &self.forms[id.index()]
    }

    /// All forms, in the order of their indices.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Form> {
        self.forms.iter()
    }

    /// What the user should know, if the disassembler could not read some instructions.
    pub(crate) fn caveat(&self) -> Option<&'static str> {
        self.forms.iter().any(|form| form.mnemonic == UNKNOWN).then_some(
            "some instructions are unknown to the disassembler, and count only as instructions \
             and branches; `ptstat mix` shows how many",
        )
    }

    /// Calls `found` with each of `instructions`, which share a mode, and its form.
    #[inline]
    pub(crate) fn identify(
        &mut self,
        instructions: impl IntoIterator<Item = Instruction>,
        mut found: impl FnMut(&Instruction, FormId),
    ) {
        if self.is_ignored {
            return instructions.into_iter().for_each(|it| found(&it, FormId::default()));
        }
        let mut list = std::mem::take(&mut self.instructions);
        list.clear();
        list.extend(instructions);
        self.disassemble(&list, found);
        self.instructions = list;
    }

    fn disassemble(
        &mut self,
        instructions: &[Instruction],
        mut found: impl FnMut(&Instruction, FormId),
    ) {
        let Some(first) = instructions.first() else { return };
        let bitness = match first.mode() {
            Mode::Bits64 => 64,
            Mode::Bits32 => 32,
            Mode::Bits16 | Mode::Unknown => 16,
        };
        // Setting up a decoder costs more than decoding, so one serves them all.
        let mut bytes = std::mem::take(&mut self.bytes);
        bytes.clear();
        instructions.iter().for_each(|instruction| bytes.extend(instruction.bytes()));
        let mut decoder = iced_x86::Decoder::new(bitness, &bytes, DecoderOptions::NONE);
        let mut decoded = iced_x86::Instruction::default();
        let mut end = 0;
        for instruction in instructions {
            end += instruction.bytes().len();
            decoder.decode_out(&mut decoded);
            let id = if decoded.is_invalid() || decoder.position() != end {
                decoder.set_position(end).expect("the instruction lies in the buffer");
                self.unreadable(instruction)
            } else {
                self.readable(&decoded, instruction.class())
            };
            found(instruction, id);
        }
        self.bytes = bytes;
    }

    #[inline]
    fn readable(&mut self, decoded: &iced_x86::Instruction, class: Class) -> FormId {
        let memory = usize::from(has_memory_operand(decoded)) + usize::from(decoded.is_broadcast());
        *self.by_code[decoded.code() as usize][memory]
            .get_or_insert_with(|| push(&mut self.forms, Form::of(decoded, class)))
    }

    #[cold]
    fn unreadable(&mut self, instruction: &Instruction) -> FormId {
        let class = instruction.class();
        let is_long_mode = instruction.mode() == Mode::Bits64;
        let older = is_long_mode.then(|| apx::Equivalent::of(instruction.bytes())).flatten();
        *self.others.entry((older.as_ref().map(apx::Equivalent::key), class)).or_insert_with(|| {
            let form = older.map_or_else(|| Form::unknown(class), |older| older.form(class));
            push(&mut self.forms, form)
        })
    }
}

fn push(forms: &mut Vec<Form>, form: Form) -> FormId {
    forms.push(form);
    FormId((forms.len() - 1) as u16)
}

#[inline]
fn has_memory_operand(decoded: &iced_x86::Instruction) -> bool {
    let kinds = [decoded.op0_kind(), decoded.op1_kind(), decoded.op2_kind(), decoded.op3_kind()];
    kinds.contains(&OpKind::Memory)
}

impl Form {
    fn of(decoded: &iced_x86::Instruction, class: Class) -> Self {
        let mnemonic = format!("{:?}", decoded.mnemonic()).to_lowercase();
        let extension = classes::extension(decoded);
        let width = classes::Width::of(decoded, &mnemonic);
        let arithmetic = arithmetic::Arithmetic::of(decoded, &mnemonic);

        let mut counts = branch_counts(class);
        let (loads, stores) = accesses(decoded);
        count_accesses(&mut counts, loads, stores);
        counts.add(Counter::VectorInstructions, width.is_vector().into());
        arithmetic.inspect(|arithmetic| arithmetic.count(&mut counts));

        let category = match classes::branch_category(class) {
            Some(category) => category,
            None if arithmetic.is_some() => "floating-point arithmetic",
            None => classes::category(decoded, &mnemonic, &extension, width),
        };
        Self { mnemonic, category, extension, width: width.name(), counts }
    }

    fn unknown(class: Class) -> Self {
        Self {
            mnemonic: UNKNOWN.into(),
            category: classes::branch_category(class).unwrap_or(UNKNOWN),
            extension: UNKNOWN.into(),
            width: UNKNOWN,
            counts: branch_counts(class),
        }
    }
}

/// The counts that need no disassembler.
fn branch_counts(class: Class) -> Counts {
    let mut counts = Counts::default();
    let is_branch = classes::branch_category(class).is_some();
    let is_conditional = class == Class::Conditional;
    counts.add(Counter::Instructions, 1);
    counts.add(Counter::Branches, is_branch.into());
    counts.add(Counter::ConditionalBranches, is_conditional.into());
    counts.add(Counter::UnconditionalBranches, (is_branch && !is_conditional).into());
    counts
}

/// Whether the instruction may read memory, and whether it may write it.
fn accesses(decoded: &iced_x86::Instruction) -> (bool, bool) {
    use OpAccess::*;
    let mut factory = InstructionInfoFactory::new();
    let used = factory.info(decoded).used_memory();
    let any = |kinds: [OpAccess; 4]| used.iter().any(|memory| kinds.contains(&memory.access()));
    (
        any([Read, CondRead, ReadWrite, ReadCondWrite]),
        any([Write, CondWrite, ReadWrite, ReadCondWrite]),
    )
}

fn count_accesses(counts: &mut Counts, loads: bool, stores: bool) {
    counts.add(Counter::Loads, loads.into());
    counts.add(Counter::Stores, stores.into());
    counts.add(Counter::LoadsAndStores, u64::from(loads) + u64::from(stores));
}

#[cfg(test)]
mod tests;
