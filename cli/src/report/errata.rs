//! Recognising errors that a processor erratum explains.
//!
//! The decoder already knows the pattern of each erratum. So the trace around an error is decoded
//! again with one workaround at a time, and the one that makes the error go away is named.

use super::Report;
use libipt::{Bytes, Cpu, Errata, Error, ErrorKind, Trace, packet::PacketReader};

/// An erratum shows in the first errors or not at all.
const MOST_TRIALS: u32 = 8;
/// Holds two segments at perf's default PSB period.
const BEFORE: u64 = 40 << 10;
/// Some workarounds look this far ahead.
const AFTER: u64 = 256;

/// Skylake, Skylake server, Broadwell and Apollo Lake: between them they have every erratum.
const EXAMPLE_MODELS: [u8; 4] = [94, 85, 61, 92];

impl Report {
    /// Names the erratum that explains `error`, if one does. For a `trace` that is decoded
    /// without workarounds; `errors` must decode a part of it with the given ones.
    pub fn try_errata(
        &mut self,
        error: &Error,
        trace: &Trace,
        errors: impl Fn(Bytes, Errata) -> Vec<Error>,
    ) {
        let is_unrelated = matches!(error.kind(), ErrorKind::NoCode { .. } | ErrorKind::Truncated);
        if is_unrelated || self.blames_erratum || self.erratum_trials == MOST_TRIALS {
            return;
        }
        self.erratum_trials += 1;
        let (part, offset) = surroundings(trace, error.offset());
        let count =
            |errata| errors(part.clone(), errata).iter().filter(|it| it.offset() <= offset).count();
        let without = count(Errata::empty());
        let mut errata = Errata::all().iter_names();
        let Some((name, erratum)) = errata.find(|&(_, it)| count(it) < without) else {
            return;
        };
        let mut cpus =
            EXAMPLE_MODELS.into_iter().map(|model| Cpu { family: 6, model, stepping: 0 });
        if let Some(cpu) = cpus.find(|cpu| cpu.errata().is_some_and(|it| it.contains(erratum))) {
            self.blames_erratum = true;
            self.note(format!(
                "the error at offset {:#x} has the pattern of erratum {name}; name the recording \
                 processor with --cpu FAMILY/MODEL, or try --cpu {cpu}",
                error.offset()
            ));
        }
    }
}

/// The trace from the last PSB but one before `offset` to a little after it, and where
/// `offset` lies in that.
fn surroundings(trace: &Trace, offset: u64) -> (Bytes, u64) {
    let mut reader = PacketReader::new(trace.clone(), Errata::empty()).scout();
    let mut psbs = Vec::new();
    let mut from = offset.saturating_sub(BEFORE);
    while let Some(psb) = reader.sync_within(from..offset) {
        psbs.push(psb);
        from = psb + 1;
    }
    let start = psbs.iter().rev().take(2).next_back().copied().unwrap_or(offset);
    let mut bytes = vec![0; (offset - start + AFTER) as usize];
    let size = reader.copy_at(start, &mut bytes);
    bytes.truncate(size);
    (bytes.into(), offset - start)
}
