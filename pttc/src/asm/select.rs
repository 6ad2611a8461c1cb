//! Choosing among the forms of an instruction.

use iced_x86::{Code, EncodingKind, Mnemonic, OpCodeOperandKind as Kind, Register};

use super::{
    address::Address,
    expr::{Scope, Value},
    form::{Argument, ArgumentKind, Encoding, Mismatch, Request},
    instruction::{Instruction, Keywords, OperandKind, Prefixes},
    mnemonic::Operation,
};
use crate::error::{Fault, fault};

/// Encodes `instruction` at the address `here`, in at least `min_length` bytes if a form has them.
pub(super) fn encode<'a>(
    instruction: &Instruction<'a>,
    scope: Scope<'_>,
    here: Value,
    min_length: usize,
) -> Result<Encoding, Fault<'a>> {
    let &Instruction { at, bits, decorations, operation, .. } = instruction;
    let mut prefixes = instruction.prefixes.clone();
    let mut arguments = evaluate(instruction, scope)?;
    if let Some(operation) = operation {
        normalize(operation.mnemonic, &mut arguments, &mut prefixes);
    }
    let sizes = (prefixes.operand_size, prefixes.address_size);
    if matches!((bits, sizes), (64, (_, Some(16))) | (16 | 32, (Some(64), _) | (_, Some(64)))) {
        return fault(at, format!("{bits}-bit code has no such size prefix"));
    }

    let operand_size =
        prefixes.operand_size.or(operation.and_then(|operation| operation.operand_size));
    let request = Request { bits, prefixes: &prefixes, decorations, operand_size, here };
    let Some(operation) = operation else {
        return Ok(Encoding {
            code: Code::INVALID,
            bytes: request.add_prefixes(&[], None),
            is_relative: false,
        });
    };
    let mut candidates = candidates(&request, operation, &arguments).map_err(|mismatch| {
        Fault::new(
            at,
            match mismatch {
                Mismatch::Operands => {
                    format!("the instruction has no form with these operands in {bits}-bit code")
                }
                Mismatch::Unencodable => format!(
                    "this mix of registers and address cannot be encoded in {bits}-bit code"
                ),
                Mismatch::ValueTooLarge => "the value does not fit in the operand".to_owned(),
                Mismatch::TargetTooFar => "the target is out of reach".to_owned(),
            },
        )
    })?;
    if !settle_memory_size(&mut candidates, &arguments) {
        return fault(
            at,
            "the size of the memory operand is not clear; put `byte`, `dword` or the like before it",
        );
    }
    candidates
        .into_iter()
        .min_by_key(|encoding| rank(&request, encoding, min_length))
        .ok_or_else(|| Fault::new(at, "the sizes of the operands do not match"))
}

fn evaluate<'a>(
    instruction: &Instruction<'a>,
    scope: Scope<'_>,
) -> Result<Vec<Argument>, Fault<'a>> {
    let mut arguments = Vec::with_capacity(instruction.operands.len() + 1);
    for operand in &instruction.operands {
        let kind = match &operand.kind {
            OperandKind::Register(register) => ArgumentKind::Register(*register),
            OperandKind::Value(value) => ArgumentKind::Value(value.value(scope)?),
            OperandKind::FarPointer(selector, offset) => ArgumentKind::FarPointer {
                selector: selector.value(scope)?.number,
                offset: offset.value(scope)?.number,
            },
            OperandKind::Memory(memory) => ArgumentKind::Memory(Address::resolve(
                memory,
                scope,
                instruction.bits,
                instruction.prefixes.address_size,
            )?),
        };
        arguments.push(Argument { keywords: operand.keywords, kind });
    }
    let predicate = instruction.operation.and_then(|operation| operation.predicate);
    arguments.extend(predicate.map(|predicate| number(predicate.into())));
    Ok(arguments)
}

