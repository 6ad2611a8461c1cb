//! The functions and source lines in a jitdump, by their offsets in it.

use super::{Region, SourceLine, Symbol};
use crate::{
    CodeFile,
    code_file::Naming,
    fields::index,
    jit::{
        Dump, Function, MAX_PLACEMENTS,
        lines::{self, Line},
        records::{Body, Header, Load, Record},
    },
    text::printable,
};
use libipt::Bytes;
use std::sync::{Arc, OnceLock};

#[derive(Debug)]
pub(super) struct Jitdump {
    bytes: Bytes,
    header: Header,
    /// In the order of the file.
    functions: Arc<[Function]>,
    /// Those of each function.
    lines: Box<[OnceLock<Box<[Line]>>]>,
}

impl Jitdump {
    /// `None` if `file` is no jitdump.
    pub(super) fn of(file: &CodeFile) -> Option<Self> {
        let bytes = file.bytes()?.clone();
        let header = Header::read(&bytes).ok()?;
        let Naming::Jitdump(functions) = &file.naming else {
            // It was opened as any other file, so nothing has read its records.
            return Self::of(&Dump::read(file, MAX_PLACEMENTS).ok()?.file);
        };
        let lines = functions.iter().map(|_| OnceLock::new()).collect();
        Some(Self { bytes, header, functions: Arc::clone(functions), lines })
    }

    fn body_at(&self, offset: usize) -> Option<Body> {
        Some(Record::read(&self.bytes, offset).ok()?.body)
    }

    /// The number and the load of the function whose code has the byte at `offset`, and how far
    /// that is from its start.
    fn function_at(&self, offset: u64) -> Option<(usize, Load, u64)> {
        let offset = index(offset);
        let function = self.functions.partition_point(|it| it.load_at <= offset).checked_sub(1)?;
        let Body::Load(load) = self.body_at(self.functions[function].load_at)? else { return None };
        let distance = load.code.contains(&offset).then(|| offset - load.code.start)?;
        Some((function, load, distance as u64))
    }

    pub(super) fn region(&self, offset: u64) -> Region {
        let Some((_, load, distance)) = self.function_at(offset) else {
            return Region::new(offset..offset.saturating_add(1), None);
        };
        let symbol = Symbol::generated(self.bytes.slice(load.name), offset, distance);
        Region::new(load.code.start as u64..load.code.end as u64, symbol)
    }

    pub(super) fn source_line(&self, offset: u64) -> Option<SourceLine> {
        let (function, load, distance) = self.function_at(offset)?;
        let lines = self.lines[function].get_or_init(|| {
            match self.functions[function].lines_at.and_then(|offset| self.body_at(offset)) {
                Some(Body::Lines { count, entries, .. }) => {
                    lines::read(&self.bytes, self.header, &load, count, entries).into()
                }
                _ => Box::default(),
            }
        });
        let line = lines[..lines.partition_point(|line| line.offset <= distance)].last()?;
        let file = self.bytes.slice(line.file.clone()).slice(..super::name::MAX_LENGTH);
        let is_known = line.number != 0 && !file.is_empty();
        is_known.then(|| SourceLine { file: printable(&file), line: line.number })
    }
}
