//! The kernel's code over time: what each change lays over the code that was there.

use super::{
    bpf::BpfFunction,
    records::{Change, Changes},
};
use crate::{CodeFile, CodeSpace, Problem, code_file::Naming, fields::index, space::MappedFile};
use foldhash::HashMap;
use libipt::{
    Bytes,
    image::{Span, Spans},
};
use std::{ops::Range, sync::Arc};

/// The spans that hold from this TSC on, over those of the version before.
pub(in crate::perf) type Version = (u64, Vec<Span<Arc<MappedFile>>>);

/// The versions of `copy`, the kernel's code as `file` has it. The first holds from TSC 0.
pub(super) fn of(
    copy: &CodeSpace,
    file: Option<&Bytes>,
    changes: &Changes,
    bpf: &[BpfFunction],
) -> Vec<Version> {
    let mut builder = Builder {
        bytes: file.map_or_else(|| changes.bytes.clone(), |file| changes.bytes.annexed_to(file)),
        versions: vec![(0, Vec::new())],
        places: copy.clone(),
        unpatched: Spans::default(),
        generated: Spans::default(),
        missing: HashMap::default(),
    };
    builder.unpatched.insert(Span { first: 0, last: u64::MAX, offset: 0, file: 0 });
    let mut programs = Programs::new(bpf, changes);
    for function in bpf.iter().filter(|it| !programs.names_at.contains_key(&it.address)) {
        let name = [function.prefix.as_bytes(), b"_", &function.program].concat();
        builder.add_function(function.address, &name, function.code.clone());
    }
    for (tsc, change) in &changes.list {
        if builder.versions.last().is_some_and(|last| last.0 != *tsc) {
            builder.versions.push((*tsc, Vec::with_capacity(1)));
        }
        match change.clone() {
            Change::Poke { address, old, new } => builder.poke(address, old, new),
            Change::Symbol { address, size, name, is_removal } => {
                let Some(range) = Span::new(address, size, 0, ()) else { continue };
                let name = &changes.bytes[name];
                let code = match is_removal {
                    true => None,
                    false => programs.next(address, name).or_else(|| builder.copied(range)),
                };
                builder.name(range, name, code);
            }
        }
    }
    builder.versions
}

struct Builder {
    /// Those of the changes.
    bytes: Bytes,
    versions: Vec<Version>,
    /// The code as it is now, without patches. A patch has the file and the name of its place here.
    places: CodeSpace,
    /// What no poke has touched since it was laid out, with the number of the version that did so.
    unpatched: Spans<usize>,
    /// The addresses that a record has given to generated code, and so are no longer as in the copy.
    generated: Spans<()>,
    /// By name.
    missing: HashMap<Vec<u8>, Arc<CodeFile>>,
}

impl Builder {
    fn poke(&mut self, address: u64, old: Range<usize>, new: Range<usize>) {
        let size = old.len().max(new.len()) as u64;
        let Some(range) = Span::new(address, size, 0, ()) else { return };
        if let Some(old) = Span::new(address, old.len() as u64, old.start as u64, ()) {
            self.restore(old);
        }
        self.unpatched.remove(range.first, range.last);
        let span = match Span::new(address, new.len() as u64, new.start as u64, ()) {
            Some(new) => self.patch(new),
            None => {
                let (file, _) = self.place(address);
                let is_named = matches!(file.naming, Naming::KernelSymbol);
                let name = if is_named { file.name.as_bytes() } else { NAMELESS };
                range.with_file(Arc::new(MappedFile::Open(self.missing(name))))
            }
        };
        self.push(span);
    }

    /// The kernel was copied while it ran, and so was a BPF program: either may hold a patch that
    /// came after the trace began. So each byte starts as the first poke of it says that it was.
    fn restore(&mut self, old: Span<()>) {
        let untouched: Vec<_> = self.unpatched.overlapping(old.first, old.last).copied().collect();
        for Span { first, last, file: version, .. } in untouched {
            let (first, last) = (first.max(old.first), last.min(old.last));
            let span = self.patch(Span { first, last, offset: old.offset_of(first), file: () });
            // A whole instruction is set apart even if it is unchanged: replacing that alone then
            // costs a decoder nothing of the code around it.
            if old.first != old.last || matches!(*span.file, MappedFile::Patch { .. }) {
                self.versions[version].1.push(span);
            }
        }
    }

    /// What shows the part of `bytes` that `new` names. If the file has the same, it is the file.
    fn patch(&mut self, new: Span<()>) -> Span<Arc<MappedFile>> {
        let size = index(new.last - new.first) + 1;
        let wanted = &self.bytes[index(new.offset)..][..size];
        let is_unchanged = self.copy_at(new).is_some_and(|there| *there == *wanted);
        let (file, offset) = self.place(new.first);
        if is_unchanged {
            return Span { offset, ..new.with_file(Arc::new(MappedFile::Open(file))) };
        }
        let (bytes, shift) = (self.bytes.clone(), offset.wrapping_sub(new.offset));
        new.with_file(Arc::new(MappedFile::Patch { bytes, file, shift }))
    }