/// Rewrites operands that select something else than a form.
fn normalize(mnemonic: Mnemonic, arguments: &mut Vec<Argument>, prefixes: &mut Prefixes) {
    use {Mnemonic::*, Register::*};
    let registers: Vec<Register> = arguments.iter().map(Argument::register).collect();
    match (mnemonic, &registers[..]) {
        // These name a register that is implied, for the sake of its size.
        (Loop | Loope | Loopne, &[None, counter @ (CX | ECX | RCX)]) => {
            prefixes.address_size = Some(8 * counter.size() as u32);
            arguments.pop();
        }
        (Vmrun | Vmload | Vmsave | Clzero, &[address @ (AX | EAX | RAX)])
        | (Invlpga, &[address @ (AX | EAX | RAX), ECX])
        | (Monitor | Monitorx, &[address @ (AX | EAX | RAX), ECX, EDX]) => {
            prefixes.address_size = Some(8 * address.size() as u32);
            arguments.clear();
        }
        (_, [_]) if arguments[0].keywords.to => arguments.push(register(ST0)),
        (Skinit, [EAX]) | (Mwait, [EAX, ECX]) => arguments.clear(),
        // Here REX.W would change nothing.
        (Pinsrw | Pmovmskb | Vpmovmskb, _) | (Mov, [ES | CS | SS | DS | FS | GS, _]) => {
            for argument in arguments.iter_mut().filter(|argument| argument.register().is_gpr64()) {
                *argument = register(argument.register().full_register32());
            }
        }
        _ => {}
    }
}

fn number(number: i64) -> Argument {
    Argument { keywords: Keywords::default(), kind: ArgumentKind::Value(Value::plain(number)) }
}

fn register(register: Register) -> Argument {
    Argument { keywords: Keywords::default(), kind: ArgumentKind::Register(register) }
}

/// Every encoding of the instruction, or the best reason why there is none.
fn candidates(
    request: &Request<'_>,
    operation: Operation,
    arguments: &[Argument],
) -> Result<Vec<Encoding>, Mismatch> {
    let mut found = Vec::new();
    let mut reason = Mismatch::Operands;
    let spellings =
        [(operation, arguments.to_vec())].into_iter().chain(respellings(operation, arguments));
    for (spelled, arguments) in spellings {
        for &code in spelled.forms {
            let is_sized_otherwise =
                operation.operand_size.is_some() && !request.is_default_size(code.op_code());
            // In 64-bit mode `90` leaves the upper half of RAX alone, which `xchg eax, eax` clears.
            let is_nop = request.bits == 64
                && code == Code::Xchg_r32_EAX
                && arguments.first().is_some_and(|first| first.register() == Register::EAX);
            if !is_sized_otherwise && !is_nop {
                match request.encode(code, &arguments) {
                    Ok(encoding) => found.push(encoding),
                    Err(mismatch) => reason = reason.max(mismatch),
                }
            }
        }
        // The short forms of XCHG have the accumulator on one side only.
        if !found.is_empty() && operation.mnemonic != Mnemonic::Xchg {
            break;
        }
    }
    if found.is_empty() { Err(reason) } else { Ok(found) }
}

