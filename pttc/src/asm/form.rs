//! Encoding an instruction in one given form, if its operands suit it.

use iced_x86::{
    Code, Encoder, EncodingKind, MemorySize, Mnemonic, OpCodeInfo, OpCodeOperandKind as Kind,
    OpCodeTableKind, OpKind, Register,
};

use super::{
    address::Address,
    expr::{Anchor, Value},
    fits, fits_signed,
    instruction::{Decorations, Distance, Keywords, Prefixes},
    kinds::{branch_field, fixed_register, takes_memory, takes_register},
};

/// An operand whose expressions are evaluated.
#[derive(Clone, Copy)]
pub(super) struct Argument {
    pub(super) keywords: Keywords,
    pub(super) kind: ArgumentKind,
}

impl Argument {
    /// The register that the operand is, or `Register::None`.
    pub(super) fn register(&self) -> Register {
        if let ArgumentKind::Register(register) = self.kind { register } else { Register::None }
    }
}

#[derive(Clone, Copy)]
pub(super) enum ArgumentKind {
    Register(Register),
    Value(Value),
    FarPointer { selector: i64, offset: i64 },
    Memory(Address),
}

/// All that is known of an instruction but its form and operands.
pub(super) struct Request<'r> {
    pub(super) bits: u32,
    pub(super) prefixes: &'r Prefixes,
    pub(super) decorations: Decorations,
    /// The operand size in bits that a prefix or the mnemonic asks for.
    pub(super) operand_size: Option<u32>,
    /// The instruction's address.
    pub(super) here: Value,
}

/// Why a form does not suit. A later reason says more than an earlier one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mismatch {
    Operands,
    Unencodable,
    ValueTooLarge,
    TargetTooFar,
}

pub(super) struct Encoding {
    pub(super) code: Code,
    pub(super) bytes: Vec<u8>,
    /// The bytes are right only at the address that they were made for.
    pub(super) is_relative: bool,
}

/// A field that holds the distance from the instruction's end to `target`.
#[derive(Clone, Copy)]
struct Relative {
    target: i64,
    size: usize,
    /// `target` is the distance itself, as in `[rip + 8]`.
    is_literal: bool,
}

impl Request<'_> {
    /// Whether the form has the operand size that applies where no operand has one.
    pub(super) fn is_default_size(&self, form: &OpCodeInfo) -> bool {
        let default = if self.bits == 64 && !form.default_op_size64() { 32 } else { self.bits };
        [0, self.operand_size.unwrap_or(default)].contains(&form.operand_size())
    }

    pub(super) fn encode(&self, code: Code, arguments: &[Argument]) -> Result<Encoding, Mismatch> {
        let form = code.op_code();
        require(form.is_available_in_mode(self.bits))?;
        require(self.prefixes.encoding.is_none_or(|encoding| encoding == form.encoding()))?;
        // On another size's form the prefix would change the length of the immediate.
        require(
            self.prefixes.operand_size.is_none()
                || self.is_default_size(form)
                || ignores_operand_size(form),
        )?;
        let mut builder =
            Builder { request: self, form, instruction: Default::default(), relative: None };
        builder.instruction.set_code(code);

        // NASM spells out no operand of a string instruction.
        let is_string = form
            .op_kinds()
            .iter()
            .any(|kind| matches!(kind, Kind::seg_rSI | Kind::es_rDI | Kind::seg_rBX_al));
        let is_implicit = |kind| is_string || kind == Kind::seg_rDI;
        require(
            form.op_kinds().iter().filter(|&&kind| !is_implicit(kind)).count() == arguments.len(),
        )?;

        let mut remaining = arguments.iter();
        let mut worst = None;
        for (index, &kind) in (0..).zip(form.op_kinds()) {
            let result = match is_implicit(kind) {
                true => builder.set_implicit(index, kind),
                false => builder.set(index, kind, remaining.next().ok_or(Mismatch::Operands)?),
            };
            // A value is only too large for a form that suits in all other ways.
            require(result != Err(Mismatch::Operands))?;
            worst = worst.max(result.err());
        }
        // A number alone never changes the operand size.
        let is_bare = |argument: &Argument| {
            matches!(argument.kind, ArgumentKind::Value(_) | ArgumentKind::FarPointer { .. })
                && argument.keywords.size.is_none_or(|size| size == 1)
        };
        require(
            arguments.is_empty() || !arguments.iter().all(is_bare) || self.is_default_size(form),
        )?;
        builder.decorate(arguments)?;
        worst.map_or_else(|| builder.finish(), Err)
    }

    /// Puts the prefixes that the source asks for on `bytes`, in the order that yasm does.
    pub(super) fn add_prefixes(&self, mut bytes: &[u8], form: Option<&OpCodeInfo>) -> Vec<u8> {
        let Prefixes { segment, operand_size, address_size, .. } = *self.prefixes;
        let mut take =
            |prefix: u8| bytes.strip_prefix(&[prefix]).map(|rest| bytes = rest).is_some();
        let has_wait = form.is_some_and(OpCodeInfo::fwait) && take(0x9b);
        let (has_lock, has_66, has_67) = (take(0xf0), take(0x66), take(0x67));
        let other_operand_size = if self.bits == 16 { 32 } else { 16 };
        let needs_66 = has_66 && !form.is_some_and(ignores_operand_size)
            || operand_size == Some(other_operand_size);
        let needs_67 = has_67 || address_size.is_some_and(|size| size != self.bits);

        let mut out = Vec::with_capacity(16);
        out.extend(has_wait.then_some(0x9b));
        out.extend(segment.map(|segment| [0x26, 0x2e, 0x36, 0x3e, 0x64, 0x65][segment.number()]));
        out.extend(needs_67.then_some(0x67));
        out.extend(needs_66.then_some(0x66));
        out.extend(has_lock.then_some(0xf0));
        out.extend(&self.prefixes.bytes);
        if operand_size == Some(64)
            && form.is_none_or(|form| form.encoding() == EncodingKind::Legacy)
        {
            out.extend([0xf3, 0xf2].into_iter().filter(|&prefix| take(prefix)));
            out.push((0x40..0x50).find(|&rex| take(rex)).unwrap_or(0) | 0x48);
        }
        out.extend(bytes);
        out
    }
}

