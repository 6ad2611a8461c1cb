//! Gives a program its addresses and its bytes.

use super::{
    Knobs, Section, one_in, pick,
    program::{Flow, Label, OUTSIDE_DISTANCE, Program},
};
use fastrand::Rng;
use std::ops::Range;

const INT3: u8 = 0xcc;

/// Returns the sections, and the functions with their names.
pub(super) fn assemble(
    program: &mut Program,
    rng: &mut Rng,
    knobs: &Knobs,
) -> (Vec<Section>, Vec<(String, Range<u64>)>) {
    let (mut sections, mut names) = (Vec::new(), Vec::new());
    for module in &mut program.modules {
        // In any order, so that calls go both ways.
        rng.shuffle(&mut module.functions);
        let mut address = module.base;
        for (number, function) in module.functions.iter().enumerate() {
            let start = address;
            for label in function.clone() {
                let op = &mut program.ops[label];
                if op.bytes.is_empty() {
                    op.bytes = relative_branch(&op.flow, label, function, rng);
                }
                op.address = address;
                address += op.bytes.len() as u64;
            }
            names.push((format!("{}_{number}", module.name), start..address));
            address = address.next_multiple_of(pick(rng, &[1, 16]));
        }

        let mut bytes = vec![INT3; (address - module.base) as usize];
        for op in module.functions.iter().flat_map(|function| &program.ops[function.clone()]) {
            let code = &mut bytes[(op.address - module.base) as usize..][..op.bytes.len()];
            code.copy_from_slice(&op.bytes);
            let target = match op.flow {
                Flow::CallOutside { direct: true } => op.address - OUTSIDE_DISTANCE,
                _ => match target_of(&op.flow) {
                    Some(label) => program.ops[label].address,
                    None => continue,
                },
            };
            let displacement = target.wrapping_sub(op.address + code.len() as u64).to_le_bytes();
            let size = if code.len() == 2 { 1 } else { 4 };
            code[op.bytes.len() - size..].copy_from_slice(&displacement[..size]);
        }

        for _ in 0..if knobs.split_sections { rng.usize(1..12) } else { 0 } {
            let cut = bytes.len() - rng.usize(..=bytes.len() / 3);
            let tail = bytes.split_off(cut);
            sections.push(Section { address: module.base + cut as u64, bytes: tail });
        }
        sections.push(Section { address: module.base, bytes });
    }
    sections.retain(|section| !section.bytes.is_empty());
    (sections, names)
}

fn target_of(flow: &Flow) -> Option<Label> {
    match *flow {
        Flow::Conditional { target, .. } | Flow::Jump(target) | Flow::Call(target) => Some(target),
        Flow::BeginTransaction { fallback } => Some(fallback),
        _ => None,
    }
}

/// An encoding that reaches the target, with a displacement of zero.
fn relative_branch(flow: &Flow, at: Label, function: &Range<Label>, rng: &mut Rng) -> Vec<u8> {
    // Eight instructions take at most 120 bytes.
    let is_close = |target: Label| function.contains(&target) && target.abs_diff(at) <= 8;
    let short = target_of(flow).is_some_and(is_close) && !one_in(rng, 4);
    match flow {
        Flow::Conditional { .. } if short && one_in(rng, 8) => vec![rng.u8(0xe0..=0xe3), 0],
        Flow::Conditional { .. } if short => vec![rng.u8(0x70..=0x7f), 0],
        Flow::Conditional { .. } => vec![0x0f, rng.u8(0x80..=0x8f), 0, 0, 0, 0],
        Flow::Jump(_) if short => vec![0xeb, 0],
        Flow::Jump(_) => vec![0xe9, 0, 0, 0, 0],
        Flow::Call(_) | Flow::CallOutside { .. } => vec![0xe8, 0, 0, 0, 0],
        Flow::BeginTransaction { .. } => vec![0xc7, 0xf8, 0, 0, 0, 0],
        _ => unreachable!("every other instruction has its bytes"),
    }
}