/// What NASM's shorthands stand for, to be tried when the operands as written suit no form.
fn respellings(operation: Operation, arguments: &[Argument]) -> Vec<(Operation, Vec<Argument>)> {
    use {ArgumentKind::Register as Reg, Mnemonic::*};
    let (st0, st1) = (register(Register::ST0), register(Register::ST1));
    let same = |arguments: &[Argument]| (operation, arguments.to_vec());
    let renamed = |name| {
        Operation::exactly(name).map(|other| (other, arguments.to_vec())).into_iter().collect()
    };
    let kind = |index: usize| arguments.get(index).map(|argument| argument.kind);

    match (operation.mnemonic, arguments, kind(0)) {
        (Test | Xchg, &[a, b], _) => vec![same(&[b, a])],
        (Imul, &[a, b], _) => vec![same(&[a, a, b])],
        (Aam | Aad, [], _) => vec![same(&[number(10)])],
        (Shld | Shrd, &[a, b], _) => vec![same(&[a, b, register(Register::CL)])],
        (Movsx, ..) => renamed("movsxd"),
        (Movd, ..) => renamed("movq"),
        (Vmovd, ..) => renamed("vmovq"),
        (Lar | Lsl, &[a, Argument { kind: Reg(selector), .. }], Some(Reg(wide)))
            if selector.is_gpr() && wide.is_gpr() && !wide.is_gpr8() && !selector.is_gpr8() =>
        {
            vec![same(&[a, register(wide.base() + selector.number() as u32)])]
        }
        (
            Blendvps | Blendvpd | Pblendvb | Sha256rnds2,
            &[a, b, Argument { kind: Reg(Register::XMM0), .. }],
            _,
        ) => vec![same(&[a, b])],
        (Faddp | Fmulp | Fsubp | Fsubrp | Fdivp | Fdivrp, [], _) => vec![same(&[st1, st0])],
        (Fxch | Fcom | Fcomp | Fucom | Fucomp | Fcomi | Fcomip | Fucomi | Fucomip, [], _) => {
            vec![same(&[st0, st1])]
        }
        (Fxch, &[a, b], _) => vec![same(&[b, a])],
        (_, &[a], Some(Reg(only))) if only.is_st() => vec![same(&[st0, a]), same(&[a, st0])],
        // The destination of an AVX instruction doubles as its first source.
        (_, &[a, _, ..], Some(Reg(first)))
            if first.is_vector_register()
                && operation.forms.iter().all(|code| code.encoding() != EncodingKind::Legacy) =>
        {
            vec![same(&[&[a], arguments].concat())]
        }
        _ => Vec::new(),
    }
}

/// Where the forms differ in how much memory they access, keeps those that an immediate's size
/// keyword selects. Returns false if nothing tells them apart.
fn settle_memory_size(candidates: &mut Vec<Encoding>, arguments: &[Argument]) -> bool {
    let size = |encoding: &Encoding| encoding.code.op_code().memory_size().size();
    let is_unsized = |argument: &Argument| {
        matches!(argument.kind, ArgumentKind::Memory(_)) && argument.keywords.size.is_none()
    };
    let Some(first) = candidates.first() else { return true };
    // Branches and the x87 state take the size of the mode.
    let has_default = matches!(first.code.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
        || !size(first).is_power_of_two();
    if has_default
        || !arguments.iter().any(is_unsized)
        || candidates.iter().all(|other| size(other) == size(first))
    {
        return true;
    }
    let Some(wanted) = arguments.iter().find_map(|argument| argument.keywords.size) else {
        return false;
    };
    candidates.retain(|encoding| size(encoding) == wanted);
    true
}

/// The best encoding has the lowest rank. Among equals it is the first in iced-x86's tables.
fn rank(request: &Request<'_>, encoding: &Encoding, min_length: usize) -> impl Ord + use<> {
    let form = encoding.code.op_code();
    let length = encoding.bytes.len();
    let address_size = request.prefixes.address_size.unwrap_or(request.bits);
    let is_obsolete = form.decoder_option() != 0;
    let has_short_immediate = form.op_kinds().iter().any(|kind| matches!(kind, Kind::imm8sex16));
    // MOVQ has forms for general registers, which also take memory.
    let is_general_movq = matches!(form.mnemonic(), Mnemonic::Movq | Mnemonic::Vmovq)
        && form.op_kinds().contains(&Kind::r64_or_mem);
    (
        (is_obsolete, form.encoding() == EncodingKind::EVEX, is_general_movq),
        (!request.is_default_size(form), ![0, address_size].contains(&form.address_size())),
        length < min_length,
        // Swapping operands to save a byte of the VEX prefix is not done.
        if form.encoding() == EncodingKind::Legacy { length } else { 0 },
        !has_short_immediate,
    )
}