/// Whether the form only ever reads 16 bits, so that it needs no prefix for them.
fn ignores_operand_size(form: &OpCodeInfo) -> bool {
    use Mnemonic::{Arpl, Lkgs, Lldt, Lmsw, Ltr, Verr, Verw};
    form.op0_kind() == Kind::seg_reg
        || matches!(form.mnemonic(), Arpl | Lkgs | Lldt | Lmsw | Ltr | Verr | Verw)
}

fn require(condition: bool) -> Result<(), Mismatch> {
    condition.then_some(()).ok_or(Mismatch::Operands)
}

struct Builder<'b> {
    request: &'b Request<'b>,
    form: &'static OpCodeInfo,
    instruction: iced_x86::Instruction,
    relative: Option<Relative>,
}

impl Builder<'_> {
    fn set(&mut self, index: u32, kind: Kind, argument: &Argument) -> Result<(), Mismatch> {
        let keywords = argument.keywords;
        match argument.kind {
            ArgumentKind::Register(register) => {
                require(takes_register(kind, register))?;
                require(keywords.size.is_none_or(|size| size == register.size()))?;
                require(keywords.distance.is_none_or(|d| d == Distance::Near && self.is_branch()))?;
                self.set_register(index, register);
                Ok(())
            }
            ArgumentKind::Memory(address) => self.set_memory(index, kind, address, keywords),
            ArgumentKind::Value(value) => match branch_field(kind, self.request.bits) {
                Some(field) => self.set_target(index, field, value, keywords),
                None => self.set_immediate(index, kind, value, keywords),
            },
            ArgumentKind::FarPointer { selector, offset } => {
                let (op_kind, size) = match kind {
                    Kind::farbr2_2 => (OpKind::FarBranch16, 2),
                    Kind::farbr4_2 => (OpKind::FarBranch32, 4),
                    _ => return Err(Mismatch::Operands),
                };
                require(keywords.size.is_none_or(|wanted| wanted == size))?;
                self.instruction.set_op_kind(index, op_kind);
                self.instruction.set_far_branch_selector(selector as u16);
                self.instruction.set_far_branch32(offset as u32);
                (fits(selector, 2) && fits(offset, size))
                    .then_some(())
                    .ok_or(Mismatch::ValueTooLarge)
            }
        }
    }

    fn is_branch(&self) -> bool {
        matches!(self.form.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
    }

    fn set_register(&mut self, index: u32, register: Register) {
        self.instruction.set_op_kind(index, OpKind::Register);
        self.instruction.set_op_register(index, register);
    }

    fn set_implicit(&mut self, index: u32, kind: Kind) -> Result<(), Mismatch> {
        use OpKind::*;
        let size = (self.request.prefixes.address_size.unwrap_or(self.request.bits) / 32) as usize;
        let op_kind = match kind {
            Kind::seg_rSI => [MemorySegSI, MemorySegESI, MemorySegRSI][size],
            Kind::seg_rDI => [MemorySegDI, MemorySegEDI, MemorySegRDI][size],
            Kind::es_rDI => [MemoryESDI, MemoryESEDI, MemoryESRDI][size],
            Kind::seg_rBX_al => {
                use iced_x86::Register::{AL, BX, EBX, RBX};
                self.instruction.set_memory_base([BX, EBX, RBX][size]);
                self.instruction.set_memory_index(AL);
                Memory
            }
            _ => {
                self.set_register(index, fixed_register(kind).ok_or(Mismatch::Operands)?);
                Register
            }
        };
        self.instruction.set_op_kind(index, op_kind);
        Ok(())
    }

    fn set_memory(
        &mut self,
        index: u32,
        kind: Kind,
        address: Address,
        keywords: Keywords,
    ) -> Result<(), Mismatch> {
        require(takes_memory(kind, &address))?;
        let memory = match self.request.decorations.broadcast {
            Some(_) => self.form.broadcast_memory_size(),
            None => self.form.memory_size(),
        };
        let is_far = self.is_branch()
            && matches!(memory, MemorySize::SegPtr16 | MemorySize::SegPtr32 | MemorySize::SegPtr64);
        require(match keywords.distance {
            None => !is_far,
            Some(Distance::Far) => is_far,
            Some(Distance::Near) => !is_far && self.is_branch(),
            Some(Distance::Short) => false,
        })?;
        // The keyword on a far pointer gives the size of its offset.
        let size = memory.size() - if is_far { 2 } else { 0 };
        require(size == 0 || keywords.size.is_none_or(|wanted| wanted == size))?;

        let instruction = &mut self.instruction;
        instruction.set_op_kind(index, OpKind::Memory);
        instruction.set_memory_base(address.base);
        instruction.set_memory_index(address.index);
        instruction.set_memory_index_scale(address.scale);
        instruction.set_memory_displ_size(address.displacement_size);
        if address.base.is_ip() {
            // `finish` fills the field in, once the length is known.
            self.relative = Some(Relative {
                target: address.displacement,
                size: 4,
                is_literal: !address.is_relative,
            });
        } else {
            instruction.set_memory_displacement64(address.displacement as u64);
        }
        Ok(())
    }

    fn set_target(
        &mut self,
        index: u32,
        (op_kind, size): (OpKind, usize),
        target: Value,
        keywords: Keywords,
    ) -> Result<(), Mismatch> {
        // Only the distance to a label of the same section counts as known. Loops have no choice.
        let is_same_section =
            target.anchor == self.request.here.anchor && target.anchor != Anchor::None;
        let has_near_form = self.form.code().is_jcc_short() || self.form.code().is_jmp_short();
        require(match (keywords.distance, keywords.size) {
            (Some(Distance::Far), _) => false,
            (Some(Distance::Short), _) | (None, Some(1)) => size == 1,
            (_, Some(wanted)) => size == wanted || (size, wanted, self.request.bits) == (4, 8, 64),
            (Some(Distance::Near), None) => size > 1,
            (None, None) => is_same_section || !has_near_form,
        })?;
        self.instruction.set_op_kind(index, op_kind);
        self.relative = Some(Relative { target: target.number, size, is_literal: false });
        Ok(())
    }

    fn set_immediate(
        &mut self,
        index: u32,
        kind: Kind,
        value: Value,
        keywords: Keywords,
    ) -> Result<(), Mismatch> {
        let follows_immediate = index > 0
            && matches!(
                self.instruction.op_kind(index - 1),
                OpKind::Immediate8 | OpKind::Immediate16
            );
        // The size of the field, and of the operand that it is sign-extended to.
        let (op_kind, field, width) = match kind {
            Kind::imm8_const_1 => {
                require(value == Value::plain(1) && !keywords.strict)?;
                (OpKind::Immediate8, 1, 1)
            }
            Kind::imm8 if follows_immediate => (OpKind::Immediate8_2nd, 1, 1),
            Kind::imm8 | Kind::imm4_m2z => (OpKind::Immediate8, 1, 1),
            Kind::imm8sex16 => (OpKind::Immediate8to16, 1, 2),
            Kind::imm8sex32 => (OpKind::Immediate8to32, 1, 4),
            Kind::imm8sex64 => (OpKind::Immediate8to64, 1, 8),
            Kind::imm16 => (OpKind::Immediate16, 2, 2),
            Kind::imm32 => (OpKind::Immediate32, 4, 4),
            Kind::imm32sex64 => (OpKind::Immediate32to64, 4, 8),
            Kind::imm64 => (OpKind::Immediate64, 8, 8),
            Kind::brdisp_2 => (OpKind::NearBranch16, 2, 2),
            Kind::brdisp_4 => (OpKind::NearBranch32, 4, 4),
            _ => return Err(Mismatch::Operands),
        };
        require(keywords.distance.is_none())?;
        require(match keywords.size {
            Some(size) if size == field => true,
            Some(_) if keywords.strict => false,
            // `mov rax, qword 1` is how one asks for all eight bytes.
            Some(8)
                if self.form.mnemonic() == Mnemonic::Mov
                    && self.instruction.op0_kind() == OpKind::Register =>
            {
                false
            }
            Some(size) => size == width || (size, width) == (4, 8),
            None => true,
        })?;
        require(value.is_plain() || field > 1 || width == 1 || keywords.size == Some(1))?;

        self.instruction.set_op_kind(index, op_kind);
        match op_kind {
            OpKind::NearBranch16 | OpKind::NearBranch32 => {
                self.instruction.set_near_branch32(value.number as u32)
            }
            _ => self
                .instruction
                .try_set_immediate_i64(index, value.number)
                .map_err(|_| Mismatch::Operands)?,
        }
        let is_in_range = if field < width {
            fits_signed(value.number, field)
        } else {
            fits(value.number, field)
        };
        is_in_range.then_some(()).ok_or(Mismatch::ValueTooLarge)
    }

    fn decorate(&mut self, arguments: &[Argument]) -> Result<(), Mismatch> {
        let Decorations { mask, zeroing, broadcast, rounding, suppress_exceptions } =
            self.request.decorations;
        let form = self.form;
        let is_memory = |argument: &Argument| matches!(argument.kind, ArgumentKind::Memory(_));
        let has_memory = arguments.iter().any(is_memory);
        let stores = arguments.first().is_some_and(is_memory);
        require(if mask.is_some() {
            form.can_use_op_mask_register()
        } else {
            !form.require_op_mask_register()
        })?;
        require(!zeroing || form.can_use_zeroing_masking() && mask.is_some() && !stores)?;
        require(rounding.is_none() || form.can_use_rounding_control() && !has_memory)?;
        require(!suppress_exceptions || form.can_suppress_all_exceptions() && !has_memory)?;
        require(broadcast.is_none_or(|count| {
            has_memory
                && form.can_broadcast()
                && count * form.broadcast_memory_size().size() == form.memory_size().size()
        }))?;
        self.instruction.set_op_mask(mask.unwrap_or(Register::None));
        self.instruction.set_zeroing_masking(zeroing);
        self.instruction.set_rounding_control(rounding.unwrap_or_default());
        self.instruction.set_suppress_all_exceptions(suppress_exceptions);
        self.instruction.set_is_broadcast(broadcast.is_some());
        Ok(())
    }

    /// Changes the two-byte opcodes that iced-x86 encodes otherwise than we need.
    fn amend(&self, bytes: &mut Vec<u8>) {
        let Some(escape) = bytes.iter().position(|&byte| byte == 0x0f) else { return };
        match (self.form.encoding(), self.form.table(), self.form.op_code()) {
            // It leaves out the REX prefix of 3DNow! instructions, and so changes their address.
            (EncodingKind::D3NOW, ..) => {
                let is_high =
                    |register: Register| u8::from(register.is_gpr() && register.number() >= 8);
                let rex = is_high(self.instruction.memory_index()) << 1
                    | is_high(self.instruction.memory_base());
                if rex != 0 && bytes[..escape].last().is_none_or(|byte| byte & 0xf0 != 0x40) {
                    bytes.insert(escape, 0x40 | rex);
                }
            }
            // SETcc ignores the `reg` field, in which yasm puts 2.
            (EncodingKind::Legacy, OpCodeTableKind::T0F, 0x90..=0x9f) => {
                bytes[escape + 2] |= 2 << 3
            }
            _ => {}
        }
    }

    fn finish(self) -> Result<Encoding, Mismatch> {
        let mut encoder = Encoder::new(self.request.bits);
        let length = encoder.encode(&self.instruction, 0).map_err(|_| Mismatch::Unencodable)?;
        let offsets = encoder.get_constant_offsets();
        let mut bytes = encoder.take_buffer();
        self.amend(&mut bytes);
        let mut bytes = self.request.add_prefixes(&bytes, Some(self.form));

        if let Some(Relative { target, size, is_literal }) = self.relative {
            // An immediate may follow a displacement; nothing follows the target of a branch.
            let tail = match self.instruction.is_ip_rel_memory_operand() {
                true => length - offsets.displacement_offset() - size,
                false => 0,
            };
            let end = self.request.here.number.wrapping_add(bytes.len() as i64);
            let distance = if is_literal { target } else { target.wrapping_sub(end) };
            // Outside 64-bit mode a near branch wraps around, and so reaches everything.
            let wraps = size > 1 && self.request.bits != 64 && fits(distance, size);
            if !wraps && !fits_signed(distance, size) {
                return Err(Mismatch::TargetTooFar);
            }
            let field = bytes.len() - tail - size;
            bytes[field..field + size].copy_from_slice(&distance.to_le_bytes()[..size]);
        }
        Ok(Encoding {
            code: self.form.code(),
            bytes,
            is_relative: self.relative.is_some_and(|field| !field.is_literal),
        })
    }
}
