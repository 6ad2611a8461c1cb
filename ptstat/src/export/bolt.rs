//! BOLT's branch profile, the `.fdata` that `llvm-bolt -data` reads.
//!
//! Each line is an edge: `1 main 2a 1 parse/1 0 0 57` goes from `main+0x2a` to the start of the
//! first local `parse`, was never mispredicted, and was taken 57 times. BOLT works out the count of a
//! basic block from the edges into it, so those that fall through are needed too. It distrusts the
//! whole profile of a function in which an edge does not end at one of its blocks. Returns are left
//! out, as perf2bolt does.

use super::plain_text;
use crate::analysis::lines::{
    Runs,
    binary::{CountedBinary, times_taken},
    targets::{Edge, End},
};
use iced_x86::{Mnemonic, Register};
use libipt::code::{Class, Instruction};
use libipt_cli::disassembly;
use rustc_hash::FxHashMap;
use std::{
    collections::{BTreeMap, BTreeSet},
    io::{self, Write},
    ops::Range,
};

/// The profile of one binary.
pub(crate) struct BranchProfile {
    /// In order of address.
    functions: Vec<Function>,
    /// By source and target. `None` is a place outside the functions.
    edges: BTreeMap<(Option<u64>, Option<u64>), u64>,
}

/// To BOLT, a `.cold` or `.part` piece is a function too.
struct Function {
    name: String,
    addresses: Range<u64>,
}

/// The functions of `binary` under BOLT's names for them. It numbers the local symbols of each name
/// from 1, in order of address.
fn functions(binary: &CountedBinary) -> Vec<Function> {
    let mut table = binary.symbol_table();
    table.sort_by_key(|entry| (entry.address, !entry.is_function));
    let mut numbers = FxHashMap::<_, u32>::default();
    let mut functions: Vec<Function> = Vec::new();
    for entry in table.iter().filter(|entry| !entry.name().is_empty()) {
        let number = numbers.entry(entry.name()).or_default();
        *number += u32::from(entry.is_local);
        let (around, symbol) = binary.piece_at(entry.address);
        let is_start = symbol.is_some_and(|it| it.offset() == 0 && !it.is_stub());
        if !is_start || functions.last().is_some_and(|last| entry.address < last.addresses.end) {
            continue;
        }
        let name = plain_text(&String::from_utf8_lossy(entry.name()));
        let mut name = name.replace('\\', "\\\\").replace(' ', "\\ ");
        if entry.is_local {
            name += &format!("/{number}");
        }
        let end = around.end.max(entry.address.saturating_add(entry.size));
        functions.push(Function { name, addresses: entry.address..end });
    }
    functions
}

impl BranchProfile {
    /// `indirect` are the indirect branches of `binary`. `None` if it has no symbol table.
    pub(crate) fn new(binary: &CountedBinary, indirect: &[Edge]) -> Option<Self> {
        let functions = Some(functions(binary)).filter(|it| !it.is_empty())?;
        let mut profile = Self { functions, edges: BTreeMap::new() };
        let address = |end: &End| if let End::Here(address) = end { Some(*address) } else { None };
        for edge in indirect {
            profile.add(address(&edge.from), address(&edge.to), edge.count);
        }
        let ran: Vec<_> = profile.functions.iter().map(|it| it.addresses.clone()).collect();
        let ran = ran.iter().filter(|&range| binary.has_run(range));
        for (branch, runs) in ran.clone().flat_map(|range| binary.code(range.clone())) {
            if let Some(target) = branch.target() {
                profile.add(Some(branch.ip()), Some(target), times_taken(&branch, runs));
            }
        }

        let mut arrivals = BTreeMap::<u64, u64>::new();
        for (&(_, to), count) in &profile.edges {
            to.inspect(|&to| *arrivals.entry(to).or_default() += count);
        }
        for range in ran {
            profile.add_fall_throughs(binary, range.clone(), &arrivals);
            // From the kernel, or from code that is not traced.
            let seen = arrivals.get(&range.start).copied().unwrap_or(0);
            profile.add(None, Some(range.start), binary.runs_at(range.start).saturating_sub(seen));
        }
        Some(profile)
    }

    fn function_at(&self, address: u64) -> Option<&Function> {
        let index = self.functions.partition_point(|it| it.addresses.end <= address);
        self.functions.get(index).filter(|function| function.addresses.contains(&address))
    }