    /// The file and the offset that `address` stands for.
    fn place(&mut self, address: u64) -> (Arc<CodeFile>, u64) {
        let found = self.places.locate(address).map(|it| (Arc::clone(it.file), it.offset));
        found.unwrap_or_else(|| (self.missing(NAMELESS), address))
    }

    /// The bytes that one file has for the start of `range`, and for as much more as it can.
    fn copy_at(&self, range: Span<()>) -> Option<Bytes> {
        let mapping = self.places.mappings_in(range.first, range.first).next()?;
        let bytes = mapping.bytes()?.slice(index(range.first - mapping.addresses.start())..);
        Some(bytes.slice(..=index(range.last - range.first)))
    }

    /// The code for a new symbol at `range`, if kcore was copied after it was generated.
    fn copied(&self, range: Span<()>) -> Option<Bytes> {
        let is_first = self.generated.overlapping(range.first, range.last).next().is_none();
        // Free memory reads as zeros, or the kernel has filled it with `int3`.
        let is_code = |code: &Bytes| !matches!(code[..], [] | [0xcc, ..] | [0] | [0, 0, ..]);
        self.copy_at(range).filter(|code| is_first && is_code(code))
    }

    /// Gives `range` a name, and the `code` at its start. The rest is missing.
    fn name(&mut self, range: Span<()>, name: &[u8], code: Option<Bytes>) {
        self.generated.insert(range);
        let missing = self.missing(name);
        self.lay_out(range.with_file(missing));
        if let Some(code) = code {
            self.add_function(range.first, name, code);
        }
    }

    fn add_function(&mut self, address: u64, name: &[u8], code: Bytes) {
        let size = code.len() as u64;
        // A buffer of its own, so that a decoder does not take it for the code of another name.
        let content = Ok(Bytes::from_owner(code));
        let file = CodeFile { naming: Naming::KernelSymbol, ..CodeFile::new(name, content) };
        if let Some(span) = Span::new(address, size, 0, Arc::new(file)) {
            self.lay_out(span);
        }
    }

    fn lay_out(&mut self, span: Span<Arc<CodeFile>>) {
        let span = span.with_file(Arc::new(MappedFile::Open(Arc::clone(&span.file))));
        self.unpatched.insert(span.with_file(self.versions.len() - 1));
        self.places.insert_mapped(span.clone());
        self.push(span);
    }

    fn push(&mut self, span: Span<Arc<MappedFile>>) {
        self.versions.last_mut().expect("there is a first version").1.push(span);
    }

    /// What stands for generated code called `name` where its bytes are not known.
    fn missing(&mut self, name: &[u8]) -> Arc<CodeFile> {
        Arc::clone(self.missing.entry(name.into()).or_insert_with(|| {
            let naming = if name == NAMELESS { Naming::Content } else { Naming::KernelSymbol };
            Arc::new(CodeFile { naming, ..CodeFile::new(name, Err(Problem::NameOnly)) })
        }))
    }
}

/// Stands for generated code that no record names.
const NAMELESS: &[u8] = b"[kernel]";

/// Finds the BPF code for each new symbol. Several programs may have had one address in turn.
struct Programs<'a> {
    /// In the order in which they were loaded.
    functions_at: HashMap<u64, Vec<&'a BpfFunction>>,
    by_prefix: HashMap<(u64, &'a [u8]), &'a BpfFunction>,
    /// How many symbols are given to each address, and how many have been so far.
    names_at: HashMap<u64, (usize, usize)>,
}

impl<'a> Programs<'a> {
    fn new(functions: &'a [BpfFunction], changes: &Changes) -> Self {
        let (functions_at, by_prefix, names_at) = Default::default();
        let mut programs = Self { functions_at, by_prefix, names_at };
        for function in functions {
            programs.functions_at.entry(function.address).or_default().push(function);
            programs.by_prefix.insert((function.address, function.prefix.as_bytes()), function);
        }
        for (_, change) in &changes.list {
            if let Change::Symbol { address, size: 1.., is_removal: false, .. } = change {
                programs.names_at.entry(*address).or_default().0 += 1;
            }
        }
        programs
    }

    /// The code of the next symbol at `address`. perf misses a program that is soon unloaded, so
    /// their order decides only if none is missing.
    fn next(&mut self, address: u64, name: &[u8]) -> Option<Bytes> {
        let (count, passed) = self.names_at.get_mut(&address)?;
        let functions = self.functions_at.get(&address)?;
        let in_order = (functions.len() == *count).then(|| functions[*passed]);
        *passed += 1;
        let prefix = name.get(..functions[0].prefix.len()).unwrap_or_default();
        let by_prefix = self.by_prefix.get(&(address, prefix)).copied();
        let agreed = in_order.filter(|function| function.prefix.as_bytes() == prefix);
        Some(agreed.or(by_prefix).or(in_order)?.code.clone())
    }
}