    fn add(&mut self, from: Option<u64>, to: Option<u64>, count: u64) {
        let [from, to] = [from, to].map(|end| end.filter(|&it| self.function_at(it).is_some()));
        if count != 0 && from.or(to).is_some() {
            *self.edges.entry((from, to)).or_default() += count;
        }
    }

    /// `arrivals` are the branches to each address.
    fn add_fall_throughs(
        &mut self,
        binary: &CountedBinary,
        function: Range<u64>,
        arrivals: &BTreeMap<u64, u64>,
    ) {
        let code = Vec::from_iter(binary.code(function));
        let labels = labels(binary, &code);
        // BOLT drops padding, and knows the end of a block by its last other instruction.
        let mut last = None;
        for pair in code.windows(2) {
            let [(instruction, runs), (next, next_runs)] = pair else { continue };
            if labels.contains(&instruction.ip()) {
                last = None;
            }
            if last.is_none() || decode(instruction).is_none_or(|it| it.mnemonic() != Mnemonic::Nop)
            {
                last = Some(instruction.ip());
            }
            let count = match instruction.class() {
                Class::Conditional => runs.not_taken,
                Class::Jump | Class::IndirectJump | Class::Return | Class::FarReturn => 0,
                _ if !labels.contains(&next.ip()) => continue,
                // A call need not come back.
                _ => {
                    let by_branch = arrivals.get(&next.ip()).copied().unwrap_or(0);
                    runs.total.min(next_runs.total.saturating_sub(by_branch))
                }
            };
            if instruction.end() == next.ip() {
                self.add(last, Some(next.ip()), count);
            }
            last = None;
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.edges.is_empty()
    }

    pub(crate) fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let place = |end: Option<u64>| match end.and_then(|it| Some((it, self.function_at(it)?))) {
            Some((address, it)) => format!("1 {} {:x}", it.name, address - it.addresses.start),
            None => "0 [unknown] 0".into(),
        };
        for (&(from, to), count) in &self.edges {
            writeln!(out, "{} {} 0 {count}", place(from), place(to))?;
        }
        Ok(())
    }
}

fn decode(instruction: &Instruction) -> Option<iced_x86::Instruction> {
    disassembly::decode(instruction.bytes(), instruction.ip(), instruction.mode())
}

/// The addresses in the `code` of a function that any of its jumps could lead to.
fn labels(binary: &CountedBinary, code: &[(Instruction, Runs)]) -> BTreeSet<u64> {
    let instructions = || code.iter().map(|(instruction, _)| instruction);
    let jumps = instructions().filter(|instruction| instruction.class() != Class::Call);
    let mut labels: BTreeSet<_> = jumps.filter_map(Instruction::target).collect();
    if !instructions().any(|instruction| instruction.class() == Class::IndirectJump) {
        return labels;
    }
    // Any address that the code takes may be that of a jump table. One that is taken relative to the
    // instruction pointer holds 32-bit distances from its start, and another holds addresses.
    let table_of = |it: iced_x86::Instruction| match it.memory_base() {
        Register::RIP if it.mnemonic() == Mnemonic::Lea => Some((it.memory_displacement64(), 4)),
        Register::None if it.memory_index_scale() == 8 => Some((it.memory_displacement64(), 8)),
        _ => None,
    };
    let tables: BTreeMap<u64, usize> =
        instructions().filter_map(decode).filter_map(table_of).collect();
    let ends = tables.keys().skip(1).chain([&u64::MAX]);
    for ((&start, &size), end) in tables.iter().zip(ends) {
        let bytes = binary.bytes_at(start).slice(..(end - start).try_into().unwrap_or(usize::MAX));
        let targets = bytes.chunks_exact(size).map(|entry| match *entry {
            [a, b, c, d] => start.wrapping_add_signed(i32::from_le_bytes([a, b, c, d]).into()),
            _ => entry.first_chunk().copied().map_or(0, u64::from_le_bytes),
        });
        let is_in_code = |target: &u64| code.binary_search_by_key(target, |it| it.0.ip()).is_ok();
        // A case may lead to the function's cold piece.
        let is_case = |target: &u64| {
            is_in_code(target) || binary.piece_at(*target).1.is_some_and(|it| it.is_piece())
        };
        labels.extend(targets.take_while(is_case));
    }
    labels
}
